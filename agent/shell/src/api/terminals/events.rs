//! A command's output as server-sent events.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use sandyard_core::stream::{Event, json_event, sse};
use serde_json::{Value, json};

use super::TerminalStatus;
use crate::terminals::transcript::Position;
use crate::terminals::{Run, WaitOutcome};

struct Follower {
    session_id: String,
    run: Arc<Run>,
    position: Position,
    /// Completes when the caller has waited as long as it wanted to.
    wait: futures::future::Shared<BoxFuture<'static, WaitOutcome>>,
}

/// Streams what `run` has printed and prints, until it ends or one of the waits does.
pub fn answer(
    session_id: &str,
    run: Option<Arc<Run>>,
    timeout: Option<Duration>,
    silence: Option<Duration>,
) -> Response {
    let opening = stream::iter([Event::default().comment("connected")]);
    let Some(run) = run else {
        return sse(opening.chain(stream::iter([json_event(&end(session_id, TerminalStatus::of_run(None)))])));
    };
    let waited = run.clone();
    let wait = async move { waited.wait(timeout, silence).await }.boxed().shared();
    let follower = Follower { session_id: session_id.to_owned(), run, position: Position::default(), wait };
    sse(opening.chain(stream::unfold(Some(follower), |follower| async {
        let mut follower = follower?;
        Some(match follower.next().await {
            Ok(output) => (json_event(&json!({"output": output})), Some(follower)),
            Err(waited) => (json_event(&end(&follower.session_id, TerminalStatus::with_exit_code(waited))), None),
        })
    })))
}

impl Follower {
    async fn next(&mut self) -> Result<String, WaitOutcome> {
        let given_up = self.wait.clone().map(|waited| Some(waited).filter(|it| !matches!(it, WaitOutcome::Ended(_))));
        let output = tokio::select! {
            biased;
            Some(waited) = given_up => return Err(waited),
            output = self.run.follow(&mut self.position) => output,
        };
        match output {
            Some(output) => Ok(output),
            None => Err(self.wait.clone().await),
        }
    }
}

fn end(session_id: &str, (status, exit_code): (TerminalStatus, Option<i32>)) -> Value {
    json!({"end": true, "message": "No more output", "session_id": session_id, "status": status, "exit_code": exit_code})
}
