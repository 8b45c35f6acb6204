//! Finds existing files whose names are similar to a missing path.

use std::path::{Path, PathBuf};

use crate::context::text;

const MAX_SIBLINGS: usize = 20_000;

/// Returns the unique existing path that differs from `path` only in its whitespace characters.
pub fn find_whitespace_variant(path: &Path) -> Option<PathBuf> {
    let normalize = |name: &str| name.replace(char::is_whitespace, " ");
    let mut resolved = PathBuf::new();
    for component in path {
        if resolved.join(component).symlink_metadata().is_ok() {
            resolved.push(component);
            continue;
        }
        let expected = normalize(component.to_str()?);
        let candidates: Vec<String> =
            list_file_names(&resolved).into_iter().filter(|name| normalize(name) == expected).collect();
        let [only] = &candidates[..] else { return None };
        resolved.push(only);
    }
    Some(resolved)
}

/// Returns " Did you mean `x`?" for a sibling with a similar name, or an empty string.
pub fn suggest_file_name(path: &Path) -> String {
    let names = path.parent().map(list_file_names).unwrap_or_default();
    text::suggest_name(&path.file_name().unwrap_or_default().to_string_lossy(), names.iter().map(String::as_str))
}

fn list_file_names(directory: &Path) -> Vec<String> {
    let entries = directory.read_dir().into_iter().flatten().flatten().take(MAX_SIBLINGS);
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}
