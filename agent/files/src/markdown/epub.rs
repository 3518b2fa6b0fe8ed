//! An EPUB book: its title and authors, then its chapters in reading order.

use std::collections::HashMap;
use std::io::Cursor;
use std::time::Instant;

use percent_encoding::percent_decode_str;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use serde_json::Map;
use url::Url;

use super::xml::{self, Archive};
use super::{Converted, Document, Options, Result, TIMEOUT, damaged, textual, too_slow, unreadable};

pub fn convert(document: &Document, options: &Options) -> Result<Converted> {
    let deadline = Instant::now() + TIMEOUT;
    let mut archive = Archive::new(Cursor::new(&document.bytes)).map_err(damaged)?;
    let package = Package::read(&mut archive)?;
    let mut encrypted = Vec::new();
    if archive.index_for_name("META-INF/encryption.xml").is_some() {
        visit(&mut archive, "META-INF/encryption.xml", |element, _| encrypted.extend(xml::attribute(element, "URI")))?;
    }

    let facts = [("Title", &package.titles), ("Authors", &package.authors)].into_iter();
    let facts = facts.filter(|(_, values)| !values.is_empty());
    let mut markdown = String::from_iter(facts.map(|(name, values)| format!("**{name}:** {}\n\n", values.join(", "))));
    for name in package.chapters {
        if encrypted.iter().any(|uri| percent_decode_str(uri).decode_utf8_lossy() == name) {
            return Err(unreadable("its chapters are encrypted (DRM)"));
        }
        if Instant::now() > deadline {
            return Err(too_slow());
        }
        let bytes = xml::member(&mut archive, &name)?;
        let chapter = textual::html(&Document { bytes, media_type: "application/xhtml+xml".into(), name }, options)?;
        if !chapter.markdown.is_empty() {
            markdown.extend([&chapter.markdown, "\n\n"]);
        }
        if !options.wants_more(markdown.len())? {
            break;
        }
    }
    markdown.truncate(markdown.trim_end().len());
    Ok(Converted { markdown, hint: None, metadata: Map::from_iter([("file_type".into(), "epub".into())]) })
}

#[derive(Default)]
struct Package {
    titles: Vec<String>,
    authors: Vec<String>,
    /// Their names in the archive.
    chapters: Vec<String>,
}

impl Package {
    fn read(archive: &mut Archive<'_>) -> Result<Self> {
        let mut paths = Vec::new();
        visit(archive, "META-INF/container.xml", |element, _| paths.extend(xml::attribute(element, "full-path")))?;
        let path = paths.first().ok_or_else(|| damaged("it names no package"))?;
        let (mut package, mut items, mut spine) = (Self::default(), HashMap::new(), Vec::new());
        visit(archive, path, |element, text| match element.local_name().as_ref() {
            "title" => package.titles.push(text.trim().to_owned()),
            "creator" => package.authors.push(text.trim().to_owned()),
            "item" => items.extend(xml::attribute(element, "id").zip(xml::attribute(element, "href"))),
            "itemref" => spine.extend(xml::attribute(element, "idref")),
            _ => {}
        })?;
        let base = Url::parse("epub:/").and_then(|root| root.join(path)).map_err(damaged)?;
        for id in spine {
            let link = items.get(&id).ok_or_else(|| damaged(format_args!("it lacks the chapter {id}")))?;
            let url = base.join(link).map_err(damaged)?;
            package.chapters.push(percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy().into());
        }
        Ok(package)
    }
}

/// Shows `see` each element that has no children, with its text.
fn visit(archive: &mut Archive<'_>, name: &str, mut see: impl FnMut(&BytesStart<'_>, &str)) -> Result<()> {
    let bytes = xml::member(archive, name)?;
    let source = crate::encoding::guess(&bytes).decode(&bytes).0;
    let mut reader = Reader::from_str(&source);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut text) = (None, String::new());
    loop {
        match reader.read_event().map_err(damaged)? {
            Event::Start(element) => (open, text) = (Some(element), String::new()),
            Event::End(_) => open.take().iter().for_each(|element| see(element, &text)),
            Event::Eof => return Ok(()),
            event => xml::append_text(&mut text, &event),
        }
    }
}
