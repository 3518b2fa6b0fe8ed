//! The core set's tools for the browser. They work on the active tab, and name elements by selector or by index.

use sandyard_core::{Group, NoArguments, ToolError, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{App, Tools, clickable, lines, target, text_result};
use crate::page::{
    Button, Destination, ELEMENT_TIMEOUT, Evaluation, OptionChoice, ScreenshotOptions, Target, WaitUntil,
};
use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result, shortened};

/// How much of a page's text `browser_open` shows.
const OPENING_CHARS: usize = 1500;

pub(super) fn register(tools: &mut Tools) {
    tools.group = Group::Core;
    let description = "Open a URL in the browser, or switch to a tab. Returns the title and the start of the text.";
    tools.add("browser_open", description, open);
    let description = "Read the page: its visible text, its HTML, or the elements that can be clicked or filled in.";
    tools.add("browser_read", description, read).read_only();
    tools.add("browser_act", "Use the page as a person does. It waits for the element.", act);
    tools.add("browser_script", "Evaluate JavaScript in the page, and return its value as JSON.", script);
    let description = "Get what the page has logged since the last call, uncaught errors included.";
    tools.add("browser_console", description, console).read_only();
    tools.add("browser_view", "Take a screenshot of the page, or of one element.", view).read_only();
}

#[derive(Deserialize, JsonSchema)]
struct Open {
    /// Or `back`, `forward` or `reload`.
    url: Option<String>,
    /// The index of an open tab.
    tab: Option<i64>,
}

async fn open(browser: App, Open { url, tab }: Open) -> ToolResult {
    let destination = url.filter(|url| !url.is_empty()).map(|url| match url.as_str() {
        "back" => Destination::Back,
        "forward" => Destination::Forward,
        "reload" => Destination::Reload,
        _ => Destination::Url(url),
    });
    if destination.is_none() && tab.is_none() {
        return Err(ToolError::invalid("give a url, or the index of a tab"));
    }
    let session = browser.session().await?;
    if let Some(index) = tab {
        let tab = session.tab_at(index)?;
        session.activate(&tab).await?;
    }
    let output = text_result(&browser, async |tab| {
        let Some(destination) = destination else { return opening(tab).await };
        // A script that was edited a moment ago would otherwise come from the cache, even on a reload.
        tab.channel.send_and_forget("Network.setCacheDisabled", json!({"cacheDisabled": true}));
        let arrival = tab.navigate(destination, WaitUntil::Load, CALL_TIMEOUT).await?;
        let arrival = arrival.ok_or_else(|| Error::invalid("the history has no page in that direction"))?;
        if arrival.is_download {
            return Ok("The address is a file, which is being downloaded to ~/Downloads.".into());
        }
        let status = arrival.status.filter(|status| *status >= 400).map(|status| format!(" (HTTP {status})"));
        let (title, url) = (shortened(&arrival.title), shortened(&arrival.url));
        Ok(format!("{title} - {url}{}\n{}", status.unwrap_or_default(), opening(tab).await?))
    })
    .await?;
    let tabs = session.list_tabs().await?;
    let listed = tabs
        .iter()
        .map(|tab| format!("Tab {}: {:.100}{}", tab.index, tab.url, if tab.is_active { " (active)" } else { "" }));
    Ok(if tabs.len() > 1 { output.and_text(lines(listed, "")) } else { output })
}

async fn opening(tab: &Tab) -> Result<String> {
    let text = tab.text().await?;
    let more = if text.chars().count() > OPENING_CHARS { "\n[truncated: browser_read gives all of it]" } else { "" };
    Ok(format!("{text:.OPENING_CHARS$}{more}{}", errors_note(tab)))
}

fn errors_note(tab: &Tab) -> String {
    match tab.console.messages(false).iter().filter(|message| json!(message)["type"] == "error").count() {
        0 => String::new(),
        errors => format!("\n[errors in browser_console: {errors}]"),
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Content {
    #[default]
    Text,
    Elements,
    Html,
}

#[derive(Deserialize, JsonSchema)]
struct Read {
    content: Option<Content>,
}

async fn read(browser: App, Read { content }: Read) -> ToolResult {
    text_result(&browser, async |tab| match content.unwrap_or_default() {
        Content::Text => tab.text().await,
        Content::Elements => clickable(tab).await,
        Content::Html => tab.html(true).await,
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Click,
    DoubleClick,
    Hover,
    Fill,
    Select,
    Upload,
    Press,
    Scroll,
}

#[derive(Deserialize, JsonSchema)]
struct Act {
    action: Action,
    /// CSS, `text=Save`, `role=button[name="Save"]`, or a number from browser_read's elements.
    selector: Option<String>,
    /// fill: the new text. select: the option. upload: a path. press: a key, as in Enter or Control+A.
    text: Option<String>,
    /// scroll, with no selector: pixels down.
    amount: Option<i64>,
}

/// No selector is a number, so one argument serves for both.
fn element(selector: Option<String>) -> Option<Target> {
    let index = selector.as_deref().and_then(|selector| selector.trim_matches(['[', ']', ' ']).parse().ok());
    target(selector.filter(|_| index.is_none()), index).ok()
}

async fn act(browser: App, Act { action, selector, text, amount }: Act) -> ToolResult {
    let element = element(selector);
    let target = || element.as_ref().ok_or_else(|| Error::invalid("this action needs a selector"));
    let text = || text.clone().ok_or_else(|| Error::invalid("this action needs text"));
    text_result(&browser, async |tab| {
        let before = tab.url();
        match action {
            Action::Click => tab.click(target()?, Button::Left, 1, ELEMENT_TIMEOUT).await?,
            Action::DoubleClick => tab.click(target()?, Button::Left, 2, ELEMENT_TIMEOUT).await?,
            Action::Hover => tab.click(target()?, Button::Left, 0, ELEMENT_TIMEOUT).await?,
            Action::Fill => tab.fill(target()?, &text()?, true, ELEMENT_TIMEOUT).await?,
            Action::Select => {
                let choice = OptionChoice { value: Some(text()?), ..Default::default() };
                tab.select_option(target()?, &choice, ELEMENT_TIMEOUT).await?;
            }
            Action::Upload => tab.upload(target()?, &[browser.path(&text()?)?], ELEMENT_TIMEOUT).await?,
            Action::Press => {
                let key = text()?;
                if let Some(field) = &element {
                    // Adding no text puts the focus there.
                    tab.fill(field, "", false, ELEMENT_TIMEOUT).await?;
                }
                tab.press(&[key]).await?;
            }
            Action::Scroll if element.is_some() => tab.scroll_to_element(target()?, ELEMENT_TIMEOUT).await?,
            Action::Scroll => {
                let amount = amount.ok_or_else(|| Error::invalid("scroll needs a selector or an amount"))?;
                let scrolled = tab.scroll_by(0, amount).await?;
                return Ok(format!(
                    "Scrolled {} pixels{}",
                    scrolled.moved,
                    if scrolled.at_bottom { ", to the end" } else { "" }
                ));
            }
        }
        let moved =
            Some(tab.url()).filter(|url| *url != before).map(|url| format!(" The page is now {}", shortened(&url)));
        Ok(format!("Done.{}{}", moved.unwrap_or_default(), errors_note(tab)))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct Script {
    /// An expression or a function. It may be async.
    code: String,
}

async fn script(browser: App, Script { code }: Script) -> ToolResult {
    text_result(&browser, async |tab| Ok(tab.evaluate(&code, Evaluation::PLAYWRIGHT, CALL_TIMEOUT).await?.to_string()))
        .await
}

async fn console(browser: App, _: NoArguments) -> ToolResult {
    let line = |message: Value| {
        let [kind, text] = ["type", "text"].map(|field| message[field].as_str().unwrap_or_default());
        format!("{kind}: {text}")
    };
    text_result(&browser, async |tab| {
        Ok(lines(tab.console.messages(true).iter().map(|message| line(json!(message))), "Nothing has been logged."))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct View {
    selector: Option<String>,
    full_page: Option<bool>,
}

async fn view(browser: App, View { selector, full_page }: View) -> ToolResult {
    let shot = ScreenshotOptions {
        full_page: full_page == Some(true),
        element: element(selector),
        ..ScreenshotOptions::default()
    };
    let image = browser.tab(None).await?.screenshot(shot).await?;
    Ok(ToolOutput::default().and_base64_image(image, "image/png").scaled())
}
