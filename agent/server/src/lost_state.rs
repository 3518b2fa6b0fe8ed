//! Tells the caller what was lost with the sandbox's previous pod, container or agent.

use sandyard_core::{Context, Start};

use crate::process;

const LOST: &str = "Running processes, terminals, variables and browser tabs are gone, and new shells start in the \
                    default working folder.";

/// `restored` says which files came back. Without it, only what a volume held is left.
pub fn announce(context: &Context, restored: Option<String>) {
    let (pod, home) = (context.pod().borrow().clone(), context.home().display());
    let notice = match context.start() {
        Start::Server => {
            let cause = process::restart_cause().unwrap_or_default();
            format!("The sandbox's agent restarted, because {cause}. {LOST} All files are in place.")
        }
        Start::Container => {
            let files = restored.unwrap_or_else(|| match pod.has_workspace || process::is_mount_point(context.home()) {
                true => "Files in the home folder are in place, and others, such as those in /tmp and /dev/shm, are gone."
                    .to_owned(),
                false => format!("So are the files that were written, those in {home} and /tmp included."),
            });
            format!("The sandbox's container restarted. {LOST} {files}")
        }
        Start::Pod => {
            let Some(cause) = &pod.previous_pod_ended else { return };
            let files = restored.unwrap_or_else(|| match pod.has_workspace {
                true => format!("Files in {home} are kept; those elsewhere, as in /tmp, are gone."),
                false => {
                    format!("So are the files that were written to {home} and /tmp, since its files are not kept.")
                }
            });
            format!(
                "This sandbox has started again, because {}. Its processes, variables, browser tabs and shells, with \
                 their working directories, are gone. {files}",
                cause.trim_end_matches('.')
            )
        }
    };
    context.notices().add(notice);
}
