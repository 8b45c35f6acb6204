//! The ACP state of one session: its configuration options and usage, synchronized with the `Session`.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::incoming::{ClientInfo, PromptBlock};
use super::options::{DEFAULT_EFFORT, SessionConfig};
use super::outgoing::{ConfigOptions, OpenedSession, PromptResult, StopReason};
use super::reporter::Reporter;
use super::rpc::{ClientHandle, Responder};
use super::update::{AvailableCommand, CommandInput, Cost, SessionNotification, SessionUpdate, TextBlock, UsageUpdate};
use super::{markdown, prompt, user_input};
use crate::agent::{RewindScope, Session, SessionHandle, SessionStatus, TurnInput};
use crate::context::{Error, ErrorKind, Event, Output, Result};
use crate::frontend::commands::{self, SlashMenuEntry};
use crate::frontend::{self, FrontEnd, FrontEndAction, OutputBlock, ReplayStep, SessionView, level, notices};
use crate::model::Model;
use crate::os::{self, Mutex};
use crate::serve::REPLAY_EXTENT;

/// The ACP state of a session, shared by the main thread and the session's worker.
pub struct AcpSession {
    pub id: String,
    pub client: ClientHandle,
    pub client_info: ClientInfo,
    pub handle: SessionHandle,
    additional_directories: Vec<PathBuf>,
    /// The configuration values last sent to the client.
    config: Mutex<SessionConfig>,
    usage: Mutex<Option<UsageUpdate>>,
}

impl AcpSession {
    pub fn new(
        id: String,
        client: ClientHandle,
        client_info: ClientInfo,
        handle: SessionHandle,
        directories: Vec<PathBuf>,
    ) -> Self {
        AcpSession {
            id,
            client,
            client_info,
            handle,
            additional_directories: directories,
            config: Mutex::default(),
            usage: Mutex::default(),
        }
    }

    pub fn send_update(&self, update: SessionUpdate) {
        self.client.send_notification("session/update", SessionNotification { session_id: &self.id, update });
    }

    /// Appends the Markdown `text` to the agent's message.
    pub fn send_reply_text(&self, text: String) {
        self.send_update(SessionUpdate::AgentMessageChunk { content: TextBlock { text } });
    }

    /// Sends `message` as a notice, or as a blockquote in the reply if the client does not support notices.
    pub fn send_notice(&self, message: &str) {
        if self.client_info.supports_notices() {
            self.send_update(SessionUpdate::Notice { severity: "info", title: message });
        } else {
            self.send_reply_text(markdown::render_blockquote(message));
        }
    }

    pub fn report_usage(&self, status: &SessionStatus) {
        let cost = status.usage.cost_usd.map(|amount| Cost { amount, currency: "USD" });
        let usage = UsageUpdate { used: status.context_tokens, size: status.budget_tokens, cost };
        let previous = self.usage.lock().replace(usage);
        if previous != Some(usage) {
            self.send_update(SessionUpdate::Usage(usage));
        }
    }

    /// Applies `update` and the current permission level, and notifies the client of any change.
    fn update_config(&self, update: impl FnOnce(&mut SessionConfig)) {
        let mut config = self.config.lock();
        let previous = config.clone();
        config.level = self.handle.get_permission_level();
        update(&mut config);
        if config.level != previous.level {
            self.send_update(SessionUpdate::Mode { current_mode_id: config.level.name() });
        }
        if *config != previous {
            self.send_update(SessionUpdate::Options { config_options: config.build_config_options() });
        }
    }

    pub fn report_permission_level(&self) {
        self.update_config(|_| {});
    }

    pub fn build_config_options(&self) -> ConfigOptions {
        ConfigOptions { config_options: self.config.lock().build_config_options() }
    }

    /// Sets the permission level to `name`. The level applies from the next tool call, even during a turn.
    pub fn set_level(&self, name: &str) -> Result<()> {
        level::set_permission_level(&self.handle, level::parse_level(name)?)?;
        self.report_permission_level();
        Ok(())
    }

    pub fn set_model(&self, session: &mut Session, name: &str) -> Result<()> {
        session.set_model(None, Some(name))?;
        self.update_config(|config| config.sync_with_session(session));
        Ok(())
    }

    pub fn set_effort(&self, session: &mut Session, name: &str) -> Result<()> {
        let effort = if name == DEFAULT_EFFORT { None } else { Some(name.parse().map_err(Error::usage)?) };
        session.set_effort(effort)?;
        self.update_config(|config| config.sync_with_session(session));
        Ok(())
    }

    /// Responds to the request that opened the session. History is replayed before the response; other updates are sent
    /// after the response, once the client has the session id.
    pub fn finish_session_open(self: Arc<Self>, session: &Session, should_replay: bool, responder: &Responder) {
        // Load the model lists first, since clients read the available models only from this response.
        let models = session.setup.list_models(None, false).map(|list| list.models).unwrap_or_default();
        {
            let mut config = self.config.lock();
            config.level = self.handle.get_permission_level();
            config.models = models.iter().map(Model::format_qualified_name).collect();
            config.sync_with_session(session);
        }
        if should_replay && let Err(error) = self.clone().replay_history(session) {
            return responder.send_error(error);
        }
        self.store_additional_directories(session);
        let config = self.config.lock().clone();
        responder.send_result(OpenedSession {
            session_id: &self.id,
            config_options: config.build_config_options(),
            modes: config.build_modes(),
            models: config.build_models(),
        });
        let commands = commands::list_menu_entries(FrontEnd::Server, &self.handle);
        self.send_update(SessionUpdate::Commands {
            available_commands: commands.into_iter().map(to_available_command).collect(),
        });
        for notice in notices::collect_startup_notices(session) {
            self.send_notice(&notice);
        }
        if session.count_log_entries() > 0 {
            self.report_usage(&session.get_status());
        }
    }

    fn replay_history(self: Arc<Self>, session: &Session) -> Result<()> {
        let reporter = Reporter::new(self.clone(), SessionView::new(session, FrontEnd::Server));
        for item in frontend::replay_session(session, REPLAY_EXTENT)? {
            match item {
                ReplayStep::UserMessage { text, .. } => {
                    reporter.flush();
                    self.send_update(SessionUpdate::UserMessageChunk { content: TextBlock { text } });
                }
                // Replay status and error events as message text, since notices are transient and have no position in
                // the conversation history.
                ReplayStep::Event(Event::Status { message } | Event::Error(Error { message, .. })) => {
                    reporter.emit(Event::Text { content: markdown::render_blockquote(&message) });
                }
                ReplayStep::Event(event) => reporter.emit(event),
            }
        }
        reporter.flush();
        Ok(())
    }

    /// Stores the additional directories for `session/list`, which includes only sessions with a message.
    fn store_additional_directories(&self, session: &Session) {
        if session.count_log_entries() > 0 {
            // Ignore the error: the record is optional, and the next turn reports an unwritable store.
            let _ = session
                .get_store()
                .set_additional_directories(&session.get_session_info().id, &self.additional_directories);
        }
    }

    pub fn run_prompt(self: Arc<Self>, session: &mut Session, blocks: Vec<PromptBlock>) -> Result<PromptResult> {
        let previous_title = session.get_session_info().title.clone();
        let outcome = prompt::build_turn_input(blocks, session).and_then(|input| self.run_input_line(session, input));
        self.update_config(|config| config.sync_with_session(session));
        if session.get_session_info().title != previous_title {
            self.send_update(SessionUpdate::Title { title: &session.get_session_info().title });
        }
        self.report_usage(&session.get_status());
        self.store_additional_directories(session);
        // ACP requires `cancelled` even if the cancellation caused another error or arrived after the turn finished.
        let Err(error) = os::check_cancellation().and(outcome) else {
            return Ok(PromptResult { stop_reason: StopReason::EndTurn });
        };
        let stop_reason = match error.kind {
            ErrorKind::Interrupted => return Ok(PromptResult { stop_reason: StopReason::Cancelled }),
            ErrorKind::TurnLimit | ErrorKind::CostLimit | ErrorKind::TimeLimit => StopReason::MaxTurnRequests,
            ErrorKind::OutputLimit | ErrorKind::ContextLimit => StopReason::MaxTokens,
            // ACP requires that the refused prompt is not sent again.
            _ if error.is_model_refusal => {
                session.create_undo_manager().rewind_turns(1, RewindScope::Conversation, None)?;
                StopReason::Refusal
            }
            _ => return Err(error),
        };
        self.send_notice(&error.message);
        Ok(PromptResult { stop_reason })
    }

    /// Runs `input` as a message or command, then runs the item that the user selects from any resulting `PickerList`.
    fn run_input_line(self: &Arc<Self>, session: &mut Session, input: TurnInput) -> Result<()> {
        let reporter = Rc::new(Reporter::new(self.clone(), SessionView::new(session, FrontEnd::Server)));
        let _hook_guard = os::set_wait_hook(reporter.clone());
        let response = frontend::dispatch_line(session, input, FrontEnd::Server, &*reporter);
        reporter.flush();
        self.report_permission_level();
        let response = response?;
        response.turn.transpose()?;
        let mut blocks = response.output.blocks;
        let mut pick_list = None;
        for action in response.output.actions {
            match action {
                FrontEndAction::OpenPicker(list) => pick_list = Some(list),
                // ACP cannot set the client's input field.
                FrontEndAction::SetDraft(text) => {
                    blocks.extend([OutputBlock::Text("Your message was:".into()), OutputBlock::Verbatim(text)])
                }
                // ACP cannot retract displayed output, and the remaining actions are specific to the terminal.
                _ => {}
            }
        }
        if !blocks.is_empty() {
            self.send_reply_text(markdown::render_blocks(&blocks));
        }
        match pick_list.and_then(|list| user_input::prompt_for_selection(self, &list)) {
            Some(line) => self.run_input_line(session, line.into()),
            None => Ok(()),
        }
    }
}

fn to_available_command(command: SlashMenuEntry) -> AvailableCommand {
    let input = if command.hint.is_empty() { None } else { Some(CommandInput { hint: command.hint.into() }) };
    AvailableCommand { name: command.name, description: command.about, input }
}
