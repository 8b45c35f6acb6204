//! The pattern of a file rule, anchored at its base directories.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fast_glob::glob_match;

use super::PathPolicy;
use crate::config::relocate_path;
use crate::os::file;

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// A compiled path pattern. Base directories are compared as bytes and never embedded in a glob, so wildcard characters
/// in their names match literally.
#[derive(Clone, Debug)]
pub(super) struct PathPattern {
    globs: Vec<AnchoredGlob>,
    ignores_case: bool,
}

/// A base path and a glob relative to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct AnchoredGlob {
    base_path: PathBuf,
    /// The glob relative to `base_path`. Empty if the pattern has no wildcard; `base_path` is then the entire pattern.
    glob: String,
}

impl PathPattern {
    /// Compiles `pattern`. If `is_deny` is true, matching is case-insensitive and brackets also match literally.
    pub fn new(pattern: &str, is_deny: bool, path_policy: &PathPolicy) -> PathPattern {
        let pattern = if pattern == "/" { pattern } else { pattern.trim_end_matches('/') };
        let mut globs = anchor_pattern(pattern, is_deny, path_policy);
        if is_deny && let Some(literal) = escape_brackets(pattern) {
            globs.extend(anchor_pattern(&literal, is_deny, path_policy));
        }
        if is_deny && let Some(origin) = &path_policy.workspace.worktree {
            let root = &path_policy.workspace.root;
            let relocated: Vec<_> =
                globs.iter().filter_map(|glob| glob.relocate_glob(&origin.primary_root, root)).collect();
            globs.extend(relocated);
        }
        for anchored in globs.iter_mut().filter(|anchored| !anchored.glob.is_empty()) {
            // The leading slash prevents an initial `!` from negating the glob.
            anchored.glob.insert(0, '/');
            if is_deny {
                anchored.glob.make_ascii_lowercase();
            }
        }
        globs.sort();
        globs.dedup();
        PathPattern { globs, ignores_case: is_deny }
    }

    /// Returns whether the pattern matches `path` or one of its ancestors.
    pub fn matches_path(&self, path: &Path) -> bool {
        self.globs.iter().any(|anchored| match self.strip_base_path(&anchored.base_path, path) {
            None => false,
            Some(_) if anchored.glob.is_empty() => true,
            Some(rest) => {
                let rest = if self.ignores_case { Cow::Owned(rest.to_ascii_lowercase()) } else { Cow::Borrowed(rest) };
                let mut ends = memchr::memchr_iter(b'/', &rest).skip(1).chain([rest.len()]);
                !rest.is_empty() && ends.any(|end| glob_match(&anchored.glob, &rest[..end]))
            }
        })
    }

    /// Returns the bytes of `path` after `base_path`: empty, or starting with a slash.
    fn strip_base_path<'a>(&self, base_path: &Path, path: &'a Path) -> Option<&'a [u8]> {
        let base_path = base_path.as_os_str().as_bytes();
        let base_path = base_path.strip_suffix(b"/").unwrap_or(base_path);
        let (head, rest) = path.as_os_str().as_bytes().split_at_checked(base_path.len())?;
        let is_same = if self.ignores_case { head.eq_ignore_ascii_case(base_path) } else { head == base_path };
        (is_same && matches!(rest, [] | [b'/', ..])).then_some(rest)
    }

    /// Iterates over the paths that the pattern names without wildcards, which require no directory search.
    pub fn iter_literal_paths(&self) -> impl Iterator<Item = &Path> {
        self.globs.iter().filter(|anchored| anchored.matches_entire_base()).map(|anchored| anchored.base_path.as_path())
    }

    /// Iterates over the directories that may contain wildcard matches, each with its maximum search depth.
    pub fn iter_search_roots(&self) -> impl Iterator<Item = (&Path, usize)> {
        self.globs.iter().filter(|anchored| !anchored.matches_entire_base()).map(|anchored| {
            let depth = if anchored.glob.contains("**") { usize::MAX } else { anchored.glob.matches('/').count() };
            (anchored.base_path.as_path(), depth)
        })
    }
}

impl AnchoredGlob {
    /// Returns the glob that matches under `new_root` what this glob matches under `old_root`, if that is anything.
    fn relocate_glob(&self, old_root: &Path, new_root: &Path) -> Option<AnchoredGlob> {
        if self.base_path.starts_with(old_root) {
            return Some(AnchoredGlob {
                base_path: relocate_path(&self.base_path, old_root, new_root),
                ..self.clone()
            });
        }
        if new_root.starts_with(&self.base_path) && self.glob.starts_with("**") {
            return None;
        }
        let mut glob = self.glob.as_str();
        for name in old_root.strip_prefix(&self.base_path).ok()? {
            if glob.is_empty() || glob.starts_with("**") {
                break;
            }
            let (segment, rest) = glob.split_once('/').unwrap_or((glob, ""));
            glob = glob_match(segment, name.as_bytes()).then_some(rest)?;
        }
        Some(AnchoredGlob { base_path: new_root.into(), glob: glob.into() })
    }

    fn matches_entire_base(&self) -> bool {
        ["", "/*", "/**", "/**/*"].contains(&self.glob.as_str())
    }
}

/// Anchors `pattern` at each applicable base directory.
fn anchor_pattern(pattern: &str, is_deny: bool, path_policy: &PathPolicy) -> Vec<AnchoredGlob> {
    let (directory, glob) = split_at_wildcard(pattern);
    let is_file_name = !pattern.contains('/') && pattern != "~";
    let mut globs = Vec::new();
    for base in path_policy.list_base_directories(is_deny) {
        let base_path = path_policy.directories.expand_path(directory, base);
        // A deny rule follows symlinks. An allow rule does not follow a symlink inside the repository.
        if !directory.is_empty() && (is_deny || !base_path.starts_with(base) || directory.contains("..")) {
            globs.push(AnchoredGlob { base_path: file::resolve_path(&base_path), glob: glob.into() });
        }
        globs.push(AnchoredGlob { base_path: base_path.components().collect(), glob: glob.into() });
        if is_file_name && pattern.starts_with('*') {
            globs.push(AnchoredGlob { base_path: base.into(), glob: format!("**/{pattern}") });
        }
    }
    if is_deny && (is_file_name || pattern.starts_with("**")) {
        // The `**/{pattern}` glob at `/` subsumes the other globs. Entries without a glob are retained, because their
        // paths may be symlinks.
        globs.retain(|anchored| anchored.glob.is_empty());
        globs.push(AnchoredGlob { base_path: "/".into(), glob: format!("**/{pattern}") });
    }
    globs
}

/// Splits `pattern` into its leading directories without wildcards and the remaining glob.
pub(crate) fn split_at_wildcard(pattern: &str) -> (&str, &str) {
    match pattern.find(WILDCARDS).map(|offset| pattern[..offset].rfind('/')) {
        None => (pattern, ""),
        Some(None) => ("", pattern),
        Some(Some(slash)) => (&pattern[..slash.max(1)], &pattern[slash + 1..]),
    }
}

/// Returns `pattern` with `[` escaped, for file names such as `app/[id]`, or `None` if it has no bracket.
pub(crate) fn escape_brackets(pattern: &str) -> Option<String> {
    if pattern.contains('[') { Some(pattern.replace('[', "[[]")) } else { None }
}
