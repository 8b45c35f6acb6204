//! The single write path for tools: stores the previous content, then applies all changes atomically.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Context, Need, Outcome, Tool};
use crate::checkpoint::FileWrite;
use crate::config::Workspace;
use crate::context::{Diff, Error, FileFingerprint, Result};
use crate::os::{DirectoryLocks, file};
use crate::secrets::Secrets;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
const NEW_FILE_MODE: u32 = 0o666;

/// A pending change to one file. `None` in `before` or `after` means that the file does not exist.
pub struct PendingChange {
    /// The path with symlinks resolved.
    pub path: PathBuf,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
    /// The mode of the existing file, or the mode for a new file.
    pub mode: u32,
    /// The error phrase to report if the model has not fully read the current content.
    pub unread_error: Option<String>,
}

impl PendingChange {
    /// Reads the current state of `path_argument`. The caller sets `after`.
    pub fn load_from_path(path_argument: &str, context: &Context) -> Result<PendingChange> {
        let path = file::resolve_path(&context.tool_env.locate(path_argument));
        let metadata = path.metadata().ok();
        let fingerprint = metadata.as_ref().map(file::compute_fingerprint);
        Ok(PendingChange {
            before: file::read_bytes(&path, MAX_FILE_BYTES)?,
            after: None,
            mode: metadata.map_or(NEW_FILE_MODE, |metadata| metadata.permissions().mode()),
            unread_error: fingerprint
                .as_ref()
                .and_then(|fingerprint| context.read_tracker.describe_unread_content(&path, fingerprint)),
            path,
        })
    }

    /// Fails unless the model has read the whole file, because replacing or deleting it would lose unread content.
    pub(super) fn require_fully_read(&self, path_argument: &str) -> Result<()> {
        self.unread_error
            .as_ref()
            .map_or(Ok(()), |unread_error| Err(Error::failure(format!("{path_argument} {unread_error}"))))
    }

    fn as_write(&self) -> FileWrite<'_> {
        FileWrite { path: &self.path, before: self.before.as_deref(), after: self.after.as_deref(), mode: self.mode }
    }

    pub fn to_diff(&self, workspace: &Workspace) -> Diff {
        let (before, after) = (self.before.as_deref().unwrap_or_default(), self.after.as_deref().unwrap_or_default());
        Diff::from_contents(workspace.format_display_path(&self.path), before, after)
    }
}

/// Returns the permissions needed to edit `path`. Editing an existing file reveals its content, so it is also a read.
pub(super) fn list_write_needs(path: PathBuf) -> Vec<Need> {
    if path.exists() { vec![Need::Write(path.clone()), Need::Read(path)] } else { vec![Need::Write(path)] }
}

/// Fails if `after` has more redaction placeholders than `before`; writing a placeholder would overwrite a credential.
pub(super) fn reject_redaction_placeholder(after: &[u8], before: &[u8]) -> Result<()> {
    let count = |bytes| memchr::memmem::find_iter(bytes, Secrets::PLACEHOLDER).count();
    if count(after) > count(before) {
        return Err(Secrets::build_placeholder_error());
    }
    Ok(())
}

/// Applies `edit` to a file's `content`. If `model_text` quotes a redaction placeholder, `edit` receives the
/// redacted content, and the real values are restored in the result.
pub(super) fn edit_around_secrets(
    content: &[u8],
    model_text: &str,
    context: &Context,
    edit: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    if model_text.contains(Secrets::PLACEHOLDER) {
        context.tool_env.secrets.edit_redacted_content(content, edit)
    } else {
        edit(content)
    }
}

/// Applies the changes that `tool` computes. Directory locks serialize writers across threads and processes.
pub(super) fn apply_tool_changes(tool: &dyn Tool, arguments: &Value, context: &Context) -> Result<Outcome> {
    let mut changes = tool.preview_changes(arguments, context)?;
    context.journal.prepare_for_write()?;
    let _locks = DirectoryLocks::acquire_locks(changes.iter().map(|change| change.path.as_path()))?;
    if !changes.iter().all(|change| change.as_write().is_current()) {
        // A concurrent writer changed a file, so recompute the changes from the new content.
        changes = tool.preview_changes(arguments, context)?;
    }
    commit_changes(changes, context)
}

fn commit_changes(changes: Vec<PendingChange>, context: &Context) -> Result<Outcome> {
    let workspace = &context.tool_env.workspace;
    for change in &changes {
        reject_redaction_placeholder(
            change.after.as_deref().unwrap_or_default(),
            change.before.as_deref().unwrap_or_default(),
        )?;
    }
    let (changes, unchanged): (Vec<_>, Vec<_>) = changes.into_iter().partition(|change| change.before != change.after);
    let writes: Vec<_> = changes.iter().map(PendingChange::as_write).collect();
    if let Err(error) = context.journal.write_files(&writes) {
        return Err(Error::failure(format!("{}. Nothing was changed.", error.message.trim_end_matches('.'))));
    }
    let mut outcome = Outcome::default();
    let mut lines = Vec::new();
    for change in changes {
        let diff = change.to_diff(workspace);
        lines.push(match (&change.before, &change.after, diff.count_changed_lines()) {
            (_, None, _) => format!("Deleted {}.", diff.path),
            (None, _, (added, _)) => format!("Created {} (+{added}).", diff.path),
            (_, _, (added, removed)) => format!("Edited {} (+{added} -{removed}).", diff.path),
        });
        outcome.diffs.push(diff);
        if change.unread_error.is_none() {
            outcome.read_files.extend(read_file_fingerprint(&change.path));
        }
        if change.after.is_some() {
            outcome.written_paths.push(change.path);
        }
    }
    lines.extend(
        unchanged
            .iter()
            .map(|change| format!("{} already had that content.", workspace.format_display_path(&change.path))),
    );
    outcome.content = lines.join("\n");
    Ok(outcome)
}

pub fn read_file_fingerprint(path: &Path) -> Option<FileFingerprint> {
    Some(FileFingerprint {
        path: path.to_string_lossy().into(),
        fingerprint: file::compute_fingerprint(&path.metadata().ok()?),
        lines: None,
    })
}
