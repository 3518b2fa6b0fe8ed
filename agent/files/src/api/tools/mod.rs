//! `sandbox_file_operations`: the common calls behind one tool.

mod core_set;
mod reading;

pub(super) use reading::{Picture, keep_first_lines};
use sandyard_core::{Api, Call, ErrorCode, Group, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::content::{ContentEncoding, LineRange, MAX_READ_BYTES, NewContent};
use crate::error::Failure;
use crate::grep::GrepRequest;
use crate::service::Files;
use crate::{glob, listing};

const DESCRIPTION: &str = "Work with the sandbox's files. `read` a text file, a range of its lines, or an image; `write` or \
append `content`; `replace` every `content` with `target`; `search` one file for the regex in `content`; `grep` a \
directory for the regex in `pattern`; `find` or `glob` paths by the glob in `pattern`; `list` a directory. The answer \
is JSON.";

pub fn register(api: &mut Api<'_, Files>) {
    api.tool_with_call("sandbox_file_operations", Group::Files, DESCRIPTION, file_operations).destructive();
    core_set::register(api);
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Read,
    Write,
    Replace,
    Search,
    Find,
    List,
    Grep,
    Glob,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    action: Action,
    /// The file or directory: absolute, or relative to the workspace.
    path: String,
    /// write: the content. replace: the old text. search: the regex.
    content: Option<String>,
    /// replace: the new text.
    target: Option<String>,
    /// grep: a regex. find, glob: a glob, where `*.py` stays in the directory and `**/*.py` goes to every depth.
    pattern: Option<String>,
    /// write: `base64` for binary content.
    #[serde(default)]
    encoding: ContentEncoding,
    /// write: adds to the end of the file.
    #[serde(default)]
    append: bool,
    /// read: the first line, counted from 0.
    start_line: Option<i64>,
    /// read: the first line that is left out.
    end_line: Option<i64>,
    /// list, grep: also goes into subdirectories.
    #[serde(default)]
    recursive: bool,
    /// list, glob: includes names that start with a dot.
    #[serde(default)]
    show_hidden: bool,
    /// list: extensions to keep, such as `.py`.
    #[serde(default)]
    file_types: Vec<String>,
    /// grep: globs of the files to search.
    #[serde(default)]
    include: Vec<String>,
    /// grep, glob: globs to pass over, such as `node_modules`.
    #[serde(default)]
    exclude: Vec<String>,
    /// grep: ignores case.
    #[serde(default)]
    case_insensitive: bool,
    /// grep: takes the pattern as literal text.
    #[serde(default)]
    fixed_strings: bool,
    /// grep: lines to show before each match, up to 20.
    #[serde(default)]
    context_before: usize,
    /// grep: lines to show after each match, up to 20.
    #[serde(default)]
    context_after: usize,
    /// By default 500 for grep and 5000 for glob.
    max_results: Option<usize>,
    /// glob: leaves directories out; true by default.
    files_only: Option<bool>,
    /// glob: gives sizes and times; true by default.
    include_metadata: Option<bool>,
    /// read, write, replace, search: tries again as root if permission is denied.
    #[serde(default)]
    sudo: bool,
}

/// The fields that tell why a call failed.
struct Refusal(ErrorCode, Value);

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let details = failure.v1_details();
        Self(failure.code(), failure.with_remedy(json!({"message": details.message, "error": details})))
    }
}

fn required(value: Option<String>, name: &str) -> Result<String, Refusal> {
    value.ok_or_else(|| {
        Refusal(ErrorCode::InvalidRequest, json!({"error": format!("{name} is required for this action")}))
    })
}

async fn file_operations(files: Files, call: Call, arguments: Arguments) -> ToolResult {
    let (action, path, first_line) = (arguments.action, arguments.path.clone(), arguments.start_line.unwrap_or(0));
    let picture = if action == Action::Read { Picture::read(&files, &path).await } else { None };
    let result = match &picture {
        Some(picture) => Ok(json!({"message": picture.description()})),
        None => perform(files, arguments).await,
    };
    let code = result.as_ref().err().map(|Refusal(code, _)| *code);
    let mut answer = result.unwrap_or_else(|Refusal(_, fields)| fields);
    let note = match answer.get_mut("content") {
        Some(Value::String(text)) => keep_first_lines(text, first_line.max(0) as usize, call.room()),
        _ => None,
    };
    if let Some(note) = note {
        (answer["truncated"], answer["hint"]) = (true.into(), note.into());
    }
    (answer["action"], answer["path"], answer["success"]) = (json!(action), path.into(), code.is_none().into());
    if let Some(fields) = answer.as_object_mut() {
        fields.shift_remove("file");
        fields.sort_keys();
    }
    let output = ToolOutput::json(&answer).error_if(code);
    Ok(picture.iter().fold(output, |output, picture| picture.after(output)))
}

async fn perform(files: Files, arguments: Arguments) -> Result<Value, Refusal> {
    let Arguments { path, content, pattern, exclude, recursive, max_results, sudo, .. } = arguments;
    let files = files.with_sudo(sudo);
    Ok(match arguments.action {
        Action::Read => {
            let range = LineRange::signed(arguments.start_line, arguments.end_line);
            json!(files.read(&path, range, MAX_READ_BYTES).await?)
        }
        Action::Write => {
            let (content, encoding, append) = (required(content, "content")?, arguments.encoding, arguments.append);
            json!(files.write(&path, NewContent { content, encoding, append, ..Default::default() }).await?)
        }
        Action::Replace => {
            let (old, new) = (required(content, "content")?, required(arguments.target, "target")?);
            json!(files.replace_all(&path, old, new).await?)
        }
        Action::Search => {
            let found = files.search_lines(&path, required(content.or(pattern), "content")?).await?;
            with_count(&found, "match_count", found.matches.len())
        }
        Action::Find => {
            let found = files.find(&path, required(pattern, "pattern")?, listing::MAX_LIMIT).await?;
            with_count(&found, "file_count", found.files.len())
        }
        Action::List => {
            let options = listing::Options {
                depth: listing::depth(recursive, None),
                show_hidden: arguments.show_hidden,
                file_types: arguments.file_types,
                limit: listing::MAX_LIMIT,
                ..Default::default()
            };
            json!(files.list(&path, options).await?)
        }
        Action::Grep => {
            let request = GrepRequest {
                path,
                pattern: required(pattern, "pattern")?,
                include: arguments.include,
                exclude,
                case_insensitive: arguments.case_insensitive,
                fixed_strings: arguments.fixed_strings,
                recursive: Some(recursive),
                context_before: arguments.context_before,
                context_after: arguments.context_after,
                max_results,
                ..Default::default()
            };
            json!(files.grep(request).await?)
        }
        Action::Glob => {
            let options = glob::Options {
                exclude,
                include_hidden: arguments.show_hidden,
                files_only: arguments.files_only.unwrap_or(true),
                include_metadata: arguments.include_metadata.unwrap_or(true),
                limit: max_results.unwrap_or(glob::DEFAULT_MAX_RESULTS),
                ..glob::Options::new(required(pattern, "pattern")?)
            };
            json!(files.glob(&path, options).await?)
        }
    })
}

fn with_count(result: &impl Serialize, name: &str, count: usize) -> Value {
    let mut fields = json!(result);
    fields[name] = count.into();
    fields
}
