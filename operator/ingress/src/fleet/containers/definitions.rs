//! The names, descriptions and arguments of the `container_*` tools.

use rmcp::model::Tool;
use serde_json::{Map, Value, json};

#[derive(Clone, Copy)]
pub enum Action {
    List,
    Create,
    Stop,
    Restart,
    Delete,
    Snapshot,
    Restore,
    Fork,
}

pub fn definitions() -> impl Iterator<Item = Tool> {
    Action::ALL.into_iter().map(Action::definition)
}

impl Action {
    const ALL: [Self; 8] =
        [Self::List, Self::Create, Self::Stop, Self::Restart, Self::Delete, Self::Snapshot, Self::Restore, Self::Fork];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|action| action.name_and_description().0 == name)
    }

    fn name_and_description(self) -> (&'static str, &'static str) {
        match self {
            Self::List => ("container_list", "List the sandboxes and snapshots that this session can manage."),
            Self::Create => (
                "container_create",
                "Start a session's sandbox and wait until it is ready. If the session has one, that is returned. \
                Any other tool also starts it.",
            ),
            Self::Stop => (
                "container_stop",
                "Stop a sandbox's processes. Its files are kept, and its session's next call starts it again.",
            ),
            Self::Restart => ("container_restart", "Replace a sandbox with a new, empty one. Its files are lost."),
            Self::Delete => ("container_delete", "Delete a sandbox and its files, or delete a snapshot."),
            Self::Snapshot => (
                "container_snapshot",
                "Save all of a sandbox's files as a snapshot, to go back to with container_restore. It keeps running.",
            ),
            Self::Restore => (
                "container_restore",
                "Put all of a sandbox's files back as they were in a snapshot. Its processes end, and later changes \
                are lost.",
            ),
            Self::Fork => (
                "container_fork",
                "Make copies of a sandbox, with its files but not its processes. Each copy is a new session.",
            ),
        }
    }

    fn properties(self) -> Value {
        let field = |kind, description| json!({"type": kind, "description": description});
        let sandbox_id = field("string", "An id from container_list or container_create.");
        let session_id = field("string", "In place of sandbox_id: the session whose sandbox is meant.");
        let own_session = field("string", "The session's name. The default is this connection's session.");
        match self {
            Self::List => json!({"offset": field("integer", "How many to skip, after a list that was cut.")}),
            Self::Create => json!({
                "session_id": own_session,
                "name": field("string", "A name to show in the list."),
                "timeout": field("number", "Minutes without use before it sleeps, or is deleted if it cannot sleep."),
                "snapshot": field("string", "The id or name of a snapshot to start from."),
            }),
            Self::Stop | Self::Restart => json!({"sandbox_id": sandbox_id, "session_id": session_id}),
            Self::Delete => json!({
                "sandbox_id": sandbox_id,
                "session_id": session_id,
                "snapshot": field("string", "In place of a sandbox: the id or name of the snapshot to delete."),
            }),
            Self::Snapshot => json!({
                "name": field("string", "A name to find the snapshot by."),
                "sandbox_id": sandbox_id,
                "session_id": own_session,
            }),
            Self::Restore => json!({
                "snapshot": field("string", "The id or name of the snapshot. Required."),
                "sandbox_id": sandbox_id,
                "session_id": own_session,
            }),
            Self::Fork => json!({
                "count": field("integer", "How many copies. The default is 1."),
                "new_session_id": field("string", "The name of the one copy's session. The default is a made-up one."),
                "sandbox_id": sandbox_id,
                "session_id": own_session,
            }),
        }
    }

    /// Returns a sentence that names them, if there were any.
    pub fn remove_unknown(self, arguments: &mut Map<String, Value>) -> Option<String> {
        let properties = self.properties();
        let known: Vec<&str> = properties.as_object()?.keys().map(String::as_str).collect();
        // As for the agent's tools, it is taken but not listed.
        let is_known = |name: &str| name == "max_chars" || known.contains(&name);
        let unknown: Vec<String> = arguments.keys().filter(|name| !is_known(name)).cloned().collect();
        arguments.retain(|name, _| is_known(name));
        let (tool, known) = (self.name_and_description().0, known.join(", "));
        (!unknown.is_empty()).then(|| format!("{tool} takes {known}. It ignored: {}", unknown.join(", ")))
    }

    fn definition(self) -> Tool {
        let (name, description) = self.name_and_description();
        let definition = json!({
            "name": name,
            "description": description,
            "inputSchema": {"type": "object", "properties": self.properties()},
            "annotations": {
                "readOnlyHint": matches!(self, Self::List),
                "destructiveHint": !matches!(self, Self::List | Self::Create | Self::Snapshot | Self::Fork),
            },
        });
        serde_json::from_value(definition).expect("it has the shape of a tool")
    }
}
