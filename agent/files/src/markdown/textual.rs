//! Converting the formats that are text.

use std::borrow::Cow;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use regex::{Captures, Regex};
use sandyard_markdown::Bullet;

use super::{ConvertError, Converted, Document, Options, Result, delimited, unreadable};
use crate::content::MAX_TEXT_BYTES;
use crate::encoding;

/// How far into a page its `charset` is looked for.
const CHARSET_SCAN_BYTES: usize = 2048;

pub fn html(document: &Document, options: &Options) -> Result<Converted> {
    let head = String::from_utf8_lossy(&document.bytes[..document.bytes.len().min(CHARSET_SCAN_BYTES)]).to_lowercase();
    // A page that was saved again as UTF-8 often still names its first encoding.
    let in_page = charset(&head).filter(|_| str::from_utf8(&document.bytes).is_err()).map(Encoding::output_encoding);
    let is_xml =
        document.media_type.contains("xhtml") || document.name.ends_with(".xhtml") || head.starts_with("<?xml");
    convert(document, options, in_page, |text| {
        let html = if is_xml { with_end_tags(text) } else { text.into() };
        Ok((sandyard_markdown::from_html(&html, Bullet::Asterisk)?, None))
    })
}

pub fn table(document: &Document, options: &Options) -> Result<Converted> {
    let is_tabbed = document.media_type.contains("tab-separated") || document.name.to_lowercase().ends_with(".tsv");
    convert(document, options, None, |text| delimited::convert(text, is_tabbed))
}

pub fn plain(document: &Document, options: &Options) -> Result<Converted> {
    convert(document, options, None, |text| Ok((text.to_owned(), None)))
}

/// `to_markdown` may give a hint too.
fn convert(
    document: &Document,
    options: &Options,
    in_page: Option<&'static Encoding>,
    to_markdown: impl FnOnce(&str) -> Result<(String, Option<String>)>,
) -> Result<Converted> {
    if document.bytes.len() > MAX_TEXT_BYTES {
        return Err(ConvertError::TooLarge(MAX_TEXT_BYTES));
    }
    let known = options.encoding.or_else(|| charset(&document.media_type)).or(in_page);
    let (text, used, has_errors) = known.unwrap_or_else(|| encoding::guess(&document.bytes)).decode(&document.bytes);
    if text.contains('\0') {
        return Err(unreadable(
            "it is not HTML, PDF, docx, pptx, xlsx, xls, ods or EPUB, and it has NUL bytes, which CSV and text have only \
             if their `encoding` is utf-16le or utf-16be",
        ));
    }
    let is_guess = known.is_none() && used != UTF_8 && Encoding::for_bom(&document.bytes).is_none();
    let encoding_hint = match used.name() {
        name if has_errors => {
            Some(format!("Some bytes are not {name}, and show as \u{fffd}. Name another `encoding`."))
        }
        name if is_guess => {
            Some(format!("The encoding was guessed as {name}. If the text is wrong, name its `encoding`."))
        }
        _ => None,
    };
    let (markdown, hint) = to_markdown(&text)?;
    let hint = encoding_hint.into_iter().chain(hint).reduce(|first, second| format!("{first} {second}"));
    Ok(Converted { markdown, hint, ..Converted::default() })
}

fn charset(label: &str) -> Option<&'static Encoding> {
    let name = label.split_once("charset=")?.1.trim_start_matches(['"', '\'']);
    Encoding::for_label_no_replacement(name.split(['"', '\'', ';', ' ', '>', '/']).next()?.as_bytes())
}

/// To an HTML parser, XHTML's `<title/>` or `<script/>` never ends, and takes the rest of the page with it.
fn with_end_tags(xhtml: &str) -> Cow<'_, str> {
    static EMPTY_ELEMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"<([a-z][a-z0-9]*)([ \t\r\n][^<>]*)?/>").expect("the pattern is valid"));
    EMPTY_ELEMENT.replace_all(xhtml, |tag: &Captures| match &tag[1] {
        // HTML reads `</br>` as a second break.
        "br" => "<br>".to_owned(),
        name => format!("{}></{name}>", &tag[0][..tag[0].len() - 2]),
    })
}
