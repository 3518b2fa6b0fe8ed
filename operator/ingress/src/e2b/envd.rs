//! The ingress's own calls to a sandbox's envd, for builds, ready commands and metrics. Its answers are not trusted.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, BytesMut};
use futures::StreamExt;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, request};
use http_body_util::BodyExt;
use sandyard_protocol::e2b::PREFIX;
use sandyard_protocol::headers;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::error::{Error, Result};
use crate::auth::Proof;
use crate::gateway::Gateway;
use crate::hold::{self, Intent};
use crate::record::Record;
use crate::refusal::explain;

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A flag and a length.
const FRAME_HEAD_BYTES: usize = 5;
const END_OF_STREAM: u8 = 2;
/// How much of the end of a command's output is kept.
const MAX_OUTPUT_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct Envd {
    pub gateway: &'static Gateway,
    pub sandbox: Arc<Record>,
}

#[derive(Clone, Default)]
pub struct Command {
    pub argv: Vec<String>,
    pub user: Option<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
}

pub struct Exit {
    pub code: i64,
    /// The end of both streams.
    pub output: String,
}

impl Command {
    /// As the SDKs run a command.
    pub fn login_shell(script: &str) -> Self {
        Self { argv: ["/bin/bash", "-l", "-c", script].map(str::to_owned).into(), ..Self::default() }
    }

    /// A script of ours, which any image with a shell can run.
    pub fn script(script: &str, arguments: &[&str]) -> Self {
        let argv = ["/bin/sh", "-ec", script, "sh"].iter().chain(arguments).map(|word| (*word).to_owned()).collect();
        Self { argv, cwd: Some("/".to_owned()), ..Self::default() }
    }
}

impl Envd {
    /// The body of a successful answer. It holds the connection.
    async fn send(&self, head: request::Builder, user: Option<&str>, body: Body) -> Result<Body> {
        let mut lease =
            hold::connect_when_ready(self.gateway, &mut self.sandbox.clone(), Intent::Use, Instant::now()).await?;
        let mut head = head.header(HOST, "sandbox").header(headers::TICKET, lease.ticket_for(&Proof::Key));
        if let Some(user) = user {
            head = head.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(format!("{user}:"))));
        }
        let request = head.body(body).map_err(Error::invalid)?;
        let (answer, body) = lease.send(request).await.map_err(|error| broken(&error.into_error()))?.into_parts();
        let body = Body::new(body.map_err(move |error| {
            let _lives_with_the_body = &lease;
            error
        }));
        if answer.status.is_success() {
            return Ok(body);
        }
        let error = read_json(body).await.unwrap_or_default();
        Err(Error::failed(error["message"].as_str().unwrap_or(answer.status.as_str())))
    }

    pub async fn get_json(&self, path: &str) -> Result<Value> {
        read_json(self.send(Request::get(path), None, Body::empty()).await?).await
    }

    pub async fn download(&self, path: &str) -> Result<Body> {
        self.send(Request::get(file_url(path)), None, Body::empty()).await
    }

    pub async fn upload(&self, path: &str, content: Body) -> Result<()> {
        let head = Request::post(file_url(path)).header(CONTENT_TYPE, "application/octet-stream");
        read_json(self.send(head, None, content).await?).await.map(drop)
    }

    pub async fn run(&self, command: &Command) -> Result<Exit> {
        self.follow(command, |_, _| {}).await
    }

    /// The output of a command that must succeed.
    pub async fn check(&self, command: &Command) -> Result<String> {
        match self.run(command).await? {
            Exit { code: 0, output } => Ok(output),
            Exit { code, output } if output.trim().is_empty() => Err(Error::failed(format!("exit status {code}"))),
            Exit { output, .. } => Err(Error::failed(output.trim())),
        }
    }

    /// `on_output` is given each piece as it comes, and whether it is from standard error.
    pub async fn follow(&self, command: &Command, mut on_output: impl FnMut(&[u8], bool)) -> Result<Exit> {
        let Command { argv, user, cwd, env } = command;
        let process = json!({"cmd": argv[0], "args": argv[1..], "envs": env, "cwd": cwd});
        let message = json!({"process": process, "stdin": false}).to_string();
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), message.as_bytes()].concat();
        let head = Request::post(format!("{PREFIX}/process.Process/Start"));
        let head = head.header(CONTENT_TYPE, "application/connect+json");
        let mut chunks = self.send(head, user.as_deref(), frame.into()).await?.into_data_stream();

        let (mut received, mut output) = (BytesMut::new(), BytesMut::new());
        loop {
            let Some((flag, message)) = take_frame(&mut received)? else {
                let chunk = chunks.next().await.ok_or_else(|| Error::failed("the sandbox's answer broke off"))?;
                received.extend_from_slice(&chunk.map_err(|error| broken(&error))?);
                continue;
            };
            let event = &message["event"];
            if flag == END_OF_STREAM {
                return Err(Error::failed(message["error"]["message"].as_str().unwrap_or("the command did not end")));
            } else if event["end"].is_object() {
                let code = event["end"]["exitCode"].as_i64().unwrap_or(0);
                return Ok(Exit { code, output: String::from_utf8_lossy(&output).into_owned() });
            }
            for (stream, is_error) in [("stdout", false), ("stderr", true)] {
                if let Some(bytes) = event["data"][stream].as_str().and_then(|text| STANDARD.decode(text).ok()) {
                    on_output(&bytes, is_error);
                    output.extend_from_slice(&bytes);
                    output.advance(output.len().saturating_sub(MAX_OUTPUT_BYTES));
                }
            }
        }
    }
}

fn take_frame(received: &mut BytesMut) -> Result<Option<(u8, Value)>> {
    let Some(&[flag, length @ ..]) = received.first_chunk::<FRAME_HEAD_BYTES>() else { return Ok(None) };
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_ANSWER_BYTES {
        return Err(Error::failed(format!("the sandbox sent a message of over {MAX_ANSWER_BYTES} bytes")));
    } else if received.len() < FRAME_HEAD_BYTES + length {
        return Ok(None);
    }
    let frame = received.split_to(FRAME_HEAD_BYTES + length);
    Ok(Some((flag, serde_json::from_slice(&frame[FRAME_HEAD_BYTES..]).map_err(|error| broken(&error))?)))
}

async fn read_json(body: Body) -> Result<Value> {
    let bytes = axum::body::to_bytes(body, MAX_ANSWER_BYTES).await.map_err(|error| broken(&error))?;
    serde_json::from_slice(&bytes).map_err(|error| broken(&error))
}

fn file_url(path: &str) -> String {
    format!("{PREFIX}/files?{}", serde_urlencoded::to_string([("path", path)]).expect("a path is text"))
}

fn broken(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::failed(format!("the sandbox gave no whole answer: {}", explain(error)))
}
