//! Why a command did not succeed, and the exit status that says so.

use std::process::ExitCode;

use forecourt_config::ConfigError;
use forecourt_keeper::{ClientError, ControlError};
use serde_json::json;

use crate::output;

pub enum Failure {
    Config(Box<ConfigError>),
    Usage(String),
    Failed(String),
    /// The command's report has said what went wrong.
    Reported,
    /// Another process has said what went wrong, and ended with this status.
    Passed(u8),
}

impl Failure {
    /// People get it on standard error. With `--json`, programs also get it on standard output.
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
