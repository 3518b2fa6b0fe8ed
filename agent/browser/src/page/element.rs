//! Finding an element, and waiting until it is ready for what is asked of it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Point;
use super::content::MAX_ELEMENTS;
use super::script::{decode, values};
use crate::cdp::items;
use crate::tab::Tab;
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// How a caller names an element.
#[derive(Clone, Debug)]
pub enum Target {
    Selector(String),
    /// Its number in the last list of elements.
    Index(i64),
    /// Its backend node id, from a snapshot.
    Ref(u64),
}

impl Target {
    pub fn from_ref(reference: &str) -> Result<Self> {
        let node = reference.trim().trim_start_matches('@').strip_prefix('e').and_then(|number| number.parse().ok());
        node.map(Self::Ref).ok_or_else(|| Error::invalid(format!("{reference:?} is not a ref such as e12")))
    }

    /// An empty selector counts as none.
    pub fn from_either(selector: Option<String>, index: Option<i64>) -> Option<Self> {
        selector.filter(|selector| !selector.trim().is_empty()).map(Self::Selector).or(index.map(Self::Index))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Selector(selector) => write!(formatter, "selector {selector:?}"),
            Self::Index(index) => write!(formatter, "element {index}"),
            Self::Ref(node) => write!(formatter, "ref e{node}"),
        }
    }
}

/// A script's answer to "is it ready?".
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Step<T> {
    Wait(String),
    Done(T),
}

/// An object in a page, which is released when this is dropped. All but a few lists are elements.
pub(super) struct Element<'a> {
    pub(super) tab: &'a Tab,
    pub(super) frame: Arc<str>,
    pub(super) object: Value,
}

impl Element<'_> {
    /// Calls one of our scripts' exports with the element as its first argument.
    pub(super) async fn call(&self, name: &str, arguments: &[Value], by_value: bool) -> Result<Value> {
        let arguments = std::iter::once(json!({"objectId": self.object})).chain(values(arguments)).collect();
        self.tab.call_export(&self.frame, name, arguments, by_value).await
    }

    /// The corners of each of its boxes, in the coordinates of the main frame's viewport.
    pub(super) async fn boxes(&self) -> Result<Vec<(Point, Point)>> {
        let answer = self.tab.channel.call("DOM.getContentQuads", json!({"objectId": self.object})).await?;
        let corners = |quad: &Value| {
            let along = |axis: usize| items(quad).iter().skip(axis).step_by(2).filter_map(Value::as_f64);
            let corner =
                |pick: fn(f64, f64) -> f64| Some(Point { x: along(0).reduce(pick)?, y: along(1).reduce(pick)? });
            corner(f64::min).zip(corner(f64::max))
        };
        Ok(items(&answer["quads"]).iter().filter_map(corners).collect())
    }
}

impl Drop for Element<'_> {
    fn drop(&mut self) {
        self.tab.channel.send_and_forget("Runtime.releaseObject", json!({"objectId": self.object}));
    }
}

impl Tab {
    async fn find(&self, target: &Target) -> Result<Option<Element<'_>>> {
        let (name, arguments) = match target {
            Target::Selector(selector) => ("select", vec![json!(selector)]),
            Target::Index(index) => ("listedElement", vec![json!(index), json!(MAX_ELEMENTS)]),
            Target::Ref(node) => return self.resolve(*node).await.map(Some),
        };
        let mut found = self.call_export(&self.id, name, values(&arguments).collect(), false).await?;
        Ok(found.get_mut("objectId").map(|object| Element {
            tab: self,
            frame: self.id.as_str().into(),
            object: object.take(),
        }))
    }

    async fn resolve(&self, node: u64) -> Result<Element<'_>> {
        let stale = || Error::StaleRef(format!("e{node}"));
        // Node ids start again in each process, so an old one could name an element of the new page.
        let frame = self.refs.lock().get(&node).cloned().ok_or_else(stale)?;
        let element = match self.node(frame, node).await {
            Err(Error::Protocol { .. }) => return Err(stale()),
            element => element?,
        };
        if element.call("isAttached", &[], true).await?["value"] == true { Ok(element) } else { Err(stale()) }
    }

    /// The node with this backend id.
    pub(super) async fn node(&self, frame: Arc<str>, node: u64) -> Result<Element<'_>> {
        let request = json!({"backendNodeId": node, "executionContextId": self.world(&frame).await?.context});
        let mut resolved = self.channel.call("DOM.resolveNode", request).await?;
        Ok(Element { tab: self, frame, object: resolved["object"]["objectId"].take() })
    }

    /// Finds the element and tries a step on it, again and again until the step is done or `timeout` has run out.
    pub(super) async fn prepare<T: DeserializeOwned>(
        &self,
        target: &Target,
        timeout: Duration,
        step: &str,
        arguments: &[Value],
    ) -> Result<(Element<'_>, T)> {
        let deadline = Instant::now() + timeout;
        let mut has_looked_deeper = !matches!(target, Target::Selector(_));
        loop {
            let attempt = async {
                let Some(element) = self.find(target).await? else { return Ok(None) };
                let step: Step<T> = decode(element.call(step, arguments, true).await?["value"].take())?;
                Ok(Some((element, step)))
            };
            let blocker = match attempt.await {
                Ok(Some((element, Step::Done(value)))) => return Ok((element, value)),
                Ok(Some((_, Step::Wait(reason)))) => Some(reason),
                Ok(None) if !has_looked_deeper => {
                    has_looked_deeper = true;
                    if self.reveal_closed_roots(&self.id).await.unwrap_or(false) {
                        continue;
                    }
                    None
                }
                Ok(None) => None,
                Err(Error::Script(message)) => return Err(Error::invalid(format!("{target}: {message}"))),
                Err(error) if error.is_navigation_race() => None,
                Err(error) => return Err(error),
            };
            if Instant::now() >= deadline {
                return Err(match blocker {
                    Some(reason) => Error::timeout(format!("waiting for {target}: {reason}"), timeout),
                    None => Error::NotFound(format!("no element matches {target} after {} s", timeout.as_secs_f64())),
                });
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
