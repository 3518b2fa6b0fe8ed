use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sandyard_desktop::rfb::{Press, Splitter};
use xkeysym::Keysym;

const KEY_DOWN: [u8; 8] = [4, 1, 0, 0, 0, 0, 0, 0xfc];

/// Every kind of message. Their bodies are full of bytes that look like key presses.
fn messages() -> Vec<(Vec<u8>, Option<Press>)> {
    let with_body = |head: &[u8], length: usize| [head, &KEY_DOWN.repeat(8)[..length]].concat();
    vec![
        (with_body(&[0], 19), None),
        (vec![2, 0, 0, 2, 4, 1, 0, 0, 0xff, 0xff, 0xfe, 0xc4], None),
        (with_body(&[3], 9), None),
        (KEY_DOWN.into(), Some(Press::Key(Keysym::udiaeresis))),
        (vec![4, 0, 0, 0, 0, 0, 0, 0xfc], None),
        (vec![5, 1, 0, 4, 0, 4], Some(Press::Button)),
        (vec![5, 1 | 8, 0, 4, 0, 4], None),
        (vec![5, 0x80, 0, 4, 0, 4, 4], None),
        (with_body(&[6, 0, 0, 0, 0, 0, 0, 40], 40), None),
        (with_body(&[6, 0, 0, 0, 0xff, 0xff, 0xff, 0xf0], 16), None),
        (with_body(&[150], 9), None),
        (with_body(&[248, 0, 0, 0, 0, 0, 0, 0, 8], 8), None),
        (with_body(&[251, 0, 4, 0, 3, 0, 2, 0], 32), None),
        (vec![255, 0, 0, 1, 0, 0, 6, 0xd6, 0, 0, 0, 0x27], Some(Press::Key(Keysym::Cyrillic_zhe))),
        (with_body(&[77], 16), None),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_press_is_seen_before_its_message_however_the_stream_is_cut(size in 1..300_usize, is_old: bool) {
        let mut stream = if is_old { b"RFB 003.003\n\x01".to_vec() } else { b"RFB 003.008\n\x01\x01".to_vec() };
        let mut presses = Vec::new();
        for (bytes, press) in messages() {
            presses.extend(press.map(|press| (stream.len(), press)));
            stream.extend(bytes);
        }
        let (mut splitter, mut passed, mut seen) = (Splitter::default(), Vec::new(), Vec::new());
        for piece in stream.chunks(size) {
            splitter.push(piece);
            while let Some((bytes, press)) = splitter.pop() {
                seen.extend(press.map(|press| (passed.len(), press)));
                passed.extend_from_slice(&bytes);
            }
        }
        prop_assert_eq!(passed, stream);
        prop_assert_eq!(seen, presses);
    }
}
