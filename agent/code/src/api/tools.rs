//! The MCP tools: AIO Sandbox's one-off `sandbox_execute_code`, and those that keep their state, which are the core
//! set's `run_code` and EdgeBox's `execute_*`.

use std::time::Duration;

use sandyard_core::{Api, Call, Context, Group, ToolError, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::code::language;
use super::{RESTARTED, Shared, stderr_with_error};
use crate::catalog::RuntimeRequest;
use crate::interpreter::Cell;
use crate::outcome::{Echo, Outcome, Output, Stream};
use crate::service::{Files, MAX_TIMEOUT_SECONDS, RunContext, SessionChoice};

const STATEFUL_TIMEOUT_SECONDS: f64 = 60.0;
const CORE_TIMEOUT_SECONDS: f64 = 600.0;
const STATEFUL_IDLE_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const NOT_A_PICTURE: &str = "[A figure was drawn as SVG or as an interactive chart, which cannot be shown here. Draw it \
                             as a PNG, or save it to a file and take a screenshot of that in the browser.]";

/// Each keeps its state in the session that has its name.
const STATEFUL_TOOLS: [(&str, RuntimeRequest<'static>, &str); 4] = [
    (
        "execute_python",
        RuntimeRequest::Python,
        "Run Python in a Jupyter kernel. Variables and imports stay for later calls, and `%pip install` works. \
         Returns what was printed, the last expression's value, any error, and plots as images.",
    ),
    (
        "execute_typescript",
        RuntimeRequest::Node(None),
        "Run TypeScript or JavaScript in Node.js. Declarations stay for later calls. `import`, `require` and \
         top-level `await` work; types are removed, not checked. Await all work whose output you want. \
         Returns what was printed, the last expression's value, and any error.",
    ),
    (
        "execute_r",
        RuntimeRequest::Language("R"),
        "Run R. Variables stay for later calls. Returns what was printed, the values shown, any error, and plots.",
    ),
    (
        "execute_java",
        RuntimeRequest::Language("Java"),
        "Run Java snippets as JShell does: no class or `main` is needed, and a `main` runs only if you call it. \
         Declarations stay for later calls. Returns what was printed, the last expression's value, and any error.",
    ),
];

pub fn register(api: &mut Api<'_, Shared>, context: &Context) {
    let description = "Run code in a notebook kernel, whose variables stay for later calls. Returns what it printed, \
                       the last value, and plots as images. A slow cell returns an id for `wait`.";
    api.tool_with_call("run_code", Group::Core, description, run_code).destructive();
    let context = context.clone();
    let description = "Run Python or JavaScript once, in a new process in the workspace. Files stay, variables do not. \
                       Returns the status, stdout, stderr, the last expression's value and any traceback.";
    api.tool_with_call("sandbox_execute_code", Group::Code, description, execute_once).destructive().available_when(
        move || [RuntimeRequest::Node(None), RuntimeRequest::Python].iter().any(|it| it.resolve(&context).is_ok()),
    );
    for (name, wanted, description) in STATEFUL_TOOLS {
        let handler = move |code, call, arguments| execute_stateful(code, call, name, wanted, arguments);
        api.tool_with_call(name, Group::Code, description, handler).destructive().answers_early();
    }
}

#[derive(Deserialize, JsonSchema)]
struct OnceArguments {
    /// The source to run.
    code: String,
    /// The default is `python`.
    #[schemars(extend("enum" = ["python", "javascript"]))]
    language: Option<String>,
    /// Seconds after which the code is stopped, from 1 to 900. The default is 30.
    timeout: Option<f64>,
}

async fn execute_once(code: Shared, call: Call, arguments: OnceArguments) -> ToolResult {
    let (_, wanted) = language(arguments.language.as_deref().unwrap_or("python"))?;
    let cell = Cell::new(&arguments.code, arguments.timeout, MAX_TIMEOUT_SECONDS)?;
    let cell = Cell { cancelled: call.cancellation(), ..cell };
    let outcome = code.run_once(RunContext::new(wanted), cell, None, &Files::new()).await?;
    let report = json!({
        "status": outcome.status,
        "stdout": outcome.text(Stream::Stdout),
        "stderr": stderr_with_error(&outcome),
        "exit_code": outcome.exit_code(),
        "traceback": outcome.error().map(|raised| raised.plain_traceback()),
    });
    Ok(with_results(report, &outcome))
}

#[derive(Deserialize, JsonSchema)]
struct KeptArguments {
    /// The source to run.
    code: String,
    /// Seconds after which the code is interrupted, from 1 to 900. The default is 60.
    timeout: Option<f64>,
}

async fn execute_stateful(
    code: Shared,
    call: Call,
    name: &str,
    wanted: RuntimeRequest<'_>,
    arguments: KeptArguments,
) -> ToolResult {
    let logs = |outcome: &Outcome| {
        let chunks = |stream| outcome.chunks(stream).collect::<Vec<_>>();
        json!({"stdout": chunks(Stream::Stdout), "stderr": chunks(Stream::Stderr)})
    };
    let so_far = move |outcome: &Outcome| ToolOutput::json(&json!({"logs": logs(outcome), "exit_code": null}));
    let cell = Cell::new(&arguments.code, arguments.timeout.or(Some(STATEFUL_TIMEOUT_SECONDS)), MAX_TIMEOUT_SECONDS)?;
    let outcome = run_stateful(&code, &call, (name, wanted), cell, so_far).await?;
    let mut report = json!({"logs": logs(&outcome), "exit_code": u8::from(outcome.error().is_some())});
    if let Some(raised) = outcome.error() {
        let traceback = raised.plain_traceback().join("\n");
        report["error"] = json!({"name": raised.ename, "value": raised.evalue, "traceback": traceback});
    }
    if outcome.restarted {
        report["hint"] = RESTARTED.into();
    }
    Ok(with_results(report, &outcome))
}

fn with_results(mut report: Value, outcome: &Outcome) -> ToolOutput {
    if outcome.results().next().is_some() {
        report["results"] = outcome.results().collect();
    }
    with_images(ToolOutput::json(&report), outcome)
}

fn with_images(mut output: ToolOutput, outcome: &Outcome) -> ToolOutput {
    let is_drawing = |media_type: &String| ["svg", "plotly", "vega", "bokeh"].iter().any(|it| media_type.contains(it));
    let mut has_unseen = false;
    for bundle in outcome.shown() {
        match bundle.image() {
            Some((data, media_type)) => output = output.and_base64_image(data.to_owned(), media_type).scaled(),
            None => has_unseen |= bundle.data.keys().any(is_drawing),
        }
    }
    has_unseen.then_some(NOT_A_PICTURE).into_iter().chain(outcome.remedy).fold(output, ToolOutput::and_text)
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Language {
    Python,
    #[serde(alias = "js", alias = "node")]
    Javascript,
    #[serde(alias = "ts")]
    Typescript,
    #[serde(alias = "R")]
    R,
    Java,
}

#[derive(Deserialize, JsonSchema)]
struct CoreArguments {
    code: String,
    /// python by default.
    language: Option<Language>,
    /// Seconds until it is interrupted; 600 by default, 900 at most.
    timeout: Option<f64>,
}

async fn run_code(code: Shared, call: Call, arguments: CoreArguments) -> ToolResult {
    let [python, node, r, java] = STATEFUL_TOOLS.map(|(name, wanted, _)| (name, wanted));
    let session = match arguments.language.unwrap_or(Language::Python) {
        Language::Python => python,
        Language::Javascript | Language::Typescript => node,
        Language::R => r,
        Language::Java => java,
    };
    let cell = Cell::new(&arguments.code, arguments.timeout.or(Some(CORE_TIMEOUT_SECONDS)), MAX_TIMEOUT_SECONDS)?;
    let outcome = run_stateful(&code, &call, session, cell, |outcome| ToolOutput::text(transcript(outcome))).await?;
    let text = Some(transcript(&outcome)).filter(|text| !text.is_empty());
    let output = with_images(ToolOutput::text(text.unwrap_or_else(|| "[nothing was printed]".into())), &outcome);
    let output = if outcome.restarted { output.and_text(RESTARTED) } else { output };
    Ok(output.error_if(outcome.error_code()))
}

/// The outputs in their order, as a notebook shows them.
fn transcript(outcome: &Outcome) -> String {
    let mut text = String::new();
    for output in &outcome.outputs {
        let block = match output {
            Output::Stream { text: printed, .. } => {
                text += printed;
                continue;
            }
            Output::ExecuteResult { bundle, .. } | Output::DisplayData(bundle) => {
                bundle.plain_text().map(str::to_owned)
            }
            Output::Error(raised) if raised.traceback.is_empty() => {
                Some(format!("{}: {}", raised.ename, raised.evalue))
            }
            Output::Error(raised) => Some(raised.plain_traceback().join("\n")),
        };
        let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        text.extend(block.map(|block| format!("{separator}{block}\n")));
    }
    text
}

/// Runs a cell in the session that the tools keep for its language.
async fn run_stateful(
    code: &Shared,
    call: &Call,
    (name, wanted): (&str, RuntimeRequest<'_>),
    cell: Cell,
    so_far: impl Fn(&Outcome) -> ToolOutput + Send + Sync + 'static,
) -> Result<Outcome, ToolError> {
    let choice = SessionChoice { id: Some(name), idle_timeout: Some(STATEFUL_IDLE_TIMEOUT), evictable: false };
    let (session, _) = code.session(RunContext::new(wanted), choice)?;
    let echo = Echo::default();
    let cell = Cell { typescript: true, cancelled: call.cancellation(), echo: Some(echo.clone()), ..cell };
    call.report_with(move || echo.read(&so_far));
    Ok(code.run(session, cell).await?)
}
