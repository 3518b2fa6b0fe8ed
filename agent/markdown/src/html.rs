//! HTML as Markdown, by `htmd`, with our own handling where it would change a page's meaning.

use std::io;
use std::sync::Arc;

use htmd::HtmlToMarkdown;
use htmd::element_handler::{Element, HandlerResult, Handlers};
use htmd::node::Tree;
pub use htmd::options::BulletListMarker as Bullet;
use htmd::options::Options;

use crate::Error;
use crate::html_table::Tables;

/// The converter recurses once for each level.
pub(crate) const MAX_DEPTH: usize = 2048;
const STACK_BYTES: usize = 64 << 20;

/// Blocks while a thread with a large stack does the work, so any thread may call it.
pub fn from_html(html: &str, bullet: Bullet) -> Result<String, Error> {
    std::thread::scope(|scope| {
        let worker =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || convert(html, bullet))?;
        worker.join().map_err(|_| io::Error::other("its HTML broke the converter"))?
    })
}

fn convert(html: &str, bullet_list_marker: Bullet) -> Result<String, Error> {
    let tables = Arc::new(Tables::default());
    let table = {
        let tables = tables.clone();
        move |handlers: &dyn Handlers, element: &Element| tables.convert(handlers, element)
    };
    let converter = HtmlToMarkdown::builder()
        .options(Options { bullet_list_marker, ul_bullet_spacing: 1, ol_number_spacing: 1, ..Options::default() })
        .scripting_enabled(false)
        .skip_tags(vec!["head", "script", "style", "template"])
        .add_handler(vec!["table"], table)
        .add_handler(vec!["s", "del", "strike"], struck_out)
        .add_handler(vec!["sup"], superscript)
        .build();
    let tree = converter.html_to_tree(html)?;
    check_depth(&tree)?;
    let markdown = converter.convert(&tree)?;
    tables.take_failure().map_or(Ok(markdown), Err)
}

fn check_depth(tree: &Tree) -> Result<(), Error> {
    let mut pending = vec![(tree.root(), 0)];
    while let Some((node, depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        pending.extend(node.next_sibling().map(|sibling| (sibling, depth)));
        pending.extend(node.first_child().map(|child| (child, depth + 1)));
    }
    Ok(())
}

/// An old price must not read as the price.
fn struck_out(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    Some(enclose(handlers, element, "~~", "~~"))
}

/// 10² must not read as 102. A link to a footnote is set apart already.
fn superscript(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    match element.node.find(|node| node.tag_name() == Some("a")) {
        Some(_) => handlers.fallback(element),
        None => Some(enclose(handlers, element, "<sup>", "</sup>")),
    }
}

fn enclose(handlers: &dyn Handlers, element: &Element, open: &str, close: &str) -> HandlerResult {
    let content = handlers.walk_children_content(element.node, element.context);
    let words = content.trim();
    if words.is_empty() || words.contains('\n') || element.context.literal {
        return content.into();
    }
    content.replacen(words, &[open, words, close].concat(), 1).into()
}
