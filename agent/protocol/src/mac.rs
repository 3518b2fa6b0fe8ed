//! HMAC-SHA256 over several fields, and random bytes.

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;

pub(crate) fn sign(key: &[u8], purpose: &str, fields: &[&[u8]]) -> [u8; 32] {
    sign_with(&prepare(key), purpose, fields)
}

/// A key that is used often is prepared once, which takes about as long as a short signature.
pub(crate) fn prepare(key: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, key)
}

/// Each field is preceded by its length, and `purpose` keeps one use of a key from standing in for another.
pub(crate) fn sign_with(key: &hmac::Key, purpose: &str, fields: &[&[u8]]) -> [u8; 32] {
    let mut context = hmac::Context::with_key(key);
    for field in [purpose.as_bytes()].iter().chain(fields) {
        context.update(&(field.len() as u64).to_be_bytes());
        context.update(field);
    }
    context.sign().as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

pub(crate) fn equal(left: &[u8], right: &[u8]) -> bool {
    left.ct_eq(right).into()
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has a random source");
    bytes
}
