//! The user's commands for when the sandbox starts and stops: `RUN_HOOK_*` and `/v1/sandbox/hooks`.

mod run;
mod shutdown;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use sandyard_core::{
    ApiError, ApiResult, Context, ErrorCode, Json, Path, Query, Registry, Reply, STOPPING_HOOKS_TIMEOUT,
};
use schemars::JsonSchema;
use serde::Deserialize;
use shutdown::{HookError, SandboxHook, ShutdownHooks};

const START_HOOK_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub fn register(registry: &mut Registry) {
    let context = registry.context().clone();
    let hooks = Arc::new(ShutdownHooks::new(context.clone()));
    let mut api = registry.api(hooks.clone());
    api.post("/v1/sandbox/hooks", add).summary("Add a command to run when the sandbox stops");
    api.get("/v1/sandbox/hooks", list).summary("List the hooks, in the order in which they run");
    api.delete("/v1/sandbox/hooks/{name}", remove).summary("Remove a hook");

    let setup = context.clone();
    registry.on_setup(move || run_settings(setup.clone(), &["RUN_HOOK_INIT", "RUN_HOOK_PRE_SERVICES"]));
    registry.on_bound(move || run_settings(context.clone(), &["RUN_HOOK_POST_READY"]));
    registry.on_stopping(move || {
        let hooks = hooks.clone();
        async move { hooks.run_all().await }
    });
}

async fn run_settings(context: Context, settings: &'static [&'static str]) {
    for setting in settings {
        if let Some(command) = context.env(setting) {
            let _busy = context.busy();
            run::run(&context, setting, &command, START_HOOK_TIMEOUT).await;
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct HooksQuery {
    /// Only `shutdown` has hooks.
    event: Option<String>,
}

async fn add(State(hooks): State<Arc<ShutdownHooks>>, Json(hook): Json<SandboxHook>) -> ApiResult<SandboxHook> {
    hooks.add(hook.clone())?;
    Ok(match hook.timeout > STOPPING_HOOKS_TIMEOUT.as_secs_f64() {
        true => {
            Reply::ok(hook).hint(format!("All hooks together get {STOPPING_HOOKS_TIMEOUT:?}, whatever their timeouts."))
        }
        false => Reply::ok(hook),
    })
}

async fn list(State(hooks): State<Arc<ShutdownHooks>>, Query(query): Query<HooksQuery>) -> Reply<Vec<SandboxHook>> {
    Reply::ok(if matches!(query.event.as_deref(), None | Some("" | "shutdown")) { hooks.list() } else { Vec::new() })
}

async fn remove(State(hooks): State<Arc<ShutdownHooks>>, Path(name): Path<String>) -> ApiResult<()> {
    hooks.remove(&name)?;
    Ok(Reply::empty())
}

impl From<HookError> for ApiError {
    fn from(error: HookError) -> Self {
        match error {
            HookError::Invalid { field, .. } => Self::invalid(&["body", field], "value_error", error),
            HookError::Exists(_) => Self::conflict(error).code(ErrorCode::AlreadyExists).hint("Remove it first."),
            HookError::Unknown(_) => Self::not_found(error),
            HookError::FromEnvironment => Self::bad_request(error),
            HookError::TooMany => Self::too_many(error),
        }
    }
}
