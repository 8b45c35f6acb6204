//! Formats the plan or the result of an undo or redo as rows.

use crate::agent::TurnRecord;
use crate::checkpoint::{self, GitChange, Obstacle, RestoreOutcome, RewindReport};
use crate::config::Workspace;
use crate::context::text;
use crate::frontend::OutputRow;

/// The maximum number of rows for completed paths, and for paths with a remark.
const MAX_ROWS_PER_GROUP: usize = 40;

pub fn build_turn_rows<'a>(label: &'a str, turns: &'a [TurnRecord]) -> impl Iterator<Item = OutputRow> + 'a {
    turns.iter().map(move |turn| OutputRow::new(label, text::truncate_line(&turn.prompt, 70)))
}

pub fn build_report_rows(report: &RewindReport, workspace: &Workspace) -> Vec<OutputRow> {
    let (mut rows, mut annotated_rows) = (Vec::new(), Vec::new());
    for (index, restored) in report.paths.iter().enumerate() {
        let next = report.paths.get(index + 1);
        // Omit a directory whose files are listed individually.
        if restored.is_directory
            && next.is_some_and(|next| next.path.starts_with(&restored.path) && next.result == restored.result)
        {
            continue;
        }
        let slash = if restored.is_directory { "/" } else { "" };
        let path = format!("{}{slash}", workspace.format_display_path(&restored.path));
        let group = if restored.result == RestoreOutcome::Complete { &mut rows } else { &mut annotated_rows };
        group.push(build_row(path, restored.is_removal, &restored.result, report.needs_resolution));
    }
    let mut rows = truncate_rows(rows);
    rows.extend(truncate_rows(annotated_rows));
    match &report.git {
        Some((changes, outcome @ RestoreOutcome::Complete)) => {
            let build_git_row = |GitChange { name, previous_value, is_removal }: &GitChange| {
                let verb = if report.needs_resolution { "now" } else { "was" };
                let suffix = previous_value.as_ref().map(|value| format!(" ({verb} {value})")).unwrap_or_default();
                build_row(format!("{name}{suffix}"), *is_removal, outcome, report.needs_resolution)
            };
            rows.extend(truncate_rows(changes.iter().map(build_git_row).collect()));
        }
        Some((changes, outcome)) => {
            let names: Vec<_> = changes.iter().map(|change| change.name.as_str()).collect();
            let subject =
                if names.is_empty() { "git state".into() } else { text::truncate_line(&names.join(", "), 200) };
            rows.push(build_row(subject, false, outcome, report.needs_resolution));
        }
        None => {}
    }
    rows.extend(report.uncovered_effects.iter().map(|effect| OutputRow::new("cannot undo", effect)));
    rows.extend(report.lost_changes.iter().map(|changes| OutputRow::new("cannot undo", *changes)));
    rows
}

/// Replaces the rows after `MAX_ROWS_PER_GROUP` with one count per label.
fn truncate_rows(mut rows: Vec<OutputRow>) -> Vec<OutputRow> {
    let mut omitted_rows = rows.split_off(MAX_ROWS_PER_GROUP.min(rows.len()));
    omitted_rows.sort_by(|left, right| left.label.cmp(&right.label));
    for group in omitted_rows.chunk_by(|left, right| left.label == right.label) {
        rows.push(OutputRow::new(&group[0].label, format!("and {} more", group.len())));
    }
    rows
}

/// Describes the `outcome` of `subject`. The labels of a plan never claim that something has been done.
fn build_row(subject: String, is_removal: bool, outcome: &RestoreOutcome, is_plan: bool) -> OutputRow {
    let (planned_label, applied_label, remark) = match outcome {
        RestoreOutcome::Complete if is_removal => ("would remove", "removed", String::new()),
        RestoreOutcome::Complete => ("would restore", "restored", String::new()),
        RestoreOutcome::Merged => ("would merge", "merged", "other changes to it are preserved".into()),
        RestoreOutcome::Unchanged => ("unchanged", "unchanged", "it does not contain the change to revert".into()),
        RestoreOutcome::Partial => {
            ("conflict", "partly restored", "to the version that was saved between the turn's changes".into())
        }
        RestoreOutcome::Skipped(Obstacle::Conflict) => {
            ("conflict", "skipped", "another change overlaps the change to revert".into())
        }
        RestoreOutcome::Skipped(Obstacle::Uncertain(during)) => {
            ("uncertain", "skipped", format!("it changed {during}, and the author is unknown"))
        }
        RestoreOutcome::Skipped(Obstacle::Blocked(reason)) => ("blocked", "skipped", reason.clone()),
        RestoreOutcome::NotEmpty => ("not empty", "not empty", "it contains other files".into()),
        RestoreOutcome::Untracked(reason) => {
            ("cannot undo", "cannot undo", checkpoint::describe_untracked_reason(*reason).into())
        }
        RestoreOutcome::Failed(cause) => ("failed", "failed", cause.clone()),
    };
    let text = if remark.is_empty() { subject } else { format!("{subject}: {remark}") };
    OutputRow::new(if is_plan { planned_label } else { applied_label }, text)
}
