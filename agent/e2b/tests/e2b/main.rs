//! The encodings on the wire.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use futures::executor::block_on;
use futures::{StreamExt, stream};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandyard_code::feed::Update;
use sandyard_code::outcome::{Output, Stream};
use sandyard_e2b::connect::frames;
use sandyard_e2b::interpreter::lines::Line;
use serde_json::{Value, json};

/// The messages in `bytes`, which arrive `size` at a time. An error is given as its text.
fn decode(bytes: &[u8], size: usize) -> Vec<Result<String, String>> {
    let chunks = Vec::from_iter(bytes.chunks(size).map(|chunk| Ok::<_, Infallible>(Bytes::copy_from_slice(chunk))));
    let messages = frames::decode::<String>(Body::from_stream(stream::iter(chunks)));
    block_on(messages.map(|message| message.map_err(|error| error.message)).collect())
}

fn line(output: Output) -> Value {
    serde_json::from_str(&Line::from(Update::Output(output)).encode()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn messages_are_the_same_however_their_frames_are_split(
        messages in prop::collection::vec(any::<String>(), 0..5),
        size in 1..12usize,
    ) {
        let bytes = Vec::from_iter(messages.iter().map(frames::message)).concat();
        prop_assert_eq!(decode(&bytes, size), Vec::from_iter(messages.into_iter().map(Ok)));
    }

    #[test]
    fn any_text_is_one_line_of_ascii(letters in prop::collection::vec(any::<char>(), 0..40)) {
        let text = String::from_iter(letters) + "\u{85}\u{2028}";
        let encoded = Line::from(Update::Output(Output::Stream { name: Stream::Stdout, text: text.clone() })).encode();
        prop_assert!(encoded.trim_end().bytes().all(|byte| (b' '..=0x7f).contains(&byte)));
        prop_assert_eq!(&serde_json::from_str::<Value>(&encoded).unwrap()["text"], &json!(text));
    }
}

#[test]
fn a_bad_frame_names_its_fault() {
    let cases: [(&[u8], &str); 4] = [
        (b"\0\0\0\0\x09\"short\"", "cut off"),
        (b"\0\xff\xff\xff\xff", "over the limit"),
        (b"\x01\0\0\0\x02\"\"", "compressed"),
        (b"\0\0\0\0\x01{", "cannot be read"),
    ];
    for (bytes, fault) in cases {
        let error = decode(bytes, 64).remove(0).unwrap_err();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn a_result_has_a_field_for_each_known_format_and_keeps_the_rest() {
    let data = json!({"text/plain": "'it'", "image/png": "AA==", "e2b/data": {"a": [1]}, "x/own": 5});
    let shown = line(Output::DisplayData(serde_json::from_value(json!({"data": data})).unwrap()));
    let expected = json!({
        "type": "result", "is_main_result": false, "text": "it", "png": "AA==", "data": {"a": [1]}, "extra": {"x/own": 5}
    });
    assert_eq!(shown, expected);
}

#[test]
fn text_loses_one_matching_pair_of_quotes() {
    for (text, expected) in [("\"it's\"", "it's"), ("''a''", "'a'"), ("'", "'"), ("'a\"", "'a\""), ("''", "")] {
        let bundle = sandyard_code::outcome::Bundle::text(text.to_owned());
        assert_eq!(line(Output::ExecuteResult { bundle, execution_count: None })["text"], expected);
    }
}
