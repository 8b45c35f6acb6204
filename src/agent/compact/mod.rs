//! Keeps a conversation within its token limit. Compaction first removes the output of old tool calls, which requires
//! no model request. If too few tokens are freed, the older messages are replaced with a summary.

mod summary;

use std::collections::HashSet;

use super::budget::{ContextBudget, estimate_message_tokens};
use super::history::History;
use super::usage_tracker::UsageTracker;
use super::{SessionModel, Setup};
use crate::context::{ErrorKind, Event, Message, Output, Result, Role, text};
use crate::extension::library::parse_skill_name;
use crate::store::{Compaction, LogEntry};
use crate::tool::ToolEnv;

const MAX_SUMMARY_TOKENS: u64 = 4000;
const MAX_FILES_LISTED: usize = 40;

/// Borrows the session state that compaction reads and modifies.
pub(super) struct Compactor<'a> {
    pub setup: &'a Setup,
    pub tool_env: &'a ToolEnv,
    pub history: &'a mut History,
    pub model: &'a mut SessionModel,
    pub usage_tracker: &'a mut UsageTracker,
}

/// A computed compaction that has not been stored yet.
pub(super) struct CompactionPlan {
    compaction: Compaction,
    /// The number of leading messages that are summarized or have their tool output removed.
    split_index: usize,
    before_tokens: u64,
    after_tokens: u64,
}

/// Whether the uncompacted conversation still fits the model's context window.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ContextFit {
    AssumedToFit,
    Overflowed,
}

impl CompactionPlan {
    pub fn is_output_only(&self) -> bool {
        self.compaction.only_drops_output
    }

    /// Returns `messages` with this plan applied, without committing the plan.
    pub fn apply_to_messages(&self, messages: &[Message]) -> Vec<Message> {
        let (old, tail) = messages.split_at(self.split_index);
        let mut compacted = Vec::new();
        if self.is_output_only() {
            compacted.extend(
                old.iter().map(|message| Compaction::strip_tool_output(message).unwrap_or_else(|| message.clone())),
            );
        } else {
            compacted.push(self.compaction.build_summary_message());
        }
        compacted.extend_from_slice(tail);
        for message in &mut compacted {
            // A reasoning signature is computed over the preceding messages, so compaction invalidates the signature.
            message.replay = None;
        }
        compacted
    }
}

impl Compactor<'_> {
    fn get_context_budget(&self) -> ContextBudget<'_> {
        ContextBudget::new(
            self.setup.get_settings(),
            self.history.log.conversation(),
            self.model.get_current_model().ok(),
        )
    }

    /// Returns the message token count at which compaction is triggered.
    fn compute_message_budget(&self) -> u64 {
        let threshold =
            self.get_context_budget().compute_token_limit() as f64 * self.setup.get_settings().session.compact_at;
        (threshold as u64).saturating_sub(self.get_context_budget().estimate_prefix_tokens())
    }

    /// Compacts the conversation if token usage has reached `compactAt`. If compaction fails and the prompt is still
    /// within the token limit, emits a status event, sets `has_failed` and does not retry.
    pub fn compact_context_if_needed(&mut self, has_failed: &mut bool, output: &dyn Output) -> Result<()> {
        let tokens = self.get_context_budget().estimate_used_tokens();
        let limit = self.get_context_budget().compute_token_limit();
        let settings = &self.setup.get_settings().session;
        let fits = tokens <= limit;
        if !settings.auto_compact && !fits {
            return Err(self
                .get_context_budget()
                .build_overflow_error("the context budget is used up, and autoCompact is off"));
        }
        let is_due = settings.auto_compact && tokens as f64 >= limit as f64 * settings.compact_at;
        if !is_due || (*has_failed && fits) {
            return Ok(());
        }
        match self.plan_compaction(ContextFit::AssumedToFit, output) {
            Ok(plan) => self.commit_plan(plan, output),
            Err(error) if fits && !matches!(error.kind, ErrorKind::Interrupted | ErrorKind::CostLimit) => {
                *has_failed = true;
                output.emit(Event::new_status(format!("not compacted: {error}")));
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Replaces all but the most recent messages with a summary. Leaves the history unchanged if summarization fails or
    /// does not reduce the token count.
    pub fn compact(&mut self, focus: Option<&str>, output: &dyn Output) -> Result<()> {
        let plan = self.plan_summary(focus, ContextFit::AssumedToFit, output)?;
        self.commit_plan(plan, output)
    }

    /// Plans the removal of old tool output, or a summary if the removal would free too few tokens.
    pub fn plan_compaction(&mut self, fit: ContextFit, output: &dyn Output) -> Result<CompactionPlan> {
        match self.plan_output_removal() {
            Some(plan) => Ok(plan),
            None => self.plan_summary(None, fit, output),
        }
    }

    pub fn commit_plan(&mut self, plan: CompactionPlan, output: &dyn Output) -> Result<()> {
        let CompactionPlan { compaction, before_tokens, after_tokens, .. } = plan;
        self.history.append_marker(LogEntry::Compaction(compaction))?;
        output.emit(Event::Compacted { before_tokens, after_tokens });
        Ok(())
    }

    /// Plans the removal of old tool output. Returns `None` unless the removal frees half of the message token budget,
    /// because every compaction invalidates the prompt cache.
    fn plan_output_removal(&self) -> Option<CompactionPlan> {
        let token_budget = self.compute_message_budget();
        let split_index = self.find_split_index(token_budget);
        let conversation = self.history.log.conversation();
        // If no message were retained, the newest tool results would be removed before being sent to the model.
        let keep_from = *conversation.sequence_numbers.get(split_index)?;
        let (old, tail) = conversation.messages.split_at(split_index);
        let estimate_remaining = |message: &Message| match Compaction::strip_tool_output(message) {
            Some(shortened) => shortened.estimate_tokens(),
            None => message.estimate_tokens(),
        };
        let remaining_tokens = old.iter().map(estimate_remaining).sum::<u64>() + estimate_message_tokens(tail);
        if remaining_tokens > token_budget.min(estimate_message_tokens(&conversation.messages)) / 2 {
            return None;
        }
        Some(CompactionPlan {
            compaction: Compaction { keep_from, only_drops_output: true, ..Compaction::default() },
            split_index,
            before_tokens: self.get_context_budget().estimate_used_tokens(),
            after_tokens: self.get_context_budget().estimate_prefix_tokens() + remaining_tokens,
        })
    }

    pub fn plan_summary(
        &mut self,
        focus: Option<&str>,
        fit: ContextFit,
        output: &dyn Output,
    ) -> Result<CompactionPlan> {
        let before_tokens = self.get_context_budget().estimate_used_tokens();
        let prefix_tokens = self.get_context_budget().estimate_prefix_tokens();
        let token_budget = self.compute_message_budget();
        let split_index = self.find_split_index(token_budget);
        let mut compaction = self.build_retained_state(split_index);
        let original_tokens = estimate_message_tokens(self.history.messages());
        let tail_tokens = estimate_message_tokens(&self.history.messages()[split_index..]);
        let estimate_size =
            |compaction: &Compaction| compaction.build_summary_message().estimate_tokens() + tail_tokens;
        if estimate_size(&compaction) >= original_tokens
            || prefix_tokens + estimate_size(&compaction) > self.get_context_budget().compute_token_limit()
        {
            return Err(self.get_context_budget().build_overflow_error("compaction cannot free enough tokens"));
        }
        output.emit(Event::new_status("compacting the conversation"));
        let spec = summary::SummarySpec { focus, max_tokens: (token_budget / 4).clamp(100, MAX_SUMMARY_TOKENS) };
        compaction.summary = self.summarize_messages(split_index, spec, fit, output)?;
        if estimate_size(&compaction) >= original_tokens {
            return Err(self.get_context_budget().build_overflow_error("compaction did not reduce the token count"));
        }
        Ok(CompactionPlan {
            after_tokens: prefix_tokens + estimate_size(&compaction),
            compaction,
            split_index,
            before_tokens,
        })
    }

    /// Returns the index of the first retained message. That message is never a tool result, so a call is never
    /// separated from its result.
    fn find_split_index(&self, token_budget: u64) -> usize {
        let messages = self.history.messages();
        let tail_budget = self
            .setup
            .get_settings()
            .session
            .keep_recent_tokens
            .min(token_budget / 3)
            .min(estimate_message_tokens(messages) / 2);
        let newest_exchange_budget = self
            .get_context_budget()
            .compute_token_limit()
            .saturating_sub(self.get_context_budget().estimate_prefix_tokens())
            * 3
            / 5;
        let mut split_index = messages.len();
        let mut tokens = 0;
        let mut has_exchange = false;
        for (index, message) in messages.iter().enumerate().skip(1).rev() {
            tokens += message.estimate_tokens();
            // The newest tool results have not been sent to the model yet, so their token count may exceed
            // `tail_budget`.
            let max_tokens = if has_exchange { tail_budget } else { tail_budget.max(newest_exchange_budget) };
            if tokens > max_tokens {
                break;
            }
            if message.role != Role::Tool {
                split_index = index;
                has_exchange |= message.role != Role::Note;
            }
        }
        split_index
    }

    /// Builds the `Compaction` for the messages before `split_index`, with an empty `summary`.
    fn build_retained_state(&self, split_index: usize) -> Compaction {
        let conversation = self.history.log.conversation();
        let mut retained = conversation.compaction.clone().unwrap_or_default();
        let (old, tail) = conversation.messages.split_at(split_index);
        for message in old {
            if message.is_turn_start() {
                retained.request = message.to_model_text().into();
            } else if message.role == Role::User {
                retained.request += &format!("\n\n{}", message.to_model_text());
            }
            if message.pinned {
                retained.pinned.retain(|earlier| *earlier != message.content);
                retained.pinned.push(message.content.clone());
            }
            for diff in &message.diffs {
                retained.changed_files.retain(|path| *path != diff.path);
                retained.changed_files.push(diff.path.clone());
            }
        }
        limit_pinned_skills(&mut retained.pinned, self.compute_message_budget() / 2);
        if tail.iter().any(Message::is_turn_start) {
            retained.request.clear();
        }
        retained.changed_files.drain(..retained.changed_files.len().saturating_sub(MAX_FILES_LISTED));
        Compaction {
            summary: String::new(),
            keep_from: conversation.sequence_numbers.get(split_index).copied().unwrap_or(self.history.log.next_seq()),
            ..retained
        }
    }
}

/// Deduplicates the skills in `pinned`, retaining the newest copy of each, and replaces older skills that exceed
/// `max_tokens` with their names. Compaction preserves pinned skills, which could otherwise fill the context window
/// permanently.
fn limit_pinned_skills(pinned: &mut Vec<String>, max_tokens: u64) {
    let mut names = HashSet::new();
    let mut tokens = 0;
    let mut newest_first = Vec::new();
    for content in pinned.drain(..).rev() {
        let Some(name) = parse_skill_name(&content).map(String::from) else {
            newest_first.push(content);
            continue;
        };
        if !names.insert(name.clone()) {
            continue;
        }
        tokens += text::estimate_token_count(content.len());
        if tokens <= max_tokens || names.len() == 1 {
            newest_first.push(content);
        } else {
            newest_first
                .push(format!("<skill name=\"{name}\">\nOmitted to save context. Load it again if needed.\n</skill>"));
        }
    }
    pinned.extend(newest_first.into_iter().rev());
}
