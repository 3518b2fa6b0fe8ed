//! Jupyter's messaging protocol, as far as running cells needs it.

use std::io;
use std::path::Path;
use std::time::Duration;

use jupyter_protocol::{
    ConnectionInfo, ExecuteRequest, InputReply, InterruptRequest, KernelInfoRequest, ShutdownRequest,
};
use sandyard_core::{Command, Context};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::sockets::{KernelSockets, Message, SocketKind};
use super::{Cell, Progress};
use crate::catalog::KernelSpec;
use crate::outcome::{Bundle, Outcome, Output, Raised, Status, Stream};

/// How often a silent kernel is checked on while it runs a cell.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A cell ends with a reply and an `idle` status. After one, this much silence means that the other is lost.
const LOST_AFTER: Duration = Duration::from_secs(4);
/// How long to wait for a first published message before prompting another.
const SUBSCRIBE_WAIT: Duration = Duration::from_millis(50);
const IPYTHON_OPTIONS: [&str; 2] = [
    // Kernels would queue for one history database.
    "--HistoryManager.enabled=False",
    // Its own capture can deliver a subprocess's output after the cell's end. We read the real pipes.
    "--IPKernelApp.capture_fd_output=False",
];

pub fn command(context: &Context, spec: &KernelSpec, connection_file: &Path) -> Command {
    let (file, resources) = (connection_file.to_string_lossy(), spec.directory.to_string_lossy());
    let fill = |argument: &String| argument.replace("{connection_file}", &file).replace("{resource_dir}", &resources);
    let mut command = context.command(&spec.argv[0]);
    command.args(spec.argv[1..].iter().map(fill)).env("JPY_PARENT_PID", std::process::id().to_string());
    if spec.is_ipython() {
        command.args(IPYTHON_OPTIONS);
    }
    for (name, value) in spec.env.iter().flatten() {
        command.env(name, expand(context, value));
    }
    command
}

/// Fills in `${NAME}`, as Jupyter does.
fn expand(context: &Context, value: &str) -> String {
    let mut pieces = value.split("${");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let known = |name: &str| context.child_env().get(std::ffi::OsStr::new(name)).cloned();
        match piece.split_once('}').and_then(|(name, rest)| Some((known(name)?, rest))) {
            Some((value, rest)) => text + &value.to_string_lossy() + rest,
            None => text + "${" + piece,
        }
    })
}

/// The fields that we read, from whichever message has them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    execution_state: String,
    execution_count: Option<u64>,
    status: String,
    name: Option<Stream>,
    text: String,
    payload: Value,
}

struct Request {
    id: String,
    idle: bool,
    replied: bool,
    /// From the reply, for a kernel that publishes no error.
    raised: Option<Raised>,
    last_heard: Instant,
    check_at: Instant,
}

pub struct Kernel {
    sockets: KernelSockets,
    interrupts_by_message: bool,
    request: Option<Request>,
    /// A cell asked the kernel to exit, so it is on its way out.
    pub exiting: bool,
}

impl Kernel {
    /// Completes once the kernel answers and its output reaches us, which begins a moment after subscribing.
    pub async fn connect(spec: &KernelSpec, address: ConnectionInfo) -> io::Result<Self> {
        let mut sockets = KernelSockets::connect(address).await.map_err(io::Error::other)?;
        let mut subscribed = false;
        while !subscribed {
            let id = sockets.send(SocketKind::Shell, KernelInfoRequest {}).await?;
            loop {
                let message = sockets.receive().await?;
                subscribed |= message.published;
                if !message.published && message.parent == id {
                    break;
                }
            }
            if !subscribed && let Ok(message) = tokio::time::timeout(SUBSCRIBE_WAIT, sockets.receive()).await {
                subscribed = message?.published;
            }
        }
        let interrupts_by_message = spec.interrupt_mode.as_deref() == Some("message");
        Ok(Self { sockets, interrupts_by_message, request: None, exiting: false })
    }

    pub async fn send(&mut self, cell: &Cell, outcome: &mut Outcome) -> io::Result<()> {
        let request = ExecuteRequest {
            code: cell.code.clone(),
            silent: cell.silent,
            store_history: !cell.silent,
            user_expressions: None,
            allow_stdin: false,
            stop_on_error: false,
        };
        let id = self.sockets.send(SocketKind::Shell, request).await?;
        outcome.message_id = Some(id.clone());
        let now = Instant::now();
        let check_at = now + CHECK_INTERVAL;
        self.request = Some(Request { id, idle: false, replied: false, raised: None, last_heard: now, check_at });
        Ok(())
    }

    /// `None` if the kernel can no longer be heard. Cancel safe.
    pub async fn receive(&mut self) -> Option<Message> {
        loop {
            let Some(request) = &mut self.request else { return self.sockets.receive().await.ok() };
            if let Ok(message) = tokio::time::timeout_at(request.check_at, self.sockets.receive()).await {
                return message.ok();
            }
            request.check_at = Instant::now() + CHECK_INTERVAL;
            let is_lost = (request.idle || request.replied) && request.last_heard.elapsed() >= LOST_AFTER;
            if is_lost || self.sockets.is_closed().await {
                return None;
            }
        }
    }

    /// The time in which we did not listen does not count as the kernel's silence.
    pub fn resume_listening(&mut self) {
        if let Some(request) = &mut self.request {
            request.last_heard = Instant::now();
        }
    }

    pub async fn record(&mut self, message: Message, outcome: &mut Outcome) -> Progress {
        if message.kind == "input_request" {
            // Some kernels ask although they were told not to, and would wait forever.
            let _ = self.sockets.send(SocketKind::Stdin, InputReply::default()).await;
        }
        let Some(request) = &mut self.request else { return Progress::Running };
        request.last_heard = Instant::now();
        if message.parent != request.id {
            return Progress::Running;
        }
        let content: Content = read(&message).unwrap_or_default();
        if let Some(count) = content.execution_count {
            outcome.set_execution_count(count);
        }
        match message.kind.as_str() {
            "status" => request.idle |= content.execution_state == "idle",
            "execute_reply" => {
                request.replied = true;
                if content.status != "ok" {
                    let raised = read(&message).filter(|raised: &Raised| !raised.ename.is_empty());
                    request.raised = raised.or_else(|| Some(Raised::new("Aborted", "the cell did not finish")));
                }
                for payload in content.payload.as_array().into_iter().flatten() {
                    self.exiting |= payload["source"] == "ask_exit" && payload["keepkernel"] != true;
                    // The help that `name?` asks for.
                    if payload["source"] == "page"
                        && let Ok(bundle) = Bundle::deserialize(payload)
                    {
                        outcome.show(Output::DisplayData(bundle), message.content.len());
                    }
                }
            }
            _ => record_output(&message, content, outcome),
        }
        let Some(request) = self.request.take_if(|request| request.idle && request.replied) else {
            return Progress::Running;
        };
        if request.raised.as_ref().is_some_and(is_clean_exit) {
            outcome.outputs.retain(|output| !matches!(output, Output::Error(raised) if is_clean_exit(raised)));
        } else if let Some(raised) = request.raised {
            outcome.status = Status::Error;
            if outcome.error().is_none() {
                outcome.outputs.push(Output::Error(raised));
            }
        }
        Progress::Done
    }

    /// False if this kernel wants a signal instead.
    pub async fn interrupt(&mut self) -> bool {
        self.interrupts_by_message && self.sockets.send(SocketKind::Control, InterruptRequest {}).await.is_ok()
    }

    pub async fn shut_down(&mut self) {
        let _ = self.sockets.send(SocketKind::Control, ShutdownRequest { restart: false }).await;
    }
}

/// A script that ends with `sys.exit(0)` has not failed.
fn is_clean_exit(raised: &Raised) -> bool {
    raised.ename == "SystemExit" && matches!(raised.evalue.as_str(), "" | "0" | "None")
}

fn read<T: serde::de::DeserializeOwned>(message: &Message) -> Option<T> {
    serde_json::from_str(&message.content).ok()
}

fn record_output(message: &Message, content: Content, outcome: &mut Outcome) {
    let (bytes, execution_count) = (message.content.len(), content.execution_count);
    let recorded = match message.kind.as_str() {
        "stream" => content.name.map(|stream| outcome.print(stream, &content.text)),
        "execute_result" => {
            read(message).map(|bundle| outcome.show(Output::ExecuteResult { bundle, execution_count }, bytes))
        }
        "display_data" => read(message).map(|bundle| outcome.show(Output::DisplayData(bundle), bytes)),
        "update_display_data" => read(message).map(|bundle| outcome.update(bundle, bytes)),
        "error" => read(message).map(|raised| outcome.show(Output::Error(raised), bytes)),
        _ => Some(()),
    };
    if recorded.is_none() {
        outcome.print(Stream::Stderr, &format!("[the kernel sent a {} message that cannot be read]\n", message.kind));
    }
}
