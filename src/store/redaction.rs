//! The redaction boundary. A sink either requires a `Redacted` value, as a model request does, or requires a `Redactor`
//! and applies it to every write, as `SessionLog` does.

use std::ops::Deref;

use super::{Compaction, LogEntry, PromptPrefix};
use crate::context::{Diff, Message};

/// Replaces the secrets in text. Implemented by `secrets::Secrets`, which this module cannot import.
pub trait Redactor: Send + Sync {
    /// Redacts `text`, and preserves its number of lines.
    fn redact_text(&self, text: &mut String);
}

/// A value that contains text. Implementations destructure the value, so that a new field does not compile until it is
/// either redacted or ignored.
pub trait Redact {
    fn redact_fields(&mut self, redactor: &dyn Redactor);
}

/// A value that has passed a `Redactor`. It cannot be modified.
#[derive(Clone, Copy, Default)]
pub struct Redacted<T>(pub(super) T);

impl<T: Redact> Redacted<T> {
    pub fn new(mut value: T, redactor: &dyn Redactor) -> Redacted<T> {
        value.redact_fields(redactor);
        Redacted(value)
    }
}

impl<T: Deref> Redacted<T> {
    pub fn as_deref(&self) -> Redacted<&T::Target> {
        Redacted(&self.0)
    }
}

impl<T> Deref for Redacted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Redact for String {
    fn redact_fields(&mut self, redactor: &dyn Redactor) {
        redactor.redact_text(self);
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact_fields(&mut self, redactor: &dyn Redactor) {
        for item in self {
            item.redact_fields(redactor);
        }
    }
}

impl Redact for Diff {
    fn redact_fields(&mut self, redactor: &dyn Redactor) {
        // In the form of a git diff, the redactor recognizes the previous values of a secret file, and private keys.
        let mut text = format!("diff --git a/{}\n@@", self.path.replace('\n', " "));
        for line in self.hunks.iter().flat_map(|hunk| &hunk.lines) {
            text.extend(["\n", line]);
        }
        redactor.redact_text(&mut text);
        for (line, redacted) in self.hunks.iter_mut().flat_map(|hunk| &mut hunk.lines).zip(text.split('\n').skip(2)) {
            redacted.clone_into(line);
        }
    }
}

impl Redact for Message {
    fn redact_fields(&mut self, redactor: &dyn Redactor) {
        let Message {
            content,
            attached,
            thinking,
            user_command,
            diffs,
            // The model generated these fields from redacted input, and a provider requires them back unmodified.
            calls: _,
            replay: _,
            images: _,
            documents: _,
            role: _,
            queued: _,
            pinned: _,
            usage: _,
            call_id: _,
            is_error: _,
            refused: _,
            changed_files: _,
            read_files: _,
        } = self;
        for text in
            [content, attached, thinking].into_iter().chain(user_command.iter_mut().map(|command| &mut command.line))
        {
            redactor.redact_text(text);
        }
        diffs.redact_fields(redactor);
    }
}

impl Redact for LogEntry {
    fn redact_fields(&mut self, redactor: &dyn Redactor) {
        match self {
            LogEntry::Message(message) => message.redact_fields(redactor),
            LogEntry::Prefix(PromptPrefix { system, added, model: _, tools: _, drops_images: _ }) => {
                redactor.redact_text(system);
                added.redact_fields(redactor);
            }
            LogEntry::Compaction(compaction) => {
                let Compaction { summary, request, pinned, changed_files, keep_from: _, only_drops_output: _ } =
                    compaction;
                redactor.redact_text(summary);
                redactor.redact_text(request);
                pinned.redact_fields(redactor);
                changed_files.redact_fields(redactor);
            }
            LogEntry::Error(error) => redactor.redact_text(&mut error.message),
            LogEntry::Clear {} | LogEntry::Undo { from: _ } => {}
        }
    }
}
