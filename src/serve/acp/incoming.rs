//! The parameters and results that an ACP client sends. Fields that hame does not use are ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::settings::McpServer;

/// The parameters of `initialize`: the client's name and capabilities.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientInfo {
    client_info: Option<ClientName>,
    client_capabilities: ClientCapabilities,
}

/// The name of the client program.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ClientName {
    name: String,
}

/// Optional client capabilities. An unsupported capability is missing or null.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ClientCapabilities {
    auth: Option<AuthCapabilities>,
    session: Option<SessionCapabilities>,
    elicitation: Option<FormCapabilities>,
    #[serde(rename = "_meta")]
    extensions: Option<ClientExtensions>,
}

/// The authentication methods that the client supports.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct AuthCapabilities {
    terminal: bool,
}

/// The optional session updates that the client supports.
#[derive(Clone, Deserialize)]
struct SessionCapabilities {
    notices: Option<IgnoredAny>,
}

/// The elicitation modes that the client supports.
#[derive(Clone, Deserialize)]
struct FormCapabilities {
    form: Option<IgnoredAny>,
}

/// Non-standard capabilities in `_meta`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ClientExtensions {
    #[serde(rename = "terminal-auth")]
    terminal_auth: bool,
}

impl ClientInfo {
    /// Returns whether the client can run the agent's command in a terminal with additional arguments.
    pub fn supports_terminal_auth(&self) -> bool {
        self.client_capabilities.auth.as_ref().is_some_and(|auth| auth.terminal)
    }

    /// Returns whether the client supports the older `terminal-auth` extension, which runs a complete command.
    pub fn supports_legacy_terminal_auth(&self) -> bool {
        self.client_capabilities.extensions.as_ref().is_some_and(|extensions| extensions.terminal_auth)
    }

    pub fn supports_notices(&self) -> bool {
        self.client_capabilities.session.as_ref().is_some_and(|session| session.notices.is_some())
    }

    pub fn supports_forms(&self) -> bool {
        self.client_capabilities.elicitation.as_ref().is_some_and(|elicitation| elicitation.form.is_some())
    }

    /// Returns whether the client is CodeCompanion, which displays only the title and option kinds of a permission
    /// request without a diff.
    pub fn displays_only_titles(&self) -> bool {
        self.client_info.as_ref().is_some_and(|client| client.name.starts_with("CodeCompanion"))
    }
}

/// The `sessionId` parameter, common to all session methods.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionTarget {
    pub session_id: String,
}

/// The parameters of `session/new`, `session/load` and `session/resume`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenSession {
    pub cwd: PathBuf,
    #[serde(default)]
    pub additional_directories: Vec<PathBuf>,
    #[serde(default)]
    pub mcp_servers: Vec<ClientMcpServer>,
}

/// An MCP server that the client adds to a session.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClientMcpServer {
    name: String,
    #[serde(rename = "type")]
    transport: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: Vec<NamedValue>,
    url: Option<String>,
    headers: Vec<NamedValue>,
}

/// An environment variable or HTTP header.
#[derive(Deserialize)]
struct NamedValue {
    name: String,
    value: String,
}

fn collect_values_by_name(values: Vec<NamedValue>) -> BTreeMap<String, String> {
    values.into_iter().map(|pair| (pair.name, pair.value)).collect()
}

impl ClientMcpServer {
    pub fn into_setting(self) -> (String, McpServer) {
        let ClientMcpServer { name, transport, command, args, env, url, headers } = self;
        let env = collect_values_by_name(env);
        let headers = collect_values_by_name(headers);
        (name, McpServer { transport, command, args, env, url, headers, ..McpServer::default() })
    }
}

/// The parameters of `$/cancel_request`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CancelRequest {
    pub request_id: serde_json::Value,
}

/// The parameters of `session/list`.
#[derive(Deserialize)]
pub struct ListSessions {
    pub cwd: Option<PathBuf>,
    pub cursor: Option<String>,
}

/// The parameters of `session/set_mode`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetMode {
    pub mode_id: String,
}

/// The parameters of `session/set_model`, the predecessor of `session/set_config_option`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetModel {
    pub model_id: String,
}

/// The parameters of `session/set_config_option`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetOption {
    pub config_id: super::outgoing::OptionId,
    pub value: String,
}

/// The parameters of `session/prompt`.
#[derive(Deserialize)]
pub struct PromptParameters {
    pub prompt: Vec<PromptBlock>,
}

/// One content block of a prompt.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum PromptBlock {
    Text { text: String },
    Image { data: String },
    ResourceLink { uri: String },
    Resource { resource: Resource },
}

/// A file whose content is embedded in the prompt.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a resource needs a `uri`, and `text` or `blob`")]
pub enum Resource {
    Text { uri: String, text: String },
    Blob { uri: String, blob: String },
}

/// The result of `session/request_permission`.
#[derive(Deserialize)]
pub struct PermissionResult {
    pub outcome: PermissionOutcome,
}

/// The outcome of a permission request.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum PermissionOutcome {
    Selected { option_id: String },
    Cancelled,
}

/// The result of `elicitation/create`.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum FormResult {
    Accept {
        content: FormValues,
    },
    #[serde(other)]
    Dismissed,
}

/// The submitted form values.
#[derive(Deserialize)]
pub struct FormValues {
    pub choice: Option<String>,
    pub text: Option<String>,
}
