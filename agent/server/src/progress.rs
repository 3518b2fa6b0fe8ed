//! How far the agent has come with its bindings. `startup` writes it; the control port and the gate wait on it.

use tokio::sync::watch;

pub type SharedProgress = watch::Sender<Progress>;

#[derive(Clone, Default)]
pub struct Progress {
    /// The number of the latest binding whose hooks have run, and whose pause is in force.
    pub applied: Option<u64>,
    /// What those hooks could not do.
    pub unusable_setting: Option<String>,
    /// `None` unless the controller has asked for one.
    pub preload: Option<Restore>,
    pub restore: Restore,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Restore {
    #[default]
    Pending,
    /// Why the latest attempt failed.
    Failed(String),
    Done,
}

impl Restore {
    pub fn failure(&self) -> Option<&str> {
        if let Self::Failed(cause) = self { Some(cause) } else { None }
    }
}
