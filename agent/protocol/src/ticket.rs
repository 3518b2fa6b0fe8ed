//! Tickets: signed, expiring, scoped stand-ins for a key.
//!
//! On the wire: `base64url(version, scope, port, expiry, first 18 bytes of the HMAC)`, 40 characters.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::mac;
use crate::paths::is_under;
use crate::secrets::TicketSecret;

const VERSION: u8 = 1;
const CLAIMS_BYTES: usize = 12;
const TICKET_BYTES: usize = 30;

/// The expiry of a ticket that lasts as long as its sandbox and key.
pub const NEVER: u64 = u64::MAX;
/// How long the ticket that replaces a key lasts. It covers the clock difference between two nodes.
pub const KEY_TICKET_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// How long the tickets in links for people and CDP clients last.
pub const LINK_LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);

/// Seconds since the Unix epoch.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

/// What a ticket opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The ingress has seen the key itself. Only this scope makes tickets that outlast it, so it is never handed out.
    Key,
    All,
    /// The VNC page and its socket.
    Desktop,
    /// The terminal page and its sockets.
    Terminal,
    /// The DevTools protocol and its viewer.
    Cdp,
    /// One previewed port.
    Preview(u16),
    /// The controller's calls on the control port, and nothing on the API port.
    Control,
}

impl Scope {
    /// `path` is below the sandbox's base URL. `preview_port` is set when a host name or header picks a port.
    pub fn allows(self, path: &str, preview_port: Option<u16>) -> bool {
        let under = |roots: &[&str]| preview_port.is_none() && roots.iter().any(|root| is_under(path, root));
        match self {
            Self::Key | Self::All => true,
            Self::Desktop => under(&["/vnc", "/websockify"]),
            Self::Terminal => under(&["/terminal", "/v1/shell/ws"]) || (under(&["/v2/pty"]) && path.ends_with("/ws")),
            Self::Cdp => under(&["/cdp", "/json", "/browser-ui"]),
            Self::Preview(port) => {
                preview_port == Some(port) || under(&[&format!("/proxy/{port}"), &format!("/absproxy/{port}")])
            }
            Self::Control => false,
        }
    }

    fn to_wire(self) -> (u8, u16) {
        match self {
            Self::Key => (0, 0),
            Self::All => (1, 0),
            Self::Desktop => (2, 0),
            Self::Terminal => (3, 0),
            Self::Cdp => (4, 0),
            Self::Preview(port) => (5, port),
            Self::Control => (6, 0),
        }
    }

    fn from_wire(kind: u8, port: u16) -> Option<Self> {
        [Self::Key, Self::All, Self::Desktop, Self::Terminal, Self::Cdp, Self::Preview(port), Self::Control]
            .into_iter()
            .find(|scope| scope.to_wire() == (kind, port))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub scope: Scope,
    /// Seconds since the Unix epoch, or [`NEVER`].
    pub expires_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TicketError {
    #[error("the ticket is not valid for this sandbox and its current key")]
    Invalid,
    #[error("the ticket has expired")]
    Expired,
}

impl Ticket {
    pub fn lasting(scope: Scope, lifetime: Duration, now: u64) -> Self {
        Self { scope, expires_at: now.saturating_add(lifetime.as_secs()) }
    }

    /// The ticket that this one's holder may be given: never wider, and never longer unless they hold the key.
    pub fn derive(&self, scope: Scope, lifetime: Duration, now: u64) -> Option<Self> {
        let wanted = Self::lasting(scope, lifetime, now);
        match (self.scope, scope) {
            (_, Scope::Key | Scope::Control) => None,
            (Scope::Key, _) => Some(wanted),
            (held, _) if held == Scope::All || held == scope => {
                Some(Self { scope, expires_at: wanted.expires_at.min(self.expires_at) })
            }
            _ => None,
        }
    }

    pub fn sign(&self, secret: &TicketSecret) -> String {
        let (kind, port) = self.scope.to_wire();
        let mut bytes = [0; TICKET_BYTES];
        bytes[..2].copy_from_slice(&[VERSION, kind]);
        bytes[2..4].copy_from_slice(&port.to_be_bytes());
        bytes[4..CLAIMS_BYTES].copy_from_slice(&self.expires_at.to_be_bytes());
        let tag = mac::sign(&secret.0, "ticket", &[&bytes[..CLAIMS_BYTES]]);
        bytes[CLAIMS_BYTES..].copy_from_slice(&tag[..TICKET_BYTES - CLAIMS_BYTES]);
        URL_SAFE_NO_PAD.encode(bytes)
    }

    /// Checks the signature and the time. The caller checks the scope.
    pub fn verify(text: &str, secret: &TicketSecret, now: u64) -> Result<Self, TicketError> {
        let mut bytes = [0; TICKET_BYTES];
        if URL_SAFE_NO_PAD.decode_slice(text, &mut bytes) != Ok(TICKET_BYTES) {
            return Err(TicketError::Invalid);
        }
        let (claims, tag) = bytes.split_at(CLAIMS_BYTES);
        if claims[0] != VERSION || !mac::equal(tag, &mac::sign(&secret.0, "ticket", &[claims])[..tag.len()]) {
            return Err(TicketError::Invalid);
        }
        let scope = Scope::from_wire(claims[1], u16::from_be_bytes([claims[2], claims[3]]));
        let expires_at = u64::from_be_bytes(claims[4..].try_into().expect("eight bytes remain"));
        match scope {
            None => Err(TicketError::Invalid),
            Some(_) if now > expires_at => Err(TicketError::Expired),
            Some(scope) => Ok(Self { scope, expires_at }),
        }
    }
}
