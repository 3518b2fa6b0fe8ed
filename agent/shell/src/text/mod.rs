//! Bounded stores for output. They keep bytes, which become text only when they are read.

mod excerpt;
mod ring;

pub use excerpt::{Excerpt, MAX_EXCERPT_BYTES};
pub use ring::Ring;
pub use sandyard_core::utf8::{Utf8Buffer, decode};

pub(crate) fn without_last_newline(text: &str) -> &str {
    text.strip_suffix('\n').unwrap_or(text)
}
