//! A trust store in JKS, the one format that every version of Java reads with no password.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
/// The store ends in a digest of these two and its content. Java checks it only when it is given a password.
const USUAL_PASSWORD: &str = "changeit";
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";

/// A store with `certificates`, which are in base64, and all that the `stores` hold.
pub fn write(certificates: &BTreeSet<String>, stores: &[Vec<u8>]) -> Vec<u8> {
    let mut all: BTreeSet<_> = certificates.iter().filter_map(|it| STANDARD.decode(it).ok()).collect();
    all.extend(stores.iter().flat_map(|store| certificates_in(store)));
    let mut store = [MAGIC, VERSION, all.len() as u32].map(u32::to_be_bytes).concat();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (index, certificate) in all.iter().enumerate() {
        let added_at = 0_u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("authority-{index}")));
        store.extend(added_at.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    let mut digest = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    digest.update(&USUAL_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    digest.update(DIGEST_SALT);
    digest.update(&store);
    store.extend_from_slice(digest.finish().as_ref());
    store
}

/// Java's own store is JKS or unencrypted PKCS #12. Both hold each certificate as it is, so it is found by how the DER
/// of X.509 version 3 starts: two sequences with their lengths, and the version.
fn certificates_in(mut store: &[u8]) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    while !store.is_empty() {
        let certificate = match *store {
            [0x30, 0x82, high, low, 0x30, 0x82, _, _, 0xa0, 3, 2, 1, 2, ..]
            | [0x30, 0x82, high, low, 0x30, 0x81, _, 0xa0, 3, 2, 1, 2, ..] => {
                store.get(..4 + usize::from(u16::from_be_bytes([high, low])))
            }
            _ => None,
        };
        store = &store[certificate.map_or(1, <[u8]>::len)..];
        found.extend(certificate.map(<[u8]>::to_vec));
    }
    found
}
