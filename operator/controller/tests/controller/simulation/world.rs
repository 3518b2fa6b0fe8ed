//! The truth: an API server, a kubelet, a garbage collector and users.

use std::collections::{BTreeMap, VecDeque};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use sandyard_controller::facts::{ClaimFacts, Owner, PodFacts, PodState};
use sandyard_controller::snapshot::is_in_progress;
use sandyard_crds::{Pause, Sandbox, SandboxSnapshot, SandboxSnapshotStatus, SandboxStatus, SandboxTemplate};
use serde_json::{Value, json};

use super::SeededRng;
use super::files::Files;
use super::objects::Store;
use crate::fixtures::{self, facts};

pub const SANDBOXES: usize = 5;

#[derive(Clone)]
pub enum Write {
    Status {
        sandbox: String,
        version: Option<String>,
        status: Box<SandboxStatus>,
    },
    SnapshotStatus {
        snapshot: String,
        version: Option<String>,
        status: Box<SandboxSnapshotStatus>,
    },
    CreateSnapshot(Box<SandboxSnapshot>),
    Annotate(String, Option<String>),
    CreatePod(Value),
    CreateClaim(Value),
    /// A merge patch of metadata.
    PatchPod(String, Value),
    PatchClaim(String, Value),
    DeletePod {
        name: String,
        uid: String,
        version: Option<String>,
    },
}

pub struct World {
    pub sandboxes: Store<Sandbox>,
    pub pods: Store<PodFacts>,
    pub claims: Store<ClaimFacts>,
    pub snapshots: Store<SandboxSnapshot>,
    pub template: SandboxTemplate,
    pub files: Files,
    pub second: i64,
    /// Requests that timed out and are still on their way.
    pub late: VecDeque<Write>,
    /// The sandbox that each pod was ever bound to, by UID.
    pub tenants: BTreeMap<String, String>,
    /// The claim on which each sandbox's tenant has had files.
    homes: BTreeMap<String, String>,
    guards_claims: bool,
}

fn owner(metadata: &Value) -> Owner {
    Owner::of(&serde_json::from_value(metadata.clone()).unwrap()).unwrap_or_default()
}

impl World {
    pub fn new(guards_claims: bool, fences: bool, has_workspaces: bool) -> Self {
        let mut sandboxes = Store::new();
        for index in 0..SANDBOXES {
            let name = format!("box{index}");
            sandboxes.create(&name, fixtures::sandbox(&name, json!({"template": "pool"})));
        }
        let mut world = Self {
            sandboxes,
            pods: Store::new(),
            claims: Store::new(),
            snapshots: Store::new(),
            template: fixtures::template(
                json!({"warm": 3, "workspace": has_workspaces.then(|| json!({})), "idleTimeout": "30s"}),
            ),
            files: Files::new(fences),
            second: 0,
            late: VecDeque::new(),
            tenants: BTreeMap::new(),
            homes: BTreeMap::new(),
            guards_claims,
        };
        for _ in 0..3 {
            let name = world.add_warm_pod();
            world.run_pod(&name);
        }
        world
    }

    pub fn add_warm_pod(&mut self) -> String {
        let name = format!("pool{}", self.pods.history.len());
        let plan = fixtures::plan(json!(self.template.spec.blueprint)).unwrap();
        self.apply(Write::CreatePod(fixtures::warm_pod(&self.template, &plan, &name)));
        if let Some(workspace) = plan.own_workspace() {
            let metadata = sandyard_controller::build::warm_claim_metadata(&self.pods.now[&name]);
            self.apply(Write::CreateClaim(sandyard_controller::build::claim(
                &format!("{name}-home"),
                metadata,
                workspace,
            )));
        }
        name
    }

    /// Whether the API server took it.
    pub fn apply(&mut self, write: Write) -> bool {
        match write {
            Write::Status { sandbox, version, status } => self.sandboxes.update(
                &sandbox,
                |it| it.metadata.resource_version == version,
                |it| it.status = Some(*status),
            ),
            Write::SnapshotStatus { snapshot, version, status } => self.snapshots.update(
                &snapshot,
                |it| it.metadata.resource_version == version,
                |it| it.status = Some(*status),
            ),
            Write::CreateSnapshot(mut snapshot) => {
                snapshot.metadata.uid = Some(format!("snapshot@{}", self.snapshots.history.len()));
                self.snapshots.create(&snapshot.metadata.name.clone().unwrap(), *snapshot)
            }
            Write::Annotate(sandbox, value) => self.sandboxes.update(
                &sandbox,
                |_| true,
                |it| it.metadata.annotations = value.map(|value| [(sandyard_crds::labels::FILES.into(), value)].into()),
            ),
            Write::CreatePod(pod) => {
                let pod = facts(pod);
                let uid = format!("{}@{}", pod.name, self.pods.history.len());
                self.pods.create(&pod.name.clone(), PodFacts { uid, ..pod })
            }
            Write::CreateClaim(claim) => {
                let claim = ClaimFacts::from(&serde_json::from_value::<PersistentVolumeClaim>(claim).unwrap());
                self.claims.create(&claim.name.clone(), claim)
            }
            Write::PatchPod(name, patch) => {
                let (mut metadata, guarded) = (patch["metadata"].clone(), self.guards_claims);
                let version = metadata["resourceVersion"].clone();
                metadata["labels"] = Value::Null;
                self.pods.update(
                    &name,
                    |it| !guarded || version == it.version,
                    |it| (it.owner, it.protected) = (owner(&metadata), true),
                )
            }
            Write::PatchClaim(name, patch) => {
                let patched = ClaimFacts::from(&serde_json::from_value::<PersistentVolumeClaim>(patch).unwrap());
                let change = |it: &mut ClaimFacts| {
                    (it.owner, it.sandbox) = (patched.owner.clone(), patched.sandbox.clone());
                    it.retention_mark = patched.retention_mark.clone();
                };
                self.claims.update(&name, |it| it.version == patched.version, change)
            }
            Write::DeletePod { name, uid, version } => {
                let matches =
                    |it: &PodFacts| it.uid == uid && version.as_ref().is_none_or(|version| *version == it.version);
                self.pods.update(&name, matches, |it| it.terminating = true)
            }
        }
    }

    pub fn land_late_write(&mut self) {
        if let Some(write) = self.late.pop_front() {
            self.apply(write);
        }
    }

    /// Whether the agent answered.
    pub fn bind(&mut self, sandbox: &str, pod: &PodFacts) -> Result<bool, String> {
        let answers = |it: &&PodFacts| it.uid == pod.uid && it.state == PodState::Running;
        let Some(pod) = self.pods.now.get(&pod.name).filter(answers) else { return Ok(false) };
        let tenant = self.tenants.entry(pod.uid.clone()).or_insert_with(|| sandbox.to_owned());
        if tenant != sandbox || pod.owner.name != sandbox {
            return Err(format!("{} has the tenant {sandbox}, but is {tenant}'s and {}'s", pod.name, pod.owner.name));
        }
        if self.template.spec.blueprint.workspace.is_none() {
            return Ok(true);
        }
        let claim = pod.claim.clone().ok_or(format!("{} has no workspace", pod.name))?;
        let home = self.homes.entry(sandbox.to_owned()).or_insert_with(|| claim.clone());
        if *home == claim { Ok(true) } else { Err(format!("{sandbox} lost {home} for {claim}")) }
    }

    fn run_pod(&mut self, name: &str) {
        let claims = &self.claims.now;
        let can_start =
            |it: &PodFacts| it.state == PodState::Starting && it.claim.iter().all(|it| claims.contains_key(it));
        self.pods.update(name, can_start, |it| *it = (*fixtures::running(it.clone())).clone());
    }

    /// One move of the kubelet and the garbage collector.
    pub fn progress(&mut self, rng: &mut SeededRng) {
        match rng.pick(self.pods.now.values().filter(|it| it.terminating || it.state == PodState::Starting).cloned()) {
            Some(pod) if pod.terminating => {
                self.files.end(&pod, rng);
                self.pods.put(&pod.name, None);
            }
            Some(pod) => self.run_pod(&pod.name),
            None => {}
        }
        self.files.work(&self.pods.now, rng);
        self.files.collect(self.sandboxes.now.values(), self.snapshots.now.values());
        let pods = &self.pods.now;
        let orphaned = |it: &&ClaimFacts| it.owner.kind == "Pod" && !pods.values().any(|pod| pod.uid == it.owner.uid);
        if let Some(claim) = self.claims.now.values().find(orphaned).cloned() {
            self.claims.put(&claim.name, None);
        }
    }

    /// One act of a user, of the ingress or of time.
    pub fn inject_fault(&mut self, rng: &mut SeededRng) {
        let sandbox = format!("box{}", rng.below(SANDBOXES));
        let pod = rng.pick(self.pods.now.keys().cloned()).unwrap_or_default();
        let snapshot = rng.pick(self.snapshots.now.keys().cloned());
        match rng.below(16) {
            0 => drop(self.pods.update(&pod, |_| true, |it| it.terminating = true)),
            1 => drop(self.pods.update(&pod, |_| true, |it| it.state = PodState::Ended("Evicted".into()))),
            2 => drop(self.sandboxes.update(&sandbox, |_| true, |it| it.spec.suspended ^= true)),
            3 => self.template.spec.warm = rng.below(5) as i32,
            4 => self.template.spec.blueprint.image = Some(format!("image:{}", rng.below(2))),
            5 | 6 => self.second += 20,
            7 => self.files.is_down ^= true,
            8 => self.files.damage(rng),
            9 => {
                let name = format!("snapshot{}", self.snapshots.history.len());
                self.apply(Write::CreateSnapshot(Box::new(fixtures::snapshot(&name, json!({"sandbox": sandbox})))));
            }
            10 => snapshot.into_iter().for_each(|name| self.snapshots.put(&name, None)),
            11 => drop(self.sandboxes.update(
                &sandbox,
                |_| snapshot.is_some(),
                |it| {
                    it.spec.blueprint.snapshot.clone_from(&snapshot);
                    *it.spec.restore_count.get_or_insert(0) += 1;
                },
            )),
            12 => drop(self.sandboxes.update(
                &sandbox,
                |_| true,
                |it| it.spec.pause = it.spec.pause.take().xor(Some(Pause::default())),
            )),
            _ => drop(self.sandboxes.update(
                &sandbox,
                |it| it.status.is_some(),
                |it| {
                    it.status.as_mut().unwrap().wake_requested_at = it.metadata.creation_timestamp.clone();
                },
            )),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        for (sandbox, claim) in &self.homes {
            if self.claims.now.get(claim).is_none_or(|it| it.owner.name != *sandbox) {
                return Err(format!("the workspace of {sandbox} is gone, or would go with another owner"));
            }
        }
        for sandbox in self.sandboxes.now.keys() {
            if self.pods.now.values().filter(|pod| self.tenants.get(&pod.uid) == Some(sandbox)).count() > 1 {
                return Err(format!("{sandbox} has two pods"));
            }
        }
        self.files.violation.clone().map_or(Ok(()), Err)?;
        match self.pods.now.values().find(|pod| self.tenants.get(&pod.uid).is_some_and(|it| *it != pod.owner.name)) {
            Some(pod) => Err(format!("{} was taken from its tenant", pod.name)),
            None => Ok(()),
        }
    }

    pub fn summary(&self) -> String {
        let sandboxes =
            self.sandboxes.now.iter().map(|(name, it)| format!("{name}: {} {}\n", json!(it.spec), json!(it.status)));
        let snapshots =
            self.snapshots.now.iter().map(|(name, it)| format!("{name}: {} {}\n", it.spec.sandbox, json!(it.status)));
        let pods = self.pods.now.values().map(|it| format!("{} of {}: {:?}\n", it.uid, it.owner.name, it.state));
        sandboxes.chain(snapshots).chain(pods).collect()
    }

    pub fn is_settled(&self) -> bool {
        self.late.is_empty()
            && !self
                .snapshots
                .now
                .values()
                .any(|it| is_in_progress(it) && self.sandboxes.now[&it.spec.sandbox].files().is_some())
            && self.sandboxes.now.iter().all(|(name, sandbox)| {
                let pods: Vec<_> = self.pods.now.values().filter(|pod| pod.owner.name == *name).collect();
                let status = sandbox.status.clone().unwrap_or_default();
                let reason = status.condition("Ready").map_or("", |ready| &ready.reason);
                let (is_paused, is_suspended) = (sandbox.spec.pause.is_some(), sandbox.spec.suspended);
                let is_frozen = |pod: &PodFacts| self.files.is_frozen(pod);
                match pods[..] {
                    _ if status.wake_requested_at.is_some() => false,
                    [] if is_suspended => reason == "Suspended",
                    [] if is_paused => reason == "Paused",
                    // Its user deleted the snapshot that it was to start from.
                    [] => status.is_asleep() || reason == "SnapshotNotFound",
                    [_] if is_suspended => false,
                    [pod] if is_paused => reason == "Paused" && is_frozen(pod),
                    [pod] if reason == "RestoreFailed" => self.files.is_damaged(pod),
                    [pod] => {
                        status.is_ready()
                            && self.tenants.contains_key(&pod.uid)
                            && self.files.is_serving(pod)
                            && !is_frozen(pod)
                    }
                    _ => false,
                }
            })
    }
}
