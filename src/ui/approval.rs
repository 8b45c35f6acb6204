//! Approval prompts for runs without a REPL.

use std::os::fd::AsFd;

use crate::context::{ApprovalRequest, ApprovalResponse, text};
use crate::frontend::question::{format_option_letters, parse_approval_response};
use crate::os::stdio;

/// Prompts for `request` in plain text if stdin is a terminal.
pub fn prompt_on_terminal(request: &ApprovalRequest) -> ApprovalResponse {
    if !stdio::is_interactive() {
        return ApprovalResponse::Unattended;
    }
    // Prefer `/dev/tty`: stderr may be redirected to a log, where the user would not see the prompt.
    let terminal = std::fs::File::options().write(true).open("/dev/tty");
    let output_fd = terminal.as_ref().map_or(stdio::stderr(), AsFd::as_fd);
    let diffs: String = request.diffs.iter().map(ToString::to_string).collect();
    let mut prompt = format!("Allow {}? Asked because {}.\n{}\n{diffs}", request.tool, request.reason, request.subject);
    loop {
        prompt += &format!("{}: ", format_option_letters(request));
        match stdio::prompt_line(output_fd, &text::inert(&std::mem::take(&mut prompt)), true) {
            Ok(Some(line)) if let Some(answer) = parse_approval_response(&line, request) => return answer,
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => return ApprovalResponse::Unattended,
        }
    }
}
