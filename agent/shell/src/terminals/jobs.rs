//! Tells the processes of one command from those that earlier commands left running.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use sandyard_core::process::{self, Process, Signal};

/// An instant, in the terms that order processes.
#[derive(Clone, Copy)]
pub struct Moment {
    tick: u64,
    /// Orders the processes that started within one tick.
    newest_pid: u32,
}

impl Moment {
    pub fn now() -> Self {
        static UPTIME: KeptOpen = KeptOpen::new("/proc/uptime");
        static LOAD: KeptOpen = KeptOpen::new("/proc/loadavg");
        let [uptime, load] = [&UPTIME, &LOAD].map(|file| file.line().unwrap_or_default());
        Self {
            // Seconds with two decimals, and a tick is a hundredth of a second.
            tick: uptime.split(' ').next().and_then(|it| it.replace('.', "").parse().ok()).unwrap_or(u64::MAX),
            newest_pid: load.split_whitespace().last().and_then(|pid| pid.parse().ok()).unwrap_or(0),
        }
    }

    fn precedes(self, process: &Process) -> bool {
        (self.tick, self.newest_pid) < (process.started, process.pid)
    }
}

/// A file of one line that every command reads. If it cannot be opened, the next read tries again.
struct KeptOpen {
    path: &'static str,
    file: OnceLock<File>,
}

impl KeptOpen {
    const fn new(path: &'static str) -> Self {
        Self { path, file: OnceLock::new() }
    }

    fn line(&self) -> Option<String> {
        if self.file.get().is_none() {
            let _ = self.file.set(File::open(self.path).ok()?);
        }
        let mut line = [0; 128];
        let length = self.file.get()?.read_at(&mut line, 0).ok()?;
        Some(String::from_utf8_lossy(&line[..length]).into_owned())
    }
}

/// Kills what `shell` has started since `moment`. Older jobs are spared, with whatever they have started since.
pub fn kill_since(leader: u32, shell: u32, moment: Moment) {
    let (new, old): (Vec<_>, Vec<_>) = process::family(leader).into_iter().partition(|it| moment.precedes(it));
    let shell_group = old.iter().find(|it| it.pid == shell).map_or(shell, |it| it.group);
    let old_groups: HashSet<u32> = old.iter().map(|it| it.group).filter(|group| *group != shell_group).collect();
    let mut spared: HashSet<u32> = old.iter().map(|it| it.pid).filter(|pid| ![leader, shell].contains(pid)).collect();
    let mut doomed = new;
    while let Some(index) = doomed.iter().position(|it| spared.contains(&it.parent) || old_groups.contains(&it.group)) {
        spared.insert(doomed.swap_remove(index).pid);
    }
    for victim in doomed {
        // Its group too, which takes any child that it has forked since the list was made.
        if victim.group != shell_group {
            process::signal_group(victim.group, Signal::KILL);
        }
        process::signal(victim.pid, Signal::KILL);
    }
}

/// What closing a terminal's window does, except that the shell and the program in front get no choice.
pub fn hang_up(leader: u32, foreground: Option<u32>) {
    for member in process::family(leader).iter().filter(|it| it.session == leader) {
        let is_in_front = member.pid == leader || Some(member.group) == foreground;
        process::signal(member.pid, if is_in_front { Signal::KILL } else { Signal::HUP });
    }
}
