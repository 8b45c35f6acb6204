//! Status messages that are emitted at most once per session.

use std::cell::RefCell;

use crate::context::{Event, Output};

/// Deduplicates the notices of one session.
#[derive(Default)]
pub(super) struct NoticeEmitter {
    emitted: RefCell<Vec<String>>,
    is_muted: bool,
}

impl NoticeEmitter {
    /// Creates an emitter that discards all notices, for a sub-agent whose parent session has already emitted the same
    /// notices.
    pub fn new_muted() -> NoticeEmitter {
        NoticeEmitter { is_muted: true, ..NoticeEmitter::default() }
    }

    pub fn emit_notice_once(&self, notice: String, output: &dyn Output) {
        let mut emitted = self.emitted.borrow_mut();
        if !self.is_muted && !emitted.contains(&notice) {
            output.emit(Event::new_status(&notice));
            emitted.push(notice);
        }
    }
}
