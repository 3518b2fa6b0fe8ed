//! Runs the hooks that capabilities have registered.

use futures::future::{BoxFuture, join_all};
use sandyard_core::{Hook, Registry};
use sandyard_protocol::pod;

/// Each is a task, so that one which panics does not take the others along.
pub async fn run_hooks(hooks: &[Hook]) {
    join_all(hooks.iter().map(|hook| tokio::spawn(hook()))).await;
}

/// Runs a hook in a task of its own, and takes a panic for a failure.
pub async fn run_hook<T: Send + 'static>(hook: BoxFuture<'static, Result<T, String>>) -> Result<T, String> {
    tokio::spawn(hook).await.unwrap_or_else(|_| Err("the agent failed; its log has the cause".to_owned()))
}

/// Starts the helpers of the Sandbox's `prestart` that are not running.
pub fn prestart(registry: &Registry) {
    let wanted = std::env::var(pod::PRESTART_VARIABLE).unwrap_or_default();
    for name in wanted.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let Some(&(helper, ref start)) = registry.prestarts.iter().find(|(helper, _)| *helper == name) else {
            tracing::warn!(helper = name, "no such helper to prestart");
            continue;
        };
        let starting = start();
        tokio::spawn(async move {
            if let Err(error) = starting.await {
                tracing::warn!(helper, error, "cannot prestart a helper");
            }
        });
    }
}

/// The same in a warm pod, unless they would hold open a home that is about to move.
pub fn prestart_while_warm(registry: &Registry) {
    let context = registry.context();
    if !context.is_bound() && context.layout().volume_to_link().is_none() {
        prestart(registry);
    }
}
