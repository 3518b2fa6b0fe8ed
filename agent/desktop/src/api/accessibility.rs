//! `/v2/computer/accessibility`: the tree, and a search for nodes in it.

use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use sandyard_core::{ApiError, ApiResult, Query, Registry, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use crate::Desktop;
use crate::accessibility::tree::{Filter, Match, Node, WindowTree};
use crate::accessibility::{self, Extent};
use crate::error::{INSTALL_HINT, Result};

pub fn register(registry: &mut Registry, desktop: &Shared) {
    let mut api = registry.api(desktop.clone());
    api.get("/v2/computer/accessibility", tree).summary("Read the accessibility tree");
    api.get("/v2/computer/accessibility/nodes", nodes).summary("Find nodes of the accessibility tree");
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Scope {
    #[default]
    Foreground,
    Desktop,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct TreeQuery {
    scope: Option<Scope>,
    role: Option<String>,
    name: Option<String>,
    /// How `role` and `name` are compared. Case never matters.
    r#match: Option<Match>,
    /// States that a node must all have, with commas between them.
    states: String,
    include_offscreen: bool,
    /// From 1 to 64; 32 by default.
    max_depth: Option<i64>,
    /// From 1 to 20000; 5000 by default.
    max_nodes: Option<i64>,
    /// From 100 to 60000; 5000 by default.
    timeout_ms: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
struct NodesQuery {
    /// From 1 to 1000; 50 by default.
    limit: Option<i64>,
    /// Looks up this node, and ignores the filter.
    node_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Snapshot {
    snapshot_id: String,
    /// Changes when the X server has restarted.
    display_generation: u64,
    captured_at_ms: i64,
    elapsed_ms: u64,
}

#[derive(Serialize, JsonSchema)]
struct AccessibilityTree {
    #[serde(flatten)]
    snapshot: Snapshot,
    windows: Vec<WindowTree>,
}

#[derive(Serialize, JsonSchema)]
struct AccessibilityNodes {
    #[serde(flatten)]
    snapshot: Snapshot,
    nodes: Vec<Node>,
    truncated: bool,
}

fn clamped(given: Option<i64>, default: i64, least: i64, most: i64) -> u32 {
    given.unwrap_or(default).clamp(least, most) as u32
}

impl TreeQuery {
    fn filter(&self) -> Result<Filter> {
        Filter::new(self.role.as_deref(), self.name.as_deref(), self.r#match.unwrap_or_default(), &self.states)
    }

    fn extent(&self) -> Extent {
        Extent {
            whole_desktop: self.scope == Some(Scope::Desktop),
            include_offscreen: self.include_offscreen,
            max_depth: clamped(self.max_depth, 32, 1, 64),
            max_nodes: clamped(self.max_nodes, 5000, 1, 20_000),
            time: Duration::from_millis(clamped(self.timeout_ms, 5000, 100, 60_000).into()),
        }
    }
}

async fn capture<T>(desktop: &Desktop, read: impl Future<Output = Result<T>>) -> Result<(Snapshot, T), ApiError> {
    let display_generation = desktop.session.ensure().await?;
    if let Some(package) = accessibility::missing(&desktop.context) {
        let message = format!("the accessibility tree is not available: this image has no {package}");
        return Err(ApiError::new(StatusCode::NOT_IMPLEMENTED, message).hint(INSTALL_HINT));
    }
    let (started, captured_at_ms) = (Instant::now(), jiff::Timestamp::now().as_millisecond());
    let found = read.await?;
    let (snapshot_id, elapsed_ms) = (uuid::Uuid::new_v4().to_string(), started.elapsed().as_millis() as u64);
    Ok((Snapshot { snapshot_id, display_generation, captured_at_ms, elapsed_ms }, found))
}

async fn tree(State(desktop): State<Shared>, Query(query): Query<TreeQuery>) -> ApiResult<AccessibilityTree> {
    let filter = query.filter()?;
    let (snapshot, windows) = capture(&desktop, desktop.read_windows(&query.extent())).await?;
    let windows = windows.into_iter().filter_map(|window| window.into_tree(&filter)).collect();
    Ok(Reply::ok(AccessibilityTree { snapshot, windows }))
}

async fn nodes(
    State(desktop): State<Shared>,
    Query(query): Query<TreeQuery>,
    Query(NodesQuery { limit, node_id }): Query<NodesQuery>,
) -> ApiResult<AccessibilityNodes> {
    if let Some(id) = node_id {
        let (snapshot, node) = capture(&desktop, desktop.read_node(&id)).await?;
        return Ok(Reply::ok(AccessibilityNodes { snapshot, nodes: vec![node], truncated: false }));
    }
    let (filter, limit) = (query.filter()?, clamped(limit, 50, 1, 1000) as usize);
    let (snapshot, windows) = capture(&desktop, desktop.read_windows(&query.extent())).await?;
    let cut_short = windows.iter().any(|window| window.truncated);
    let mut matching = windows.into_iter().flat_map(|window| window.nodes).filter(|node| filter.matches(node));
    let nodes = matching.by_ref().take(limit).collect();
    Ok(Reply::ok(AccessibilityNodes { snapshot, nodes, truncated: cut_short || matching.next().is_some() }))
}
