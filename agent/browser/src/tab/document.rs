//! What a tab remembers of its current document, and forgets when it navigates.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::cdp::text;

/// Our scripts in one frame's current document.
#[derive(Clone)]
pub struct World {
    pub context: Value,
    pub library: Value,
}

/// The frame of each node that has been given a ref.
pub type Refs = HashMap<u64, Arc<str>>;

#[derive(Default)]
pub struct FilePickers {
    /// How many callers hold pickers back.
    pub holders: usize,
    /// The request of the last picker that was held back, until it is answered.
    pub waiting: Option<FileRequest>,
    /// When a picker last went to the desktop.
    pub shown_at: Option<Instant>,
}

#[derive(Clone)]
pub struct FileRequest {
    pub frame: Arc<str>,
    /// The `<input>`. A page that uses the File System Access API has none.
    pub node: Option<u64>,
    pub is_multiple: bool,
}

impl FilePickers {
    /// Whether it was held back.
    pub fn opened(&mut self, event: &Value) -> bool {
        if self.holders == 0 {
            self.shown_at = Some(Instant::now());
            return false;
        }
        let (frame, node) = (text(&event["frameId"]).into(), event["backendNodeId"].as_u64());
        self.waiting = Some(FileRequest { frame, node, is_multiple: event["mode"] == "selectMultiple" });
        true
    }

    pub fn dismiss(&mut self) {
        self.waiting = None;
    }

    /// The waiting request, for a person to answer.
    pub fn describe(&self) -> Option<Value> {
        self.waiting.as_ref().map(|request| json!({"multiple": request.is_multiple, "node": request.node}))
    }
}
