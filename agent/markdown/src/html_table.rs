//! Gives the cells of an HTML table the places that a browser would.

use std::sync::atomic::{AtomicUsize, Ordering};

use htmd::element_handler::{Context, Element, HandlerResult, Handlers};
use htmd::node::Node;
use parking_lot::Mutex;

use crate::{Error, Grid, Header};

/// As in a spreadsheet.
pub(crate) const MAX_COLUMNS: usize = 16_384;
/// As in the HTML standard.
const MAX_COLSPAN: u32 = 1000;

/// What the tables of one document share.
#[derive(Default)]
pub(crate) struct Tables {
    /// How many tables of data are open around the one being converted.
    depth: AtomicUsize,
    /// A handler cannot return an error.
    failure: Mutex<Option<Error>>,
}

struct Row<'a> {
    /// Its `thead`, `tbody` or `tfoot`.
    group: Node<'a>,
    cells: Vec<Node<'a>>,
}

impl Tables {
    pub fn convert(&self, handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
        let (table, rows) = (element.node, rows(element.node));
        let block = |node: &Node<'_>| handlers.walk_children_content(node, Context::BLOCK).trim().to_owned();
        let mut blocks: Vec<String> = children(table, &["caption"]).map(|caption| block(&caption)).collect();
        if is_layout(table, &rows) {
            blocks.extend(rows.iter().flat_map(|row| &row.cells).map(block));
        } else {
            let is_nested = self.depth.fetch_add(1, Ordering::Relaxed) > 0;
            let placed = place(handlers, &rows);
            self.depth.fetch_sub(1, Ordering::Relaxed);
            let written = placed.and_then(
                |(grid, header)| if is_nested { grid.into_inline_html() } else { grid.into_markdown(header) },
            );
            blocks.push(written.map_err(|error| *self.failure.lock() = Some(error)).ok()?);
        }
        blocks.retain(|block| !block.is_empty());
        Some(format!("\n\n{}\n\n", blocks.join("\n\n")).into())
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take()
    }
}

fn is(node: &Node<'_>, tags: &[&str]) -> bool {
    node.tag_name().is_some_and(|tag| tags.contains(&tag))
}

fn children<'a>(parent: &Node<'a>, tags: &'static [&str]) -> impl Iterator<Item = Node<'a>> + use<'a> {
    std::iter::successors(parent.first_child(), Node::next_sibling).filter(move |child| is(child, tags))
}

/// In the order in which they are shown, where the first `thead` leads and a `tfoot` is last.
fn rows<'a>(table: &Node<'a>) -> Vec<Row<'a>> {
    let mut groups: Vec<Node<'a>> = children(table, &["thead", "tbody", "tfoot"]).collect();
    let head = groups.iter().find(|group| is(group, &["thead"])).cloned();
    groups.sort_by_key(|group| (Some(group) != head.as_ref(), is(group, &["tfoot"])));
    let rows_of = |group: Node<'a>| {
        children(&group, &["tr"])
            .map(move |row| Row { group: group.clone(), cells: children(&row, &["th", "td"]).collect() })
    };
    groups.into_iter().flat_map(rows_of).collect()
}

/// Mail and older pages arrange themselves with tables. Their cells are better read one after another.
fn is_layout(table: &Node<'_>, rows: &[Row<'_>]) -> bool {
    if let Some(role) = table.attr("role") {
        return matches!(&*role, "presentation" | "none");
    }
    let cells = || rows.iter().flat_map(|row| &row.cells);
    if cells().any(|cell| is(cell, &["th"])) || children(table, &["caption", "thead"]).next().is_some() {
        return false;
    }
    let holds = |tags: &[&str]| cells().any(|cell| cell.find(|node| is(node, tags)).is_some());
    match rows.iter().filter(|row| row.cells.len() > 1).count() {
        0 => true,
        1 => holds(&["table", "pre", "h1", "h2", "h3"]),
        _ => holds(&["h1"]),
    }
}

fn place(handlers: &dyn Handlers, rows: &[Row<'_>]) -> Result<(Grid, Header), Error> {
    let (mut grid, mut header) = (Grid::default(), None);
    // For each column, the first row that no cell above reaches into.
    let mut free_from: Vec<u32> = Vec::new();
    let mut group = None;
    for (number, row) in (0..).zip(rows) {
        if group.replace(&row.group) != Some(&row.group) {
            free_from.clear();
        }
        let (mut column, mut has_data) = (0, false);
        for cell in &row.cells {
            column += free_from.iter().skip(column).take_while(|free| **free > number).count();
            let end = column + span(cell, "colspan").clamp(1, MAX_COLSPAN) as usize;
            if end > MAX_COLUMNS {
                return Err(Error::TooWide);
            }
            // A `rowspan` of 0 reaches the end of the group.
            let height = Some(span(cell, "rowspan")).filter(|height| *height > 0).unwrap_or(u32::MAX);
            free_from.resize(free_from.len().max(end), 0);
            for free in &mut free_from[column..end] {
                *free = number.saturating_add(height).max(*free);
            }
            let content = handlers.walk_children_content(cell, Context::INLINE);
            let lines: Vec<&str> = content.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
            has_data |= !lines.is_empty() && is(cell, &["td"]);
            grid.put_markdown(number, column as u32, &lines.join("\n"));
            column = end;
        }
        let starts_with_heading = row.cells.first().is_some_and(|cell| is(cell, &["th"]));
        if header.is_none() && (starts_with_heading || !grid.is_empty()) {
            let heads_only_its_row = starts_with_heading && has_data && !is(&row.group, &["thead"]);
            header = Some(if heads_only_its_row || grid.is_empty() { Header::Blank } else { Header::FirstRow });
        }
    }
    Ok((grid, header.unwrap_or(Header::FirstRow)))
}

/// Browsers read the digits at the start, as in `2px`.
fn span(cell: &Node<'_>, attribute: &str) -> u32 {
    let number = |value: &str| value.trim().split(|next: char| !next.is_ascii_digit()).next()?.parse().ok();
    cell.attr(attribute).and_then(|value| number(&value)).unwrap_or(1)
}
