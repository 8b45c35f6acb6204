//! Validates a reply that has no tool calls before it is accepted as the final answer.

use std::sync::Arc;

use serde_json::Value;

use crate::context::{Error, Schema, ToolSpec};

const MAX_REPORTED_VIOLATIONS: usize = 10;

/// Tool call markers from the chat templates of open-weight models. A server without the model's tool call parser
/// returns the markers as text.
const TOOL_CALL_MARKERS: [&str; 11] = [
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|tool_call",
    "<|python_tag|>",
    "<｜tool▁call",
    "<|channel|>commentary to=",
    "to=functions.",
    "<minimax:tool_call>",
];

/// Returns whether `text` contains a tool call that the server did not parse. Calls quoted in backticks are ignored.
pub(super) fn has_unparsed_tool_call(text: &str, tools: &[Arc<ToolSpec>]) -> bool {
    if tools.is_empty() {
        return false;
    }
    // A code fence, like inline code, is delimited by an odd number of backticks, so the odd-indexed segments are code.
    let mut prose = text.split('`').step_by(2);
    prose.any(|segment| TOOL_CALL_MARKERS.iter().any(|marker| segment.contains(marker)))
        || parse_trailing_json(text).is_some_and(|json| is_tool_call_json(&json, tools))
}

fn is_tool_call_json(json: &Value, tools: &[Arc<ToolSpec>]) -> bool {
    if let Some(calls) = json.as_array().or(json["tool_calls"].as_array()) {
        return calls.first().is_some_and(|call| is_tool_call_json(call, tools));
    }
    let call = json.get("function").filter(|inner| inner.is_object()).unwrap_or(json);
    let has_tool_name = ["name", "tool"].iter().any(|key| tools.iter().any(|tool| call[key] == tool.name));
    has_tool_name && ["arguments", "parameters", "input", "args"].iter().any(|key| call.get(key).is_some())
}

/// Parses the JSON object or array that ends `text`, on separate lines or in a code fence.
fn parse_trailing_json(text: &str) -> Option<Value> {
    const MAX_PARSE_ATTEMPTS: usize = 20;
    let text = text.trim_end().trim_end_matches('`').trim_end();
    if !text.ends_with(['}', ']']) {
        return None;
    }
    let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(offset, _)| offset + 1));
    let candidates = line_starts.map(|offset| &text[offset..]).filter(|rest| rest.starts_with(['{', '[']));
    candidates.take(MAX_PARSE_ATTEMPTS).find_map(|rest| serde_json::from_str(rest).ok())
}

/// Formats the instruction that is appended to the user message when `--schema` is set.
pub(super) fn format_schema_instruction(schema: &Schema) -> String {
    format!("Your final reply must be one JSON value that fits this schema, and nothing else:\n{}", schema.as_json())
}

/// Builds the error that ends a turn whose answer violates the schema.
pub(super) fn build_schema_mismatch_error(reason: &str) -> Error {
    Error::failure(format!("the answer does not fit the schema: {reason}"))
}

/// Returns the JSON in `answer` without any code fence, or a description of its `schema` violations.
pub(super) fn extract_valid_json(answer: &str, schema: &Schema) -> Result<String, String> {
    let answer = answer.trim();
    let fenced = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    let json = fenced.map_or(answer, |(_language, content)| content.trim());
    let value = serde_json::from_str(json).map_err(|error| format!("it is not JSON alone ({error})"))?;
    let mut violations = schema.validate_instance(&value);
    violations.truncate(MAX_REPORTED_VIOLATIONS);
    if violations.is_empty() { Ok(json.into()) } else { Err(violations.join("; ")) }
}
