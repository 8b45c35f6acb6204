//! The REPL's display state, shared by all modes. The only terminal dependency is the terminal size.

use std::time::Instant;

use super::input::{Completer, CompletionStyle, Composer, Draft, Key, Menu, Picker};
use super::question::OpenQuestion;
use crate::config::settings::Mode;
use crate::context::{Error, Event, text};
use crate::frontend::{InputQueue, PickerItem, SessionView, TurnRecording};
use crate::os::CancellationToken;
use crate::os::terminal::TerminalSize;
use crate::store::Redacted;
use crate::ui::draw::{ColorMode, Transcript};

const MAX_HISTORY_ENTRY_BYTES: usize = 32 << 10;

/// The REPL's current activity, which determines how keys are handled.
pub enum ReplActivity {
    /// Waiting for a message.
    Idle,
    /// A turn or a command is running, and messages are queued.
    Working,
    /// The running operation was cancelled. Keys are buffered until the operation returns.
    Stopping,
    Prompting(OpenQuestion),
    /// The entered answer. Keys are buffered until the dialog consumes the answer.
    Answered(String),
    Picking(Picker),
    /// Line mode's picker: a numbered list is printed, and a selection is pending.
    PickingByNumber,
    Picked(Option<PickerItem>),
    /// The user requested an exit, or the terminal was closed.
    Exiting,
}

/// All state that a `Screen` renders.
pub struct ReplState {
    pub mode: Mode,
    pub size: TerminalSize,
    pub view: SessionView,
    pub transcript: Transcript,
    pub composer: Composer,
    pub queue: InputQueue,
    /// A transient message, cleared by the next key.
    pub hint: Option<String>,
    /// The start time of the latest turn or command.
    pub work_start_time: Instant,
    /// Whether hame displays the draft. False if the terminal performs line editing, as Emacs does.
    pub shows_draft: bool,
    /// The last key pressed, if that key has a double-press binding.
    pub pending_double_press: Option<Key>,
    pub activity: ReplActivity,
    /// The running operation so far, for a terminal that attaches during it.
    pub recording: Option<TurnRecording>,
    /// The reason why the session cannot continue without this terminal, if any.
    pub detach_error: Option<Error>,
    /// Whether running tasks keep the session alive without a terminal, as they do after `/detach`.
    pub waits_for_tasks: bool,
    /// Whether the draft has changed other than by a key press since it was stored.
    pub is_input_unsaved: bool,
}

impl ReplState {
    /// Creates the state of a REPL without a terminal. `TerminalDriver::attach_terminal` sets the mode and the size.
    pub fn new(view: SessionView, history: Vec<String>) -> ReplState {
        ReplState {
            mode: Mode::Line,
            size: TerminalSize { columns: 80, rows: 24 },
            transcript: Transcript::new(ColorMode::Plain),
            composer: Composer::new(Completer::new(view.clone()), history, CompletionStyle::None),
            view,
            queue: InputQueue::default(),
            hint: None,
            work_start_time: Instant::now(),
            shows_draft: true,
            pending_double_press: None,
            activity: ReplActivity::Working,
            recording: None,
            detach_error: None,
            waits_for_tasks: false,
            is_input_unsaved: false,
        }
    }

    pub fn get_color_mode(&self) -> ColorMode {
        self.transcript.colors
    }

    /// Sets `activity` and returns the previous value. `ReplActivity::Exiting` is never replaced.
    pub fn replace_activity(&mut self, activity: ReplActivity) -> ReplActivity {
        if self.is_exiting() { ReplActivity::Exiting } else { std::mem::replace(&mut self.activity, activity) }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.activity, ReplActivity::Idle)
    }

    pub fn is_working(&self) -> bool {
        matches!(self.activity, ReplActivity::Working | ReplActivity::Stopping)
    }

    pub fn is_exiting(&self) -> bool {
        matches!(self.activity, ReplActivity::Exiting)
    }

    /// Returns whether keys can be handled. Keys are buffered until submitted input is consumed.
    pub fn accepts_keys(&self) -> bool {
        match self.activity {
            ReplActivity::Idle => self.queue.is_empty(),
            ReplActivity::Working
            | ReplActivity::Prompting(_)
            | ReplActivity::Picking(_)
            | ReplActivity::PickingByNumber => true,
            ReplActivity::Stopping | ReplActivity::Answered(_) | ReplActivity::Picked(_) | ReplActivity::Exiting => {
                false
            }
        }
    }

    /// Returns the open picker or history search.
    pub fn get_active_picker(&self) -> Option<&Picker> {
        match &self.activity {
            ReplActivity::Picking(picker) => Some(picker),
            ReplActivity::Prompting(_) => None,
            _ => self.composer.search.as_ref(),
        }
    }

    pub fn get_active_menu(&self) -> Option<&Menu> {
        match &self.activity {
            ReplActivity::Picking(picker) => Some(&picker.menu),
            ReplActivity::Prompting(_) => None,
            _ => self.composer.get_active_menu(),
        }
    }

    /// Returns the draft that receives key input.
    pub fn get_focused_draft(&self) -> &Draft {
        match (&self.activity, self.get_active_picker()) {
            (ReplActivity::Prompting(question), _) => &question.answer,
            (_, Some(picker)) => &picker.filter,
            _ => &self.composer.draft,
        }
    }

    /// Applies `event` to everything but the transcript, which only an attached terminal needs.
    pub fn record_event(&mut self, event: &Event) {
        self.view.apply_event(event);
        if let Some(recording) = &mut self.recording {
            recording.record_event(event);
        }
    }

    /// Replaces the session snapshot after an operation, and resets the completer, since files may have changed.
    pub fn replace_view(&mut self, view: SessionView) {
        self.composer.completer = Completer::new(view.clone());
        self.view = view;
    }

    /// Adds a note for each background task that has exited since the last call.
    pub fn report_finished_tasks(&mut self) {
        for task in self.view.handle.take_exited_tasks() {
            self.transcript.add_note(&task.to_string());
        }
        self.transcript.end_section();
    }

    /// Discards the state that only a terminal needs. An open question stays open.
    pub fn handle_detach(&mut self, waits_for_tasks: bool) {
        self.view.handle.set_unattended(true);
        self.waits_for_tasks = waits_for_tasks;
        self.transcript = Transcript::new(ColorMode::Plain);
        self.composer.close_menus();
        self.hint = None;
        self.pending_double_press = None;
        self.shows_draft = true;
        self.is_input_unsaved = true;
        match self.activity {
            ReplActivity::Picking(_) => self.activity = ReplActivity::Picked(None),
            ReplActivity::PickingByNumber => self.activity = ReplActivity::Answered(String::new()),
            _ => {}
        }
    }

    /// Cancels the running operation.
    pub fn cancel_operation(&mut self) {
        CancellationToken::get_current_token().cancel();
        self.replace_activity(ReplActivity::Stopping);
    }

    /// Prepends the queued messages to the draft. If the draft is not displayed, prints and discards the messages
    /// instead, to prevent unintended submission.
    pub fn move_queue_to_draft(&mut self) {
        if self.queue.is_empty() {
            return;
        }
        if self.shows_draft {
            let draft = self.queue.drain_into_draft(self.composer.draft.text());
            return self.composer.draft.set_text(&draft);
        }
        while let Some(input) = self.queue.pop() {
            self.transcript.add_note(&format!("not sent: {}", self.composer.labels.expand_labels(&input)));
        }
    }

    /// Prepends `content` to the draft, or prints `content` if the draft is not displayed.
    pub fn prepend_to_draft(&mut self, content: String) {
        if !self.shows_draft {
            return self.transcript.add_note(&format!("your message was: {content}"));
        }
        let content = self.composer.labels.collapse_text_to_label(content);
        let draft = &mut self.composer.draft;
        draft.set_text(&if draft.is_empty() { content } else { format!("{content}\n{}", draft.text()) });
    }

    /// Adds `input` to the in-memory history and, with secrets redacted, to the stored history.
    pub fn add_input_to_history(&mut self, input: &str) {
        if !self.composer.history.add_entry(input) {
            return;
        }
        let expanded = self.composer.labels.expand_labels(input);
        if expanded.len() <= MAX_HISTORY_ENTRY_BYTES {
            let expanded = Redacted::new(expanded, self.view.handle.get_redactor());
            // A failure to store the history must not block the message.
            let _ = self.view.setup.store.add_history_entry(&self.view.id, &expanded);
        }
    }

    /// Queues `input` until the running operation accepts input.
    pub fn enqueue_input(&mut self, input: String) {
        // Line mode does not echo input during a turn.
        if self.mode == Mode::Line {
            self.transcript.insert_note(&format!("queued: {}", text::truncate_line(&input, 200)));
        }
        self.queue.push(input);
    }
}
