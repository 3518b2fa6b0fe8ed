//! The browser as a whole: what it is, where to reach it, and its start, restart and end.

use std::time::Duration;

use axum::extract::Request;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use sandyard_core::helper::Status;
use sandyard_core::outbound::LocalProxy;
use sandyard_core::{
    ApiError, ApiResult, Caller, Group, NoArguments, Registry, Reply, Scope, ToolOutput, extract, lenient,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{App, State, VERSIONS, devtools, v1};
use crate::page::Size;
use crate::recording::Phase;
use crate::{Error, Result, launch};

/// `info` leaves the page's size out rather than wait for a busy page.
const VIEWPORT_TIMEOUT: Duration = Duration::from_secs(2);

pub fn register(registry: &mut Registry, browser: &App) {
    let with_browser = || {
        let browser = browser.clone();
        move || browser.clone()
    };
    let next = with_browser();
    registry.capability("browser", move || std::future::ready(capability(&next())));
    let next = with_browser();
    registry.prestart("browser", move || start(next()));
    let next = with_browser();
    registry.on_setup(move || apply_settings(next()));
    let next = with_browser();
    registry.on_bound(move || {
        tokio::spawn(follow_egress(next()));
        std::future::ready(())
    });
    let next = with_browser();
    registry.context().shared(LocalProxy::default).on_start(move || apply_settings(next()));
    let next = with_browser();
    registry.on_shutdown(move || close(next()));
    let next = with_browser();
    browser.desktop.provide_browser(move |arguments| open(next(), arguments));
    crate::readiness::register(browser);

    let mut api = registry.api(browser.clone());
    for version in VERSIONS {
        api.get(&format!("{version}/info"), get_info).summary("The browser's user agent, size and addresses");
    }
    api.post("/v1/browser/restart", restart)
        .body::<Restart>()
        .summary("Restart the browser, perhaps with new policies");
    api.get("/v1/browser/proxy.pac", proxy_script)
        .produces("application/x-ns-proxy-autoconfig")
        .summary("The browser's way to the network, as a PAC file");
    let next = with_browser();
    let description = "Get the browser's CDP URL (for Playwright or Puppeteer), its viewer URLs and the screen size.";
    api.tool_with_caller(
        "browser_get_info",
        Group::Browser,
        description,
        |browser, caller, _: NoArguments| async move { Ok(ToolOutput::json(&info(&browser, &caller).await?)) },
    )
    .read_only()
    .alias("sandbox_get_browser_info")
    .available_when(move || next().is_installed());
}

async fn start(browser: App) -> Result<()> {
    browser.session().await.map(drop)
}

async fn follow_egress(browser: App) {
    let (mut bindings, mut applied) = (browser.context.binding(), launch::Egress::read(&browser.context));
    while bindings.changed().await.is_ok() {
        let wanted = launch::Egress::read(&browser.context);
        if wanted != applied {
            applied = wanted;
            apply_settings(browser.clone()).await;
        }
    }
}

async fn apply_settings(browser: App) {
    if let Err(error) = browser.apply_settings().await {
        tracing::warn!(%error, "cannot restart the browser with its new settings");
    }
}

async fn close(browser: App) {
    if matches!(browser.status(), Status::Running(_)) {
        // A recording that is cut off cannot be played.
        let _ = browser.recorder.change(Phase::Stopped).await;
        browser.close().await;
    }
}

async fn open(browser: App, arguments: Vec<String>) -> Result<(), ApiError> {
    Ok(browser.open(arguments).await?)
}

fn capability(browser: &App) -> Value {
    let (executable, source) = launch::executable(&browser.context).unzip();
    let (is_running, warnings) = match browser.status() {
        Status::Failed { error, .. } if browser.is_installed() => (false, vec![error.to_string()]),
        status => (matches!(status, Status::Running(_)), Vec::new()),
    };
    let (status, missing): (_, &[&str]) = match executable {
        None => ("absent", &["browser executable", "cdp"]),
        Some(_) if !browser.is_installed() => ("absent", &["X server"]),
        Some(_) => (if warnings.is_empty() { "ready" } else { "degraded" }, &[]),
    };
    json!({
        "status": status,
        "process": is_running,
        "cdp": is_running,
        "cdp_endpoint": format!("http://127.0.0.1:{}", launch::port(&browser.context)),
        "executable": executable,
        "executable_source": source,
        "missing": missing,
        "warnings": warnings,
    })
}

#[derive(Serialize, JsonSchema)]
struct BrowserInfo {
    user_agent: String,
    /// For Playwright's `connect_over_cdp` and the like. It needs no headers.
    cdp_url: String,
    /// A page that shows the whole desktop.
    vnc_url: String,
    /// A page that shows the browser's tabs.
    cdp_ui_url: String,
    /// The size of the screen.
    viewport: Size,
    /// The size of the active page.
    page_viewport: Option<Size>,
}

async fn info(browser: &App, caller: &Caller) -> Result<BrowserInfo> {
    let session = browser.session().await?;
    let screen = browser.desktop.screen_size().await;
    Ok(BrowserInfo {
        user_agent: session.user_agent.clone(),
        cdp_url: devtools::socket_link(caller, &session.endpoint),
        vnc_url: caller.link(Scope::Desktop, "/vnc/index.html"),
        cdp_ui_url: caller.link(Scope::Cdp, "/browser-ui"),
        viewport: Size { width: screen.width, height: screen.height },
        page_viewport: session.active_tab().await?.viewport(VIEWPORT_TIMEOUT).await,
    })
}

async fn get_info(browser: State, caller: Caller) -> ApiResult<BrowserInfo> {
    Ok(Reply::ok(info(&browser, &caller).await?))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "BrowserRestartMode")]
enum Mode {
    /// Only the agent's connection is reopened.
    Soft,
    #[default]
    Hard,
}

/// A policy or locale holds until another restart changes it.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "BrowserRestart")]
struct Restart {
    #[serde(default)]
    mode: Mode,
    /// Chromium's `URLBlocklist` policy.
    url_blocklist: Option<Vec<String>>,
    /// Exceptions to the blocklist.
    url_allowlist: Option<Vec<String>>,
    /// Whether pages may open file pickers. `null` removes the policy.
    allow_file_selection_dialogs: Option<bool>,
    /// Such as `de-DE`.
    locale: Option<String>,
}

async fn restart(browser: State, request: Request) -> ApiResult<()> {
    let body = extract::read_json(request.into_body()).await?;
    // Here, unlike everywhere else, `null` differs from an absent field.
    let names_file_dialogs = body.get("allow_file_selection_dialogs").is_some();
    let Restart { mode, url_blocklist, url_allowlist, allow_file_selection_dialogs, locale } =
        lenient::from_value(body, "body")?;
    v1(async {
        if matches!(mode, Mode::Soft) {
            if url_blocklist.is_some()
                || url_allowlist.is_some()
                || allow_file_selection_dialogs.is_some()
                || locale.is_some()
            {
                return Err(Error::invalid("policies and the locale change only with a hard restart"));
            }
            return browser.reattach().await;
        }
        let is_tag = |locale: &&String| locale.chars().all(|part| part.is_ascii_alphanumeric() || "-_,".contains(part));
        if let Some(locale) = locale.as_ref().filter(|locale| !is_tag(locale)) {
            return Err(Error::invalid(format!("{locale:?} is not a locale such as en-US")));
        }
        let change = |overrides: &mut launch::Overrides| {
            if let Some(list) = url_blocklist {
                overrides.url_blocklist = list;
            }
            if let Some(list) = url_allowlist {
                overrides.url_allowlist = list;
            }
            if names_file_dialogs {
                overrides.file_dialogs = Some(allow_file_selection_dialogs);
            }
            if let Some(locale) = locale {
                overrides.locale = Some(locale).filter(|locale| !locale.is_empty());
            }
        };
        browser.restart(change).await
    })
    .await
}

async fn proxy_script(browser: State) -> Response {
    let route = launch::proxy_port(&browser.context).map_or("DIRECT".into(), |port| format!("PROXY 127.0.0.1:{port}"));
    let script = format!(
        "function FindProxyForURL(url, host) {{\n  \
           if (/^(127(\\.\\d+){{3}}|::1|(.+\\.)?localhost)$/.test(host)) return \"DIRECT\";\n  \
           return \"{route}\";\n\
         }}\n"
    );
    ([(header::CONTENT_TYPE, "application/x-ns-proxy-autoconfig")], script).into_response()
}
