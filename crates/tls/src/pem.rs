//! Certificates and keys, read from files as people really save them.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The size limit of a file. A system's whole bundle of roots is a quarter of this.
const MAX_FILE: u64 = 1 << 20;
/// The object identifier of PKCS #5, with which an encrypted key in DER begins.
const PKCS5: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x05";
const ENCRYPTED: &str = "the key is encrypted with a passphrase; `openssl pkey -in OLD -out NEW` removes it";

/// Reads a regular file of limited size.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

/// Parses the certificates of a PEM or DER file, in the file's order. It fails unless there is at least one.
pub(crate) fn certificates(file: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = text_of(file);
    let blocks = blocks(&text)?;
    if blocks.is_empty() && x509_parser::parse_x509_certificate(file).is_ok() {
        return Ok(vec![file.to_vec().into()]);
    }
    let wanted = blocks.iter().filter(|block| block.label.ends_with("CERTIFICATE"));
    let found = wanted.map(|block| Ok(block.decode()?.into())).collect::<Result<Vec<_>, String>>()?;
    if found.is_empty() { Err(lacks("certificate", file, &blocks)) } else { Ok(found) }
}

/// Parses the first private key of a PEM or DER file.
pub(crate) fn private_key(file: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    let text = text_of(file);
    let blocks = blocks(&text)?;
    let der = match blocks.iter().find(|block| block.label.ends_with("PRIVATE KEY")) {
        // The second is OpenSSL's older way, a `Proc-Type` header.
        Some(block) if block.label.starts_with("ENCRYPTED") || block.body.contains(",ENCRYPTED") => {
            return Err(ENCRYPTED.into());
        }
        Some(block) => block.decode()?,
        None if file.windows(PKCS5.len()).take(16).any(|bytes| bytes == PKCS5) => {
            return Err(ENCRYPTED.into());
        }
        None => file.to_vec(),
    };
    // The content tells PKCS #1, SEC1 and PKCS #8 apart, also where the label is wrong.
    PrivateKeyDer::try_from(der).map_err(|_| lacks("usable private key", file, &blocks))
}

struct PemBlock<'a> {
    label: &'a str,
    body: &'a str,
}

impl PemBlock<'_> {
    fn decode(&self) -> Result<Vec<u8>, String> {
        // rustls decodes in constant time, as a key deserves, but only what is framed tidily.
        let body: String = self.body.split_whitespace().collect();
        let tidy = format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
        let der = CertificateDer::from_pem_slice(tidy.as_bytes());
        der.map(|der| der.to_vec()).map_err(|_| format!("its {} block is not valid Base64", self.label))
    }
}

/// Finds the PEM blocks without regard to lines. Pasting indents lines, and `cat` joins two when a file lacks its
/// last line break.
fn blocks(text: &str) -> Result<Vec<PemBlock<'_>>, &'static str> {
    fn block(text: &str) -> Option<PemBlock<'_>> {
        let (label, rest) = text.split_once("-----")?;
        Some(PemBlock { label, body: rest.split_once("-----END ")?.0 })
    }
    let blocks: Option<_> = text.split("-----BEGIN ").skip(1).map(block).collect();
    blocks.ok_or("it is cut short: a BEGIN line has no END line")
}

/// Decodes the file by its byte-order mark, since Windows PowerShell's `>` writes UTF-16.
fn text_of(file: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(file).0
}

fn lacks(wanted: &str, file: &[u8], blocks: &[PemBlock]) -> String {
    match blocks.first() {
        Some(block) => format!("it holds no {wanted}, but a block named {}", block.label),
        None if file.trim_ascii().is_empty() => "it is empty".into(),
        None => {
            format!("it holds no {wanted} in PEM or DER form (convert .pfx and .p12 with `openssl pkcs12`)")
        }
    }
}
