//! PDF, Word and PowerPoint, converted in a process of their own so that a damaged one can be stopped.

use std::io::ErrorKind;
use std::path::Path;

use sandyard_core::Context;
use sandyard_markdown::Bullet;
use serde::Deserialize;

use super::{ConvertError, Converted, Result, Selection, TIMEOUT, too_slow, unreadable};

const SCRIPT: &str = include_str!("office.py");
/// The script's exit code when markitdown is not installed.
const NOT_INSTALLED: i32 = 3;

#[derive(Deserialize)]
struct Printed {
    /// Markdown, then a table as HTML, then Markdown, and so on.
    parts: Vec<String>,
    hint: Option<String>,
    metadata: serde_json::Map<String, serde_json::Value>,
}

pub async fn convert(context: &Context, path: &Path, selection: &Selection) -> Result<Converted> {
    let Printed { mut parts, hint, metadata } = run_script(context, path, selection).await?;
    let join = move || {
        for table in parts.iter_mut().skip(1).step_by(2) {
            *table = sandyard_markdown::from_html(table, Bullet::Asterisk)?;
        }
        parts.retain(|part| !part.is_empty());
        Ok(Converted { markdown: parts.join("\n\n"), hint, metadata })
    };
    tokio::task::spawn_blocking(join).await.map_err(unreadable)?
}

async fn run_script(context: &Context, path: &Path, selection: &Selection) -> Result<Printed> {
    let mut command = context.command("python3");
    // Python imports from its directory first, so that must not be one of the user's.
    command.current_dir(context.runtime_dir("markdown")?);
    command.args(["-c", SCRIPT]).arg(path).arg(serde_json::json!(selection).to_string());
    let output = command.output(TIMEOUT).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => ConvertError::NoConverter,
        ErrorKind::TimedOut => too_slow(),
        _ => error.into(),
    })?;
    if output.status.code() == Some(NOT_INSTALLED) {
        return Err(ConvertError::NoConverter);
    }
    serde_json::from_slice(&output.stdout).map_err(|_| {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let cause = complaint.lines().last().filter(|_| output.status.code().is_some());
        ConvertError::Unreadable(cause.map_or_else(|| format!("the converter ended by {}", output.status), Into::into))
    })
}
