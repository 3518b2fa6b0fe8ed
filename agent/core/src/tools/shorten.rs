//! Cuts text and JSON down to a number of characters, keeping what a reader needs most.

use serde_json::Value;

/// The most that the mark in a cut text takes.
const MARK_CHARS: usize = 48;
/// An object with up to this many fields is a record, which keeps them all. A larger one is a list by another name.
const MAX_RECORD_FIELDS: usize = 32;
/// A list keeps its first items at this size, rather than all of them at a size that says nothing.
const MIN_ITEM_CHARS: usize = 2000;

/// The start and the end of `text`, since a failure is most often reported last.
pub fn text(text: &str, max_chars: usize) -> String {
    keep_ends(text, max_chars, |_| 1)
}

/// Shortens strings and lists until `value` takes about `max_chars` as JSON. It keeps its shape.
pub fn json(value: &mut Value, max_chars: usize) {
    let (sizes, is_record): (Vec<(usize, usize)>, bool) = match value {
        Value::String(text) => {
            *text = keep_ends(text, max_chars.saturating_sub(2), escaped_width);
            return;
        }
        Value::Array(items) => (items.iter().map(|item| (1, json_chars(item))).collect(), false),
        Value::Object(fields) => {
            let sizes = fields.iter().map(|(name, field)| (escaped_chars(name) + 4, json_chars(field)));
            (sizes.collect(), fields.len() <= MAX_RECORD_FIELDS)
        }
        _ => return,
    };
    let mut room = max_chars.saturating_sub(2);
    let overhead: usize = sizes.iter().map(|(overhead, _)| overhead).sum();
    let share = fair_share(sizes.iter().map(|(_, size)| *size), room.saturating_sub(overhead));
    let share = if is_record { share } else { share.max(MIN_ITEM_CHARS.min(room / 2)) };
    let (mut sizes, mut is_full) = (sizes.into_iter(), false);
    let mut keep = |item: &mut Value| {
        let (overhead, size) = sizes.next().unwrap_or_default();
        let needed = overhead + size.min(share);
        is_full |= needed > room && !(is_record && overhead <= MARK_CHARS);
        if !is_full && size > share {
            json(item, share);
        }
        room = room.saturating_sub(needed);
        !is_full
    };
    match value {
        Value::Array(items) => items.retain_mut(keep),
        Value::Object(fields) => fields.retain(|_, field| keep(field)),
        _ => {}
    }
}

pub fn json_chars(value: &Value) -> usize {
    value.as_str().map_or_else(|| value.to_string().chars().count(), |text| escaped_chars(text) + 2)
}

/// How many characters `text` takes inside a JSON string.
pub fn escaped_chars(text: &str) -> usize {
    text.chars().map(escaped_width).sum()
}

/// The largest size to which items can be cut so that together they fit in `room`. Small ones stay whole.
pub fn fair_share(sizes: impl Iterator<Item = usize>, mut room: usize) -> usize {
    let mut sizes: Vec<usize> = sizes.collect();
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index);
        if *size > share {
            return share;
        }
        room -= size;
    }
    usize::MAX
}

fn escaped_width(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
        ..' ' => 6,
        _ => 1,
    }
}

fn keep_ends(text: &str, max_chars: usize, width: fn(char) -> usize) -> String {
    let bytes_within = |characters: &mut dyn Iterator<Item = char>, limit: usize| -> usize {
        let mut used = 0;
        let fits = |character: &char| {
            used += width(*character);
            used <= limit
        };
        characters.take_while(fits).map(char::len_utf8).sum()
    };
    if bytes_within(&mut text.chars(), max_chars.max(MARK_CHARS)) == text.len() {
        return text.to_owned();
    }
    let side = max_chars.saturating_sub(MARK_CHARS) / 2;
    let (start, end) =
        (bytes_within(&mut text.chars(), side), text.len() - bytes_within(&mut text.chars().rev(), side));
    format!("{}\n[... {} characters truncated ...]\n{}", &text[..start], text[start..end].chars().count(), &text[end..])
}
