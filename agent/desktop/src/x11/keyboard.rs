//! The keyboard: pressing keys and typing text in any script through XTEST.
//!
//! A symbol that the layout lacks is bound to a spare key first. Applications look a key up when they get to its event,
//! not when it was pressed, so a spare key is bound again only once the focused one has caught up.
//!
//! Viewers share these keys. The VNC server would bind spare keys for them itself, but it never frees one.

use std::thread;
use std::time::Duration;

use x11rb::connection::Connection;
use x11rb::protocol::xproto::{ConnectionExt, KEY_PRESS_EVENT, KEY_RELEASE_EVENT, KeyButMask, Keycode};
use xkeysym::Keysym;

use super::{Client, keys};
use crate::error::{Error, Result};

/// The layout has about 18 spare keys. The VNC server binds the rest to function keys that its viewers send.
const MAX_BORROWED_KEYS: usize = 12;
/// How long to wait for an application that cannot report whether it has processed its events.
const FALLBACK_SYNC_DELAY: Duration = Duration::from_millis(200);
/// How long an application that has answered is left idle, to read a changed mapping.
const MAPPING_SETTLE: Duration = Duration::from_millis(5);

/// The spare keys in use. It outlives a connection, as their bindings do.
#[derive(Default)]
pub struct BorrowedKeys {
    /// The least recently used comes first.
    codes: Vec<Keycode>,
    /// Those whose events the application may not have read yet.
    in_flight: Vec<Keycode>,
}

#[derive(Clone, Copy)]
struct Key {
    code: Keycode,
    shifted: bool,
}

pub struct Keyboard<'a> {
    client: &'a Client,
    /// Each key's symbols, without Shift and with it.
    layout: Vec<(Keycode, [Keysym; 2])>,
    /// One bit for each key that was already down.
    held: [u8; 32],
    borrowed: &'a mut BorrowedKeys,
}

impl Client {
    /// Runs `act` on the keyboard, once the window manager has moved the focus for any click before it.
    pub fn with_keyboard(
        &self,
        borrowed: &mut BorrowedKeys,
        act: impl FnOnce(&mut Keyboard) -> Result<()>,
    ) -> Result<()> {
        self.wait_for_window_manager()?;
        let mut keyboard = self.keyboard(borrowed)?;
        act(&mut keyboard)?;
        keyboard.sync_with_application()
    }

    /// Sees that some key gives `symbol`, which a viewer is about to press.
    pub fn provide_key(&self, symbol: Keysym, borrowed: &mut BorrowedKeys) -> Result<()> {
        self.keyboard(borrowed)?.key(symbol).map(drop)
    }

    fn keyboard<'a>(&'a self, borrowed: &'a mut BorrowedKeys) -> Result<Keyboard<'a>> {
        let (first, last) = (self.connection.setup().min_keycode, self.connection.setup().max_keycode);
        let mapping = self.connection.get_keyboard_mapping(first, last - first + 1)?.reply()?;
        let symbols = mapping.keysyms.chunks(usize::from(mapping.keysyms_per_keycode.max(1)));
        let level = |symbols: &[u32], level: usize| symbols.get(level).copied().map_or(Keysym::NoSymbol, Keysym::new);
        // The first code is the kernel's "no key", which some toolkits drop.
        let layout = (first..=last).zip(symbols).skip(1).map(|(code, all)| (code, [level(all, 0), level(all, 1)]));
        let held = self.connection.query_keymap()?.reply()?.keys;
        Ok(Keyboard { client: self, layout: layout.collect(), held, borrowed })
    }
}

impl Keyboard<'_> {
    pub fn down(&mut self, symbols: &[Keysym]) -> Result<()> {
        self.codes(symbols)?.into_iter().try_for_each(|code| self.client.fake_input(KEY_PRESS_EVENT, code))
    }

    pub fn up(&mut self, symbols: &[Keysym]) -> Result<()> {
        self.codes(symbols)?.into_iter().rev().try_for_each(|code| self.client.fake_input(KEY_RELEASE_EVENT, code))
    }

    /// Presses the keys in order and releases them in reverse. A modifier that was already down stays down.
    pub fn tap(&mut self, symbols: &[Keysym]) -> Result<()> {
        let mut codes = self.codes(symbols)?;
        let last = codes.last().copied();
        codes.retain(|&code| Some(code) == last || self.held[usize::from(code / 8)] & (1 << (code % 8)) == 0);
        codes.iter().try_for_each(|&code| self.client.fake_input(KEY_PRESS_EVENT, code))?;
        codes.iter().rev().try_for_each(|&code| self.client.fake_input(KEY_RELEASE_EVENT, code))
    }

    /// Types `text` as it is, whatever the state of Caps Lock, with `pause` after each character.
    pub fn type_text(&mut self, text: &str, pause: Duration) -> Result<()> {
        let symbols = text
            .replace("\r\n", "\n")
            .chars()
            .map(|character| keys::of_character(character).ok_or_else(|| Error::UnknownKey(character.into())))
            .collect::<Result<Vec<_>>>()?;
        let caps_lock =
            self.client.connection.query_pointer(self.client.root)?.reply()?.mask.contains(KeyButMask::LOCK);
        if caps_lock {
            self.tap(&[Keysym::Caps_Lock])?;
        }
        for symbol in symbols {
            self.tap(&[symbol])?;
            if !pause.is_zero() {
                self.client.sync()?;
                thread::sleep(pause);
            }
        }
        if caps_lock {
            self.tap(&[Keysym::Caps_Lock])?;
        }
        Ok(())
    }

    /// The keys that give `symbols`, with Shift where one needs it.
    fn codes(&mut self, symbols: &[Keysym]) -> Result<Vec<Keycode>> {
        let mut codes = Vec::new();
        for &symbol in symbols {
            let key = self.key(symbol)?;
            let shift = if key.shifted { Some(self.key(Keysym::Shift_L)?.code) } else { None };
            for code in shift.into_iter().chain([key.code]) {
                if !codes.contains(&code) {
                    codes.push(code);
                }
            }
        }
        Ok(codes)
    }

    fn key(&mut self, symbol: Keysym) -> Result<Key> {
        let key = match self.layout.iter().find(|(_, symbols)| symbols.contains(&symbol)) {
            Some(&(code, [plain, _])) => Key { code, shifted: plain != symbol },
            None => self.bind(symbol)?,
        };
        let BorrowedKeys { codes, in_flight } = &mut *self.borrowed;
        if let Some(place) = codes.iter().position(|&code| code == key.code) {
            codes[place..].rotate_left(1);
            if !in_flight.contains(&key.code) {
                in_flight.push(key.code);
            }
        }
        Ok(key)
    }

    fn bind(&mut self, symbol: Keysym) -> Result<Key> {
        let borrowed = &mut self.borrowed.codes;
        let spare =
            self.layout.iter().find(|(code, symbols)| *symbols == [Keysym::NoSymbol; 2] && !borrowed.contains(code));
        if let Some(&(code, _)) = spare.filter(|_| borrowed.len() < MAX_BORROWED_KEYS) {
            borrowed.insert(0, code);
        }
        let &code =
            borrowed.first().ok_or_else(|| Error::Unavailable("the keyboard layout has no spare key".into()))?;
        if self.borrowed.in_flight.contains(&code) {
            self.sync_with_application()?;
        }
        let cases = keys::cases(symbol);
        self.client.connection.change_keyboard_mapping(1, code, 2, &cases.map(Keysym::raw))?;
        // Chromium learns of the new mapping on one connection and of the key on another, so the key must not race it.
        self.client.sync()?;
        self.client.wait_for_active_window()?;
        thread::sleep(MAPPING_SETTLE);
        self.client.wait_for_active_window()?;
        if let Some((_, symbols)) = self.layout.iter_mut().find(|(known, _)| *known == code) {
            *symbols = cases;
        }
        Ok(Key { code, shifted: cases[0] != symbol })
    }

    fn sync_with_application(&mut self) -> Result<()> {
        if !self.borrowed.in_flight.is_empty() && !self.client.wait_for_active_window()? {
            self.client.sync()?;
            thread::sleep(FALLBACK_SYNC_DELAY);
        }
        self.borrowed.in_flight.clear();
        Ok(())
    }
}
