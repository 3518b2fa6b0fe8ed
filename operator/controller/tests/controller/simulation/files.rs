//! The store and the agents, as far as the controller can tell them apart, with the promises that users are given.
//!
//! A file system is the list of the writes that made it, so a mixture or a lost save shows as a list that is wrong.

use std::collections::{BTreeMap, BTreeSet};

use sandyard_controller::facts::{PodFacts, PodState};
use sandyard_controller::sandbox::BindingSpec;
use sandyard_crds::{Sandbox, SandboxSnapshot};
use sandyard_protocol::control::{BindingReport, FilesReport, SaveReport};
use sandyard_protocol::store::{Epoch, Grant};

use super::SeededRng;
use crate::fixtures::at;

#[derive(Clone, Debug, Default, PartialEq)]
struct Content {
    writes: Vec<usize>,
    image: String,
    is_damaged: bool,
}

#[derive(Clone, Debug)]
struct Agent {
    grant: Grant,
    /// `None` until it has restored.
    writes: Option<Vec<usize>>,
    is_frozen: bool,
}

#[derive(Debug, Default)]
pub struct Files {
    pub is_down: bool,
    pub violation: Option<String>,
    pub restores: usize,
    pub forks: usize,
    fences: bool,
    /// By id, with the latest epoch that has opened it.
    series: BTreeMap<String, (Epoch, Content)>,
    snapshots: BTreeMap<String, Content>,
    /// The series and snapshots that the collector has deleted.
    collected: BTreeSet<String>,
    /// By pod UID.
    agents: BTreeMap<String, Agent>,
    /// Agents of pods that were deleted by force, and still run.
    ghosts: Vec<Agent>,
    clock: usize,
}

impl Files {
    pub fn new(fences: bool) -> Self {
        Self { fences, ..Self::default() }
    }

    fn fail(&mut self, violation: String) {
        self.violation.get_or_insert(violation);
    }

    /// `None` for a pod that has been replaced, or whose series is gone.
    fn open(&mut self, grant: &Grant) -> Option<&mut Content> {
        let origin = match &grant.from {
            Some(snapshot) => self.snapshots.get(snapshot).cloned(),
            None => Some(Content { image: grant.image.clone(), ..Content::default() }),
        };
        if !self.series.contains_key(&grant.id) && !self.collected.contains(&grant.id) {
            self.series.insert(grant.id.clone(), (grant.epoch, origin?));
        }
        let (epoch, content) = self.series.get_mut(&grant.id)?;
        *epoch = grant.epoch.max(*epoch);
        (*epoch == grant.epoch || !self.fences).then_some(content)
    }

    /// Whether the store took it.
    fn commit(&mut self, agent: &Agent) -> bool {
        let (Some(writes), false) = (&agent.writes, self.is_down) else { return false };
        let Some(content) = self.open(&agent.grant) else { return false };
        let is_newer = writes.starts_with(&content.writes);
        *content = Content { writes: writes.clone(), image: agent.grant.image.clone(), is_damaged: false };
        if !is_newer {
            self.fail(format!("{} saved over files that it did not have", agent.grant.sandbox));
        }
        true
    }

    pub fn bind(
        &mut self,
        pod: &PodFacts,
        binding_spec: &BindingSpec,
        grant: Option<Grant>,
        is_slow: bool,
    ) -> BindingReport {
        let mut report = BindingReport { files: Some(FilesReport::default()), ..BindingReport::default() };
        let Some((files, grant)) = binding_spec.files.as_ref().zip(grant).filter(|(files, grant)| files.id == grant.id)
        else {
            self.fail(format!("{} was bound to files that status does not name", pod.name));
            return report;
        };
        let new = Agent { grant: grant.clone(), writes: files.fresh.then(Vec::new), is_frozen: false };
        let mut agent = self.agents.remove(&pod.uid).unwrap_or(new);
        if agent.grant.id != grant.id {
            self.fail(format!("{} was given other files than it has", pod.name));
        }
        agent.is_frozen = binding_spec.paused;
        if agent.writes.is_none() && is_slow {
            report.restoring = true;
        } else if agent.writes.is_none() && self.is_down {
            report.restore_failure = Some("the store is down".into());
        } else if agent.writes.is_none() {
            match self.open(&grant).cloned() {
                None if self.is_lost(&grant) => report.restore_failure = Some("gone".into()),
                None => self.fail(format!("the files of {} were lost", grant.sandbox)),
                Some(content) if content.is_damaged => report.restore_failure = Some("damaged".into()),
                Some(content) if content.image != files.image => {
                    self.fail(format!("{} has another image than its files", pod.name))
                }
                Some(content) => {
                    self.restores += usize::from(!content.writes.is_empty());
                    self.forks += usize::from(grant.from.is_some());
                    agent.writes = Some(content.writes);
                }
            }
        }
        self.agents.insert(pod.uid.clone(), agent);
        report
    }

    /// With a grant, the save becomes that snapshot.
    pub fn save(&mut self, pod: &PodFacts, snapshot: Option<&Grant>, is_slow: bool) -> Option<SaveReport> {
        let agent = self.agents.get(&pod.uid)?.clone();
        if is_slow {
            return Some(SaveReport::Saving);
        }
        if !self.commit(&agent) || snapshot.is_some_and(|grant| self.snapshot(grant).is_none()) {
            return Some(SaveReport::Failed { message: "the store is down".into() });
        }
        Some(SaveReport::Saved { saved_at_ms: Some(at(0).as_millisecond()) })
    }

    /// The image of the snapshot that the store now has.
    pub fn snapshot(&mut self, grant: &Grant) -> Option<String> {
        let id = grant.snapshot.clone().filter(|_| !self.is_down)?;
        if !self.snapshots.contains_key(&id) {
            let latest = self.series.get(&grant.id).map(|(_, content)| content.clone());
            let content = match &grant.from {
                _ if self.collected.contains(&grant.id) => None,
                Some(origin) => latest.or_else(|| self.snapshots.get(origin).cloned()),
                None => latest.or(Some(Content { image: grant.image.clone(), ..Content::default() })),
            };
            self.snapshots.insert(id.clone(), content?);
        }
        Some(self.snapshots[&id].image.clone())
    }

    /// Whether all that the pod has written is in the store.
    pub fn is_saved(&self, pod: &PodFacts) -> bool {
        let Some(Agent { grant, writes: Some(writes), .. }) = self.agents.get(&pod.uid) else { return true };
        self.series.get(&grant.id).map_or(writes.is_empty(), |(_, content)| content.writes == *writes)
    }

    /// One pod writes a file or saves, and one that was replaced tries to save.
    pub fn work(&mut self, pods: &BTreeMap<String, PodFacts>, rng: &mut SeededRng) {
        let running = pods.values().filter(|pod| pod.state == PodState::Running);
        if let Some(agent) = rng.pick(running).and_then(|pod| self.agents.get_mut(&pod.uid)) {
            self.clock += 1;
            agent.writes.iter_mut().filter(|_| !agent.is_frozen).for_each(|writes| writes.push(self.clock));
            let agent = agent.clone();
            if rng.below(3) == 0 {
                self.commit(&agent);
            }
        }
        if let Some(ghost) = rng.pick(self.ghosts.iter().cloned()).filter(|_| rng.below(4) == 0) {
            self.commit(&ghost);
        }
    }

    /// The pod saves as it ends, is killed in the middle of that, or runs on behind a unresponsive node.
    pub fn end(&mut self, pod: &PodFacts, rng: &mut SeededRng) {
        let Some(agent) = self.agents.remove(&pod.uid) else { return };
        match rng.below(4) {
            0 => {}
            1 => self.ghosts.push(agent),
            _ => drop(self.commit(&agent)),
        }
    }

    pub fn damage(&mut self, rng: &mut SeededRng) {
        rng.pick(self.series.values_mut()).into_iter().for_each(|(_, content)| content.is_damaged = true);
    }

    /// Deletes at once whatever no resource names.
    pub fn collect<'a>(
        &mut self,
        sandboxes: impl Iterator<Item = &'a Sandbox>,
        snapshots: impl Iterator<Item = &'a SandboxSnapshot>,
    ) {
        let named =
            sandboxes.flat_map(|it| [it.files_id(), it.files_from()]).chain(snapshots.map(SandboxSnapshot::files_id));
        let named: BTreeSet<_> = named.flatten().collect();
        self.collected.extend(self.series.extract_if(.., |id, _| !named.contains(id)).map(|(id, _)| id));
        self.snapshots.retain(|id, _| named.contains(id));
    }

    pub fn is_serving(&self, pod: &PodFacts) -> bool {
        self.agents.get(&pod.uid).is_some_and(|agent| agent.writes.is_some())
    }

    pub fn is_frozen(&self, pod: &PodFacts) -> bool {
        self.agents.get(&pod.uid).is_some_and(|agent| agent.is_frozen)
    }

    pub fn is_damaged(&self, pod: &PodFacts) -> bool {
        let content = self.agents.get(&pod.uid).and_then(|agent| self.series.get(&agent.grant.id));
        content.is_some_and(|(_, content)| content.is_damaged)
            || self.agents.get(&pod.uid).is_some_and(|it| self.is_lost(&it.grant))
    }

    /// The collector came between the deletion of a snapshot and a stale controller's choice of it.
    fn is_lost(&self, grant: &Grant) -> bool {
        !self.series.contains_key(&grant.id) && grant.from.as_ref().is_some_and(|id| !self.snapshots.contains_key(id))
    }
}
