//! The custom resources of `sandyard.dev/v1alpha1`, as Rust types from which the CRDs are generated.
//!
//! A [`Sandbox`] becomes one pod. A [`Blueprint`] is the part of its spec that describes the pod, and may come from a
//! [`SandboxTemplate`], which also keeps a pool of warm pods. A [`SandboxSnapshot`] holds a sandbox's [`Files`] at one
//! moment. `definitions` adds the validation rules that span fields, and `labels` names the labels and annotations.
//!
//! Field comments are user documentation: `kubectl explain` and the resource reference print them.

mod blueprint;
mod definitions;
mod duration;
mod env;
mod files;
pub mod labels;
mod network;
mod pod;
mod quantity;
mod sandbox;
mod snapshot;
mod status;
mod template;

pub use blueprint::{Blueprint, Helper, Resources, Workspace};
pub use definitions::definitions;
pub use duration::{DurationError, Lifetime, Span};
pub use env::{EnvSource, EnvVar, KeyRef};
pub use files::{Files, FilesAnnotation, FilesImage};
pub use network::{Egress, EgressRule, Header, HeaderSource, Network};
pub use pod::{EmptyDir, PodOptions, PullPolicy, Volume};
pub use quantity::Quantity;
pub use sandbox::{ApiKeyRef, Pause, Sandbox, SandboxSpec};
pub use snapshot::{SandboxSnapshot, SandboxSnapshotSpec, SandboxSnapshotStatus};
pub use status::{
    FILES_KEPT, ISOLATED, PauseMode, Phase, PodEnd, READY, Reason, Root, STARTED, SandboxStatus, Start, UP_TO_DATE,
};
pub use template::{SandboxTemplate, SandboxTemplateSpec, SandboxTemplateStatus, SetupFailure, WarmPod};
