//! Lists the Markdown files below a directory: jobs, rules, prompts and sub-agent roles.

use std::path::{Path, PathBuf};

/// The maximum number of directory entries per scan. A symlink can point to an arbitrarily large tree, and the scan
/// precedes the first request of every session.
pub const MAX_VISITED_ENTRIES: usize = 10_000;

/// The end of the warning about a symlink without a target.
pub const DANGLING_LINK_REASON: &str = "it is a dangling symlink";

/// Returns the sorted Markdown files under `root`, following symlinks. A `depth` of 1 lists only `root` itself.
pub fn find_markdown_files(root: &Path, depth: usize, warnings: &mut Vec<String>) -> Vec<PathBuf> {
    find_matching_files(root, depth, is_markdown, warnings)
}

/// Like `find_markdown_files`, for the paths that satisfy `predicate`.
pub fn find_matching_files(
    root: &Path,
    depth: usize,
    predicate: fn(&Path) -> bool,
    warnings: &mut Vec<String>,
) -> Vec<PathBuf> {
    let mut files = Vec::new();
    if !root.is_dir() {
        return files;
    }
    let walk = globwalk::GlobWalkerBuilder::new(root, "**").max_depth(depth).follow_links(true).build();
    for (visited, entry) in walk.into_iter().flatten().enumerate() {
        match entry {
            _ if visited == MAX_VISITED_ENTRIES => {
                warnings.push(format_limit_warning(root));
                break;
            }
            Ok(entry) if predicate(entry.path()) && !is_hidden(entry.path()) => files.push(entry.into_path()),
            Err(error) => match error.path() {
                Some(path) if is_hidden(path) => {}
                Some(path) if path.is_symlink() && !path.exists() => {
                    warnings.push(format!("skipped {}: {DANGLING_LINK_REASON}", path.display()));
                }
                _ => warnings.push(format!("skipped a file: {error}")),
            },
            _ => {}
        }
    }
    files.sort();
    files
}

/// Moves the `warnings` about dangling symlinks to `diagnostics`. Uninstalling a tool commonly leaves such links.
pub fn demote_dangling_link_warnings(warnings: &mut Vec<String>, diagnostics: &mut Vec<String>) {
    diagnostics.extend(warnings.extract_if(.., |warning| warning.ends_with(DANGLING_LINK_REASON)));
}

pub fn format_limit_warning(root: &Path) -> String {
    format!("skipped the rest of {}: it holds over {MAX_VISITED_ENTRIES} files and directories", root.display())
}

/// Returns whether `path` is a dotfile, such as a temporary file of an editor or archiver.
pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}
