//! The list of contexts. Each is a session of the code service, whose interpreter starts when it is first needed.

use std::sync::Arc;

use parking_lot::Mutex;
use sandyard_code::catalog::{Runtime, RuntimeRequest};
use sandyard_code::feed::MAX_MESSAGE_CHARS;
use sandyard_code::{Code, CodeError, Launch, Lease};
use sandyard_core::Context;
use serde::Serialize;
use serde_json::json;

use crate::account::Account;
use crate::error::{Error, Kind, Result};

const PYTHON: &str = "python";
const JAVASCRIPT: &str = "javascript";
const TYPESCRIPT: &str = "typescript";
const PYTHON_FORMATS: &str = include_str!("formats.py");
/// Java cannot change its environment, so E2B gives it variables as system properties.
const JAVA_PROPERTIES: &str = "System.getenv().forEach(System.getProperties()::putIfAbsent);";

#[derive(Clone, Serialize)]
pub struct CodeContext {
    id: String,
    language: String,
    cwd: String,
    /// Cells that name its language, and no context, run in it.
    #[serde(skip)]
    is_default: bool,
}

impl CodeContext {
    pub fn is_typescript(&self) -> bool {
        self.language == TYPESCRIPT
    }
}

/// Sessions are opened under the list's lock, so that none outlives its context.
pub struct Contexts {
    context: Context,
    pub code: Arc<Code>,
    list: Mutex<Vec<CodeContext>>,
}

impl Contexts {
    pub fn new(context: Context, code: Arc<Code>) -> Self {
        Self { context, code, list: Mutex::default() }
    }

    /// As on E2B, those of Python and JavaScript are there from the start.
    pub fn list(&self) -> Result<Vec<CodeContext>> {
        let mut list = self.list.lock();
        for language in [PYTHON, JAVASCRIPT] {
            if !list.iter().any(|known| known.is_default && known.language == language) {
                list.push(self.describe(language.to_owned(), "", true)?);
            }
        }
        Ok(list.clone())
    }

    pub fn find(&self, id: &str) -> Result<(CodeContext, Lease)> {
        let list = self.list.lock();
        self.open(list.iter().find(|known| known.id == id).ok_or_else(|| not_found(id))?.clone())
    }

    pub fn default_for(&self, language: Option<&str>) -> Result<(CodeContext, Lease)> {
        let (language, mut list) = (normalize(language), self.list.lock());
        if let Some(known) = list.iter().find(|known| known.is_default && known.language == language) {
            return self.open(known.clone());
        }
        self.open(self.describe(language, "", true)?).inspect(|(new, _)| list.push(new.clone()))
    }

    /// Completes once its interpreter is ready.
    pub async fn create(&self, language: Option<&str>, cwd: &str) -> Result<CodeContext> {
        let (new, session) = self.open(self.describe(normalize(language), cwd, false)?)?;
        self.list.lock().push(new.clone());
        if let Err(error) = self.code.start(session).await {
            self.remove(&new.id).await?;
            return Err(error.into());
        }
        Ok(new)
    }

    /// Its variables are lost, and its running and waiting cells end.
    pub async fn restart(&self, id: &str) -> Result<()> {
        self.code.end_persistent_session(id).await;
        let (_, session) = self.find(id)?;
        Ok(self.code.start(session).await?)
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        let removed = self.list.lock().extract_if(.., |known| known.id == id).next();
        removed.ok_or_else(|| not_found(id))?;
        self.code.end_persistent_session(id).await;
        Ok(())
    }

    fn describe(&self, language: String, cwd: &str, is_default: bool) -> Result<CodeContext> {
        let cwd = Account::find(&self.context, None)?.resolve(cwd);
        Ok(CodeContext { id: uuid::Uuid::new_v4().to_string(), language, cwd, is_default })
    }

    fn open(&self, known: CodeContext) -> Result<(CodeContext, Lease)> {
        let session = self.code.persistent_session(&known.id, || self.launch(&known))?;
        Ok((known, session))
    }

    fn launch(&self, known: &CodeContext) -> Result<Launch> {
        let runtime = self.runtime(&known.language)?;
        let prelude = match runtime.language() {
            PYTHON => Some(format!("__import__('builtins').exec({}, {{}})", json!(PYTHON_FORMATS))),
            "java" => Some(JAVA_PROPERTIES.to_owned()),
            _ => None,
        };
        // As on E2B, kernels run as root. Where there is none, they run as the default user.
        let user = self.context.find_user("root").unwrap_or_else(|_| self.context.user().clone());
        let plain = Launch::new(Arc::new(runtime), known.cwd.clone().into(), user);
        Ok(Launch { prelude, max_message_chars: MAX_MESSAGE_CHARS, ..plain })
    }

    fn runtime(&self, language: &str) -> Result<Runtime, CodeError> {
        match language {
            PYTHON => RuntimeRequest::Python.resolve(&self.context),
            JAVASCRIPT | TYPESCRIPT => RuntimeRequest::Node(None).resolve(&self.context),
            _ => {
                let kernel = RuntimeRequest::Kernel(Some(language)).resolve(&self.context).ok();
                kernel.filter(|it| it.name() == language || it.language() == language).ok_or(CodeError::Missing {
                    what: format!("kernel for the language '{language:.100}'"),
                    remedy: "the template code-interpreter-v1 has python, javascript, typescript, r, java and bash",
                })
            }
        }
    }
}

fn normalize(language: Option<&str>) -> String {
    match language.unwrap_or_default().trim().to_lowercase().as_str() {
        "" => PYTHON,
        "js" => JAVASCRIPT,
        "ts" => TYPESCRIPT,
        other => other,
    }
    .to_owned()
}

fn not_found(id: &str) -> Error {
    Kind::NotFound.with(format!("Context {id} not found"))
}
