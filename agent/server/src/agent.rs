//! The agent's main function, from startup to its last shutdown hook.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context as _, ensure};
use sandyard_core::{Context, Start, TenantEnv, home};
use sandyard_protocol::{hello, pod, secrets, tls};
use sandyard_telemetry::Service;
use sandyard_telemetry::settings::{HEADER_VARIABLES, Settings};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::control::{Bindings, Control, Pod};
use crate::gate::{Access, Gate};
use crate::listener::{self, Listener, OverflowPolicy};
use crate::options::Serve;
use crate::process::{self, Role};
use crate::progress::SharedProgress;
use crate::router::Router;
use crate::routes::{self, Capabilities};
use crate::{guards, shutdown, startup};

const MIN_WORKERS: usize = 2;
const MAX_WORKERS: usize = 4;
const MAX_API_CONNECTIONS: usize = 4096;
const MAX_CONTROL_CONNECTIONS: usize = 32;

/// What the init makes once, and gives to each server.
struct Inherited {
    access: Arc<Access>,
    api: TcpListener,
    /// With the socket of its control port.
    pod: Option<(Pod, TcpListener)>,
    is_container: bool,
    started: SystemTime,
}

pub fn run(options: &Serve, capabilities: Capabilities) -> anyhow::Result<ExitCode> {
    let (is_container, started) = (std::process::id() == 1, SystemTime::now());
    // Before Linux 6.4 this and its like are read, once, from a file that `hide_memory` closes.
    let _ = rustix::param::page_size();
    let (access, pod) = take_identity(options)?;
    // In a pod the OTEL_* variables are the tenant's own, and the ingress exports the agent's spans.
    let trace_settings = if pod.is_some() { Ok(None) } else { take_trace_settings() };
    let api = listener::bind(options.host, options.port)?;
    let pod = match pod {
        Some(pod) => {
            process::prepare_pod();
            Some((pod, listener::bind(options.host, pod::CONTROL_PORT)?))
        }
        None => None,
    };
    let scratch = format!("sandyard-{:.8}", hello::nonce());
    let scratch = options.runtime_dir.clone().unwrap_or_else(scratch_parent).join(scratch);
    if let Role::Finished(code) = process::split(&scratch).context("cannot start the server's process")? {
        return Ok(code);
    }
    sandyard_core::process::prepare_oom_score();
    let layout = process::take_layout(is_container && pod.is_some())?;
    process::hide_memory();
    process::raise_open_file_limit();
    process::tune_allocator();
    start_logging(options.log_level);

    if is_container {
        guards::prepare_priorities();
    }

    // Elsewhere the home is somebody's own, or the image's.
    if (is_container || pod.is_some()) && !layout.keeps_image_env {
        process::seed_home(&layout.user.home);
    }
    let context = Context::new(layout, scratch);
    // Before the binding, so that a sandbox which changes nothing has nothing to save.
    if is_container && pod.is_some() && context.layout().volume_to_link().is_none() {
        home::prepare_for_git(&context);
        let _ = context.runtime_dir("");
    }
    let workers = std::thread::available_parallelism().map_or(0, usize::from).clamp(MIN_WORKERS, MAX_WORKERS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    sandyard_telemetry::start(Service::Agent, trace_settings);
    let inherited = Inherited { access: Arc::new(access), api, pod, is_container, started };
    let outcome = runtime.block_on(serve(capabilities, context, inherited));
    runtime.shutdown_background();
    sandyard_telemetry::stop();
    outcome.map(|()| ExitCode::SUCCESS)
}

/// An image may have no `/tmp`.
fn scratch_parent() -> PathBuf {
    Some(std::env::temp_dir()).filter(|folder| folder.is_dir()).unwrap_or_else(|| "/dev/shm".into())
}

fn take_identity(options: &Serve) -> anyhow::Result<(Access, Option<Pod>)> {
    let key = process::take_variable("SANDBOX_API_KEY").or(process::take_variable("AIO_API_KEY"));
    if let Some(uid) = process::take_variable(pod::POD_UID_VARIABLE) {
        ensure!(!options.no_auth, "--no-auth cannot be used in a Sandbox's pod");
        return Ok((Access::locked(), Some(Pod::from_environment(uid)?)));
    }
    let jwt_key = std::env::var("JWT_PUBLIC_KEY").ok().filter(|text| !text.trim().is_empty());
    let access = match (key, jwt_key) {
        (None, None) if options.no_auth => Access::open(),
        (None, None) => {
            let key = secrets::generate_key();
            println!("SANDBOX_API_KEY={key}");
            Access::standalone(Some(key), None)?
        }
        (key, jwt_key) => {
            ensure!(!options.no_auth, "--no-auth contradicts SANDBOX_API_KEY, AIO_API_KEY or JWT_PUBLIC_KEY");
            Access::standalone(key, jwt_key.as_deref())?
        }
    };
    Ok((access, None))
}

/// Commands do not inherit the credentials with which the agent exports.
fn take_trace_settings() -> anyhow::Result<Option<Settings>> {
    let settings = Settings::from_env()?;
    if settings.is_some() {
        for name in HEADER_VARIABLES {
            process::take_variable(name);
        }
    }
    Ok(settings)
}

fn start_logging(level: LevelFilter) {
    // Libraries log what passes through them, secrets and file content included.
    let ours = Targets::new().with_target("sandyard", level);
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false);
    tracing_subscriber::registry()
        .with(lines.with_writer(std::io::stderr).log_internal_errors(false))
        .with(ours)
        .init();
}

async fn serve(
    capabilities: Capabilities,
    context: Context,
    Inherited { access, api, pod, is_container, started }: Inherited,
) -> anyhow::Result<()> {
    let [stop, terminate, interrupt, hangup] =
        [process::STOP.as_raw(), libc::SIGTERM, libc::SIGINT, libc::SIGHUP].map(SignalKind::from_raw).map(signal);
    let (mut stop, mut terminate, mut interrupt, mut hangup) = (stop?, terminate?, interrupt?, hangup?);
    let tls = pod.is_some().then(tls::Server::random);
    let api = Listener::new(api, MAX_API_CONNECTIONS, tls.clone())?;
    let address = api.address()?;
    let (mut own_ports, mut control) = (vec![address.port()], None);
    let has_kept_binding = if let Some((pod, socket)) = pod {
        own_ports.push(pod::CONTROL_PORT);
        let bindings = Bindings::new(pod, context.clone(), access.clone());
        control = Some((bindings, Listener::new(socket, MAX_CONTROL_CONNECTIONS, tls)?));
        context.is_bound()
    } else {
        context.set_tenant_env(TenantEnv::new());
        context.resolve_user(None)?;
        false
    };
    context.set_start(match process::restart_cause() {
        Some(_) if context.is_bound() => Start::Server,
        None if has_kept_binding => Start::Container,
        _ => Start::Pod,
    });
    if context.has_restarted() {
        tracing::warn!(cause = process::restart_cause().unwrap_or("the container restarted"), "restarted");
    }

    let (catalog, progress) = (routes::catalog(&context, capabilities, &own_ports), SharedProgress::default());
    let gate = Arc::new(Gate::new(context.clone(), access, progress.clone()));
    let router = Arc::new(Router::new(&catalog, gate.clone(), &own_ports));
    tokio::spawn(startup::start(catalog.clone(), gate.clone(), progress.clone(), started));
    if let Some((bindings, listener)) = control {
        let control = Arc::new(Control::new(bindings, catalog.clone(), progress.clone()));
        tokio::spawn(listener.serve(OverflowPolicy::CloseOldest, catalog.connection_interceptor, move |request| {
            control.clone().answer(request)
        }));
    }
    tokio::spawn(process::release_memory_when_idle(context.clone()));
    tokio::spawn(api.serve(OverflowPolicy::RefuseNew, catalog.connection_interceptor, move |request| {
        router.clone().answer(request)
    }));
    tracing::info!(%address, version = sandyard_core::VERSION, "listening");

    // In a container these reach the server only from a `kill` that was meant for the user's own processes.
    tokio::select! {
        _ = stop.recv() => {}
        _ = terminate.recv(), if !is_container => {}
        _ = interrupt.recv(), if !is_container => {}
        _ = hangup.recv(), if !is_container => {}
    }
    tracing::info!("stopping");
    shutdown::shut_down(&catalog, &gate, &progress).await;
    Ok(())
}
