//! The service `process.Process`: commands and terminals.

mod launch;
mod messages;
mod table;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::TryStreamExt;
use sandyard_core::process::{KILL_WAIT, Process, Signal};
use sandyard_core::{Context, Registry};

use self::messages::{Event, EventResponse, Input, ListResponse, Request, StartRequest, StreamInputRequest};
use self::table::Table;
use crate::account::Account;
use crate::connect::{self, Call, Empty, Messages};
use crate::error::{Kind, Result};

#[derive(Clone)]
struct Processes {
    context: Context,
    table: Table,
}

pub fn register(registry: &mut Registry) {
    let processes = Processes { context: registry.context().clone(), table: Table::default() };
    let api = &mut registry.api(processes);
    connect::server_stream(api, "process.Process/Start", keepalive, start);
    connect::server_stream(api, "process.Process/Connect", keepalive, follow);
    connect::unary(api, "process.Process/List", list);
    connect::unary(api, "process.Process/SendInput", send_input);
    connect::client_stream(api, "process.Process/StreamInput", stream_input);
    connect::unary(api, "process.Process/CloseStdin", close_stdin);
    connect::unary(api, "process.Process/SendSignal", send_signal);
    connect::unary(api, "process.Process/Update", update);
    connect::refuse_others(api, "process.Process");
}

fn keepalive() -> EventResponse {
    EventResponse { event: Event::Keepalive {} }
}

/// A disconnect does not end the process.
async fn start(processes: Processes, call: Call, request: StartRequest) -> Result<Messages<EventResponse>> {
    let Processes { context, table } = processes;
    let account = Account::find(&context, call.user.as_deref())?;
    let (process, follower) = launch::start(&context, &account, &request)?;
    Ok(table.add(process, request.process, request.tag, &call, context.busy()).events(Some(follower)))
}

async fn follow(processes: Processes, _: Call, request: Request) -> Result<Messages<EventResponse>> {
    Ok(processes.table.find(&request.process)?.events(None))
}

async fn list(processes: Processes, _: Call, _: Empty) -> Result<ListResponse> {
    Ok(ListResponse { processes: processes.table.running() })
}

async fn send_input(processes: Processes, _: Call, request: Request) -> Result<Empty> {
    let process = processes.table.find(&request.process)?.running()?;
    write(&process, request.input).await.map(|()| Empty {})
}

async fn stream_input(processes: Processes, mut requests: Messages<StreamInputRequest>) -> Result<()> {
    let mut process = None;
    while let Some(StreamInputRequest { start, data }) = requests.try_next().await? {
        if let Some(start) = start {
            process = Some(processes.table.find(&start.process)?.running()?);
        }
        if let Some(data) = data {
            let unnamed = || Kind::InvalidArgument.with("the stream must name its process before it sends input");
            write(process.as_deref().ok_or_else(unnamed)?, data.input).await?;
        }
    }
    Ok(())
}

async fn write(process: &Process, input: Input) -> Result<()> {
    let encoded = match (input.stdin, input.pty, process.terminal().is_some()) {
        (Some(encoded), None, false) | (None, Some(encoded), true) => encoded,
        (Some(_), None, true) => return Err(Kind::Internal.with("this process has a PTY: write to that, not to stdin")),
        (None, Some(_), false) => return Err(Kind::Internal.with("this process has no PTY: write to its stdin")),
        _ => return Err(Kind::InvalidArgument.with("the input must be one of stdin and pty")),
    };
    let bytes = BASE64_STANDARD.decode(encoded);
    let bytes = bytes.map_err(|error| Kind::InvalidArgument.with(format!("the input is not base64: {error}")))?;
    process.write(&mut bytes.as_slice()).await.map_err(|error| {
        Kind::Internal.with(format!("error writing to process {}: stdin not enabled or closed: {error}", process.pid()))
    })
}

async fn close_stdin(processes: Processes, _: Call, request: Request) -> Result<Empty> {
    let process = processes.table.find(&request.process)?.running()?;
    if process.terminal().is_some() {
        return Err(Kind::Internal.with("cannot close the stdin of a PTY: send Ctrl+D (0x04) instead"));
    }
    process.close_stdin().await;
    Ok(Empty {})
}

async fn send_signal(processes: Processes, _: Call, request: Request) -> Result<Empty> {
    let (record, signal) = (processes.table.find(&request.process)?, request.signal()?);
    let running = record.running();
    record.signal(signal);
    let process = running?;
    if signal == Signal::KILL {
        // The caller's next call must not find it still there.
        let _ = tokio::time::timeout(KILL_WAIT, process.exited()).await;
    }
    Ok(Empty {})
}

async fn update(processes: Processes, _: Call, request: Request) -> Result<Empty> {
    let process = processes.table.find(&request.process)?.running()?;
    if let Some(pty) = request.pty {
        let terminal = process.terminal().ok_or_else(|| Kind::Internal.with("this process has no PTY to resize"))?;
        terminal.resize(pty.size.cols, pty.size.rows);
    }
    Ok(Empty {})
}
