//! Encrypts a signed binding to one pod, since it holds the tenant's Secrets.
//!
//! The agent makes an X25519 key for each connection, and proves it in its [`crate::hello`]. On the wire: the
//! controller's public key, and then the binding under ChaCha20-Poly1305. Both keys are used once.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::rand::SystemRandom;

use crate::mac;

const PUBLIC_KEY_BYTES: usize = 32;
/// What sealing adds: a public key and a tag.
pub const OVERHEAD_BYTES: usize = PUBLIC_KEY_BYTES + 16;

pub struct OneTimeKey {
    private: EphemeralPrivateKey,
    public: Vec<u8>,
}

impl OneTimeKey {
    pub fn generate() -> Self {
        let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).expect("there is a random source");
        let public = private.compute_public_key().expect("every X25519 key has one").as_ref().to_vec();
        Self { private, public }
    }

    /// In hexadecimal.
    pub fn public_key(&self) -> String {
        hex::encode(&self.public)
    }

    /// `None` if it was sealed to another key, or changed on the way.
    pub fn open(self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (sender, text) = sealed.split_at_checked(PUBLIC_KEY_BYTES)?;
        let key = agree(self.private, sender, [sender, &self.public])?;
        let mut text = text.to_vec();
        let length = key.open_in_place(only_nonce(), Aad::empty(), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}

/// `None` if `recipient` is not a public key.
pub fn seal(signed: &str, recipient: &str) -> Option<Vec<u8>> {
    let (own, recipient) = (OneTimeKey::generate(), hex::decode(recipient).ok()?);
    let key = agree(own.private, &recipient, [&own.public, &recipient])?;
    let mut text = signed.as_bytes().to_vec();
    key.seal_in_place_append_tag(only_nonce(), Aad::empty(), &mut text).ok()?;
    Some([own.public, text].concat())
}

fn agree(own: EphemeralPrivateKey, peer: &[u8], sender_and_recipient: [&[u8]; 2]) -> Option<LessSafeKey> {
    let derive = |shared: &[u8]| mac::sign(shared, "sealed binding", &sender_and_recipient);
    let key = agree_ephemeral(own, &UnparsedPublicKey::new(&X25519, peer), derive).ok()?;
    UnboundKey::new(&CHACHA20_POLY1305, &key).ok().map(LessSafeKey::new)
}

/// Each key encrypts one message.
fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}
