//! The loopback web server: access control and routing.
//!
//! Every URL path starts with the access token. A cookie is unsuitable, since browsers send it to every port of the
//! host.

mod diff;
mod feed;
mod http;
mod markdown;
mod markup;
mod pending_input;
mod protocol;
mod question;
mod reply_stream;
mod session;
mod sessions;
mod settings;
mod tab;
mod transcript;
mod websocket;

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;

use crate::NAME;
use crate::context::{Error, Result, text};
use crate::os::{self, CancellationToken, Interest};
use http::{ErrorResponse, HttpConnection, RequestHead, reject_request};
use protocol::NewSession;
pub use sessions::{DemoConfig, SessionManager};
use websocket::WebSocket;

const MAX_CONNECTIONS: usize = 64;
/// The maximum number of connected tabs. Less than `MAX_CONNECTIONS`, so that WebSockets cannot exhaust the connections
/// required by actions such as Stop.
const MAX_TABS: usize = 40;

macro_rules! page_files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

/// The name and content of each embedded file.
const STATIC_FILES: &[(&str, &str)] = page_files![
    "index.html",
    "style.css",
    "icon.svg",
    "app.js",
    "call.js",
    "common.js",
    "composer.js",
    "connection.js",
    "diff.js",
    "draft.js",
    "markdown.js",
    "pickers.js",
    "question.js",
    "report.js",
    "sidebar.js",
    "transcript.js"
];

/// A non-blocking counting semaphore.
#[derive(Default)]
struct SlotCounter(Arc<()>);

impl SlotCounter {
    /// Returns a guard that releases its semaphore slot on drop, or `None` if `max_slots` slots are in use.
    fn try_acquire_slot(&self, max_slots: usize) -> Option<Arc<()>> {
        let slot = self.0.clone();
        if Arc::strong_count(&slot) > max_slots + 1 { None } else { Some(slot) }
    }
}

/// The listening socket and the state shared by request handlers.
pub struct WebServer {
    listener: TcpListener,
    token: String,
    sessions: SessionManager,
    connections: SlotCounter,
    tabs: SlotCounter,
}

impl WebServer {
    /// Binds to `port` on loopback. Port 0 selects a free port.
    pub fn bind_port(port: u16, sessions: SessionManager) -> Result<WebServer> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            Error::usage(format!("cannot listen on port {port}: {error}; choose another, or leave out --port"))
        })?;
        listener.set_nonblocking(true)?;
        let token = os::generate_random_hex(16);
        Ok(WebServer { listener, token, sessions, connections: SlotCounter::default(), tabs: SlotCounter::default() })
    }

    pub fn format_url(&self) -> Result<String> {
        Ok(format!("http://{}/{}/", self.listener.local_addr()?, self.token))
    }

    /// Accepts connections until this thread is cancelled, then interrupts every turn.
    pub fn serve_connections(self) -> Result<()> {
        let cancel = CancellationToken::get_current_token();
        std::thread::scope(|scope| {
            let error = loop {
                if let Err(error) = os::wait_for_readiness(&[Interest::Read(self.listener.as_fd())], None) {
                    break error;
                }
                if let Ok(connection) = self.listener.accept().and_then(|(stream, _)| HttpConnection::new(stream))
                    && let Some(slot) = self.connections.try_acquire_slot(MAX_CONNECTIONS)
                {
                    scope.spawn(|| {
                        let _slot = slot;
                        cancel.bind_to_thread();
                        self.handle_connection(connection);
                    });
                }
            };
            cancel.cancel();
            self.sessions.interrupt_all_sessions();
            Err(error)
        })
    }

    fn handle_connection(&self, mut connection: HttpConnection) {
        if let Err(ErrorResponse { status, message }) = self.route_request(&mut connection) {
            let _ = connection.send_response(status, "text/plain", &format!("{message}\n"));
        }
        connection.close();
    }

    /// Validates the `Host` and `Origin` headers and the token. Returns the path after the token.
    fn authorize_request<'a>(&self, head: &'a RequestHead) -> Result<&'a str, ErrorResponse> {
        let host = head.get_header("host").unwrap_or_default();
        // Accept any port in the `Host` header, because a tunnel may forward from a different port.
        let name = match host.rsplit_once(':') {
            Some((name, port)) if port.parse::<u16>().is_ok() => name,
            _ => host,
        };
        if !["127.0.0.1", "localhost", "[::1]"].contains(&name) {
            return reject_request(403, "this page is only served as localhost or 127.0.0.1");
        }
        if head.get_header("origin").is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return reject_request(403, "requests from other pages are refused");
        }
        match head.path.strip_prefix('/').and_then(|path| path.split_once('/')) {
            // Compare digests, so that timing does not reveal how much of the token matches.
            Some((token, path))
                if text::compute_sha256(token.as_bytes()) == text::compute_sha256(self.token.as_bytes()) =>
            {
                Ok(path)
            }
            _ => reject_request(
                403,
                format!("open the whole address that `{NAME} web` printed; it changes with each start"),
            ),
        }
    }

    fn route_request(&self, connection: &mut HttpConnection) -> Result<(), ErrorResponse> {
        let head = connection.read_head()?;
        let path: Vec<_> = self.authorize_request(&head)?.split('/').collect();
        let sessions = &self.sessions;
        match (head.method.as_str(), path.as_slice()) {
            ("GET", ["sessions"]) => connection.send_json_response(&sessions.list_sessions()?),
            ("POST", ["sessions"]) => connection.send_json_response(&NewSession { id: sessions.create_session()? }),
            ("GET", ["sessions", id, "events"]) => self.stream_session_events(id, &head, connection),
            ("POST", ["sessions", id]) => {
                let action = connection.read_json(&head)?;
                let result = sessions.open_session(id)?.handle_action(action);
                sessions.close_unused_sessions();
                connection.send_json_response(&result?)
            }
            ("GET", ["models"]) => connection.send_json_response(&settings::list_models(&sessions.setup)?),
            ("GET", ["endpoints"]) => connection.send_json_response(&settings::list_endpoints(&sessions.setup)?),
            ("POST", ["endpoints"]) => {
                settings::update_endpoint(&sessions.setup, connection.read_json(&head)?)?;
                sessions.reload_models();
                connection.send_json_response(&settings::list_endpoints(&sessions.setup)?)
            }
            ("GET", [name]) if let Some((media_type, content)) = find_static_file(name) => {
                Ok(connection.send_response(200, media_type, content)?)
            }
            _ => reject_request(404, "there is nothing at this address"),
        }
    }

    /// Streams the updates of session `id` over a WebSocket until the tab disconnects.
    fn stream_session_events(
        &self,
        id: &str,
        head: &RequestHead,
        connection: &mut HttpConnection,
    ) -> Result<(), ErrorResponse> {
        let Some(key) = websocket::get_handshake_key(head) else {
            return reject_request(426, "this address is a WebSocket");
        };
        // A page cannot read the response to a failed handshake, so complete the handshake first and send any error as
        // a WebSocket message.
        let mut socket = WebSocket::accept_handshake(connection, key)?;
        let slot = self.tabs.try_acquire_slot(MAX_TABS);
        let open_result = match slot {
            Some(_) => self.sessions.open_session(id),
            None => Err(Error::failure(format!("{MAX_TABS} tabs are open; close one"))),
        };
        // After the handshake, an error only means that the tab disconnected.
        let _ = match open_result {
            Ok(session) => tab::stream_updates(&session.feed, &mut socket),
            Err(error) => tab::send_unavailable_update(&error, &mut socket),
        };
        self.sessions.close_unused_sessions();
        Ok(())
    }
}

/// Returns the media type and content of the embedded file `name`.
fn find_static_file(name: &str) -> Option<(&'static str, &'static str)> {
    let file_name = if name.is_empty() { "index.html" } else { name };
    let (_, content) = STATIC_FILES.iter().find(|(name, _)| *name == file_name)?;
    let media_type = match file_name.rsplit('.').next()? {
        "html" => "text/html",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        _ => "text/javascript",
    };
    Some((media_type, content))
}
