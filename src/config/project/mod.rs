//! Project settings, partitioned into keys that are safe in any repository and keys that require the user's trust.

mod restrictions;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use restrictions::FileRules;
use serde_json::{Value, json};

use super::claude::{self, Scope, ToolHook};
use super::directories::find_settings_file;
use super::settings::{CommandLine, mcp};
use super::settings_file::{self, SettingsLayer};
use super::{AppDirectories, Settings, Workspace};
use crate::NAME;
use crate::context::{Error, Result, text};
use crate::os::file;

/// Settings keys that apply without trust. All other keys require trust, so a new setting is restricted by default.
const SAFE_KEYS: [&str; 5] = ["$schema", "mode", "editMode", "effort", "timeouts"];
const SAFE_SESSION_KEYS: [&str; 4] = ["autoCompact", "contextBudgetTokens", "compactAt", "keepRecentTokens"];
/// The hooks that can block a tool call or the end of a turn.
const GUARD_HOOKS: [&str; 2] = ["beforeTool", "beforeFinish"];

const MAX_SCRIPT_BYTES: u64 = 64 << 20;

/// A project directory and its settings.
#[derive(Clone, Debug)]
pub struct Project {
    /// The nearest directory, from the working directory up to the workspace root, that has settings or jobs in
    /// `.hame/`. Falls back to the nearest directory with a `.mcp.json`, then with `PreToolUse` hooks.
    pub directory: PathBuf,
    /// The path under which trust and rules are stored: `directory`, or its equivalent in a worktree's original.
    pub store_key: PathBuf,
    /// Messages about settings that are ignored regardless of trust.
    pub notices: Vec<String>,
    /// The `deny` rules from the project, its ancestor directories and Claude Code's settings. `deny` rules apply
    /// without trust.
    pub deny_rules: Vec<FileRules>,
    /// The `ask` rules from the same sources, which also apply without trust.
    pub ask_rules: Vec<FileRules>,
    /// Claude Code's settings files, in increasing order of precedence.
    pub claude_files: Vec<claude::SettingsFile>,
    claude_hooks: Vec<ToolHook>,
    safe_settings: SettingsLayer,
    restricted_settings: SettingsLayer,
    /// The digest of each file included in the trust check: job files, and the scripts that settings reference.
    file_digests: BTreeMap<PathBuf, String>,
}

impl Project {
    pub fn load_from_workspace(workspace: &Workspace, directories: &AppDirectories) -> Result<Project> {
        let is_configured = |config_directory: PathBuf| {
            config_directory.is_dir()
                && (find_settings_file(&config_directory).exists() || config_directory.join("jobs").is_dir())
        };
        let with_settings =
            workspace.iter_directories_to_root().find(|path| is_configured(join_config_directory(path)));
        let nearest =
            with_settings.or_else(|| workspace.iter_directories_to_root().find(|path| path.join(".mcp.json").exists()));
        let mut notices = Vec::new();
        let claude_files = claude::read_settings_files(workspace, directories, &mut notices);
        let has_hooks = |directory: &&Path| {
            let mut files =
                claude_files.iter().filter(|file| file.scope == Scope::Project && file.directory == *directory);
            files.any(|file| !file.content["hooks"]["PreToolUse"].is_null())
        };
        let nearest = nearest.or_else(|| workspace.iter_directories_to_root().find(has_hooks));
        let claude_hooks =
            claude::collect_tool_hooks(&claude_files, nearest.unwrap_or(&workspace.root), directories, &mut notices);
        let mut project = Project {
            directory: nearest.unwrap_or(&workspace.root).to_owned(),
            store_key: workspace.to_primary_path(nearest.unwrap_or(&workspace.root)),
            notices,
            ask_rules: Vec::new(),
            claude_files,
            claude_hooks,
            deny_rules: Vec::new(),
            safe_settings: SettingsLayer::new(),
            restricted_settings: SettingsLayer::new(),
            file_digests: BTreeMap::new(),
        };
        if nearest.is_some() && project.get_config_directory() != directories.settings {
            project.read_settings(workspace, directories)?;
            project.hash_referenced_files(directories)?;
        } else if project.has_claude_hooks() {
            project.hash_referenced_files(directories)?;
        }
        project.read_inherited_rules(workspace, directories)?;
        Ok(project)
    }

    /// Returns the path of the project's `.hame/` directory.
    pub fn get_config_directory(&self) -> PathBuf {
        join_config_directory(&self.directory)
    }

    /// Returns the sorted paths that match `.hame/jobs/*.md`.
    pub fn list_job_files(&self) -> Vec<PathBuf> {
        super::markdown_files::find_markdown_files(&self.get_config_directory().join("jobs"), 1, &mut Vec::new())
    }

    /// Returns the settings file path for a project in `directory`. The file may not exist.
    pub fn locate_settings_file(directory: &Path) -> PathBuf {
        find_settings_file(&join_config_directory(directory))
    }

    fn read_settings(&mut self, workspace: &Workspace, directories: &AppDirectories) -> Result<()> {
        let mut servers = mcp::load_shared_servers(workspace, &self.directory, &mut self.notices);
        if !servers.is_empty() {
            let rejected = claude::list_rejected_servers(&self.claude_files, workspace, directories, &mut self.notices);
            servers.retain(|name, _| !rejected.contains(name));
        }
        let path = Project::locate_settings_file(&self.directory);
        for (key, value) in settings_file::read_settings_layer::<Settings>(&path)? {
            match (key.as_str(), value) {
                ("mcpServers", Value::Object(mut project_servers)) => servers.append(&mut project_servers),
                ("session", Value::Object(session)) => self.add_session_settings(session),
                ("deny", rules) => self.deny_rules.push(FileRules::from_json(&self.directory, &path, &rules)),
                ("ask", rules) => self.ask_rules.push(FileRules::from_json(&self.directory, &path, &rules)),
                ("level" | "fallback", _) => {
                    self.notices.push(format!("ignoring `{key}` in {}: only your own settings set it", path.display()));
                }
                ("stateDir", _) => {
                    return Err(Error::usage("`stateDir` belongs in the user's settings, not in a project's"));
                }
                (name, value) => {
                    let layer =
                        if SAFE_KEYS.contains(&name) { &mut self.safe_settings } else { &mut self.restricted_settings };
                    layer.insert(key, value);
                }
            }
        }
        for server in servers.values_mut() {
            if server["command"].is_string() && server["cwd"].is_null() {
                server["cwd"] = ".".into();
            }
        }
        if !servers.is_empty() {
            self.restricted_settings.insert("mcpServers".into(), servers.into());
        }
        Ok(())
    }

    fn add_session_settings(&mut self, session: SettingsLayer) {
        let (safe_settings, mut restricted_settings): (SettingsLayer, SettingsLayer) =
            session.into_iter().partition(|(key, _)| SAFE_SESSION_KEYS.contains(&key.as_str()));
        if let Some(Value::String(prompt)) = restricted_settings.get_mut("compactPrompt")
            && !prompt.starts_with('~')
        {
            *prompt = self.get_config_directory().join(&*prompt).to_string_lossy().into_owned();
        }
        if !restricted_settings.is_empty() {
            self.restricted_settings.insert("session".into(), restricted_settings.into());
        }
        self.safe_settings.insert("session".into(), safe_settings.into());
    }

    fn hash_referenced_files(&mut self, directories: &AppDirectories) -> Result<()> {
        let mut paths = self.list_job_files();
        for command in self.list_commands()? {
            paths.extend(command.find_scripts(directories, &self.directory));
        }
        for path in paths {
            if let Ok(Some(content)) = file::read_bytes(&path, MAX_SCRIPT_BYTES) {
                self.file_digests.insert(path, text::compute_sha256(&content));
            }
        }
        Ok(())
    }

    fn list_commands(&self) -> Result<Vec<CommandLine>> {
        let mut commands = settings_file::merge_layers([self.restricted_settings.clone()])?.list_commands();
        commands.extend(self.iter_restricted_hooks().map(|hook| hook.expand_command(&self.directory)));
        Ok(commands)
    }

    fn iter_restricted_hooks(&self) -> impl Iterator<Item = &ToolHook> {
        self.claude_hooks.iter().filter(|hook| hook.requires_trust)
    }

    /// Returns whether a `PreToolUse` hook requires trust, because the project defines it or contains its script.
    pub fn has_claude_hooks(&self) -> bool {
        self.iter_restricted_hooks().next().is_some()
    }

    /// Returns whether Claude Code's settings disable its equivalent of the `yolo` level.
    pub fn is_yolo_disabled(&self) -> bool {
        self.claude_files.iter().any(claude::SettingsFile::disables_bypass_mode)
    }

    /// Adds Claude Code's hooks to `settings`, and disables the MCP servers that its policy forbids.
    pub fn apply_claude_restrictions(&mut self, settings: &mut Settings, trusted: bool) {
        settings.claude_hooks =
            self.claude_hooks.iter().filter(|hook| trusted || !hook.requires_trust).cloned().collect();
        for (name, server) in &mut settings.mcp_servers {
            if !server.disabled && !claude::ServerPolicy(&self.claude_files).allows_server(name, server) {
                server.disabled = true;
                self.notices
                    .push(format!("the MCP server `{name}` is disabled by the policy in Claude Code's settings"));
            }
        }
    }

    /// Returns whether `command` comes from the project's settings rather than the user's.
    pub fn defines_command(&self, command: &CommandLine) -> bool {
        self.list_commands()
            .unwrap_or_default()
            .iter()
            .any(|project_command| project_command.to_argv() == command.to_argv())
    }

    /// Returns the name of the first guard hook that the project defines.
    pub fn find_guard_hook(&self) -> Option<&'static str> {
        let hooks = self.restricted_settings.get("hooks").unwrap_or(&Value::Null);
        GUARD_HOOKS.into_iter().find(|name| !hooks[name].is_null()).or(self.has_claude_hooks().then_some("PreToolUse"))
    }

    pub fn is_covered_by_trust(&self, path: &Path) -> bool {
        self.file_digests.contains_key(path)
    }

    /// Returns the digest of all content that requires trust, or `None` if no content requires trust.
    pub fn compute_trust_digest(&self) -> Option<String> {
        let files: Vec<_> = self.file_digests.values().zip(self.list_file_names()).collect();
        if self.restricted_settings.is_empty() && files.is_empty() && !self.has_claude_hooks() {
            return None;
        }
        let mut content = json!([self.restricted_settings, files]).to_string();
        content.extend(self.iter_restricted_hooks().map(|hook| hook.description.as_str()));
        Some(text::compute_sha256(&super::relocate_paths(content.as_bytes(), &self.directory, &self.store_key)))
    }

    /// Returns the settings keys that require trust, plus `jobs` if the project has any.
    pub fn list_restricted_keys(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.restricted_settings.keys().map(String::as_str).collect();
        if self.file_digests.keys().any(|path| path.starts_with(self.get_config_directory().join("jobs"))) {
            names.push("jobs");
        }
        if self.has_claude_hooks() {
            names.push("PreToolUse hooks (these guards are not running)");
        }
        names
    }

    /// Returns one line per setting or file that requires trust, for the user to review. The text is untrusted.
    pub fn describe_restricted_settings(&self) -> Vec<String> {
        let settings = self.restricted_settings.iter().map(|(key, value)| format!("{key}: {value}"));
        let hooks = self.iter_restricted_hooks().map(|hook| hook.description.clone());
        settings.chain(hooks).chain(self.list_file_names().map(|name| format!("file: {name}"))).collect()
    }

    fn list_file_names(&self) -> impl Iterator<Item = String> {
        self.file_digests.keys().map(|path| path.strip_prefix(&self.directory).unwrap_or(path).display().to_string())
    }

    /// Returns the layers to apply over the user's settings, with the restricted layer only if `trusted`.
    pub fn build_layers(&self, trusted: bool) -> Vec<SettingsLayer> {
        let mut layers = vec![self.safe_settings.clone()];
        if trusted {
            layers.push(self.restricted_settings.clone());
        }
        layers
    }
}

fn join_config_directory(directory: &Path) -> PathBuf {
    directory.join(format!(".{NAME}"))
}
