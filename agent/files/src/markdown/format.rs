//! Which kind of document some bytes are.

use std::io::Cursor;

use zip::ZipArchive;

use super::{ConvertError, Document, Result, damaged, unreadable, xml};

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// Of the container that Office used before 2007, and still uses for files with a password.
const COMPOUND_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";
const FOR_MARKITDOWN: [&str; 3] = ["pdf", "docx", "pptx"];
const BINARY: [&str; 5] = ["xlsx", "xlsm", "xls", "ods", "epub"];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Html,
    Delimited,
    Text,
    Xlsx,
    Xls,
    Ods,
    Epub,
    /// PDF, Word or PowerPoint.
    Office,
}

impl Format {
    /// Content decides before a label does, since servers call many things `application/octet-stream`.
    pub fn of(document: &Document) -> Result<Self> {
        let bytes = document.bytes.as_slice();
        let start = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(512)]).0.trim_start().to_lowercase();
        let subtype = document.media_type.split(['/', ';']).nth(1).unwrap_or_default().trim();
        Ok(match (subtype, extension(&document.name).as_str()) {
            _ if bytes.starts_with(ZIP_MAGIC) => return Self::of_zip(bytes),
            _ if bytes.starts_with(COMPOUND_MAGIC) => return Self::of_compound_file(bytes),
            _ if start.starts_with("%pdf-") => Self::Office,
            ("html" | "xhtml+xml", _) => Self::Html,
            ("csv" | "tab-separated-values", _) | (_, "csv" | "tsv") => Self::Delimited,
            (_, "html" | "htm" | "xhtml") => Self::Html,
            _ if start.starts_with("<!doctype html") || start.starts_with("<html") => Self::Html,
            // Many programs "export to Excel" by giving text this name.
            (_, "xls") | ("vnd.ms-excel", _) if start.contains("<workbook") => return Err(unsupported()),
            (_, "xls") | ("vnd.ms-excel", _) => {
                if start.starts_with('<') {
                    Self::Html
                } else {
                    Self::Delimited
                }
            }
            (_, extension) if BINARY.contains(&extension) => return Err(damaged(format!("it is no {extension} file"))),
            (_, extension) if FOR_MARKITDOWN.contains(&extension) => Self::Office,
            _ if subtype == "pdf" || subtype.contains("officedocument") => Self::Office,
            _ => Self::Text,
        })
    }

    fn of_zip(bytes: &[u8]) -> Result<Self> {
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        let has = |start: &str| archive.file_names_raw().any(|name| name.starts_with(start.as_bytes()));
        match () {
            () if has("word/") || has("ppt/") => Ok(Self::Office),
            () if has("xl/") && !has("xl/workbook.bin") => Ok(Self::Xlsx),
            () if has("META-INF/container.xml") => Ok(Self::Epub),
            () => match xml::member(&mut archive, "mimetype") {
                Ok(kind) if kind.starts_with(b"application/vnd.oasis.opendocument.spreadsheet") => Ok(Self::Ods),
                _ => Err(unsupported()),
            },
        }
    }

    fn of_compound_file(bytes: &[u8]) -> Result<Self> {
        match cfb::CompoundFile::open(Cursor::new(bytes)) {
            Ok(file) if file.exists("EncryptedPackage") => Err(unreadable("it is protected by a password")),
            Ok(file) if !file.exists("Workbook") && !file.exists("Book") => Err(unsupported()),
            _ => Ok(Self::Xls),
        }
    }
}

fn unsupported() -> ConvertError {
    unreadable(
        "it is not HTML, PDF, docx, pptx, xlsx, xls, ods, EPUB, CSV or text; \
         `soffice --convert-to` can make one of these from another office format",
    )
}

fn extension(name: &str) -> String {
    name.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).unwrap_or_default()
}

pub fn is_name_for_markitdown(name: &str) -> bool {
    FOR_MARKITDOWN.contains(&extension(name).as_str())
}

/// Whether the editor shows such a file as a document, not as lines of text.
pub fn is_office_name(name: &str) -> bool {
    is_name_for_markitdown(name) || BINARY.contains(&extension(name).as_str())
}
