//! The crate's only parsers of git's files. This module never runs git or writes to a repository.
//!
//! A repository is untrusted input: only regular files are opened, and a missing or malformed file yields no value.

mod config;
#[cfg(target_os = "linux")]
mod config_edit;
mod ignore_rules;
mod index;
mod path_status;
mod refs;
mod repository;

pub use config::{list_config_files, read_hooks_paths, read_submodule_paths};
#[cfg(target_os = "linux")]
pub use config_edit::is_safe_config_edit;
pub use ignore_rules::{IgnoreRules, IgnoreSources};
pub use index::Index;
pub use path_status::PathStatusCache;
#[cfg(target_os = "linux")]
pub use refs::has_ref;
pub use refs::{Head, OPERATION_ENTRIES, REFTABLE, RefSnapshot, is_remote_branch, parse_symbolic_ref, read_head};
pub use repository::{
    Repository, find_git_directory, find_verified_common_directory, find_work_tree, is_linked_worktree, is_work_tree,
    list_nested_repositories,
};
