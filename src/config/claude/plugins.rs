//! The plugins that Claude Code has installed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Scope, SettingsFile, get_items, iter_entries, read_json_file};
use crate::config::{AppDirectories, Workspace};

/// A plugin directory.
pub struct Plugin {
    pub name: String,
    pub root: PathBuf,
}

impl Plugin {
    pub fn locate_manifest(&self) -> PathBuf {
        self.root.join(".claude-plugin/plugin.json")
    }

    /// Returns each file that defines hooks, with its object of events. An invalid file is reported in `notices`.
    pub fn read_hook_definitions(&self, notices: &mut Vec<String>) -> Vec<(PathBuf, Value)> {
        let mut read_file = |path: &Path| {
            read_json_file(path).unwrap_or_else(|error| {
                notices.push(format!("the hooks of the plugin `{}` are not running: {error}", self.name));
                Value::Null
            })
        };
        let mut paths = vec![self.root.join("hooks/hooks.json")];
        let mut definitions = Vec::new();
        let manifest = read_file(&self.locate_manifest());
        for entry in get_items(&manifest["hooks"]) {
            match entry.as_str().map(|path| self.root.join(path)) {
                Some(path) if paths.contains(&path) => {}
                Some(path) => paths.push(path),
                None => definitions.push((self.locate_manifest(), entry.get("hooks").unwrap_or(entry).clone())),
            }
        }
        for path in paths {
            let events = read_file(&path)["hooks"].clone();
            definitions.push((path, events));
        }
        definitions
    }
}

/// Returns the installed plugins that the settings enable in `workspace`.
pub fn list_enabled_plugins(workspace: &Workspace, directories: &AppDirectories) -> Vec<Plugin> {
    if !locate_installation_file(directories).exists() {
        return Vec::new();
    }
    // Loading the project reports invalid files.
    let files = super::read_settings_files(workspace, directories, &mut Vec::new());
    list_installed_plugins(&workspace.cwd, directories, |id| is_enabled(files.iter(), id))
}

/// Returns the ids of the plugins that `files` enable but that are not installed for `directory`.
pub fn list_missing_plugins(
    files: &[SettingsFile],
    directory: &Path,
    directories: &AppDirectories,
) -> BTreeSet<String> {
    let ids = files.iter().flat_map(|file| iter_entries(&file.content["enabledPlugins"])).map(|(id, _)| id);
    let is_missing =
        |id: &&String| list_installed_plugins(directory, directories, |other| other == id.as_str()).is_empty();
    ids.filter(|id| is_enabled(files.iter(), id)).filter(is_missing).cloned().collect()
}

/// Also returns the plugins that only a project disables, because an untrusted file must not remove the user's guards.
pub(super) fn list_plugins_with_active_hooks(
    files: &[SettingsFile],
    directory: &Path,
    directories: &AppDirectories,
) -> Vec<Plugin> {
    if files.is_empty() {
        return Vec::new();
    }
    list_installed_plugins(directory, directories, |id| {
        is_enabled(files.iter(), id) || is_enabled(files.iter().filter(|file| file.scope != Scope::Project), id)
    })
}

fn is_enabled<'a>(files: impl DoubleEndedIterator<Item = &'a SettingsFile>, id: &str) -> bool {
    files.rev().find_map(|file| file.content["enabledPlugins"][id].as_bool()) == Some(true)
}

fn locate_installation_file(directories: &AppDirectories) -> PathBuf {
    directories.locate_claude_directory().join("plugins/installed_plugins.json")
}

/// Returns the plugins installed for `directory` whose `NAME@MARKETPLACE` id satisfies `predicate`.
fn list_installed_plugins(
    directory: &Path,
    directories: &AppDirectories,
    predicate: impl Fn(&str) -> bool,
) -> Vec<Plugin> {
    let installed = read_json_file(&locate_installation_file(directories)).unwrap_or_default();
    let is_in_scope =
        |entry: &&Value| entry["projectPath"].as_str().is_none_or(|project| directory.starts_with(project));
    let mut plugins = Vec::new();
    for (id, entries) in iter_entries(&installed["plugins"]).filter(|(id, _)| predicate(id)) {
        if let Some(root) =
            get_items(entries).iter().filter(is_in_scope).find_map(|entry| entry["installPath"].as_str())
        {
            plugins.push(Plugin { name: id.split('@').next().unwrap_or_default().into(), root: root.into() });
        }
    }
    plugins
}
