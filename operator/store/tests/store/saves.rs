use futures::TryStreamExt;
use object_store::path::Path;
use sandyard_protocol::store::{Code, Epoch, Grant};
use sandyard_store::layout;

use crate::fixture::{Fixture, NAMESPACE, fork, grant, id_of, refusal};

#[tokio::test]
async fn a_later_pod_restores_the_latest_save_which_reuses_earlier_objects() {
    let (fixture, first, second) = (Fixture::new(), grant("a", 1), grant("a", 2));
    assert_eq!(fixture.store.open(&first).await.unwrap().save, None);
    fixture.save(&first, &["one", "kept", "dropped"]).await.unwrap();
    fixture.upload(&first, "two").await.unwrap();
    assert_eq!(fixture.commit(&first, &["two", "kept"]).await.unwrap().bytes, 7);
    fixture.upload(&first, "never committed").await.unwrap();

    assert_eq!(fixture.restore(&second).await.unwrap(), "two");
    assert_eq!(fixture.download(&second, id_of("kept")).await.unwrap(), "kept");
    for gone in ["dropped", "never committed"] {
        assert_eq!(refusal(fixture.download(&second, id_of(gone)).await), Code::Missing);
    }
}

#[tokio::test]
async fn a_commit_that_lacks_an_object_names_it_and_changes_nothing() {
    let (fixture, pod) = (Fixture::new(), grant("a", 1));
    let before = fixture.save(&pod, &["one"]).await.unwrap();
    fixture.upload(&pod, "two").await.unwrap();
    assert_eq!(fixture.commit(&pod, &["two", "absent"]).await.unwrap_err().into_refusal().missing, [id_of("absent")]);
    assert_eq!(fixture.store.latest(&pod).await.unwrap(), Some(before));

    fixture.upload(&pod, "absent").await.unwrap();
    let save = fixture.commit(&pod, &["two", "absent"]).await.unwrap();
    assert_eq!(fixture.commit(&pod, &["two", "absent"]).await.unwrap(), save, "a repeat does no harm");
}

#[tokio::test]
async fn a_replaced_pod_can_do_nothing() {
    let (fixture, old, new) = (Fixture::new(), grant("a", 1), grant("a", 2));
    fixture.save(&old, &["one"]).await.unwrap();
    fixture.upload(&old, "late").await.unwrap();
    assert_eq!(refusal(fixture.upload(&new, "early").await), Code::NotOpen);
    fixture.store.open(&new).await.unwrap();

    assert_eq!(refusal(fixture.commit(&old, &["late"]).await), Code::Replaced);
    assert_eq!(refusal(fixture.upload(&old, "later").await), Code::Replaced);
    assert_eq!(refusal(fixture.store.open(&old).await), Code::Replaced);
    assert_eq!(refusal(fixture.download(&old, id_of("one")).await), Code::Replaced);
    assert_eq!(refusal(fixture.snapshot(&old, "s").await), Code::Replaced);
    assert_eq!(fixture.restore(&new).await.unwrap(), "one");
}

#[tokio::test]
async fn a_sandbox_from_a_backup_counts_its_pods_anew_and_must_have_the_same_name_and_team() {
    let fixture = Fixture::new();
    fixture.save(&grant("a", 7), &["one"]).await.unwrap();
    let restored = Grant { epoch: Epoch { created: 2, start: 1 }, ..grant("a", 0) };
    assert_eq!(
        refusal(fixture.store.open(&Grant { sandbox: "copy".into(), ..restored.clone() }).await),
        Code::Forbidden
    );
    assert_eq!(
        refusal(fixture.store.open(&Grant { team: Some("red".into()), ..restored.clone() }).await),
        Code::Forbidden
    );
    assert_eq!(fixture.restore(&restored).await.unwrap(), "one");
    assert_eq!(refusal(fixture.store.open(&grant("a", 8)).await), Code::Replaced);
}

#[tokio::test]
async fn the_pod_of_a_deleted_sandbox_does_not_save_but_one_restored_from_a_backup_does() {
    let (fixture, uid) = (Fixture::new(), "0b6a3c1e-7f0d-4c55-9d53-2f4e8a1b9c70");
    let pod = grant(&format!("{uid}-1"), 1);
    fixture.save(&pod, &["one"]).await.unwrap();
    fixture.store.deletions.note(uid.into(), pod.epoch.created);
    assert_eq!(refusal(fixture.upload(&pod, "two").await), Code::Replaced);
    assert_eq!(refusal(fixture.store.open(&pod).await), Code::Replaced);
    fixture.save(&Grant { epoch: Epoch { created: 2, start: 1 }, ..pod }, &["two"]).await.unwrap();
}

#[tokio::test]
async fn files_that_are_gone_never_open_as_an_empty_sandbox() {
    let fixture = Fixture::new();
    assert_eq!(refusal(fixture.store.open(&Grant { must_exist: true, ..grant("a", 2) }).await), Code::Lost);
    assert_eq!(refusal(fixture.store.open(&fork("b", "absent")).await), Code::Lost);
    assert_eq!(refusal(fixture.store.open(&fork("b", "absent")).await), Code::Lost, "the first try left no record");
}

#[tokio::test]
async fn a_sandbox_cannot_read_name_or_replace_what_another_has() {
    let (fixture, owner, other) = (Fixture::new(), grant("a", 1), grant("b", 1));
    fixture.save(&owner, &["secret"]).await.unwrap();
    fixture.store.open(&other).await.unwrap();
    for content in ["secret", "stored nowhere"] {
        assert_eq!(refusal(fixture.download(&other, id_of(content)).await), Code::Missing);
        assert_eq!(refusal(fixture.commit(&other, &[content]).await), Code::Missing);
    }
    assert_eq!(refusal(fixture.store.put_object(&other, id_of("secret"), "forged".into()).await), Code::Invalid);
    fixture.upload(&other, "secret").await.unwrap();
    assert_eq!(fixture.objects().await, ["secret", "secret"], "an upload does the same work whatever others have");
}

#[tokio::test]
async fn snapshots_and_forks_copy_no_object_and_never_change() {
    let (fixture, source) = (Fixture::new(), grant("a", 1));
    let save = fixture.save(&source, &["one", "data"]).await.unwrap();
    assert_eq!(fixture.snapshot(&source, "s").await.unwrap(), Some(save.clone()));
    assert_eq!(fixture.restore(&fork("b", "s")).await.unwrap(), "one");
    assert_eq!(fixture.snapshot(&fork("unopened", "s"), "t").await.unwrap(), Some(save.clone()));
    assert_eq!(fixture.objects().await, ["data", "one"]);

    fixture.save(&source, &["two"]).await.unwrap();
    fixture.save(&fork("b", "s"), &["three"]).await.unwrap();
    assert_eq!(fixture.snapshot(&source, "s").await.unwrap(), Some(save));
    assert_eq!(fixture.restore(&fork("c", "s")).await.unwrap(), "one");
    assert_eq!(fixture.snapshot(&grant("unchanged", 1), "empty").await.unwrap(), None);
    assert_eq!(refusal(fixture.store.take_snapshot(&source).await), Code::Forbidden);
    assert_eq!(refusal(fixture.snapshot(&grant("another", 1), "s").await), Code::Invalid);
}

#[tokio::test]
async fn a_snapshot_stays_in_its_namespace_and_team() {
    let fixture = Fixture::new();
    let of = |team: &str, grant: Grant| Grant { team: Some(team.into()), ..grant };
    fixture.save(&of("red", grant("a", 1)), &["red's"]).await.unwrap();
    fixture.snapshot(&of("red", grant("a", 1)), "s").await.unwrap();
    assert_eq!(fixture.restore(&of("red", fork("b", "s"))).await.unwrap(), "red's");
    assert_eq!(refusal(fixture.store.open(&of("blue", fork("c", "s"))).await), Code::Forbidden);
    assert_eq!(refusal(fixture.store.open(&fork("c", "s")).await), Code::Forbidden);
    let elsewhere = Grant { namespace: "other".into(), ..of("red", fork("c", "s")) };
    assert_eq!(refusal(fixture.store.open(&elsewhere).await), Code::Lost);

    fixture.save(&grant("setup", 1), &["a template's"]).await.unwrap();
    fixture.snapshot(&grant("setup", 1), "t").await.unwrap();
    assert_eq!(fixture.restore(&of("blue", fork("d", "t"))).await.unwrap(), "a template's");
}

#[tokio::test]
async fn a_read_only_grant_reads_its_snapshot_and_leaves_no_trace() {
    let fixture = Fixture::new();
    fixture.save(&grant("a", 1), &["one"]).await.unwrap();
    fixture.snapshot(&grant("a", 1), "s").await.unwrap();
    let warm = Grant { read_only: true, ..fork("warm", "s") };
    assert_eq!(fixture.restore(&warm).await.unwrap(), "one");
    assert_eq!(refusal(fixture.upload(&warm, "two").await), Code::Forbidden);
    assert_eq!(refusal(fixture.commit(&warm, &["one"]).await), Code::Forbidden);
    let records = fixture.store.backend.documents(&layout::records(NAMESPACE, layout::Kind::Sandbox)).await;
    assert_eq!(records.unwrap(), ["a"]);
}

#[tokio::test]
async fn a_damaged_or_vanished_object_is_an_error_and_can_be_uploaded_again() {
    let (fixture, pod) = (Fixture::new(), grant("a", 1));
    fixture.save(&pod, &["one"]).await.unwrap();
    let backend = &fixture.store.backend;
    let path = backend.list(&layout::objects(NAMESPACE)).try_next().await.unwrap().unwrap().location;
    backend.put(&path, "onf".into()).await.unwrap();
    assert_eq!(refusal(fixture.restore(&pod).await), Code::Damaged);
    backend.delete(vec![path]).await.unwrap();
    assert_eq!(refusal(fixture.restore(&pod).await), Code::Damaged);
    fixture.save(&pod, &["one"]).await.unwrap();
    assert_eq!(fixture.restore(&pod).await.unwrap(), "one");
}

#[tokio::test]
async fn downloads_that_overlap_share_one_copy() {
    let (fixture, pod) = (Fixture::new(), grant("a", 1));
    fixture.save(&pod, &["one"]).await.unwrap();
    let download = async || fixture.store.get_object(&pod, fixture.store.find_object(&pod, id_of("one")).await?).await;
    let first = download().await.unwrap();
    let backend = &fixture.store.backend;
    let path = backend.list(&layout::objects(NAMESPACE)).try_next().await.unwrap().unwrap().location;
    backend.put(&path, "onf".into()).await.unwrap();
    assert_eq!(download().await.unwrap(), "one");
    drop(first);
    assert_eq!(refusal(download().await), Code::Damaged);
}

/// Never edit this: every later release must open it.
#[tokio::test]
async fn what_the_first_release_stored_opens() {
    let (fixture, hash) = (Fixture::new(), id_of("one"));
    let files = format!(
        r#"{{"save": {{"manifest": "{hash}", "savedAtMs": 1800000000000, "bytes": 3, "image": "image"}},
            "objects": {{"0a1b": {{"{hash}": 3}}}}}}"#
    );
    let record = |batch: &str| {
        format!(
            r#"{{"state": "Ready", "installation": "uid", "team": null, "sandbox": "a", "batch": {batch},
                "epoch": {{"created": 1, "start": 1}}, "files": {files}, "unusedSince": "2027-01-15T08:00:00Z"}}"#
        )
    };
    for (path, content) in [
        ("sandboxes/a".to_owned(), record("\"2c3d\"")),
        ("snapshots/s".to_owned(), record("null")),
        (format!("objects/0a1b/{hash}"), "one".to_owned()),
    ] {
        fixture.store.backend.put(&Path::from(format!("v1/namespaces/work/{path}")), content.into()).await.unwrap();
    }
    assert_eq!(fixture.restore(&grant("a", 2)).await.unwrap(), "one");
    assert_eq!(fixture.restore(&fork("b", "s")).await.unwrap(), "one");
}
