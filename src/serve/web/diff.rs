//! File diffs with line numbers and syntax highlighting for the web page.

use serde::Serialize;

use super::markup::Markup;
use crate::context::{Diff, Hunk};
use crate::frontend::highlight::Highlighter;

/// One file's diff. A `None` in `lines` separates two hunks.
#[derive(Serialize)]
pub struct DiffView {
    path: String,
    added: usize,
    removed: usize,
    lines: Vec<Option<DiffLine>>,
}

/// A diff line. `number` refers to the old file for a removed line, and otherwise to the new file.
#[derive(Serialize)]
struct DiffLine {
    number: usize,
    sign: char,
    code: Markup,
}

impl DiffView {
    pub fn from_diffs(diffs: &[Diff]) -> Vec<DiffView> {
        diffs.iter().map(DiffView::new).collect()
    }

    fn new(diff: &Diff) -> DiffView {
        let mut lines = Vec::new();
        for hunk in &diff.hunks {
            if !lines.is_empty() {
                lines.push(None);
            }
            add_hunk(&mut lines, hunk, Highlighter::for_path(&diff.path));
        }
        let (added, removed) = diff.count_changed_lines();
        DiffView { path: diff.path.clone(), added, removed, lines }
    }
}

/// Appends the lines of `hunk`. Each side has its own highlighter, since a removed line may open a comment or string.
fn add_hunk(lines: &mut Vec<Option<DiffLine>>, hunk: &Hunk, highlighter: Option<Highlighter>) {
    let mut old = HunkCursor { number: hunk.old_start, highlighter: highlighter.clone() };
    let mut new = HunkCursor { number: hunk.new_start, highlighter };
    for line in &hunk.lines {
        let mut characters = line.chars();
        let sign = characters.next().unwrap_or(' ');
        let code = characters.as_str();
        lines.push(Some(match sign {
            '-' => old.render_next_line(sign, code),
            '+' => new.render_next_line(sign, code),
            _ => {
                old.render_next_line(sign, code);
                new.render_next_line(sign, code)
            }
        }));
    }
}

/// The line number and highlighter state for the old or the new side of a hunk.
struct HunkCursor {
    number: usize,
    highlighter: Option<Highlighter>,
}

impl HunkCursor {
    fn render_next_line(&mut self, sign: char, code: &str) -> DiffLine {
        let line = DiffLine { number: self.number, sign, code: Markup::from_code(code, self.highlighter.as_mut()) };
        self.number = self.number.saturating_add(1);
        line
    }
}
