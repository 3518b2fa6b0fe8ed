//! The moments in a sandbox's life at which a capability can act, in the order in which they come.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::FutureExt;
use sandyard_protocol::binding::Binding;
use sandyard_protocol::control::FilesReport;
use sandyard_protocol::files::Preload;

use crate::{ApiError, Registry};

impl Registry {
    /// Serves a `POST` of the controller's. The handler runs to its end even if the controller hangs up, and never
    /// before the sandbox's files are restored.
    pub fn control<F>(&mut self, path: &'static str, handler: impl Fn(Bytes) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Response, ApiError>> + Send + 'static,
    {
        self.control_routes.push((path, Box::new(move |body| handler(body).map(IntoResponse::into_response).boxed())));
    }

    /// Runs for each binding, before the controller is answered. An error is reported as an unusable setting.
    pub fn on_binding<F>(&mut self, hook: impl Fn(Arc<Binding>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        self.binding_hooks.push(Box::new(move |binding| hook(binding).boxed()));
    }

    /// Puts a snapshot's files into a pod that has no tenant yet. It never runs beside the restore, or after it.
    pub fn on_preload<F>(&mut self, hook: impl Fn(Arc<Preload>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        self.preload_hook = Some(Box::new(move |preload| hook(preload).boxed()));
    }

    /// Says what the controller is told of saved files, in each of its reports.
    pub fn report_files(&mut self, report: impl Fn() -> Option<FilesReport> + Send + Sync + 'static) {
        self.files_reporter = Some(Box::new(report));
    }

    /// Brings the sandbox's files back after its first binding, and is tried again until it succeeds. It gives the
    /// sentence that tells the caller which files are back, or `None` if files are not kept.
    pub fn on_restore<F>(&mut self, hook: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Option<String>, String>> + Send + 'static,
    {
        self.restore_hook = Some(Box::new(move || hook().boxed()));
    }

    /// Runs once the tenant's settings are known and its files are in place. Calls wait until it has finished.
    pub fn on_setup<F: Future<Output = ()> + Send + 'static>(&mut self, hook: impl Fn() -> F + Send + Sync + 'static) {
        self.setup_hooks.push(Box::new(move || hook().map(Ok).boxed()));
    }

    /// Runs in the background once the tenant's settings are known and calls are being served.
    pub fn on_bound<F: Future<Output = ()> + Send + 'static>(&mut self, hook: impl Fn() -> F + Send + Sync + 'static) {
        self.bound_hooks.push(Box::new(move || hook().map(Ok).boxed()));
    }

    /// Runs first when the agent stops, while the user's processes are still there.
    pub fn on_stopping<F>(&mut self, hook: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.stopping_hooks.push(Box::new(move || hook().map(Ok).boxed()));
    }

    /// Runs when the agent stops, beside the other hooks. Helpers need none: they are stopped afterwards.
    pub fn on_shutdown<F>(&mut self, hook: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.shutdown_hooks.push(Box::new(move || hook().map(Ok).boxed()));
    }

    /// Runs last when the agent stops, once the user's processes have ended, and only if its files were restored.
    pub fn on_final_save<F>(&mut self, hook: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.final_save_hooks.push(Box::new(move || hook().map(Ok).boxed()));
    }
}
