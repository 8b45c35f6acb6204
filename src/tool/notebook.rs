//! Renders Jupyter notebooks as text, and translates edits of the rendered text to edits of the notebook JSON.

use std::path::Path;

use serde_json::Value;

use crate::context::text;
use crate::shell::terminal_text::TerminalText;

const MAX_OUTPUT_BYTES: usize = 8000;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const TEXT_TYPES: [&str; 4] = ["text/markdown", "text/plain", "text/latex", "text/html"];

/// A notebook rendered for the model.
#[derive(Default)]
pub struct Notebook {
    pub text: String,
    pub images: Vec<CellImage>,
    line_count: usize,
}

/// An image in a cell or in its output.
pub struct CellImage {
    /// The line number of this image's placeholder in `Notebook::text`.
    pub line: usize,
    pub base64: String,
}

pub fn is_notebook(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ipynb"))
}

impl Notebook {
    /// Renders the notebook in `bytes`. The error states why the notebook is invalid.
    pub fn parse(bytes: &[u8]) -> Result<Notebook, String> {
        let (json, _, _) = encoding_rs::UTF_8.decode(bytes);
        let json: Value = serde_json::from_str(&json).map_err(|error| format!("it is not valid JSON ({error})"))?;
        let cells = json["cells"].as_array().ok_or("it has no list of cells")?;
        let mut notebook = Notebook::default();
        for (cell, number) in cells.iter().zip(1..) {
            notebook.add_cell(cell, number);
        }
        if cells.is_empty() {
            notebook.append_lines("[no cells]");
        }
        Ok(notebook)
    }

    fn add_cell(&mut self, cell: &Value, number: usize) {
        self.append_lines(&format!("[cell {number}: {}]", cell["cell_type"].as_str().unwrap_or("unknown")));
        self.append_lines(&join_multiline_text(&cell["source"]));
        for attachment in cell["attachments"].as_object().into_iter().flat_map(|attachments| attachments.values()) {
            self.add_mime_bundle(attachment);
        }
        for output in cell["outputs"].as_array().into_iter().flatten() {
            match output["output_type"].as_str() {
                Some("stream") => {
                    self.add_output(output["name"].as_str().unwrap_or("output"), &join_multiline_text(&output["text"]))
                }
                Some("error") => self.add_output("error", &format_error_output(output)),
                _ => self.add_mime_bundle(&output["data"]),
            }
        }
    }

    /// Appends the first supported representation in the MIME bundle `data`.
    fn add_mime_bundle(&mut self, data: &Value) {
        if let Some(image) = IMAGE_TYPES.iter().find_map(|mime_type| data.get(mime_type)) {
            self.append_lines(&format!("[image {}]", self.images.len() + 1));
            self.images.push(CellImage { line: self.line_count, base64: join_multiline_text(image) });
        } else if let Some(text) = TEXT_TYPES.iter().find_map(|mime_type| data.get(mime_type)) {
            self.add_output("output", &join_multiline_text(text));
        } else if let Some(mime_type) = data.as_object().and_then(|bundle| bundle.keys().next()) {
            self.append_lines(&format!("[output of the type {mime_type}, not shown]"));
        }
    }

    fn add_output(&mut self, label: &str, output: &str) {
        let mut terminal = TerminalText::default();
        terminal.push(output.as_bytes());
        self.append_lines(&format!("[{label}]"));
        self.append_lines(&text::truncate_middle(&String::from_utf8_lossy(terminal.text()), MAX_OUTPUT_BYTES));
    }

    fn append_lines(&mut self, text: &str) {
        for line in text.lines() {
            self.text.extend([line, "\n"]);
            self.line_count += 1;
        }
    }
}

/// Returns `text` as one string. The notebook format stores text as a string or an array of lines.
fn join_multiline_text(text: &Value) -> String {
    match text {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

fn format_error_output(output: &Value) -> String {
    let frames: Vec<&str> = output["traceback"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    if frames.is_empty() {
        return format!("{}: {}", join_multiline_text(&output["ename"]), join_multiline_text(&output["evalue"]));
    }
    frames.join("\n")
}

/// Returns `old` and `new` encoded as they appear in the notebook source `json`, or `None` if no cell contains `old`.
pub fn translate_edit_to_json(json: &str, old: &str, new: &str) -> Option<(String, String)> {
    // Jupyter stores one JSON string per line; other programs store one string per cell.
    let indents = json.match_indices("\\n\",").map(|(offset, separator)| &json[offset + separator.len()..]);
    let mut indents: Vec<&str> = indents.map(|rest| &rest[..rest.len() - rest.trim_start().len()]).collect();
    indents.sort_unstable_by_key(|indent| indent.len());
    indents.dedup();
    // Try the shortest indent first, because cell sources are nested less deeply than outputs.
    let line_breaks = indents.into_iter().map(|indent| format!("\\n\",{indent}\"")).chain(["\\n".to_owned()]);
    let encode = |text: &str, line_break: &str| {
        let quoted = text.split('\n').map(|line| Value::from(line).to_string());
        quoted.map(|line| line[1..line.len() - 1].to_owned()).collect::<Vec<_>>().join(line_break)
    };
    let mut candidates = line_breaks.map(|line_break| (encode(old, &line_break), encode(new, &line_break)));
    candidates.find(|(old, _)| json.contains(old))
}
