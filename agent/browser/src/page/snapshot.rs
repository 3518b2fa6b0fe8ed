//! The page as its accessibility tree, frames included, with a ref for each element.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cdp::{self, items, text};
use crate::tab::{CALL_TIMEOUT, Refs, Tab};
use crate::{Error, Result, shortened};

const MAX_NODES: usize = 5000;
/// Of the answer. Many JSON parsers refuse more than 128 levels, and each node takes two.
const MAX_DEPTH: usize = 60;
const MAX_FRAMES: usize = 50;
/// Refs of earlier snapshots of one document stay valid up to this many.
const MAX_REFS: usize = 100_000;
const INTERACTIVE_ROLES: &[&str] = &[
    "button",
    "checkbox",
    "combobox",
    "link",
    "listbox",
    "menuitem",
    "menuitemcheckbox",
    "menuitemradio",
    "option",
    "radio",
    "searchbox",
    "slider",
    "spinbutton",
    "switch",
    "tab",
    "textbox",
    "treeitem",
];
/// They mean nothing unless they are named, so their children take their place.
const WRAPPER_ROLES: &[&str] = &["generic", "none", "LineBreak", "MenuListPopup"];

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "PageNode")]
pub struct Node {
    role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// Names the element in `click`, `fill` and `upload`, until the page navigates.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<String>,
    /// What a field holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checked: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    disabled: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    children: Vec<Node>,
    /// On the root, if a limit cut the tree short.
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated: Option<bool>,
}

/// Where a node stands: the position of each of its ancestors among their siblings, then its own. Sorting by it gives
/// document order.
type Path = Vec<u32>;

/// What a node passes on to its children, which arrive later.
#[derive(Default)]
struct Parent {
    path: Path,
    /// How many nodes above the children are in the answer.
    depth: usize,
    /// The name and the value of the nearest of these.
    texts: [Option<String>; 2],
}

struct Kept {
    node: Node,
    depth: usize,
    /// Its backend node id and its frame, if it has a ref.
    element: Option<(u64, Arc<str>)>,
}

/// Chromium lists a frame's nodes level by level, and all of them. This keeps the first few in document order.
#[derive(Default)]
struct Collector {
    interactive_only: bool,
    /// At most one more than the limit, which shows that the tree is cut short.
    kept: BTreeMap<Path, Kept>,
    is_too_deep: bool,
    /// The nodes of the current frame that are still to come, by id, each with its position.
    awaited: HashMap<i64, (Arc<Parent>, u32)>,
    /// By the backend node id of each `<iframe>`. It is `None` until that node has come.
    frame_owners: HashMap<u64, Option<Arc<Parent>>>,
}

impl Tab {
    pub async fn snapshot(&self, interactive_only: bool) -> Result<Node> {
        self.guard(CALL_TIMEOUT, "waiting for the accessibility tree", async {
            let (frames, has_more) = self.frames().await?;
            let frame_owners = frames.iter().filter_map(|(_, owner)| Some(((*owner)?, None))).collect();
            let mut collector = Collector { interactive_only, frame_owners, ..Collector::default() };
            for (frame, owner) in frames {
                let parent =
                    owner.map_or(Some(Arc::default()), |owner| collector.frame_owners.remove(&owner).flatten());
                let Some(parent) = parent else { continue };
                collector.awaited = HashMap::new();
                let (params, mut root) = (json!({"frameId": frame}), Some(parent));
                let add = move |collector: &mut Collector, node: &str| collector.add(node, &frame, root.take());
                let listed;
                (collector, listed) =
                    cdp::stream_list(&self.channel, &self.id, "Accessibility.getFullAXTree", params, collector, add)
                        .await?;
                // An inner frame may go away at any moment.
                if owner.is_none() {
                    listed?;
                }
            }
            let (mut root, refs) =
                collector.finish().ok_or_else(|| Error::Script("the page has no content yet".into()))?;
            root.truncated = root.truncated.or(has_more.then_some(true));
            let mut known = self.refs.lock();
            if known.len() > MAX_REFS {
                known.clear();
            }
            known.extend(refs);
            Ok(root)
        })
        .await
    }

    /// Each frame with the node of its `<iframe>`, parents first, and whether there are more.
    async fn frames(&self) -> Result<(Vec<(Arc<str>, Option<u64>)>, bool)> {
        let tree = self.channel.call("Page.getFrameTree", json!({})).await?;
        let (mut frames, mut pending) = (Vec::new(), vec![&tree["frameTree"]]);
        while frames.len() < MAX_FRAMES
            && let Some(branch) = pending.pop()
        {
            pending.extend(items(&branch["childFrames"]).iter().rev());
            let id = text(&branch["frame"]["id"]);
            if frames.is_empty() {
                frames.push((id.into(), None));
            } else if let Ok(owner) = self.channel.call("DOM.getFrameOwner", json!({"frameId": id})).await {
                frames.push((id.into(), owner["backendNodeId"].as_u64()));
            }
        }
        Ok((frames, !pending.is_empty()))
    }
}

impl Collector {
    /// `root_parent` is given with the first node of a frame.
    fn add(&mut self, json: &str, frame: &Arc<str>, root_parent: Option<Arc<Parent>>) -> ControlFlow<()> {
        // Most nodes of a large page are not needed, so only their id is read.
        let id = json.split_once(r#""nodeId":""#).and_then(|(_, rest)| rest.split('"').next()?.parse().ok());
        let place = root_parent.map(|parent| (parent, u32::MAX)).or_else(|| self.awaited.remove(&id?));
        if let Some((parent, position)) = place {
            let path = [&parent.path[..], &[position]].concat();
            let is_past_limit = self.kept.len() > MAX_NODES && self.kept.keys().next_back() < Some(&path);
            if !is_past_limit && let Ok(source) = cdp::parse(json) {
                self.place(&source, frame, &parent, path);
            }
        }
        if self.awaited.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn place(&mut self, source: &Value, frame: &Arc<str>, above: &Parent, path: Path) {
        let (mut node, is_interactive) = describe(source);
        let (element, is_text) = (source["backendDOMNodeId"].as_u64(), node.role == "StaticText");
        let is_wanted = match node.role.as_str() {
            _ if self.kept.is_empty() => true,
            _ if source["ignored"] == true => false,
            "InlineTextBox" => return,
            _ if self.interactive_only || is_interactive => is_interactive,
            "StaticText" => node.name.is_some() && !above.texts.contains(&node.name),
            role => node.name.is_some() || !WRAPPER_ROLES.contains(&role),
        };
        let mut parent = Parent { path, depth: above.depth, texts: above.texts.clone() };
        if is_wanted && above.depth > MAX_DEPTH {
            self.is_too_deep = true;
            return;
        }
        if is_wanted {
            (parent.depth, parent.texts) = (above.depth + 1, [node.name.clone(), node.value.clone()]);
            let element = element.filter(|_| !is_text && !matches!(node.role.as_str(), "RootWebArea" | "ListMarker"));
            node.reference = element.map(|element| format!("e{element}"));
            let element = element.map(|element| (element, frame.clone()));
            self.kept.insert(parent.path.clone(), Kept { node, depth: above.depth, element });
            if self.kept.len() > MAX_NODES + 1 {
                self.kept.pop_last();
            }
        }
        let parent = Arc::new(parent);
        if let Some(owner) = element.and_then(|element| self.frame_owners.get_mut(&element)) {
            *owner = Some(parent.clone());
        }
        // The children of a text are its lines.
        if !is_text {
            let children = items(&source["childIds"]).iter().filter_map(|id| text(id).parse().ok());
            self.awaited.extend(children.zip(0..).map(|(id, position)| (id, (parent.clone(), position))));
        }
    }

    /// Builds the tree without recursion.
    fn finish(mut self) -> Option<(Node, Refs)> {
        let is_cut = self.kept.len() > MAX_NODES && self.kept.pop_last().is_some();
        // The latest node, and those above it.
        let (mut open, mut refs) = (Vec::<Node>::new(), Refs::new());
        let close_to = |open: &mut Vec<Node>, depth: usize| {
            while open.len() > depth.max(1)
                && let Some((node, parent)) = open.pop().zip(open.last_mut())
            {
                parent.children.push(node);
            }
        };
        for Kept { node, depth, element } in self.kept.into_values() {
            close_to(&mut open, depth);
            open.push(node);
            refs.extend(element);
        }
        close_to(&mut open, 1);
        Some((Node { truncated: (is_cut || self.is_too_deep).then_some(true), ..open.pop()? }, refs))
    }
}

/// The node without its children, and whether a person can act on it.
fn describe(source: &Value) -> (Node, bool) {
    let property = |name: &str| {
        items(&source["properties"])
            .iter()
            .find(|property| property["name"] == name)
            .map(|property| &property["value"]["value"])
    };
    let field = |name: &str| match &source[name]["value"] {
        Value::Number(number) => Some(number.to_string()),
        value => Some(shortened(text(value).trim())).filter(|text| !text.is_empty()),
    };
    let role = text(&source["role"]["value"]);
    let is_focusable = property("focusable") == Some(&Value::Bool(true)) && role != "RootWebArea";
    let node = Node {
        role: role.to_owned(),
        name: field("name"),
        value: field("value"),
        checked: property("checked").map(|checked| checked == "true"),
        disabled: property("disabled").and_then(Value::as_bool).filter(|disabled| *disabled),
        ..Node::default()
    };
    (node, is_focusable || INTERACTIVE_ROLES.contains(&role))
}
