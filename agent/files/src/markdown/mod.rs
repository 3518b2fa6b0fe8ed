//! Documents as Markdown. PDF, Word and PowerPoint go through markitdown, and all else is converted here.

mod delimited;
mod epub;
mod format;
mod office;
mod source;
mod textual;
mod workbook;
mod xml;

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use encoding_rs::Encoding;
use sandyard_core::Context;
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::format::Format;
pub use self::format::is_office_name;
use crate::encoding;
use crate::error::Failure;
use crate::paths::shown;
use crate::service::Files;

/// The largest document.
const MAX_DOCUMENT_BYTES: usize = 128 << 20;
const MAX_MARKDOWN_BYTES: usize = sandyard_markdown::MAX_TABLE_BYTES;
/// More than the editor shows.
const PREVIEW_BYTES: usize = 80 << 10;
/// For fetching, and again for converting.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Others wait their turn, since each can take much memory.
static CONVERSIONS: Semaphore = Semaphore::const_new(4);

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error("{0}")]
    BadArgument(String),
    #[error(transparent)]
    File(#[from] Failure),
    #[error("cannot fetch the document: {0}")]
    Fetch(String),
    #[error("the document is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("cannot convert the document: {0}")]
    Unreadable(String),
    #[error("PDF, Word and PowerPoint documents need Python with markitdown, which this image lacks")]
    NoConverter,
    #[error("cannot run the converter: {0}")]
    Io(#[from] std::io::Error),
}

type Result<T, E = ConvertError> = std::result::Result<T, E>;

impl From<sandyard_markdown::Error> for ConvertError {
    fn from(error: sandyard_markdown::Error) -> Self {
        unreadable(error)
    }
}

fn unreadable(cause: impl Display) -> ConvertError {
    ConvertError::Unreadable(cause.to_string())
}

fn damaged(cause: impl Display) -> ConvertError {
    unreadable(format_args!("it is damaged: {cause}"))
}

fn too_slow() -> ConvertError {
    unreadable(format_args!("it took over the limit of {TIMEOUT:?}"))
}

/// Bytes, and what their source said about them.
struct Document {
    bytes: Vec<u8>,
    /// A `Content-Type`, in lower case.
    media_type: String,
    name: String,
}

/// The part to convert. Ranges hold a first and a last number, counted from 1.
#[derive(Clone, Default, Serialize)]
pub struct Selection {
    pub page_range: Option<(i64, i64)>,
    pub slide_range: Option<(i64, i64)>,
    pub row_range: Option<(i64, i64)>,
    pub sheet_name: Option<String>,
}

#[derive(Default)]
struct Options {
    selection: Selection,
    encoding: Option<&'static Encoding>,
    /// Whether the start of the text is enough.
    is_preview: bool,
}

impl Options {
    /// Whether to read on, with this much Markdown made.
    fn wants_more(&self, bytes: usize) -> Result<bool> {
        if bytes > MAX_MARKDOWN_BYTES {
            let limit = MAX_MARKDOWN_BYTES >> 20;
            return Err(unreadable(format_args!(
                "its text is over the limit of {limit} MiB; view a part in the editor"
            )));
        }
        Ok(!self.is_preview || bytes <= PREVIEW_BYTES)
    }
}

#[derive(Default)]
pub struct Converted {
    pub markdown: String,
    /// What the Markdown lacks, or may have wrong.
    pub hint: Option<String>,
    pub metadata: serde_json::Map<String, serde_json::Value>,
}

impl Converted {
    /// For a reader who gets only the text, or only its start.
    pub fn with_hint_first(mut self) -> Self {
        if let Some(hint) = self.hint.take() {
            self.markdown = format!("[{hint}]\n\n{}", self.markdown).trim_end().to_owned();
        }
        self
    }
}

/// `uri` is `http`, `https`, `file` or `data`, or a plain path.
pub async fn convert(files: &Files, uri: &str, encoding: Option<&str>) -> Result<Converted> {
    let encoding = encoding::named(encoding).map_err(|error| ConvertError::BadArgument(error.to_string()))?;
    let turn = CONVERSIONS.acquire().await.ok();
    let document = source::load(files, uri.trim()).await?;
    run(&files.context, turn, document, Options { encoding, ..Options::default() }).await
}

/// For the editor, which shows only the start of the text.
pub async fn convert_office(context: &Context, path: &Path, selection: &Selection) -> Result<Converted> {
    let turn = CONVERSIONS.acquire().await.ok();
    let converted = if format::is_name_for_markitdown(&shown(path)) {
        office::convert(context, path, selection).await?
    } else {
        let document = source::read(&Files::new(context.clone()), &shown(path)).await?;
        run(context, turn, document, Options { selection: selection.clone(), encoding: None, is_preview: true }).await?
    };
    Ok(converted.with_hint_first())
}

async fn run(
    context: &Context,
    turn: Option<SemaphorePermit<'static>>,
    document: Document,
    options: Options,
) -> Result<Converted> {
    let detect = move || Format::of(&document).map(|format| (format, document));
    let (format, document) = tokio::task::spawn_blocking(detect).await.map_err(unreadable)??;
    let convert: fn(&Document, &Options) -> Result<Converted> = match format {
        Format::Office => {
            let copy = tempfile::NamedTempFile::new()?;
            tokio::fs::write(copy.path(), document.bytes).await?;
            return office::convert(context, copy.path(), &options.selection).await;
        }
        Format::Html => textual::html,
        Format::Delimited => textual::table,
        Format::Text => textual::plain,
        Format::Xlsx => workbook::xlsx::convert,
        Format::Xls => workbook::xls::convert,
        Format::Ods => workbook::ods::convert,
        Format::Epub => epub::convert,
    };
    // The work goes on if the caller leaves, so it keeps the turn.
    let work = move || {
        let _turn = turn;
        convert(&document, &options)
    };
    tokio::task::spawn_blocking(work).await.map_err(unreadable)?
}
