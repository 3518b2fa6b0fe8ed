//! The desktop's routes, tools and pages.

mod accessibility;
mod action;
mod browser;
mod computer;
mod launcher;
mod recording;
mod tools;
mod vnc;

use std::sync::Arc;

use axum::http::StatusCode;
use sandyard_core::{ApiError, ErrorCode, Registry};

use crate::env_sync::EnvSync;
use crate::error::INSTALL_HINT;
use crate::{Desktop, Error};

type Shared = Arc<Desktop>;

pub fn register(registry: &mut Registry) {
    let desktop = Desktop::of(registry.context());
    vnc::register(registry, &desktop);
    computer::register(registry, &desktop);
    accessibility::register(registry, &desktop);
    recording::register(registry, &desktop);
    browser::register(registry, &desktop);
    tools::register(registry, &desktop);

    registry.prestart("desktop", with(&desktop, |desktop| async move { desktop.start().await }));
    registry.on_shutdown(with(&desktop, |desktop| async move { drop(desktop.recorder.stop().await) }));
    let follower = EnvSync::new(desktop.clone());
    registry.on_setup(move || follower.clone().start());
    // Before the binding, so that a sandbox which changes nothing has nothing to save.
    if std::os::unix::process::parent_id() == 1 {
        launcher::listen(desktop.clone());
    }
    registry.on_setup(with(&desktop, |desktop| async move { launcher::listen(desktop) }));
}

/// A hook that is given the desktop.
fn with<F>(desktop: &Shared, hook: impl Fn(Shared) -> F + 'static) -> impl Fn() -> F + 'static {
    let desktop = desktop.clone();
    move || hook(desktop.clone())
}

/// Whether to list a tool.
fn installed(desktop: &Shared) -> impl Fn() -> bool + 'static {
    with(desktop, |desktop| desktop.is_installed())
}

const RETRY_HINT: &str = "Try again. GET /v2/computer/info tells the state of the desktop.";

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::Helper(error) => error.into(),
            Error::NotInstalled { .. } => Self::unsupported(error, INSTALL_HINT),
            Error::Unavailable(_) | Error::Display(_) => Self::unavailable(error, RETRY_HINT),
            Error::TimedOut { .. } => Self::unavailable(error, RETRY_HINT).code(ErrorCode::Timeout),
            Error::OffScreen { .. } | Error::UnknownKey(_) | Error::Invalid(_) => Self::bad_request(error),
            Error::UnknownWindow(_) | Error::UnknownApplication { .. } | Error::UnknownNode(_) => {
                Self::not_found(error)
            }
            Error::Conflict(_) => Self::conflict(error),
            Error::Io { ref source, .. } => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, &error).code(ErrorCode::of_io(source))
            }
        }
    }
}
