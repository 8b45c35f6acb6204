//! The part of `Console` that serves the session's socket: it attaches terminals, queues sent messages and publishes the
//! status.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use super::console::Console;
use super::driver::{DetachReason, TerminalDriver};
use super::state::{ReplActivity, ReplState};
use super::{dialogs, output};
use crate::NAME;
use crate::agent::SessionHandle;
use crate::config::settings::Mode;
use crate::context::{Error, Result, text};
use crate::frontend::live::{self, AttachRequest, ClientMessage, JoinOptions, LiveEvent, LiveServer, Outcome, Peer};
use crate::frontend::live::{Reply, SendRequest, SessionState};
use crate::frontend::{self, level};
use crate::os::{self, CancellationToken, WaitHook, signal, terminal};

/// Runs `operation`, which reads the terminal directly, and cancels it if `server` receives an event that may end the
/// session's use of that terminal.
pub fn run_until_next_event<T>(server: &Rc<LiveServer>, operation: impl FnOnce() -> T) -> T {
    struct CancellingHook(Rc<LiveServer>);
    impl WaitHook for CancellingHook {
        fn list_watched_fds(&self) -> Vec<BorrowedFd<'_>> {
            vec![self.0.events.as_fd()]
        }

        fn handle_readable(&self, _index: usize) {
            CancellationToken::get_current_token().cancel();
        }
    }
    let _hook_guard = os::set_wait_hook(Rc::new(CancellingHook(server.clone())));
    operation()
}

/// Validates `message` as `-p` does, and returns it in a form that the REPL cannot take for a shell command.
pub fn escape_message(message: String, handle: &SessionHandle) -> Result<String> {
    frontend::check_script_prompt(&message, handle)?;
    Ok(if message.starts_with('!') { format!(" {message}") } else { message })
}

impl Console {
    /// Makes the session visible to `hame ps` and reachable by `hame attach`.
    pub fn start_listening(&self) -> Result<()> {
        let Some(server) = &self.server else { return Ok(()) };
        let setup = self.with_driver(|_, state| state.view.setup.clone());
        if !setup.persistent_store.is_persistent() {
            return Err(Error::usage("--no-save creates no state directory, where the session's socket would be"));
        }
        self.publish_status();
        server.start_listening(&setup.directories.state)
    }

    pub fn publish_status(&self) {
        let Some(server) = &self.server else { return };
        self.with_driver(|driver, state| {
            server.update_status(|status| {
                (status.state, status.step) = describe_activity(state);
                status.id.clone_from(&state.view.id);
                status.title.clone_from(&state.view.title);
                status.usage = state.view.get_usage();
                status.is_attached = !driver.is_detached();
                if status.directory != state.view.setup.workspace.cwd.to_string_lossy() {
                    status.directory = state.view.setup.workspace.cwd.to_string_lossy().into();
                }
            })
        });
    }

    /// Loads the outcome of the latest turn, for `hame wait`.
    pub fn load_turn_outcome(&self) -> Outcome {
        self.with_driver(|_, state| live::load_outcome(&state.view.setup.store, &state.view.id))
            .unwrap_or_else(Outcome::from)
    }

    /// Handles the pending events. While the client is suspended, blocks, so that Ctrl-Z also pauses the turn.
    pub fn handle_live_events(&self) {
        let Some(server) = &self.server else { return };
        loop {
            while let Some(event) = server.events.try_receive_message() {
                match event {
                    LiveEvent::Attach(request, streams, client) => self.attach_client(server, request, streams, client),
                    LiveEvent::Send(request, peer) => {
                        let result = self.enqueue_sent_message(request);
                        peer.send_reply(&result.unwrap_or_else(|error| Reply::Finished(error.into())));
                    }
                    LiveEvent::Message(client_id, message) if server.is_current_client(client_id) => {
                        self.with_driver(|driver, state| handle_client_message(driver, state, message));
                    }
                    LiveEvent::Message(..) | LiveEvent::Wake => {}
                }
            }
            if !self.with_driver(|driver, state| driver.is_suspended() && !state.is_exiting())
                || signal::is_terminating()
            {
                return;
            }
            server.events.block_until_readable();
        }
    }

    fn enqueue_sent_message(&self, request: SendRequest) -> Result<Reply> {
        let mut state = self.borrow_state();
        if !request.attached.is_empty() {
            return Err(Error::usage(format!(
                "session {0} is live, and its queue takes no attachment; pipe the whole message into `{NAME} send {0}`",
                state.view.id
            )));
        }
        if state.is_exiting() || signal::is_terminating() {
            return Err(Error::failure(format!("session {} is exiting, so the message was not sent", state.view.id)));
        }
        let message = escape_message(request.text, &state.view.handle)?;
        let mut notices = apply_join_options(&state, request.options);
        let message = state.composer.labels.collapse_text_to_label(message);
        if state.is_idle() {
            state.queue.push(message);
        } else {
            state.enqueue_input(message);
        }
        let id = state.view.id.clone();
        if matches!(state.activity, ReplActivity::Prompting(_)) {
            notices.push(format!("the message is queued behind an open question; `{NAME} attach {id}` shows it"));
        }
        drop(state);
        self.save_input();
        self.publish_status();
        Ok(Reply::Accepted { id, notices })
    }

    fn attach_client(&self, server: &LiveServer, request: AttachRequest, streams: [OwnedFd; 3], client: Peer) {
        self.with_driver(|driver, state| {
            driver.detach_terminal(state, DetachReason::TakenOver);
            server.set_client(client);
            terminal::adopt_streams(&streams, request.variables);
            if matches!(state.activity, ReplActivity::Prompting(_)) {
                // Keys typed before the question is visible must not answer it.
                terminal::discard_input();
            }
            let notices = apply_join_options(state, request.options);
            let requested_mode = request.mode.and_then(|name| name.parse().ok());
            driver.attach_terminal(state, requested_mode);
            output::show_greeting(state, requested_mode);
            show_live_session(state);
            for notice in notices {
                state.transcript.insert_note(&notice);
            }
            if let Some(prompt) = request.prompt {
                let prompt = state.composer.labels.collapse_text_to_label(prompt);
                state.queue.push(prompt);
            }
            match &state.activity {
                ReplActivity::Prompting(question) => dialogs::show_question(driver, state, &question.kind.clone()),
                ReplActivity::Idle => state.transcript.end_section(),
                _ => driver.set_title(state, "working"),
            }
        });
    }
}

fn handle_client_message(driver: &mut TerminalDriver, state: &mut ReplState, message: Option<ClientMessage>) {
    match message {
        None => driver.detach_terminal(state, DetachReason::Lost),
        Some(ClientMessage::Suspending) => driver.mark_suspended(),
        Some(ClientMessage::Resumed) => driver.acquire_terminal(state),
        Some(ClientMessage::DraftEdited(result)) => {
            driver.acquire_terminal(state);
            match result {
                Ok(edited) => {
                    let edited = state.composer.labels.collapse_text_to_label(edited);
                    state.composer.draft.set_text(&edited);
                }
                Err(error) => state.transcript.insert_note(&error.message),
            }
            state.is_input_unsaved = true;
        }
        // The connection's thread delivers a signal itself.
        Some(ClientMessage::Signal(_)) => {}
    }
}

fn describe_activity(state: &ReplState) -> (SessionState, String) {
    match &state.activity {
        ReplActivity::Prompting(question) => (SessionState::Waiting, question.kind.summarize_question()),
        ReplActivity::Picking(_) | ReplActivity::PickingByNumber => (SessionState::Waiting, "a list is open".into()),
        ReplActivity::Idle | ReplActivity::Exiting if state.queue.is_empty() => {
            let step = match state.view.handle.count_running_tasks() {
                0 => String::new(),
                count => text::format_count(count, "task"),
            };
            (SessionState::Idle, step)
        }
        _ => (SessionState::Working, state.view.progress.describe_step()),
    }
}

/// Sets the level that `options` request, and returns notices about the flags that had no effect.
fn apply_join_options(state: &ReplState, options: JoinOptions) -> Vec<String> {
    let mut notices = Vec::new();
    if let Some(Err(error)) = options.level.map(|level| level::set_permission_level(&state.view.handle, level)) {
        notices.push(error.message);
    }
    if !options.startup_flags.is_empty() {
        let flags = options.startup_flags.join(", --");
        notices.push(format!("ignoring --{flags}: a live session keeps the flags that it started with"));
    }
    notices
}

/// Shows a newly attached terminal the stored turns, the running turn so far and the unsent input.
fn show_live_session(state: &mut ReplState) {
    let (id, title) = (&state.view.id, text::truncate_line(&state.view.title, 60));
    state.transcript.add_note(format!("Attached to {id}: {title}").trim_end_matches(": "));
    if let Err(error) = output::replay_live_session(state) {
        state.transcript.add_error(&error.message);
    }
    if !state.shows_draft && !state.composer.draft.is_empty() {
        let draft = state.composer.draft.take_text();
        state.prepend_to_draft(state.composer.labels.expand_labels(&draft));
    }
    if state.mode == Mode::Line {
        for queued in state.queue.iter() {
            state.transcript.insert_note(&format!("queued: {}", text::truncate_line(&queued.text, 200)));
        }
    }
}
