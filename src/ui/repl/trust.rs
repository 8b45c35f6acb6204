//! The one-time prompt to trust a project's settings.

use std::sync::Arc;

use crate::agent::Setup;
use crate::context::{Result, text};
use crate::os::stdio;

/// Prompts if the project is untrusted, and returns the resulting `Setup`. A denial is cached until the project's
/// settings change.
pub fn prompt_for_trust(setup: Arc<Setup>) -> Result<Arc<Setup>> {
    if setup.trusted || !stdio::is_interactive() {
        return Ok(setup);
    }
    let Some(digest) = setup.project.compute_trust_digest() else { return Ok(setup) };
    let directory = setup.project.directory.display();
    let declined_key = format!("declined {directory}");
    if setup.persistent_store.get_cached_value(&declined_key)?.as_ref() == Some(&digest) {
        return Ok(setup);
    }
    let quote_line = |line: &String| format!("| {}\n", line.replace('\n', "\n| "));
    let lines: String = setup.project.describe_restricted_settings().iter().map(quote_line).collect();
    let prompt = format!(
        "{directory} has settings that could run programs, loosen permissions or redirect requests:\n{lines}\
         Trust them, until they change? [y/N] "
    );
    match stdio::prompt_line(stdio::stdout(), &text::inert(&prompt), true)?
        .map(|answer| answer.to_lowercase())
        .as_deref()
    {
        Some("y" | "yes") => setup.trust_project(),
        Some(_) => {
            // Declining also revokes trust in the earlier version of the settings.
            setup.persistent_store.revoke_trust(&setup.project.store_key)?;
            setup.persistent_store.set_cached_value(&declined_key, &digest)?;
            Ok(setup)
        }
        None => Ok(setup),
    }
}
