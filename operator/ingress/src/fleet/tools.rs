//! The tools that `/mcp` lists: the agent's own definitions, and those that manage sandboxes.

use std::sync::LazyLock;

use rmcp::model::Tool;
use serde::Deserialize;

use super::containers;

const CONTAINER_GROUP: &str = "container";
/// The lean set. It repeats the jobs of the other groups, so it is listed only when asked for.
const CORE_GROUP: &str = "core";
const HUB_GROUP: &str = "hub";
const GROUPS: [&str; 8] = [CORE_GROUP, "shell", "files", "code", "browser", "desktop", HUB_GROUP, CONTAINER_GROUP];
/// The query parameters of a sandbox's own `/mcp`.
pub(super) const PARAMETERS: [&str; 4] = ["tools", "search", "max_chars", "max_wait"];

#[derive(Deserialize)]
struct Catalog {
    tools: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    group: String,
    tool: Tool,
}

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut catalog: Catalog =
        serde_json::from_str(include_str!("../../../../agent/tools.json")).expect("the agent wrote it");
    catalog.tools.extend(containers::definitions().map(|tool| Entry { group: CONTAINER_GROUP.to_owned(), tool }));
    catalog
});

/// What the query of `/mcp` leaves of the tools.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// None means all.
    groups: Vec<String>,
    /// Keeps the servers whose name holds it. The agent's own are `sandbox` and `browser`.
    search: String,
    /// The same choice, at a sandbox's own `/mcp`.
    pub(super) path: String,
}

#[derive(Debug, thiserror::Error)]
#[error("no such group of tools: {0:?}; pick from {groups}", groups = GROUPS.join(", "))]
pub struct UnknownGroup(String);

impl Selection {
    pub fn from_query(query: &str) -> Result<Self, UnknownGroup> {
        let mut selection = Self::default();
        let mut passed = url::form_urlencoded::Serializer::new(String::new());
        for (parameter, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let names = value.split(',').map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty());
            match &*parameter {
                "tools" => selection.groups.extend(names),
                "search" => selection.search = value.trim().to_lowercase(),
                _ => {}
            }
            if PARAMETERS.contains(&&*parameter) {
                passed.append_pair(&parameter, &value);
            }
        }
        selection.path = format!("/mcp?{}", passed.finish()).trim_end_matches('?').to_owned();
        match selection.groups.iter().find(|group| !GROUPS.contains(&group.as_str())) {
            Some(unknown) => Err(UnknownGroup(unknown.clone())),
            None => Ok(selection),
        }
    }

    fn has_group(&self, group: &str) -> bool {
        if self.groups.is_empty() { group != CORE_GROUP } else { self.groups.iter().any(|picked| picked == group) }
    }

    fn has(&self, group: &str) -> bool {
        self.has_group(group) && (if group == "browser" { group } else { "sandbox" }).contains(&self.search)
    }

    pub fn list(&self) -> Vec<Tool> {
        CATALOG.tools.iter().filter(|entry| self.has(&entry.group)).map(|entry| entry.tool.clone()).collect()
    }

    /// A name that is not listed here may be an alias, or a tool of a server in the sandbox: its agent decides.
    pub(super) fn is_for_sandbox(&self, name: &str) -> bool {
        let entry = CATALOG.tools.iter().find(|entry| entry.tool.name == name);
        entry.map_or(!name.is_empty(), |entry| {
            entry.group != CONTAINER_GROUP && (self.has(&entry.group) || self.has_group(HUB_GROUP))
        })
    }

    pub(super) fn has_containers(&self) -> bool {
        self.has(CONTAINER_GROUP)
    }
}
