//! Addresses as people type them, and patterns that match them.

use regex::Regex;
use url::{Host, Url};

use crate::{Error, Result};

const MAX_PATTERN_BYTES: usize = 4096;
/// The schemes that are recognised with no `//` after them.
const SCHEMES: [&str; 12] = [
    "about",
    "blob",
    "chrome",
    "data",
    "file",
    "filesystem",
    "http",
    "https",
    "javascript",
    "mailto",
    "tel",
    "view-source",
];

/// Completes `example.com`, `localhost:3000` or `/tmp/page.html` to a URL.
pub fn complete(typed: &str) -> Result<String> {
    let typed = typed.trim();
    let invalid = |cause: &dyn std::fmt::Display| Error::invalid(format!("{typed:?} is not a URL: {cause}"));
    if typed.starts_with('/') && !typed.starts_with("//") {
        return Url::from_file_path(typed).map(String::from).map_err(|()| invalid(&"it is no path either"));
    }
    // Any other word before a colon is a host, as in `localhost:3000`, or a user, as in `ada:secret@example.com`.
    let has_scheme = typed.split_once(':').is_some_and(|(name, rest)| {
        let is_name = name.chars().all(|part| part.is_ascii_alphanumeric() || "+-.".contains(part));
        (is_name && rest.starts_with("//")) || SCHEMES.iter().any(|scheme| name.eq_ignore_ascii_case(scheme))
    });
    if has_scheme {
        return Url::parse(typed).map(|_| typed.to_owned()).map_err(|error| invalid(&error));
    }
    let rest = typed.trim_start_matches('/');
    let plain = Url::parse(&format!("http://{rest}")).map_err(|error| invalid(&error))?;
    let is_public =
        matches!(plain.host(), Some(Host::Domain(name)) if name.contains('.') && !name.ends_with(".localhost"));
    let is_secure = plain.port().map_or(is_public, |port| port == 443);
    Ok(format!("{}://{rest}", if is_secure { "https" } else { "http" }))
}

/// The origin of a web address, as in `https://example.com:8443`.
pub fn origin(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(url.origin().ascii_serialization())
}

/// A glob as Playwright reads it: `*` stops at a slash, `**` does not, and `{a,b}` is either.
/// With no wildcard, a whole URL must be equal, and any other text may stand anywhere in the URL.
#[derive(Clone, Debug)]
pub struct UrlPattern {
    pub text: String,
    expression: Regex,
}

impl UrlPattern {
    pub fn new(pattern: &str) -> Result<Self> {
        if pattern.is_empty() || pattern.len() > MAX_PATTERN_BYTES {
            return Err(Error::invalid(format!("a URL pattern has 1 to {MAX_PATTERN_BYTES} bytes")));
        }
        let source = match Url::parse(pattern) {
            _ if pattern.contains(['*', '{']) => format!("^{}$", translate(pattern)),
            Ok(url) if pattern.contains("://") => format!("^{}$", regex::escape(url.as_str())),
            _ => regex::escape(pattern),
        };
        let expression = Regex::new(&source);
        let expression = expression.map_err(|_| Error::invalid(format!("a brace in {pattern:?} is not closed")))?;
        Ok(Self { text: pattern.to_owned(), expression })
    }

    pub fn matches(&self, url: &str) -> bool {
        self.expression.is_match(url)
    }
}

fn translate(glob: &str) -> String {
    let (mut expression, mut depth) = (String::new(), 0);
    let mut characters = glob.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '*' if characters.next_if_eq(&'*').is_none() => expression += "[^/]*",
            '*' if expression.ends_with('/') && characters.next_if_eq(&'/').is_some() => expression += "(?:.*/)?",
            '*' => expression += ".*",
            '{' => (expression, depth) = (expression + "(?:", depth + 1),
            '}' if depth > 0 => (expression, depth) = (expression + ")", depth - 1),
            ',' if depth > 0 => expression += "|",
            _ => expression += &regex::escape(character.encode_utf8(&mut [0; 4])),
        }
    }
    expression
}
