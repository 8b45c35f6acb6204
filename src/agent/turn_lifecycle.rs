//! `Session::turn`: what precedes and follows the handler's work in every turn.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::SignedDuration;

use super::check::TurnChecks;
use super::handler_events::HandlerEventNormalizer;
use super::hooks::{HookRunner, NotifyEvent};
use super::question_notifier::QuestionNotifier;
use super::{Agent, Handler, Session, TurnInput, answer, input, turn};
use crate::context::{
    Error, ErrorKind, Event, Message, Output, Refusal, Result, TurnResult, Usage, check_missing_approvals,
};
use crate::os::CancellationToken;
use crate::store::LogEntry;

impl Session {
    /// Runs one turn. The last event emitted to `output` is `Final` or `Error`, matching the return value. After an
    /// interrupt, reset the thread's cancellation token before the next turn.
    pub fn turn(&mut self, input: impl Into<TurnInput>, output: &dyn Output) -> Result<TurnResult> {
        self.usage_tracker.turn_usage = Usage::default();
        let first_entry = self.history.log.next_seq();
        self.checks = TurnChecks::new(first_entry);
        self.tool_env.has_until_command.store(self.until_command.is_some(), Ordering::Relaxed);
        let notifier =
            QuestionNotifier { output, hooks: HookRunner::new(self.tool_env.clone(), &self.get_session_info().id) };
        let answer = self.generate_answer_within_time_limit(input.into(), &notifier);
        self.hooks.adopt_notify_threads(&notifier.hooks);
        self.model.restore_primary_model();
        let check = self.finish_until_check(output).map(Box::new);
        self.hooks.warn_if_trust_invalidated(&self.setup, &self.notices, output);
        let refusals = self.tool_env.permissions.take_refusals();
        let outcome = match answer {
            Ok(content) => Ok(TurnResult { content, usage: self.usage_tracker.turn_usage, refused: refusals, check }),
            Err(error) => Err(Error { check, ..self.annotate_error(error, &refusals) }),
        };
        match &outcome {
            Ok(turn_result) => {
                output.emit(Event::Final(turn_result.clone()));
                self.hooks.send_notification(NotifyEvent::Done, &turn_result.content);
            }
            Err(error) => {
                if self.history.log.next_seq() > first_entry && !self.history.has_pending_calls() {
                    // Ignore a write failure: the `LogEntry::Error` is used only for replay, and `error` may itself be
                    // a storage error.
                    let _ = self.history.log.append_entry(LogEntry::Error(error.clone()));
                }
                output.emit(Event::Error(error.clone()));
                if error.kind != ErrorKind::Interrupted {
                    self.hooks.send_notification(NotifyEvent::Error, &error.message);
                }
            }
        }
        if !self.is_sub_agent() {
            self.tool_env.shell.drain_pool();
        }
        // Ignore an index update failure: the answer is already stored, and the next search updates a stale index.
        let _ = self.get_store().update_index_if_due();
        let budget = self.setup.get_settings().session.checkpoint_budget_mib.saturating_mul(1 << 20);
        // Ignore an `enforce_size_limit` failure: the next turn retries the cleanup.
        let _ = self.tool_env.checkpoints.enforce_size_limit(budget);
        outcome
    }

    fn generate_answer_within_time_limit(&mut self, input: TurnInput, output: &dyn Output) -> Result<String> {
        let Some(max_time) = self.setup.options.max_time else { return self.generate_answer(input, output) };
        let cancel = CancellationToken::get_current_token();
        cancel.set_deadline(Instant::now().checked_add(max_time));
        let answer = self.generate_answer(input, output);
        let timed_out = cancel.clear_expired_deadline();
        cancel.set_deadline(None);
        answer.map_err(|error| if timed_out { build_time_limit_error(max_time) } else { error })
    }

    fn generate_answer(&mut self, input: TurnInput, output: &dyn Output) -> Result<String> {
        let until_command = self.until_command.clone().filter(|_| !input.is_task_notification);
        let mut prompt = input.text.clone();
        if let Some(command) = &until_command {
            self.require_level_for_until()?;
            if input.is_empty() {
                prompt = format!("Make `{command}` pass.");
            }
        }
        if self.handler.is_none() {
            self.prepare_model()?;
        }
        self.update_session_info();
        self.create_undo_manager().recover_interrupted_calls()?;
        if let (Some(command), Some(attempts)) = (&until_command, self.setup.options.attempts.clone()) {
            if let Some(answer) = self.run_attempts(&attempts, &input, &prompt, command, output)? {
                return Ok(answer);
            }
        } else {
            let has_task = !input.is_empty();
            input::append_turn_input(self, TurnInput { text: prompt, ..input }, output)?;
            self.get_journal().begin_turn();
            if let Some(command) = &until_command
                && self.run_initial_check(command, output)?
                && !has_task
            {
                return Ok(self.accept_initial_check());
            }
        }
        let Some(mut handler) = self.handler.take() else { return Agent.turn(self, output) };
        let answer = self.run_handler_until_check_passes(&mut *handler, output);
        self.handler = Some(handler);
        answer
    }

    fn run_handler_until_check_passes(&mut self, handler: &mut dyn Handler, output: &dyn Output) -> Result<String> {
        let max_turns = self.setup.options.max_turns.unwrap_or(u32::MAX);
        for _ in 0..max_turns {
            let answer = self.run_handler(handler, output)?;
            let Some(feedback) = self.run_final_until_check(output)? else { return Ok(answer) };
            self.history.append_message(Message::note(feedback))?;
            self.usage_tracker.check_cost_limit()?;
        }
        Err(turn::build_turn_limit_error(max_turns))
    }

    fn run_handler(&mut self, handler: &mut dyn Handler, output: &dyn Output) -> Result<String> {
        self.wait_for_worktree(output)?;
        let events = HandlerEventNormalizer::new(output, &self.tools);
        let answer = self
            .create_compactor()
            .compact_context_if_needed(&mut false, output)
            .and_then(|()| handler.turn(self, &events));
        events.finish_turn(answer.as_deref().ok());
        match &self.setup.options.schema {
            Some(schema) => answer::extract_valid_json(&answer?, schema)
                .map_err(|reason| answer::build_schema_mismatch_error(&reason)),
            None => answer,
        }
    }

    fn annotate_error(&self, mut error: Error, refusals: &[Refusal]) -> Error {
        // Models often retry denied calls until the turn or cost limit is reached, so report `refusals` as the probable
        // cause.
        if matches!(error.kind, ErrorKind::TurnLimit | ErrorKind::CostLimit | ErrorKind::TimeLimit)
            && let Err(approval_error) = check_missing_approvals(refusals)
        {
            error.message += &format!("\nOn the way, {approval_error}");
        }
        self.tool_env.secrets.redact_text(&mut error.message);
        error
    }
}

pub(super) fn build_time_limit_error(max_time: Duration) -> Error {
    let limit = SignedDuration::try_from(max_time).unwrap_or_default();
    Error::new(ErrorKind::TimeLimit, format!("The turn timed out after {limit:#}."))
}
