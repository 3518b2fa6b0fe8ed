//! The processes that the agent started and still tracks, and why a guard killed something in one.
//!
//! A capability holds a [`Job`] for each such process. The guards read the list to distinguish a shell or a kernel from
//! what it runs, and leave a [`Cause`] for the capability to put in its response. A cause that no response reports
//! becomes a notice.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Context;
use crate::process::Moment;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobKind {
    #[default]
    Command,
    /// A terminal's shell, which outlives its commands.
    Terminal,
    /// A kernel, which outlives its cells.
    Interpreter,
    Helper,
}

#[derive(Clone)]
pub struct JobInfo {
    pub kind: JobKind,
    /// When its latest command or cell began.
    pub began: Option<Moment>,
}

struct Record {
    info: JobInfo,
    cause: Option<Arc<str>>,
    is_out_of_memory: bool,
}

/// By the id of each job's first process.
#[derive(Default)]
pub struct Jobs(Mutex<HashMap<u32, Arc<Mutex<Record>>>>);

impl Jobs {
    pub fn list(&self) -> HashMap<u32, JobInfo> {
        self.0.lock().iter().map(|(pid, record)| (*pid, record.lock().info.clone())).collect()
    }

    /// Call it before the signal, so that whoever sees the process end finds the cause.
    pub fn set_cause(&self, pid: u32, cause: &str) {
        if let Some(record) = self.0.lock().get(&pid) {
            record.lock().cause = Some(cause.into());
        }
    }

    /// The memory guard is about to kill this job, or a process of it.
    pub fn set_out_of_memory(&self, pid: u32) {
        if let Some(record) = self.0.lock().get(&pid) {
            record.lock().is_out_of_memory = true;
        }
    }
}

/// Listed until it is dropped.
pub struct Job {
    context: Context,
    pid: u32,
    record: Arc<Mutex<Record>>,
}

impl Job {
    pub(crate) fn new(context: &Context, pid: u32, kind: JobKind) -> Self {
        let info = JobInfo { kind, began: None };
        let record = Arc::new(Mutex::new(Record { info, cause: None, is_out_of_memory: false }));
        context.jobs().0.lock().insert(pid, record.clone());
        Self { context: context.clone(), pid, record }
    }

    /// A new command or cell begins. What happened to earlier ones is not its cause.
    pub fn begin(&self) -> Moment {
        let (now, mut record) = (Moment::now(), self.record.lock());
        (record.info.began, record.cause, record.is_out_of_memory) = (Some(now.clone()), None, false);
        now
    }

    /// Why a guard, or the sandbox's stop, ended this job or one of its processes.
    pub fn cause(&self) -> Option<Cause> {
        let record = self.record.lock();
        Some(Cause {
            text: record.cause.clone()?,
            is_out_of_memory: record.is_out_of_memory,
            context: self.context.clone(),
        })
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.record.lock().is_out_of_memory
    }

    /// Its process has ended, and the id may go to another. The cause can still be read.
    pub fn unlist(&self) {
        let mut jobs = self.context.jobs().0.lock();
        if jobs.get(&self.pid).is_some_and(|listed| Arc::ptr_eq(listed, &self.record)) {
            jobs.remove(&self.pid);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.unlist();
    }
}

#[derive(Clone)]
pub struct Cause {
    text: Arc<str>,
    pub is_out_of_memory: bool,
    context: Context,
}

impl Cause {
    /// Returns the cause as whole sentences, and withdraws the notice that says the same.
    pub fn report(&self) -> String {
        self.context.notices().withdraw(&self.text);
        self.text.to_string()
    }
}
