//! Saving before a pod goes, restoring in the next one, and keeping the image that the files came from.

use sandyard_crds::{FILES_KEPT, READY, STARTED, UP_TO_DATE, labels};
use sandyard_protocol::control::SaveReport;
use serde_json::json;

use crate::fixtures::{STORE, at, template};
use crate::scenario::Scenario;

fn failed() -> Option<SaveReport> {
    Some(SaveReport::Failed { message: "the store is full".into() })
}

fn image(scenario: &Scenario) -> &str {
    scenario.manifest["spec"]["containers"][0]["image"].as_str().unwrap()
}

fn restart(scenario: &mut Scenario, second: i64) {
    scenario.pod = None;
    scenario.run(second);
}

#[test]
fn only_the_first_pod_starts_without_the_store() {
    let mut scenario = Scenario::saving(json!({}), None);
    let first = scenario.binding_spec.files.clone().unwrap();
    assert!(first.fresh && first.saves && scenario.condition(FILES_KEPT).0 == "FilesKept");
    restart(&mut scenario, 5);
    let second = scenario.binding_spec.files.unwrap();
    assert_eq!((second.fresh, second.id), (false, first.id));
}

#[test]
fn a_pod_that_was_bound_and_never_served_does_not_share_its_start_with_the_next() {
    let mut scenario = Scenario::saving(json!({}), None);
    scenario.report.restoring = true;
    for start in [2, 3] {
        restart(&mut scenario, start);
        assert!(scenario.acts.contains(&"bind") && scenario.status().binding.is_none());
        assert_eq!(scenario.status().starts, Some(start));
    }
}

#[test]
fn a_sandbox_sleeps_only_once_its_save_is_whole() {
    let mut scenario = Scenario::saving(json!({"idleTimeout": "10s"}), None);
    let whole = scenario.save.replace(SaveReport::Saving);
    scenario.run(10);
    assert_eq!(scenario.acts, ["ask", "save"]);
    scenario.save = failed();
    assert_eq!(scenario.run(11), Some(14));
    assert!(scenario.status().is_ready() && scenario.condition(FILES_KEPT) == ("SaveFailed", "the store is full"));
    scenario.save = whole;
    scenario.run(14);
    assert_eq!(scenario.acts, ["ask", "save", "status", "delete pod", "status", "annotate"]);
    let files = scenario.status().files.as_ref().unwrap();
    assert!(scenario.status().is_asleep() && files.stored && files.saved_at.as_ref().unwrap().0 == at(1));
}

#[test]
fn saves_cost_no_write_after_the_first() {
    let mut scenario = Scenario::saving(json!({}), None);
    for (second, acts) in [(60, &["ask", "status", "annotate"][..]), (400, &["ask"])] {
        scenario.report.files.as_mut().unwrap().saved_at_ms = Some(at(second).as_millisecond());
        scenario.run(second);
        assert_eq!(scenario.acts, acts);
    }
}

#[test]
fn a_suspension_that_cannot_save_freezes_the_pod_and_keeps_it() {
    let mut scenario = Scenario::saving(json!({}), None);
    let whole = std::mem::replace(&mut scenario.save, failed());
    scenario.edit(json!({"suspended": true}));
    scenario.run(1);
    assert!(scenario.condition(READY).0 == "SaveFailed" && !scenario.binding_spec.paused);
    scenario.run(20);
    assert!(scenario.condition(READY).0 == "SaveFailed" && scenario.binding_spec.paused && scenario.pod.is_some());
    scenario.save = whole;
    scenario.run(30);
    assert!(
        scenario.condition(READY).0 == "Suspended" && scenario.pod.is_none() && scenario.status().pause_mode.is_none()
    );
}

#[test]
fn a_silent_agent_holds_up_a_suspension_only_for_a_while() {
    let mut scenario = Scenario::saving(json!({}), None);
    scenario.save = None;
    scenario.edit(json!({"suspended": true}));
    scenario.run(1);
    assert_eq!(scenario.condition(READY).0, "Saving");
    scenario.history.failures = 20;
    scenario.run(2);
    assert_eq!(scenario.condition(READY).0, "Suspended");
}

#[test]
fn without_a_store_status_says_so_and_nothing_sleeps_or_passes_for_restored() {
    let mut scenario = Scenario::started(json!({"idleTimeout": "10s"}), None);
    scenario.run(100);
    assert!(scenario.status().is_ready() && scenario.condition(FILES_KEPT).1.contains("store.url"));

    scenario.store = Some(STORE);
    scenario.last_used = 100;
    scenario.run(101);
    assert!(scenario.binding_spec.files.as_ref().unwrap().fresh);
    scenario.store = None;
    restart(&mut scenario, 102);
    assert!(scenario.condition(READY).0 == "RestoreFailed" && !scenario.acts.contains(&"bind"));
}

#[test]
fn a_failed_restore_is_never_ready_until_the_files_are_given_up() {
    let mut scenario = Scenario::saving(json!({}), None);
    scenario.report.restoring = true;
    restart(&mut scenario, 1);
    assert_eq!((scenario.condition(READY).0, &scenario.status().pod_ip), ("Restoring", &None));
    scenario.report.restore_failure = Some("an object is damaged".into());
    scenario.run(2);
    assert!(scenario.condition(READY).0 == "RestoreFailed" && scenario.condition(READY).1.contains("is damaged"));
    scenario.edit(json!({"keepFiles": false}));
    scenario.run(3);
    assert!(
        scenario.acts.contains(&"delete pod") && scenario.status().is_ready() && scenario.binding_spec.files.is_none()
    );
}

#[test]
fn an_agent_that_knows_nothing_of_saves_is_not_trusted_with_files() {
    let mut scenario = Scenario { store: Some(STORE), ..Scenario::new(json!({"idleTimeout": "10s"})) };
    scenario.report.files = None;
    scenario.run(0);
    scenario.run(100);
    assert!(scenario.status().is_ready() && scenario.status().files.is_none());
    assert_eq!(scenario.condition(FILES_KEPT).0, "AgentOutdated");
}

#[test]
fn a_templates_edit_neither_changes_the_image_nor_drops_the_files() {
    let mut scenario = Scenario::saving(json!({"template": "pool"}), Some(template(json!({"image": "tools:1"}))));
    let id = scenario.binding_spec.files.clone().unwrap().id;
    scenario.template = Some(template(json!({"image": "tools:2", "keepFiles": false})));
    scenario.run(1);
    assert_eq!(scenario.condition(UP_TO_DATE).0, "UpToDate");
    restart(&mut scenario, 2);
    assert!(image(&scenario).starts_with("tools:1@sha256:") && scenario.binding_spec.files.unwrap().id == id);
}

#[test]
fn after_an_upgrade_the_kept_image_gets_the_new_agent() {
    let mut scenario = Scenario::saving(json!({}), None);
    restart(&mut scenario, 1);
    assert!(scenario.manifest["spec"]["initContainers"].is_null());
    let defaults = &mut scenario.config.sandbox;
    (defaults.image, defaults.agent_image) = (defaults.image.replace("0.1.0", "0.2.0"), "agent:0.2.0".into());
    restart(&mut scenario, 2);
    assert!(image(&scenario).contains("sandbox:0.1.0@sha256:"));
    assert_eq!(scenario.manifest["spec"]["initContainers"][0]["image"], "agent:0.2.0");
}

#[test]
fn a_new_image_waits_for_a_snapshot_of_the_old_files() {
    let mut scenario = Scenario::saving(json!({"image": "tools:1"}), None);
    scenario.edit(json!({"image": "tools:2"}));
    scenario.run(1);
    assert_eq!(scenario.condition(UP_TO_DATE).0, "RestartNeeded");
    restart(&mut scenario, 2);
    assert!(scenario.acts.contains(&"snapshot") && !scenario.acts.contains(&"bind"));
    scenario.take_snapshots(3);
    assert!(scenario.snapshots[0].status.as_ref().unwrap().image.image.starts_with("tools:1@"));
    scenario.run(3);
    assert!(
        scenario.status().is_ready() && scenario.binding_spec.files.as_ref().unwrap().image.starts_with("tools:2@")
    );
    restart(&mut scenario, 4);
    assert!(image(&scenario).starts_with("tools:2@") && scenario.snapshots.len() == 1);
}

#[test]
fn an_image_is_pinned_only_where_its_digest_can_be_pulled() {
    for (reported, pinned) in [
        ("docker.io/library/python@sha256:1", "python:3@sha256:1"),
        ("docker.io/library/import-2027@sha256:1", "python:3"),
        ("sha256:1", "python:3"),
    ] {
        let mut scenario = Scenario::started(json!({"image": "python:3"}), None);
        let status =
            json!({"name": "write-passwd", "image": "i", "imageID": reported, "ready": true, "restartCount": 0});
        scenario.set_pod_status(json!({"initContainerStatuses": [status]}));
        let found = scenario.pod.unwrap().files_image.clone().unwrap();
        assert!(found.image == pinned && found.image_id.ends_with("sha256:1"), "{found:?}");
    }
}

#[test]
fn an_image_that_one_node_came_with_and_another_pulled_is_the_same_image() {
    for (earlier, is_changed) in [("local:sha256:0", false), ("sha256:0", true)] {
        let mut scenario = Scenario::saving(json!({"image": "tools:1"}), None);
        let saved = &mut scenario.sandbox.status.as_mut().unwrap().files.as_mut().unwrap().image;
        (saved.image, saved.image_id) = ("tools:1".into(), earlier.into());
        restart(&mut scenario, 1);
        assert_eq!((scenario.acts.contains(&"snapshot"), scenario.status().is_ready()), (is_changed, !is_changed));
        assert_eq!(scenario.sandbox.files().unwrap().image.image_id, earlier);
    }
}

#[test]
fn a_workspace_is_filled_from_the_save_only_when_it_is_new() {
    let mut scenario = Scenario::saving(json!({}), None);
    scenario.edit(json!({"workspace": {}}));
    scenario.report.restoring = true;
    for (second, replaces) in [(1, true), (2, false)] {
        restart(&mut scenario, second);
        assert_eq!(scenario.binding_spec.files.as_ref().unwrap().replace_workspace, replaces);
        scenario.report.restoring = false;
        scenario.run(second);
        scenario.report.restoring = true;
    }
}

#[test]
fn a_sandbox_from_a_backup_finds_its_files_and_a_copy_does_not() {
    let mut first = Scenario::saving(json!({"idleTimeout": "10s", "image": "tools:1"}), None);
    first.run(10);
    let id = first.status().files.as_ref().unwrap().id.clone();
    for (name, finds) in [("box", true), ("copy", false)] {
        let mut scenario = Scenario { store: Some(STORE), ..Scenario::new(json!({"image": "tools:1"})) };
        let annotation = first.sandbox.metadata.annotations.as_ref().unwrap()[labels::FILES]
            .replace("\"box\"", &format!("{name:?}"));
        scenario.sandbox.metadata.annotations = Some([(labels::FILES.into(), annotation)].into());
        scenario.sandbox.metadata.uid = Some("uid-restored".into());
        scenario.run(0);
        let files = scenario.binding_spec.files.as_ref().unwrap();
        assert_eq!((files.id == id, files.fresh), (finds, !finds), "{name}");
    }
}

#[test]
fn a_start_commands_failure_shows_and_the_sandbox_stays_ready() {
    let mut scenario = Scenario::new(json!({"startCommand": "serve"}));
    scenario.report.start_command_running = true;
    assert_eq!((scenario.run(0), scenario.binding_spec.start_command.as_deref()), (Some(1), Some("serve")));
    assert_eq!((scenario.run(80), scenario.run(8000)), (Some(90), Some(8060)));
    (scenario.report.start_command_running, scenario.report.start_command_failure) =
        (false, Some("exit 3\u{1b}\nno".into()));
    assert_eq!(scenario.run(8060), Some(8360));
    assert!(scenario.status().is_ready() && scenario.condition(STARTED) == ("StartCommandFailed", "exit 3 \nno"));
}
