//! The little that is read of an MCP message. A large one is never made into a tree, nor quoted in an error.

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Error, Value};

const MAX_ID_BYTES: usize = 1024;

#[derive(Debug)]
pub struct Envelope {
    /// Null in a notification.
    pub id: Value,
    /// The name in a `tools/call` request.
    pub tool: Option<String>,
    pub is_cancellation: bool,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Parameters {
    name: Option<String>,
}

impl Envelope {
    pub fn read(body: &[u8]) -> Result<Self, Error> {
        let message: Message<'_> = fields(body)?;
        let id = match message.id.map(RawValue::get) {
            None => Value::Null,
            Some(id) if id.len() <= MAX_ID_BYTES && !id.starts_with(['[', '{', 't', 'f']) => serde_json::from_str(id)?,
            Some(_) => {
                return Err(Error::custom(format!("id is not a string or number of at most {MAX_ID_BYTES} bytes")));
            }
        };
        let tool = match message.params.filter(|_| message.method == "tools/call" && !id.is_null()) {
            Some(parameters) => fields::<Parameters>(parameters.get().as_bytes())?.name,
            None => None,
        };
        Ok(Self { is_cancellation: message.method == "notifications/cancelled" && id.is_null(), id, tool })
    }
}

fn fields<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    // The library's own error would repeat the whole string.
    if json.trim_ascii_start().starts_with(b"\"") {
        return Err(Error::custom("found a string in place of an object"));
    }
    serde_json::from_slice(json)
}
