//! Renders command output and notices as Markdown, the only text format that ACP clients display.

use unicode_width::UnicodeWidthStr;

use crate::context::text;
use crate::frontend::{OutputBlock, OutputRow, PickerList, format_code_block};

pub fn render_blocks(blocks: &[OutputBlock]) -> String {
    let mut parts = Vec::new();
    for block in blocks {
        match block {
            OutputBlock::Text(sentences) | OutputBlock::Note(sentences) => {
                parts.push(format!("{}\n", escape_markdown(sentences)))
            }
            OutputBlock::Heading(heading) => parts.push(format!("**{}**\n", escape_markdown(heading))),
            OutputBlock::Rows(rows) if rows.is_empty() => {}
            OutputBlock::Rows(rows) => parts.push(render_columns(rows)),
            OutputBlock::Verbatim(output) => parts.push(format_code_block("", &text::inert(output))),
            OutputBlock::Diffs(diffs) => {
                parts.extend(diffs.iter().map(|diff| format_code_block("diff", &text::inert(&diff.to_string()))))
            }
        }
    }
    parts.join("\n")
}

/// Renders the command line for each item of `list`, for clients that cannot display a selection list.
pub fn render_picker_list(list: &PickerList) -> String {
    let mut rows = Vec::new();
    for item in &list.items {
        let label = if item.label == item.value { "" } else { &item.label };
        rows.push(OutputRow::new(list.format_command_line(item), format!("{label}  {}", item.about).trim()));
    }
    format!("**{}** To choose, send one of these:\n\n{}", escape_markdown(&list.title), render_columns(&rows))
}

pub fn render_blockquote(message: &str) -> String {
    format!("\n\n> {}\n\n", escape_markdown(message).replace('\n', "\n> "))
}

/// Renders `rows` as aligned columns in a code block, since several clients do not render Markdown tables.
fn render_columns(rows: &[OutputRow]) -> String {
    let width = rows.iter().map(|row| row.label.width()).max().unwrap_or(0);
    let mut lines = String::new();
    for OutputRow { label, text } in rows {
        let padding = " ".repeat(width - label.width());
        lines += format!("{label}{padding}  {text}").trim_end();
        lines.push('\n');
    }
    format_code_block("", &text::inert(&lines))
}

/// Escapes Markdown link, image, HTML and emphasis syntax in `untrusted_text`. Code spans are preserved.
pub fn escape_markdown(untrusted_text: &str) -> String {
    let mut lines = Vec::new();
    for line in text::inert(untrusted_text).lines() {
        let has_balanced_code_spans =
            line.matches('`').count() % 2 == 0 && !line.contains("``") && !line.contains('\\');
        let mut is_in_code = false;
        let mut escaped = String::new();
        for c in line.chars() {
            if c == '`' && has_balanced_code_spans {
                is_in_code = !is_in_code;
            } else if !is_in_code && "\\`*_[<".contains(c) {
                escaped.push('\\');
            }
            escaped.push(c);
        }
        lines.push(escaped);
    }
    // Two trailing spaces make a Markdown hard line break.
    lines.join("  \n")
}
