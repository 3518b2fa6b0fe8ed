//! The hosts that the sandbox has lately reached or been refused, and the hint that tells its user of a refusal.

use std::collections::VecDeque;

use jiff::Timestamp;
use parking_lot::Mutex;
use sandyard_core::Context;
use sandyard_protocol::egress::tunnel::{Answer, Outcome};
use schemars::JsonSchema;
use serde::Serialize;

const MAX_HOSTS: usize = 200;
/// A web page may name dozens of blocked hosts, and the hint goes into a model's context.
const MAX_MESSAGES_IN_HINT: usize = 3;
const AND_MORE: &str = "GET /v1/network/hosts lists more.";

#[derive(Serialize, JsonSchema)]
pub struct RecentHosts {
    /// The latest come first.
    hosts: Vec<RecentHost>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct RecentHost {
    host: String,
    /// Null if the name was refused when it was looked up.
    port: Option<u16>,
    /// `allowed`, `blocked` by the rules or a limit, or `failed` although the rules allow it.
    #[schemars(with = "String")]
    outcome: Outcome,
    /// How many connections or lookups ended this way.
    count: u64,
    /// When the last of them did, in RFC 3339.
    #[schemars(with = "String")]
    last_seen: Timestamp,
    /// Why, and what would change it.
    message: Option<String>,
}

pub struct History {
    context: Context,
    hosts: Mutex<VecDeque<RecentHost>>,
    /// What the latest notice says.
    messages: Mutex<Vec<String>>,
}

impl History {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), hosts: Mutex::default(), messages: Mutex::default() }
    }

    pub fn record(&self, host: &str, port: Option<u16>, Answer { outcome, message }: Answer) {
        if let Some(message) = &message {
            self.add_notice(message.clone());
        }
        let mut hosts = self.hosts.lock();
        let earlier = hosts.iter().position(|it| (it.port, it.outcome) == (port, outcome) && it.host == host);
        let count = earlier.and_then(|index| hosts.remove(index)).map_or(0, |earlier| earlier.count) + 1;
        hosts.truncate(MAX_HOSTS - 1);
        hosts.push_front(RecentHost {
            host: host.to_owned(),
            port,
            outcome,
            count,
            last_seen: Timestamp::now(),
            message,
        });
    }

    pub fn recent(&self) -> RecentHosts {
        RecentHosts { hosts: self.hosts.lock().iter().cloned().collect() }
    }

    /// Adds to the hint of the next answer. All that is said of the network makes one notice, which crowds out no other.
    pub fn add_notice(&self, message: String) {
        let (mut messages, notices) = (self.messages.lock(), self.context.notices());
        if !notices.withdraw(&messages.join(" ")) {
            messages.clear();
        }
        if !messages.contains(&message) && messages.len() <= MAX_MESSAGES_IN_HINT {
            let is_full = messages.len() == MAX_MESSAGES_IN_HINT;
            messages.push(if is_full { AND_MORE.to_owned() } else { message });
        }
        notices.add(messages.join(" "));
    }
}
