//! Claude Code's configuration. hame only reads these files, and a value of an unexpected type is treated as absent.

mod hooks;
mod plugins;
mod rules;
mod servers;

use std::path::{Path, PathBuf};

pub use hooks::{ToolHook, collect_tool_hooks};
pub use plugins::{Plugin, list_enabled_plugins, list_missing_plugins};
pub use rules::{translate_allow_rule, translate_rule};
use serde_json::Value;
pub use servers::{ServerPolicy, list_rejected_servers};

use super::{AppDirectories, Workspace, read_app_env_variable, read_env_variable, settings_file};
use crate::context::Result;
use crate::os::file;

const SYSTEM_MANAGED_DIRECTORY: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };
const MAX_STATE_FILE_BYTES: u64 = 64 << 20;

/// The owner of a settings file, in increasing order of authority.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Scope {
    Project,
    User,
    Managed,
}

/// One parsed settings file.
#[derive(Clone, Debug)]
pub struct SettingsFile {
    pub path: PathBuf,
    pub scope: Scope,
    /// The base directory of relative patterns.
    pub directory: PathBuf,
    pub content: Value,
}

impl SettingsFile {
    /// Iterates over the entries of `permissions.{list}`.
    pub fn iter_permission_entries(&self, list: &str) -> impl Iterator<Item = &str> {
        iter_strings(&self.content["permissions"][list])
    }

    pub fn disables_bypass_mode(&self) -> bool {
        self.content["permissions"]["disableBypassPermissionsMode"] == "disable"
    }

    /// Returns the dotted name of each key that hame does not apply.
    pub fn list_unapplied_keys(&self) -> Vec<String> {
        let mut keys = Vec::new();
        for (key, value) in iter_entries(&self.content) {
            let applied_children: &[&str] = match key.as_str() {
                "permissions" => &["deny", "ask", "disableBypassPermissionsMode"],
                "hooks" => &["PreToolUse"],
                "$schema" | "disableAllHooks" | "enabledPlugins" | "disabledMcpjsonServers" | "deniedMcpServers" => {
                    continue;
                }
                "allowManagedHooksOnly" | "allowedMcpServers" if self.scope == Scope::Managed => continue,
                _ => {
                    keys.push(key.clone());
                    continue;
                }
            };
            if !value.is_object() {
                keys.push(key.clone());
            }
            let children = iter_entries(value).filter(|(child, _)| !applied_children.contains(&child.as_str()));
            keys.extend(children.map(|(child, _)| format!("{key}.{child}")));
        }
        keys
    }
}

/// Reads the user's, the projects' and the managed settings, in increasing order of precedence. An invalid file is
/// reported in `notices`.
pub fn read_settings_files(
    workspace: &Workspace,
    directories: &AppDirectories,
    notices: &mut Vec<String>,
) -> Vec<SettingsFile> {
    let list_paths = |directory: &Path| match directory.is_dir() {
        true => vec![directory.join("settings.json"), directory.join("settings.local.json")],
        false => Vec::new(),
    };
    let user_directory = directories.locate_claude_directory();
    let mut sources = vec![(Scope::User, workspace.root.as_path(), list_paths(&user_directory))];
    for directory in workspace.walk_ancestors(directories) {
        if directory.join(".claude") != user_directory {
            sources.insert(1, (Scope::Project, directory, list_paths(&directory.join(".claude"))));
        }
    }
    if let Some(managed_directory) = locate_managed_directory(directories).filter(|directory| directory.is_dir()) {
        let mut paths = vec![managed_directory.join("managed-settings.json")];
        paths.extend(list_files_with_extension(&managed_directory.join("managed-settings.d"), "json"));
        sources.push((Scope::Managed, workspace.root.as_path(), paths));
    }
    let mut files = Vec::new();
    for (scope, directory, paths) in sources {
        for path in paths {
            match read_json_file(&path) {
                Ok(Value::Null) => {}
                Ok(content) => files.push(SettingsFile { path, scope, directory: directory.into(), content }),
                Err(error) => notices.push(format!("its deny rules do not count, nor its other guards: {error}")),
            }
        }
    }
    files
}

/// Returns `None` for an embedding program that has replaced the user's directories.
fn locate_managed_directory(directories: &AppDirectories) -> Option<PathBuf> {
    let configured = read_app_env_variable("CLAUDE_MANAGED_DIR").map(PathBuf::from);
    configured.or_else(|| (directories.home == AppDirectories::locate().home).then(|| SYSTEM_MANAGED_DIRECTORY.into()))
}

/// Returns the path of `.claude.json`, which contains the user's MCP servers and per-project state.
pub fn locate_state_file(directories: &AppDirectories) -> PathBuf {
    read_env_variable("CLAUDE_CONFIG_DIR").map_or_else(|| directories.home.clone(), PathBuf::from).join(".claude.json")
}

/// Reads `.claude.json`, which can exceed the size limit of a settings file. Returns null if the file is missing.
pub fn read_state_file(directories: &AppDirectories) -> Result<Value> {
    let path = locate_state_file(directories);
    let bytes = file::read_bytes(&path, MAX_STATE_FILE_BYTES)?.unwrap_or_default();
    Ok(settings_file::parse_jsonc(&crate::context::text::decode_bytes(&bytes).0, &path)?.unwrap_or_default())
}

/// Returns null if `path` is missing or empty.
pub(super) fn read_json_file(path: &Path) -> Result<Value> {
    Ok(settings_file::parse_jsonc(&file::read_text(path)?.unwrap_or_default(), path)?.unwrap_or_default())
}

/// Returns the sorted entries of `directory` that have `extension`, except dotfiles.
pub(super) fn list_files_with_extension(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| {
        path.extension().is_some_and(|actual| actual == extension) && !super::markdown_files::is_hidden(path)
    });
    paths.sort();
    paths
}

pub fn iter_entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Returns the items of `list`. Any other non-null value counts as a list of one item.
fn get_items(list: &Value) -> &[Value] {
    match list {
        Value::Array(items) => items,
        Value::Null => &[],
        item => std::slice::from_ref(item),
    }
}

pub fn iter_strings(list: &Value) -> impl Iterator<Item = &str> {
    get_items(list).iter().filter_map(Value::as_str)
}
