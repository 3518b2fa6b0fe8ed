//! The labels and annotations on what the controller makes.

/// Users' own pod labels and annotations may not start with this.
pub const PREFIX: &str = "sandyard.dev/";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "sandyard";

/// The name of the Sandbox that an object serves.
pub const SANDBOX: &str = "sandyard.dev/sandbox";
/// On a workspace's claim, which has no owner reference when it is retained.
pub const SANDBOX_UID: &str = "sandyard.dev/sandbox-uid";
/// The template of a warm pod, until a Sandbox takes it.
pub const POOL: &str = "sandyard.dev/pool";
/// Picks the NetworkPolicy of a pod.
pub const NETWORK: &str = "sandyard.dev/network";
/// An annotation: a digest of the parts of the blueprint that cannot change while the pod runs.
pub const BLUEPRINT: &str = "sandyard.dev/blueprint";
/// An annotation: a digest of the whole blueprint when the pod was made.
pub const MADE_FROM: &str = "sandyard.dev/made-from";
/// An annotation of a pod: the CPU and memory that were last asked for, which a webhook may have changed.
pub const SIZE: &str = "sandyard.dev/size";
/// An annotation of a pod: the `ephemeral-storage` that was asked for.
pub const DISK: &str = "sandyard.dev/disk";
/// An annotation of a NetworkPolicy: a digest of all its rules.
pub const RULES: &str = "sandyard.dev/rules";
/// An annotation of a claim: `false`, or its own UID if it is retained. A restored copy has another UID.
pub const RETAINED: &str = "sandyard.dev/retained";
/// An annotation of a claim whose volume has been made writable. Also the scheduling gate of a pod that waits for that.
pub const PREPARED: &str = "sandyard.dev/prepared";
/// A label of a Sandbox or snapshot: the fleet team that it belongs to.
pub const TEAM: &str = "sandyard.dev/team";
/// An annotation of a Sandbox or snapshot: where its files are in the store. See [`crate::FilesAnnotation`].
pub const FILES: &str = "sandyard.dev/files";
/// An annotation of a pod or claim: how the pod is put together. Those of the first release have none.
pub const LAYOUT: &str = "sandyard.dev/layout";
/// An annotation of a pod: the image that was asked for, which a webhook may have changed.
pub const IMAGE: &str = "sandyard.dev/image";
/// An annotation of a warm pod: the id of the snapshot that it is filled from.
pub const SNAPSHOT: &str = "sandyard.dev/snapshot";
/// An annotation of that pod, once it has been filled.
pub const PRELOADED: &str = "sandyard.dev/preloaded";
/// An annotation of a new Sandbox: the warm pod that the controller may bind before it has written anything.
pub const RESERVED_POD: &str = "sandyard.dev/reserved-pod";
/// An annotation of a key's Secret: fingerprints of a derived key, and of the root secret that it came from.
pub const DERIVED_KEY: &str = "sandyard.dev/derived-key";
