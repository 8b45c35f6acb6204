//! Validates a request's message history by the rules that the real provider APIs enforce.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::server::{RecordedRequest, as_array_or_empty};

pub const ENCRYPTED_REASONING: &str = "sealed-by-the-test-server";

pub fn validate_request(request: &RecordedRequest) -> Result<(), String> {
    let has_model_in_path = request.body["anthropic_version"].is_string();
    check_condition(
        request.body["model"].is_string() != has_model_in_path,
        "the model must be in the body or the path",
    )?;
    check_condition(
        (request.body["stream"] == true) != (is_cache_warmup(request) || request.is_bedrock_stream()),
        "`stream` must be true, except in a cache warm-up",
    )?;
    check_condition(!request.get_history().is_empty(), "the history is empty")?;
    check_condition(
        request.get_history().last().unwrap()["role"] != "assistant",
        "the history ends with the assistant",
    )?;
    match request.protocol {
        "messages" => validate_messages_request(request),
        "responses" => validate_responses_request(request),
        _ => validate_chat_request(request),
    }
}

/// Returns whether `request` only refreshes the prompt cache.
pub fn is_cache_warmup(request: &RecordedRequest) -> bool {
    request.body["max_tokens"] == 0 || request.body["max_completion_tokens"] == 1
}

/// Returns whether user and assistant roles alternate, ignoring tool calls and results, as Mistral's template requires.
pub fn has_alternating_roles(request: &RecordedRequest) -> bool {
    let is_turn = |message: &&Value| {
        (message["role"] == "user" || message["role"] == "assistant") && message.get("tool_calls").is_none()
    };
    request
        .get_history()
        .iter()
        .filter(is_turn)
        .enumerate()
        .all(|(index, turn)| (turn["role"] == "user") == (index % 2 == 0))
}

fn check_condition(condition: bool, message: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(message.into()) }
}

/// Returns `value` without `cache_control` fields, whose positions may differ between requests.
pub fn strip_cache_markers(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(strip_cache_markers).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| *key != "cache_control")
            .map(|(k, v)| (k.clone(), strip_cache_markers(v)))
            .collect(),
        other => other.clone(),
    }
}

/// Returns the expected thinking-block signature for each message and for the reply: a hash of the preceding request
/// content.
pub fn compute_signatures(request: &RecordedRequest) -> Vec<String> {
    let mut hasher = DefaultHasher::new();
    (strip_cache_markers(&request.body["system"]).to_string(), strip_cache_markers(&request.body["tools"]).to_string())
        .hash(&mut hasher);
    let mut signatures = vec![hasher.finish().to_string()];
    for message in request.get_history() {
        as_array_or_empty(&message["content"])
            .iter()
            .filter(|block| block["type"] != "thinking")
            .for_each(|block| strip_cache_markers(block).to_string().hash(&mut hasher));
        signatures.push(hasher.finish().to_string());
    }
    signatures
}

fn is_valid_call_id(id: &Value) -> bool {
    id.as_str().is_some_and(|id| {
        (1..=64).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    })
}

fn validate_messages_request(request: &RecordedRequest) -> Result<(), String> {
    check_condition(
        request.body["max_tokens"].is_u64()
            && request.headers.contains_key("anthropic-version") != request.body["anthropic_version"].is_string(),
        "max_tokens or version missing",
    )?;
    let budget = request.body["thinking"]["budget_tokens"].as_u64();
    check_condition(
        budget.is_none_or(|budget| Some(budget) < request.body["max_tokens"].as_u64()),
        "budget_tokens >= max_tokens",
    )?;
    check_condition(request.get_history()[0]["role"] == "user", "the first message must be the user's")?;
    let blocks = || request.get_history().iter().flat_map(|message| as_array_or_empty(&message["content"]));
    let markers =
        blocks().chain(as_array_or_empty(&request.body["system"])).filter(|block| block.get("cache_control").is_some());
    check_condition(markers.count() <= 4, "more than 4 cache markers")?;
    let signatures =
        if blocks().any(|block| block["type"] == "thinking") { compute_signatures(request) } else { Vec::new() };
    let (mut pending_call_ids, mut used_call_ids) = (Vec::new(), HashSet::new());
    for (index, message) in request.get_history().iter().enumerate() {
        let blocks = as_array_or_empty(&message["content"]);
        if message["role"] == "system" {
            let has_beta = request.headers.get("anthropic-beta").is_some_and(|betas| betas.contains("output-config"));
            check_condition(has_beta && message["output_config"].is_object(), "unexpected role `system`")?;
            continue;
        }
        check_condition(!blocks.is_empty(), "a message is empty")?;
        let result_ids: Vec<_> = blocks
            .iter()
            .take_while(|block| block["type"] == "tool_result")
            .map(|block| &block["tool_use_id"])
            .collect();
        check_condition(
            result_ids == std::mem::take(&mut pending_call_ids),
            "tool_result ids do not match the preceding tool_use ids",
        )?;
        for block in &blocks[result_ids.len()..] {
            match block["type"].as_str().unwrap_or_default() {
                "text" => check_condition(!block["text"].as_str().unwrap().trim().is_empty(), "a text block is blank")?,
                // Models other than Claude return an empty signature.
                "thinking" if block["signature"] == "" && !request.body["model"].to_string().contains("claude") => {}
                "thinking" => check_condition(
                    block["signature"] == signatures[index].as_str(),
                    "Invalid `signature` in `thinking` block",
                )?,
                "tool_use" => {
                    check_condition(
                        is_valid_call_id(&block["id"]) && used_call_ids.insert(block["id"].as_str()),
                        "a call id is invalid or duplicated",
                    )?;
                    check_condition(block["input"].is_object(), "a call's input is not an object")?;
                    pending_call_ids.push(&block["id"]);
                }
                kind => check_condition(kind == "image" || kind == "document", "unexpected content block type")?,
            }
        }
    }
    Ok(())
}

fn validate_responses_request(request: &RecordedRequest) -> Result<(), String> {
    check_condition(request.body["store"] == false, "store must be false")?;
    let (items, mut pending_call_ids, mut used_call_ids) = (request.get_history(), Vec::new(), HashSet::new());
    for (index, item) in items.iter().enumerate() {
        match item["type"].as_str().unwrap_or_default() {
            "reasoning" => {
                check_condition(
                    item["encrypted_content"] == ENCRYPTED_REASONING,
                    "encrypted content could not be verified",
                )?;
                check_condition(
                    items.get(index + 1).is_some_and(|next| next["id"].is_string()),
                    "a reasoning item is not followed by an item with an id",
                )?;
            }
            kind @ ("function_call" | "custom_tool_call") => {
                check_condition(
                    is_valid_call_id(&item["call_id"]) && used_call_ids.insert(item["call_id"].as_str()),
                    "a call id is invalid or duplicated",
                )?;
                check_condition(
                    if kind == "function_call" {
                        item["arguments"].as_str().is_some_and(is_json_object)
                    } else {
                        item["input"].is_string()
                    },
                    "a call's arguments are not JSON",
                )?;
                pending_call_ids.push((&item["call_id"], format!("{kind}_output")));
            }
            kind @ ("function_call_output" | "custom_tool_call_output") => check_condition(
                !pending_call_ids.is_empty() && pending_call_ids.remove(0) == (&item["call_id"], kind.to_owned()),
                "an output has no call",
            )?,
            _ => check_condition(pending_call_ids.is_empty(), "a call has no output")?,
        }
    }
    check_condition(pending_call_ids.is_empty(), "a call has no output")
}

fn is_json_object(json: &str) -> bool {
    serde_json::from_str::<Value>(json).is_ok_and(|value| value.is_object())
}

fn validate_chat_request(request: &RecordedRequest) -> Result<(), String> {
    let is_ollama = request.protocol == "ollama";
    check_condition(
        !is_ollama || (request.body["truncate"] == false && request.body["options"]["num_ctx"].is_u64()),
        "`truncate` must be false and `num_ctx` must be set",
    )?;
    check_condition(
        request.body.get("tools").is_none_or(|tools| !as_array_or_empty(tools).is_empty()),
        "tools is empty",
    )?;
    let (mut pending_call_ids, mut used_call_ids) = (Vec::new(), HashSet::new());
    for message in request.get_history() {
        if message["role"] == "tool" {
            check_condition(
                !pending_call_ids.is_empty() && pending_call_ids.remove(0) == &message["tool_call_id"],
                "a result has no call",
            )?;
            continue;
        }
        check_condition(pending_call_ids.is_empty(), "a call has no result")?;
        check_condition(message["content"] != "" || message.get("tool_calls").is_some(), "a message is empty")?;
        for call in as_array_or_empty(&message["tool_calls"]) {
            let arguments = &call["function"]["arguments"];
            check_condition(
                if is_ollama { arguments.is_object() } else { arguments.as_str().is_some_and(is_json_object) },
                "a call's arguments are not a JSON object",
            )?;
            check_condition(
                call["id"].as_str().is_some_and(|id| (1..=40).contains(&id.len()) && used_call_ids.insert(id)),
                "a call id is invalid or duplicated",
            )?;
            pending_call_ids.push(&call["id"]);
        }
    }
    check_condition(pending_call_ids.is_empty(), "a call has no result")
}
