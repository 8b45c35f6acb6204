//! Incremental updates for a streaming reply, with total cost linear in the reply length.
//!
//! Finished blocks are sent once. The last block is resent when its length increases. Above `MAX_EAGER_PARSE_BYTES`,
//! that block is resent only after a 12.5% increase, with plain text updates in between.

use pulldown_cmark::Event;
use serde::Serialize;

use super::markdown::{create_parser, render_markdown};
use super::markup::Markup;

/// The maximum size in bytes of an unfinished block that is reparsed on every update.
const MAX_EAGER_PARSE_BYTES: usize = 2000;

/// An update to the reply that a tab displays.
#[derive(Serialize)]
#[serde(untagged)]
pub enum TextChange<'a> {
    /// Finished blocks to append, and a replacement for the unfinished last block.
    Blocks { finished: Markup, tail: Markup },
    /// Plain text to append to the last block.
    Plain { more: &'a str },
    /// The complete reply, which replaces all earlier updates.
    Whole { whole: Markup },
}

/// The byte offsets up to which a reply's source has been sent to one tab.
#[derive(Default)]
pub struct ReplyProgress {
    finished_bytes: usize,
    parsed_bytes: usize,
    sent_bytes: usize,
}

impl ReplyProgress {
    pub fn compute_update<'a>(&mut self, source: &'a str) -> Option<TextChange<'a>> {
        let new_text = &source[self.sent_bytes..];
        if new_text.is_empty() {
            return None;
        }
        self.sent_bytes = source.len();
        let open_block = &source[self.finished_bytes..];
        if open_block.len() > MAX_EAGER_PARSE_BYTES && source.len() - self.parsed_bytes < open_block.len() / 8 {
            return Some(TextChange::Plain { more: new_text });
        }
        let (finished, tail) = open_block.split_at(find_last_block_start(open_block));
        self.finished_bytes += finished.len();
        self.parsed_bytes = source.len();
        Some(TextChange::Blocks { finished: render_markdown(finished), tail: render_markdown(tail) })
    }

    /// Renders the complete `source` again, since a link definition may be in a different block from its reference.
    pub fn compute_final_update(&mut self, source: &str) -> TextChange<'static> {
        *self = ReplyProgress::default();
        TextChange::Whole { whole: render_markdown(source) }
    }
}

/// Returns the start offset of the last top-level block. Only complete lines are parsed, because an incomplete `2` may
/// become the list marker `2. `.
fn find_last_block_start(source: &str) -> usize {
    let complete_lines = &source[..source.rfind('\n').map_or(0, |offset| offset + 1)];
    let mut depth = 0;
    let mut start = 0;
    for (event, range) in create_parser(complete_lines).into_offset_iter() {
        if depth == 0 {
            start = range.start;
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    source[..start].rfind('\n').map_or(0, |offset| offset + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_same_markup_at_every_split_offset() {
        let source = "# Tïtle\n\ntext\n===\n1. a\n\n2. b\n   - c\n\n```\nx\n\ny\n```\n\
                      | a | b |\n|--:|---|\n| 1 | 2 |\n\n    code\n\n> q\nr\n\n---\nend";
        let (mut progress, mut finished) = (ReplyProgress::default(), Vec::new());
        for end in (1..=source.len()).filter(|end| source.is_char_boundary(*end)) {
            let Some(TextChange::Blocks { finished: new_blocks, tail }) = progress.compute_update(&source[..end])
            else {
                panic!("at {end}")
            };
            finished.extend(new_blocks.0);
            assert_eq!(
                [finished.clone(), tail.0].concat(),
                render_markdown(&source[..end]).0,
                "after {:?}",
                &source[..end]
            );
        }
        assert!(progress.finished_bytes > source.len() - 10);
    }

    #[test]
    fn sends_bytes_linear_in_reply_length() {
        for (start, chunk) in [("```\n", "let x = 1;\n"), ("", "- an item\n"), ("", "one line "), ("", "A block.\n\n")]
        {
            let (mut progress, mut source, mut update_sizes) = (ReplyProgress::default(), start.to_owned(), Vec::new());
            for _ in 0..8000 {
                source += chunk;
                update_sizes.push(serde_json::to_string(&progress.compute_update(&source)).unwrap().len());
            }
            let (first_half_bytes, total_bytes) =
                (update_sizes[..4000].iter().sum::<usize>(), update_sizes.iter().sum::<usize>());
            assert!(
                total_bytes < first_half_bytes * 5 / 2,
                "{chunk:?}: {first_half_bytes} bytes for half of it, {total_bytes} for all"
            );
        }
    }
}
