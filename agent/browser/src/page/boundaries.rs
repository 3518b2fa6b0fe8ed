//! Runs our scripts inside closed shadow roots and cross-origin frames, which a script cannot enter by itself.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::element::Element;
use super::script::{RETRY_DELAY, decode, values};
use crate::Result;
use crate::cdp::{items, text};
use crate::tab::Tab;

/// How many elements DevTools describes at a time.
const HOSTS_PER_CALL: usize = 1000;
/// The most frames of other origins that one call reads.
const MAX_FOREIGN_FRAMES: usize = 100;

impl Tab {
    /// Calls an export that returns a node or a list of them. DevTools describes each, with what scripts cannot see.
    pub(super) async fn inspect(&self, frame: &str, name: &str, arguments: Vec<Value>) -> Result<(Element<'_>, Value)> {
        let how = json!({"serializationOptions": {"serialization": "deep", "maxDepth": 1}});
        let mut found = self.call_export_with(frame, name, arguments, how).await?;
        let object = Element { tab: self, frame: frame.into(), object: found["objectId"].take() };
        Ok((object, found["deepSerializedValue"]["value"].take()))
    }

    /// Hands our scripts the closed shadow roots of a frame and its same-origin frames. Returns whether any was new.
    pub(super) async fn reveal_closed_roots(&self, frame: &str) -> Result<bool> {
        if !self.has_closed_roots(frame).await? {
            return Ok(false);
        }
        let object = self.call_export(frame, "possibleHosts", Vec::new(), false).await?["objectId"].take();
        let (hosts, mut has_found) = (Element { tab: self, frame: frame.into(), object }, false);
        let (hosts, list) = (&hosts, json!({"objectId": hosts.object}));
        loop {
            let (_batch, nodes) =
                self.inspect(frame, "takeHosts", vec![list.clone(), json!({"value": HOSTS_PER_CALL})]).await?;
            if items(&nodes).is_empty() {
                return Ok(has_found);
            }
            let roots: Vec<u64> = items(&nodes).iter().filter_map(|node| closed_root(&node["value"])).collect();
            has_found |= !roots.is_empty();
            // A root may go away at any moment.
            join_all(roots.into_iter().map(|root| self.add_closed_root(&hosts.frame, &list, root))).await;
        }
    }

    /// Few pages have any, and this is many times quicker than asking of each element.
    async fn has_closed_roots(&self, frame: &str) -> Result<bool> {
        let (_list, documents) = self.inspect(frame, "ownDocuments", Vec::new()).await?;
        for document in items(&documents) {
            let request = json!({"backendNodeId": document["value"]["backendNodeId"], "includeShadowDOM": true});
            let html = self.channel.call("DOM.getOuterHTML", request).await;
            if html.is_ok_and(|html| text(&html["outerHTML"]).contains(r#"shadowrootmode="closed""#)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `hosts` is the call argument of a list, to which the root's own possible hosts are added.
    pub(super) async fn add_closed_root(&self, frame: &Arc<str>, hosts: &Value, root: u64) -> Result<()> {
        let root = self.node(frame.clone(), root).await?;
        self.call_export(frame, "addClosedRoot", vec![hosts.clone(), json!({"objectId": root.object})], true)
            .await
            .map(drop)
    }

    /// Calls a reader in the main frame and in each visible frame of another origin. `byFrame` in `boundaries.js` says
    /// how it gets the inner answers. If the document is replaced meanwhile, it asks the new one.
    pub(super) async fn call_in_all_frames<T: DeserializeOwned>(&self, name: &str, arguments: &[Value]) -> Result<T> {
        loop {
            let (moves, mut frames_left) = (self.state.borrow().moves, MAX_FOREIGN_FRAMES);
            let answer = self.call_in_frame_tree(&self.id, name, arguments, &mut frames_left).await;
            match answer {
                Err(error) if error.is_navigation_race() || self.state.borrow().moves != moves => {}
                answer => return decode(answer?),
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    fn call_in_frame_tree<'a>(
        &'a self,
        frame: &'a str,
        name: &'a str,
        arguments: &'a [Value],
        frames_left: &'a mut usize,
    ) -> BoxFuture<'a, Result<Value>> {
        async move {
            self.reveal_closed_roots(frame).await?;
            let (owners, nodes) = self.inspect(frame, "foreignFrames", Vec::new()).await?;
            let mut answers = Vec::new();
            for node in items(&nodes) {
                let mut answer = Value::Null;
                if let Some(inner) = node["value"]["frameId"].as_str()
                    && *frames_left > 0
                {
                    *frames_left -= 1;
                    // A frame may go away at any moment.
                    answer = self.call_in_frame_tree(inner, name, arguments, frames_left).await.unwrap_or_default();
                }
                answers.push(answer);
            }
            let frames = [json!({"objectId": owners.object}), json!({"value": answers})];
            let arguments = frames.into_iter().chain(values(arguments)).collect();
            Ok(self.call_export(frame, name, arguments, true).await?["value"].take())
        }
        .boxed()
    }
}

/// The backend id of a described element's closed shadow root. Chromium's own roots, as of an `<input>`, look the same.
pub(super) fn closed_root(element: &Value) -> Option<u64> {
    let root = &element["shadowRoot"]["value"];
    root["backendNodeId"].as_u64().filter(|_| root["mode"] == "closed")
}
