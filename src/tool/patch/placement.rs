//! Locates a hunk in a file. An exact match uses the first occurrence after the previous hunk, as the format specifies.
//! A fuzzy or out-of-order match must be unique.

use std::ops::Range;

use super::lines::{FileLines, FuzzLevel, LineMatch};
use super::parse::{HunkLine, PatchHunk, collect_old_lines};
use crate::tool::mismatch;

const MAX_LISTED_MATCHES: usize = 5;

/// The location of a hunk in a file.
pub struct Placement<'h, 'a> {
    /// The hunk lines that were matched.
    pub lines: &'h [HunkLine<'a>],
    pub position: LineMatch,
    /// A warning for the model, appended to the message "Hunk 1 went to line 2".
    pub warning: Option<String>,
}

/// The line ranges that a hunk's `@@` anchors may refer to, in file order.
struct AnchorScopes {
    blocks: Vec<Range<usize>>,
    /// Whether all anchors matched exactly, in which case the first match is unambiguous.
    is_exact: bool,
}

/// Locates `hunk`, searching first from `cursor`, the index of the line after the previous hunk. The error is a message
/// fragment appended to a label such as "Hunk 1".
pub fn locate_hunk<'h, 'a>(
    hunk: &'h PatchHunk<'a>,
    file: &FileLines,
    cursor: usize,
) -> Result<Placement<'h, 'a>, String> {
    let scopes = resolve_anchor_scopes(hunk, file)?;
    let mut attempts = vec![&hunk.lines[..]];
    if hunk.trim_trailing_blank_lines().len() < hunk.lines.len() {
        attempts.push(hunk.trim_trailing_blank_lines());
    }
    // A hunk that is out of order or overlaps the previous hunk's context is accepted if its match is unique.
    for (start_line, must_be_unique) in [(cursor, false), (0, true)] {
        for requires_enclosing_block in [true, false] {
            for &lines in &attempts {
                let search = HunkSearch {
                    hunk,
                    file,
                    scopes: scopes.as_ref(),
                    start_line,
                    must_be_unique,
                    requires_enclosing_block,
                };
                if let Some(placement) = search.find_placement(lines)? {
                    return Ok(placement);
                }
            }
        }
    }
    let old = collect_old_lines(hunk.trim_trailing_blank_lines());
    match (file.find_matches(&old).first(), hunk.anchors.last()) {
        (Some(candidate), Some(anchor)) => {
            Err(format!("is at line {}, which is before its `@@ {}`.", candidate.start + 1, anchor.trim()))
        }
        _ => Err(format!("does not fit. {}", mismatch::explain_mismatch(file.text, &old.join("\n")))),
    }
}

fn resolve_anchor_scopes(hunk: &PatchHunk, file: &FileLines) -> Result<Option<AnchorScopes>, String> {
    let mut scopes: Option<AnchorScopes> = None;
    for anchor in &hunk.anchors {
        let whole_lines = file.find_matches(&[anchor]);
        let exact = whole_lines.iter().filter(|candidate| candidate.fuzz <= FuzzLevel::TrailingSpace);
        let outer = scopes.as_ref().map(|outer| outer.blocks.as_slice());
        let mut header_lines = filter_lines_by_scope(outer, exact.map(|candidate| candidate.start).collect());
        let mut is_exact = !header_lines.is_empty();
        if header_lines.is_empty() {
            header_lines = filter_lines_by_scope(outer, whole_lines.iter().map(|candidate| candidate.start).collect());
        }
        if header_lines.is_empty() {
            header_lines = filter_lines_by_scope(outer, file.find_lines_containing(anchor.trim()));
        }
        if header_lines.is_empty() {
            let hint = mismatch::explain_mismatch(file.text, anchor);
            return Err(format!("has `@@ {}`, but the file has no such line there. {hint}", anchor.trim()));
        }
        is_exact &= scopes.is_none_or(|outer| outer.is_exact);
        scopes = Some(AnchorScopes {
            blocks: header_lines.into_iter().map(|header| file.find_block(header)).collect(),
            is_exact,
        });
    }
    Ok(scopes)
}

/// Returns the `lines` inside `blocks`, or, if no line is inside, the `lines` after the start of the first block.
fn filter_lines_by_scope(blocks: Option<&[Range<usize>]>, mut lines: Vec<usize>) -> Vec<usize> {
    let Some(blocks) = blocks else { return lines };
    lines.retain(|line| *line >= blocks[0].start);
    let inside: Vec<usize> =
        lines.iter().copied().filter(|line| find_enclosing_block(blocks, *line).is_some()).collect();
    if inside.is_empty() { lines } else { inside }
}

/// Returns the last block that starts at or before `line`, if that block contains `line`.
fn find_enclosing_block(blocks: &[Range<usize>], line: usize) -> Option<&Range<usize>> {
    blocks[..blocks.partition_point(|block| block.start <= line)].last().filter(|block| block.contains(&line))
}

/// The parameters of one attempt to locate a hunk.
struct HunkSearch<'s> {
    hunk: &'s PatchHunk<'s>,
    file: &'s FileLines<'s>,
    scopes: Option<&'s AnchorScopes>,
    start_line: usize,
    must_be_unique: bool,
    /// Restricts matches to the anchors' blocks instead of all lines after the first anchor.
    requires_enclosing_block: bool,
}

impl HunkSearch<'_> {
    fn find_placement<'h, 'a>(&self, lines: &'h [HunkLine<'a>]) -> Result<Option<Placement<'h, 'a>>, String> {
        let old = collect_old_lines(lines);
        let matches = if old.is_empty() { self.find_insertion_points() } else { self.find_best_matches(&old) };
        let Some((&position, others)) = matches.split_first() else { return Ok(None) };
        if !others.is_empty() && !self.can_use_first_match(position, others[0]) {
            return Err(format_ambiguity_error(&matches));
        }
        Ok(Some(Placement { lines, position, warning: self.build_warning(others) }))
    }

    /// Returns the positions for a hunk without old lines: after its anchor, or else at the end of the file.
    fn find_insertion_points(&self) -> Vec<LineMatch> {
        let match_at = |start| LineMatch { start, fuzz: FuzzLevel::Exact };
        match self.scopes {
            Some(scopes) if !self.hunk.is_at_end => scopes
                .blocks
                .iter()
                .filter(|block| block.start >= self.start_line)
                .map(|block| match_at(block.start + 1))
                .collect(),
            _ => vec![match_at(self.file.lines.len())],
        }
    }

    /// Returns the in-scope matches with the lowest fuzz level.
    fn find_best_matches(&self, old: &[&str]) -> Vec<LineMatch> {
        let mut matches = self.file.find_matches(old);
        matches.retain(|candidate| candidate.start >= self.start_line && self.is_in_scope(candidate.start));
        if self.hunk.is_at_end
            && let Some(last) = matches.last().filter(|last| last.start + old.len() == self.file.lines.len())
        {
            return vec![*last];
        }
        let min_fuzz = matches.iter().map(|candidate| candidate.fuzz).min();
        matches.retain(|candidate| Some(candidate.fuzz) == min_fuzz);
        matches
    }

    fn is_in_scope(&self, line: usize) -> bool {
        match self.scopes {
            None => true,
            Some(scopes) if self.requires_enclosing_block => find_enclosing_block(&scopes.blocks, line).is_some(),
            Some(scopes) => line >= scopes.blocks[0].start,
        }
    }

    fn can_use_first_match(&self, first: LineMatch, second: LineMatch) -> bool {
        if self.must_be_unique || first.fuzz != FuzzLevel::Exact {
            return false;
        }
        let Some(scopes) = self.scopes else { return true };
        let find_preceding_header =
            |line: usize| scopes.blocks.iter().map(|block| block.start).rfind(|header| *header <= line);
        let (header, other_header) = (find_preceding_header(first.start), find_preceding_header(second.start));
        // An anchor before `start_line` is ambiguous: the anchor may refer to the same block or to the next block with
        // the same header.
        header == other_header || (scopes.is_exact && header >= Some(self.start_line))
    }

    fn build_warning(&self, others: &[LineMatch]) -> Option<String> {
        let Some(scopes) = self.scopes else {
            return others
                .first()
                .map(|other| format!(", the first place where it fits; line {} is another", other.start + 1));
        };
        let has_body = |block: &Range<usize>| self.file.lines[block.start + 1..block.end].concat().trim() != "";
        if self.requires_enclosing_block || !scopes.blocks.iter().any(has_body) {
            return None;
        }
        Some(format!(", which is after `{}` but not inside it", self.hunk.anchors.last()?.trim()))
    }
}

fn format_ambiguity_error(matches: &[LineMatch]) -> String {
    let numbers: Vec<String> =
        matches.iter().take(MAX_LISTED_MATCHES).map(|candidate| (candidate.start + 1).to_string()).collect();
    let locations = match &numbers[..] {
        [first, other] => format!("both line {first} and line {other}"),
        _ => format!("{} places, such as lines {}", matches.len(), numbers.join(", ")),
    };
    match matches[0].fuzz {
        FuzzLevel::Exact => format!("fits at {locations}. Give it more context."),
        _ => format!(
            "is not in the file exactly, and nearly fits at {locations}. Copy the lines exactly, with more context."
        ),
    }
}
