//! The three-way merge of file contents.

use similar::TextMerge;

/// Combines the changes that `ours` and `theirs` each made to `base`, line by line and in any text encoding that has no
/// NUL bytes. Returns `None` if the changes overlap or are adjacent, or if both sides changed a binary file.
pub fn merge_contents(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    if theirs == base || theirs == ours {
        return Some(ours.to_vec());
    }
    if ours == base {
        return Some(theirs.to_vec());
    }
    if [base, ours, theirs].iter().any(|content| content.contains(&0)) {
        return None;
    }
    let merge = TextMerge::from_lines(base, ours, theirs);
    if merge.is_conflicted() {
        return None;
    }
    let mut merged = Vec::new();
    merge.to_writer(&mut merged).ok()?;
    Some(merged)
}
