//! What the chart says about the fleet: each team's limits, and what a caller may choose.

use std::collections::BTreeMap;

use ipnet::IpNet;
use sandyard_crds::{Network, Quantity, Resources};
use sandyard_protocol::egress::name::HostPattern;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::usage::Usage;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// Of every team.
    #[serde(flatten)]
    pub limits: Limits,
    /// Limits that replace those, one by one.
    pub teams: BTreeMap<String, Limits>,
    pub allow: Allow,
    /// What a sandbox gets where its template is silent.
    pub default_resources: Resources,
    pub default_network: Network,
    /// What `egress: Internet` leaves closed.
    #[serde(deserialize_with = "ranges")]
    pub private_ranges: Vec<IpNet>,
    /// Whether a sandbox may have network rules that nothing enforces.
    pub accept_unenforced: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    pub max_sandboxes: Option<u64>,
    #[serde(deserialize_with = "amount")]
    pub max_cpu: Option<Quantity>,
    #[serde(deserialize_with = "amount")]
    pub max_memory: Option<Quantity>,
    pub max_snapshots: Option<usize>,
}

/// How far a caller may go beyond its template.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Allow {
    /// Patterns in which `*` stands for any text.
    pub images: Vec<String>,
    #[serde(deserialize_with = "amount")]
    pub cpu: Option<Quantity>,
    #[serde(deserialize_with = "amount")]
    pub memory: Option<Quantity>,
    pub internet: bool,
    pub hosts: Vec<HostPattern>,
    #[serde(deserialize_with = "ranges")]
    pub cidrs: Vec<IpNet>,
}

impl Settings {
    /// What a sandbox with these resources counts for.
    pub fn size_of(&self, resources: Option<&Resources>) -> Usage {
        let limit =
            |name: &str| resources.into_iter().chain([&self.default_resources]).find_map(|it| it.limits.get(name));
        Usage::of_one(limit("cpu"), limit("memory"))
    }

    pub fn limits_of(&self, team: &str) -> Limits {
        let (own, all) = (self.teams.get(team).cloned().unwrap_or_default(), self.limits.clone());
        Limits {
            max_sandboxes: own.max_sandboxes.or(all.max_sandboxes),
            max_cpu: own.max_cpu.or(all.max_cpu),
            max_memory: own.max_memory.or(all.max_memory),
            max_snapshots: own.max_snapshots.or(all.max_snapshots),
        }
    }
}

/// An empty one is unset.
fn amount<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Quantity>, D::Error> {
    match Option::<Quantity>::deserialize(deserializer)?.filter(|amount| !amount.0.is_empty()) {
        Some(amount) if amount.millis().is_none() => Err(D::Error::custom(format!("{amount} is not a quantity"))),
        amount => Ok(amount),
    }
}

fn ranges<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let range = |text: &String| text.parse().map_err(|_| D::Error::custom(format!("{text} is not a CIDR")));
    Vec::<String>::deserialize(deserializer)?.iter().map(range).collect()
}
