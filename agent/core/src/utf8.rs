//! Keeps characters whole when reads split them.

use std::borrow::Cow;

/// Bytes that are not UTF-8 become replacement characters.
pub fn decode(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

pub fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

/// The length of the character that `bytes` ends in the middle of, or zero.
fn unfinished_length(bytes: &[u8]) -> usize {
    let Some(back) = bytes.iter().rev().take(3).position(|byte| !is_continuation(*byte)) else { return 0 };
    let last = &bytes[bytes.len() - back - 1..];
    if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) { last.len() } else { 0 }
}

/// Passes a stream on, holding back the start of a character until the rest arrives.
#[derive(Debug, Default)]
pub struct Utf8Buffer {
    held: Vec<u8>,
}

impl Utf8Buffer {
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.held.is_empty() {
            let (whole, unfinished) = bytes.split_at(bytes.len() - unfinished_length(bytes));
            self.held.extend_from_slice(unfinished);
            return whole.into();
        }
        let mut joined = self.finish();
        joined.extend_from_slice(bytes);
        self.held = joined.split_off(joined.len() - unfinished_length(&joined));
        joined.into()
    }

    /// What is held back, for when no more will come.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}
