//! The focused element, for a person at the viewer: its picker, its selection, and pasting into it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::boundaries::closed_root;
use super::element::Element;
use crate::Result;
use crate::keys::Key;
use crate::tab::Tab;

impl Tab {
    /// Follows the focus through every frame and shadow root.
    async fn focused(&self) -> Result<Element<'_>> {
        let mut frame: Arc<str> = self.id.as_str().into();
        loop {
            let (element, node) = self.inspect(&frame, "focusedElement", Vec::new()).await?;
            if let Some(inner) = node["frameId"].as_str() {
                frame = inner.into();
            } else if let Some(root) = closed_root(&node)
                && element.call("mayHideRoot", &[], true).await?["value"] == true
            {
                self.add_closed_root(&frame, &json!({"value": []}), root).await?;
            } else {
                return Ok(element);
            }
        }
    }

    /// What `describeFocus` in `focus.js` answers.
    pub async fn describe_focus(&self) -> Result<Value> {
        Ok(self.focused().await?.call("describeFocus", &[], true).await?["value"].take())
    }

    /// Closes the open picker, if there is one, and gives its field or else the focused one this value.
    pub async fn pick(&self, value: Option<&str>) -> Result<()> {
        let focused = self.focused().await?;
        let open = focused.call("openField", &[], false).await?.get_mut("objectId").map(Value::take);
        let open = open.map(|object| Element { tab: self, frame: focused.frame.clone(), object });
        if open.is_some() {
            self.send_keys(&[Key::named("Escape")?]).await?;
        }
        match value {
            Some(value) => open.unwrap_or(focused).call("setPicked", &[json!(value)], true).await.map(drop),
            None => Ok(()),
        }
    }

    pub async fn selected_text(&self) -> Result<Value> {
        Ok(self.focused().await?.call("selectedText", &[], true).await?["value"].take())
    }

    /// The text never reaches the sandbox's clipboard, where an agent could read it.
    pub async fn paste(&self, text: &str) -> Result<()> {
        let is_unhandled = self.focused().await?.call("offerPaste", &[json!(text)], true).await?["value"] == true;
        if is_unhandled { self.send_text(text).await } else { Ok(()) }
    }
}
