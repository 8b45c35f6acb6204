//! The state shared by the tools of one session and its sub-agents.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::checkpoint::CheckpointManager;
use crate::config::{AppDirectories, LiveSettings, Project, Settings, Workspace};
use crate::extension::library::{DefinitionRegistry, DefinitionSources};
use crate::mcp;
use crate::permission::PermissionEngine;
use crate::secrets::Secrets;
use crate::shell::{self, tasks};

/// The directories and services available to tools. Each service owns its state and is thread-safe.
pub struct ToolEnv {
    pub(crate) directories: AppDirectories,
    pub(crate) workspace: Workspace,
    pub(crate) project: Project,
    settings: LiveSettings,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) permissions: Arc<PermissionEngine>,
    pub(crate) shell: Arc<shell::Shell>,
    pub(crate) tasks: tasks::TaskManager,
    pub(crate) checkpoints: CheckpointManager,
    pub(crate) mcp: mcp::McpClient,
    /// Whether no user is waiting for the session, so that model requests wait for an outage to end.
    pub(crate) unattended: AtomicBool,
    /// Whether the latest turn has an `--until` command, which makes it unattended.
    pub(crate) has_until_command: AtomicBool,
    skills: OnceLock<DefinitionRegistry>,
    prompts: OnceLock<DefinitionRegistry>,
    agents: OnceLock<DefinitionRegistry>,
}

impl ToolEnv {
    #[expect(clippy::too_many_arguments, reason = "each argument is a separate service")]
    pub(crate) fn new(
        directories: AppDirectories,
        workspace: Workspace,
        project: Project,
        settings: LiveSettings,
        permissions: PermissionEngine,
        secrets: Arc<Secrets>,
        checkpoints: CheckpointManager,
        is_trusted_by_user: bool,
    ) -> ToolEnv {
        let initial_settings = settings.get_snapshot();
        let permissions = Arc::new(permissions);
        let shell_config = shell::ShellConfig {
            directories: directories.clone(),
            workspace: workspace.clone(),
            project: project.clone(),
            settings: initial_settings.clone(),
        };
        let shell =
            Arc::new(shell::Shell::new(shell_config, permissions.clone(), secrets.clone(), checkpoints.clone()));
        let launcher = mcp::McpLauncher {
            directories: directories.clone(),
            workspace: workspace.clone(),
            project: project.directory.clone(),
            is_trusted: is_trusted_by_user,
            shell: shell.clone(),
            secrets: secrets.clone(),
        };
        ToolEnv {
            shell,
            secrets,
            checkpoints,
            tasks: tasks::TaskManager::default(),
            mcp: mcp::McpClient::new(&initial_settings, launcher),
            unattended: AtomicBool::new(false),
            has_until_command: AtomicBool::new(false),
            skills: OnceLock::new(),
            prompts: OnceLock::new(),
            agents: OnceLock::new(),
            directories,
            workspace,
            project,
            settings,
            permissions,
        }
    }

    pub(crate) fn get_settings(&self) -> Arc<Settings> {
        self.settings.get_snapshot()
    }

    /// Returns the flag that makes requests wait for a provider's outage to end.
    pub(crate) fn get_unattended_flag(&self) -> &AtomicBool {
        if self.has_until_command.load(Ordering::Relaxed) { &self.has_until_command } else { &self.unattended }
    }

    pub(crate) fn get_definition_sources(&self) -> DefinitionSources<'_> {
        DefinitionSources { directories: &self.directories, workspace: &self.workspace, rules: &*self.permissions }
    }

    pub(crate) fn get_skills(&self) -> &DefinitionRegistry {
        self.skills.get_or_init(|| DefinitionRegistry::load_skills(&self.get_definition_sources()))
    }

    pub(crate) fn get_prompts(&self) -> &DefinitionRegistry {
        self.prompts.get_or_init(|| DefinitionRegistry::load_prompts(&self.get_definition_sources(), self.get_skills()))
    }

    pub(crate) fn get_agents(&self) -> &DefinitionRegistry {
        self.agents.get_or_init(|| DefinitionRegistry::load_agents(&self.get_definition_sources()))
    }

    /// Expands `path` to an absolute path against the working directory. Symlinks are not resolved.
    pub fn locate(&self, path: &str) -> PathBuf {
        self.directories.expand_path(path, &self.workspace.cwd)
    }

    /// Returns the path under which checkpoints record `path`: symlinks are resolved, except in the last component.
    pub(crate) fn locate_entry(&self, path: &str) -> PathBuf {
        let path = self.locate(path);
        match (path.parent(), path.file_name()) {
            (Some(directory), Some(name)) => crate::os::file::resolve_path(directory).join(name),
            _ => crate::os::file::resolve_path(&path),
        }
    }
}
