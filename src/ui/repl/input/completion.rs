//! Completion of commands, command arguments and paths at the cursor.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::menu;
use crate::context::text;
use crate::frontend::{PickerItem, SessionView, commands, line};
use crate::tool::walk::{DirectoryEntry, DirectoryListing, TreeEntries};

const MAX_INDEXED_PATHS: usize = 500_000;
const MAX_DIRECTORY_ENTRIES: usize = 10_000;

/// Completion candidates, each of which replaces the text from `start` to the cursor.
pub struct Completion {
    pub start: usize,
    pub items: Vec<PickerItem>,
}

/// Computes completions from a cached path index. Create a new `Completer` after files may have changed.
pub struct Completer {
    view: SessionView,
    index: Option<PathIndex>,
}

/// The paths that git does not ignore. Built incrementally, so that a large tree does not delay key handling.
struct PathIndex {
    paths: Vec<String>,
    pending_entries: Option<TreeEntries>,
}

/// Returns the start offset of the word at the cursor. A backslash-escaped space is part of the word.
fn find_word_start(before_cursor: &str) -> usize {
    let ends_word =
        |&(offset, c): &(usize, char)| c == '(' || (c.is_whitespace() && !before_cursor[..offset].ends_with('\\'));
    before_cursor.char_indices().rfind(ends_word).map_or(0, |(offset, c)| offset + c.len_utf8())
}

/// Returns whether the word at the cursor opens the completion menu automatically.
pub fn should_open_menu(before_cursor: &str) -> bool {
    before_cursor[find_word_start(before_cursor)..].starts_with('@') || is_command_name(before_cursor)
}

pub fn is_command_name(before_cursor: &str) -> bool {
    before_cursor.strip_prefix('/').is_some_and(|name| !name.contains(|c: char| c == '/' || c.is_whitespace()))
}

impl Completer {
    pub fn new(view: SessionView) -> Completer {
        Completer { view, index: None }
    }

    pub fn resolve_path(&self, path: &str) -> PathBuf {
        self.view.handle.expand_path(path)
    }

    /// Returns whether the path index is incomplete.
    pub fn is_indexing(&self) -> bool {
        self.index.as_ref().is_some_and(|index| index.pending_entries.is_some())
    }

    /// Returns the completions for `before_cursor`, spending at most `timeout` on indexing files.
    pub fn find_completions(&mut self, before_cursor: &str, timeout: Duration) -> Completion {
        if is_command_name(before_cursor) {
            let items = self.complete_command(&before_cursor[1..]);
            if !items.is_empty() {
                return Completion { start: 0, items };
            }
        }
        let (preceding_text, word) = before_cursor.split_at(find_word_start(before_cursor));
        if let Some((name, arguments)) = line::split_command(preceding_text)
            && let Some(complete) = commands::find_command(name).and_then(|command| command.complete)
        {
            let candidates = complete(&self.view, &arguments.split_whitespace().collect::<Vec<_>>());
            let append_space = |item: PickerItem| PickerItem { value: item.value + " ", ..item };
            return Completion {
                start: preceding_text.len(),
                items: menu::filter_items(&candidates, word).into_iter().map(append_space).collect(),
            };
        }
        let query = word.strip_prefix('@').unwrap_or(word);
        let item = |path: String| {
            let value = path.replace(' ', "\\ ") + if path.ends_with('/') { "" } else { " " };
            PickerItem { value, label: path, about: String::new() }
        };
        let items = self.complete_path(&query.replace("\\ ", " "), timeout).into_iter().map(item).collect();
        Completion { start: before_cursor.len() - query.len(), items }
    }

    fn complete_command(&self, query: &str) -> Vec<PickerItem> {
        let query = query.to_lowercase();
        let mut suggestions = commands::list_menu_entries(self.view.front_end, &self.view.handle);
        suggestions.retain(|suggestion| suggestion.name.to_lowercase().contains(&query));
        suggestions
            .sort_by_key(|suggestion| (suggestion.name != query, !suggestion.name.to_lowercase().starts_with(&query)));
        let item = |suggestion: commands::SlashMenuEntry| PickerItem {
            value: format!("/{} ", suggestion.name),
            label: suggestion.format_label(),
            about: suggestion.about,
        };
        suggestions.into_iter().map(item).collect()
    }

    fn complete_path(&mut self, query: &str, timeout: Duration) -> Vec<String> {
        let (directory, name) = query.split_at(query.rfind('/').map_or(0, |offset| offset + 1));
        let is_explicit_path = ["/", "~", "./", "../"].iter().any(|start| query.starts_with(start));
        if is_explicit_path || (name.is_empty() && self.resolve_path(directory).is_dir()) {
            let root = self.resolve_path(directory);
            let entries = DirectoryListing::read_root(&root).into_iter().flat_map(|listing| listing.entries);
            let entries = entries.filter(|entry| !entry.is_ignored).take(MAX_DIRECTORY_ENTRIES);
            let mut names: Vec<_> = entries.filter_map(|entry| format_entry_path(&entry, &root)).collect();
            names.retain(|entry_name| entry_name.starts_with(name));
            names.sort_by_key(|entry_name| (entry_name.starts_with('.'), entry_name.to_lowercase()));
            return names.into_iter().map(|entry_name| format!("{directory}{entry_name}")).collect();
        }
        let root = &self.view.handle.workspace().cwd;
        let index = self.index.get_or_insert_with(|| PathIndex::new(root));
        index.index_paths_until(root, Instant::now() + timeout);
        menu::find_fuzzy_matches(&index.paths, query, String::as_str).into_iter().cloned().collect()
    }
}

impl PathIndex {
    fn new(root: &Path) -> PathIndex {
        PathIndex { paths: Vec::new(), pending_entries: Some(TreeEntries::new(root)) }
    }

    fn index_paths_until(&mut self, root: &Path, deadline: Instant) {
        while Instant::now() < deadline
            && let Some(walk) = &mut self.pending_entries
        {
            match walk.next() {
                Some(entry) if self.paths.len() < MAX_INDEXED_PATHS => {
                    self.paths.extend(format_entry_path(&entry, root))
                }
                _ => self.pending_entries = None,
            }
        }
    }
}

/// Formats the path of `entry` relative to `root`. Returns `None` if the path has control characters or invalid UTF-8.
fn format_entry_path(entry: &DirectoryEntry, root: &Path) -> Option<String> {
    let path = entry.path.strip_prefix(root).ok()?.to_str()?;
    if path.contains(char::is_control) {
        return None;
    }
    let is_directory = entry.is_directory_or_link_to_one();
    Some(format!("{}{}", text::inert(path), if is_directory { "/" } else { "" }))
}
