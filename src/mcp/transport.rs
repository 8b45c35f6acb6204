//! The transport interface for JSON-RPC messages, and its errors.

use std::time::{Duration, Instant};

use super::messages::{ClientMessage, ProtocolRevision};
use crate::NAME;
use crate::auth::oauth::discovery::AuthChallenge;
use crate::context::json_rpc::{IncomingMessage, RpcError};
use crate::context::{Error, ErrorKind};

/// A stdio or HTTP transport. `revision` is `None` until the handshake completes.
pub trait Transport: Send {
    fn send_message(
        &mut self,
        message: &ClientMessage,
        revision: Option<ProtocolRevision>,
        deadline: Instant,
    ) -> Result<(), McpError>;

    /// Receives the next message or batch. Returns an empty vector for input that is not JSON.
    fn receive_messages(&mut self, deadline: Instant) -> Result<Vec<IncomingMessage>, McpError>;

    /// Cancels the in-flight request, sending `notification` if the transport requires one. Never blocks.
    fn cancel_request(&mut self, notification: &ClientMessage);

    /// Returns whether the transport can send another request.
    fn is_alive(&self) -> bool;

    /// Returns whether the server is a child process, which can be restarted and uses no HTTP headers.
    fn is_child_process(&self) -> bool {
        false
    }

    fn get_diagnostics(&self) -> ServerDiagnostics {
        ServerDiagnostics::default()
    }
}

/// A server's output other than protocol messages.
#[derive(Default)]
pub struct ServerDiagnostics {
    pub output_tail: String,
    pub stderr_byte_count: u64,
}

/// The cause of a failed MCP request.
pub enum McpError {
    Interrupted,
    TimedOut {
        output_tail: String,
    },
    /// The server sent progress notifications but no response for the given duration.
    DurationExceeded(Duration),
    Rejected(RpcError),
    /// The server no longer recognizes the session ID.
    SessionExpired,
    /// The user must sign in, or sign in again.
    Unauthorized {
        reason: String,
        challenge: Box<AuthChallenge>,
    },
    Failed(String),
}

impl McpError {
    pub fn new_timeout() -> McpError {
        McpError::TimedOut { output_tail: String::new() }
    }

    /// Formats the error for `server`, whose configured timeout is `timeout`.
    pub fn into_message(self, server: &str, timeout: Duration) -> String {
        match self {
            McpError::Interrupted => "it was interrupted".into(),
            McpError::TimedOut { output_tail } => {
                let message = format!("it timed out after {} s (`timeoutSeconds` sets this)", timeout.as_secs_f64());
                if output_tail.is_empty() { message } else { format!("{message}. It last printed:\n{output_tail}") }
            }
            McpError::DurationExceeded(duration) => {
                format!("it reported progress for {} s, without sending a response", duration.as_secs())
            }
            McpError::Rejected(error) => error.to_string(),
            McpError::SessionExpired => "its session expired again after reconnecting".into(),
            McpError::Unauthorized { reason, .. } => format!(
                "{reason}. The user can run `{NAME} login mcp:{server}` (`/login mcp:{server}` in the REPL), or put a \
                 token in its `headers`"
            ),
            McpError::Failed(reason) => reason,
        }
    }
}

impl From<Error> for McpError {
    fn from(error: Error) -> McpError {
        if error.kind == ErrorKind::Interrupted { McpError::Interrupted } else { McpError::Failed(error.message) }
    }
}
