//! Giving files to a page. Chromium's file picker is a window that takes all of the desktop's input, so input that does
//! not come from the desktop opens none.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use super::Target;
use super::element::Element;
use crate::cdp::Channel;
use crate::tab::{FilePickers, FileRequest, Tab};
use crate::{Error, Result, files};

/// How long after a page has asked for a picker its window may still appear.
const WINDOW_DELAY: Duration = Duration::from_secs(3);
const WINDOW_POLL: Duration = Duration::from_millis(50);

/// While one exists, the tab's file pickers are intercepted and not shown.
pub struct PickerInterception(Channel, Arc<Mutex<FilePickers>>);

impl Drop for PickerInterception {
    fn drop(&mut self) {
        let mut pickers = self.1.lock();
        pickers.holders -= 1;
        if pickers.holders == 0 {
            self.0.send_and_forget("Page.setInterceptFileChooserDialog", json!({"enabled": false}));
        }
    }
}

impl Tab {
    /// `None` if a policy forbids pickers, since the page must then hear Chromium refuse.
    pub fn intercept_file_pickers(&self) -> Option<PickerInterception> {
        self.shared.allows_file_pickers.load(Ordering::Relaxed).then(|| {
            let mut pickers = self.file_pickers.lock();
            pickers.holders += 1;
            self.channel.send_and_forget("Page.setInterceptFileChooserDialog", json!({"enabled": true}));
            PickerInterception(self.channel.clone(), self.file_pickers.clone())
        })
    }

    /// If the target is no file input, the files go to the one that last asked for some. A script may have made that
    /// one without adding it to the page.
    pub async fn upload(&self, target: &Target, paths: &[PathBuf], timeout: Duration) -> Result<()> {
        check_files(paths).await?;
        self.act(timeout, async {
            let (element, is_input) = self.prepare::<bool>(target, timeout, "isFileInput", &[]).await?;
            self.close_shown_picker().await;
            let asking = if is_input { None } else { self.asking_input().await };
            self.set_input_files(&asking.unwrap_or(element), paths).await.map_err(|error| match error {
                Error::Script(message) => Error::invalid(format!("{target}: {message}")),
                other => other,
            })
        })
        .await
    }

    /// A person's answer to the waiting request. No files cancel it.
    pub async fn answer_file_request(&self, paths: &[PathBuf]) -> Result<()> {
        check_files(paths).await?;
        let input = self.asking_input().await;
        if !paths.is_empty() {
            let input = input.ok_or_else(|| Error::invalid("the page no longer asks for a file"))?;
            return self.set_input_files(&input, paths).await;
        }
        self.file_pickers.lock().dismiss();
        match input {
            Some(input) => input.call("cancelFilePicker", &[], true).await.map(drop),
            None => Ok(()),
        }
    }

    async fn asking_input(&self) -> Option<Element<'_>> {
        let FileRequest { frame, node, .. } = self.file_pickers.lock().waiting.clone()?;
        self.node(frame, node?).await.ok()
    }

    async fn set_input_files(&self, element: &Element<'_>, paths: &[PathBuf]) -> Result<()> {
        element.call("readyForFiles", &[json!(paths.len())], true).await?;
        self.file_pickers.lock().dismiss();
        if !paths.is_empty() {
            let input = element.call("controlOf", &[], false).await?;
            self.channel.call("DOM.setFileInputFiles", json!({"files": paths, "objectId": input["objectId"]})).await?;
        }
        Ok(())
    }

    /// Closes a picker that a click on the desktop, a CDP client or a timer has opened.
    async fn close_shown_picker(&self) {
        let Some(shown_at) = self.file_pickers.lock().shown_at.take() else { return };
        loop {
            // Chromium makes the window on the thread that answers this, so a busy machine delays both alike.
            let _ = self.channel.call("Target.getTargetInfo", json!({})).await;
            let is_late = shown_at.elapsed() > WINDOW_DELAY;
            match self.shared.desktop.close_file_pickers(self.shared.process_id.load(Ordering::Relaxed)).await {
                Ok(0) if !is_late => tokio::time::sleep(WINDOW_POLL).await,
                Ok(_) => return,
                Err(error) => return tracing::warn!(%error, "cannot close the browser's file picker"),
            }
        }
    }
}

async fn check_files(paths: &[PathBuf]) -> Result<()> {
    for path in paths {
        files::size(path).await?;
    }
    Ok(())
}
