//! Renders approval requests and questions from the model.

use super::{ColorMode, StyledLine, WrapMode, render_diff, theme};
use crate::context::{ApprovalRequest, Diff, ModelQuestion};

/// The row count above which a prompt may exceed the screen height and therefore ends with a warning.
const TALL_PROMPT_ROWS: usize = 20;

/// A rendered prompt. Every row has a border, so that the command or diff cannot spoof hame's own output.
pub struct QuestionView {
    pub lines: Vec<StyledLine>,
    /// The diffs that `lines` displays.
    pub diffs: Vec<Diff>,
}

impl QuestionView {
    pub fn new(request: &ApprovalRequest, colors: ColorMode) -> QuestionView {
        let indent = StyledLine::new("  ", theme::TEXT);
        let render_subject = |text: &str| {
            indent.clone().with_hanging_indent().with_text(text, theme::STRONG).with_wrap_mode(WrapMode::Characters)
        };
        let title = StyledLine::new(format!("Allow {}?", request.tool), theme::WARNING.bold());
        let mut lines = vec![title.with_text(format!(" Asked because {}.", request.reason), theme::DIM)];
        lines.extend(request.subject.split('\n').map(render_subject));
        for diff in &request.diffs {
            if diff.path != request.subject {
                lines.push(render_subject(&diff.path));
            }
            let (diff_lines, _) = render_diff(diff, usize::MAX, colors);
            lines.extend(diff_lines.into_iter().map(|line| line.with_prefix(&indent)));
        }
        let row_count: usize = lines.iter().map(|line| line.width() / 80 + 1).sum();
        if row_count > TALL_PROMPT_ROWS {
            let warning = format!("This {} call is long, and starts further up.", request.tool);
            lines.push(StyledLine::new(warning, theme::WARNING));
        }
        let border = QuestionView::render_border(colors);
        QuestionView {
            lines: lines.into_iter().map(|line| line.with_prefix(&border)).collect(),
            diffs: request.diffs.clone(),
        }
    }

    /// Renders a question from the model.
    pub fn from_model_question(question: &ModelQuestion, colors: ColorMode) -> QuestionView {
        let border = QuestionView::render_border(colors);
        let mut lines = vec![StyledLine::new("The model asks:", theme::WARNING.bold())];
        lines.extend(question.question.lines().map(|line| StyledLine::new(line, theme::TEXT)));
        QuestionView { lines: lines.into_iter().map(|line| line.with_prefix(&border)).collect(), diffs: Vec::new() }
    }

    /// Renders the left border of a prompt row.
    pub fn render_border(colors: ColorMode) -> StyledLine {
        StyledLine::new(colors.select_symbol("┃ ", "| "), theme::WARNING)
    }
}
