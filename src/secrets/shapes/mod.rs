//! Recognizes secrets by their shape in any text. No span contains a newline, so redaction preserves line numbers.

mod assignments;
mod private_keys;
mod tokens;

use std::ops::Range;

/// Appends the byte ranges of the secrets in `text` to `spans`, in any order.
pub(super) fn find_spans(text: &[u8], spans: &mut Vec<Range<usize>>) {
    private_keys::find_spans(text, spans);
    tokens::find_spans(text, spans);
    assignments::find_spans(text, spans);
}
