//! The frames of a stream: a byte of flags, a length in four bytes, and a message.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

use crate::error::{Error, Kind, Result};

/// The largest request message. Input for a process is the only large one.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
const HEADER_BYTES: usize = 5;
const PLAIN: u8 = 0;
const END_OF_STREAM: u8 = 2;

pub fn message(message: &impl Serialize) -> Bytes {
    frame(PLAIN, message)
}

pub(crate) fn end(error: Option<&Error>) -> Bytes {
    frame(END_OF_STREAM, &error.map_or_else(|| json!({}), |error| json!({"error": error.connect_body()})))
}

fn frame(flags: u8, message: &impl Serialize) -> Bytes {
    let mut frame = vec![flags, 0, 0, 0, 0];
    serde_json::to_writer(&mut frame, message).expect("messages have only text as keys");
    let length = (frame.len() - HEADER_BYTES) as u32;
    frame[1..HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
    frame.into()
}

/// Gives each message as soon as all of it has arrived.
pub fn decode<T: DeserializeOwned + 'static>(body: Body) -> BoxStream<'static, Result<T>> {
    let mut codec = LengthDelimitedCodec::builder();
    codec.length_field_offset(1).num_skip(0).length_adjustment(HEADER_BYTES as isize);
    let input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let frames = codec.max_frame_length(MAX_MESSAGE_BYTES).new_read(input);
    let messages = frames.map(|frame| match frame {
        Ok(frame) if frame[0] == PLAIN => parse(&frame[HEADER_BYTES..]),
        Ok(_) => Err(Kind::Unimplemented.with("compressed frames are not supported")),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(Kind::InvalidArgument.with(format!("a message is over the limit of {MAX_MESSAGE_BYTES} bytes")))
        }
        Err(error) => Err(Kind::InvalidArgument.with(format!("the request was cut off: {error}"))),
    });
    messages.boxed()
}

/// No bytes at all are a message with every field at its default.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let parsed = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes });
    parsed.map_err(|error| Kind::InvalidArgument.with(format!("the request cannot be read: {error}")))
}
