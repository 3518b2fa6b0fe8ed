use proptest::prelude::*;
use sandyard_protocol::egress::name::{HostPattern, normalize};
use sandyard_protocol::egress::tunnel::{Challenge, Open};
use sandyard_protocol::egress::{Caller, certificates};
use sandyard_protocol::secrets::RootSecret;

#[test]
fn capitals_a_final_dot_and_international_names_have_one_form() {
    for (given, expected) in [
        ("API.Example.com", "api.example.com"),
        ("example.com.", "example.com"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("_srv.my_host.example", "_srv.my_host.example"),
    ] {
        assert_eq!(normalize(given).as_deref(), Some(expected));
    }
}

#[test]
fn what_is_not_a_name_is_no_pattern() {
    let long = format!("{}.example", "a".repeat(64));
    let addresses = ["10.0.0.1", "0x7f.1", "2130706433", "[::1]"];
    let others =
        ["", "*", "*.", "a.*.com", "*a.com", "a..com", "a.com..", "a.com:80", "a.com/", "a@b.com", "%61.com", &long];
    for text in addresses.into_iter().chain(others) {
        assert_eq!(HostPattern::parse(text), None, "{text}");
    }
}

#[test]
fn a_wildcard_covers_whole_labels_at_any_depth_and_not_its_own_domain() {
    let pattern = HostPattern::parse("*.Example.org.").unwrap();
    for name in ["a.example.org", "a.b.example.org", "*.a.example.org", "*.example.org"] {
        assert!(pattern.matches(name), "{name}");
    }
    for name in ["example.org", "badexample.org", "a.example.org.evil.test", "*.org"] {
        assert!(!pattern.matches(name), "{name}");
    }
}

#[test]
fn a_proof_holds_for_one_connection_of_one_pod() {
    let (root, caller) = (RootSecret::new(b"root"), Caller { sandbox_uid: "uid", pod_name: "pod" });
    let open =
        Open { namespace: "team".into(), sandbox: "box".into(), host: "api.example.com".into(), port: Some(443) };
    let challenge = Challenge::random();
    let proof = challenge.prove(&caller.credential(&root), &open);
    assert!(caller.verify(&root, &open, &challenge, &proof));
    assert!(!caller.verify(&RootSecret::new(b"other"), &open, &challenge, &proof));
    assert!(!caller.verify(&root, &open, &Challenge::random(), &proof));
    for other in [Open { host: "example.com".into(), ..open.clone() }, Open { port: Some(22), ..open.clone() }] {
        assert!(!caller.verify(&root, &other, &challenge, &proof));
    }
    for other in [Caller { pod_name: "next", ..caller }, Caller { sandbox_uid: "other", ..caller }] {
        assert!(!other.verify(&root, &open, &challenge, &proof));
    }
}

#[test]
fn only_certificates_are_taken_from_a_pem_text() {
    let block = |kind: &str, body: &str| format!("-----BEGIN {kind}-----\r\n{body}\n-----END {kind}-----\n");
    let text = [block("CERTIFICATE", "AB\nCD"), block("PRIVATE KEY", "KEY"), block("CERTIFICATE", "EF")].concat();
    assert_eq!(certificates(&text), ["ABCD", "EF"]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_normal_name_stays_as_it_is_and_is_safe_in_a_header(text in "[a-cA-C0-9.üß_%@: \r\n-]{0,12}") {
        if let Some(name) = normalize(&text) {
            prop_assert!(name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_')));
            prop_assert_eq!(normalize(&name), Some(name));
        }
    }
}
