//! The `/worktree` and `/merge` commands.

use super::{CommandContext, build_usage_error};
use crate::agent::WorktreeSelection;
use crate::context::Result;
use crate::frontend::{CommandOutput, DispatchResult, notices};
use crate::worktree::ConflictMarkers;

/// Moves the session into the worktree `name`. Without `name`, a session that has a worktree stays there.
pub fn enter_worktree(context: &mut CommandContext, name: &str) -> Result<CommandOutput> {
    let session = &mut *context.session;
    match session.get_worktree() {
        Some(worktree) if name.is_empty() || name == worktree.name => {}
        _ if name.is_empty() => session.enter_worktree(&WorktreeSelection::New)?,
        _ => session.enter_worktree(&WorktreeSelection::Named(name.into()))?,
    }
    Ok(CommandOutput::from_text(notices::format_worktree_notice(session).unwrap_or_default()))
}

pub fn merge_worktree(context: &mut CommandContext, arguments: &str) -> Result<DispatchResult> {
    const ADVICE: &str = "`/merge resolve` has the model resolve that here.";
    let (markers, turn) = match arguments {
        "" => (ConflictMarkers::default(), None),
        "resolve" => context.session.resolve_conflicts(context.output)?,
        _ => return Err(build_usage_error("merge")),
    };
    let output = match turn {
        Some(Err(_)) => CommandOutput::default(),
        _ => CommandOutput::from_text(context.session.merge_worktree(&markers, ADVICE, context.output)?),
    };
    Ok(DispatchResult { turn, output, is_unsent: false })
}
