//! Reads files that hold a key or a password, either as text or as random bytes.

use std::io::ErrorKind;
use std::path::Path;

use crate::{Secret, text};

const MAX_FILE: u64 = 1 << 20;

/// The bytes of such a file.
pub(crate) struct SecretFile(Vec<u8>);

impl SecretFile {
    /// Reads a file of at most 1 MB. The error is a message that names the file.
    pub fn read(path: &Path) -> Result<Self, String> {
        text::read_limited(path, MAX_FILE).map(Self).map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge => {
                format!("{} is larger than 1 MB, which is too much for a secret", path.display())
            }
            _ => format!("cannot read {}: {error}", path.display()),
        })
    }

    /// The file's text without the white space around it, which editors and `echo` add. `None` if it is not text.
    pub fn text(&self) -> Option<String> {
        let (text, had_errors) = text::decode(&self.0);
        let has_controls = text.contains(|letter: char| letter.is_control() && !"\t\n".contains(letter));
        // Random bytes that happen to begin with the mark of UTF-16 are often valid UTF-16. Unlike a typed secret, they
        // grow when they are decoded.
        let is_binary = had_errors || has_controls || text.len() > self.0.len();
        (!is_binary).then(|| text.trim().into())
    }

    /// The file's text if it has any, and otherwise all of its bytes.
    pub fn secret(&self) -> Secret {
        Secret(self.text().map_or_else(|| self.0.clone(), String::into_bytes))
    }

    /// The key that version 0.1 made of the file. It took every file for text, and replaced what it could not decode.
    /// This is only for opening what that version sealed, so it must not change.
    pub fn secret_of_version_0_1(&self) -> Secret {
        let from_utf16 = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16_lossy(&self.0.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
        };
        let text = match self.0[..] {
            [0xff, 0xfe, ..] | [1..=127, 0, ..] => from_utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=127, ..] => from_utf16(u16::from_be_bytes),
            _ => String::from_utf8_lossy(&self.0).into_owned(),
        };
        Secret(text::tidy(&text).trim().into())
    }
}
