//! Saves, snapshots, forks and collections run at once on two replicas, step by step in a seeded order, while tasks
//! stall and crash, calls fail and resources are deleted. `STORE_SEEDS` sets how many orders are tried.

mod bucket;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Waker};
use std::time::Duration;

use futures::executor::block_on;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, TryStreamExt};
use sandyard_store::collect::References;
use sandyard_store::layout::{self, Kind};

use crate::fixture::{KEEP_DELETED, NAMESPACE};
use world::World;

const STEPS: usize = 6000;
const MAX_TASKS: usize = 5;
const MAX_RESOURCES: usize = 3;
const STEPS_PER_CHECK: usize = 50;
/// Long enough for a whole save and a whole collection to pass between two steps of a task.
const LONGEST_STALL: usize = 400;

struct Task<'a> {
    work: LocalBoxFuture<'a, ()>,
    stalled_until: usize,
}

fn start_something(world: &World) -> Option<LocalBoxFuture<'_, ()>> {
    let rng = &world.rng;
    let (sandboxes, snapshots) = (world.sandboxes.borrow().len(), world.snapshots.borrow().len());
    match rng.below(12) {
        0..=2 => return Some(world.run_pod().boxed_local()),
        3..=5 => return Some(world.collect().boxed_local()),
        6 | 7 if snapshots < MAX_RESOURCES => return Some(world.take_snapshot().boxed_local()),
        8 | 9 if sandboxes < MAX_RESOURCES => world.create_sandbox(),
        10 => world.sandboxes.borrow_mut().retain(|_, _| !rng.one_in(3)),
        11 => world.snapshots.borrow_mut().retain(|_, _| !rng.one_in(2)),
        _ => {}
    }
    None
}

fn run(world: &World) {
    let (rng, mut tasks) = (&world.rng, Vec::<Task>::new());
    for step in 0..STEPS {
        if tasks.len() < MAX_TASKS && rng.one_in(8) {
            tasks.extend(start_something(world).map(|work| Task { work, stalled_until: 0 }));
        }
        world.direct.time.pass(if rng.one_in(400) { KEEP_DELETED } else { Duration::from_millis(10) });
        if let Some(index) = rng.pick((0..tasks.len()).filter(|index| tasks[*index].stalled_until <= step)) {
            let has_crashed = rng.one_in(300);
            if has_crashed || tasks[index].work.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready() {
                tasks.remove(index);
            } else if rng.one_in(40) {
                tasks[index].stalled_until = step + rng.below(LONGEST_STALL);
            }
        }
        if step % STEPS_PER_CHECK == 0 {
            block_on(world.check());
        }
    }
}

/// Whatever the crashes left, collection ends with exactly what is referred to.
async fn check_nothing_leaks(world: &World) {
    let (fixture, backend) = (&world.direct, &world.direct.store.backend);
    // A removal that was cut short costs one round.
    fixture.collect(&world.references()).await;
    fixture.collect_after(KEEP_DELETED, &world.references()).await;
    world.check().await;
    let mut needed = BTreeSet::new();
    for kind in [Kind::Sandbox, Kind::Snapshot] {
        for id in backend.documents(&layout::records(NAMESPACE, kind)).await.unwrap() {
            let record = world.record(kind, &id).await.unwrap();
            needed.extend(record.files.iter().map(|(id, batch, _)| layout::object(NAMESPACE, batch, id)));
            needed.extend(record.batch.map(|batch| layout::batch(NAMESPACE, &batch)));
        }
    }
    for found in backend.list(&layout::objects(NAMESPACE)).try_collect::<Vec<_>>().await.unwrap() {
        let path = found.location;
        assert!(needed.contains(&path) || needed.contains(&path.parent().unwrap()), "{path} was left");
    }
    fixture.collect_after(KEEP_DELETED, &References::default()).await;
    assert!(backend.folders(&layout::namespaces()).await.unwrap().is_empty());
}

#[test]
fn no_order_of_events_loses_mixes_or_leaks_files() {
    let seeds = std::env::var("STORE_SEEDS").map_or(40, |count| count.parse().unwrap());
    let mut tally = BTreeMap::<_, u64>::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let world = World::new(seed);
        run(&world);
        block_on(check_nothing_leaks(&world));
        world.tally.take().into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
    }
    for what in ["saves", "snapshots", "forks", "replaced pods", "deleted bytes"] {
        assert!(tally[what] >= seeds, "the simulation has too few {what}: {tally:?}");
    }
}
