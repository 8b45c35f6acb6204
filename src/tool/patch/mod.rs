//! `apply_patch`: the patch format that GPT models are trained on. Hunks are located by context, not by line number.

mod apply;
mod indent;
mod lines;
pub(crate) mod parse;
mod placement;

use std::collections::HashSet;

use parse::{FileAction, FileSection, PatchHunk};
use serde::Deserialize;
use serde_json::Value;

use super::document::{self, TextDocument};
use super::{Context, Need, Outcome, PendingChange, Tool, notebook, spec, write, writer};
use crate::context::{Error, Result, ToolKind, ToolSpec};

/// The `apply_patch` tool.
pub struct ApplyPatchTool;

#[derive(Deserialize)]
struct Arguments<'a> {
    patch: &'a str,
}

/// The file changes that a patch would make.
#[derive(Default)]
struct PatchPlan {
    changes: Vec<PendingChange>,
    /// Notes for the model on hunks that matched inexactly or ambiguously.
    notes: Vec<String>,
}

impl Tool for ApplyPatchTool {
    fn spec(&self) -> ToolSpec {
        let description = "Edit files. All of the patch applies or none. Give about 3 lines of context. Format:\n\
                           *** Begin Patch\n*** Update File: PATH\n\
                           *** Move to: PATH (optional)\n@@ enclosing line (optional)\n context\n-old\n+new\n\
                           *** Add File: PATH\n+line\n*** Delete File: PATH\n*** End Patch";
        spec("apply_patch", description, &[("patch", "string", "")])
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Edit
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        let mut needs = Vec::new();
        for section in parse_patch_argument(arguments)? {
            needs.extend(writer::list_write_needs(context.tool_env.locate(section.path)));
            if let FileAction::Update { move_to: Some(target), .. } = section.action {
                needs.extend(writer::list_write_needs(context.tool_env.locate(target)));
            }
        }
        Ok(needs)
    }

    fn preview_changes(&self, arguments: &Value, context: &Context) -> Result<Vec<PendingChange>> {
        Ok(PatchPlan::from_arguments(arguments, context)?.changes)
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let notes = PatchPlan::from_arguments(arguments, context)?.notes;
        let mut outcome = writer::apply_tool_changes(self, arguments, context)?;
        for note in notes {
            outcome.content += &format!("\n[{note}]");
        }
        Ok(outcome)
    }
}

fn parse_patch_argument(arguments: &Value) -> Result<Vec<FileSection<'_>>> {
    parse::parse_sections(super::parse::<Arguments>(arguments)?.patch)
}

impl PatchPlan {
    /// Computes the changes of all sections. The error lists every failure, so that one retry can correct all failures.
    fn from_arguments(arguments: &Value, context: &Context) -> Result<PatchPlan> {
        let mut plan = PatchPlan::default();
        let mut failures = Vec::new();
        let mut paths = HashSet::new();
        for section in parse_patch_argument(arguments)? {
            let first_new_index = plan.changes.len();
            if let Err(error) = plan.add_section(&section, context) {
                failures.push(error.message);
            }
            for change in &plan.changes[first_new_index..] {
                if !paths.insert(change.path.clone()) {
                    failures.push(format!("{} is in the patch twice. Put its hunks in one section.", section.path));
                }
            }
        }
        if failures.is_empty() {
            return Ok(plan);
        }
        Err(Error::failure(format!("{}\nNothing was changed. Send the whole patch again.", failures.join("\n"))))
    }

    fn add_section(&mut self, section: &FileSection, context: &Context) -> Result<()> {
        let path = section.path;
        if let FileAction::Add(content) = &section.action {
            self.changes.push(write::build_overwrite_change(path, content, context)?);
            return Ok(());
        }
        let mut change = PendingChange::load_from_path(path, context)?;
        let before = change.before.as_deref().ok_or_else(|| Error::failure(format!("{path} does not exist.")))?;
        if let FileAction::Update { move_to, hunks } = &section.action {
            let hunk_text: String = hunks
                .iter()
                .flat_map(|hunk| hunk.lines.iter().map(|line| line.text).chain(hunk.anchors.iter().copied()))
                .collect();
            change.after = Some(writer::edit_around_secrets(before, &hunk_text, context, |bytes| {
                self.patch_content(bytes, hunks, path)
            })?);
            if let Some(target) = move_to.filter(|target| *target != path) {
                reject_symlink(path, context)?;
                let mut moved = PendingChange::load_from_path(target, context)?;
                moved.require_fully_read(target)?;
                moved.after = change.after.take();
                moved.mode = change.mode;
                moved.unread_error = change.unread_error.clone();
                self.changes.push(moved);
            }
        } else {
            reject_symlink(path, context)?;
            // The read-before-delete check applies only to model calls, not to direct tool calls.
            if context.model.is_some() {
                change.require_fully_read(path)?;
            }
        }
        self.changes.push(change);
        Ok(())
    }

    fn patch_content(&mut self, bytes: &[u8], hunks: &[PatchHunk], path: &str) -> Result<Vec<u8>> {
        document::require_text(bytes, path)?;
        let document = TextDocument::new(bytes);
        let applied = apply::apply_hunks(&document.view, hunks, path).map_err(|mut failures| {
            if notebook::is_notebook(path.as_ref()) {
                failures.push(
                    "A patch works on a notebook's JSON, not on the cells that read shows. Use grep to see it.".into(),
                );
            }
            Error::failure(failures.join("\n"))
        })?;
        self.notes.extend(applied.notes);
        document
            .apply_edits(&applied.edits.iter().map(|(range, text)| (range.clone(), text.as_str())).collect::<Vec<_>>())
    }
}

/// Returns an error if `path` is a symlink, because a delete or move operation in the patch would affect the symlink's
/// target instead.
fn reject_symlink(path: &str, context: &Context) -> Result<()> {
    if context.tool_env.locate(path).is_symlink() {
        return Err(Error::failure(format!("{path} is a link. Delete or move it with bash.")));
    }
    Ok(())
}
