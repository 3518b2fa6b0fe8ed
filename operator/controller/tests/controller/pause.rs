//! Freezing a sandbox, and letting go of its frozen pod.

use sandyard_crds::{PauseMode, Phase, READY};
use sandyard_protocol::control::SaveReport;
use serde_json::json;

use crate::fixtures::at;
use crate::scenario::Scenario;

fn running() -> Scenario {
    let mut scenario = Scenario::saving(json!({}), None);
    scenario.config.sandbox.keep_paused_seconds = 600;
    scenario
}

fn state(scenario: &Scenario) -> (&str, Option<PauseMode>, bool) {
    (scenario.condition(READY).0, scenario.status().pause_mode, scenario.pod.is_some())
}

#[test]
fn a_pause_freezes_then_saves_and_an_early_resume_finds_the_same_pod() {
    let mut scenario = running();
    scenario.edit(json!({"pause": {"at": at(50).to_string()}}));
    assert_eq!((scenario.run(1), scenario.status().is_ready()), (Some(50), true));
    assert_eq!(scenario.run(50), Some(650));
    assert_eq!(scenario.acts[..4], ["status", "bind", "save", "status"]);
    assert!(
        scenario.binding_spec.paused
            && scenario.status().pod_ip.is_none()
            && scenario.status().phase == Some(Phase::Suspended)
    );
    scenario.wake();
    scenario.run(60);
    assert_eq!(state(&scenario), ("Paused", Some(PauseMode::Full), true));

    scenario.edit(json!({}));
    scenario.run(70);
    assert_eq!(
        (state(&scenario), scenario.binding_spec.paused, scenario.status().starts),
        (("Running", None, true), false, Some(1))
    );
}

#[test]
fn the_frozen_pod_goes_after_its_time_or_when_asked() {
    for (second, pause) in [(601, json!({})), (2, json!({"keepProcesses": false}))] {
        let mut scenario = running();
        scenario.edit(json!({"pause": {}}));
        scenario.run(1);
        scenario.edit(json!({"pause": pause}));
        scenario.run(second);
        assert_eq!(state(&scenario), ("Paused", Some(PauseMode::Filesystem), false));
        scenario.edit(json!({}));
        scenario.run(700);
        assert_eq!(scenario.binding_spec.info.previous_pod_ended.as_deref(), Some("it was paused"));
    }
}

#[test]
fn a_frozen_pod_stays_while_it_holds_the_only_copy_of_the_files() {
    let mut failing = running();
    failing.save = Some(SaveReport::Failed { message: "the store is full".into() });
    for (mut scenario, reason) in [(failing, "Pausing"), (Scenario::started(json!({}), None), "Paused")] {
        scenario.edit(json!({"pause": {}}));
        scenario.run(1);
        scenario.run(100_000);
        assert_eq!((state(&scenario), scenario.binding_spec.paused), ((reason, Some(PauseMode::Full), true), true));
    }
}

#[test]
fn a_restart_of_the_frozen_container_leaves_only_the_files() {
    let mut scenario = running();
    scenario.edit(json!({"pause": {}}));
    scenario.run(1);
    scenario.change_pod(|pod| (pod.restarts, pod.last_exit_at) = (1, Some(at(5))));
    scenario.run(6);
    assert_eq!(state(&scenario), ("Paused", Some(PauseMode::Filesystem), false));
}
