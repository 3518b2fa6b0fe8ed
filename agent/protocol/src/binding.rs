//! The signed message that gives a pod its sandbox.
//!
//! On the wire and in the agent's state folder: `base64url(JSON) "." base64url(Ed25519 signature of the first part)`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::control::Prestart;
use crate::egress::EgressAccess;
use crate::files::{FilesAccess, Preload};
use crate::mac;
use crate::secrets::TicketSecret;

/// The entry of the controller's Secret that holds the [`SigningKey`].
pub const SIGNING_KEY_ENTRY: &str = "signing-key";
/// The most that the agent reads of a signed binding.
pub const MAX_SIGNED_BYTES: usize = 8 << 20;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    /// Greater than that of every earlier binding for this pod.
    pub number: u64,
    pub pod_uid: String,
    pub sandbox_uid: String,
    pub namespace: String,
    pub name: String,
    pub ticket_secret: TicketSecret,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "PodInfo::is_empty")]
    pub pod: PodInfo,
    /// Runs after the restore, and again when a later binding changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_command: Option<String>,
    /// While it is set, the user's processes are frozen and the agent refuses work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Absent where files are not kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<FilesAccess>,
    /// Absent for a sandbox that reaches the internet and has no host rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub egress: Option<EgressAccess>,
}

/// What the agent cannot find out from inside its container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodInfo {
    /// What the sandbox may reach, as a sentence for its caller.
    pub network: Option<String>,
    /// The `ephemeral-storage` limit, past which the kubelet evicts the pod.
    pub disk_limit_bytes: Option<u64>,
    /// The container's memory limit, which gVisor does not show.
    pub memory_limit_bytes: Option<u64>,
    /// Whether the home is a volume of its own, which outlasts the pod and does not count against the disk limit.
    pub has_workspace: bool,
    /// How long the pod has between SIGTERM and SIGKILL.
    pub grace_period_seconds: Option<u64>,
    /// Why the sandbox's previous pod went, such as "it slept". A sandbox's first pod has none.
    pub previous_pod_ended: Option<String>,
}

impl PodInfo {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BindingError {
    #[error("the binding is not signed by the controller that made this pod")]
    Signature,
    #[error("the binding cannot be read")]
    Malformed,
    #[error("the binding is for another pod")]
    OtherPod,
    #[error("this pod belongs to another sandbox")]
    OtherSandbox,
    #[error("the binding is no newer than the one in force")]
    Stale { current: u64 },
}

pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// Any secret text will do, so that users can bring their own.
    pub fn from_secret(secret: &[u8]) -> Self {
        let seed = mac::sign(secret.trim_ascii(), "signing key", &[]);
        Self(Ed25519KeyPair::from_seed_unchecked(&seed).expect("the seed has 32 bytes"))
    }

    /// The text for [`crate::pod::CONTROLLER_KEY_VARIABLE`].
    pub fn public_key(&self) -> String {
        URL_SAFE_NO_PAD.encode(self.0.public_key())
    }

    /// For a [`Binding`], a [`Preload`] or a [`Prestart`]. Each has a field that the others lack, so none can be
    /// mistaken for another.
    pub fn sign(&self, message: &impl Serialize) -> String {
        let payload = URL_SAFE_NO_PAD.encode(serde_json::to_vec(message).expect("a message is plain data"));
        let signature = URL_SAFE_NO_PAD.encode(self.0.sign(payload.as_bytes()));
        format!("{payload}.{signature}")
    }
}

impl Binding {
    /// Every check that an agent makes before it takes a binding in place of `current`.
    pub fn accept(signed: &str, public_key: &str, pod_uid: &str, current: Option<&Self>) -> Result<Self, BindingError> {
        let binding: Self = verify(signed, public_key)?;
        match current {
            _ if binding.pod_uid != pod_uid => Err(BindingError::OtherPod),
            Some(current) if binding.sandbox_uid != current.sandbox_uid => Err(BindingError::OtherSandbox),
            Some(current) if binding.number <= current.number => Err(BindingError::Stale { current: current.number }),
            _ => Ok(binding),
        }
    }
}

impl Preload {
    /// An agent that has a binding must refuse it.
    pub fn accept(signed: &str, public_key: &str, pod_uid: &str) -> Result<Self, BindingError> {
        Some(verify::<Self>(signed, public_key)?).filter(|it| it.pod_uid == pod_uid).ok_or(BindingError::OtherPod)
    }
}

impl Prestart {
    pub fn accept(signed: &str, public_key: &str, pod_uid: &str) -> Result<Self, BindingError> {
        let prestart = verify::<Self>(signed, public_key)?;
        if prestart.prestart_pod_uid == pod_uid { Ok(prestart) } else { Err(BindingError::OtherPod) }
    }
}

fn verify<T: DeserializeOwned>(signed: &str, public_key: &str) -> Result<T, BindingError> {
    let decode = |text: &str| URL_SAFE_NO_PAD.decode(text).map_err(|_| BindingError::Signature);
    let (payload, signature) = signed.split_once('.').ok_or(BindingError::Signature)?;
    UnparsedPublicKey::new(&ED25519, decode(public_key)?)
        .verify(payload.as_bytes(), &decode(signature)?)
        .map_err(|_| BindingError::Signature)?;
    serde_json::from_slice(&decode(payload)?).map_err(|_| BindingError::Malformed)
}
