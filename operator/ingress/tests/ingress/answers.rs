use http::HeaderMap;
use sandyard_ingress::isolation::{Exposure, SANDBOX_POLICY, sanitize_response, stays_within};

use crate::headers;

fn values<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect()
}

#[test]
fn a_sandbox_cannot_shed_the_policy_of_the_shared_origin() {
    let mut answer = headers(&[
        ("connection", "content-security-policy"),
        ("content-security-policy", "sandbox allow-same-origin"),
        ("set-cookie", "a=b"),
        ("service-worker-allowed", "/"),
        ("x-accel-redirect", "/s/team/other"),
        ("transfer-encoding", "chunked"),
        ("content-length", "3"),
    ]);
    sanitize_response(&mut answer, Exposure::SharedOrigin);
    assert_eq!(values(&answer, "content-security-policy"), [SANDBOX_POLICY]);
    for name in ["set-cookie", "service-worker-allowed", "x-accel-redirect", "content-length", "connection"] {
        assert!(!answer.contains_key(name), "{name}");
    }
}

#[test]
fn cookies_stay_on_the_sandboxs_own_host_and_never_replace_ours() {
    let mut answer = headers(&[
        ("set-cookie", "domain=kept; Path=/; DOMAIN = example.com; Secure"),
        ("set-cookie", "__Host-sandyard=x; Secure; Path=/"),
        ("set-cookie", "=sandyard-ticket=x"),
        ("clear-site-data", "\"cookies\""),
    ]);
    sanitize_response(&mut answer, Exposure::OwnHost);
    assert_eq!(answer, headers(&[("set-cookie", "domain=kept; Path=/; Secure")]));
}

#[test]
fn a_redirect_stays_within_its_sandbox_only_if_every_client_would_agree() {
    let bases = ["http://yard.test/s/team/box", "http://box-0123456789ab.yard.test"];
    let stays = |to: &str| stays_within(&to.parse().unwrap(), "http://yard.test/s/team/box/app/page", &bases);
    for to in ["next", "../v1/ping", "/s/team/box", "?to=http://x/%2e", "http://box-0123456789ab.yard.test/x"] {
        assert!(stays(to), "{to}");
    }
    for to in [
        "/api/sandboxes",
        "/s/team/box2/v1",
        "../../other/v1",
        "//elsewhere.test/s/team/box",
        "https://yard.test/s/team/box",
        "http://yard.test@elsewhere.test/s/team/box",
        "http://yard.test\\@elsewhere.test/../s/team/box",
        "/s/team/other/%2e%2e/box",
        "/s/team/box//../other",
        "http:elsewhere.test",
    ] {
        assert!(!stays(to), "{to}");
    }
}
