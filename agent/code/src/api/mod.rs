//! The routes and tools over [`Code`], and what their answers share.

mod code;
mod info;
mod jupyter;
mod nodejs;
mod tools;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use sandyard_core::{ApiError, ErrorCode, Registry, Reply};
use schemars::JsonSchema;
use serde::Serialize;

use crate::catalog::Runtime;
use crate::outcome::{Outcome, Raised, Stream};
use crate::sessions::{Pool, Snapshot};
use crate::{Code, CodeError};

const MAX_V1_TIMEOUT_SECONDS: u64 = 300;
const RESTARTED: &str =
    "The session's interpreter had ended, so this cell ran in a new one, without the earlier variables.";
const DISCONNECT: &str = "A cell that has begun runs to its end or its timeout, even if the client disconnects.";

type Shared = Arc<Code>;
type State = axum::extract::State<Shared>;

/// Gives the service, for other adapters to share.
pub fn register(registry: &mut Registry) -> Arc<Code> {
    let code = Arc::new(Code::new(registry.context()));
    jupyter::register(&mut registry.api(code.clone()));
    nodejs::register(&mut registry.api(code.clone()));
    code::register(&mut registry.api(code.clone()));
    info::register(&mut registry.api(code.clone()));
    tools::register(&mut registry.api(code.clone()), &code.context);

    let (context, prewarmed) = (code.context.clone(), code.prewarmed.clone());
    registry.capability("code_interpreter", move || std::future::ready(info::capability(&context)));
    registry.prestart("python", move || {
        let prewarmed = prewarmed.clone();
        async move { prewarmed.prestart().await }
    });
    let service = code.clone();
    registry.on_shutdown(move || {
        let code = service.clone();
        async move { code.shut_down().await }
    });
    code
}

impl From<CodeError> for ApiError {
    fn from(error: CodeError) -> Self {
        let invalid = |field| Self::invalid(&["body", field], "value_error", &error).message(&error);
        match error {
            CodeError::Missing { what, remedy } => {
                Self::unsupported(format!("this image has no {what}"), format!("To get it, {remedy}."))
            }
            CodeError::Start { .. } => Self::unavailable(error, "Fix the cause and call again to restart it."),
            CodeError::Directory(_) => invalid("cwd").code(ErrorCode::FileNotFound),
            CodeError::Timeout(_) => invalid("timeout"),
            CodeError::LongId(_) => invalid("session_id"),
            CodeError::User(error) => error.into(),
            CodeError::NoSession(_) => Self::not_found(error).code(ErrorCode::SessionNotFound),
            CodeError::Mismatch { .. } => Self::bad_request(error).code(ErrorCode::Conflict),
            CodeError::File { .. } => Self::bad_request(error),
            CodeError::Full { .. } => Self::too_many(error).hint("Delete a session, or wait for running cells to end."),
        }
    }
}

/// The envelope for a cell that ran. It succeeds only if the cell did, and holds the whole result either way.
fn answer<T>(outcome: Outcome, hint: Option<String>, shape: impl FnOnce(Outcome) -> T) -> Reply<T> {
    let message = outcome.error().map_or("ok".to_owned(), |raised| {
        let first_line = raised.evalue.lines().next().unwrap_or_default();
        format!("{}: {first_line:.500}", raised.ename)
    });
    let hint = hint.or(outcome.remedy.map(str::to_owned));
    let (code, hint) = (outcome.error_code(), outcome.restarted.then(|| RESTARTED.to_owned()).or(hint));
    let mut reply = Reply::ok(shape(outcome)).failure(code).message(message);
    reply.hint = hint;
    reply
}

/// What the cell wrote to stderr, and then why it failed, unless that says so already or the program chose to exit.
fn stderr_with_error(outcome: &Outcome) -> String {
    let mut text = outcome.text(Stream::Stderr);
    let describe = |raised: &Raised| match raised.ename.as_str() {
        // As Python prints the message of `sys.exit("why")`.
        "SystemExit" => format!("{}\n", raised.evalue),
        name => format!("{name}: {}", raised.evalue),
    };
    if let Some(error) = outcome.error().filter(|_| outcome.own_exit_code().is_none()).map(describe)
        && !text.contains(&error)
    {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text.push_str(&error);
    }
    text
}

fn epoch_milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}

#[derive(Serialize, JsonSchema)]
struct CodeSession {
    session_id: String,
    language: String,
    cwd: String,
    /// Milliseconds since the epoch.
    created_at: u64,
    /// Milliseconds since the epoch; seconds under `/v1/jupyter`.
    last_used: f64,
    /// Since it was last used.
    age_seconds: u64,
    /// `idle` or `executing`; in capitals under `/v1/nodejs`.
    state: String,
    /// Milliseconds unused after which it ends.
    max_idle_time: u64,
    /// Absent for Node.js.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    kernel_name: Option<String>,
}

impl From<Snapshot> for CodeSession {
    fn from(session: Snapshot) -> Self {
        let runtime = &*session.launch.runtime;
        Self {
            session_id: session.id,
            language: runtime.language().to_owned(),
            cwd: session.launch.cwd.to_string_lossy().into_owned(),
            created_at: epoch_milliseconds(session.created),
            last_used: epoch_milliseconds(session.last_used) as f64,
            age_seconds: session.last_used.elapsed().unwrap_or_default().as_secs(),
            state: if session.executing { "executing" } else { "idle" }.to_owned(),
            max_idle_time: session.idle_timeout.as_millis() as u64,
            kernel_name: (!matches!(runtime, Runtime::Node(_))).then(|| runtime.name().to_owned()),
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct CodeSessions {
    sessions: BTreeMap<String, CodeSession>,
}

impl CodeSessions {
    /// An id that both pools have is listed once as it is, and once as `<id>:javascript`.
    fn list(code: &Code, pools: &[Pool], describe: fn(Snapshot) -> CodeSession) -> Reply<Self> {
        let mut sessions = BTreeMap::new();
        for session in code.sessions.list(pools).into_iter().map(describe) {
            let id = &session.session_id;
            let key = if sessions.contains_key(id) { format!("{id}:{}", session.language) } else { id.clone() };
            sessions.insert(key, session);
        }
        Reply::ok(Self { sessions })
    }
}

#[derive(Serialize, JsonSchema)]
struct CodeSessionDeleted {
    /// False if there was no such session.
    deleted: bool,
}

impl CodeSessionDeleted {
    async fn delete(code: &Code, pools: &[Pool], id: &str) -> Reply<Self> {
        let deleted = code.sessions.delete(pools, Some(id)).await > 0;
        let message = format!("Session '{id}' {}", if deleted { "deleted" } else { "not found" });
        Reply::ok(Self { deleted }).message(message)
    }
}

#[derive(Serialize, JsonSchema)]
struct CodeSessionsCleaned {
    cleaned_sessions: usize,
}

impl CodeSessionsCleaned {
    async fn delete(code: &Code, pools: &[Pool]) -> Reply<Self> {
        Reply::ok(Self { cleaned_sessions: code.sessions.delete(pools, None).await })
    }
}
