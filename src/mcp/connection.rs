//! The MCP client protocol: revision negotiation, tool listing and tool calls.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::elicitation::elicit_input;
use super::messages::{
    CREATE_ELICITATION, LIST_ROOTS, McpContentBlock, McpRequest, ProtocolRevision, RemoteTool, ResultType, Roots,
    ServerDescription, ToolPage, ToolRequest, ToolResult, deserialize_or_default,
};
use super::rpc::{CallObserver, NullObserver, RequestDeadline, RpcChannel, ServerHealth, build_client_info};
use super::schema;
use super::transport::{McpError, Transport};
use crate::context::json_rpc::{METHOD_NOT_FOUND, RpcError};
use crate::context::{Result, text};
use crate::{NAME, os};

/// Timeout for probe requests, to which a healthy server responds immediately and an older server may not respond.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The delay that allows a server to apply the advertised roots. The protocol has no acknowledgment for `roots/list`
/// responses.
const ROOTS_GRACE_PERIOD: Duration = Duration::from_millis(100);
const ROUND_DELAY: Duration = Duration::from_millis(250);
const MAX_PAGES: usize = 1000;
const MAX_LIST_BYTES: usize = 32 << 20;
/// Maximum number of `input_required` round trips in one call.
const MAX_ROUNDS: usize = 1000;

/// An initialized connection to one server.
pub struct McpConnection {
    channel: RpcChannel,
    /// Timeout for each list or call request.
    timeout: Duration,
    /// The name and version that the server reports.
    identity: String,
    pub instructions: String,
    /// The cached result of the last `list_tools`.
    tools: Option<Vec<RemoteTool>>,
}

impl McpConnection {
    /// Connects with stateless discovery, and falls back to the `initialize` handshake. An older server may reject or
    /// ignore the discovery request, or crash.
    pub fn open(
        create_transport: impl Fn() -> Result<Box<dyn Transport>>,
        roots: Roots,
        timeout: Duration,
    ) -> Result<McpConnection, McpError> {
        let deadline = &mut RequestDeadline::from_timeout(timeout);
        let channel = RpcChannel::new(create_transport()?, roots);
        let mut connection =
            McpConnection { channel, timeout, identity: String::new(), instructions: String::new(), tools: None };
        let discovery_timed_out =
            match connection.discover_server(&mut RequestDeadline::from_timeout(PROBE_TIMEOUT.min(timeout / 2))) {
                Ok(()) => return Ok(connection),
                Err(error @ (McpError::Interrupted | McpError::Unauthorized { .. })) => return Err(error),
                Err(error) => matches!(error, McpError::TimedOut { .. }),
            };
        if !connection.channel.transport.is_alive() {
            connection.channel.transport = create_transport()?;
        }
        match connection.initialize_session(deadline) {
            // A stateless server with a slow startup also times out, so retry discovery.
            Err(rejection @ McpError::Rejected(_)) if discovery_timed_out => match connection.discover_server(deadline)
            {
                Ok(()) => {}
                Err(McpError::Interrupted) => return Err(McpError::Interrupted),
                Err(_) => return Err(rejection),
            },
            // Discovery timed out during startup, and the server then crashed on the unknown request. Restart the
            // server.
            Err(McpError::Failed(_)) if discovery_timed_out => {
                connection.channel.transport = create_transport()?;
                connection.initialize_session(deadline)?;
            }
            other => other?,
        }
        Ok(connection)
    }

    fn discover_server(&mut self, deadline: &mut RequestDeadline) -> Result<(), McpError> {
        self.channel.revision = Some(ProtocolRevision::STATELESS);
        let description: ServerDescription =
            deserialize_or_default(self.channel.send_request(&McpRequest::Discover {}, deadline)?);
        if !description.supported_versions.iter().any(|version| version == ProtocolRevision::STATELESS.0) {
            return Err(McpError::Rejected(RpcError::default()));
        }
        self.store_server_description(&description);
        Ok(())
    }

    fn initialize_session(&mut self, deadline: &mut RequestDeadline) -> Result<(), McpError> {
        self.channel.revision = None;
        let supported = ProtocolRevision::WITH_HANDSHAKE;
        let capabilities = self.channel.build_capabilities();
        let request =
            McpRequest::Initialize { protocol_version: supported[0], capabilities, client_info: build_client_info() };
        let description: ServerDescription = deserialize_or_default(self.channel.send_request(&request, deadline)?);
        let Some(revision) = supported.into_iter().find(|revision| revision.0 == description.protocol_version) else {
            let server_revision = text::truncate_line(&description.protocol_version, 40);
            let client_revisions =
                format!("{}, {}", ProtocolRevision::STATELESS.0, supported.map(|revision| revision.0).join(", "));
            return Err(McpError::Failed(format!(
                "it uses protocol revision `{server_revision}`; {NAME} supports {client_revisions}"
            )));
        };
        self.channel.revision = Some(revision);
        self.store_server_description(&description);
        self.channel.send_notification("notifications/initialized", deadline)?;
        self.handle_roots_request()
    }

    /// Responds to the `roots/list` request that a server sends after the handshake; until then the server rejects tool
    /// calls. The request arrives before the response to a ping.
    fn handle_roots_request(&mut self) -> Result<(), McpError> {
        if self.channel.get_advertised_roots().is_none() {
            return Ok(());
        }
        let deadline = &mut RequestDeadline::from_timeout(PROBE_TIMEOUT.min(self.timeout / 2));
        if let Err(McpError::Interrupted) =
            self.channel.send_request_with_id(&"ready".into(), &McpRequest::Ping {}, deadline, &NullObserver)
        {
            return Err(McpError::Interrupted);
        }
        if self.channel.has_sent_roots {
            os::sleep(ROOTS_GRACE_PERIOD)?;
        }
        Ok(())
    }

    fn store_server_description(&mut self, description: &ServerDescription) {
        self.identity = description.format_identity();
        self.instructions = description.instructions.trim().into();
    }

    pub fn is_alive(&self) -> bool {
        self.channel.health != ServerHealth::Unresponsive && self.channel.transport.is_alive()
    }

    /// Pings the server after an abandoned request. A slow server stays connected; an unresponsive server is marked for
    /// restart.
    pub fn check_health(&mut self) -> Result<(), McpError> {
        if self.channel.health != ServerHealth::Unknown {
            return Ok(());
        }
        self.channel.health =
            match self.channel.send_request(&McpRequest::Ping {}, &mut RequestDeadline::from_timeout(PROBE_TIMEOUT)) {
                Err(McpError::Interrupted) => return Err(McpError::Interrupted),
                Err(McpError::TimedOut { .. }) => ServerHealth::Unresponsive,
                _ => ServerHealth::Healthy,
            };
        Ok(())
    }

    pub fn get_stderr_byte_count(&self) -> u64 {
        self.channel.transport.get_diagnostics().stderr_byte_count
    }

    /// Formats a summary such as "files 1.2, protocol 2025-11-25, 14 tools".
    pub fn format_summary(&self) -> String {
        let mut parts = Vec::new();
        if !self.identity.is_empty() {
            parts.push(self.identity.clone());
        }
        if let Some(revision) = self.channel.revision {
            parts.push(format!("protocol {}", revision.0));
        }
        if let Some(tools) = &self.tools {
            parts.push(text::format_count(tools.len(), "tool"));
        }
        parts.join(", ")
    }

    /// Fetches all pages of the server's tool list. Always sends a request, so the result is never stale.
    pub fn list_tools(&mut self) -> Result<&[RemoteTool], McpError> {
        let deadline = &mut RequestDeadline::from_timeout(self.timeout);
        let mut tools = Vec::new();
        let mut cursors = HashSet::new();
        let mut cursor = None;
        let mut total_bytes = 0;
        loop {
            let page = match self.channel.send_cancellable_request(
                &McpRequest::ListTools { cursor: cursor.as_deref() },
                deadline,
                &NullObserver,
            ) {
                Err(McpError::Rejected(error)) if error.code == Some(METHOD_NOT_FOUND) => Value::Null,
                page => page?,
            };
            total_bytes += page.to_string().len();
            let page: ToolPage = deserialize_or_default(page);
            tools.extend(page.tools.into_iter().filter(|tool| !tool.name.is_empty()));
            if page.next_cursor.is_empty() {
                return Ok(self.tools.insert(tools));
            }
            if !cursors.insert(page.next_cursor.clone()) || cursors.len() >= MAX_PAGES || total_bytes > MAX_LIST_BYTES {
                let limits = format!("it repeats a page, or is over {MAX_PAGES} pages or {} MiB", MAX_LIST_BYTES >> 20);
                return Err(McpError::Failed(format!("its list of tools does not end: {limits}")));
            }
            cursor = Some(page.next_cursor);
        }
    }

    /// Calls the tool `name`. Strings in `arguments` are converted to the types in the tool's schema.
    pub fn call_tool(
        &mut self,
        name: &str,
        arguments: &Value,
        observer: &dyn CallObserver,
    ) -> Result<ToolResult, McpError> {
        let mut request = ToolRequest { name, arguments: arguments.clone(), ..ToolRequest::default() };
        let has_routing_headers =
            self.channel.revision == Some(ProtocolRevision::STATELESS) && !self.channel.transport.is_child_process();
        let needs_schema = has_routing_headers || schema::has_convertible_string(arguments);
        if needs_schema {
            request.schema = self.get_tool_schema(name)?;
            schema::convert_strings(&mut request.arguments, &request.schema);
        }
        let deadline = &mut RequestDeadline::from_timeout(self.timeout);
        let mut was_declined = false;
        for round in 0..MAX_ROUNDS {
            let response = self.channel.send_cancellable_request(&McpRequest::CallTool(&request), deadline, observer);
            // An error may mean that the tool's schema has changed, so invalidate the cache.
            if needs_schema && response.is_err() {
                self.tools = None;
            }
            let result: ToolResult = deserialize_or_default(response?);
            if result.result_type == ResultType::Complete {
                return Ok(result);
            }
            request.request_state = result.request_state;
            request.input_responses.clear();
            for (key, input_request) in result.input_requests {
                let response = match (input_request["method"].as_str(), self.channel.get_advertised_roots()) {
                    (Some(LIST_ROOTS), Some(roots)) => json!(roots),
                    (Some(CREATE_ELICITATION), _) => {
                        let response = elicit_input(&input_request["params"], observer);
                        deadline.extend_deadline()?;
                        response
                    }
                    _ => {
                        return Err(McpError::Failed(format!(
                            "the tool asks the client for input, which {NAME} cannot give"
                        )));
                    }
                };
                request.input_responses.insert(key, response);
            }
            // A server that repeats a declined question would otherwise prompt the user indefinitely.
            let is_declined = request.input_responses.values().any(|response| response["action"] == "decline");
            if is_declined && std::mem::replace(&mut was_declined, true) {
                return Err(McpError::Failed("the tool requires input that the user did not give".into()));
            }
            if round > 0 || request.input_responses.is_empty() {
                os::sleep(ROUND_DELAY.min(deadline.get_remaining_time()))?;
            }
        }
        Err(McpError::Failed(format!("the tool did not complete within {MAX_ROUNDS} round trips")))
    }

    /// Reads the resource `uri`, and returns its contents as embedded resources.
    pub fn read_resource(&mut self, uri: &str) -> Result<ToolResult, McpError> {
        let deadline = &mut RequestDeadline::from_timeout(self.timeout);
        let response =
            self.channel.send_cancellable_request(&McpRequest::ReadResource { uri }, deadline, &NullObserver)?;
        let resources = schema::as_slice(&response["contents"])
            .iter()
            .filter_map(|item| serde::Deserialize::deserialize(item).ok());
        let content = resources.map(|resource| McpContentBlock::Resource { resource }).collect();
        Ok(ToolResult { content, ..ToolResult::default() })
    }

    /// Returns the input schema of the tool `name`, or null if the server does not list it.
    fn get_tool_schema(&mut self, name: &str) -> Result<Value, McpError> {
        let find = |tools: &[RemoteTool]| {
            tools.iter().find(|tool| tool.name == name).map(|tool| Value::from(tool.input_schema.clone()))
        };
        match self.tools.as_deref().and_then(find) {
            Some(schema) => Ok(schema),
            None => Ok(find(self.list_tools()?).unwrap_or_default()),
        }
    }
}
