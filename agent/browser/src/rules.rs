//! Routes and extra headers: what happens to each request before it leaves the browser.

use std::collections::BTreeMap;

use axum::http::{HeaderName, HeaderValue, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::address::{self, UrlPattern};
use crate::cdp::{Channel, text};
use crate::{Error, Result};

const MAX_ROUTES: usize = 100;
const MAX_ORIGINS: usize = 100;
const MAX_MOCK_BYTES: usize = 8 << 20;
/// Chromium sets these itself, and fails a request that brings its own.
const RESERVED_HEADERS: [&str; 8] =
    ["connection", "content-length", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

/// By lower-case name.
type Headers = BTreeMap<String, String>;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "RouteResponse")]
pub struct Mock {
    status: u16,
    headers: Map<String, Value>,
    body: String,
    content_type: String,
}

impl Default for Mock {
    fn default() -> Self {
        Self { status: 200, headers: Map::new(), body: String::new(), content_type: "text/plain".into() }
    }
}

enum Outcome {
    Abort,
    Answer { status: StatusCode, headers: Headers, body: String },
    Pass,
}

#[derive(Default)]
pub struct Rules {
    /// The last that matches decides.
    routes: Vec<(UrlPattern, Outcome)>,
    headers: Headers,
    scoped_headers: BTreeMap<String, Headers>,
}

impl Rules {
    /// With neither `mock` nor `abort`, the route exempts its requests from earlier ones.
    pub fn add_route(&mut self, pattern: &str, mock: Option<Mock>, abort: bool) -> Result<()> {
        let pattern = UrlPattern::new(pattern)?;
        let outcome = match mock {
            _ if abort => Outcome::Abort,
            Some(mock) => mock.into_outcome()?,
            None => Outcome::Pass,
        };
        self.routes.retain(|(other, _)| other.text != pattern.text);
        if self.routes.len() >= MAX_ROUTES {
            return Err(Error::Limit(format!("the limit of {MAX_ROUTES} routes is reached; remove one first")));
        }
        self.routes.push((pattern, outcome));
        Ok(())
    }

    pub fn remove_route(&mut self, pattern: &str) -> Result<()> {
        let position = self.routes.iter().position(|(other, _)| other.text == pattern);
        self.routes.remove(position.ok_or_else(|| Error::NotFound(format!("no route has the pattern {pattern:?}")))?);
        Ok(())
    }

    /// Replaces the extra headers of one origin, or those of every request.
    pub fn set_headers(&mut self, origin: Option<&str>, headers: &Map<String, Value>) -> Result<()> {
        let headers = read_headers(headers)?;
        let is_reserved = |name: &&String| RESERVED_HEADERS.contains(&name.as_str()) || name.starts_with("proxy-");
        if let Some(name) = headers.keys().find(is_reserved) {
            return Err(Error::invalid(format!("the browser sets the header {name} itself")));
        }
        let Some(given) = origin else {
            self.headers = headers;
            return Ok(());
        };
        let origin = address::origin(&address::complete(given)?);
        let origin =
            origin.ok_or_else(|| Error::invalid(format!("{given:?} is not an origin like https://example.com")))?;
        self.scoped_headers.remove(&origin);
        if self.scoped_headers.len() >= MAX_ORIGINS {
            return Err(Error::Limit(format!("the limit of {MAX_ORIGINS} origins with headers is reached")));
        }
        self.scoped_headers.extend((!headers.is_empty()).then_some((origin, headers)));
        Ok(())
    }

    /// Has a tab pause its requests for [`Self::decide`], but only while there is a rule or a viewer. Chromium reports
    /// a request for a password only if it pauses requests.
    pub fn apply_to(&self, tab: &Channel, has_viewers: bool) -> impl Future<Output = Result<Value>> + use<> {
        let any = !(self.routes.is_empty() && self.headers.is_empty() && self.scoped_headers.is_empty());
        // Answers from a cache or a service worker would pass by the rules.
        tab.send_and_forget("Network.setCacheDisabled", json!({"cacheDisabled": any}));
        tab.send_and_forget("Network.setBypassServiceWorker", json!({"bypass": any}));
        if any || has_viewers {
            tab.call("Fetch.enable", json!({"handleAuthRequests": has_viewers}))
        } else {
            tab.call("Fetch.disable", json!({}))
        }
    }

    /// The command that lets a paused request go on. Each hop of a redirect is paused and decided by itself.
    pub fn decide(&self, paused: &Value) -> (&'static str, Value) {
        let (id, request) = (&paused["requestId"], &paused["request"]);
        let url = text(&request["url"]);
        match self.routes.iter().rev().find(|(pattern, _)| pattern.matches(url)).map(|(_, outcome)| outcome) {
            Some(Outcome::Abort) => ("Fetch.failRequest", json!({"requestId": id, "errorReason": "Failed"})),
            Some(Outcome::Answer { status, headers, body }) => {
                let mut headers = headers.clone();
                // A mock is meant for the page that asks, whatever its origin.
                if let Some(origin) = request["headers"]["Origin"].as_str() {
                    headers.entry("access-control-allow-origin".into()).or_insert(origin.into());
                    headers.entry("access-control-allow-credentials".into()).or_insert("true".into());
                }
                let answer = json!({
                    "requestId": id,
                    "responseCode": status.as_u16(),
                    "responsePhrase": status.canonical_reason().unwrap_or("Unknown"),
                    "responseHeaders": entries(&headers),
                    "body": body,
                });
                ("Fetch.fulfillRequest", answer)
            }
            Some(Outcome::Pass) | None => {
                let scoped = address::origin(url).and_then(|origin| self.scoped_headers.get(&origin));
                let mut answer = json!({"requestId": id});
                if scoped.is_some() || !self.headers.is_empty() {
                    let own = request["headers"].as_object().into_iter().flatten();
                    let mut headers: Headers =
                        own.map(|(name, value)| (name.to_lowercase(), text(value).into())).collect();
                    headers.extend(self.headers.clone().into_iter().chain(scoped.cloned().unwrap_or_default()));
                    answer["headers"] = entries(&headers);
                }
                ("Fetch.continueRequest", answer)
            }
        }
    }
}

impl Mock {
    fn into_outcome(self) -> Result<Outcome> {
        if self.body.len() > MAX_MOCK_BYTES {
            return Err(Error::Limit(format!("a route's body is limited to {MAX_MOCK_BYTES} bytes")));
        }
        let status = StatusCode::from_u16(self.status).ok().filter(|status| (200..600).contains(&status.as_u16()));
        let status =
            status.ok_or_else(|| Error::invalid(format!("{} is not a status from 200 to 599", self.status)))?;
        let mut given = Map::from_iter([("content-type".to_owned(), self.content_type.into())]);
        given.extend(self.headers);
        Ok(Outcome::Answer { status, headers: read_headers(&given)?, body: BASE64_STANDARD.encode(self.body) })
    }
}

/// Chromium leaves a request paused forever if its answer has a malformed header, so they are checked here.
fn read_headers(given: &Map<String, Value>) -> Result<Headers> {
    let read = |(name, value): (&String, &Value)| {
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match (HeaderName::try_from(name), HeaderValue::try_from(&value)) {
            (Ok(name), Ok(_)) => Ok((name.to_string(), value)),
            (Err(_), _) => Err(Error::invalid(format!("{name:?} is not a header name"))),
            (_, Err(_)) => Err(Error::invalid(format!("the value of the header {name} has a control character"))),
        }
    };
    given.iter().map(read).collect()
}

fn entries(headers: &Headers) -> Value {
    headers.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}
