//! Alt mode: a header, a viewport and an input box on the alternate screen.

use std::fmt::Write;
use std::time::Instant;

use super::input_box::{CursorStyle, InputBox};
use super::viewport::Viewport;
use super::{BEGIN_FRAME, END_FRAME, HIDE_CURSOR, SHOW_CURSOR, Screen, status, widgets};
use crate::NAME;
use crate::ui::draw::{StyledLine, theme};
use crate::ui::repl::input::Key;
use crate::ui::repl::state::{ReplActivity, ReplState};

const WHEEL_ROWS: isize = 3;
/// The minimum terminal height, in rows, at which the header and the horizontal rules are displayed.
const MIN_FULL_LAYOUT_ROWS: usize = 9;
const MAX_INPUT_ROWS: usize = 10;

/// The screen of alt mode.
#[derive(Default)]
pub struct AltScreen {
    viewport: Viewport,
    /// The frame currently on the terminal.
    displayed_frame: Frame,
}

/// The rendered rows and the cursor position.
#[derive(Default, PartialEq)]
struct Frame {
    rows: Vec<String>,
    cursor_row: usize,
    cursor_column: usize,
}

/// Renders a full-width horizontal rule with an embedded `title`.
fn render_horizontal_rule(title: StyledLine, state: &ReplState) -> String {
    let width = state.size.columns;
    let mut line = StyledLine::default();
    if title.width() > 0 {
        line = line.with_text("── ", theme::DIM).with_spans(title.spans).with_text(" ", theme::DIM);
    }
    let rest = "─".repeat(width.saturating_sub(line.width()));
    line.with_text(rest, theme::DIM).render_row(width, state.get_color_mode())
}

fn render_header(state: &ReplState) -> Vec<String> {
    let width = state.size.columns;
    let colors = state.get_color_mode();
    let status = state.view.get_status();
    let left = StyledLine::new(format!("{NAME}  "), theme::ACCENT.bold())
        .with_spans(status::render_model_status(&status, colors).spans);
    let right = status::render_usage(&status, colors);
    let lines = match width.checked_sub(left.width() + right.width() + 2) {
        Some(gap) => vec![left.with_text(" ".repeat(gap + 2), theme::TEXT).with_spans(right.spans)],
        None => vec![left, right],
    };
    let mut rows: Vec<_> = lines.iter().map(|line| line.render_row(width, colors)).collect();
    rows.push(render_horizontal_rule(StyledLine::new(status::format_location(state, false), theme::DIM), state));
    rows
}

impl AltScreen {
    /// Renders the title of the rule above the input: the scroll status, or else `spinner`.
    fn render_scroll_status(&self, spinner: Option<StyledLine>) -> StyledLine {
        if !self.viewport.is_scrolled() {
            return spinner.unwrap_or_default();
        }
        let below = match self.viewport.unread_line_count {
            0 => "↓ more below".into(),
            count => format!("↓ {count} new below"),
        };
        StyledLine::new(below, theme::WARNING.bold()).with_text(" · Esc jumps back", theme::DIM)
    }

    /// Renders the key help for the rule below the input.
    fn render_help(&self, state: &ReplState) -> StyledLine {
        let help = match &state.hint {
            Some(hint) if !state.get_focused_draft().is_empty() => hint,
            _ if matches!(state.activity, ReplActivity::Prompting(_)) => "PageUp scrolls",
            _ if state.get_active_menu().is_some() => "↑ ↓ choose · Enter takes · Esc closes",
            _ if self.viewport.has_focus() => "→ expands · ← collapses · Ctrl-P Ctrl-N move · Esc leaves",
            _ => "/help · Ctrl-O all · Ctrl-P calls · Ctrl-R history · Shift-Tab level",
        };
        StyledLine::new(help, theme::DIM)
    }

    /// Renders the bottom panel in approximately `max_rows` rows. The cursor position is relative to the panel.
    fn render_input_panel(&self, state: &ReplState, spinner: Option<StyledLine>, max_rows: usize) -> Frame {
        let to_row = |line: StyledLine| line.render_row(state.size.columns, state.get_color_mode());
        let has_full_layout = state.size.rows >= MIN_FULL_LAYOUT_ROWS;
        let mut rows: Vec<_> = widgets::render_queue_line(state).into_iter().map(to_row).collect();
        if has_full_layout {
            rows.push(render_horizontal_rule(self.render_scroll_status(spinner), state));
        }
        let input = InputBox::new(state, (state.size.rows / 3).min(MAX_INPUT_ROWS), CursorStyle::Native);
        let cursor_row = rows.len() + input.cursor_row;
        rows.extend(input.rows);
        let menu = widgets::render_menu(state, max_rows.saturating_sub(rows.len() + 3));
        rows.extend(menu.into_iter().map(to_row));
        if has_full_layout {
            rows.push(render_horizontal_rule(self.render_help(state), state));
        }
        Frame { rows, cursor_row, cursor_column: input.cursor_column }
    }

    /// Scrolls the terminal's region if the viewport only shifted vertically, to avoid repainting its rows.
    fn scroll_region(&mut self, rows: &[String], top: usize, output: &mut String) {
        let height = self.viewport.height;
        let Some(old) = self.displayed_frame.rows.get_mut(top..top + height) else { return };
        let new = &rows[top..top + height];
        let count_equal_rows =
            |old: &[String], new: &[String]| old.iter().zip(new).filter(|(a, b)| a == b && !a.is_empty()).count();
        let best_up =
            (1..height).map(|distance| (count_equal_rows(&old[distance..], new), distance)).max().unwrap_or_default();
        let best_down =
            (1..height).map(|distance| (count_equal_rows(old, &new[distance..]), distance)).max().unwrap_or_default();
        let (reused_rows, distance) = best_up.max(best_down);
        if reused_rows <= count_equal_rows(old, new) + 2 {
            return;
        }
        let command = if best_up >= best_down {
            old[..distance].fill(String::new());
            old.rotate_left(distance);
            'S'
        } else {
            old[height - distance..].fill(String::new());
            old.rotate_right(distance);
            'T'
        };
        let _ = write!(output, "\x1b[{};{}r\x1b[{distance}{command}\x1b[r", top + 1, top + height);
    }

    fn paint_frame(&mut self, frame: Frame, viewport_top: usize, output: &mut String) {
        if frame == self.displayed_frame {
            return;
        }
        output.extend([BEGIN_FRAME, HIDE_CURSOR]);
        self.scroll_region(&frame.rows, viewport_top, output);
        for (index, row) in frame.rows.iter().enumerate() {
            if self.displayed_frame.rows.get(index) != Some(row) {
                let _ = write!(output, "\x1b[{}H\x1b[K{row}", index + 1);
            }
        }
        let _ = write!(output, "\x1b[{};{}H{SHOW_CURSOR}{END_FRAME}", frame.cursor_row + 1, frame.cursor_column + 1);
        self.displayed_frame = frame;
    }
}

impl Screen for AltScreen {
    fn draw_frame(&mut self, state: &mut ReplState, output: &mut String) -> Option<Instant> {
        self.viewport.apply_draw_ops(&mut state.transcript);
        let height = state.size.rows;
        let has_full_layout = height >= MIN_FULL_LAYOUT_ROWS;
        let spinner = widgets::render_spinner(state);
        let redraw_deadline = spinner.as_ref().map(|spinner| spinner.next_frame_time);
        let mut rows = if has_full_layout { render_header(state) } else { Vec::new() };
        let top = rows.len();
        let panel = self.render_input_panel(state, spinner.map(|spinner| spinner.line), height - top);
        let panel_top = height.saturating_sub(panel.rows.len()).max(top);
        // `attached_rows` directly follow the transcript, even if the transcript is shorter than the viewport.
        let mut attached_rows = widgets::render_choice_rows(state);
        attached_rows.extend(widgets::render_streaming_rows(state));
        if has_full_layout && !state.transcript.ends_with_blank_line() {
            attached_rows.push(String::new());
        }
        attached_rows.truncate((panel_top - top).saturating_sub(1));
        self.viewport.width = state.size.columns;
        self.viewport.height = panel_top - top - attached_rows.len();
        rows.extend(self.viewport.render_visible_rows(&state.transcript));
        rows.extend(attached_rows);
        rows.resize(panel_top, String::new());
        rows.extend(panel.rows);
        rows.truncate(height);
        self.paint_frame(Frame { rows, cursor_row: panel_top + panel.cursor_row, ..panel }, top, output);
        redraw_deadline
    }

    fn suspend_rendering(&mut self, _state: &mut ReplState, _output: &mut String) {
        self.invalidate_frame();
    }

    fn invalidate_frame(&mut self) {
        self.displayed_frame = Frame::default();
    }

    fn clear_transcript(&mut self) {
        self.viewport = Viewport::default();
    }

    fn handle_key(&mut self, key: &Key, state: &ReplState) -> bool {
        let viewport = &mut self.viewport;
        let transcript = &state.transcript;
        let page = viewport.height.saturating_sub(2).max(1) as isize;
        match key {
            Key::WheelUp => viewport.scroll_by_rows(-WHEEL_ROWS, transcript),
            Key::WheelDown => viewport.scroll_by_rows(WHEEL_ROWS, transcript),
            _ if state.get_active_menu().is_some() => return false,
            Key::PageUp => viewport.scroll_by_rows(-page, transcript),
            Key::PageDown => viewport.scroll_by_rows(page, transcript),
            Key::Ctrl('p') => viewport.move_focus(-1, transcript),
            Key::Ctrl('n') => viewport.move_focus(1, transcript),
            Key::Right | Key::Enter if viewport.has_focus() => viewport.set_focused_call_expanded(true, transcript),
            Key::Left if viewport.has_focus() => viewport.set_focused_call_expanded(false, transcript),
            Key::Esc if viewport.has_focus() || viewport.is_scrolled() => viewport.scroll_to_end(),
            Key::Enter => {
                viewport.scroll_to_end();
                return false;
            }
            _ => {
                viewport.set_focus(None);
                return false;
            }
        }
        true
    }
}
