//! The session status: directory, model, permission level and token usage.

use nu_ansi_term::Style;

use crate::agent::SessionStatus;
use crate::config::settings::Mode;
use crate::context::{Level, text};
use crate::ui::draw::{ColorMode, StyledLine, theme};
use crate::ui::repl::state::ReplState;
use crate::{NAME, VERSION};

/// The minimum width, in columns, at which the status row includes the cache hit rate.
const MIN_WIDE_COLUMNS: usize = 90;

pub fn get_level_style(level: Level) -> Style {
    match level {
        Level::Safe => theme::SUCCESS,
        Level::Default => theme::ACCENT,
        Level::Edits | Level::Auto => theme::WARNING,
        Level::Yolo => theme::ERROR,
    }
}

fn render_permission_level(level: Level) -> StyledLine {
    StyledLine::new(level.name(), if level == Level::Default { theme::DIM } else { get_level_style(level) })
}

/// Formats the model name and reasoning effort, without the provider.
fn format_model_label(status: &SessionStatus) -> String {
    if !status.has_model {
        return "no model".into();
    }
    // A script or handler model name is a path; shorten a name over 40 bytes to its last component.
    let model = if status.model.len() > 40 { status.model.rsplit('/').next() } else { None };
    let effort = status.effort.map(|effort| format!(" {}", effort.name())).unwrap_or_default();
    format!("{}{effort}", model.unwrap_or(&status.model))
}

fn compute_context_percent(status: &SessionStatus) -> u64 {
    status.context_tokens.saturating_mul(100).div_ceil(status.budget_tokens.max(1))
}

/// Renders the provider, model, authentication method and permission level.
pub fn render_model_status(status: &SessionStatus, colors: ColorMode) -> StyledLine {
    let provider = if status.has_model { format!("{}/", status.provider) } else { String::new() };
    let separator = colors.get_separator();
    let fields = format!("{provider}{}{separator}{}{separator}", format_model_label(status), status.auth);
    StyledLine::new(fields, theme::DIM).with_spans(render_permission_level(status.level).spans)
}

/// Renders the session's token usage, cost, context usage and task count.
pub fn render_usage(status: &SessionStatus, colors: ColorMode) -> StyledLine {
    let input_tokens = text::abbreviate_number(status.usage.sum_prompt_tokens());
    let output_tokens = text::abbreviate_number(status.usage.output_tokens);
    let mut fields = vec![colors.select_symbol(
        format!("↑{input_tokens} ↓{output_tokens}"),
        format!("{input_tokens} up, {output_tokens} down"),
    )];
    if let Some(percent) = status.usage.compute_cached_token_percentage() {
        fields.push(format!("{percent}% cached"));
    }
    if status.usage.sum_total_tokens() > 0 {
        fields.push(status.usage.format_cost());
    }
    fields.push(format!("{} {}%", colors.select_symbol("ctx", "context"), compute_context_percent(status)));
    if status.running_task_count > 0 {
        fields.push(text::format_count(status.running_task_count, "task"));
    }
    StyledLine::new(fields.join(colors.get_separator()), theme::DIM)
}

/// Formats the working directory and the git branch. Uses only the last path component unless `use_full_path` is true.
pub fn format_location(state: &ReplState, use_full_path: bool) -> String {
    let cwd = &state.view.handle.workspace().cwd;
    let directory = match (cwd.file_name(), cwd.strip_prefix(&state.view.handle.directories().home)) {
        (Some(name), _) if !use_full_path => name.to_string_lossy(),
        (_, Ok(relative_path)) => format!("~/{}", relative_path.display()).into(),
        _ => cwd.to_string_lossy(),
    };
    match &state.view.branch {
        Some(branch) => format!("{directory} ({})", text::truncate_line(branch, 30)),
        None => directory.into_owned(),
    }
}

/// Renders the startup line.
pub fn render_greeting(state: &ReplState) -> StyledLine {
    let name = StyledLine::new(NAME, theme::ACCENT.bold());
    let name = name.with_text(format!(" {VERSION}{}", state.get_color_mode().get_separator()), theme::DIM);
    match state.mode {
        // The header already shows the model.
        Mode::Alt => name.with_text(format_location(state, true), theme::DIM),
        Mode::Inline | Mode::Line => {
            name.with_spans(render_model_status(&state.view.get_status(), state.get_color_mode()).spans)
        }
    }
}

/// Renders inline mode's status row. On a narrow screen, names are truncated before metrics.
pub fn render_status_row(state: &ReplState) -> String {
    let status = state.view.get_status();
    let width = state.size.columns.saturating_sub(1);
    let mut metrics = format!(" · ctx {}%", compute_context_percent(&status));
    if status.usage.sum_total_tokens() > 0 {
        metrics += &format!(" · {}", status.usage.format_cost());
    }
    if let Some(percent) = status.usage.compute_cached_token_percentage()
        && width >= MIN_WIDE_COLUMNS
    {
        metrics += &format!(" · {percent}% cached");
    }
    if status.running_task_count > 0 {
        metrics += &format!(" · {}", text::format_count(status.running_task_count, "task"));
    }
    let metrics = render_permission_level(status.level).with_text(metrics, theme::DIM);
    let available_width = width.saturating_sub(metrics.width() + 3);
    let render_names = |use_full_path| {
        StyledLine::new(
            format!("  {} · {}", format_location(state, use_full_path), format_model_label(&status)),
            theme::DIM,
        )
    };
    let full_names = render_names(true);
    let names = if full_names.width() <= available_width {
        full_names
    } else {
        render_names(false).truncate_to_width(available_width)
    };
    names.with_text(" · ", theme::DIM).with_spans(metrics.spans).render_row(width, state.get_color_mode())
}

/// Appends the status to the transcript in line mode, which has no persistent status row.
pub fn add_status_after_turn(state: &mut ReplState) {
    if state.mode != Mode::Line {
        return;
    }
    let status = state.view.get_status();
    let model_line = render_model_status(&status, state.get_color_mode());
    let usage_line = render_usage(&status, state.get_color_mode());
    let joined = model_line
        .clone()
        .with_text(state.get_color_mode().get_separator(), theme::DIM)
        .with_spans(usage_line.spans.clone());
    if state.shows_draft && joined.width() >= state.size.columns {
        state.transcript.add_lines([model_line, usage_line]);
    } else {
        state.transcript.add_lines([joined]);
    }
}

/// Appends the usage to the scrollback when inline mode exits, since the status row is erased.
pub fn add_exit_status_line(state: &mut ReplState) {
    let status = state.view.get_status();
    if state.mode == Mode::Inline && status.usage.sum_total_tokens() > 0 {
        let line = render_usage(&status, state.get_color_mode());
        state.transcript.add_lines([line]);
    }
}
