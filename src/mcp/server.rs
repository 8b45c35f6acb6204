//! One configured server: connected lazily, and used by one call at a time.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::McpConnection;
use super::http::HttpTransport;
use super::launch::McpLauncher;
use super::messages::Roots;
use super::transport::{McpError, Transport};
use crate::auth::oauth::{Browser, discovery};
use crate::config::settings::McpServer;
use crate::context::{Error, ErrorKind, Event, Output, Result, text};
use crate::os::{self, Interest, Mutex, Waker};

/// The size of a server's stderr output, in bytes, above which a one-time warning is shown.
const STDERR_WARNING_BYTES: u64 = 1 << 20;

/// A server's settings and optional connection.
pub struct ManagedServer {
    pub name: String,
    pub settings: McpServer,
    /// Timeout for startup and for each list or call request.
    timeout: Duration,
    launcher: Arc<McpLauncher>,
    state: Mutex<ServerState>,
}

/// The mutable state of a server.
#[derive(Default)]
struct ServerState {
    connection: Option<McpConnection>,
    /// The waker that is signaled when the lease is released. `Some` only while a call leases the connection.
    lease_waker: Option<Arc<Waker>>,
    /// The error that closed the last connection.
    last_error: Option<String>,
    has_excessive_stderr: bool,
}

/// One call's exclusive access to a server.
struct ConnectionLease<'a> {
    server: &'a ManagedServer,
    connection: Option<McpConnection>,
}

impl ManagedServer {
    pub fn new(
        name: &str,
        settings: &McpServer,
        default_timeout: Duration,
        launcher: Arc<McpLauncher>,
    ) -> ManagedServer {
        let timeout = settings.timeout.unwrap_or(default_timeout);
        ManagedServer { name: name.into(), settings: settings.clone(), timeout, launcher, state: Mutex::default() }
    }

    /// Returns a one-line status, which may contain untrusted text.
    pub fn format_status(&self) -> String {
        let state = self.state.lock();
        let line = match (&state.connection, &state.last_error) {
            _ if self.settings.disabled => "disabled".into(),
            _ if state.lease_waker.is_some() => "busy".into(),
            (Some(connection), _) if connection.is_alive() => format!("connected: {}", connection.format_summary()),
            (Some(_), _) => "ended; it starts again on next use".into(),
            (None, Some(message)) => format!("failed: {}", text::truncate_line(&message.replace('\n', " "), 200)),
            (None, None) => "not started; it starts on first use".into(),
        };
        if state.has_excessive_stderr { format!("{line}; it floods stderr") } else { line }
    }

    /// Returns whether the server process runs outside the project directory, so that relative paths would resolve
    /// incorrectly.
    pub fn is_outside_project(&self) -> bool {
        self.launcher.should_start_in_home_directory(&self.settings)
    }

    /// Runs `operation` on the connection, connecting first if needed. Errors include the server name.
    pub fn with_connection<T>(
        &self,
        output: &dyn Output,
        operation: impl Fn(&mut McpConnection) -> Result<T, McpError>,
    ) -> Result<T> {
        let mut lease = self.acquire_lease()?;
        let mut result = lease.ensure_connected(output).and_then(&operation);
        // A server that reports an expired session has not executed the request, so a retry is safe.
        if matches!(result, Err(McpError::SessionExpired)) {
            result = lease.ensure_connected(output).and_then(&operation);
        }
        self.report_excessive_stderr(&lease, output);
        let message = match result {
            Ok(value) => return Ok(value),
            Err(McpError::Interrupted) => return Err(Error::interrupted()),
            Err(error) => self.format_error(error),
        };
        if !lease.connection.as_ref().is_some_and(McpConnection::is_alive) {
            lease.connection = None;
            self.state.lock().last_error = Some(message.clone());
        }
        Err(self.add_server_context(Error::failure(message)))
    }

    /// Runs the server's OAuth flow and stores the grant.
    pub fn sign_in(&self, browser: &dyn Browser) -> Result<()> {
        let build_endpoint = || self.launcher.build_endpoint(&self.name, &self.settings);
        let authenticated_endpoint = build_endpoint().map_err(|error| self.add_server_context(error))?;
        let Some(stored_grant) = &authenticated_endpoint.grant else {
            return Err(
                self.add_server_context(Error::usage("its `headers` hold a token, which is used instead of a sign-in"))
            );
        };
        // An unauthenticated request returns a challenge that identifies the authorization server. If the request
        // succeeds, discovery starts from an empty challenge.
        let create_anonymous_transport = || -> Result<Box<dyn Transport>> {
            let mut endpoint = build_endpoint()?;
            endpoint.grant = None;
            Ok(Box::new(HttpTransport::new(endpoint)))
        };
        let challenge = match McpConnection::open(create_anonymous_transport, Roots::default(), self.timeout) {
            Ok(_) => Box::default(),
            Err(McpError::Unauthorized { challenge, .. }) => challenge,
            Err(McpError::Interrupted) => return Err(Error::interrupted()),
            Err(error) => return Err(self.add_server_context(Error::failure(self.format_error(error)))),
        };
        let settings = self.launcher.expand_oauth_settings(&self.settings)?;
        let grant = discovery::sign_in(
            &authenticated_endpoint.url,
            &challenge,
            &settings,
            stored_grant.read_grant().as_ref(),
            browser,
        );
        stored_grant.write_grant(grant.map_err(|error| self.add_server_context(error))?)?;
        // Close the connection, whose session belongs to the previous credentials.
        self.acquire_lease()?.connection = None;
        Ok(())
    }

    fn format_error(&self, error: McpError) -> String {
        let mut message = error.into_message(&self.name, self.timeout);
        self.launcher.secrets.redact_text(&mut message);
        message
    }

    fn add_server_context(&self, error: Error) -> Error {
        if error.kind == ErrorKind::Interrupted {
            return error;
        }
        Error::new(error.kind, format!("MCP server `{}`: {error}", self.name))
    }

    fn acquire_lease(&self) -> Result<ConnectionLease<'_>> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let lease_waker = {
                let mut state = self.state.lock();
                let Some(lease_waker) = state.lease_waker.clone() else {
                    state.lease_waker = Some(Arc::new(Waker::new()?));
                    state.last_error = None;
                    return Ok(ConnectionLease { server: self, connection: state.connection.take() });
                };
                lease_waker
            };
            if os::wait_for_readiness(&[Interest::Read(lease_waker.as_fd())], Some(deadline))?.is_none() {
                return Err(Error::failure(format!("MCP server `{}` is busy with other calls; try again", self.name)));
            }
        }
    }

    fn report_excessive_stderr(&self, lease: &ConnectionLease, output: &dyn Output) {
        let has_excessive_stderr = lease
            .connection
            .as_ref()
            .is_some_and(|connection| connection.get_stderr_byte_count() > STDERR_WARNING_BYTES);
        if has_excessive_stderr && !self.state.lock().has_excessive_stderr {
            self.state.lock().has_excessive_stderr = true;
            output.emit(Event::new_status(format!("MCP server `{}` floods stderr; only the end is kept", self.name)));
        }
    }
}

impl ConnectionLease<'_> {
    /// Returns the connection, reconnecting if it is missing or no longer usable.
    fn ensure_connected(&mut self, output: &dyn Output) -> Result<&mut McpConnection, McpError> {
        let ManagedServer { name, settings, launcher, timeout, .. } = self.server;
        if let Some(connection) = &mut self.connection {
            connection.check_health()?;
            if !connection.is_alive() {
                self.connection = None;
                output.emit(Event::new_status(format!("MCP server `{name}` was lost; reconnecting")));
            }
        }
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => McpConnection::open(
                || launcher.create_transport(name, settings),
                launcher.build_roots(settings),
                *timeout,
            )?,
        };
        Ok(self.connection.insert(connection))
    }
}

impl Drop for ConnectionLease<'_> {
    fn drop(&mut self) {
        let mut state = self.server.state.lock();
        state.connection = self.connection.take();
        if let Some(lease_waker) = state.lease_waker.take() {
            lease_waker.wake_poller();
        }
    }
}
