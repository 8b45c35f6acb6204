//! Stores the queue and the draft as the session's draft, which the REPL and the page restore after a kill.

use std::time::{Duration, Instant};

use super::console::Console;
use super::driver::TerminalDriver;
use super::state::ReplState;
use crate::agent::Session;
use crate::context::Result;
use crate::frontend::live;
use crate::store::TERMINAL_DRAFT_PREFIX;

/// The time without a key press after which the draft is stored. A change of the queue is stored without a delay.
const SAVE_DELAY: Duration = Duration::from_millis(300);

/// The stored copy of the queue and the draft.
#[derive(Default)]
pub struct SavedInput {
    key: String,
    text: String,
    queue_revision: (u64, usize),
    last_key_time: Option<Instant>,
}

impl SavedInput {
    /// Stores the input if a change is due, and returns the time at which the next change is due.
    pub fn save_if_due(&mut self, driver: &TerminalDriver, state: &mut ReplState) -> Option<Instant> {
        let key_time = driver.key_decoder.get_last_arrival_time().filter(|time| Some(*time) != self.last_key_time);
        let deadline = key_time.map(|time| time + SAVE_DELAY);
        let is_draft_due = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if is_draft_due || state.is_input_unsaved || state.queue.get_revision() != self.queue_revision {
            self.save_input(driver, state);
        }
        if is_draft_due {
            self.last_key_time = key_time;
            return None;
        }
        deadline
    }

    pub fn save_input(&mut self, driver: &TerminalDriver, state: &mut ReplState) {
        state.is_input_unsaved = false;
        self.queue_revision = state.queue.get_revision();
        let draft = driver.get_line_editor_text().unwrap_or_else(|| state.composer.draft.text().into());
        let draft = format!("{}{draft}", state.composer.continued_lines);
        let text = state.composer.labels.expand_labels(&state.queue.join_with_draft(&draft));
        let key = if state.view.is_stored || state.recording.is_some() {
            state.view.id.clone()
        } else {
            format!("{TERMINAL_DRAFT_PREFIX}{}", state.view.id)
        };
        if text == self.text && (key == self.key || text.is_empty()) {
            return;
        }
        let mut redacted_text = text.clone();
        state.view.handle.get_redactor().redact_text(&mut redacted_text);
        let (store, directory) = (&state.view.setup.store, &state.view.setup.workspace.cwd);
        // A failure must not block typing. The next change repeats the write.
        if store.set_draft(&key, directory, &redacted_text).is_ok() {
            if key != self.key && !self.text.is_empty() {
                let _ = store.set_draft(&self.key, directory, "");
            }
            (self.key, self.text) = (key, text);
        }
    }
}

impl Console {
    /// Moves the stored input of `session` to the draft. A new session takes that of terminals in its directory that
    /// ended before their first message.
    pub fn restore_saved_input(&self, session: &Session) {
        if self.server.is_none() {
            return;
        }
        let store = &session.setup.store;
        for key in list_draft_keys(session).unwrap_or_default() {
            let text = store.load_draft(&key).unwrap_or_default();
            if !text.is_empty() {
                self.borrow_state().prepend_to_draft(text);
                let _ = store.set_draft(&key, &session.setup.workspace.cwd, "");
                self.save_input();
            }
        }
    }
}

fn list_draft_keys(session: &Session) -> Result<Vec<String>> {
    if session.count_log_entries() > 0 {
        return Ok(vec![session.get_session_info().id.clone()]);
    }
    let mut keys = session.setup.store.list_draft_only_sessions(&session.setup.workspace.cwd)?;
    keys.retain(|key| key.starts_with(TERMINAL_DRAFT_PREFIX));
    if !keys.is_empty() {
        let live_sessions = live::list_live_sessions(&session.setup.directories.state);
        keys.retain(|key| !live_sessions.iter().any(|session| key.ends_with(&session.status.id)));
    }
    Ok(keys)
}
