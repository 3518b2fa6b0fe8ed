//! The clipboard: reading it, owning it, watching it, and typing by pasting.
//!
//! X keeps no clipboard itself; the program that copied last hands the text to each reader. For text that we set,
//! that is a thread with a connection of its own, which ends when something else is copied.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use x11rb::connection::Connection;
use x11rb::protocol::Event;
use x11rb::protocol::xfixes::{ConnectionExt as _, SelectionEventMask};
use x11rb::protocol::xproto::{
    Atom, AtomEnum, ConnectionExt, EventMask, GetPropertyReply, PropMode, Property, SELECTION_NOTIFY_EVENT,
    SelectionNotifyEvent, SelectionRequestEvent, Window,
};
use x11rb::wrapper::ConnectionExt as _;
use x11rb::{CURRENT_TIME, NONE};
use xkeysym::Keysym;

use super::keyboard::BorrowedKeys;
use super::{Client, decode};
use crate::error::{Error, Result};

pub const MAX_CLIPBOARD_BYTES: usize = 1024 * 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the focused application gets to ask for text that is pasted.
const PASTE_TIMEOUT: Duration = Duration::from_secs(3);
/// Browsers read the clipboard several times for one paste. It is over after this long with no read.
const PASTE_QUIET: Duration = Duration::from_millis(100);
const MAX_PASTE_READS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClipboardChange {
    Copied,
    Emptied,
}

/// Whom a text on the clipboard is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Audience {
    Everyone,
    /// It is there to be pasted, and is no copy that viewers should get.
    Applications,
}

impl Client {
    /// The clipboard's text, or `None` if it is empty or holds something else.
    pub fn clipboard(&self) -> Result<Option<String>> {
        let window = self.hidden_window()?;
        for format in [self.atoms()?.UTF8_STRING, AtomEnum::STRING.into()] {
            let (clipboard, transfer) = (self.atoms()?.CLIPBOARD, self.atoms()?.SANDYARD_TRANSFER);
            self.connection.convert_selection(window, clipboard, format, transfer, CURRENT_TIME)?;
            let delivered = self.wait_for_owner(|event| match event {
                Event::SelectionNotify(answer) if answer.requestor == window => Some(answer.property != NONE),
                _ => None,
            })?;
            if delivered {
                return self.receive(window).map(decode).map(Some);
            }
        }
        Ok(None)
    }

    pub fn set_clipboard(&self, text: String) -> Result<()> {
        self.own(self.atoms()?.CLIPBOARD, text, Audience::Everyone).map(drop)
    }

    /// Takes the text that a viewer is about to paste. In a terminal, Shift+Insert pastes the primary selection.
    pub fn set_clipboard_for_paste(&self, text: String) -> Result<()> {
        self.own(AtomEnum::PRIMARY.into(), text.clone(), Audience::Applications)?;
        self.own(self.atoms()?.CLIPBOARD, text, Audience::Applications).map(drop)
    }

    /// Reports each change, until the connection is closed. What viewers paste and what `paste` does are left out.
    pub fn watch_clipboard(&self, report: impl Fn(ClipboardChange)) -> Result<()> {
        self.connection.xfixes_query_version(2, 0)?.reply()?;
        let events = SelectionEventMask::SET_SELECTION_OWNER
            | SelectionEventMask::SELECTION_WINDOW_DESTROY
            | SelectionEventMask::SELECTION_CLIENT_CLOSE;
        self.connection.xfixes_select_selection_input(self.root, self.atoms()?.CLIPBOARD, events)?.check()?;
        loop {
            match self.connection.wait_for_event()? {
                Event::XfixesSelectionNotify(change) if change.owner == NONE => report(ClipboardChange::Emptied),
                Event::XfixesSelectionNotify(change) if self.is_applications(change.owner) => {
                    report(ClipboardChange::Copied);
                }
                _ => {}
            }
        }
    }

    /// The root and the VNC server's windows have the X server's own ids.
    fn is_applications(&self, window: Window) -> bool {
        window > self.connection.setup().resource_id_mask
    }

    /// Makes `text` a selection's. The receiver hears each time that an application reads it.
    fn own(&self, selection: Atom, text: String, audience: Audience) -> Result<Receiver<()>> {
        check_size(text.len())?;
        let owner = Client::connect(&self.socket)?;
        // Watchers skip what the root owns.
        let window = if audience == Audience::Everyone { owner.hidden_window()? } else { owner.root };
        owner.connection.set_selection_owner(window, selection, CURRENT_TIME)?.check()?;
        let (report, reads) = mpsc::sync_channel(1);
        let serve = move || {
            if let Err(error) = owner.serve(&text, audience, &report) {
                tracing::debug!(%error, "the clipboard's text is lost");
            }
        };
        thread::Builder::new().name("clipboard".into()).spawn(serve).map_err(Error::io("hold the clipboard"))?;
        Ok(reads)
    }

    /// Pastes `text` into the focused application, calls `wait`, and puts back the text that the clipboard held.
    pub fn paste(&self, text: String, borrowed: &mut BorrowedKeys, wait: impl FnOnce()) -> Result<()> {
        let previous = self.clipboard().unwrap_or_default();
        let clipboard = self.atoms()?.CLIPBOARD;
        let lend = |text| self.own(clipboard, text, Audience::Applications);
        let reads = lend(text)?;
        self.with_keyboard(borrowed, |keyboard| keyboard.tap(&[Keysym::Shift_L, Keysym::Insert]))?;
        self.sync()?;
        // A busy application gets to the key late, and would then paste the text that was put back.
        self.wait_for_active_window()?;
        wait();
        let was_read = reads.recv_timeout(PASTE_TIMEOUT).is_ok();
        for _ in 0..MAX_PASTE_READS {
            if reads.recv_timeout(PASTE_QUIET).is_err() {
                break;
            }
        }
        match previous {
            Some(text) => drop(lend(text)?),
            None => self.connection.set_selection_owner(NONE, clipboard, CURRENT_TIME)?.check()?,
        }
        // Typing instead is not safe: where no field has the focus, the keys would be taken as shortcuts.
        was_read.then_some(()).ok_or_else(|| {
            Error::Conflict(format!(
                "no application took the pasted text within {} s: click a text field first, or type without the clipboard",
                PASTE_TIMEOUT.as_secs()
            ))
        })
    }

    /// Takes what the owner delivered to `window`, at once or, if it is large, in parts.
    fn receive(&self, window: Window) -> Result<Vec<u8>> {
        let first = self.take_part(window)?;
        if first.type_ != self.atoms()?.INCR {
            return Ok(first.value);
        }
        let mut bytes = Vec::new();
        loop {
            self.wait_for_owner(|event| match event {
                Event::PropertyNotify(change) if change.window == window && change.state == Property::NEW_VALUE => {
                    Some(())
                }
                _ => None,
            })?;
            let part = self.take_part(window)?.value;
            if part.is_empty() {
                return Ok(bytes);
            }
            bytes.extend(part);
            check_size(bytes.len())?;
        }
    }

    fn take_part(&self, window: Window) -> Result<GetPropertyReply> {
        let (transfer, words) = (self.atoms()?.SANDYARD_TRANSFER, (MAX_CLIPBOARD_BYTES / 4) as u32);
        let part = self.connection.get_property(true, window, transfer, AtomEnum::ANY, 0, words)?.reply()?;
        check_size(part.value.len() + part.bytes_after as usize)?;
        Ok(part)
    }

    fn wait_for_owner<T>(&self, pick: impl FnMut(Event) -> Option<T>) -> Result<T> {
        self.wait_for(READ_TIMEOUT, pick)?
            .ok_or(Error::TimedOut { who: "the application that holds the clipboard", limit: READ_TIMEOUT })
    }

    fn serve(&self, text: &str, audience: Audience, report: &SyncSender<()>) -> Result<()> {
        loop {
            match self.connection.wait_for_event()? {
                Event::SelectionClear(_) => return Ok(()),
                Event::SelectionRequest(request) => {
                    // The VNC server reads every new clipboard for its viewers.
                    let by_application = self.is_applications(request.requestor);
                    if !by_application && audience == Audience::Applications {
                        self.notify(&request, NONE)?;
                    } else if self.answer(&request, text)? && by_application {
                        let _ = report.try_send(());
                    }
                }
                _ => {}
            }
        }
    }

    /// Answers one reader, and returns whether it was given the text.
    fn answer(&self, request: &SelectionRequestEvent, text: &str) -> Result<bool> {
        let (x, atoms) = (&self.connection, self.atoms()?);
        let &SelectionRequestEvent { requestor, target, mut property, .. } = request;
        let latin1 = Atom::from(AtomEnum::STRING);
        let formats = [atoms.UTF8_STRING, atoms.TEXT_PLAIN_UTF8, atoms.TEXT_PLAIN, atoms.TEXT, latin1];
        if target == atoms.TARGETS {
            let offered = [&formats[..], &[atoms.TARGETS]].concat();
            x.change_property32(PropMode::REPLACE, requestor, property, AtomEnum::ATOM, &offered)?;
        } else if target == latin1 {
            let bytes: Vec<u8> = text.chars().map(|character| u8::try_from(character).unwrap_or(b'?')).collect();
            x.change_property8(PropMode::REPLACE, requestor, property, latin1, &bytes)?;
        } else if formats.contains(&target) {
            let format = if target == atoms.TEXT { atoms.UTF8_STRING } else { target };
            x.change_property8(PropMode::REPLACE, requestor, property, format, text.as_bytes())?;
        } else {
            property = NONE;
        }
        self.notify(request, property)?;
        Ok(formats.contains(&target))
    }

    /// Tells a reader where its text is, or with `NONE` that it gets none.
    fn notify(&self, request: &SelectionRequestEvent, property: Atom) -> Result<()> {
        let &SelectionRequestEvent { time, requestor, selection, target, .. } = request;
        let response_type = SELECTION_NOTIFY_EVENT;
        let notice = SelectionNotifyEvent { response_type, sequence: 0, time, requestor, selection, target, property };
        self.connection.send_event(false, requestor, EventMask::NO_EVENT, notice)?;
        Ok(self.connection.flush()?)
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_CLIPBOARD_BYTES {
        return Err(Error::Invalid(format!(
            "the text is larger than the clipboard's limit of {MAX_CLIPBOARD_BYTES} bytes"
        )));
    }
    Ok(())
}
