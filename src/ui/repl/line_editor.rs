//! Adapter for rustyline, the idle prompt of inline and line mode.
//!
//! rustyline never reads the keyboard directly, because it would insert the suffix of an unknown escape sequence and
//! discard typeahead. The editor runs on a separate thread, reads from a pseudo-terminal, and receives only supported
//! keys. An unsupported key stops rustyline and transfers the draft to the built-in editor.

use std::borrow::Cow;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::{Arc, MutexGuard, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use rustyline::config::{BellStyle, Config, EditMode};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hinter, HistoryHinter};
use rustyline::history::MemHistory;
use rustyline::{Cmd, Context, Event, EventContext, EventHandler, KeyCode};

use super::input::{Draft, Key};
use crate::os::terminal::{self, Redirect};
use crate::os::{Mutex, Pty, signal, stdio};
use crate::ui::draw::{ColorMode, StyledLine, UNLIMITED_WIDTH, WrapMode, measure_width, theme};

/// The F12 sequence, which is bound to `AcceptLine`. Repeated, because an incomplete vi command would consume the first
/// key press.
const STOP_KEYS: &[u8] = b"\x1b[24~\x1b[24~\x1b[24~\x1b[24~";

/// The interval at which a stop checks whether rustyline is blocked on a terminal that accepts no output.
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

type Editor = rustyline::Editor<EditorHelper, MemHistory>;

/// The prompt's appearance.
#[derive(Clone)]
pub struct PromptConfig {
    pub prefix: StyledLine,
    /// The text displayed while the input line is empty.
    pub placeholder: Option<String>,
    /// The rendered status row to display under the input line.
    pub status_row: Option<String>,
    pub width: usize,
    pub colors: ColorMode,
}

/// The rustyline editor while no prompt is displayed.
pub struct LineEditor {
    editor: Editor,
    pty: Pty,
    shared: SharedEditorState,
    is_vi: bool,
    /// The number of history entries already added to `editor`.
    history_length: usize,
}

/// The rustyline editor while a prompt is displayed. No other code may write to the terminal until the editor is
/// stopped.
pub struct RunningEditor {
    thread: JoinHandle<(LineEditor, Option<String>)>,
    /// Disconnected when `thread` returns.
    thread_exit: mpsc::Receiver<()>,
    key_writer: File,
    shared: SharedEditorState,
    prompt: PromptConfig,
    is_vi: bool,
    /// Whether vi command mode may be active, in which `/` and `@` must not open a menu.
    received_escape: bool,
    /// An upper bound on the combined width of the prompt and the input line, in columns.
    used_columns: usize,
    _stdin: Redirect,
}

/// State shared between the REPL thread and the rustyline thread.
#[derive(Default)]
struct EditorState {
    /// Dropped once rustyline has started, which unblocks `LineEditor::start`.
    on_start: Option<mpsc::Sender<()>>,
    /// The displayed prompt, which history search replaces.
    displayed_prompt: String,
    /// The input line as last drawn.
    line: String,
    cursor: usize,
    /// Whether to discard rustyline's output when `readline` returns; `discard_redirect` then redirects stdout to
    /// `/dev/null`.
    should_discard_output: bool,
    discard_redirect: Option<Redirect>,
}

#[derive(Clone, Default)]
struct SharedEditorState(Arc<Mutex<EditorState>>);

/// rustyline's callbacks.
struct EditorHelper {
    shared: SharedEditorState,
    prompt: PromptConfig,
}

impl LineEditor {
    /// Creates the editor. Returns `None` if no pseudo-terminal can be opened.
    pub fn new(is_vi: bool) -> Option<LineEditor> {
        let config = Config::builder()
            .edit_mode(if is_vi { EditMode::Vi } else { EditMode::Emacs })
            .keyseq_timeout(Some(25))
            .bell_style(BellStyle::None)
            // `highlight_prompt` signals startup, so highlighting must always be enabled.
            .color_mode(rustyline::ColorMode::Forced)
            .bracketed_paste(false)
            .max_history_size(10_000)
            .ok()?
            .build();
        let mut editor = Editor::with_history(config.clone(), MemHistory::with_config(&config)).ok()?;
        let shared = SharedEditorState::default();
        editor.bind_sequence(Event::Any, EventHandler::Conditional(Box::new(shared.clone())));
        Some(LineEditor { editor, pty: Pty::open().ok()?, shared, is_vi, history_length: 0 })
    }

    pub fn is_vi_mode(&self) -> bool {
        self.is_vi
    }

    /// Starts rustyline on a new thread, and blocks until rustyline begins drawing the prompt.
    pub fn spawn_editor_thread(
        mut self,
        prompt: PromptConfig,
        draft: &Draft,
        history: &[String],
    ) -> std::io::Result<RunningEditor> {
        for entry in &history[self.history_length..] {
            let _ = self.editor.add_history_entry(entry);
        }
        self.history_length = history.len();
        self.editor.set_helper(Some(EditorHelper { shared: self.shared.clone(), prompt: prompt.clone() }));
        terminal::reset_to_raw_mode(self.pty.device.as_fd())?;
        let key_writer = self.pty.controller.try_clone()?;
        let stdin = Redirect::redirect_stdin(self.pty.device.as_fd())?;
        let shared = self.shared.clone();
        let is_vi = self.is_vi;
        let (on_start, started) = mpsc::channel();
        *shared.lock() = EditorState { on_start: Some(on_start), line: draft.text().into(), ..EditorState::default() };
        let plain_prefix = prompt.prefix.render_row(UNLIMITED_WIDTH, ColorMode::Plain);
        let styled_prefix = prompt.prefix.render_row(UNLIMITED_WIDTH, prompt.colors);
        let before = draft.get_text_before_cursor().to_owned();
        let after = draft.get_text_after_cursor().to_owned();
        let (exit_guard, thread_exit) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            let _exit_guard = exit_guard;
            let line = self.editor.readline_with_initial(&(&plain_prefix, &styled_prefix), (&before, &after));
            self.shared.lock().on_start = None;
            (self, line.ok())
        })?;
        // rustyline has replaced the SIGINT and SIGWINCH handlers; reinstall hame's handlers.
        let _ = started.recv();
        let _ = signal::install_handlers();
        let used_columns = prompt.prefix.width() + measure_width(draft.text());
        Ok(RunningEditor {
            thread,
            thread_exit,
            key_writer,
            shared,
            prompt,
            is_vi,
            received_escape: false,
            used_columns,
            _stdin: stdin,
        })
    }
}

impl RunningEditor {
    /// Forwards `key` to rustyline and returns true, or returns false if `key` is unsupported.
    pub fn forward_key(&mut self, key: &Key) -> bool {
        // Only inline mode has menus, suggestions and word wrapping.
        let is_inline = !self.prompt.colors.is_plain() && !self.received_escape;
        let bytes = match key {
            Key::Char('/' | '@') | Key::Right if is_inline => return false,
            Key::Char(c) => {
                self.used_columns += measure_width(&c.to_string());
                if is_inline && self.used_columns + 2 > self.prompt.width {
                    return false;
                }
                c.to_string()
            }
            Key::Backspace => "\x7f".into(),
            Key::Left => "\x1b[D".into(),
            Key::Right => "\x1b[C".into(),
            Key::Home => "\x1b[H".into(),
            Key::End => "\x1b[F".into(),
            Key::Ctrl('r') if self.prompt.colors.is_plain() => "\x12".into(),
            Key::Esc if self.is_vi => "\x1b".into(),
            Key::Alt(c) if self.is_vi => format!("\x1b{c}"),
            _ => return false,
        };
        self.received_escape |= matches!(key, Key::Esc | Key::Alt(_));
        self.key_writer.write_all(bytes.as_bytes()).is_ok()
    }

    pub fn get_line(&self) -> String {
        self.shared.lock().line.clone()
    }

    /// Stops rustyline and stores the line in `draft`. The line remains on the screen, with the cursor below it.
    pub fn finish_editing(self, draft: &mut Draft) -> Option<LineEditor> {
        self.stop_editor_thread(draft)
    }

    /// Stores the line in `draft`, and appends to `output` the sequence that erases the prompt at `width` columns.
    pub fn stop_and_erase_prompt(self, draft: &mut Draft, width: usize, output: &mut String) -> Option<LineEditor> {
        let shared = self.shared.clone();
        let drawn_width = self.prompt.width;
        shared.lock().should_discard_output = true;
        let editor = self.stop_editor_thread(draft);
        // The trailing space represents the cursor, which wraps to a new row after a full row.
        let display_text =
            format!("{}{} ", strip_styles(&shared.lock().displayed_prompt), draft.get_text_before_cursor());
        // If the terminal may not reflow, underestimate the row count, so that no transcript row is erased. A stale
        // draft row may remain.
        let width = if terminal::reflows_on_resize() { width } else { width.max(drawn_width) };
        let count_rows = |line: &str| {
            StyledLine::new(line, theme::TEXT)
                .with_wrap_mode(WrapMode::Characters)
                .render_rows(width, ColorMode::Plain)
                .len()
        };
        let row_count: usize = display_text.split('\n').map(count_rows).sum();
        if row_count > 1 {
            output.push_str(&format!("\x1b[{}A", row_count - 1));
        }
        output.push_str("\r\x1b[J");
        editor
    }

    fn stop_editor_thread(mut self, draft: &mut Draft) -> Option<LineEditor> {
        self.key_writer.write_all(STOP_KEYS).ok()?;
        while self.thread_exit.recv_timeout(STALL_CHECK_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
            if !stdio::is_writable(stdio::stdout()) {
                self.shared.lock().discard_output();
            }
            if self.shared.lock().discard_redirect.is_some() {
                signal::interrupt_system_call(&self.thread);
            }
        }
        let (editor, line) = self.thread.join().ok()?;
        let mut editor_state = self.shared.lock();
        editor_state.discard_redirect = None;
        let Some(line) = line else {
            // `readline` fails only if the terminal is closed, in which case the editor is not restarted.
            draft.set_text(&editor_state.line);
            return None;
        };
        let (before, after) = line.split_at_checked(editor_state.cursor).unwrap_or((&line, ""));
        draft.set_text_around_cursor(before, after);
        Some(editor)
    }
}

fn strip_styles(styled: &str) -> String {
    let mut parts = styled.split('\x1b');
    let first = parts.next().unwrap_or_default();
    [first].into_iter().chain(parts.filter_map(|part| Some(part.split_once('m')?.1))).collect()
}

impl EditorState {
    /// Redirects stdout to `/dev/null` until `discard_redirect` is dropped.
    fn discard_output(&mut self) {
        if self.discard_redirect.is_none()
            && let Ok(null_device) = File::options().write(true).open("/dev/null")
        {
            self.discard_redirect = Redirect::redirect_stdout(null_device.as_fd()).ok();
        }
    }
}

impl SharedEditorState {
    fn lock(&self) -> MutexGuard<'_, EditorState> {
        self.0.lock()
    }
}

impl rustyline::ConditionalEventHandler for SharedEditorState {
    fn handle(&self, event: &Event, _: rustyline::RepeatCount, _: bool, context: &EventContext) -> Option<Cmd> {
        if event.get(0)?.0 != KeyCode::F(12) {
            return None;
        }
        let mut editor_state = self.lock();
        editor_state.cursor = context.pos();
        if editor_state.should_discard_output {
            editor_state.discard_output();
        }
        Some(Cmd::AcceptLine)
    }
}

impl Highlighter for EditorHelper {
    fn highlight_prompt<'b, 's: 'b, 'p: 'b>(&'s self, prompt: &'p str, _is_default: bool) -> Cow<'b, str> {
        let mut editor_state = self.shared.lock();
        editor_state.on_start = None;
        if editor_state.discard_redirect.is_none() {
            editor_state.displayed_prompt = prompt.into();
        }
        prompt.into()
    }

    /// Forces a full redraw for a non-ASCII `line`, since rustyline's partial redraws can miscalculate the display
    /// width.
    fn highlight_char(&self, line: &str, _cursor: usize, _: CmdKind) -> bool {
        line.contains(|c: char| !c.is_ascii() || c.is_ascii_control())
    }
}

/// The text after the input line: a dim placeholder or suggestion, and the status row.
struct EditorHint {
    display_text: String,
    /// The text that the Right key appends.
    suggestion: Option<String>,
}

impl rustyline::hint::Hint for EditorHint {
    fn display(&self) -> &str {
        &self.display_text
    }

    fn completion(&self) -> Option<&str> {
        self.suggestion.as_deref()
    }
}

impl Hinter for EditorHelper {
    type Hint = EditorHint;

    fn hint(&self, line: &str, cursor: usize, context: &Context) -> Option<EditorHint> {
        line.clone_into(&mut self.shared.lock().line);
        let PromptConfig { prefix, placeholder, status_row, width, colors } = &self.prompt;
        let status_row = status_row.as_ref()?;
        let suggestion = HistoryHinter::new().hint(line, cursor, context);
        let hint_text = if line.is_empty() { placeholder } else { &suggestion };
        let available_width = width.saturating_sub(prefix.width() + measure_width(line) + 1);
        let styled_hint =
            StyledLine::new(hint_text.as_deref().unwrap_or_default(), theme::DIM).render_row(available_width, *colors);
        Some(EditorHint { display_text: format!("{styled_hint}\n{status_row}"), suggestion })
    }
}

impl rustyline::Helper for EditorHelper {}

impl rustyline::validate::Validator for EditorHelper {}

impl rustyline::completion::Completer for EditorHelper {
    type Candidate = String;
}
