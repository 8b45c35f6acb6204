//! Plans and applies the reversal of changes to the git state. The state is restored as a unit, because a branch
//! without its index, or `HEAD` without its branch, is inconsistent.

use std::collections::BTreeSet;

use super::index::IndexPlan;
use super::tracker::compare_states;
use super::{GitRepository, GitState, HEAD, INDEX, STASH, is_file_name};
use crate::NAME;
use crate::checkpoint::plan::{Obstacle, Resolution, RestoreOutcome};
use crate::context::{Error, Result};
use crate::git::parse_symbolic_ref;
use crate::os::file;
use crate::store::checkpoints::{CheckpointStore, MovedRef};

/// A change from a step.
#[derive(Clone)]
pub struct RecordedMove {
    pub moved: MovedRef,
    /// The interval in which the change happened, if the user may have made the change.
    pub uncertain_during: Option<String>,
}

/// One part of the git state that a restore changes.
#[derive(Debug, PartialEq)]
pub struct GitChange {
    /// For example "git branch main".
    pub name: String,
    /// The abbreviated value before the restore, for a ref.
    pub previous_value: Option<String>,
    pub is_removal: bool,
}

/// The operations that revert a list of `RecordedMove`s.
pub struct GitPlan<'a> {
    db: &'a CheckpointStore,
    repository: &'a GitRepository,
    current: GitState,
    /// The state to restore, except for the index.
    target: GitState,
    index: Option<IndexPlan<'a>>,
    obstacle: Option<Obstacle>,
}

impl<'a> GitPlan<'a> {
    /// Builds the plan that reverts `moves`, which are ordered oldest first.
    pub fn from_moves(
        db: &'a CheckpointStore,
        repository: &'a GitRepository,
        moves: Vec<RecordedMove>,
        branch_switch: Option<&(String, String)>,
        resolution: Option<Resolution>,
    ) -> GitPlan<'a> {
        let (current, target) = (GitState::new(), GitState::new());
        let mut plan = GitPlan { db, repository, current, target, index: None, obstacle: None };
        if let Err(error) = plan.revert_moves(moves, branch_switch, resolution) {
            plan.obstacle = Some(Obstacle::Blocked(error.message));
        }
        plan
    }

    fn revert_moves(
        &mut self,
        moves: Vec<RecordedMove>,
        branch_switch: Option<&(String, String)>,
        resolution: Option<Resolution>,
    ) -> Result<()> {
        let moves = coalesce_moves(moves);
        if moves.is_empty() {
            return Ok(());
        }
        self.current = self.repository.read_state(self.db, &mut |_| {})?;
        self.target = self.current.clone();
        let (mut uncertain_during, mut conflict) = (None, None);
        for recorded in moves.iter().rev() {
            let (has_changed, new_conflict) = self.revert_move(&recorded.moved)?;
            conflict = conflict.or(new_conflict);
            if has_changed {
                uncertain_during = uncertain_during.or(recorded.uncertain_during.clone());
            }
        }
        if self.list_changes().is_empty() {
            return Ok(());
        }
        if let Some((recorded, current)) = branch_switch {
            return Err(Error::failure(format!("HEAD has moved from {recorded} to {current} since")));
        }
        if let Some(subject) = conflict {
            return Err(Error::failure(format!("{subject} has changed since")));
        }
        self.check_preconditions()?;
        if resolution != Some(Resolution::Overwrite) {
            self.obstacle = uncertain_during.map(Obstacle::Uncertain);
        }
        Ok(())
    }

    /// Reverts `moved` in the target state. Returns whether the target changed, and the name of a conflicting item.
    fn revert_move(&mut self, moved: &MovedRef) -> Result<(bool, Option<String>)> {
        let MovedRef { name, before, after } = moved;
        if name == INDEX {
            let index = match self.index.take() {
                Some(index) => index,
                None => IndexPlan::new(self.db, self.repository, self.current.get(INDEX).map(String::as_str))?,
            };
            let (has_changed, conflict) =
                self.index.insert(index).revert_change(before.as_deref(), after.as_deref())?;
            return Ok((has_changed, conflict.map(|path| format!("the index entry of {path}"))));
        }
        let value = self.target.remove(name);
        let (reverted, has_conflict) = if value == *after || value == *before {
            (before.clone(), false)
        } else if name == STASH {
            (revert_stash_change(&value, before, after), false)
        } else {
            (before.clone(), true)
        };
        let has_changed = reverted != value;
        self.target.extend(reverted.map(|reverted| (name.clone(), reverted)));
        Ok((has_changed, has_conflict.then(|| describe_name(name))))
    }

    /// Returns an error that names the first reason why the target state must not or cannot be written.
    fn check_preconditions(&self) -> Result<()> {
        let moves = compare_states(&self.current, &self.target);
        let other_branches = self.repository.list_branches_of_other_worktrees();
        let mut required_objects = self.index.as_ref().map(IndexPlan::list_required_objects).unwrap_or_default();
        for MovedRef { name, after, .. } in moves.iter().filter(|moved| !is_file_name(&moved.name)) {
            let branch = after.as_deref().and_then(parse_symbolic_ref).unwrap_or(name);
            if other_branches.contains(branch) {
                return Err(Error::failure(format!("{} is checked out in another worktree", describe_name(branch))));
            }
            required_objects.extend(list_object_ids(after));
        }
        let lock_file = self.repository.git_directory.join("index.lock");
        if lock_file.exists() {
            return Err(Error::failure(format!("another git process holds {}", lock_file.display())));
        }
        let input = required_objects.join("\n");
        let listing = self.repository.run_git_with_input(&["cat-file", "--batch-check"], input.as_bytes(), None)?;
        if let Some(id) = String::from_utf8_lossy(&listing).lines().find_map(|line| line.strip_suffix(" missing")) {
            return Err(Error::failure(format!("object {} has been pruned", abbreviate_value(id))));
        }
        match self.find_pushed_commit(&moves)? {
            Some(id) => Err(Error::failure(format!("commit {} has been pushed", abbreviate_value(&id)))),
            None => Ok(()),
        }
    }

    /// Returns a commit that `moves` would drop and that was pushed. Fetched commits can be dropped, so the reflogs of
    /// the remote-tracking branches are used instead of their values.
    fn find_pushed_commit(&self, moves: &[MovedRef]) -> Result<Option<String>> {
        let branch_moves = moves.iter().filter(|moved| moved.name.starts_with("refs/heads/") || moved.name == HEAD);
        let mut revisions: Vec<String> =
            branch_moves.flat_map(|moved| list_object_ids(&moved.before)).map(String::from).collect();
        if revisions.is_empty() || self.repository.run_git(&["for-each-ref", "--count=1", "refs/remotes"])?.is_empty() {
            return Ok(None);
        }
        // A branch that is deleted without new commits drops nothing, because another branch contains its commits.
        let retained = self.target.iter().filter(|(name, _)| name.starts_with("refs/heads/") || *name == HEAD);
        revisions.extend(retained.filter(|(_, id)| parse_symbolic_ref(id).is_none()).map(|(_, id)| format!("^{id}")));
        let list_commits = |revisions: &[String]| -> Result<BTreeSet<String>> {
            let input = revisions.join("\n") + "\n";
            let arguments = ["rev-list", "--ignore-missing", "--stdin"];
            let output = self.repository.run_git_with_input(&arguments, input.as_bytes(), None)?;
            Ok(String::from_utf8_lossy(&output).lines().map(String::from).collect())
        };
        let dropped = list_commits(&revisions)?;
        let arguments = ["log", "--walk-reflogs", "--remotes", "--grep-reflog=update by push", "--format=^%H"];
        revisions.extend(self.repository.run_git(&arguments)?.lines().map(String::from));
        Ok(dropped.difference(&list_commits(&revisions)?).next().cloned())
    }

    fn list_changes(&self) -> Vec<GitChange> {
        let mut changes = Vec::new();
        for MovedRef { name, before, after } in compare_states(&self.current, &self.target) {
            let is_ref = !is_file_name(&name) && name != STASH;
            let previous_value = before.filter(|_| is_ref).map(|value| abbreviate_value(&value));
            let change =
                GitChange { name: describe_name(&name), previous_value, is_removal: is_ref && after.is_none() };
            if !changes.contains(&change) {
                changes.push(change);
            }
        }
        if self.index.as_ref().is_some_and(IndexPlan::has_changes) {
            changes.push(GitChange { name: describe_name(INDEX), previous_value: None, is_removal: false });
        }
        changes
    }

    /// Removes the dropping of stashes from the plan. Returns whether the plan dropped any.
    pub fn retain_stashes(&mut self) -> bool {
        let [current, target] = [&self.current, &self.target].map(|state| state.get(STASH).cloned());
        let mut stashes = split_lines(&target);
        let dropped: Vec<_> = split_lines(&current).into_iter().filter(|stash| !stashes.contains(stash)).collect();
        if self.obstacle.is_some() || dropped.is_empty() {
            return false;
        }
        stashes.extend(dropped);
        self.target.insert(STASH.into(), stashes.join("\n"));
        true
    }

    /// Returns the planned changes and their outcome, or `None` if there is nothing to restore.
    pub fn describe_changes(&self) -> Option<(Vec<GitChange>, RestoreOutcome)> {
        let changes = self.list_changes();
        match &self.obstacle {
            Some(obstacle) => Some((changes, RestoreOutcome::Skipped(obstacle.clone()))),
            None => (!changes.is_empty()).then_some((changes, RestoreOutcome::Complete)),
        }
    }

    /// Returns the changes that `restore_state` will make to everything except the index, whose new content is not
    /// known in advance. `HEAD` is always included, so that a redo can detect a branch switch.
    pub fn list_pending_moves(&self) -> Vec<MovedRef> {
        let mut moves = if self.obstacle.is_none() { compare_states(&self.current, &self.target) } else { Vec::new() };
        if !moves.iter().any(|moved| moved.name == HEAD) {
            let head = self.repository.read_head();
            moves.push(MovedRef { name: HEAD.into(), before: head.clone(), after: head });
        }
        moves
    }

    /// Writes the target state. `record_move` is called with the change of the index. `HEAD` is written last, so that a
    /// retry after a failure does not find a branch switch.
    pub fn restore_state(&self, tag: &str, record_move: impl FnOnce(MovedRef) -> Result<()>) -> Result<()> {
        if self.obstacle.is_some() {
            return Ok(());
        }
        if let Some(index) = self.index.as_ref().filter(|index| index.has_changes()) {
            index.write_entries()?;
            let after = self.repository.read_state(self.db, &mut |_| {})?.remove(INDEX);
            record_move(MovedRef { name: INDEX.into(), before: self.current.get(INDEX).cloned(), after })?;
        }
        let mut moves = compare_states(&self.current, &self.target);
        // Deletions come first, because the branch `a/b` prevents creating the branch `a`.
        moves.sort_by_key(|moved| (moved.name == HEAD, moved.after.is_some()));
        for moved in &moves {
            match moved.name.as_str() {
                STASH => self.write_stashes(moved)?,
                name if is_file_name(name) => self.write_file(moved, tag)?,
                _ => self.write_ref(moved)?,
            }
        }
        Ok(())
    }

    fn write_ref(&self, MovedRef { name, before, after }: &MovedRef) -> Result<()> {
        let reason = format!("{NAME}: restore");
        // Git verifies the old value under its lock. An empty value means that the ref must not exist.
        let old_id = before.as_deref().unwrap_or_default();
        let arguments = match after.as_deref() {
            Some(value) if let Some(target) = parse_symbolic_ref(value) => {
                vec!["symbolic-ref", "-m", &reason, name, target]
            }
            Some(id) if name == HEAD => vec!["update-ref", "-m", &reason, "--no-deref", name, id],
            Some(id) => vec!["update-ref", "-m", &reason, "--create-reflog", name, id, old_id],
            None => vec!["update-ref", "-m", &reason, "-d", name, old_id],
        };
        self.repository.run_git(&arguments)?;
        Ok(())
    }

    /// Adds stashes before it drops any, so that an interruption loses none. Git can only append to the list, so a
    /// stash that must follow a restored one is stored again.
    fn write_stashes(&self, MovedRef { before, after, .. }: &MovedRef) -> Result<()> {
        let current = split_lines(before);
        let mut missing = split_lines(after).into_iter().peekable();
        let obsolete_indexes: Vec<_> =
            (0..current.len()).filter(|index| missing.next_if_eq(&current[*index]).is_none()).collect();
        let mut stash_count = current.len();
        for stash in missing {
            let (id, message) = stash.split_once(' ').unwrap_or((stash, ""));
            self.repository.run_git(&["stash", "store", "-m", message, id])?;
            stash_count += 1;
        }
        // Dropping the oldest first does not renumber the newer stashes.
        for index in obsolete_indexes {
            self.repository.run_git(&["stash", "drop", &format!("stash@{{{}}}", stash_count - 1 - index)])?;
        }
        Ok(())
    }

    fn write_file(&self, MovedRef { name, after, .. }: &MovedRef, tag: &str) -> Result<()> {
        let git_directory = &self.repository.git_directory;
        let path = git_directory.join(name);
        let Some(reference) = after else {
            std::fs::remove_file(&path)?;
            // An empty `rebase-merge` directory still counts as a rebase in progress.
            for directory in path.ancestors().skip(1).take_while(|directory| directory != git_directory) {
                let _ = std::fs::remove_dir(directory);
            }
            return Ok(());
        };
        std::fs::create_dir_all(path.parent().unwrap_or(git_directory))?;
        Ok(file::replace_file_atomically(&path, &self.db.read_referenced_content(reference)?, 0o644, tag)?)
    }
}

/// Follows the recorded values of `HEAD` backwards from its current value. If the user has switched branches, returns
/// the recorded branch and the one that replaced it.
pub fn find_branch_switch(repository: &GitRepository, moves: &[RecordedMove]) -> Option<(String, String)> {
    let mut head = repository.read_head();
    for RecordedMove { moved, .. } in moves.iter().rev().filter(|recorded| recorded.moved.name == HEAD) {
        if head != moved.after {
            return Some((abbreviate_value(moved.after.as_ref()?), abbreviate_value(&head?)));
        }
        head.clone_from(&moved.before);
    }
    None
}

/// Joins consecutive changes of one name that have the same attribution, and drops those without a net change.
fn coalesce_moves(mut moves: Vec<RecordedMove>) -> Vec<RecordedMove> {
    moves.retain(|recorded| recorded.moved.before != recorded.moved.after);
    moves.sort_by(|left, right| left.moved.name.cmp(&right.moved.name));
    moves.dedup_by(|next, previous| {
        let is_consecutive = previous.moved.name == next.moved.name
            && previous.moved.after == next.moved.before
            && previous.uncertain_during == next.uncertain_during;
        if is_consecutive {
            previous.moved.after = next.moved.after.take();
        }
        is_consecutive
    });
    moves.retain(|recorded| recorded.moved.before != recorded.moved.after);
    moves
}

/// Reverts the change from `before` to `after` in the stash list `current`, which the user has changed since.
fn revert_stash_change(current: &Option<String>, before: &Option<String>, after: &Option<String>) -> Option<String> {
    let [current, before, after] = [current, before, after].map(split_lines);
    let old_stashes = before.iter().filter(|stash| current.contains(stash) || !after.contains(stash));
    let new_stashes = current.iter().filter(|stash| !before.contains(stash) && !after.contains(stash));
    Some(old_stashes.chain(new_stashes).copied().collect::<Vec<_>>().join("\n")).filter(|list| !list.is_empty())
}

fn split_lines(value: &Option<String>) -> Vec<&str> {
    value.as_deref().unwrap_or_default().lines().collect()
}

/// Returns the object IDs in the value of a ref or of the stash.
fn list_object_ids(value: &Option<String>) -> impl Iterator<Item = &str> {
    split_lines(value)
        .into_iter()
        .filter(|line| parse_symbolic_ref(line).is_none())
        .filter_map(|line| line.split(' ').next())
}

fn describe_name(name: &str) -> String {
    if let Some(branch) = name.strip_prefix("refs/heads/") {
        return format!("git branch {branch}");
    }
    if let Some(tag) = name.strip_prefix("refs/tags/") {
        return format!("git tag {tag}");
    }
    match name {
        HEAD | INDEX => format!("git {name}"),
        STASH => "git stash".into(),
        _ => "git merge and rebase state".into(),
    }
}

/// Returns the branch name of a symbolic `value`, or the abbreviation of an object ID.
fn abbreviate_value(value: &str) -> String {
    match parse_symbolic_ref(value) {
        Some(target) => target.strip_prefix("refs/heads/").unwrap_or(target).into(),
        None => value.chars().take(10).collect(),
    }
}
