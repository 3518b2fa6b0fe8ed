//! The sandbox's one Chromium: starting it, staying connected to it, and restarting it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::Context;
use sandyard_core::helper::{Helper, HelperError, Running, Status};
use sandyard_desktop::{Desktop, NO_NEW_WINDOW};
use serde_json::json;
use tokio::time::Instant;

use crate::dialogs::Dialogs;
use crate::downloads::Downloads;
use crate::launch::{self, Overrides, Settings};
use crate::origins::Origins;
use crate::recording::Recorder;
use crate::requests::Requests;
use crate::rules::Rules;
use crate::session::Session;
use crate::shared::Shared;
use crate::tab::Tab;
use crate::{Error, Result};

/// How long Chromium may take to save its cookies and end.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct LaunchState {
    overrides: Overrides,
    restore_tabs: bool,
    started_with: Option<Settings>,
}

pub struct Browser {
    pub(crate) context: Context,
    pub(crate) desktop: Arc<Desktop>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) recorder: Recorder,
    helper: Helper,
    plan: Arc<Mutex<LaunchState>>,
    /// Held while connecting and while restarting, so that calls wait for the new run.
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
    following: Once,
}

impl Browser {
    pub fn new(context: &Context) -> Self {
        let plan = Arc::<Mutex<LaunchState>>::default();
        let next = plan.clone();
        let helper = Helper::new("Chromium", context, move |context| {
            let plan = next.clone();
            async move {
                launch::command(&context)?;
                Desktop::of(&context).start().await?;
                let mut plan = plan.lock();
                let settings = Settings::read(&context, &plan.overrides);
                let restore = std::mem::take(&mut plan.restore_tabs);
                plan.started_with.insert(settings).launch(&context, restore)
            }
        });
        let shared = Shared {
            rules: Mutex::default(),
            requests: Requests::default(),
            dialogs: Dialogs::default(),
            downloads: Downloads::new(launch::downloads(context)),
            origins: Origins::default(),
            desktop: Desktop::of(context),
            profile: launch::profile::folder(context),
            tab_closed_at: Mutex::new(Instant::now()),
            process_id: AtomicU32::new(0),
            allows_file_pickers: AtomicBool::new(true),
            viewers: AtomicUsize::new(0),
        };
        Self {
            context: context.clone(),
            desktop: Desktop::of(context),
            shared: Arc::new(shared),
            recorder: Recorder::default(),
            helper,
            plan,
            session: tokio::sync::Mutex::default(),
            following: Once::new(),
        }
    }

    pub fn is_installed(&self) -> bool {
        launch::executable(&self.context).is_some() && self.desktop.is_installed()
    }

    pub fn status(&self) -> Status {
        self.helper.status()
    }

    pub fn path(&self, given: &str) -> Result<PathBuf> {
        if given.trim().is_empty() {
            Err(Error::invalid("the path is empty"))
        } else {
            Ok(self.context.absolute(given))
        }
    }

    pub fn paths(&self, given: &[String]) -> Result<Vec<PathBuf>> {
        given.iter().map(|path| self.path(path)).collect()
    }

    /// Starts Chromium if needed.
    pub async fn session(self: &Arc<Self>) -> Result<Arc<Session>> {
        self.following.call_once(|| drop(tokio::spawn(self.clone().follow())));
        let mut slot = self.session.lock().await;
        if let Some(session) = slot.as_ref().filter(|session| !session.channel.is_closed()) {
            return Ok(session.clone());
        }
        let running = self.helper.ensure().await?;
        let session = match self.connect(&running).await {
            // Chromium closes its sockets some time before its process ends.
            Err(Error::Disconnected(_)) => {
                if tokio::time::timeout(CLOSE_TIMEOUT, running.ended()).await.is_err() {
                    self.helper.stop().await;
                }
                self.connect(&self.helper.ensure().await?).await?
            }
            connected => connected?,
        };
        Ok(slot.insert(session).clone())
    }

    /// The tab with this id, or else the active one.
    pub async fn tab(self: &Arc<Self>, id: Option<&str>) -> Result<Arc<Tab>> {
        let session = self.session().await?;
        match id {
            Some(id) => session.tab(id),
            None => session.active_tab().await,
        }
    }

    async fn connect(&self, running: &Running) -> Result<Arc<Session>> {
        let Some(endpoint) = launch::endpoint(&running.ready_line) else {
            self.helper.stop().await;
            let port = launch::port(&self.context);
            let cause = format!("port {port} is taken; free it or set BROWSER_REMOTE_DEBUGGING_PORT");
            return Err(HelperError::cannot_start("Chromium", cause).into());
        };
        self.shared.downloads.fail_unfinished();
        let allows_file_pickers = self.plan.lock().started_with.as_ref().is_none_or(Settings::allows_file_pickers);
        self.shared.allows_file_pickers.store(allows_file_pickers, Ordering::Relaxed);
        let is_new_run = self.shared.process_id.swap(running.pid, Ordering::Relaxed) != running.pid;
        Session::connect(endpoint, self.shared.clone(), is_new_run).await
    }

    /// Reconnects after a crash, since rules and dialogs cannot wait for the next call.
    async fn follow(self: Arc<Self>) {
        let mut status = self.helper.watch();
        while status.changed().await.is_ok() {
            if let Err(error) = self.reconnect().await {
                tracing::debug!(%error, "cannot reconnect to the browser");
            }
        }
    }

    async fn reconnect(&self) -> Result<()> {
        let mut slot = self.session.lock().await;
        if let Some(running) = self.helper.running()
            && slot.as_ref().is_none_or(|session| session.channel.is_closed())
        {
            *slot = Some(self.connect(&running).await?);
        }
        Ok(())
    }

    /// Restarts a browser that was started with other settings than today's, as one in a warm pod may have been.
    pub async fn apply_settings(&self) -> Result<()> {
        let is_outdated = || {
            let plan = self.plan.lock();
            let is_up = matches!(self.helper.status(), Status::Starting | Status::Running(_));
            is_up
                && plan.started_with.as_ref().is_some_and(|old| *old != Settings::read(&self.context, &plan.overrides))
        };
        if !is_outdated() {
            return Ok(());
        }
        let mut slot = self.session.lock().await;
        if is_outdated() {
            let was_used = slot.as_ref().is_some_and(|session| session.has_visited_pages());
            self.end(slot.take()).await;
            self.plan.lock().restore_tabs = was_used;
            *slot = Some(self.connect(&self.helper.ensure().await?).await?);
        }
        Ok(())
    }

    /// Starts Chromium again, with no routes or extra headers. Its profile stays.
    pub async fn restart(self: &Arc<Self>, change: impl FnOnce(&mut Overrides)) -> Result<()> {
        launch::command(&self.context)?;
        {
            let mut plan = self.plan.lock();
            let mut overrides = plan.overrides.clone();
            change(&mut overrides);
            Settings::read(&self.context, &overrides)
                .write_policies()
                .map_err(|error| Error::invalid(format!("this image does not let the agent set policies: {error}")))?;
            plan.overrides = overrides;
        }
        self.close().await;
        *self.shared.rules.lock() = Rules::default();
        self.session().await.map(drop)
    }

    /// Replaces our connection, with no routes or extra headers. Chromium and its tabs stay.
    pub async fn reattach(self: &Arc<Self>) -> Result<()> {
        if let Some(session) = self.session.lock().await.take() {
            session.channel.close();
        }
        *self.shared.rules.lock() = Rules::default();
        self.session().await.map(drop)
    }

    /// Ends Chromium until its next use.
    pub async fn close(&self) {
        let mut slot = self.session.lock().await;
        self.end(slot.take()).await;
    }

    async fn end(&self, session: Option<Arc<Session>>) {
        if let Some((session, running)) = session.zip(self.helper.running()) {
            // On a signal Chromium loses the cookies of its last half minute.
            session.channel.send_and_forget("Browser.close", json!({}));
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, running.ended()).await;
        }
        self.helper.stop().await;
    }

    /// What the desktop's launcher does: opens a window, or the addresses given, in the shared browser.
    pub async fn open(self: &Arc<Self>, arguments: Vec<String>) -> Result<()> {
        let was_running = self.helper.running().is_some();
        let session = self.session().await?;
        let had_tabs = was_running && !session.tabs().is_empty();
        session.active_tab().await?;
        if arguments == [NO_NEW_WINDOW] || (arguments.is_empty() && !had_tabs) {
            return Ok(());
        }
        let opened = launch::command(&self.context)?.arg("--no-sandbox").args(arguments).output(OPEN_TIMEOUT).await;
        match opened {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(HelperError::cannot_start("Chromium", String::from_utf8_lossy(&output.stderr)).into()),
            Err(error) => Err(HelperError::cannot_start("Chromium", error).into()),
        }
    }
}
