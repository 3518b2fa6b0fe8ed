//! One term of leadership. Dropping it stops every watch and every reconcile.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::cluster::{Cluster, Work};
use crate::config::Config;
use crate::context::Context;
use crate::events::Events;
use crate::install::{self, Keys};
use crate::metrics::Metrics;
use crate::{cluster_info, isolation, policies, pool, sandbox, snapshot, workspaces};

const MAX_PARALLEL: usize = 64;
/// Frees a worker from a call that the API server never answers.
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_AFTER_ABORT: Duration = Duration::from_secs(5);

pub async fn lead(client: &kube::Client, config: &Arc<Config>, metrics: &Arc<Metrics>, events: &Arc<Events>) {
    let queue = Arc::default();
    let context = Arc::new(Context {
        cluster: Cluster::new(client, &queue, metrics),
        cluster_info: Default::default(),
        config: config.clone(),
        client: client.clone(),
        metrics: metrics.clone(),
        events: events.clone(),
        queue,
        histories: Default::default(),
        pool_failures: Default::default(),
        pods_being_taken: Default::default(),
        prestarted: Default::default(),
        reservations: Default::default(),
        demand: Default::default(),
        findings: Default::default(),
        save_permits: Semaphore::new(MAX_PARALLEL / 2),
    });
    let keys = watch::Sender::new(None);
    let (watches, filled) = context.cluster.watch(&config.watch_namespaces);
    let fleet = install::ensure_fleet_templates(&context);
    tokio::join!(
        watches,
        install::ensure_secrets(client, config, &keys),
        cluster_info::follow(&context),
        fleet,
        async {
            filled.await;
            context.cluster_info.complete().await;
            tracing::info!("the caches are full");
            context.inherit_reservations();
            tokio::join!(dispatch(&context, keys.subscribe()), isolation::probe_loop(&context));
        }
    );
}

async fn dispatch(context: &Arc<Context>, mut changing_keys: watch::Receiver<Option<Arc<Keys>>>) {
    let queue = &context.queue;
    let mut running = JoinSet::new();
    let mut keys = changing_keys.borrow_and_update().clone();
    loop {
        // A holder of the Lease that cannot work does not count, so that the alert fires.
        context.metrics.leader.set(keys.is_some().into());
        tokio::select! {
            Ok(()) = changing_keys.changed() => {
                keys = changing_keys.borrow_and_update().clone();
                context.reconcile_all();
            }
            Some(_) = running.join_next() => {}
            work = queue.next(), if keys.is_some() && running.len() < MAX_PARALLEL => {
                running.spawn(reconcile_item(context.clone(), keys.clone().expect("checked by the branch"), work));
            }
        }
    }
}

async fn reconcile_item(context: Arc<Context>, keys: Arc<Keys>, work: Work) {
    let timer = |kind: &str| context.metrics.reconcile_duration.with_label_values(&[kind]).start_timer();
    let reconcile = async {
        match &work {
            Work::Sandbox(name) => (timer("sandbox"), sandbox::reconcile::reconcile(&context, &keys, name).await).1,
            Work::Pool(name) => (timer("pool"), pool::reconcile::reconcile(&context, &keys, name).await).1,
            Work::Snapshot(name) => (timer("snapshot"), snapshot::reconcile::reconcile(&context, &keys, name).await).1,
            Work::Policy(id) => policies::reconcile(&context, id).await,
            Work::Workspace(pod) => workspaces::prepare(&context, pod).await,
            Work::Dependents(link) => {
                let (cluster, queue) = (&context.cluster, &context.queue);
                cluster.sandboxes.referrers(*link).into_iter().for_each(|(name, _)| queue.add(Work::Sandbox(name)));
                cluster.templates.referrers(*link).into_iter().for_each(|(name, _)| queue.add(Work::Pool(name)));
                cluster.snapshots.referrers(*link).into_iter().for_each(|(name, _)| queue.add(Work::Snapshot(name)));
                None
            }
        }
    };
    let outcome = tokio::time::timeout(RECONCILE_TIMEOUT, AssertUnwindSafe(reconcile).catch_unwind()).await;
    let next = outcome.ok().and_then(Result::ok).unwrap_or_else(|| {
        tracing::error!(?work, "a reconcile timed out or panicked");
        Some(RETRY_AFTER_ABORT)
    });
    if let Some(delay) = next {
        context.queue.add_after(work.clone(), delay);
    }
    context.queue.done(work);
}
