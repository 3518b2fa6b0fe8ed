use std::net::IpAddr;

use sandyard_ingress::origin::{OriginError, Site};

use crate::headers;

const PROXY: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 1, 0, 5));
const UNTRUSTED: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 2, 0, 5));

pub fn site(public_url: &str, domain: &str) -> Site {
    Site::new(&public_url.parse().unwrap(), domain, &["10.1.0.0/16".parse().unwrap()])
}

#[test]
fn forwarded_headers_count_only_from_a_trusted_proxy() {
    let site = site("http://127.0.0.1:8080", "localhost");
    let request = headers(&[
        ("host", "inner:8080"),
        ("x-forwarded-host", "forged.test, outer.test"),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-prefix", "/yard/"),
        ("x-forwarded-for", "192.0.2.1, 192.0.2.2, 10.1.0.9"),
    ]);
    assert_eq!(site.origin(PROXY, false, &request).unwrap().url("/x"), "https://outer.test/yard/x");
    assert_eq!(site.client(PROXY, &request).to_string(), "192.0.2.2");
    assert_eq!(site.origin(UNTRUSTED, false, &request).unwrap().url("/x"), "http://inner:8080/x");
    assert_eq!(site.client(UNTRUSTED, &request), UNTRUSTED);
}

#[test]
fn the_public_url_gives_the_scheme_and_prefix_of_its_own_hosts() {
    let site = site("https://yard.example.com/base", "sbx.example.com");
    let url = |host| site.origin(UNTRUSTED, false, &headers(&[("host", host)])).unwrap().url("/x");
    assert_eq!(url("yard.example.com"), "https://yard.example.com/base/x");
    assert_eq!(url("box-0123456789ab.sbx.example.com"), "https://box-0123456789ab.sbx.example.com/x");
    assert_eq!(url("sandyard-ingress.sandyard-system"), "http://sandyard-ingress.sandyard-system/x");
}

#[test]
fn a_sandboxs_host_follows_a_forwarded_port_but_not_the_service() {
    let site = site("http://127.0.0.1:8080", "localhost");
    let host_url = |host| site.host_url(&site.origin(UNTRUSTED, false, &headers(&[("host", host)])).unwrap(), "box");
    assert_eq!(host_url("127.0.0.1:4000"), "http://box.localhost:4000");
    assert_eq!(host_url("sandyard-ingress.sandyard-system"), "http://box.localhost:8080");
}

#[test]
fn a_host_that_could_be_read_two_ways_is_refused() {
    let site = site("http://127.0.0.1:8080", "localhost");
    for hosts in [&[][..], &[""], &["a", "b"], &["a@b"], &["a/b"], &["a:1:2"], &["a:x"], &["a\"b"], &["[x]"]] {
        let request = headers(&hosts.iter().map(|host| ("host", *host)).collect::<Vec<_>>());
        assert_eq!(site.origin(UNTRUSTED, false, &request), Err(OriginError::Host), "{hosts:?}");
    }
    assert!(site.origin(UNTRUSTED, false, &headers(&[("host", "[::1]:8080")])).is_ok());
}
