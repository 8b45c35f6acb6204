//! Connects `ReplState` to `TerminalDriver`. Receives a turn's events, and reads the keyboard during every `wait`.

use std::cell::{RefCell, RefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::Instant;

use super::driver::TerminalDriver;
use super::input::Key;
use super::pipe::PipeInput;
use super::question::PromptKind;
use super::saved_input::SavedInput;
use super::state::{ReplActivity, ReplState};
use super::{dialogs, live, screen};
use crate::agent::SessionHandle;
use crate::context::{ApprovalRequest, ApprovalResponse, Event, ModelQuestion, Output, Result};
use crate::frontend::live::LiveServer;
use crate::frontend::{FrontEnd, ReplayStep, question};
use crate::os::signal::{self, Signal};
use crate::os::{self, CancellationToken, Interest, WaitHook, stdio, terminal};

/// The `ReplState` and `TerminalDriver`, shared by the REPL loop, the turn and `wait`.
pub struct Console {
    /// Neither `state` nor `driver` may be borrowed across a wait, because the wait hook borrows both.
    state: RefCell<ReplState>,
    driver: RefCell<TerminalDriver>,
    /// The input source when stdin is not a terminal.
    pub pipe: Option<RefCell<PipeInput>>,
    /// The session's connections. Exactly one of `pipe` and `server` is set.
    pub server: Option<Rc<LiveServer>>,
    saved_input: RefCell<SavedInput>,
    /// The source of each descriptor that `list_watched_fds` last returned.
    watched_sources: RefCell<Vec<InputSource>>,
    handle: SessionHandle,
}

#[derive(Clone, Copy)]
enum InputSource {
    Keyboard,
    TaskExits,
    LiveEvents,
}

/// The next input for the REPL loop.
pub enum ReplInput {
    /// A message or command, already added to the transcript.
    Line(String),
    /// A background task has exited, and the model must be notified.
    TaskFinished,
    Exit,
}

impl Console {
    pub fn new(state: ReplState, server: Option<Rc<LiveServer>>) -> Console {
        Console {
            pipe: if server.is_some() { None } else { Some(RefCell::default()) },
            handle: state.view.handle.clone(),
            driver: RefCell::new(TerminalDriver::new(&state, server.clone())),
            state: RefCell::new(state),
            server,
            saved_input: RefCell::default(),
            watched_sources: RefCell::default(),
        }
    }

    /// Borrows the `ReplState` mutably. Changes are drawn during the next `wait` call.
    pub fn borrow_state(&self) -> RefMut<'_, ReplState> {
        let mut state = self.state.borrow_mut();
        self.driver.borrow_mut().stop_line_editor(&mut state);
        state
    }

    pub fn with_driver<T>(&self, operation: impl FnOnce(&mut TerminalDriver, &mut ReplState) -> T) -> T {
        operation(&mut self.driver.borrow_mut(), &mut self.state.borrow_mut())
    }

    /// Shows the prompt and blocks until the next input.
    pub fn read_input(&self) -> Result<ReplInput> {
        self.borrow_state().replace_activity(ReplActivity::Idle);
        self.borrow_state().report_finished_tasks();
        let input = self.wait_for_input();
        self.borrow_state().replace_activity(ReplActivity::Working);
        let input = input?;
        let ReplInput::Line(input_text) = input else { return Ok(input) };
        if self.with_driver(|driver, _| driver.take_echo_flag()) {
            self.borrow_state().transcript.record_echoed_message(&input_text);
        } else {
            self.borrow_state().transcript.add_user_message(&input_text);
        }
        Ok(ReplInput::Line(self.commit_line(&input_text)))
    }

    fn wait_for_input(&self) -> Result<ReplInput> {
        loop {
            self.with_driver(TerminalDriver::handle_keys);
            self.handle_live_events();
            if self.state.borrow().is_exiting() || signal::is_terminating() {
                return Ok(ReplInput::Exit);
            }
            if let Some(input_text) = self.state.borrow_mut().queue.pop() {
                return Ok(ReplInput::Line(input_text));
            }
            // Read before the wakeup, so that the exit of the last task cannot be missed.
            let has_tasks = self.state.borrow().waits_for_tasks && self.handle.count_running_tasks() > 0;
            if self.handle.take_task_wakeup() {
                return Ok(ReplInput::TaskFinished);
            }
            if self.driver.borrow().is_detached() && !has_tasks {
                return Ok(ReplInput::Exit);
            }
            if let Some(server) = &self.server {
                server.answer_waiters(|| self.load_turn_outcome());
            }
            if let Some(pipe) = &self.pipe {
                let Some(line) = pipe.borrow_mut().read_message()? else { return Ok(ReplInput::Exit) };
                if !line.trim().is_empty() {
                    self.borrow_state().queue.push(line);
                }
            } else if CancellationToken::get_current_token().is_cancelled() {
                // Ctrl-C was delivered as SIGINT, so reset the cancellation token and handle the key.
                CancellationToken::get_current_token().reset();
                self.with_driver(|driver, state| driver.handle_key(state, Key::Ctrl('c')));
            } else {
                self.wait_for_keys(None);
            }
        }
    }

    /// Runs `operation`, which Esc cancels. Messages entered during `operation` are queued.
    pub fn run_interruptible_operation<T>(&self, operation: impl FnOnce() -> T) -> T {
        self.with_driver(|driver, state| {
            state.work_start_time = Instant::now();
            state.hint = None;
            driver.set_sigint_enabled(true);
        });
        let result = operation();
        self.with_driver(|driver, state| {
            state.recording = None;
            state.is_input_unsaved = true;
            driver.set_sigint_enabled(false);
        });
        if CancellationToken::get_current_token().is_cancelled() {
            // Queued messages may depend on the completion of the operation, so move the queue to the draft.
            self.borrow_state().move_queue_to_draft();
            CancellationToken::get_current_token().reset();
        }
        result
    }

    /// Blocks until there is input or `deadline` passes. The wait hook reads the keys; the caller checks the state.
    pub fn wait_for_keys(&self, deadline: Option<Instant>) {
        let was_detached = self.driver.borrow().is_detached();
        self.with_driver(TerminalDriver::process_pending_updates);
        if !self.state.borrow().accepts_keys() || self.driver.borrow().is_detached() != was_detached {
            return;
        }
        let key_deadline = self.with_driver(|driver, state| driver.get_key_deadline(state));
        let interests: Vec<_> = self.list_watched_fds().into_iter().map(Interest::Read).collect();
        if os::wait_for_readiness(&interests, key_deadline.into_iter().chain(deadline).min()).is_err() {
            CancellationToken::get_current_token().cancel();
        }
    }

    /// Restores the terminal's original modes while `operation`, which reads terminal input directly, runs.
    pub fn with_terminal_released<T>(&self, operation: impl FnOnce() -> T) -> T {
        let Some(server) = &self.server else { return operation() };
        self.with_driver(TerminalDriver::release_terminal);
        let result = live::run_until_next_event(server, operation);
        self.with_driver(TerminalDriver::acquire_terminal);
        result
    }

    /// Adds `input_text` to the history and returns the text with labels expanded.
    fn commit_line(&self, input_text: &str) -> String {
        let mut state = self.borrow_state();
        if self.pipe.is_none() {
            state.add_input_to_history(input_text);
        }
        state.composer.labels.expand_labels(input_text)
    }

    pub fn save_input(&self) {
        if self.server.is_some() {
            self.with_driver(|driver, state| self.saved_input.borrow_mut().save_input(driver, state));
        }
    }

    /// Flushes the remaining output, restores the terminal, and stores the unsent input.
    pub fn close_terminal(&self) {
        self.borrow_state().activity = ReplActivity::Exiting;
        self.with_driver(|driver, state| {
            state.transcript.end_turn();
            screen::add_exit_status_line(state);
            driver.release_terminal(state);
        });
        self.save_input();
    }
}

impl Output for Console {
    fn emit(&self, event: Event) {
        let (mut driver, mut state) = (self.driver.borrow_mut(), self.state.borrow_mut());
        state.record_event(&event);
        if driver.is_detached() {
            return;
        }
        let frames = &mut driver.frame_clock;
        match &event {
            Event::Text { content } | Event::Thinking { content } => frames.request_throttled_frame(content.len()),
            Event::ToolOutput { .. } | Event::CallProgress { .. } | Event::AgentProgress { .. } => {
                frames.request_throttled_frame(0)
            }
            _ => frames.request_immediate_frame(),
        }
        state.transcript.add_event(event);
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        let input_text = dialogs::prompt_user(self, PromptKind::Approval(request.clone()));
        self.borrow_state().transcript.close_question(&request.call_id);
        match input_text {
            Some(input_text) => {
                question::parse_approval_response(&input_text, request).unwrap_or(ApprovalResponse::Deny(String::new()))
            }
            None => ApprovalResponse::Unattended,
        }
    }

    fn ask_question(&self, question: &ModelQuestion) -> Option<String> {
        let input_text = dialogs::prompt_user(self, PromptKind::ModelQuestion(question.clone()));
        self.borrow_state().transcript.close_question(&question.call_id);
        question::parse_question_reply(&input_text?, question)
    }

    fn take_queued_messages(&self) -> Vec<String> {
        self.with_driver(TerminalDriver::read_keys);
        if CancellationToken::get_current_token().is_cancelled() {
            return Vec::new();
        }
        let messages = self.borrow_state().queue.take_leading_messages(FrontEnd::Terminal, &self.handle);
        let mut expanded_messages = Vec::new();
        for input_text in messages {
            self.borrow_state().transcript.add_user_message(&input_text);
            let text = self.commit_line(&input_text);
            if let Some(recording) = &mut self.borrow_state().recording {
                recording.steps.push(ReplayStep::UserMessage { text: text.clone(), is_queued: true });
            }
            expanded_messages.push(text);
        }
        expanded_messages
    }
}

impl WaitHook for Console {
    fn prepare_wait(&self) -> Option<Instant> {
        let draw_deadline = self.with_driver(TerminalDriver::process_pending_updates);
        if self.server.is_none() {
            return draw_deadline;
        }
        self.publish_status();
        let save_deadline = self.with_driver(|driver, state| self.saved_input.borrow_mut().save_if_due(driver, state));
        draw_deadline.into_iter().chain(save_deadline).min()
    }

    fn get_coalescing_deadline(&self) -> Option<Instant> {
        self.driver.borrow().frame_clock.get_batching_deadline()
    }

    fn get_blocked_output_fd(&self) -> Option<BorrowedFd<'_>> {
        self.driver.borrow().is_output_blocked().then(stdio::stdout)
    }

    /// Returns the file descriptors to poll. Task exits are polled only when the REPL is idle; otherwise the turn
    /// reports task exits.
    fn list_watched_fds(&self) -> Vec<BorrowedFd<'_>> {
        let state = self.state.borrow();
        let has_keyboard = self.driver.borrow().has_keyboard() && !state.is_exiting();
        let candidates = [
            (InputSource::Keyboard, has_keyboard.then(terminal::get_input_fd)),
            (InputSource::TaskExits, state.is_idle().then(|| self.handle.get_task_exit_descriptor()).flatten()),
            (InputSource::LiveEvents, self.server.as_ref().map(|server| server.events.as_fd())),
        ];
        let (sources, descriptors) =
            candidates.into_iter().filter_map(|(source, descriptor)| Some((source, descriptor?))).unzip();
        self.watched_sources.replace(sources);
        descriptors
    }

    fn handle_readable(&self, index: usize) {
        let source = self.watched_sources.borrow().get(index).copied();
        match source {
            Some(InputSource::Keyboard) => self.with_driver(TerminalDriver::read_keys),
            Some(InputSource::TaskExits) => self.borrow_state().report_finished_tasks(),
            Some(InputSource::LiveEvents) => self.handle_live_events(),
            None => {}
        }
    }

    fn handle_signal(&self, signal: Signal) {
        if signal == Signal::Continue {
            self.driver.borrow().reapply_terminal_modes();
        }
        if matches!(signal, Signal::Resize | Signal::Continue) {
            self.with_driver(TerminalDriver::force_full_redraw);
        }
    }
}
