//! Loads the settings, store and rules that sessions use, from the caller's `Options`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::tool_registry::create_all_tools;
use super::usage_tracker::UsageTracker;
use super::{Attempts, FlagRole, WorktreeSelection, guards};
use crate::NAME;
use crate::checkpoint::CheckpointManager;
use crate::config::settings::{Effort, McpServer};
use crate::config::{AppDirectories, LiveSettings, Project, Settings, Workspace, settings_file};
use crate::context::{Error, Level, Result, Schema, ToolSpec, text};
use crate::permission::{PathPolicy, PermissionEngine, Rule, SessionLevel};
use crate::provider::select::ModelSelection;
use crate::secrets::{Secrets, debug_log};
use crate::store::{SessionOrigin, Store};
use crate::tool::{Tool, ToolEnv};

/// The command-line flags, or their equivalent from an embedding program.
#[derive(Clone, Default)]
pub struct Options {
    pub choice: ModelSelection,
    pub effort: Option<Effort>,
    pub cwd: Option<PathBuf>,
    pub add_dirs: Vec<PathBuf>,
    pub level: Level,
    /// How `choice`, `effort` and `level` apply to a stored session.
    pub flag_role: FlagRole,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub no_sandbox: bool,
    pub trust: bool,
    pub no_save: bool,
    /// Text appended to the system prompt.
    pub system: Option<String>,
    /// The allowlist of tools sent to the model. `None` disables the filter.
    pub only_tools: Option<Vec<String>>,
    /// The JSON Schema that the answer of each turn must satisfy.
    pub schema: Option<Arc<Schema>>,
    /// Whether the `Output` can forward a `ModelQuestion` to the user. The `ask` tool is available only if
    /// `is_interactive` is true.
    pub is_interactive: bool,
    pub max_turns: Option<u32>,
    pub max_cost: Option<f64>,
    /// The time limit of each turn.
    pub max_time: Option<Duration>,
    /// The command that must pass before a turn ends. See `Session::set_until_command`.
    pub until: Option<String>,
    pub attempts: Option<Attempts>,
    pub worktree: Option<WorktreeSelection>,
    pub origin: SessionOrigin,
    /// Additional tools from an embedding program.
    pub extra_tools: Vec<Arc<dyn Tool>>,
    /// MCP servers supplied by an editor. A server of the same name in the settings takes precedence, because the
    /// settings may contain restrictions that an editor's configuration cannot express.
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// Overrides the user's default directories.
    pub directories: Option<AppDirectories>,
}

/// The options, directories, settings and store shared by all sessions of a run.
pub struct Setup {
    pub options: Options,
    pub(crate) directories: AppDirectories,
    pub(crate) workspace: Workspace,
    pub(crate) project: Project,
    live_settings: LiveSettings,
    /// Whether all project settings apply. Also true if no project setting requires trust.
    pub(crate) trusted: bool,
    /// The store for sessions.
    pub(crate) store: Store,
    /// The store for trust and saved rules. Differs from `store` only under `--no-save`.
    pub(crate) persistent_store: Store,
    /// The usage tracker that aggregates all sessions of the run.
    pub(super) usage_tracker: UsageTracker,
}

impl Setup {
    pub fn load(options: Options) -> Result<Arc<Setup>> {
        Setup::load_with_parent(options, None)
    }

    /// Loads a setup that shares this setup's store and cost limit.
    pub(super) fn load_related_setup(&self, options: Options) -> Result<Arc<Setup>> {
        Setup::load_with_parent(options, Some(self))
    }

    fn load_with_parent(options: Options, parent: Option<&Setup>) -> Result<Arc<Setup>> {
        let mut directories = options.directories.clone().unwrap_or_else(AppDirectories::locate);
        let workspace = Workspace::discover_workspace(options.cwd.as_deref(), &options.add_dirs, &directories)?;
        let user_settings = settings_file::read_settings_layer::<Settings>(&directories.locate_settings_file())?;
        directories.apply_settings(&settings_file::merge_layers([user_settings.clone()])?);
        let mut project = Project::load_from_workspace(&workspace, &directories)?;
        let store = match parent {
            Some(parent) => parent.store.clone(),
            None if options.no_save => Store::open_in_memory()?,
            None => Store::open(&directories.state)?,
        };
        // Ignore a failure to open the persistent store, so that `--no-save` works even if the database is unusable.
        let persistent_store = if options.no_save && Store::get_database_path(&directories.state).exists() {
            Store::open(&directories.state).unwrap_or_else(|_| store.clone())
        } else {
            store.clone()
        };
        guards::persist_deny_rules(&mut project, &workspace, &directories, &persistent_store)?;
        let trusted = options.trust
            || project
                .compute_trust_digest()
                .map_or(Ok(true), |digest| persistent_store.is_trusted(&project.store_key, &digest))?;
        let mut settings =
            settings_file::merge_layers([user_settings].into_iter().chain(project.build_layers(trusted)))?;
        settings.mcp_servers = options.mcp_servers.clone().into_iter().chain(settings.mcp_servers).collect();
        project.apply_claude_restrictions(&mut settings, trusted);
        let live_settings = LiveSettings::new(settings);
        let usage_tracker = parent.map_or_else(
            || UsageTracker::new(options.max_cost),
            |parent| parent.usage_tracker.create_session_tracker(),
        );
        let setup = Arc::new(Setup {
            options,
            directories,
            workspace,
            project,
            live_settings,
            trusted,
            store,
            persistent_store,
            usage_tracker,
        });
        setup.check_custom_tools()?;
        setup.check_tool_allowlist()?;
        Ok(setup)
    }

    pub(crate) fn get_settings(&self) -> Arc<Settings> {
        self.live_settings.get_snapshot()
    }

    /// Marks the project's current content as trusted in the store, and returns the reloaded `Setup`.
    pub(crate) fn trust_project(&self) -> Result<Arc<Setup>> {
        let digest = self.project.compute_trust_digest().unwrap_or_default();
        self.persistent_store.trust_project(&self.project.store_key, &digest)?;
        self.persistent_store.set_trusted_guard_hook(&self.project.store_key, self.project.find_guard_hook())?;
        let trust = self.options.trust || !self.persistent_store.is_persistent();
        Setup::load(Options { trust, ..self.options.clone() })
    }

    /// Returns whether the user explicitly trusted the project. Unlike `trusted`, the result defaults to `false` even
    /// if no setting requires trust.
    fn is_trusted_by_user(&self) -> Result<bool> {
        if self.options.trust {
            return Ok(true);
        }
        self.persistent_store
            .is_trusted(&self.project.store_key, &self.project.compute_trust_digest().unwrap_or_default())
    }

    /// Returns a notice that lists the ignored project settings, or `None` if the project is trusted.
    pub(crate) fn format_untrusted_notice(&self) -> Option<String> {
        if self.trusted {
            return None;
        }
        let names = self.project.list_restricted_keys().join(", ");
        Some(format!(
            "ignoring this project's {names} until you trust it: run `{NAME} trust`, or pass --trust for one run"
        ))
    }

    /// Reloads the endpoint and model settings from the user's file, and returns the updated settings.
    pub(crate) fn reload_settings(&self) -> Result<Arc<Settings>> {
        let user_settings = settings_file::read_settings_layer::<Settings>(&self.directories.locate_settings_file())?;
        let reloaded =
            settings_file::merge_layers([user_settings].into_iter().chain(self.project.build_layers(self.trusted)))?;
        self.live_settings.update_model_settings(reloaded);
        Ok(self.get_settings())
    }

    /// Returns the initial permission level from the flags, falling back to the user's settings. Jobs use only the
    /// flags.
    pub(crate) fn get_initial_level(&self) -> Level {
        match self.get_settings().level {
            Some(level) if self.options.level == Level::Default && self.options.origin != SessionOrigin::Job => level,
            _ => self.options.level,
        }
    }

    /// Creates the set of secrets for one session, or for a command that runs without a session.
    pub(crate) fn create_secrets(&self) -> Arc<Secrets> {
        let mut secrets = Secrets::new(&self.get_settings(), &self.directories);
        if !self.options.no_sandbox {
            secrets = secrets.with_build_secrets(&self.workspace);
        }
        let secrets = Arc::new(secrets);
        debug_log::register_secrets(&secrets);
        secrets
    }

    /// Creates the permission engine and tool state for one session.
    pub(super) fn create_tool_env(self: &Arc<Setup>) -> Result<Arc<ToolEnv>> {
        self.create_tool_env_with_level(SessionLevel::new(self.get_initial_level(), self.store.clone()))
    }

    /// Creates tool state for this setup's workspace that shares the permission level of `parent`.
    pub(super) fn create_related_tool_env(self: &Arc<Setup>, parent: &ToolEnv) -> Result<Arc<ToolEnv>> {
        let tool_env = self.create_tool_env_with_level(parent.permissions.session_level.clone())?;
        tool_env.unattended.store(parent.unattended.load(Ordering::Relaxed), Ordering::Relaxed);
        tool_env.has_until_command.store(parent.has_until_command.load(Ordering::Relaxed), Ordering::Relaxed);
        Ok(tool_env)
    }

    fn create_tool_env_with_level(self: &Arc<Setup>, level: SessionLevel) -> Result<Arc<ToolEnv>> {
        let Setup { options, directories, workspace, project, .. } = &**self;
        let settings = self.get_settings();
        let path_policy = PathPolicy::new(directories, workspace, project, settings.clone(), !options.no_sandbox);
        let permissions = PermissionEngine::new(path_policy, level, guards::load_rules(self)?);
        Ok(Arc::new(ToolEnv::new(
            directories.clone(),
            workspace.clone(),
            project.clone(),
            self.live_settings.clone(),
            permissions,
            self.create_secrets(),
            CheckpointManager::new(self.store.clone(), workspace.clone()),
            // Only MCP servers depend on explicit trust, so skip `is_trusted_by_user` if `mcp_servers` is empty.
            !settings.mcp_servers.is_empty() && self.is_trusted_by_user()?,
        )))
    }

    pub(super) fn list_tool_names(self: &Arc<Setup>) -> Vec<String> {
        create_all_tools(self).iter().map(|registered| registered.spec.name.clone()).collect()
    }

    fn check_custom_tools(self: &Arc<Setup>) -> Result<()> {
        let settings = self.get_settings();
        if settings.tools.is_empty() {
            return Ok(());
        }
        let tools = create_all_tools(self);
        let built_in =
            tools.iter().filter(|registered| registered.is_built_in).map(|registered| registered.spec.name.as_str());
        let reserved_names: Vec<_> = built_in.chain(Rule::PSEUDO_TOOLS.iter().copied()).collect();
        for (name, tool) in &settings.tools {
            if !ToolSpec::is_valid_name(name)
                || reserved_names.iter().any(|reserved_names| reserved_names.eq_ignore_ascii_case(name))
            {
                let rule = "use up to 64 letters, digits, `_` or `-`, and not the name of a built-in tool";
                return Err(Error::usage(format!("the settings cannot name a tool `{name}`: {rule}")));
            }
            let Some(schema) = &tool.schema else { continue };
            let has_combinators = ["anyOf", "oneOf", "allOf"].iter().any(|key| schema.contains_key(*key));
            if has_combinators || schema.get("type").is_some_and(|kind| kind != "object") {
                return Err(Error::usage(format!(
                    "the schema of the tool `{name}` must be an object, with no anyOf, oneOf or allOf at its top"
                )));
            }
        }
        Ok(())
    }

    fn check_tool_allowlist(self: &Arc<Setup>) -> Result<()> {
        let Some(requested) = &self.options.only_tools else { return Ok(()) };
        let names = self.list_tool_names();
        let Some(unknown) = requested.iter().find(|name| !names.contains(name)) else { return Ok(()) };
        let suggestion = text::suggest_name(unknown, names.iter().map(String::as_str));
        Err(Error::usage(format!(
            "--tools: there is no tool `{unknown}`.{suggestion} `{NAME} tool --list` lists them."
        )))
    }
}
