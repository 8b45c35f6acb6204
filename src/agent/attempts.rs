//! `--attempts`: runs one turn several times concurrently, each in a worktree, and merges the best one that passes.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use serde_json::json;

use super::handler::SubprocessHandler;
use super::history::History;
use super::subagent::ProgressOutput;
use super::tool_registry::ToolAccess;
use super::{Options, Session, Setup, TurnInput, parallel, turn_lifecycle};
use crate::NAME;
use crate::config::relocate_paths;
use crate::config::settings::Effort;
use crate::context::{
    ApprovalRequest, ApprovalResponse, AttemptReport, CallStatus, ChangeSize, CheckReport, Error, ErrorKind, Event,
    Message, Output, Result, Role, ToolKind, TurnResult, Usage, text,
};
use crate::model::Model;
use crate::os::{self, CancellationToken, Mutex};
use crate::store::{SessionLog, SessionOrigin};
use crate::tool::ToolEnv;
use crate::worktree::{ConflictMarkers, WorktreeLease};

/// The concurrent attempts at each turn that has an `--until` command.
#[derive(Clone, Debug)]
pub struct Attempts {
    pub count: NonZeroUsize,
    /// The models, which the attempts use in rotation. If empty, every attempt uses the session's model.
    pub models: Vec<String>,
}

/// What all attempts of a turn share.
struct AttemptContext<'a> {
    setup: &'a Setup,
    tool_env: &'a ToolEnv,
    model: Option<&'a Model>,
    effort: Option<Effort>,
    input: &'a TurnInput,
    command: &'a str,
    /// The user's response for each host, by `ApprovalRequest::reason`.
    host_responses: Mutex<HashMap<String, ApprovalResponse>>,
}

/// An attempt that has ended.
struct FinishedAttempt {
    lease: WorktreeLease,
    model: String,
    usage: Usage,
    result: Result<TurnResult>,
}

impl FinishedAttempt {
    fn get_check_report(&self) -> Option<&CheckReport> {
        self.result.as_ref().map_or_else(|error| error.check.as_deref(), |result| result.check.as_deref())
    }

    fn build_report(&self) -> AttemptReport {
        let work = self.lease.worktree.find_unmerged_work();
        AttemptReport {
            worktree: self.lease.worktree.name.clone(),
            model: self.model.clone(),
            passed: self.result.is_ok(),
            error: self.result.as_ref().err().map(|error| text::truncate_line(&error.message, 120)),
            changed_tests: self.get_check_report().map(|check| check.changed_tests.clone()).unwrap_or_default(),
            size: work.map(|work| work.measure_size()).unwrap_or_default(),
            cost_usd: self.usage.cost_usd,
            merged: false,
        }
    }
}

impl Session {
    /// Runs the turn for `input` as `attempts`, merges the best one, and runs `command` on the result. Returns the
    /// answer, or `None` after appending feedback, if `command` fails in this workspace.
    pub(super) fn run_attempts(
        &mut self,
        attempts: &Attempts,
        input: &TurnInput,
        prompt: &str,
        command: &str,
        output: &dyn Output,
    ) -> Result<Option<String>> {
        self.wait_for_worktree(output)?;
        let name_prefix = format!("attempt-{}", os::generate_random_hex(2));
        let mut starts = Vec::new();
        for index in 0..attempts.count.get() {
            let name = format!("{name_prefix}-{}", index + 1);
            let lease = WorktreeLease::open_or_create(Some(&name), &self.setup.workspace, &self.setup.directories)?;
            let model_name = attempts.models.iter().cycle().nth(index).map(String::as_str);
            let mut log = self.history.log.fork_session()?;
            log.info.origin = SessionOrigin::Script;
            let session = self.create_attempt_context(input, command).open_session(&lease, log, model_name)?;
            starts.push((index + 1, lease, session));
        }
        self.history.append_message(Message::user(prompt))?;
        self.get_journal().begin_turn();
        self.begin_until_check(command);
        let context = self.create_attempt_context(input, command);
        let finished = parallel::run_concurrently(starts, usize::MAX, output, |(number, lease, session), output| {
            context.run_attempt(number, lease, session, output)
        })?;
        let finished: Vec<_> = finished.into_iter().flatten().collect();
        // An attempt that passed before the time limit is still merged.
        let timed_out = CancellationToken::get_current_token().clear_expired_deadline();
        for attempt in &finished {
            self.usage_tracker.add_session_usage(attempt.usage, &mut self.history.log.info);
        }
        let answer = self.merge_best_attempt(finished, output).map_err(|error| match error.kind {
            ErrorKind::TurnLimit if timed_out => Error::new(ErrorKind::TimeLimit, error.message),
            _ => error,
        })?;
        self.history.append_message(Message::new(Role::Assistant, &answer))?;
        let Some(feedback) = self.run_final_until_check(output)? else { return Ok(Some(answer)) };
        if timed_out {
            return Err(turn_lifecycle::build_time_limit_error(self.setup.options.max_time.unwrap_or_default()));
        }
        let context = "Your changes were made in a copy of this workspace and merged, except for ignored files.";
        self.history.append_message(Message::note(format!("{context} {feedback}")))?;
        Ok(None)
    }

    fn create_attempt_context<'a>(&'a self, input: &'a TurnInput, command: &'a str) -> AttemptContext<'a> {
        let (model, effort) = (self.model.get_current_model().ok(), self.model.effort());
        let host_responses = Mutex::default();
        AttemptContext { setup: &self.setup, tool_env: &self.tool_env, model, effort, input, command, host_responses }
    }

    /// Merges the best attempt that passed and does not conflict, and removes the others. Returns its answer.
    fn merge_best_attempt(&mut self, mut finished: Vec<FinishedAttempt>, output: &dyn Output) -> Result<String> {
        let mut reports: Vec<_> = finished.iter().map(FinishedAttempt::build_report).collect();
        let mut ranking: Vec<_> = (0..reports.len()).filter(|index| reports[*index].passed).collect();
        ranking.sort_by_key(|index| {
            let ChangeSize { changed_files, added_lines, removed_lines } = reports[*index].size;
            (!reports[*index].changed_tests.is_empty(), added_lines + removed_lines, changed_files)
        });
        let mut merge_result = Err(build_no_pass_error(&finished));
        for index in ranking {
            let worktree = &finished[index].lease.worktree;
            merge_result = worktree.plan_merge(&ConflictMarkers::default()).and_then(|plan| {
                let name = &worktree.name;
                plan.require_no_conflicts(&format!(
                    "`{NAME} worktree merge {name} --resolve` has the model resolve that."
                ))?;
                plan.describe_ignored_files().into_iter().for_each(|note| output.emit(Event::new_status(note)));
                plan.apply_merge(&self.get_journal()).map(|()| index)
            });
            if merge_result.is_ok() {
                reports[index].merged = true;
                break;
            }
        }
        let checks: Vec<_> = finished.iter().filter_map(FinishedAttempt::get_check_report).collect();
        self.record_attempts(reports, &checks);
        if merge_result.is_err() {
            os::check_cancellation()?;
        }
        let best = finished.remove(merge_result?);
        for attempt in finished {
            attempt.lease.discard_worktree();
        }
        let TurnResult { content: answer, refused, .. } = best.result?;
        for refusal in refused {
            self.tool_env.permissions.record_refusal(refusal);
        }
        let answer = relocate_paths(answer.as_bytes(), &best.lease.worktree.root, &self.setup.workspace.root);
        Ok(String::from_utf8_lossy(&answer).into())
    }
}

/// Builds the error for a turn in which no attempt passed. It has the attempts' kind of error, if they share one.
fn build_no_pass_error(finished: &[FinishedAttempt]) -> Error {
    let mut kinds: Vec<_> = finished.iter().filter_map(|attempt| Some(attempt.result.as_ref().err()?.kind)).collect();
    kinds.dedup();
    let kind = match kinds[..] {
        [kind] if kind != ErrorKind::Interrupted => kind,
        _ => ErrorKind::TurnLimit,
    };
    let first_error = finished.iter().find_map(|attempt| attempt.result.as_ref().err());
    let detail =
        first_error.filter(|error| error.kind != ErrorKind::Interrupted).map(|error| format!("\nAttempt 1: {error}"));
    let advice = format!("`{NAME} worktree list` shows those that changed files");
    Error::new(
        kind,
        format!("no attempt passed, so the workspace is unchanged. {advice}.{}", detail.unwrap_or_default()),
    )
}

impl AttemptContext<'_> {
    /// Opens the session of one attempt, which continues the conversation in `log`.
    fn open_session(&self, lease: &WorktreeLease, mut log: SessionLog, model_name: Option<&str>) -> Result<Session> {
        // The attempts share the parent turn's cancellation token, and with it the time limit.
        let options = Options {
            until: Some(self.command.into()),
            attempts: None,
            max_time: None,
            is_interactive: false,
            ..self.setup.options.clone()
        };
        let setup = self.setup.load_for_worktree(&lease.worktree, options)?;
        log.info.directory = setup.workspace.cwd.clone();
        let tool_env = setup.create_related_tool_env(self.tool_env)?;
        log.set_redactor(tool_env.secrets.clone());
        let mut session = Session::from_parts(tool_env, setup, History::new(log), ToolAccess::Full);
        session.hooks.mute_turn_notifications();
        if let Some(command) = session.setup.get_settings().handler.clone() {
            session.set_handler(Box::new(SubprocessHandler::new(command)));
        }
        if let Some(model) = self.model {
            session.model.inherit_parent_model(model, self.effort);
        }
        if model_name.is_some() {
            session.model.select_model(None, model_name)?;
        }
        Ok(session)
    }

    fn run_attempt(
        &self,
        number: usize,
        lease: WorktreeLease,
        mut session: Session,
        output: &dyn Output,
    ) -> Option<FinishedAttempt> {
        let (id, model) = (lease.worktree.name.clone(), session.get_status().model);
        let (name, summary) = (String::from("attempt"), format!("{number} on {model}"));
        output.emit(Event::ToolStart {
            id: id.clone(),
            name: name.clone(),
            kind: ToolKind::Agent,
            arguments: json!({}),
            summary,
        });
        let progress = ProgressOutput::new(output, &id, format!("attempt {number}"));
        let attempt_output = AttemptOutput { progress, number, host_responses: &self.host_responses };
        session.worktree = Some(lease);
        let result = session.turn(self.input.clone(), &attempt_output);
        let content = result.as_ref().map_or_else(|error| error.message.clone(), |result| result.content.clone());
        let status = CallStatus::from_is_error(result.is_err());
        output.emit(Event::ToolEnd { id, name, status, content, diffs: Vec::new(), changed_files: 0 });
        let usage = session.usage_tracker.turn_usage;
        Some(FinishedAttempt { lease: session.worktree.take()?, model, usage, result })
    }
}

/// The `Output` of one attempt. It labels notices, and asks about each host once for all attempts.
struct AttemptOutput<'a> {
    progress: ProgressOutput<'a>,
    number: usize,
    host_responses: &'a Mutex<HashMap<String, ApprovalResponse>>,
}

impl Output for AttemptOutput<'_> {
    fn emit(&self, event: Event) {
        self.progress.emit(match event {
            Event::Status { message } => Event::new_status(format!("attempt {}: {message}", self.number)),
            event => event,
        });
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        if !request.is_connection {
            return self.progress.request_approval(request);
        }
        // Hold the lock during the prompt, so that the other attempts wait for this response.
        let mut responses = self.host_responses.lock();
        match responses.get(&request.reason) {
            Some(response @ (ApprovalResponse::Deny(_) | ApprovalResponse::Unattended)) => response.clone(),
            Some(_) => ApprovalResponse::AllowOnce,
            None => responses.entry(request.reason.clone()).or_insert(self.progress.request_approval(request)).clone(),
        }
    }
}
