//! A provider that replays replies from a file, for the demo and for testing a configuration without a model.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::ModelRequest;
use super::codec::read_arguments;
use super::reply_writer::ReplyWriter;
use crate::config::settings_file;
use crate::context::{Error, ErrorKind, Message, Result, Role, ToolCall, text};
use crate::os::{self, Mutex, file};

/// The remaining replies of each script, keyed by path. Each script is read once per process.
static PENDING_REPLIES: Mutex<BTreeMap<String, VecDeque<ScriptedReply>>> = Mutex::new(BTreeMap::new());

/// One item of a script.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ScriptedReply {
    thinking: String,
    text: String,
    calls: Vec<ScriptedCall>,
    /// The delay before each word, in milliseconds.
    delay_ms: u16,
    #[serde(rename = "if")]
    condition: Option<ReplyCondition>,
    /// The reply text if `condition` is not satisfied. The script then skips to its next repeating reply, or to its
    /// end.
    #[serde(rename = "else")]
    otherwise: String,
    /// Whether this reply is also used for all later requests.
    repeats: bool,
}

/// A condition on the most recent tool result.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ReplyCondition {
    failed: Option<bool>,
    has: String,
}

impl ReplyCondition {
    fn is_satisfied(&self, messages: &[Message]) -> bool {
        let Some(result) = messages.iter().rfind(|message| message.role == Role::Tool) else { return false };
        self.failed.is_none_or(|failed| failed == result.is_error) && result.content.contains(&self.has)
    }
}

/// A tool call in a script.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptedCall {
    name: String,
    #[serde(default)]
    arguments: Value,
}

fn take_next_reply(script: &str, messages: &[Message]) -> Result<ScriptedReply> {
    let mut pending = PENDING_REPLIES.lock();
    if !pending.contains_key(script) {
        let path = Path::new(script);
        let source =
            file::read_text(path)?.ok_or_else(|| Error::usage(format!("the script {script} does not exist")))?;
        pending.insert(script.into(), settings_file::parse_jsonc(&source, path)?.unwrap_or_default());
    }
    let replies = pending.entry(script.into()).or_default();
    let reply = replies.pop_front().ok_or_else(|| {
        Error::new(ErrorKind::Provider, format!("the script {script} has no more replies; it is not a model"))
    })?;
    if reply.repeats {
        replies.push_front(reply.clone());
    }
    if reply.condition.as_ref().is_none_or(|condition| condition.is_satisfied(messages)) {
        return Ok(reply);
    }
    replies.retain(|pending_reply| pending_reply.repeats);
    Ok(ScriptedReply { text: reply.otherwise, delay_ms: reply.delay_ms, ..ScriptedReply::default() })
}

pub(super) fn stream_reply(request: &ModelRequest, writer: &mut ReplyWriter) -> Result<()> {
    let scripted = take_next_reply(&request.model.id, &request.messages)?;
    let delay = Duration::from_millis(scripted.delay_ms.into());
    for word in scripted.thinking.split_inclusive(' ') {
        os::sleep(delay)?;
        writer.append_thinking(word.into());
    }
    for word in scripted.text.split_inclusive(' ') {
        os::sleep(delay)?;
        writer.append_text(word.into());
    }
    writer.flush_text();
    let reply = &mut *writer.reply;
    for call in scripted.calls {
        let arguments = if call.arguments.is_null() { "{}".into() } else { read_arguments(&call.arguments) };
        reply.message.calls.push(ToolCall { id: String::new(), name: call.name, arguments });
    }
    let history: u64 = request.messages.iter().map(Message::estimate_tokens).sum();
    reply.usage.input_tokens = history + text::estimate_token_count(request.system.len());
    reply.usage.output_tokens = reply.message.estimate_tokens();
    Ok(())
}
