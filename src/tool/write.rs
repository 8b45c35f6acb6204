//! `write`: creates a file, or replaces one that the model has read.

use serde::Deserialize;
use serde_json::Value;

use super::document::{self, TextDocument};
use super::{Context, Need, Outcome, PendingChange, Tool, parse, spec, writer};
use crate::context::{Result, ToolKind, ToolSpec};

/// The `write` tool.
pub struct WriteTool;

#[derive(Deserialize)]
struct Arguments<'a> {
    path: &'a str,
    content: &'a str,
}

impl Tool for WriteTool {
    fn spec(&self) -> ToolSpec {
        spec(
            "write",
            "Create a file, or replace one that you have read.",
            &[("path", "string", ""), ("content", "string", "")],
        )
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Edit
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        Ok(writer::list_write_needs(context.tool_env.locate(parse::<Arguments>(arguments)?.path)))
    }

    fn preview_changes(&self, arguments: &Value, context: &Context) -> Result<Vec<PendingChange>> {
        let Arguments { path, content } = parse(arguments)?;
        Ok(vec![build_overwrite_change(path, content, context)?])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        writer::apply_tool_changes(self, arguments, context)
    }
}

/// Builds the change that sets the file at `path` to `content`, preserving its line endings.
pub(super) fn build_overwrite_change(path: &str, content: &str, context: &Context) -> Result<PendingChange> {
    let mut change = PendingChange::load_from_path(path, context)?;
    change.require_fully_read(path)?;
    change.after = Some(match change.before.as_deref() {
        // `read` strips CRs, so a CRLF in `content` is intentional if the existing file has no CR.
        Some(before) if before.contains(&b'\r') || !content.contains("\r\n") => {
            writer::edit_around_secrets(before, content, context, |bytes| {
                let document = TextDocument::new(bytes);
                document.apply_edits(&[(0..document.view.len(), &document::normalize_text(content))])
            })?
        }
        _ => content.into(),
    });
    Ok(change)
}
