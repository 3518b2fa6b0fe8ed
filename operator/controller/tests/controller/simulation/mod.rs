//! The decision functions against a model cluster with stale reads, lost replies, late writes and crashes.
//!
//! The store is down, slow or damaged, pods are killed as they save or restore, replaced pods go on saving, and the
//! collector races with every fork.

mod controller;
mod files;
mod objects;
mod reservations;
mod world;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use self::controller::Controller;
use self::world::World;

const SEEDS: u8 = 40;
const TURNS: usize = 2000;

pub struct SeededRng(TestRng);

impl SeededRng {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }
}

fn simulate(seed: u8, guards_claims: bool, fences: bool) -> Result<World, String> {
    let mut rng = SeededRng(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
    let mut world = World::new(guards_claims, fences, seed.is_multiple_of(2));
    let mut controller = Controller::start(&world);
    for _ in 0..TURNS {
        match rng.below(100) {
            0 => controller = Controller::start(&world),
            1..=3 => world.inject_fault(&mut rng),
            4..=6 => world.land_late_write(),
            7..=19 => world.progress(&mut rng),
            20..=39 => controller.receive_event(&world, &mut rng),
            40..=47 => controller.reconcile_pool(&mut world),
            48..=51 => controller.reconcile_snapshot(&mut world, &mut rng, true),
            _ => controller.step(&mut world, &mut rng, true)?,
        }
        world.check()?;
    }
    // Once the faults stop, everything must come right.
    (world.files.is_down, world.second) = (false, world.second + 5);
    for _ in 0..TURNS {
        controller.reconcile_snapshot(&mut world, &mut rng, false);
        world.land_late_write();
        world.progress(&mut rng);
        controller.receive_event(&world, &mut rng);
        controller.step(&mut world, &mut rng, false)?;
        world.check()?;
        if world.is_settled() {
            return Ok(world);
        }
    }
    Err(format!("never settled: {}", world.summary()))
}

#[test]
fn no_pod_has_two_tenants_no_sandbox_two_pods_and_no_workspace_or_save_is_lost() {
    let (mut warm, mut cold, mut restores, mut forks) = (0, 0, 0, 0);
    for seed in 0..SEEDS {
        let world = simulate(seed, true, true).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        (restores, forks) = (restores + world.files.restores, forks + world.files.forks);
        warm += world.tenants.keys().filter(|pod| pod.starts_with("pool")).count();
        cold += world.tenants.keys().filter(|pod| pod.starts_with("box")).count();
    }
    assert!(warm > SEEDS.into() && cold > SEEDS.into(), "too few starts were simulated: {warm} warm, {cold} cold");
    assert!(restores > SEEDS.into() && forks > 10, "too few were simulated: {restores} restores, {forks} forks");
}

#[test]
fn the_simulation_fails_without_the_guard_on_taking_a_warm_pod() {
    assert!((0..SEEDS).any(|seed| simulate(seed, false, true).is_err_and(|violation| violation.contains("tenant"))));
}

#[test]
fn the_simulation_fails_if_a_replaced_pod_may_save() {
    assert!(
        (0..SEEDS).any(|seed| simulate(seed, true, false).is_err_and(|violation| violation.contains("saved over")))
    );
}
