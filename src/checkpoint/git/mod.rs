//! Records and restores the git state of the workspace: `HEAD`, local refs, the stash, the index, and the files of an
//! unfinished merge or rebase.
//!
//! The state is a map from a name to a text value. A ref's value has git's format. A file's name is its path in the git
//! directory, and its value is a reference to its stored content.

mod index;
mod plan;
mod repository;
mod tracker;

pub use plan::GitChange;
pub(super) use plan::{GitPlan, RecordedMove, find_branch_switch};
pub(super) use repository::GitRepository;
pub(super) use tracker::GitTracker;

type GitState = std::collections::BTreeMap<String, String>;

pub(super) const HEAD: &str = "HEAD";
const INDEX: &str = "index";
/// The value has one `ID MESSAGE` line per stash, oldest first.
const STASH: &str = "refs/stash";

/// Returns whether `name` is a file in the git directory, as opposed to a ref.
fn is_file_name(name: &str) -> bool {
    name != HEAD && !name.starts_with("refs/")
}
