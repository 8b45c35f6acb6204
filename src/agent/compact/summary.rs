//! Requests the compaction summary from a model.
//!
//! The lowest-cost method appends the request to the conversation, which is in the provider's prompt cache. The
//! fallback sends the conversation as a quoted transcript, split into chunks that fit the context window.

use std::fmt::Write;

use super::{Compactor, ContextFit};
use crate::context::{Error, ErrorKind, Event, Message, Output, Result, Role, text};
use crate::model::Model;
use crate::os::file;
use crate::provider::{FinishReason, ModelClient, ModelReply, ModelRequest, RequestError, discover};
use crate::store::Redacted;

const SUMMARY_PROMPT: &str = "\
You write a handover note so that a coding agent can carry on a conversation that it will no longer see. Do not \
answer the conversation or continue it. Use these headings: Goal; Constraints (all that the user asked for or \
ruled out); Done (with decisions, and what failed); Next; Files touched. Keep names, paths, commands and errors exact. \
If there is an earlier note, carry over what still holds.";

/// The maximum size, in bytes, of each tool result and each call's arguments in a transcript.
const MAX_QUOTED_BYTES: usize = 2000;
const MIN_CHUNK_BYTES: usize = 500;

/// The requested focus and length of a summary.
#[derive(Clone, Copy)]
pub(super) struct SummarySpec<'a> {
    /// The user-specified topic to emphasize in the summary, if any.
    pub focus: Option<&'a str>,
    pub max_tokens: u64,
}

impl SummarySpec<'_> {
    fn format_summary_instruction(&self) -> String {
        let mut instruction = format!("Write the handover note, in at most {} words.", self.max_tokens / 2);
        if let Some(focus) = self.focus {
            instruction += &format!(" Focus on: {focus}");
        }
        instruction
    }

    /// Returns the summary in `reply`, or `None` if the summary is empty or incomplete.
    fn extract_summary(&self, reply: &ModelReply) -> Option<String> {
        let summary = reply.message.content.trim();
        let max_bytes = text::estimate_byte_count(self.max_tokens);
        let is_complete = match reply.finish_reason {
            // A reply with tool calls is a continuation of the task, not a summary.
            FinishReason::Done => !summary.is_empty() && reply.message.calls.is_empty(),
            // Accept a truncated reply if the summary length is at least `max_bytes`.
            FinishReason::OutputLimit => summary.len() >= max_bytes,
            FinishReason::Refused(_) => false,
        };
        if is_complete { Some(text::truncate_middle(summary, max_bytes).into()) } else { None }
    }
}

impl Compactor<'_> {
    /// Returns a summary of the messages before `split_index`.
    pub(super) fn summarize_messages(
        &mut self,
        split_index: usize,
        mut spec: SummarySpec,
        fit: ContextFit,
        output: &dyn Output,
    ) -> Result<String> {
        let Some(model) = self.select_summary_model()? else {
            // A handler session may have no model, so use the truncated transcript as the summary.
            let (previous_summary, transcript) = self.build_transcript(split_index);
            let text = format!("{previous_summary}\n{transcript}");
            return Ok(text::truncate_middle(text.trim(), text::estimate_byte_count(spec.max_tokens)).into());
        };
        let prompt = self.load_summary_prompt()?;
        spec.max_tokens = spec.max_tokens.min(model.get_context_window() / 8);
        if fit == ContextFit::AssumedToFit
            && let Some(summary) = self.request_summary_in_context(&model, &prompt, spec, output)?
        {
            return Ok(summary);
        }
        self.request_summary_from_transcript(split_index, &model, &prompt, spec, output)
    }

    fn select_summary_model(&mut self) -> Result<Option<Model>> {
        let model = match &self.setup.get_settings().session.compact_model {
            Some(name) => discover::describe_model(&self.model.resolve_model(None, Some(name))?, &self.setup.store)?,
            None if self.setup.get_settings().handler.is_some() && self.model.get_current_model().is_err() => {
                return Ok(None);
            }
            None => self.model.load_metadata()?.clone(),
        };
        self.usage_tracker.require_price(&model)?;
        Ok(Some(model))
    }

    /// Requests the summary by appending one message to the conversation. The prefix, tools and effort are unchanged to
    /// preserve the prompt cache. Returns `None` if an in-context request is not possible or produces no summary.
    fn request_summary_in_context(
        &mut self,
        model: &Model,
        prompt: &str,
        spec: SummarySpec,
        output: &dyn Output,
    ) -> Result<Option<String>> {
        let conversation = self.history.log.conversation();
        let Some(prefix) = conversation.prefix.clone().filter(|prefix| prefix.model == model.format_qualified_name())
        else {
            return Ok(None);
        };
        let instruction_message =
            Message::user(format!("Pause the task, and call no tool. {prompt}\n{}", spec.format_summary_instruction()));
        if self.get_context_budget().estimate_used_tokens()
            + instruction_message.estimate_tokens()
            + model.get_max_output_tokens()
            > model.get_context_window()
        {
            return Ok(None);
        }
        let messages =
            Redacted::new([&conversation.messages[..], &[instruction_message]].concat(), &*self.tool_env.secrets);
        let system = Redacted::new(prefix.system, &*self.tool_env.secrets);
        let session_id = self.history.log.info.id.clone();
        let request = ModelRequest {
            system: system.as_deref(),
            tools: &prefix.tools,
            effort: self.model.effort(),
            ..ModelRequest::new(model, messages.as_deref(), &session_id)
        };
        match self.send_request(&request, output) {
            Ok(reply) => Ok(spec.extract_summary(&reply)),
            Err(RequestError::Fatal(error)) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Requests the summary from a transcript, one chunk at a time. Each request revises the previous summary.
    fn request_summary_from_transcript(
        &mut self,
        split_index: usize,
        model: &Model,
        prompt: &str,
        spec: SummarySpec,
        output: &dyn Output,
    ) -> Result<String> {
        let (mut summary, transcript) = self.build_transcript(split_index);
        let reserved_tokens = model.get_max_output_tokens()
            + spec.max_tokens
            + text::estimate_token_count(prompt.len() + spec.focus.map_or(0, str::len))
            + 100;
        let mut chunk_bytes =
            (text::estimate_byte_count(model.get_context_window().saturating_sub(reserved_tokens)) / 4 * 3)
                .max(MIN_CHUNK_BYTES);
        let is_session_model = self
            .model
            .get_current_model()
            .is_ok_and(|session_model| session_model.format_qualified_name() == model.format_qualified_name());
        let effort = if is_session_model { self.model.effort() } else { None };
        let session_id = self.history.log.info.id.clone();
        let system = Redacted::new(prompt.to_owned(), &*self.tool_env.secrets);
        let mut rest = transcript.as_str();
        loop {
            let (chunk, remainder) = rest.split_at(rest.floor_char_boundary(chunk_bytes));
            let previous_summary = if summary.is_empty() {
                String::new()
            } else {
                format!("<earlier-note>\n{summary}\n</earlier-note>\n")
            };
            let instruction_message = Message::user(format!(
                "{previous_summary}<transcript>\n{chunk}\n</transcript>\n{}",
                spec.format_summary_instruction()
            ));
            let messages = Redacted::new(vec![instruction_message], &*self.tool_env.secrets);
            let can_shrink = chunk.len() > 2 * MIN_CHUNK_BYTES;
            match self.send_request(
                &ModelRequest {
                    system: system.as_deref(),
                    effort,
                    ..ModelRequest::new(model, messages.as_deref(), &session_id)
                },
                output,
            ) {
                Ok(reply) => {
                    let message = "the summary was empty or cut off, so the conversation is unchanged";
                    summary = spec.extract_summary(&reply).ok_or_else(|| Error::new(ErrorKind::Provider, message))?;
                    rest = remainder;
                }
                Err(RequestError::ContextOverflow { .. }) if can_shrink => chunk_bytes = chunk.len() / 2,
                Err(error)
                    if can_shrink && error.is_possible_overflow(model, text::estimate_token_count(chunk.len())) =>
                {
                    chunk_bytes = chunk.len() / 2;
                }
                Err(error) => return Err(error.into()),
            }
            if rest.is_empty() {
                return Ok(summary);
            }
        }
    }

    fn send_request(&mut self, request: &ModelRequest, output: &dyn Output) -> Result<ModelReply, RequestError> {
        self.usage_tracker.check_cost_limit()?;
        let client = ModelClient {
            settings: &self.setup.get_settings(),
            secrets: &self.tool_env.secrets,
            store: &self.setup.store,
            unattended: (!self.model.can_fall_back()).then_some(self.tool_env.get_unattended_flag()),
        };
        let mut reply = ModelReply::default();
        let outcome = client.request_completion(request, &RetryEventFilter(output), &mut reply);
        if reply.sum_usage().sum_total_tokens() > 0 {
            self.usage_tracker.record_usage(reply.sum_usage(), &mut self.history.log.info, output);
        }
        outcome?;
        Ok(reply)
    }

    /// Returns the previous summary, if any, and a transcript of the subsequent messages before `split_index`.
    fn build_transcript(&self, split_index: usize) -> (String, String) {
        let conversation = self.history.log.conversation();
        match &conversation.compaction {
            Some(compaction) => (compaction.summary.clone(), format_transcript(&conversation.messages[1..split_index])),
            None => (String::new(), format_transcript(&conversation.messages[..split_index])),
        }
    }

    fn load_summary_prompt(&self) -> Result<String> {
        let directories = &self.setup.directories;
        let Some(path) = &self.setup.get_settings().session.compact_prompt else { return Ok(SUMMARY_PROMPT.into()) };
        let path = directories.expand_path(path, &directories.settings);
        let build_error =
            |reason: &str| Error::usage(format!("session.compactPrompt names {}, which {reason}", path.display()));
        if !self.tool_env.permissions.can_read(&path) {
            return Err(build_error("may not be read"));
        }
        file::read_text(&path)?.ok_or_else(|| build_error("does not exist"))
    }
}

/// Formats `messages` as a plain-text transcript, so that the model generates a summary instead of continuing the
/// conversation.
fn format_transcript(messages: &[Message]) -> String {
    let mut text = String::new();
    for message in messages.iter().filter(|message| !message.pinned || message.role == Role::User) {
        let (speaker, max_bytes) = match message.role {
            Role::User => ("User", 10 * MAX_QUOTED_BYTES),
            Role::Assistant => ("Agent", 10 * MAX_QUOTED_BYTES),
            Role::Tool if message.is_error => ("Failed", MAX_QUOTED_BYTES),
            Role::Tool => ("Result", MAX_QUOTED_BYTES),
            Role::Note => ("Note", MAX_QUOTED_BYTES),
        };
        if !message.content.is_empty() {
            let _ = writeln!(text, "{speaker}: {}", text::truncate_middle(&message.to_model_text(), max_bytes));
        }
        for call in &message.calls {
            let _ = writeln!(text, "Call: {} {}", call.name, text::truncate_middle(&call.arguments, MAX_QUOTED_BYTES));
        }
    }
    text
}

/// An `Output` that forwards only `Event::Retry`, because the summary text is not part of the answer.
struct RetryEventFilter<'a>(&'a dyn Output);

impl Output for RetryEventFilter<'_> {
    fn emit(&self, event: Event) {
        if matches!(event, Event::Retry { .. }) {
            self.0.emit(event);
        }
    }
}
