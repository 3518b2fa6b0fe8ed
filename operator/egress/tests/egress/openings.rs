use std::sync::Arc;

use proptest::prelude::*;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use sandyard_egress::sniff::{MAX_SNIFF_BYTES, Protocol, classify};

/// With `fragment`, the greeting is spread over records of that size.
fn hello(name: &str, fragment: Option<usize>) -> Vec<u8> {
    #[expect(deprecated, reason = "the other provider is aws-lc, a large C library")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    (config.alpn_protocols, config.max_fragment_size) = (vec![b"h2".into()], fragment);
    let mut client = ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap();
    let mut bytes = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut bytes).unwrap();
    }
    bytes
}

#[test]
fn the_name_in_a_tls_greeting_is_found_however_it_is_split() {
    for fragment in [None, Some(32)] {
        let bytes = hello("API.example.com", fragment);
        let expected = Protocol::Tls { server_name: Some("api.example.com".into()), alpn: vec![b"h2".into()] };
        assert_eq!(classify(&bytes), expected);
        assert!((1..bytes.len()).all(|length| classify(&bytes[..length]) == Protocol::PartialTls));
    }
}

#[test]
fn tls_with_no_name_or_something_before_its_greeting_names_nothing() {
    let after_an_alert = [&[0x15, 3, 3, 0, 2, 1, 90][..], &hello("other.example", None)].concat();
    for bytes in [hello("203.0.113.1", None), after_an_alert] {
        assert!(matches!(classify(&bytes), Protocol::Tls { server_name: None, .. }));
    }
}

#[test]
fn whatever_a_lenient_server_takes_for_http_is_http() {
    let long = format!("GET /{}", "a".repeat(MAX_SNIFF_BYTES));
    let blank = "\r\n".repeat(MAX_SNIFF_BYTES);
    for line in ["GET / HTTP/1.1\r\n", "\r\n\r\nget\t*  http/1.0\n", "GET /\r\n", "GET http://a/\n", &long, &blank] {
        assert_eq!(classify(line.as_bytes()), Protocol::Http { is_http2: false }, "{line:.30?}");
    }
    assert_eq!(classify(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), Protocol::Http { is_http2: true });
}

#[test]
fn other_protocols_are_not_held_up() {
    let postgres = b"\0\0\0\x08\x04\xd2\x16\x2f";
    for bytes in [
        &b"SSH-2.0-OpenSSH_9.2 Debian\r\n"[..],
        b"EHLO client\r\n",
        b"*1\r\n$4\r\nPING\r\n",
        b"AMQP\0\0\x09\x01",
        postgres,
    ] {
        assert_eq!(classify(bytes), Protocol::Other, "{}", bytes.escape_ascii());
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_start_of_a_request_passes_for_another_protocol(line in "[\r\n]{0,3}[A-Za-z]{1,8} /[!-~é]{0,20} HTTP/1\\.[01]\r\n") {
        for length in 0..line.len() {
            prop_assert_eq!(classify(&line.as_bytes()[..length]), Protocol::PartialText);
        }
        prop_assert_eq!(classify(line.as_bytes()), Protocol::Http { is_http2: false });
    }

    #[test]
    fn a_damaged_greeting_is_still_tls(index in 2..200_usize, byte: u8) {
        let mut bytes = hello("api.example.com", None);
        bytes[index] = byte;
        let is_tls = matches!(classify(&bytes), Protocol::Tls { .. } | Protocol::PartialTls);
        prop_assert!(is_tls);
    }
}
