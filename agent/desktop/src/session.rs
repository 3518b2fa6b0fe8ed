//! The programs that make up the desktop: the X server, the accessibility bus, the window manager and the panel.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::Context;
use sandyard_core::helper::{Helper, HelperError, Launch, Ready, Status};
use tokio::net::UnixStream;

use crate::accessibility;
use crate::error::{Error, Result};
use crate::settings::{self, SOCKET_DIRECTORY};
use crate::x11::clipboard::MAX_CLIPBOARD_BYTES;
use crate::x11::screen::{DOTS_PER_INCH, Size};
use crate::x11::{self, CALL_TIMEOUT, Client};

const SERVER_NAMES: [&str; 2] = ["Xvnc", "Xtigervnc"];
const WINDOW_MANAGER: &str = "openbox";
const PANEL: &str = "tint2";
const PANEL_START_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Session {
    context: Context,
    server: Helper,
    bus: Helper,
    window_manager: Helper,
    panel: Helper,
    /// A size set through the API, which outlasts a crash of the server.
    chosen_size: Arc<Mutex<Option<Size>>>,
}

impl Session {
    pub fn new(context: &Context) -> Self {
        let chosen_size = Arc::<Mutex<Option<Size>>>::default();
        let server = Helper::new("the X server", context, {
            let chosen_size = chosen_size.clone();
            move |context| plan_server(context, *chosen_size.lock())
        });
        let bus =
            Helper::new(
                "the accessibility bus",
                context,
                |context| async move { Ok(accessibility::plan_bus(&context)?) },
            );
        let window_manager = Helper::new("the window manager", context, {
            let (server, bus) = (server.clone(), bus.clone());
            move |context| plan_window_manager(context, server.clone(), bus.clone())
        });
        let panel = Helper::new("the panel", context, {
            let window_manager = window_manager.clone();
            move |context| plan_panel(context, window_manager.clone())
        });
        Self { context: context.clone(), server, bus, window_manager, panel, chosen_size }
    }

    /// The programs without which there is no desktop, and that the image lacks.
    pub fn missing(&self) -> Vec<&'static str> {
        let server = server_program(&self.context).is_none().then_some(SERVER_NAMES[0]);
        server.into_iter().chain(self.context.which(WINDOW_MANAGER).is_none().then_some(WINDOW_MANAGER)).collect()
    }

    pub fn check_installed(&self) -> Result<()> {
        self.missing().first().map_or(Ok(()), |&program| Err(Error::NotInstalled { feature: "the desktop", program }))
    }

    /// Starts what is not running, and returns the number of the server's run.
    pub async fn ensure(&self) -> Result<u64> {
        if !self.is_running() {
            self.check_installed()?;
        }
        let server = self.server.ensure().await?;
        self.window_manager.ensure().await?;
        // The desktop works without a panel, so one that failed is reported and not waited for again.
        if matches!(self.panel.status(), Status::Stopped | Status::Starting) && self.context.which(PANEL).is_some() {
            let _ = self.panel.ensure().await;
        }
        Ok(server.generation)
    }

    pub async fn ensure_bus(&self) -> Result<()> {
        self.bus.ensure().await?;
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.server.running().is_some()
    }

    /// Whether the last attempt to start the desktop failed.
    pub fn has_failed(&self) -> bool {
        [&self.server, &self.window_manager].iter().any(|helper| matches!(helper.status(), Status::Failed { .. }))
    }

    pub fn failures(&self) -> impl Iterator<Item = String> {
        let helpers = [&self.server, &self.window_manager, &self.panel, &self.bus];
        helpers.into_iter().filter_map(|helper| match helper.status() {
            Status::Failed { error, .. } => Some(error.to_string()),
            _ => None,
        })
    }

    /// The size that the server has when it starts.
    pub fn initial_size(&self) -> Size {
        self.chosen_size.lock().unwrap_or_else(|| settings::screen_size(&self.context).0)
    }

    pub fn keep_size(&self, size: Option<Size>) {
        *self.chosen_size.lock() = size;
    }

    /// Whether the desktop runs or is about to.
    pub fn is_wanted(&self) -> bool {
        matches!(self.server.status(), Status::Starting | Status::Running(_))
    }

    /// The next use starts it again, with the variables of that time.
    pub async fn stop_panel(&self) {
        self.panel.stop().await;
    }

    pub async fn stop(&self) {
        for helper in [&self.panel, &self.window_manager, &self.bus, &self.server] {
            helper.stop().await;
        }
    }
}

pub fn vnc_socket(context: &Context) -> Result<PathBuf> {
    runtime_file(context, "vnc.sock")
}

pub fn runtime_file(context: &Context, name: &str) -> Result<PathBuf> {
    Ok(context.runtime_dir("desktop").map_err(Error::io("make the desktop's runtime directory"))?.join(name))
}

fn server_program(context: &Context) -> Option<PathBuf> {
    SERVER_NAMES.iter().find_map(|name| context.which(name))
}

async fn plan_server(context: Context, chosen_size: Option<Size>) -> Result<Launch, HelperError> {
    let (number, socket) = (settings::display_number(&context)?, settings::display_socket(&context)?);
    if UnixStream::connect(&socket).await.is_ok() {
        let message = format!("another X server has the display :{number}");
        return Err(HelperError::unavailable(message, "Stop that server, or set DISPLAY to a free display."));
    }
    let vnc = vnc_socket(&context)?;
    for stale in [&socket, &vnc, Path::new(&format!("/tmp/.X{number}-lock"))] {
        let _ = fs::remove_file(stale);
    }
    // The server makes this directory only when it runs as root.
    if fs::create_dir(SOCKET_DIRECTORY).is_ok() {
        let _ = fs::set_permissions(SOCKET_DIRECTORY, fs::Permissions::from_mode(0o1777));
    }

    let size = chosen_size.unwrap_or_else(|| settings::screen_size(&context).0);
    let mut command = context.command(server_program(&context).unwrap_or_else(|| SERVER_NAMES[0].into()));
    command
        .args([format!(":{number}"), "-geometry".into(), size.to_string(), "-dpi".into(), DOTS_PER_INCH.to_string()])
        .args(["-depth", "24", "-noreset", "-nolisten", "tcp", "-desktop", "Sandbox", "-s", "0"])
        // Viewers come only through the agent, which has checked their credentials.
        .args(["-rfbport", "-1", "-SecurityTypes", "None", "-AlwaysShared", "-UseBlacklist=0", "-rfbunixpath"])
        .arg(&vnc)
        // Merely selecting text must not send it to viewers.
        .args(["-SendPrimary=0".into(), format!("-MaxCutText={MAX_CLIPBOARD_BYTES}")]);
    Ok(Launch::new(command, ready_when(socket, |_| Ok(true))))
}

async fn plan_window_manager(context: Context, server: Helper, bus: Helper) -> Result<Launch, HelperError> {
    server.ensure().await?;
    let mut bus_address = None;
    if accessibility::missing(&context).is_none() && bus.ensure().await.is_ok() {
        bus_address = Some(accessibility::bus_address(&context)?);
    }
    let socket = settings::display_socket(&context)?;
    x11::with_connection(socket.clone(), CALL_TIMEOUT, move |client| client.prepare_root(bus_address.as_deref()))
        .await?;
    let mut command = context.command(WINDOW_MANAGER);
    command.arg("--sm-disable");
    Ok(Launch::new(command, ready_when(socket, Client::wait_for_window_manager)))
}

async fn plan_panel(context: Context, window_manager: Helper) -> Result<Launch, HelperError> {
    window_manager.ensure().await?;
    let ready = ready_when(settings::display_socket(&context)?, Client::has_panel);
    Ok(Launch::new(context.command(PANEL), ready).timeout(PANEL_START_TIMEOUT))
}

fn ready_when(socket: PathBuf, holds: fn(&Client) -> Result<bool>) -> Ready {
    Ready::probe(move || {
        let answer = x11::with_connection(socket.clone(), CALL_TIMEOUT, holds);
        async { answer.await.unwrap_or(false) }
    })
}
