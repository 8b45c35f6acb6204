//! Finds live sessions by querying every socket in the state directory.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::protocol::{Connection, LiveStatus, PROTOCOL_VERSION, Request, SessionState};
use crate::agent::{Setup, Start};
use crate::context::{Error, Result};
use crate::os::session_socket;
use crate::{NAME, VERSION};

/// The timeout for a batch of status requests. A thread of its own answers each, so only a stopped process exceeds it.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// The number of concurrent status requests, which is below the smallest default limit on open files.
const BATCH_SIZE: usize = 128;

/// A session that is running in a process that accepts connections.
#[derive(Debug)]
pub struct LiveSession {
    pub status: LiveStatus,
    pub socket: PathBuf,
}

impl LiveSession {
    /// Fails if the session runs a version of hame with a different protocol.
    pub fn check_protocol_version(&self) -> Result<()> {
        let LiveStatus { id, version, protocol_version, .. } = &self.status;
        if *protocol_version == PROTOCOL_VERSION {
            return Ok(());
        }
        Err(Error::failure(format!(
            "session {id} runs {NAME} {version} with protocol {protocol_version}, and this is {NAME} {VERSION} with \
             protocol {PROTOCOL_VERSION}. Use that version, or run `{NAME} stop {id}` and then `{NAME} --resume {id}`."
        )))
    }
}

/// Returns the live sessions of every directory, those that need the user first, then by the age of their state. A
/// `WaitHook` may call this function.
pub fn list_live_sessions(state_directory: &Path) -> Vec<LiveSession> {
    let mut sessions = Vec::new();
    for batch in session_socket::list_socket_paths(state_directory).chunks(BATCH_SIZE) {
        let send_request = |socket: &PathBuf| {
            let connection = Connection::new(session_socket::connect_to_socket(socket).ok()?);
            connection.send_message(&Request::Status).ok()?;
            Some((connection, socket.clone()))
        };
        let requests: Vec<_> = batch.iter().filter_map(send_request).collect();
        let deadline = Instant::now() + STATUS_TIMEOUT;
        for (mut connection, socket) in requests {
            if let Ok(Some(status)) = connection.receive_without_hook(deadline) {
                sessions.push(LiveSession { status, socket });
            }
        }
    }
    sessions.sort_by_key(|session| (session.status.state, session.status.state_changed_ms));
    sessions
}

/// Finds the live session whose id starts with `key`, or else whose title equals `key`.
pub fn find_live_session(state_directory: &Path, key: &str) -> Result<Option<LiveSession>> {
    if key.is_empty() {
        return Ok(None);
    }
    let prefix = key.to_lowercase();
    let (mut matches, others): (Vec<_>, Vec<_>) =
        list_live_sessions(state_directory).into_iter().partition(|session| session.status.id.starts_with(&prefix));
    if matches.is_empty() {
        matches = others.into_iter().filter(|session| session.status.title == key).collect();
    }
    if matches.len() > 1 {
        let ids: Vec<_> = matches.iter().map(|session| session.status.id.as_str()).collect();
        return Err(Error::usage(format!(
            "`{key}` matches several sessions ({}); give more of the id",
            ids.join(", ")
        )));
    }
    Ok(matches.pop())
}

/// Returns the session that `start` selects, if it is live. `--no-save` opens a copy instead.
pub fn find_session_to_join(setup: &Setup, start: &Start) -> Result<Option<LiveSession>> {
    if *start == Start::New || setup.options.no_save {
        return Ok(None);
    }
    let mut sessions = list_live_sessions(&setup.directories.state);
    // A session that has just started its first turn is the newest, although its message is not stored yet.
    let starting_index = sessions.iter().position(|LiveSession { status, .. }| {
        let is_selected = match start {
            Start::Resume(key) => status.id == *key,
            _ => {
                status.state != SessionState::Idle
                    && !status.title.is_empty()
                    && Path::new(&status.directory) == setup.workspace.cwd
            }
        };
        is_selected && setup.store.find_session(&status.id).is_err()
    });
    let index = match (starting_index, setup.find_stored_session(start)) {
        (None, Ok(Some(info))) => sessions.iter().position(|session| session.status.id == info.id),
        _ => starting_index,
    };
    let Some(session) = index.map(|index| sessions.swap_remove(index)) else { return Ok(None) };
    session.check_protocol_version()?;
    Ok(Some(session))
}
