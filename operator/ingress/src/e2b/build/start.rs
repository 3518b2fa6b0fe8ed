//! Trying a template's start command, and working out how to tell that it is ready.
//!
//! E2B keeps the running process in the template. Here each sandbox runs the command again, and is handed over once the
//! ready command succeeds.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;

use super::steps::{Builder, failure};
use crate::e2b::envd::Command;
use crate::e2b::error::{Error, Result};
use crate::e2b::launch;

const READY_TIMEOUT: Duration = Duration::from_secs(600);
/// What E2B waits for when a template has no ready command.
const DEFAULT_READY: &str = "sleep 20";
const SOCKET_TABLES: &str = "/proc/net/tcp /proc/net/tcp6";
const LISTENING: &str = "0A";
/// A port from here on was picked by the kernel, and is another in the next sandbox.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// Returns the ready command for the template's sandboxes.
pub async fn test_start_command(
    builder: &Builder<'_>,
    start: Option<&str>,
    ready: Option<&str>,
) -> Result<Option<String>> {
    let Some(ready) = ready.filter(|ready| !ready.is_empty()).or(start.map(|_| DEFAULT_READY)) else { return Ok(None) };
    let ready = match port_waited_for(ready) {
        // Few images have `ss`.
        Some(port) => format!("{} || {ready} 2>/dev/null", listens(port)),
        None => ready.to_owned(),
    };
    let command = |script| builder.in_context(Command::login_shell(script), None);
    let (ports_before, started) = (ports(builder).await?, Instant::now());
    let mut ran_for = None;
    let running = async {
        if let Some(start) = start {
            builder.log.info(format!("Running the start command: {start}"));
            match builder.follow(&command(start)).await? {
                exit if exit.code == 0 => ran_for = Some(started.elapsed()),
                exit => return Err(failure(start, &exit)),
            }
        }
        std::future::pending().await
    };
    let waiting = async {
        builder.log.info(format!("Waiting for the ready command: {ready}"));
        let late = |_| Error::failed(format!("the ready command did not succeed within {} s", READY_TIMEOUT.as_secs()));
        let waiting = tokio::time::timeout(READY_TIMEOUT, launch::until_ready(&builder.envd, command(&ready)));
        waiting.await.map_err(late)?
    };
    futures::future::select(running.boxed(), waiting.boxed()).await.factor_first().0?;

    if start.is_none() {
        return Ok(None);
    } else if ready.strip_prefix("sleep ").is_none_or(|seconds| seconds.parse::<f64>().is_err()) {
        return Ok(Some(ready));
    }
    // A fixed wait, which every Dockerfile's CMD is given, would slow each sandbox down. Wait for what came of it.
    let opened = ports(builder).await?.into_iter().filter(|port| !ports_before.contains(port)).map(listens);
    let pause = ran_for.map(|time| format!("sleep {:.1}", time.as_secs_f64()));
    let checks: Vec<_> = opened.chain(pause).collect();
    Ok((!checks.is_empty()).then(|| checks.join(" && ")))
}

/// The port in what the SDKs' `wait_for_port` writes.
fn port_waited_for(ready: &str) -> Option<u16> {
    let port = |start, end| ready.strip_prefix(start)?.strip_suffix(end)?.parse().ok();
    port("[ -n \"$(ss -Htuln sport = :", ")\" ]").or_else(|| port("ss -tuln | grep :", ""))
}

fn listens(port: u16) -> String {
    format!("grep -qs ':{port:04X} 0*:0000 {LISTENING}' {SOCKET_TABLES}")
}

async fn ports(builder: &Builder<'_>) -> Result<BTreeSet<u16>> {
    let tables = builder.envd.run(&Command::script(&format!("cat {SOCKET_TABLES}"), &[])).await?.output;
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    Ok(tables.lines().filter_map(port).filter(|port| *port < FIRST_EPHEMERAL_PORT).collect())
}
