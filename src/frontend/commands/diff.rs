//! The `/diff` command.

use super::{CommandContext, build_usage_error, parse_positive_number};
use crate::agent::SessionHandle;
use crate::checkpoint::{DiffReport, DiffRequest, FileDiff};
use crate::context::{Result, text};
use crate::frontend::{CommandOutput, OutputBlock, OutputRow, SessionView};

const MAX_ROWS: usize = 300;

/// The arguments of `/diff`, which can be given in any order.
#[derive(Default)]
struct DiffArguments {
    is_stat_only: bool,
    /// The turn to show, counted back from the last turn, which is 1.
    turn_number: Option<usize>,
    /// The path as typed, or empty for all paths.
    path: String,
}

impl DiffArguments {
    fn parse_arguments(text: &str) -> Result<DiffArguments> {
        let mut arguments = DiffArguments::default();
        let mut path_words = Vec::new();
        for word in text.split_whitespace() {
            if word.eq_ignore_ascii_case("--stat") {
                arguments.is_stat_only = true;
            } else if word.starts_with('-') && path_words.is_empty() {
                return Err(build_usage_error("diff"));
            } else if arguments.turn_number.is_none() && word.trim_start_matches('#').parse::<usize>().is_ok() {
                arguments.turn_number = Some(parse_positive_number(word, "diff")?);
            } else {
                path_words.push(word);
            }
        }
        arguments.path = path_words.join(" ").trim_matches(['"', '\'']).into();
        Ok(arguments)
    }

    fn to_request(&self, handle: &SessionHandle) -> DiffRequest {
        let path = (!self.path.is_empty()).then(|| handle.locate_entry(&self.path));
        DiffRequest { path, turn: None, is_stat_only: self.is_stat_only }
    }
}

pub fn show_diff(context: &mut CommandContext, arguments: &str) -> Result<CommandOutput> {
    let arguments = DiffArguments::parse_arguments(arguments)?;
    let request = arguments.to_request(&context.session.handle());
    let report = context.session.create_undo_manager().compute_diff(request, arguments.turn_number)?;
    let subject = if arguments.turn_number.is_some() { "That turn" } else { "This session has" };
    let scope = if arguments.path.is_empty() { String::new() } else { format!(" in {}", arguments.path) };
    Ok(render_report(report, &arguments, &format!("{subject} changed nothing{scope}.")))
}

/// Runs `/diff` during a turn. A request for one turn is queued, because it needs the session's history.
pub fn show_recorded_diff(view: &SessionView, arguments: &str) -> Option<Result<CommandOutput>> {
    let arguments = match DiffArguments::parse_arguments(arguments) {
        Ok(arguments) if arguments.turn_number.is_some() => return None,
        Ok(arguments) => arguments,
        Err(error) => return Some(Err(error)),
    };
    let report = view.handle.read_recorded_diff(&view.id, &arguments.to_request(&view.handle))?;
    Some(report.map(|report| {
        let mut output = render_report(report, &arguments, "No change has been recorded so far.");
        if view.has_running_tool_call() || view.get_status().running_task_count > 0 {
            output.blocks.push(OutputBlock::Note("What is still running may have changed other files.".into()));
        }
        output
    }))
}

fn render_report(report: DiffReport, arguments: &DiffArguments, empty_message: &str) -> CommandOutput {
    if report.entries.is_empty() {
        return CommandOutput::from_text(empty_message);
    }
    let (added, removed) = report.count_changed_lines();
    let heading = format!("{} changed, +{added} -{removed}", text::format_count(report.files.len(), "file"));
    let mut rows: Vec<_> = report.entries.iter().take(MAX_ROWS).map(build_row).collect();
    if report.entries.len() > MAX_ROWS {
        rows.push(OutputRow::new("…", format!("and {} more", report.entries.len() - MAX_ROWS)));
    }
    let has_omissions = report.entries.len() > MAX_ROWS
        || report.entries.iter().any(|entry| entry.has_omitted_lines() && entry.diff.hunks.is_empty());
    let mut output = CommandOutput::from_text(heading).with_block(OutputBlock::Rows(rows));
    let diffs: Vec<_> =
        report.entries.into_iter().map(|entry| entry.diff).filter(|diff| !diff.hunks.is_empty()).collect();
    if !diffs.is_empty() {
        output.blocks.push(OutputBlock::Diffs(diffs));
    }
    if has_omissions && !arguments.is_stat_only {
        output.blocks.push(OutputBlock::Note("/diff PATH shows a file or directory that is only listed here.".into()));
    }
    output
}

fn build_row(entry: &FileDiff) -> OutputRow {
    let FileDiff { added, removed, .. } = entry;
    let counts = if added + removed > 0 { format!("+{added} -{removed}") } else { String::new() };
    OutputRow::new(&entry.diff.path, format!("{counts}  {}", entry.remarks.join(", ")).trim())
}
