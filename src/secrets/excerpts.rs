//! Extracts secrets from excerpts of secret files: a git diff, or the output of `grep`. An excerpt may contain previous
//! values, or values of another project, that are in no tracked file.

use memchr::{memchr, memmem, memrchr};

use super::detection::{FileKind, SecretExtractor};
use super::known::Secret;
use super::values;

const DIFF_HEADER: &str = "diff --";
/// Substrings of the file names that are recognized at the start of a line of `grep` output.
const FILE_NAME_MARKERS: [&str; 3] = [".env", ".tfvars", "secrets."];
const MAX_PATH_BYTES: usize = 400;

pub(super) fn extract_secrets(text: &[u8]) -> Vec<Secret> {
    let mut secrets = Vec::new();
    let mut scanned_end = 0;
    for offset in memmem::find_iter(text, DIFF_HEADER) {
        let margin = values::count_trailing(&text[..offset], |byte| matches!(byte, b'|' | b' '));
        if offset >= scanned_end && matches!(text[..offset - margin], [] | [.., b'\n']) {
            scanned_end = offset + scan_diff(&text[offset..], margin, &mut secrets);
        }
    }
    for marker in FILE_NAME_MARKERS {
        scanned_end = 0;
        for offset in memmem::find_iter(text, marker) {
            if offset >= scanned_end {
                let start = memrchr(b'\n', &text[..offset]).map_or(0, |newline| newline + 1);
                scanned_end = memchr(b'\n', &text[offset..]).map_or(text.len(), |length| offset + length);
                scan_grep_line(&text[start..scanned_end], offset - start, &mut secrets);
            }
        }
    }
    secrets
}

/// Scans the diff of one file at the start of `text`, and returns the number of bytes scanned. `margin` is the width of
/// the `git log --graph` prefix on each line.
fn scan_diff(text: &[u8], margin: usize, secrets: &mut Vec<Secret>) -> usize {
    let mut lines = text.split_inclusive(|byte| *byte == b'\n');
    let header = lines.next().unwrap_or_default();
    let mut length = header.len();
    let header = String::from_utf8_lossy(header);
    let mut names = header.split_whitespace().filter_map(|path| path.trim_matches('"').rsplit('/').next());
    let Some(kind) = names.find_map(FileKind::from_file_name) else { return length };
    let (mut content, mut has_reached_hunks) = (String::new(), false);
    for raw_line in lines {
        let line = String::from_utf8_lossy(raw_line.get(margin..).unwrap_or_default());
        if line.starts_with("@@") {
            has_reached_hunks = true;
            // The hunk header repeats an earlier line of the file as context.
            content += line.splitn(3, "@@ ").nth(2).unwrap_or_default();
        } else if has_reached_hunks && line.starts_with(['+', '-', ' ', '\\']) {
            content += &line[1..];
        } else if has_reached_hunks || line.trim().is_empty() || line.starts_with(DIFF_HEADER) {
            break;
        }
        length += raw_line.len();
    }
    secrets.extend(SecretExtractor::extract_file_secrets(&content, kind));
    // A hunk may contain lines of a PEM private key without its header.
    let key_lines = content.lines().map(|line| line.trim().trim_end_matches('"'));
    secrets.extend(
        key_lines.filter(|line| values::is_base64(line) && values::is_random_token(line)).map(Secret::from_value),
    );
    length
}

/// Scans `line` if it has the form `[REVISION:]PATH:[NUMBER:]TEXT`, and `marker_offset` is in the file name of `PATH`.
fn scan_grep_line(line: &[u8], marker_offset: usize, secrets: &mut Vec<Secret>) -> Option<()> {
    let path_end = marker_offset + memchr(b':', &line[marker_offset..])?;
    let path = line.get(..path_end).filter(|path| path.len() < MAX_PATH_BYTES && !path.contains(&b' '))?;
    let name = str::from_utf8(path).ok()?.rsplit(['/', ':']).next()?;
    // `process.env:` is code.
    let kind =
        FileKind::from_file_name(name).filter(|_| name != "process.env" && name.bytes().all(is_file_name_byte))?;
    let text = String::from_utf8_lossy(&line[path_end + 1..]);
    let without_number = text.trim_start_matches(|character: char| character.is_ascii_digit()).strip_prefix(':');
    secrets.extend(SecretExtractor::extract_file_secrets(without_number.unwrap_or(&text), kind));
    Some(())
}

fn is_file_name_byte(byte: u8) -> bool {
    values::is_word_byte(byte) || byte == b'.'
}
