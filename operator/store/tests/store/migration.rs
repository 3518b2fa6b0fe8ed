use sandyard_store::migrate::{NamedBackend, accept_as_current, check_is_current, migrate};

use crate::fixture::{Fixture, fork, grant};

async fn move_files(from: (&Fixture, &str), to: (&Fixture, &str)) -> anyhow::Result<()> {
    let from = NamedBackend { backend: &from.0.store.backend, name: from.1 };
    migrate(from, NamedBackend { backend: &to.0.store.backend, name: to.1 }).await
}

#[tokio::test]
async fn files_move_once_and_the_old_place_is_never_served_by_mistake() {
    let (volume, bucket) = (Fixture::new(), Fixture::new());
    volume.save(&grant("a", 1), &["one"]).await.unwrap();
    volume.snapshot(&grant("a", 1), "s").await.unwrap();
    move_files((&volume, "volume"), (&bucket, "s3://b")).await.unwrap();
    check_is_current(&bucket.store.backend).await.unwrap();
    assert_eq!(bucket.restore(&fork("b", "s")).await.unwrap(), "one");

    bucket.save(&grant("a", 2), &["two"]).await.unwrap();
    move_files((&volume, "volume"), (&bucket, "s3://b")).await.unwrap();
    assert_eq!(bucket.restore(&grant("a", 2)).await.unwrap(), "two", "a restart copies nothing again");
    let refused = check_is_current(&volume.store.backend).await.unwrap_err().to_string();
    assert!(refused.contains("set store.moveFrom to s3://b"), "{refused}");
    assert!(move_files((&volume, "volume"), (&Fixture::new(), "s3://c")).await.is_err());

    move_files((&bucket, "s3://b"), (&volume, "volume")).await.unwrap();
    check_is_current(&volume.store.backend).await.unwrap();
    assert_eq!(volume.restore(&grant("a", 3)).await.unwrap(), "two");
    accept_as_current(&bucket.store.backend).await.unwrap();
    check_is_current(&bucket.store.backend).await.unwrap();
}

#[tokio::test]
async fn a_late_move_adds_what_is_missing_and_overwrites_no_newer_save() {
    let (volume, bucket) = (Fixture::new(), Fixture::new());
    volume.save(&grant("a", 1), &["old"]).await.unwrap();
    volume.save(&grant("b", 1), &["left behind"]).await.unwrap();
    bucket.save(&grant("a", 2), &["new"]).await.unwrap();
    move_files((&volume, "volume"), (&bucket, "s3://b")).await.unwrap();
    assert_eq!(bucket.restore(&grant("a", 3)).await.unwrap(), "new");
    assert_eq!(bucket.restore(&grant("b", 2)).await.unwrap(), "left behind");
}
