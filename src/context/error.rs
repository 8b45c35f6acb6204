//! Errors that end a turn or a run, classified by exit code.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::CheckReport;

/// A `Result` whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error category, which determines the exit code and any recovery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An invalid flag or setting.
    Usage,
    Auth,
    Provider,
    TurnLimit,
    CostLimit,
    TimeLimit,
    OutputLimit,
    ContextLimit,
    /// An action required approval in a non-interactive run.
    Approval,
    /// A rule, a hook or the user denied a tool call. Reported to the model; the turn continues.
    Refused,
    Interrupted,
    /// The reader of stdout closed the pipe.
    ClosedPipe,
    #[default]
    #[serde(other)]
    Failure,
}

impl ErrorKind {
    pub fn exit_code(self) -> u8 {
        match self {
            ErrorKind::ClosedPipe => 0,
            ErrorKind::Failure | ErrorKind::Refused => 1,
            ErrorKind::Usage => 2,
            ErrorKind::Auth => 3,
            ErrorKind::Provider => 4,
            ErrorKind::TurnLimit
            | ErrorKind::CostLimit
            | ErrorKind::TimeLimit
            | ErrorKind::OutputLimit
            | ErrorKind::ContextLimit => 5,
            ErrorKind::Approval => 6,
            ErrorKind::Interrupted => 130,
        }
    }
}

/// An error whose `message` states the cause and any corrective action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Error {
    #[serde(default)]
    pub kind: ErrorKind,
    pub message: String,
    /// Whether the model or its content filter refused the conversation.
    #[serde(skip)]
    pub(crate) is_model_refusal: bool,
    /// The report on the `--until` command of the turn that this error ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Box<CheckReport>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into(), is_model_refusal: false, check: None }
    }

    pub fn failure(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Failure, message)
    }

    pub fn usage(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub fn interrupted() -> Error {
        Error::new(ErrorKind::Interrupted, "interrupted")
    }

    /// Creates the error for a failed file operation, such as "cannot read /etc/x: permission denied".
    pub fn from_file_operation(action: &str, path: &std::path::Path, cause: impl fmt::Display) -> Error {
        Error::failure(format!("cannot {action} {}: {cause}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        error.downcast::<Error>().unwrap_or_else(|error| Error::failure(error.to_string()))
    }
}
