use sandyard_egress::rules::{Destination, Rules, Target};
use serde_json::{Value, json};

fn rules(allow: Value) -> Rules {
    Rules::new(&serde_json::from_value(json!({"allow": allow})).unwrap())
}

fn target(host: &str, port: u16) -> Target {
    Target { host: host.into(), port }
}

fn at(address: &str) -> Destination {
    Destination::of(address.parse().unwrap(), &["100.64.0.0/10".parse().unwrap()])
}

fn header(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

fn values(rules: &Rules, host: &str, address: &str, over_tls: bool) -> Vec<String> {
    rules.headers(&target(host, 443), at(address), over_tls).iter().filter_map(|it| it.value.clone()).collect()
}

#[test]
fn ports_default_to_80_and_443_and_address_rules_open_no_name() {
    let rules = rules(json!([{"host": "a.test"}, {"host": "b.test", "ports": [22]}, {"cidr": "0.0.0.0/0"}]));
    let open = |host| [22, 80, 443].map(|port| rules.covers(&target(host, port)));
    assert_eq!(["a.test", "b.test", "c.test"].map(open), [[false, true, true], [true, false, false], [false; 3]]);
    assert!(!rules.admits(&target("a.test", 80), at("10.0.0.1")));
}

#[test]
fn a_name_may_lead_to_a_private_address_only_within_its_cidr() {
    let rules = rules(json!([{"host": "a.test"}, {"host": "b.test", "cidr": "10.1.0.0/16"}]));
    let admits = |host, address| rules.admits(&target(host, 443), at(address));
    assert!(admits("a.test", "203.0.113.1") && admits("a.test", "2001:db8::1"));
    for private in [
        "10.1.0.1",
        "169.254.7.7",
        "100.64.0.1",
        "240.1.0.1",
        "fd00::1",
        "fe80::1",
        "::ffff:10.1.0.1",
        "64:ff9b::a01:1",
    ] {
        assert!(!admits("a.test", private), "{private}");
    }
    assert!(admits("b.test", "10.1.0.1") && admits("b.test", "::ffff:10.1.0.1"));
    assert!(!admits("b.test", "10.2.0.1") && !admits("b.test", "203.0.113.1"));
    assert!(!rules.admits(&target("b.test", 443), Destination::Proxy));
}

#[test]
fn no_rule_opens_the_gateway_itself() {
    let rules =
        rules(json!([{"host": "a.test"}, {"host": "a.test", "cidr": "0.0.0.0/0"}, {"host": "a.test", "cidr": "::/0"}]));
    for address in ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1", "224.0.0.1"] {
        assert!(!rules.admits(&target("a.test", 443), at(address)), "{address}");
    }
}

#[test]
fn the_narrowest_pattern_gives_each_header() {
    let rules = rules(json!([
        {"host": "*.test", "headers": [header("Token", "wide"), header("Team", "all")]},
        {"host": "*.a.test", "headers": [header("token", "narrow")]},
        {"host": "x.a.test", "headers": [header("TOKEN", "exact")]},
    ]));
    assert_eq!(values(&rules, "x.a.test", "203.0.113.1", true), ["exact", "all"]);
    assert_eq!(values(&rules, "y.a.test", "203.0.113.1", true), ["narrow", "all"]);
    assert_eq!(values(&rules, "b.test", "203.0.113.1", true), ["wide", "all"]);
}

#[test]
fn another_rule_can_neither_lead_a_header_elsewhere_nor_put_it_on_plain_http() {
    let rules = rules(json!([
        {"host": "a.test", "headers": [header("Token", "public")]},
        {"host": "a.test", "cidr": "0.0.0.0/0"},
        {"host": "b.test", "cidr": "10.0.0.0/8", "headers": [header("Token", "private")]},
    ]));
    assert!(values(&rules, "a.test", "10.0.0.1", true).is_empty());
    assert!(values(&rules, "a.test", "203.0.113.1", false).is_empty());
    assert_eq!(values(&rules, "b.test", "10.0.0.1", false), ["private"]);
}
