//! One term of leadership. Dropping it stops every watch and every reconcile.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cluster::{Cluster, Work};
use crate::config::Config;
use crate::context::Context;
use crate::events::Events;
use crate::install::{self, Keys};
use crate::metrics::Metrics;
use crate::{policies, pool, sandbox};

const MAX_PARALLEL: usize = 64;
/// Frees a worker from a call that the API server never answers.
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_AFTER_ABORT: Duration = Duration::from_secs(5);

pub async fn lead(client: &kube::Client, config: &Arc<Config>, metrics: &Arc<Metrics>, identity: &str) {
    let queue = Arc::default();
    let context = Arc::new(Context {
        cluster: Cluster::new(client, &queue, metrics),
        config: config.clone(),
        client: client.clone(),
        metrics: metrics.clone(),
        events: Events::new(client, identity),
        queue,
        memories: Default::default(),
        pool_failures: Default::default(),
        set_aside: Default::default(),
    });
    let keys = watch::Sender::new(None);
    let (watches, filled) = context.cluster.watch(&config.watch_namespaces);
    let fleet =
        futures::future::OptionFuture::from(config.fleet.as_ref().map(|it| install::keep_fleet_template(client, it)));
    tokio::join!(watches, install::keep_secrets(client, config, &keys), fleet, async {
        filled.await;
        tracing::info!("the caches are full");
        dispatch(&context, keys.subscribe()).await;
    });
}

async fn dispatch(context: &Arc<Context>, mut changing_keys: watch::Receiver<Option<Arc<Keys>>>) {
    let (queue, cluster) = (&context.queue, &context.cluster);
    let mut running = JoinSet::new();
    let mut keys = changing_keys.borrow_and_update().clone();
    loop {
        // A holder of the Lease that cannot work does not count, so that the alert fires.
        context.metrics.leader.set(keys.is_some().into());
        tokio::select! {
            Ok(()) = changing_keys.changed() => {
                keys = changing_keys.borrow_and_update().clone();
                cluster.sandboxes.names().into_iter().for_each(|name| queue.add(Work::Sandbox(name)));
                cluster.templates.names().into_iter().for_each(|name| queue.add(Work::Pool(name)));
            }
            Some(_) = running.join_next() => {}
            work = queue.next(), if keys.is_some() && running.len() < MAX_PARALLEL => {
                running.spawn(work_on(context.clone(), keys.clone().expect("checked by the branch"), work));
            }
        }
    }
}

async fn work_on(context: Arc<Context>, keys: Arc<Keys>, work: Work) {
    let timer = |kind: &str| context.metrics.reconcile_duration.with_label_values(&[kind]).start_timer();
    let reconcile = async {
        match &work {
            Work::Sandbox(name) => (timer("sandbox"), sandbox::reconcile::reconcile(&context, &keys, name).await).1,
            Work::Pool(name) => (timer("pool"), pool::reconcile::reconcile(&context, &keys, name).await).1,
            Work::Policy(id) => policies::reconcile(&context, id).await,
            Work::Users(link) => {
                let users = context.cluster.sandboxes.linked(*link);
                users.into_iter().for_each(|(name, _)| context.queue.add(Work::Sandbox(name)));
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
