//! The TCP ports on which the user's programs listen.

use std::collections::{BTreeMap, HashMap};

use procfs::net::{self, TcpState};
use procfs::process::{self, FDTarget, Process};
use sandyard_core::privileges;

/// From here up are the ports that Linux picks for a program that asks for any.
const FIRST_EPHEMERAL_PORT: u16 = 32768;
/// Words in the command lines of kernels and editors, which take such ports for their own use.
const TOOLS: [&str; 4] = ["ipykernel", "bash_kernel", "IRkernel", "code-server"];

/// Each port with the name of its program, which is unknown for one that the agent may not look into.
pub fn listening() -> BTreeMap<u16, Option<String>> {
    let sockets = [net::tcp(), net::tcp6()].into_iter().flatten().flatten();
    let mut unclaimed: HashMap<u64, u16> = sockets
        .filter(|socket| socket.state == TcpState::Listen)
        .map(|socket| (socket.inode, socket.local_address.port()))
        .collect();
    let mut ports = BTreeMap::new();
    for process in process::all_processes().into_iter().flatten().flatten() {
        let files = || Vec::from_iter(process.fd().into_iter().flatten().flatten());
        for file in privileges::as_owner_of(process.pid.cast_unsigned(), files) {
            if let FDTarget::Socket(inode) = file.target
                && let Some(port) = unclaimed.remove(&inode)
                && !is_internal(&process, port)
            {
                ports.insert(port, program(&process));
            }
        }
    }
    for port in unclaimed.into_values() {
        ports.entry(port).or_default();
    }
    ports
}

fn program(process: &Process) -> Option<String> {
    let command = process.cmdline().ok()?;
    Some(command.first()?.split(' ').next()?.rsplit('/').next()?.to_owned())
}

fn is_internal(process: &Process, port: u16) -> bool {
    let command = process.cmdline().unwrap_or_default().join(" ");
    u32::try_from(process.pid) == Ok(std::process::id())
        || command.contains("--remote-debugging-port")
        || (port >= FIRST_EPHEMERAL_PORT && TOOLS.iter().any(|tool| command.contains(tool)))
}
