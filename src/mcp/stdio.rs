//! The stdio transport: a child process with one message per line on stdin and stdout.

use std::time::{Duration, Instant};

use super::messages::{ClientMessage, ProtocolRevision};
use super::transport::{McpError, ServerDiagnostics, Transport};
use crate::context::json_rpc::IncomingMessage;
use crate::context::text;
use crate::os::LineSubprocess;

/// The timeout between closing a server's stdin and killing the server process.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(250);

/// The transport to a child process.
pub struct StdioTransport {
    /// The server process. `None` only during `drop`.
    subprocess: Option<LineSubprocess>,
    is_broken: bool,
    /// The last stdout line that was not JSON. Such a line is not an error, because many servers print a startup
    /// banner.
    last_non_json_line: String,
}

impl StdioTransport {
    pub fn new(subprocess: LineSubprocess) -> StdioTransport {
        StdioTransport { subprocess: Some(subprocess), is_broken: false, last_non_json_line: String::new() }
    }

    #[expect(clippy::expect_used, reason = "only `drop` takes `subprocess`")]
    fn get_subprocess_mut(&mut self) -> &mut LineSubprocess {
        self.subprocess.as_mut().expect("the transport has not been dropped")
    }
}

impl Transport for StdioTransport {
    fn send_message(
        &mut self,
        message: &ClientMessage,
        _: Option<ProtocolRevision>,
        _: Instant,
    ) -> Result<(), McpError> {
        self.get_subprocess_mut().send_line(message.to_json_string().as_bytes());
        Ok(())
    }

    fn receive_messages(&mut self, deadline: Instant) -> Result<Vec<IncomingMessage>, McpError> {
        let line = match self.get_subprocess_mut().receive_line(deadline).map_err(McpError::from) {
            Ok(Some(line)) => line,
            Ok(None) => return Err(McpError::TimedOut { output_tail: self.get_diagnostics().output_tail }),
            Err(error) => {
                self.is_broken |= matches!(error, McpError::Failed(_));
                return Err(error);
            }
        };
        let line = String::from_utf8_lossy(&line);
        match IncomingMessage::parse_batch(line.trim_start_matches('\u{feff}')) {
            Ok(messages) => Ok(messages),
            Err(error) => {
                self.last_non_json_line =
                    format!("on stdout, and not JSON ({error}): {}", text::truncate_line(&line, 200));
                Ok(Vec::new())
            }
        }
    }

    fn cancel_request(&mut self, notification: &ClientMessage) {
        self.get_subprocess_mut().send_line(notification.to_json_string().as_bytes());
    }

    fn is_alive(&self) -> bool {
        !self.is_broken && self.subprocess.as_ref().is_some_and(LineSubprocess::is_alive)
    }

    fn is_child_process(&self) -> bool {
        true
    }

    fn get_diagnostics(&self) -> ServerDiagnostics {
        let (stderr, stderr_byte_count) =
            self.subprocess.as_ref().map(LineSubprocess::get_stderr_tail).unwrap_or_default();
        ServerDiagnostics {
            output_tail: format!("{stderr}\n{}", self.last_non_json_line).trim().into(),
            stderr_byte_count,
        }
    }
}

impl Drop for StdioTransport {
    fn drop(&mut self) {
        if let Some(subprocess) = self.subprocess.take() {
            subprocess.close(SHUTDOWN_TIMEOUT);
        }
    }
}
