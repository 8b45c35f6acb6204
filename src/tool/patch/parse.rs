//! Parses a patch into file sections and hunks.

use crate::context::{Error, Result};

/// The part of a patch that applies to one file.
pub struct FileSection<'a> {
    pub path: &'a str,
    pub action: FileAction<'a>,
}

/// The operation on a file.
pub enum FileAction<'a> {
    Add(String),
    Delete,
    Update { move_to: Option<&'a str>, hunks: Vec<PatchHunk<'a>> },
}

/// One change with its context lines.
#[derive(Default)]
pub struct PatchHunk<'a> {
    /// The text of the `@@` lines, outermost first, such as a class header and then a method header.
    pub anchors: Vec<&'a str>,
    pub lines: Vec<HunkLine<'a>>,
    pub is_at_end: bool,
}

/// A hunk line without its prefix character.
#[derive(Clone, Copy)]
pub struct HunkLine<'a> {
    pub kind: HunkLineKind,
    pub text: &'a str,
}

/// The role of a line in a hunk.
#[derive(Clone, Copy, PartialEq)]
pub enum HunkLineKind {
    Context,
    Remove,
    Add,
}

impl<'a> PatchHunk<'a> {
    /// Returns the lines without trailing blank context, which may be only a separator before the next hunk or section.
    pub fn trim_trailing_blank_lines(&self) -> &[HunkLine<'a>] {
        let last = self.lines.iter().rposition(|line| line.kind != HunkLineKind::Context || !line.text.is_empty());
        &self.lines[..last.map_or(0, |last| last + 1)]
    }
}

/// Returns the context and removed lines, which the file must contain.
pub fn collect_old_lines<'a>(lines: &[HunkLine<'a>]) -> Vec<&'a str> {
    lines.iter().filter(|line| line.kind != HunkLineKind::Add).map(|line| line.text).collect()
}

pub fn parse_sections(patch: &str) -> Result<Vec<FileSection<'_>>> {
    let lines: Vec<&str> = patch.trim().lines().collect();
    let syntax_error = |number: usize, reason: &str| {
        Error::failure(format!("Line {number} of the patch: {reason}. Nothing was changed."))
    };
    if lines.first().is_none_or(|line| line.trim() != "*** Begin Patch") {
        return Err(syntax_error(1, "expected `*** Begin Patch`"));
    }
    if lines.last().is_none_or(|line| line.trim() != "*** End Patch") {
        return Err(syntax_error(lines.len(), "expected `*** End Patch`"));
    }
    let mut sections = Vec::new();
    for (index, line) in lines[..lines.len() - 1].iter().enumerate().skip(1) {
        parse_line(&mut sections, line).map_err(|reason| syntax_error(index + 1, reason))?;
    }
    if sections.is_empty() { Err(syntax_error(2, "it names no file")) } else { Ok(sections) }
}

/// Adds `line` to `sections`. The error describes the expected syntax.
fn parse_line<'a>(sections: &mut Vec<FileSection<'a>>, line: &'a str) -> Result<(), &'static str> {
    let header = |name: &str| Some(line.strip_prefix("*** ")?.strip_prefix(name)?.trim());
    if let Some(path) = header("Add File:") {
        sections.push(FileSection { path, action: FileAction::Add(String::new()) });
    } else if let Some(path) = header("Delete File:") {
        sections.push(FileSection { path, action: FileAction::Delete });
    } else if let Some(path) = header("Update File:") {
        sections.push(FileSection { path, action: FileAction::Update { move_to: None, hunks: Vec::new() } });
    } else {
        match sections.last_mut().map(|section| &mut section.action) {
            Some(FileAction::Update { move_to, .. }) if header("Move to:").is_some() => *move_to = header("Move to:"),
            Some(FileAction::Update { hunks, .. }) => parse_hunk_line(hunks, line)?,
            Some(FileAction::Add(content)) if let Some(text) = line.strip_prefix('+') => content.extend([text, "\n"]),
            _ if line.trim().is_empty() => {}
            _ => {
                return Err(
                    "expected a `*** Update File:`, `*** Add File:` or `*** Delete File:`, or `+` in an added file",
                );
            }
        }
    }
    Ok(())
}

fn parse_hunk_line<'a>(hunks: &mut Vec<PatchHunk<'a>>, line: &'a str) -> Result<(), &'static str> {
    let anchor = line.strip_prefix("@@");
    let hunk = match hunks.last_mut() {
        Some(hunk) if anchor.is_none() || hunk.lines.is_empty() => hunk,
        _ => hunks.push_mut(PatchHunk::default()),
    };
    if let Some(anchor) = anchor {
        let anchor = anchor.strip_prefix(' ').unwrap_or(anchor).trim_end();
        // Ignore unified-diff line numbers; hunks are located by context.
        let is_line_numbers = anchor.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| c.is_numeric()));
        if !anchor.is_empty() && !is_line_numbers {
            hunk.anchors.push(anchor);
        }
    } else if line.trim_end() == "*** End of File" {
        hunk.is_at_end = true;
    } else {
        let kind = match line.chars().next() {
            None | Some(' ') => HunkLineKind::Context,
            Some('-') => HunkLineKind::Remove,
            Some('+') => HunkLineKind::Add,
            Some(_) => return Err("expected a space, `-`, `+` or `@@` at its start"),
        };
        hunk.lines.push(HunkLine { kind, text: line.get(1..).unwrap_or_default() });
    }
    Ok(())
}
