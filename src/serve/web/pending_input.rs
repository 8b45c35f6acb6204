//! Session input that is not yet in the session log. The input is persisted so that closing a tab or a crash does not
//! lose it, and is restored as the draft when the session is next opened.

use std::path::PathBuf;

use super::protocol::{NumberedText, allocate_unique_id};
use crate::agent::{SessionHandle, Setup};
use crate::context::Result;
use crate::frontend::{FrontEnd, InputQueue};
use crate::store::{Store, TERMINAL_DRAFT_PREFIX};

/// The draft storage for one working directory.
pub struct DraftStore {
    store: Store,
    directory: PathBuf,
}

impl DraftStore {
    pub fn from_setup(setup: &Setup) -> DraftStore {
        DraftStore { store: setup.store.clone(), directory: setup.workspace.cwd.clone() }
    }

    pub fn load_draft(&self, session_id: &str) -> Result<String> {
        self.store.load_draft(session_id)
    }

    pub fn save_draft(&self, session_id: &str, text: &str) -> Result<()> {
        self.store.set_draft(session_id, &self.directory, text)
    }

    pub fn list_draft_only_sessions(&self) -> Result<Vec<String>> {
        let mut ids = self.store.list_draft_only_sessions(&self.directory)?;
        ids.retain(|id| !id.starts_with(TERMINAL_DRAFT_PREFIX));
        Ok(ids)
    }
}

/// The composer's text.
#[derive(Default)]
pub struct PageDraft {
    pub text: String,
    /// The ID of the tab that wrote the draft, or `None` if the server wrote the draft.
    pub tab: Option<String>,
    pub revision: u64,
}

/// The pending input of one session. The fields are ordered from oldest to newest text.
pub struct PendingInput {
    /// The input line being executed, retained until its storage is confirmed.
    unconfirmed_line: Option<String>,
    /// Unsent messages that no tab has merged into the draft yet.
    pub returned: Vec<NumberedText>,
    pub queue: InputQueue,
    pub draft: PageDraft,
    session_id: String,
    store: DraftStore,
}

impl PendingInput {
    pub fn load_for_session(session_id: &str, store: DraftStore) -> Result<PendingInput> {
        let draft = PageDraft { text: store.load_draft(session_id)?, ..PageDraft::default() };
        let queue = InputQueue::default();
        Ok(PendingInput {
            unconfirmed_line: None,
            returned: Vec::new(),
            queue,
            draft,
            session_id: session_id.into(),
            store,
        })
    }

    fn save_input(&self) -> Result<()> {
        let mut parts: Vec<&str> = self.unconfirmed_line.as_deref().into_iter().collect();
        parts.extend(self.returned.iter().map(|returned| returned.text.as_str()));
        parts.extend(self.queue.iter().map(|queued| queued.text.as_str()));
        parts.push(&self.draft.text);
        parts.retain(|text| !text.is_empty());
        self.store.save_draft(&self.session_id, &parts.join("\n"))
    }

    /// Saves the pending input. Errors are ignored so that they do not block a turn; the turn reports the same error
    /// when storing its message.
    fn save_input_ignoring_errors(&self) {
        let _ = self.save_input();
    }

    pub fn set_draft(&mut self, text: String, tab: Option<String>, merged_numbers: &[u64]) -> Result<()> {
        self.returned.retain(|returned| !merged_numbers.contains(&returned.number));
        self.draft = PageDraft { text, tab, revision: self.draft.revision + 1 };
        self.save_input()
    }

    /// Queues `text` and returns the number that identifies the queued line.
    pub fn enqueue_line(&mut self, text: String) -> u64 {
        let number = self.queue.push(text);
        self.save_input_ignoring_errors();
        number
    }

    /// Dequeues line `number` for execution. Returns `None` if a turn consumed the line or the user removed it.
    pub fn dequeue_line(&mut self, number: u64) -> Option<String> {
        self.unconfirmed_line = self.queue.remove(number);
        self.unconfirmed_line.clone()
    }

    /// Clears `unconfirmed_line` after the line is stored in the session log or has finished executing.
    pub fn confirm_dequeued_line(&mut self) {
        if self.unconfirmed_line.take().is_some() {
            self.save_input_ignoring_errors();
        }
    }

    /// Restores the failed input line and the queued lines that depend on it to the draft.
    pub fn restore_dequeued_line(&mut self) {
        if let Some(text) = self.unconfirmed_line.take() {
            self.returned.insert(0, NumberedText { number: allocate_unique_id(), text });
        }
        self.restore_queue();
    }

    pub fn restore_queue(&mut self) {
        if !self.queue.is_empty() {
            let text = self.queue.drain_into_draft("");
            self.restore_text_to_draft(text);
        }
    }

    pub fn restore_queued_line(&mut self, number: u64) {
        if let Some(text) = self.queue.remove(number) {
            self.restore_text_to_draft(text);
        }
    }

    pub fn restore_text_to_draft(&mut self, text: String) {
        self.returned.push(NumberedText { number: allocate_unique_id(), text });
        self.save_input_ignoring_errors();
    }

    /// Dequeues the messages to append to the running turn.
    pub fn take_messages_for_turn(&mut self, handle: &SessionHandle) -> Vec<String> {
        let messages = self.queue.take_leading_messages(FrontEnd::Server, handle);
        if !messages.is_empty() {
            self.save_input_ignoring_errors();
        }
        messages
    }
}
