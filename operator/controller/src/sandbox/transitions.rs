//! The Events and metrics that follow from a change of status.

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::runtime::events::EventType;
use sandyard_crds::{READY, Reason, Sandbox, SandboxStatus, Start};

use super::History;
use crate::context::Context;

/// Reasons that are part of normal operation.
const ORDINARY: [Reason; 9] = [
    Reason::Running,
    Reason::Idle,
    Reason::Suspended,
    Reason::Paused,
    Reason::RestartNeeded,
    Reason::Resizing,
    Reason::FilesNotKept,
    Reason::AgentOutdated,
    Reason::SettingUp,
];
/// Reasons that another Event covers.
const SILENT: [Reason; 11] = [
    Reason::Starting,
    Reason::Stopping,
    Reason::UpToDate,
    Reason::Isolated,
    Reason::FilesKept,
    Reason::Saving,
    Reason::Pausing,
    Reason::Restoring,
    Reason::SnapshotPending,
    Reason::Started,
    Reason::Completed,
];

pub fn announce(context: &Context, before: &Sandbox, new: &SandboxStatus) {
    let no_status = SandboxStatus::default();
    let (old, metrics) = (before.status.as_ref().unwrap_or(&no_status), &context.metrics);
    let event = |kind, reason: &str, note: &str| context.event(before.object_ref(&()), kind, reason, note);
    let among = |reasons: &[Reason], reason: &str| reasons.iter().any(|it| it.as_str() == reason);

    let ready_reason = new.condition(READY).map(|it| &it.reason);
    for condition in &new.conditions {
        let was = old.condition(&condition.type_);
        let repeats_ready = condition.type_ != READY && ready_reason == Some(&condition.reason);
        if was.is_none_or(|was| was.reason != condition.reason) && !among(&SILENT, &condition.reason) && !repeats_ready
        {
            let kind = if among(&ORDINARY, &condition.reason) { EventType::Normal } else { EventType::Warning };
            let note = if condition.message.is_empty() { "the sandbox is ready" } else { &condition.message };
            event(kind, &condition.reason, note);
        }
    }
    if let Some(end) = new.last_pod_end.as_ref().filter(|_| new.last_pod_end != old.last_pod_end)
        && among(&[Reason::Evicted, Reason::PodDeleted], &end.reason)
    {
        event(EventType::Warning, &end.reason, &format!("the sandbox lost the pod {}: {}", end.pod_name, end.message));
    }
    if new.is_asleep() && !old.is_asleep() {
        metrics.sleeps.inc();
    }
    if old.is_asleep() && !new.is_asleep() && !before.spec.suspended && new.pause_mode.is_none() {
        metrics.wakes.inc();
        event(EventType::Normal, "Waking", "a request woke the sandbox");
    }
    let fails =
        |status: &SandboxStatus| status.condition(READY).is_some_and(|it| it.reason == Reason::RestoreFailed.as_str());
    if fails(new) && !fails(old) {
        metrics.restores.with_label_values(&["failed"]).inc();
    }
    if let Some(files) = new.files.as_ref().filter(|_| old.binding.is_none() && new.binding.is_some())
        && let Some(saved_at) = &files.saved_at
    {
        metrics.restores.with_label_values(&["ok"]).inc();
        let is_first = old.files.as_ref().is_none_or(|old| old.id != files.id || !old.stored);
        let source = files.snapshot.as_ref().filter(|_| is_first).map(|name| format!(" of the snapshot {name}"));
        let note = format!("restored the files{}, as saved at {}", source.unwrap_or_default(), saved_at.0);
        event(EventType::Normal, "Restored", &note);
    }
}

pub fn remember(context: &Context, new: &SandboxStatus, history: &mut History) {
    if new.is_ready() {
        history.ended_pods = 0;
    }
    if let Some(started_at) = history.started_at.take_if(|_| new.is_ready()) {
        let elapsed = Timestamp::now().duration_since(started_at).as_secs_f64();
        context.metrics.time_to_ready.with_label_values(&[label(new.start)]).observe(elapsed);
    }
}

pub fn announce_start(context: &Context, sandbox: &Sandbox, status: &SandboxStatus, why_cold: Option<&str>) {
    let pod = status.pod_name.as_deref().unwrap_or_default();
    let (reason, note) = match why_cold {
        None => ("WarmStart", format!("took the warm pod {pod}")),
        Some(why) => ("ColdStart", format!("starting the new pod {pod}, as {why}")),
    };
    context.metrics.starts.with_label_values(&[label(status.start)]).inc();
    context.event(sandbox.object_ref(&()), EventType::Normal, reason, &note);
}

fn label(start: Option<Start>) -> &'static str {
    if start == Some(Start::Warm) { "warm" } else { "cold" }
}
