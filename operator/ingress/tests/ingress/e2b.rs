//! The parts of E2B's API that need no cluster: keys, signatures, deadlines and network rules.

use http::Method;
use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{Egress, KeyRef};
use sandyard_ingress::e2b::network::Rules;
use sandyard_ingress::e2b::settings::SandboxConfig;
use sandyard_ingress::e2b::tokens::Signature;
use sandyard_protocol::e2b::{api_key, fleet_keys};
use serde_json::{Value, json};

#[test]
fn every_fleet_key_has_a_form_that_the_sdks_accept() {
    for key in ["sy_0123abcd", "e2b_00ff", "sy_NOT-HEX", "a key of one's own ✓", "e2b_", "abcdef"] {
        let form = api_key(&format!("{key}\n"));
        let digits = form.strip_prefix("e2b_").unwrap();
        assert!(!digits.is_empty() && digits.chars().all(|digit| "0123456789abcdef".contains(digit)), "{form}");
        assert!(fleet_keys(&form).any(|found| found == key), "{key}");
        assert!(fleet_keys(key).any(|found| found == key), "{key}");
    }
    assert_eq!(api_key("sy_0123abcd"), "e2b_0123abcd");
}

#[test]
fn a_signature_holds_for_one_path_operation_user_and_time() {
    // The hash of `/a b:read:root:token:1900000000`.
    let query = "path=%2Fa%20b&username=root&signature_expiration=1900000000\
                 &signature=v1_cuumYaWQX1Kcie%2F3WFPwihiSjjBHN34WDfNym8hGpZc";
    let is_valid = |method, query: &str| Signature::read(&method, query).unwrap().is_by("token");
    assert!(is_valid(Method::GET, query));
    assert!(!is_valid(Method::POST, query));
    for (given, forged) in [("a%20b", "a"), ("root", "user"), ("1900000000", "1900000001")] {
        assert!(!is_valid(Method::GET, &query.replace(given, forged)));
    }
    let signature = Signature::read(&Method::GET, query).unwrap();
    assert!(!signature.is_by("other") && !signature.has_expired(1_900_000_000) && signature.has_expired(1_900_000_001));
    assert_eq!(Signature::read(&Method::GET, "path=a").err(), Some("missing signature query parameter"));
}

#[test]
fn deadlines_become_ttl_and_pause_and_never_come_early() {
    let time = |text: &str| format!("2030-01-01T{text}Z").parse::<Timestamp>().unwrap();
    let (created, mut config) = (time("00:00:00"), SandboxConfig::default());
    config.begin_run(time("00:00:00.4"), 300);
    assert_eq!((config.ttl(created, false).0.as_str(), config.planned_pause()), ("5m1s", None));
    assert_eq!(config.ttl(created, true).0, "never");

    config.auto_pause = true;
    assert_eq!(config.planned_pause().unwrap().at.unwrap().0, time("00:05:01"));
    assert_eq!(config.ttl(created, false).0, "never");
    config.retention = Some(3600);
    assert_eq!(config.ttl(created, false).0, "1h5m1s");
    config.retained_from = Some(time("02:00:00"));
    assert_eq!(config.ttl(created, true).0, "3h");
}

/// Each rule as `target name=value…`, after whether all else is closed and what is denied.
fn network(rules: Value) -> Result<Option<Vec<String>>, String> {
    let secret = |name: &str| KeyRef { name: format!("<{name}>"), ..KeyRef::default() };
    let request = serde_json::from_value::<Rules>(rules).unwrap().to_request(secret).map_err(|it| it.to_string())?;
    Ok(request.map(|request| {
        let allowed = request.allow.into_iter().map(|rule| {
            let headers = rule.headers.into_iter().map(|header| {
                let value = header.stored.map_or(header.value, |stored| stored.name);
                format!(" {}={}{value}", header.name, header.prefix.unwrap_or_default())
            });
            rule.host.or(rule.cidr).unwrap() + &headers.collect::<String>()
        });
        let closed = (request.egress == Some(Egress::None)).then(|| "closed".to_owned());
        closed.into_iter().chain(request.deny.iter().map(|range| format!("deny {range}"))).chain(allowed).collect()
    }))
}

#[test]
fn network_rules_open_no_more_than_e2b_would() {
    let all = json!(["0.0.0.0/0"]);
    let sets = |value: &str| json!([{"transform": {"headers": {"K": value}}}]);
    let cases: [(Value, &[&str]); 6] = [
        (json!({"allow_internet_access": false}), &["closed"]),
        (json!({"denyOut": ["203.0.113.7", "198.51.100.9/24"]}), &["deny 203.0.113.7/32", "deny 198.51.100.0/24"]),
        (
            json!({"denyOut": all, "allowOut": ["203.0.113.7", "A.Example."]}),
            &["closed", "203.0.113.7/32", "a.example"],
        ),
        (json!({"rules": {"a.example": sets("Bearer ${e2b.secrets.gh}")}}), &["a.example K=Bearer <gh>"]),
        (json!({"denyOut": all, "rules": {"a.example": sets("1")}}), &["closed"]),
        (
            json!({
                "denyOut": all,
                "allowOut": ["*.a.example", "b.example"],
                "rules": {"x.a.example": sets("exact"), "*.example": sets("wide")},
            }),
            &["closed", "*.a.example K=wide", "b.example K=wide", "x.a.example K=exact"],
        ),
    ];
    for (rules, expected) in cases {
        assert_eq!(network(rules.clone()).unwrap().unwrap(), expected, "{rules}");
    }
    assert_eq!(network(json!({"allow_internet_access": true, "allowOut": [], "egressProxy": null})), Ok(None));
    assert_eq!(network(json!({"denyOut": all, "allowOut": all})), Ok(None));

    for (rules, named) in [
        (json!({"allowOut": ["a.example"]}), "ALL_TRAFFIC"),
        (json!({"denyOut": ["a.example"]}), "a.example"),
        (json!({"denyOut": all, "allowOut": ["https://a.example/"]}), "https://a.example/"),
        (json!({"denyOut": ["203.0.113.7"], "rules": {"a.example": sets("1")}}), "network.rules"),
        (json!({"rules": {"a.example": sets("${e2b.secrets.a}:${e2b.secrets.b}")}}), "text after a secret"),
        (json!({"rules": {"a.example": sets("${e2b.identity.tokens.aws}")}}), "iam"),
        (json!({"egressProxy": {"address": "proxy.example:1080"}}), "egressProxy"),
        (json!({"dnsServers": ["203.0.113.53"]}), "dnsServers"),
    ] {
        let error = network(rules).unwrap_err();
        assert!(error.contains(named), "{error}");
    }
}
