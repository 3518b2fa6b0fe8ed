use std::sync::Arc;
use std::time::Duration;

use sandyard_controller::cluster::Name;
use sandyard_controller::facts::{PodFacts, PodState};
use sandyard_controller::pool::setup::Outcome;
use sandyard_controller::pool::{Adjustment, Demand, MAX_STARTING, Pool, Reservations, Warm};
use sandyard_controller::problem::Problem;
use sandyard_crds::{Reason, SandboxTemplateStatus};
use serde_json::json;

use crate::fixtures::{CONTROLLER_KEY, at, facts, plan, running, sandbox, template, warm_pod};

fn pod(name: &str, image: &str, state: PodState) -> Arc<PodFacts> {
    let pod = running(facts(warm_pod(&template(json!({})), &plan(json!({"image": image})).unwrap(), name)));
    Arc::new(PodFacts { state, ..(*pod).clone() })
}

fn decide(warm: usize, pods: &[Arc<PodFacts>]) -> (Adjustment, SandboxTemplateStatus) {
    let (template, plan) =
        (template(json!({"warm": warm})), plan(json!({"image": "new"})).map(|plan| Warm { plan, snapshot: None }));
    let pool = Pool { template: &template, warm: &plan, pods, demand: 0, controller_key: CONTROLLER_KEY };
    (pool.adjust(), pool.status(&Outcome::default(), None, at(0)))
}

fn deleted(adjustment: &Adjustment) -> Vec<&str> {
    adjustment.delete.iter().map(|pod| pod.name.as_str()).collect()
}

#[test]
fn a_pool_whose_pods_cannot_start_stops_growing_and_says_why() {
    assert_eq!(decide(100, &[]).0.create, MAX_STARTING);
    let stuck = PodState::Stuck(Problem::new(Reason::ImagePullFailed, "no such image"));
    let pods: Vec<_> = (0..MAX_STARTING).map(|index| pod(&index.to_string(), "new", stuck.clone())).collect();
    let (adjustment, status) = decide(100, &pods);
    assert_eq!((adjustment.create, status.ready, status.conditions[0].message.as_str()), (0, 0, "no such image"));
}

#[test]
fn shrinking_keeps_the_pods_that_are_ready() {
    let (adjustment, _) = decide(1, &[pod("slow", "new", PodState::Starting), pod("ready", "new", PodState::Running)]);
    assert_eq!((deleted(&adjustment), adjustment.create), (vec!["slow"], 0));
}

#[test]
fn pods_of_an_earlier_blueprint_are_replaced() {
    let (adjustment, status) = decide(1, &[pod("stale", "old", PodState::Running)]);
    assert_eq!((deleted(&adjustment), adjustment.create, status.ready), (vec!["stale"], 1, 0));
}

#[test]
fn an_evicted_pod_is_replaced_only_after_a_pause() {
    let (adjustment, _) = decide(1, &[pod("evicted", "new", PodState::Ended("Evicted".into()))]);
    assert_eq!((deleted(&adjustment), adjustment.create, adjustment.pod_failure.is_some()), (vec!["evicted"], 0, true));
}

/// Plays `arrivals` against a pool whose pods take 3 s to start, in steps of half a second. Returns the steps at which
/// a sandbox found no pod, and the pool's size at each step.
fn play(spec: serde_json::Value, steps: u64, arrivals: impl Fn(u64) -> usize) -> (Vec<u64>, Vec<usize>) {
    let (template, warm) = (template(spec), plan(json!({"image": "new"})).map(|plan| Warm { plan, snapshot: None }));
    let model = pod("model", "new", PodState::Running);
    let (mut demand, mut ready_at, mut cold, mut sizes) = (Demand::default(), vec![0, 0], Vec::new(), Vec::new());
    for step in 0..steps {
        let now = at(0) + Duration::from_millis(500 * step);
        for _ in 0..arrivals(step) {
            demand.record_start(now);
            match ready_at.iter().position(|ready_at| *ready_at <= step) {
                Some(index) => drop(ready_at.remove(index)),
                None => cold.push(step),
            }
        }
        let state = |ready_at: &u64| if *ready_at <= step { PodState::Running } else { PodState::Starting };
        let pods: Vec<_> =
            ready_at.iter().map(|it| Arc::new(PodFacts { state: state(it), ..(*model).clone() })).collect();
        let demand = demand.peak(now).map_or(0, |(_, peak)| peak);
        let adjustment =
            Pool { template: &template, warm: &warm, pods: &pods, demand, controller_key: CONTROLLER_KEY }.adjust();
        ready_at.truncate(ready_at.len() - adjustment.delete.len());
        ready_at.extend(vec![step + 6; adjustment.create]);
        sizes.push(ready_at.len());
    }
    (cold, sizes)
}

#[test]
fn a_pool_grows_to_meet_steady_arrivals_and_shrinks_a_minute_after_them() {
    let two_a_second = |step| usize::from(step < 200);
    let (cold, sizes) = play(json!({"warm": 2, "maxWarm": 50}), 321, two_a_second);
    assert!(!cold.is_empty() && cold.iter().all(|step| *step < 20), "{cold:?}");
    assert_eq!((sizes.iter().max(), sizes[318], sizes[320]), (Some(&20), 20, 2));

    let (cold, sizes) = play(json!({"warm": 2}), 200, two_a_second);
    assert!(cold.len() > 100 && sizes.iter().all(|size| *size == 2));
}

#[test]
fn a_pool_stays_between_warm_and_max_warm() {
    let largest = |spec, arrivals: fn(u64) -> usize| play(spec, 60, arrivals).1.into_iter().max().unwrap();
    assert_eq!(largest(json!({"warm": 2, "maxWarm": 5}), |_| 10), 5);
    assert_eq!(largest(json!({"warm": 4, "maxWarm": 1}), |_| 10), 4);
    assert_eq!(largest(json!({"warm": 2, "maxWarm": 50}), |step| usize::from(step % 10 == 0)), 2);
}

#[test]
fn only_pods_that_can_serve_before_status_names_them_are_offered() {
    let offered = |blueprint: serde_json::Value, state| {
        let (template, warm) =
            (template(json!({"warm": 1})), plan(blueprint).map(|plan| Warm { plan, snapshot: None }));
        let pod = running(facts(warm_pod(&template, &warm.as_ref().unwrap().plan, "pod")));
        let pods = [Arc::new(PodFacts { state, ..(*pod).clone() })];
        Pool { template: &template, warm: &warm, pods: &pods, demand: 0, controller_key: CONTROLLER_KEY }
            .offer(|_| true)
            .len()
    };
    assert_eq!(offered(json!({}), PodState::Running), 1);
    assert_eq!(offered(json!({}), PodState::Starting), 0);
    assert_eq!(offered(json!({"workspace": {}}), PodState::Running), 0);
}

#[test]
fn a_burst_puts_other_work_off_for_a_second_at_most() {
    let (mut reservations, time) = (Reservations::default(), |millis| at(0) + Duration::from_millis(millis));
    let mut bind = |millis: u64| {
        reservations.begin_binding(&sandbox("box", json!({})), &Name::new("team", &millis.to_string()), time(millis));
        reservations.burst_ends_at(time(millis))
    };
    let ends: Vec<_> = (0..30).map(|index| bind(index * 40)).collect();
    assert_eq!([ends[0], ends[24], ends[25], ends[29]], [Some(time(50)), Some(time(1000)), None, None]);
    assert_eq!(bind(2000), Some(time(2050)));
}
