//! A read-only view of a session, usable while a turn borrows the session.

use std::sync::Arc;

use super::FrontEnd;
use super::progress::TurnProgress;
use crate::agent::{Session, SessionHandle, SessionStatus, Setup};
use crate::context::{Event, Usage, text};
use crate::model::Model;

/// A session's status, updated from turn events, and its thread-safe components.
///
/// Create a new view after each turn.
#[derive(Clone)]
pub struct SessionView {
    pub setup: Arc<Setup>,
    pub handle: SessionHandle,
    pub front_end: FrontEnd,
    pub id: String,
    /// The session title, which is untrusted text.
    pub title: String,
    /// The git branch name, or an abbreviated commit id. Untrusted text.
    pub branch: Option<String>,
    pub model: Option<Arc<Model>>,
    /// Whether the session had a log entry when the view was created.
    pub is_stored: bool,
    pub progress: TurnProgress,
    status: SessionStatus,
}

impl SessionView {
    pub fn new(session: &Session, front_end: FrontEnd) -> SessionView {
        SessionView {
            setup: session.setup.clone(),
            handle: session.handle(),
            front_end,
            id: session.get_session_info().id.clone(),
            title: session.get_session_info().title.clone(),
            branch: session.setup.workspace.read_branch_name(),
            model: session.model.get_current_model().ok().cloned().map(Arc::new),
            status: session.get_status(),
            is_stored: session.count_log_entries() > 0,
            progress: TurnProgress::default(),
        }
    }

    /// Updates the status from `event`. Must be called for every event of a turn.
    pub fn apply_event(&mut self, event: &Event) {
        self.progress.apply_event(event);
        match event {
            Event::Usage(usage) => {
                self.status.usage += *usage;
                if !self.has_running_tool_call() {
                    self.status.context_tokens = usage.sum_total_tokens();
                }
            }
            Event::Compacted { after_tokens, .. } => self.status.context_tokens = *after_tokens,
            _ => {}
        }
    }

    /// Returns whether a tool call is running. A `Usage` event during a call belongs to a sub-agent's separate context.
    pub fn has_running_tool_call(&self) -> bool {
        !self.progress.running_calls.is_empty()
    }

    /// Sets the title of an untitled session from `first_message`, as storing that message will.
    pub fn set_default_title(&mut self, first_message: &str) {
        if self.title.is_empty() {
            self.title = text::truncate_line(first_message, 80);
            self.handle.get_redactor().redact_text(&mut self.title);
        }
    }

    pub fn get_usage(&self) -> Usage {
        self.status.usage
    }

    /// Returns the status with the current permission level and task count, which can change at any time.
    pub fn get_status(&self) -> SessionStatus {
        SessionStatus {
            level: self.handle.get_permission_level(),
            running_task_count: self.handle.count_running_tasks(),
            ..self.status.clone()
        }
    }
}
