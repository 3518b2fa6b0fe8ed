//! Cells by row and column, and the Markdown table that shows them.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::{Error, MAX_TABLE_BYTES};

/// A longer run of empty rows or columns is shown as this many, so that a stray far cell costs nothing.
const MAX_GAP: u32 = 3;

/// Markdown has no table without a header row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Header {
    FirstRow,
    Blank,
}

/// Holds only the cells that have content. A merged cell goes in its first row and column, so that its value is
/// there once. Empty rows and columns at the edges are not shown.
#[derive(Default)]
pub struct Grid {
    /// The Markdown of all cells, end to end.
    content: String,
    cells: Vec<Cell>,
}

struct Cell {
    row: u32,
    column: u32,
    content: Range<usize>,
}

impl Grid {
    /// Adds text as it was typed.
    pub fn put_text(&mut self, row: u32, column: u32, text: &str) {
        self.put(row, column, text, |content, special| {
            // The text's own backslashes would otherwise escape what follows them.
            let backslashes = trailing_backslashes(content);
            content.extend(std::iter::repeat_n('\\', backslashes));
            content.push_str(if special == '|' { "\\|" } else { "<br>" });
        });
    }

    pub fn put_markdown(&mut self, row: u32, column: u32, markdown: &str) {
        self.put(row, column, markdown, |content, special| {
            let is_escaped = trailing_backslashes(content) % 2 == 1;
            content.push_str(match special {
                '|' if is_escaped => "|",
                '|' => "\\|",
                _ => "<br>",
            });
        });
    }

    /// `escape` writes a bar or a line break, either of which would end the cell.
    fn put(&mut self, row: u32, column: u32, source: &str, escape: impl Fn(&mut String, char)) {
        let mut rest = source.trim();
        if rest.is_empty() {
            return;
        }
        // Keeps a backslash that ends one cell apart from a bar that starts the next.
        self.content.push(' ');
        let start = self.content.len();
        while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'|' | b'\n' | b'\r' | 0x0b)) {
            self.content.push_str(&rest[..at]);
            if !rest[at..].starts_with("\r\n") {
                escape(&mut self.content, rest.as_bytes()[at].into());
            }
            rest = &rest[at + 1..];
        }
        self.content.push_str(rest);
        self.cells.push(Cell { row, column, content: start..self.content.len() });
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// The least that its table will take, in bytes.
    pub fn size(&self) -> usize {
        self.content.len() + 2 * self.cells.len()
    }

    /// Empty if there are no cells. It has no line end after its last row.
    pub fn into_markdown(self, header: Header) -> Result<String, Error> {
        let mut table = String::new();
        self.write_rows(&mut table, |table, cells| {
            let is_first = table.is_empty();
            let mut line = |cells: &[&str]| table.push_str(&["| ", &cells.join(" | "), " |\n"].concat());
            match header {
                _ if !is_first => line(cells),
                Header::FirstRow => [cells, &vec!["---"; cells.len()]].into_iter().for_each(line),
                Header::Blank => [&vec![""; cells.len()], &vec!["---"; cells.len()], cells].into_iter().for_each(line),
            }
        })?;
        table.pop();
        Ok(table)
    }

    /// For a table inside a cell, which Markdown can hold only as one line of HTML.
    pub(crate) fn into_inline_html(self) -> Result<String, Error> {
        let mut rows = String::new();
        self.write_rows(&mut rows, |rows, cells| {
            rows.push_str(&["<tr><td>", &cells.join("</td><td>"), "</td></tr>"].concat());
        })?;
        Ok(if rows.is_empty() { rows } else { format!("<table>{rows}</table>") })
    }

    /// Every row that `write` gets has the same length.
    fn write_rows(mut self, output: &mut String, write: impl Fn(&mut String, &[&str])) -> Result<(), Error> {
        self.cells.sort_by_key(|cell| cell.row);
        let mut used = BTreeSet::new();
        used.extend(self.cells.iter().map(|cell| cell.column));
        let mut shown: Vec<u32> = Vec::new();
        for column in used {
            let gap = shown.last().map_or(0, |last| (column - last - 1).min(MAX_GAP));
            shown.extend(column - gap..=column);
        }
        let mut line = vec![""; shown.len()];
        let mut last_row = None;
        for cells in self.cells.chunk_by(|left, right| left.row == right.row) {
            line.fill("");
            let gap = last_row.replace(cells[0].row).map_or(0, |last| (cells[0].row - last - 1).min(MAX_GAP));
            (0..gap).for_each(|_| write(output, &line));
            for cell in cells {
                line[shown.partition_point(|column| *column < cell.column)] = &self.content[cell.content.clone()];
            }
            write(output, &line);
            if output.len() > MAX_TABLE_BYTES {
                return Err(Error::TooLarge);
            }
        }
        Ok(())
    }
}

fn trailing_backslashes(text: &str) -> usize {
    text.len() - text.trim_end_matches('\\').len()
}
