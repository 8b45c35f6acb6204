//! Claude Code's restrictions on MCP servers.

use serde_json::Value;

use super::{Scope, SettingsFile, get_items, iter_strings, read_state_file};
use crate::config::settings::McpServer;
use crate::config::{AppDirectories, Workspace};
use crate::context::text;

/// Returns the names of the `.mcp.json` servers that the user rejected or disabled in Claude Code.
pub fn list_rejected_servers(
    files: &[SettingsFile],
    workspace: &Workspace,
    directories: &AppDirectories,
    notices: &mut Vec<String>,
) -> Vec<String> {
    let state = read_state_file(directories).unwrap_or_else(|error| {
        notices.push(format!("its rejected MCP servers do not count: {error}"));
        Value::Null
    });
    let projects = workspace
        .iter_directories_to_root()
        .map(|directory| &state["projects"][&*workspace.to_primary_path(directory).to_string_lossy()]);
    let mut names = Vec::new();
    for content in files.iter().map(|file| &file.content).chain(projects) {
        for key in ["disabledMcpjsonServers", "disabledMcpServers"] {
            names.extend(iter_strings(&content[key]).map(String::from));
        }
    }
    names
}

/// The `deniedMcpServers` of all files and the managed `allowedMcpServers`.
pub struct ServerPolicy<'a>(pub &'a [SettingsFile]);

impl ServerPolicy<'_> {
    pub fn allows_server(&self, name: &str, server: &McpServer) -> bool {
        let matches_entry = |entry: &Value| {
            let url_pattern = entry["serverUrl"].as_str().zip(server.url.as_deref());
            let argv = server.command.iter().chain(&server.args).map(String::as_str);
            entry["serverName"] == name
                || url_pattern.is_some_and(|(pattern, url)| text::matches_wildcard(pattern, url))
                || (server.command.is_some() && iter_strings(&entry["serverCommand"]).eq(argv))
        };
        if self.0.iter().flat_map(|file| get_items(&file.content["deniedMcpServers"])).any(matches_entry) {
            return false;
        }
        let managed_files = self.0.iter().filter(|file| file.scope == Scope::Managed);
        let allowlists: Vec<_> =
            managed_files.filter_map(|file| file.content["allowedMcpServers"].as_array()).collect();
        let mut entries: Vec<&Value> = allowlists.iter().copied().flatten().collect();
        // Any server can have any name, so entries with a command or URL take precedence over those with a name.
        let identity_key = if server.command.is_some() { "serverCommand" } else { "serverUrl" };
        if entries.iter().any(|entry| !entry[identity_key].is_null()) {
            entries.retain(|entry| !entry[identity_key].is_null());
        }
        allowlists.is_empty() || entries.into_iter().any(matches_entry)
    }
}
