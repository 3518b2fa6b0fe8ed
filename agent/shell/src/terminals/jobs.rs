//! Distinguishes the processes of one command from those that earlier commands left running.

use std::collections::HashSet;
use std::path::PathBuf;

use sandyard_core::privileges;
use sandyard_core::process::{self, Moment, ProcessInfo, Signal};

/// What `shell` has started since `moment`, and the shell's own group. Older jobs are left out, with whatever they
/// have started since.
fn started_since(leader: u32, shell: u32, moment: &Moment) -> (Vec<ProcessInfo>, u32) {
    let (new, old): (Vec<_>, Vec<_>) = process::process_tree(leader).into_iter().partition(|it| moment.precedes(it));
    let shell_group = old.iter().find(|it| it.pid == shell).map_or(shell, |it| it.group);
    let old_groups: HashSet<u32> = old.iter().map(|it| it.group).filter(|group| *group != shell_group).collect();
    let mut spared: HashSet<u32> = old.iter().map(|it| it.pid).filter(|pid| ![leader, shell].contains(pid)).collect();
    let mut own = new;
    while let Some(index) = own.iter().position(|it| spared.contains(&it.parent) || old_groups.contains(&it.group)) {
        spared.insert(own.swap_remove(index).pid);
    }
    (own, shell_group)
}

/// The group that `shell` started last since `moment`, which is most likely the one in front.
pub fn newest_group(leader: u32, shell: u32, moment: &Moment) -> Option<u32> {
    let (own, _) = started_since(leader, shell, moment);
    own.iter().filter(|it| it.parent == shell).max_by_key(|it| (it.started, it.pid)).map(|it| it.group)
}

pub fn directory_of(pid: u32) -> Option<PathBuf> {
    privileges::as_owner_of(pid, || std::fs::read_link(format!("/proc/{pid}/cwd")).ok())
}

/// Kills what `shell` has started since `moment`.
pub fn kill_since(leader: u32, shell: u32, moment: &Moment) {
    let (doomed, shell_group) = started_since(leader, shell, moment);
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
    for member in process::process_tree(leader).iter().filter(|it| it.session == leader) {
        let is_in_front = member.pid == leader || Some(member.group) == foreground;
        process::signal(member.pid, if is_in_front { Signal::KILL } else { Signal::HUP });
    }
}
