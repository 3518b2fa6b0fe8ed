//! Egress by host name: what a binding grants, and how an agent reaches the gateway.
//!
//! The agent answers DNS with a loopback address for each allowed [`name`], and carries each connection to that address
//! through a [`tunnel`] of its own. The gateway reads the rules from the Sandbox itself. The copy in [`EgressAccess`]
//! only tells the agent which names to answer, and holds no header.

pub mod name;
pub mod relay;
pub mod tunnel;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use self::name::HostPattern;
use self::tunnel::{Challenge, Open, Proof};
use crate::mac;
use crate::secrets::RootSecret;

/// The port of the gateway's pods and of its Service.
pub const PORT: u16 = 8077;
/// The label `app.kubernetes.io/component` of the gateway's pods.
pub const COMPONENT: &str = "egress";
pub const SERVICE: &str = "sandyard-egress";
/// The Secret in which the gateway keeps its certificate authority.
pub const AUTHORITY_SECRET: &str = "sandyard-egress-ca";
pub const AUTHORITY_CERTIFICATE_ENTRY: &str = "tls.crt";

/// The first name server of a pod, where the agent listens.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 53, 0, 1);
/// The sysctl, and its value, that lets the agent listen on ports such as 53 and 443 without root.
pub const LOW_PORTS_SYSCTL: (&str, &str) = ("net.ipv4.ip_unprivileged_port_start", "0");
/// Under NAT64, an address with these first 96 bits stands for the IPv4 address in its last 32.
pub const NAT64_PREFIX: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
/// The ports of a host rule that names none.
pub const DEFAULT_PORTS: [u16; 2] = [80, 443];

/// A binding without it means that every name resolves as in any other pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EgressAccess {
    pub hosts: Vec<AllowedHost>,
    pub other_names: OtherNames,
    /// Absent while the chart runs no gateway.
    pub gateway: Option<SocketAddr>,
    /// From [`Caller::credential`].
    pub credential: String,
    /// The certificates that programs must trust, from [`certificates`]. Empty unless something decrypts their traffic.
    pub authorities: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllowedHost {
    pub pattern: HostPattern,
    pub ports: Vec<u16>,
}

/// What the agent does with a name that no host rule covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OtherNames {
    /// Asks the cluster's name servers.
    #[default]
    Resolve,
    /// Asks them, since an address rule may have opened them, and refuses the name if they stay silent.
    Try,
    Refuse,
}

impl AllowedHost {
    /// From a rule's `host` and `ports`. `None` if the host is not a name.
    pub fn new(host: &str, ports: &[i32]) -> Option<Self> {
        let ports: Vec<_> = ports.iter().filter_map(|port| u16::try_from(*port).ok()).collect();
        Some(Self {
            pattern: HostPattern::parse(host)?,
            ports: if ports.is_empty() { DEFAULT_PORTS.into() } else { ports },
        })
    }

    pub fn allows(&self, name: &str, port: u16) -> bool {
        self.ports.contains(&port) && self.pattern.matches(name)
    }
}

impl EgressAccess {
    /// The hash of the gateway's public key, as Chromium's `--ignore-certificate-errors-spki-list` takes it.
    pub fn authority_key_hash(&self) -> Option<String> {
        /// How the DER of every P-256 public key starts, and how long the whole is.
        const KEY_START: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01";
        const KEY_BYTES: usize = 91;
        let certificate = STANDARD.decode(self.authorities.first()?).ok()?;
        let key = certificate.windows(KEY_BYTES).find(|bytes| bytes.starts_with(KEY_START))?;
        Some(STANDARD.encode(digest(&SHA256, key)))
    }
}

/// Each certificate of a PEM text, as one line of base64. Keys and all else are left out.
pub fn certificates(pem: &str) -> Vec<String> {
    let blocks = pem.split("-----BEGIN CERTIFICATE-----").skip(1);
    let bodies = blocks.filter_map(|block| Some(block.split_once("-----END CERTIFICATE-----")?.0));
    bodies.map(|body| body.split_whitespace().collect()).collect()
}

/// One pod of one sandbox. The gateway takes these from the Sandbox, so the credential of a replaced pod opens nothing.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub sandbox_uid: &'a str,
    /// The Sandbox's `status.podName`.
    pub pod_name: &'a str,
}

impl Caller<'_> {
    pub fn credential(self, root: &RootSecret) -> String {
        hex::encode(root.derive("egress credential", &[self.sandbox_uid.as_bytes(), self.pod_name.as_bytes()]))
    }

    pub fn verify(self, root: &RootSecret, open: &Open, challenge: &Challenge, given: &Proof) -> bool {
        mac::equal(challenge.prove(&self.credential(root), open).proof.as_bytes(), given.proof.as_bytes())
    }
}
