//! Why a command did not succeed, and the exit status that says so.

use std::process::ExitCode;

use forecourt_config::ConfigError;
use forecourt_keeper::{ClientError, ControlError};
use serde_json::json;

use crate::output;

/// The reason why a command did not succeed.
pub enum Failure {
    /// The configuration file is invalid. The exit status is 2.
    Config(Box<ConfigError>),
    /// The command line is wrong. The exit status is 2.
    Usage(String),
    /// The command was valid, but could not be carried out. The exit status is 1.
    Failed(String),
    /// The command has already printed what went wrong. The exit status is 1.
    Reported,
    /// A child process has already printed what went wrong, and exited with this status.
    Passed(u8),
}

impl Failure {
    /// Prints the failure to standard error, and returns the exit status. With `--json` it also prints the failure as
    /// JSON to standard output.
    pub fn report(self, wants_json: bool) -> ExitCode {
        let (status, text, error) = match self {
            Self::Config(error) => (2, error.to_string(), json!(error)),
            Self::Usage(message) => (2, format!("error: {message}"), json!({ "message": message })),
            Self::Failed(message) => (1, format!("error: {message}"), json!({ "message": message })),
            Self::Reported => return ExitCode::FAILURE,
            Self::Passed(status) => return ExitCode::from(status),
        };
        output::note(text);
        if wants_json {
            output::json(&json!({ "ok": false, "error": error }));
        }
        ExitCode::from(status)
    }
}

impl From<Box<ConfigError>> for Failure {
    fn from(error: Box<ConfigError>) -> Self {
        Self::Config(error)
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(refusal) => refusal.into(),
            error => Self::Failed(error.to_string()),
        }
    }
}

impl From<ControlError> for Failure {
    fn from(ControlError { message, is_usage }: ControlError) -> Self {
        if is_usage { Self::Usage(message) } else { Self::Failed(message) }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
