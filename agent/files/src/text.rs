//! Text as it was saved, and edits to it that keep its encoding, byte-order mark and line ends.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Error, Result};

const BYTE_ORDER_MARK: char = '\u{feff}';
/// How many lines an ambiguous match names.
const MAX_LINES_NAMED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Encoding {
    Utf8,
    Utf16 {
        big_endian: bool,
    },
    /// An older encoding that the caller named.
    Named(&'static encoding_rs::Encoding),
    /// An older encoding that gives back every byte, though it may not be the file's own.
    Guessed(&'static encoding_rs::Encoding),
}

/// Which occurrences to replace.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ReplaceMode {
    #[serde(alias = "all")]
    All,
    #[serde(alias = "first")]
    First,
    #[serde(alias = "last")]
    Last,
}

#[derive(Clone, Debug)]
pub struct Text {
    text: String,
    encoding: Encoding,
}

pub struct Edited {
    pub text: Text,
    pub count: usize,
    /// The lines, counted from 0, that hold the first new passage.
    pub lines: Range<usize>,
}

impl Text {
    pub fn decode(bytes: Vec<u8>) -> Result<Self> {
        let bytes = match String::from_utf8(bytes) {
            Ok(text) => return Ok(Self { text, encoding: Encoding::Utf8 }),
            Err(error) => error.into_bytes(),
        };
        let guess = crate::encoding::guess(&bytes);
        match Self::decode_exactly(&bytes, guess, Encoding::Guessed) {
            Some(text @ Self { encoding: Encoding::Utf16 { .. }, .. }) => Some(text),
            _ if bytes.contains(&0) => None,
            // In this encoding every byte has a character of its own.
            text => text.or_else(|| Self::decode_exactly(&bytes, WINDOWS_1252, Encoding::Guessed)),
        }
        .ok_or_else(|| Error::Decode("it is binary, not text".into()))
    }

    pub(crate) fn decode_as(bytes: &[u8], encoding: &'static encoding_rs::Encoding) -> Result<Self> {
        let text = Self::decode_exactly(bytes, encoding, Encoding::Named);
        text.ok_or_else(|| Error::Decode(format!("it is not {} text", encoding.name())))
    }

    /// `None` unless the text would be saved as the same bytes.
    fn decode_exactly(
        bytes: &[u8],
        encoding: &'static encoding_rs::Encoding,
        older: fn(&'static encoding_rs::Encoding) -> Encoding,
    ) -> Option<Self> {
        let text = encoding.decode_without_bom_handling_and_without_replacement(bytes)?.into_owned();
        let encoding = match encoding {
            _ if encoding == UTF_8 => Encoding::Utf8,
            _ if encoding == UTF_16BE || encoding == UTF_16LE => Encoding::Utf16 { big_endian: encoding == UTF_16BE },
            _ => older(encoding),
        };
        Some(Self { text, encoding }).filter(|text| text.encode() == bytes)
    }

    pub fn encode(&self) -> Vec<u8> {
        match self.encoding {
            Encoding::Utf8 => self.text.as_bytes().to_vec(),
            Encoding::Utf16 { big_endian: true } => self.text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Encoding::Utf16 { big_endian: false } => self.text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Encoding::Named(encoding) | Encoding::Guessed(encoding) => encoding.encode(&self.text).0.into_owned(),
        }
    }

    /// The text without its byte-order mark.
    pub fn body(&self) -> &str {
        self.text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.text)
    }

    pub fn into_string(self) -> String {
        self.text
    }

    /// Replaces literal text, which must occur once unless there is a `mode`. LF and CRLF match each other, and the
    /// new text takes the line end of the place where it goes. The result may have at most `limit` bytes.
    pub fn replace(&self, old: &str, new: &str, mode: Option<ReplaceMode>, limit: usize) -> Result<Edited> {
        if old.is_empty() {
            return Err(Error::bad_request("old_str is empty"));
        }
        let places = self.find(old, mode);
        if places.is_empty() {
            return Err(match self.encoding {
                Encoding::Guessed(guess) if !old.is_ascii() => unconfirmed(guess, "old_str may be in it unseen"),
                _ => Error::NoMatch,
            });
        }
        if places.len() > 1 && mode.is_none() {
            let lines = places.iter().take(MAX_LINES_NAMED).map(|place| count_breaks(&self.text[..place.start]) + 1);
            return Err(Error::Ambiguous(lines.collect()));
        }
        self.check_encoding(old, new, &places)?;

        let is_about_line_ends = old != new && with_lf(old) == with_lf(new);
        let new_with_crlf = with_crlf(new);
        let mut text = String::with_capacity(self.text.len() + new.len());
        let mut line_ends = LineEnds::new(&self.text);
        let mut copied = 0;
        for place in &places {
            text.push_str(&self.text[copied..place.start]);
            let matched = &self.text[place.clone()];
            let is_mixed = (1..count_breaks(matched)).contains(&matched.matches("\r\n").count());
            let knows_line_ends = matched == old && old.contains('\r') && (is_mixed || new.contains('\r'));
            let passage = if is_about_line_ends || knows_line_ends {
                new
            } else {
                let uniform = if line_ends.is_crlf_at(place.start) { &new_with_crlf } else { new };
                if is_mixed { &with_common_lines_of(matched, uniform) } else { uniform }
            };
            let starts_inside_crlf = text.ends_with('\r') && new.starts_with('\n');
            text.push_str(if starts_inside_crlf { passage.trim_start_matches('\r') } else { passage });
            copied = place.end;
            if text.len() > limit {
                return Err(Error::TextTooLarge(limit));
            }
        }
        text.push_str(&self.text[copied..]);
        let first = count_breaks(&self.text[..places[0].start]);
        Ok(Edited { text: self.with(text), count: places.len(), lines: first..first + count_breaks(new) + 1 })
    }

    /// Inserts whole lines, leaving `line` lines above them.
    pub fn insert(&self, line: usize, new: &str) -> Result<Edited> {
        let body = self.body();
        let total = body.lines().count();
        // An editor shows an empty line after the last line end.
        if line > count_breaks(body) + 1 {
            return Err(Error::bad_request(format!("insert_line is {line}, but it must be from 0 to {total}")));
        }
        self.check_encoding("", new, &[])?;
        let above: usize = body.split_inclusive('\n').take(line).map(str::len).sum();
        let offset = self.text.len() - body.len() + above;
        let is_after_unended_line = above > 0 && !self.text[..offset].ends_with('\n');
        let mut passage = if is_after_unended_line { format!("\n{new}") } else { new.to_owned() };
        if !is_after_unended_line && !new.ends_with('\n') {
            passage.push('\n');
        }
        if LineEnds::new(&self.text).is_crlf_at(offset) {
            passage = with_crlf(&passage);
        }
        let text = [&self.text[..offset], &passage, &self.text[offset..]].concat();
        let first = line.min(total);
        Ok(Edited { text: self.with(text), count: 1, lines: first..first + new.lines().count().max(1) })
    }

    fn with(&self, text: String) -> Self {
        Self { text, encoding: self.encoding }
    }

    fn find(&self, old: &str, mode: Option<ReplaceMode>) -> Vec<Range<usize>> {
        let exact = occurrences(&self.text, old, mode);
        if !old.contains('\n') || old.contains('\r') && !exact.is_empty() {
            return exact;
        }
        // Where each CRLF's line feed stands once the carriage returns are gone.
        let dropped: Vec<usize> = self.text.match_indices("\r\n").enumerate().map(|(n, (at, _))| at - n).collect();
        let restore = |offset| offset + dropped.partition_point(|at| *at < offset);
        let found = occurrences(&with_lf(&self.text), &with_lf(old), mode);
        found.into_iter().map(|place| restore(place.start)..restore(place.end)).collect()
    }

    /// A wrong guess must not spoil the file. So until the caller confirms the encoding, by naming it or by finding
    /// text outside ASCII with it, an edit can write only ASCII and the characters that the file holds.
    fn check_encoding(&self, old: &str, new: &str, places: &[Range<usize>]) -> Result<()> {
        let (encoding, is_confirmed) = match self.encoding {
            Encoding::Named(encoding) => (encoding, true),
            Encoding::Guessed(encoding) => (encoding, !old.is_ascii() && !is_damaged_utf8(&self.encode())),
            Encoding::Utf8 | Encoding::Utf16 { .. } => return Ok(()),
        };
        for character in new.chars().filter(|character| !character.is_ascii()).collect::<BTreeSet<_>>() {
            let text = character.to_string();
            if encoding.decode_without_bom_handling(&encoding.encode(&text).0).0 != text {
                return Err(Error::Decode(format!("it is read as {}, which has no '{character}'", encoding.name())));
            }
            if !is_confirmed && !self.text.contains(character) {
                return Err(unconfirmed(encoding, &format!("the bytes to write for '{character}' are not certain")));
            }
        }
        // In some encodings an ASCII byte can end a character.
        let may_split_a_character = |place: &Range<usize>| {
            self.text[..place.start].ends_with(|before: char| !before.is_ascii())
                && self.text[place.start..].starts_with(|first| ('@'..='~').contains(&first))
        };
        if !is_confirmed && encoding.is_single_byte() && places.iter().any(may_split_a_character) {
            return Err(unconfirmed(encoding, "the match may start inside a character"));
        }
        Ok(())
    }
}

/// No older encoding is right for such a file, even if the caller repeats what it was shown.
fn is_damaged_utf8(bytes: &[u8]) -> bool {
    let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    2 * invalid < bytes.iter().filter(|byte| !byte.is_ascii()).count()
}

fn unconfirmed(guess: &'static encoding_rs::Encoding, doubt: &str) -> Error {
    Error::Decode(format!("it is not UTF-8 but perhaps {}, so {doubt}; give the editor its `encoding`", guess.name()))
}

/// Tells how lines end at rising offsets, in one pass over the text.
struct LineEnds<'a> {
    text: &'a str,
    line_end: Option<usize>,
    is_crlf: bool,
}

impl<'a> LineEnds<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, line_end: None, is_crlf: false }
    }

    fn is_crlf_at(&mut self, offset: usize) -> bool {
        if self.line_end.is_none_or(|end| end < offset) {
            let next = self.text[offset..].find('\n').map(|distance| offset + distance);
            self.is_crlf = next.or_else(|| self.text.rfind('\n')).is_some_and(|end| self.text[..end].ends_with('\r'));
            self.line_end = next.or(Some(usize::MAX));
        }
        self.is_crlf
    }
}

fn occurrences(text: &str, old: &str, mode: Option<ReplaceMode>) -> Vec<Range<usize>> {
    let place = |start| start..start + old.len();
    match mode {
        Some(ReplaceMode::First) => text.find(old).map(place).into_iter().collect(),
        Some(ReplaceMode::Last) => text.rfind(old).map(place).into_iter().collect(),
        Some(ReplaceMode::All) | None => text.match_indices(old).map(|(start, _)| place(start)).collect(),
    }
}

/// `new`, in which each line that `old` has too ends as it does there.
fn with_common_lines_of(old: &str, new: &str) -> String {
    fn content(line: &str) -> Option<&str> {
        line.strip_suffix("\r\n").or_else(|| line.strip_suffix('\n'))
    }
    let mut originals: HashMap<_, VecDeque<_>> = HashMap::new();
    for (content, line) in old.split_inclusive('\n').filter_map(|line| Some((content(line)?, line))) {
        originals.entry(content).or_default().push_back(line);
    }
    let mut original = |line| originals.get_mut(content(line)?)?.pop_front();
    new.split_inclusive('\n').map(|line| original(line).unwrap_or(line)).collect()
}

fn with_lf(text: &str) -> String {
    text.replace("\r\n", "\n")
}

fn with_crlf(text: &str) -> String {
    with_lf(text).replace('\n', "\r\n")
}

fn count_breaks(text: &str) -> usize {
    text.bytes().filter(|byte| *byte == b'\n').count()
}
