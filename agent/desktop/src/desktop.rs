//! The sandbox's one desktop, which starts on first use.

use std::sync::Arc;
use std::time::Duration;

use sandyard_core::Context;
use tokio::net::UnixStream;

use crate::applications::Providers;
use crate::error::{Error, Result};
use crate::input::Devices;
use crate::recording::Recorder;
use crate::session::{self, Session};
use crate::settings;
use crate::x11::capture::{ImageFormat, Screenshot};
use crate::x11::screen::Size;
use crate::x11::{self, CALL_TIMEOUT, Client};

const MAX_CAPTURES: usize = 2;
/// About three frames.
const DRAWING_TIME: Duration = Duration::from_millis(50);

pub struct Desktop {
    pub(crate) context: Context,
    pub(crate) session: Session,
    pub(crate) devices: Devices,
    pub(crate) recorder: Recorder,
    pub(crate) providers: Providers,
    /// A screenshot holds the whole screen in memory, so few are taken at once.
    captures: tokio::sync::Semaphore,
}

impl Desktop {
    pub fn of(context: &Context) -> Arc<Self> {
        context.shared(|| Self {
            context: context.clone(),
            session: Session::new(context),
            devices: Devices::default(),
            recorder: Recorder::default(),
            providers: Providers::default(),
            captures: tokio::sync::Semaphore::new(MAX_CAPTURES),
        })
    }

    pub fn is_installed(&self) -> bool {
        self.session.missing().is_empty()
    }

    /// Returns the screen's size once applications can open windows on it.
    pub async fn start(&self) -> Result<Size> {
        self.with_client(Client::screen_size).await
    }

    /// The screen's size, or the one that it will have. Starts nothing.
    pub async fn screen_size(&self) -> Size {
        if self.session.is_running()
            && let Ok(socket) = settings::display_socket(&self.context)
            && let Ok(size) = x11::with_connection(socket, CALL_TIMEOUT, Client::screen_size).await
        {
            return size;
        }
        self.session.initial_size()
    }

    pub(crate) async fn resize(&self, size: Size) -> Result<()> {
        size.check_as_screen()?;
        if self.recorder.is_recording() && self.screen_size().await != size {
            return Err(Error::Conflict("the screen cannot be resized while it is being recorded".into()));
        }
        self.with_client(move |client| client.resize_screen(size)).await?;
        self.session.keep_size(Some(size));
        Ok(())
    }

    pub(crate) async fn screenshot(&self, format: ImageFormat) -> Result<Screenshot> {
        let _turn = self.captures.acquire().await;
        self.with_client(move |client| client.screenshot(format)).await
    }

    /// A PNG, once the focused application has read the input sent so far and has had a moment to draw.
    pub(crate) async fn screenshot_when_drawn(&self) -> Result<Screenshot> {
        self.with_client(|client| client.wait_for_window_manager().and_then(|_| client.wait_for_active_window()))
            .await?;
        tokio::time::sleep(DRAWING_TIME).await;
        self.screenshot(ImageFormat::Png).await
    }

    /// The clipboard's text, or `None` if it is empty or holds something else.
    pub async fn clipboard(&self) -> Result<Option<String>> {
        self.with_client(Client::clipboard).await
    }

    pub async fn browser_has_focus(&self) -> Result<bool> {
        self.with_client(Client::browser_has_focus).await
    }

    /// Closes the file pickers that a process has open, and returns how many there were.
    pub async fn close_file_pickers(&self, process_id: u32) -> Result<usize> {
        self.with_client(move |client| client.close_file_pickers(process_id)).await
    }

    /// A connection on which the X server speaks RFB.
    pub(crate) async fn connect_viewer(&self) -> Result<UnixStream> {
        self.session.ensure().await?;
        UnixStream::connect(session::vnc_socket(&self.context)?).await.map_err(Error::display)
    }

    /// What is wrong with the settings or the programs, for people to read.
    pub(crate) fn warnings(&self) -> Vec<String> {
        settings::screen_size(&self.context).1.into_iter().chain(self.session.failures()).collect()
    }

    pub(crate) async fn with_client<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_client_for(Duration::ZERO, act).await
    }

    /// For an operation that spends `pauses` in waits of its own.
    pub(crate) async fn with_client_for<T: Send + 'static>(
        &self,
        pauses: Duration,
        act: impl FnOnce(&Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.session.ensure().await?;
        x11::with_connection(settings::display_socket(&self.context)?, CALL_TIMEOUT + pauses, act).await
    }
}
