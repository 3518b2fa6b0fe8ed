//! One `tools/call`, from its arguments to its answer: progress, cancellation, and an answer before the client gives up.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{ErrorData, ProgressNotificationParam};
use rmcp::service::RequestContext;
use sandyard_core::{Call, Context, ErrorCode, Group, ToolOutput, lenient};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::jobs::Jobs;
use super::toolbox::Found;
use super::{Exchange, internal, truncate};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// Progress turns the answer into a stream of events, and Python's clients refuse an event of over 1 MiB. So a call
/// whose result may be that large gets its first progress only when the client would soon give up.
const LATE_PROGRESS: Duration = Duration::from_secs(30);
const MAX_CHARS_OF_EVENT: usize = 200_000;
/// How long a cancelled tool has to stop its work.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// An argument that every tool takes.
const MAX_CHARS_ARGUMENT: &str = "max_chars";

/// What a request shows of its sender.
#[derive(Clone, Copy)]
pub struct Client {
    /// It is no MCP library, and so has no library's timeout.
    pub is_script: bool,
    pub cancels_by_closing: bool,
}

/// The calls that are waiting for their answers, each with the id of its request.
#[derive(Default)]
pub struct InFlight(Mutex<Vec<Arc<(Value, Call)>>>);

struct InFlightGuard(Arc<InFlight>, Arc<(Value, Call)>);

impl InFlight {
    pub fn of(context: &Context) -> Arc<Self> {
        context.shared(Self::default)
    }

    /// With no sessions, two clients can be using one id. Then it is unknown whose call is meant, and both go on.
    pub fn cancel(&self, id: &Value) {
        let calls = self.0.lock();
        let mut matching = calls.iter().filter(|entry| entry.0 == *id);
        if let (Some(only), None) = (matching.next(), matching.next()) {
            only.1.cancel();
        }
    }

    fn enter(self: Arc<Self>, id: Value, call: Call) -> InFlightGuard {
        let entry = Arc::new((id, call));
        self.0.lock().push(entry.clone());
        InFlightGuard(self, entry)
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.0.lock().retain(|entry| !Arc::ptr_eq(entry, &self.1));
    }
}

pub(super) async fn answer(
    exchange: &Exchange,
    name: String,
    mut arguments: Value,
    request: &RequestContext<RoleServer>,
) -> Result<ToolOutput, ErrorData> {
    let Exchange { catalog, call, client, selection, .. } = exchange;
    let (context, left) = (catalog.context(), || internal("the client has left"));
    let _entered = InFlight::of(context).enter(json!(request.id), call.clone());
    let found = match request.ct.run_until_cancelled(selection.find(catalog, &name)).await.ok_or_else(left)? {
        Ok(Some(found)) => found,
        Ok(None) => return Err(ErrorData::invalid_params(format!("unknown tool: {name:.200}"), None)),
        Err(error) => {
            return Ok(truncate::apply(context, call, ToolOutput::failed(ErrorCode::BadGateway, error), false).await);
        }
    };
    let own = if let Found::Own(tool) = found { Some(tool) } else { None };
    if own.is_some() {
        take_max_chars(call, &mut arguments);
    }
    let note = found.note_on_unknown(&arguments);
    let is_core = own.is_some_and(|tool| tool.group == Group::Core);
    // A program that names a timeout for one of the older tools counts on getting the whole result.
    let is_patient = client.is_script || request.meta.get_progress_token().is_some();
    let waits_in_full = !is_core && is_patient && !arguments["timeout"].is_null();
    let max_wait = call.max_wait().filter(|_| own.is_some_and(|tool| tool.can_answer_early()) && !waits_in_full);

    let mut running = run(exchange.clone(), name, arguments);
    let mut is_streaming = false;
    let finished = tokio::select! {
        biased;
        output = &mut running => Some(output),
        () = request.ct.cancelled() => {
            if client.cancels_by_closing {
                call.cancel();
                tokio::spawn(running);
            }
            return Err(left());
        }
        () = call.in_background() => None,
        Some(()) = async { sleep(max_wait?).await; Some(()) } => None,
        Some(()) = send_progress(request, call, &mut is_streaming) => None,
    };
    // Nobody reads the answer to a cancelled call, so the notices wait for the next.
    if call.cancelled().now_or_never().is_some() {
        return Ok(ToolOutput::failed(ErrorCode::Cancelled, "The call was cancelled."));
    }
    let output = match finished {
        Some(output) => output,
        None if is_core => Jobs::of(context).keep(call, running),
        None => Jobs::of(context).finish_into_file(call, running),
    };
    let output = truncate::apply(context, call, output, is_streaming).await;
    Ok(note.into_iter().chain(context.notices().take()).fold(output, ToolOutput::and_text))
}

/// One that is not a count stays among the arguments, and is named as unknown.
fn take_max_chars(call: &Call, arguments: &mut Value) {
    if let Some(fields) = arguments.as_object_mut()
        && let Some(Ok(max_chars)) = fields.get(MAX_CHARS_ARGUMENT).map(|given| lenient::from_value(given.clone(), ""))
    {
        call.set_max_chars(max_chars);
        fields.shift_remove(MAX_CHARS_ARGUMENT);
    }
}

/// The tool's work, which can outlive the request. It ends soon after the call is cancelled.
fn run(exchange: Exchange, name: String, arguments: Value) -> BoxFuture<'static, ToolOutput> {
    let running = async move {
        let Exchange { catalog, call, selection, .. } = &exchange;
        let working = async {
            let found = selection.find(catalog, &name).await?.ok_or("the tool has been removed")?;
            found.call(call.clone(), arguments).await
        };
        let mut working =
            pin!(working.map(|done| done.unwrap_or_else(|error| ToolOutput::failed(ErrorCode::BadGateway, error))));
        tokio::select! {
            biased;
            output = &mut working => return output,
            () = call.cancelled() => {}
        }
        let limit = if call.handles_cancellation() { STOP_TIMEOUT } else { Duration::ZERO };
        timeout(limit, working)
            .await
            .unwrap_or_else(|_| call.output_so_far().and_text("[stopped]").error(ErrorCode::Cancelled))
    };
    running.boxed()
}

/// Completes only if the client wants no progress, or can no longer be sent any.
async fn send_progress(request: &RequestContext<RoleServer>, call: &Call, has_sent: &mut bool) -> Option<()> {
    let (token, started) = (request.meta.get_progress_token()?, Instant::now());
    loop {
        sleep(PROGRESS_INTERVAL).await;
        if call.max_chars() <= MAX_CHARS_OF_EVENT || started.elapsed() >= LATE_PROGRESS {
            *has_sent = true;
            let seconds = started.elapsed().as_secs();
            let progress = ProgressNotificationParam::new(token.clone(), seconds as f64);
            request.peer.notify_progress(progress.with_message(format!("Running for {seconds} s"))).await.ok()?;
        }
    }
}
