//! Calls that were answered before they ended, and the ways to get the rest: the tool `wait`, or a file.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sandyard_core::{Call, Context, ErrorCode, Group, Registry, ToolError, ToolOutput, ToolResult, tools};
use sandyard_protocol::hello;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::result_files::ResultFiles;

/// How many ended jobs keep a result that nobody has asked for. The tools limit how many can be running.
const MAX_ENDED_JOBS: usize = 16;
const DEFAULT_WAIT: Duration = Duration::from_secs(30);

pub fn register(registry: &mut Registry) {
    let jobs = Jobs::of(registry.context());
    let description = "Wait for a call that is still running, or stop it. Returns its new output.";
    registry.api(jobs).tool_with_call("wait", Group::Core, description, wait);
}

pub struct Jobs {
    files: Arc<ResultFiles>,
    /// Oldest first.
    kept: Mutex<VecDeque<Arc<Job>>>,
}

struct Job {
    id: String,
    call: Call,
    result: Mutex<Option<ToolOutput>>,
    ended: CancellationToken,
    /// The length and the hash of the output that the caller has been given.
    delivered: Mutex<(usize, u64)>,
}

impl Jobs {
    pub fn of(context: &Context) -> Arc<Self> {
        context.shared(|| Self { files: ResultFiles::of(context), kept: Mutex::default() })
    }

    /// Lets a call run on for `wait`, and gives its answer for now.
    pub fn keep(self: Arc<Self>, call: &Call, running: BoxFuture<'static, ToolOutput>) -> ToolOutput {
        let job = Arc::new(Job {
            id: format!("{:.6}", hello::nonce()),
            call: call.clone(),
            result: Mutex::default(),
            ended: CancellationToken::new(),
            delivered: Mutex::default(),
        });
        let answer = job.still_running();
        self.kept.lock().push_back(job.clone());
        tokio::spawn(async move {
            let result = running.await;
            *job.result.lock() = Some(result);
            job.ended.cancel();
            let mut kept = self.kept.lock();
            if kept.iter().filter(|job| job.ended.is_cancelled()).count() > MAX_ENDED_JOBS
                && let Some(oldest) = kept.iter().position(|job| job.ended.is_cancelled())
            {
                kept.remove(oldest);
            }
        });
        answer
    }

    /// The same for a client that does not have `wait`. It is an error, so that no program takes it for the result.
    pub fn finish_into_file(&self, call: &Call, running: BoxFuture<'static, ToolOutput>) -> ToolOutput {
        let (files, name) = (self.files.clone(), ResultFiles::new_name());
        let note = format!(
            "The call has not ended, and goes on: do not repeat it. This is its output so far. When it ends, its whole \
             result will be in the file {}, with any pictures beside it.",
            files.path(&format!("{name}.json")).display()
        );
        tokio::spawn(async move {
            let result = running.await;
            tokio::task::spawn_blocking(move || save_result(&files, &name, &result));
        });
        call.output_so_far().and_text(note).error(ErrorCode::StillRunning)
    }
}

fn save_result(files: &ResultFiles, name: &str, result: &ToolOutput) {
    for (number, part) in result.content.iter().enumerate() {
        if let Some(Ok(image)) = part["data"].as_str().map(|data| base64::prelude::BASE64_STANDARD.decode(data)) {
            let extension = part["mimeType"].as_str().unwrap_or_default().trim_start_matches("image/");
            let _ = files.save(&format!("{name}-{number}.{extension}"), &image);
        }
    }
    let text = result.content.first().and_then(|part| part["text"].as_str()).unwrap_or_default();
    if let Err(error) = files.save(&format!("{name}.json"), text.as_bytes()) {
        tracing::warn!(%error, "cannot save the result of a slow call");
    }
}

impl Job {
    fn still_running(&self) -> ToolOutput {
        let mut output = self.without_delivered(self.call.output_so_far());
        output.content.retain(|part| part["text"] != "");
        output.and_text(format!("[still running: call wait with id \"{}\"]", self.id))
    }

    /// Leaves out the start of the text if the caller has had it already.
    fn without_delivered(&self, mut output: ToolOutput) -> ToolOutput {
        if let Some(Value::String(text)) = output.content.first_mut().and_then(|part| part.get_mut("text")) {
            let (length, earlier) = std::mem::replace(&mut *self.delivered.lock(), (text.len(), hash(text)));
            if text.get(..length).is_some_and(|start| hash(start) == earlier) {
                text.drain(..length);
            }
        }
        output
    }
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}

#[derive(Deserialize, JsonSchema)]
struct WaitArguments {
    id: String,
    /// Seconds to wait; 30 by default.
    timeout: Option<f64>,
    stop: Option<bool>,
}

async fn wait(jobs: Arc<Jobs>, call: Call, WaitArguments { id, timeout, stop }: WaitArguments) -> ToolResult {
    let job = jobs.kept.lock().iter().find(|job| job.id == id).cloned();
    let unknown = || {
        let ids: Vec<String> = jobs.kept.lock().iter().map(|job| job.id.clone()).collect();
        ToolError::new(
            ErrorCode::NotFound,
            format!("no call has the id {id:?}: it has ended, or the id is wrong. Known ids: {ids:?}"),
        )
    };
    let job = job.ok_or_else(unknown)?;
    let limit = tools::timeout(timeout)?.unwrap_or(DEFAULT_WAIT);
    let is_stopping = stop == Some(true);
    if is_stopping {
        job.call.cancel();
    }
    // It ends before it would become a job itself.
    let limit = call.max_wait().map_or(limit, |max_wait| limit.min(max_wait.mul_f32(0.9)));
    if tokio::time::timeout(limit, job.ended.cancelled()).await.is_err() {
        return Ok(job.still_running());
    }
    jobs.kept.lock().retain(|kept| kept.id != id);
    let result = job.result.lock().take();
    let result = job.without_delivered(result.ok_or_else(unknown)?);
    Ok(if is_stopping { result.succeeded() } else { result })
}
