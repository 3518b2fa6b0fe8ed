//! The connection to our own small interpreters for Node.js and plain Python: JSON lines on a Unix socket.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{Cell, Progress};
use crate::outcome::{Bundle, Outcome, Output, Raised, Status};

/// File names and their contents, the one to start first.
pub type Scripts = &'static [(&'static str, &'static str)];

pub const NODE: Scripts = &[
    ("repl.cjs", include_str!("../../runtimes/repl.cjs")),
    ("deadline.cjs", include_str!("../../runtimes/deadline.cjs")),
    ("evaluate.cjs", include_str!("../../runtimes/evaluate.cjs")),
    ("modules.cjs", include_str!("../../runtimes/modules.cjs")),
];
pub const PYTHON: Scripts = &[("plain_python.py", include_str!("../../runtimes/plain_python.py"))];

/// A reply has several texts and pictures, each of up to the longest length.
const REPLY_BYTES_PER_CHAR: usize = 16;

#[derive(Deserialize)]
struct Reply {
    result: Option<String>,
    /// Pictures, each by media type.
    #[serde(default)]
    displays: Vec<Bundle>,
    error: Option<Raised>,
    #[serde(default)]
    done: bool,
}

/// An interpreter's files, and the socket to which it will connect.
pub struct Listener {
    socket: UnixListener,
    interrupts: File,
    /// The script to start, and the socket's path.
    pub arguments: [PathBuf; 2],
}

impl Listener {
    pub fn new(scripts: Scripts, directory: &Path) -> io::Result<Self> {
        for (name, source) in scripts {
            std::fs::write(directory.join(name), source)?;
        }
        let (path, interrupts) = (directory.join("socket"), File::create(directory.join("interrupts"))?);
        Ok(Self { socket: UnixListener::bind(&path)?, interrupts, arguments: [directory.join(scripts[0].0), path] })
    }
}

pub struct Repl {
    replies: FramedRead<OwnedReadHalf, LinesCodec>,
    requests: OwnedWriteHalf,
    interrupts: File,
    interrupts_sent: u64,
    max_chars: usize,
    cells: u64,
}

impl Repl {
    pub async fn accept(listener: Listener, max_chars: usize) -> io::Result<Self> {
        let (replies, requests) = listener.socket.accept().await?.0.into_split();
        let replies = FramedRead::new(replies, LinesCodec::new_with_max_length(REPLY_BYTES_PER_CHAR * max_chars));
        Ok(Self { replies, requests, interrupts: listener.interrupts, interrupts_sent: 0, max_chars, cells: 0 })
    }

    /// Node.js hears no signal while it is in a loop, but another of its threads sees this file grow.
    pub fn note_interrupt(&mut self) {
        self.interrupts_sent += u64::from(self.interrupts.write_all(b".").is_ok());
    }

    pub async fn send(&mut self, cell: &Cell, cwd: &Path, outcome: &mut Outcome) -> io::Result<()> {
        self.cells += 1;
        outcome.set_execution_count(self.cells);
        let request = json!({
            "code": cell.code,
            "typescript": cell.typescript,
            "cwd": cwd.to_string_lossy(),
            "timeout_ms": cell.timeout.as_millis() as u64,
            "env": cell.env,
            "interrupts": self.interrupts_sent,
            "max_chars": self.max_chars,
            "last": cell.last,
        });
        self.requests.write_all(format!("{request}\n").as_bytes()).await
    }

    pub async fn receive(&mut self) -> Option<String> {
        self.replies.next().await?.ok()
    }

    pub fn record(&self, line: &str, outcome: &mut Outcome) -> Progress {
        let Ok(reply) = serde_json::from_str::<Reply>(line) else { return Progress::Broken };
        for bundle in reply.displays {
            let bytes = bundle.image().map_or(0, |(data, _)| data.len());
            outcome.show(Output::DisplayData(bundle), bytes);
        }
        if let Some(text) = reply.result {
            let bytes = text.len();
            let result = Output::ExecuteResult { bundle: Bundle::text(text), execution_count: Some(self.cells) };
            outcome.show(result, bytes);
        }
        if let Some(raised) = reply.error {
            outcome.status = Status::Error;
            outcome.outputs.push(Output::Error(raised));
        }
        if reply.done { Progress::Done } else { Progress::Running }
    }

    /// The interpreter takes the end of its requests as the sign to exit.
    pub async fn close_requests(&mut self) {
        let _ = self.requests.shutdown().await;
    }
}
