//! Normalizes a handler's events to satisfy the same invariants as the built-in agent's events, so that front ends need
//! no special cases.

use std::cell::RefCell;

use serde_json::Value;

use super::ToolRegistry;
use crate::context::{ApprovalRequest, ApprovalResponse, CallStatus, Event, ModelQuestion, Output, ToolKind};

/// An `Output` adapter that pairs each `ToolStart` with a `ToolEnd`, sets the tool kind, and streams the final answer.
pub(super) struct HandlerEventNormalizer<'a> {
    output: &'a dyn Output,
    lookup_tool_kind: Box<dyn Fn(&str) -> ToolKind>,
    running_calls: RefCell<Vec<UnfinishedCall>>,
    /// The text streamed since the last tool call or retry.
    streamed_text: RefCell<String>,
}

struct UnfinishedCall {
    id: String,
    name: String,
}

impl<'a> HandlerEventNormalizer<'a> {
    pub fn new(output: &'a dyn Output, tools: &ToolRegistry) -> HandlerEventNormalizer<'a> {
        let lookup_tool_kind = Box::new(tools.build_kind_lookup());
        HandlerEventNormalizer {
            output,
            lookup_tool_kind,
            running_calls: RefCell::default(),
            streamed_text: RefCell::default(),
        }
    }

    /// Emits `ToolEnd` for each unfinished call, then emits `answer` unless already streamed. `answer` is `None` if the
    /// handler failed.
    pub fn finish_turn(self, answer: Option<&str>) {
        for UnfinishedCall { id, name } in self.running_calls.take() {
            let content = "[unfinished]".into();
            self.output.emit(Event::ToolEnd {
                id,
                name,
                status: CallStatus::Failed,
                content,
                diffs: Vec::new(),
                changed_files: 0,
            });
        }
        let streamed_text = self.streamed_text.take();
        if let Some(answer) = answer.filter(|answer| !streamed_text.contains(answer.trim())) {
            let separator = if streamed_text.is_empty() { "" } else { "\n\n" };
            self.output.emit(Event::Text { content: format!("{separator}{answer}") });
        }
    }
}

impl Output for HandlerEventNormalizer<'_> {
    fn emit(&self, mut event: Event) {
        match &mut event {
            Event::Text { content } => self.streamed_text.borrow_mut().push_str(content),
            Event::Retry { .. } => self.streamed_text.borrow_mut().clear(),
            Event::ToolStart { id, name, kind, .. } => {
                *kind = (self.lookup_tool_kind)(name);
                self.streamed_text.borrow_mut().clear();
                self.running_calls.borrow_mut().push(UnfinishedCall { id: id.clone(), name: name.clone() });
            }
            Event::ToolEnd { id, name, .. } => {
                let mut running_calls = self.running_calls.borrow_mut();
                if let Some(index) = running_calls.iter().position(|call| call.id == *id) {
                    running_calls.remove(index);
                } else {
                    self.output.emit(Event::ToolStart {
                        id: id.clone(),
                        name: name.clone(),
                        kind: (self.lookup_tool_kind)(name),
                        arguments: Value::Null,
                        summary: String::new(),
                    });
                }
            }
            // Drop the `Session`, `Final` and `Error` events: `Session` emits each exactly once.
            Event::Session { .. } | Event::Final(_) | Event::Error(_) => return,
            _ => {}
        }
        self.output.emit(event);
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        self.output.request_approval(request)
    }

    fn ask_question(&self, question: &ModelQuestion) -> Option<String> {
        self.output.ask_question(question)
    }

    fn take_queued_messages(&self) -> Vec<String> {
        self.output.take_queued_messages()
    }
}
