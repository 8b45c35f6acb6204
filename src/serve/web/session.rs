//! An open web session and its page actions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::feed::{PageState, SessionFeed};
use super::pending_input::DraftStore;
use super::protocol::{self, ActionResult, BlockView, PageAction};
use super::question::{PagePrompt, PendingPrompt};
use super::transcript::PageTranscript;
use crate::agent::{Session, Setup, Start};
use crate::context::{Error, ErrorKind, Result};
use crate::frontend::live::SessionState;
use crate::frontend::{self, CommandOutput, DispatchResult, FrontEnd, level, line};
use crate::serve::worker::Worker;

const MAX_QUEUED_MESSAGES: usize = 100;

/// A session's worker thread and page state.
pub struct WebSession {
    pub feed: Arc<SessionFeed>,
    worker: Worker,
    /// Whether the session can be closed and reloaded from the store without losing state.
    is_unmodified: AtomicBool,
}

impl WebSession {
    pub fn open(setup: Arc<Setup>, start: Start, drafts: DraftStore) -> Result<WebSession> {
        let is_unmodified = AtomicBool::new(start != Start::New);
        let worker = Worker::open(setup, start)?;
        let feed = Arc::new(worker.run_operation_blocking(|session| SessionFeed::load_feed(session, drafts))?);
        Ok(WebSession { feed, worker, is_unmodified })
    }

    pub fn get_id(&self) -> &str {
        &self.worker.id
    }

    pub fn is_unmodified(&self) -> bool {
        self.is_unmodified.load(Ordering::SeqCst)
    }

    pub fn is_idle(&self) -> bool {
        let page = self.feed.lock_state();
        page.get_activity() == SessionState::Idle && page.view.handle.count_running_tasks() == 0
    }

    pub fn handle_action(&self, action: PageAction) -> Result<ActionResult> {
        if !matches!(action, PageAction::Draft { .. }) {
            self.is_unmodified.store(false, Ordering::SeqCst);
        }
        match action {
            PageAction::Send { text } => return self.submit_line(text),
            PageAction::Draft { text, tab, taken: merged_numbers } => {
                self.feed.update_state(|page| page.pending_input.set_draft(text, Some(tab), &merged_numbers))?
            }
            PageAction::Unqueue { number } => {
                self.feed.update_state(|page| page.pending_input.restore_queued_line(number))
            }
            PageAction::Interrupt => self.interrupt_turn(),
            PageAction::Answer { number, choice, text } => self.answer_question(number, &choice, &text)?,
            PageAction::Level { level } => {
                let level = level::parse_level(&level)?;
                self.feed.update_state(|page| level::set_permission_level(&page.view.handle, level))?;
            }
            PageAction::Model { provider, model } => self.update_session_between_turns(move |session| {
                session.set_model(Some(&provider), Some(&model))?;
                let save_result = session.setup.save_default_model(session.model.get_current_model()?);
                save_result.map_err(|error| Error::failure(format!("this session now uses the model, but {error}")))
            })?,
            PageAction::Effort { effort } => {
                let effort = effort.map(|name| name.parse()).transpose().map_err(Error::usage)?;
                self.update_session_between_turns(move |session| session.set_effort(effort))?;
            }
        }
        Ok(ActionResult::default())
    }

    /// Appends `addition` to the draft on a new line.
    pub fn append_to_draft(&self, addition: &str) -> Result<()> {
        self.feed.update_state(|page| {
            let existing_text = &page.pending_input.draft.text;
            let text = if existing_text.is_empty() { addition.into() } else { format!("{existing_text}\n{addition}") };
            page.pending_input.set_draft(text, None, &[])
        })
    }

    fn submit_line(&self, text: String) -> Result<ActionResult> {
        // Reject an unknown command before queuing, so that its text remains in the draft.
        line::classify_line(&text, FrontEnd::Server, &self.worker.handle)?;
        let (view, is_running) = {
            let page = self.feed.lock_state();
            (page.view.clone(), page.is_running)
        };
        if is_running && let Some(output) = frontend::dispatch_line_during_turn(&view, &text) {
            // Notify the tabs, since the command may have changed the permission level.
            self.feed.update_state(|_| {});
            return Ok(ActionResult {
                blocks: Some(protocol::to_escaped_value(&BlockView::from_blocks(&output?.blocks))),
            });
        }
        self.feed.update_state(|page| self.enqueue_line(page, text))?;
        Ok(ActionResult::default())
    }

    /// Queues `text`. A running turn may consume the line; otherwise the worker executes the line next.
    fn enqueue_line(&self, page: &mut PageState, text: String) -> Result<()> {
        if page.pending_input.queue.len() >= MAX_QUEUED_MESSAGES {
            return Err(Error::failure(format!(
                "{MAX_QUEUED_MESSAGES} messages are queued; wait for the turn, or stop it"
            )));
        }
        let number = page.pending_input.enqueue_line(text);
        let feed = self.feed.clone();
        let result = self.worker.enqueue_operation(move |session| run_queued_line(session, &feed, number));
        if result.is_err() {
            page.pending_input.queue.remove(number);
        }
        result
    }

    fn answer_question(&self, number: u64, choice: &str, input: &str) -> Result<()> {
        self.feed.update_state(|page| {
            let open_question = page.question.as_ref().filter(|question| question.number == number);
            let question = open_question.ok_or_else(|| Error::failure("that question is no longer open"))?;
            let picked_line = question.submit_answer(choice, input)?;
            page.question = None;
            match picked_line {
                Some(line) => self.enqueue_line(page, line),
                None => Ok(()),
            }
        })
    }

    /// Interrupts the turn and restores the queued messages to the draft, because the messages were intended for the
    /// interrupted turn.
    pub fn interrupt_turn(&self) {
        self.feed.update_state(|page| {
            self.worker.interrupt_operation();
            page.pending_input.restore_queue();
        });
    }

    /// Reloads the model after the current turn. If the session's endpoint is disabled, the model is unchanged.
    pub fn reload_model(&self) {
        let feed = self.feed.clone();
        let _ = self.worker.enqueue_operation(move |session| {
            if session.model.get_current_model().is_ok() {
                let _ = session.model.reload_model();
            }
            session.model.resolve_model_if_missing();
            feed.update_state(|page| page.refresh_from_session(session));
        });
    }

    fn update_session_between_turns(
        &self,
        update: impl FnOnce(&mut Session) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        if self.feed.lock_state().get_activity() != SessionState::Idle {
            return Err(Error::failure("this cannot change during a turn; wait for it, or stop it"));
        }
        let feed = self.feed.clone();
        self.worker.run_operation_blocking(move |session| {
            let result = update(session);
            feed.update_state(|page| page.refresh_from_session(session));
            result
        })
    }
}

/// Runs the queued line `number` on the worker thread, unless that line was removed from the queue.
fn run_queued_line(session: &mut Session, feed: &SessionFeed, number: u64) {
    let initial_entry_count = feed.lock_state().transcript.entries.len();
    let started = feed.update_state(|page| {
        let input = page.pending_input.dequeue_line(number)?;
        page.is_running = true;
        page.question = None;
        page.transcript.add_user_message(&input);
        Some(input)
    });
    let Some(input) = started else { return };
    let result = frontend::dispatch_line(session, input.as_str().into(), FrontEnd::Server, feed);
    let turns_changed = result.as_ref().is_ok_and(|response| {
        response.output.actions.iter().any(|action| matches!(action, frontend::FrontEndAction::TurnsChanged))
    });
    // The replay reads the store, so run the replay without holding the state lock.
    let replayed = if turns_changed { Some(PageTranscript::from_session(session)) } else { None };
    feed.update_state(|page| {
        match replayed {
            Some(Ok(transcript)) => page.transcript = transcript,
            Some(Err(error)) => page.transcript.add_error(&error),
            None => {}
        }
        match result {
            Ok(DispatchResult { is_unsent: true, turn: Some(Err(error)), .. }) => {
                page.transcript.truncate(initial_entry_count);
                page.transcript.add_error(&error);
                page.pending_input.restore_dequeued_line();
            }
            Ok(response) => apply_command_output(page, response.output),
            Err(error) => {
                page.transcript.add_error(&error);
                let has_arguments = line::split_command(&input).is_some_and(|(_, arguments)| !arguments.is_empty());
                if has_arguments && error.kind != ErrorKind::Interrupted {
                    page.pending_input.restore_dequeued_line();
                }
            }
        }
        page.pending_input.confirm_dequeued_line();
        page.transcript.end_turn();
        page.is_running = false;
        page.refresh_from_session(session);
    });
}

fn apply_command_output(page: &mut PageState, output: CommandOutput) {
    page.transcript.add_report(&output.blocks);
    for action in output.actions {
        match action {
            frontend::FrontEndAction::OpenPicker(list) => {
                page.question = Some(PagePrompt::new(PendingPrompt::Pick(list)))
            }
            frontend::FrontEndAction::SetDraft(text) => page.pending_input.restore_text_to_draft(text),
            // `run_queued_line` handles `TurnsChanged`; the other actions come only from terminal commands.
            _ => {}
        }
    }
}
