//! OpenTelemetry traces, for the ingress and the agent.
//!
//! [`start`] takes the standard `OTEL_*` variables ([`settings`]) and sets up the `export`. Until it has, and when the
//! variables name no collector, every constructor of a [`Span`] returns `None`.
//!
//! An agent in a cluster exports nothing, so that a sandbox needs no route to the collector and no credential for it.
//! It sends a [`Report`] with its response, from which the ingress makes the agent's span.

mod export;
mod report;
pub mod settings;
mod span;

use std::sync::OnceLock;

use export::Tracers;
pub use report::Report;
use settings::Settings;
pub use span::{Span, in_current_trace, set_current_route};

static TRACERS: OnceLock<Tracers> = OnceLock::new();

/// The program that exports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Ingress,
    Agent,
}

/// A wrong setting is logged and only turns traces off, since it may have been meant for another program.
pub fn start(service: Service, settings: anyhow::Result<Option<Settings>>) {
    match settings.and_then(|settings| settings.map(|settings| Tracers::new(service, &settings)).transpose()) {
        Ok(Some(tracers)) => {
            TRACERS.get_or_init(|| tracers);
            tracing::info!("exporting traces");
        }
        Ok(None) => {}
        Err(error) => tracing::error!(error = format!("{error:#}"), "traces are off"),
    }
}

/// Exports the spans that are still queued. It blocks, for a few seconds at most.
pub fn stop() {
    TRACERS.get().inspect(|tracers| tracers.shut_down());
}
