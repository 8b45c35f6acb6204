//! The variables that select Claude's host and models, which users of Claude Code often keep in its settings.

use serde_json::Value;

use super::{AppDirectories, read_env_variable, settings_file};
use crate::os::file;

/// The process environment, with the `env` object of the user's Claude Code settings as a fallback. A project's
/// settings are not read, since they could redirect requests.
#[derive(Default)]
pub struct ClaudeEnvironment {
    settings_variables: Value,
}

impl ClaudeEnvironment {
    pub fn load(directories: &AppDirectories) -> ClaudeEnvironment {
        let path = directories.locate_claude_directory().join("settings.json");
        // Loading the project reports an unreadable or invalid file.
        let source = file::read_text(&path).ok().flatten().filter(|source| source.contains("\"env\""));
        let settings = source.and_then(|source| settings_file::parse_jsonc::<Value>(&source, &path).ok().flatten());
        ClaudeEnvironment { settings_variables: settings.unwrap_or_default()["env"].clone() }
    }

    /// Returns the variable `name`, or `None` if it is unset or blank.
    pub fn get(&self, name: &str) -> Option<String> {
        read_env_variable(name).or_else(|| match &self.settings_variables[name] {
            Value::Null => None,
            Value::String(value) => Some(value.trim().to_owned()).filter(|value| !value.is_empty()),
            other => Some(other.to_string()),
        })
    }

    /// Returns whether the boolean variable `name` is true.
    pub fn is_enabled(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
    }
}
