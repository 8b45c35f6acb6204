//! `-p`: writes the answer to stdout and progress to stderr. Text is streamed only to a terminal.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use super::draw::{ColorMode, ScrollbackWriter, Transcript};
use super::{BufferedStdout, approval, print_notice, print_progress};
use crate::context::{ApprovalRequest, ApprovalResponse, ErrorKind, Event, Output, text};
use crate::frontend::notices;
use crate::os::{self, WaitHook, stdio, terminal};

/// The `Output` implementation for `-p`.
pub struct PrintOutput {
    stdout: Rc<BufferedStdout>,
    /// The terminal renderer, or `None` if stdout is not a terminal.
    terminal: Option<Rc<TerminalView>>,
    /// Keeps `terminal` installed as this thread's wait hook.
    _hook_guard: Option<Box<dyn Any>>,
    /// Buffers the current reply when stdout is not a terminal.
    reply: RefCell<String>,
}

/// Renders a turn to a terminal.
struct TerminalView {
    stdout: Rc<BufferedStdout>,
    transcript: RefCell<Transcript>,
    writer: RefCell<ScrollbackWriter>,
    /// Whether stderr is also a terminal, so that progress can be interleaved with the reply.
    shows_progress: bool,
}

impl TerminalView {
    fn new(stdout: Rc<BufferedStdout>) -> TerminalView {
        let colors =
            if terminal::supports_escape_sequences() { ColorMode::detect_from_env() } else { ColorMode::Plain };
        let width = terminal::get_terminal_size().map_or(80, |size| size.columns);
        let mut transcript = Transcript::new(colors);
        transcript.has_show_command = false;
        TerminalView {
            stdout,
            transcript: RefCell::new(transcript),
            writer: RefCell::new(ScrollbackWriter::new(width, colors)),
            shows_progress: stdio::is_terminal(stdio::stderr()),
        }
    }

    fn add_event(&self, event: Event) {
        let mut transcript = self.transcript.borrow_mut();
        match event {
            // The caller prints the error.
            Event::Error(_) => transcript.end_turn(),
            Event::Thinking { .. } | Event::Session { .. } | Event::Usage(_) => {}
            Event::Text { .. } | Event::Final(_) => transcript.add_event(event),
            _ if self.shows_progress => transcript.add_event(event),
            _ => transcript.end_text_stream(),
        }
    }

    /// Writes the pending output and returns the time of the next redraw, if any.
    fn draw_pending_output(&self) -> Option<Instant> {
        let mut transcript = self.transcript.borrow_mut();
        let mut writer = self.writer.borrow_mut();
        let mut output = String::new();
        let word_deadline = transcript.flush_words();
        writer.write_pending_ops(&mut transcript, &mut output);
        let call_deadline = writer.write_running_calls(&transcript, &mut output);
        self.stdout.append_to_buffer(|buffer| buffer.extend_from_slice(output.as_bytes()));
        let _ = self.stdout.flush();
        word_deadline.into_iter().chain(call_deadline).min()
    }
}

impl WaitHook for TerminalView {
    fn prepare_wait(&self) -> Option<Instant> {
        self.draw_pending_output()
    }
}

impl PrintOutput {
    pub fn new(stdout: Rc<BufferedStdout>) -> PrintOutput {
        let mut print = PrintOutput { stdout, terminal: None, _hook_guard: None, reply: RefCell::default() };
        if stdio::is_terminal(stdio::stdout()) {
            let terminal = Rc::new(TerminalView::new(print.stdout.clone()));
            print._hook_guard = Some(Box::new(os::set_wait_hook(terminal.clone())));
            print.terminal = Some(terminal);
        }
        print
    }

    /// Buffers reply text, and writes only the final answer to stdout.
    fn write_answer_to_pipe(&self, event: &Event) {
        let mut reply = self.reply.borrow_mut();
        let answer = match event {
            Event::Text { content } => return reply.push_str(content),
            Event::ToolStart { .. } | Event::Status { .. } | Event::Retry { .. } => return reply.clear(),
            Event::Final(result) => &result.content,
            // Also print an answer truncated by the output limit; the exit code indicates the truncation.
            Event::Error(error) if error.kind == ErrorKind::OutputLimit => &*reply,
            _ => return,
        };
        self.stdout.append_to_buffer(|buffer| {
            buffer.extend_from_slice(answer.as_bytes());
            if !answer.is_empty() && !answer.ends_with('\n') {
                buffer.push(b'\n');
            }
        });
        let _ = self.stdout.flush();
    }
}

fn log_progress(event: &Event) {
    match (event, notices::format_event_notice(event)) {
        (Event::ToolStart { name, summary, .. }, _) => {
            print_progress(&format!("> {name} {}", text::truncate_line(summary, 160)))
        }
        (Event::ToolEnd { name, status, content, .. }, _) if status.is_error() => {
            let status_line = content.lines().last().filter(|line| line.starts_with('['));
            print_progress(&format!("  {name} failed: {}", text::truncate_line(status_line.unwrap_or(content), 200)));
        }
        (Event::ToolEnd { diffs, .. }, _) => {
            for diff in diffs {
                let (added, removed) = diff.count_changed_lines();
                print_progress(&format!("  {} +{added} -{removed}", diff.path));
            }
        }
        (Event::Artifact { .. }, Some(notice)) => print_progress(&format!("> {notice}")),
        (_, Some(notice)) => print_notice(&notice),
        (_, None) => {}
    }
}

impl Output for PrintOutput {
    fn emit(&self, event: Event) {
        let Some(terminal) = &self.terminal else {
            log_progress(&event);
            return self.write_answer_to_pipe(&event);
        };
        if !terminal.shows_progress {
            log_progress(&event);
        }
        let is_streamed = matches!(event, Event::Text { .. } | Event::ToolOutput { .. });
        terminal.add_event(event);
        if !is_streamed {
            terminal.draw_pending_output();
        }
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        let Some(terminal) = &self.terminal else { return approval::prompt_on_terminal(request) };
        // Suspend redraws while the approval prompt is open.
        let _paused = os::set_wait_hook(self.stdout.clone());
        let answer = approval::prompt_on_terminal(request);
        terminal.transcript.borrow_mut().close_question(&request.call_id);
        answer
    }
}
