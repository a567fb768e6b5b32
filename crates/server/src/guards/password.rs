//! Comparing a password with its hash. The hashes are slow by design, so a call may block for up to a second.

use aws_lc_rs::{constant_time, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use forecourt_config::PasswordHash;
use md5::{Digest, Md5};

pub fn matches(hash: &PasswordHash, password: &[u8]) -> bool {
    let same = |ours: String, stored: &str| {
        constant_time::verify_slices_are_equal(ours.as_bytes(), stored.as_bytes()).is_ok()
    };
    match hash {
        PasswordHash::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
        PasswordHash::Md5 { magic, salt, digest } => {
            same(md5_crypt(password, magic, salt.as_bytes()), digest)
        }
        PasswordHash::Sha1(stored) => {
            same(BASE64_STANDARD.encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, password)), stored)
        }
    }
}

/// The algorithm of `crypt(3)`'s `$1$`, which Apache calls `$apr1$`. Every oddity here is part of that algorithm.
fn md5_crypt(password: &[u8], magic: &str, salt: &[u8]) -> String {
    let hash = |parts: &[&[u8]]| -> [u8; 16] { Md5::digest(parts.concat()).into() };
    let stretched: Vec<_> =
        hash(&[password, salt, password]).into_iter().cycle().take(password.len()).collect();
    let length_bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    let by_bits: Vec<_> = length_bits.map(|bit| if bit == 1 { 0 } else { password[0] }).collect();
    let first = hash(&[password, magic.as_bytes(), salt, &stretched, &by_bits]);
    let last = (0..1000).fold(first, |earlier, round| {
        let (start, end) = if round % 2 == 1 { (password, &earlier[..]) } else { (&earlier[..], password) };
        hash(&[
            start,
            if round % 3 == 0 { b"" } else { salt },
            if round % 7 == 0 { b"" } else { password },
            end,
        ])
    });
    let groups: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let letters = groups.into_iter().flat_map(|group| {
        let value = group.iter().fold(0, |value, at| value << 8 | usize::from(last[*at]));
        (0..=group.len()).map(move |place| {
            b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"[value >> (6 * place) & 63]
        })
    });
    letters.map(char::from).collect()
}
