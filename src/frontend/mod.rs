//! Logic shared by all front ends, independent of the terminal.
//!
//! A front end passes each line to [`dispatch_line`] and renders the result. Lines entered during a turn go to
//! [`dispatch_line_during_turn`], and then to an [`InputQueue`].

pub mod commands;
mod dispatch;
pub mod export;
pub mod highlight;
pub mod import;
pub mod level;
pub mod line;
pub mod live;
pub mod notices;
mod output;
mod progress;
pub mod question;
mod queue;
mod replay;
mod session_view;

pub use dispatch::{DispatchResult, check_script_prompt, dispatch_line, dispatch_line_during_turn};
pub use output::{CommandOutput, FrontEndAction, OutputBlock, OutputRow, PickerItem, PickerList, format_code_block};
pub use progress::{IncomingCall, TurnRecording};
pub use queue::InputQueue;
pub use replay::{ReplayLimit, ReplayStep, replay_log, replay_session};
pub use session_view::SessionView;

/// The kind of front end, which determines the available commands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrontEnd {
    /// The REPL, in any mode.
    Terminal,
    /// The web page or an ACP editor. Bound to one session, without `!command`.
    Server,
    /// `-p`, which runs one turn and has no commands.
    Script,
}
