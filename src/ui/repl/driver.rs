//! The REPL's terminal I/O: applies keys to `ReplState` and draws the state.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use super::bindings::{self, TerminalCommand};
use super::clipboard::Clipboard;
use super::frame_clock::FrameClock;
use super::input::{CompletionStyle, Key, KeyDecoder};
use super::line_editor::{LineEditor, PromptConfig, RunningEditor};
use super::screen::{self, Screen};
use super::state::{ReplActivity, ReplState};
use crate::NAME;
use crate::config::settings::{EditMode, Mode};
use crate::context::{Error, ErrorKind, text};
use crate::frontend::live::{LiveServer, Reply};
use crate::os::terminal::{self, Terminal};
use crate::os::{CancellationToken, stdio};
use crate::ui::draw::{ColorMode, Transcript};

/// The pending key count above which input is treated as bulk input and bypasses rustyline, which redraws after each
/// key.
const MAX_LINE_EDITOR_BACKLOG: usize = 64;

/// Whether the driver may read and write the standard streams.
#[derive(Clone, Copy, PartialEq)]
enum TerminalAccess {
    Active,
    /// Another program, such as the external editor, uses the terminal.
    Released,
    /// The client is a stopped job.
    Suspended,
    Detached,
}

/// The reason why a session releases its terminal for good.
pub enum DetachReason {
    /// The terminal was closed, or the client exited.
    Lost,
    TakenOver,
    /// `/detach`.
    Requested,
    /// The terminal moves to the session that listens on the contained socket.
    Redirected(PathBuf),
}

/// Owns the terminal. Methods that affect the display take the `ReplState`.
pub struct TerminalDriver {
    pub frame_clock: FrameClock,
    pub key_decoder: KeyDecoder,
    /// The connection to the client that lends the terminal, or `None` if stdin is a pipe.
    server: Option<Rc<LiveServer>>,
    access: TerminalAccess,
    is_sigint_enabled: bool,
    /// Whether the terminal supports escape sequences.
    is_capable: bool,
    screen: Box<dyn Screen>,
    /// At most one of `running_editor` and `idle_editor` is set. Declared before `terminal`, so that the editor's stdin
    /// redirection is dropped first.
    running_editor: Option<RunningEditor>,
    idle_editor: Option<LineEditor>,
    /// The terminal, or `None` if stdin is a pipe or no terminal is attached.
    terminal: Option<Terminal>,
    clipboard: Clipboard,
    /// Whether the last entered line remains on the screen.
    entered_line_is_echoed: bool,
    /// Output to write with the next frame.
    output_buffer: String,
}

impl TerminalDriver {
    /// Creates a driver that has no terminal until `attach_terminal`.
    pub fn new(state: &ReplState, server: Option<Rc<LiveServer>>) -> TerminalDriver {
        TerminalDriver {
            frame_clock: FrameClock::new(),
            key_decoder: KeyDecoder::default(),
            server,
            access: TerminalAccess::Detached,
            is_sigint_enabled: false,
            is_capable: false,
            screen: screen::create_screen(state, false),
            running_editor: None,
            idle_editor: None,
            terminal: None,
            clipboard: Clipboard::default(),
            entered_line_is_echoed: false,
            output_buffer: String::new(),
        }
    }

    /// Starts using the standard streams, in `requested_mode` if they support it, with an empty transcript.
    pub fn attach_terminal(&mut self, state: &mut ReplState, requested_mode: Option<Mode>) {
        let settings = state.view.handle.settings();
        let is_capable = stdio::is_terminal(stdio::stdin()) && terminal::supports_escape_sequences();
        state.mode = if is_capable { requested_mode.or(settings.mode).unwrap_or(Mode::Inline) } else { Mode::Line };
        state.size = terminal::get_terminal_size().unwrap_or(state.size);
        state.composer.style = match state.mode {
            Mode::Inline | Mode::Alt => CompletionStyle::Menu,
            Mode::Line if is_capable => CompletionStyle::List,
            Mode::Line => CompletionStyle::None,
        };
        state.transcript =
            Transcript::new(if state.mode == Mode::Line { ColorMode::Plain } else { ColorMode::detect_from_env() });
        state.view.handle.set_unattended(false);
        let (enable_sequence, disable_sequence) =
            if is_capable { screen::build_mode_sequences(state.mode) } else { Default::default() };
        self.send_to_client(&Reply::Attached { reset_sequence: disable_sequence.clone() });
        self.terminal = Terminal::acquire_terminal(enable_sequence, disable_sequence);
        state.shows_draft = self.terminal.as_ref().is_some_and(|terminal| is_capable || terminal.was_echo_enabled());
        self.access = TerminalAccess::Active;
        self.is_capable = is_capable;
        self.frame_clock.request_immediate_frame();
        self.key_decoder.line_feed_is_enter = state.mode == Mode::Line;
        self.key_decoder.detects_pastes = !is_capable;
        self.screen = screen::create_screen(state, self.terminal.is_some());
        if is_capable && state.mode != Mode::Alt {
            self.idle_editor = LineEditor::new(settings.edit_mode == Some(EditMode::Vi));
        }
        self.output_buffer.clear();
        self.set_sigint_enabled(self.is_sigint_enabled);
        self.read_typeahead();
    }

    /// Restores the terminal and dismisses its client, without blocking on either. The running operation continues.
    pub fn detach_terminal(&mut self, state: &mut ReplState, reason: DetachReason) {
        if let Some(error) = &state.detach_error {
            if !matches!(reason, DetachReason::Lost) {
                return state.transcript.insert_note(&format!("this session cannot detach: {error}"));
            }
            state.activity = ReplActivity::Exiting;
            return CancellationToken::get_current_token().cancel();
        }
        if self.is_detached() {
            return;
        }
        self.release_terminal(state);
        self.access = TerminalAccess::Detached;
        (self.terminal, self.idle_editor, self.key_decoder) = (None, None, KeyDecoder::default());
        self.entered_line_is_echoed = false;
        terminal::close_streams();
        state.handle_detach(matches!(reason, DetachReason::Requested | DetachReason::Redirected(_)));
        self.screen = screen::create_screen(state, false);
        let id = &state.view.id;
        let last_reply = match reason {
            DetachReason::Lost => Reply::Finished(Error::new(ErrorKind::Interrupted, "the terminal was closed").into()),
            DetachReason::TakenOver => Reply::Finished(
                format!("Another terminal attached to this session. Take it back with: {NAME} attach {id}\n").into(),
            ),
            DetachReason::Requested => Reply::Finished(format!("Detached. Return with: {NAME} attach {id}\n").into()),
            DetachReason::Redirected(socket) => Reply::Redirect { socket: socket.into(), keeps_arguments: false },
        };
        if let Some(server) = &self.server {
            server.disconnect_client(&last_reply);
        }
    }

    fn send_to_client(&self, reply: &Reply) {
        if let Some(server) = &self.server {
            server.send_to_client(reply);
        }
    }

    pub fn is_detached(&self) -> bool {
        self.access == TerminalAccess::Detached
    }

    pub fn is_suspended(&self) -> bool {
        self.access == TerminalAccess::Suspended
    }

    pub fn mark_suspended(&mut self) {
        self.access = TerminalAccess::Suspended;
    }

    /// Returns whether keys can be read from a terminal.
    pub fn has_keyboard(&self) -> bool {
        self.terminal.is_some() && self.access == TerminalAccess::Active
    }

    /// Returns whether the terminal has yet to accept earlier output. No frame is drawn until it does.
    pub fn is_output_blocked(&self) -> bool {
        self.terminal.as_ref().is_some_and(Terminal::has_unwritten_output)
    }

    fn can_draw(&self) -> bool {
        self.access == TerminalAccess::Active && !self.is_output_blocked()
    }

    /// Returns the draft if rustyline holds it.
    pub fn get_line_editor_text(&self) -> Option<String> {
        self.running_editor.as_ref().map(RunningEditor::get_line)
    }

    /// Sets whether Ctrl-C raises SIGINT, which also interrupts code that is not reading keys.
    pub fn set_sigint_enabled(&mut self, interrupts: bool) {
        self.is_sigint_enabled = interrupts;
        if self.access == TerminalAccess::Active
            && let Some(terminal) = &mut self.terminal
        {
            terminal.set_signals_enabled(interrupts);
        }
    }

    pub fn take_echo_flag(&mut self) -> bool {
        std::mem::take(&mut self.entered_line_is_echoed)
    }

    /// Handles pending keys, draws a frame if one is due, and returns the next deadline.
    pub fn process_pending_updates(&mut self, state: &mut ReplState) -> Option<Instant> {
        self.handle_keys(state);
        if self.is_output_blocked() {
            self.flush_output(state);
        }
        // Cancellation can truncate a write, so defer the frame until the cancelled operation returns.
        if self.frame_clock.is_frame_due() && !CancellationToken::get_current_token().is_cancelled() {
            self.draw_frame(state);
        }
        let key_deadline = self.get_key_deadline(state);
        self.frame_clock.get_next_frame_deadline().filter(|_| self.can_draw()).into_iter().chain(key_deadline).min()
    }

    pub fn draw_frame(&mut self, state: &mut ReplState) {
        if !self.can_draw() {
            return;
        }
        let word_deadline = state.transcript.flush_words();
        let completion_deadline = if state.composer.refresh_menu() { Some(Instant::now()) } else { None };
        if self.running_editor.is_none() && self.should_start_line_editor(state) {
            self.start_line_editor(state);
        }
        if self.running_editor.is_some() {
            return self.frame_clock.record_frame(None);
        }
        if !self.can_draw() {
            return;
        }
        let redraw_deadline = if self.frame_clock.has_other_changes {
            self.screen.draw_frame(state, &mut self.output_buffer)
        } else {
            self.screen.draw_streamed_output(state, &mut self.output_buffer)
        };
        self.frame_clock
            .record_frame([word_deadline, completion_deadline, redraw_deadline].into_iter().flatten().min());
        self.flush_output(state);
    }

    pub fn read_keys(&mut self, state: &mut ReplState) {
        let mut bytes = Vec::new();
        if self.has_keyboard() && !terminal::read_available_input(&mut bytes) {
            return self.detach_terminal(state, DetachReason::Lost);
        }
        if !bytes.is_empty() {
            self.key_decoder.feed_bytes(&bytes);
        }
        self.handle_keys(state);
    }

    /// Returns the time at which buffered bytes become a key that can be handled.
    pub fn get_key_deadline(&self, state: &ReplState) -> Option<Instant> {
        self.key_decoder.get_deadline().filter(|_| self.accepts_keys(state))
    }

    fn accepts_keys(&self, state: &ReplState) -> bool {
        state.accepts_keys() && self.access == TerminalAccess::Active
    }

    pub fn handle_keys(&mut self, state: &mut ReplState) {
        while self.accepts_keys(state)
            && let Some(key) = self.key_decoder.pop_key()
        {
            self.handle_key(state, key);
        }
    }

    pub fn handle_key(&mut self, state: &mut ReplState, key: Key) {
        if self.forward_to_line_editor(state, &key) {
            bindings::record_key_press(state, &key);
            return;
        }
        let line_is_echoed = self.finish_input_line(state, &key);
        self.frame_clock.request_immediate_frame();
        if self.screen.handle_key(&key, state) {
            return;
        }
        self.entered_line_is_echoed = line_is_echoed;
        match bindings::handle_key(state, key) {
            Some(TerminalCommand::Suspend) => self.return_terminal_to_client(state, &Reply::Suspend),
            Some(TerminalCommand::ExternalEditor) => {
                let draft = state.composer.labels.expand_labels(state.composer.draft.text());
                self.return_terminal_to_client(state, &Reply::EditDraft(draft));
            }
            Some(TerminalCommand::Detach) => self.detach_terminal(state, DetachReason::Requested),
            Some(TerminalCommand::Repaint) => self.force_full_redraw(state),
            Some(TerminalCommand::PasteFromClipboard) => self.clipboard.paste_into_draft(state),
            Some(TerminalCommand::Copy(content)) => self.copy_to_clipboard(state, &content),
            None => {}
        }
        // Line mode cannot erase output, so append the hint to the transcript.
        if state.mode == Mode::Line
            && let Some(hint) = state.hint.take()
        {
            state.transcript.insert_note(&hint);
        }
    }

    /// Forces a full redraw, after a resize or after another program used the terminal.
    pub fn force_full_redraw(&mut self, state: &mut ReplState) {
        state.size = terminal::get_terminal_size().unwrap_or(state.size);
        self.stop_line_editor(state);
        self.screen.invalidate_frame();
    }

    /// Reapplies the terminal modes after SIGCONT.
    pub fn reapply_terminal_modes(&self) {
        if let Some(terminal) = self.terminal.as_ref().filter(|_| self.has_keyboard()) {
            terminal.apply_raw_mode();
        }
    }

    /// Starts a new transcript and resets call numbering. Only alt mode erases the previous transcript.
    pub fn clear_transcript(&mut self, state: &mut ReplState) {
        state.transcript.end_section();
        self.screen.suspend_rendering(state, &mut self.output_buffer);
        self.screen.clear_transcript();
        state.transcript = Transcript::new(state.get_color_mode());
    }

    /// Sets the window title to `activity_label` and the working directory's name.
    pub fn set_title(&mut self, state: &ReplState, activity_label: &str) {
        if state.mode != Mode::Line && !self.is_detached() {
            let directory = state.view.handle.workspace().cwd.file_name().unwrap_or_default().to_string_lossy();
            let title = format!("{NAME}: {activity_label} · {}", text::truncate_line(&directory, 40));
            self.output_buffer.extend(["\x1b]2;", &text::inert(&title), "\x1b\\"]);
        }
    }

    /// Writes BEL, except to dumb terminals such as Emacs, which would print `^G`.
    pub fn ring_bell(&mut self) {
        if self.is_capable && !self.is_detached() {
            self.output_buffer.push('\x07');
        }
    }

    pub fn copy_to_clipboard(&mut self, state: &mut ReplState, content: &str) {
        let result = self.clipboard.copy_text(content, self.is_capable, &mut self.output_buffer);
        state.transcript.insert_section(|transcript| match result {
            Ok(message) => transcript.add_note(&message),
            Err(error) => transcript.add_error(&error.message),
        });
    }

    /// Releases the terminal until the client has handled `request`.
    fn return_terminal_to_client(&mut self, state: &mut ReplState, request: &Reply) {
        self.release_terminal(state);
        self.send_to_client(request);
    }

    /// Writes the remaining output, through the client if it would block, and restores the terminal's original modes.
    pub fn release_terminal(&mut self, state: &mut ReplState) {
        if self.access != TerminalAccess::Active {
            return;
        }
        self.stop_line_editor(state);
        self.screen.suspend_rendering(state, &mut self.output_buffer);
        // The next read reports a closed terminal.
        self.write_buffered_output();
        self.access = TerminalAccess::Released;
        let unwritten_output = self.terminal.as_mut().map(Terminal::leave_raw_mode).unwrap_or_default();
        if !unwritten_output.is_empty() {
            self.send_to_client(&Reply::Write(unwritten_output));
        }
    }

    pub fn acquire_terminal(&mut self, state: &mut ReplState) {
        if matches!(self.access, TerminalAccess::Active | TerminalAccess::Detached) {
            return;
        }
        self.access = TerminalAccess::Active;
        if let Some(terminal) = &mut self.terminal {
            terminal.enter_raw_mode();
        }
        self.set_sigint_enabled(self.is_sigint_enabled);
        self.read_typeahead();
        self.force_full_redraw(state);
    }

    fn read_typeahead(&mut self) {
        let mut bytes = Vec::new();
        if self.has_keyboard() {
            terminal::read_available_input(&mut bytes);
        }
        self.key_decoder.feed_typeahead(&bytes);
    }

    /// Stops rustyline. Returns true if `key` ends the input line in line mode, where the line remains on the screen.
    fn finish_input_line(&mut self, state: &mut ReplState, key: &Key) -> bool {
        let ends_line = *key == Key::Enter || (*key == Key::Ctrl('c') && state.is_idle());
        if !ends_line || state.mode != Mode::Line {
            self.stop_line_editor(state);
            return false;
        }
        match self.running_editor.take() {
            Some(running) => {
                self.idle_editor = running.finish_editing(&mut state.composer.draft);
                true
            }
            None => self.screen.commit_input_line(state, &mut self.output_buffer),
        }
    }

    /// Returns whether rustyline should display the prompt. In inline mode, the built-in editor handles a non-empty
    /// draft.
    fn should_start_line_editor(&self, state: &ReplState) -> bool {
        let is_available = state.is_idle() && state.queue.is_empty() && !state.composer.is_in_menu();
        self.idle_editor.is_some() && is_available && (state.mode == Mode::Line || state.composer.draft.is_empty())
    }

    fn forward_to_line_editor(&mut self, state: &mut ReplState, key: &Key) -> bool {
        let could_break_label = !matches!(key, Key::Char(_) | Key::Newline) && state.composer.draft.has_label();
        if could_break_label || self.key_decoder.count_pending_keys() > MAX_LINE_EDITOR_BACKLOG {
            return false;
        }
        // The built-in editor has no vi commands, so Esc passes the draft to rustyline.
        let is_vi = self.idle_editor.as_ref().is_some_and(LineEditor::is_vi_mode);
        if is_vi && matches!(key, Key::Esc | Key::Alt(_)) && state.is_idle() && !state.composer.is_in_menu() {
            self.start_line_editor(state);
        }
        let is_second_escape = *key == Key::Esc && state.pending_double_press == Some(Key::Esc);
        !is_second_escape && self.running_editor.as_mut().is_some_and(|running| running.forward_key(key))
    }

    fn start_line_editor(&mut self, state: &mut ReplState) {
        let Some(editor) = self.idle_editor.take() else { return };
        self.screen.suspend_rendering(state, &mut self.output_buffer);
        self.flush_output(state);
        if !self.can_draw() {
            self.idle_editor = (!self.is_detached()).then_some(editor);
            return;
        }
        let prompt = PromptConfig {
            prefix: screen::render_prompt_prefix(state),
            placeholder: state.hint.clone(),
            status_row: if state.mode == Mode::Inline { Some(screen::render_status_row(state)) } else { None },
            width: state.size.columns,
            colors: state.get_color_mode(),
        };
        self.running_editor =
            editor.spawn_editor_thread(prompt, &state.composer.draft, &state.composer.history.entries).ok();
        // rustyline's SIGWINCH handler was active during its startup, so check for a missed resize.
        if terminal::get_terminal_size().is_some_and(|size| size != state.size) {
            self.force_full_redraw(state);
        }
    }

    /// Stops rustyline. Must be called before modifying the draft or the screen.
    pub fn stop_line_editor(&mut self, state: &mut ReplState) {
        if let Some(running) = self.running_editor.take() {
            self.idle_editor =
                running.stop_and_erase_prompt(&mut state.composer.draft, state.size.columns, &mut self.output_buffer);
        }
        self.frame_clock.request_immediate_frame();
    }

    fn flush_output(&mut self, state: &mut ReplState) {
        if !self.write_buffered_output() {
            self.detach_terminal(state, DetachReason::Lost);
        }
    }

    /// Returns false if stdout is closed.
    fn write_buffered_output(&mut self) -> bool {
        let bytes = self.output_buffer.as_bytes();
        let is_open = match &mut self.terminal {
            Some(terminal) => terminal.write_output(bytes).is_ok(),
            None => !stdio::write_all(stdio::stdout(), bytes).is_err_and(|error| error.kind != ErrorKind::Interrupted),
        };
        self.output_buffer.clear();
        is_open
    }
}
