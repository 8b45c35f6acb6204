//! MCP message types. Server messages are parsed leniently: a field of the wrong type is treated as missing.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::context::json_rpc::OutgoingMessage;
use crate::context::text;

pub const LIST_ROOTS: &str = "roots/list";
pub const CREATE_ELICITATION: &str = "elicitation/create";

/// A version of the protocol.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct ProtocolRevision(pub &'static str);

impl ProtocolRevision {
    /// The revision without handshake or session: each request carries the client info and revision.
    pub const STATELESS: ProtocolRevision = ProtocolRevision("2026-07-28");
    /// The revisions that start with `initialize`, newest first.
    pub const WITH_HANDSHAKE: [ProtocolRevision; 4] = [
        ProtocolRevision("2025-11-25"),
        ProtocolRevision("2025-06-18"),
        ProtocolRevision("2025-03-26"),
        ProtocolRevision("2024-11-05"),
    ];
}

/// A JSON-RPC message from the client.
pub type ClientMessage<'a> = OutgoingMessage<RequestParams<'a>>;

/// A client request and its parameters.
#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum McpRequest<'a> {
    Discover {},
    Initialize {
        protocol_version: ProtocolRevision,
        capabilities: Capabilities,
        client_info: Implementation,
    },
    Ping {},
    ListTools {
        #[serde(skip_serializing_if = "Option::is_none")]
        cursor: Option<&'a str>,
    },
    CallTool(&'a ToolRequest<'a>),
    ReadResource {
        uri: &'a str,
    },
}

impl McpRequest<'_> {
    pub fn get_method(&self) -> &'static str {
        match self {
            McpRequest::Discover {} => "server/discover",
            McpRequest::Initialize { .. } => "initialize",
            McpRequest::Ping {} => "ping",
            McpRequest::ListTools { .. } => "tools/list",
            McpRequest::CallTool(_) => "tools/call",
            McpRequest::ReadResource { .. } => "resources/read",
        }
    }
}

/// The parameters of `tools/call`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolRequest<'a> {
    pub name: &'a str,
    pub arguments: Value,
    /// The value from the server's previous `input_required` response to this call, sent back unchanged.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub request_state: Value,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub input_responses: BTreeMap<String, Value>,
    /// The tool's input schema, which specifies the arguments to duplicate in HTTP headers.
    #[serde(skip)]
    pub schema: Value,
}

/// The method-specific parameters of a request, plus `_meta`.
#[derive(Serialize)]
pub struct RequestParams<'a> {
    #[serde(flatten)]
    pub request: &'a McpRequest<'a>,
    #[serde(rename = "_meta", skip_serializing_if = "RequestMeta::is_empty")]
    pub meta: RequestMeta<'a>,
}

/// A request's `_meta`.
#[derive(Serialize)]
pub struct RequestMeta<'a> {
    #[serde(rename = "progressToken", skip_serializing_if = "Option::is_none")]
    pub progress_token: Option<&'a Value>,
    #[serde(flatten)]
    pub client_metadata: Option<ClientMetadata>,
}

impl RequestMeta<'_> {
    fn is_empty(&self) -> bool {
        self.progress_token.is_none() && self.client_metadata.is_none()
    }
}

/// The client metadata that the stateless revision sends with each request instead of a handshake.
#[derive(Serialize)]
pub struct ClientMetadata {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    pub revision: ProtocolRevision,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    pub capabilities: Capabilities,
    #[serde(rename = "io.modelcontextprotocol/clientInfo")]
    pub client: Implementation,
}

/// The client capabilities advertised to a server.
#[derive(Serialize)]
pub struct Capabilities {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roots: Option<Map<String, Value>>,
    /// An empty object, which advertises forms but not URL elicitation.
    pub elicitation: Map<String, Value>,
}

/// A program's name and version.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Implementation {
    pub name: String,
    pub version: String,
}

/// The result of `roots/list`.
#[derive(Clone, Default, Serialize)]
pub struct Roots {
    pub roots: Vec<Root>,
}

/// A directory that a server should operate in.
#[derive(Clone, Serialize)]
pub struct Root {
    pub uri: String,
    pub name: String,
}

/// The parameters of `notifications/cancelled`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CancelledParams {
    pub request_id: Value,
    pub reason: &'static str,
}

/// The parameters of `notifications/progress`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProgressParams {
    pub progress_token: Value,
    progress: f64,
    total: Option<f64>,
    message: Option<String>,
}

impl ProgressParams {
    /// Formats the progress as a line such as "2/5 copying".
    pub fn format_progress_line(&self) -> String {
        let total = self.total.map(|total| format!("/{total}")).unwrap_or_default();
        text::truncate_line(&format!("{}{total} {}", self.progress, self.message.as_deref().unwrap_or_default()), 200)
    }
}

/// The result of `server/discover` or `initialize`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerDescription {
    #[serde(deserialize_with = "deserialize_lenient")]
    pub supported_versions: Vec<String>,
    #[serde(deserialize_with = "deserialize_lenient")]
    pub protocol_version: String,
    #[serde(deserialize_with = "deserialize_lenient")]
    pub instructions: String,
    #[serde(deserialize_with = "deserialize_lenient")]
    server_info: Option<Implementation>,
    #[serde(rename = "_meta")]
    meta: Value,
}

impl ServerDescription {
    /// Formats the server's name and version, such as "files 1.2".
    pub fn format_identity(&self) -> String {
        let in_meta = deserialize_or_default(self.meta["io.modelcontextprotocol/serverInfo"].clone());
        let Implementation { name, version } = self.server_info.as_ref().unwrap_or(&in_meta);
        text::truncate_line(&format!("{name} {version}"), 60)
    }
}

/// The result of `tools/list`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolPage {
    #[serde(deserialize_with = "deserialize_lenient_list")]
    pub tools: Vec<RemoteTool>,
    #[serde(deserialize_with = "deserialize_lenient")]
    pub next_cursor: String,
}

/// A tool of a server.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemoteTool {
    pub name: String,
    #[serde(deserialize_with = "deserialize_lenient")]
    pub description: String,
    #[serde(deserialize_with = "deserialize_lenient")]
    pub input_schema: Map<String, Value>,
}

/// The result of `tools/call`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolResult {
    #[serde(deserialize_with = "deserialize_lenient_list")]
    pub content: Vec<McpContentBlock>,
    pub structured_content: Value,
    #[serde(deserialize_with = "deserialize_lenient")]
    pub is_error: bool,
    #[serde(deserialize_with = "deserialize_lenient")]
    pub result_type: ResultType,
    #[serde(deserialize_with = "deserialize_lenient")]
    pub input_requests: BTreeMap<String, Value>,
    pub request_state: Value,
}

/// Whether a call is complete or needs another round trip.
#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResultType {
    #[default]
    Complete,
    InputRequired,
}

/// One content block of a tool result.
#[derive(Default, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum McpContentBlock {
    Text {
        text: String,
    },
    Image {
        data: String,
    },
    Audio,
    Resource {
        resource: EmbeddedResource,
    },
    ResourceLink {
        uri: String,
        name: Option<String>,
        description: Option<String>,
    },
    #[default]
    Unknown,
}

/// An embedded resource, with its content as text or base64.
#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EmbeddedResource {
    pub uri: String,
    pub mime_type: Option<String>,
    pub text: Option<String>,
    pub blob: Option<String>,
}

pub fn deserialize_or_default<T: DeserializeOwned + Default>(value: Value) -> T {
    serde_json::from_value(value).unwrap_or_default()
}

fn deserialize_lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Value::deserialize(deserializer).map(deserialize_or_default)
}

/// Deserializes each item separately, so that one invalid item does not discard the list.
fn deserialize_lenient_list<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items: Vec<Value> = deserialize_lenient(deserializer)?;
    Ok(items.into_iter().map(deserialize_or_default).collect())
}
