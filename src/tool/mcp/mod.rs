//! `mcp`: a single tool that proxies all MCP servers, so that their tool schemas are not included in the prompt.

mod content;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, Need, Outcome, Tool, ToolEnv, parse, spec, writer};
use crate::config::settings::McpServer;
use crate::context::{Error, Event, ModelQuestion, Result, ToolSpec, text};
use crate::mcp::CallObserver;

/// The `tool` value that reads a resource. A server's tool names cannot contain a colon.
const READ_RESOURCE: &str = "resources:read";

/// The `mcp` tool. Its description lists the enabled servers.
pub struct McpTool {
    description: String,
}

#[derive(Deserialize)]
struct Arguments<'a> {
    server: &'a str,
    /// The name of the tool to call. An empty name lists the tools.
    #[serde(default)]
    tool: &'a str,
    #[serde(default)]
    arguments: Value,
}

impl McpTool {
    pub fn new(configured: &BTreeMap<String, McpServer>) -> McpTool {
        let mut servers = String::new();
        for (name, server) in configured.iter().filter(|(_, server)| !server.disabled) {
            servers += &match text::truncate_line(&server.description, 200) {
                description if description.is_empty() => format!("\n- {name}"),
                description => format!("\n- {name}: {description}"),
            };
        }
        let usage =
            "Call a tool of an MCP server. First leave out `tool`, to get the server's tools and their schemas.";
        McpTool { description: format!("{usage} Servers:{servers}") }
    }
}

impl Arguments<'_> {
    /// Returns `arguments` as a JSON object. Also accepts a JSON-encoded string, which smaller models often send.
    fn parse_tool_arguments(&self) -> Result<Value> {
        let value = match &self.arguments {
            Value::Null => json!({}),
            Value::String(source) => serde_json::from_str(source).unwrap_or_default(),
            other => other.clone(),
        };
        if !value.is_object() {
            return Err(Error::failure("Wrong arguments: `arguments` must be a JSON object."));
        }
        Ok(value)
    }
}

impl Tool for McpTool {
    fn spec(&self) -> ToolSpec {
        let parameters = [("server", "string", ""), ("tool?", "string", ""), ("arguments?", "object", "")];
        spec("mcp", &self.description, &parameters)
    }

    fn is_available(&self, tool_env: &ToolEnv) -> bool {
        tool_env.mcp.iter_enabled_servers().next().is_some()
    }

    /// Only the user's settings mark a tool as read-only; the server's `readOnlyHint` is untrusted.
    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        let call @ Arguments { server, tool, .. } = &parse(arguments)?;
        writer::reject_redaction_placeholder(call.parse_tool_arguments()?.to_string().as_bytes(), b"")?;
        let read_only_tools = &context.tool_env.mcp.find_server(server)?.settings.read_only;
        let read_only = tool.is_empty() || read_only_tools.iter().any(|name| name == "*" || name == tool);
        Ok(vec![Need::Use { detail: format!("{server}/{tool}"), read_only }])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let call: Arguments = parse(arguments)?;
        let server = context.tool_env.mcp.find_server(call.server)?;
        let arguments = call.parse_tool_arguments()?;
        if call.tool.is_empty() {
            let query = arguments["find"].as_str().unwrap_or_default();
            let mut listing = server.with_connection(context.output, |connection| {
                let instructions = connection.instructions.clone();
                Ok(content::format_tool_list(
                    connection.list_tools()?,
                    &instructions,
                    query,
                    context.get_output_limit(),
                ))
            })?;
            if server.is_outside_project() {
                listing += "\n\nThis server does not run in the working directory, so give it absolute paths.";
            }
            return Ok(listing.into());
        }
        let observer = ToolCallObserver { server_name: call.server, context };
        let result = if call.tool == READ_RESOURCE {
            let uri = arguments["uri"].as_str().ok_or_else(|| Error::failure("Wrong arguments: `uri` is missing."))?;
            server.with_connection(context.output, |connection| connection.read_resource(uri))?
        } else {
            server
                .with_connection(context.output, |connection| connection.call_tool(call.tool, &arguments, &observer))?
        };
        Ok(content::to_outcome(&result, context.model, context.start_capture(context.get_output_limit())))
    }
}

/// Forwards a server's progress and questions to the output of one call.
struct ToolCallObserver<'a> {
    server_name: &'a str,
    context: &'a Context<'a>,
}

impl CallObserver for ToolCallObserver<'_> {
    fn report_progress(&self, mut line: String) {
        self.context.tool_env.secrets.redact_text(&mut line);
        self.context.output.emit(Event::ToolOutput { id: self.context.call_id.into(), content: line + "\n" });
    }

    fn ask_user(&self, question: &str, options: &[&str]) -> Option<String> {
        let mut question = format!("MCP server `{}` asks: {question}", self.server_name);
        self.context.tool_env.secrets.redact_text(&mut question);
        let options = options.iter().copied().map(String::from).collect();
        self.context.output.ask_question(&ModelQuestion { call_id: self.context.call_id.into(), question, options })
    }
}
