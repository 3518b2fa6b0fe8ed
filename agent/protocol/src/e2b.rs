//! How a call from one of E2B's SDKs reaches a sandbox.
//!
//! The ingress checks E2B's tokens and signed URLs, so none enters a pod. It passes the call on with a ticket, under
//! [`PREFIX`] on the agent's API port, where envd's paths and the interpreter's do not collide. What a template
//! says of its sandboxes reaches the agent as variables in the binding.

use http::HeaderName;

/// `/e2b/files` is envd's `/files`, and `/e2b/execute` the interpreter's `/execute`.
pub const PREFIX: &str = "/e2b";
/// `GET` the samples of the last hour, oldest first, as the array that E2B's control plane returns.
pub const SAMPLES_PATH: &str = "/e2b/samples";

/// The ports at which the SDKs look for envd and the interpreter.
pub const ENVD_PORT: u16 = 49983;
pub const INTERPRETER_PORT: u16 = 49999;
/// The release of envd whose behaviour the agent has. The SDKs choose features by it.
pub const ENVD_VERSION: &str = "0.6.13";

/// Set in every sandbox that was made through E2B's API.
pub const SANDBOX_ID_VARIABLE: &str = "E2B_SANDBOX_ID";
/// The last `USER` of a built template. It is the user of the start command, and of calls that name none.
pub const USER_VARIABLE: &str = "E2B_DEFAULT_USER";
/// The last `WORKDIR` of a built template, which holds for the same.
pub const WORKDIR_VARIABLE: &str = "E2B_DEFAULT_WORKDIR";

/// On the agent's own 502 for a previewed port on which nothing listens, which tells it from an app's 502.
pub const PORT_CLOSED: HeaderName = HeaderName::from_static("x-sandyard-port-closed");

const KEY_PREFIX: &str = "e2b_";
const GENERATED_KEY_PREFIX: &str = "sy_";

/// A fleet key in the one form that all of the SDKs accept: `e2b_` and lower-case hex digits.
pub fn api_key(fleet_key: &str) -> String {
    let key = fleet_key.trim_ascii();
    let is_hex = |text: &&str| !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let digits = [GENERATED_KEY_PREFIX, KEY_PREFIX].iter().find_map(|prefix| key.strip_prefix(prefix)).filter(is_hex);
    [KEY_PREFIX, &digits.map_or_else(|| hex::encode(key), str::to_owned)].concat()
}

/// The fleet keys that a caller may mean: the text itself, and those whose [`api_key`] it is.
pub fn fleet_keys(api_key: &str) -> impl Iterator<Item = String> + use<> {
    let digits = api_key.strip_prefix(KEY_PREFIX);
    let generated = digits.map(|digits| [GENERATED_KEY_PREFIX, digits].concat());
    let encoded = digits.and_then(|digits| String::from_utf8(hex::decode(digits).ok()?).ok());
    [generated, Some(api_key.to_owned()), encoded].into_iter().flatten()
}
