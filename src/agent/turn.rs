//! The turn loop: request a reply, run its tool calls, and repeat until a reply has no calls.

use super::loop_detector::LoopDetector;
use super::request::{CacheRefresher, request_reply};
use super::{Handler, Session, answer, calls, input};
use crate::context::{Error, ErrorKind, Event, Message, Output, Result, Role, ToolCall};
use crate::provider::{FinishReason, ModelReply};
use crate::store::SessionOrigin;

/// The maximum number of retries after a `--schema` mismatch.
const MAX_SCHEMA_RETRIES: u32 = 3;
/// The maximum number of consecutive retries for a tool call that was returned as text.
const MAX_UNPARSED_CALL_RETRIES: u32 = 2;

/// The built-in agent.
pub struct Agent;

impl Handler for Agent {
    fn turn(&mut self, session: &mut Session, output: &dyn Output) -> Result<String> {
        // A custom handler may delegate to `Agent`, in which case `prepare_model` has not been called yet.
        session.prepare_model()?;
        let max_rounds = session.setup.options.max_turns.unwrap_or(u32::MAX);
        let mut turn = TurnLoop { session, output, retries: RetryCounters::default(), remaining_rounds: max_rounds };
        while turn.remaining_rounds > 0 {
            turn.remaining_rounds -= 1;
            if let Some(answer) = turn.run_round()? {
                return Ok(answer);
            }
        }
        Err(build_turn_limit_error(max_rounds))
    }
}

pub(super) fn build_turn_limit_error(max_turns: u32) -> Error {
    Error::new(ErrorKind::TurnLimit, format!("stopped at the limit of --max-turns {max_turns}; continue with -c"))
}

/// The state of a running turn.
struct TurnLoop<'a> {
    session: &'a mut Session,
    output: &'a dyn Output,
    retries: RetryCounters,
    remaining_rounds: u32,
}

/// Counts the recoverable failures of a turn by kind. The turn ends when any count exceeds its retry limit.
#[derive(Default)]
struct RetryCounters {
    unusable_replies: u32,
    unparsed_calls: u32,
    schema_mismatches: u32,
    loop_detector: LoopDetector,
    compaction_failed: bool,
    task_reminder_sent: bool,
}

impl TurnLoop<'_> {
    /// Requests and processes one reply. Returns the final answer if the turn is complete.
    fn run_round(&mut self) -> Result<Option<String>> {
        let mut reply = request_reply(self.session, &mut self.retries.compaction_failed, self.output)?;
        let refresher =
            reply.cache_refresh.take().and_then(|refresh| CacheRefresher::start_refresh_thread(refresh, self.session));
        let answer = self.process_reply(reply);
        if let Some(refresher) = refresher {
            refresher.stop_refresh_thread(self.session, self.output);
        }
        answer
    }

    fn process_reply(&mut self, reply: ModelReply) -> Result<Option<String>> {
        if let Some(reply_error) = reply.to_error() {
            self.retry_unusable_reply(reply, reply_error)?;
            return Ok(None);
        }
        self.retries.unusable_replies = 0;
        let text = reply.message.content.clone();
        let calls = reply.message.calls.clone();
        self.session.history.append_message(reply.message)?;
        if calls.is_empty() {
            return self.check_final_answer(text);
        }
        self.retries.unparsed_calls = 0;
        self.run_calls(&calls)?;
        for queued_text in self.output.take_queued_messages() {
            self.retries.loop_detector = LoopDetector::default();
            input::append_queued_input(self.session, queued_text, self.output)?;
        }
        Ok(None)
    }

    fn run_calls(&mut self, calls: &[ToolCall]) -> Result<()> {
        let round = calls::run_tool_calls(self.session, calls, self.output)?;
        if round.waited_for_task {
            return Ok(());
        }
        let messages = self.session.messages();
        if let Some(warning) =
            self.retries.loop_detector.record_tool_round(calls, &messages[messages.len() - calls.len()..])?
        {
            self.append_note(warning)?;
        }
        Ok(())
    }

    /// Handles an empty or truncated `reply`: stores the text, discards the tool calls, and either requests a retry or
    /// returns `reply_error`.
    fn retry_unusable_reply(&mut self, reply: ModelReply, reply_error: Error) -> Result<()> {
        if !reply.message.content.trim().is_empty() {
            self.session.history.append_message(Message::new(Role::Assistant, reply.message.content))?;
        }
        self.retries.unusable_replies += 1;
        let count = self.retries.unusable_replies;
        match reply.finish_reason {
            FinishReason::OutputLimit if !reply.message.calls.is_empty() && count < 3 => self.append_note(
                "Your reply hit the output limit, so none of its calls ran. Do the work in smaller pieces.",
            ),
            FinishReason::Done if count < 2 => {
                self.append_note("Your reply was empty. Call a tool, or give your answer.")
            }
            _ => Err(reply_error),
        }
    }

    /// Returns the final answer, or `None` after appending feedback that requires another round.
    fn check_final_answer(&mut self, text: String) -> Result<Option<String>> {
        // Only the top-level session's answer is validated, not a sub-agent's report.
        let is_top_level = !self.session.is_sub_agent();
        let schema = if is_top_level { self.session.setup.options.schema.clone() } else { None };
        let json = schema.map(|schema| answer::extract_valid_json(&text, &schema));
        let tools = self.session.history.log.conversation().prefix.as_ref().map_or(&[][..], |prefix| &prefix.tools);
        let feedback = match &json {
            None | Some(Err(_)) if answer::has_unparsed_tool_call(&text, tools) => Some(self.reject_unparsed_call()?),
            Some(Err(reason)) => Some(self.reject_schema_mismatch(reason)?),
            _ if is_top_level && let Some(reminder) = self.build_task_reminder() => Some(reminder),
            _ if is_top_level => self.session.run_final_checks(self.output)?,
            _ => None,
        };
        if let Some(feedback) = feedback {
            self.append_note(feedback)?;
            return Ok(None);
        }
        Ok(Some(json.and_then(Result::ok).unwrap_or(text)))
    }

    fn reject_unparsed_call(&mut self) -> Result<String> {
        const CAUSE: &str = "the model printed a tool call as text, so nothing ran";
        self.retries.unparsed_calls += 1;
        if self.retries.unparsed_calls > MAX_UNPARSED_CALL_RETRIES {
            return Err(Error::new(ErrorKind::Provider, format!("{CAUSE}; it, or its server, lacks tool support")));
        }
        self.output.emit(Event::new_status(format!("{CAUSE}; asking for it again")));
        Ok("Your call came as text, so nothing ran. Send it again as a real tool call. If it was only an example, \
            put it in backticks and explain it after."
            .into())
    }

    fn reject_schema_mismatch(&mut self, reason: &str) -> Result<String> {
        self.retries.schema_mismatches += 1;
        if self.retries.schema_mismatches > MAX_SCHEMA_RETRIES {
            return Err(answer::build_schema_mismatch_error(reason));
        }
        self.output.emit(Event::new_status("the answer does not fit the schema; asking for it again"));
        Ok(format!("Your reply does not fit the schema: {reason}. Reply again, with only the JSON."))
    }

    /// Returns a one-time reminder that background tasks are running. Applies to scripts and jobs, where a task's exit
    /// does not start a new turn.
    fn build_task_reminder(&mut self) -> Option<String> {
        if self.session.setup.options.origin == SessionOrigin::Interactive
            || self.retries.task_reminder_sent
            || self.remaining_rounds == 0
        {
            return None;
        }
        let tasks = &self.session.tool_env.tasks;
        let running_tasks: String = tasks
            .list_tasks()
            .iter()
            .filter(|task| task.exit_status.is_none())
            .map(|task| format!("{task}\n"))
            .collect();
        if running_tasks.is_empty() && !tasks.take_wakeup() {
            return None;
        }
        self.retries.task_reminder_sent = true;
        Some(format!(
            "{running_tasks}This run ends with your answer, and kills any task that is still running. If the result of a task \
             matters, wait for it or read it now. Then give your whole answer again."
        ))
    }

    fn append_note(&mut self, note: impl Into<String>) -> Result<()> {
        self.session.history.append_message(Message::note(note))
    }
}
