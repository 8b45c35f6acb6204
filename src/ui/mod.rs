//! The terminal front ends: the REPL, print mode and JSONL.

pub mod approval;
pub mod client;
pub mod draw;
mod external_editor;
mod jsonl;
pub mod login;
mod print;
pub mod repl;
mod stdout;

pub use jsonl::JsonlOutput;
pub use print::PrintOutput;
pub use stdout::BufferedStdout;

use crate::NAME;
use crate::context::{Result, text};
use crate::os::stdio;

/// Writes untrusted `content` to stdout: unchanged to a pipe or file, with control characters escaped on a terminal.
pub fn print_output(content: &str) -> Result<()> {
    let content = if stdio::is_terminal(stdio::stdout()) { text::inert(content) } else { content.into() };
    stdio::write_all(stdio::stdout(), content.as_bytes())
}

/// Writes `message` to stderr, prefixed with the program name.
pub fn print_notice(message: &str) {
    print_progress(&format!("{NAME}: {message}"));
}

/// Writes `line` to stderr. Write errors are ignored because no stream remains for reporting errors.
fn print_progress(line: &str) {
    let _ = stdio::write_all(stdio::stderr(), format!("{}\n", text::inert(line)).as_bytes());
}
