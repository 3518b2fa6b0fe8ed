//! A team's quota. It holds across replicas without a lock: a write that fits is made, and rolled back if the order in
//! which the API server reports writes shows that another used up the quota first.

use super::{Team, member};
use crate::fleet::settings::Limits;
use crate::fleet::usage::{self, Usage};
use crate::record::Record;
use crate::refusal::{Cause, Refusal};

impl Team {
    pub fn limits(&self) -> Limits {
        let limits = self.fleet.settings.limits_of(&self.name);
        Limits { max_sandboxes: limits.max_sandboxes.or(Some(self.gateway.options.fleet_max_sandboxes)), ..limits }
    }

    /// All of the team's sandboxes, since any of them can be woken or resumed at any time.
    pub fn usage(&self) -> Usage {
        self.gateway.index.meter(&self.name).held
    }

    /// Whether the team could have this much more.
    pub(super) fn check_quota(&self, more: Usage) -> Result<(), Refusal> {
        self.check_total(self.usage() + more, more)
    }

    /// Whether a new sandbox fitted the quota at its position in the order of writes. Every replica gives the same
    /// answer.
    pub(super) fn check_quota_order(&self, sandbox: &Record) -> Result<(), Refusal> {
        self.check_total(member(sandbox).place, member(sandbox).size)
    }

    /// Only what `added` raises is checked, so a team that is over a limit can still use less.
    pub(super) fn check_total(&self, total: Usage, added: Usage) -> Result<(), Refusal> {
        let Limits { max_sandboxes, max_cpu, max_memory, .. } = self.limits();
        let full = |message: String| Refusal::new(Cause::FleetFull, message);
        if let Some(most) = max_sandboxes.filter(|most| added.sandboxes > 0 && total.sandboxes > *most) {
            let state = if added.sandboxes == 1 { "is at" } else { "would go over" };
            return Err(full(format!("this fleet key {state} its limit of {most} sandboxes"))
                .hint("delete one that is no longer needed"));
        }
        let cpu = max_cpu.filter(|most| added.millicores > 0 && total.millicores > usage::millicores(most));
        let memory = max_memory.filter(|most| added.bytes > 0 && total.bytes > usage::bytes(most));
        let exceeded = cpu.map(|most| format!("{most} CPUs")).or_else(|| Some(format!("{} of memory", memory?)));
        exceeded.map_or(Ok(()), |limit| {
            Err(full(format!("this fleet key would go over its limit of {limit}"))
                .hint("ask for less in resources, or delete a sandbox; those that sleep or are suspended count too"))
        })
    }
}
