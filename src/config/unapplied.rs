//! Lists the parts of Claude Code's and Codex's configuration that have no effect in hame.

use std::path::Path;

use super::claude::{self, Plugin, iter_entries};
use super::{AppDirectories, Project, Workspace, codex};

/// The keys of a plugin manifest that are applied or only descriptive.
const ACCEPTED_MANIFEST_KEYS: [&str; 10] =
    ["$schema", "name", "version", "description", "author", "homepage", "repository", "license", "keywords", "hooks"];
/// The entries of a plugin directory that Claude Code loads and hame does not.
const UNSUPPORTED_PLUGIN_ENTRIES: [&str; 6] =
    [".mcp.json", ".lsp.json", "settings.json", "output-styles", "monitors", "bin"];

/// Returns one message per file that is invalid or has unapplied items.
pub fn describe_unapplied_items(project: &Project, workspace: &Workspace, directories: &AppDirectories) -> Vec<String> {
    let mut messages = Vec::new();
    for file in &project.claude_files {
        let mut items = file.list_unapplied_keys();
        let rules = file.iter_permission_entries("deny").chain(file.iter_permission_entries("ask"));
        items.extend(rules.filter(|rule| claude::translate_rule(rule).is_empty()).map(String::from));
        messages.extend(format_items(&file.path, items));
    }
    for plugin in claude::list_enabled_plugins(workspace, directories) {
        let items = list_unapplied_plugin_items(&plugin, &mut messages);
        messages.extend(format_items(&plugin.root, items));
    }
    for id in claude::list_missing_plugins(&project.claude_files, &workspace.cwd, directories) {
        messages.push(format!("the plugin `{id}` is enabled in Claude Code's settings, but is not installed"));
    }
    let mut codex_directories = vec![directories.locate_codex_directory()];
    codex_directories.extend(workspace.iter_directories_to_root().map(|directory| directory.join(".codex")));
    codex_directories.dedup();
    for directory in codex_directories {
        let path = directory.join("config.toml");
        match codex::read_config_file(&path) {
            Ok(config) => messages.extend(format_items(&path, iter_entries(&config).map(|(key, _)| key.clone()))),
            Err(error) => messages.push(error.message),
        }
        messages.extend(format_items(&directory, list_existing_entries(&directory, &["hooks.json", "agents"])));
        for path in codex::rules::list_rule_files(&directory) {
            if codex::rules::read_rule_file(&path).is_ok_and(|rules| !rules.allow.is_empty()) {
                messages.extend(format_items(&path, ["decision = \"allow\"".to_owned()]));
            }
        }
    }
    messages
}

/// Returns the unapplied hook events, manifest keys and entries of `plugin`. An invalid file is reported in `messages`.
fn list_unapplied_plugin_items(plugin: &Plugin, messages: &mut Vec<String>) -> Vec<String> {
    let mut items = list_existing_entries(&plugin.root, &UNSUPPORTED_PLUGIN_ENTRIES);
    for (_, events) in plugin.read_hook_definitions(messages) {
        let names = iter_entries(&events).map(|(name, _)| name).filter(|name| *name != "PreToolUse");
        items.extend(names.map(|name| format!("hooks.{name}")));
    }
    let manifest = claude::read_json_file(&plugin.locate_manifest()).unwrap_or_default();
    let keys =
        iter_entries(&manifest).map(|(key, _)| key).filter(|key| !ACCEPTED_MANIFEST_KEYS.contains(&key.as_str()));
    items.extend(keys.map(|key| format!("plugin.json: {key}")));
    items
}

fn list_existing_entries(directory: &Path, names: &[&str]) -> Vec<String> {
    names.iter().filter(|name| directory.join(name).exists()).map(ToString::to_string).collect()
}

fn format_items(path: &Path, items: impl IntoIterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| format!("`{item}`")).collect();
    (!items.is_empty()).then(|| format!("{}: not applied: {}", path.display(), items.join(", ")))
}
