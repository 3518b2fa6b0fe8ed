//! Application windows: listing them, and asking the window manager to change them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use x11rb::protocol::Event;
use x11rb::protocol::xproto::{
    self, Atom, AtomEnum, ChangeWindowAttributesAux, ClientMessageEvent, ConfigureWindowAux, ConnectionExt, EventMask,
};
use x11rb::{CURRENT_TIME, NONE};

use super::screen::Size;
use super::{Client, SYNC_TIMEOUT, decode};
use crate::error::{Error, Result};

const MAX_LISTED_WINDOWS: usize = 200;
const MAX_WINDOW_SIDE: u32 = 8192;

/// Marks a request as the user's own, which the window manager does not second-guess.
const FROM_PAGER: u32 = 2;
const ICONIC_STATE: u32 = 3;
const REMOVE_STATE: u32 = 0;
const ADD_STATE: u32 = 1;
const FILE_PICKER_ROLE: &[u8] = b"GtkFileChooserDialog";
/// Parts of the class names of terminal programs.
const TERMINAL_CLASSES: [&str; 7] = ["term", "rxvt", "konsole", "kitty", "alacritty", "tilix", "st-256color"];
const BROWSER_CLASSES: [&str; 2] = ["chromium", "chrome"];

#[derive(Clone, Debug)]
pub struct Window {
    pub id: u32,
    pub title: String,
    pub class: String,
    pub minimized: bool,
    pub process_id: Option<u32>,
    /// Without the frame.
    pub bounds: Bounds,
}

/// A rectangle of the screen.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "ScreenBounds")]
pub struct Bounds {
    pub x: i32,
    pub y: i32,
    pub width: i32,
    pub height: i32,
}

#[derive(Clone, Copy, Debug)]
pub enum WindowChange {
    /// Restores, raises and focuses.
    Activate,
    Minimize,
    Maximize,
    Resize(Size),
}

impl Client {
    /// The applications' windows, oldest first.
    pub fn windows(&self) -> Result<Vec<Window>> {
        let managed = self.managed_windows()?;
        managed.into_iter().filter_map(|id| self.describe(id).transpose()).take(MAX_LISTED_WINDOWS).collect()
    }

    pub fn active_window(&self) -> Result<Option<Window>> {
        self.active_window_id()?.map_or(Ok(None), |id| self.describe(id))
    }

    pub fn has_panel(&self) -> Result<bool> {
        let atoms = self.atoms()?;
        for id in self.managed_windows()? {
            if self.property_words(id, atoms._NET_WM_WINDOW_TYPE)?.contains(&atoms._NET_WM_WINDOW_TYPE_DOCK) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether keys go to a terminal, where Shift+Insert does not paste the clipboard.
    pub fn terminal_has_focus(&self) -> Result<bool> {
        self.has_focus(&TERMINAL_CLASSES)
    }

    pub fn browser_has_focus(&self) -> Result<bool> {
        self.has_focus(&BROWSER_CLASSES)
    }

    fn has_focus(&self, classes: &[&str]) -> Result<bool> {
        // Twice, since the manager publishes the active window only when it hears that the focus has moved.
        self.wait_for_window_manager()?;
        self.wait_for_window_manager()?;
        let class = self.active_window()?.map(|window| window.class.to_lowercase()).unwrap_or_default();
        Ok(classes.iter().any(|part| class.contains(part)))
    }

    /// Changes the window whose id is given in decimal or as `0x…`, and returns once that is done.
    pub fn change_window(&self, id: &str, change: WindowChange) -> Result<()> {
        let managed = self.managed_windows()?;
        let number = id.trim().strip_prefix("0x").map_or_else(|| id.trim().parse(), |hex| u32::from_str_radix(hex, 16));
        let window = number.ok().filter(|id| managed.contains(id)).ok_or_else(|| Error::UnknownWindow(id.into()))?;

        let atoms = self.atoms()?;
        let maximized = [atoms._NET_WM_STATE_MAXIMIZED_HORZ, atoms._NET_WM_STATE_MAXIMIZED_VERT];
        let activate =
            || self.ask_window_manager(window, atoms._NET_ACTIVE_WINDOW, [FROM_PAGER, CURRENT_TIME, 0, 0, 0]);
        let set_states = |how: u32, [first, second]: [Atom; 2]| {
            self.ask_window_manager(window, atoms._NET_WM_STATE, [how, first, second, FROM_PAGER, 0])
        };
        match change {
            WindowChange::Activate => activate()?,
            WindowChange::Minimize => {
                self.ask_window_manager(window, atoms.WM_CHANGE_STATE, [ICONIC_STATE, 0, 0, 0, 0])?
            }
            WindowChange::Maximize => {
                activate()?;
                set_states(ADD_STATE, maximized)?;
            }
            WindowChange::Resize(size) => {
                let width = Error::check_range("width", size.width, 1..=MAX_WINDOW_SIDE)?;
                let height = Error::check_range("height", size.height, 1..=MAX_WINDOW_SIDE)?;
                set_states(REMOVE_STATE, [atoms._NET_WM_STATE_FULLSCREEN, NONE])?;
                set_states(REMOVE_STATE, maximized)?;
                self.connection.configure_window(window, &ConfigureWindowAux::new().width(width).height(height))?;
            }
        }
        // Twice, since the manager publishes the active window only when it hears that the focus has moved.
        if self.wait_for_window_manager()? && self.wait_for_window_manager()? {
            return Ok(());
        }
        Err(Error::TimedOut { who: "the window manager", limit: SYNC_TIMEOUT })
    }

    /// Closes the file pickers of a process, and returns their number once the focus has left them.
    pub fn close_file_pickers(&self, process_id: u32) -> Result<usize> {
        let atoms = self.atoms()?;
        let listen = ChangeWindowAttributesAux::new().event_mask(EventMask::PROPERTY_CHANGE);
        self.connection.change_window_attributes(self.root, &listen)?;
        let mut pickers = Vec::new();
        for id in self.managed_windows()? {
            if self.property_words(id, atoms._NET_WM_PID)? == [process_id]
                && self.property_bytes(id, atoms.WM_WINDOW_ROLE)? == FILE_PICKER_ROLE
            {
                self.ask_window_manager(id, atoms._NET_CLOSE_WINDOW, [CURRENT_TIME, FROM_PAGER, 0, 0, 0])?;
                pickers.push(id);
            }
        }
        while self.managed_windows()?.iter().any(|id| pickers.contains(id)) {
            let changed = self.wait_for(SYNC_TIMEOUT, |event| {
                matches!(event, Event::PropertyNotify(change) if change.atom == atoms._NET_CLIENT_LIST).then_some(())
            })?;
            changed.ok_or(Error::TimedOut { who: "the file picker", limit: SYNC_TIMEOUT })?;
        }
        self.wait_for_window_manager()?;
        self.wait_for_window_manager()?;
        Ok(pickers.len())
    }

    /// Returns once the focused application has read the input sent so far, or `false` if it does not say.
    pub fn wait_for_active_window(&self) -> Result<bool> {
        let (protocols, ping) = (self.atoms()?.WM_PROTOCOLS, self.atoms()?._NET_WM_PING);
        let Some(window) = self.active_window_id()? else { return Ok(false) };
        if !self.property_words(window, protocols)?.contains(&ping) {
            return Ok(false);
        }
        let listen = ChangeWindowAttributesAux::new().event_mask(EventMask::SUBSTRUCTURE_NOTIFY);
        self.connection.change_window_attributes(self.root, &listen)?;
        let question = ClientMessageEvent::new(32, window, protocols, [ping, CURRENT_TIME, window, 0, 0]);
        self.connection.send_event(false, window, EventMask::NO_EVENT, question)?;
        let answer = self.wait_for(SYNC_TIMEOUT, |event| match event {
            Event::ClientMessage(answer) if answer.data.as_data32()[..2] == [ping, CURRENT_TIME] => Some(()),
            _ => None,
        })?;
        Ok(answer.is_some())
    }

    fn managed_windows(&self) -> Result<Vec<xproto::Window>> {
        self.property_words(self.root, self.atoms()?._NET_CLIENT_LIST)
    }

    fn active_window_id(&self) -> Result<Option<xproto::Window>> {
        Ok(self.property_words(self.root, self.atoms()?._NET_ACTIVE_WINDOW)?.first().copied().filter(|&id| id != NONE))
    }

    /// Gives `None` for a window that has gone, and for the panel.
    fn describe(&self, id: xproto::Window) -> Result<Option<Window>> {
        let atoms = self.atoms()?;
        let kinds = self.property_words(id, atoms._NET_WM_WINDOW_TYPE)?;
        if kinds.contains(&atoms._NET_WM_WINDOW_TYPE_DOCK) || kinds.contains(&atoms._NET_WM_WINDOW_TYPE_DESKTOP) {
            return Ok(None);
        }
        let size = self.connection.get_geometry(id)?.reply_unchecked()?;
        let corner = self.connection.translate_coordinates(id, self.root, 0, 0)?.reply_unchecked()?;
        let (Some(size), Some(corner)) = (size, corner) else { return Ok(None) };
        let mut title = self.property_bytes(id, atoms._NET_WM_NAME)?;
        if title.is_empty() {
            title = self.property_bytes(id, AtomEnum::WM_NAME)?;
        }
        let instance_and_class = decode(self.property_bytes(id, AtomEnum::WM_CLASS)?);
        Ok(Some(Window {
            id,
            title: decode(title),
            class: instance_and_class.split('\0').nth(1).unwrap_or_default().to_owned(),
            minimized: self.property_words(id, atoms._NET_WM_STATE)?.contains(&atoms._NET_WM_STATE_HIDDEN),
            process_id: self.property_words(id, atoms._NET_WM_PID)?.first().copied(),
            bounds: Bounds {
                x: corner.dst_x.into(),
                y: corner.dst_y.into(),
                width: size.width.into(),
                height: size.height.into(),
            },
        }))
    }
}
