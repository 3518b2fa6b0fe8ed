//! Reconciles a Sandbox into a bound pod.
//!
//! [`decide`] picks one [`Step`] from what is [`Observed`]. The reconciler executes it and asks again, until the step
//! is `Wait`. [`Desired`] is the spec merged with its template, with the saved files that the next pod gets. `start`,
//! `serve` and `pause` decide for a sandbox with no pod, with one, and with a frozen one. `reserved` comes before them,
//! for a new sandbox that names its warm pod.

mod bind;
mod decide;
mod files;
mod idle;
mod isolation;
mod model;
mod pause;
mod pod_end;
mod pod_info;
pub(crate) mod reconcile;
mod report;
mod reserved;
mod restart;
mod restore;
mod saving;
mod series;
mod serve;
mod spec;
mod start;
mod tenant;
mod transitions;
mod update;

pub use bind::{BindingSpec, FilesSpec};
pub use decide::decide;
pub use files::backup_name;
pub use model::{Backoff, Change, Env, History, Key, Observed, Step, StepResults};
pub(crate) use report::files_not_kept;
pub use reserved::{Reserved, ReservedStep};
pub use restart::Outage;
pub use series::DesiredFiles;
pub(crate) use serve::has_served;
pub use spec::{Desired, Related};
