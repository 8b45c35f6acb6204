//! Accumulates decoded stream content in a `ModelReply` and emits the content as events.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::codec::{StreamProgress, read_string};
use super::think_tags::{SplitText, ThinkTagParser};
use super::{ModelReply, WebSource};
use crate::context::{Event, Output};

/// The number of identical tool calls in one reply that indicates a loop. Two or three identical calls may be
/// intentional.
const LOOP_THRESHOLD: u32 = 8;
/// The growth of a tool call's arguments, in bytes, between two `Event::CallProgress` events.
const PROGRESS_INTERVAL_BYTES: usize = 256;
/// The length, in bytes, of the argument prefix that is searched for a file path.
const PATH_SCAN_BYTES: usize = 1024;

/// Builds one `ModelReply` from decoded stream content.
pub(super) struct ReplyWriter<'a> {
    pub reply: &'a mut ModelReply,
    /// A finish reason from the server that has no `FinishReason` variant.
    pub unknown_finish_reason: Option<String>,
    output: &'a dyn Output,
    think_tags: ThinkTagParser,
    has_text: bool,
    /// The last progress reported for the call that is streaming.
    last_progress: Option<CallProgressState>,
    /// The number of occurrences of each complete call, keyed by name and arguments.
    call_counts: HashMap<(String, String), u32>,
    is_looping: bool,
}

/// The state of a call in its latest `Event::CallProgress`.
struct CallProgressState {
    bytes: usize,
    file: Option<String>,
}

impl<'a> ReplyWriter<'a> {
    pub fn new(reply: &'a mut ModelReply, output: &'a dyn Output) -> ReplyWriter<'a> {
        ReplyWriter {
            reply,
            unknown_finish_reason: None,
            output,
            think_tags: ThinkTagParser::default(),
            has_text: false,
            last_progress: None,
            call_counts: HashMap::new(),
            is_looping: false,
        }
    }

    pub fn append_text(&mut self, content: String) -> StreamProgress {
        if content.is_empty() {
            return StreamProgress::KeepAlive;
        }
        self.has_text = true;
        if self.think_tags.is_in_answer() {
            self.append_answer(content);
        } else {
            let parts = self.think_tags.split_chunk(&content);
            self.append_split_text(parts);
        }
        StreamProgress::Content
    }

    pub fn append_thinking(&mut self, content: String) -> StreamProgress {
        if content.is_empty() {
            return StreamProgress::KeepAlive;
        }
        self.reply.message.thinking.push_str(&content);
        self.output.emit(Event::Thinking { content });
        StreamProgress::Content
    }

    fn append_answer(&mut self, content: String) {
        self.reply.message.content.push_str(&content);
        self.output.emit(Event::Text { content });
    }

    fn append_split_text(&mut self, SplitText { reasoning, answer }: SplitText) {
        self.append_thinking(reasoning);
        if !answer.is_empty() {
            self.append_answer(answer);
        }
    }

    /// Returns whether `append_text` has received any content.
    pub fn has_text(&self) -> bool {
        self.has_text
    }

    /// Emits the text that was buffered as a possible `<think>` tag.
    pub fn flush_text(&mut self) {
        let rest = self.think_tags.flush();
        self.append_split_text(rest);
    }

    /// Appends a blank line unless the content is empty or ends with a newline.
    pub fn start_paragraph(&mut self) {
        let content = &self.reply.message.content;
        if !content.is_empty() && !content.ends_with('\n') {
            self.append_text("\n\n".into());
        }
    }

    /// Records a web search result. `page` is an object with `url` and `title`.
    pub fn add_web_source(&mut self, page: &Value) {
        let url = read_string(&page["url"]);
        let sources = &mut self.reply.sources;
        if !url.is_empty() && sources.len() < 100 && !sources.iter().any(|source| source.url == url) {
            sources.push(WebSource { title: read_string(&page["title"]), url });
        }
    }

    /// Emits `Event::CallProgress` if the partial `arguments` have grown by `PROGRESS_INTERVAL_BYTES` or now contain a
    /// file path.
    pub fn report_call_progress(&mut self, name: &str, arguments: &str) {
        let bytes = arguments.len();
        let known_file = self.last_progress.as_ref().and_then(|last_progress| last_progress.file.as_deref());
        let is_in_scan_range =
            self.last_progress.as_ref().is_none_or(|last_progress| last_progress.bytes < PATH_SCAN_BYTES);
        let new_file = if known_file.is_none() && is_in_scan_range { extract_file_path(arguments) } else { None };
        let has_grown = self
            .last_progress
            .as_ref()
            .is_none_or(|last_progress| bytes >= last_progress.bytes + PROGRESS_INTERVAL_BYTES);
        if !name.is_empty() && (has_grown || new_file.is_some()) {
            let file = new_file.or(known_file.map(String::from));
            self.output.emit(Event::CallProgress { name: name.into(), file: file.clone(), bytes });
            self.last_progress = Some(CallProgressState { bytes, file });
        }
    }

    /// Marks the streaming tool call as finished, and increments its occurrence count for loop detection.
    pub fn finish_call(&mut self, name: &str, arguments: &str) {
        self.last_progress = None;
        if is_complete_json(arguments) {
            let count = self.call_counts.entry((name.into(), arguments.trim().into())).or_default();
            *count += 1;
            self.is_looping |= *count >= LOOP_THRESHOLD;
        }
    }

    /// Returns whether one tool call has occurred `LOOP_THRESHOLD` times. Small models may repeat a call until they
    /// reach the output token limit.
    pub fn is_looping(&self) -> bool {
        self.is_looping
    }

    /// Removes duplicate and incomplete calls from a reply that was aborted for looping.
    pub fn drop_repeated_calls(&mut self) {
        let mut seen = HashSet::new();
        let message = &mut self.reply.message;
        message.calls.retain(|call| {
            let key = (call.name.clone(), call.arguments.trim().to_owned());
            self.call_counts.contains_key(&key) && seen.insert(key)
        });
        // The replay data would still contain every duplicate.
        message.replay = None;
        self.output
            .emit(Event::new_status("the model kept repeating a call, so its reply was cut off; the call runs once"));
    }
}

/// Returns whether `arguments` is a complete JSON object.
pub(super) fn is_complete_json(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<serde::de::IgnoredAny>(arguments).is_ok()
}

/// Extracts the file path from the start of partial `arguments`: a `path` field, or the first header of a patch.
fn extract_file_path(arguments: &str) -> Option<String> {
    let start = &arguments[..arguments.floor_char_boundary(PATH_SCAN_BYTES)];
    if let Some((_, rest)) = start.split_once("\"path\"").or_else(|| start.split_once("\"file_path\"")) {
        let value = rest.trim_start().strip_prefix(':')?;
        return serde_json::Deserializer::from_str(value).into_iter().next()?.ok();
    }
    let patch = start.split_once("*** ")?.1;
    // The newline is escaped in JSON arguments, and literal in the input of a custom tool.
    let header = patch.split_once(" File: ")?.1;
    Some(header.split_once('\n').or_else(|| header.split_once("\\n"))?.0.into())
}
