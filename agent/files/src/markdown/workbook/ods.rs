//! OpenDocument spreadsheets. They store the text that each cell shows, which calamine drops, so the XML is read here.

use std::io::{BufRead, BufReader, Cursor};
use std::ops::Range;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{Book, MAX_SHEET_BYTES, Sheet};
use crate::markdown::xml::{self, Archive};
use crate::markdown::{Converted, Document, Options, Result, damaged};

/// Only alignment is lost past this.
const MAX_SPACES: u32 = 64;

pub fn convert(document: &Document, options: &Options) -> Result<Converted> {
    let mut archive = Archive::new(Cursor::new(&document.bytes)).map_err(damaged)?;
    let content = archive.by_name("content.xml").map_err(damaged)?;
    xml::check_size("content.xml", content.size(), MAX_SHEET_BYTES)?;
    let mut reader = Reader::from_reader(BufReader::new(content));
    reader.config_mut().expand_empty_elements = true;
    let (mut book, mut buffer) = (Book::new(options)?, Vec::new());
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(damaged)? {
            // The cells of a sheet that is not read, or not to its end, pass by here.
            Event::Start(table) if table.name().as_ref() == "table:table" => {
                if let Some(name) = xml::attribute(&table, "name")
                    && book.open_sheet(&name)?
                {
                    let sheet = read_sheet(&mut reader, &book)?;
                    book.close_sheet(sheet)?;
                }
            }
            Event::Eof => return book.finish("ods"),
            _ => {}
        }
    }
}

/// Equal rows, cells and spaces are stored once, with a count.
fn count(element: &BytesStart<'_>, attribute: &str) -> u32 {
    xml::attribute(element, attribute).and_then(|count| count.parse().ok()).unwrap_or(1)
}

fn skip(reader: &mut Reader<impl BufRead>, element: &BytesStart<'_>) -> Result<()> {
    reader.read_to_end_into(element.name(), &mut Vec::new()).map(drop).map_err(damaged)
}

fn read_sheet(reader: &mut Reader<impl BufRead>, book: &Book<'_>) -> Result<Sheet> {
    let (mut sheet, mut buffer) = (Sheet::default(), Vec::new());
    let (mut rows, mut columns) = (0..0u32, 0..0u32);
    let mut cells: Vec<(Range<u32>, String)> = Vec::new();
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(element) => match element.local_name().as_ref() {
                "table-row" => {
                    rows = rows.end..rows.end.saturating_add(count(&element, "number-rows-repeated"));
                    columns = 0..0;
                }
                name @ ("table-cell" | "covered-table-cell") => {
                    columns = columns.end..columns.end.saturating_add(count(&element, "number-columns-repeated"));
                    let text = read_cell(reader, &element)?;
                    if name == "table-cell" && !text.is_empty() {
                        cells.push((columns.clone(), text));
                    }
                }
                "shapes" => skip(reader, &element)?,
                _ => {}
            },
            Event::End(element) if element.local_name().as_ref() == "table-row" && !cells.is_empty() => {
                for row in rows.clone() {
                    for (column, text) in
                        cells.iter().flat_map(|(columns, text)| columns.clone().map(move |at| (at, text)))
                    {
                        if !book.put(&mut sheet, (row, column), || text.into())? {
                            return Ok(sheet);
                        }
                    }
                }
                cells.clear();
            }
            Event::End(element) if element.local_name().as_ref() == "table" => return Ok(sheet),
            Event::Eof => return Err(damaged("it ends inside a sheet")),
            _ => {}
        }
    }
}

fn read_cell(reader: &mut Reader<impl BufRead>, cell: &BytesStart<'_>) -> Result<String> {
    let (mut text, mut buffer, mut depth) = (String::new(), Vec::new(), 0);
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(damaged)? {
            // A comment or a drawing.
            Event::Start(element) if depth == 0 && element.local_name().as_ref() != "p" => skip(reader, &element)?,
            Event::Start(element) => {
                depth += 1;
                match element.local_name().as_ref() {
                    "p" | "line-break" => text.push('\n'),
                    "tab" => text.push('\t'),
                    "s" => text.push_str(&" ".repeat(count(&element, "c").min(MAX_SPACES) as usize)),
                    _ => {}
                }
            }
            Event::End(_) if depth > 0 => depth -= 1,
            Event::End(_) | Event::Eof => break,
            event if depth > 0 => xml::append_text(&mut text, &event),
            _ => {}
        }
    }
    // A library may have stored only the value.
    let mut values = ["value", "date-value", "time-value", "boolean-value", "string-value"].into_iter();
    Ok(if text.is_empty() { values.find_map(|name| xml::attribute(cell, name)).unwrap_or_default() } else { text })
}
