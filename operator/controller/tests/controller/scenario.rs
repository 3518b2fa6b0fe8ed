//! One sandbox in a cluster where no call fails and nothing is stale.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use sandyard_controller::cluster_info::Gateway;
use sandyard_controller::config::Config;
use sandyard_controller::facts::{ClaimFacts, PodFacts};
use sandyard_controller::isolation::Isolation;
use sandyard_controller::nodes::Nodes;
use sandyard_controller::plan::PlanContext;
use sandyard_controller::problem::Problem;
use sandyard_controller::sandbox::{
    BindingSpec, Desired, Env, History, Key, Observed, Related, Step, StepResults, backup_name, decide,
};
use sandyard_controller::snapshot::{self, Action, Source};
use sandyard_crds::{Reason, Sandbox, SandboxSnapshot, SandboxStatus, SandboxTemplate, labels};
use sandyard_protocol::control::{BindingReport, FilesReport, IdleReport, SaveReport};
use serde_json::{Value, json};

use crate::fixtures::{CONTROLLER_KEY, STORE, at, config, facts, running, sandbox};

pub struct Scenario {
    pub config: Config,
    pub sandbox: Sandbox,
    pub template: Option<SandboxTemplate>,
    pub pod: Option<Arc<PodFacts>>,
    /// That pod as the API server holds it.
    pub manifest: Value,
    /// What the cluster does to the resources of a new pod.
    pub webhook: fn(&mut Value),
    pub must_reserve_disk: bool,
    pub claims: Vec<Value>,
    pub predecessors: Vec<Arc<PodFacts>>,
    pub history: History,
    pub last_used: i64,
    pub has_policy: bool,
    pub isolation: Isolation,
    pub report: BindingReport,
    /// Of the latest binding.
    pub binding_spec: BindingSpec,
    pub store: Option<IpAddr>,
    pub gateway: Gateway,
    pub nodes: Nodes,
    pub refuses_root: bool,
    pub snapshots: Vec<SandboxSnapshot>,
    /// What the agent says when it is asked to save. `None` is silence.
    pub save: Option<SaveReport>,
    /// The steps that changed something or called the agent.
    pub acts: Vec<&'static str>,
}

pub fn claim_facts(claim: &Value) -> Arc<ClaimFacts> {
    Arc::new(ClaimFacts::from(&serde_json::from_value::<PersistentVolumeClaim>(claim.clone()).unwrap()))
}

fn merge(object: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields.iter().for_each(|(name, value)| merge(&mut object[name], value)),
        None => *object = patch.clone(),
    }
}

impl Scenario {
    pub fn new(spec: Value) -> Self {
        Self {
            config: config(),
            sandbox: sandbox("box", spec),
            template: None,
            pod: None,
            manifest: Value::Null,
            webhook: |_| {},
            must_reserve_disk: false,
            claims: vec![],
            predecessors: vec![],
            history: History::default(),
            last_used: 0,
            has_policy: true,
            isolation: Isolation::Enforced,
            report: BindingReport { files: Some(FilesReport::default()), ..BindingReport::default() },
            binding_spec: BindingSpec::default(),
            store: None,
            gateway: Gateway::default(),
            nodes: Nodes::default(),
            refuses_root: false,
            snapshots: vec![],
            save: Some(SaveReport::Saved { saved_at_ms: Some(at(1).as_millisecond()) }),
            acts: vec![],
        }
    }

    pub fn started(spec: Value, template: Option<SandboxTemplate>) -> Self {
        let mut scenario = Self { template, ..Self::new(spec) };
        scenario.run(0);
        assert!(scenario.status().is_ready());
        scenario
    }

    /// Started, in a cluster that has a store.
    pub fn saving(spec: Value, template: Option<SandboxTemplate>) -> Self {
        let mut scenario = Self { template, store: Some(STORE), ..Self::new(spec) };
        scenario.run(0);
        assert!(scenario.status().is_ready());
        scenario
    }

    pub fn wake(&mut self) {
        self.sandbox.status.as_mut().unwrap().wake_requested_at = self.sandbox.metadata.creation_timestamp.clone();
    }

    /// Reconciles each snapshot, against a store that has no save.
    pub fn take_snapshots(&mut self, second: i64) {
        let source = Some(Source { sandbox: &self.sandbox, pod: self.pod.as_ref() });
        for each in &mut self.snapshots {
            let action = snapshot::decide(each, source, at(second));
            let outcome = match &action {
                Action::Take(taken) => Some(Ok((&**taken, None))),
                Action::Report(problem) => Some(Err(problem.clone())),
                Action::Keep | Action::Delete => None,
            };
            each.status = Some(snapshot::status(each, source, outcome, at(second)));
        }
    }

    pub fn status(&self) -> &SandboxStatus {
        self.sandbox.status.as_ref().unwrap()
    }

    /// Its reason and message.
    pub fn condition(&self, kind: &str) -> (&str, &str) {
        self.status().condition(kind).map_or(("", ""), |it| (&it.reason, &it.message))
    }

    pub fn edit(&mut self, spec: Value) {
        self.sandbox.spec = serde_json::from_value(spec).unwrap();
    }

    pub fn change_pod(&mut self, change: impl FnOnce(&mut PodFacts)) {
        change(Arc::make_mut(self.pod.as_mut().unwrap()));
    }

    pub fn set_pod_status(&mut self, status: Value) {
        self.manifest["status"] = status;
        self.manifest["status"]["podIP"] = "10.0.0.7".into();
        self.pod = Some(Arc::new(facts(self.manifest.clone())));
    }

    pub fn resources(&mut self) -> &mut Value {
        &mut self.manifest["spec"]["containers"][0]["resources"]
    }

    /// Returns the second at which the controller would look again.
    pub fn run(&mut self, second: i64) -> Option<i64> {
        self.acts.clear();
        let mut results = StepResults::default();
        for _ in 0..32 {
            let claims = self.claims.iter().map(claim_facts);
            let named = self.sandbox.status.as_ref().and_then(|status| status.workspace_claim.as_ref());
            let claim = claims.clone().find(|claim| Some(&claim.name) == named);
            let snapshots = || self.snapshots.iter().cloned().map(Arc::new);
            let find = |name: &str| snapshots().find(|it| it.metadata.name.as_deref() == Some(name));
            let plan_context =
                PlanContext { nodes: Some(&self.nodes), refuses_root: self.refuses_root, ..PlanContext::default() };
            let related =
                Related { template: self.template.as_ref(), snapshot: &find, claim: claim.as_deref(), plan_context };
            let observed = Observed {
                desired: Desired::new(&self.sandbox, &related, &self.config),
                store: self.store,
                gateway: self.gateway.clone(),
                missing_header_secrets: vec![],
                unready_snapshots: snapshots().filter(|it| !it.is_ready() && it.spec.sandbox == "box").collect(),
                backup: find(&backup_name(&self.sandbox)),
                sandbox: Arc::new(self.sandbox.clone()),
                pods: self.pod.iter().cloned().collect(),
                reserved: None,
                claim,
                restored_claims: claims.filter(|claim| claim.restored).collect(),
                predecessors: self.predecessors.clone(),
                isolation: self.isolation.clone(),
                must_reserve_disk: self.must_reserve_disk,
                has_policy: self.has_policy,
                key_version: Some("1".into()),
                env_version: String::new(),
                controller_key: CONTROLLER_KEY.into(),
            };
            self.history.note_outage(&observed, at(second));
            match decide(&observed, &results, &self.history, &self.config, at(second)) {
                Step::Wait { until } => return until.map(|until| until.as_second() - at(0).as_second()),
                Step::DeleteSandbox { .. } => {
                    self.acts.push("expire");
                    return None;
                }
                step => self.perform(step, &mut results, second),
            }
        }
        panic!("no rest after {:?}", self.acts)
    }

    fn store_pod(&mut self) {
        let pod = running(facts(self.manifest.clone()));
        self.must_reserve_disk |= pod.disk_limit_fell_to_request;
        self.pod = Some(pod);
    }

    fn perform(&mut self, step: Step, results: &mut StepResults, second: i64) {
        match step {
            Step::Confirm => results.confirmed = true,
            Step::ReadKey => results.key = Some(Ok(Key { digest: "digest".into(), version: Some("1".into()) })),
            Step::ReadEnv => results.env = Some(Env::default()),
            Step::FindWarmPod => results.warm = Some(Err("empty".into())),
            Step::NamePod { status, .. } | Step::WriteStatus(status) => {
                self.sandbox.status = Some(*status);
                self.acts.push("status");
            }
            Step::CreateClaim(mut claim) => {
                claim["metadata"]["uid"] = "uid-claim".into();
                self.claims.push(claim);
            }
            Step::CreatePod(pod) => {
                self.manifest = json!(pod);
                (self.webhook)(self.resources());
                self.store_pod();
            }
            Step::PatchPod { patch, .. } => {
                merge(&mut self.manifest, &patch);
                self.store_pod();
                self.acts.push("patch pod");
            }
            Step::ResizePod { change, asked } => {
                merge(self.resources(), &change.patch["spec"]["containers"][0]["resources"]);
                self.manifest["metadata"]["annotations"][labels::SIZE] = json!(asked);
                self.store_pod();
                self.acts.push("resize");
            }
            Step::DeletePod { pod, .. } => {
                self.pod.take_if(|own| own.name == pod.name);
                self.predecessors.retain(|other| other.name != pod.name);
                self.acts.push("delete pod");
            }
            Step::Bind { fingerprint, binding_spec, .. } => {
                results.note_binding(fingerprint, self.report.clone());
                (self.binding_spec, self.history.outage, self.history.asked_at) =
                    (*binding_spec, None, Some(at(second)));
                self.acts.push("bind");
            }
            Step::AskIdle { sleep_after, .. } => {
                (self.history.last_activity, self.history.asked_at) = (Some(at(self.last_used)), Some(at(second)));
                let BindingReport { start_command_running, start_command_failure, files, .. } = self.report.clone();
                let asleep = sleep_after.is_some_and(|it| second - self.last_used >= it.as_secs() as i64);
                results.idle_report =
                    Some(IdleReport { idle_ms: 0, asleep, start_command_running, start_command_failure, files });
                self.acts.push("ask");
            }
            Step::Save { .. } => {
                match &self.save {
                    Some(report) => self.history.note_save(report, at(second)),
                    None => results.failure = Some(Problem::new(Reason::AgentUnreachable, "no answer")),
                }
                results.save_report = self.save.clone();
                self.acts.push("save");
            }
            Step::CreateSnapshot { mut snapshot, .. } => {
                snapshot.metadata.uid = Some("uid-backup".into());
                self.snapshots.push(*snapshot);
                self.acts.push("snapshot");
            }
            Step::Annotate(patch) => {
                let annotations = self.sandbox.metadata.annotations.get_or_insert_default();
                match patch["metadata"]["annotations"][labels::FILES].as_str() {
                    Some(value) => annotations.insert(labels::FILES.into(), value.into()),
                    None => annotations.remove(labels::FILES),
                };
                self.acts.push("annotate");
            }
            Step::CreatePolicy => {
                results.update_failure = Some(Problem::new(Reason::QuotaExceeded, "no more policies"))
            }
            Step::PatchClaim { name, patch } => {
                merge(self.claims.iter_mut().find(|claim| claim["metadata"]["name"] == name).unwrap(), &patch);
                self.acts.push("patch claim");
            }
            other => panic!("unexpected {other:?}"),
        }
    }
}
