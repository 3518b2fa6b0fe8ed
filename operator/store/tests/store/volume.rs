use std::time::Duration;

use futures::future::join_all;
use sandyard_store::backend::Backend;
use sandyard_store::collect::References;
use sandyard_store::layout;
use sandyard_store::maintenance::check_backend;
use tempfile::TempDir;
use url::Url;

use crate::fixture::{Fixture, KEEP_DELETED, ROOMY, grant};

async fn open(folder: &TempDir) -> Backend {
    Backend::open(&Url::from_directory_path(folder).unwrap()).await.unwrap()
}

#[tokio::test]
async fn saves_outlast_a_restart_and_nothing_is_left_of_deleted_or_half_written_ones() {
    let folder = TempDir::new().unwrap();
    Fixture::with(open(&folder).await, ROOMY).save(&grant("a", 1), &["one"]).await.unwrap();
    std::fs::write(folder.path().join("v1/namespaces/work/sandboxes/a#1"), "cut sh").unwrap();

    let fixture = Fixture::with(open(&folder).await, ROOMY);
    assert_eq!(fixture.restore(&grant("a", 2)).await.unwrap(), "one");
    fixture.collect_after(KEEP_DELETED, &References::default()).await;
    assert!(!folder.path().join("v1").exists());
}

#[tokio::test]
async fn a_second_store_waits_for_the_first_to_let_go() {
    let folder = TempDir::new().unwrap();
    let first = open(&folder).await;
    assert!(tokio::time::timeout(Duration::from_millis(50), open(&folder)).await.is_err());
    drop(first);
    assert!(open(&folder).await.free_bytes().unwrap() > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_of_many_swaps_wins() {
    let folder = TempDir::new().unwrap();
    let (backend, path) = (open(&folder).await, layout::usage());
    check_backend(&backend).await.unwrap();
    let numbers: Vec<u32> = (1..=16).collect();
    backend.write(&path, &0).await.unwrap();
    let (_, version) = backend.read::<u32>(&path).await.unwrap().unwrap();
    let outcomes = join_all(numbers.iter().map(|number| backend.compare_and_swap(&path, number, Some(&version)))).await;
    let winners: Vec<_> =
        numbers.iter().zip(outcomes).filter(|(_, won)| *won.as_ref().unwrap()).map(|it| *it.0).collect();
    assert_eq!(winners, [backend.read::<u32>(&path).await.unwrap().unwrap().0]);
}
