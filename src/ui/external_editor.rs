//! Edits a draft in `$VISUAL` or `$EDITOR`.

use std::process::Command;

use crate::config::read_env_variable;
use crate::context::{Error, Result, text};

pub fn edit_draft_in_external_editor(draft: &str) -> Result<String> {
    let editor = read_env_variable("VISUAL").or_else(|| read_env_variable("EDITOR")).unwrap_or("vi".into());
    let file = tempfile::Builder::new().prefix("message-").suffix(".md").tempfile()?;
    std::fs::write(file.path(), draft)?;
    // Run `editor` through a shell, as git does, since `$VISUAL` or `$EDITOR` may contain flags.
    let status = Command::new("/bin/sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).status()?;
    if !status.success() {
        return Err(Error::failure(format!("`{editor}` failed ({status}), so the draft is unchanged")));
    }
    Ok(text::decode_bytes(&std::fs::read(file.path())?).0.trim_end().into())
}
