//! Output must come out the same however reads split it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandyard_shell::commands::log::{Log, MAX_LOG_BYTES, View};
use sandyard_shell::terminals::Size;
use sandyard_shell::terminals::marks::{self, Kind, Mark, Piece, Scanner};
use sandyard_shell::terminals::transcript::{Position, Transcript};
use sandyard_shell::text::{Excerpt, Ring, Utf8Buffer};

/// Lengths of the pieces, used in a cycle.
fn lengths() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(1..24usize, 1..8)
}

fn split<'a>(mut bytes: &'a [u8], lengths: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    lengths
        .iter()
        .cycle()
        .map_while(move |length| bytes.split_off(..bytes.len().min(*length)).filter(|piece| !piece.is_empty()))
}

fn transcript_of(pieces: impl Iterator<Item = impl AsRef<[u8]>>) -> String {
    let mut transcript = Transcript::new(None, Size::default(), None);
    pieces.for_each(|piece| drop(transcript.push(piece.as_ref())));
    transcript.text()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn pieces_decode_as_the_whole_does(text in ".{0,20}", junk: Vec<u8>, lengths in lengths()) {
        let bytes = [text.as_bytes(), &junk, text.as_bytes()].concat();
        let mut characters = Utf8Buffer::default();
        let decode = |piece| String::from_utf8_lossy(&characters.push(piece)).into_owned();
        let mut decoded: String = split(&bytes, &lengths).map(decode).collect();
        decoded += &String::from_utf8_lossy(&characters.finish());
        prop_assert_eq!(decoded, String::from_utf8_lossy(&bytes));
    }

    #[test]
    fn a_ring_keeps_the_newest_bytes(bytes: Vec<u8>, lengths in lengths(), capacity in 1..40usize, from in 0..120usize) {
        let mut ring = Ring::new(capacity);
        split(&bytes, &lengths).for_each(|piece| ring.push(piece));
        let first = from.clamp(bytes.len().saturating_sub(capacity), bytes.len());
        prop_assert_eq!(ring.read(from as u64, 9), &bytes[first..bytes.len().min(first + 9)]);
    }

    #[test]
    fn an_excerpt_is_the_first_and_last_characters(text in ".{0,200}", lengths in lengths(), limit in 1..60usize) {
        let mut excerpt = Excerpt::new(Some(limit), "…");
        split(text.as_bytes(), &lengths).for_each(|piece| excerpt.push(piece));
        let mut expected: Vec<char> = text.chars().collect();
        if expected.len() > limit {
            expected.splice(limit.div_ceil(2)..expected.len() - limit / 2, ['…']);
        }
        prop_assert_eq!(excerpt.text(b""), String::from_iter(expected));
    }

    #[test]
    fn following_offsets_gives_each_byte_once(writes: Vec<(bool, Vec<u8>, bool)>) {
        let mut log = Log::default();
        let (mut all, mut own) = (Vec::new(), [Vec::new(), Vec::new()]);
        let mut followers: [(u64, Vec<u8>); 3] = Default::default();
        for (is_second, bytes, is_read) in writes.into_iter().chain([(false, vec![0], true)]) {
            let command = usize::from(is_second);
            log.append(command as u64, own[command].len() as u64, &bytes);
            own[command].extend(&bytes);
            all.extend(bytes);
            let views = [
                View::Session { only: None },
                View::Session { only: Some(0) },
                View::Command { number: 1, total: own[1].len() as u64 },
            ];
            for (view, (offset, seen)) in views.into_iter().zip(&mut followers).filter(|_| is_read) {
                let slice = log.read(view, *offset);
                prop_assert!(!slice.gap);
                seen.extend(slice.bytes);
                *offset = slice.end;
            }
        }
        let [first, second] = own;
        prop_assert_eq!(followers.map(|(_, seen)| seen), [all, first, second]);
    }

    #[test]
    fn marks_are_found_across_any_split(before: Vec<u8>, after: Vec<u8>, lengths in lengths()) {
        let real = format!("{}end;3;42;/a;b{}", marks::opening("n"), marks::CLOSE);
        let unexpanded = format!("{}prompt;$?;$$;$PWD{}", marks::opening("n"), marks::CLOSE);
        let bytes = [&before, unexpanded.as_bytes(), real.as_bytes(), &after, b"."].concat();
        let (mut scanner, mut output, mut found) = (Scanner::new("n"), Vec::new(), Vec::new());
        for piece in split(&bytes, &lengths) {
            scanner.push(piece, |piece| match piece {
                Piece::Output(bytes) => output.extend_from_slice(bytes),
                Piece::Mark(mark) => found.push((output.len(), mark)),
            });
        }
        let mark = Mark { kind: Kind::End, status: 3, pid: 42, directory: "/a;b".into() };
        prop_assert_eq!(found, [(before.len() + unexpanded.len(), mark)]);
        prop_assert_eq!(output, [&before, unexpanded.as_bytes(), &after, b"."].concat());
    }

    #[test]
    fn a_transcript_does_not_depend_on_the_split(
        text in "(\x1b\\[[0-9;?]{0,3}[mKGHA]|\x1b\\[\\?1049[hl]|\x1b\\]0;t\x07|[a中🙂\r\n\x08\x1b]){0,60}",
        lengths in lengths(),
    ) {
        let whole = transcript_of([&text].into_iter());
        prop_assert!(!whole.contains(['\r', '\x1b', char::REPLACEMENT_CHARACTER]));
        prop_assert_eq!(transcript_of(split(text.as_bytes(), &lengths)), whole);
    }

    #[test]
    fn a_follower_reads_the_whole_transcript(text in "([a中🙂]|\r\n|\x1b\\[1m){0,60}", lengths in lengths()) {
        let (mut transcript, mut position) = (Transcript::new(None, Size::default(), None), Position::default());
        let follow = |piece| {
            transcript.push(piece);
            transcript.follow(&mut position)
        };
        let followed: String = split(text.as_bytes(), &lengths).map(follow).collect();
        prop_assert_eq!(followed, transcript.text());
    }
}

#[test]
fn a_transcript_is_what_a_reader_would_copy() {
    for (raw, text) in [
        ("\x1b[1;31mred\x1b[0m\r\n", "red\n"),
        ("1%\r100%\r\r\nok", "100%\nok"),
        ("|\x1b[1G\x1b[0K/\x1b[1G\x1b[0Kdone", "done"),
        ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b(Bb\x08中\x08c", "c"),
        ("\x1b]never closed\r\nnext", "\nnext"),
        ("a\r\n\x1b[?1049h\x1b[2;3Hscreen", "a\n\n  screen"),
        ("a\r\n\x1b[?1049hscreen\x1b[?1049lb", "a\nb"),
    ] {
        assert_eq!(transcript_of([raw].into_iter()), text, "{raw:?}");
    }
}

#[test]
fn a_full_log_drops_its_oldest_half_and_says_so() {
    let mut log = Log::default();
    let chunk = [b'x'; 64 << 10];
    let total = (MAX_LOG_BYTES + chunk.len()) as u64;
    (0..total).step_by(chunk.len()).for_each(|offset| log.append(1, offset, &chunk));
    let slice = log.read(View::Command { number: 1, total }, 0);
    assert!(slice.gap);
    assert_eq!(slice.start + slice.bytes.len() as u64, total);
    assert!((MAX_LOG_BYTES / 2 - chunk.len()..=MAX_LOG_BYTES / 2).contains(&slice.bytes.len()));
}
