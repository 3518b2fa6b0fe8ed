//! The start and the end of an output of any length.

use sandyard_core::utf8::{Utf8Buffer, decode, is_continuation};

use super::Ring;

/// The most of one stream that an answer holds, even if the caller sets no limit.
pub const MAX_EXCERPT_BYTES: usize = 16 << 20;
const LONGEST_CHARACTER: usize = 4;

pub struct Excerpt {
    head: Vec<u8>,
    tail: Ring,
    side_bytes: usize,
    characters: usize,
    marker: &'static str,
}

impl Excerpt {
    /// Past `characters`, the middle gives way to `marker`.
    pub fn new(characters: Option<usize>, marker: &'static str) -> Self {
        let characters = characters.unwrap_or(usize::MAX).min(MAX_EXCERPT_BYTES);
        let side_bytes = ((characters / 2 + 2) * LONGEST_CHARACTER).min(MAX_EXCERPT_BYTES / 2);
        Self { head: Vec::new(), tail: Ring::new(side_bytes), side_bytes, characters, marker }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.side_bytes - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.push(tail);
    }

    /// How many bytes are kept.
    pub fn size(&self) -> usize {
        self.head.len() + (self.tail.end() - self.tail.start()) as usize
    }

    /// How many bytes have been pushed.
    pub fn total(&self) -> u64 {
        self.head.len() as u64 + self.tail.end()
    }

    /// All that is kept from `offset` on, with the marker where something is missing.
    pub fn since(&self, offset: u64) -> Vec<u8> {
        let in_tail = offset.saturating_sub(self.head.len() as u64);
        let marker = if in_tail < self.tail.start() { self.marker } else { "" };
        let head = self.head.get(offset as usize..).unwrap_or_default();
        [head, marker.as_bytes(), &self.tail.read(in_tail, usize::MAX)].concat()
    }

    /// The text, as if `ending` had been pushed too.
    pub fn text(&self, ending: &[u8]) -> String {
        let mut tail = self.tail.read(0, usize::MAX);
        tail.extend_from_slice(ending);
        if self.tail.start() == 0 {
            let whole = decode([&self.head[..], &tail].concat());
            let fits = whole.len() <= self.characters || whole.chars().count() <= self.characters;
            return if fits { whole } else { self.join(&whole, &whole) };
        }
        let head = Utf8Buffer::default().push(&self.head);
        let split = tail.iter().take(LONGEST_CHARACTER - 1).take_while(|byte| is_continuation(**byte)).count();
        self.join(&String::from_utf8_lossy(&head), &String::from_utf8_lossy(&tail[split..]))
    }

    fn join(&self, head: &str, tail: &str) -> String {
        let head_end = head.char_indices().nth(self.characters.div_ceil(2)).map_or(head.len(), |(at, _)| at);
        let tail_start = tail.char_indices().rev().take(self.characters / 2).last().map_or(tail.len(), |(at, _)| at);
        [&head[..head_end], self.marker, &tail[tail_start..]].concat()
    }
}
