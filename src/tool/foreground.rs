//! Runs a command in the foreground of a tool call and streams its output. A process that outlives the call becomes a
//! task.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{Context, Outcome};
use crate::context::{Event, Result};
use crate::os::{ChildProcess, Command, ExitStatus};
use crate::secrets::Secrets;
use crate::shell;
use crate::shell::capture::OutputCapture;
use crate::shell::tasks::{Actor, TaskOrigin};
use crate::shell::terminal_text::TerminalText;

/// The output size in bytes after which live output is throttled.
const THROTTLE_THRESHOLD_BYTES: usize = 256 << 10;
const THROTTLE_INTERVAL: Duration = Duration::from_millis(100);
const THROTTLED_CHUNK_BYTES: usize = 1024;

/// The timeout of a foreground command, and the action taken when the timeout expires.
#[derive(Clone, Copy)]
pub enum TimeoutAction {
    Kill(Duration),
    MoveToBackground(Duration),
}

/// Runs a command that the user typed.
pub fn run_user_command(command: Command, line: &str, timeout: Duration, context: &Context) -> Result<Outcome> {
    let origin = TaskOrigin::from_user(line);
    run_in_foreground(shell::spawn_process(command, b"")?, origin, TimeoutAction::Kill(timeout), context)
}

/// Waits for `process` and returns its output with an exit status message. Output is retained on interrupt.
pub fn run_in_foreground(
    mut process: ChildProcess,
    origin: TaskOrigin,
    timeout_action: TimeoutAction,
    context: &Context,
) -> Result<Outcome> {
    let (TimeoutAction::Kill(timeout) | TimeoutAction::MoveToBackground(timeout)) = timeout_action;
    let mut capture = context.start_capture(context.get_output_limit());
    let exit_status = stream_to_capture(&mut process, timeout, &mut capture, context);
    let mut outcome = Outcome::from(capture.finish_capture());
    outcome.content.truncate(outcome.content.trim_end_matches('\n').len());

    let task_note = match (exit_status, timeout_action) {
        (Err(error), _) => return Ok(mark_outcome_failed(outcome, &error.message)),
        (Ok(Some(ExitStatus::TimedOut)), TimeoutAction::Kill(_)) => {
            let note = format!("timed out after {timeout:?}; give it a longer timeout, or run it in the background");
            return Ok(mark_outcome_failed(outcome, &note));
        }
        (Ok(Some(ExitStatus::TimedOut)), TimeoutAction::MoveToBackground(_)) => {
            format!("still running after {timeout:?}, so it is now")
        }
        (Ok(None), _) => "the user moved it to the background; it is now".into(),
        (Ok(Some(exit_status)), _) => {
            if exit_status != ExitStatus::Exited(0) {
                outcome = mark_outcome_failed(outcome, &exit_status.to_string());
            }
            // A process that the user detached, such as an editor, is left running untracked.
            let has_background_processes = match origin.started_by {
                Actor::User => process.is_output_open(),
                Actor::Model => process.has_running_descendants(),
            };
            if !has_background_processes {
                return Ok(outcome);
            }
            "what it left running is now".into()
        }
    };
    match context.tool_env.tasks.add_task(origin, process) {
        Ok(id) => append_note(&mut outcome, &format!("{task_note} task {id}")),
        Err(error) => outcome = mark_outcome_failed(outcome, &format!("what was still running was killed: {error}")),
    }
    Ok(outcome)
}

/// Streams the output of `process` to `capture` and the front end. Returns `None` if the user moves `process` to the
/// background.
fn stream_to_capture(
    process: &mut ChildProcess,
    timeout: Duration,
    capture: &mut OutputCapture,
    context: &Context,
) -> Result<Option<ExitStatus>> {
    let background_waker = context.tool_env.tasks.register_foreground_command()?;
    let mut live = LiveOutput::new();
    let mut on_output = |bytes: &[u8]| {
        capture.push(bytes);
        if let Some(content) = live.take_update(capture.terminal(), &context.tool_env.secrets) {
            context.output.emit(Event::ToolOutput { id: context.call_id.into(), content });
        }
    };
    shell::stream_output(process, timeout, Some(background_waker.as_fd()), context.get_call_scope(), &mut on_output)
}

fn mark_outcome_failed(mut outcome: Outcome, note: &str) -> Outcome {
    append_note(&mut outcome, note);
    Outcome { is_error: true, ..outcome }
}

fn append_note(outcome: &mut Outcome, note: &str) {
    let separator = if outcome.content.is_empty() { "" } else { "\n" };
    outcome.content += &format!("{separator}[{note}]");
}

/// Tracks which output of a running command has been sent to the front end.
struct LiveOutput {
    finished_line_count: usize,
    unfinished_line: String,
    emitted_bytes: usize,
    last_emit_time: Instant,
}

impl LiveOutput {
    fn new() -> LiveOutput {
        LiveOutput {
            finished_line_count: 0,
            unfinished_line: String::new(),
            emitted_bytes: 0,
            last_emit_time: Instant::now(),
        }
    }

    /// Returns the next chunk to emit. A chunk with a leading `\r` replaces the unterminated line.
    fn take_update(&mut self, terminal: &TerminalText, secrets: &Secrets) -> Option<String> {
        let is_throttled = self.emitted_bytes > THROTTLE_THRESHOLD_BYTES;
        if is_throttled && self.last_emit_time.elapsed() < THROTTLE_INTERVAL {
            return None;
        }
        let new_lines = terminal.newline_count().checked_sub(self.finished_line_count)?;
        let text = terminal.text();
        let mut start = memchr::memrchr_iter(b'\n', text).nth(new_lines).map_or(0, |offset| offset + 1);
        if is_throttled && text.len() - start > THROTTLED_CHUNK_BYTES {
            start = text.len() - THROTTLED_CHUNK_BYTES;
            start += memchr::memchr(b'\n', &text[start..]).map_or(0, |offset| offset + 1);
        }
        // The last UTF-8 sequence may be incomplete.
        let incomplete_bytes = text[start..].utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let lines = secrets.redact_range(text, start..text.len() - incomplete_bytes, true);
        let lines = String::from_utf8_lossy(&lines);
        let update = match lines.strip_prefix(&self.unfinished_line) {
            Some("") => return None,
            Some(added) => added.to_owned(),
            None => format!("\r{lines}"),
        };
        self.finished_line_count = terminal.newline_count();
        self.unfinished_line = lines.rsplit('\n').next().unwrap_or_default().to_owned();
        self.emitted_bytes += lines.len();
        self.last_emit_time = Instant::now();
        Some(update)
    }
}
