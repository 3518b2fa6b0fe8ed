//! The browser's pure logic: addresses, patterns, keys and Chromium's JSON.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandyard_browser::address::{UrlPattern, complete};
use sandyard_browser::keys::{Key, SHIFT, combination};
use sandyard_browser::{cdp, split_arguments};

#[test]
fn addresses_are_completed_as_people_mean_them() {
    for (typed, url) in [
        ("example.com/a?b", "https://example.com/a?b"),
        (" https://example.com ", "https://example.com"),
        ("localhost:3000/app", "http://localhost:3000/app"),
        ("localhost:3000?x=1", "http://localhost:3000?x=1"),
        ("localhost:3000#part", "http://localhost:3000#part"),
        ("example.com/?next=http://a.test", "https://example.com/?next=http://a.test"),
        ("127.0.0.1:81?next=http://a.test", "http://127.0.0.1:81?next=http://a.test"),
        ("ada:secret@example.com", "https://ada:secret@example.com"),
        ("example.com:8080", "http://example.com:8080"),
        ("127.0.0.1", "http://127.0.0.1"),
        ("[::1]:80", "http://[::1]:80"),
        ("/tmp/a page.html", "file:///tmp/a%20page.html"),
        ("about:blank", "about:blank"),
        ("data:text/html,<p>1", "data:text/html,<p>1"),
    ] {
        assert_eq!(complete(typed).unwrap(), url);
    }
    for typed in ["", "not an address", "http://", "https://a:b/", "localhost:99999", "note: buy milk"] {
        assert!(complete(typed).is_err(), "{typed:?}");
    }
}

#[test]
fn patterns_follow_playwright() {
    for (pattern, url, matches) in [
        ("**/api/*", "https://a.test/api/users", true),
        ("**/api/*", "https://a.test/api/users/1", false),
        ("**/api/**", "https://a.test/api/users/1", true),
        ("**/*.{png,jpg}", "https://a.test/x/y.jpg", true),
        ("**/*.{png,jpg}", "https://a.test/x/y.gif", false),
        ("https://a.test/**/b", "https://a.test/b", true),
        ("**/find?q=*", "https://a.test/find?q=1", true),
        ("https://a.test", "https://a.test/", true),
        ("https://a.test", "https://a.test/b", false),
        ("/api/", "https://a.test/api/users", true),
    ] {
        assert_eq!(UrlPattern::new(pattern).unwrap().matches(url), matches, "{pattern} on {url}");
    }
    assert!(UrlPattern::new("**/{a,b").is_err());
    assert!(UrlPattern::new("").is_err());
}

#[test]
fn keys_have_many_spellings() {
    let names = |text| combination(text).unwrap().into_iter().map(|key| key.name).collect::<Vec<_>>();
    assert_eq!(names("ctrl + SHIFT+KeyT"), ["Control", "Shift", "t"]);
    assert_eq!(names("Control++"), ["Control", "+"]);
    assert_eq!(
        [names("+"), names(" "), names("space"), names("page_down"), names("f5")].concat(),
        ["+", " ", " ", "PageDown", "F5"]
    );
    assert_eq!(Key::named("1").unwrap().with(SHIFT).text, "!");
    assert_eq!(Key::named("a").unwrap().with(Key::named("ctrl").unwrap().modifier).text, "");
    for unknown in ["", "Entr", "F25", "Control+"] {
        assert!(combination(unknown).is_err(), "{unknown:?}");
    }
}

#[test]
fn half_a_surrogate_pair_becomes_a_replacement_character() {
    assert_eq!(cdp::parse(r#""\ud83d\ude00 \ud83d \\ud83d \ude00""#).unwrap(), "😀 \u{fffd} \\ud83d \u{fffd}");
}

#[test]
fn extra_arguments_may_be_quoted() {
    assert_eq!(split_arguments(r#" --a  --b="c d" '--e f'"#).unwrap(), ["--a", "--b=c d", "--e f"]);
    assert_eq!(split_arguments("--a='b"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_javascript_string_is_read(units in prop::collection::vec(prop_oneof![0xd7f0..0xe010u16, any::<u16>()], 0..12)) {
        let json: String = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
        prop_assert_eq!(cdp::parse(&format!("\"{json}\"")).unwrap(), String::from_utf16_lossy(&units));
    }

    #[test]
    fn a_printable_character_types_itself(character in "[ -~]") {
        let key = Key::named(&character).unwrap();
        prop_assert_ne!(key.virtual_code, 0);
        prop_assert_eq!(key.text, character);
    }

    #[test]
    fn a_completed_address_stays_as_it_is(typed in "[a-c0-9:/.#? ]{0,12}") {
        if let Ok(url) = complete(&typed) {
            prop_assert_eq!(complete(&url).unwrap(), url);
        }
    }
}
