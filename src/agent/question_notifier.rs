//! Starts the `notify` hook for every question of a turn: a call's approval, a connection's, or the model's question.

use super::hooks::{HookRunner, NotifyEvent};
use crate::context::{ApprovalRequest, ApprovalResponse, Event, ModelQuestion, Output};

/// An `Output` that sends a notification before it forwards a question to `output`.
pub(super) struct QuestionNotifier<'a> {
    pub output: &'a dyn Output,
    pub hooks: HookRunner,
}

impl Output for QuestionNotifier<'_> {
    fn emit(&self, event: Event) {
        self.output.emit(event);
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        self.hooks.send_notification(NotifyEvent::Approval, &format!("{}: {}", request.tool, request.subject));
        self.output.request_approval(request)
    }

    fn ask_question(&self, question: &ModelQuestion) -> Option<String> {
        self.hooks.send_notification(NotifyEvent::Approval, &format!("ask: {}", question.question));
        self.output.ask_question(question)
    }

    fn take_queued_messages(&self) -> Vec<String> {
        self.output.take_queued_messages()
    }
}
