//! Seeded fuzzing. Inputs are built from the pieces that matter to each parser, so that they get past its first check.
//!
//! A property of accepted inputs assumes that its input is accepted. Others do not count as cases, and a test fails
//! if it cannot find enough that do.

use http::HeaderValue;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandyard_ingress::address::{HostId, HostLabel, SandboxPath, has_dot_segment, is_dns_label, split_port};
use sandyard_ingress::fleet::session::Session;
use sandyard_ingress::isolation::{Exposure, sanitize_response, stays_within};
use sandyard_ingress::{audit, tool_name};
use serde_json::{Value, json};
use url::Url;

use crate::{headers, index, origins};

const TICKET: &str = "AQEAAP__________c2VjcmV0c2VjcmV0c2VjcmV0";
const PATH: &[&str] = &["/", "/", "/", "s", "a", "box", ".", "..", "%2e", "%2F", "%", "t", TICKET, ";", "-", "%C3"];
const HOST: &[&str] =
    &["box", "-", "-0123456789ab", "3000-", ".", ".localhost", ":", "80", "[", "]", "::1", "@", "/", ","];
const LOCATION: &[&str] =
    &["/", "/", "..", ".", "/s/a/box", "other", "//", "http://", "yard.test", "@", "\\", "%2e", "?"];
const COOKIE: &[&str] = &["a", "=", ";", " ", "\t", "Domain", "domain=x", "__Host-sandyard", "Path=/"];

fn made_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..10).prop_map(|pieces| pieces.concat())
}

fn any_json() -> impl Strategy<Value = Value> {
    let field =
        prop::sample::select(&["params", "name", "conditions", "type", "message", "podIP", "template", "ttl"][..]);
    let leaf = prop_oneof![
        Just(Value::Null),
        Just(json!("Ready")),
        any::<i64>().prop_map(Value::from),
        ".{0,8}".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((field.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, max_global_rejects: 50_000, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_accepted_path_names_the_same_sandbox_once_normalised(start in "/s/(a/(box/?)?)?", tail in made_of(PATH)) {
        let path = start + &tail;
        let found = SandboxPath::parse(&path).filter(|_| !has_dot_segment(&path));
        prop_assume!(found.is_some());
        let SandboxPath { key, rest } = found.unwrap();
        let normalised = Url::parse(&format!("http://yard.test{path}")).unwrap();
        prop_assert_eq!(SandboxPath::parse(normalised.path()).map(|again| again.key), Some(key));
        prop_assert!(rest.starts_with('/') && !rest.starts_with("//"));
    }

    #[test]
    fn a_logged_route_holds_no_ticket(start in "/s/(a/(box/?)?)?", before in made_of(PATH), after in made_of(PATH)) {
        let route = audit::route(&[&start, &before, TICKET, &after].concat(), None).into_owned();
        prop_assert!(!route.contains(TICKET));
    }

    #[test]
    fn an_accepted_host_is_all_of_the_urls_authority(host in made_of(HOST)) {
        let site = origins::site("http://127.0.0.1:8080", "localhost");
        let origin = site.origin([10, 1, 0, 5].into(), false, &headers(&[("x-forwarded-host", &host)])).ok();
        let accepted = origin.and_then(|origin| Some((Url::parse(&origin.url("/end")).ok()?, origin.host)));
        prop_assume!(accepted.is_some());
        let (url, host) = accepted.unwrap();
        prop_assert_eq!((url.username(), url.path()), ("", "/end"));
        // An address has several spellings, and a name has one.
        prop_assert!(url.domain().is_none_or(|name| name == split_port(&host).0));
    }

    #[test]
    fn an_accepted_prefix_starts_the_urls_path(prefix in made_of(PATH)) {
        let site = origins::site("http://127.0.0.1:8080", "localhost");
        let request = headers(&[("host", "yard.test"), ("x-forwarded-prefix", &prefix)]);
        let origin = site.origin([10, 1, 0, 5].into(), false, &request);
        prop_assume!(origin.is_ok());
        let url = Url::parse(&origin.unwrap().url("/end")).unwrap();
        let path = format!("{}/end", prefix.trim_end_matches('/'));
        prop_assert_eq!((url.host_str(), url.path()), (Some("yard.test"), &*path));
    }

    #[test]
    fn a_host_names_a_sandbox_only_as_one_label_below_the_domain(before in made_of(HOST), after in made_of(HOST)) {
        let label = format!("{before}-0123456789ab");
        let is_one_label = !before.contains('.');
        let parsed = HostLabel::parse(&format!("{label}.localhost:80"), "localhost").map(|found| (found.id, found.port("")));
        prop_assert_eq!(parsed.map(|(id, _)| id), HostId::parse("0123456789ab").filter(|_| is_one_label));
        prop_assert_ne!(parsed.and_then(|(_, port)| port), Some(0));
        let elsewhere = format!("{label}.localhost.test{after}");
        prop_assert_eq!(HostLabel::parse(&elsewhere, "localhost"), None);
    }

    #[test]
    fn an_allowed_redirect_leads_to_the_same_sandbox(location in made_of(LOCATION)) {
        let from = "http://yard.test/s/a/box/app/page";
        prop_assume!(stays_within(&HeaderValue::from_str(&location).unwrap(), from, &["http://yard.test/s/a/box"]));
        let target = Url::parse(from).unwrap().join(&location).unwrap();
        prop_assert_eq!(target.host_str(), Some("yard.test"));
        prop_assert_eq!(SandboxPath::parse(target.path()).map(|found| found.key), Some("a/box"));
    }

    #[test]
    fn no_cookie_keeps_a_domain_or_our_name(cookie in made_of(COOKIE)) {
        let mut answer = headers(&[("set-cookie", &cookie)]);
        sanitize_response(&mut answer, Exposure::OwnHost);
        prop_assume!(answer.contains_key("set-cookie"));
        let kept = answer["set-cookie"].to_str().unwrap();
        let mut names = kept.split(';').map(|part| part.split('=').next().unwrap().trim());
        prop_assert_ne!(names.next(), Some("__Host-sandyard"));
        prop_assert!(names.all(|name| !name.eq_ignore_ascii_case("domain")));
    }

    #[test]
    fn sessions_and_teams_never_share_a_sandbox(one in ".{1,40}", other in "[aA_ -]{1,3}", another in "[aA_ -]{1,3}") {
        let name = |session: &str, team| Session::new(session.as_bytes()).unwrap().sandbox_name(team);
        let first = name(&one, "blue");
        prop_assert!(is_dns_label(&first) && !first.starts_with('-'));
        prop_assert_ne!(first, name(&one, "red"));
        prop_assert_eq!(name(&other, "blue") == name(&another, "blue"), other == another);
    }

    #[test]
    fn the_tool_of_a_cut_message_is_right_or_unknown(message in any_json(), cut in 0..200_usize) {
        let text = message.to_string().into_bytes();
        let name = message["params"]["name"].as_str().map(str::to_owned);
        prop_assert_eq!(&tool_name::find(&text), &name);
        let found = tool_name::find(&text[..cut.min(text.len())]);
        prop_assert!(found.is_none() || found == name);
    }

    #[test]
    fn any_stored_sandbox_can_be_read(spec in any_json(), status in any_json()) {
        prop_assert_eq!(&*index::record("fleet/box", "1", spec, status).key, "fleet/box");
    }
}
