//! MCP server settings, and the `.mcp.json` files shared with other agents.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::CommandLine;
use crate::config::Workspace;
use crate::config::settings_file::{self, SettingsLayer};
use crate::context::Result;

const FILE_NAME: &str = ".mcp.json";

/// The keys read from `.mcp.json`. Keys of other programs are ignored.
const SHARED_KEYS: [&str; 10] =
    ["type", "command", "args", "env", "cwd", "url", "headers", "oauth", "description", "disabled"];
const SHARED_OAUTH_KEYS: [&str; 5] = ["clientId", "clientMetadataUrl", "clientSecret", "scopes", "callbackPort"];

/// The command or URL of one MCP server, and its options.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct McpServer {
    #[serde(rename = "type")]
    pub transport: Option<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub oauth: OAuthSettings,
    pub description: String,
    pub disabled: bool,
    /// The names of tools that run without approval at every permission level. `*` matches all tools.
    pub read_only: Vec<String>,
    #[serde(rename = "timeoutSeconds", deserialize_with = "super::deserialize_optional_seconds")]
    pub timeout: Option<Duration>,
}

impl McpServer {
    /// Returns the values in which `${VAR}` is expanded when the server starts.
    pub fn list_expandable_values(&self) -> impl Iterator<Item = &String> {
        let words = [&self.command, &self.cwd, &self.url].into_iter().flatten().chain(&self.args);
        words.chain(self.env.values()).chain(self.headers.values())
    }

    /// Returns the command followed by a copy of each argument joined to `cwd`, so that the paths are relative to the
    /// project directory. The result only identifies referenced scripts and must not be executed.
    pub fn to_project_relative_command(&self) -> CommandLine {
        let mut words: Vec<_> = self.command.iter().chain(&self.args).cloned().collect();
        if let Some(cwd) = self.cwd.as_deref().map(Path::new).filter(|cwd| *cwd != Path::new(".")) {
            // An argument may be a complete shell command line.
            let tokens = self.args.iter().flat_map(|word| word.split_whitespace());
            for word in self.args.iter().map(String::as_str).chain(tokens) {
                words.extend(self.command.clone());
                words.push(cwd.join(word).to_string_lossy().into_owned());
            }
        }
        CommandLine::Words(words)
    }
}

/// OAuth settings for a server whose discovery metadata is insufficient.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OAuthSettings {
    /// The id of a manually registered client.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// The URL of a client ID metadata document, used as the client id if the server supports such documents.
    pub client_metadata_url: Option<String>,
    pub scopes: Option<OAuthScopes>,
    /// The port in the redirect URI registered for `client_id`.
    pub callback_port: Option<NonZeroU16>,
}

/// OAuth scopes, as a space-separated string or a list; agents use both forms.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a list of scopes, or one string with spaces between them")]
pub enum OAuthScopes {
    Line(String),
    List(Vec<String>),
}

impl OAuthScopes {
    /// Returns the scopes in the format of the OAuth `scope` parameter.
    pub fn to_space_separated(&self) -> String {
        match self {
            OAuthScopes::Line(line) => line.clone(),
            OAuthScopes::List(list) => list.join(" "),
        }
    }
}

/// Merges the servers of every `.mcp.json` from the workspace root down to `project`. The nearest file takes
/// precedence.
///
/// Other programs also read `.mcp.json` and may accept additional syntax, so an invalid server is skipped and reported
/// in `notices`.
pub(in crate::config) fn load_shared_servers(
    workspace: &Workspace,
    project: &Path,
    notices: &mut Vec<String>,
) -> SettingsLayer {
    let mut merged = SettingsLayer::new();
    for directory in workspace.iter_directories_to_root() {
        let path = directory.join(FILE_NAME);
        if !path.exists() {
            continue;
        }
        let Ok(relative_path) = project.strip_prefix(directory) else {
            let (path, project) = (path.display(), project.display());
            notices.push(format!("skipped {path}: the project is {project}, so its servers belong there"));
            continue;
        };
        let parent_path: PathBuf = relative_path.iter().map(|_| "..").collect();
        let servers = read_server_settings(&path).unwrap_or_else(|error| {
            notices.push(format!("skipped {error}"));
            SettingsLayer::new()
        });
        for (name, mut server) in servers {
            match normalize_server(&mut server) {
                Ok(()) => {
                    rebase_paths(&mut server, &parent_path);
                    merged.entry(name).or_insert(server);
                }
                Err(error) => notices.push(format!("skipped the server `{name}` of {}: {error}", path.display())),
            }
        }
    }
    merged
}

/// Reads the servers in `path` from `mcpServers`, from `servers` (VS Code), or from the top level (plugins).
fn read_server_settings(path: &Path) -> Result<SettingsLayer> {
    #[derive(Deserialize)]
    struct McpConfigFile {
        #[serde(rename = "mcpServers")]
        _servers: Option<SettingsLayer>,
    }
    let mut file = settings_file::read_settings_layer::<McpConfigFile>(path)?;
    let mut servers = SettingsLayer::new();
    for key in ["servers", "mcpServers"] {
        if let Some(Value::Object(entries)) = file.shift_remove(key) {
            servers.extend(entries);
        }
    }
    if servers.is_empty() {
        // Skip non-object values such as `$schema` and `inputs`.
        servers.extend(file.into_iter().filter(|(_, value)| value.is_object()));
    }
    Ok(servers)
}

/// Removes unknown keys from `server`, converts numbers and booleans to strings for compatibility with other agents,
/// and validates the result.
pub(crate) fn normalize_server(server: &mut Value) -> Result<(), String> {
    let Some(fields) = server.as_object_mut() else { return Err("its settings must be an object".into()) };
    fields.retain(|key, value| SHARED_KEYS.contains(&key.as_str()) && !value.is_null());
    for (key, value) in fields.iter_mut() {
        match (key.as_str(), value) {
            ("oauth", Value::Object(oauth)) => oauth.retain(|key, _| SHARED_OAUTH_KEYS.contains(&key.as_str())),
            ("env" | "headers", Value::Object(pairs)) => stringify_scalars(pairs.values_mut()),
            ("args", Value::Array(words)) => stringify_scalars(words.iter_mut()),
            _ => {}
        }
    }
    let parsed = McpServer::deserialize(&*server).map_err(|error| error.to_string())?;
    if parsed.command.is_none() && parsed.url.is_none() {
        return Err("it has neither a `command` nor a `url`".into());
    }
    Ok(())
}

fn stringify_scalars<'a>(values: impl Iterator<Item = &'a mut Value>) {
    for value in values {
        if value.is_number() || value.is_boolean() {
            *value = value.to_string().into();
        }
    }
}

/// Prefixes the relative paths of `server` with `parent_path`, the relative path from the project directory to the
/// directory of the defining file.
fn rebase_paths(server: &mut Value, parent_path: &Path) {
    let Some(program) = server["command"].as_str().map(String::from) else { return };
    if parent_path.as_os_str().is_empty() {
        return;
    }
    let rebase = |path: &str| {
        if path.starts_with(['~', '$']) {
            path.to_owned()
        } else {
            parent_path.join(path).to_string_lossy().into_owned()
        }
    };
    if program.contains('/') {
        server["command"] = rebase(&program).into();
    }
    server["cwd"] = rebase(server["cwd"].as_str().unwrap_or_default()).into();
}
