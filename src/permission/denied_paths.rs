//! Expands `read:` deny rules into the paths that the sandbox hides.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::PermissionEngine;
use super::path_pattern::PathPattern;
use crate::git::{self, Index};

/// The search duration above which the result is cached.
const SEARCH_CACHE_THRESHOLD: Duration = Duration::from_millis(100);
/// The cache TTL as a multiple of the search duration, which bounds the fraction of time spent searching.
const CACHE_TTL_FACTOR: u32 = 20;

/// The cached result of a slow search.
pub(super) struct DeniedPathCache {
    paths: Vec<PathBuf>,
    expires_at: Instant,
}

impl PermissionEngine {
    /// Returns the existing files and directories that a `read:` deny rule matches. An unanchored pattern such as
    /// `*.secret` is searched for in the workspace only.
    pub fn find_read_denied_paths(&self) -> Vec<PathBuf> {
        let rules = self.rules.iter_deny_rules().filter(|rule| rule.is_for_tool("read"));
        let patterns: Vec<_> = rules.filter_map(|rule| rule.get_path_pattern(&self.path_policy)).collect();
        let literal_paths = patterns.iter().flat_map(|pattern| pattern.iter_literal_paths());
        let mut denied: Vec<_> = literal_paths.filter_map(|path| path.canonicalize().ok()).collect();
        denied.extend(self.find_matching_paths(&patterns));
        denied.sort();
        denied.dedup();
        denied
    }

    /// Returns a read-denied workspace path that git tracks, and whose content is therefore in the object store.
    pub(super) fn find_tracked_denied_path(&self) -> Option<PathBuf> {
        let mut indexes = HashMap::new();
        self.find_read_denied_paths().into_iter().find(|path| {
            if !self.path_policy.workspace.writable.iter().any(|root| path.starts_with(root)) {
                return false;
            }
            let root = git::find_work_tree(path.ancestors().skip(1));
            let Some(root) = root else { return false };
            let index = indexes.entry(root.to_owned()).or_insert_with(|| Index::from_work_tree(root));
            index.may_contain_path(path.strip_prefix(root).unwrap_or(path))
        })
    }

    fn find_matching_paths(&self, patterns: &[&PathPattern]) -> Vec<PathBuf> {
        let start_time = Instant::now();
        let mut cache = self.rules.denied_path_cache.lock();
        if let Some(cache) = &*cache
            && start_time < cache.expires_at
        {
            return cache.paths.clone();
        }
        let mut searches = Vec::new();
        for (directory, depth) in patterns.iter().flat_map(|pattern| pattern.iter_search_roots()) {
            if depth == usize::MAX && self.path_policy.directories.home.starts_with(directory) {
                searches.extend(self.path_policy.workspace.writable.iter().map(|root| (root.as_path(), depth)));
            } else {
                searches.push((directory, depth));
            }
        }
        searches.sort();
        searches.dedup();
        let mut paths = Vec::new();
        for (directory, depth) in searches {
            collect_matching_paths(directory, depth, patterns, &mut paths);
        }
        let elapsed = start_time.elapsed();
        if elapsed > SEARCH_CACHE_THRESHOLD {
            *cache =
                Some(DeniedPathCache { paths: paths.clone(), expires_at: Instant::now() + elapsed * CACHE_TTL_FACTOR });
        }
        paths
    }
}

fn collect_matching_paths(root: &Path, depth: usize, patterns: &[&PathPattern], paths: &mut Vec<PathBuf>) {
    let mut unvisited = vec![(root.to_owned(), depth)];
    while let Some((directory, depth)) = unvisited.pop() {
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if patterns.iter().any(|pattern| pattern.matches_path(&path)) {
                paths.extend(path.canonicalize());
            } else if depth > 1 && entry.file_name() != ".git" && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                unvisited.push((path, depth - 1));
            }
        }
    }
}
