//! The REPL, whose three modes differ only in their `Screen` implementation.
//!
//! `ReplState` holds all displayed state, including the current `ReplActivity`, and `bindings` maps keys to state
//! changes. `TerminalDriver` reads keys and draws. `Console` owns the state and the driver, and implements `Output` and
//! `WaitHook`. The loop in this module passes each line to `frontend`.
//!
//! On a terminal, the REPL runs in a session process (`process`), to which terminals attach and detach (`live`).

mod bindings;
mod clipboard;
mod console;
mod dialogs;
mod driver;
mod frame_clock;
mod input;
mod line_editor;
mod live;
mod output;
mod pipe;
mod process;
mod question;
mod saved_input;
mod screen;
mod state;
mod trust;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use console::{Console, ReplInput};
use driver::{DetachReason, TerminalDriver};
pub use process::run_session_process;
use state::{ReplActivity, ReplState};

use super::draw::{StyledLine, theme};
use crate::NAME;
use crate::agent::{FlagRole, Session, Setup, Start, TurnInput};
use crate::config::settings::Mode;
use crate::context::{Error, ErrorKind, Refusal, Result, TurnResult, text};
use crate::frontend::line::classify_line;
use crate::frontend::live::{LiveServer, LiveSession, find_session_to_join, record_turn_end, record_turn_start};
use crate::frontend::{self, CommandOutput, FrontEnd, FrontEndAction, PickerList, SessionView, commands, notices};
use crate::frontend::{ReplayStep, TurnRecording};
use crate::os::{self, signal};

/// The minimum turn duration for which the terminal bell rings at the end of the turn.
const BELL_THRESHOLD: Duration = Duration::from_secs(10);

/// A session and its console.
struct Repl {
    session: Session,
    console: Rc<Console>,
    /// The latest turn's result, which determines the exit status for piped input.
    result: Result<Vec<Refusal>>,
}

/// Runs the REPL on piped input until EOF. If `start` is `None`, a session picker opens first. Returns the calls that
/// were denied because the input did not approve them.
pub fn run_piped_repl(
    setup: Arc<Setup>,
    start: Option<Start>,
    mode: Option<Mode>,
    first_message: Option<String>,
) -> Result<Vec<Refusal>> {
    let mut repl = Repl::new(Session::open(setup, start.as_ref().unwrap_or(&Start::New))?, None)?;
    let hook_guard = os::set_wait_hook(repl.console.clone());
    repl.console.borrow_state().detach_error = Some(Error::usage("its input is not a terminal"));
    repl.open_terminal(mode);
    if start.is_none() {
        repl.select_initial_session();
    }
    repl.enqueue_first_message(first_message);
    let loop_result = repl.run_input_loop();
    drop(hook_guard);
    repl.console.close_terminal();
    // A write error cannot be reported.
    let _ = super::print_output(&repl.format_resume_hint()?);
    loop_result?;
    repl.result
}

impl Repl {
    /// Creates a REPL that has no terminal until `open_terminal`. Without a `server`, its input is a pipe.
    fn new(session: Session, server: Option<Rc<LiveServer>>) -> Result<Repl> {
        let history = if server.is_some() { session.setup.persistent_store.load_history()? } else { Vec::new() };
        let state = ReplState::new(SessionView::new(&session, FrontEnd::Terminal), history);
        Ok(Repl { session, console: Rc::new(Console::new(state, server)), result: Ok(Vec::new()) })
    }

    fn enqueue_first_message(&self, message: Option<String>) {
        if let Some(message) = message {
            let mut state = self.console.borrow_state();
            let message = state.composer.labels.collapse_text_to_label(message);
            state.queue.push_front(message);
        }
    }

    /// Starts using the standard streams, and shows the greeting and the stored session.
    fn open_terminal(&self, requested_mode: Option<Mode>) {
        self.console.with_driver(|driver, state| driver.attach_terminal(state, requested_mode));
        let mut state = self.console.borrow_state();
        output::show_greeting(&mut state, requested_mode);
        if state.mode != Mode::Line {
            state.hint = Some("Ask anything. / for commands, @ for files, ! for the shell".into());
        }
        show_session(&mut state, &self.session);
    }

    fn run_input_loop(&mut self) -> Result<()> {
        loop {
            match self.console.read_input()? {
                ReplInput::Line(line) => self.run_interruptible_operation(|repl| repl.dispatch_input(line.into())),
                ReplInput::TaskFinished => {
                    self.run_interruptible_operation(|repl| repl.dispatch_input(TurnInput::for_task_notification()))
                }
                ReplInput::Exit => return Ok(()),
            }
        }
    }

    /// Runs a cancellable `operation` and adds its error, if any, to the transcript.
    fn run_interruptible_operation(&mut self, operation: impl FnOnce(&mut Repl) -> Result<()>) {
        let result = self.console.clone().run_interruptible_operation(|| operation(self));
        self.refresh_view();
        let transcript = &mut self.console.borrow_state().transcript;
        match result {
            Ok(()) => {}
            Err(error) if error.kind == ErrorKind::Interrupted => transcript.add_note("Interrupted."),
            Err(error) => transcript.add_error(&error.message),
        }
    }

    fn refresh_view(&self) {
        self.console.borrow_state().replace_view(SessionView::new(&self.session, FrontEnd::Terminal));
    }

    /// Runs a message, slash command or shell command, and displays the result.
    fn dispatch_input(&mut self, input: TurnInput) -> Result<()> {
        let is_turn = classify_line(&input.text, FrontEnd::Terminal, &self.session.handle())?.is_turn();
        if self.console.server.is_some() {
            self.start_recording(&input, is_turn);
        }
        if is_turn {
            self.console.with_driver(|driver, state| {
                state.work_start_time = Instant::now();
                driver.set_title(state, "working");
            });
        }
        let line = input.text.clone();
        let result = frontend::dispatch_line(&mut self.session, input, FrontEnd::Terminal, &*self.console);
        if is_turn && self.console.server.is_some() {
            let error = result.as_ref().map_or_else(Some, |response| response.turn.as_ref()?.as_ref().err());
            record_turn_end(&self.session, error);
        }
        let mut response = result?;
        if response.is_unsent && self.console.pipe.is_none() && !line.is_empty() {
            self.console.borrow_state().prepend_to_draft(line);
        }
        if is_turn && response.turn.is_none() {
            self.console.with_driver(|driver, state| driver.set_title(state, "done"));
        }
        if let Some(result) = response.turn {
            self.end_turn(result);
            if !response.output.actions.is_empty() && self.console.pipe.is_none() {
                // An automatically opened picker must not capture typed input, and is skipped if messages are queued.
                dialogs::wait_for_typing_pause(&self.console);
                let has_queue = !self.console.borrow_state().queue.is_empty();
                response
                    .output
                    .actions
                    .retain(|action| !(has_queue && matches!(action, FrontEndAction::OpenPicker(_))));
            }
        }
        self.handle_command_output(response.output)
    }

    /// Records the operation that `input` starts, for a terminal that attaches during it and for `hame wait`.
    fn start_recording(&self, input: &TurnInput, is_turn: bool) {
        let mut state = self.console.borrow_state();
        let mut steps = Vec::new();
        if !input.is_task_notification {
            steps.push(ReplayStep::UserMessage { text: input.text.clone(), is_queued: false });
        }
        state.recording = Some(TurnRecording { first_seq: self.session.count_log_entries() + 1, steps });
        if is_turn {
            state.view.set_default_title(&input.text);
            record_turn_start(&self.session);
        }
    }

    fn end_turn(&mut self, result: Result<TurnResult>) {
        self.refresh_view();
        let is_interrupted = result.as_ref().is_err_and(|error| error.kind == ErrorKind::Interrupted);
        self.console.with_driver(|driver, state| {
            driver.set_title(state, if result.is_ok() { "done" } else { "stopped" });
            if !is_interrupted && state.work_start_time.elapsed() >= BELL_THRESHOLD {
                driver.ring_bell();
            }
            screen::add_status_after_turn(state);
        });
        let earlier_refusals = self.result.clone().unwrap_or_default();
        self.result = result.map(|turn_result| [earlier_refusals, turn_result.refused].concat());
    }

    fn handle_command_output(&mut self, output: CommandOutput) -> Result<()> {
        let turns_changed = output.actions.iter().any(|action| matches!(action, FrontEndAction::TurnsChanged));
        if turns_changed && self.console.borrow_state().mode == Mode::Alt {
            self.console.with_driver(TerminalDriver::clear_transcript);
            output::replay_session(&mut self.console.borrow_state(), &self.session)?;
        }
        let actions = output::show_command_output(&mut self.console.borrow_state(), output);
        for action in actions {
            match action {
                FrontEndAction::OpenPicker(list) => self.run_command_from_picker(&list)?,
                FrontEndAction::ShowSession => self.reload_transcript(),
                FrontEndAction::Detach => self.console.with_driver(|driver, state| {
                    let has_work = !state.queue.is_empty() || state.view.handle.count_running_tasks() > 0;
                    if has_work || state.detach_error.is_some() {
                        driver.detach_terminal(state, DetachReason::Requested);
                    } else {
                        state.activity = ReplActivity::Exiting;
                    }
                }),
                FrontEndAction::JoinSession(socket) => self
                    .console
                    .with_driver(|driver, state| driver.detach_terminal(state, DetachReason::Redirected(socket))),
                FrontEndAction::Login(name) => self.log_in(name.as_deref())?,
                FrontEndAction::Copy(content) => {
                    self.console.with_driver(|driver, state| driver.copy_to_clipboard(state, &content))
                }
                // Already handled by `output::show_command_output`.
                _ => {}
            }
        }
        Ok(())
    }

    fn run_command_from_picker(&mut self, list: &PickerList) -> Result<()> {
        match dialogs::select_picker_item(&self.console, list)? {
            Some(item) => self.dispatch_input(list.format_command_line(&item).into()),
            None => Ok(()),
        }
    }

    /// Runs `/login`. A session with a model keeps its provider; only `/provider` or `/model` changes the provider.
    fn log_in(&mut self, name: Option<&str>) -> Result<()> {
        if !self.console.with_driver(|driver, _| driver.has_keyboard()) {
            return Err(Error::usage(format!("/login needs a terminal; run `{NAME} login` instead")));
        }
        let provider_id = self.console.with_terminal_released(|| super::login::log_in(&self.session.handle(), name))?;
        let Some(provider) = provider_id else { return Ok(()) };
        let current = self.session.model.get_current_model().map(|model| model.endpoint.id.clone());
        let message = match current {
            Ok(current) if current != provider => format!("Signed in. /provider {provider} moves this session there."),
            Ok(_) => {
                self.session.model.reload_model()?;
                format!("Signed in to {provider}.")
            }
            Err(_) => {
                // The session may be configured for another provider, which this login must not override.
                self.session.model.resolve_model_if_missing();
                format!("Signed in. The model is {}.", self.session.model.get_current_model()?.format_qualified_name())
            }
        };
        self.handle_command_output(CommandOutput::from_text(message))
    }

    /// Shows the session picker for `--resume` without an id. Command-line flags apply to the selected session. Returns
    /// that session instead of opening it if it is live.
    fn select_initial_session(&mut self) -> Option<LiveSession> {
        let mut live_session = None;
        self.run_interruptible_operation(|repl| {
            let picker = commands::build_resume_picker(&repl.session)?;
            let Some(item) = dialogs::select_picker_item(&repl.console, &picker)? else { return Ok(()) };
            let start = Start::Resume(item.value);
            if repl.console.server.is_some() {
                live_session = find_session_to_join(&repl.session.setup, &start)?;
            }
            if live_session.is_none() {
                repl.session.switch_session(&start, FlagRole::Override)?;
                repl.reload_transcript();
            }
            Ok(())
        });
        live_session
    }

    /// Shows the session that the REPL has switched to, with its stored draft.
    fn reload_transcript(&self) {
        self.console.with_driver(TerminalDriver::clear_transcript);
        show_session(&mut self.console.borrow_state(), &self.session);
        self.refresh_view();
        self.console.restore_saved_input(&self.session);
    }

    /// Formats the resume command to print on exit. After a termination signal, returns the command in an `Interrupted`
    /// error instead.
    fn format_resume_hint(&self) -> Result<String> {
        let mut resume_hint = String::new();
        if self.session.is_stored() {
            resume_hint = format!("Resume this session with: {NAME} --resume {}\n", self.session.get_session_info().id);
        }
        resume_hint.extend(self.session.describe_unmerged_work().map(|notice| notice + "\n"));
        if signal::is_terminating() {
            return Err(Error::new(ErrorKind::Interrupted, format!("terminated. {resume_hint}").trim_end()));
        }
        Ok(resume_hint)
    }
}

/// Adds the session's notices, stored history and any missing-model warning to the transcript.
fn show_session(state: &mut ReplState, session: &Session) {
    for limit in notices::collect_startup_notices(session) {
        state.transcript.add_note(&limit);
    }
    if session.is_stored() {
        let info = session.get_session_info();
        state.transcript.add_note(&format!("Resumed {}: {}", info.id, text::truncate_line(&info.title, 60)));
        if let Err(error) = output::replay_session(state, session) {
            state.transcript.add_error(&error.message);
        }
    }
    if let Some(warning) = notices::get_missing_model_error(session) {
        if state.mode != Mode::Line {
            state.hint = Some("Type /login to connect a model".into());
        }
        state.transcript.add_lines(warning.lines().map(|line| StyledLine::new(line, theme::WARNING)));
        state
            .transcript
            .add_note("Here, /login signs in, /model picks from what is running, and /help lists the commands.");
    }
}
