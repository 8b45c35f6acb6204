//! Live sessions: each is one process that listens on one Unix socket. The directory of sockets is the only registry.

mod outcome;
mod protocol;
mod registry;
mod server;

pub use outcome::{load_outcome, record_turn_end, record_turn_start};
pub use protocol::{AttachRequest, ClientMessage, Connection, JoinOptions, LiveStatus, Outcome, Reply, Request};
pub use protocol::{SendRequest, SessionState};
pub use registry::{LiveSession, find_live_session, find_session_to_join, list_live_sessions};
pub use server::{LiveEvent, LiveServer, Peer};
