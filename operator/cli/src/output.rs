//! What the command prints. Results go to standard output, and everything else to standard error.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

/// As a shell reports a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Name,
    Wide,
}

/// Whoever read the output has stopped, as `head` does. That needs no message.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct OutputClosed;

pub fn write(mut stream: impl Write, bytes: &[u8]) -> Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        written => Ok(written?),
    }
}

pub fn print(line: impl std::fmt::Display) -> Result<()> {
    write(io::stdout(), format!("{line}\n").as_bytes())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{}", one_line(&line.to_string()));
}

/// Messages may come from a sandbox, which must not get to steer the terminal.
pub fn one_line(text: &str) -> String {
    let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// What was being done, and the cause at the bottom. The libraries' layers in between only repeat those.
pub fn explain(error: &anyhow::Error) -> String {
    let refusal = error.chain().find_map(|cause| cause.downcast_ref::<Box<kube::core::Status>>());
    let cause = refusal.map_or_else(|| error.root_cause().to_string(), |status| status.message.clone());
    let doing = error.to_string();
    one_line(&if doing.contains(&cause) { doing } else { format!("{doing}: {cause}") })
}

pub fn fail(error: &anyhow::Error) -> ExitCode {
    if error.is::<OutputClosed>() {
        return CLOSED_PIPE.into();
    }
    note(format_args!("error: {}", explain(error)));
    ExitCode::FAILURE
}

/// Columns as kubectl lays them out.
pub fn print_table(rows: &[Vec<String>]) -> Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        print(cells.join("   ").trim_end())
    })
}
