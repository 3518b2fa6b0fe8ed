//! One TCP connection to the gateway for each connection of a program.
//!
//! Each message is a line of JSON. The agent sends [`Open`] at once, since a mesh's proxy waits for the client to speak,
//! and the gateway sends a [`Challenge`] at once. The agent then sends its [`Proof`] and the program's bytes, without
//! waiting. The gateway sends [`Answer`] once it has judged what they say, and then the server's bytes.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::relay::write_all;
use crate::{hello, mac};

const MAX_LINE_BYTES: usize = 4096;

/// It keeps the pod's credential off the network, and makes each [`Open`] good for one connection.
#[derive(Clone, Serialize, Deserialize)]
pub struct Challenge {
    nonce: String,
}

impl Challenge {
    pub fn random() -> Self {
        Self { nonce: hello::nonce() }
    }

    pub fn prove(&self, credential: &str, open: &Open) -> Proof {
        let fields = [self.nonce.as_bytes(), open.host.as_bytes(), &open.port.unwrap_or(0).to_be_bytes()];
        Proof { proof: hex::encode(mac::sign(credential.as_bytes(), "egress proof", &fields)) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Proof {
    pub(super) proof: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Open {
    pub namespace: String,
    pub sandbox: String,
    pub host: String,
    /// Absent when the agent only reports a lookup that it has refused, for the gateway's log.
    #[serde(default)]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub outcome: Outcome,
    /// Whole sentences for the sandbox's user: the cause of a refusal, or something to know about an allowed connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allowed,
    /// The rules or a limit forbid it.
    Blocked,
    /// The rules allow it, and the host cannot be reached.
    Failed,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Blocked => "blocked",
            Self::Failed => "failed",
        }
    }
}

/// Says which rule would allow a connection. `port` is absent for a lookup.
pub fn missing_rule(host: &str, port: Option<u16>) -> String {
    let (place, rule) = match port {
        Some(port) => (format!("{host}:{port}"), format!("{{host: {host}, ports: [{port}]}}")),
        None => (host.to_owned(), format!("{{host: {host}}}")),
    };
    format!("The sandbox's network rules block {place}. Its owner can allow it by adding {rule} to network.allow.")
}

pub async fn send(stream: &TcpStream, message: &(impl Serialize + Sync)) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    write_all(stream, &line).await
}

pub async fn receive<T: DeserializeOwned>(stream: &TcpStream) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_line(stream).await?)?)
}

/// Reads up to and including a newline, and leaves what follows in the socket.
pub async fn read_line(stream: &TcpStream) -> io::Result<Vec<u8>> {
    let (mut line, mut length) = (vec![0; MAX_LINE_BYTES], 0);
    while !line[..length].ends_with(b"\n") {
        if length == MAX_LINE_BYTES {
            return Err(io::Error::other(format!("a line is over the limit of {MAX_LINE_BYTES} bytes")));
        }
        let waiting = stream.peek(&mut line[length..]).await?;
        if waiting == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let wanted = line[length..][..waiting].iter().position(|byte| *byte == b'\n').map_or(waiting, |end| end + 1);
        length += rustix::io::read(stream, &mut line[length..][..wanted])?;
    }
    line.truncate(length);
    Ok(line)
}
