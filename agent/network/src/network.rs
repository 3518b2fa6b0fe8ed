//! What the binding grants, and the parts that act on it.

use std::sync::Arc;

use parking_lot::RwLock;
use sandyard_core::Context;
use sandyard_protocol::binding::Binding;
use sandyard_protocol::egress::{EgressAccess, OtherNames};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::history::History;
use crate::listeners::{Listeners, Unreachable};
use crate::resolver::Resolver;
use crate::trust::Trust;
use crate::{dns, tunnel};

const MAX_TUNNELS: usize = 2048;
/// Further refused lookups are left out of the gateway's log.
const MAX_REPORTS_IN_PROGRESS: usize = 8;

/// The part of a binding that concerns the network.
#[derive(Default, PartialEq)]
pub struct Grant {
    pub namespace: String,
    pub sandbox: String,
    pub access: EgressAccess,
}

impl Grant {
    /// The ports on which `host` is allowed.
    pub fn ports(&self, host: &str) -> Vec<u16> {
        let rules = self.access.hosts.iter().filter(|rule| rule.pattern.matches(host));
        let mut ports: Vec<_> = rules.flat_map(|rule| rule.ports.iter().copied()).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    pub fn allows(&self, host: &str) -> bool {
        self.access.hosts.iter().any(|rule| rule.pattern.matches(host))
    }

    pub fn names_exactly(&self, host: &str) -> bool {
        self.access.hosts.iter().any(|rule| rule.pattern.as_str() == host)
    }
}

pub struct Network {
    grant: RwLock<Arc<Grant>>,
    pub resolver: Resolver,
    pub listeners: Listeners,
    pub history: History,
    pub trust: Trust,
    pub tunnels: Semaphore,
    pub reports: Semaphore,
}

impl Network {
    pub fn new(context: &Context) -> Self {
        Self {
            grant: RwLock::default(),
            resolver: Resolver::read(),
            listeners: Listeners::default(),
            history: History::new(context),
            trust: Trust::new(context),
            tunnels: Semaphore::new(MAX_TUNNELS),
            reports: Semaphore::new(MAX_REPORTS_IN_PROGRESS),
        }
    }

    pub fn grant(&self) -> Arc<Grant> {
        self.grant.read().clone()
    }

    /// `name_server` says whether the agent answers DNS, and if not, why.
    pub fn apply(self: &Arc<Self>, binding: &Binding, name_server: &Result<(), String>) -> Result<(), String> {
        let access = binding.egress.clone().unwrap_or_default();
        let grant = Arc::new(Grant { namespace: binding.namespace.clone(), sandbox: binding.name.clone(), access });
        let earlier = std::mem::replace(&mut *self.grant.write(), grant.clone());
        if earlier != grant {
            self.resolver.forget_reachability();
            self.listeners.update(|host| grant.ports(host), &self.acceptor());
        }
        let is_running = !earlier.sandbox.is_empty();
        if let Some(notice) = self.trust.set(&grant.access.authorities).filter(|_| is_running) {
            self.history.add_notice(notice);
        }
        if grant.access.hosts.is_empty() {
            return Ok(());
        }
        name_server.as_ref().map_err(|cause| format!("network.allow cannot name hosts, as {cause}"))?;
        if grant.access.other_names != OtherNames::Refuse && self.resolver.hide_other_servers() {
            dns::start_tcp(self);
        }
        Ok(())
    }

    /// Starts to take connections for an allowed host, and returns its address.
    pub fn open(self: &Arc<Self>, grant: &Grant, host: &str) -> Option<std::net::Ipv4Addr> {
        self.trust.refresh();
        let (address, problems) = self.listeners.open(host, &grant.ports(host), &self.acceptor());
        for Unreachable { port, error } in problems {
            self.history.add_notice(match error.kind() {
                std::io::ErrorKind::AddrInUse => format!(
                    "{host}:{port} cannot be reached, as a server in the sandbox listens on port {port} of every address \
                     and would get the connection. Bind that server to 127.0.0.1 or to another port."
                ),
                _ => format!("{host}:{port} cannot be reached, as the agent cannot listen on that port: {error}."),
            });
        }
        address
    }

    /// Two failures happen inside the kernel, where the agent cannot see them, so it looks for them in a command's output.
    pub fn explain(&self, output: &str) {
        let hosts = self.listeners.hosts();
        if hosts.is_empty() {
            return;
        }
        self.trust.refresh();
        let output = output.to_ascii_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
        if mentions(&["address already in use", "address in use"]) {
            // Few servers want 443, and nearly every client does.
            let freed = self.listeners.release(|port| port != 443 || output.contains("443"));
            if !freed.is_empty() {
                self.history.add_notice(format!(
                    "The agent was listening on port {} for allowed hosts, and has stopped. If your server needs such a \
                     port, start it again. Bound to 127.0.0.1, it can share the port with those hosts.",
                    list(&freed)
                ));
            }
        }
        if mentions(&["connection refused", "connection_refused", "econnrefused", "t connect to server"]) {
            let named = |(host, address): &&(String, _)| mentions(&[host, &format!("{address}:")]);
            let grant = self.grant();
            for (host, _) in hosts.iter().filter(named).filter(|_| grant.access.other_names != OtherNames::Resolve) {
                self.history.add_notice(format!(
                    "The sandbox's network rules allow {host} only on port {}. For another, its owner can add \
                     {{host: {host}, ports: [PORT]}} to network.allow.",
                    list(&grant.ports(host))
                ));
            }
        }
    }

    fn acceptor(self: &Arc<Self>) -> impl Fn(TcpStream, String, u16) + Clone + Send + 'static {
        let network = self.clone();
        move |stream, host, port| drop(tokio::spawn(tunnel::carry(network.clone(), stream, host, port)))
    }
}

fn list(ports: &[u16]) -> String {
    ports.iter().map(u16::to_string).collect::<Vec<_>>().join(", ")
}
