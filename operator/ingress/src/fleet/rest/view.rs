//! A sandbox as the REST API shows it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sandyard_crds::Phase;
use sandyard_protocol::ticket::{self, LINK_LIFETIME, NEVER, Scope, Ticket};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::Instant;

use super::SIGN_IN;
use super::caller::Caller;
use crate::address::SandboxPath;
use crate::auth::Checker;
use crate::fleet::team::member;
use crate::hold::NEW_KEY_TIMEOUT;
use crate::record::Record;
use crate::refusal::Refusal;

#[derive(Serialize, JsonSchema)]
pub struct Sandbox {
    sandbox_id: String,
    /// A base URL that needs no headers and lasts as long as the sandbox and the fleet key. Keep it secret.
    sandbox_url: Option<String>,
    /// The sandbox's own page, for a browser. It lasts 12 hours.
    open_url: Option<String>,
    status: Phase,
    /// Of the `Ready` condition. `Idle` means that the next request wakes it.
    reason: &'static str,
    message: String,
    /// Whether it has been told to suspend or pause, so that no request wakes it.
    suspended: bool,
    /// The Sandbox resource's.
    name: String,
    namespace: String,
    /// An id that no later sandbox of the same name has. `container_list` shows it as `id`.
    unique_id: String,
    thread_id: Option<String>,
    user_id: Option<String>,
    metadata: BTreeMap<String, String>,
    /// Whether its whole file system is being saved, and so outlasts its pod.
    keeps_files: bool,
    /// Why `keeps_files` is false, if that is known.
    files_message: Option<String>,
    /// Whether its home folder is on a volume, which outlasts its pod even if `keeps_files` is false.
    has_workspace: bool,
    /// Why the template's `startCommand` failed.
    start_command_failure: Option<String>,
    template: Option<String>,
    image: Option<String>,
    /// The snapshot that its files started from, which may have been deleted since.
    snapshot: Option<String>,
    limits: Limits,
    created_at: String,
    /// It can lag by five minutes.
    last_activity: Option<String>,
    /// When it will be deleted, by its `ttl` or because it is idle.
    expires_at: Option<String>,
    /// When its `ttl` ends.
    ttl_ends_at: Option<String>,
    /// It is deleted once it has been unused for this long.
    delete_after_idle_seconds: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Limits {
    cpu: Option<String>,
    memory: Option<String>,
}

impl Caller {
    pub async fn show(&self, sandbox: Arc<Record>) -> Result<Sandbox, Refusal> {
        self.audit(&sandbox);
        Ok(self.show_all(vec![sandbox]).await?.remove(0))
    }

    pub async fn show_all(&self, sandboxes: Vec<Arc<Record>>) -> Result<Vec<Sandbox>, Refusal> {
        let links_end = self.query.number(SIGN_IN.name)?.unwrap_or(NEVER).min(ticket::now() + LINK_LIFETIME.as_secs());
        let (keyring, deadline) = (&self.team.gateway.keyring, Instant::now() + NEW_KEY_TIMEOUT);
        let mut views = Vec::new();
        for mut sandbox in sandboxes {
            // Just after a team's key has changed, the sandbox is given time to take URLs that will last.
            if !keyring.has_current_tickets(&sandbox) {
                let timeout = deadline.saturating_duration_since(Instant::now());
                let current = self.team.wait(&sandbox, timeout, |now| keyring.has_current_tickets(now)).await;
                sandbox = current.unwrap_or(sandbox);
            }
            views.push(self.view(&sandbox, links_end));
        }
        Ok(views)
    }

    fn view(&self, sandbox: &Record, links_end: u64) -> Sandbox {
        let (gateway, origin, member) = (self.team.gateway, self.origin(), member(sandbox));
        let keyring = &gateway.keyring;
        let secret = Checker::new(keyring, sandbox).ticket_secret().filter(|_| keyring.has_current_tickets(sandbox));
        let ttl_ends_at =
            member.ttl_seconds.and_then(|ttl| member.created_at.checked_add(Duration::from_secs(ttl)).ok());
        let sign = |ticket: Ticket| secret.as_ref().map(|secret| ticket.sign(secret));
        let (namespace, name) = sandbox.namespace_and_name();
        let text = |text: &Option<Box<str>>| text.as_deref().map(str::to_owned);
        Sandbox {
            sandbox_id: member.session.to_string(),
            sandbox_url: sign(Ticket { scope: Scope::All, expires_at: NEVER })
                .map(|ticket| origin.url(&format!("{}{}/t/{ticket}", SandboxPath::ROOT, sandbox.key))),
            open_url: sign(Ticket { scope: Scope::All, expires_at: links_end })
                .map(|ticket| format!("{}/?ticket={ticket}", gateway.site.host_url(origin, &sandbox.label))),
            status: sandbox.phase,
            reason: sandbox.reason.as_str(),
            message: sandbox.message.to_string(),
            suspended: sandbox.suspended,
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            unique_id: sandbox.label.to_string(),
            thread_id: text(&member.thread_id),
            user_id: text(&member.user_id),
            metadata: member.metadata.clone(),
            keeps_files: member.keeps_files,
            files_message: Some(member.files_message.to_string()).filter(|message| !message.is_empty()),
            has_workspace: member.has_workspace,
            start_command_failure: text(&member.start_command_failure),
            template: text(&member.template),
            image: text(&member.image),
            snapshot: text(&member.snapshot),
            limits: Limits { cpu: text(&member.cpu), memory: text(&member.memory) },
            created_at: member.created_at.to_string(),
            last_activity: member.last_activity.map(|time| time.to_string()),
            expires_at: member.expires_at.map(|time| time.to_string()),
            ttl_ends_at: ttl_ends_at.map(|time| time.to_string()),
            delete_after_idle_seconds: member.delete_after_idle_seconds,
        }
    }
}
