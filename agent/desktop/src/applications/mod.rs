//! Starting applications: desktop entries, and the browser and editor that other capabilities own.

mod entry;

use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

pub use entry::DesktopEntry;
use futures::FutureExt;
use futures::future::BoxFuture;
use sandyard_core::ApiError;
use sandyard_core::proxy::Upstream;

use crate::Desktop;
use crate::error::{Error, Result};

/// As the browser's only argument: see that it runs, and open nothing.
pub const NO_NEW_WINDOW: &str = "--no-new-window";
/// An application that fails within this time is reported as not launched.
const EARLY_EXIT: Duration = Duration::from_millis(200);

type Provider<A, T> = OnceLock<Box<dyn Fn(A) -> BoxFuture<'static, Result<T, ApiError>> + Send + Sync>>;

/// What input waits for in the browser's front tab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageWait {
    /// A new page has been drawn once. Before that, it cannot scroll and its `autofocus` field has no focus.
    FirstFrame,
    /// The page has acted on all input, and so has any page that this input led to.
    Idle,
}

#[derive(Default)]
pub struct Providers {
    browser: Provider<Vec<String>, ()>,
    editor: Provider<(), Upstream>,
    page_wait: Provider<PageWait, ()>,
}

impl Desktop {
    /// Says how to open the browser with some arguments: URLs, absolute paths, `--app=URL` or [`NO_NEW_WINDOW`].
    pub fn provide_browser<F>(&self, open: impl Fn(Vec<String>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), ApiError>> + Send + 'static,
    {
        let _ = self.providers.browser.set(Box::new(move |arguments| open(arguments).boxed()));
    }

    /// Says how to start VS Code's server, and where it then listens.
    pub fn provide_editor<F>(&self, start: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Upstream, ApiError>> + Send + 'static,
    {
        let _ = self.providers.editor.set(Box::new(move |()| start().boxed()));
    }

    /// Says how to wait for the browser's page. The wait must have a limit, and must not start the browser.
    pub fn provide_page_wait<F>(&self, wait: impl Fn(PageWait) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), ApiError>> + Send + 'static,
    {
        let _ = self.providers.page_wait.set(Box::new(move |what| wait(what).boxed()));
    }

    pub(crate) async fn wait_for_page(&self, what: PageWait) {
        // Input is also the way out of a page that is broken.
        if let Some(wait) = self.providers.page_wait.get()
            && let Err(error) = wait(what).await
        {
            tracing::debug!(%error, "input goes to a page that may not be ready");
        }
    }

    pub(crate) async fn open_browser(&self, arguments: Vec<String>) -> Result<(), ApiError> {
        let missing = Error::NotInstalled { feature: "the browser", program: "Chromium" };
        self.providers.browser.get().ok_or(missing)?(arguments).await
    }

    pub(crate) async fn start_editor(&self) -> Result<Upstream, ApiError> {
        let missing = Error::NotInstalled { feature: "VS Code", program: "code-server" };
        self.providers.editor.get().ok_or(missing)?(()).await
    }

    /// Starts the desktop entry with this id, name or keyword, and does not wait for its window.
    pub(crate) async fn launch(&self, name: &str) -> Result<()> {
        self.session.ensure().await?;
        let entry = entry::find(&self.context, name)?;
        let words = entry.command_line()?;
        let mut command = self.context.command(&words[0]);
        command.args(&words[1..]).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some(directory) = &entry.directory {
            command.current_dir(directory);
        }
        let mut child = command.spawn().map_err(Error::io(format!("start {}", words[0])))?;
        let exit = tokio::spawn(async move { child.wait().await });
        match tokio::time::timeout(EARLY_EXIT, exit).await {
            Ok(Ok(Ok(status))) if !status.success() => {
                Err(Error::Unavailable(format!("{} ended as soon as it started ({status})", words[0])))
            }
            _ => Ok(()),
        }
    }
}
