//! Spreadsheets, cell by cell as a person sees them. The reader of each format feeds a [`Book`], which keeps only the
//! sheets and rows that were asked for, and tells the reader when to stop.

pub mod ods;
mod value;
pub mod xls;
pub mod xlsx;

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Instant;

use sandyard_markdown::{Grid, Header};
use serde_json::Map;

use super::{Converted, Options, Result, TIMEOUT, too_slow, unreadable};

/// The most that the XML of the cells may unpack to. It is streamed.
const MAX_SHEET_BYTES: usize = 512 << 20;
const CELLS_BETWEEN_CLOCK_CHECKS: usize = 1024;

struct Book<'a> {
    options: &'a Options,
    /// Counted from the row below the first that has content.
    rows: RangeInclusive<u32>,
    deadline: Instant,
    names: Vec<String>,
    markdown: String,
    /// How far below its first row any chosen sheet is known to reach.
    longest: u32,
}

#[derive(Default)]
struct Sheet {
    grid: Grid,
    first_row: Option<u32>,
    length: u32,
    cells_seen: usize,
}

impl<'a> Book<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let number = |number: i64| u32::try_from(number).unwrap_or(u32::MAX);
        let rows = match options.selection.row_range.unwrap_or((1, -1)) {
            (first, last) if first >= 1 && (last == -1 || last >= first) => number(first)..=number(last),
            _ => return Err(unreadable("row_range must start from 1, and end no earlier")),
        };
        let deadline = Instant::now() + TIMEOUT;
        Ok(Self { options, rows, deadline, names: Vec::new(), markdown: String::new(), longest: 0 })
    }

    fn chosen_sheet(&self) -> Option<&str> {
        self.options.selection.sheet_name.as_deref().filter(|name| !name.is_empty())
    }

    /// Call it for every sheet. It says whether to read that one.
    fn open_sheet(&mut self, name: &str) -> Result<bool> {
        self.names.push(name.to_owned());
        Ok(self.chosen_sheet().is_none_or(|chosen| chosen == name) && self.options.wants_more(self.markdown.len())?)
    }

    /// Takes the cells that have values, row after row, and says whether more are wanted.
    fn put<'t>(
        &self,
        sheet: &mut Sheet,
        (row, column): (u32, u32),
        text: impl FnOnce() -> Cow<'t, str>,
    ) -> Result<bool> {
        sheet.cells_seen += 1;
        if sheet.cells_seen.is_multiple_of(CELLS_BETWEEN_CLOCK_CHECKS) && Instant::now() > self.deadline {
            return Err(too_slow());
        }
        let below = sheet.first_row.map_or(0, |first| row.saturating_sub(first));
        sheet.length = sheet.length.max(below);
        if below == 0 {
            sheet.grid.put_text(0, column, &text());
            sheet.first_row = sheet.first_row.or(Some(row)).filter(|_| !sheet.grid.is_empty());
        } else if self.rows.contains(&below) {
            sheet.grid.put_text(below - self.rows.start() + 1, column, &text());
        }
        Ok(below <= *self.rows.end() && self.options.wants_more(self.markdown.len() + sheet.grid.size())?)
    }

    fn close_sheet(&mut self, sheet: Sheet) -> Result<()> {
        self.longest = self.longest.max(sheet.length);
        let is_shown = sheet.length >= *self.rows.start() || self.options.selection.row_range.is_none();
        if let Some(name) = self.names.last().filter(|_| is_shown) {
            let table = sheet.grid.into_markdown(Header::FirstRow)?;
            self.markdown.extend(["## ", name, if table.is_empty() { "" } else { "\n" }, &table, "\n\n"]);
        }
        self.options.wants_more(self.markdown.len()).map(drop)
    }

    fn finish(mut self, file_type: &str) -> Result<Converted> {
        if let Some(chosen) = self.chosen_sheet().filter(|chosen| self.names.iter().all(|name| name != chosen)) {
            return Err(unreadable(format_args!("there is no sheet {chosen:?}, only {}", self.names.join(", "))));
        }
        if self.options.selection.row_range.is_some() && self.longest < *self.rows.start() {
            return Err(unreadable(format_args!(
                "row_range must start from 1 to {}, and end no earlier",
                self.longest
            )));
        }
        self.markdown.truncate(self.markdown.trim_end().len());
        let metadata = Map::from_iter([
            ("file_type".into(), file_type.into()),
            ("total_sheets".into(), self.names.len().into()),
            ("sheet_names".into(), self.names.into()),
        ]);
        Ok(Converted { markdown: self.markdown, hint: None, metadata })
    }
}

/// Without the sheets that hold only a chart or a macro.
fn worksheet_names(sheets: &[calamine::Sheet]) -> Vec<String> {
    sheets.iter().filter(|sheet| sheet.typ == calamine::SheetType::WorkSheet).map(|sheet| sheet.name.clone()).collect()
}
