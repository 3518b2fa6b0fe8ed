//! A command's terminal output as plain text: no escape sequences, no carriage returns and no wrapping.

use std::num::NonZeroU16;

use sandyard_core::utf8::is_continuation;

use super::Size;
use crate::text::{Excerpt, Utf8Buffer};

pub const TRUNCATED: &str = "\n[... Observation truncated due to length ...]\n";
/// Up to this length a line can still be redrawn, as a progress bar is.
const MAX_OPEN_LINE_BYTES: usize = 64 << 10;
const MAX_PARAMETER_BYTES: usize = 32;
const ESCAPE: u8 = 0x1B;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Parsing {
    Text,
    Escape,
    /// After `ESC [`.
    Control,
    /// A title, a link or the like, which ends at BEL or ESC.
    String,
}

pub struct Transcript {
    finished: Excerpt,
    line: Vec<u8>,
    /// The cursor is back at the start of `line`, so the next text replaces it.
    is_returned: bool,
    parsing: Parsing,
    parameters: Vec<u8>,
    /// A first line that ends with this is not the command's own.
    unwanted_first_line: Option<String>,
    /// What a full-screen program shows. It leaves nothing behind, as on a real terminal.
    full_screen: Option<Box<vt100::Parser>>,
    size: Size,
    answers: Vec<u8>,
}

/// How far a follower has read.
#[derive(Default)]
pub struct Position {
    finished: u64,
    line: Vec<u8>,
    characters: Utf8Buffer,
}

impl Transcript {
    pub fn new(characters: Option<usize>, size: Size, unwanted_first_line: Option<String>) -> Self {
        Self {
            finished: Excerpt::new(characters, TRUNCATED),
            line: Vec::new(),
            is_returned: false,
            parsing: Parsing::Text,
            parameters: Vec::new(),
            unwanted_first_line,
            full_screen: None,
            size,
            answers: Vec::new(),
        }
    }

    /// Returns a terminal's answers to any questions in `bytes`, for which some programs wait.
    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        while let Some(first) = bytes.first() {
            let plain = if self.parsing == Parsing::Text { plain_length(bytes) } else { 0 };
            let (taken, rest) = bytes.split_at(plain.max(1));
            if let Some(screen) = &mut self.full_screen {
                screen.process(taken);
            }
            if plain == 0 {
                self.step(*first);
            } else if self.full_screen.is_none() {
                self.print(taken);
            }
            bytes = rest;
        }
        std::mem::take(&mut self.answers)
    }

    pub fn resize(&mut self, size: Size) {
        self.size = size;
        if let Some(screen) = &mut self.full_screen {
            screen.screen_mut().set_size(non_zero(size.rows), non_zero(size.columns));
        }
    }

    pub fn text(&self) -> String {
        let screen = self.full_screen.as_ref().map(|screen| screen.screen().contents()).unwrap_or_default();
        self.finished.text(&[&self.line, screen.as_bytes()].concat())
    }

    pub(super) fn size(&self) -> usize {
        self.finished.size()
    }

    /// Cuts the middle, after which no earlier [`Position`] holds.
    pub(super) fn shorten(&mut self, characters: usize) {
        let long = std::mem::replace(&mut self.finished, Excerpt::new(Some(characters), TRUNCATED));
        self.finished.push(&long.since(0));
    }

    /// The text that is new since `position`, which moves on. A redrawn line comes again as a line of its own.
    pub fn follow(&self, position: &mut Position) -> String {
        let mut new = self.finished.since(position.finished);
        new.extend_from_slice(&self.line);
        if new.starts_with(&position.line) {
            new.drain(..position.line.len());
        } else {
            new.insert(0, b'\n');
        }
        (position.finished, position.line) = (self.finished.total(), self.line.clone());
        String::from_utf8_lossy(&position.characters.push(&new)).into_owned()
    }

    fn print(&mut self, text: &[u8]) {
        if std::mem::take(&mut self.is_returned) {
            self.line.clear();
        }
        self.line.extend_from_slice(text);
        if self.line.len() > MAX_OPEN_LINE_BYTES {
            self.finished.push(&self.line);
            self.line.clear();
        }
    }

    fn end_line(&mut self) {
        if !self.unwanted_first_line.take().is_some_and(|ending| self.line.ends_with(ending.as_bytes())) {
            self.line.push(b'\n');
            self.finished.push(&self.line);
        }
        self.line.clear();
        self.is_returned = false;
    }

    fn step(&mut self, byte: u8) {
        self.parsing = match (self.parsing, byte) {
            (_, ESCAPE) => Parsing::Escape,
            // A sequence that is never closed, as in a binary file, swallows one line at most.
            (Parsing::Text, _) | (_, b'\n') => {
                self.control_character(byte);
                Parsing::Text
            }
            (Parsing::Escape | Parsing::Control, 0x80..) if self.full_screen.is_none() => {
                self.print(&[byte]);
                Parsing::Text
            }
            (Parsing::Escape, b'[') => {
                self.parameters.clear();
                Parsing::Control
            }
            (Parsing::Escape, b']' | b'P' | b'X' | b'^' | b'_') => Parsing::String,
            (Parsing::Escape, b' '..=b'/') => Parsing::Escape,
            (Parsing::Control, b' '..=b'?') => {
                self.parameters.extend((self.parameters.len() < MAX_PARAMETER_BYTES).then_some(byte));
                Parsing::Control
            }
            (Parsing::Control, _) => {
                self.control_sequence(byte);
                Parsing::Text
            }
            (Parsing::Escape, _) | (Parsing::String, 0x07) => Parsing::Text,
            (Parsing::String, _) => Parsing::String,
        };
    }

    fn control_character(&mut self, byte: u8) {
        match byte {
            _ if self.full_screen.is_some() => {}
            b'\n' => self.end_line(),
            b'\r' => self.is_returned = true,
            0x08 | 0x7F if !self.is_returned => while self.line.pop().is_some_and(is_continuation) {},
            _ => {}
        }
    }

    fn control_sequence(&mut self, action: u8) {
        match (&self.parameters[..], action) {
            (b"?1049" | b"?1047" | b"?47", b'h') => {
                let Size { columns, rows } = self.size;
                self.full_screen = Some(Box::new(vt100::Parser::new(non_zero(rows), non_zero(columns), 0)));
            }
            (b"?1049" | b"?1047" | b"?47", b'l') => self.full_screen = None,
            (b"6", b'n') => self.answers.extend_from_slice(b"\x1b[1;1R"),
            (b"" | b"0", b'c') => self.answers.extend_from_slice(b"\x1b[?1;2c"),
            _ if self.full_screen.is_some() => {}
            (b"" | b"0" | b"1", b'G') => self.is_returned = true,
            (b"2", b'K') => self.line.clear(),
            (b"" | b"0", b'K') if self.is_returned => self.line.clear(),
            _ => {}
        }
    }
}

fn plain_length(bytes: &[u8]) -> usize {
    bytes.iter().position(|byte| (*byte < b' ' && *byte != b'\t') || *byte == 0x7F).unwrap_or(bytes.len())
}

fn non_zero(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count).unwrap_or(NonZeroU16::MIN)
}
