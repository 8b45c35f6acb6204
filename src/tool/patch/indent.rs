//! Re-indents a hunk's added lines to match the file when the hunk's indentation differs.

use super::lines::get_indentation;
use super::parse::{HunkLine, HunkLineKind};

/// The indentation of one old line in the hunk and in the file.
#[derive(Clone, Copy, PartialEq)]
struct IndentSample<'a> {
    in_hunk: &'a str,
    in_file: &'a str,
}

/// Returns the added `lines` with the file's indentation, or `None` if the indentation is ambiguous. `matched` contains
/// the file's lines from the start of the hunk.
pub fn reindent_added_lines(lines: &[HunkLine], matched: &[&str]) -> Option<Vec<String>> {
    let added: Vec<&str> = lines.iter().filter(|line| line.kind == HunkLineKind::Add).map(|line| line.text).collect();
    let (removed, context) = (
        collect_indent_samples(lines, matched, HunkLineKind::Remove),
        collect_indent_samples(lines, matched, HunkLineKind::Context),
    );
    // A context line without its prefix character has one space less indentation; lines with a prefix character are
    // unaffected.
    let lacks_sign = |sample: &IndentSample| sample.in_file.strip_prefix(' ') == Some(sample.in_hunk);
    let is_equal = |sample: &IndentSample| sample.in_hunk == sample.in_file;
    let is_indent_correct = if removed.is_empty() {
        context.iter().all(|s| is_equal(s) || lacks_sign(s))
    } else {
        removed.iter().all(is_equal)
    };
    let shares_wrong_context_indent = |line: &&str| {
        let same_indent = context.iter().filter(|sample| sample.in_hunk == get_indentation(line));
        !line.trim().is_empty() && same_indent.clone().count() > 0 && !same_indent.into_iter().any(is_equal)
    };
    if is_indent_correct && !added.iter().any(shares_wrong_context_indent) {
        return Some(added.into_iter().map(String::from).collect());
    }
    let all = [removed.as_slice(), context.as_slice()].concat();
    let lookup_indent = |line: &str| find_file_indent(&removed, line).or_else(|| find_file_indent(&all, line));
    let mut non_blank = added.iter().filter(|line| !line.trim().is_empty()).peekable();
    // Ambiguous: no added line has the indentation of an old line, so the added lines may already be correct.
    if non_blank.peek().is_some() && !non_blank.any(|line| lookup_indent(line).is_some()) {
        return None;
    }
    let reindent = |line: &str| {
        if line.trim().is_empty() {
            return Some(line.to_owned());
        }
        let indent = get_indentation(line);
        let new = lookup_indent(line)
            .map(String::from)
            .or_else(|| shift_indent(&all, indent))
            .or_else(|| convert_spaces_to_tabs(&all, indent))?;
        Some(new + line.trim_start())
    };
    added.into_iter().map(reindent).collect()
}

fn collect_indent_samples<'a>(
    lines: &[HunkLine<'a>],
    matched: &[&'a str],
    sign: HunkLineKind,
) -> Vec<IndentSample<'a>> {
    let mut samples = Vec::new();
    for (line, in_file) in lines.iter().filter(|line| line.kind != HunkLineKind::Add).zip(matched) {
        let sample = IndentSample { in_hunk: get_indentation(line.text), in_file: get_indentation(in_file) };
        if line.kind == sign && !line.text.trim().is_empty() && !samples.contains(&sample) {
            samples.push(sample);
        }
    }
    samples
}

/// Returns the file indentation that corresponds to the hunk indentation of `line`, if all `samples` are consistent.
fn find_file_indent<'a>(samples: &[IndentSample<'a>], line: &str) -> Option<&'a str> {
    let mut file_indents =
        samples.iter().filter(|sample| sample.in_hunk == get_indentation(line)).map(|sample| sample.in_file);
    let first = file_indents.next()?;
    if file_indents.all(|other| other == first) { Some(first) } else { None }
}

/// Shifts `indent` if all `samples` differ from the file by the same prefix.
fn shift_indent(samples: &[IndentSample], indent: &str) -> Option<String> {
    let first = samples.first()?;
    let shift = |indentation: &str| match first.in_file.strip_suffix(first.in_hunk) {
        Some(missing) => Some(format!("{missing}{indentation}")),
        None => Some(indentation.strip_prefix(first.in_hunk.strip_suffix(first.in_file)?)?.to_owned()),
    };
    let fits_all_samples = samples.iter().all(|sample| shift(sample.in_hunk).as_deref() == Some(sample.in_file));
    shift(indent).filter(|new| fits_all_samples && !(new.contains(' ') && new.contains('\t')))
}

/// Converts `indent` if all `samples` use spaces in the hunk and tabs in the file.
fn convert_spaces_to_tabs(samples: &[IndentSample], indent: &str) -> Option<String> {
    let first = samples.iter().find(|sample| !sample.in_file.is_empty())?;
    let width = first.in_hunk.len() / first.in_file.len();
    let convert = |spaces: &str| {
        let tabs = spaces.len().checked_div(width)?;
        Some("\t".repeat(tabs) + spaces.strip_prefix(&" ".repeat(tabs * width))?)
    };
    let fits_all_samples = samples.iter().all(|sample| convert(sample.in_hunk).as_deref() == Some(sample.in_file));
    if fits_all_samples { convert(indent) } else { None }
}
