//! Sandboxes that are created with a reserved pod, by callers that pick any pod and often the same one.
//!
//! Caches lag, writes and bindings fail, lose their answers or land late, sandboxes are deleted and made again, and the
//! controller crashes. A leader's last requests land or fail before the next leader lists, as the Lease outlasts them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use sandyard_controller::build;
use sandyard_controller::cluster::Name;
use sandyard_controller::config::Config;
use sandyard_controller::facts::{Owner, PodFacts};
use sandyard_controller::isolation::Isolation;
use sandyard_controller::plan::PlanContext;
use sandyard_controller::pool::{self, Bound, Pool, Reservations, Warm};
use sandyard_controller::problem::Problem;
use sandyard_controller::sandbox::{
    Desired, Env, History, Key, Observed, Related, Reserved, ReservedStep, Step, StepResults, decide,
};
use sandyard_crds::{Reason, Sandbox, SandboxStatus, SandboxTemplate, labels};
use sandyard_protocol::control::{BindingReport, FilesReport, IdleReport};
use serde_json::{Value, json};

use super::objects::{Store, View};
use super::{SEEDS, SeededRng};
use crate::fixtures::{self, CONTROLLER_KEY, STORE, at};

const SESSIONS: usize = 4;
const TURNS: usize = 1500;

enum Write {
    Status(Arc<Sandbox>, Box<SandboxStatus>),
    CreatePod(Value),
    TakePod(String, Value),
    /// With the version that guards it, if any.
    DeletePod(Arc<PodFacts>, Option<String>),
}

/// What a new leader takes into account.
#[derive(Clone, Copy, PartialEq)]
enum Inherits {
    Both,
    Sandboxes,
    Pods,
}

struct Run {
    config: Config,
    template: SandboxTemplate,
    rng: SeededRng,
    is_faulty: bool,
    sandboxes: Store<Sandbox>,
    pods: Store<PodFacts>,
    late: Vec<Write>,
    /// The UIDs of each pod and sandbox that a binding has joined. An agent may have been reset, so it accepts any.
    tenants: BTreeSet<(String, String)>,
    seen_sandboxes: View<Sandbox>,
    seen_pods: View<PodFacts>,
    reservations: Reservations,
    results: BTreeMap<String, StepResults>,
    early_bindings: usize,
}

fn name(name: &str) -> Name {
    Name::new("team", name)
}

impl Run {
    fn apply(&mut self, write: &Write) -> bool {
        match write {
            Write::Status(seen, status) => self.sandboxes.update(
                &seen.name_any(),
                |it| it.resource_version() == seen.resource_version(),
                |it| it.status = Some((**status).clone()),
            ),
            Write::CreatePod(pod) => {
                let pod = fixtures::running(fixtures::facts(pod.clone()));
                let uid = format!("{}@{}", pod.name, self.pods.history.len());
                self.pods.create(&pod.name, PodFacts { uid, ..(*pod).clone() })
            }
            Write::TakePod(pod, patch) => {
                let metadata = json!({"ownerReferences": patch["metadata"]["ownerReferences"]});
                let owner = Owner::of(&serde_json::from_value(metadata).unwrap()).unwrap();
                let is_as_seen = |it: &PodFacts| patch["metadata"]["resourceVersion"] == it.version;
                self.pods.update(pod, is_as_seen, |it| (it.owner, it.protected) = (owner, true))
            }
            Write::DeletePod(pod, version) => {
                let is_it = |it: &&PodFacts| it.uid == pod.uid && version.iter().all(|version| *version == it.version);
                self.pods.now.get(&pod.name).filter(is_it).is_some() && {
                    self.pods.put(&pod.name, None);
                    true
                }
            }
        }
    }

    /// Whether the controller hears that it succeeded.
    fn send(&mut self, write: Write) -> bool {
        match if self.is_faulty { self.rng.below(10) } else { usize::MAX } {
            0 => {}
            1 => self.late.push(write),
            2 => drop(self.apply(&write)),
            _ if self.apply(&write) => {
                match &write {
                    Write::Status(seen, _) => self.seen_sandboxes.refresh(&self.sandboxes, &seen.name_any()),
                    Write::CreatePod(pod) => {
                        self.seen_pods.refresh(&self.pods, pod["metadata"]["name"].as_str().unwrap())
                    }
                    Write::TakePod(pod, _) => self.seen_pods.refresh(&self.pods, pod),
                    Write::DeletePod(pod, _) => self.seen_pods.refresh(&self.pods, &pod.name),
                }
                return true;
            }
            _ => {}
        }
        false
    }

    /// Whether the pod is this sandbox's, or `None` if no answer comes.
    fn call(&mut self, pod: &PodFacts, uid: &str, binds: bool) -> Option<bool> {
        let fault = if self.is_faulty { self.rng.below(8) } else { usize::MAX };
        self.pods.now.get(&pod.name).filter(|it| it.uid == pod.uid && fault != 0)?;
        let tenancy = (pod.uid.clone(), uid.to_owned());
        self.tenants.extend(binds.then(|| tenancy.clone()));
        (fault != 1).then(|| self.tenants.contains(&tenancy))
    }

    fn pods_of(&self, uid: &str) -> Vec<Arc<PodFacts>> {
        self.seen_pods.objects.values().filter_map(|(_, pod)| pod.clone()).filter(|pod| pod.owner.uid == uid).collect()
    }

    fn reconcile_pool(&mut self) {
        let pods = &self.seen_pods;
        self.reservations.retain_pods(|pod| pods.get(pod.name()).is_some_and(|it| it.owner.kind == "SandboxTemplate"));
        let warm = Warm::new(&self.template, |_| None, &self.config, PlanContext::default());
        let (pods, used) = self.reservations.sort("team", self.pods_of("uid-pool"));
        let adjustment =
            Pool { template: &self.template, warm: &warm, pods: &pods, demand: 0, controller_key: CONTROLLER_KEY }
                .adjust();
        for pod in adjustment.delete.into_iter().chain(used) {
            if self.reservations.close(&name(&pod.name)) {
                self.send(Write::DeletePod(pod.clone(), Some(pod.version.clone())));
            }
        }
        for _ in 0..adjustment.create {
            let pod = format!("pool{}", self.pods.history.len());
            self.send(Write::CreatePod(fixtures::warm_pod(&self.template, &warm.as_ref().unwrap().plan, &pod)));
        }
    }

    fn observe(&self, sandbox: &Arc<Sandbox>) -> Observed {
        let (uid, bound) = (sandbox.uid().unwrap(), self.reservations.state(sandbox));
        let may_have = |pod: &Arc<PodFacts>| pod.owner.kind == "SandboxTemplate" || pod.owner.uid == uid;
        let reserved = |pod| Reserved { pod: self.seen_pods.get(pod).filter(may_have), bound, burst_ends_at: None };
        let related = Related {
            template: Some(&self.template),
            snapshot: &|_| None,
            claim: None,
            plan_context: PlanContext::default(),
        };
        Observed {
            desired: Desired::new(sandbox, &related, &self.config),
            pods: self.pods_of(&uid),
            reserved: sandbox.reserved_pod().filter(|_| bound != Bound::Never).map(reserved),
            claim: None,
            store: Some(STORE),
            gateway: Default::default(),
            missing_header_secrets: Vec::new(),
            unready_snapshots: Vec::new(),
            backup: None,
            restored_claims: Vec::new(),
            predecessors: Vec::new(),
            isolation: Isolation::Enforced,
            must_reserve_disk: false,
            has_policy: true,
            key_version: sandbox.status.as_ref().and_then(|status| status.key_version.clone()),
            env_version: String::new(),
            controller_key: CONTROLLER_KEY.into(),
            sandbox: sandbox.clone(),
        }
    }

    fn step(&mut self, session: &str) {
        let sandbox = self.seen_sandboxes.get(session);
        self.reservations.release(&name(session), sandbox.as_deref());
        let Some(sandbox) = sandbox else { return };
        let (uid, observed) = (sandbox.uid().unwrap(), self.observe(&sandbox));
        let (mut results, plan) =
            (self.results.remove(&uid).unwrap_or_default(), observed.desired.plan.as_ref().unwrap());
        let (mut writes, mut answer) = (Vec::new(), Some(true));
        match decide(&observed, &results, &History::default(), &self.config, at(0)) {
            Step::Wait { .. } => return,
            Step::Confirm => {
                self.seen_sandboxes.refresh(&self.sandboxes, session);
                let named = self.seen_sandboxes.get(session).and_then(|it| it.status.as_ref()?.pod_name.clone());
                named.inspect(|pod| self.seen_pods.refresh(&self.pods, pod));
                results.confirmed = true;
            }
            Step::ReadKey => results.key = Some(Ok(Key { digest: "digest".into(), version: Some("1".into()) })),
            Step::ReadEnv => results.env = Some(Env::default()),
            Step::AskIdle { .. } => results.idle_report = Some(IdleReport::default()),
            Step::Reserved(ReservedStep::Cancel) => self.reservations.record(&sandbox, Bound::Never),
            Step::Reserved(ReservedStep::Bind { pod, .. }) => {
                if self.reservations.begin_binding(&sandbox, &name(&pod.name), at(0)) {
                    answer = self.call(&pod, &uid, true);
                    self.early_bindings += usize::from(answer == Some(true));
                    answer.inspect(|_| self.reservations.record(&sandbox, Bound::Yes));
                }
            }
            Step::Reserved(ReservedStep::Ask(pod)) => {
                answer = self.call(&pod, &uid, false);
                answer.inspect(|it| self.reservations.record(&sandbox, if *it { Bound::Yes } else { Bound::Never }));
            }
            Step::FindWarmPod => {
                let mut pods =
                    self.pods_of("uid-pool").into_iter().filter(|it| pool::can_take(it, plan, None, CONTROLLER_KEY));
                results.warm = Some(pods.find(|it| self.reservations.take(&name(&it.name))).ok_or_else(String::new));
            }
            Step::TakeWarmPod { pod, status } => {
                writes.push(Write::TakePod(pod.name.clone(), build::pod_takeover(&sandbox, &pod, plan)));
                writes.push(Write::Status(sandbox.clone(), status));
                results.confirmed = false;
            }
            Step::NamePod { status, .. } | Step::WriteStatus(status) | Step::Reserved(ReservedStep::Record(status)) => {
                writes.push(Write::Status(sandbox.clone(), status));
            }
            Step::PatchPod { name, patch } => writes.push(Write::TakePod(name, patch)),
            Step::CreatePod(pod) => writes.push(Write::CreatePod(json!(pod))),
            Step::DeletePod { pod, .. } => writes.push(Write::DeletePod(pod, None)),
            Step::Bind { pod, fingerprint, .. } => {
                answer = self.call(&pod, &uid, true);
                let report = BindingReport { files: Some(FilesReport::default()), ..BindingReport::default() };
                answer.inspect(|_| results.note_binding(fingerprint, report));
            }
            other => panic!("unexpected {other:?}"),
        }
        let failures = writes.into_iter().map(|write| self.send(write)).filter(|is_done| !is_done).count();
        if failures == 0 && answer.is_none() && results.failure.is_none() {
            results.failure = Some(Problem::new(Reason::AgentUnreachable, "no answer"));
        } else if failures > 0 || answer.is_none() {
            return;
        }
        self.results.insert(uid, results);
    }

    /// A caller ends its session, or begins it with any pod that exists or with none.
    fn act_as_caller(&mut self, session: &str) {
        let mut sandbox = fixtures::sandbox(session, json!({"template": "pool"}));
        sandbox.metadata.uid = Some(format!("{session}@{}", self.sandboxes.history.len()));
        let pod = self.rng.pick(self.pods.now.keys().filter(|pod| pod.starts_with("pool")).cloned());
        sandbox.metadata.annotations =
            pod.filter(|_| self.rng.below(5) > 0).map(|pod| [(labels::RESERVED_POD.into(), pod)].into());
        if !self.sandboxes.create(session, sandbox) {
            self.sandboxes.put(session, None);
        }
    }

    fn crash(&mut self, inherits: Inherits) {
        for write in std::mem::take(&mut self.late) {
            self.apply(&write);
        }
        (self.seen_sandboxes, self.seen_pods) = (View::list(&self.sandboxes), View::list(&self.pods));
        (self.reservations, self.results) = Default::default();
        for sandbox in self.sandboxes.now.values().filter(|_| inherits != Inherits::Pods) {
            self.reservations.record(sandbox, Bound::Maybe);
        }
        for pod in self.pods.now.values().filter(|_| inherits != Inherits::Sandboxes) {
            self.reservations.inherit_pod(&name(&pod.name), pod);
        }
    }

    fn collect_garbage(&mut self) {
        let exists = |uid: &str| uid == "uid-pool" || self.sandboxes.now.values().any(|it| it.uid().unwrap() == uid);
        if let Some(pod) = self.pods.now.values().find(|pod| !exists(&pod.owner.uid)).cloned() {
            self.pods.put(&pod.name, None);
        }
    }

    /// Nothing here evicts a pod, so the first that a sandbox is bound to must stay its only one.
    fn check(&self) -> Result<bool, String> {
        if let Some(((pod, _), _)) = self.tenants.iter().zip(self.tenants.iter().skip(1)).find(|(a, b)| a.0 == b.0) {
            return Err(format!("{pod} has had two tenants"));
        }
        let mut is_settled = self.late.is_empty();
        for sandbox in self.sandboxes.now.values() {
            let uid = sandbox.uid().unwrap();
            let bound: Vec<_> = self.tenants.iter().filter(|(_, tenant)| *tenant == uid).map(|(pod, _)| pod).collect();
            let pod = bound.first().map(|bound| self.pods.now.values().find(|pod| pod.uid == **bound));
            match pod {
                _ if bound.len() > 1 => return Err(format!("{uid} has had two pods: {bound:?}")),
                Some(None) => return Err(format!("{uid} lost its pod {bound:?}")),
                Some(Some(pod)) if ![&*uid, "uid-pool"].contains(&&*pod.owner.uid) => {
                    return Err(format!("{uid} lost its pod {} to {}", pod.name, pod.owner.uid));
                }
                _ => {}
            }
            let named = sandbox.status.as_ref().filter(|it| it.is_ready()).and_then(|it| it.pod_name.as_ref());
            is_settled &= pod.flatten().is_some_and(|pod| pod.owner.uid == uid && named == Some(&pod.name));
        }
        Ok(is_settled)
    }
}

/// Returns how many pods were bound before any write.
fn simulate(seed: u8, inherits: Inherits) -> Result<usize, String> {
    let (sandboxes, pods) = (Store::new(), Store::new());
    let mut run = Run {
        config: fixtures::config(),
        template: fixtures::template(json!({"warm": 2})),
        rng: SeededRng(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])),
        is_faulty: true,
        seen_sandboxes: View::list(&sandboxes),
        seen_pods: View::list(&pods),
        sandboxes,
        pods,
        late: Vec::new(),
        tenants: BTreeSet::new(),
        reservations: Reservations::default(),
        results: BTreeMap::new(),
        early_bindings: 0,
    };
    for turn in 0..2 * TURNS {
        run.is_faulty = turn < TURNS;
        let session = format!("box{}", run.rng.below(SESSIONS));
        match run.rng.below(100) {
            0..=1 if run.is_faulty => run.crash(inherits),
            2..=7 if run.is_faulty => run.act_as_caller(&session),
            8 if run.is_faulty => run.template.spec.warm = run.rng.below(5) as i32,
            9..=12 => drop(run.late.pop().map(|write| run.apply(&write))),
            13..=18 => run.collect_garbage(),
            19..=24 => run.reconcile_pool(),
            25..=36 => run.seen_sandboxes.receive_event(&run.sandboxes),
            37..=52 => run.seen_pods.receive_event(&run.pods),
            _ => run.step(&session),
        }
        if run.check()? && !run.is_faulty {
            return Ok(run.early_bindings);
        }
    }
    Err(format!("never settled: {}", json!(run.sandboxes.now)))
}

#[test]
fn a_sandbox_keeps_the_pod_that_it_was_first_bound_to_and_shares_it_with_nobody() {
    let bindings =
        (0..SEEDS).map(|seed| simulate(seed, Inherits::Both).unwrap_or_else(|fault| panic!("seed {seed}: {fault}")));
    assert!(bindings.sum::<usize>() > 2 * usize::from(SEEDS), "too few pods were bound early");
}

#[test]
fn the_simulation_fails_if_a_new_leader_ignores_reservations_or_trusts_the_pool() {
    for (inherits, fault) in [(Inherits::Pods, "lost its pod"), (Inherits::Sandboxes, "two tenants")] {
        assert!((0..SEEDS).any(|seed| simulate(seed, inherits).is_err_and(|found| found.contains(fault))), "{fault}");
    }
}
