//! The user's processes at one instant, sorted into jobs, and the way to end some of them.
//!
//! A job is what a person would call one thing: a command with all that it started, a kernel, the browser. In a
//! terminal it is the latest command, and whatever earlier commands left running are jobs of their own.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use sandyard_core::jobs::JobInfo;
use sandyard_core::process::{self, ProcessInfo, Signal};
use sandyard_core::{Context, JobKind};

pub struct Member {
    pub process: ProcessInfo,
    /// The id of its job's first process, or of a process group.
    pub job: u32,
    /// `None` if the agent does not track that job, as with what a finished command left running.
    pub kind: Option<JobKind>,
}

impl Member {
    /// Whether it is a shell, a kernel or a helper itself, which should outlive what it started.
    pub fn is_host(&self) -> bool {
        self.process.pid == self.job && self.kind.is_some_and(|kind| kind != JobKind::Command)
    }
}

pub struct ProcessTable {
    pub members: Vec<Member>,
    /// The agent's own process group, which must never be signalled.
    own_group: u32,
}

impl ProcessTable {
    pub fn take(context: &Context) -> Self {
        Self::of(context, process::all_processes().collect())
    }

    pub fn of(context: &Context, processes: Vec<ProcessInfo>) -> Self {
        let (server, init) = (std::process::id(), std::os::unix::process::parent_id());
        let jobs = context.jobs().list();
        let own = processes.iter().find(|it| it.pid == server);
        let (own_group, own_terminal) = own.map_or((0, 0), |it| (it.group, it.terminal));
        let mut children = HashMap::<u32, Vec<ProcessInfo>>::new();
        for process in processes.into_iter().filter(|it| ![server, init].contains(&it.pid)) {
            children.entry(process.parent).or_default().push(process);
        }
        // In a container, what `kubectl exec` starts has no parent.
        let parents = if init == 1 { &[server, init, 0][..] } else { &[server, init] };
        let mut members = Vec::new();
        for process in parents.iter().filter_map(|parent| children.remove(parent)).flatten() {
            let listed = [process.pid, process.group, process.session].into_iter().find(|id| jobs.contains_key(id));
            let (job, kind) = (listed.unwrap_or(process.group), listed.map(|id| jobs[&id].kind));
            members.push(Member { process, job, kind });
        }
        let mut next = 0;
        while let Some(&Member { process: ProcessInfo { pid, .. }, job, kind }) = members.get(next) {
            members.extend(children.remove(&pid).into_iter().flatten().map(|process| Member { process, job, kind }));
            next += 1;
        }
        split_terminals(&mut members, &jobs, own_terminal);
        Self { members, own_group }
    }

    /// The jobs that weigh most, as many as it takes for their weights to reach `enough`. In each, the heaviest
    /// process comes first.
    pub fn heaviest_jobs(&self, weight: impl Fn(&Member) -> u64, enough: u64) -> Vec<Vec<&Member>> {
        let mut jobs = HashMap::<u32, (u64, Vec<&Member>)>::new();
        for member in &self.members {
            let (total, members) = jobs.entry(member.job).or_default();
            *total += weight(member);
            members.push(member);
        }
        let mut jobs = Vec::from_iter(jobs.into_values().filter(|(total, _)| *total > 0));
        jobs.sort_by_key(|(total, _)| Reverse(*total));
        let (mut chosen, mut reached) = (Vec::new(), 0);
        for (total, mut members) in jobs {
            members.sort_by_cached_key(|member| Reverse(weight(member)));
            chosen.push(members);
            reached += total;
            if reached >= enough {
                break;
            }
        }
        chosen
    }

    /// Kills `victims`, which belong to one job, and tells the caller. `explain` is given a clause that says what was
    /// killed.
    pub fn kill(&self, context: &Context, victims: &[&Member], explain: impl Fn(&str) -> String) {
        if let Some(order) = self.order(victims, explain) {
            order.execute(context);
        }
    }

    /// Prepares [`Self::kill`] in advance, for when there is no time to scan. `None` with no victims.
    pub fn order(&self, victims: &[&Member], explain: impl Fn(&str) -> String) -> Option<KillPlan> {
        let first = victims.first()?;
        let name = first.process.name.escape_debug();
        let cause = match victims.len() {
            1 => explain(&format!("`{name}` was killed")),
            _ => explain(&format!("`{name}` and the processes that ran with it were killed")),
        };
        Some(KillPlan { job: first.job, cause, targets: self.targets(victims) })
    }

    pub fn signal(&self, victims: &[&Member], signal: Signal) {
        self.targets(victims).signal(signal);
    }

    fn targets(&self, victims: &[&Member]) -> Targets {
        let pids = Vec::from_iter(victims.iter().map(|it| it.process.pid));
        let doomed: HashSet<u32> = pids.iter().copied().collect();
        let spared = self.members.iter().filter(|it| !doomed.contains(&it.process.pid));
        let mut seen: HashSet<u32> = spared.map(|it| it.process.group).chain([self.own_group]).collect();
        Targets {
            groups: victims.iter().map(|it| it.process.group).filter(|group| seen.insert(*group)).collect(),
            pids,
        }
    }
}

struct Targets {
    /// The process groups that hold only victims. Signalling them includes children that are newer than the table.
    groups: Vec<u32>,
    pids: Vec<u32>,
}

impl Targets {
    fn signal(&self, signal: Signal) {
        for group in &self.groups {
            process::signal_group(*group, signal);
        }
        for pid in &self.pids {
            process::signal(*pid, signal);
        }
    }
}

pub struct KillPlan {
    job: u32,
    cause: String,
    targets: Targets,
}

impl KillPlan {
    pub fn job(&self) -> u32 {
        self.job
    }

    pub fn first_pid(&self) -> u32 {
        self.targets.pids[0]
    }

    pub fn execute(&self, context: &Context) {
        context.notices().add(&self.cause);
        context.jobs().set_cause(self.job, &self.cause);
        self.targets.signal(Signal::KILL);
        let (pid, processes) = (self.first_pid(), self.targets.pids.len());
        tracing::warn!(pid, processes, cause = self.cause, "a guard killed processes");
    }
}

/// `job` without its shell, kernel or helper.
pub fn without_host<'a>(job: &[&'a Member]) -> Vec<&'a Member> {
    job.iter().copied().filter(|it| !it.is_host()).collect()
}

/// Makes a job of each process group in a terminal, unless our terminal's latest command started it. Helpers such as
/// VS Code have terminals too, and what runs there is the user's and not the helper's.
fn split_terminals(members: &mut [Member], jobs: &HashMap<u32, JobInfo>, own_terminal: i32) {
    let is_apart = |member: &Member| match jobs.get(&member.job) {
        Some(JobInfo { kind: JobKind::Terminal, began }) => {
            !began.as_ref().is_some_and(|it| it.precedes(&member.process))
        }
        Some(JobInfo { kind: JobKind::Helper, .. }) | None => ![0, own_terminal].contains(&member.process.terminal),
        Some(_) => false,
    };
    let apart = members.iter().filter(|it| it.process.group != it.job && is_apart(it));
    let groups: HashSet<u32> = apart.map(|it| it.process.group).collect();
    for member in members.iter_mut().filter(|it| groups.contains(&it.process.group)) {
        (member.job, member.kind) = (member.process.group, None);
    }
}
