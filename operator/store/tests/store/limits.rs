use sandyard_protocol::store::{Code, Grant, MAX_OBJECTS};
use sandyard_store::usage::{ALLOWANCE_BYTES, Limits};

use crate::fixture::{Fixture, ROOMY, commit_of, grant, id_of, in_memory, references, refusal};

const MIB: usize = 1 << 20;

fn filler(letter: char, size: usize) -> String {
    letter.to_string().repeat(size)
}

#[tokio::test]
async fn a_sandbox_over_its_limit_keeps_its_last_save_and_can_save_less() {
    let (fixture, pod) = (Fixture::with(in_memory(), Limits { sandbox: MIB as u64, ..ROOMY }), grant("a", 1));
    let (first, second) = (filler('a', 600_000), filler('b', 600_000));
    fixture.save(&pod, &["one", &first]).await.unwrap();

    fixture.upload(&pod, &second).await.unwrap();
    let refused = fixture.commit(&pod, &["one", &first, &second]).await.unwrap_err().into_refusal();
    assert_eq!(refused.code, Code::SandboxLimit);
    assert!(refused.message.contains("1Mi") && refused.message.contains("store.maxSandboxSize"), "{refused}");
    assert_eq!(refusal(fixture.save(&pod, &["two", &second, &filler('c', 600_000)]).await), Code::SandboxLimit);
    assert_eq!(fixture.store.latest(&pod).await.unwrap().unwrap().manifest, id_of("one"));

    fixture.upload(&pod, &second).await.unwrap();
    fixture.commit(&pod, &["one", &second]).await.unwrap();
}

#[tokio::test]
async fn a_team_over_its_limit_cannot_grow_until_it_deletes_something() {
    let fixture = Fixture::with(in_memory(), Limits { team: MIB as u64, ..ROOMY });
    let of = |team: &str, id: &str| Grant { team: Some(team.into()), ..grant(id, 1) };
    let data = filler('a', 600_000);
    fixture.save(&of("red", "a"), &["one", &data]).await.unwrap();
    assert_eq!(refusal(fixture.save(&of("red", "b"), &["one", &data]).await), Code::TeamLimit);
    assert!(fixture.store.usage.take_collection_request());
    assert_eq!(refusal(fixture.snapshot(&of("red", "a"), "s").await), Code::TeamLimit);
    fixture.save(&of("blue", "c"), &["one", &data]).await.unwrap();
    fixture.upload(&of("red", "a"), "two").await.unwrap();
    fixture.commit(&of("red", "a"), &["two", &data]).await.expect("it does not grow");

    fixture.collect(&references(&["b", "c"], &[])).await;
    fixture.save(&of("red", "b"), &["one", &data]).await.unwrap();
}

#[tokio::test]
async fn a_full_volume_still_restores_and_takes_smaller_saves() {
    let (fixture, pod) = (Fixture::with(in_memory(), Limits { capacity: Some(MIB as u64), ..ROOMY }), grant("a", 1));
    fixture.save(&pod, &["one", &filler('a', 600_000)]).await.unwrap();
    assert_eq!(refusal(fixture.save(&grant("b", 1), &["one", &filler('b', 600_000)]).await), Code::Full);
    assert_eq!(fixture.restore(&pod).await.unwrap(), "one");
    fixture.save(&pod, &["two"]).await.unwrap();
    fixture.collect(&references(&["a", "b"], &[])).await;
    fixture.save(&grant("b", 1), &["one", &filler('b', 600_000)]).await.unwrap();
}

#[tokio::test]
async fn uploading_and_dropping_objects_cannot_outrun_the_collector() {
    let data = filler('a', 4 * MIB);
    let limit = 8 * MIB as u64;
    let cases =
        [(Limits { sandbox: limit, ..ROOMY }, Code::Unavailable), (Limits { team: limit, ..ROOMY }, Code::TeamLimit)];
    for (limits, code) in cases {
        let (fixture, pod) = (Fixture::with(in_memory(), limits), grant("a", 1));
        let mut outcome = Ok(());
        for _ in 0..20 {
            fixture.store.open(&pod).await.unwrap();
            outcome = fixture.upload(&pod, &data).await;
        }
        assert_eq!(refusal(outcome), code);
        assert!(fixture.collect(&references(&["a"], &[])).await.deleted_bytes <= limit + ALLOWANCE_BYTES);
        fixture.save(&pod, &[&data]).await.unwrap();
    }
}

#[tokio::test]
async fn a_save_has_a_bounded_number_of_objects() {
    let (fixture, pod) = (Fixture::new(), grant("a", 1));
    fixture.store.open(&pod).await.unwrap();
    let commit = commit_of(id_of("one"), (0..MAX_OBJECTS).map(|it| id_of(it.to_string())).collect());
    assert_eq!(refusal(fixture.store.commit(&pod, &commit).await), Code::SandboxLimit);
}
