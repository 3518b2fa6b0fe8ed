//! The X11 desktop: its screen, input, windows, applications, recordings and accessibility tree.
//!
//! [`Desktop`] is the capability, `x11` speaks to the X server for it, and `api` puts it on REST, MCP and VNC.

mod accessibility;
mod api;
mod applications;
mod desktop;
mod error;
mod follower;
mod input;
mod recording;
mod session;
mod settings;
mod x11;

pub use api::register;
pub use applications::{DesktopEntry, NO_NEW_WINDOW};
pub use desktop::Desktop;
pub use error::Error;
pub use x11::keys;
pub use x11::screen::Size;
