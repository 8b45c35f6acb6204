//! The session's side of its socket. Each connection has a thread, which answers `Request::Status` itself and passes
//! the other requests to the session's thread.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::protocol::{AttachRequest, ClientMessage, Connection, LiveStatus, Outcome, PROTOCOL_VERSION, Reply};
use super::protocol::{Request, SendRequest, SessionState};
use crate::context::{Error, ErrorKind, Result};
use crate::os::session_socket::{self, SocketFile};
use crate::os::signal::{self, Signal};
use crate::os::{self, Interest, Mutex, PollableChannel, Sender};
use crate::{NAME, VERSION};

/// The timeout of a write to a client, which may be stopped or blocked on its terminal.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The sending end of a client's connection. Dropping it closes the connection.
pub struct Peer {
    id: u64,
    connection: Connection,
}

impl Peer {
    /// Sends `reply`. A failure is ignored, because the connection's thread reports the disconnection.
    pub fn send_reply(&self, reply: &Reply) {
        let _ = self.connection.send_message(reply);
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.connection.stream.shutdown(Shutdown::Both);
    }
}

/// A request or message that the session's thread must handle.
pub enum LiveEvent {
    /// An attach request, with the client's stdin, stdout and stderr.
    Attach(AttachRequest, [OwnedFd; 3], Peer),
    Send(SendRequest, Peer),
    /// A message from the client with the given id, or `None` after the client disconnects.
    Message(u64, Option<ClientMessage>),
    /// A request that needs no handling other than a wake-up.
    Wake,
}

/// The state that the connection threads share with the session's thread.
struct SharedState {
    status: Mutex<LiveStatus>,
    /// The clients of `hame wait`.
    waiters: Mutex<Vec<Peer>>,
    events: Sender<LiveEvent>,
}

/// The connections of one live session.
pub struct LiveServer {
    pub events: PollableChannel<LiveEvent>,
    shared: Arc<SharedState>,
    /// The attached client, or the client that started the process until it has a reply.
    client: RefCell<Option<Peer>>,
    socket_file: Cell<Option<SocketFile>>,
}

impl LiveServer {
    /// Creates a server whose first connection is `stream`, from the client that started this process.
    pub fn new(stream: UnixStream) -> io::Result<LiveServer> {
        let events = PollableChannel::new()?;
        let status = LiveStatus {
            pid: std::process::id(),
            version: VERSION.into(),
            protocol_version: PROTOCOL_VERSION,
            state_changed_ms: jiff::Timestamp::now().as_millisecond(),
            ..LiveStatus::default()
        };
        let shared =
            Arc::new(SharedState { status: Mutex::new(status), waiters: Mutex::default(), events: events.sender() });
        spawn_connection_thread(stream, shared.clone())?;
        Ok(LiveServer { events, shared, client: RefCell::default(), socket_file: Cell::default() })
    }

    /// Blocks until the first connection sends its request or closes.
    pub fn receive_first_event(&self) -> Result<Option<LiveEvent>> {
        // Taking a message leaves the descriptor readable, so wait for the wake-up and clear it.
        os::wait_for_readiness(&[Interest::Read(self.events.as_fd())], None)?;
        let first_event = self.events.try_receive_message();
        if let Some(next_event) = self.events.try_receive_message() {
            self.shared.events.send(next_event);
        }
        Ok(first_event)
    }

    /// Creates the session's socket in `state_directory`, which makes the session visible to other processes.
    pub fn start_listening(&self, state_directory: &Path) -> Result<()> {
        let (listener, socket_file) = session_socket::create_listener(state_directory)
            .map_err(|error| Error::from_file_operation("create a socket in", state_directory, error))?;
        let shared = self.shared.clone();
        std::thread::Builder::new().spawn(move || {
            for stream in listener.incoming() {
                if stream.and_then(|stream| spawn_connection_thread(stream, shared.clone())).is_err() {
                    // The process is out of file descriptors or threads.
                    let _ = os::sleep(ACCEPT_RETRY_DELAY);
                }
            }
        })?;
        self.socket_file.set(Some(socket_file));
        Ok(())
    }

    /// Applies `update` to the published status, and answers `hame wait` if a question is open.
    pub fn update_status(&self, update: impl FnOnce(&mut LiveStatus)) {
        let mut status = self.shared.status.lock();
        let previous_state = status.state;
        update(&mut status);
        if status.state != previous_state {
            status.state_changed_ms = jiff::Timestamp::now().as_millisecond();
        }
        if status.state == SessionState::Waiting {
            let LiveStatus { id, step, .. } = status.clone();
            drop(status);
            let message = format!("session {id} is waiting for you: {step}\nAnswer with: {NAME} attach {id}");
            self.answer_waiters(|| Error::new(ErrorKind::Approval, message).into());
        }
    }

    /// Sends the result of `get_outcome` to each client of `hame wait`.
    pub fn answer_waiters(&self, get_outcome: impl FnOnce() -> Outcome) {
        let waiters = std::mem::take(&mut *self.shared.waiters.lock());
        if !waiters.is_empty() {
            let reply = Reply::Finished(get_outcome());
            for waiter in waiters {
                waiter.send_reply(&reply);
            }
        }
    }

    pub fn set_client(&self, client: Peer) {
        self.client.replace(Some(client));
    }

    pub fn is_current_client(&self, client_id: u64) -> bool {
        self.client.borrow().as_ref().is_some_and(|client| client.id == client_id)
    }

    pub fn send_to_client(&self, reply: &Reply) {
        if let Some(client) = &*self.client.borrow() {
            client.send_reply(reply);
        }
    }

    /// Sends `last_reply` to the client, and closes its connection.
    pub fn disconnect_client(&self, last_reply: &Reply) {
        self.send_to_client(last_reply);
        self.client.take();
    }

    /// Removes the socket. Call it after the session's lock is released, so that a locked session is always reachable.
    pub fn stop_listening(&self) {
        self.socket_file.take();
    }
}

fn spawn_connection_thread(stream: UnixStream, shared: Arc<SharedState>) -> io::Result<()> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    std::thread::Builder::new().spawn(move || {
        if !matches!(serve_connection(id, Connection::new(stream), &shared), Ok(false)) {
            shared.events.send(LiveEvent::Message(id, None));
        }
    })?;
    Ok(())
}

/// Handles the request on `connection`. Returns whether the session's thread must learn of the disconnection.
fn serve_connection(id: u64, mut connection: Connection, shared: &SharedState) -> Result<bool> {
    let request = match connection.receive_message(None) {
        Ok(Some(request)) => request,
        Ok(None) => return Ok(true),
        Err(error) => {
            let error = Error::failure(format!("the session runs {NAME} {VERSION}, which reports: {error}"));
            connection.send_message(&Reply::Finished(error.into()))?;
            return Ok(true);
        }
    };
    // On macOS, the call fails if the client has already disconnected, and then no write can block.
    let _ = connection.stream.set_write_timeout(Some(WRITE_TIMEOUT));
    let event = match request {
        Request::Status => {
            let status = shared.status.lock().clone();
            let _ = connection.send_message(&status);
            return Ok(false);
        }
        Request::Stop => {
            signal::send_to_self(Signal::Terminate);
            // The kernel closes the connection when the process exits.
            std::mem::forget(connection);
            LiveEvent::Wake
        }
        Request::Wait => {
            shared.waiters.lock().push(Peer { id, connection });
            LiveEvent::Wake
        }
        Request::Send(request) => LiveEvent::Send(request, Peer { id, connection }),
        Request::Attach(request) => {
            let Ok(streams) = std::mem::take(&mut connection.descriptors).try_into() else {
                let error = Error::failure("the session could not receive this terminal's file descriptors");
                connection.send_message(&Reply::Finished(error.into()))?;
                return Ok(true);
            };
            shared.events.send(LiveEvent::Attach(request, streams, Peer { id, connection: connection.try_clone()? }));
            forward_client_messages(id, &mut connection, shared)?;
            return Ok(true);
        }
    };
    shared.events.send(event);
    Ok(false)
}

/// Passes the messages of an attached client to the session until the connection closes.
fn forward_client_messages(id: u64, connection: &mut Connection, shared: &SharedState) -> Result<()> {
    while let Some(message) = connection.receive_message(None)? {
        let ClientMessage::Signal(signal) = message else {
            shared.events.send(LiveEvent::Message(id, Some(message)));
            continue;
        };
        // A real signal also interrupts code that is not in a wait.
        signal::send_to_self(signal);
        if signal == Signal::Terminate {
            shared.events.send(LiveEvent::Wake);
        }
    }
    Ok(())
}
