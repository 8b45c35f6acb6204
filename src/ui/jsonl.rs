//! `--jsonl`: writes each event as one line of JSON.

use std::rc::Rc;

use super::{BufferedStdout, approval};
use crate::context::{ApprovalRequest, ApprovalResponse, Event, Output};

/// The `Output` implementation for `--jsonl`.
pub struct JsonlOutput(pub Rc<BufferedStdout>);

impl Output for JsonlOutput {
    #[expect(clippy::expect_used, reason = "`Event` has only string map keys, and writing to a `Vec` cannot fail")]
    fn emit(&self, event: Event) {
        if matches!(event, Event::ToolOutput { .. } | Event::AgentProgress { .. } | Event::CallProgress { .. }) {
            return;
        }
        self.0.append_to_buffer(|buffer| {
            let start = buffer.len();
            serde_json::to_writer(&mut *buffer, &event).expect("`Event` is serializable");
            // JSON escapes C0 control characters but not C1, which a terminal may also interpret.
            if memchr::memchr(0xc2, &buffer[start..]).is_some() {
                let line = String::from_utf8_lossy(&buffer.split_off(start)).into_owned();
                let escaped =
                    line.chars().map(|c| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() });
                buffer.extend(escaped.flat_map(String::into_bytes));
            }
            buffer.push(b'\n');
        });
        if !matches!(event, Event::Text { .. } | Event::Thinking { .. }) {
            let _ = self.0.flush();
        }
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        approval::prompt_on_terminal(request)
    }
}
