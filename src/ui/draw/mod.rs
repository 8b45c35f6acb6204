//! Rendering shared by all terminal outputs. This module performs no I/O.
//!
//! A [`Transcript`] converts events to width-independent [`DrawOp`]s. A [`ScrollbackWriter`] writes each operation
//! once; the alt screen stores the operations and lays out only the visible content.

mod block;
mod call;
mod diff;
mod fence;
mod fold;
mod line;
mod markdown;
mod markup;
mod question;
mod scrollback;
mod table;
#[cfg(test)]
mod tests;
pub mod theme;
mod transcript;
mod wrapper;

pub use block::render_block;
pub use call::{CallView, render_incoming_call};
pub use diff::render_diff;
pub use fold::{Reasoning, render_folded_calls};
pub use line::{Span, StyledLine, UNLIMITED_WIDTH, WrapMode, measure_width, render_definition_list};
pub use question::QuestionView;
pub use scrollback::ScrollbackWriter;
pub use table::Table;
pub use theme::ColorMode;
pub use transcript::{DrawOp, Transcript};
