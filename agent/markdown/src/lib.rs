//! Converts HTML and tables to Markdown, for the browser and the file converters.
//!
//! `html` converts a document, and `html_table` lays out its tables. The reader of every table format puts its cells in
//! a [`Grid`], which is the only code that writes a Markdown table.

mod grid;
mod html;
mod html_table;

pub use grid::{Grid, Header};
pub use html::{Bullet, from_html};

/// The longest that one table may become.
pub const MAX_TABLE_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its elements nest deeper than the limit of {}", html::MAX_DEPTH)]
    TooDeep,
    #[error("a table is wider than the limit of {} columns", html_table::MAX_COLUMNS)]
    TooWide,
    #[error("a table is over the limit of {} MiB of Markdown", MAX_TABLE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
