//! Receives the OAuth redirect, from a local browser or as a URL pasted on standard input.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{Browser, build_auth_error, decode_form_fields};
use crate::NAME;
use crate::context::{Error, LineSplitter, Result};
use crate::os::{self, Interest, stdio};

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// The maximum number of concurrent connections. Browsers open speculative connections that may remain idle.
const MAX_CONNECTIONS: usize = 16;

/// The query parameters of the redirect.
type RedirectParameters = BTreeMap<String, String>;

/// A loopback socket that receives the redirect.
pub struct RedirectListener {
    socket: TcpListener,
    redirect_uri: String,
}

/// A browser connection and the request bytes received so far.
struct BrowserConnection {
    stream: TcpStream,
    request: Vec<u8>,
}

impl RedirectListener {
    /// Listens on `port`, or on an ephemeral port if `port` is 0. `host` is the loopback host name for the redirect
    /// URI.
    pub fn bind(host: &str, port: u16, path: &str) -> Result<RedirectListener> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map_err(|error| Error::failure(format!("cannot listen on port {port} for the sign-in: {error}")))?;
        socket.set_nonblocking(true)?;
        let redirect_uri = format!("http://{host}:{}{path}", socket.local_addr()?.port());
        Ok(RedirectListener { socket, redirect_uri })
    }

    pub fn redirect_uri(&self) -> &str {
        &self.redirect_uri
    }

    /// Returns the first redirect with the expected `state`, from the socket or standard input. Redirects with a
    /// different `state` are ignored.
    pub(super) fn wait_for_redirect(self, state: &str, browser: &dyn Browser) -> Result<RedirectParameters> {
        let deadline = Instant::now() + SIGN_IN_TIMEOUT;
        let mut connections: Vec<BrowserConnection> = Vec::new();
        let mut pasted_lines = LineSplitter::new(MAX_REQUEST_BYTES);
        let mut has_input = true;
        loop {
            let mut interests: Vec<_> =
                connections.iter().map(|connection| Interest::Read(connection.stream.as_fd())).collect();
            interests.push(Interest::Read(self.socket.as_fd()));
            if has_input {
                interests.push(Interest::Read(stdio::stdin()));
            }
            let Some(ready_index) = os::wait_for_readiness(&interests, Some(deadline))? else {
                return Err(build_auth_error("the sign-in was not finished within 15 minutes; start it again"));
            };
            let parameters = if ready_index < connections.len() {
                if connections[ready_index].read_request() {
                    connections.remove(ready_index).send_response(state)
                } else {
                    None
                }
            } else if ready_index == connections.len() {
                self.accept_connection(&mut connections);
                None
            } else {
                has_input = read_available_stdin(&mut pasted_lines)?;
                parse_pasted_redirect(&mut pasted_lines, state, browser)?
            };
            if let Some(parameters) = parameters {
                return Ok(parameters);
            }
        }
    }

    fn accept_connection(&self, connections: &mut Vec<BrowserConnection>) {
        let Ok((stream, _)) = self.socket.accept() else { return };
        if stream.set_nonblocking(true).is_ok() {
            connections.push(BrowserConnection { stream, request: Vec::new() });
        }
        if connections.len() > MAX_CONNECTIONS {
            connections.remove(0);
        }
    }
}

impl BrowserConnection {
    /// Reads the available bytes. Returns whether the request is complete or the connection has ended.
    fn read_request(&mut self) -> bool {
        let mut buffer = [0; 8 << 10];
        match self.stream.read(&mut buffer) {
            Ok(0) => true,
            Ok(byte_count) => {
                self.request.extend_from_slice(&buffer[..byte_count]);
                self.request.len() > MAX_REQUEST_BYTES || memchr::memmem::find(&self.request, b"\r\n\r\n").is_some()
            }
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        }
    }

    fn send_response(mut self, state: &str) -> Option<RedirectParameters> {
        let request = String::from_utf8_lossy(&self.request);
        let parameters = parse_redirect(request.split(' ').nth(1).unwrap_or_default(), state);
        let (status, page) = match parameters {
            Some(_) => ("200 OK", format!("You can close this page, and go back to {NAME}.\n")),
            None => ("404 Not Found", format!("This is not the sign-in that {NAME} is waiting for.\n")),
        };
        let length = page.len();
        let head = format!("content-type: text/plain\r\ncontent-length: {length}\r\nconnection: close");
        // Ignore a write error: the sign-in does not depend on the HTTP response to the browser.
        let _ = self.stream.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{page}").as_bytes());
        parameters
    }
}

/// Reads available standard input into `lines`. Returns `false` at end of file.
fn read_available_stdin(lines: &mut LineSplitter) -> Result<bool> {
    let mut buffer = [0; 4096];
    match stdio::read_stdin(&mut buffer, Some(Instant::now()))? {
        Some(0) => {
            lines.mark_end_of_input();
            return Ok(false);
        }
        Some(byte_count) => lines.push(&buffer[..byte_count]),
        None => {}
    }
    Ok(true)
}

fn parse_pasted_redirect(
    lines: &mut LineSplitter,
    state: &str,
    browser: &dyn Browser,
) -> Result<Option<RedirectParameters>> {
    while let Some(line) = lines.read_next_line()? {
        let line = String::from_utf8_lossy(line);
        let url = line.trim().trim_matches(['"', '\'', '<', '>']);
        if let Some(parameters) = parse_redirect(url, state) {
            return Ok(Some(parameters));
        }
        if !url.is_empty() {
            browser.report_error(
                "that is not this sign-in's redirect URL; paste the whole address, which has `code=` in it",
            );
        }
    }
    Ok(None)
}

fn parse_redirect(url: &str, state: &str) -> Option<RedirectParameters> {
    let (_, query) = url.split('#').next()?.split_once('?')?;
    let parameters = decode_form_fields(query);
    let has_expected_state = parameters.get("state").is_some_and(|actual| actual == state);
    let has_result = parameters.contains_key("code") || parameters.contains_key("error");
    (has_expected_state && has_result).then_some(parameters)
}
