//! CSV and its relatives, as spreadsheets in different countries save them. Every field stays as it was typed.

use std::collections::BTreeMap;

use csv::StringRecord;
use sandyard_markdown::{Grid, Header};

use super::{Result, unreadable};

/// Among equals, the later wins.
const DELIMITERS: [u8; 4] = [b',', b'|', b';', b'\t'];
/// Text has none, so it splits nothing.
const NO_DELIMITER: u8 = 0;
const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_RECORDS: usize = 200;
const MAX_TITLE_LINES: usize = 20;

/// Gives the Markdown and any hint. Lines above the header become paragraphs above the table.
pub fn convert(text: &str, is_tabbed: bool) -> Result<(String, Option<String>)> {
    let line_count = text.lines().count();
    // DOS programs end a file with Ctrl-Z.
    let text = text.trim_end_matches('\u{1a}');
    let (text, delimiter) = match declared_delimiter(text) {
        Some((delimiter, rest)) => (rest, delimiter),
        None if is_tabbed && text.contains('\t') => (text, b'\t'),
        None => (text, find_delimiter(text)),
    };
    let (text, unclosed) = tidy_quotes(text, delimiter.into());
    let hint = unclosed.map(|rest| {
        let line = line_count + 1 - rest.lines().count();
        format!("The quote that opens on line {line} is never closed, so the rest of the file is one cell.")
    });
    let text = text.as_str();
    let sample = sample(text, delimiter);
    let (width, _) = usual_width(&sample);
    let is_title = |record: &StringRecord| record.len() == 1 || 2 * filled_width(record) < width;
    let header = sample.iter().position(|record| !is_title(record));
    let titles = header.filter(|header| *header <= MAX_TITLE_LINES).unwrap_or(0);

    let separator = char::from(delimiter).to_string();
    let line = |record: &StringRecord| Vec::from_iter(record.iter().take(filled_width(record))).join(&separator);
    let mut blocks: Vec<String> = sample[..titles].iter().map(line).collect();
    let mut grid = Grid::default();
    for (row, record) in (0..).zip(records(text, delimiter).skip(titles)) {
        for (column, field) in (0..).zip(&record.map_err(unreadable)?) {
            grid.put_text(row, column, field);
        }
    }
    blocks.push(grid.into_markdown(Header::FirstRow)?);
    Ok((blocks.join("\n\n"), hint))
}

/// People type a space between a comma and a quote, after which the parser would take the quote as text.
/// Also gives the text from a quote that is never closed.
fn tidy_quotes(text: &str, delimiter: char) -> (String, Option<&str>) {
    let (mut tidy, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find('"') {
        tidy.push_str(&rest[..at]);
        rest = &rest[at..];
        let before = tidy.trim_end_matches(' ');
        let mut end = 1;
        if before.is_empty() || before.ends_with([delimiter, '\r', '\n']) {
            let Some(length) = quoted_length(rest) else { return (tidy + rest, Some(rest)) };
            if delimiter != ' ' {
                tidy.truncate(before.len());
            }
            end = length;
        }
        tidy.push_str(&rest[..end]);
        rest = &rest[end..];
    }
    (tidy + rest, None)
}

/// Of the field that `text` starts with, in which two quotes stand for one.
fn quoted_length(text: &str) -> Option<usize> {
    let mut end = 0;
    while text[end..].starts_with('"') {
        end += text[end + 1..].find('"')? + 2;
    }
    Some(end)
}

/// Excel takes a first line of `sep=;`.
fn declared_delimiter(text: &str) -> Option<(u8, &str)> {
    let (line, rest) = text.split_once(['\r', '\n'])?;
    match *line.trim_matches('"').to_ascii_lowercase().strip_prefix("sep=")?.as_bytes() {
        [delimiter, ref padding @ ..] if padding.iter().all(|byte| *byte == delimiter) => Some((delimiter, rest)),
        _ => None,
    }
}

/// Without the blank ones.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    reader.into_records().filter(|record| !record.as_ref().is_ok_and(|record| filled_width(record) == 0))
}

fn start(text: &str) -> &str {
    &text[..text.floor_char_boundary(SAMPLE_BYTES)]
}

fn sample(text: &str, delimiter: u8) -> Vec<StringRecord> {
    records(start(text), delimiter).flatten().take(SAMPLE_RECORDS).collect()
}

/// A spreadsheet pads short lines with empty fields.
fn filled_width(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|field| field.trim().is_empty()).count()
}

/// The commonest number of fields above one, and how many records have it.
fn usual_width(sample: &[StringRecord]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for record in sample.iter().filter(|record| record.len() > 1) {
        *counts.entry(record.len()).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or((1, 0))
}

/// The one that splits the most records, and the most evenly, from the first that it splits at all.
fn find_delimiter(text: &str) -> u8 {
    let rank = |delimiter: u8| {
        let sample = sample(text, delimiter);
        let first = sample.iter().position(|record| record.len() > 1)?;
        let split = sample.iter().filter(|record| record.len() > 1).count();
        let (width, even) = usual_width(&sample);
        let score = (split + even) as isize - 2 * (sample.len() - first - split) as isize;
        let sure = sure_delimiters(start(text), delimiter);
        // Under a heading of one field, these are more likely one column of sentences or of decimal commas.
        let is_one_column = first > 0 && (split < 2 || score <= 0 || sure == 0 && width == 2);
        (!is_one_column).then_some(((score, sure), delimiter))
    };
    DELIMITERS.into_iter().filter_map(rank).max_by_key(|(rank, _)| *rank).map_or(NO_DELIMITER, |(_, best)| best)
}

/// Counts those outside quotes, leaving out the commas that may belong to a number or a sentence.
fn sure_delimiters(text: &str, delimiter: u8) -> usize {
    let is_sure = |part: &[u8], at: usize| {
        let is_digit = |at: usize| part.get(at).is_some_and(u8::is_ascii_digit);
        delimiter != b',' || !(part.get(at + 1) == Some(&b' ') || is_digit(at.wrapping_sub(1)) && is_digit(at + 1))
    };
    let count = |part: &[u8]| (0..part.len()).filter(|at| part[*at] == delimiter && is_sure(part, *at)).count();
    text.split('"').step_by(2).map(str::as_bytes).map(count).sum()
}
