//! The code interpreter: `/execute` and `/contexts`.

mod contexts;
pub mod lines;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use sandyard_code::outcome::{Outcome, Raised};
use sandyard_code::{Cell, Code, CodeError, feed};
use sandyard_core::extract::{MAX_JSON_BODY_BYTES, read_body};
use sandyard_core::stream::NDJSON;
use sandyard_core::{Path, Registry};
use sandyard_protocol::e2b::PREFIX;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use self::contexts::Contexts;
use self::lines::Line;
use crate::connect::frames;
use crate::error::{Error, Kind, Result};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

type State = axum::extract::State<Arc<Contexts>>;

pub(crate) fn register(registry: &mut Registry, code: Arc<Code>) {
    let contexts = Arc::new(Contexts::new(registry.context().clone(), code));
    let api = &mut registry.api(contexts);
    api.post(&format!("{PREFIX}/execute"), |contexts: State, body: Body| async move {
        execute(&contexts, body).await.unwrap_or_else(Error::into_text)
    })
    .unlisted();
    api.post(&format!("{PREFIX}/contexts"), create).unlisted();
    api.get(&format!("{PREFIX}/contexts"), list).unlisted();
    api.post(&format!("{PREFIX}/contexts/{{id}}/restart"), restart).unlisted();
    api.delete(&format!("{PREFIX}/contexts/{{id}}"), remove).unlisted();
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T> {
    frames::parse(&read_body(body, MAX_JSON_BODY_BYTES).await.map_err(|error| Kind::InvalidArgument.with(error))?)
}

fn answer(result: Result<impl Serialize>) -> Response {
    result.map_or_else(Error::into_text, |value| Json(value).into_response())
}

#[derive(Deserialize)]
struct ExecuteRequest {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
}

/// The SDKs send no timeout. They hang up, which interrupts the cell and keeps the context's variables.
async fn execute(contexts: &Contexts, body: Body) -> Result<Response> {
    let ExecuteRequest { code, context_id, language, env_vars } = read(body).await?;
    let env = env_vars.unwrap_or_default();
    let is_invalid =
        |(name, value): &(&String, &String)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0');
    if let Some((name, _)) = env.iter().find(is_invalid) {
        return Err(Kind::InvalidArgument.with(format!("the variable {name:?} cannot be put in an environment")));
    }
    let (context, session) = match [context_id, language].map(|given| given.filter(|text| !text.is_empty())) {
        [Some(_), Some(_)] => {
            return Err(Kind::InvalidArgument.with("Only one of context_id or language can be provided"));
        }
        [Some(id), None] => contexts.find(&id)?,
        [None, language] => contexts.default_for(language.as_deref())?,
    };

    let ((feed, updates), cancelled) = (feed::channel(), CancellationToken::new());
    let (typescript, interrupts) = (context.is_typescript(), cancelled.clone().drop_guard());
    let (service, cell) =
        (contexts.code.clone(), Cell { typescript, env, cancelled, feed: Some(feed), ..Cell::untimed(code) });
    let running = tokio::spawn(async move { service.run(session, cell).await });
    let outputs = stream::unfold(updates, |mut updates| async move {
        let next = tokio::time::timeout(KEEPALIVE_INTERVAL, updates.next()).await;
        Some((next.map_or(Some(Line::Keepalive), |update| update.map(Line::from))?, updates))
    });
    let ending = stream::once(async move {
        let _interrupts_when_dropped = interrupts;
        let error = running.await.map_or_else(|panic| Some(Raised::new("InternalError", panic)), error_of);
        stream::iter(error.map(Line::from).into_iter().chain([Line::EndOfExecution]))
    });
    let lines = outputs.chain(ending.flatten()).map(|line| Ok::<_, Infallible>(line.encode()));
    Ok(([("content-type", NDJSON), ("x-accel-buffering", "no")], Body::from_stream(lines)).into_response())
}

fn error_of(ended: Result<Outcome, CodeError>) -> Option<Raised> {
    match ended {
        Ok(outcome) => {
            let mut raised = outcome.error()?.clone();
            raised.traceback.extend(outcome.remedy.map(str::to_owned));
            Some(raised)
        }
        Err(error) => Some(Raised::new("ContextError", error)),
    }
}

#[derive(Deserialize)]
struct CreateRequest {
    language: Option<String>,
    cwd: Option<String>,
}

async fn create(contexts: State, body: Body) -> Response {
    match read(body).await {
        Ok(CreateRequest { language, cwd }) => {
            answer(contexts.create(language.as_deref(), &cwd.unwrap_or_default()).await)
        }
        Err(error) => error.into_text(),
    }
}

async fn list(contexts: State) -> Response {
    answer(contexts.list())
}

async fn restart(contexts: State, Path(id): Path<String>) -> Response {
    answer(contexts.restart(&id).await)
}

async fn remove(contexts: State, Path(id): Path<String>) -> Response {
    answer(contexts.remove(&id).await)
}
