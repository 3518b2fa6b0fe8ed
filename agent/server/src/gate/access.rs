//! Which credentials are valid, and what each gives access to.

use std::sync::OnceLock;

use anyhow::Context;
use axum::extract::Request;
use base64::Engine;
use http::{HeaderMap, Method, Uri};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::RwLock;
use sandyard_core::TicketIssuer;
use sandyard_protocol::binding::Binding;
use sandyard_protocol::credentials::{self, Credential, Source};
use sandyard_protocol::secrets::{self, TicketSecret};
use sandyard_protocol::ticket::{self, NEVER, Scope, Ticket, TicketError};
use sandyard_protocol::{cookie, headers, paths};
use serde::Deserialize;

use crate::endpoint::Address;

pub struct Access {
    mode: Mode,
    /// `None` in a pod until it is bound.
    secret: RwLock<Option<TicketSecret>>,
}

enum Mode {
    Open,
    Standalone { key: Option<String>, jwt_key: Option<DecodingKey> },
    Pod { sandbox: OnceLock<String> },
}

/// A credential that opens what was asked for.
pub struct Grant {
    pub held: Ticket,
    pub source: Source,
    /// `key`, `jwt` or `ticket`.
    pub kind: &'static str,
    pub secret: TicketSecret,
}

impl Grant {
    pub fn issuer(self) -> TicketIssuer {
        TicketIssuer::new(self.secret, self.held)
    }
}

/// In rising order of how much it tells the caller.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Missing,
    Wrong,
    Expired,
    OutOfScope,
}

/// The parts of a request that decide its access.
pub struct AccessRequest<'a> {
    method: &'a Method,
    fields: &'a HeaderMap,
    path: &'a str,
    queries: [Option<&'a str>; 2],
    path_ticket: Option<&'a str>,
    preview_port: Option<u16>,
    host: &'a str,
}

impl<'a> AccessRequest<'a> {
    /// `original` is the address that a proxy asks about, in place of the request's own.
    pub fn new(request: &'a Request, original: Option<&'a Uri>, address: &'a Address, host: &'a str) -> Self {
        let (ticket, path) =
            original.map_or((None, request.uri().path()), |uri| credentials::split_ticket_prefix(uri.path()));
        Self {
            method: request.method(),
            fields: request.headers(),
            path,
            queries: [request.uri().query(), original.and_then(Uri::query)],
            path_ticket: ticket.or(address.path_ticket.as_deref()),
            preview_port: address.preview_port,
            host,
        }
    }

    pub fn is_public(&self) -> bool {
        paths::is_public(self.method, self.path, self.preview_port)
    }

    fn credentials(&self) -> impl Iterator<Item = Credential<'a>> {
        let [own, original] = self.queries;
        let more = original.map(|query| credentials::candidates(self.fields, Some(query), None));
        credentials::candidates(self.fields, own, self.path_ticket)
            .chain(more.into_iter().flatten())
            .filter(|found| found.source != Source::Cookie || cookie::may_use(self.method, self.fields, self.host))
    }
}

impl Access {
    pub fn open() -> Self {
        Self { mode: Mode::Open, secret: RwLock::default() }
    }

    /// Refuses everything until [`Self::bind`].
    pub fn locked() -> Self {
        Self { mode: Mode::Pod { sandbox: OnceLock::new() }, secret: RwLock::default() }
    }

    /// `jwt_key` is an RSA public key in PEM, or that in base64.
    pub fn standalone(key: Option<String>, jwt_key: Option<&str>) -> anyhow::Result<Self> {
        let jwt_key =
            jwt_key.map(read_jwt_key).transpose().context("JWT_PUBLIC_KEY is not an RSA public key in PEM")?;
        let secret = key.as_ref().map_or_else(TicketSecret::random, |key| TicketSecret::from_key(key.as_bytes()));
        Ok(Self { mode: Mode::Standalone { key, jwt_key }, secret: RwLock::new(Some(secret)) })
    }

    pub fn bind(&self, binding: &Binding) {
        if let Mode::Pod { sandbox } = &self.mode {
            sandbox.get_or_init(|| format!("{}/{}", binding.namespace, binding.name));
            *self.secret.write() = Some(binding.ticket_secret.clone());
        }
    }

    pub fn is_standalone(&self) -> bool {
        !matches!(self.mode, Mode::Pod { .. })
    }

    /// `namespace/name`, once bound.
    pub fn sandbox(&self) -> Option<&str> {
        match &self.mode {
            Mode::Pod { sandbox } => sandbox.get().map(String::as_str),
            _ => None,
        }
    }

    pub fn secret(&self) -> Option<TicketSecret> {
        self.secret.read().clone()
    }

    /// The valid ticket in the header that the operator uses, whatever its scope.
    pub fn header_ticket(&self, fields: &HeaderMap) -> Option<Ticket> {
        Ticket::verify(fields.get(headers::TICKET)?.to_str().ok()?, &self.secret()?, ticket::now()).ok()
    }

    /// The first credential that opens what is asked for, or `None` if the agent asks for none.
    pub(super) fn authorize(&self, question: &AccessRequest<'_>) -> Result<Option<Grant>, Refusal> {
        if matches!(self.mode, Mode::Open) {
            return Ok(None);
        }
        let mut refusal = Refusal::Missing;
        for credential in question.credentials() {
            match self.read(&credential) {
                Ok(grant) if grant.held.scope.allows(question.path, question.preview_port) => return Ok(Some(grant)),
                Ok(_) => refusal = Refusal::OutOfScope,
                Err(other) => refusal = refusal.max(other),
            }
        }
        Err(refusal)
    }

    /// Whether a value is a credential of ours, even an expired one, rather than a previewed app's own.
    pub(super) fn recognises(&self, value: &str) -> bool {
        !matches!(self.read(&Credential { source: Source::Bearer, value: value.into() }), Err(Refusal::Wrong))
    }

    pub(super) fn read(&self, Credential { source, value }: &Credential<'_>) -> Result<Grant, Refusal> {
        let secret = self.secret().ok_or(Refusal::Wrong)?;
        let (kind, held) = match &self.mode {
            Mode::Standalone { key: Some(key), .. }
                if source.may_be_key() && secrets::same_key(key.as_bytes(), value.as_bytes()) =>
            {
                ("key", Ticket { scope: Scope::Key, expires_at: NEVER })
            }
            Mode::Standalone { jwt_key: Some(key), .. } if *source == Source::Bearer && value.contains('.') => {
                ("jwt", read_jwt(value, key)?)
            }
            _ if source.may_be_ticket() => match Ticket::verify(value, &secret, ticket::now()) {
                Ok(held) => ("ticket", held),
                Err(TicketError::Expired) => return Err(Refusal::Expired),
                Err(TicketError::Invalid) => return Err(Refusal::Wrong),
            },
            _ => return Err(Refusal::Wrong),
        };
        Ok(Grant { held, source: *source, kind, secret })
    }
}

fn read_jwt_key(text: &str) -> anyhow::Result<DecodingKey> {
    let pem = match text.contains("-----BEGIN") {
        true => text.into(),
        false => base64::prelude::BASE64_STANDARD.decode(text.split_whitespace().collect::<String>())?,
    };
    anyhow::ensure!(!String::from_utf8_lossy(&pem).contains("PRIVATE KEY"), "it is a private key");
    Ok(DecodingKey::from_rsa_pem(&pem)?)
}

/// A token opens everything until it expires, and so do the tickets made with it.
fn read_jwt(token: &str, key: &DecodingKey) -> Result<Ticket, Refusal> {
    #[derive(Deserialize)]
    struct Claims {
        exp: f64,
    }
    let mut rules = Validation::new(Algorithm::RS256);
    rules.validate_aud = false;
    rules.validate_nbf = true;
    let claims: Claims = match jsonwebtoken::decode(token, key, &rules) {
        Ok(token) => token.claims,
        Err(error) if *error.kind() == jsonwebtoken::errors::ErrorKind::ExpiredSignature => {
            return Err(Refusal::Expired);
        }
        Err(_) => return Err(Refusal::Wrong),
    };
    // The library's leeway suits `nbf`, for a clock that runs ahead, but should not lengthen a token's life.
    let expires_at = claims.exp as u64;
    if expires_at < ticket::now() { Err(Refusal::Expired) } else { Ok(Ticket { scope: Scope::All, expires_at }) }
}
