//! Synchronizes one browser tab with a session. Each message is a JSON array of the updates since the previous message.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::feed::{PageState, SessionFeed};
use super::protocol::PageUpdate;
use super::reply_stream::ReplyProgress;
use super::transcript::{PageTranscript, TranscriptEntry};
use super::websocket::WebSocket;
use crate::context::{Error, Result};
use crate::os::{self, Interest};

/// The interval within which updates are batched into one message.
const BATCH_INTERVAL: Duration = Duration::from_millis(30);
/// The interval at which an empty array is sent, so that a tunnel does not close the idle connection.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(20);

/// Sends updates from `feed` to `socket` until the tab disconnects.
pub fn stream_updates(feed: &SessionFeed, socket: &mut WebSocket) -> Result<()> {
    let waker = feed.add_subscriber()?;
    let mut cursor = TabCursor::default();
    loop {
        waker.clear();
        let updates = cursor.collect_updates(&feed.lock_state());
        socket.send_text(&format!("[{}]", updates.join(",")))?;
        // A tab sends only close frames, so a readable socket indicates a disconnection.
        let closed = Interest::Read(socket.connection.as_fd());
        os::wait_for_readiness(&[closed], Some(Instant::now() + BATCH_INTERVAL))?;
        if os::wait_for_readiness(&[closed, Interest::Read(waker.as_fd())], Some(Instant::now() + KEEP_ALIVE_INTERVAL))?
            == Some(0)
        {
            return Ok(());
        }
    }
}

/// Sends `error` as the reason why the session cannot be opened. The tab retries later.
pub fn send_unavailable_update(error: &Error, socket: &mut WebSocket) -> Result<()> {
    Ok(socket.send_text(&format!("[{}]", PageUpdate::Unavailable { message: &error.message }.to_json()))?)
}

/// The part of a session's state that has been sent to one tab.
#[derive(Default)]
struct TabCursor {
    /// The number of the displayed transcript. An undo replaces the transcript.
    transcript_number: Option<u64>,
    /// The index of the first entry not sent in its final form. `sent_thinking_bytes` and `reply` track progress within
    /// that entry.
    next_entry: usize,
    sent_thinking_bytes: usize,
    reply: ReplyProgress,
    draft_revision: Option<u64>,
    question: Option<u64>,
    /// The last `SessionSnapshot` sent, as JSON.
    last_state_json: String,
}

impl TabCursor {
    /// Returns the unsent updates as JSON strings, and advances the cursor.
    fn collect_updates(&mut self, page: &PageState) -> Vec<String> {
        let mut updates = Vec::new();
        if self.transcript_number != Some(page.transcript.number) {
            let transcript_number = Some(page.transcript.number);
            *self = TabCursor { transcript_number, draft_revision: self.draft_revision, ..TabCursor::default() };
            updates.push(PageUpdate::Reset.to_json());
        }
        self.add_entries(&page.transcript, &mut updates);
        let draft = &page.pending_input.draft;
        if self.draft_revision != Some(draft.revision) {
            self.draft_revision = Some(draft.revision);
            updates.push(PageUpdate::Draft { text: &draft.text, tab: draft.tab.as_deref() }.to_json());
        }
        if let Some(question) = &page.question
            && self.question != Some(question.number)
        {
            self.question = Some(question.number);
            updates.push(question.json.clone());
        }
        let state = PageUpdate::State(page.build_snapshot()).to_json();
        if state != self.last_state_json {
            updates.push(state.clone());
            self.last_state_json = state;
        }
        updates
    }

    fn add_entries(&mut self, transcript: &PageTranscript, updates: &mut Vec<String>) {
        for (index, entry) in transcript.entries.iter().enumerate().skip(self.next_entry) {
            let is_last = index + 1 == transcript.entries.len();
            match entry {
                TranscriptEntry::Serialized(json) => updates.push(json.clone()),
                TranscriptEntry::Text(source) if is_last => {
                    updates.extend(self.reply.compute_update(source).map(|update| PageUpdate::Text(update).to_json()));
                    return;
                }
                TranscriptEntry::Text(source) => {
                    updates.push(PageUpdate::Text(self.reply.compute_final_update(source)).to_json())
                }
                TranscriptEntry::Thinking(content) => {
                    if content.len() > self.sent_thinking_bytes {
                        updates.push(PageUpdate::Thinking { content: &content[self.sent_thinking_bytes..] }.to_json());
                    }
                    if is_last {
                        self.sent_thinking_bytes = content.len();
                        return;
                    }
                    self.sent_thinking_bytes = 0;
                }
            }
            self.next_entry += 1;
        }
    }
}
