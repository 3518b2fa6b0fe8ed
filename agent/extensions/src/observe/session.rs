//! A run of samples, kept in files, and the events that they show.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CgroupUsage;
use super::sample::Sample;

pub const SAMPLES: &str = "samples.jsonl";
pub const EARLIER_SAMPLES: &str = "samples.1.jsonl";
/// Past this the samples become the earlier ones, and those are dropped.
const MAX_FILE_BYTES: u64 = 2 << 20;
const MAX_EVENTS: usize = 100;
/// The share of the memory limit at which an event is raised. It is below that at which the memory guard kills.
const MEMORY_PRESSURE_PERCENT: f64 = 80.0;
const DISK_PRESSURE_PERCENT: f64 = 90.0;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ObserveMode {
    Off,
    /// Samples lightly, and writes a report when memory or a disk runs short.
    Guardrail,
    /// Samples closely, and writes a report at its end.
    #[default]
    Capture,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ObservedEvent {
    ts: String,
    /// `oom_kill`, `memory_pressure` or `disk_pressure`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    message: String,
    /// The readings at that moment.
    data: CgroupUsage,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ObserveSession {
    pub session_id: String,
    pub mode: ObserveMode,
    pub started_at: String,
    pub ends_at: Option<String>,
    pub interval_seconds: f64,
    /// Holds `samples.jsonl`.
    pub runtime_dir: PathBuf,
}

pub struct Session {
    pub info: ObserveSession,
    pub idempotency_key: Option<String>,
    /// Dropping it ends the sampling.
    pub running: Option<tokio_util::sync::DropGuard>,
    pub last: Option<Sample>,
    pub events: VecDeque<ObservedEvent>,
}

impl Session {
    /// Returns the kind of the first event that the sample raises.
    pub fn record(&mut self, sample: Sample) -> io::Result<Option<&'static str>> {
        let events = events_between(self.last.as_ref(), &sample);
        let raised = events.first().map(|event| event.kind);
        self.events.extend(events);
        self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS));
        let line = serde_json::to_string(self.last.insert(sample))? + "\n";

        let path = self.info.runtime_dir.join(SAMPLES);
        if path.metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
            fs::rename(&path, self.info.runtime_dir.join(EARLIER_SAMPLES))?;
        }
        fs::File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())?;
        Ok(raised)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.info.runtime_dir);
    }
}

fn events_between(before: Option<&Sample>, now: &Sample) -> Vec<ObservedEvent> {
    let event = |kind, message| ObservedEvent { ts: now.captured_at.clone(), kind, message, data: now.cgroup.clone() };
    let kills = before.and_then(|before| now.memory_kills.checked_sub(before.memory_kills));
    let kills = kills.filter(|kills| *kills > 0).map(|kills| event("oom_kill", format!("{kills} killed for memory")));
    let known = before.map(pressures).unwrap_or_default();
    let new = pressures(now).into_iter().filter(|pressure| !known.contains(pressure));
    kills
        .into_iter()
        .chain(new.map(|(kind, what, percent)| event(kind, format!("{what} is {percent}% full"))))
        .collect()
}

fn pressures(sample: &Sample) -> Vec<(&'static str, &str, f64)> {
    // The page cache fills any limit, and gives way without harm.
    let cgroup = &sample.cgroup;
    let held = cgroup.memory_anon_bytes.unwrap_or(0) + cgroup.memory_shmem_bytes.unwrap_or(0);
    let memory =
        cgroup.mem_max_bytes.filter(|limit| super::percent(held as f64, *limit as f64) >= MEMORY_PRESSURE_PERCENT);
    let disks = sample.disk.iter().filter(|disk| disk.usage_pct >= DISK_PRESSURE_PERCENT);
    let disks = disks.map(|disk| ("disk_pressure", disk.path.as_str(), DISK_PRESSURE_PERCENT));
    memory.map(|_| ("memory_pressure", "memory", MEMORY_PRESSURE_PERCENT)).into_iter().chain(disks).collect()
}
