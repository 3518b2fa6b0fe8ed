//! Reads an answer that is one long list, item by item, so that it is never in memory as a whole.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{Shutdown, TcpStream};
use std::ops::ControlFlow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message};
use url::Url;

use super::{Channel, parse, text};
use crate::{Error, Result};

/// An answer has reached its list, or ended with an error, within this many bytes.
const MAX_HEAD_BYTES: u64 = 4096;

/// Sends a command to a tab, and folds the JSON of each item of its answer into `state`. Returns that state, and
/// whether Chromium accepted the command.
///
/// Chromium sends an answer as one WebSocket frame, which a WebSocket library would collect. So the command gets a
/// connection of its own, on which nothing else arrives, and the frame is read straight from the socket.
pub async fn stream_list<S: Send + 'static>(
    browser: &Channel,
    tab: &str,
    method: &'static str,
    params: Value,
    mut state: S,
    mut add: impl FnMut(&mut S, &str) -> ControlFlow<()> + Send + 'static,
) -> Result<(S, Result<()>)> {
    let lost = |error: &dyn std::fmt::Display| Error::Disconnected(format!("{method}: {error}"));
    let url = Url::parse(browser.url()).and_then(|url| url.join(&format!("/devtools/page/{tab}")));
    let url = url.map_err(|error| lost(&error))?;
    let connecting = async {
        let socket = tokio::net::TcpStream::connect(url.authority()).await?.into_std()?;
        socket.set_nonblocking(false)?;
        io::Result::Ok((ShutdownOnDrop(socket.try_clone()?), socket))
    };
    let (_shutdown, socket) = connecting.await.map_err(|error| lost(&error))?;
    let reading = tokio::task::spawn_blocking(move || {
        let (mut client, _) =
            tungstenite::client(url.as_str(), &socket).map_err(|error| io::Error::other(error.to_string()))?;
        let command = json!({"id": 1, "method": method, "params": params});
        client.send(Message::text(command.to_string())).map_err(io::Error::other)?;
        let refusal = read_items(&mut next_frame(&socket)?, |item| add(&mut state, item))?;
        io::Result::Ok((state, refusal))
    });
    let (state, refusal) = reading.await.map_err(|error| lost(&error))?.map_err(|error| lost(&error))?;
    Ok((state, refusal.map_or(Ok(()), |message| Err(Error::Protocol { method: method.to_owned(), message }))))
}

/// Ends the blocking read if the caller stops waiting.
struct ShutdownOnDrop(TcpStream);

impl Drop for ShutdownOnDrop {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// The payload of a server's frame (RFC 6455, section 5.2).
fn next_frame(mut socket: &TcpStream) -> io::Result<BufReader<io::Take<&TcpStream>>> {
    let (mut head, mut length) = ([0; 2], [0; 8]);
    socket.read_exact(&mut head)?;
    match head[1] {
        126 => socket.read_exact(&mut length[6..])?,
        127 => socket.read_exact(&mut length)?,
        short => length[7] = short,
    }
    Ok(BufReader::with_capacity(64 << 10, socket.take(u64::from_be_bytes(length))))
}

/// Reads `{"id":1,"result":{"name":[{…},{…}]}}`. Returns the message of an answer that is an error.
fn read_items(answer: &mut impl BufRead, mut add: impl FnMut(&str) -> ControlFlow<()>) -> io::Result<Option<String>> {
    let mut head = Vec::new();
    answer.by_ref().take(MAX_HEAD_BYTES).read_until(b'[', &mut head)?;
    if !head.ends_with(b":[") {
        return Ok(Some(text(&parse(&String::from_utf8_lossy(&head))?["error"]["message"]).to_owned()));
    }
    let mut separator = [if answer.fill_buf()?.starts_with(b"]") { b']' } else { b',' }];
    while separator == *b"," {
        // Reading from a slice is much quicker, and only an item that the buffer's end cuts cannot be read so.
        let buffer = answer.fill_buf()?;
        let next = match <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(buffer)) {
            Ok(item) => {
                let (next, length) = (add(item.get()), item.get().len());
                answer.consume(length);
                next
            }
            Err(_) => {
                add(Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_reader(&mut *answer))?.get())
            }
        };
        if next.is_break() {
            break;
        }
        answer.read_exact(&mut separator)?;
    }
    Ok(None)
}
