//! What a decision about a sandbox is made from, and the steps that it can ask for.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{Reason, Sandbox, SandboxSnapshot, SandboxStatus};
use sandyard_protocol::control::{BindingReport, IdleReport, SaveReport};
use serde_json::Value;

use super::{BindingSpec, Desired, Outage, Reserved, ReservedStep};
use crate::cluster_info::Gateway;
use crate::facts::{ClaimFacts, PodFacts};
use crate::isolation::Isolation;
use crate::problem::Problem;

const SAVE_RETRY: Duration = Duration::from_secs(3);

/// What the caches say. Any of it may be stale.
#[derive(Clone, Debug)]
pub struct Observed {
    pub sandbox: Arc<Sandbox>,
    pub desired: Desired,
    /// The pods that the sandbox owns.
    pub pods: Vec<Arc<PodFacts>>,
    /// Set while the pod that it was created with may still become its first.
    pub reserved: Option<Reserved>,
    /// The claim that `status.workspaceClaim` names, whoever has it.
    pub claim: Option<Arc<ClaimFacts>>,
    /// Claims from a backup that carry the sandbox's name.
    pub restored_claims: Vec<Arc<ClaimFacts>>,
    /// Pods of an earlier Sandbox that had this one's name or `existingClaim`, and may still write to its files.
    pub predecessors: Vec<Arc<PodFacts>>,
    /// What the probes say of the pod that is reserved, or that status names.
    pub isolation: Isolation,
    /// Whether a pod keeps its disk limit only if it requests as much.
    pub must_reserve_disk: bool,
    /// Whether the NetworkPolicy that the plan asks for is in place.
    pub has_policy: bool,
    /// Changes with the key's Secret and the root secret. `None` while there is no such Secret.
    pub key_version: Option<String>,
    /// Changes with `env` and whatever it refers to.
    pub env_version: String,
    pub controller_key: String,
    /// `None` where files cannot be kept.
    pub store: Option<IpAddr>,
    pub gateway: Gateway,
    /// Secrets that a header names, and that do not exist.
    pub missing_header_secrets: Vec<String>,
    /// Snapshots of this sandbox that are not ready.
    pub unready_snapshots: Vec<Arc<SandboxSnapshot>>,
    /// The one with the name [`super::backup_name`].
    pub backup: Option<Arc<SandboxSnapshot>>,
}

/// The results of the steps that this run of the reconciler has executed.
#[derive(Clone, Debug, Default)]
pub struct StepResults {
    /// The sandbox, its pod and its claim are known not to be stale.
    pub confirmed: bool,
    pub key: Option<Result<Key, Problem>>,
    pub env: Option<Env>,
    /// A warm pod that is set aside for this run, or why there is none.
    pub warm: Option<Result<Arc<PodFacts>, String>>,
    /// The fingerprint of a binding that the pod has just taken.
    pub bound: Option<String>,
    /// What the agent said as it took that binding.
    pub binding_report: BindingReport,
    /// The agent's answers since then.
    pub idle_report: Option<IdleReport>,
    pub save_report: Option<SaveReport>,
    /// A step that failed. The run reports it, and tries again later.
    pub failure: Option<Problem>,
    /// The same for a step that [`Step::is_update`], which must not keep a pod from its binding or its sleep.
    pub update_failure: Option<Problem>,
}

#[derive(Clone, Debug)]
pub struct Key {
    pub digest: String,
    pub version: Option<String>,
}

#[derive(Clone, Default)]
pub struct Env {
    pub version: String,
    pub values: BTreeMap<String, String>,
    /// Why a variable is left out.
    pub problem: Option<Problem>,
}

impl std::fmt::Debug for Env {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Env").field("problem", &self.problem).finish_non_exhaustive()
    }
}

/// What the controller keeps in memory between runs. Losing it costs only one more poll or attempt.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Runs in a row that ended in a failure.
    pub failures: u32,
    pub started_at: Option<Timestamp>,
    pub last_activity: Option<Timestamp>,
    pub asked_at: Option<Timestamp>,
    /// Changes in place that the API server refused, by their [`Change::id`].
    pub refused: Vec<(String, Backoff)>,
    /// Pods that have ended by themselves since the sandbox was last ready.
    pub ended_pods: u32,
    pub next_start: Option<Backoff>,
    /// Of a save that is in progress.
    pub save_id: Option<String>,
    pub next_save: Option<Backoff>,
    /// Set while the container is down, until the pod takes a binding again.
    pub outage: Option<Outage>,
}

/// Something that is not to be tried again yet, and why.
#[derive(Clone, Debug)]
pub struct Backoff {
    pub until: Timestamp,
    pub cause: Problem,
}

impl StepResults {
    /// A binding ends an agreement to sleep, and lets the files change again.
    pub fn note_binding(&mut self, fingerprint: String, report: BindingReport) {
        (self.bound, self.binding_report) = (Some(fingerprint), report);
        (self.idle_report, self.save_report) = (None, None);
    }
}

impl History {
    pub fn note_save(&mut self, report: &SaveReport, now: Timestamp) {
        self.next_save = match report {
            SaveReport::Failed { message } => {
                Some(Backoff { until: now + SAVE_RETRY, cause: Problem::quoting(Reason::SaveFailed, message) })
            }
            SaveReport::Saving | SaveReport::Saved { .. } => None,
        };
    }

    /// The first pod that ends is replaced at once, and each further one after a longer pause.
    pub fn note_ended_pod(&mut self, cause: &str, now: Timestamp) {
        let cause = Problem::new(Reason::ContainerFailed, format!("its pods keep ending: {cause}"));
        let until = now + Duration::from_secs(1 << self.ended_pods.min(7));
        self.next_start = (self.ended_pods > 0).then_some(Backoff { until, cause });
        self.ended_pods += 1;
    }
}

/// A change in place that the API server may refuse.
#[derive(Clone, Debug)]
pub struct Change {
    pub name: String,
    pub id: String,
    pub patch: Value,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Reads the sandbox, its pod, its claim and a snapshot that seems missing from the API server.
    Confirm,
    /// Reads the API key, or makes one.
    ReadKey,
    ReadEnv,
    Reserved(ReservedStep),
    FindWarmPod,
    /// Takes the pod and names it in status, at the same time. Each write is guarded by its object's version.
    TakeWarmPod {
        pod: Arc<PodFacts>,
        status: Box<SandboxStatus>,
    },
    /// Names a new pod in status. The guard on this write is what keeps a stale view from making a second pod.
    NamePod {
        status: Box<SandboxStatus>,
        why_cold: String,
    },
    CreateClaim(Value),
    CreatePod(Box<Pod>),
    CreatePolicy,
    /// A merge patch.
    PatchClaim {
        name: String,
        patch: Value,
    },
    PatchPod {
        name: String,
        patch: Value,
    },
    GrowClaim(Change),
    /// `asked` is for the annotation that records it.
    ResizePod {
        change: Change,
        asked: String,
    },
    /// `why` is for an Event, if the deletion deserves one.
    DeletePod {
        pod: Arc<PodFacts>,
        why: Option<String>,
    },
    Bind {
        pod: Arc<PodFacts>,
        key_digest: String,
        binding_spec: Box<BindingSpec>,
        fingerprint: String,
    },
    AskIdle {
        pod: Arc<PodFacts>,
        key_digest: String,
        sleep_after: Option<Duration>,
    },
    /// Asks the agent for a save, or how the one in progress is doing.
    Save {
        pod: Arc<PodFacts>,
        key_digest: String,
    },
    /// Keeps the files that a change of image is about to leave behind. `why` is for an Event.
    CreateSnapshot {
        snapshot: Box<SandboxSnapshot>,
        why: String,
    },
    /// A merge patch of the Sandbox.
    Annotate(Value),
    WriteStatus(Box<SandboxStatus>),
    /// Guarded by the sandbox's version, so that an extension or a wake gets there first.
    DeleteSandbox {
        why: &'static str,
    },
    /// Nothing more to do until `until`, or until something changes.
    Wait {
        until: Option<Timestamp>,
    },
}

impl Step {
    /// Whether it brings something that already exists in step with the spec.
    pub fn is_update(&self) -> bool {
        use Step::{Annotate, CreatePolicy, GrowClaim, PatchClaim, PatchPod, ResizePod};
        matches!(
            self,
            Annotate(_) | CreatePolicy | PatchClaim { .. } | PatchPod { .. } | GrowClaim(_) | ResizePod { .. }
        )
    }
}
