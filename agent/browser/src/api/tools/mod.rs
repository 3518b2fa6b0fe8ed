//! The MCP tools that work on pages and tabs. They answer in prose, for a model to read.

mod core_set;

use sandyard_core::tools::Tool;
use sandyard_core::{Group, NoArguments, ToolError, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Api, App, Outcome, on_tab, tabs};
use crate::downloads::{Download, Transfer};
use crate::page::{
    Button, Destination, ELEMENT_TIMEOUT, Evaluation, ListedElement, OptionChoice, ScreenshotOptions, Size, Target,
    WaitUntil,
};
use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result};

pub fn register(api: &mut Api, browser: &App) {
    let mut tools = Tools { api, browser, group: Group::Browser };
    tools.add("browser_navigate", "Open a URL in the active tab, and list what can be clicked there.", navigate);
    tools.add("browser_go_back", "Go back to the previous page.", |browser, _: NoArguments| {
        go(browser, Destination::Back)
    });
    tools.add("browser_go_forward", "Go forward to the next page.", |browser, _: NoArguments| {
        go(browser, Destination::Forward)
    });
    tools.add("browser_get_text", "Get the visible text of the page.", get_text).read_only();
    tools.add("browser_get_markdown", "Get the page's visible text as Markdown.", get_markdown).read_only();
    tools.add("browser_read_links", "Get the text and URL of each link on the page, as JSON.", read_links).read_only();
    let description = "List what can be clicked, hovered or filled in, each with the index that other tools take.";
    tools.add("browser_get_clickable_elements", description, get_elements).read_only();
    tools.add("browser_click", "Click an element, by its index from browser_get_clickable_elements.", click);
    tools.add("browser_hover", "Move the pointer over an element, by index or selector.", hover);
    tools.add("browser_form_input_fill", "Enter text in a field, by index or selector.", fill);
    tools.add("browser_select", "Choose an option of a <select>, by the list's index or selector.", select);
    tools.add("browser_press_key", "Press a key, or a combination such as Control+A, in the page.", press_key);
    tools.add("browser_scroll", "Scroll the page up or down.", scroll);
    tools.add("browser_evaluate", "Run a JavaScript function in the page and get its result as JSON.", evaluate);
    tools.add("browser_screenshot", "Take a picture of the page or of one element.", screenshot).read_only();
    tools.add("browser_new_tab", "Open a URL in a new tab, which becomes the active one.", new_tab);
    tools.add("browser_switch_tab", "Make another tab the active one.", switch_tab);
    tools.add("browser_tab_list", "List the open tabs, each with its index, title and URL.", list_tabs).read_only();
    tools
        .add("browser_close_tab", "Close the active tab. The one used before it becomes active.", close_tab)
        .destructive();
    tools
        .add("browser_get_download_list", "List the files that the browser has downloaded.", list_downloads)
        .read_only();
    tools
        .add("browser_close", "Close the browser with all its tabs. It starts again when next used.", close)
        .destructive();
    core_set::register(&mut tools);
}

struct Tools<'a, 'b> {
    api: &'a mut Api<'b>,
    browser: &'a App,
    group: Group,
}

impl Tools<'_, '_> {
    fn add<A, F>(&mut self, name: &'static str, description: &'static str, handler: fn(App, A) -> F) -> &mut Tool
    where
        A: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output = ToolResult> + Send + 'static,
    {
        let browser = self.browser.clone();
        self.api.tool(name, self.group, description, handler).available_when(move || browser.is_installed())
    }
}

async fn text_result(browser: &App, work: impl AsyncFnOnce(&Tab) -> Result<String>) -> ToolResult {
    let Outcome { value, notice } = on_tab(browser, None, work).await?;
    Ok(notice.into_iter().fold(ToolOutput::text(value), ToolOutput::and_text))
}

async fn clickable(tab: &Tab) -> Result<String> {
    let line = |ListedElement { index, tag, text, kind, placeholder, href, .. }| {
        let attributes = [("type", kind), ("placeholder", placeholder), ("href", href)];
        let attributes = attributes.into_iter().filter_map(|(name, value)| Some(format!("{name}={:?}", value?)));
        let attributes = attributes.reduce(|all, next| format!("{all} {next}")).map(|all| format!(" [{all}]"));
        format!("[{index}]{} <{tag}>{text}</{tag}>", attributes.unwrap_or_default())
    };
    Ok(lines(tab.elements().await?.into_iter().map(line), "The page has no clickable elements."))
}

fn lines(lines: impl Iterator<Item = String>, if_none: &str) -> String {
    lines.reduce(|all, line| all + "\n" + &line).unwrap_or_else(|| if_none.to_owned())
}

fn target(selector: Option<String>, index: Option<i64>) -> Result<Target> {
    Target::from_either(selector, index).ok_or_else(|| Error::invalid("give an index or a selector"))
}

#[derive(Deserialize, JsonSchema)]
struct Address {
    /// An http, https or file URL.
    url: String,
}

async fn navigate(browser: App, Address { url }: Address) -> ToolResult {
    go(browser, Destination::Url(url)).await
}

async fn go(browser: App, destination: Destination) -> ToolResult {
    text_result(&browser, async |tab| {
        let (verb, asked) = match &destination {
            Destination::Url(url) => ("Navigated", Some(url.clone())),
            Destination::Back => ("Navigated back", None),
            _ => ("Navigated forward", None),
        };
        let arrival = tab.navigate(destination, WaitUntil::Load, CALL_TIMEOUT).await?;
        let arrival = arrival.ok_or_else(|| Error::invalid("the history has no page in that direction"))?;
        if arrival.is_download {
            return Ok("The address is a file, which is being downloaded. See browser_get_download_list.".into());
        }
        let status = arrival.status.filter(|status| *status >= 400).map(|status| format!(" (HTTP {status})"));
        let url = asked.filter(|asked| arrival.url.strip_suffix('/') == Some(asked)).unwrap_or(arrival.url);
        Ok(format!("{verb} to {}{}\n{}", crate::shortened(&url), status.unwrap_or_default(), clickable(tab).await?))
    })
    .await
}

async fn get_text(browser: App, _: NoArguments) -> ToolResult {
    text_result(&browser, Tab::text).await
}

async fn get_markdown(browser: App, _: NoArguments) -> ToolResult {
    text_result(&browser, async |tab| Ok(tab.markdown().await?.markdown)).await
}

async fn read_links(browser: App, _: NoArguments) -> ToolResult {
    text_result(&browser, async |tab| Ok(tab.links().await?.to_string())).await
}

async fn get_elements(browser: App, _: NoArguments) -> ToolResult {
    text_result(&browser, clickable).await
}

#[derive(Deserialize, JsonSchema)]
struct Click {
    /// From browser_get_clickable_elements.
    index: i64,
}

async fn click(browser: App, Click { index }: Click) -> ToolResult {
    text_result(&browser, async |tab| {
        let before = tab.url();
        tab.click(&Target::Index(index), Button::Left, 1, ELEMENT_TIMEOUT).await?;
        let moved = Some(tab.url()).filter(|url| *url != before).map(|url| format!("\nThe page is now {url}"));
        Ok(format!("Clicked element: {index}{}", moved.unwrap_or_default()))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct Hover {
    /// From browser_get_clickable_elements.
    index: Option<i64>,
    /// A CSS selector, in place of the index.
    selector: Option<String>,
}

async fn hover(browser: App, Hover { index, selector }: Hover) -> ToolResult {
    let target = target(selector, index)?;
    text_result(&browser, async |tab| {
        tab.click(&target, Button::Left, 0, ELEMENT_TIMEOUT).await.map(|()| format!("Hovered {target}"))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct Fill {
    /// The text to enter.
    value: String,
    /// From browser_get_clickable_elements.
    index: Option<i64>,
    /// A CSS selector, in place of the index.
    selector: Option<String>,
    /// Replace the field's text. Otherwise the value is added to its end.
    #[serde(default)]
    clear: bool,
}

async fn fill(browser: App, Fill { value, index, selector, clear }: Fill) -> ToolResult {
    let target = target(selector, index)?;
    text_result(&browser, async |tab| {
        tab.fill(&target, &value, clear, ELEMENT_TIMEOUT).await.map(|()| format!("Filled {target}"))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct Select {
    /// The option's value or label.
    value: String,
    /// From browser_get_clickable_elements.
    index: Option<i64>,
    /// A CSS selector, in place of the index.
    selector: Option<String>,
}

async fn select(browser: App, Select { value, index, selector }: Select) -> ToolResult {
    let target = target(selector, index)?;
    let (done, choice) =
        (format!("Selected {value} in {target}"), OptionChoice { value: Some(value), ..Default::default() });
    text_result(&browser, async |tab| tab.select_option(&target, &choice, ELEMENT_TIMEOUT).await.map(|()| done)).await
}

#[derive(Deserialize, JsonSchema)]
struct PressKey {
    /// A character, or a DOM key name such as Enter, Tab, Escape or ArrowDown.
    key: String,
}

async fn press_key(browser: App, PressKey { key }: PressKey) -> ToolResult {
    let done = format!("Pressed key: {key}");
    text_result(&browser, async |tab| tab.press(&[key]).await.map(|()| done)).await
}

#[derive(Deserialize, JsonSchema)]
struct Scroll {
    /// Pixels; positive is down. With none, it scrolls to the bottom.
    amount: Option<f64>,
}

async fn scroll(browser: App, Scroll { amount }: Scroll) -> ToolResult {
    text_result(&browser, async |tab| {
        let scrolled = tab.scroll_by(0, amount.map_or(i32::MAX, |amount| amount as i32).into()).await?;
        let place = if scrolled.at_bottom { "This is" } else { "This is not" };
        Ok(format!("Scrolled {} pixels. {place} the bottom of the page.", scrolled.moved))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct Script {
    /// A function such as `() => document.title`. It may be async.
    script: String,
}

async fn evaluate(browser: App, Script { script }: Script) -> ToolResult {
    text_result(&browser, async |tab| {
        Ok(format!("Execution result:\n{:#}", tab.evaluate(&script, Evaluation::PLAYWRIGHT, CALL_TIMEOUT).await?))
    })
    .await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Screenshot {
    /// What to call the picture in the answer.
    name: Option<String>,
    /// Only the element that this CSS selector matches.
    selector: Option<String>,
    /// Only this element, from browser_get_clickable_elements.
    index: Option<i64>,
    /// Lay the page out at this width for the picture.
    width: Option<u32>,
    /// Lay the page out at this height for the picture.
    height: Option<u32>,
    /// The whole page, not only what is in the window.
    full_page: bool,
    /// Draw the index of each clickable element.
    highlight: bool,
}

async fn screenshot(browser: App, asked: Screenshot) -> ToolResult {
    let size = Size { width: asked.width.unwrap_or(0), height: asked.height.unwrap_or(0) };
    let shot = ScreenshotOptions {
        full_page: asked.full_page,
        element: Target::from_either(asked.selector, asked.index),
        viewport: asked.width.or(asked.height).map(|_| size),
        numbered: asked.highlight,
        ..ScreenshotOptions::default()
    };
    let tab = browser.tab(None).await?;
    let image = tab.screenshot(shot).await?;
    let name = asked.name.map(|name| format!(" '{name}'")).unwrap_or_default();
    Ok(ToolOutput::text(format!("Screenshot{name} taken of {}", crate::shortened(&tab.url())))
        .and_base64_image(image, "image/png"))
}

async fn new_tab(browser: App, Address { url }: Address) -> ToolResult {
    match tabs::open(&browser, Some(&url)).await? {
        (tab, None) => Ok(ToolOutput::text(format!("Opened new tab {} with URL: {}", tab.index, tab.url))),
        (tab, Some(failure)) => {
            Err(ToolError::new(failure.code(), format!("Opened new tab {}, but {failure}", tab.index)))
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct SwitchTab {
    /// From browser_tab_list.
    index: i64,
}

async fn switch_tab(browser: App, SwitchTab { index }: SwitchTab) -> ToolResult {
    let session = browser.session().await?;
    let tab = session.tab_at(index)?;
    session.activate(&tab).await?;
    Ok(ToolOutput::text(format!("Switched to tab {index}: {}", crate::shortened(&tab.url()))))
}

async fn list_tabs(browser: App, _: NoArguments) -> ToolResult {
    let tabs = browser.session().await?.list_tabs().await?.into_iter().map(|tab| {
        let mark = if tab.is_active { " (active)" } else { "" };
        format!("[{}] {} - {}{mark}", tab.index, tab.title, crate::shortened(&tab.url))
    });
    Ok(ToolOutput::text(lines(tabs, "No tab is open.")))
}

async fn close_tab(browser: App, _: NoArguments) -> ToolResult {
    let session = browser.session().await?;
    let tab = session.active_tab().await?;
    session.close_tab(&tab).await?;
    Ok(ToolOutput::text(format!("Closed the tab of {}", crate::shortened(&tab.url()))))
}

async fn list_downloads(browser: App, _: NoArguments) -> ToolResult {
    let line = |Download { url, suggested_filename, state, path, .. }| match (state, path) {
        (_, Some(path)) => format!("{} (completed, from {url})", path.display()),
        (Transfer::InProgress, _) => format!("{suggested_filename} (in progress, from {url})"),
        _ => format!("{suggested_filename} (failed, from {url})"),
    };
    Ok(ToolOutput::text(lines(browser.shared.downloads.list().into_iter().map(line), "Nothing has been downloaded.")))
}

async fn close(browser: App, _: NoArguments) -> ToolResult {
    browser.close().await;
    Ok(ToolOutput::text("Closed the browser"))
}
