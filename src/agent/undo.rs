//! Rewinds the files, the conversation or both to an earlier turn, and redoes a rewind.

use std::ops::ControlFlow;
use std::path::PathBuf;

use super::Session;
use super::history::History;
use crate::checkpoint::{DiffReport, DiffRequest, DiffStat, Journal, Resolution, RewindReport, RewindRequest};
use crate::context::{Error, Message, Result, Role};
use crate::store::LogEntry;
use crate::store::checkpoints::{CheckpointStep, Rewind};
use crate::tool::ToolEnv;

const CRASHED_CALL_RESULT: &str =
    "The program was stopped during this call. It may or may not have run: check before you repeat it.";

/// Undo and redo for one session. Checkpoints restore the files; the history restores the conversation.
pub struct UndoManager<'a> {
    history: &'a mut History,
    tool_env: &'a ToolEnv,
}

/// The user message that started a turn.
#[derive(Clone, Debug)]
pub struct TurnRecord {
    seq: i64,
    pub prompt: String,
    /// Whether a tool result of the turn reports a changed file.
    has_changes: bool,
}

/// The most recent turns of the conversation.
struct RecentTurns {
    /// The turn records, ordered oldest first.
    records: Vec<TurnRecord>,
    /// The sequence number of the preceding `/clear` entry, or 0 if there is none.
    clear_seq: i64,
}

/// The state that a rewind reverts: the files, the conversation or both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RewindScope {
    Both,
    Files,
    Conversation,
}

/// The turns and files affected by a rewind or a redo.
#[derive(Debug, Default)]
pub struct RewindResult {
    /// The reverted or restored turns, oldest first. Empty unless `files` is complete.
    pub turns: Vec<TurnRecord>,
    pub files: RewindReport,
}

/// The result of `/redo`.
#[derive(Debug)]
pub struct RedoResult {
    /// The newer turns that were reverted before the redo.
    pub reverted: Option<RewindResult>,
    pub restored: RewindResult,
}

impl Session {
    pub fn create_undo_manager(&mut self) -> UndoManager<'_> {
        UndoManager { history: &mut self.history, tool_env: &self.tool_env }
    }
}

impl UndoManager<'_> {
    /// Reports the changes of the session, or of the turn `turn_number`, counted back from the last turn.
    pub fn compute_diff(&self, mut request: DiffRequest, turn_number: Option<usize>) -> Result<DiffReport> {
        if let Some(turn_number) = turn_number {
            let turns = self.load_recent_turns(turn_number)?.records;
            if turns.len() < turn_number {
                let turn_count = crate::context::text::format_count(turns.len(), "turn");
                return Err(Error::usage(format!("the conversation has only {turn_count}")));
            }
            request.turn = Some(turns[0].seq..turns.get(1).map_or(i64::MAX, |next| next.seq));
        }
        let mut report = self.get_journal().compute_diff(&request)?;
        report.redact_secrets(&self.tool_env.secrets);
        Ok(report)
    }

    /// Returns up to `max_turns` of the latest turns, newest first, each with its diff statistics.
    pub fn list_turn_stats(&self, max_turns: usize) -> Result<Vec<(TurnRecord, DiffStat)>> {
        let mut turns = self.require_turns(max_turns)?.records;
        turns.reverse();
        let mut end = i64::MAX;
        let seq_ranges: Vec<_> = turns.iter().map(|turn| turn.seq..std::mem::replace(&mut end, turn.seq)).collect();
        Ok(turns.into_iter().zip(self.get_journal().compute_diff_stats(&seq_ranges)?).collect())
    }

    /// Reverts the last `count` turns, stopping at a `/clear` entry. Unless the report is complete, the conversation is
    /// unchanged and another call completes the operation.
    pub fn rewind_turns(
        &mut self,
        count: usize,
        scope: RewindScope,
        resolution: Option<Resolution>,
    ) -> Result<RewindResult> {
        let restores_files = scope != RewindScope::Conversation;
        let (records, request) = self.build_rewind_request(count)?;
        let from = request.from;
        let files = self.get_journal().rewind_to_turn(&RewindRequest { restores_files, resolution, ..request })?;
        if !files.is_complete() {
            return Ok(RewindResult { turns: Vec::new(), files });
        }
        if scope == RewindScope::Files {
            self.append_restore_note(&files, "took back the changes to")?;
        } else {
            self.history.append_marker(LogEntry::Undo { from })?;
        }
        Ok(RewindResult { turns: records, files })
    }

    /// Reverts the changes to the file or directory `path_text` in the last `count` turns, or in all turns.
    pub fn rewind_path(
        &mut self,
        path_text: &str,
        count: Option<usize>,
        resolution: Option<Resolution>,
    ) -> Result<RewindReport> {
        let path = self.resolve_path_argument(path_text);
        let (_, request) = self.build_rewind_request(count.unwrap_or(usize::MAX))?;
        let files = self.get_journal().rewind_to_turn(&RewindRequest { path: Some(&path), resolution, ..request })?;
        if files.paths.is_empty() {
            let cause = files.lost_changes.first().map(|lost| format!(", except possibly {lost}")).unwrap_or_default();
            return Err(Error::failure(format!(
                "there are no changes to {path_text} to undo{cause}; /diff lists the changed paths"
            )));
        }
        if files.is_complete() {
            self.append_restore_note(&files, "took back the changes to")?;
        }
        Ok(files)
    }

    /// Returns the last `count` turns, and a request that reverts all their changes.
    fn build_rewind_request(&self, count: usize) -> Result<(Vec<TurnRecord>, RewindRequest<'static>)> {
        let RecentTurns { mut records, clear_seq } = self.require_turns(count.saturating_add(1))?;
        let base = if records.len() > count { records.remove(0).seq } else { clear_seq };
        let end_seqs = records.iter().skip(1).map(|turn| turn.seq).chain([i64::MAX]);
        let turns_with_changes = records.iter().zip(end_seqs).filter(|(turn, _)| turn.has_changes);
        let request = RewindRequest {
            from: records.first().map_or(i64::MAX, |turn| turn.seq),
            base,
            turns_with_changes: turns_with_changes.map(|(turn, end_seq)| turn.seq + 1..=end_seq).collect(),
            restores_files: true,
            path: None,
            resolution: None,
        };
        Ok((records, request))
    }

    /// Resolves the directories of `path_text`, but not a final symlink.
    fn resolve_path_argument(&self, path_text: &str) -> PathBuf {
        let path = self.tool_env.locate(path_text);
        match (path.parent(), path.file_name()) {
            (Some(directory), Some(name)) => crate::os::file::resolve_path(directory).join(name),
            _ => crate::os::file::resolve_path(&path),
        }
    }

    /// Reverts the last rewind. Fails if newer turns exist, unless `force` is set: the newer turns are then reverted
    /// first, and a later `redo` restores those turns.
    pub fn redo_last_rewind(&mut self, force: bool, resolution: Option<Resolution>) -> Result<RedoResult> {
        let (step, rewind) = self.find_redoable_rewind()?;
        let removed_turns = rewind.path.is_none() && self.is_undo_marker(step.seq, rewind.from)?;
        // If the process was killed in the final step of an earlier redo, the turns are already restored.
        let is_done = self.is_undo_marker(self.history.log.next_seq() - 1, step.seq)?;
        let needs_marker = removed_turns && !is_done;
        let newer_turn_count = if needs_marker { self.list_turns_after(rewind.base)?.len() } else { 0 };
        let mut reverted = None;
        if newer_turn_count > 0 {
            if !force {
                return Err(Error::failure(
                    "there have been new turns since. `/redo anyway` takes those back first, and another /redo returns to them",
                ));
            }
            let rewind_result = self.rewind_turns(newer_turn_count, RewindScope::Both, resolution)?;
            if !rewind_result.files.is_complete() {
                return Ok(RedoResult { reverted: None, restored: rewind_result });
            }
            self.get_journal().demote_latest_rewind()?;
            reverted = Some(rewind_result);
        }
        // A `resolution` that was chosen for the newer turns does not apply to the redo's own plan.
        let files = self.get_journal().redo_rewind(&step, None, resolution.filter(|_| reverted.is_none()))?;
        let mut turns = Vec::new();
        if files.is_complete() {
            if needs_marker {
                // Append a `LogEntry::Undo` that reverts the earlier undo marker, which restores the removed log
                // entries.
                self.history.append_marker(LogEntry::Undo { from: step.seq })?;
                turns = self.list_turns_after(rewind.base)?;
            } else if !removed_turns {
                self.append_restore_note(&files, "brought back the changes to")?;
            }
            self.get_journal().remove_rewind(&step)?;
        }
        Ok(RedoResult { reverted, restored: RewindResult { turns, files } })
    }

    /// Reverses the last rewind for the file or directory `path_text` only.
    pub fn redo_path(&mut self, path_text: &str, resolution: Option<Resolution>) -> Result<RewindReport> {
        let (step, _) = self.find_redoable_rewind()?;
        let files = self.get_journal().redo_rewind(&step, Some(&self.resolve_path_argument(path_text)), resolution)?;
        if files.paths.is_empty() {
            return Err(Error::failure(format!("the last undo did not change {path_text}")));
        }
        Ok(files)
    }

    /// Appends an error result for each tool call left pending by a crash, and records the call's file changes. The
    /// call is not executed again.
    pub(super) fn recover_interrupted_calls(&mut self) -> Result<()> {
        // An unusable checkpoint store must not prevent opening the session. The next write reports the error.
        let _ = self.tool_env.checkpoints.recover_interrupted_writes();
        let messages = self.history.messages();
        let result_count = messages.iter().rev().take_while(|message| message.role == Role::Tool).count();
        let reply = messages.iter().rev().nth(result_count);
        let pending_calls = reply.and_then(|message| message.calls.get(result_count..)).unwrap_or_default().to_vec();
        if !pending_calls.is_empty() {
            let _ = self.tool_env.checkpoints.recover_abandoned_changes();
        }
        for call in pending_calls {
            self.history.append_message(Message::tool_error(&call.id, CRASHED_CALL_RESULT))?;
        }
        Ok(())
    }

    fn get_journal(&self) -> Journal {
        self.tool_env.checkpoints.create_journal(&self.history.log.info.id, self.history.log.next_seq())
    }

    /// Appends a note that lists the restored `files`, because the conversation still contains the model's reverted
    /// edits.
    fn append_restore_note(&mut self, files: &RewindReport, action: &str) -> Result<()> {
        const MAX_LISTED_FILES: usize = 30;
        let paths = files.paths.iter().filter(|restored| !restored.is_directory && restored.result.is_restored());
        let mut names: Vec<_> =
            paths.map(|restored| self.tool_env.workspace.format_display_path(&restored.path)).collect();
        if names.is_empty() {
            return Ok(());
        }
        if names.len() > MAX_LISTED_FILES {
            let omitted_count = names.split_off(MAX_LISTED_FILES).len();
            names.push(format!("{omitted_count} more"));
        }
        self.history.append_message(Message::note(format!("The user {action} these files: {}.", names.join(", "))))
    }

    /// Returns the latest rewind whose base turn is in the current conversation.
    fn find_redoable_rewind(&self) -> Result<(CheckpointStep, Rewind)> {
        let turns = self.load_recent_turns(usize::MAX)?;
        let is_reachable = |base| base == turns.clear_seq || turns.records.iter().any(|turn| turn.seq == base);
        let latest = self.get_journal().list_rewinds()?.into_iter().find(|(_, rewind)| is_reachable(rewind.base));
        latest.ok_or_else(|| Error::failure("there is nothing to redo"))
    }

    fn is_undo_marker(&self, seq: i64, from: i64) -> Result<bool> {
        let entry = self.history.log.store().load_entry(&self.history.log.info.id, seq)?;
        Ok(matches!(entry, Some(LogEntry::Undo { from: marker_from }) if marker_from == from))
    }

    fn list_turns_after(&self, seq: i64) -> Result<Vec<TurnRecord>> {
        let mut turns = self.load_recent_turns(usize::MAX)?.records;
        turns.retain(|turn| turn.seq > seq);
        Ok(turns)
    }

    fn require_turns(&self, max_turns: usize) -> Result<RecentTurns> {
        let turns = self.load_recent_turns(max_turns)?;
        match (turns.records.is_empty(), turns.clear_seq) {
            (false, _) => Ok(turns),
            (true, 0) => Err(Error::failure("there is no turn to undo")),
            (true, _) => Err(Error::failure("there is no turn to undo since /clear; /diff shows the earlier edits")),
        }
    }

    fn load_recent_turns(&self, max_turns: usize) -> Result<RecentTurns> {
        let mut turns = RecentTurns { records: Vec::new(), clear_seq: 0 };
        let mut has_changes = false;
        self.history.log.store().visit_entries_in_reverse(&self.history.log.info.id, |seq, entry| {
            match entry {
                LogEntry::Clear {} => turns.clear_seq = seq,
                LogEntry::Message(message) if message.is_turn_start() => {
                    let has_changes = std::mem::take(&mut has_changes);
                    turns.records.push(TurnRecord { seq, prompt: message.content, has_changes })
                }
                LogEntry::Message(message) => has_changes |= message.changed_files > 0 || !message.diffs.is_empty(),
                _ => {}
            }
            if turns.clear_seq > 0 || turns.records.len() == max_turns {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        turns.records.reverse();
        Ok(turns)
    }
}
