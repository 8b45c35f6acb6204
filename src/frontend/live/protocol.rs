//! The messages on a session's socket, one JSON value per line.
//!
//! `Request::Status`, `Request::Stop` and the fields of `LiveStatus` are the same in every version, so any version can
//! list and stop any other. An incompatible change to another message increments `PROTOCOL_VERSION`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::context::{Error, Level, Result, Usage};
use crate::os::signal::Signal;
use crate::os::{self, Interest, session_socket};

pub(super) const PROTOCOL_VERSION: u32 = 1;
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// What a session is doing in any front end, ordered by how urgently it needs the user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    /// A question is open.
    Waiting,
    Working,
    #[default]
    Idle,
}

impl SessionState {
    pub fn as_str(self) -> &'static str {
        match self {
            SessionState::Waiting => "waiting",
            SessionState::Working => "working",
            SessionState::Idle => "idle",
        }
    }
}

/// A live session's description of itself. All strings are untrusted text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveStatus {
    pub id: String,
    pub directory: String,
    pub title: String,
    pub state: SessionState,
    /// The running call, the open question or the phase of the reply, as one line.
    pub step: String,
    /// The time at which `state` last changed, in Unix milliseconds.
    pub state_changed_ms: i64,
    pub usage: Usage,
    pub is_attached: bool,
    pub pid: u32,
    pub version: String,
    pub protocol_version: u32,
}

/// The first message of a connection.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// Answered with a `LiveStatus`.
    Status,
    /// Terminates the session. The connection closes when its process exits.
    Stop,
    /// Answered with `Reply::Finished` once the session is not working.
    Wait,
    Send(SendRequest),
    /// Accompanied by the client's stdin, stdout and stderr.
    Attach(AttachRequest),
}

#[derive(Serialize, Deserialize)]
pub struct SendRequest {
    pub text: String,
    /// The value of `TurnInput::attached`.
    pub attached: String,
    pub options: JoinOptions,
}

#[derive(Serialize, Deserialize)]
pub struct AttachRequest {
    /// The value of `--mode`.
    pub mode: Option<String>,
    /// The environment variables that describe the client's terminal.
    pub variables: BTreeMap<String, String>,
    pub prompt: Option<String>,
    pub options: JoinOptions,
}

/// The client's flags, for a session that was started with other flags.
#[derive(Default, Serialize, Deserialize)]
pub struct JoinOptions {
    pub level: Option<Level>,
    /// The flags that apply only at startup, which the session reports as ignored.
    pub startup_flags: Vec<String>,
}

/// A message from an attached client.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientMessage {
    /// A signal that the client received in place of the session process.
    Signal(Signal),
    /// The client is about to stop itself, as `Reply::Suspend` requested.
    Suspending,
    Resumed,
    /// The result of `Reply::EditDraft`.
    DraftEdited(Result<String>),
}

/// The stdout text and the error with which a client exits.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub output: String,
    pub error: Option<Error>,
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Outcome {
        Outcome { output: String::new(), error: Some(error) }
    }
}

impl From<String> for Outcome {
    fn from(output: String) -> Outcome {
        Outcome { output, error: None }
    }
}

/// A message from the session.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The session queued the message of a `Request::Send`.
    Accepted {
        id: String,
        notices: Vec<String>,
    },
    /// The session controls the terminal. The client writes `reset_sequence` if the session process is killed.
    Attached {
        reset_sequence: String,
    },
    /// Output that the terminal did not accept without blocking, which the client writes instead.
    Write(Vec<u8>),
    /// Job control and the external editor require a process whose controlling terminal this is.
    Suspend,
    EditDraft(String),
    /// The client must repeat its request on `socket`, with its prompt and flags if `keeps_arguments` is true.
    Redirect {
        socket: OsString,
        keeps_arguments: bool,
    },
    /// The client must exit, and the session may continue.
    Finished(Outcome),
    /// The client must exit, and the session process is exiting.
    Exiting(Outcome),
}

/// One end of a connection between a client and a session.
pub struct Connection {
    pub(super) stream: UnixStream,
    buffer: Vec<u8>,
    /// The length of the prefix of `buffer` that contains no newline.
    searched_length: usize,
    /// The file descriptors received so far.
    pub(super) descriptors: Vec<OwnedFd>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Connection {
        Connection { stream, buffer: Vec::new(), searched_length: 0, descriptors: Vec::new() }
    }

    /// Returns a second handle to the connection, for sending.
    pub fn try_clone(&self) -> io::Result<Connection> {
        self.stream.try_clone().map(Connection::new)
    }

    pub fn send_message(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with_descriptors(message, &[])
    }

    pub fn send_with_descriptors(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        session_socket::send_bytes(&self.stream, &line, descriptors)
    }

    /// Blocks until a message arrives. Returns `None` if the peer closes the connection or `deadline` passes.
    pub fn receive_message<T: DeserializeOwned>(&mut self, deadline: Option<Instant>) -> Result<Option<T>> {
        self.receive_when_readable(|interest| Ok(os::wait_for_readiness(&[interest], deadline)?.is_some()))
    }

    /// Like `receive_message`, but without a `wait`, so that a `WaitHook` can call it.
    pub(super) fn receive_without_hook<T: DeserializeOwned>(&mut self, deadline: Instant) -> Result<Option<T>> {
        self.receive_when_readable(|interest| {
            // A signal ends the poll early.
            while !interest.is_ready_within(deadline.saturating_duration_since(Instant::now())) {
                if Instant::now() >= deadline {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    fn receive_when_readable<T: DeserializeOwned>(
        &mut self,
        wait_until_readable: impl Fn(Interest) -> Result<bool>,
    ) -> Result<Option<T>> {
        let mut chunk = [0; 8 << 10];
        loop {
            if let Some(index) = memchr::memchr(b'\n', &self.buffer[self.searched_length..]) {
                let rest = self.buffer.split_off(std::mem::take(&mut self.searched_length) + index + 1);
                return serde_json::from_slice(&std::mem::replace(&mut self.buffer, rest))
                    .map_err(|error| Error::failure(format!("invalid message on a session socket: {error}")));
            }
            self.searched_length = self.buffer.len();
            if self.buffer.len() > MAX_MESSAGE_BYTES {
                return Err(Error::failure(format!("a message exceeds {} MiB", MAX_MESSAGE_BYTES >> 20)));
            }
            if !wait_until_readable(Interest::Read(self.stream.as_fd()))? {
                return Ok(None);
            }
            match session_socket::receive_bytes(&self.stream, &mut chunk, &mut self.descriptors) {
                Ok(byte_count @ 1..) => self.buffer.extend_from_slice(&chunk[..byte_count]),
                Ok(0) | Err(_) => return Ok(None),
            }
        }
    }
}
