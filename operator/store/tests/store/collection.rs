use std::time::Duration;

use sandyard_protocol::store::{Code, Epoch, Grant};
use sandyard_store::collect::{KEEP_FOREIGN, References, collect};
use sandyard_store::layout::{self, Kind};
use sandyard_store::record::{Files, Record, State};

use crate::fixture::{Fixture, KEEP_DELETED, NAMESPACE, fork, grant, references, refusal};

#[tokio::test]
async fn it_deletes_what_saves_have_dropped_and_keeps_uploads_in_progress() {
    let (fixture, pod) = (Fixture::new(), grant("a", 1));
    fixture.save(&pod, &["one", "dropped"]).await.unwrap();
    fixture.save(&pod, &["two"]).await.unwrap();
    fixture.upload(&pod, "three").await.unwrap();
    fixture.collect_after(KEEP_FOREIGN, &references(&["a"], &[])).await;
    assert_eq!(fixture.objects().await, ["three", "two"]);
    fixture.commit(&pod, &["three", "two"]).await.unwrap();
}

#[tokio::test]
async fn a_snapshot_outlives_its_source_and_a_fork_its_snapshot() {
    let fixture = Fixture::new();
    fixture.save(&grant("a", 1), &["one"]).await.unwrap();
    fixture.snapshot(&grant("a", 1), "s").await.unwrap();
    fixture.collect_after(KEEP_DELETED, &references(&[], &["s"])).await;

    let only_the_fork = References { forks: vec![("b".into(), "s".into())], ..references(&["b"], &[]) };
    fixture.collect_after(KEEP_DELETED, &only_the_fork).await;
    assert_eq!(fixture.restore(&fork("b", "s")).await.unwrap(), "one", "it starts after its snapshot's deletion");
    fixture.collect_after(KEEP_DELETED, &only_the_fork).await;
    assert_eq!(refusal(fixture.store.open(&fork("c", "s")).await), Code::Lost);
    assert_eq!(fixture.restore(&fork("b", "s")).await.unwrap(), "one");

    fixture.collect_after(KEEP_DELETED, &References::default()).await;
    assert!(fixture.store.backend.folders(&layout::namespaces()).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_deleted_sandbox_can_be_restored_for_a_while_but_its_pod_cannot_save() {
    let (fixture, old) = (Fixture::new(), grant("a", 3));
    fixture.save(&old, &["one"]).await.unwrap();
    fixture.collect_after(KEEP_DELETED / 2, &References::default()).await;
    assert_eq!(refusal(fixture.save(&old, &["two"]).await), Code::Unavailable);

    let restored = Grant { epoch: Epoch { created: 2, start: 1 }, must_exist: true, ..old };
    fixture.collect_after(KEEP_DELETED, &references(&["a"], &[])).await;
    assert_eq!(fixture.restore(&restored).await.unwrap(), "one");
    fixture.collect_after(KEEP_DELETED, &References::default()).await;
    assert_eq!(refusal(fixture.store.open(&restored).await), Code::Lost);
}

#[tokio::test]
async fn a_rebuilt_cluster_has_a_month_to_restore_its_resources() {
    let fixture = Fixture::new();
    for id in ["restored", "forgotten"] {
        fixture.save(&grant(id, 1), &[id]).await.unwrap();
    }
    fixture.store.set_installation("rebuilt");
    fixture.collect_after(KEEP_FOREIGN / 2, &References::default()).await;
    assert_eq!(fixture.objects().await, ["forgotten", "restored"]);

    fixture.collect(&references(&["restored"], &[])).await;
    fixture.collect_after(KEEP_DELETED, &References::default()).await;
    assert_eq!(fixture.objects().await, ["forgotten"], "this cluster has seen the other one come and go");
    fixture.collect_after(KEEP_FOREIGN / 2, &References::default()).await;
    assert!(fixture.objects().await.is_empty());
}

#[tokio::test]
async fn an_api_outage_or_a_namespace_that_is_not_watched_loses_nothing() {
    let fixture = Fixture::new();
    fixture.save(&grant("a", 1), &["one"]).await.unwrap();
    fixture.collect(&References::default()).await;
    for _ in 0..3 {
        fixture.time.pass(KEEP_FOREIGN);
        let outage = collect(&fixture.store, KEEP_DELETED, async |_| anyhow::bail!("no answer")).await.unwrap();
        let unwatched = collect(&fixture.store, KEEP_DELETED, async |_| Ok(None)).await.unwrap();
        assert_eq!((outage.failures.len(), unwatched.failures.len(), unwatched.stored_bytes), (1, 0, 3));
    }
    assert_eq!(fixture.restore(&grant("a", 2)).await.unwrap(), "one");
}

#[tokio::test]
async fn a_damaged_record_keeps_every_object_until_its_sandbox_is_deleted() {
    let fixture = Fixture::new();
    fixture.save(&grant("a", 1), &["one"]).await.unwrap();
    fixture.store.backend.put(&layout::record(NAMESPACE, Kind::Sandbox, "a"), "{".into()).await.unwrap();
    assert_eq!(refusal(fixture.store.open(&grant("a", 2)).await), Code::Damaged);
    let failures = fixture.collect(&references(&["a"], &[])).await.failures;
    assert!(format!("{:#}", failures[0]).contains("sandboxes/a is damaged"), "{failures:?}");
    assert_eq!(fixture.objects().await, ["one"]);

    fixture.collect(&References::default()).await;
    fixture.collect(&References::default()).await;
    assert!(fixture.objects().await.is_empty());
}

#[tokio::test]
async fn an_object_counts_once_for_its_team_and_not_at_all_once_deleted() {
    let fixture = Fixture::new();
    let red = |grant: Grant| Grant { team: Some("red".into()), ..grant };
    fixture.save(&red(grant("a", 1)), &["shared"]).await.unwrap();
    fixture.snapshot(&red(grant("a", 1)), "s").await.unwrap();
    fixture.store.open(&red(fork("b", "s"))).await.unwrap();
    fixture.save(&red(grant("deleted", 1)), &["waits"]).await.unwrap();
    fixture.save(&grant("c", 1), &["c's"]).await.unwrap();
    let collected = fixture.collect(&references(&["a", "b", "c"], &["s"])).await;
    assert_eq!(collected.teams[NAMESPACE], [(String::new(), 3), ("red".to_owned(), 6)].into());
    assert_eq!(collected.stored_bytes, 14);
}

#[tokio::test]
async fn a_scan_during_which_another_replica_may_have_removed_a_snapshot_deletes_no_object() {
    let (fixture, kept) = (Fixture::new(), references(&["a"], &[]));
    fixture.save(&grant("a", 1), &["one"]).await.unwrap();
    fixture.snapshot(&grant("a", 1), "s").await.unwrap();
    fixture.save(&grant("a", 1), &["two"]).await.unwrap();
    let path = layout::record(NAMESPACE, Kind::Snapshot, "s");
    let (record, _) = fixture.store.backend.read::<Record>(&path).await.unwrap().unwrap();
    fixture
        .store
        .backend
        .write(&path, &Record { state: State::Expired, files: Files::default(), ..record })
        .await
        .unwrap();
    assert_eq!(fixture.collect(&kept).await.deleted_bytes, 0, "the removal is in progress");

    let too_slow = collect(&fixture.store, Duration::ZERO, async |_| Ok(Some(kept.clone()))).await.unwrap();
    assert_eq!(too_slow.deleted_bytes, 0, "a snapshot could have come and gone within it");
    assert_eq!(fixture.collect(&kept).await.deleted_bytes, 3);
}
