//! JupyterLab, and the watch on its kernels that keeps the sandbox awake while a notebook's cell runs.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use parking_lot::Mutex;
use sandyard_core::helper::Running;
use sandyard_core::proxy::{self, Upstream};
use sandyard_core::{ActivityGuard, Command, Context, extract};
use serde_json::{Value, json};

use crate::application::Kind;

pub const PATH: &str = "/jupyter";
pub static KIND: Kind = Kind { name: "JupyterLab", program: "jupyter-lab", switch: "DISABLE_JUPYTER", configure };

const KERNEL_CHECK: Duration = Duration::from_secs(2);

fn configure(context: &Context, command: &mut Command, socket: &Path) -> io::Result<()> {
    let settings = json!({
        "IdentityProvider": {"token": ""},
        "ServerApp": {
            "sock": socket.to_string_lossy(),
            "base_url": PATH,
            "root_dir": context.workspace().to_string_lossy(),
            "allow_root": true,
            // The agent has checked the caller's credential and, for a cookie, where the request comes from.
            "allow_remote_access": true,
            "disable_check_xsrf": true,
            "trust_xheaders": true,
            "quit_button": false,
        },
        "LabApp": {
            "news_url": null,
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
            "extension_manager": "readonly",
        },
    });
    let config = socket.with_file_name("config.json");
    std::fs::write(&config, settings.to_string())?;
    command.args(["--no-browser", &format!("--config={}", config.display())]);
    turn_off_announcements(context, command, &socket.with_file_name("etc"))
}

/// The page would offer news that the server does not fetch. Only a file on the search path can remove the offer.
fn turn_off_announcements(context: &Context, command: &mut Command, directory: &Path) -> io::Result<()> {
    let page = json!({"disabledExtensions": {"@jupyterlab/apputils-extension:announcements": true}});
    std::fs::create_dir_all(directory.join("labconfig"))?;
    std::fs::write(directory.join("labconfig/page_config.json"), page.to_string())?;
    let others = context.env("JUPYTER_CONFIG_PATH").map(|path| format!("{path}:")).unwrap_or_default();
    command.env("JUPYTER_CONFIG_PATH", format!("{others}{}", directory.display()));
    Ok(())
}

/// An open page counts as activity by itself. This covers a cell that runs on after the page was closed.
///
/// Any request may start a cell, so each keeps the sandbox awake until a later check finds no kernel in use.
#[derive(Default)]
pub struct KernelWatch(Mutex<Watched>);

#[derive(Default)]
struct Watched {
    /// One more than the latest run that is watched.
    next_run: u64,
    /// Set by a request, and taken by the next check. It ends with the watch.
    unchecked: Weak<Mutex<Option<ActivityGuard>>>,
}

impl KernelWatch {
    pub fn note_request(&self, context: &Context, upstream: &Upstream, running: &Running) {
        let mut latest = self.0.lock();
        if running.generation >= latest.next_run {
            let unchecked = Arc::default();
            *latest = Watched { next_run: running.generation + 1, unchecked: Arc::downgrade(&unchecked) };
            tokio::spawn(watch(context.clone(), upstream.clone(), running.clone(), unchecked));
        }
        if let Some(unchecked) = latest.unchecked.upgrade() {
            *unchecked.lock() = Some(context.busy());
        }
    }
}

async fn watch(context: Context, upstream: Upstream, running: Running, unchecked: Arc<Mutex<Option<ActivityGuard>>>) {
    let mut _busy = None;
    while tokio::time::timeout(KERNEL_CHECK, running.ended()).await.is_err() {
        let _until_checked = unchecked.lock().take();
        let answer = tokio::time::timeout(KERNEL_CHECK * 10, has_kernel_in_use(&upstream)).await;
        _busy = matches!(answer, Ok(Some(true))).then(|| context.busy());
    }
}

async fn has_kernel_in_use(upstream: &Upstream) -> Option<bool> {
    let answer = proxy::forward(Request::new(Body::empty()), upstream, &format!("{PATH}/api/kernels")).await.ok()?;
    let kernels = extract::read_json(answer.into_body()).await.ok()?;
    let is_in_use = |kernel: &Value| kernel["execution_state"] == "busy" || kernel["connections"].as_u64() > Some(0);
    Some(kernels.as_array()?.iter().any(is_in_use))
}
