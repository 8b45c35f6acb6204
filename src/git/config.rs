//! Reads values from files in git's config format. Keys match in any section, so results can include unused values.

use std::path::{Path, PathBuf};

use crate::os::file;

/// The maximum include depth, equal to git's limit.
const MAX_INCLUDE_DEPTH: usize = 10;

/// Returns `top_level_files` and every conditionally or unconditionally included file. `expand_path` takes an include's
/// value and the directory of the including file, and returns an absolute path.
pub fn list_config_files(top_level_files: Vec<PathBuf>, expand_path: impl Fn(&str, &Path) -> PathBuf) -> Vec<PathBuf> {
    let mut pending = top_level_files;
    let mut files = Vec::new();
    for _ in 0..MAX_INCLUDE_DEPTH {
        for config_file in std::mem::take(&mut pending) {
            if files.contains(&config_file) {
                continue;
            }
            let directory = config_file.parent().unwrap_or(&config_file);
            for include in read_config_values(&config_file, "path") {
                pending.push(file::resolve_path(&expand_path(&include, directory)));
            }
            files.push(config_file);
        }
    }
    files
}

/// Returns every `core.hooksPath` in `config_file`, unexpanded.
pub fn read_hooks_paths(config_file: &Path) -> Vec<String> {
    read_config_values(config_file, "hookspath")
}

/// Returns the work tree of each submodule in `.gitmodules`, whether or not it is checked out.
pub fn read_submodule_paths(work_tree: &Path) -> Vec<PathBuf> {
    read_config_values(&work_tree.join(".gitmodules"), "path").into_iter().map(|path| work_tree.join(path)).collect()
}

/// Returns `core.worktree`, resolved against `git_directory`.
pub(super) fn read_work_tree(git_directory: &Path) -> Option<PathBuf> {
    read_config_values(&git_directory.join("config"), "worktree").pop().map(|path| git_directory.join(path))
}

/// Returns the non-empty values of `requested_key`, in file order.
fn read_config_values(config_file: &Path, requested_key: &str) -> Vec<String> {
    let content = file::read_text(config_file).ok().flatten().unwrap_or_default();
    let mut values = Vec::new();
    for line in content.lines() {
        let Some((key, value)) = line.split_once('=') else { continue };
        // A key may follow its section header on the same line.
        if key.rsplit(']').next().is_some_and(|key| key.trim().eq_ignore_ascii_case(requested_key)) {
            let value = match value.trim().strip_prefix('"') {
                Some(quoted) => quoted.split('"').next(),
                None => value.split(['#', ';']).next().map(str::trim),
            };
            values.extend(value.filter(|value| !value.is_empty()).map(String::from));
        }
    }
    values
}
