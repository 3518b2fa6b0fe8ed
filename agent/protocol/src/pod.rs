//! How the controller starts the agent. The agent runs bound when it finds [`POD_UID_VARIABLE`].

pub const API_PORT: u16 = 8080;
/// In place of [`API_PORT`], in a pod that leaves that one to the user's own servers.
pub const OTHER_API_PORT: u16 = 49983;
pub const API_PORT_VARIABLE: &str = "AIO_PORT";
/// For the controller alone: neither the ingress nor a preview ever forwards to it.
pub const CONTROL_PORT: u16 = 8079;

pub const POD_UID_VARIABLE: &str = "SANDYARD_POD_UID";
/// The public key that checks bindings.
pub const CONTROLLER_KEY_VARIABLE: &str = "SANDYARD_CONTROLLER_KEY";
/// Helpers to start before first use, separated by commas: `python`, `desktop`, `browser`, `vscode`, `jupyter`.
pub const PRESTART_VARIABLE: &str = "SANDYARD_PRESTART";
/// The mounted folders that the agent should be able to write, separated by colons.
pub const WRITABLE_DIRS_VARIABLE: &str = "SANDYARD_WRITABLE_DIRS";
/// A memory volume on which the binding outlasts a restart of the container.
pub const STATE_DIR_VARIABLE: &str = "SANDYARD_STATE_DIR";
/// In a pod that starts as root, the uid to act as.
pub const USER_VARIABLE: &str = "SANDYARD_USER";
/// In place of that, the file in which an init container recorded the image's own user.
pub const IMAGE_USER_FILE_VARIABLE: &str = "SANDYARD_IMAGE_USER_FILE";
/// Where the workspace is mounted, if there is one.
pub const WORKSPACE_DIR_VARIABLE: &str = "SANDYARD_WORKSPACE_DIR";
/// Set when the workspace is a claim of the user's own, whose owners and modes the agent must leave as they are.
pub const KEEP_OWNERS_VARIABLE: &str = "SANDYARD_KEEP_OWNERS";
/// Set by an image whose user's home is not [`HOME`]. The controller never sets it.
pub const IMAGE_HOME_VARIABLE: &str = "SANDYARD_HOME";

pub const STATE_DIR: &str = "/run/sandyard";
pub const USER: &str = "gem";
pub const USER_ID: u32 = 1000;
pub const HOME: &str = "/home/gem";
/// Where the workspace is mounted in a pod that runs as its image's own user, whose home the controller cannot know.
pub const WORKSPACE_DIR: &str = "/var/lib/sandyard/workspace";
