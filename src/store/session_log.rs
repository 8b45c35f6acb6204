//! A session's append-only log and the conversation derived from the log.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rusqlite::{OptionalExtension, params};

use super::{
    Compaction, LogEntry, NamedLock, PromptPrefix, Redact, Redacted, Redactor, SessionInfo, Store, encode_json,
    get_unix_millis,
};
use crate::context::{Error, Message, Result, Role, text};

/// The prefix and messages that are sent to the model.
#[derive(Debug, Default)]
pub struct Conversation {
    /// A process-unique ID that changes on any modification other than appending a message.
    pub id: u64,
    /// The prompt prefix, or `None` until the next request builds a prefix.
    pub prefix: Option<PromptPrefix>,
    pub compaction: Option<Compaction>,
    /// The conversation's messages. After a compaction, the first message is the compaction summary.
    pub messages: Vec<Message>,
    /// The log sequence number of each message.
    pub sequence_numbers: Vec<i64>,
}

/// The log of an open session. Holds the session lock, which guarantees a single writer. Every entry is
/// redacted before it is stored.
pub struct SessionLog {
    store: Store,
    redactor: Arc<dyn Redactor>,
    /// The session metadata, saved with the next entry or by `save_info`.
    pub info: SessionInfo,
    conversation: Conversation,
    next_seq: i64,
    /// The session lock, acquired with the first entry so that an empty session creates no lock file.
    lock: Option<NamedLock>,
}

impl SessionLog {
    pub fn new(store: Store, info: SessionInfo, redactor: Arc<dyn Redactor>) -> SessionLog {
        SessionLog { store, redactor, info, conversation: Conversation::default(), next_seq: 1, lock: None }
    }

    pub fn open(store: Store, id: &str, redactor: Arc<dyn Redactor>) -> Result<SessionLog> {
        let lock = store.lock_session(id)?;
        let sql = "SELECT max(seq) FROM entries WHERE session = ?";
        let last_seq: Option<i64> =
            store.run_query(|db| db.query_row(sql, [id], |row| row.get(0)).optional())?.flatten();
        let conversation = store.load_conversation(id)?;
        Ok(SessionLog {
            info: store.find_session(id)?,
            store,
            redactor,
            conversation,
            next_seq: last_seq.unwrap_or(0) + 1,
            lock: Some(lock),
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn messages(&self) -> &[Message] {
        &self.conversation.messages
    }

    /// Returns the messages for a model request. They are not redacted again, which would invalidate prompt caches.
    pub fn get_redacted_messages(&self) -> Redacted<&[Message]> {
        Redacted(&self.conversation.messages)
    }

    /// Returns the system prompt for a model request, or an empty string if the conversation has no prefix.
    pub fn get_redacted_system_prompt(&self) -> Redacted<&str> {
        Redacted(self.conversation.prefix.as_ref().map_or("", |prefix| &prefix.system))
    }

    pub fn next_seq(&self) -> i64 {
        self.next_seq
    }

    pub fn is_empty(&self) -> bool {
        self.next_seq == 1
    }

    /// Redacts and stores `entry`, and updates the conversation only if the write succeeds.
    pub fn append_entry(&mut self, mut entry: LogEntry) -> Result<()> {
        entry.redact_fields(&*self.redactor);
        if self.lock.is_none() {
            self.lock = Some(self.store.lock_session(&self.info.id)?);
        }
        let role = if let LogEntry::Message(message) = &entry { Some(message.role) } else { None };
        if let LogEntry::Message(message) = &entry
            && message.role == Role::User
            && self.info.title.is_empty()
        {
            self.info.title = text::truncate_line(&message.content, 80);
        }
        let seq = self.next_seq;
        self.info.updated_ms = get_unix_millis();
        // These entries occur mid-turn, so saving `info` is deferred to the next entry.
        let is_interim = role == Some(Role::Tool) || matches!(entry, LogEntry::Prefix(_));
        let id = self.store.run_write_transaction(|db| {
            if !is_interim || seq == 1 {
                self.info.save_row(db)?;
            }
            let mut insert = db.prepare_cached("INSERT INTO entries (session, seq, time, body) VALUES (?, ?, ?, ?)")?;
            insert.insert(params![self.info.id, seq, self.info.updated_ms, encode_json(&entry)?])
        })?;
        self.store.record_new_entry(id);
        self.next_seq += 1;
        match entry {
            LogEntry::Message(message) => {
                self.conversation.messages.push(message);
                self.conversation.sequence_numbers.push(seq);
            }
            LogEntry::Prefix(prefix) if !prefix.drops_images => {
                for message in &mut self.conversation.messages {
                    clear_prefix_dependent_fields(message);
                }
                self.conversation.prefix = Some(prefix);
                self.conversation.id = allocate_conversation_id();
            }
            LogEntry::Error(_) => {}
            _ => self.conversation = self.store.load_conversation(&self.info.id)?,
        }
        Ok(())
    }

    /// Returns the newest prompt prefix, including a prefix invalidated by a compaction.
    pub fn find_last_prompt_prefix(&self) -> Result<Option<PromptPrefix>> {
        let mut last_prefix = None;
        let has_only_messages = self.conversation.sequence_numbers.iter().copied().eq(1..self.next_seq);
        if !has_only_messages {
            self.store.visit_entries_in_reverse(&self.info.id, |_, entry| match entry {
                LogEntry::Prefix(prefix) => {
                    last_prefix = Some(prefix);
                    ControlFlow::Break(())
                }
                _ => ControlFlow::Continue(()),
            })?;
        }
        Ok(last_prefix)
    }

    pub fn save_session_info(&mut self) -> Result<()> {
        self.redactor.redact_text(&mut self.info.title);
        if self.is_empty() { Ok(()) } else { self.store.run_write_transaction(|db| self.info.save_row(db)) }
    }

    pub fn set_redactor(&mut self, redactor: Arc<dyn Redactor>) {
        self.redactor = redactor;
    }

    /// Copies the complete log to a session with a new ID.
    pub fn fork_session(&self) -> Result<SessionLog> {
        let info =
            SessionInfo { id: crate::os::generate_random_hex(6), updated_ms: get_unix_millis(), ..self.info.clone() };
        if self.is_empty() {
            return Ok(SessionLog::new(self.store.clone(), info, self.redactor.clone()));
        }
        self.store.run_write_transaction(|db| {
            info.save_row(db)?;
            let copy_sql = "INSERT INTO entries SELECT NULL, ?, seq, time, body FROM entries WHERE session = ?";
            db.execute(copy_sql, [&info.id, &self.info.id])
        })?;
        SessionLog::open(self.store.clone(), &info.id, self.redactor.clone())
    }
}

fn allocate_conversation_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

/// Clears the reasoning replay and token usage of `message`, which are valid only for the prefix of the original
/// request.
fn clear_prefix_dependent_fields(message: &mut Message) {
    message.replay = None;
    message.usage = None;
}

impl Store {
    /// Visits the entries of `session` that have not been undone, newest first, so that `visit` can stop before older
    /// entries are parsed.
    pub fn visit_entries_in_reverse(
        &self,
        session: &str,
        mut visit: impl FnMut(i64, LogEntry) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut undone_from = i64::MAX;
        self.scan_entries(session, "DESC", |seq, body| {
            if seq >= undone_from {
                return Ok(ControlFlow::Continue(()));
            }
            Ok(match serde_json::from_str(body)? {
                LogEntry::Undo { from } => {
                    undone_from = from;
                    ControlFlow::Continue(())
                }
                entry => visit(seq, entry),
            })
        })
    }

    /// Loads the entry at `seq`, including an undone entry. Returns `None` if the entry is missing or cannot be parsed.
    pub fn load_entry(&self, session: &str, seq: i64) -> Result<Option<LogEntry>> {
        let sql = "SELECT body FROM entries WHERE session = ? AND seq = ?";
        let body: Option<String> =
            self.run_query(|db| db.query_row(sql, params![session, seq], |row| row.get(0)).optional())?;
        Ok(body.and_then(|body| serde_json::from_str(&body).ok()))
    }

    /// Visits every stored entry of `session`, oldest first, including undone entries.
    pub fn visit_all_entries(&self, session: &str, mut visit: impl FnMut(LogEntry) -> ControlFlow<()>) -> Result<()> {
        self.scan_entries(session, "ASC", |_, body| Ok(visit(serde_json::from_str(body)?)))
    }

    /// Loads the last `max_count` messages that have not been undone, oldest first, including compacted messages.
    pub fn load_transcript(&self, session: &str, max_count: usize) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        self.visit_entries_in_reverse(session, |_, entry| {
            if let LogEntry::Message(message) = entry {
                messages.push(message);
            }
            if messages.len() < max_count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        messages.reverse();
        Ok(messages)
    }

    fn scan_entries(
        &self,
        session: &str,
        order: &str,
        mut visit: impl FnMut(i64, &str) -> serde_json::Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.run_query(|db| {
            let mut query =
                db.prepare(&format!("SELECT seq, body FROM entries WHERE session = ? ORDER BY seq {order}"))?;
            let mut rows = query.query([session])?;
            while let Some(row) = rows.next()? {
                let seq = row.get(0)?;
                match visit(seq, row.get_ref(1)?.as_str()?) {
                    Ok(ControlFlow::Continue(())) => {}
                    Ok(ControlFlow::Break(())) => break,
                    Err(error) => {
                        return Ok(Err(Error::failure(format!(
                            "entry {seq} of session {session} is damaged: {error}"
                        ))));
                    }
                }
            }
            Ok(Ok(()))
        })?
    }

    /// Rebuilds the current conversation of `session` from its log.
    pub fn load_conversation(&self, session: &str) -> Result<Conversation> {
        let mut conversation = Conversation { id: allocate_conversation_id(), ..Conversation::default() };
        let mut has_newer_prefix = false;
        let mut drops_images = false;
        let mut keep_from = 0;
        let mut output_retained_from = 0;
        self.visit_entries_in_reverse(session, |seq, entry| {
            match entry {
                _ if seq < keep_from => return ControlFlow::Break(()),
                LogEntry::Clear {} => return ControlFlow::Break(()),
                LogEntry::Message(mut message) => {
                    if has_newer_prefix {
                        clear_prefix_dependent_fields(&mut message);
                    }
                    if drops_images {
                        message.images.clear();
                        message.documents.clear();
                    }
                    if seq < output_retained_from {
                        message = Compaction::strip_tool_output(&message).unwrap_or(message);
                    }
                    conversation.messages.push(message);
                    conversation.sequence_numbers.push(seq);
                }
                LogEntry::Prefix(prefix) => {
                    drops_images |= prefix.drops_images;
                    if !std::mem::replace(&mut has_newer_prefix, true) {
                        conversation.prefix = Some(prefix);
                    }
                }
                LogEntry::Compaction(compaction) if compaction.only_drops_output => {
                    output_retained_from = output_retained_from.max(compaction.keep_from);
                    has_newer_prefix = true;
                }
                LogEntry::Compaction(compaction) if conversation.compaction.is_none() => {
                    keep_from = compaction.keep_from;
                    has_newer_prefix = true;
                    conversation.compaction = Some(compaction);
                }
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        if let Some(compaction) = &conversation.compaction {
            conversation.messages.push(compaction.build_summary_message());
            conversation.sequence_numbers.push(0);
        }
        conversation.messages.reverse();
        conversation.sequence_numbers.reverse();
        Ok(conversation)
    }
}
