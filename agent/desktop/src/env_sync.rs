//! Keeps a running desktop in step with the tenant's variables, which in a warm pod come after it has started.

use std::sync::Arc;

use sandyard_core::TenantEnv;
use tokio::sync::watch;

use crate::error::Result;
use crate::{Desktop, Size, settings};

#[derive(Clone)]
pub struct EnvSync {
    desktop: Arc<Desktop>,
    changes: watch::Receiver<Arc<TenantEnv>>,
    display: String,
    size: Size,
}

impl EnvSync {
    /// Create it before the desktop can start.
    pub fn new(desktop: Arc<Desktop>) -> Self {
        let context = &desktop.context;
        let (changes, display, size) =
            (context.watch_tenant_env(), context.display(), settings::screen_size(context).0);
        Self { desktop, changes, display, size }
    }

    /// Returns once the screen is as the tenant asked, so that no call sees another size. Later changes follow.
    pub async fn start(mut self) {
        if self.changes.borrow_and_update().has_changed() {
            self.catch_up().await;
        }
        tokio::spawn(async move {
            while self.changes.changed().await.is_ok() {
                self.catch_up().await;
            }
        });
    }

    async fn catch_up(&mut self) {
        if let Err(error) = self.apply().await {
            tracing::warn!(%error, "the desktop could not follow the sandbox's variables");
        }
    }

    async fn apply(&mut self) -> Result<()> {
        let desktop = self.desktop.clone();
        let (display, size) = (desktop.context.display(), settings::screen_size(&desktop.context).0);
        let display_changed = std::mem::replace(&mut self.display, display) != self.display;
        let size_changed = std::mem::replace(&mut self.size, size) != size;
        if size_changed {
            desktop.session.keep_size(None);
        }
        if !desktop.session.is_wanted() {
            return Ok(());
        }
        if display_changed {
            desktop.session.stop().await;
        } else {
            if size_changed {
                desktop.with_client(move |client| client.resize_screen(size)).await?;
            }
            // Its clock shows the time zone, and what it launches inherits its variables.
            desktop.session.stop_panel().await;
        }
        // A failure is logged by the supervisor, and told to the next caller.
        tokio::spawn(async move { desktop.session.ensure().await });
        Ok(())
    }
}
