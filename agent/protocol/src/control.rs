//! The controller's calls on [`crate::pod::CONTROL_PORT`], each after a [`crate::hello`] on the same connection.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The longest that an agent waits for a restore or a save before it answers. The controller then asks again.
pub const MAX_WAIT: Duration = Duration::from_secs(5);
/// The most characters in each text of a report.
pub const MAX_REPORTED_CHARS: usize = 900;

/// `PUT` a signed binding. When it is taken, 200 with a [`BindingReport`], or 204 for an empty one; 409 with
/// [`StaleBinding`] when it is old; otherwise 403 with the reason as text. Taking a binding is activity only the first
/// time, and always ends an agreement to sleep.
pub const BINDING_PATH: &str = "/binding";

/// `POST` an [`IdleQuery`] with a ticket of scope `Control` in the ticket header, and get an [`IdleReport`].
pub const IDLE_PATH: &str = "/idle";

/// `POST` a [`SaveRequest`] with the same ticket, and get a [`SaveReport`]. It works while the agent is paused or has
/// agreed to sleep, and is not activity.
pub const SAVE_PATH: &str = "/save";

/// `PUT` a signed [`crate::files::Preload`], and get a [`BindingReport`] of the restore. A repeat joins the restore that
/// is in progress or done. 403 if it is not valid, or the pod is bound.
pub const PRELOAD_PATH: &str = "/preload";

/// `PUT` a signed [`Prestart`], and get 204, or 403 if it is not valid.
pub const PRESTART_PATH: &str = "/prestart";

/// Lets a warm pod start the programs of `prestart`. They are the tenant's, so they wait for the pod's NetworkPolicy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prestart {
    pub prestart_pod_uid: String,
}

/// `POST` a [`CallBack`], and get 204 once the agent has started to connect. It keeps trying while the caller's
/// connection stays open. An older agent answers 404.
pub const CALL_BACK_PATH: &str = "/call-back";

/// Asks the agent to connect to this port of the caller's address, which tests the pod's egress rules.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CallBack {
    pub port: u16,
}

/// The state of an agent that has just taken a binding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BindingReport {
    /// Why a variable of the tenant's cannot be honoured.
    pub unusable_setting: Option<String>,
    /// The first of [`crate::pod::WRITABLE_DIRS_VARIABLE`] that cannot be written.
    pub unwritable_dir: Option<String>,
    /// The restore is still in progress, and the agent serves nothing yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restoring: bool,
    /// Why the latest attempt to restore failed. The agent keeps trying, and neither serves nor saves meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_failure: Option<String>,
    /// The same as in an [`IdleReport`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub start_command_running: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_command_failure: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FilesReport>,
}

/// Every agent that knows of saved files sends this when its binding has `files`. An older one sends none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FilesReport {
    /// The time of the latest save, whether it was made or restored here, in Unix milliseconds.
    pub saved_at_ms: Option<i64>,
    /// Why the latest attempt to save failed.
    pub save_failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StaleBinding {
    pub current: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IdleQuery {
    /// If the agent has been idle this long it agrees to sleep, in the same step, and starts no more work.
    #[serde(default)]
    pub sleep_after_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IdleReport {
    /// Since the last activity ended, or since the first binding. Zero while anything is in progress.
    pub idle_ms: u64,
    pub asleep: bool,
    /// True from the binding that brings a start command until that command ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub start_command_running: bool,
    /// How it failed, with its exit code and the end of its output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_command_failure: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<FilesReport>,
}

/// Asks for a consistent save of all that was written before the request with this `id` first came.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SaveRequest {
    /// A repeat joins the save that is in progress or done. After a failure has been reported, it starts another.
    pub id: String,
    /// With this token, the agent makes the save a snapshot before it saves again: see [`crate::store::SNAPSHOT_PATH`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_token: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SaveReport {
    Saving,
    /// There is no time if nothing has ever changed, so that there is no save.
    Saved {
        saved_at_ms: Option<i64>,
    },
    Failed {
        message: String,
    },
}
