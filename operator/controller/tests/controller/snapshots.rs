//! Taking snapshots, and starting or restoring sandboxes from them.

use sandyard_controller::snapshot::{Action, Source, decide};
use sandyard_crds::{READY, SandboxSnapshot, UP_TO_DATE, labels};
use serde_json::{Value, json};

use crate::fixtures::{STORE, at, snapshot, template};
use crate::scenario::Scenario;

fn of_team(team: Option<&str>) -> Option<std::collections::BTreeMap<String, String>> {
    team.map(|team| [(labels::TEAM.into(), team.into())].into())
}

/// Of a sandbox with the image `tools:1`.
fn taken(team: Option<&str>) -> SandboxSnapshot {
    let mut source = Scenario { store: Some(STORE), ..Scenario::new(json!({"image": "tools:1"})) };
    source.sandbox.metadata.labels = of_team(team);
    source.run(0);
    source.snapshots.push(snapshot("base", json!({"sandbox": "box"})));
    source.take_snapshots(1);
    source.snapshots.remove(0)
}

fn fork(spec: Value, snapshot: SandboxSnapshot) -> Scenario {
    Scenario { store: Some(STORE), snapshots: vec![snapshot], ..Scenario::new(spec) }
}

fn action(scenario: &Scenario, snapshot: &SandboxSnapshot, second: i64) -> String {
    match decide(snapshot, Some(Source { sandbox: &scenario.sandbox, pod: scenario.pod.as_ref() }), at(second)) {
        Action::Take(taken) => if taken.pod.is_some() { "from the pod" } else { "from the store" }.into(),
        Action::Report(problem) => problem.reason.as_str().into(),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_snapshot_comes_from_wherever_the_latest_files_are() {
    let mut desired = snapshot("one", json!({"sandbox": "box", "ttl": "1h"}));
    let mut scenario = Scenario::saving(json!({"idleTimeout": "10s"}), None);
    assert_eq!(action(&scenario, &desired, 1), "from the pod");
    let binding = scenario.sandbox.status.as_mut().unwrap().binding.take();
    assert_eq!(action(&scenario, &desired, 1), "SnapshotPending");
    scenario.sandbox.status.as_mut().unwrap().binding = binding;
    scenario.change_pod(|pod| pod.terminating = true);
    assert_eq!(action(&scenario, &desired, 1), "SnapshotPending");
    scenario.change_pod(|pod| pod.terminating = false);
    scenario.run(10);
    assert_eq!(
        (action(&scenario, &desired, 10), action(&scenario, &desired, 3600)),
        ("from the store".into(), "Delete".into())
    );
    assert_eq!(action(&Scenario::saving(json!({"keepFiles": false}), None), &desired, 1), "FilesNotKept");
    desired.metadata.labels = of_team(Some("red"));
    assert_eq!(action(&scenario, &desired, 10), "SnapshotFailed");
}

#[test]
fn a_snapshot_is_never_of_a_later_sandbox_of_the_same_name() {
    let mut scenario = Scenario { store: Some(STORE), ..Scenario::new(json!({})) };
    scenario.snapshots.push(snapshot("one", json!({"sandbox": "box"})));
    scenario.take_snapshots(0);
    scenario.sandbox.metadata.uid = Some("uid-later".into());
    scenario.run(1);
    assert_eq!(action(&scenario, &scenario.snapshots[0], 1), "SnapshotFailed");
}

#[test]
fn a_fork_has_the_snapshots_image_and_outlives_it() {
    let mut scenario = fork(json!({"snapshot": "base", "image": "other"}), taken(None));
    scenario.run(0);
    assert!(
        !scenario.binding_spec.files.as_ref().unwrap().fresh
            && scenario.sandbox.files_from().as_deref() == Some("uid-base")
    );
    (scenario.snapshots, scenario.pod) = (vec![], None);
    scenario.run(1);
    assert!(scenario.status().is_ready() && scenario.binding_spec.files.unwrap().image.starts_with("tools:1@"));
}

#[test]
fn a_snapshot_stays_in_its_team_unless_it_has_none_and_a_template_offers_it() {
    let (own, offered) = (json!({"snapshot": "base"}), json!({"template": "pool"}));
    for (spec, snapshots, sandboxes, reason) in [
        (&own, Some("red"), Some("red"), "Running"),
        (&own, Some("red"), Some("blue"), "SnapshotNotFound"),
        (&own, Some("red"), None, "SnapshotNotFound"),
        (&own, None, Some("blue"), "SnapshotNotFound"),
        (&offered, None, Some("blue"), "Running"),
        (&offered, Some("red"), Some("blue"), "SnapshotNotFound"),
    ] {
        let mut scenario = fork(spec.clone(), taken(snapshots));
        scenario.snapshots[0].metadata.labels = of_team(sandboxes);
        (scenario.template, scenario.sandbox.metadata.labels) = (Some(template(own.clone())), of_team(sandboxes));
        scenario.run(0);
        assert_eq!(scenario.condition(READY).0, reason, "{spec} {snapshots:?} {sandboxes:?}");
    }
}

#[test]
fn a_restore_replaces_the_pod_and_the_workspace_once_for_each_request() {
    let mut scenario = Scenario::saving(json!({"workspace": {}}), None);
    scenario.edit(json!({"workspace": {}, "snapshot": "base"}));
    scenario.run(1);
    assert!(scenario.status().is_ready() && scenario.condition(UP_TO_DATE).0 == "SnapshotNotFound");

    scenario.snapshots.push(taken(None));
    let mut ids = vec![scenario.sandbox.files_id()];
    for count in [json!(null), json!(1)] {
        scenario.edit(json!({"workspace": {}, "snapshot": "base", "restoreCount": count}));
        scenario.report.restoring = true;
        scenario.run(2);
        assert!(
            scenario.acts.contains(&"delete pod") && scenario.binding_spec.files.as_ref().unwrap().replace_workspace
        );
        assert!(!ids.contains(&scenario.sandbox.files_id()));
        ids.push(scenario.sandbox.files_id());
        scenario.report.restoring = false;
        scenario.run(3);
        assert!(scenario.status().is_ready() && !scenario.binding_spec.files.as_ref().unwrap().replace_workspace);
    }
    scenario.edit(json!({"workspace": {}}));
    scenario.run(4);
    assert_eq!(scenario.acts, [""; 0]);
}

#[test]
fn a_restore_waits_for_a_snapshot_that_was_asked_for_before_it() {
    let mut scenario = Scenario::saving(json!({}), None);
    scenario.snapshots = vec![taken(None), snapshot("before", json!({"sandbox": "box"}))];
    scenario.edit(json!({"snapshot": "base"}));
    scenario.run(1);
    assert!(scenario.status().is_ready() && scenario.condition(UP_TO_DATE).0 == "SnapshotPending");
    scenario.take_snapshots(2);
    scenario.run(2);
    assert_eq!(scenario.sandbox.files().unwrap().snapshot.as_deref(), Some("base"));
}

#[test]
fn a_new_sandbox_never_overwrites_a_claim_of_the_users_own() {
    let mut scenario = fork(json!({"snapshot": "base", "workspace": {"existingClaim": "mine"}}), taken(None));
    scenario.report.restoring = true;
    scenario.run(0);
    assert!(!scenario.binding_spec.files.unwrap().replace_workspace);
}

#[test]
fn a_throwaway_fork_restores_and_never_saves() {
    let mut scenario = fork(json!({"snapshot": "base", "keepFiles": false}), taken(None));
    scenario.run(0);
    let files = scenario.binding_spec.files.clone().unwrap();
    scenario.edit(json!({"snapshot": "base", "keepFiles": false, "suspended": true}));
    scenario.run(1);
    assert!(!files.fresh && !files.saves && !scenario.acts.contains(&"save"));
    assert_eq!(scenario.sandbox.files_id(), Some(files.id));
}
