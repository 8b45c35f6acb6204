//! A session's message log and the state derived from the log.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Setup, Start};
use crate::context::{Error, Message, Result, Role};
use crate::secrets::Secrets;
use crate::store::{LogEntry, SessionInfo, SessionLog, SessionOrigin};
use crate::tool::ReadTracker;

/// A session's message log and the tracker of the files sent to the model in those messages, kept synchronized.
pub(super) struct History {
    pub log: SessionLog,
    pub reads: ReadTracker,
    /// Directories already searched for instruction files.
    pub visited_directories: RefCell<HashSet<PathBuf>>,
}

impl History {
    pub fn new(log: SessionLog) -> History {
        let mut history = History { log, reads: ReadTracker::default(), visited_directories: RefCell::default() };
        history.rebuild_read_tracker();
        history
    }

    pub fn open(setup: &Setup, start: &Start, secrets: Arc<Secrets>) -> Result<History> {
        let cwd = &setup.workspace.cwd;
        let mut log = match setup.find_stored_session(start)? {
            Some(info) => open_stored_log(setup, info, secrets)?,
            None => SessionLog::new(setup.store.clone(), SessionInfo::new(cwd, setup.options.origin), secrets),
        };
        log.info.directory = cwd.clone();
        if log.info.origin == SessionOrigin::Script && setup.options.origin == SessionOrigin::Interactive {
            log.info.origin = SessionOrigin::Interactive;
        }
        Ok(History::new(log))
    }

    /// Returns the messages that are sent to the model.
    pub fn messages(&self) -> &[Message] {
        self.log.messages()
    }

    /// Stores `message` and records its file reads in the read tracker.
    pub fn append_message(&mut self, message: Message) -> Result<()> {
        self.reads.record_reads(&message.read_files);
        self.log.append_entry(LogEntry::Message(message))
    }

    /// Stores `marker`, an entry that removes messages from the conversation, and rebuilds the read tracker.
    pub fn append_marker(&mut self, marker: LogEntry) -> Result<()> {
        self.log.append_entry(marker)?;
        self.rebuild_read_tracker();
        Ok(())
    }

    /// Returns whether the last reply has tool calls without a result.
    pub fn has_pending_calls(&self) -> bool {
        let result_count = self.messages().iter().rev().take_while(|message| message.role == Role::Tool).count();
        self.messages().iter().rev().nth(result_count).is_some_and(|reply| reply.calls.len() > result_count)
    }

    pub fn has_note(&self, text: &str) -> bool {
        self.messages().iter().any(|message| message.role == Role::Note && message.content.contains(text))
    }

    fn rebuild_read_tracker(&mut self) {
        self.reads = ReadTracker::default();
        self.visited_directories.take();
        for message in self.log.messages() {
            self.reads.record_reads(&message.read_files);
        }
    }
}

impl Setup {
    /// Returns the stored session that `start` selects, or `None` for a new session.
    pub(crate) fn find_stored_session(&self, start: &Start) -> Result<Option<SessionInfo>> {
        match start {
            Start::New => Ok(None),
            Start::Resume(key) => self.persistent_store.find_session(key).map(Some),
            Start::Continue => find_latest_session(self).map(Some),
        }
    }
}

fn find_latest_session(setup: &Setup) -> Result<SessionInfo> {
    let cwd = &setup.workspace.cwd;
    setup
        .persistent_store
        .list_sessions(Some(cwd), &[SessionOrigin::Interactive, SessionOrigin::Script], 1)?
        .pop()
        .ok_or_else(|| {
            Error::usage(format!("there is no session to continue in {}; leave out -c to start one", cwd.display()))
        })
}

/// Opens the log of the session `info`, or an in-memory copy under `--no-save`.
fn open_stored_log(setup: &Setup, info: SessionInfo, secrets: Arc<Secrets>) -> Result<SessionLog> {
    if !setup.options.no_save {
        return SessionLog::open(setup.store.clone(), &info.id, secrets);
    }
    let mut entries = Vec::new();
    setup.persistent_store.visit_all_entries(&info.id, |entry| {
        entries.push(entry);
        ControlFlow::Continue(())
    })?;
    let mut copy =
        SessionLog::new(setup.store.clone(), SessionInfo { id: crate::os::generate_random_hex(6), ..info }, secrets);
    for entry in entries {
        copy.append_entry(entry)?;
    }
    Ok(copy)
}
