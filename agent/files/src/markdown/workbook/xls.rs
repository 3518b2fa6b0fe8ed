//! Excel's format before 2007. calamine reads the values, but keeps the number formats to itself, so those are read
//! here from the records that [MS-XLS] describes.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use calamine::{Data, DataRef, Reader, Xls, XlsError, XlsOptions};

use super::value::Formats;
use super::{Book, Sheet, worksheet_names};
use crate::markdown::{Converted, Document, Options, Result, damaged, unreadable};

/// The whole workbook is held in memory, with the empty cells between the others.
const MAX_CELLS: usize = 4_000_000;

const FORMULA: u16 = 0x0006;
const END: u16 = 0x000a;
const SHEET: u16 = 0x0085;
const NUMBER_RUN: u16 = 0x00bd;
const STYLE: u16 = 0x00e0;
const NUMBER: u16 = 0x0203;
const SHORT_NUMBER: u16 = 0x027e;
const FORMAT: u16 = 0x041e;

pub fn convert(document: &Document, options: &Options) -> Result<Converted> {
    let mut limits = XlsOptions::default();
    limits.max_cells = MAX_CELLS;
    let mut workbook = Xls::new_with_options(Cursor::new(&document.bytes), limits).map_err(|error| match error {
        XlsError::Password => unreadable("it is protected by a password"),
        error => unreadable(error),
    })?;
    let stream = record_stream(&document.bytes).unwrap_or_default();
    let formats = formats(&stream, workbook.has_1904_epoch());
    let starts: HashMap<String, usize> = workbook.sheet_names().into_iter().zip(sheet_starts(&stream)).collect();
    let mut book = Book::new(options)?;
    for name in worksheet_names(workbook.sheets_metadata()) {
        if !book.open_sheet(&name)? {
            continue;
        }
        let styles = cell_styles(starts.get(&name).and_then(|start| stream.get(*start..)).unwrap_or_default());
        let range = workbook.worksheet_range(&name).map_err(damaged)?;
        let ((top, left), mut sheet) = (range.start().unwrap_or_default(), Sheet::default());
        for (row, column, value) in range.used_cells() {
            let (position, value) = ((top + row as u32, left + column as u32), borrowed(value));
            let style = styles.get(&position).map_or(usize::MAX, |style| usize::from(*style));
            if !book.put(&mut sheet, position, || formats.show(&value, style))? {
                break;
            }
        }
        book.close_sheet(sheet)?;
    }
    book.finish("xls")
}

fn borrowed(value: &Data) -> DataRef<'_> {
    match value {
        Data::Empty => DataRef::Empty,
        Data::String(text) | Data::DateTimeIso(text) | Data::DurationIso(text) => DataRef::SharedString(text),
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::Bool(value) => DataRef::Bool(*value),
        Data::DateTime(moment) => DataRef::DateTime(*moment),
        Data::Error(error) => DataRef::Error(error.clone()),
    }
}

/// A file from before Excel 97 has none by this name, and so shows plain numbers and ISO dates.
fn record_stream(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut stream = Vec::new();
    cfb::CompoundFile::open(Cursor::new(bytes))?.open_stream("Workbook")?.read_to_end(&mut stream)?;
    Ok(stream)
}

fn word(data: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*data.get(offset..)?.first_chunk()?))
}

/// The type and the data of each, up to the end of the workbook's own part or of a sheet's cells.
fn records(mut stream: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (kind, length) = (word(stream, 0).filter(|kind| *kind != END)?, word(stream, 2)?);
        let data;
        (data, stream) = stream[4..].split_at_checked(length.into())?;
        Some((kind, data))
    })
}

fn records_of(stream: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
    records(stream).filter(move |(kind, _)| *kind == wanted).map(|(_, data)| data)
}

fn sheet_starts(stream: &[u8]) -> impl Iterator<Item = usize> {
    records_of(stream, SHEET).filter_map(|data| Some(u32::from_le_bytes(*data.first_chunk()?) as usize))
}

fn formats(stream: &[u8], counts_from_1904: bool) -> Formats {
    let code = |data: &[u8]| {
        let (is_wide, text) = (data.get(4)? & 1 == 1, &data[5..]);
        let code = if is_wide { encoding_rs::UTF_16LE.decode(text).0 } else { encoding_rs::mem::decode_latin1(text) };
        Some((word(data, 0)?, code.into_owned()))
    };
    let codes: HashMap<u16, String> = records_of(stream, FORMAT).filter_map(code).collect();
    let styles = records_of(stream, STYLE).map(|data| {
        let id = word(data, 2).unwrap_or_default();
        let code = codes.get(&id).map(String::as_str).or_else(|| ssfmt::format_code_from_id(id.into()));
        (id.into(), code.unwrap_or_default())
    });
    Formats::new(styles, counts_from_1904)
}

/// Of the cells that can hold a number, by row and column.
fn cell_styles(sheet: &[u8]) -> HashMap<(u32, u32), u16> {
    let mut styles = HashMap::new();
    for (kind, data) in records(sheet) {
        let count = match kind {
            NUMBER | SHORT_NUMBER | FORMULA => 1,
            NUMBER_RUN => data.len().saturating_sub(6) / 6,
            _ => continue,
        };
        let cell = |index: usize| {
            let position = (word(data, 0)?.into(), u32::from(word(data, 2)?) + index as u32);
            Some((position, word(data, 4 + 6 * index)?))
        };
        styles.extend((0..count).filter_map(cell));
    }
    styles
}
