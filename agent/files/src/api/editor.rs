//! The editor's routes and its tool.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use axum::extract::State;
use sandyard_core::tools::DEFAULT_MAX_CHARS;
use sandyard_core::{Api, ApiError, Call, Group, Json, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::failure::{V1Result, v1};
use super::tools::Picture;
use super::v2;
use crate::access::Access;
use crate::content;
use crate::editor::{self, EditorResult};
use crate::error::{Error, Failure, Operation, Result};
use crate::markdown::{self, Selection};
use crate::service::Files;
use crate::text::ReplaceMode;

const DESCRIPTION: &str = "View, create and edit files. `view` shows a file with line numbers, a directory two \
levels deep, an image, or the text of a PDF or Office document. `create` makes a new file and refuses one that exists. \
`str_replace` replaces `old_str`, which must match exactly one place, whitespace included, unless `replace_mode` is \
given. `insert` adds lines after `insert_line`. `undo_edit` takes back the file's last edit. Edits keep the file's \
encoding, line ends and mode.";
/// Past this, the tool leaves out the whole file before and after an edit, unless its caller has raised the bound.
const MAX_ECHOED_BYTES: usize = 4000;

pub fn register(api: &mut Api<'_, Files>) {
    api.post("/v1/file/str_replace_editor", edit_v1).summary("View, create or edit a file, with undo");
    v2::post(api, "edit", edit_v2, "Replace or insert text in a file, or undo that");
    api.tool_with_call("sandbox_str_replace_editor", Group::Files, DESCRIPTION, tool).destructive();
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum EditorCommand {
    #[default]
    View,
    Create,
    StrReplace,
    Insert,
    UndoEdit,
}

#[derive(Default, Deserialize, JsonSchema)]
struct EditorRequest {
    command: EditorCommand,
    /// Absolute, or relative to the workspace.
    path: String,
    /// For `create`: the content of the file.
    file_text: Option<String>,
    /// For `str_replace`: the literal text to replace.
    old_str: Option<String>,
    /// For `str_replace`: the new text, empty if absent. For `insert`: the lines to insert.
    new_str: Option<String>,
    /// For `insert`: the line to insert after; 0 is the top.
    insert_line: Option<usize>,
    /// For `view`: the first and last line, counted from 1. A last line of -1 is the end.
    #[serde(default)]
    view_range: Vec<i64>,
    /// For `str_replace`: which occurrences to replace when there are several.
    replace_mode: Option<ReplaceMode>,
    /// For `view` of a PDF: the first and last page, counted from 1.
    #[serde(default)]
    page_range: Vec<i64>,
    /// For `view` of a workbook: the one sheet to show.
    sheet_name: Option<String>,
    /// For `view` of a workbook: the first and last row below the header, counted from 1.
    #[serde(default)]
    row_range: Vec<i64>,
    /// For `view` of a presentation: the first and last slide, counted from 1.
    #[serde(default)]
    slide_range: Vec<i64>,
    /// For `view` of a document: also gives its number of pages, sheets or slides.
    #[serde(default)]
    enable_metadata: bool,
    /// Of a text file that is not UTF-8, such as `windows-1251`. By default it is guessed.
    encoding: Option<String>,
}

impl EditorRequest {
    fn apply(self, access: &Access, path: &Path) -> Result<EditorResult> {
        fn required<T>(value: Option<T>, name: &str) -> Result<T> {
            value.ok_or_else(|| Error::bad_request(format!("{name} is required for this command")))
        }
        match self.command {
            EditorCommand::View => editor::view(access, path, &self.view_range),
            EditorCommand::Create => editor::create(access, path, required(self.file_text, "file_text")?),
            EditorCommand::StrReplace => {
                let (old, new) = (required(self.old_str, "old_str")?, self.new_str.unwrap_or_default());
                editor::replace(access, path, &old, &new, self.replace_mode)
            }
            EditorCommand::Insert => {
                let line = required(self.insert_line, "insert_line")?;
                editor::insert(access, path, line, &required(self.new_str, "new_str")?)
            }
            EditorCommand::UndoEdit => editor::undo(access, path),
        }
    }

    fn selection(&self) -> Result<Selection> {
        let pair = |range: &[i64], name: &str| match *range {
            [] => Ok(None),
            [first, last] => Ok(Some((first, last))),
            _ => Err(Error::bad_request(format!("{name} must hold a first and a last number"))),
        };
        Ok(Selection {
            page_range: pair(&self.page_range, "page_range")?,
            slide_range: pair(&self.slide_range, "slide_range")?,
            row_range: pair(&self.row_range, "row_range")?,
            sheet_name: self.sheet_name.clone(),
        })
    }
}

async fn run(files: &Files, request: EditorRequest) -> Result<EditorResult, Failure> {
    if request.command == EditorCommand::View && markdown::is_office_name(&request.path) {
        return view_document(files, request).await;
    }
    let files = files.clone().with_encoding(request.encoding.clone());
    files.run(Operation::EDIT, &request.path.clone(), |access, path| request.apply(access, path)).await
}

async fn view_document(files: &Files, request: EditorRequest) -> Result<EditorResult, Failure> {
    let selection = request.selection();
    let check = |_: &Access, path: &Path| {
        content::open(path, File::options().read(true))?;
        Ok((path.to_owned(), selection?))
    };
    let (path, selection) = files.run(Operation::EDIT, &request.path, check).await?;
    match markdown::convert_office(&files.context, &path, &selection).await {
        Ok(converted) => {
            let metadata = request.enable_metadata.then_some(converted.metadata);
            Ok(EditorResult { metadata, ..EditorResult::showing(&path, converted.markdown) })
        }
        Err(error) => Err(files.failure(Operation::EDIT, path, Error::bad_request(error))),
    }
}

/// The editor's own refusals, in the phrases that clients look for.
fn refusal(failure: &Failure) -> Option<String> {
    let path = failure.path.display();
    Some(match &failure.error {
        error if error.is(ErrorKind::NotFound) => format!("The path {path} does not exist."),
        error if error.is(ErrorKind::AlreadyExists) => {
            format!("{path} already exists, and `create` does not overwrite.")
        }
        Error::NoMatch => format!("No replacement was performed: old_str did not appear verbatim in {path}."),
        Error::Ambiguous(lines) => format!(
            "No replacement was performed. Multiple occurrences of old_str in lines {lines:?} of {path}: \
             add context to make it unique, or set replace_mode."
        ),
        Error::NoHistory => format!("No edit history found for {path}."),
        _ => return None,
    })
}

async fn edit_v1(State(files): State<Files>, Json(request): Json<EditorRequest>) -> V1Result<EditorResult> {
    let result = run(&files, request).await;
    if let Err(failure) = &result
        && let Some(reason) = refusal(failure)
    {
        return Err(ApiError::bad_request(reason).code(failure.code()));
    }
    v1(result)
}

#[derive(Deserialize, JsonSchema)]
struct FsEditRequest {
    /// `str_replace`, `insert` or `undo_edit`.
    command: String,
    path: String,
    /// Literal text.
    old_str: Option<String>,
    /// The new text, or the lines to insert.
    new_str: Option<String>,
    /// The line to insert after; 0 is the top.
    insert_line: Option<usize>,
    replace_mode: Option<ReplaceMode>,
    /// Of a text file that is not UTF-8, such as `windows-1251`. By default it is guessed.
    encoding: Option<String>,
}

async fn edit_v2(files: Files, request: FsEditRequest) -> Result<EditorResult, Failure> {
    let FsEditRequest { command, path, old_str, new_str, insert_line, replace_mode, encoding } = request;
    let edit = move |access: &Access, path: &Path| {
        let command = match command.as_str() {
            "str_replace" => EditorCommand::StrReplace,
            "insert" => EditorCommand::Insert,
            "undo_edit" => EditorCommand::UndoEdit,
            "view" => return Err(Error::bad_request("to view a file, use GET /v2/fs/read")),
            "create" => return Err(Error::bad_request("to create a file, use POST /v2/fs/write")),
            _ => return Err(Error::bad_request(format!("{command:?} is not str_replace, insert or undo_edit"))),
        };
        EditorRequest { command, old_str, new_str, insert_line, replace_mode, ..Default::default() }.apply(access, path)
    };
    files.with_encoding(encoding).run(Operation::EDIT, &path, edit).await
}

async fn tool(files: Files, call: Call, request: EditorRequest) -> ToolResult {
    let (command, path) = (request.command, request.path.clone());
    let picture = if command == EditorCommand::View { Picture::read(&files, &path).await } else { None };
    let result = match &picture {
        Some(picture) => Ok(EditorResult::showing(&files.context.absolute(&path), picture.description())),
        None => run(&files, request).await,
    };
    let code = result.as_ref().err().map(Failure::code);
    let mut answer = match result {
        Ok(result) => {
            let echoed: usize = result.old_content.iter().chain(&result.new_content).map(String::len).sum();
            let limit = if call.max_chars() > DEFAULT_MAX_CHARS { call.room() } else { MAX_ECHOED_BYTES };
            json!(if echoed > limit { EditorResult { old_content: None, new_content: None, ..result } } else { result })
        }
        Err(failure) => {
            let details = failure.v1_details();
            let reason = refusal(&failure);
            let message = reason.clone().unwrap_or_else(|| details.message.clone());
            let error = reason.map_or_else(|| json!(details), Into::into);
            failure.with_remedy(json!({"path": path, "message": message, "error": error}))
        }
    };
    answer["success"] = answer["error"].is_null().into();
    answer["command"] = json!(command);
    let output = ToolOutput::json(&answer).error_if(code);
    Ok(picture.iter().fold(output, |output, picture| picture.after(output)))
}
