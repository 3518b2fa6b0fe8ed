//! The look that the agent's pages and the ingress's share.

pub const STYLESHEET: &str = include_str!("../web/theme.css");

/// A whole page around one message or small form. It loads nothing, so it works at any address.
/// `title` is text. `body` is HTML: pass all text in it through [`escape`].
pub fn sheet(title: &str, body: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{} · Sandyard</title>
<link rel="icon" href="data:,">
<style>{STYLESHEET}</style>
<main class="sheet">
<p class="brand">Sandyard</p>
{body}
</main>
</html>
"#,
        escape(title)
    )
}

/// Text as it must be written in an element or a quoted attribute.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}
