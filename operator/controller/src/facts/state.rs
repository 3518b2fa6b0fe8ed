//! What a pod's status says of it, in words that name the cause.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodStatus};
use sandyard_crds::Reason;

use super::PodState;
use crate::build::CONTAINER;
use crate::problem::Problem;

/// A container that ends sooner than this after its start is taken to have failed at starting.
const BRIEF_RUN_SECONDS: i64 = 10;
/// In the words of containerd, CRI-O and Docker as they pull, and of the kernel or the agent as it starts.
const WRONG_ARCHITECTURE: [&str; 5] =
    ["no match for platform", "no image found in", "no matching manifest", "exec format error", "another architecture"];

pub(super) fn state(status: &PodStatus, main: Option<&ContainerStatus>) -> PodState {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        // The kubelet can report the end of an evicted pod before its reason.
        let reason = status.reason.as_deref().unwrap_or("stopped by the kubelet; the pod's Events say why");
        return PodState::Ended(format!("{reason} {}", text(&status.message)).trim().to_owned());
    }
    let failing = |kind: &str| status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == "False");
    if let Some(condition) = failing("PodScheduled").filter(|it| it.reason.as_deref() != Some("SchedulingGated")) {
        return PodState::Stuck(Problem::new(Reason::Unschedulable, text(&condition.message)));
    }
    if let Some(problem) = status.init_container_statuses.iter().flatten().chain(main).find_map(container_problem) {
        return PodState::Stuck(problem);
    }
    match main.filter(|it| it.state.as_ref().is_some_and(|state| state.running.is_some())) {
        // Only the node controller marks a pod unready while its containers are ready.
        Some(container) if container.ready && failing("ContainersReady").is_none() && failing("Ready").is_some() => {
            PodState::Stuck(Problem::new(Reason::NodeNotReady, "the pod's node has stopped reporting"))
        }
        Some(_) => PodState::Running,
        None => PodState::Starting,
    }
}

pub(super) fn eviction(status: &PodStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    match conditions.find(|it| it.type_ == "DisruptionTarget" && it.status == "True") {
        Some(condition) => condition.message.clone().or_else(|| condition.reason.clone()),
        None => status.message.clone().filter(|_| status.reason.as_deref() == Some("Evicted")),
    }
}

fn container_problem(container: &ContainerStatus) -> Option<Problem> {
    let state = container.state.as_ref()?;
    let wrong_architecture = |cause: &str| {
        let message = format!("the image {} is not for the node's architecture: {cause}", container.image);
        WRONG_ARCHITECTURE
            .iter()
            .any(|words| cause.contains(words))
            .then(|| Problem::new(Reason::WrongArchitecture, message))
    };
    let ended = || {
        if let Some(problem) = last_exit(container).as_deref().and_then(wrong_architecture) {
            return problem;
        }
        Problem::new(
            Reason::ContainerFailed,
            format!(
                "the container {} ended, and will be restarted: {}",
                container.name,
                last_exit(container).unwrap_or_default()
            ),
        )
    };
    if let Some(exit) = &state.terminated {
        return (container.name == CONTAINER || exit.exit_code != 0).then(ended);
    }
    let waiting = state.waiting.as_ref()?;
    let cause = waiting.message.as_deref().unwrap_or_default();
    match waiting.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" => None,
        "CrashLoopBackOff" => Some(ended()),
        reason if reason.contains("Image") || reason == "RegistryUnavailable" => {
            // The kubelet alternates between two wordings of one failure; only their ends agree.
            let cause = cause.rsplit("ErrImagePull: ").next().unwrap_or(cause);
            let message = format!("cannot pull the image {}: {cause}", container.image);
            Some(wrong_architecture(cause).unwrap_or_else(|| Problem::new(Reason::ImagePullFailed, message)))
        }
        reason => Some(Problem::new(
            Reason::ContainerFailed,
            format!("{reason}: cannot start the image {}: {cause}", container.image),
        )),
    }
}

pub(super) fn last_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    [&container.state, &container.last_state].into_iter().flatten().find_map(|it| it.terminated.as_ref())
}

pub(super) fn last_exit(container: &ContainerStatus) -> Option<String> {
    let ContainerStateTerminated { reason, exit_code, message, .. } = last_end(container)?;
    let (reason, message) = (reason.as_deref().unwrap_or("Error"), message.as_deref().unwrap_or_default());
    let cause = match (reason, exit_code) {
        ("OOMKilled", _) => Some("it went over its memory limit".to_owned()),
        ("StartError" | "ContainerCannotRun", _) => message.lines().next().map(str::to_owned),
        (_, 0) => None,
        // The agent records a cause as one unfinished line. Failing that, the kubelet gives the end of the log.
        _ if !message.is_empty() && !message.contains('\n') && !message.starts_with('{') => Some(message.to_owned()),
        (_, 129..=192) => Some(format!("it was killed by signal {}", exit_code - 128)),
        _ => {
            let is_last_word = |line: &&str| line.starts_with("sandyard-agent: ") || line.starts_with("exec ");
            message.lines().next_back().filter(is_last_word).map(str::to_owned)
        }
    };
    Some(format!("{reason}, exit code {exit_code}{}", cause.map(|cause| format!(": {cause:.300}")).unwrap_or_default()))
}

pub(super) fn ran_briefly(container: &ContainerStatus) -> bool {
    last_end(container).is_some_and(|end| {
        // A container that never ran has no start, or one in 1970.
        let [started, finished] =
            [&end.started_at, &end.finished_at].map(|time| time.as_ref().map_or(0, |it| it.0.as_second()));
        started <= 0 || finished - started < BRIEF_RUN_SECONDS
    })
}

/// Whether the kubelet only waits to restart it.
pub(super) fn awaits_restart(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| {
        state.terminated.is_some() || state.waiting.iter().any(|it| it.reason.as_deref() == Some("CrashLoopBackOff"))
    })
}
