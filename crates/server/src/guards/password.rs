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
        PasswordHash::ShaCrypt { is_sha512, rounds, salt, digest } => {
            same(sha_crypt(password, *is_sha512, *rounds, salt.as_bytes()), digest)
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
    let last = (0..1000).fold(first, |earlier, round| mix(&hash, round, &earlier, password, salt));
    let groups: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    encode(&last, groups.into_iter().map(<[usize]>::to_vec))
}

/// The algorithm of `crypt(3)`'s `$5$` and `$6$`.
fn sha_crypt(password: &[u8], is_sha512: bool, rounds: u32, salt: &[u8]) -> String {
    let algorithm = if is_sha512 { &digest::SHA512 } else { &digest::SHA256 };
    let hash = |parts: &[&[u8]]| digest::digest(algorithm, &parts.concat()).as_ref().to_vec();
    let stretch = |digest: &[u8], length| digest.iter().copied().cycle().take(length).collect::<Vec<_>>();
    let alternate = hash(&[password, salt, password]);
    let length_bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    let by_bits: Vec<_> = length_bits.map(|bit| if bit == 1 { &alternate[..] } else { password }).collect();
    let first = hash(&[password, salt, &stretch(&alternate, password.len()), &by_bits.concat()]);
    let password = stretch(&hash(&[&password.repeat(password.len())]), password.len());
    let salt = stretch(&hash(&[&salt.repeat(16 + usize::from(first[0]))]), salt.len());
    let last = (0..rounds).fold(first, |earlier, round| mix(&hash, round, &earlier, &password, &salt));
    // Each group has one byte from each third of the digest, and the groups rotate their order.
    let third = last.len() / 3;
    let group = |at: usize| {
        let mut group = vec![at, at + third, at + 2 * third];
        group.rotate_left(if is_sha512 { at % 3 } else { 2 * at % 3 });
        group
    };
    encode(&last, (0..third).map(group).chain([(3 * third..last.len()).rev().collect()]))
}

/// One round of either algorithm.
fn mix<T>(hash: &impl Fn(&[&[u8]]) -> T, round: u32, earlier: &[u8], password: &[u8], salt: &[u8]) -> T {
    let (start, end) = if round % 2 == 1 { (password, earlier) } else { (earlier, password) };
    let salt = if round.is_multiple_of(3) { b"" } else { salt };
    hash(&[start, salt, if round.is_multiple_of(7) { b"" } else { password }, end])
}

/// Writes a digest in the Base64 of `crypt(3)`, which takes its bytes in these groups of positions.
fn encode(digest: &[u8], groups: impl Iterator<Item = Vec<usize>>) -> String {
    let letters = groups.flat_map(|group| {
        let value = group.iter().fold(0, |value, at| value << 8 | usize::from(digest[*at]));
        (0..=group.len()).map(move |place| {
            b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"[value >> (6 * place) & 63]
        })
    });
    letters.map(char::from).collect()
}
