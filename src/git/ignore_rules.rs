//! The ignore rules for a directory, from `.ignore`, `.gitignore`, `info/exclude` and the global excludes file. The
//! `ignore` crate performs the matching. The crate's walker is not used, because it opens ignore files of any type and
//! would block indefinitely on a FIFO or device.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{self, Gitignore, GitignoreBuilder};

use super::repository::{find_exclude_file, is_work_tree};
use crate::context::text;
use crate::os::file;

const MAX_IGNORE_FILE_BYTES: u64 = 4 << 20;
/// A file name that only a catch-all pattern matches.
const PROBE_NAME: &str = "\u{1}";

/// The ignore rules for one directory. Cheap to clone. The default value has no rules.
#[derive(Clone, Default)]
pub struct IgnoreRules {
    /// The matchers from `.ignore` files, outermost directory first. These matchers take precedence over
    /// `git_matchers`.
    dot_ignore_matchers: Arc<Vec<Arc<Gitignore>>>,
    /// The matchers from git's ignore files, in order of increasing precedence.
    git_matchers: Arc<Vec<Arc<Gitignore>>>,
    /// Whether all ignore rules are disabled; true inside an ignored directory that was requested explicitly.
    is_disabled: bool,
}

/// Flags that indicate whether `.ignore`, `.gitignore` and `.git` exist in a directory.
#[derive(Clone, Copy, Default)]
pub struct IgnoreSources {
    pub dot_ignore: bool,
    pub git_ignore: bool,
    pub git: bool,
}

impl IgnoreRules {
    /// Loads the rules for an explicitly requested `directory`. Appends unreadable ignore files to `unreadable_files`.
    pub fn load_root_rules(directory: &Path, unreadable_files: &mut Vec<PathBuf>) -> IgnoreRules {
        let home = dirs::home_dir();
        // A repository at the home directory tracks dotfiles; its rules do not apply to the projects under it.
        let is_repository = |directory: &Path| Some(directory) != home.as_deref() && is_work_tree(directory);
        let mut ancestors = Vec::new();
        for ancestor in directory.ancestors() {
            ancestors.push(ancestor);
            if Some(ancestor) == home.as_deref() {
                break;
            }
        }
        let mut rules = IgnoreRules {
            git_matchers: Arc::new(load_global_excludes(Path::new("/"), unreadable_files)),
            ..IgnoreRules::default()
        };
        let mut is_in_repository = false;
        for ancestor in ancestors.into_iter().rev() {
            let files = IgnoreSources { dot_ignore: true, git_ignore: true, git: is_repository(ancestor) };
            is_in_repository |= files.git;
            if ancestor.parent().is_some() && rules.is_ignored(ancestor, true) {
                rules = IgnoreRules::new_disabled();
            }
            rules = rules.extend_for_directory(ancestor, files, unreadable_files);
            // Outside a repository, a catch-all pattern targets untracked files (for example in Debian sources), so
            // disable the pattern.
            if !files.git && (ancestor == directory || !is_in_repository) && rules.ignores_all_entries(ancestor) {
                rules = IgnoreRules::new_disabled();
            }
        }
        rules
    }

    pub fn new_disabled() -> IgnoreRules {
        IgnoreRules { is_disabled: true, ..IgnoreRules::default() }
    }

    /// Returns these rules extended with the ignore files in the child `directory`.
    pub fn extend_for_directory(
        &self,
        directory: &Path,
        files: IgnoreSources,
        unreadable_files: &mut Vec<PathBuf>,
    ) -> IgnoreRules {
        let mut rules = self.clone();
        if files.git {
            let mut git_matchers = load_global_excludes(directory, unreadable_files);
            git_matchers.extend(load_ignore_file(&find_exclude_file(directory), directory, unreadable_files));
            rules.git_matchers = Arc::new(git_matchers);
            rules.is_disabled = false;
        }
        if rules.is_disabled {
            return rules;
        }
        if files.git_ignore
            && let Some(loaded) = load_ignore_file(&directory.join(".gitignore"), directory, unreadable_files)
        {
            Arc::make_mut(&mut rules.git_matchers).push(loaded);
        }
        if files.dot_ignore
            && let Some(loaded) = load_ignore_file(&directory.join(".ignore"), directory, unreadable_files)
        {
            Arc::make_mut(&mut rules.dot_ignore_matchers).push(loaded);
        }
        rules
    }

    pub fn is_ignored(&self, path: &Path, is_directory: bool) -> bool {
        let by_precedence = self.dot_ignore_matchers.iter().rev().chain(self.git_matchers.iter().rev());
        let mut verdicts = by_precedence.map(|rules| rules.matched(path, is_directory));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// Returns whether a catch-all pattern applies, such as `build/*` or the `*` in a virtual environment's
    /// `.gitignore`.
    pub fn ignores_all_entries(&self, directory: &Path) -> bool {
        self.is_ignored(&directory.join(PROBE_NAME), false)
    }
}

fn load_global_excludes(base: &Path, unreadable_files: &mut Vec<PathBuf>) -> Vec<Arc<Gitignore>> {
    gitignore::gitconfig_excludes_path()
        .and_then(|path| load_ignore_file(&path, base, unreadable_files))
        .into_iter()
        .collect()
}

/// Loads the ignore file at `path`, with patterns relative to `base`.
fn load_ignore_file(path: &Path, base: &Path, unreadable_files: &mut Vec<PathBuf>) -> Option<Arc<Gitignore>> {
    let Ok(bytes) = file::read_bytes(path, MAX_IGNORE_FILE_BYTES) else {
        unreadable_files.push(path.into());
        return None;
    };
    let mut builder = GitignoreBuilder::new(base);
    for line in text::decode_bytes(&bytes?).0.lines() {
        // Skip invalid patterns, as git does.
        let _ = builder.add_line(None, line);
    }
    builder.build().ok().filter(|rules| !rules.is_empty()).map(Arc::new)
}
