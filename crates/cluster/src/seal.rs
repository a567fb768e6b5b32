//! Encrypts what must stay secret from Valkey and from anyone who can read or write there. It uses
//! AES-256-GCM, with a key derived from `secret_file`.
//!
//! A sealed value is a format byte, a random nonce, the ciphertext and the tag. The format and a label are
//! authenticated with it, so one value cannot be passed off as another.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use forecourt_config::Secret;

const FORMAT: u8 = 1;

/// The key that is derived from one secret.
pub struct Cipher {
    key: RandomizedNonceKey,
    /// A fingerprint, equal for fronts with the same secret. It reveals no more about the secret than a
    /// sealed value does.
    pub id: String,
}

impl Cipher {
    pub fn new(secret: &Secret) -> Self {
        let source = Salt::new(HKDF_SHA256, b"forecourt cluster").extract(&secret.0);
        let [key, id] = [&b"key"[..], b"id"].map(|purpose| {
            let mut bytes = [0; 32];
            source
                .expand(&[purpose], HKDF_SHA256)
                .and_then(|it| it.fill(&mut bytes))
                .expect("the length is the hash's");
            bytes
        });
        Self {
            key: RandomizedNonceKey::new(&AES_256_GCM, &key).expect("the key has the right length"),
            id: forecourt_wire::syntax::hex(&id[..6]),
        }
    }

    /// Encrypts a value under a label.
    pub fn close(&self, label: &str, mut content: Vec<u8>) -> Vec<u8> {
        let nonce =
            self.key.seal_in_place_append_tag(context(label), &mut content).expect("it is not too long");
        [&[FORMAT], &nonce.as_ref()[..], &content].concat()
    }

    /// Decrypts a value. Returns `None` if it was changed, or was sealed under another label or secret.
    pub fn open(&self, label: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk::<NONCE_LEN>()?;
        let (nonce, mut rest) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        Some(self.key.open_in_place(nonce, context(label), &mut rest).ok()?.to_vec())
    }
}

fn context(label: &str) -> Aad<Vec<u8>> {
    Aad::from([&[FORMAT], label.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_only_unchanged_under_its_own_label_and_secret() {
        let [seal, same, other] = ["one", "one", "two"].map(|secret| Cipher::new(&Secret(secret.into())));
        let sealed = seal.close("a.test", b"the key".into());
        assert_eq!(same.open("a.test", &sealed).unwrap(), b"the key");
        assert_ne!(sealed, seal.close("a.test", b"the key".into()));
        assert!(seal.id == same.id && seal.id != other.id);
        assert_eq!((seal.open("b.test", &sealed), other.open("a.test", &sealed)), (None, None));
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert_eq!((seal.open("a.test", &changed), seal.open("a.test", &sealed[..at])), (None, None));
        }
    }
}
