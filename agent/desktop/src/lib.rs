//! The sandbox's X11 desktop: its screen, input, windows, applications, recordings and accessibility tree.
//!
//! [`Desktop`] is the service, and starts on first use. `session` supervises the X server and the window manager, `x11`
//! is the client of that server, and `input` lets one caller at a time use the mouse and keyboard. `viewer` and `rfb`
//! relay VNC. `api` adapts the service to REST, MCP and the VNC page.

mod accessibility;
mod api;
mod applications;
mod desktop;
mod env_sync;
mod error;
mod input;
mod recording;
pub mod rfb;
mod session;
mod settings;
mod viewer;
mod x11;

pub use api::register;
pub use applications::{DesktopEntry, NO_NEW_WINDOW, PageWait};
pub use desktop::Desktop;
pub use error::Error;
pub use x11::keys;
pub use x11::screen::Size;
