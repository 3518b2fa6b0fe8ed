use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandyard_core::tools::shorten;
use serde_json::json;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_text_keeps_its_ends_and_counts_what_it_lost(piece in "[a\né😀]{1,4}", times in 0..400usize, max in 60..600usize) {
        let text = piece.repeat(times);
        let short = shorten::text(&text, max);
        prop_assert!(short.chars().count() <= max);
        let (start, rest) = short.split_once("\n[... ").unwrap_or((&short, "0 characters truncated ...]\n"));
        let (lost, end) = rest.split_once(" characters truncated ...]\n").unwrap();
        prop_assert!(text.starts_with(start) && text.ends_with(end));
        prop_assert_eq!(start.chars().count() + lost.parse::<usize>().unwrap() + end.chars().count(), text.chars().count());
        prop_assert_eq!(short == text, text.chars().count() <= max);
    }

    #[test]
    fn json_fits_and_keeps_its_small_fields(piece in "[a\"\n\u{1}語]{1,4}", times in 0..3000usize, rows in 0..300usize, max in 1500..9000usize) {
        let row = json!({"name": piece, "size": 1});
        let mut value = json!({"stdout": piece.repeat(times), "files": vec![&row; rows], "stderr": "why", "exitCode": 3});
        shorten::json(&mut value, max);
        prop_assert!(shorten::json_chars(&value) <= max);
        prop_assert_eq!((&value["stderr"], &value["exitCode"]), (&json!("why"), &json!(3)));
        let files = value["files"].as_array().unwrap();
        prop_assert!(files.iter().all(|kept| *kept == row) && files.is_empty() == (rows == 0));
    }
}
