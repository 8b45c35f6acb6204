//! A glob filter for a directory walk.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use super::listing::get_file_name;
use crate::config::Workspace;
use crate::context::{Error, Result};
use crate::permission::{escape_brackets, split_at_wildcard};

/// A glob matched against paths relative to `root`. A pattern without a slash matches file names at any depth.
pub struct GlobFilter {
    matcher: GlobSet,
    matches_file_name: bool,
    is_negated: bool,
    /// The common ancestor of all matches. Directories outside `base_directory` are skipped.
    base_directory: PathBuf,
    root: PathBuf,
    /// The pattern's path components that have no wildcard.
    literal_names: Vec<String>,
}

impl GlobFilter {
    pub fn new(pattern: &str, root: &Path, workspace: &Workspace) -> Result<GlobFilter> {
        let is_negated = pattern.starts_with('!');
        let pattern =
            strip_root_prefix(pattern.strip_prefix('!').unwrap_or(pattern).trim_end_matches('/'), root, workspace);
        let matches_file_name = !pattern.trim_start_matches("**/").contains('/') && !pattern.starts_with("./");
        let pattern = pattern.trim_start_matches(if matches_file_name { "**/" } else { "./" });
        let build = |pattern: &str| GlobBuilder::new(pattern).literal_separator(true).build();
        let literal = escape_brackets(pattern).and_then(|literal| build(&literal).ok());
        let matcher = build(pattern)
            .and_then(|glob| GlobSet::new([glob].into_iter().chain(literal)))
            .map_err(|error| Error::failure(format!("`{pattern}` is not a glob: {}.", error.kind())))?;
        let base_directory = root.join(if matches_file_name || is_negated { "" } else { split_at_wildcard(pattern).0 });
        let is_literal = |component: &&str| !is_negated && !component.contains(['*', '?', '{']);
        let literal_names = pattern.split('/').filter(is_literal).map(String::from).collect();
        Ok(GlobFilter { matcher, matches_file_name, is_negated, base_directory, root: root.into(), literal_names })
    }

    pub fn matches_path(&self, path: &Path) -> bool {
        let candidate = if self.matches_file_name {
            Path::new(OsStr::from_bytes(get_file_name(path)))
        } else {
            path.strip_prefix(&self.root).unwrap_or(path)
        };
        self.matcher.is_match(candidate) != self.is_negated
    }

    pub fn may_match_descendant(&self, directory: &Path) -> bool {
        directory.starts_with(&self.base_directory) || self.base_directory.starts_with(directory)
    }

    /// Returns whether the file name of `path` appears literally in the pattern, which overrides ignore rules.
    pub fn has_literal_name(&self, path: &Path) -> bool {
        self.literal_names.iter().any(|name| name.as_bytes() == get_file_name(path))
    }

    /// Returns whether `directory` appears literally in a path pattern, so that its descendants may match.
    pub fn has_literal_ancestor(&self, directory: &Path) -> bool {
        !self.matches_file_name && self.has_literal_name(directory)
    }
}

/// Makes `pattern` relative to `root`. Models often repeat the root path, absolute or relative to the working
/// directory.
fn strip_root_prefix(pattern: &str, root: &Path, workspace: &Workspace) -> String {
    for prefix in [root.to_string_lossy().into_owned(), workspace.format_display_path(root)] {
        if let Some(rest) = pattern.strip_prefix(&prefix).and_then(|rest| rest.strip_prefix('/'))
            && (prefix.starts_with('/') || !root.join(&prefix).exists())
        {
            return format!("./{rest}");
        }
    }
    pattern.into()
}
