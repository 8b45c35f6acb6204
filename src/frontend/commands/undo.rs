//! The `/undo`, `/rewind` and `/redo` commands.

use super::undo_report::{build_report_rows, build_turn_rows};
use super::{CommandContext, build_completion_items, build_usage_error, parse_positive_number};
use crate::agent::{RewindResult, RewindScope, TurnRecord};
use crate::checkpoint::{DiffStat, Obstacle, Resolution, RestoreOutcome, RestoredPath, RewindReport};
use crate::config::Workspace;
use crate::context::{Error, Result, text};
use crate::frontend::{CommandOutput, FrontEndAction, OutputBlock, PickerItem, PickerList, SessionView};
use crate::shell::tasks::Actor;

const MAX_TURNS_LISTED: usize = 100;
const SCOPES: [(&str, RewindScope, &str); 3] = [
    ("both", RewindScope::Both, "The files and the conversation"),
    ("files", RewindScope::Files, "Only the files"),
    ("conversation", RewindScope::Conversation, "Only the conversation"),
];
const CANCEL: &str = "cancel";
const RESOLUTIONS: [(&str, Resolution, &str); 3] = [
    ("keep", Resolution::Keep, "Apply the plan, and skip what conflicts, is uncertain or is blocked"),
    ("recover", Resolution::Recover, "Like keep, but also recreate the uncertain files that were deleted"),
    ("overwrite", Resolution::Overwrite, "Apply the plan, and overwrite what conflicts or is uncertain"),
];

/// A command line, split into the optional choice at its end and the arguments before that choice.
struct Invocation<'a> {
    command: &'static str,
    arguments: &'a str,
    resolution: Option<Resolution>,
    workspace: Workspace,
}

impl Invocation<'_> {
    /// Returns the output that ends the command if `report` needs a choice, or an error if a write failed.
    fn check_report(&self, report: &RewindReport) -> Result<Option<CommandOutput>> {
        if report.is_complete() {
            return Ok(None);
        }
        let rows = build_report_rows(report, &self.workspace);
        if !report.needs_resolution {
            let mut message = "not all of the files could be written, so the conversation is unchanged. \
                               Fix the cause and enter the same command again to finish."
                .to_owned();
            for row in rows {
                message += &format!("\n{}: {}", row.label, row.text);
            }
            return Err(Error::failure(message));
        }
        let mut output = CommandOutput::from_text(format!("/{} has changed nothing yet. Its plan:", self.command))
            .with_block(OutputBlock::Rows(rows));
        if let Some((recorded, current)) = &report.branch_switch {
            output = output.with_block(OutputBlock::Text(format!(
                "These changes were made on {recorded}, but {current} is checked out. Switch back and enter the command again."
            )));
        }
        Ok(Some(output.with_action(FrontEndAction::OpenPicker(self.build_resolution_picker(report)))))
    }

    fn build_resolution_picker(&self, report: &RewindReport) -> PickerList {
        let is_recoverable = |path: &RestoredPath| {
            path.was_absent
                && !path.is_removal
                && matches!(path.result, RestoreOutcome::Skipped(Obstacle::Uncertain(_)))
        };
        let is_overwritable =
            |outcome| matches!(outcome, &RestoreOutcome::Skipped(Obstacle::Conflict | Obstacle::Uncertain(_)));
        let mut items = vec![PickerItem::new(CANCEL, "Change nothing")];
        for (keyword, resolution, about) in RESOLUTIONS {
            let is_offered = match resolution {
                Resolution::Keep => true,
                Resolution::Recover => report.paths.iter().any(is_recoverable),
                Resolution::Overwrite => report.iter_outcomes().any(is_overwritable),
            };
            if is_offered {
                let value = format!("{} {keyword}", self.arguments).trim_start().into();
                items.push(PickerItem { value, ..PickerItem::new(keyword, about) });
            }
        }
        PickerList { title: "How should it continue?".into(), command: self.command, items, current: CANCEL.into() }
    }

    /// Returns the output of a command that restored one path.
    fn render_path_result(&self, report: &RewindReport) -> Result<CommandOutput> {
        let rows = || CommandOutput::from_rows(build_report_rows(report, &self.workspace));
        Ok(self.check_report(report)?.unwrap_or_else(rows))
    }

    /// Returns `summary`, without its final period, followed by the turns and the paths of `rewind_result`.
    fn render_rewind_result(&self, summary: &str, turn_label: &str, rewind_result: &RewindResult) -> CommandOutput {
        let RewindResult { turns, files } = rewind_result;
        let exception = if files.has_skipped_changes() { ", except as listed below" } else { "" };
        let rows = build_turn_rows(turn_label, turns).chain(build_report_rows(files, &self.workspace));
        CommandOutput::from_text(format!("{summary}{exception}.")).with_block(OutputBlock::Rows(rows.collect()))
    }
}

/// Parses the choice at the end of `arguments`, and calls `run` unless that choice is `cancel`.
fn run_with_resolution(
    context: &mut CommandContext,
    command: &'static str,
    arguments: &str,
    run: fn(&mut CommandContext, &Invocation) -> Result<CommandOutput>,
) -> Result<CommandOutput> {
    let (rest, last_word) = arguments.rsplit_once(' ').unwrap_or(("", arguments));
    if last_word.eq_ignore_ascii_case(CANCEL) {
        return Ok(CommandOutput::from_text("Nothing was changed."));
    }
    let resolution = RESOLUTIONS.iter().find(|(keyword, ..)| keyword.eq_ignore_ascii_case(last_word));
    let invocation = Invocation {
        command,
        arguments: if resolution.is_some() { rest.trim_end() } else { arguments },
        resolution: resolution.map(|(_, resolution, _)| *resolution),
        workspace: context.session.setup.workspace.clone(),
    };
    run(context, &invocation)
}

pub fn undo_turns(context: &mut CommandContext, arguments: &str) -> Result<CommandOutput> {
    run_with_resolution(context, "undo", arguments, run_undo)
}

pub fn rewind_turns(context: &mut CommandContext, arguments: &str) -> Result<CommandOutput> {
    run_with_resolution(context, "rewind", arguments, run_rewind)
}

pub fn redo_rewind(context: &mut CommandContext, arguments: &str) -> Result<CommandOutput> {
    run_with_resolution(context, "redo", arguments, run_redo)
}

fn run_undo(context: &mut CommandContext, invocation: &Invocation) -> Result<CommandOutput> {
    let (first_word, rest) = invocation.arguments.split_once(' ').unwrap_or((invocation.arguments, ""));
    let (count, path) = match first_word.trim_start_matches('#').parse::<i128>() {
        Ok(_) => (Some(parse_positive_number(first_word, "undo")?), rest.trim_start()),
        Err(_) => (None, invocation.arguments),
    };
    let mut undo_manager = context.session.create_undo_manager();
    if !path.is_empty() {
        let report = undo_manager.rewind_path(path, count, invocation.resolution)?;
        let output = invocation.render_path_result(&report)?;
        return Ok(if report.is_complete() { append_redo_note(output, &report) } else { output });
    }
    let rewind_result = undo_manager.rewind_turns(count.unwrap_or(1), RewindScope::Both, invocation.resolution)?;
    if let Some(output) = invocation.check_report(&rewind_result.files)? {
        return Ok(output);
    }
    let summary = format!("Undid {}", text::format_count(rewind_result.turns.len(), "turn"));
    let output =
        append_redo_note(invocation.render_rewind_result(&summary, "took back", &rewind_result), &rewind_result.files);
    Ok(append_running_tasks(output, context).with_action(FrontEndAction::TurnsChanged))
}

/// Opens a turn picker if there are no arguments, and a scope picker if there is only a turn count.
fn run_rewind(context: &mut CommandContext, invocation: &Invocation) -> Result<CommandOutput> {
    let mut undo_manager = context.session.create_undo_manager();
    let (count, scope) = match invocation.arguments.split_whitespace().collect::<Vec<_>>()[..] {
        [] => {
            return Ok(build_rewind_picker(
                "Go back to before which turn?",
                build_turn_items(&undo_manager.list_turn_stats(MAX_TURNS_LISTED)?, &invocation.workspace),
            ));
        }
        [count] => {
            let count = parse_positive_number(count, "rewind")?;
            let item = |(keyword, _, about)| PickerItem {
                value: format!("{count} {keyword}"),
                ..PickerItem::new(keyword, about)
            };
            return Ok(build_rewind_picker("Take back what?", SCOPES.map(item).into()));
        }
        [count, scope] => {
            let matched_scope = SCOPES.iter().find(|(keyword, ..)| keyword.eq_ignore_ascii_case(scope));
            (parse_positive_number(count, "rewind")?, matched_scope.ok_or_else(|| build_usage_error("rewind"))?.1)
        }
        _ => return Err(build_usage_error("rewind")),
    };
    let rewind_result = undo_manager.rewind_turns(count, scope, invocation.resolution)?;
    if let Some(output) = invocation.check_report(&rewind_result.files)? {
        return Ok(output);
    }
    let turns = text::format_count(rewind_result.turns.len(), "turn");
    let summary = match scope {
        RewindScope::Both => format!("Went back {turns}"),
        RewindScope::Files => format!("Reverted only the files of {turns}"),
        RewindScope::Conversation => format!("Reverted only the conversation of {turns}"),
    };
    let output =
        append_redo_note(invocation.render_rewind_result(&summary, "took back", &rewind_result), &rewind_result.files);
    let mut output = append_running_tasks(output, context);
    if scope != RewindScope::Files {
        output.actions.push(FrontEndAction::TurnsChanged);
        output.actions.extend(rewind_result.turns.first().map(|turn| FrontEndAction::SetDraft(turn.prompt.clone())));
    }
    Ok(output)
}

pub fn complete_rewind_argument(_: &SessionView, previous_arguments: &[&str]) -> Vec<PickerItem> {
    if previous_arguments.len() == 1 {
        build_completion_items(&SCOPES.map(|(keyword, ..)| keyword))
    } else {
        Vec::new()
    }
}

fn run_redo(context: &mut CommandContext, invocation: &Invocation) -> Result<CommandOutput> {
    let mut undo_manager = context.session.create_undo_manager();
    let force = invocation.arguments.eq_ignore_ascii_case("anyway");
    if !invocation.arguments.is_empty() && !force {
        return invocation.render_path_result(&undo_manager.redo_path(invocation.arguments, invocation.resolution)?);
    }
    let redo_result = undo_manager.redo_last_rewind(force, invocation.resolution)?;
    let mut output = match invocation.check_report(&redo_result.restored.files)? {
        Some(output) => output,
        None => {
            let summary = match redo_result.restored.turns.len() {
                0 => "Brought the files back".into(),
                count => format!("Redid {}", text::format_count(count, "turn")),
            };
            invocation.render_rewind_result(&summary, "brought back", &redo_result.restored)
        }
    };
    if let Some(reverted) = &redo_result.reverted {
        let summary = format!("Undid {} first", text::format_count(reverted.turns.len(), "turn"));
        output.blocks.splice(0..0, invocation.render_rewind_result(&summary, "took back", reverted).blocks);
    }
    if redo_result.reverted.is_some() || redo_result.restored.files.is_complete() {
        output.actions.insert(0, FrontEndAction::TurnsChanged);
    }
    Ok(output)
}

fn append_redo_note(output: CommandOutput, report: &RewindReport) -> CommandOutput {
    let note = if report.has_commands {
        "If you saved one of these files during a command, that save was reverted too. \
         /redo reverses all of this, /redo FILE one file."
    } else {
        "/redo reverses this."
    };
    output.with_block(OutputBlock::Note(note.into()))
}

fn build_rewind_picker(title: &str, items: Vec<PickerItem>) -> CommandOutput {
    let current = items.first().map(|item| item.value.clone()).unwrap_or_default();
    CommandOutput::from_action(FrontEndAction::OpenPicker(PickerList {
        title: title.into(),
        command: "rewind",
        items,
        current,
    }))
}

/// Builds picker items numbered from the latest turn, as in `/undo N`.
fn build_turn_items(turns: &[(TurnRecord, DiffStat)], workspace: &Workspace) -> Vec<PickerItem> {
    const MAX_LISTED_NAMES: usize = 3;
    let mut items = Vec::new();
    for (index, (turn, DiffStat { files, added, removed })) in turns.iter().enumerate() {
        let mut names: Vec<_> =
            files.iter().take(MAX_LISTED_NAMES).map(|path| workspace.format_display_path(path)).collect();
        if files.len() > MAX_LISTED_NAMES {
            names.push(format!("{} more", files.len() - MAX_LISTED_NAMES));
        }
        let about =
            if files.is_empty() { "no changes".into() } else { format!("+{added} -{removed}  {}", names.join(", ")) };
        items.push(PickerItem { value: (index + 1).to_string(), label: text::truncate_line(&turn.prompt, 50), about });
    }
    items
}

/// Appends a note for each running task that the model started, because a rewind does not stop tasks.
fn append_running_tasks(mut output: CommandOutput, context: &CommandContext) -> CommandOutput {
    for task in context.session.handle().list_tasks() {
        if task.exit_status.is_none() && task.started_by == Actor::Model {
            output = output.with_block(OutputBlock::Note(format!("{task}. /tasks kill {} ends it.", task.id)));
        }
    }
    output
}
