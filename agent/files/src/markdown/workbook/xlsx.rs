//! Excel's present format. Cells are streamed, so the first rows of a long sheet come at once.

use std::collections::HashMap;
use std::io::Cursor;

use calamine::{DataRef, Reader, Xlsx};

use super::value::Formats;
use super::{Book, MAX_SHEET_BYTES, Sheet, worksheet_names};
use crate::markdown::xml::{self, Archive};
use crate::markdown::{Converted, Document, Options, Result, damaged};

/// These two parts are held in memory.
const MAX_STRINGS_BYTES: usize = 128 << 20;
const MAX_STYLES_BYTES: usize = 32 << 20;
const FORMULA_HINT: &str = "Some formulas were saved without a value, and are shown as typed. \
`soffice --convert-to xlsx --outdir DIRECTORY FILE` calculates them.";

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;
type Formulas = HashMap<(u32, u32), String>;

pub fn convert(document: &Document, options: &Options) -> Result<Converted> {
    check_sizes(&document.bytes)?;
    let mut workbook = Workbook::new(Cursor::new(&document.bytes)).map_err(damaged)?;
    let (mut book, mut hint, mut known_formats) = (Book::new(options)?, None, None);
    for name in worksheet_names(workbook.sheets_metadata()) {
        if !book.open_sheet(&name)? {
            continue;
        }
        let formats = match &known_formats {
            Some(formats) => formats,
            None => known_formats.insert(formats(&mut workbook, &name)?),
        };
        let (mut sheet, last_blank_row) = read(&mut workbook, &name, &book, formats, &Formulas::new())?;
        // One pass gives either styles or formulas, and only a cell without a value needs its formula.
        if let Some(last_row) = last_blank_row {
            let formulas = uncalculated(&mut workbook, &name, last_row, options)?;
            if !formulas.is_empty() {
                sheet = read(&mut workbook, &name, &book, formats, &formulas)?.0;
                hint = Some(FORMULA_HINT.to_owned());
            }
        }
        book.close_sheet(sheet)?;
    }
    Ok(Converted { hint, ..book.finish("xlsx")? })
}

fn check_sizes(bytes: &[u8]) -> Result<()> {
    let mut archive = Archive::new(Cursor::new(bytes)).map_err(damaged)?;
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(member.name_raw());
        let limit = match name.to_lowercase() {
            name if name.ends_with("sharedstrings.xml") => MAX_STRINGS_BYTES,
            name if name.ends_with("styles.xml") => MAX_STYLES_BYTES,
            _ => MAX_SHEET_BYTES,
        };
        xml::check_size(&name, member.size(), limit)?;
    }
    Ok(())
}

/// They belong to the workbook, but calamine gives them only with a sheet.
fn formats(workbook: &mut Workbook<'_>, sheet: &str) -> Result<Formats> {
    let counts_from_1904 = workbook.has_1904_epoch();
    let cells = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    let styles = cells.styles().iter().map(|style| match &style.number_format {
        Some(format) => (format.format_id.unwrap_or_default(), format.format_code.as_str()),
        None => (0, ""),
    });
    Ok(Formats::new(styles, counts_from_1904))
}

/// Also gives the last row in which it met a cell without a value.
fn read(
    workbook: &mut Workbook<'_>,
    name: &str,
    book: &Book<'_>,
    formats: &Formats,
    formulas: &Formulas,
) -> Result<(Sheet, Option<u32>)> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let (mut sheet, mut last_blank_row) = (Sheet::default(), None);
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let position = cell.get_position();
        let wants_more = match cell.get_value() {
            DataRef::Empty => {
                last_blank_row = Some(position.0);
                formulas.get(&position).map_or(Ok(true), |formula| book.put(&mut sheet, position, || formula.into()))
            }
            value => book.put(&mut sheet, position, || formats.show(value, style)),
        };
        if !wants_more? {
            break;
        }
    }
    Ok((sheet, last_blank_row))
}

/// Libraries such as openpyxl save formulas and no values.
fn uncalculated(workbook: &mut Workbook<'_>, name: &str, last_row: u32, options: &Options) -> Result<Formulas> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let (mut formulas, mut bytes) = (Formulas::new(), 0);
    while let Some(cell) = cells.next_cell_with_formula().map_err(damaged)?.filter(|cell| cell.pos.0 <= last_row) {
        if let (DataRef::Empty, Some(formula)) = (cell.value, cell.formula) {
            bytes += formula.len() + size_of::<((u32, u32), String)>();
            options.wants_more(bytes)?;
            formulas.insert(cell.pos, format!("={formula}"));
        }
    }
    Ok(formulas)
}
