//! What the controller tells an agent about its saved files. The agent's calls to the store are in [`crate::store`].

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::tls::PublicKey;

/// An agent restores once in each container, from the first binding that it takes. If that binding has no access, or is
/// [`Self::fresh`] and no earlier container of the pod was bound, there is nothing to restore. A later binding may
/// bring access, withdraw it, or change the address, the key, the token or [`Self::saves`]; it never names other files.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FilesAccess {
    pub address: SocketAddr,
    pub store_key: PublicKey,
    /// A signed [`crate::store::Grant`].
    pub token: String,
    /// This pod's image, as an [`ImageLabel`].
    pub image: String,
    /// The files begin in this pod, so its first answer does not wait for the store.
    #[serde(default)]
    pub fresh: bool,
    /// False for `keepFiles: false`: the agent restores, and never saves.
    #[serde(default)]
    pub saves: bool,
    /// Whether a restore also makes the workspace equal to the save. Otherwise the workspace is newer, and is left alone.
    #[serde(default)]
    pub replace_workspace: bool,
}

impl FilesAccess {
    /// Whether a save with this [`crate::store::Save::image`] is restored whole. Of any other, only the home and working
    /// folders are.
    pub fn fits(&self, saved_image: &str) -> bool {
        ImageLabel::parse(&self.image).fits(ImageLabel::parse(saved_image))
    }
}

/// The text that the store keeps with each save, to say which image the save's changes apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageLabel<'a> {
    /// What a pod names to get the image.
    pub image: &'a str,
    pub digest: &'a str,
    pub root: bool,
}

impl<'a> ImageLabel<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut words = text.split(' ');
        let mut next = || words.next().unwrap_or_default();
        Self { image: next(), digest: next(), root: next() == "root" }
    }

    /// Only root can restore what root saved.
    pub fn fits(self, saved: ImageLabel<'_>) -> bool {
        self.digest == saved.digest && (self.root || !saved.root)
    }
}

impl fmt::Display for ImageLabel<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} {}", self.image, self.digest, if self.root { "root" } else { "user" })
    }
}

/// Has a warm pod restore its template's snapshot ahead of its binding. The sandbox that takes the pod has that
/// snapshot's files, or a later save that began with them, so its own restore applies only the difference.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preload {
    pub pod_uid: String,
    /// Its grant is read-only.
    pub preload: FilesAccess,
}
