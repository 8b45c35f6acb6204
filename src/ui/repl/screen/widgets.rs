//! Widgets shared by inline and alt mode: the spinner, the queue, choices and menus.

use std::time::{Duration, Instant};

use crate::context::text;
use crate::ui::draw::{QuestionView, StyledLine, measure_width, render_incoming_call, theme};
use crate::ui::repl::input::Menu;
use crate::ui::repl::state::{ReplActivity, ReplState};

const SPINNER_FRAMES: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const SPINNER_INTERVAL: Duration = Duration::from_millis(120);
const MAX_MENU_ROWS: usize = 8;
const MAX_QUEUE_PREVIEWS: usize = 4;

/// The rendered spinner line and the time of its next frame.
pub struct Spinner {
    pub line: StyledLine,
    pub next_frame_time: Instant,
}

/// Renders the spinner. Returns `None` unless an operation is running.
pub fn render_spinner(state: &ReplState) -> Option<Spinner> {
    if !state.is_working() {
        return None;
    }
    let transcript = &state.transcript;
    // For a running call, display the call's elapsed time instead of the turn's elapsed time.
    let (activity_label, start_time) = match transcript.iter_running_calls().last() {
        Some(call) => ("Running", call.start_time),
        None if transcript.get_live_reasoning().is_some() => ("Thinking", state.work_start_time),
        None => ("Working", state.work_start_time),
    };
    let time = match start_time.elapsed().as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
    };
    let mut details = format!(" {time} · Esc interrupts");
    if state.view.handle.has_foreground_command() {
        details += " · Ctrl-B makes it a task";
    }
    let ticks = (start_time.elapsed().as_millis() / SPINNER_INTERVAL.as_millis()) as u32;
    let line = StyledLine::new(SPINNER_FRAMES[ticks as usize % SPINNER_FRAMES.len()], theme::ACCENT)
        .with_text(format!(" {activity_label}"), theme::TEXT);
    Some(Spinner {
        line: line.with_text(details, theme::DIM),
        next_frame_time: start_time + SPINNER_INTERVAL * (ticks + 1),
    })
}

/// Renders the reasoning or tool call that is still streaming and not yet in the transcript.
pub fn render_streaming_rows(state: &ReplState) -> Vec<String> {
    let width = state.size.columns.saturating_sub(1).max(1);
    match (state.transcript.get_live_reasoning(), state.view.progress.get_incoming_call()) {
        (Some(reasoning), _) => reasoning.render_last_rows(width, state.get_color_mode()),
        (None, Some(call)) => vec![render_incoming_call(call, width).render_row(width, state.get_color_mode())],
        (None, None) => Vec::new(),
    }
}

/// Renders the queued messages on one row, followed by the draft if an open prompt hides the draft.
pub fn render_queue_line(state: &ReplState) -> Option<StyledLine> {
    let queue = &state.queue;
    let is_prompting = matches!(state.activity, ReplActivity::Prompting(_));
    let mut line = StyledLine::default();
    if !queue.is_empty() && !state.is_idle() {
        let preview_width =
            (state.size.columns.saturating_sub(24) / queue.len().min(MAX_QUEUE_PREVIEWS)).saturating_sub(4).max(6);
        let count = if queue.len() > MAX_QUEUE_PREVIEWS { format!("{} ", queue.len()) } else { String::new() };
        line = line.with_text(format!("{count}queued "), theme::DIM);
        for queued in queue.iter().take(MAX_QUEUE_PREVIEWS) {
            line = line
                .with_text(format!(" {} ", text::truncate_line(&queued.text, preview_width)), theme::ACCENT.reverse());
            line = line.with_text(" ", theme::TEXT);
        }
        if state.is_working() {
            line = line.with_text("↑ takes back", theme::DIM);
        }
    }
    if is_prompting && !state.composer.draft.is_empty() {
        line = line.with_text(format!("draft: {}", text::truncate_line(state.composer.draft.text(), 200)), theme::DIM);
    }
    if line.spans.is_empty() { None } else { Some(line) }
}

/// Renders the choices of the open prompt.
pub fn render_choice_rows(state: &ReplState) -> Vec<String> {
    let ReplActivity::Prompting(question) = &state.activity else { return Vec::new() };
    let bar = QuestionView::render_border(state.get_color_mode());
    let highlighted = question.find_highlighted_index();
    let mut rows = Vec::new();
    for (index, choice) in question.kind.list_choices().into_iter().enumerate() {
        if index == 0 {
            rows.push(bar.render_row(state.size.columns, state.get_color_mode()));
        }
        let (marker, style) =
            if highlighted == Some(index) { ("▸ ", theme::WARNING.bold()) } else { ("  ", theme::TEXT) };
        let key = StyledLine::new(marker, style).with_text(format!("{}  ", choice.key), theme::WARNING.bold());
        rows.extend(
            key.with_hanging_indent()
                .with_text(choice.label, style)
                .with_prefix(&bar)
                .render_rows(state.size.columns, state.get_color_mode()),
        );
    }
    rows
}

/// Renders the open menu or picker in at most `max_rows` rows.
pub fn render_menu(state: &ReplState, max_rows: usize) -> Vec<StyledLine> {
    let Some(Menu { items, selected }) = state.get_active_menu() else { return Vec::new() };
    let fits = items.len() <= max_rows.min(MAX_MENU_ROWS);
    let visible_count = if fits { items.len() } else { max_rows.saturating_sub(1).clamp(1, MAX_MENU_ROWS) };
    let first = selected.saturating_sub(visible_count / 2).min(items.len() - visible_count);
    let visible_items = &items[first..first + visible_count];
    let has_description = visible_items.iter().any(|item| !item.about.is_empty());
    let max_label_width =
        items.iter().take(200).chain(visible_items).map(|item| measure_width(&item.label)).max().unwrap_or(0);
    let column = max_label_width.min(if has_description { state.size.columns / 2 } else { state.size.columns });
    let mut lines = Vec::new();
    for (item, index) in visible_items.iter().zip(first..) {
        let (marker, style) = if index == *selected { ("▸ ", theme::ACCENT.bold()) } else { ("  ", theme::TEXT) };
        let label = StyledLine::new(&item.label, style).truncate_to_width(column);
        let gap = if item.about.is_empty() { 0 } else { column.saturating_sub(label.width()) + 2 };
        let line = StyledLine::new(marker, style).with_spans(label.spans).with_text(" ".repeat(gap), theme::TEXT);
        lines.push(line.with_text(&item.about, theme::DIM));
    }
    if items.is_empty() {
        lines.push(StyledLine::new("  nothing matches", theme::DIM));
    } else if items.len() > visible_count {
        lines.push(StyledLine::new(format!("  {} of {}", selected + 1, items.len()), theme::DIM));
    }
    lines.truncate(max_rows);
    lines
}
