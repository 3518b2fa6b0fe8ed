//! `exec`: a command on pipes, streamed both ways.

use std::collections::BTreeMap;
use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use futures::{StreamExt, TryStreamExt};
use reqwest::{Method, StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::shell;
use crate::arguments::{sandbox_name, variable};
use crate::cluster::Cluster;
use crate::ingress::{Connection, Refusal};
use crate::output;

const INPUT_BYTES: usize = 1 << 20;
const MAX_LINE_BYTES: usize = 1 << 20;
const INTERRUPTED: u8 = 130;

#[derive(Args)]
pub struct Options {
    /// The sandbox
    #[arg(value_parser = sandbox_name)]
    name: String,
    /// A program and its arguments, or one argument that is a shell script
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    /// The directory to run in [default: the home]
    #[arg(short, long, value_name = "DIRECTORY")]
    workdir: Option<String>,
    /// Set an environment variable; NAME alone takes its value from your shell
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Do not pass standard input to the command
    #[arg(long)]
    no_stdin: bool,
    /// Run it on a terminal
    #[arg(short, long)]
    tty: bool,
    /// Has no effect, as input is always passed on. Accepted for compatibility with kubectl.
    #[arg(short = 'i', long, hide = true)]
    stdin: bool,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    Started {
        command_id: String,
    },
    Output {
        stream: String,
        data: String,
    },
    Exit {
        exit_code: i32,
    },
    #[serde(other)]
    Other,
}

pub async fn run(cluster: &Cluster, options: Options) -> Result<ExitCode> {
    if options.tty {
        return shell::run_command(cluster, &options.name, &terminal_script(&options)).await;
    }
    let connection = Connection::open(cluster, &options.name).await?;
    let (program, arguments) = options.command.split_first().context("no command was given")?;
    let request = connection.request(Method::POST, "/v2/commands").header(header::ACCEPT, "application/x-ndjson");
    let request = request.json(&json!({
        "command": program,
        "shell": if arguments.is_empty() { "auto" } else { "none" },
        "args": arguments,
        "cwd": options.workdir,
        "env": BTreeMap::from_iter(options.env),
        "open_stdin": !options.no_stdin,
    }));
    let mut interrupts = signal(SignalKind::interrupt())?;
    let body = StreamReader::new(connection.send(request).await?.bytes_stream().map_err(io::Error::other));
    let mut lines = FramedRead::new(body, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
    let mut next = async || -> Result<Event> {
        let line = lines.next().await.and_then(Result::ok).context("lost the connection before the command ended")?;
        Ok(serde_json::from_str(&line)?)
    };

    let Event::Started { command_id } = next().await? else { bail!("the sandbox did not start the command") };
    let path = format!("/v2/commands/{command_id}");
    let printing = async {
        loop {
            match next().await? {
                Event::Output { stream, data } => print(stream == "stderr", BASE64_STANDARD.decode(data)?).await?,
                Event::Exit { exit_code } => return Ok(u8::try_from(exit_code).unwrap_or(INTERRUPTED).into()),
                Event::Started { .. } | Event::Other => {}
            }
        }
    };
    // The first Ctrl-C is the command's to handle. The second hangs up, which kills it.
    let interrupting = async {
        interrupts.recv().await;
        let (path, signal) = (format!("{path}/kill"), json!({"signal": "SIGINT"}));
        let passed_on = async {
            let _ = connection.post(&path, &signal).await;
            std::future::pending().await
        };
        tokio::select! { _ = interrupts.recv() => {}, () = passed_on => {} }
    };
    tokio::select! {
        exit_code = printing => exit_code,
        Err(error) = feed(&connection, &path), if !options.no_stdin => Err(error),
        () = interrupting => Ok(INTERRUPTED.into()),
    }
}

/// On another thread, so that a slow reader holds up neither input nor Ctrl-C.
async fn print(is_stderr: bool, bytes: Vec<u8>) -> Result<()> {
    let write =
        move || if is_stderr { output::write(io::stderr(), &bytes) } else { output::write(io::stdout(), &bytes) };
    tokio::task::spawn_blocking(write).await?
}

async fn feed(connection: &Connection, command: &str) -> Result<()> {
    let (mut stdin, mut unsent) = (tokio::io::stdin(), Vec::with_capacity(INPUT_BYTES));
    loop {
        let is_last = unsent.is_empty() && stdin.read_buf(&mut unsent).await.context("cannot read the input")? == 0;
        let input = json!({"input": BASE64_STANDARD.encode(&unsent), "encoding": "base64", "close": is_last});
        let Err(error) = connection.post(&format!("{command}/stdin"), &input).await else {
            if is_last {
                return Ok(());
            }
            unsent.clear();
            continue;
        };
        match error.downcast_ref::<Refusal>() {
            // The command has ended, or wants no more.
            Some(Refusal { status: StatusCode::BAD_REQUEST, .. }) => return Ok(()),
            // It is slow to read.
            Some(Refusal { status: StatusCode::CONFLICT, data, .. })
                if let Some(taken) = data["bytes_written"].as_u64() =>
            {
                unsent.drain(..unsent.len().min(taken as usize));
            }
            _ => return Err(error.context("cannot pass on the input")),
        }
    }
}

fn terminal_script(options: &Options) -> String {
    let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let directory = options.workdir.iter().map(|directory| format!("cd -- {} || exit", quote(directory)));
    let variables = options.env.iter().map(|(name, value)| format!("export {}", quote(&format!("{name}={value}"))));
    let command = match &options.command[..] {
        [word] if !word.is_empty() && word.chars().all(char::is_alphanumeric) => word.clone(),
        [script] => format!("\"$SHELL\" -c {}", quote(script)),
        words => words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "),
    };
    // An interactive shell survives an `exec` that fails.
    directory.chain(variables).chain([format!("exec {command} || exit")]).collect::<Vec<_>>().join("; ")
}
