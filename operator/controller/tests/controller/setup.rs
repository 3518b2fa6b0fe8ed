//! A template's `setup`, and the warm pods that are filled from its result.

use std::process::Command;
use std::sync::Arc;

use kube::ResourceExt;
use sandyard_controller::facts::PodFacts;
use sandyard_controller::pool::can_take;
use sandyard_controller::pool::setup::{Outcome, Setup};
use sandyard_crds::{Files, Reason, Sandbox, SandboxSnapshot, SandboxTemplate};
use serde_json::{Value, json};

use crate::fixtures::{CONTROLLER_KEY, STORE, at, facts, plan, running, template, warm_pod};
use crate::scenario::Scenario;

struct Stage {
    template: SandboxTemplate,
    sandboxes: Vec<Arc<Sandbox>>,
    snapshots: Vec<Arc<SandboxSnapshot>>,
}

fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let (status, time) = (if holds { "True" } else { "False" }, at(0).to_string());
    json!({"conditions": [{"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": time}]})
}

impl Stage {
    fn new(setup: Value) -> Self {
        Self { template: template(json!({"setup": setup})), sandboxes: vec![], snapshots: vec![] }
    }

    fn round(&mut self, second: i64) -> Option<Reason> {
        let plan = plan(json!(self.template.spec.blueprint));
        let setup =
            Setup { template: &self.template, plan: &plan, sandboxes: &self.sandboxes, snapshots: &self.snapshots };
        let outcome: Outcome = setup.decide(at(second));
        self.sandboxes.retain(|it| !outcome.delete_sandboxes.contains(it));
        self.snapshots.retain(|it| !outcome.delete_snapshots.contains(it));
        self.sandboxes.extend(outcome.create_sandbox.map(Arc::from));
        self.snapshots.extend(outcome.create_snapshot.map(Arc::from));
        let status = self.template.status.get_or_insert_default();
        (status.snapshot, status.setup_failure) = (outcome.snapshot, outcome.failure);
        outcome.state.map(|state| state.reason)
    }

    fn commands_end(&mut self, reason: &str, message: &str) {
        let status = serde_json::from_value(condition("Started", reason == "Completed", reason, message));
        Arc::make_mut(&mut self.sandboxes[0]).status = status.unwrap();
    }

    fn succeed(&mut self, second: i64) -> String {
        assert_eq!(self.round(second), Some(Reason::SettingUp));
        self.commands_end("Completed", "");
        self.round(second);
        let snapshot = Arc::make_mut(self.snapshots.last_mut().unwrap());
        snapshot.status = serde_json::from_value(condition("Ready", true, "SnapshotReady", "")).unwrap();
        let name = snapshot.name_any();
        assert_eq!((self.round(second), self.round(second)), (None, None));
        name
    }

    fn snapshot(&self) -> Option<&str> {
        self.template.status.as_ref()?.snapshot.as_deref()
    }
}

#[test]
fn the_commands_run_once_and_a_failed_edit_leaves_the_old_result() {
    let mut stage = Stage::new(json!(["make"]));
    let first = stage.succeed(0);
    stage.template.spec.warm = 5;
    assert_eq!((stage.round(1), stage.snapshot(), stage.sandboxes.len()), (None, Some(&*first), 0));

    stage.template.spec.setup.push("false".into());
    stage.round(2);
    stage.commands_end("StartCommandFailed", "step 2 of setup failed");
    assert_eq!((stage.round(3), stage.round(4)), (Some(Reason::SetupFailed), Some(Reason::SetupFailed)));
    assert_eq!((stage.snapshot(), stage.sandboxes.len(), stage.snapshots.len()), (Some(&*first), 0, 1));

    let second = stage.succeed(1000);
    assert_eq!((stage.snapshot(), stage.snapshots.len()), (Some(&*second), 1));
}

#[test]
fn each_step_runs_as_written_and_the_first_failure_ends_the_rest() {
    let mut stage =
        Stage::new(json!(["cd /; X=1; echo \"it's $X$1\"", "echo \"[$X]\" # note", "echo oops; exit 7", "echo never"]));
    stage.round(0);
    let script = stage.sandboxes[0].spec.blueprint.start_command.as_ref().unwrap();
    let output = Command::new("sh").args(["-c", script]).output().unwrap();
    let expected = "it's 1\n[]\noops\n\nstep 3 of setup failed: echo oops; exit 7\n";
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stdout)), (Some(7), expected));
}

#[test]
fn a_sandbox_waits_for_its_templates_first_setup() {
    let template = Some(template(json!({"setup": ["make"]})));
    let mut scenario = Scenario { template, store: Some(STORE), ..Scenario::new(json!({"template": "pool"})) };
    scenario.run(0);
    assert_eq!((scenario.condition("Ready").0, scenario.pod.is_some()), ("SettingUp", false));
}

#[test]
fn a_warm_pod_suits_files_of_its_own_image_that_go_back_to_what_it_holds() {
    let mut plan = plan(json!({})).unwrap();
    let empty = running(facts(warm_pod(&template(json!({})), &plan, "pool-1")));
    let filling = PodFacts { snapshot: Some("a".into()), ..(*empty).clone() };
    let filled = PodFacts { preloaded: true, ..filling.clone() };
    let takes = |plan: &_, base: Option<&str>| {
        let files = Files { base: base.map(Into::into), ..Files::default() };
        [&*empty, &filling, &filled].map(|pod| can_take(pod, plan, Some(&files), CONTROLLER_KEY))
    };
    plan.pinned = empty.files_image.clone();
    assert_eq!(takes(&plan, Some("a")), [true, false, true]);
    assert_eq!((takes(&plan, Some("b")), takes(&plan, None)), ([true, false, false], [true, false, false]));
    plan.pinned.as_mut().unwrap().image_id = "sha256:moved".into();
    assert_eq!(takes(&plan, Some("a")), [false; 3]);
}
