//! Delays the desktop's mouse and keyboard until the front tab can accept input.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::helper::Status;
use sandyard_desktop::PageWait;
use serde_json::json;

use crate::Result;
use crate::browser::Browser;
use crate::tab::{Stage, Tab, WORLD};

/// Input goes ahead after this long, since it may be meant for the toolbar above a page that is slow or hangs.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A frame begins by handling input and `autofocus`, and is drawn by the time that the next one begins.
const TWO_FRAMES: &str =
    "document.hidden || new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))";

const EMPTY_TABS: [&str; 3] = ["about:blank", "chrome://newtab", "chrome://new-tab-page"];

#[derive(Default)]
struct ReadinessState {
    /// The tab and the count of its moves, after the last wait.
    document: (String, u64),
    /// That document then gets no second wait, or every action would be slow.
    timed_out: bool,
    /// The tabs that have had input since they showed their first page.
    used: HashSet<String>,
}

pub fn register(browser: &Arc<Browser>) {
    let (shared, memory) = (browser.clone(), Arc::<Mutex<ReadinessState>>::default());
    browser.desktop.provide_page_wait(move |what| {
        let (browser, memory) = (shared.clone(), memory.clone());
        async move { Ok(wait(&browser, what, &memory).await?) }
    });
}

async fn wait(browser: &Arc<Browser>, what: PageWait, memory: &Mutex<ReadinessState>) -> Result<()> {
    if !matches!(browser.status(), Status::Running(_)) {
        return Ok(());
    }
    let session = browser.session().await?;
    let tabs = session.tabs();
    let Some(tab) = session.front_tab() else { return Ok(()) };
    let document = || (tab.id.clone(), tab.state.borrow().moves);
    {
        let mut memory = memory.lock();
        memory.used.retain(|id| tabs.iter().any(|tab| tab.id == *id));
        if memory.document == document() && (memory.timed_out || what == PageWait::FirstFrame) {
            return Ok(());
        }
    }
    let ready = async {
        match what {
            PageWait::FirstFrame => first_frame(&tab).await,
            PageWait::Idle => idle(&tab).await,
        }
        let is_empty = EMPTY_TABS.iter().any(|address| tab.url().starts_with(address));
        if !is_empty && memory.lock().used.insert(tab.id.clone()) {
            leave_address_bar(browser, &tab).await;
        }
    };
    let timed_out = tokio::select! {
        () = ready => false,
        // A dialog stops the page, and takes the input itself.
        () = browser.shared.dialogs.any_open() => false,
        () = tab.wait_until(|state| state.crashed || state.closed) => false,
        () = tokio::time::sleep(TIMEOUT) => true,
    };
    let mut memory = memory.lock();
    (memory.document, memory.timed_out) = (document(), timed_out);
    Ok(())
}

/// An empty tab has the focus in its address bar, and keeps it there when a program navigates it.
async fn leave_address_bar(browser: &Browser, tab: &Tab) {
    if browser.desktop.browser_has_focus().await.unwrap_or_default() {
        let _ = tab.channel.call("Page.bringToFront", json!({})).await;
        first_frame(tab).await;
    }
}

/// A click or a key may be meant to stop a navigation, so it waits for none.
async fn first_frame(tab: &Tab) {
    tokio::select! {
        _ = two_frames(tab) => {}
        () = tab.wait_until(|state| state.is_navigating) => {}
    }
}

async fn idle(tab: &Tab) {
    loop {
        tab.wait_until(|state| !state.is_navigating && state.stage >= Stage::Parsed).await;
        let moves = tab.state.borrow().moves;
        // This fails if the document goes meanwhile.
        let _ = two_frames(tab).await;
        let state = tab.state.borrow();
        if !state.is_navigating && state.moves == moves {
            return;
        }
    }
}

async fn two_frames(tab: &Tab) -> Result<()> {
    let world = tab.channel.call("Page.createIsolatedWorld", json!({"frameId": tab.id, "worldName": WORLD})).await?;
    let script = json!({"expression": TWO_FRAMES, "contextId": world["executionContextId"], "awaitPromise": true});
    tab.channel.call("Runtime.evaluate", script).await.map(drop)
}
