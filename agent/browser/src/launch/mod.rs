//! How Chromium is started: its program, profile, policies and flags.

mod flags;
pub mod profile;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use flags::{DISABLED_FEATURES, FLAGS};
use sandyard_core::helper::{HelperError, Launch, Ready};
use sandyard_core::outbound::LocalProxy;
use sandyard_core::{Command, Context};
use serde_json::{Map, Value, json};

const DEFAULT_PORT: u16 = 9222;
const LISTENING: &str = "DevTools listening on ";
/// Debian's own `chromium` is a script that adds API keys and keeps the browser out of `/dev/shm`.
const WELL_KNOWN: [&str; 2] = ["/usr/lib/chromium/chromium", "/opt/google/chrome/chrome"];
const ON_PATH: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
/// Our image links this to a place where the sandbox's user may write.
const POLICY_FILE: &str = "/etc/chromium/policies/managed/sandyard.json";
/// With less, a heavy page crashes its tab, so Chromium is told to use `/tmp`.
const MIN_SHARED_MEMORY_BYTES: u64 = 256 << 20;

/// Chromium holds back a download of one of these until a person confirms it.
const PROGRAM_EXTENSIONS: &str = "apk bash class crx csh deb desktop dex efi jar jnlp ksh out pet pl pup py pyc \
                                  pyd pyo pyw rb rpm run sh shar slp spl swf tcsh";

/// What a restart may change, over the sandbox's settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub url_blocklist: Vec<String>,
    pub url_allowlist: Vec<String>,
    /// `Some(None)` sets no policy, whatever the settings say.
    pub file_dialogs: Option<Option<bool>>,
    pub locale: Option<String>,
}

/// All that can differ between two starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    port: u16,
    homepage: Option<String>,
    user_agent: Option<String>,
    language: String,
    interface_language: Option<String>,
    time_zone: Option<String>,
    extra_arguments: Option<String>,
    proxy_port: Option<u16>,
    policies: Map<String, Value>,
    egress: Egress,
}

/// What egress by name asks of the browser.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Egress {
    /// Allowed hosts then resolve to loopback addresses, which Chromium would keep other pages from reaching.
    is_by_name: bool,
    /// The certificates to trust, and the hash of the gateway's key for an image in which no policy can be set.
    authorities: Vec<String>,
    key_hash: Option<String>,
}

impl Egress {
    pub fn read(context: &Context) -> Self {
        let binding = context.binding().borrow().clone();
        binding.as_ref().and_then(|binding| binding.egress.as_ref()).map_or_else(Self::default, |egress| Self {
            is_by_name: !egress.hosts.is_empty(),
            authorities: egress.authorities.clone(),
            key_hash: egress.authority_key_hash(),
        })
    }
}

impl Settings {
    pub fn read(context: &Context, overrides: &Overrides) -> Self {
        const FILE_DIALOGS: &str = "BROWSER_ALLOW_FILE_SELECTION_DIALOGS";
        let file_dialogs =
            overrides.file_dialogs.unwrap_or(context.env(FILE_DIALOGS).map(|_| context.flag(FILE_DIALOGS)));
        let dns = context.env("DNS_OVER_HTTPS_TEMPLATES");
        let policies = [
            ("URLBlocklist", json!(overrides.url_blocklist)),
            ("URLAllowlist", json!(overrides.url_allowlist)),
            ("AllowFileSelectionDialogs", json!(file_dialogs)),
            ("DnsOverHttpsMode", json!(dns.as_ref().map(|_| "automatic"))),
            ("DnsOverHttpsTemplates", json!(dns)),
        ];
        let is_set = |value: &Value| !value.is_null() && *value != json!([]);
        let language = overrides.locale.clone().or_else(|| context.env("BROWSER_LANG"));
        Self {
            port: port(context),
            homepage: context.env("HOMEPAGE"),
            user_agent: context.env("BROWSER_USER_AGENT"),
            language: language.map_or_else(|| "en-US".into(), |language| language.replace('_', "-")),
            interface_language: context.env("CHROME_UI_LANG"),
            time_zone: context.env("TZ"),
            extra_arguments: context.env("BROWSER_EXTRA_ARGS"),
            proxy_port: proxy_port(context),
            egress: Egress::read(context),
            policies: policies
                .into_iter()
                .filter(|(_, value)| is_set(value))
                .map(|(name, value)| (name.into(), value))
                .collect(),
        }
    }

    pub fn allows_file_pickers(&self) -> bool {
        self.policies.get("AllowFileSelectionDialogs") != Some(&Value::Bool(false))
    }

    /// With `restore`, the tabs of the last run come back.
    pub fn launch(&self, context: &Context, restore: bool) -> Result<Launch, HelperError> {
        let cannot_start = |cause: String| HelperError::cannot_start("Chromium", cause);
        let mut command = command(context)?;
        profile::prepare(context, restore)
            .map_err(|error| cannot_start(format!("{}: {error}", profile::folder(context).display())))?;
        let has_policies =
            self.write_policies().map_err(|error| cannot_start(format!("cannot write {POLICY_FILE}: {error}")))?;
        let trusted_key = self.egress.key_hash.as_ref().filter(|_| !has_policies);
        let extra = split_arguments(self.extra_arguments.as_deref().unwrap_or_default())
            .ok_or_else(|| cannot_start("BROWSER_EXTRA_ARGS has a quote that is not closed".into()))?;
        // Of two such flags Chromium reads only the last.
        let (features, extra): (Vec<_>, Vec<_>) =
            extra.iter().partition(|flag| flag.starts_with("--disable-features="));
        let features = features.iter().filter_map(|flag| Some(flag.split_once('=')?.1));
        let local = self.egress.is_by_name.then_some("LocalNetworkAccessChecks");
        let features: Vec<&str> = DISABLED_FEATURES.iter().copied().chain(local).chain(features).collect();

        let interface = self.interface_language.as_ref().unwrap_or(&self.language);
        command
            .env("ACCESSIBILITY_ENABLED", "1")
            .env("LANGUAGE", interface.replace('-', "_"))
            .args(FLAGS)
            .arg(format!("--disable-features={}", features.join(",")))
            .arg(format!("--remote-debugging-port={}", self.port))
            .arg(format!("--accept-lang={}", self.language))
            .args(self.user_agent.iter().map(|agent| format!("--user-agent={agent}")))
            .args(self.proxy_port.map(|port| format!("--proxy-server=http://127.0.0.1:{port}")))
            .args(trusted_key.map(|hash| format!("--ignore-certificate-errors-spki-list={hash}")))
            .args(lacks_shared_memory().then_some("--disable-dev-shm-usage"))
            .args(extra)
            .args(self.homepage.iter().map(|page| format!("--homepage={page}")))
            .arg(if restore { "--restore-last-session" } else { self.homepage.as_deref().unwrap_or("about:blank") });
        let settled =
            |line: &str| line.starts_with(LISTENING) || line.contains("Cannot start http server for devtools");
        Ok(Launch::new(command, Ready::Line(settled)))
    }

    /// An image of someone else's may not let us write policies. That is an error only if some were asked for.
    pub fn write_policies(&self) -> io::Result<bool> {
        let exempt = |extension| json!({"file_extension": extension, "domains": ["*"]});
        let programs: Value = PROGRAM_EXTENSIONS.split(' ').map(exempt).collect();
        let mut policies = json!({
            "ExemptDomainFileTypePairsFromFileTypeDownloadWarnings": programs,
            "BrowserSignin": 0,
            "CommandLineFlagSecurityWarningsEnabled": false,
            "ComponentUpdatesEnabled": false,
            "DnsOverHttpsMode": "off",
            "MetricsReportingEnabled": false,
            "NewTabPageLocation": "about:blank",
            "SafeBrowsingProtectionLevel": 0,
            "SpellcheckEnabled": false,
        });
        if !self.egress.authorities.is_empty() {
            policies["CACertificates"] = json!(self.egress.authorities);
        }
        for (name, value) in &self.policies {
            policies[name] = value.clone();
        }
        let file = Path::new(POLICY_FILE);
        let written =
            file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, policies.to_string()));
        if self.policies.is_empty() { Ok(written.is_ok()) } else { written.map(|()| true) }
    }
}

/// The browser's program, and how it was found.
pub fn executable(context: &Context) -> Option<(PathBuf, &'static str)> {
    if let Some(named) = context.env("BROWSER_EXECUTABLE_PATH") {
        return Some((context.which(named)?, "env"));
    }
    let find = |names: &[&str], source| Some((names.iter().find_map(|name| context.which(name))?, source));
    find(&WELL_KNOWN, "wellknown").or_else(|| find(&ON_PATH, "path"))
}

/// Chromium on the shared profile. While that is in use, it hands its arguments to the running browser and exits.
pub fn command(context: &Context) -> Result<Command, HelperError> {
    let (program, _) = executable(context).ok_or_else(|| {
        let hint = "Use the full sandbox image, or install Chromium and set BROWSER_EXECUTABLE_PATH to it.";
        HelperError::unavailable("this sandbox has no browser", hint)
    })?;
    let mut command = context.command(program);
    command
        .arg(format!("--user-data-dir={}", profile::folder(context).display()))
        .env("CHROME_DESKTOP", "chromium.desktop");
    Ok(command)
}

pub fn port(context: &Context) -> u16 {
    context.setting(&["BROWSER_REMOTE_DEBUGGING_PORT"]).unwrap_or(DEFAULT_PORT)
}

pub fn proxy_port(context: &Context) -> Option<u16> {
    context.shared(LocalProxy::default).port()
}

pub fn downloads(context: &Context) -> PathBuf {
    context.home().join("Downloads")
}

/// The browser's WebSocket address, from the line that it printed when ready.
pub fn endpoint(ready_line: &str) -> Option<&str> {
    ready_line.strip_prefix(LISTENING).filter(|url| url.starts_with("ws://127.0.0.1:"))
}

fn lacks_shared_memory() -> bool {
    !rustix::fs::statvfs("/dev/shm").is_ok_and(|space| space.f_blocks * space.f_frsize >= MIN_SHARED_MEMORY_BYTES)
}

/// Splits at white space outside quotes. `None` if a quote is left open.
pub fn split_arguments(line: &str) -> Option<Vec<String>> {
    let mut words = vec![String::new()];
    let mut quote = None;
    for character in line.chars() {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (None, _) if character.is_whitespace() => words.push(String::new()),
            (Some(open), _) if open == character => quote = None,
            _ => words.last_mut()?.push(character),
        }
    }
    words.retain(|word| !word.is_empty());
    quote.is_none().then_some(words)
}
