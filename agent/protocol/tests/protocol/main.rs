mod relay;
mod tls;

use std::time::Duration;

use http::{HeaderMap, Method};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandyard_protocol::binding::{Binding, BindingError, SigningKey};
use sandyard_protocol::credentials::{candidates, split_ticket_prefix, strip_headers, strip_query};
use sandyard_protocol::files::{FilesAccess, ImageLabel, Preload};
use sandyard_protocol::hello::{Channel, Identity};
use sandyard_protocol::secrets::{RootSecret, TicketSecret, same_key};
use sandyard_protocol::ticket::{NEVER, Scope, Ticket, TicketError};
use sandyard_protocol::tls::Server;
use sandyard_protocol::{cookie, host, paths};

fn root() -> RootSecret {
    RootSecret::new(b"root")
}

fn channel(address: &str, certificate: Option<&str>) -> Channel {
    Channel { address: address.parse().unwrap(), certificate: certificate.map(|it| it.as_bytes().into()) }
}

fn secret(uid: &str, key: &str) -> TicketSecret {
    root().ticket_secret(uid, &root().key_digest(uid, key.as_bytes()))
}

fn binding(number: u64) -> Binding {
    Binding {
        number,
        pod_uid: "pod".into(),
        sandbox_uid: "uid".into(),
        namespace: "default".into(),
        name: "demo".into(),
        ticket_secret: secret("uid", "key"),
        env: [("TOKEN".into(), "é\n".into())].into(),
        pod: Default::default(),
        start_command: None,
        paused: false,
        files: None,
        egress: None,
    }
}

fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap())).collect()
}

/// Digests are stored in status, tickets and host names in users' links, and bindings in running pods.
#[test]
fn stored_formats_never_change() {
    let key = SigningKey::from_secret(b"signing");
    insta::assert_json_snapshot!(serde_json::json!({
        "keyDigest": root().key_digest("uid", b"key").to_hex(),
        "ticket": Ticket { scope: Scope::Preview(3000), expires_at: NEVER }.sign(&secret("uid", "key")),
        "publicKey": key.public_key(),
        "binding": key.sign(&binding(1)),
        "hello": Identity::Pod { uid: "pod" }.prove(b"nonce", &channel("10.0.0.1", None)),
        "host": host::label("demo", "uid"),
    }));
}

#[test]
fn a_ticket_works_only_for_its_sandbox_key_and_time() {
    let ticket = Ticket::lasting(Scope::All, Duration::from_secs(30), 100);
    let text = ticket.sign(&secret("uid", "key"));
    assert_eq!(Ticket::verify(&text, &secret("uid", "key\n"), 130), Ok(ticket));
    assert_eq!(Ticket::verify(&text, &secret("uid", "key"), 131), Err(TicketError::Expired));
    assert_eq!(Ticket::verify(&text, &secret("other", "key"), 100), Err(TicketError::Invalid));
    assert_eq!(Ticket::verify(&text, &secret("uid", "rotated"), 100), Err(TicketError::Invalid));
}

#[test]
fn a_ticket_never_buys_a_wider_or_longer_one() {
    let day = Duration::from_secs(86_400);
    let held = |scope| Ticket { scope, expires_at: 30 };
    assert_eq!(held(Scope::All).derive(Scope::Cdp, day, 0), Some(held(Scope::Cdp)));
    assert_eq!(held(Scope::Desktop).derive(Scope::All, day, 0), None);
    assert_eq!(held(Scope::Key).derive(Scope::Key, day, 0), None);
    assert_eq!(held(Scope::Key).derive(Scope::Control, day, 0), None);
    assert_eq!(held(Scope::Key).derive(Scope::All, day, 0).unwrap().expires_at, 86_400);
}

#[test]
fn scopes_end_at_segment_borders() {
    assert!(Scope::Preview(3000).allows("/proxy/3000/app", None));
    assert!(Scope::Preview(3000).allows("/anything", Some(3000)));
    assert!(!Scope::Preview(3000).allows("/proxy/30001/", None));
    assert!(!Scope::Preview(3000).allows("/proxy/3000/", Some(9222)));
    assert!(!Scope::Desktop.allows("/vnc/%2E./v1/bash/exec", None));
    assert!(!Scope::Terminal.allows("/v2/pty/sessions", None));
    assert!(!Scope::Control.allows("/", None));
    assert!(!paths::is_public(&Method::GET, "/health", Some(3000)));
    assert!(!paths::is_public(&Method::GET, "/static/../v1/sandbox", None));
}

#[test]
fn replayed_older_and_foreign_bindings_are_refused() {
    let key = SigningKey::from_secret(b"signing");
    let accept = |signed: String, pod| Binding::accept(&signed, &key.public_key(), pod, Some(&binding(2))).err();
    assert_eq!(accept(key.sign(&binding(3)), "pod"), None);
    assert_eq!(accept(key.sign(&binding(2)), "pod"), Some(BindingError::Stale { current: 2 }));
    assert_eq!(accept(key.sign(&binding(1)), "pod"), Some(BindingError::Stale { current: 2 }));
    assert_eq!(accept(key.sign(&binding(3)), "other"), Some(BindingError::OtherPod));
    assert_eq!(accept(SigningKey::from_secret(b"forged").sign(&binding(3)), "pod"), Some(BindingError::Signature));
    let second_tenant = Binding { sandbox_uid: "other".into(), ..binding(3) };
    assert_eq!(accept(key.sign(&second_tenant), "pod"), Some(BindingError::OtherSandbox));
}

#[test]
fn a_relayed_greeting_is_refused() {
    let pod = Identity::Pod { uid: "pod" };
    let proof = pod.prove(b"nonce", &channel("::ffff:10.0.0.2", Some("own")));
    let holds_on = |address, certificate| pod.verify(b"nonce", &channel(address, certificate), proof.as_bytes());
    assert!(holds_on("10.0.0.2", Some("own")));
    assert!(!holds_on("10.0.0.1", Some("own")));
    assert!(!holds_on("10.0.0.2", Some("another")) && !holds_on("10.0.0.2", None));
}

#[test]
fn an_app_keeps_its_own_credentials_and_never_sees_ours() {
    let mut request =
        headers(&[("authorization", "Bearer app"), ("x-api-key", "ours"), ("cookie", "a=1; __Host-sandyard=t; b=2")]);
    let found: Vec<_> = candidates(&request, Some("ticket=q%2B"), None).map(|found| found.value.into_owned()).collect();
    assert_eq!(found, ["app", "ours", "q+", "t"]);
    strip_headers(&mut request, |value| value == "ours");
    assert_eq!(request, headers(&[("authorization", "Bearer app"), ("cookie", "a=1; b=2")]));
    assert_eq!(strip_query("a=%20&api%5Fkey=ours&ticket=12", |value| value == "ours"), "a=%20&ticket=12");
    assert_eq!(split_ticket_prefix("/t/1/topic"), (None, "/t/1/topic"));
    assert!(!same_key(b"", b" "));
}

#[test]
fn a_sibling_host_cannot_use_the_cookie() {
    let may_use = |pairs| cookie::may_use(&Method::GET, &headers(pairs), "a.example:8080");
    assert!(may_use(&[("origin", "http://a.example:8080")]));
    assert!(may_use(&[
        ("sec-fetch-site", "same-site"),
        ("sec-fetch-mode", "navigate"),
        ("sec-fetch-dest", "document")
    ]));
    assert!(!may_use(&[("sec-fetch-site", "same-site"), ("sec-fetch-mode", "navigate"), ("sec-fetch-dest", "iframe")]));
    assert!(!may_use(&[("origin", "http://b.example:8080")]));
    assert!(!may_use(&[("origin", "null")]));
    assert!(may_use(&[("referer", "http://a.example:8080/page"), ("accept", "*/*")]));
    assert!(may_use(&[("referer", "http://b.example:8080/"), ("accept", "text/html,*/*")]));
    assert!(!may_use(&[("referer", "http://b.example:8080/http://a.example:8080/"), ("accept", "*/*")]));
}

#[test]
fn the_longest_name_leaves_room_for_a_port() {
    assert_eq!(format!("65535-{}", host::label(&"n".repeat(63), "uid")).len(), 63);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_edit_of_a_ticket_passes(at in 0..40usize, with in "[A-Za-z0-9_=é-]{0,2}", port: u16, expires_at: u64) {
        let secret = secret("uid", "key");
        let text = Ticket { scope: Scope::Preview(port), expires_at }.sign(&secret);
        let edited = format!("{}{with}{}", &text[..at], &text[at + 1..]);
        prop_assert_eq!(Ticket::verify(&edited, &secret, 0).is_ok(), edited == text);
    }

    #[test]
    fn no_edit_of_a_binding_passes(at: prop::sample::Index, with in "[A-Za-z0-9_.é-]{0,2}") {
        let key = SigningKey::from_secret(b"signing");
        let text = key.sign(&binding(1));
        let at = at.index(text.len());
        let edited = format!("{}{with}{}", &text[..at], &text[at + 1..]);
        prop_assert_eq!(Binding::accept(&edited, &key.public_key(), "pod", None).is_ok(), edited == text);
    }
}

#[test]
fn a_preload_and_a_binding_never_pass_for_each_other() {
    let (key, address) = (SigningKey::from_secret(b"seed"), ([10, 96, 0, 78], 8078).into());
    let image = ImageLabel { image: "tools:1@sha256:1", digest: "sha256:1", root: false }.to_string();
    let store_key = Server::of_store(&root()).public_key().clone();
    let access = FilesAccess {
        address,
        store_key,
        token: "t".into(),
        image,
        fresh: false,
        saves: false,
        replace_workspace: true,
    };
    assert!(access.fits("other@sha256:1 sha256:1 user"));
    assert!(!access.fits("tools:1@sha256:1 sha256:1 root") && !access.fits("tools:1 sha256:2 user"));

    let bound = key.sign(&Binding { files: Some(access.clone()), ..binding(1) });
    let (preload, public) = (key.sign(&Preload { pod_uid: "pod".into(), preload: access }), key.public_key());
    assert!(Preload::accept(&preload, &public, "pod").is_ok());
    assert_eq!(Preload::accept(&preload, &public, "other").err(), Some(BindingError::OtherPod));
    assert_eq!(Preload::accept(&bound, &public, "pod").err(), Some(BindingError::Malformed));
    assert_eq!(Binding::accept(&preload, &public, "pod", None).err(), Some(BindingError::Malformed));
}
