//! Detects from a program's first bytes whether it speaks a protocol that names a host.
//!
//! A server may be lenient, so whatever one could take for TLS or HTTP counts as that, and is then parsed strictly.

use rustls::server::Acceptor;
use sandyard_protocol::egress::name;

/// No more than this is held back to decide.
pub const MAX_SNIFF_BYTES: usize = 16 << 10;
const CLIENT_HELLO: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The name is absent if the greeting has none or cannot be read.
    Tls {
        server_name: Option<String>,
        alpn: Vec<Vec<u8>>,
    },
    Http {
        is_http2: bool,
    },
    Other,
    /// It may still become TLS, so it must not be passed on.
    PartialTls,
    /// It may still become the first line of a request. That alone names no host.
    PartialText,
}

pub fn classify(bytes: &[u8]) -> Protocol {
    let opening = match bytes {
        [0x14..=0x17, 3, ..] | [0x16, 0..0x10, _, _, _, CLIENT_HELLO, ..] => tls(bytes),
        [0x14..=0x17] => Protocol::PartialTls,
        [0x16, 0..0x10, ..] if bytes.len() < 6 => Protocol::PartialTls,
        _ => text(bytes.trim_ascii_start()),
    };
    match opening {
        Protocol::PartialTls if bytes.len() >= MAX_SNIFF_BYTES => Protocol::Tls { server_name: None, alpn: Vec::new() },
        Protocol::PartialText if bytes.len() >= MAX_SNIFF_BYTES => Protocol::Http { is_http2: false },
        opening => opening,
    }
}

fn tls(mut bytes: &[u8]) -> Protocol {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(accepted)) => {
                let hello = accepted.client_hello();
                let alpn = hello.alpn().into_iter().flatten().map(<[u8]>::to_vec).collect();
                return Protocol::Tls { server_name: hello.server_name().and_then(name::normalize), alpn };
            }
            Some(None) => {}
            None => return Protocol::Tls { server_name: None, alpn: Vec::new() },
        }
    }
    Protocol::PartialTls
}

fn text(bytes: &[u8]) -> Protocol {
    let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    let method = bytes.iter().take_while(|byte| is_token(byte)).count();
    match bytes.get(method) {
        None => return Protocol::PartialText,
        Some(b' ' | b'\t') => {}
        Some(_) => return Protocol::Other,
    }
    let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else { return Protocol::PartialText };
    let rest = bytes[method..end].trim_ascii_start().to_ascii_lowercase();
    // HTTP/0.9 has no version.
    if rest.starts_with(b"/") || rest.starts_with(b"http:") || rest.windows(5).any(|word| word == b"http/") {
        Protocol::Http { is_http2: bytes.starts_with(b"PRI * HTTP/2.0") }
    } else {
        Protocol::Other
    }
}
