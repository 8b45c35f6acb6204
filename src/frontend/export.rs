//! Exports a stored session as Markdown.

use super::format_code_block;
use crate::context::{Message, Result, Role, text};
use crate::store::{Redacted, Redactor, SessionInfo, Store};

const MAX_BRIEF_RESULT_BYTES: usize = 600;

/// The level of detail in a Markdown export.
#[derive(Clone, Copy, PartialEq)]
pub enum ExportDetail {
    /// Truncates long tool results, and omits attachments and reasoning.
    Brief,
    Full,
}

/// Renders the session `info` as Markdown, excluding undone turns. The text is redacted again, because a secret may
/// have become known after it was stored.
pub fn render_markdown(
    store: &Store,
    info: &SessionInfo,
    detail: ExportDetail,
    redactor: &dyn Redactor,
) -> Result<Redacted<String>> {
    let SessionInfo { id, title, provider, model, usage, .. } = info;
    let mut markdown = format!(
        "# {title}\n\nSession {id}, {}, {provider}/{model}, {}.\n",
        info.format_updated_time(),
        usage.format_cost()
    );
    let mut last_speaker = None;
    for message in store.load_transcript(id, usize::MAX)? {
        let speaker = match message.role {
            Role::User => Some("User"),
            Role::Assistant => Some("Assistant"),
            Role::Tool | Role::Note => last_speaker,
        };
        if speaker != last_speaker
            && let Some(heading) = speaker
        {
            markdown += &format!("\n## {heading}\n");
            last_speaker = speaker;
        }
        for block in render_message_blocks(&message, detail).iter().filter(|block| !block.trim().is_empty()) {
            markdown += &format!("\n{block}");
        }
    }
    Ok(Redacted::new(markdown, redactor))
}

fn render_message_blocks(message: &Message, detail: ExportDetail) -> Vec<String> {
    let is_full = detail == ExportDetail::Full;
    let mut blocks = Vec::new();
    match message.role {
        Role::Note => blocks.push(format_blockquote(&message.content)),
        Role::Tool if is_full => blocks.push(format_code_block("", &message.content)),
        Role::Tool => {
            blocks.push(format_code_block("", &text::truncate_middle(&message.content, MAX_BRIEF_RESULT_BYTES)))
        }
        Role::User | Role::Assistant => {
            if is_full {
                blocks.push(format_blockquote(&message.thinking));
            }
            blocks.push(format!("{}\n", message.content.trim()));
        }
    }
    if is_full && !message.attached.is_empty() {
        blocks.push(format_code_block("", &message.attached));
    }
    blocks.extend(
        message
            .calls
            .iter()
            .map(|call| format_code_block("", &format!("{} {}", call.name, call.summarize_arguments()))),
    );
    blocks.extend(message.diffs.iter().map(|diff| format_code_block("diff", &diff.to_string())));
    blocks
}

fn format_blockquote(text: &str) -> String {
    text.trim().lines().map(|line| format!("> {line}\n")).collect()
}
