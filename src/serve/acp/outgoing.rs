//! The results sent to an ACP client. Session notifications are in `update.rs`.

use serde::{Deserialize, Serialize};

use super::incoming::ClientInfo;
use crate::{NAME, VERSION};

/// `{}`: an empty result or capability.
#[derive(Serialize)]
pub struct Empty {}

/// The result of `initialize`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentInfo {
    protocol_version: u32,
    agent_info: AgentName,
    agent_capabilities: serde_json::Value,
    auth_methods: Vec<AuthMethod>,
}

/// The agent's name and version.
#[derive(Serialize)]
struct AgentName {
    name: &'static str,
    version: &'static str,
}

/// An authentication method that the client can offer.
#[derive(Serialize)]
struct AuthMethod {
    #[serde(rename = "type")]
    kind: &'static str,
    id: &'static str,
    name: &'static str,
    args: [&'static str; 1],
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    extension: Option<AuthExtension>,
}

/// The older `terminal-auth` extension, which specifies the complete command.
#[derive(Serialize)]
enum AuthExtension {
    #[serde(rename = "terminal-auth")]
    Terminal { command: String, args: [&'static str; 2], label: &'static str },
}

impl AgentInfo {
    /// Builds the `initialize` result for `client`. The result always reports protocol version 1; the client determines
    /// whether to continue.
    pub fn from_client_info(client: &ClientInfo) -> AgentInfo {
        const LABEL: &str = "Sign in to a model provider";
        let mut login = AuthMethod { kind: "terminal", id: "login", name: LABEL, args: ["--login"], extension: None };
        if client.supports_legacy_terminal_auth() {
            // Use the absolute path: an editor started from the desktop may not have hame on its `PATH`.
            let command = std::env::current_exe().map_or(NAME.into(), |path| path.to_string_lossy().into_owned());
            login.extension = Some(AuthExtension::Terminal { command, args: ["acp", "--login"], label: LABEL });
        }
        let can_sign_in = client.supports_terminal_auth() || client.supports_legacy_terminal_auth();
        AgentInfo {
            protocol_version: 1,
            agent_info: AgentName { name: NAME, version: VERSION },
            agent_capabilities: serde_json::json!({
                "loadSession": true,
                "promptCapabilities": {"image": true, "embeddedContext": true},
                "mcpCapabilities": {"http": true, "sse": true},
                "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}, "additionalDirectories": {}},
            }),
            auth_methods: if can_sign_in { vec![login] } else { Vec::new() },
        }
    }
}

/// The result of `session/new`, `session/load` and `session/resume`. `modes` and `models` are for older clients that do
/// not support `config_options`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenedSession<'a> {
    pub session_id: &'a str,
    pub config_options: Vec<ConfigOption>,
    pub modes: SessionModes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<SessionModels>,
}

/// The current and available permission levels.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionModes {
    pub current_mode_id: &'static str,
    pub available_modes: Vec<SessionMode>,
}

/// One permission level.
#[derive(Serialize)]
pub struct SessionMode {
    pub id: &'static str,
    pub name: &'static str,
    pub description: &'static str,
}

/// The current and available models.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionModels {
    pub current_model_id: String,
    pub available_models: Vec<ListedModel>,
}

/// One model, as `provider/id`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedModel {
    pub model_id: String,
    pub name: String,
}

/// The id of a session configuration option.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OptionId {
    Mode,
    Model,
    Effort,
}

/// A configuration option with a list of selectable values.
#[derive(Serialize)]
#[serde(tag = "type", rename = "select", rename_all = "camelCase")]
pub struct ConfigOption {
    pub id: OptionId,
    pub name: &'static str,
    pub category: &'static str,
    pub current_value: String,
    pub options: Vec<ConfigValue>,
}

/// One selectable value of a `ConfigOption`.
#[derive(Serialize)]
pub struct ConfigValue {
    pub value: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<&'static str>,
}

/// The result of `session/set_config_option`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigOptions {
    pub config_options: Vec<ConfigOption>,
}

/// The result of `session/list`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionPage {
    pub sessions: Vec<ListedSession>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
}

/// A stored session.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedSession {
    pub session_id: String,
    pub cwd: String,
    pub additional_directories: Vec<String>,
    pub title: String,
    pub updated_at: String,
}

/// The result of `session/prompt`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PromptResult {
    pub stop_reason: StopReason,
}

/// The reason that a turn ended without an error.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    EndTurn,
    Cancelled,
    MaxTurnRequests,
    MaxTokens,
    Refusal,
}
