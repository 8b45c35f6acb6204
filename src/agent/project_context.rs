//! Project context added to the prompt automatically: the top-level listing and per-directory instruction files.

use std::path::{Path, PathBuf};

use super::prompt::PromptBuilder;
use crate::context::{Message, Output, Role, text};
use crate::extension::instructions;
use crate::os::file;
use crate::permission::Verdict;
use crate::tool::{Need, ToolEnv};

const MAX_LISTING_BYTES: usize = 300;
const MAX_DIRECTORY_ENTRIES: usize = 1000;
/// Directories of third-party content, whose instruction files are ignored.
const DEPENDENCY_DIRECTORIES: [&str; 3] = ["node_modules", "site-packages", ".git"];

/// Formats the entries of the working directory as one short line, which avoids an `ls` call in most conversations.
pub(super) fn format_top_level_listing(tool_env: &ToolEnv) -> Option<String> {
    let directory = &tool_env.workspace.cwd;
    if tool_env.workspace.is_too_broad
        || tool_env.permissions.evaluate_call("ls", &[Need::List(directory.clone())], &*tool_env.shell).verdict
            != Verdict::Allow
    {
        return None;
    }
    let mut names = Vec::new();
    for entry in directory.read_dir().ok()?.flatten().take(MAX_DIRECTORY_ENTRIES) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name != ".git" && !name.contains(char::is_control) {
            names.push(if entry.file_type().is_ok_and(|kind| kind.is_dir()) { name + "/" } else { name });
        }
    }
    // Sort directories first and dotfiles last, so that truncation drops the least informative names.
    names.sort_by_cached_key(|name| (name.starts_with('.'), !name.ends_with('/'), name.to_lowercase()));
    let mut line = String::new();
    for name in &names {
        if line.len() + name.len() > MAX_LISTING_BYTES {
            return Some(format!("It holds:{line} and more."));
        }
        line += &format!(" {}", if name.contains(' ') { format!("\"{name}\"") } else { name.clone() });
    }
    Some(if names.is_empty() { "It is empty.".into() } else { format!("It holds:{line}") })
}

impl PromptBuilder<'_> {
    /// Loads the instruction files of each subdirectory that the model accessed for the first time in the latest round.
    pub(super) fn load_new_directory_instructions(&self, output: &dyn Output) -> Vec<Message> {
        let mut notes = Vec::new();
        for path in self.collect_recent_paths() {
            for directory in self.mark_ancestors_visited(&path) {
                let loaded =
                    instructions::load_directory_instructions(&directory, &self.tool_env.get_definition_sources());
                for problem in loaded.warnings {
                    self.notices.emit_notice_once(problem, output);
                }
                notes.extend(loaded.files.into_iter().filter_map(|file| self.build_instruction_note(file, &directory)));
            }
        }
        notes
    }

    /// Returns the paths accessed by the latest reply's calls and by mentions in later messages.
    fn collect_recent_paths(&self) -> Vec<PathBuf> {
        let messages = self.history.messages();
        let reply_index = messages.iter().rposition(|message| message.role == Role::Assistant);
        let calls = reply_index.map_or(&[][..], |index| &messages[index].calls);
        let mut paths = Vec::new();
        for message in &messages[reply_index.unwrap_or(0)..] {
            paths.extend(message.read_files.iter().map(|file| PathBuf::from(&file.path)));
            let Some(call) = calls.iter().find(|call| call.id == message.call_id && !message.refused) else { continue };
            let Ok(resolved) = self.tools.resolve_call(call, None) else { continue };
            if let (true, Ok(arguments)) = (resolved.registered.is_built_in, &resolved.arguments) {
                let argument_paths = ["path", "cwd"].into_iter().filter_map(|key| arguments[key].as_str());
                paths.extend(argument_paths.map(|path| file::resolve_path(&self.tool_env.locate(path))));
            }
        }
        paths
    }

    /// Marks each directory from the working directory to `path` as visited, and returns the previously unvisited
    /// directories.
    fn mark_ancestors_visited(&self, path: &Path) -> Vec<PathBuf> {
        let mut directory = self.tool_env.workspace.cwd.clone();
        let mut newly_visited = Vec::new();
        for name in path.strip_prefix(&directory).into_iter().flatten() {
            directory.push(name);
            if DEPENDENCY_DIRECTORIES.iter().any(|dependency| name == *dependency) || !directory.is_dir() {
                break;
            }
            if self.history.visited_directories.borrow_mut().insert(directory.clone()) {
                newly_visited.push(directory.clone());
            }
        }
        newly_visited
    }

    /// Builds the instruction note for `file`. Returns `None` if the conversation already contains the note, for
    /// example in a resumed session.
    fn build_instruction_note(&self, file: instructions::InstructionFile, directory: &Path) -> Option<Message> {
        let workspace = &self.tool_env.workspace;
        let mut tagged = file.tagged_text;
        self.tool_env.secrets.redact_text(&mut tagged);
        // Compaction preserves pinned notes, so replace a large note with a reference to the file.
        if text::estimate_token_count(tagged.len()) > self.model.get_context_window() / 16 {
            tagged = format!("Read {} first.", workspace.format_display_path(&file.path));
        }
        if self.get_stored_prefix().is_some_and(|prefix| prefix.system.contains(&tagged))
            || self.history.has_note(&tagged)
        {
            return None;
        }
        Some(Message {
            pinned: true,
            ..Message::note(format!("For work in {}/:\n{tagged}", workspace.format_display_path(directory)))
        })
    }
}
