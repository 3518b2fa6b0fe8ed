//! Actions on an element. Each waits until the element is there, visible, still and uncovered, as far as it needs.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Button, Point, Size, Target};
use crate::keys::Key;
use crate::tab::Tab;
use crate::{Error, Result};

/// How long an action waits for its element, unless the caller says otherwise.
pub const ELEMENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Which option of a `<select>` to choose.
#[derive(Debug, Default, Serialize)]
pub struct OptionChoice {
    /// Its value, or failing that its label.
    pub value: Option<String>,
    pub label: Option<String>,
    /// Its position, from 0.
    pub index: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum FieldKind {
    List,
    Toggle,
    Text,
}

impl Tab {
    /// With a `count` of 0 it only hovers.
    pub async fn click(&self, target: &Target, button: Button, count: u8, timeout: Duration) -> Result<()> {
        self.act(timeout, self.click_element(target, button, count, timeout)).await
    }

    async fn click_element(&self, target: &Target, button: Button, count: u8, timeout: Duration) -> Result<()> {
        let (element, needs_pointer) =
            self.prepare::<bool>(target, timeout, "readyForPointer", &[json!(count > 0)]).await?;
        if !needs_pointer {
            return Ok(());
        }
        let (boxes, Size { width, height }) =
            tokio::try_join!(element.boxes(), self.call_in_main_frame("viewport", &[]))?;
        let middle_of_visible_part = |(from, to): &(Point, Point)| {
            let (left, right) = (from.x.max(0.0), to.x.min(width.into()));
            let (top, bottom) = (from.y.max(0.0), to.y.min(height.into()));
            (left < right && top < bottom).then_some(Point { x: left.midpoint(right), y: top.midpoint(bottom) })
        };
        let point = boxes.iter().find_map(middle_of_visible_part);
        let point = point.ok_or_else(|| Error::invalid(format!("{target} cannot be scrolled into view")))?;
        self.send_clicks(point, button, count).await
    }

    /// Replaces a field's text, or adds to its end.
    pub async fn fill(&self, target: &Target, text: &str, replace: bool, timeout: Duration) -> Result<()> {
        self.act(timeout, self.fill_element(target, text, replace, timeout)).await
    }

    async fn fill_element(&self, target: &Target, text: &str, replace: bool, timeout: Duration) -> Result<()> {
        let (element, needs_typing) =
            self.prepare::<bool>(target, timeout, "readyForText", &[json!(text), json!(replace)]).await?;
        match text {
            _ if !needs_typing => return Ok(()),
            "" if replace => self.send_keys(&[Key::named("Delete")?]).await?,
            _ => self.send_text(text).await?,
        }
        match element.call("commitText", &[], true).await {
            Err(error) if error.is_navigation_race() => Ok(()),
            committed => committed.map(drop),
        }
    }

    pub async fn select_option(&self, target: &Target, choice: &OptionChoice, timeout: Duration) -> Result<()> {
        if choice.value.is_none() && choice.label.is_none() && choice.index.is_none() {
            return Err(Error::invalid("give the option's value, label or index"));
        }
        self.act(timeout, self.choose(target, choice, timeout)).await
    }

    async fn choose(&self, target: &Target, choice: &OptionChoice, timeout: Duration) -> Result<()> {
        self.prepare::<()>(target, timeout, "chooseOption", &[json!(choice)]).await.map(drop)
    }

    pub async fn set_checked(&self, target: &Target, checked: bool, timeout: Duration) -> Result<()> {
        self.act(timeout * 2, self.toggle(target, checked, timeout)).await
    }

    async fn toggle(&self, target: &Target, checked: bool, timeout: Duration) -> Result<()> {
        let wanted = [json!(checked)];
        let (element, needs_click) = self.prepare::<bool>(target, timeout, "needsToggle", &wanted).await?;
        if needs_click {
            self.click_element(target, Button::Left, 1, timeout).await?;
            if element.call("ignoredToggle", &wanted, true).await.is_ok_and(|ignored| ignored["value"] == true) {
                return Err(Error::invalid(format!("clicking {target} did not change it")));
            }
        }
        Ok(())
    }

    /// Gives a field of any kind a value: text, an option, or whether it is checked.
    pub async fn set_field(&self, target: &Target, value: &Value, timeout: Duration) -> Result<()> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.act(timeout * 3, async {
            let (_, kind) = self.prepare(target, timeout, "fieldKind", &[]).await?;
            match kind {
                FieldKind::Text => self.fill_element(target, &text, true, timeout).await,
                FieldKind::List => {
                    self.choose(target, &OptionChoice { value: Some(text), ..Default::default() }, timeout).await
                }
                FieldKind::Toggle => {
                    let is_off = ["", "0", "false", "no", "off"].contains(&text.to_lowercase().as_str());
                    self.toggle(target, !is_off, timeout).await
                }
            }
        })
        .await
    }

    pub async fn scroll_to_element(&self, target: &Target, timeout: Duration) -> Result<()> {
        self.act(timeout, async { self.prepare::<()>(target, timeout, "scrollToElement", &[]).await.map(drop) }).await
    }
}
