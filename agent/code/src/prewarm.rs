//! One Python kernel kept started, so that the next session or one-off cell need not wait for it.
//!
//! With `prestart: [python]` there always is one. Otherwise there is one only for a while after a call that named no
//! session, since more of those tend to follow and each needs a kernel of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::{Context, User, privileges};
use tokio::sync::oneshot;

use crate::CodeError;
use crate::catalog::{Runtime, RuntimeRequest};
use crate::interpreter::{Interpreter, Launch, Started};

const KEPT_FOR: Duration = Duration::from_secs(300);
/// In an image whose sessions mostly run as another account than the default one, this names that account.
const USER_VARIABLE: &str = "SANDYARD_KERNEL_USER";

/// A handle to the task that holds the prewarmed kernel. Dropping it ends the kernel.
struct KernelHandle {
    runtime: Arc<Runtime>,
    claim: oneshot::Sender<oneshot::Sender<Started>>,
}

pub struct PrewarmedKernel {
    context: Context,
    held: Mutex<Option<KernelHandle>>,
    always: AtomicBool,
}

impl PrewarmedKernel {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), held: Mutex::default(), always: AtomicBool::new(false) }
    }

    /// Keeps a kernel from now on, and waits for the first. Plain Python starts too quickly to need one.
    pub async fn prestart(&self) -> Result<(), CodeError> {
        self.always.store(true, Ordering::Relaxed);
        match self.fill(Arc::new(RuntimeRequest::Python.resolve(&self.context)?)) {
            Some(started) => started.await.unwrap_or(Ok(())),
            None => Ok(()),
        }
    }

    /// An interpreter for `launch`: the prewarmed kernel if it fits, else a new one.
    pub async fn interpreter(&self, launch: &Launch, stdin: Option<String>) -> Result<Interpreter, CodeError> {
        if !privileges::with_root_if_any(|| launch.cwd.is_dir()) {
            return Err(CodeError::Directory(launch.cwd.clone()));
        }
        let mut interpreter = match self.take(launch).await {
            Some(interpreter) => interpreter,
            None => Interpreter::start(&self.context, launch, stdin).await?,
        };
        interpreter.run_prelude(launch).await;
        Ok(interpreter)
    }

    /// Starts the next kernel. Call it after a first cell, with which it would otherwise compete for the processor.
    pub fn replenish(&self, launch: &Launch, more_expected: bool) {
        if (more_expected || self.always.load(Ordering::Relaxed))
            && launch.user == self.user()
            && Started::suits(&launch.runtime)
            && RuntimeRequest::Python.resolve(&self.context).is_ok_and(|default| default == *launch.runtime)
        {
            self.fill(launch.runtime.clone());
        }
    }

    pub fn is_held(&self) -> bool {
        self.held.lock().as_ref().is_some_and(|held| !held.claim.is_closed())
    }

    pub fn discard(&self) {
        self.held.lock().take();
    }

    /// Whose kernel is kept.
    fn user(&self) -> User {
        let named = std::env::var(USER_VARIABLE).ok().and_then(|name| self.context.find_user(&name).ok());
        named.unwrap_or_else(|| self.context.user().clone())
    }

    async fn take(&self, launch: &Launch) -> Option<Interpreter> {
        let fits = |held: &mut KernelHandle| held.runtime == launch.runtime && launch.user == self.user();
        let held = self.held.lock().take_if(fits)?;
        let (deliver, delivered) = oneshot::channel();
        held.claim.send(deliver).ok()?;
        delivered.await.ok()?.adopt(&self.context, launch).await
    }

    /// Returns the result of the start, if one was needed.
    fn fill(&self, runtime: Arc<Runtime>) -> Option<oneshot::Receiver<Result<(), CodeError>>> {
        let mut held = self.held.lock();
        let is_filled = held.as_ref().is_some_and(|held| held.runtime == runtime && !held.claim.is_closed());
        if is_filled || !Started::suits(&runtime) {
            return None;
        }
        let ((claim, claimed), (report, reported)) = (oneshot::channel(), oneshot::channel());
        *held = Some(KernelHandle { runtime: runtime.clone(), claim });
        let launch = Launch::new(runtime, "/".into(), self.user());
        let expires = !self.always.load(Ordering::Relaxed);
        tokio::spawn(hold(self.context.clone(), launch, expires, claimed, report));
        Some(reported)
    }
}

async fn hold(
    context: Context,
    launch: Launch,
    expires: bool,
    mut claimed: oneshot::Receiver<oneshot::Sender<Started>>,
    report: oneshot::Sender<Result<(), CodeError>>,
) {
    let mut killed = std::pin::pin!(context.next_kill());
    let mut variables = context.watch_tenant_env();
    let mut kernel = match Started::new(&context, &launch).await {
        Ok(kernel) => kernel,
        Err(error) => return drop(report.send(Err(error))),
    };
    let _ = report.send(Ok(()));
    loop {
        tokio::select! {
            biased;
            () = &mut killed => return,
            deliver = &mut claimed => {
                if let Ok(deliver) = deliver {
                    let _ = deliver.send(kernel);
                }
                return;
            }
            () = tokio::time::sleep(KEPT_FOR), if expires => return,
            Ok(()) = variables.changed() => if !kernel.is_current(&context) {
                drop(kernel);
                let Ok(fresh) = Started::new(&context, &launch).await else { return };
                kernel = fresh;
            },
        }
    }
}
