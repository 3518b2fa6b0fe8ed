//! A controller whose caches lag, and whose calls fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use sandyard_controller::build;
use sandyard_controller::config::Config;
use sandyard_controller::facts::{ClaimFacts, PodFacts};
use sandyard_controller::isolation::Isolation;
use sandyard_controller::plan::PlanContext;
use sandyard_controller::pool::{self, Pool, Warm};
use sandyard_controller::problem::Problem;
use sandyard_controller::sandbox::{
    Desired, Env, History, Key, Observed, Related, Step, StepResults, backup_name, decide,
};
use sandyard_controller::snapshot::{self, Action, Source};
use sandyard_controller::store;
use sandyard_crds::{Reason, Sandbox, SandboxSnapshot, labels};
use sandyard_protocol::control::{IdleReport, SaveReport};
use sandyard_protocol::store::{ObjectId, Save};

use super::SeededRng;
use super::objects::View;
use super::world::{SANDBOXES, World, Write};
use crate::fixtures::{CONTROLLER_KEY, STORE, at, config};

pub struct Controller {
    config: Config,
    sandboxes: View<Sandbox>,
    pods: View<PodFacts>,
    claims: View<ClaimFacts>,
    snapshots: View<SandboxSnapshot>,
    runs: BTreeMap<String, (StepResults, History)>,
}

impl Controller {
    pub fn start(world: &World) -> Self {
        let (sandboxes, pods, claims) =
            (View::list(&world.sandboxes), View::list(&world.pods), View::list(&world.claims));
        let mut config = config();
        config.sandbox.keep_paused_seconds = 30;
        Self { config, sandboxes, pods, claims, snapshots: View::list(&world.snapshots), runs: BTreeMap::new() }
    }

    pub fn receive_event(&mut self, world: &World, rng: &mut SeededRng) {
        match rng.below(4) {
            2 => self.snapshots.receive_event(&world.snapshots),
            0 => self.sandboxes.receive_event(&world.sandboxes),
            1 => self.pods.receive_event(&world.pods),
            _ => self.claims.receive_event(&world.claims),
        }
    }

    fn pods_of(&self, owner: &str) -> Vec<Arc<PodFacts>> {
        self.pods.objects.values().filter_map(|(_, pod)| pod.clone()).filter(|pod| pod.owner.name == owner).collect()
    }

    pub fn reconcile_pool(&mut self, world: &mut World) {
        let (plan, pods) =
            (Warm::new(&world.template, |_| None, &self.config, PlanContext::default()), self.pods_of("pool"));
        let adjustment =
            Pool { template: &world.template, warm: &plan, pods: &pods, demand: 0, controller_key: CONTROLLER_KEY }
                .adjust();
        for pod in adjustment.delete {
            world.apply(Write::DeletePod {
                name: pod.name.clone(),
                uid: pod.uid.clone(),
                version: Some(pod.version.clone()),
            });
        }
        for _ in 0..adjustment.create {
            let name = world.add_warm_pod();
            self.pods.refresh(&world.pods, &name);
        }
    }

    fn all_snapshots(&self) -> impl Iterator<Item = Arc<SandboxSnapshot>> {
        self.snapshots.objects.values().filter_map(|(_, snapshot)| snapshot.clone())
    }

    pub fn reconcile_snapshot(&mut self, world: &mut World, rng: &mut SeededRng, faulty: bool) {
        let Some(snapshot) = rng.pick(self.all_snapshots().filter(|it| snapshot::is_in_progress(it))) else { return };
        let sandbox = self.sandboxes.get(&snapshot.spec.sandbox).unwrap();
        let pod = sandbox.status.as_ref().and_then(|status| self.pods.get(status.pod_name.as_ref()?));
        let pod = pod.filter(|pod| pod.owner.name == snapshot.spec.sandbox);
        let (source, now) = (Some(Source { sandbox: &sandbox, pod: pod.as_ref() }), at(world.second));
        let action = snapshot::decide(&snapshot, source, now);
        let outcome = match &action {
            Action::Take(taken) => {
                let saved = taken
                    .pod
                    .as_ref()
                    .map(|pod| world.files.save(pod, Some(&taken.grant), faulty && rng.below(4) == 0));
                let is_saved = saved.is_none_or(|report| matches!(report, Some(SaveReport::Saved { .. })));
                let image = if is_saved { world.files.snapshot(&taken.grant) } else { None };
                let reason = if is_saved && !world.files.is_down { Reason::SnapshotFailed } else { Reason::SaveFailed };
                let save = |image| Save {
                    manifest: ObjectId([0; 32]),
                    saved_at_ms: 0,
                    bytes: 1,
                    image,
                    without_workspace: false,
                };
                image.map(|image| (&**taken, Some(save(image)))).ok_or(Problem::new(reason, "failed"))
            }
            Action::Report(problem) => Err(problem.clone()),
            Action::Keep | Action::Delete => return,
        };
        let status = Box::new(snapshot::status(&snapshot, source, Some(outcome), now));
        if snapshot.status.as_ref() != Some(&status) {
            let write =
                Write::SnapshotStatus { snapshot: snapshot.name_any(), version: snapshot.resource_version(), status };
            self.send(world, write, if faulty { rng.below(12) } else { usize::MAX });
        }
    }

    /// One step of one sandbox's run, so that runs interleave.
    pub fn step(&mut self, world: &mut World, rng: &mut SeededRng, faulty: bool) -> Result<(), String> {
        let name = format!("box{}", rng.below(SANDBOXES));
        let (mut results, mut history) = self.runs.remove(&name).unwrap_or_default();
        let sandbox = self.sandboxes.get(&name).unwrap();
        let status = sandbox.status.clone().unwrap_or_default();
        let claim = status.workspace_claim.and_then(|claim| self.claims.get(&claim));
        let (template, find) = (Some(&world.template), |name: &str| self.snapshots.get(name));
        let related =
            Related { template, snapshot: &find, claim: claim.as_deref(), plan_context: PlanContext::default() };
        let observed = Observed {
            desired: Desired::new(&sandbox, &related, &self.config),
            pods: self.pods_of(&name),
            reserved: None,
            claim,
            store: Some(STORE),
            gateway: Default::default(),
            missing_header_secrets: Vec::new(),
            unready_snapshots: self.all_snapshots().filter(|it| !it.is_ready() && it.spec.sandbox == name).collect(),
            backup: find(&backup_name(&sandbox)),
            restored_claims: Vec::new(),
            predecessors: Vec::new(),
            isolation: Isolation::Enforced,
            must_reserve_disk: false,
            has_policy: true,
            key_version: Some("1".into()),
            env_version: String::new(),
            controller_key: CONTROLLER_KEY.into(),
            sandbox: sandbox.clone(),
        };
        let status_write =
            |status| Write::Status { sandbox: name.clone(), version: sandbox.resource_version(), status };
        let mut writes = Vec::new();
        let mut failure = None;
        let step = decide(&observed, &results, &history, &self.config, at(world.second));
        let is_update = step.is_update();
        match step {
            Step::Wait { .. } => results = StepResults::default(),
            Step::Confirm => {
                self.confirm(world, &name);
                results.confirmed = true;
            }
            Step::ReadKey => results.key = Some(Ok(Key { digest: "digest".into(), version: Some("1".into()) })),
            Step::ReadEnv => results.env = Some(Env::default()),
            // Nothing is set aside here, so sandboxes really do reach for the same pod.
            Step::FindWarmPod => {
                let plan = observed.desired.plan.as_ref().unwrap();
                let mut pods = self.pods_of("pool").into_iter();
                results.warm = Some(
                    pods.find(|it| pool::can_take(it, plan, observed.desired.files.series(), CONTROLLER_KEY))
                        .ok_or_else(String::new),
                );
            }
            Step::TakeWarmPod { pod, status } => {
                let takeover = build::pod_takeover(&sandbox, &pod, observed.desired.plan.as_ref().unwrap());
                writes = vec![Write::PatchPod(pod.name.clone(), takeover), status_write(status)];
                results.confirmed = false;
            }
            Step::NamePod { status, .. } => {
                writes.push(status_write(status));
                results.confirmed = true;
            }
            Step::WriteStatus(new) => {
                let falls_asleep = new.is_asleep() && sandbox.status.as_ref().is_some_and(|old| old.is_ready());
                if falls_asleep && !matches!(results.save_report, Some(SaveReport::Saved { .. })) {
                    return Err(format!("{name} fell asleep with no whole save"));
                }
                writes.push(status_write(new));
            }
            Step::CreateSnapshot { snapshot, .. } => writes.push(Write::CreateSnapshot(snapshot)),
            Step::Annotate(patch) => {
                let value = patch["metadata"]["annotations"][labels::FILES].as_str().map(str::to_owned);
                writes.push(Write::Annotate(name.clone(), value));
            }
            Step::Save { pod, .. } => {
                results.save_report = world.files.save(&pod, None, faulty && rng.below(4) == 0);
                match &results.save_report {
                    Some(SaveReport::Saved { .. }) if !world.files.is_saved(&pod) => return Err("a false save".into()),
                    Some(report) => history.note_save(report, at(world.second)),
                    None => failure = Some(Reason::AgentUnreachable),
                }
            }
            Step::CreateClaim(claim) => writes.push(Write::CreateClaim(claim)),
            Step::CreatePod(pod) => writes.push(Write::CreatePod(serde_json::json!(pod))),
            Step::PatchClaim { name, patch } => writes.push(Write::PatchClaim(name, patch)),
            Step::DeletePod { pod, .. } => {
                writes.push(Write::DeletePod { name: pod.name.clone(), uid: pod.uid.clone(), version: None })
            }
            Step::Bind { pod, fingerprint, binding_spec, .. } => {
                let grant = sandbox.files().map(|files| store::grant(&sandbox, files));
                let is_slow = faulty && rng.below(4) == 0;
                let report = world.bind(&name, &pod)?.then(|| world.files.bind(&pod, &binding_spec, grant, is_slow));
                match report.filter(|_| !(faulty && rng.below(8) == 0)) {
                    Some(report) => results.note_binding(fingerprint, report),
                    None => failure = Some(Reason::AgentUnreachable),
                }
            }
            Step::AskIdle { .. } => {
                let asleep = rng.below(2) == 0;
                results.idle_report = Some(IdleReport { asleep, ..IdleReport::default() });
                history.last_activity = (!asleep).then(|| at(world.second));
            }
            other => return Err(format!("unexpected {other:?}")),
        }
        for write in writes {
            if !self.send(world, write, if faulty { rng.below(12) } else { usize::MAX }) {
                failure = Some(Reason::ApiError);
                results.confirmed = false;
            }
        }
        // As in the reconciler, a run goes on after its first failure, to report it.
        let first_failure = if is_update { &mut results.update_failure } else { &mut results.failure };
        if let Some(reason) = failure
            && (first_failure.replace(Problem::new(reason, "failed")).is_some() || rng.below(2) == 0)
        {
            results = StepResults::default();
        }
        self.runs.insert(name, (results, history));
        Ok(())
    }

    fn confirm(&mut self, world: &World, name: &str) {
        self.sandboxes.refresh(&world.sandboxes, name);
        let status = world.sandboxes.now[name].status.clone().unwrap_or_default();
        let snapshot = world.sandboxes.now[name].spec.blueprint.snapshot.clone();
        self.snapshots.refresh(&world.snapshots, &snapshot.unwrap_or_default());
        self.pods.refresh(&world.pods, &status.pod_name.unwrap_or_default());
        self.claims.refresh(&world.claims, &status.workspace_claim.unwrap_or_default());
    }

    /// Whether the controller heard of a success.
    fn send(&mut self, world: &mut World, write: Write, luck: usize) -> bool {
        match luck {
            0 => {}
            1 => drop(world.apply(write)),
            2 => world.late.push_back(write),
            _ if world.apply(write.clone()) => {
                let named = |object: &serde_json::Value| object["metadata"]["name"].as_str().unwrap().to_owned();
                match &write {
                    Write::SnapshotStatus { snapshot, .. } => self.snapshots.refresh(&world.snapshots, snapshot),
                    Write::CreateSnapshot(snapshot) => self.snapshots.refresh(&world.snapshots, &snapshot.name_any()),
                    Write::Status { sandbox, .. } | Write::Annotate(sandbox, _) => {
                        self.sandboxes.refresh(&world.sandboxes, sandbox)
                    }
                    Write::CreatePod(pod) => self.pods.refresh(&world.pods, &named(pod)),
                    Write::PatchPod(name, _) | Write::DeletePod { name, .. } => self.pods.refresh(&world.pods, name),
                    Write::CreateClaim(claim) => self.claims.refresh(&world.claims, &named(claim)),
                    Write::PatchClaim(name, _) => self.claims.refresh(&world.claims, name),
                }
                return true;
            }
            _ => {}
        }
        false
    }
}
