//! What we do inside IPython kernels alone: fit them to their session, which lets one be started before it is wanted.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use sandyard_core::Context;
use serde_json::{Map, Value, json};

use super::{Interpreter, Launch};
use crate::CodeError;
use crate::catalog::Runtime;

const SOURCE: &str = include_str!("../../runtimes/prepare_kernel.py");
/// The prefixes of variables that Python, IPython or the C library read only when they start.
const READ_AT_START: [&str; 11] =
    ["PYTHON", "IPYTHON", "JUPYTER", "LD_", "LANG", "LC_", "HOME", "MALLOC_", "GLIBC_", "MPLBACKEND", "OPENSSL_"];

type Variables = Arc<BTreeMap<OsString, OsString>>;

/// An IPython kernel that was started ahead and has no session yet.
pub struct Started {
    interpreter: Interpreter,
    variables: Variables,
    since: SystemTime,
}

impl Started {
    pub fn suits(runtime: &Runtime) -> bool {
        matches!(runtime, Runtime::Kernel(spec) if spec.is_ipython())
    }

    pub async fn new(context: &Context, launch: &Launch) -> Result<Self, CodeError> {
        let (variables, since) = (context.child_env(), SystemTime::now());
        Ok(Self { interpreter: Interpreter::spawn(context, launch, None).await?, variables, since })
    }

    /// Whether it can still be made the same as a kernel that is started now.
    pub fn is_current(&self, context: &Context) -> bool {
        self.changes(context).is_some()
    }

    /// Gives it the current variables and the session's directory. `None` if only a new kernel will do.
    pub async fn adopt(mut self, context: &Context, launch: &Launch) -> Option<Interpreter> {
        let since = self.since.duration_since(UNIX_EPOCH).ok()?.as_secs_f64();
        let settings = settings(launch, self.changes(context)?, Some(since));
        self.interpreter.call("prepare", &settings).await.then_some(self.interpreter)
    }

    /// New values by name, and `null` for those to remove.
    fn changes(&self, context: &Context) -> Option<Map<String, Value>> {
        let Runtime::Kernel(spec) = &*self.interpreter.runtime else { return None };
        let now = context.child_env();
        let mut changes = Map::new();
        for name in self.variables.keys().chain(now.keys()).filter(|name| self.variables.get(*name) != now.get(*name)) {
            let text = name.to_str()?;
            let in_spec = spec.env.iter().flatten().any(|(own, value)| own == text || value.contains(text));
            if in_spec || READ_AT_START.iter().any(|start| text.starts_with(start)) {
                return None;
            }
            changes.insert(text.to_owned(), json!(now.get(name).map(|value| value.to_string_lossy())));
        }
        Some(changes)
    }
}

fn settings(launch: &Launch, variables: Map<String, Value>, waiting_since: Option<f64>) -> String {
    let (cwd, max_chars) = (launch.cwd.to_string_lossy(), launch.max_message_chars);
    let settings = json!({"cwd": cwd, "env": variables, "waiting_since": waiting_since, "max_chars": max_chars});
    // A JSON string is also a Python one.
    json!(settings.to_string()).to_string()
}

impl Interpreter {
    pub(super) async fn prepare_fresh(&mut self, launch: &Launch) {
        if Started::suits(&self.runtime) && !self.call("prepare", &settings(launch, Map::new(), None)).await {
            tracing::warn!(kernel = self.runtime.name(), "the kernel could not be prepared, and runs as it is");
        }
    }

    /// Drops the cells' variables, which closes their files. False if this is no IPython kernel.
    pub(super) async fn release_variables(&mut self) -> bool {
        Started::suits(&self.runtime) && self.call("release_variables", "").await
    }

    async fn call(&mut self, function: &str, arguments: &str) -> bool {
        self.run_own(call_code(function, arguments)).await
    }
}

/// Code that calls one of our functions, and leaves no name behind.
pub fn call_code(function: &str, arguments: &str) -> String {
    let load = format!("__import__('builtins').exec({}, names)", json!(SOURCE));
    format!("(lambda names: {load} or names['{function}']({arguments}))({{}})")
}
