//! `Session`: a conversation and its runtime state. Every front end runs turns through a `Session`.

use std::sync::Arc;
use std::time::Duration;

use super::budget::ContextBudget;
use super::check::TurnChecks;
use super::compact::Compactor;
use super::handler::{HANDLER_PROVIDER_ID, SubprocessHandler};
use super::history::History;
use super::hooks::HookRunner;
use super::notices::NoticeEmitter;
use super::prompt::PromptBuilder;
use super::tool_registry::ToolAccess;
use super::usage_tracker::UsageTracker;
use super::{Handler, SessionModel, Setup, ToolRegistry, TurnInput, calls};
use crate::checkpoint::Journal;
use crate::config::settings::Effort;
use crate::context::{
    Event, Level, Message, NullOutput, Output, Refusal, Result, ToolCall, ToolKind, TurnResult, Usage, UserCommand,
};
use crate::store::{LogEntry, SessionInfo, Store};
use crate::tool::{self, Context, ToolEnv};
use crate::worktree::WorktreeLease;

/// The timeout of a `!command`. The value is only an upper bound, because the user can interrupt the command at any
/// time.
const USER_COMMAND_TIMEOUT: Duration = Duration::from_secs(86_400);

const PLAN_INSTRUCTION: &str = "Do not carry this out yet. Read what you need, then end with a plan: the steps, the files \
                         that each touches, how to verify the result, and any open questions.";

/// Selects the session to open.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Start {
    #[default]
    New,
    /// The most recent session of the working directory.
    Continue,
    /// A session id, an id prefix, or a session name.
    Resume(String),
}

/// How the model, effort and level flags apply to a stored session.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FlagRole {
    /// The flags apply to the opened session, as with `-c`, and override the stored model, effort and level.
    #[default]
    Override,
    /// The flags apply only to new sessions, as in `hame web`. A stored session retains its model, effort and level.
    Defaults,
}

/// One conversation. Each component owns its state; `Session` coordinates them during a turn.
pub struct Session {
    pub setup: Arc<Setup>,
    /// The permission engine, tasks, skills and prompts. Clone the `Arc` for access during a turn.
    pub(super) tool_env: Arc<ToolEnv>,
    pub(crate) model: SessionModel,
    pub(crate) tools: ToolRegistry,
    pub(super) history: History,
    pub(super) usage_tracker: UsageTracker,
    pub(super) hooks: HookRunner,
    pub(super) notices: NoticeEmitter,
    /// The parent session's journal, set only for a sub-agent. A sub-agent's edits are recorded and undone as part of
    /// the parent's turn.
    pub(super) parent_journal: Option<Journal>,
    pub(super) until_command: Option<String>,
    pub(super) checks: TurnChecks,
    pub(super) handler: Option<Box<dyn Handler>>,
    /// Declared last, so that the session's processes have ended before an unchanged worktree is removed.
    pub(super) worktree: Option<WorktreeLease>,
}

/// The session state shown in a header or status line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionStatus {
    /// False if neither a model nor a handler is configured; `provider` and `model` are then placeholders.
    pub has_model: bool,
    pub provider: String,
    pub model: String,
    pub auth: &'static str,
    pub effort: Option<Effort>,
    pub level: Level,
    /// The cumulative usage of the session.
    pub usage: Usage,
    pub context_tokens: u64,
    pub budget_tokens: u64,
    pub running_task_count: usize,
}

impl Session {
    pub fn open(setup: Arc<Setup>, start: &Start) -> Result<Session> {
        let (setup, worktree) = super::worktree::open_existing_worktree(setup, start)?;
        super::guards::require_trusted_guard_hooks(&setup)?;
        let tool_env = setup.create_tool_env()?;
        let history = History::open(&setup, start, tool_env.secrets.clone())?;
        let mut session = Session::from_parts(tool_env, setup, history, ToolAccess::Full);
        if let Some(command) = session.setup.get_settings().handler.clone() {
            session.set_handler(Box::new(SubprocessHandler::new(command)));
        }
        session.worktree = worktree;
        session.restore_session_state(session.setup.options.flag_role)?;
        session.apply_worktree_option(start)?;
        Ok(session)
    }

    /// Opens a session for direct tool calls, without resolving a model.
    pub fn open_without_model(setup: Arc<Setup>) -> Result<Session> {
        super::guards::require_trusted_guard_hooks(&setup)?;
        let tool_env = setup.create_tool_env()?;
        let history = History::open(&setup, &Start::New, tool_env.secrets.clone())?;
        Ok(Session::from_parts(tool_env, setup, history, ToolAccess::Full))
    }

    pub(super) fn from_parts(
        tool_env: Arc<ToolEnv>,
        setup: Arc<Setup>,
        history: History,
        access: ToolAccess,
    ) -> Session {
        Session {
            model: SessionModel::new(setup.clone()),
            tools: ToolRegistry::new(setup.clone(), tool_env.clone(), access),
            usage_tracker: setup.usage_tracker.create_session_tracker(),
            hooks: HookRunner::new(tool_env.clone(), &history.log.info.id),
            notices: if access == ToolAccess::Full { NoticeEmitter::default() } else { NoticeEmitter::new_muted() },
            parent_journal: None,
            until_command: setup.options.until.clone(),
            checks: TurnChecks::default(),
            handler: None,
            worktree: None,
            setup,
            tool_env,
            history,
        }
    }

    /// Replaces the built-in agent with `handler` for all later turns.
    pub fn set_handler(&mut self, handler: Box<dyn Handler>) {
        self.handler = Some(handler);
    }

    pub(crate) fn has_handler(&self) -> bool {
        self.handler.is_some()
    }

    /// Switches to the session selected by `start`, retaining the background tasks. The current session is unchanged on
    /// failure.
    pub(crate) fn switch_session(&mut self, start: &Start, flag_role: FlagRole) -> Result<()> {
        if let Start::Resume(key) = start
            && self.setup.store.find_session(key).is_ok_and(|info| info.id == self.get_session_info().id)
        {
            return Ok(());
        }
        self.history = History::open(&self.setup, start, self.tool_env.secrets.clone())?;
        self.tool_env.permissions.rules.remove_session_rules();
        self.restore_session_state(flag_role)
    }

    fn restore_session_state(&mut self, flag_role: FlagRole) -> Result<()> {
        let info = &self.history.log.info;
        self.hooks.set_session_id(&info.id);
        self.model.restore_model_from_session(info, flag_role, self.handler.is_some());
        let level = &self.tool_env.permissions.session_level;
        level.switch_session(&info.id, info.level);
        // No flag selects `Level::Default`, so any other level was requested explicitly.
        let flag_level = self.setup.options.level;
        if flag_role == FlagRole::Override && info.level.is_some() && flag_level != Level::Default {
            level.select_level(flag_level)?;
        }
        self.create_undo_manager().recover_interrupted_calls()
    }

    pub(crate) fn get_session_info(&self) -> &SessionInfo {
        &self.history.log.info
    }

    /// Returns the store that contains the session's entries.
    pub(crate) fn get_store(&self) -> &Store {
        self.history.log.store()
    }

    /// Returns the number of entries in the session's log.
    pub(crate) fn count_log_entries(&self) -> i64 {
        self.history.log.next_seq() - 1
    }

    /// Returns whether the session is on disk and can be resumed.
    pub(crate) fn is_stored(&self) -> bool {
        self.get_store().is_persistent() && !self.history.log.is_empty()
    }

    /// Returns the messages that are sent to the model.
    pub fn messages(&self) -> &[Message] {
        self.history.messages()
    }

    /// Loads up to `max_messages` of the latest messages, including those before a compaction.
    pub fn load_transcript(&self, max_messages: usize) -> Result<Vec<Message>> {
        self.get_store().load_transcript(&self.get_session_info().id, max_messages)
    }

    pub fn get_status(&self) -> SessionStatus {
        let (provider, model, auth) = match (&self.setup.get_settings().handler, self.model.get_current_model()) {
            (Some(command), _) => (HANDLER_PROVIDER_ID.into(), command.to_string(), "no key"),
            (None, Ok(model)) => (model.endpoint.id.clone(), model.id.clone(), model.endpoint.credential.as_label()),
            (None, Err(_)) => ("none".into(), "none".into(), "no key"),
        };
        let budget = self.get_context_budget();
        SessionStatus {
            has_model: self.setup.get_settings().handler.is_some() || self.model.get_current_model().is_ok(),
            provider,
            model,
            auth,
            effort: self.model.effort(),
            level: self.tool_env.permissions.get_level(),
            usage: self.get_session_info().usage,
            context_tokens: budget.estimate_used_tokens(),
            budget_tokens: budget.compute_token_limit(),
            running_task_count: self.tool_env.tasks.count_running_tasks(),
        }
    }

    /// Returns the estimated token count per message category, in descending order.
    pub(crate) fn estimate_context_breakdown(&self) -> Vec<(String, u64)> {
        let stored = self.history.log.conversation().prefix.clone();
        let prefix =
            stored.or_else(|| self.create_prompt_builder().and_then(|builder| builder.build_prefix(&NullOutput)).ok());
        self.get_context_budget().estimate_token_breakdown(prefix.as_ref())
    }

    /// Builds the first event of a `--jsonl` stream.
    pub(crate) fn build_session_event(&self) -> Event {
        let SessionStatus { provider, model, .. } = self.get_status();
        Event::Session { version: 1, id: self.get_session_info().id.clone(), provider, model }
    }

    /// Selects the default model of `provider`, the model `name`, or `name` from `provider` for this session. The
    /// selection is unchanged on failure.
    pub fn set_model(&mut self, provider: Option<&str>, name: Option<&str>) -> Result<()> {
        self.model.select_model(provider, name)?;
        self.save_model_selection()
    }

    /// Sets the reasoning effort. `None` selects the model's default.
    pub fn set_effort(&mut self, effort: Option<Effort>) -> Result<()> {
        self.model.select_effort(effort);
        self.save_model_selection()
    }

    fn save_model_selection(&mut self) -> Result<()> {
        self.update_session_info();
        self.history.log.save_session_info()
    }

    /// Copies the model, effort and level into `SessionInfo`, which is saved with the next entry.
    pub(super) fn update_session_info(&mut self) {
        let info = &mut self.history.log.info;
        self.model.write_session_info(info);
        info.level = Some(self.tool_env.permissions.session_level.get_level_to_store());
        if self.setup.get_settings().handler.is_some()
            && self.model.get_current_model().is_err()
            && info.provider.is_empty()
        {
            info.provider = HANDLER_PROVIDER_ID.into();
        }
    }

    /// Loads the model's metadata and checks its price before first use.
    pub(super) fn prepare_model(&mut self) -> Result<()> {
        self.usage_tracker.require_price(self.model.load_metadata()?)?;
        self.update_session_info();
        Ok(())
    }

    /// Runs one read-only turn that produces a plan for `task`. A permission level selected during the turn applies
    /// immediately and persists.
    pub fn run_plan_turn(&mut self, task: &str, output: &dyn Output) -> Result<TurnResult> {
        self.tool_env.permissions.session_level.set_planning(true);
        let until_command = self.until_command.take();
        let outcome = self.turn(TurnInput { attached: PLAN_INSTRUCTION.into(), ..task.into() }, output);
        self.until_command = until_command;
        self.tool_env.permissions.session_level.set_planning(false);
        outcome
    }

    /// Appends `message`, such as a handler's reply, to the conversation.
    pub fn say(&mut self, message: Message) -> Result<()> {
        self.history.append_message(message)
    }

    /// Adds `usage` to the turn total, the session total and the run total that `--max-cost` limits. Intended for
    /// `Handler` implementations.
    pub fn charge(&mut self, usage: Usage, output: &dyn Output) {
        self.usage_tracker.record_usage(usage, &mut self.history.log.info, output);
    }

    /// Replaces all but the most recent messages with a summary. Leaves the history unchanged if summarization fails or
    /// does not reduce the token count.
    pub fn compact(&mut self, focus: Option<&str>, output: &dyn Output) -> Result<()> {
        self.create_undo_manager().recover_interrupted_calls()?;
        self.create_compactor().compact(focus, output)
    }

    /// Runs `call` outside a turn, with the same permission checks and hooks as a model's call. Returns the result and
    /// any refusal.
    pub fn call_tool(&mut self, call: &ToolCall, output: &dyn Output) -> Result<(Message, Option<Refusal>)> {
        calls::run_direct_call(self, call, output)
    }

    /// Runs the user's command `line`, emits tool call events for the command, and appends the output to the
    /// conversation.
    pub(crate) fn run_user_command(&mut self, line: &str, output: &dyn Output) -> Result<()> {
        self.wait_for_worktree(output)?;
        let id = format!("shell_{}", crate::os::generate_random_hex(4));
        let command = UserCommand { id, line: line.into(), failed: false };
        let call = command.to_tool_call();
        output.emit(Event::from_tool_call(&call, ToolKind::UserCommand));
        let journal = self.get_journal();
        let context = self.build_tool_context(&call.id, &journal, output);
        let outcome =
            tool::run_user_command(self.tool_env.shell.build_user_command(line), line, USER_COMMAND_TIMEOUT, &context);
        let result = calls::build_result_message(outcome, &context);
        output.emit(Event::from_tool_result(&call.name, &result));
        self.update_session_info();
        self.create_undo_manager().recover_interrupted_calls()?;
        self.history.append_message(UserCommand { failed: result.is_error, ..command }.into_note(&result.content))
    }

    /// Starts the user's command `line` as a background task, and returns the task id.
    pub(crate) fn start_background_task(&self, line: &str) -> Result<usize> {
        self.wait_for_worktree(&NullOutput)?;
        let process = crate::shell::spawn_process(self.tool_env.shell.build_user_command(line), b"")?;
        self.tool_env.tasks.add_user_task(line, process)
    }

    /// Clears the conversation. The session id is unchanged, and earlier log entries remain in the store.
    pub fn clear_conversation(&mut self) -> Result<()> {
        if self.history.log.is_empty() { Ok(()) } else { self.history.append_marker(LogEntry::Clear {}) }
    }

    pub fn rename_session(&mut self, name: &str) -> Result<()> {
        self.history.log.info.title = name.into();
        self.history.log.save_session_info()
    }

    /// Switches to a copy of this session, leaving the original unchanged.
    pub fn fork_session(&mut self) -> Result<()> {
        self.update_session_info();
        let copy = self.history.log.fork_session()?;
        self.tool_env.checkpoints.copy_session_steps(&self.get_session_info().id, &copy.info.id)?;
        self.history.log = copy;
        let id = &self.history.log.info.id;
        self.hooks.set_session_id(id);
        self.tool_env.permissions.session_level.switch_to_fork(id);
        if self.history.log.is_empty() {
            return Ok(());
        }
        // Rename the copy: a name shared by two sessions is ambiguous for `--resume`.
        self.rename_session(&format!("{} (copy)", self.get_session_info().title))
    }

    pub(super) fn is_sub_agent(&self) -> bool {
        self.parent_journal.is_some()
    }

    pub(super) fn get_journal(&self) -> Journal {
        let create_journal =
            || self.tool_env.checkpoints.create_journal(&self.get_session_info().id, self.history.log.next_seq());
        self.parent_journal.clone().unwrap_or_else(create_journal)
    }

    /// Builds the tool `Context` for the call `call_id`.
    pub(super) fn build_tool_context<'a>(
        &'a self,
        call_id: &'a str,
        journal: &'a Journal,
        output: &'a dyn Output,
    ) -> Context<'a> {
        Context {
            sandbox: Some(crate::shell::SandboxKind::ReadOnly),
            tool_env: &self.tool_env,
            call_id,
            output,
            journal,
            read_tracker: &self.history.reads,
            model: self.model.get_current_model().ok(),
            effort: self.model.effort(),
            budget_bytes: usize::MAX,
        }
    }

    pub(super) fn get_context_budget(&self) -> ContextBudget<'_> {
        ContextBudget::new(
            self.setup.get_settings(),
            self.history.log.conversation(),
            self.model.get_current_model().ok(),
        )
    }

    pub(super) fn create_compactor(&mut self) -> Compactor<'_> {
        Compactor {
            setup: &self.setup,
            tool_env: &self.tool_env,
            history: &mut self.history,
            model: &mut self.model,
            usage_tracker: &mut self.usage_tracker,
        }
    }

    pub(super) fn create_prompt_builder(&self) -> Result<PromptBuilder<'_>> {
        Ok(PromptBuilder {
            user_system_text: self.setup.options.system.as_deref(),
            tool_env: &self.tool_env,
            history: &self.history,
            model: self.model.get_current_model()?,
            tools: &self.tools,
            notices: &self.notices,
            is_sub_agent: self.is_sub_agent(),
        })
    }
}
