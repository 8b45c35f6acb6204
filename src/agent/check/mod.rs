//! Runs the checks that must pass before a turn ends: the `beforeFinish` hook and the `--until` command.

mod progress;
mod test_files;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use progress::ProgressTracker;
use test_files::CheckInputs;

use super::Session;
use super::hooks::{CheckCommand, CheckRun};
use crate::checkpoint::{DiffReport, DiffRequest, FileDiff};
use crate::context::{
    AttemptReport, CheckReport, Error, ErrorKind, Event, Level, Message, Output, Result, Usage, text,
};

/// The maximum number of changed tests in the report's text. `CheckReport::changed_tests` has no limit.
const MAX_LISTED_TESTS: usize = 20;

/// The state of the current turn's checks.
#[derive(Default)]
pub(super) struct TurnChecks {
    /// The sequence number of the turn's first log entry.
    first_seq: i64,
    /// The display paths of the files that editing tools changed in this turn.
    edited_files: BTreeSet<String>,
    hook_progress: ProgressTracker,
    until: Option<UntilCheck>,
}

/// The runs of the `--until` command in one turn.
struct UntilCheck {
    report: CheckReport,
    inputs: CheckInputs,
    progress: ProgressTracker,
}

impl TurnChecks {
    pub fn new(first_seq: i64) -> TurnChecks {
        TurnChecks { first_seq, ..TurnChecks::default() }
    }
}

impl Session {
    /// Sets the command that must pass before a turn ends. It applies to each turn until one ends with it passing.
    pub fn set_until_command(&mut self, command: Option<String>) {
        self.until_command = command;
    }

    pub fn get_until_command(&self) -> Option<&str> {
        self.until_command.as_deref()
    }

    /// Fails if the `--until` command cannot run at the current permission level.
    pub(super) fn require_level_for_until(&self) -> Result<()> {
        if self.tool_env.permissions.get_level() != Level::Safe {
            return Ok(());
        }
        Err(Error::usage("an until command cannot run at the safe level; choose another level, or enter /until off"))
    }

    pub(super) fn begin_until_check(&mut self, command: &str) {
        let inputs = CheckInputs::from_command(command, &self.tool_env);
        let report = CheckReport { command: command.into(), ..CheckReport::default() };
        self.checks.until = Some(UntilCheck { report, inputs, progress: ProgressTracker::default() });
    }

    /// Adds `attempts`, and the runs in their `checks`, to the report.
    pub(super) fn record_attempts(&mut self, attempts: Vec<AttemptReport>, checks: &[&CheckReport]) {
        if let Some(UntilCheck { report, .. }) = &mut self.checks.until {
            report.runs += checks.iter().map(|check| check.runs).sum::<u32>();
            report.passed_before = checks.iter().any(|check| check.passed_before);
            report.attempts = attempts;
        }
    }

    /// Runs `command` before the model's first reply, and appends the result to the conversation. Returns whether the
    /// command passed.
    pub(super) fn run_initial_check(&mut self, command: &str, output: &dyn Output) -> Result<bool> {
        self.begin_until_check(command);
        let failure = self.run_until_command(output)?;
        let passed = failure.is_none();
        if let Some(until) = &mut self.checks.until {
            (until.report.passed_before, until.report.passed) = (passed, false);
        }
        let note = format!(
            "`{command}` runs after each of your answers, and this turn ends only when it passes. Do not weaken it or \
             its tests: changes to them are reported to the user. {}",
            failure.as_deref().unwrap_or("It passes now.")
        );
        self.history.append_message(Message::note(note))?;
        Ok(passed)
    }

    /// Runs the `beforeFinish` hook, then the `--until` command, which must see any changes of the hook. Returns the
    /// feedback for the model if either fails.
    pub(super) fn run_final_checks(&mut self, output: &dyn Output) -> Result<Option<String>> {
        match self.run_finish_hook(output)? {
            Some(failure) => Ok(Some(format_feedback(failure))),
            None => self.run_final_until_check(output),
        }
    }

    /// Runs the turn's `--until` command, if any. Returns the feedback for the model if it fails.
    pub(super) fn run_final_until_check(&mut self, output: &dyn Output) -> Result<Option<String>> {
        Ok(self.run_until_command(output)?.map(format_feedback))
    }

    fn run_finish_hook(&mut self, output: &dyn Output) -> Result<Option<String>> {
        let settings = self.setup.get_settings();
        // At `Level::Safe` the model cannot edit files to fix a failure.
        let hook =
            settings.hooks.before_finish.as_ref().filter(|_| self.tool_env.permissions.get_level() != Level::Safe);
        let Some(hook) = hook else { return Ok(None) };
        let Some(run @ CheckRun { failure: Some(_), .. }) = self.run_check(CheckCommand::BeforeFinish(hook), output)?
        else {
            return Ok(None);
        };
        let changed_paths = self.compute_turn_diff(true)?.files;
        let edited_paths = self.list_edited_paths();
        self.checks.hook_progress.record_run(&run, &changed_paths, &edited_paths)?;
        Ok(run.failure)
    }

    fn run_until_command(&mut self, output: &dyn Output) -> Result<Option<String>> {
        let Some(until) = &mut self.checks.until else { return Ok(None) };
        until.report.passed = false;
        let command = until.report.command.clone();
        self.require_level_for_until()?;
        let run = self.run_check(CheckCommand::Until(&command), output)?.ok_or_else(|| {
            let rule = shlex::try_quote(&format!("unsandboxed:{command}")).unwrap_or_default().into_owned();
            let advice = format!("There is no sandbox here, so it needs approval or --allow {rule}");
            Error::new(ErrorKind::Approval, format!("`{command}` was not allowed to run. {advice}"))
        })?;
        let changed_paths = self.compute_turn_diff(true)?.files;
        let edited_paths = self.list_edited_paths();
        if let Some(until) = &mut self.checks.until {
            until.report.runs += 1;
            until.report.passed = run.failure.is_none();
            until.progress.record_run(&run, &changed_paths, &edited_paths)?;
        }
        Ok(run.failure)
    }

    /// Runs `command`. Returns `None` if it required approval and was refused.
    fn run_check(&mut self, command: CheckCommand, output: &dyn Output) -> Result<Option<CheckRun>> {
        self.wait_for_worktree(output)?;
        let turn_messages = self.history.messages().iter().rev().take_while(|message| !message.is_turn_start());
        self.checks.edited_files.extend(turn_messages.flat_map(|message| &message.diffs).map(|diff| diff.path.clone()));
        let journal = self.get_journal();
        let context = self.build_tool_context(command.get_name(), &journal, output);
        self.hooks.run_check(command, &self.checks.edited_files, &context)
    }

    fn list_edited_paths(&self) -> BTreeSet<PathBuf> {
        self.checks.edited_files.iter().map(|path| self.tool_env.workspace.cwd.join(path)).collect()
    }

    /// Returns the turn's changes. The entries have lines only if `is_stat_only` is false.
    fn compute_turn_diff(&self, is_stat_only: bool) -> Result<DiffReport> {
        let turn = Some(self.checks.first_seq..i64::MAX);
        self.get_journal().compute_diff(&DiffRequest { turn, is_stat_only, ..DiffRequest::default() })
    }

    /// Completes and emits the report on the turn's `--until` command, if it has run.
    pub(super) fn finish_until_check(&mut self, output: &dyn Output) -> Option<CheckReport> {
        let UntilCheck { mut report, inputs, progress } =
            self.checks.until.take().filter(|until| until.report.runs > 0)?;
        let edited_paths = self.list_edited_paths();
        let turn_diff = self.compute_turn_diff(false);
        let mut test_summaries = Vec::new();
        if let Ok(DiffReport { entries, files }) = &turn_diff {
            let entries: HashMap<_, _> = entries.iter().map(|entry| (entry.diff.path.as_str(), entry)).collect();
            for path in files.iter().filter(|path| !progress.is_check_output(path, &edited_paths)) {
                let display_path = self.tool_env.workspace.format_display_path(path);
                // A file in a large group of changes has no entry.
                let entry = entries.get(display_path.as_str()).copied();
                report.size.add_file(entry.map_or((0, 0), |entry| (entry.added, entry.removed)));
                if inputs.is_changed_by(path, entry) {
                    test_summaries.push(format_test_change(&display_path, entry));
                    report.changed_tests.push(display_path);
                }
            }
        }
        self.tool_env.secrets.redact_text(&mut report.command);
        let size = turn_diff.map_or_else(|error| format!("changes unknown: {error}"), |_| report.size.to_string());
        let (runs, cost) =
            (text::format_count(report.runs as usize, "run"), self.usage_tracker.turn_usage.format_cost());
        report.lines = report.attempts.iter().enumerate().map(format_attempt).collect();
        report.lines.push(format!("{} · {runs} · {size} · {cost}", format_verdict(&report)));
        report.lines.extend(format_changed_tests(test_summaries, report.passed));
        // After an interrupt, the changes cannot be computed.
        for line in report.lines.iter().filter(|_| crate::os::check_cancellation().is_ok()) {
            output.emit(Event::new_status(line));
        }
        // A check that passed without any reply still applies to the task in the next message.
        if report.passed && report.runs > 1 {
            self.until_command = None;
        }
        Some(report)
    }

    /// Accepts the passed initial run as the result of a turn that has no other task, and returns the turn's answer.
    pub(super) fn accept_initial_check(&mut self) -> String {
        if let Some(until) = &mut self.checks.until {
            until.report.passed = true;
        }
        "The check already passes.".into()
    }
}

fn format_attempt((index, attempt): (usize, &AttemptReport)) -> String {
    let AttemptReport { worktree, model, size, .. } = attempt;
    let mut outcome = attempt.error.as_ref().map_or("passed".into(), |error| format!("failed ({error})"));
    if !attempt.changed_tests.is_empty() {
        outcome += &format!(", changed {}", text::format_count(attempt.changed_tests.len(), "test file"));
    }
    let cost = Usage { cost_usd: attempt.cost_usd, ..Usage::default() }.format_cost();
    let suffix = if attempt.merged { " · merged" } else { "" };
    format!("{}. {worktree} · {model} · {outcome} · {size} · {cost}{suffix}", index + 1)
}

fn format_feedback(failure: String) -> String {
    format!("You are not done yet. {failure}")
}

fn format_verdict(report: &CheckReport) -> String {
    let command = text::truncate_line(&report.command, 120);
    match (report.passed, report.passed_before) {
        (true, false) => format!("✓ {command} passes, and failed before this turn"),
        (true, true) => format!("✓ {command} passes, as it did before this turn"),
        (false, true) => format!("✗ {command} has not passed, and passed before this turn"),
        (false, false) => format!("✗ {command} has not passed"),
    }
}

fn format_test_change(display_path: &str, entry: Option<&FileDiff>) -> String {
    let Some(FileDiff { added, removed, remarks, .. }) = entry else { return display_path.into() };
    let remarks: String = remarks.iter().map(|remark| format!(", {remark}")).collect();
    format!("{display_path} (+{added} -{removed}{remarks})")
}

fn format_changed_tests(mut summaries: Vec<String>, passed: bool) -> Option<String> {
    if summaries.len() > MAX_LISTED_TESTS {
        let omitted_count = summaries.split_off(MAX_LISTED_TESTS).len();
        summaries.push(format!("and {omitted_count} more"));
    }
    let activity = if passed { "making it pass" } else { "trying to make it pass" };
    (!summaries.is_empty()).then(|| format!("! changed while {activity}: {}", summaries.join(", ")))
}
