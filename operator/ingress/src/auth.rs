//! Authenticates and authorizes a request to a sandbox. It needs only the index and the keyring, so an unauthenticated
//! request never reaches a pod.

use std::sync::Arc;

use http::request::Parts;
use sandyard_protocol::cookie;
use sandyard_protocol::credentials::{self, Credential, Source};
use sandyard_protocol::secrets::{RootSecret, TicketSecret};
use sandyard_protocol::ticket::{self, Ticket, TicketError};

use crate::keyring::Keyring;
use crate::record::Record;

/// How generated keys start.
const KEY_PREFIX: &str = "sy_";

/// What a caller has proved.
#[derive(Clone, Debug)]
pub enum Proof {
    Key,
    /// The key of the team whose sandbox this is.
    FleetKey(Arc<str>),
    Ticket(Ticket),
}

pub struct Grant {
    pub proof: Proof,
    pub source: Source,
}

impl Grant {
    /// For the audit log.
    pub fn kind(&self) -> &'static str {
        match (&self.proof, self.source) {
            (Proof::Key, _) => "key",
            (Proof::FleetKey(_), _) => "fleet-key",
            (Proof::Ticket(_), Source::Cookie) => "cookie",
            (Proof::Ticket(_), _) => "ticket",
        }
    }
}

/// Why a request may not enter, in rising order of how much that tells the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Denial {
    #[error("this needs the sandbox's API key, or a ticket")]
    Missing,
    #[error("{}", TicketError::Invalid)]
    WrongTicket,
    #[error("the API key is not this sandbox's")]
    WrongKey,
    #[error("{}", TicketError::Expired)]
    Expired,
    #[error("the ticket ended when its holder signed out")]
    SignedOut,
    #[error("the ticket's scope does not cover this address")]
    OutOfScope,
}

/// Checks credentials for one version of one sandbox.
pub struct Checker<'a> {
    keyring: &'a Keyring,
    root: Arc<RootSecret>,
    sandbox: &'a Record,
}

/// What a request asks for, and what its address says of the caller.
pub struct AuthRequest<'a> {
    /// Below the sandbox's base URL.
    pub path: &'a str,
    pub path_ticket: Option<&'a str>,
    /// The port that a host name or header picks.
    pub port: Option<u16>,
    /// Set on the sandbox's own hosts, the only place where a cookie counts.
    pub own_host: Option<&'a str>,
}

impl<'a> Checker<'a> {
    pub fn new(keyring: &'a Keyring, sandbox: &'a Record) -> Self {
        Self { keyring, root: keyring.root(), sandbox }
    }

    pub fn ticket_secret(&self) -> Option<TicketSecret> {
        let Record { uid, digest, salt, .. } = self.sandbox;
        Some(self.root.ticket_secret(uid, digest.as_ref()?).salted(salt.as_deref()))
    }

    pub fn admit(&self, request: &Parts, wanted: &AuthRequest<'_>) -> Result<Grant, Denial> {
        let mut denial = Denial::Missing;
        for Credential { source, value } in
            credentials::candidates(&request.headers, request.uri.query(), wanted.path_ticket)
        {
            let may_use_cookie = |host| cookie::may_use(&request.method, &request.headers, host);
            if source == Source::Cookie && !wanted.own_host.is_some_and(may_use_cookie) {
                continue;
            }
            if let Some(proof) = source.may_be_key().then(|| self.key(&value)).flatten() {
                return Ok(Grant { proof, source });
            }
            denial = denial.max(match source.may_be_ticket().then(|| self.ticket(&value)) {
                Some(Ok(ticket)) if ticket.scope.allows(wanted.path, wanted.port) => {
                    return Ok(Grant { proof: Proof::Ticket(ticket), source });
                }
                Some(Ok(_)) => Denial::OutOfScope,
                Some(Err(denial)) if denial != Denial::WrongTicket || !source.may_be_key() => denial,
                _ => Denial::WrongKey,
            });
        }
        Err(denial)
    }

    fn key(&self, key: &str) -> Option<Proof> {
        let Record { uid, digest, .. } = self.sandbox;
        if digest.as_ref().is_some_and(|digest| self.root.key_matches(uid, key.as_bytes(), digest)) {
            return Some(Proof::Key);
        }
        let owner = self.sandbox.team()?;
        self.keyring.team_of(key).filter(|team| **team == *owner).map(Proof::FleetKey)
    }

    pub fn ticket(&self, text: &str) -> Result<Ticket, Denial> {
        match self.verify(text) {
            Ok(ticket) if self.sandbox.is_signed_out(&ticket) => Err(Denial::SignedOut),
            Ok(ticket) if self.keyring.has_current_tickets(self.sandbox) => Ok(ticket),
            Err(TicketError::Expired) => Err(Denial::Expired),
            _ => Err(Denial::WrongTicket),
        }
    }

    fn verify(&self, text: &str) -> Result<Ticket, TicketError> {
        Ticket::verify(text, &self.ticket_secret().ok_or(TicketError::Invalid)?, ticket::now())
    }

    /// Whether a value is, or looks like, a credential of Sandyard's, rather than a previewed app's own.
    pub fn recognises(&self, value: &str) -> bool {
        value.starts_with(KEY_PREFIX)
            || self.key(value).is_some()
            || self.verify(value) != Err(TicketError::Invalid)
            || self.keyring.team_of(value).is_some()
    }
}
