//! Runs a session in a worktree, and merges a worktree as a turn of a session in its original.

use std::sync::Arc;

use super::history::History;
use super::hooks::HookRunner;
use super::tool_registry::ToolAccess;
use super::{FlagRole, Options, Session, Setup, Start, ToolRegistry, guards};
use crate::NAME;
use crate::config::{Workspace, relocate_path};
use crate::context::{ChangeSize, Error, Event, Message, Output, Result, Role, TurnResult};
use crate::store::SessionOrigin;
use crate::worktree::{ConflictMarkers, Worktree, WorktreeLease};

/// The worktree in which a session opens.
#[derive(Clone, Debug, PartialEq)]
pub enum WorktreeSelection {
    /// A new worktree with a random name.
    New,
    /// The worktree with this name, which is created if it does not exist.
    Named(String),
}

impl Setup {
    /// Loads the setup for the equivalent of the working directory in `worktree`.
    pub(super) fn load_for_worktree(&self, worktree: &Worktree, options: Options) -> Result<Arc<Setup>> {
        let cwd = Some(worktree.locate_equivalent_directory(&self.workspace));
        let setup = self.load_related_setup(Options { cwd, worktree: None, ..options })?;
        guards::require_trusted_guard_hooks(&setup)?;
        Ok(setup)
    }

    /// Merges `worktree` into its original, as a turn of the latest session there, and returns the summary. `advice`
    /// ends the error for a conflict.
    pub(crate) fn merge_worktree(
        &self,
        worktree: &Worktree,
        resolved: &ConflictMarkers,
        advice: &str,
    ) -> Result<String> {
        let (name, original_root) = (&worktree.name, worktree.require_original_root()?);
        let cwd = relocate_path(&self.workspace.cwd, &self.workspace.root, original_root);
        let cwd = if cwd.is_dir() { cwd } else { original_root.clone() };
        let options = Options {
            cwd: Some(cwd.clone()),
            origin: SessionOrigin::Script,
            directories: Some(self.directories.clone()),
            ..Options::default()
        };
        let setup = Setup::load(options)?;
        let tool_env = setup.create_tool_env()?;
        // Recovery rolls back an interrupted merge, whose files the plan would otherwise count as already merged.
        tool_env.checkpoints.recover_interrupted_writes()?;
        let plan = worktree.plan_merge(resolved)?;
        plan.require_no_conflicts(advice)?;
        let size = ChangeSize::from_diffs(&plan.compute_diffs());
        let ignored_note = plan.describe_ignored_files().map(|note| format!("\n{note}")).unwrap_or_default();
        // The latest session may be open in another process.
        let open_history = |start| History::open(&setup, &start, tool_env.secrets.clone());
        let history = open_history(Start::Continue).or_else(|_| open_history(Start::New))?;
        let mut session = Session::from_parts(tool_env, setup, history, ToolAccess::Full);
        if size.changed_files == 0 {
            plan.apply_merge(&session.get_journal())?;
            return Ok(format!("Worktree {name} has nothing to merge.{ignored_note}"));
        }
        let summary = format!("Merged worktree {name} into {}: {size}.", original_root.display());
        session.run_turn_without_model(&format!("Merge worktree {name}."), &summary, |session| {
            plan.apply_merge(&session.get_journal())
        })?;
        Ok(format!("{summary}\n`{NAME} -c` in {}, then /undo, reverts the merge.{ignored_note}", cwd.display()))
    }
}

/// Returns the existing worktree in which a session for `start` belongs, if any, and the setup for it.
pub(super) fn open_existing_worktree(setup: Arc<Setup>, start: &Start) -> Result<(Arc<Setup>, Option<WorktreeLease>)> {
    let Setup { workspace, directories, options, .. } = &*setup;
    let selected = match (&options.worktree, start) {
        (Some(WorktreeSelection::Named(name)), _) => Worktree::find_by_name(name, workspace, directories).ok(),
        (_, Start::Resume(key)) => find_session_worktree(&setup, key),
        _ => None,
    };
    match selected.filter(|worktree| worktree.is_complete()) {
        Some(worktree) => {
            let mut lease = WorktreeLease::open_worktree(worktree)?;
            lease.removes_unchanged = !workspace.cwd.starts_with(&lease.worktree.root);
            Ok((setup.load_for_worktree(&lease.worktree, options.clone())?, Some(lease)))
        }
        None => {
            let lease = Worktree::from_workspace(workspace).map(WorktreeLease::open_worktree).transpose()?;
            Ok((setup, lease))
        }
    }
}

/// Returns the worktree of this repository in which the stored session `key` last worked.
fn find_session_worktree(setup: &Setup, key: &str) -> Option<Worktree> {
    let directory = setup.persistent_store.find_session(key).ok()?.directory;
    let workspace = Workspace::discover_workspace(Some(&directory), &[], &setup.directories).ok()?;
    Worktree::from_workspace(&workspace).filter(|_| workspace.git == setup.workspace.git)
}

impl Session {
    /// Moves a newly opened session into the worktree that the options select, if any.
    pub(super) fn apply_worktree_option(&mut self, start: &Start) -> Result<()> {
        match self.setup.options.worktree.clone() {
            Some(selection) if *start == Start::New || self.setup.options.flag_role == FlagRole::Override => {
                self.enter_worktree(&selection)
            }
            _ => Ok(()),
        }
    }

    /// Moves this session into a worktree, retaining its conversation, model and level.
    pub(crate) fn enter_worktree(&mut self, selection: &WorktreeSelection) -> Result<()> {
        if self.tool_env.tasks.count_running_tasks() > 0 {
            return Err(Error::usage("background tasks are running in this directory; end them first, with /tasks"));
        }
        self.wait_for_worktree(&crate::context::NullOutput)?;
        let name = match selection {
            WorktreeSelection::New => None,
            WorktreeSelection::Named(name) => Some(name.as_str()),
        };
        let lease = WorktreeLease::open_or_create(name, &self.setup.workspace, &self.setup.directories)?;
        let setup = self.setup.load_for_worktree(&lease.worktree, self.setup.options.clone())?;
        self.tool_env = setup.create_related_tool_env(&self.tool_env)?;
        self.tools = ToolRegistry::new(setup.clone(), self.tool_env.clone(), ToolAccess::Full);
        self.hooks = HookRunner::new(self.tool_env.clone(), &self.history.log.info.id);
        self.model.set_setup(setup.clone());
        self.history.log.set_redactor(self.tool_env.secrets.clone());
        self.history.log.info.directory = setup.workspace.cwd.clone();
        self.setup = setup;
        self.worktree = Some(lease);
        self.history.log.save_session_info()
    }

    pub(crate) fn get_worktree(&self) -> Option<&Worktree> {
        self.worktree.as_ref().map(|lease| &lease.worktree)
    }

    /// Blocks until the session's worktree, if any, has its dependencies. Must precede every tool call and command.
    pub(super) fn wait_for_worktree(&self, output: &dyn Output) -> Result<()> {
        if let Some(notice) = self.worktree.as_ref().map(WorktreeLease::wait_until_ready).transpose()?.flatten() {
            output.emit(Event::new_status(notice));
        }
        Ok(())
    }

    /// Returns a line about the unmerged work in the session's worktree, to display when the session ends.
    pub(crate) fn describe_unmerged_work(&self) -> Option<String> {
        let Worktree { name, .. } = self.get_worktree()?;
        let work = self.get_worktree()?.find_unmerged_work().ok()?.describe_work()?;
        Some(format!("Worktree {name} has unmerged work: {work}. Merge it with: {NAME} worktree merge {name}"))
    }

    fn require_ready_worktree(&self, output: &dyn Output) -> Result<Worktree> {
        self.wait_for_worktree(output)?;
        self.get_worktree()
            .cloned()
            .ok_or_else(|| Error::usage("this session is not in a worktree; /worktree creates one"))
    }

    /// Merges the session's worktree into its original, and returns the summary.
    pub(crate) fn merge_worktree(
        &self,
        resolved: &ConflictMarkers,
        advice: &str,
        output: &dyn Output,
    ) -> Result<String> {
        self.setup.merge_worktree(&self.require_ready_worktree(output)?, resolved, advice)
    }

    /// Writes conflict markers into the worktree's conflicting files, and runs a turn in which the model resolves them.
    /// There is no turn if nothing conflicts.
    pub(crate) fn resolve_conflicts(
        &mut self,
        output: &dyn Output,
    ) -> Result<(ConflictMarkers, Option<Result<TurnResult>>)> {
        let worktree = self.require_ready_worktree(output)?;
        let plan = worktree.plan_merge(&ConflictMarkers::default())?;
        let paths: String =
            plan.iter_conflict_paths().map(|path| format!("\n{}", worktree.root.join(path).display())).collect();
        if paths.is_empty() {
            return Ok((ConflictMarkers::default(), None));
        }
        self.prepare_model()?;
        let markers = self.run_turn_without_model("Mark the merge conflicts.", "Marked them.", |session| {
            plan.write_conflict_markers(&session.get_journal())
        })?;
        let task = format!(
            "The original workspace and this worktree changed the same lines. Resolve each conflict between \
             `<<<<<<< original` and `>>>>>>> worktree` so that both changes work, and remove the markers. An empty side \
             can mean a deleted file. The original's other files may differ from these. The conflicts are in:{paths}"
        );
        Ok((markers, Some(self.turn(task, output))))
    }

    /// Runs `operation` as a turn with `prompt` and `answer`, so that `/undo` reverts its file changes.
    fn run_turn_without_model<T>(
        &mut self,
        prompt: &str,
        answer: &str,
        operation: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        self.create_undo_manager().recover_interrupted_calls()?;
        self.history.append_message(Message::user(prompt))?;
        self.get_journal().begin_turn();
        let result = operation(self);
        let answer = result.as_ref().map_or_else(|error| format!("That failed: {error}"), |_| answer.into());
        self.history.append_message(Message::new(Role::Assistant, answer))?;
        result
    }
}
