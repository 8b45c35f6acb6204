//! Converts a turn's events to ACP session updates.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::session::AcpSession;
use super::update::{CallContent, CallHeading, CallLocation, CallState, CallUpdate, SessionUpdate, TextBlock};
use super::user_input::{self, AnnouncedCall};
use crate::context::{
    ApprovalRequest, ApprovalResponse, CallStatus, Diff, Event, ModelQuestion, Output, ToolKind, text,
};
use crate::frontend::{SessionView, notices};
use crate::os::{self, WaitHook};

/// The minimum interval between output updates. Each update replaces the tool call's entire content.
const OUTPUT_INTERVAL: Duration = Duration::from_millis(100);
/// The minimum size of a tool call's arguments, in bytes, at which the call is reported while still streaming.
const MIN_STREAMED_ARGUMENT_BYTES: usize = 1000;

/// The `Output` for one prompt or history replay.
pub struct Reporter {
    session: Arc<AcpSession>,
    view: RefCell<SessionView>,
    /// The unfinished tool calls, keyed by tool call id.
    running_calls: RefCell<HashMap<String, ActiveCall>>,
    text_buffer: RefCell<TextBuffer>,
    streaming_call: RefCell<Option<StreamingCall>>,
}

/// Consecutive text chunks, sent as one update when the turn next blocks.
#[derive(Default)]
struct TextBuffer {
    is_thinking: bool,
    text: String,
}

/// A tool call whose arguments are still streaming. The call has no id yet, so it is reported under a generated id,
/// which the client continues to use.
struct StreamingCall {
    client_call_id: String,
    tool: String,
}

/// An unfinished tool call that was reported to the client.
struct ActiveCall {
    announced: AnnouncedCall,
    /// The time at which to send pending output.
    output_deadline: Option<Instant>,
}

impl Reporter {
    pub fn new(session: Arc<AcpSession>, view: SessionView) -> Reporter {
        Reporter {
            session,
            view: RefCell::new(view),
            running_calls: RefCell::default(),
            text_buffer: RefCell::default(),
            streaming_call: RefCell::default(),
        }
    }

    fn buffer_text(&self, is_thinking: bool, text: &str) {
        if self.text_buffer.borrow().is_thinking != is_thinking {
            self.flush();
        }
        let mut text_buffer = self.text_buffer.borrow_mut();
        text_buffer.is_thinking = is_thinking;
        text_buffer.text.push_str(text);
    }

    pub fn flush(&self) {
        let TextBuffer { is_thinking, text } = self.text_buffer.take();
        if text.is_empty() {
            return;
        }
        if is_thinking {
            self.session.send_update(SessionUpdate::AgentThoughtChunk { content: TextBlock { text } });
        } else {
            self.session.send_reply_text(text);
        }
    }

    /// Reports a streaming call once `bytes` reaches `MIN_STREAMED_ARGUMENT_BYTES`. Only the first such call of a reply
    /// is reported.
    fn report_streaming_call(&self, tool: String, file: Option<String>, bytes: usize) {
        let mut streaming = self.streaming_call.borrow_mut();
        if bytes < MIN_STREAMED_ARGUMENT_BYTES || streaming.as_ref().is_some_and(|first| first.tool != tool) {
            return;
        }
        let summary = format!("{} ({:.1} KB so far)", file.unwrap_or_default(), bytes as f64 / 1e3);
        let heading = Some(CallHeading::new(&tool, ToolKind::Other, summary.trim_start()));
        let mut call = CallUpdate { heading, ..CallUpdate::default() };
        if let Some(existing) = &*streaming {
            call.tool_call_id = existing.client_call_id.clone();
            self.session.send_update(SessionUpdate::ToolCallChange(&call));
        } else {
            call.tool_call_id = format!("call_{}", os::generate_random_hex(8));
            self.session.send_update(SessionUpdate::ToolCall(&call));
            *streaming = Some(StreamingCall { client_call_id: call.tool_call_id, tool });
        }
    }

    /// Marks the streaming call as failed, because its reply failed or its calls will not run.
    fn fail_streaming_call(&self) {
        if let Some(StreamingCall { client_call_id, .. }) = self.streaming_call.take() {
            self.session
                .send_update(SessionUpdate::ToolCallChange(&CallUpdate::new(&client_call_id, CallState::Failed)));
        }
    }

    fn start_call(&self, id: String, tool: String, kind: ToolKind, arguments: Value, summary: String) {
        let streamed = self.streaming_call.borrow_mut().take_if(|streaming| streaming.tool == tool);
        let client_call_id = streamed.as_ref().map_or(&id, |streamed| &streamed.client_call_id).clone();
        let announced = AnnouncedCall { id: client_call_id, tool, kind, summary };
        let mut call = announced.with_heading(CallState::Pending);
        if let Some(path) = arguments["path"].as_str().or(arguments["file_path"].as_str()) {
            call.locations.push(CallLocation::from_path(path, &self.session.handle));
        }
        call.raw_input = Some(arguments);
        self.session.send_update(if streamed.is_some() {
            SessionUpdate::ToolCallChange(&call)
        } else {
            SessionUpdate::ToolCall(&call)
        });
        let running = ActiveCall { announced, output_deadline: None };
        self.running_calls.borrow_mut().insert(id, running);
    }

    fn schedule_output_update(&self, id: &str) {
        if let Some(call) = self.running_calls.borrow_mut().get_mut(id) {
            call.output_deadline.get_or_insert_with(|| Instant::now() + OUTPUT_INTERVAL);
        }
    }

    fn finish_call(&self, id: &str, status: CallStatus, result: &str, diffs: &[Diff], changed_files: usize) {
        let Some(running) = self.running_calls.borrow_mut().remove(id) else { return };
        let handle = &self.session.handle;
        let state = if status.is_error() { CallState::Failed } else { CallState::Completed };
        let mut call = CallUpdate::new(&running.announced.id, state);
        call.content = CallContent::from_diffs(diffs, handle);
        call.content.push(CallContent::from_verbatim_text(result));
        if changed_files > 0 {
            call.content
                .push(CallContent::from_markdown(format!("{} changed", text::format_count(changed_files, "file"))));
        }
        call.locations = CallLocation::from_diffs(diffs, handle);
        self.session.send_update(SessionUpdate::ToolCallChange(&call));
    }
}

impl Output for Reporter {
    fn emit(&self, event: Event) {
        if !matches!(event, Event::Text { .. } | Event::Thinking { .. }) {
            self.flush();
        }
        self.view.borrow_mut().apply_event(&event);
        // ACP cannot retract the text of a failed attempt, so the retry notice separates that text from the next
        // attempt's text.
        if let Some(notice) = notices::format_event_notice(&event) {
            self.session.send_notice(&notice);
        }
        match event {
            Event::Text { content } => self.buffer_text(false, &content),
            Event::Thinking { content } => self.buffer_text(true, &content),
            Event::ToolStart { id, name, kind, arguments, summary } => {
                self.start_call(id, name, kind, arguments, summary)
            }
            Event::CallProgress { name, file, bytes } => self.report_streaming_call(name, file, bytes),
            Event::Retry { .. } | Event::Final(_) | Event::Error(_) => self.fail_streaming_call(),
            Event::ToolOutput { id, .. } | Event::AgentProgress { id, .. } => self.schedule_output_update(&id),
            Event::ToolEnd { id, status, content, diffs, changed_files, .. } => {
                self.finish_call(&id, status, &content, &diffs, changed_files);
                // A tool call can change the permission level.
                self.session.report_permission_level();
            }
            Event::Usage(_) | Event::Compacted { .. } => self.session.report_usage(&self.view.borrow().get_status()),
            _ => {}
        }
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        self.flush();
        let announced = match self.running_calls.borrow().get(&request.call_id) {
            Some(ActiveCall { announced, .. }) if announced.tool == request.tool => Some(announced.clone()),
            _ => None,
        };
        user_input::request_approval(&self.session, request, announced)
    }

    fn ask_question(&self, question: &ModelQuestion) -> Option<String> {
        self.flush();
        user_input::ask_model_question(&self.session, question)
    }
}

impl WaitHook for Reporter {
    fn prepare_wait(&self) -> Option<Instant> {
        self.flush();
        let mut running_calls = self.running_calls.borrow_mut();
        let view = self.view.borrow();
        for (id, running) in running_calls.iter_mut() {
            if running.output_deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                running.output_deadline = None;
                let Some(progress) = view.progress.find_running_call(id) else { continue };
                let output = progress.format_agent_progress().unwrap_or_else(|| progress.output.clone());
                let mut call = CallUpdate::new(&running.announced.id, CallState::InProgress);
                call.content.push(CallContent::from_verbatim_text(&output));
                self.session.send_update(SessionUpdate::ToolCallChange(&call));
            }
        }
        running_calls.values().filter_map(|call| call.output_deadline).min()
    }
}
