//! `edit`: replaces exact text in a file.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::document::{self, TextDocument};
use super::{Context, Need, Outcome, PendingChange, Tool, mismatch, notebook, parse, spec, writer};
use crate::context::{Error, Result, ToolKind, ToolSpec};

const MAX_LISTED_LINES: usize = 20;

/// The `edit` tool.
pub struct EditTool;

#[derive(Deserialize)]
struct Arguments<'a> {
    path: &'a str,
    /// Not in the schema: some models send a list of replacements instead of a single replacement.
    #[serde(borrow)]
    edits: Option<Vec<Replacement<'a>>>,
}

/// One text replacement.
#[derive(Deserialize)]
struct Replacement<'a> {
    old_string: &'a str,
    new_string: &'a str,
    #[serde(default)]
    replace_all: bool,
}

impl Tool for EditTool {
    fn spec(&self) -> ToolSpec {
        let description = "Replace text in a file or a notebook's cell. \
                           old_string must match exactly, without line numbers, and only once unless replace_all.";
        let parameters = [
            ("path", "string", ""),
            ("old_string", "string", ""),
            ("new_string", "string", ""),
            ("replace_all?", "boolean", ""),
        ];
        spec("edit", description, &parameters)
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Edit
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        Ok(writer::list_write_needs(context.tool_env.locate(parse::<Arguments>(arguments)?.path)))
    }

    fn preview_changes(&self, arguments: &Value, context: &Context) -> Result<Vec<PendingChange>> {
        let Arguments { path, edits } = parse(arguments)?;
        let mut change = PendingChange::load_from_path(path, context)?;
        let Some(before) = &change.before else {
            return Err(Error::failure(format!("{path} does not exist. Create it with write.")));
        };
        document::require_text(before, path)?;
        let edit = |bytes: &[u8]| match edits {
            Some(edits) => apply_edits_sequentially(&edits, bytes, path),
            None => parse::<Replacement>(arguments)?.apply_to_bytes(bytes, path),
        };
        change.after = Some(writer::edit_around_secrets(before, &arguments.to_string(), context, edit)?);
        Ok(vec![change])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        writer::apply_tool_changes(self, arguments, context)
    }
}

/// Applies each item of `edits` to the result of the previous edit. The error lists every failed edit.
fn apply_edits_sequentially(edits: &[Replacement], before: &[u8], path: &str) -> Result<Vec<u8>> {
    let mut bytes = before.to_vec();
    let mut failures = Vec::new();
    for (edit, number) in edits.iter().zip(1..) {
        crate::os::check_cancellation()?;
        match edit.apply_to_bytes(&bytes, path) {
            Ok(edited) => bytes = edited,
            Err(error) => failures.push(format!("Edit {number}: {error}\n")),
        }
    }
    if failures.is_empty() { Ok(bytes) } else { Err(Error::failure(failures.concat() + "Nothing was changed.")) }
}

impl Replacement<'_> {
    fn apply_to_bytes(&self, bytes: &[u8], path: &str) -> Result<Vec<u8>> {
        let old = document::normalize_text(self.old_string);
        let new = document::normalize_text(self.new_string);
        if old.is_empty() || old == new {
            return Err(Error::failure("old_string must not be empty, and must differ from new_string."));
        }
        let document = TextDocument::new(bytes);
        if notebook::is_notebook(path.as_ref()) && is_json(bytes) {
            return self.apply_to_notebook(&document, old, new, path);
        }
        self.replace_text(&document, &old, &new, path)
    }

    /// Translates the edit from the cell text that `read` returned to the notebook's JSON, and applies the translated
    /// edit.
    fn apply_to_notebook(&self, document: &TextDocument, old: String, new: String, path: &str) -> Result<Vec<u8>> {
        let (old, new) = notebook::translate_edit_to_json(&document.view, &old, &new).unwrap_or((old, new));
        if !document.view.contains(&old)
            && let Ok(cells) = notebook::Notebook::parse(document.view.as_bytes())
        {
            let explanation = mismatch::explain_mismatch(&cells.text, &old);
            return Err(Error::failure(format!("old_string is not inside any one cell of {path}. {explanation}")));
        }
        let edited = self.replace_text(document, &old, &new, path)?;
        if !is_json(&edited) {
            return Err(Error::failure(format!("That would leave {path} invalid as JSON. Edit inside one cell.")));
        }
        Ok(edited)
    }

    fn replace_text(&self, document: &TextDocument, old: &str, new: &str, path: &str) -> Result<Vec<u8>> {
        let view = &document.view;
        let mut offsets: Vec<usize> = memchr::memmem::find_iter(view.as_bytes(), old).collect();
        // Detect overlapping matches: `find_iter` finds `aa` only once in `aaa`.
        if let ([only], false) = (&offsets[..], self.replace_all) {
            offsets.extend(memchr::memmem::rfind(view.as_bytes(), old.as_bytes()).filter(|last| last != only));
        }
        if offsets.is_empty() {
            return Err(Error::failure(format!(
                "old_string is not in {path}. {}",
                mismatch::explain_mismatch(view, old)
            )));
        }
        if offsets.len() > 1 && !self.replace_all {
            let format_line_number =
                |offset: &usize| (memchr::memchr_iter(b'\n', &view.as_bytes()[..*offset]).count() + 1).to_string();
            let lines: Vec<String> = offsets.iter().take(MAX_LISTED_LINES).map(format_line_number).collect();
            return Err(Error::failure(format!(
                "old_string is in {path} {} times, at lines {}. Add text around it to single one out, or set replace_all.",
                offsets.len(),
                lines.join(", ")
            )));
        }
        document.apply_edits(&offsets.into_iter().map(|offset| (offset..offset + old.len(), new)).collect::<Vec<_>>())
    }
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_str::<IgnoredAny>(&encoding_rs::UTF_8.decode(bytes).0).is_ok()
}
