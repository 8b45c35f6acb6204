//! A minimal HTTP/1.1 server: one size-limited request and one complete response per connection.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::{Error, ErrorKind};
use crate::os::{self, Interest};

const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_BODY_BYTES: usize = 4 << 20;
/// The timeout for reading a request head or body, and for each blocked write.
const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for the peer to close the connection after the write side is shut down.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// `Referrer-Policy` prevents leaking the access token in the URL. Trusted Types forbid parsing strings as HTML.
const SECURITY_HEADERS: &str = "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'\r\n\
    Referrer-Policy: no-referrer\r\n\
    X-Content-Type-Options: nosniff\r\n\
    Cross-Origin-Opener-Policy: same-origin\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Cache-Control: no-store\r\n\
    Connection: close\r\n";

/// An error response: the HTTP status and a message that the page displays.
pub struct ErrorResponse {
    pub status: u16,
    pub message: String,
}

pub fn reject_request<T>(status: u16, message: impl Into<String>) -> Result<T, ErrorResponse> {
    Err(ErrorResponse { status, message: message.into() })
}

impl From<Error> for ErrorResponse {
    fn from(error: Error) -> ErrorResponse {
        ErrorResponse { status: if error.kind == ErrorKind::Usage { 400 } else { 409 }, message: error.message }
    }
}

impl From<io::Error> for ErrorResponse {
    fn from(error: io::Error) -> ErrorResponse {
        ErrorResponse { status: 400, message: format!("cannot read the complete request: {error}") }
    }
}

/// The request line and headers.
pub struct RequestHead {
    pub method: String,
    /// The path without the query string.
    pub path: String,
    headers: Vec<(String, String)>,
}

impl RequestHead {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(header_name, _)| header_name.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }
}

/// A client socket that blocks only in `os::wait`, so that cancellation closes every connection immediately.
pub struct HttpConnection {
    stream: TcpStream,
    /// Received bytes that are not yet parsed.
    read_buffer: Vec<u8>,
}

impl HttpConnection {
    pub fn new(stream: TcpStream) -> io::Result<HttpConnection> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(HttpConnection { stream, read_buffer: Vec::new() })
    }

    fn wait_until_ready(&self, interest: Interest, deadline: Instant) -> io::Result<()> {
        match os::wait_for_readiness(&[interest], Some(deadline)).map_err(io::Error::other)? {
            Some(_) => Ok(()),
            None => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    fn fill_buffer(&mut self, deadline: Instant) -> io::Result<()> {
        self.wait_until_ready(Interest::Read(self.as_fd()), deadline)?;
        let mut buffer = [0; 16 << 10];
        match self.stream.read(&mut buffer) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(byte_count) => self.read_buffer.extend_from_slice(&buffer[..byte_count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn read_head(&mut self) -> Result<RequestHead, ErrorResponse> {
        let deadline = Instant::now() + IO_TIMEOUT;
        while self.read_buffer.len() < MAX_HEAD_BYTES {
            self.fill_buffer(deadline)?;
            let mut headers = [httparse::EMPTY_HEADER; 100];
            let mut request = httparse::Request::new(&mut headers);
            let parsed =
                request.parse(&self.read_buffer).or_else(|error| reject_request(400, format!("not HTTP: {error}")))?;
            let httparse::Status::Complete(length) = parsed else { continue };
            let to_owned_header =
                |header: &httparse::Header| (header.name.into(), String::from_utf8_lossy(header.value).into());
            let head = RequestHead {
                method: request.method.unwrap_or_default().into(),
                path: request.path.and_then(|path| path.split('?').next()).unwrap_or_default().into(),
                headers: request.headers.iter().map(to_owned_header).collect(),
            };
            self.read_buffer.drain(..length);
            return Ok(head);
        }
        reject_request(431, format!("the request's head is over the limit of {} KiB", MAX_HEAD_BYTES >> 10))
    }

    fn read_body(&mut self, head: &RequestHead) -> Result<&[u8], ErrorResponse> {
        let Some(length) = head.get_header("content-length").and_then(|length| length.parse::<usize>().ok()) else {
            return reject_request(411, "the request needs a Content-Length");
        };
        if length > MAX_BODY_BYTES {
            let advice = "save it to a file and name that with @";
            return reject_request(
                413,
                format!("the message is over the limit of {} MiB; {advice}", MAX_BODY_BYTES >> 20),
            );
        }
        let deadline = Instant::now() + IO_TIMEOUT;
        while self.read_buffer.len() < length {
            self.fill_buffer(deadline)?;
        }
        Ok(&self.read_buffer[..length])
    }

    pub fn read_json<T: DeserializeOwned>(&mut self, head: &RequestHead) -> Result<T, ErrorResponse> {
        let body = self.read_body(head)?;
        serde_json::from_slice(body)
            .or_else(|error| reject_request(400, format!("invalid JSON in the request body: {error}")))
    }

    pub fn write_bytes(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.wait_until_ready(Interest::Write(self.as_fd()), Instant::now() + IO_TIMEOUT)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn send_response(&mut self, status: u16, media_type: &str, body: &str) -> io::Result<()> {
        let code = ureq::http::StatusCode::from_u16(status).ok();
        let reason = code.and_then(|code| code.canonical_reason()).unwrap_or_default();
        let response = format!(
            "HTTP/1.1 {status} {reason}\r\nContent-Type: {media_type}; charset=utf-8\r\nContent-Length: {}\r\n\
             {SECURITY_HEADERS}\r\n{body}",
            body.len()
        );
        self.write_bytes(response.as_bytes())
    }

    pub fn send_json_response(&mut self, body: &impl Serialize) -> Result<(), ErrorResponse> {
        let json = serde_json::to_string(body)
            .or_else(|error| reject_request(500, format!("cannot serialize the response: {error}")))?;
        Ok(self.send_response(200, "application/json", &json)?)
    }

    /// Drains the input before closing. Unread input would cause a TCP reset, and the peer would lose the error
    /// response.
    pub fn close(mut self) {
        let _ = self.stream.shutdown(Shutdown::Write);
        let deadline = Instant::now() + LINGER_TIMEOUT;
        while Instant::now() < deadline && self.fill_buffer(deadline).is_ok() {
            self.read_buffer.clear();
        }
    }
}

impl AsFd for HttpConnection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
