//! What a fleet caller may choose, and what counts against its team.

use std::time::{Duration, Instant};

use sandyard_crds::{Blueprint, KeyRef};
use sandyard_ingress::fleet::settings::Settings;
use sandyard_ingress::fleet::usage::{Meter, Usage};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn settings(allow: Value) -> Settings {
    read(json!({
        "allow": allow,
        "defaultResources": {"limits": {"cpu": 2, "memory": "4Gi"}},
        "privateRanges": ["10.0.0.0/8", "fc00::/7"],
    }))
}

fn network(allow: &Value, given: &Value, wanted: Value) -> Result<Value, String> {
    let store = |_: &str| KeyRef { name: "own".into(), key: "entry".into(), optional: None };
    let checked = settings(allow.clone()).network(&read(wanted), &read(json!({"network": given})), store);
    checked.map(|network| json!(network)).map_err(|refusal| refusal.to_string())
}

#[test]
fn an_image_is_the_templates_or_matches_a_pattern_whole() {
    let settings = settings(
        json!({"images": ["registry.example.com/tasks/*", "python:3.*-slim", "busybox", "*.corp/*", "task-*"]}),
    );
    let template: Blueprint = read(json!({"image": "own:1"}));
    assert_eq!(settings.image("own:1", &template).unwrap(), None);
    for image in ["registry.example.com/tasks/a/b:1", "python:3.13-slim", "busybox", "eu.corp/a/b", "task-1"] {
        assert_eq!(settings.image(image, &template).unwrap().as_deref(), Some(image));
    }
    for image in [
        "own:2",
        "other.example/eu.corp/a",
        "task-1.example/a",
        "busybox:1",
        "python:3.13",
        "other.example/registry.example.com/tasks/a",
        "registry.example.com/tasks/../secret",
        "registry.example.com/tasks/a b",
    ] {
        assert!(settings.image(image, &template).unwrap_err().to_string().contains(image));
    }
}

#[test]
fn resources_narrow_the_template_and_keep_the_rest_of_it() {
    let given = json!({"limits": {"cpu": "1", "example.com/gpu": "1"}, "requests": {"cpu": "1"}});
    let check = |allow, wanted| {
        let checked = settings(allow).resources(&read(wanted), &read(json!({"resources": given})));
        checked.map(|resources| json!(resources)).map_err(|refusal| refusal.to_string())
    };
    assert_eq!(
        check(json!({}), json!({"cpu": 0.5, "memory": "4096Mi"})).unwrap(),
        json!({"limits": {"cpu": "0.5", "example.com/gpu": "1", "memory": "4096Mi"}, "requests": {"cpu": "0.5"}})
    );
    assert!(check(json!({}), json!({"cpu": "1001m"})).unwrap_err().contains("fleet.allow.cpu"));
    assert!(check(json!({"cpu": 8}), json!({"cpu": 8})).is_ok());
    assert!(check(json!({"memory": "1Gi"}), json!({"memory": "4Gi"})).is_ok());
    assert!(check(json!({"memory": "8Gi"}), json!({"memory": "9Gi"})).unwrap_err().contains("limit of 8Gi"));
    for amount in ["0", "-1", "", "lots", "NaN", "inf", "512"] {
        assert!(check(json!({}), json!({"memory": amount})).unwrap_err().contains("is not an amount"), "{amount}");
    }
}

#[test]
fn a_closed_template_can_only_be_narrowed() {
    let given = json!({"egress": "None", "allow": [
        {"host": "*.Example.com."},
        {"host": "git.corp", "cidr": "10.1.0.0/16", "ports": [22, 443]},
        {"cidr": "10.0.5.0/24", "ports": [5432]},
        {"namespace": "data", "podLabels": {"app": "db"}},
    ]});
    let allows = |rule: &Value| network(&json!({}), &given, json!({"allow": [rule]})).is_ok();
    for rule in [
        json!({"host": "API.example.com", "ports": [443]}),
        json!({"host": "*.a.example.com"}),
        json!({"host": "git.corp", "cidr": "10.1.2.3", "ports": [22]}),
        json!({"cidr": "10.0.5.7", "ports": [5432]}),
        json!({"namespace": "data", "podLabels": {"app": "db", "role": "reader"}, "ports": [1]}),
    ] {
        assert!(allows(&rule), "{rule}");
    }
    for rule in [
        json!({"host": "example.com"}),
        json!({"host": "notexample.com"}),
        json!({"host": "a.example.com", "ports": [22]}),
        json!({"host": "a.example.com", "cidr": "10.1.0.0/16"}),
        json!({"host": "git.corp"}),
        json!({"cidr": "10.1.0.0/16", "ports": [22]}),
        json!({"cidr": "10.0.5.0/24"}),
        json!({"cidr": "10.0.4.0/23", "ports": [5432]}),
        json!({"cidr": "203.0.113.7"}),
        json!({"namespace": "data"}),
        json!({"podLabels": {"app": "db"}}),
    ] {
        assert!(!allows(&rule), "{rule}");
    }
    assert!(network(&json!({}), &given, json!({"egress": "Internet"})).unwrap_err().contains("fleet.allow.internet"));
    assert_eq!(
        network(&json!({}), &given, json!({"allow": [{"host": "git.corp", "ports": [22]}]})).unwrap(),
        json!({"egress": "None", "allow": [{"host": "git.corp", "cidr": "10.1.0.0/16", "ports": [22]}]})
    );
}

#[test]
fn the_internet_includes_no_private_range_and_nothing_that_the_template_denies() {
    let allows = |given, rule| network(&json!({}), &given, json!({"egress": "None", "allow": [rule]})).is_ok();
    assert!(allows(json!({}), json!({"host": "example.com", "ports": [22]})));
    assert!(allows(json!({}), json!({"cidr": "203.0.113.0/24"})));
    for cidr in ["10.0.0.1", "8.0.0.0/5", "0.0.0.0/0", "fd00::1", "::/0"] {
        assert!(!allows(json!({}), json!({"cidr": cidr})), "{cidr}");
    }
    assert!(!allows(json!({}), json!({"host": "example.com", "cidr": "127.0.0.1"})));
    let denying = json!({"deny": ["203.0.113.0/24"]});
    assert!(!allows(denying.clone(), json!({"cidr": "203.0.113.7"})));
    let denied = &network(&json!({}), &denying, json!({"deny": ["198.51.100.7"]})).unwrap()["deny"];
    assert_eq!(*denied, json!(["203.0.113.0/24", "198.51.100.7/32"]));
}

#[test]
fn the_chart_grants_hosts_and_ranges_separately() {
    let allow = json!({"hosts": ["*.corp"], "cidrs": ["10.1.0.0/16"]});
    let check = |rule| network(&allow, &json!({"egress": "None"}), json!({"allow": [rule]}));
    assert!(check(json!({"host": "git.corp", "cidr": "10.1.2.0/24"})).is_ok());
    assert!(check(json!({"host": "git.corp", "cidr": "10.2.0.0/16"})).unwrap_err().contains("fleet.allow.cidrs"));
    assert!(check(json!({"host": "other.example", "cidr": "10.1.2.0/24"})).unwrap_err().contains("fleet.allow.hosts"));
}

#[test]
fn a_headers_value_becomes_a_reference_and_is_never_quoted() {
    let with = |value| json!({"allow": [{"host": "example.com", "headers": [{"name": "X-Key", "value": value}]}]});
    let stored = network(&json!({}), &json!({}), with("hunter2")).unwrap();
    let reference = json!({"secretKeyRef": {"name": "own", "key": "entry"}});
    assert_eq!(stored["allow"][0]["headers"], json!([{"name": "X-Key", "valueFrom": reference}]));
    assert!(!network(&json!({}), &json!({}), with("hunter2\r\nHost: other")).unwrap_err().contains("hunter2"));
}

#[test]
fn a_teams_own_limits_replace_the_common_ones_one_by_one() {
    let teams = json!({"big": {"maxCpu": 64, "maxSandboxes": 500}});
    let settings: Settings = read(json!({"maxCpu": "8", "maxMemory": "", "maxSnapshots": 5, "teams": teams}));
    let (big, other) = (settings.limits_of("big"), settings.limits_of("other"));
    assert_eq!((big.max_cpu.unwrap().0, big.max_sandboxes, big.max_snapshots), ("64".into(), Some(500), Some(5)));
    assert_eq!((other.max_cpu.unwrap().0, other.max_memory), ("8".into(), None));
    assert!(serde_json::from_value::<Settings>(json!({"maxCpu": "many"})).is_err());
}

#[test]
fn only_running_sandboxes_are_metered() {
    let (mut meter, size) = (Meter::default(), Usage { sandboxes: 1, millicores: 500, bytes: 1000 });
    let in_an_hour = |meter: &Meter| meter.seconds_at(Instant::now() + Duration::from_secs(3600));
    meter.add(size, false);
    assert_eq!(in_an_hour(&meter), [0.; 3]);
    meter.add(size, true);
    let [seconds, core_seconds, byte_seconds] = in_an_hour(&meter);
    assert!((3600. ..3700.).contains(&seconds));
    assert_eq!([core_seconds, byte_seconds], [seconds / 2., seconds * 1000.]);
    meter.remove(size, true);
    assert!(in_an_hour(&meter)[0] < 100.);
    assert_eq!(meter.held, size);
}
