//! The `/status`, `/clear`, `/compact` and `/context` commands.

use super::CommandContext;
use crate::agent::{self, SessionStatus};
use crate::config::settings::Effort;
use crate::context::{Error, Result, text};
use crate::frontend::{CommandOutput, OutputBlock, OutputRow, SessionView};

pub fn show_status(view: &SessionView, _: &str) -> Result<CommandOutput> {
    let status = view.get_status();
    let SessionStatus { usage, level, .. } = status;
    let abbreviate = text::abbreviate_number;
    let mut rows = vec![
        OutputRow::new("session", format!("{} {}", view.id, text::truncate_line(&view.title, 60)).trim_end()),
        OutputRow::new("directory", view.setup.workspace.cwd.to_string_lossy()),
    ];
    rows.extend(view.branch.as_ref().map(|branch| OutputRow::new("branch", branch)));
    let tokens = format!(
        "{} up, of which {} cached ({}%); {} down",
        abbreviate(usage.sum_prompt_tokens()),
        abbreviate(usage.cache_read_tokens),
        usage.compute_cached_token_percentage().unwrap_or(0),
        abbreviate(usage.output_tokens)
    );
    rows.extend([
        OutputRow::new("model", format!("{}/{}, {}", status.provider, status.model, status.auth)),
        OutputRow::new("effort", status.effort.map_or("the model's default", Effort::name)),
        OutputRow::new("level", format!("{}: {}", level.name(), level.description())),
        OutputRow::new(
            "context",
            format!("{} of {} tokens", abbreviate(status.context_tokens), abbreviate(status.budget_tokens)),
        ),
        OutputRow::new("tokens", tokens),
    ]);
    if usage.sum_total_tokens() > 0 {
        rows.push(OutputRow::new("cost", usage.format_cost()));
    }
    if status.running_task_count > 0 {
        rows.push(OutputRow::new("running", text::format_count(status.running_task_count, "task")));
    }
    Ok(CommandOutput::from_rows(rows))
}

pub fn clear_context(context: &mut CommandContext, _: &str) -> Result<CommandOutput> {
    context.session.clear_conversation()?;
    Ok(CommandOutput::from_text("The context is empty."))
}

pub fn compact_context(context: &mut CommandContext, focus: &str) -> Result<CommandOutput> {
    if context.session.messages().is_empty() {
        return Err(Error::usage("there is nothing to compact yet"));
    }
    let focus = if focus.is_empty() { None } else { Some(focus) };
    context.session.compact(focus, context.output)?;
    Ok(CommandOutput::default())
}

pub fn show_context_breakdown(context: &mut CommandContext, _: &str) -> Result<CommandOutput> {
    let session = &context.session;
    let has_reported_usage = session.messages().iter().any(|message| message.usage.is_some());
    Ok(render_context_breakdown(&session.estimate_context_breakdown(), &session.get_status(), has_reported_usage))
}

/// Runs `/context` during a turn. The turn borrows the session, so the conversation is read from the store.
pub fn show_stored_context_breakdown(view: &SessionView, _: &str) -> Option<Result<CommandOutput>> {
    Some(view.setup.store.load_conversation(&view.id).map(|conversation| {
        let has_reported_usage = conversation.messages.iter().any(|message| message.usage.is_some());
        render_context_breakdown(
            &agent::estimate_context_breakdown(&conversation, conversation.prefix.as_ref()),
            &view.get_status(),
            has_reported_usage,
        )
    }))
}

/// Renders the token estimates in `parts`. If `has_reported_usage` is true, the total is the provider's token count
/// instead of the sum of `parts`.
fn render_context_breakdown(
    parts: &[(String, u64)],
    status: &SessionStatus,
    has_reported_usage: bool,
) -> CommandOutput {
    let estimated: u64 = parts.iter().map(|(_, tokens)| tokens).sum();
    let used = text::abbreviate_number(if has_reported_usage { status.context_tokens } else { estimated });
    let budget = text::abbreviate_number(status.budget_tokens);
    let format_share =
        |tokens: u64| format!("{:>6} {:>3}%", text::abbreviate_number(tokens), tokens * 100 / estimated.max(1));
    let rows = parts.iter().map(|(label, tokens)| OutputRow::new(label, format_share(*tokens))).collect();
    CommandOutput::from_text(format!("{used} of {budget} tokens are used. By estimate:"))
        .with_block(OutputBlock::Rows(rows))
}
