//! Running JavaScript: ours in a world that the page cannot see or change, and a caller's among the page's own.

use std::sync::LazyLock;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cdp::text;
use crate::tab::{Tab, WORLD, World};
use crate::{Error, Result, console};

pub(super) const RETRY_DELAY: Duration = Duration::from_millis(10);

/// An expression whose value holds the exports of these modules.
macro_rules! bundle {
    ($($name:literal),*) => {
        LazyLock::new(|| link(&[$(include_str!(concat!("../../scripts/", $name, ".js"))),*]))
    };
}

static LIBRARY: LazyLock<String> = bundle!(
    "dom",
    "boundaries",
    "selectors",
    "elements",
    "actions",
    "content",
    "rendered",
    "text",
    "markup",
    "focus",
    "captcha"
);
static EVALUATOR: LazyLock<String> = bundle!("evaluate");

/// Joins modules whose imports take one line each, and whose top-level names all differ.
fn link(modules: &[&str]) -> String {
    let (mut body, mut exports) = (String::new(), Vec::new());
    for line in modules.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import ")) {
        let exported = line.strip_prefix("export ");
        exports.extend(exported.and_then(|declaration| declaration.split('(').next()?.rsplit(' ').next()));
        body.extend([exported.unwrap_or(line), "\n"]);
    }
    format!("(() => {{\n{body}return {{{}}};\n}})()", exports.join(","))
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluation {
    /// If the script's value is a function, call it.
    pub call_function: bool,
    pub await_promise: bool,
    pub as_boolean: bool,
}

impl Evaluation {
    pub const PLAYWRIGHT: Self = Self { call_function: true, await_promise: true, as_boolean: false };
}

impl Tab {
    /// The JSON value of a caller's expression, statements or function.
    pub async fn evaluate(&self, source: &str, how: Evaluation, limit: Duration) -> Result<Value> {
        self.begin_action();
        let _no_picker = self.intercept_file_pickers();
        self.guard(limit, "waiting for the script to finish", self.run_script(source, how)).await
    }

    pub(super) async fn run_script(&self, source: &str, how: Evaluation) -> Result<Value> {
        let expression = format!("{}.evaluate({}, {})", *EVALUATOR, json!(source), json!(how));
        let call = json!({"expression": expression, "awaitPromise": true, "returnByValue": true, "userGesture": true});
        Ok(outcome(self.channel.call("Runtime.evaluate", call).await?)?["value"].take())
    }

    pub(super) fn begin_action(&self) {
        self.shared.requests.begin_action();
        self.shared.downloads.begin_action();
    }

    pub(super) async fn world(&self, frame: &str) -> Result<World> {
        if let Some(world) = self.worlds.lock().get(frame) {
            return Ok(world.clone());
        }
        let mut created =
            self.channel.call("Page.createIsolatedWorld", json!({"frameId": frame, "worldName": WORLD})).await?;
        let context = created["executionContextId"].take();
        let loaded =
            self.channel.call("Runtime.evaluate", json!({"expression": *LIBRARY, "contextId": context})).await?;
        let world = World { context, library: outcome(loaded)?["objectId"].take() };
        self.worlds.lock().insert(frame.to_owned(), world.clone());
        Ok(world)
    }

    /// Calls one of our scripts' exports with CDP call arguments, and returns a remote object.
    pub(super) async fn call_export(
        &self,
        frame: &str,
        name: &str,
        arguments: Vec<Value>,
        by_value: bool,
    ) -> Result<Value> {
        self.call_export_with(frame, name, arguments, json!({"returnByValue": by_value})).await
    }

    /// `call` holds the parameters of `Runtime.callFunctionOn` that say how to return the result.
    pub(super) async fn call_export_with(
        &self,
        frame: &str,
        name: &str,
        arguments: Vec<Value>,
        mut call: Value,
    ) -> Result<Value> {
        call["objectId"] = self.world(frame).await?.library;
        call["functionDeclaration"] = format!("function (...given) {{ return this.{name}(...given); }}").into();
        call["arguments"] = arguments.into();
        call["awaitPromise"] = true.into();
        let answer = self.channel.call("Runtime.callFunctionOn", call).await;
        if answer.as_ref().is_err_and(Error::is_navigation_race) {
            self.worlds.lock().remove(frame);
        }
        // Our scripts' messages stand alone, without their kind and stack.
        outcome(answer?).map_err(|thrown| {
            let thrown = thrown.to_string();
            Error::Script(thrown.split_once("Error: ").map_or(&*thrown, |(_, message)| message).to_owned())
        })
    }

    /// Calls an export in the main frame. If the document is replaced meanwhile, it asks the new one.
    pub(super) async fn call_in_main_frame<T: DeserializeOwned>(&self, name: &str, arguments: &[Value]) -> Result<T> {
        loop {
            match self.call_export(&self.id, name, values(arguments).collect(), true).await {
                Err(error) if error.is_navigation_race() => tokio::time::sleep(RETRY_DELAY).await,
                answer => return decode(answer?["value"].take()),
            }
        }
    }
}

pub(super) fn values(arguments: &[Value]) -> impl Iterator<Item = Value> {
    arguments.iter().map(|value| json!({"value": value}))
}

/// The remote object that a script gave, or what it threw.
pub fn outcome(mut answer: Value) -> Result<Value> {
    let Some(details) = answer.get("exceptionDetails") else { return Ok(answer["result"].take()) };
    let thrown = details.get("exception").map_or_else(|| text(&details["text"]).to_owned(), console::show);
    Err(Error::Script(thrown.split("\n    at ").next().unwrap_or_default().to_owned()))
}

pub fn decode<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|error| Error::Script(format!("the page gave an unexpected answer: {error}")))
}
