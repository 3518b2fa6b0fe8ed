//! The accessibility tree's nodes, and the filters that pick from them.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::x11::windows::Bounds;

/// A window with fewer named nodes than this shows little but its frame.
const RICH_NAMED_NODES: usize = 5;

/// An element of an application's interface.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "AccessibilityNode")]
pub struct Node {
    /// Valid for as long as the element lives.
    pub node_id: String,
    pub role: String,
    pub name: String,
    pub states: Vec<String>,
    pub attributes: BTreeMap<String, String>,
    /// What `NODE_INVOKE` can do with it.
    pub actions: Vec<String>,
    #[serde(default)]
    pub source: Source,
    pub bounds: Option<Bounds>,
    pub text: Option<String>,
    pub value: Option<Value>,
    #[serde(default)]
    pub children: Vec<Node>,
    /// Its distance from the window, while nodes are in a flat list.
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    pub depth: usize,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Source {
    #[default]
    NativeA11y,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "AccessibilityValue")]
pub struct Value {
    pub current: f64,
    pub min: f64,
    pub max: f64,
}

/// A window's nodes in document order, beginning with its own.
#[derive(Debug, Deserialize)]
pub struct FlatWindow {
    pub nodes: Vec<Node>,
    pub truncated: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "AccessibilityWindow")]
pub struct WindowTree {
    pub title: String,
    pub quality: Quality,
    /// Whether a limit on depth, nodes or time cut the tree short.
    pub truncated: bool,
    pub node_count: usize,
    pub root: Node,
}

/// How much the application tells of its interface.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Quality {
    Rich,
    Sparse,
    Empty,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Match {
    #[default]
    Substring,
    Exact,
    Regex,
}

pub struct Filter {
    role: Option<Regex>,
    name: Option<Regex>,
    states: Vec<String>,
}

impl Filter {
    /// `states` is a list with commas, all of which a node must have. Case never matters.
    pub fn new(role: Option<&str>, name: Option<&str>, how: Match, states: &str) -> Result<Self> {
        let compile = |wanted: &str| {
            let pattern = match how {
                Match::Substring => regex::escape(wanted),
                Match::Exact => format!("^{}$", regex::escape(wanted)),
                Match::Regex => wanted.to_owned(),
            };
            let regex = RegexBuilder::new(&pattern).case_insensitive(true).build();
            regex.map_err(|error| Error::Invalid(format!("{wanted:?} is no regular expression: {error}")))
        };
        let states = states.split(',').map(|state| state.trim().to_lowercase().replace(['_', ' '], "-"));
        Ok(Self {
            role: role.map(compile).transpose()?,
            name: name.map(compile).transpose()?,
            states: states.filter(|state| !state.is_empty()).collect(),
        })
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.role.as_ref().is_none_or(|role| role.is_match(&node.role))
            && self.name.as_ref().is_none_or(|name| name.is_match(&node.name))
            && self.states.iter().all(|state| node.states.contains(state))
    }
}

impl FlatWindow {
    /// The tree of the nodes that match and of their ancestors; `None` if the window closed before it was read.
    pub fn into_tree(self, filter: &Filter) -> Option<WindowTree> {
        let quality = match self.nodes.iter().skip(1).filter(|node| !node.name.is_empty()).count() {
            _ if self.nodes.len() <= 1 => Quality::Empty,
            named if named < RICH_NAMED_NODES => Quality::Sparse,
            _ => Quality::Rich,
        };
        // Read backwards, a node comes just after its children, which are then on top of the stack.
        let mut stack: Vec<Node> = Vec::new();
        let mut node_count = 0;
        for mut node in self.nodes.into_iter().rev() {
            while let Some(child) = stack.pop_if(|other| other.depth > node.depth) {
                node.children.push(child);
            }
            if node.depth == 0 || !node.children.is_empty() || filter.matches(&node) {
                node_count += 1;
                stack.push(node);
            }
        }
        let root = stack.pop()?;
        Some(WindowTree { title: root.name.clone(), quality, truncated: self.truncated, node_count, root })
    }
}
