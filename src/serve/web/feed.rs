//! The page state of one session, updated by turns even when no browser tab is connected.

use std::sync::{Arc, MutexGuard, Weak};

use super::pending_input::{DraftStore, PendingInput};
use super::protocol::{NumberedText, SessionSnapshot, StatusView};
use super::question::{PagePrompt, PendingPrompt};
use super::transcript::PageTranscript;
use crate::agent::Session;
use crate::context::{ApprovalRequest, ApprovalResponse, Event, ModelQuestion, Output, Result, text};
use crate::frontend::live::SessionState;
use crate::frontend::{FrontEnd, IncomingCall, SessionView, notices};
use crate::os::{Mutex, PollableChannel, Waker};

/// The session state that is sent to browser tabs.
pub struct PageState {
    pub transcript: PageTranscript,
    pub pending_input: PendingInput,
    pub question: Option<PagePrompt>,
    /// Whether a message or command is running.
    pub is_running: bool,
    pub view: SessionView,
    metadata: SessionMetadata,
}

/// Session properties that the page needs in addition to `SessionView`.
struct SessionMetadata {
    missing_model: Option<String>,
    effort: Option<&'static str>,
    efforts: Vec<&'static str>,
}

impl SessionMetadata {
    fn from_session(session: &Session) -> SessionMetadata {
        let (effort, efforts) = crate::serve::get_effort_levels(session);
        SessionMetadata {
            missing_model: notices::get_missing_model_error(session).map(|reason| text::inert(&reason).into()),
            effort: effort.map(|effort| effort.name()),
            efforts: efforts.iter().map(|effort| effort.name()).collect(),
        }
    }
}

impl PageState {
    pub fn get_activity(&self) -> SessionState {
        if self.question.as_ref().is_some_and(PagePrompt::is_blocking_turn) {
            SessionState::Waiting
        } else if self.is_running || !self.pending_input.queue.is_empty() {
            SessionState::Working
        } else {
            SessionState::Idle
        }
    }

    /// Reloads the view and metadata from `session`. Must be called only between turns.
    pub fn refresh_from_session(&mut self, session: &Session) {
        self.view = SessionView::new(session, FrontEnd::Server);
        self.metadata = SessionMetadata::from_session(session);
    }

    pub fn build_snapshot(&self) -> SessionSnapshot<'_> {
        let status = self.view.get_status();
        let mut state = SessionSnapshot {
            title: &self.view.title,
            stored: self.view.is_stored,
            warning: self.metadata.missing_model.as_deref(),
            activity: self.get_activity(),
            question: self.question.as_ref().map(|question| question.number),
            queue: Vec::new(),
            returned: &self.pending_input.returned,
            outputs: Default::default(),
            progress: Default::default(),
            writing: self.view.progress.get_incoming_call().map(format_incoming_call),
            status: StatusView {
                provider: status.provider,
                model: status.model,
                effort: self.metadata.effort,
                efforts: &self.metadata.efforts,
                level: status.level,
                cost: if status.usage.sum_total_tokens() > 0 { Some(status.usage.format_cost()) } else { None },
                cached_percent: status.usage.compute_cached_token_percentage(),
                context: status.context_tokens,
                budget: status.budget_tokens,
            },
        };
        // If `is_running` is false, the first queued line is about to start, so omit that line to avoid flicker.
        for queued in self.pending_input.queue.iter().skip(usize::from(!self.is_running)) {
            state.queue.push(NumberedText { number: queued.id, text: text::truncate_line(&queued.text, 200) });
        }
        for call in &self.view.progress.running_calls {
            state.outputs.insert(&call.id, text::inert(&call.output).into());
            state.progress.insert(&call.id, text::inert(&call.format_agent_progress().unwrap_or_default()).into());
        }
        state
    }
}

fn format_incoming_call(IncomingCall { name, file, bytes }: &IncomingCall) -> String {
    let size = if *bytes < 1000 { format!("{bytes} bytes") } else { format!("{:.1} KB", *bytes as f64 / 1e3) };
    let call = text::truncate_line(&format!("{name} {}", file.as_deref().unwrap_or_default()), 120);
    format!("Preparing {} · {size}", text::inert(&call))
}

/// A session's `PageState`, shared between the worker thread and browser tabs. Implements `Output` for the session's
/// turns.
pub struct SessionFeed {
    state: Mutex<PageState>,
    subscribers: Mutex<Vec<Weak<Waker>>>,
}

impl SessionFeed {
    /// Creates the feed from the session's stored history and draft.
    pub fn load_feed(session: &Session, drafts: DraftStore) -> Result<SessionFeed> {
        let mut transcript = PageTranscript::from_session(session)?;
        for notice in notices::collect_startup_notices(session) {
            transcript.add_notice(&notice);
        }
        let state = PageState {
            transcript,
            pending_input: PendingInput::load_for_session(&session.get_session_info().id, drafts)?,
            question: None,
            is_running: false,
            view: SessionView::new(session, FrontEnd::Server),
            metadata: SessionMetadata::from_session(session),
        };
        Ok(SessionFeed { state: Mutex::new(state), subscribers: Mutex::default() })
    }

    pub fn lock_state(&self) -> MutexGuard<'_, PageState> {
        self.state.lock()
    }

    /// Applies `update` to the state and wakes all subscribers.
    pub fn update_state<T>(&self, update: impl FnOnce(&mut PageState) -> T) -> T {
        let result = update(&mut self.lock_state());
        for waker in self.subscribers.lock().iter().filter_map(Weak::upgrade) {
            waker.wake_poller();
        }
        result
    }

    /// Returns a waker that is signaled on every state update. Dropping the waker unsubscribes.
    pub fn add_subscriber(&self) -> std::io::Result<Arc<Waker>> {
        let waker = Arc::new(Waker::new()?);
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(&waker));
        Ok(waker)
    }

    /// Blocks until the prompt is answered, even with no tab connected. Returns `None` after an interrupt.
    fn wait_for_answer<T>(&self, kind: PendingPrompt, answers: &PollableChannel<T>) -> Option<T> {
        let question = PagePrompt::new(kind);
        self.update_state(|page| page.question = Some(question));
        let answer = answers.receive_message(None).ok().flatten();
        self.update_state(|page| page.question = None);
        answer
    }
}

impl Output for SessionFeed {
    fn emit(&self, event: Event) {
        self.update_state(|page| {
            // These events imply that the user message is stored, because storage precedes the model request.
            if matches!(event, Event::Text { .. } | Event::Thinking { .. } | Event::ToolStart { .. }) {
                page.pending_input.confirm_dequeued_line();
                page.view.is_stored = true;
            }
            page.view.apply_event(&event);
            // A usage event during a call comes from a sub-agent, and does not end the reply.
            if !(matches!(event, Event::Usage(_)) && page.view.has_running_tool_call()) {
                page.transcript.add_event(event);
            }
        });
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        let Ok(answers) = PollableChannel::new() else { return ApprovalResponse::Unattended };
        self.wait_for_answer(PendingPrompt::Approval(request.clone(), answers.sender()), &answers)
            .unwrap_or(ApprovalResponse::Unattended)
    }

    fn ask_question(&self, question: &ModelQuestion) -> Option<String> {
        let answers = PollableChannel::new().ok()?;
        self.wait_for_answer(PendingPrompt::ModelQuestion(question.clone(), answers.sender()), &answers)?
    }

    fn take_queued_messages(&self) -> Vec<String> {
        self.update_state(|page| {
            let messages = page.pending_input.take_messages_for_turn(&page.view.handle);
            for message in &messages {
                page.transcript.add_user_message(message);
            }
            messages
        })
    }
}
