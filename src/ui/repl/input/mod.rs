//! REPL input: key decoding, text editing, history and completion.

mod completion;
mod composer;
mod draft;
mod history;
mod keys;
mod labels;
mod menu;
mod rows;

pub use completion::Completer;
pub use composer::{CompletionStyle, Composer};
pub use draft::Draft;
pub use keys::{Key, KeyDecoder};
pub use labels::find_label_ranges;
pub use menu::{Menu, Picker, filter_items};
pub use rows::{RowLayout, TAB_SPACES};
