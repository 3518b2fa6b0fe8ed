//! The XML files inside a zipped document.

use std::io::{Cursor, Read};

use quick_xml::XmlVersion;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::{Result, damaged, unreadable};
use crate::content::MAX_TEXT_BYTES;

pub type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

/// Reading stops at the size that a member declares, so that size bounds the memory and the time that it takes.
pub fn check_size(name: &str, size: u64, limit: usize) -> Result<()> {
    if size > limit as u64 {
        return Err(unreadable(format_args!("its part {name} unpacks to over the limit of {} MiB", limit >> 20)));
    }
    Ok(())
}

pub fn member(archive: &mut Archive<'_>, name: &str) -> Result<Vec<u8>> {
    let mut member = archive.by_name(name).map_err(|error| damaged(format_args!("{name}: {error}")))?;
    check_size(name, member.size(), MAX_TEXT_BYTES)?;
    let mut bytes = Vec::new();
    member.read_to_end(&mut bytes).map_err(damaged)?;
    Ok(bytes)
}

/// By its name without a prefix.
pub fn attribute(element: &BytesStart<'_>, name: &str) -> Option<String> {
    let found = element.attributes().flatten().find(|attribute| attribute.key.local_name().as_ref() == name)?;
    Some(found.normalized_value(XmlVersion::default()).ok()?.into_owned())
}

/// Adds the characters of an event, if it has any.
pub fn append_text(text: &mut String, event: &Event<'_>) {
    match event {
        Event::Text(_) | Event::CData(_) => text.push_str(event),
        Event::GeneralRef(reference) => match reference.resolve_char_ref() {
            Ok(Some(character)) => text.push(character),
            _ => text.push_str(resolve_xml_entity(reference).unwrap_or_default()),
        },
        _ => {}
    }
}
