//! The fleet page. Its files hold no data: the script asks for the key, and calls `/api/sandboxes`.

use axum::Router;
use axum::routing::get;
use sandyard_protocol::theme;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("../../web/index.html")),
    ("/index.html", HTML, include_str!("../../web/index.html")),
    ("/static/api.js", SCRIPT, include_str!("../../web/api.js")),
    ("/static/details.js", SCRIPT, include_str!("../../web/details.js")),
    ("/static/fleet.js", SCRIPT, include_str!("../../web/fleet.js")),
    ("/static/forms.js", SCRIPT, include_str!("../../web/forms.js")),
    ("/static/rows.js", SCRIPT, include_str!("../../web/rows.js")),
    ("/static/snapshots.js", SCRIPT, include_str!("../../web/snapshots.js")),
    ("/static/wording.js", SCRIPT, include_str!("../../web/wording.js")),
    ("/static/theme.css", STYLE, theme::STYLESHEET),
    ("/static/fleet.css", STYLE, include_str!("../../web/fleet.css")),
];

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, kind, content)| {
        let headers = [
            ("content-type", kind),
            ("cache-control", "no-cache"),
            ("content-security-policy", POLICY),
            ("cross-origin-opener-policy", "same-origin"),
            ("referrer-policy", "no-referrer"),
            ("x-content-type-options", "nosniff"),
        ];
        router.route(path, get(move || async move { (headers, content) }))
    })
}
