//! The data types shared by all other layers. This module performs no I/O.
//!
//! A turn reports [`Event`]s to an [`Output`] and ends with a [`TurnResult`] or an [`Error`]. The history consists of
//! [`Message`]s. Untrusted text must be escaped with [`text::inert`] before being written to a terminal.

mod approval;
mod call;
mod check;
mod diff;
mod error;
mod event;
pub(crate) mod json_rpc;
mod lines;
mod message;
#[cfg(test)]
mod properties;
#[cfg(test)]
pub(crate) mod random_input;
mod schema;
pub mod text;
mod usage;

pub(crate) use approval::check_missing_approvals;
pub use approval::{ApprovalRequest, ApprovalResponse, Level, Refusal};
pub(crate) use call::UserCommand;
pub use call::{CallStatus, ToolKind};
pub use check::{AttemptReport, ChangeSize, CheckReport};
pub use diff::{Diff, Hunk};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, ModelQuestion, NullOutput, Output, TurnResult};
pub(crate) use lines::LineSplitter;
pub use message::{Document, FileFingerprint, Image, Message, RawReply, Role, ToolCall, ToolSpec};
pub use schema::Schema;
pub use usage::Usage;
