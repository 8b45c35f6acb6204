//! Labels: short placeholders in a draft for a large paste or an image.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::context::text;
use crate::frontend::line;

/// A paste that exceeds `MAX_PASTED_LINES` or `MAX_PASTED_BYTES` is replaced by a label.
const MAX_PASTED_LINES: usize = 12;
const MAX_PASTED_BYTES: usize = 2000;
const MAX_LABEL_BYTES: usize = 200;
const IMAGE_EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

/// Maps each label to its original content.
#[derive(Default)]
pub struct LabelRegistry {
    contents: HashMap<String, String>,
    paste_count: usize,
    image_count: usize,
}

/// Returns the byte ranges of labels such as `[paste 1: 300 lines]` or `[image 2: shot.png]` in `text`.
pub fn find_label_ranges(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices('[').filter_map(|(start, _)| {
        let inside = &text[start + 1..text.floor_char_boundary(start + MAX_LABEL_BYTES)];
        let numbered = inside.strip_prefix("paste ").or(inside.strip_prefix("image "))?;
        let (number, _) = numbered.split_once(": ")?;
        let end = inside.find(['[', ']', '\n'])?;
        let is_label = number.parse::<usize>().is_ok() && inside[end..].starts_with(']');
        is_label.then_some(start..start + end + 2)
    })
}

impl LabelRegistry {
    /// Returns `content` if printable and within `MAX_PASTED_LINES` and `MAX_PASTED_BYTES`, and otherwise a label. A
    /// command prefix is excluded from the label.
    pub fn collapse_text_to_label(&mut self, mut content: String) -> String {
        let line_count = content.lines().count();
        if line_count <= MAX_PASTED_LINES && content.len() <= MAX_PASTED_BYTES && text::inert(&content) == content {
            return content;
        }
        self.paste_count += 1;
        let label = format!("[paste {}: {}]", self.paste_count, text::format_count(line_count, "line"));
        let command: String = content.drain(..line::get_command_prefix_length(&content)).collect();
        self.contents.insert(label.clone(), content);
        command + &label
    }

    /// Returns a label that expands to an `@` mention of `path`.
    pub fn create_image_label(&mut self, path: &Path) -> String {
        self.image_count += 1;
        let name = path.file_name().unwrap_or_default().to_string_lossy().replace(['[', ']'], "");
        let label = format!("[image {}: {}]", self.image_count, text::inert(&text::truncate_line(&name, 30)));
        self.contents.insert(label.clone(), format!("@\"{}\"", path.display()));
        label
    }

    /// Returns `input` with each label replaced by its content.
    pub fn expand_labels(&self, input: &str) -> String {
        let mut expanded = String::new();
        let mut offset = 0;
        for range in find_label_ranges(input) {
            let label = &input[range.clone()];
            let Some(content) = self.contents.get(label) else { continue };
            expanded.push_str(&input[offset..range.start]);
            // An `@` mention is recognized only at the start of a word.
            if label.starts_with("[image") && expanded.ends_with(|c: char| !c.is_whitespace()) {
                expanded.push(' ');
            }
            expanded.push_str(content);
            offset = range.end;
        }
        expanded + &input[offset..]
    }
}

/// Returns the image paths in `pasted` if `pasted` contains only image paths, as after a drag and drop onto the
/// terminal.
pub fn parse_dropped_images(pasted: &str, resolve_path: impl Fn(&str) -> PathBuf) -> Option<Vec<PathBuf>> {
    if pasted.len() > 16 << 10 {
        return None;
    }
    let resolve_image = |word: &str| {
        let path = match word.strip_prefix("file://") {
            Some(encoded_path) => resolve_path(&percent_encoding::percent_decode_str(encoded_path).decode_utf8().ok()?),
            None => resolve_path(word),
        };
        let extension = path.extension()?.to_str()?.to_lowercase();
        let can_be_mentioned = !path.to_str()?.contains(['"', '\n']);
        (IMAGE_EXTENSIONS.contains(&extension.as_str()) && can_be_mentioned && path.is_file()).then_some(path)
    };
    // Some terminals shell-quote a dropped path; others leave its spaces unescaped.
    if let Some(path) = resolve_image(pasted.trim()) {
        return Some(vec![path]);
    }
    let words = shlex::split(pasted).filter(|words| !words.is_empty())?;
    words.iter().map(|word| resolve_image(word)).collect()
}
