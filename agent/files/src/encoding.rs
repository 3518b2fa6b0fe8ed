//! Which encoding text was saved in.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

use crate::error::{Error, Result};

/// How much the detector reads from the first byte that is not ASCII.
const SAMPLE_BYTES: usize = 64 << 10;

/// The encoding that a caller gave, by one of the names that browsers know.
pub fn named(label: Option<&str>) -> Result<Option<&'static Encoding>> {
    let Some(label) = label.filter(|label| !label.is_empty()) else { return Ok(None) };
    Encoding::for_label_no_replacement(label.as_bytes()).map(Some).ok_or_else(|| {
        Error::bad_request(format!(
            "the encoding {label:?} is not known; names look like utf-8, utf-16le, latin1, windows-1251, shift_jis, \
             gbk, big5 and euc-kr"
        ))
    })
}

pub fn guess(bytes: &[u8]) -> &'static Encoding {
    if let Some((marked, _)) = Encoding::for_bom(bytes) {
        return marked;
    }
    let end = bytes.len().min(Encoding::ascii_valid_up_to(bytes) + SAMPLE_BYTES);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes[..end], end == bytes.len());
    detector.guess(None, Utf8Detection::Allow)
}
