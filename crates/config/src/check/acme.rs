//! Checks the `[acme]` table, and reads the key for external account binding.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::workers::check_command;
use crate::problem::Problem;
use crate::secret_file::SecretFile;
use crate::tls::{AcmeTable, ExternalAccountTable};
use crate::value::Spanned;
use crate::{AcmeSettings, Secret, Span};

/// Orders run one at a time, so every other name waits for this long too.
const MAX_DNS_WAIT: Span = Span(Duration::from_secs(600));

/// Checks the table, and adds the files that may hold its secrets to `private_paths`.
pub fn settings(
    table: &Spanned<AcmeTable>,
    folder: &Path,
    private_paths: &mut Vec<PathBuf>,
) -> Result<AcmeSettings, Problem> {
    let AcmeTable { email, directory, ca, dns_command, dns_wait, external_account } = table.get_ref();
    if !directory.starts_with("https://") {
        return Err(Problem::at(table.span(), format!("the directory `{directory}` is not an https:// URL")));
    }
    if dns_wait.get_ref().0 > MAX_DNS_WAIT.0 {
        return Err(Problem::at(dns_wait.span(), format!("`dns_wait` can be {MAX_DNS_WAIT} at most")));
    }
    if let Some(command) = dns_command {
        check_command(command, "dns_command", folder)?;
        // Such a script often holds the DNS provider's token.
        private_paths.push(folder.join(&command.get_ref()[0]));
    }
    private_paths.extend(external_account.iter().map(|account| folder.join(account.secret_file.get_ref())));
    Ok(AcmeSettings {
        email: email.clone(),
        directory: directory.clone(),
        ca: ca.as_ref().map(|path| folder.join(path)),
        dns_command: dns_command.as_ref().map(|command| command.get_ref().to_vec()).unwrap_or_default(),
        dns_wait: dns_wait.get_ref().0,
        folder: folder.into(),
        external_account: external_account
            .as_ref()
            .map(|account| credentials(account, folder))
            .transpose()?,
    })
}

fn credentials(account: &ExternalAccountTable, folder: &Path) -> Result<(String, Secret), Problem> {
    let ExternalAccountTable { key_id, secret_file } = account;
    if key_id.get_ref().trim().is_empty() {
        return Err(Problem::at(key_id.span(), "`key_id` is empty"));
    }
    let path = folder.join(secret_file.get_ref());
    let file = SecretFile::read(&path).map_err(|cause| Problem::at(secret_file.span(), cause))?;
    // RFC 8555 §7.3.4 recommends Base64 for URLs, but some authorities show the ordinary kind.
    let text = file.text().unwrap_or_default().replace('+', "-").replace('/', "_");
    match BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')) {
        Ok(key) if !key.is_empty() => Ok((key_id.get_ref().trim().into(), Secret(key))),
        _ => {
            Err(Problem::at(secret_file.span(), format!("{} does not hold a key in Base64", path.display()))
                .help("put only the HMAC key into it, on one line, as the authority shows it"))
        }
    }
}
