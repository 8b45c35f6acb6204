//! Word wrapping of a draft, shared by rendering and vertical cursor movement.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use crate::ui::draw::measure_width;

/// The rendering of a tab character in a draft.
pub const TAB_SPACES: &str = "    ";

/// The rows of word-wrapped text. A row's range includes the space at its break, but not a newline.
pub struct RowLayout<'a> {
    text: &'a str,
    pub ranges: Vec<Range<usize>>,
}

fn measure_display_width(text: &str) -> usize {
    measure_width(text) + text.matches('\t').count() * (TAB_SPACES.len() - 1)
}

impl<'a> RowLayout<'a> {
    /// Wraps `text` at `width`. A row may use one extra column for a trailing space or the cursor.
    pub fn new(text: &'a str, width: usize) -> RowLayout<'a> {
        let mut ranges = Vec::new();
        let mut start = 0;
        let mut used_columns = 0;
        let mut word_start = 0;
        for (offset, grapheme) in text.grapheme_indices(true) {
            let end = offset + grapheme.len();
            if grapheme == "\n" {
                ranges.push(start..offset);
                start = end;
                used_columns = 0;
                continue;
            }
            let max_columns = if grapheme == " " { width + 1 } else { width };
            if used_columns + measure_display_width(grapheme) > max_columns && offset > start {
                let row_end = if word_start > start { word_start } else { offset };
                ranges.push(start..row_end);
                start = row_end;
                used_columns = measure_display_width(&text[start..offset]);
            }
            used_columns += measure_display_width(grapheme);
            if grapheme == " " {
                word_start = end;
            }
        }
        if used_columns > width {
            ranges.push(start..text.len());
            start = text.len();
        }
        ranges.push(start..text.len());
        RowLayout { text, ranges }
    }

    /// Returns the row and column of the byte `offset`.
    pub fn convert_offset_to_position(&self, offset: usize) -> (usize, usize) {
        let row = self.ranges.partition_point(|range| range.start <= offset) - 1;
        (row, measure_display_width(&self.text[self.ranges[row].start..offset]))
    }

    /// Returns the byte offset in `row` nearest to `column`, or `None` if `row` is out of range.
    pub fn convert_position_to_offset(&self, row: usize, column: usize) -> Option<usize> {
        let range = self.ranges.get(row)?;
        // The end offset of a wrapped row belongs to the next row.
        let wrapped = self.ranges.get(row + 1).is_some_and(|next| next.start == range.end);
        let mut offset = range.start;
        let mut used_columns = 0;
        for grapheme in self.text[range.clone()].graphemes(true) {
            used_columns += measure_display_width(grapheme);
            if used_columns > column || (wrapped && offset + grapheme.len() == range.end) {
                break;
            }
            offset += grapheme.len();
        }
        Some(offset)
    }
}
