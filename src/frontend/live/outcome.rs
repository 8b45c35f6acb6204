//! The outcome of a session's latest turn, which `hame wait` reports even after the process has exited.
//!
//! The log determines the outcome, except for a turn that failed without an entry or was killed after its last reply.
//! For those, a live session stores a `TurnFailure`.

use std::ops::ControlFlow;

use super::protocol::Outcome;
use crate::NAME;
use crate::agent::Session;
use crate::context::{Error, ErrorKind, Result, Role};
use crate::store::{LogEntry, Store, TurnFailure};

fn build_unfinished_error(id: &str) -> Error {
    Error::failure(format!("session {id} ended before its turn did; `{NAME} --resume {id}` continues it"))
}

/// Marks the turn that is about to start as unfinished, until `record_turn_end`.
pub fn record_turn_start(session: &Session) {
    let error = build_unfinished_error(&session.get_session_info().id);
    // The next entry is the turn's own message.
    save_failure(session, Some(TurnFailure { next_seq: session.count_log_entries() + 2, error }));
}

/// Records that the turn ended, with `error` if it failed.
pub fn record_turn_end(session: &Session, error: Option<&Error>) {
    let next_seq = session.count_log_entries() + 1;
    save_failure(session, error.map(|error| TurnFailure { next_seq, error: error.clone() }));
}

/// Ignores a write error, which the turn reports when it stores a message.
fn save_failure(session: &Session, failure: Option<TurnFailure>) {
    let _ = session.get_store().set_turn_failure(&session.get_session_info().id, failure.as_ref());
}

/// Returns what `-p` would have printed and returned for the latest turn of the session `id`.
pub fn load_outcome(store: &Store, id: &str) -> Result<Outcome> {
    let mut logged_error = None;
    let mut last_message = None;
    let mut turn_start_seq = 0;
    store.visit_entries_in_reverse(id, |seq, entry| {
        match entry {
            LogEntry::Error(error) if last_message.is_none() && logged_error.is_none() => logged_error = Some(error),
            LogEntry::Message(message) if message.role != Role::Note => {
                let starts_turn = message.role == Role::User && !message.queued;
                last_message.get_or_insert(message);
                if starts_turn {
                    turn_start_seq = seq;
                    return ControlFlow::Break(());
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    let failure = store.load_turn_failure(id)?.filter(|failure| turn_start_seq < failure.next_seq);
    let is_empty = last_message.is_none();
    let answer = last_message.filter(|message| message.role == Role::Assistant && message.calls.is_empty());
    let error = match failure.map(|failure| failure.error).or(logged_error) {
        None if answer.is_none() && !is_empty => Some(build_unfinished_error(id)),
        error => error,
    };
    // As with `-p`, an answer that the output limit truncated is printed too.
    let is_printed = error.as_ref().is_none_or(|error| error.kind == ErrorKind::OutputLimit);
    let mut output = answer.filter(|_| is_printed).map(|message| message.content).unwrap_or_default();
    if !output.is_empty() && !output.ends_with('\n') {
        output.push('\n');
    }
    Ok(Outcome { output, error })
}
