//! The calls that an agent, and the controller, make to the store.
//!
//! Each call is HTTP/1.1 over [`crate::tls`], with `Authorization: Bearer` and a signed [`Grant`]. The store knows
//! nothing of the format: a save is a manifest and a list of objects, all named by their BLAKE3 hash. A pod can read or
//! list an object only if it is part of its sandbox's latest save, or if the pod has uploaded it since.
//!
//! A failure has the status of its [`Code`] and a [`Refusal`] as its body. Every call can safely be repeated.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::mac;
use crate::secrets::RootSecret;

/// The port of the store's pods and of its Service.
pub const PORT: u16 = 8078;
/// The label `app.kubernetes.io/component` of the store's pods.
pub const COMPONENT: &str = "store";

/// `POST` with no body, and get [`Opened`]. An agent calls it before any other route, and again after it restarts. It
/// fences off the sandbox's earlier pods, and discards whatever was uploaded since the latest save.
pub const OPEN_PATH: &str = "/v1/open";
/// `PUT` or `GET` `/v1/objects/{id}`, with the whole object as the body. A `PUT` needs `Content-Length`, and gets 204.
pub const OBJECTS_PATH: &str = "/v1/objects";
/// `PUT` a [`Commit`], and get the [`Save`] that it became. `GET` the latest save as `Option<Save>`, which changes
/// nothing, fences nobody and needs no open.
pub const SAVE_PATH: &str = "/v1/save";
/// `PUT` with no body makes the latest save the snapshot [`Grant::snapshot`], and answers with `Option<Save>`, which is
/// `None` for a sandbox that has changed nothing. A snapshot that exists is returned unchanged. It needs no open.
pub const SNAPSHOT_PATH: &str = "/v1/snapshot";

pub const MAX_OBJECT_BYTES: usize = 16 << 20;
/// The most objects in one save, and the most that may be uploaded between two saves.
pub const MAX_OBJECTS: usize = 16_384;
/// How many calls of one sandbox the store works on at once. Further ones wait.
pub const MAX_PARALLEL_CALLS: usize = 8;

/// What the controller allows one pod, or itself, to do with one sandbox's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Grant {
    pub namespace: String,
    /// The fleet team of the sandbox. A team's snapshot opens only for that team; one with no team opens for all.
    pub team: Option<String>,
    /// The Sandbox's name. Files that were saved under one name and team never open under another.
    pub sandbox: String,
    /// Names the sandbox's series of saves: up to 128 letters, digits and dashes. A new id starts from [`Self::from`].
    pub id: String,
    pub epoch: Epoch,
    /// The snapshot whose files a new id starts with. Once the id has been opened, the snapshot is no longer needed.
    pub from: Option<String>,
    /// Whether the id is known to have been opened. If the store then has no record of it, the answer is [`Code::Lost`].
    pub must_exist: bool,
    /// Allows nothing but reading the snapshot [`Self::from`], and leaves no record under the id.
    pub read_only: bool,
    /// The pod's image, which is recorded with each save.
    pub image: String,
    /// The id of the one snapshot that this grant may make.
    pub snapshot: Option<String>,
}

/// Orders the pods of a sandbox. Once a pod has opened the files, those with a lower epoch are refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    /// The Sandbox's creation time in Unix seconds. One that is restored from a backup counts its pods from 1 again.
    pub created: i64,
    /// The Sandbox's `status.starts`.
    pub start: i64,
}

impl Grant {
    /// The bearer token. Equal grants give equal tokens.
    pub fn sign(&self, root: &RootSecret) -> String {
        let payload = URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).expect("a grant is plain data"));
        format!("{payload}.{}", signature(root, &payload))
    }

    pub fn verify(token: &str, root: &RootSecret) -> Option<Self> {
        let (payload, given) = token.split_once('.')?;
        mac::equal(signature(root, payload).as_bytes(), given.as_bytes()).then_some(())?;
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
    }
}

fn signature(root: &RootSecret, payload: &str) -> String {
    URL_SAFE_NO_PAD.encode(root.derive("store grant", &[payload.as_bytes()]))
}

/// The BLAKE3 hash of an object's bytes, written in hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ObjectId(pub [u8; 32]);

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl TryFrom<String> for ObjectId {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        hex::encode(id.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    /// What to restore: the latest save, or else that of the snapshot. `None` if nothing was ever saved.
    pub save: Option<Save>,
    /// The most that the objects of one save may add up to.
    pub limit_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Save {
    pub manifest: ObjectId,
    /// When the store took the commit, in Unix milliseconds.
    pub saved_at_ms: i64,
    /// The size of all its objects.
    pub bytes: u64,
    /// The [`Grant::image`] of the pod that saved it.
    pub image: String,
    /// As in its [`Commit`].
    #[serde(default)]
    pub without_workspace: bool,
}

/// Replaces the latest save, wholly or not at all. Any object that it leaves out can no longer be read or listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    pub manifest: ObjectId,
    /// Every other object that a restore needs.
    pub objects: Vec<ObjectId>,
    /// Whether the sandbox has a workspace that was too large to be part of the save.
    #[serde(default)]
    pub without_workspace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    /// A sentence for the sandbox's user, which names the limit or the remedy.
    pub message: String,
    /// With [`Code::Missing`], the objects to upload before the commit is tried again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<ObjectId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    /// The token is not valid, or does not allow this.
    Forbidden,
    /// The request is malformed, or an upload does not have the hash that it is named by.
    Invalid,
    /// A later pod has opened the files, or the Sandbox has been deleted.
    Replaced,
    /// This pod has not opened the files.
    NotOpen,
    /// The call names objects that this sandbox does not have.
    Missing,
    /// The saved files, or the snapshot to start from, are no longer in the store.
    Lost,
    /// What is stored does not match its hash, or cannot be read.
    Damaged,
    /// The sandbox is over its limit. What it uploaded since its latest save may have been discarded.
    SandboxLimit,
    /// The team or namespace is over its limit. A save that is no larger than the latest one is still taken.
    TeamLimit,
    /// The store's volume is full.
    Full,
    /// The store or its bucket cannot do it now. Try again. A code from a later release reads as this one.
    #[serde(other)]
    Unavailable,
}

impl Code {
    pub fn status(self) -> StatusCode {
        match self {
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::Invalid => StatusCode::BAD_REQUEST,
            Self::Replaced | Self::NotOpen => StatusCode::CONFLICT,
            Self::Missing => StatusCode::NOT_FOUND,
            Self::Lost => StatusCode::GONE,
            Self::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
            Self::SandboxLimit | Self::TeamLimit => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Full => StatusCode::INSUFFICIENT_STORAGE,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
