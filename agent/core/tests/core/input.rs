use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandyard_core::{Origin, lenient};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Fields {
    count: u32,
    flag: bool,
    names: Vec<String>,
    passed_on: Value,
}

fn read(value: Value) -> Result<Fields, String> {
    lenient::from_value(value, "body").map_err(|error| error.to_string())
}

#[test]
fn values_are_read_as_clients_send_them() {
    let wanted = || Ok(Fields { count: 600, flag: true, names: vec!["a".into()], ..Fields::default() });
    assert_eq!(read(json!({"count": 600.0, "flag": "True", "names": "a", "unknown": 1})), wanted());
    assert_eq!(read(json!({"count": "600", "flag": true, "names": "[\"a\"]"})), wanted());
    assert_eq!(read(json!({"count": null, "flag": null, "names": null})), Ok(Fields::default()));
}

#[test]
fn free_form_values_keep_their_nulls_and_floats() {
    let free = json!({"none": null, "float": 1.0, "text": "1"});
    assert_eq!(read(json!({"passed_on": free})).unwrap().passed_on, free);
    let fields: serde_json::Map<String, Value> = lenient::from_value(free.clone(), "body").unwrap();
    assert_eq!(Value::from(fields), free);
    // A map that only holds such values is read as any other.
    let fields: std::collections::BTreeMap<String, Value> = lenient::from_value(free, "body").unwrap();
    assert_eq!(json!(fields), json!({"float": 1.0, "text": "1"}));
}

#[test]
fn a_value_that_would_lose_something_is_refused_by_name() {
    for (value, place) in [
        (json!({"count": 1.5}), "body.count"),
        (json!({"count": -1}), "body.count"),
        (json!({"names": ["a", {}]}), "body.names.1"),
    ] {
        let error = read(value).unwrap_err();
        assert!(error.starts_with(&format!("{place}: ")), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_forwarding_header_puts_markup_or_another_host_into_a_url(host in "[ -~]{0,12}", prefix in "[/t]{0,4}[ -~]{0,6}") {
        let mut fields = http::HeaderMap::new();
        fields.insert("x-forwarded-host", host.parse().unwrap());
        fields.insert("x-forwarded-prefix", prefix.parse().unwrap());
        let origin = Origin::from_headers(&fields, None);
        let url = format!("http://{}{}/page", origin.host, origin.plain_prefix());
        prop_assert!(!url.contains(['"', '\'', '<', '\\', ' ', '?', '#']) && !origin.prefix.starts_with("//"));
        let parsed: http::Uri = url.parse().unwrap();
        prop_assert_eq!(parsed.authority().unwrap().as_str(), origin.host);
    }
}
