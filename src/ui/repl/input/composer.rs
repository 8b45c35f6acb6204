//! The message composer: draft, completion menu, paste labels and history.

use std::path::Path;
use std::time::Duration;

use super::completion::{self, Completer, Completion};
use super::history::InputHistory;
use super::labels::{self, LabelRegistry};
use super::{Draft, Key, Menu, Picker};
use crate::frontend::{PickerItem, commands, line};

/// Commands that are unsafe to run by mistake. Enter on a prefix completes the name without running the command.
const DANGEROUS_COMMANDS: [&str; 5] = ["/undo", "/clear", "/auto", "/yolo", "/go"];
/// File indexing timeouts: `FRAME_SEARCH_TIMEOUT` per frame, and `TAB_SEARCH_TIMEOUT` per Tab press.
const FRAME_SEARCH_TIMEOUT: Duration = Duration::from_millis(15);
const TAB_SEARCH_TIMEOUT: Duration = Duration::from_secs(1);

/// How a screen presents completions.
#[derive(Clone, Copy, PartialEq)]
pub enum CompletionStyle {
    Menu,
    /// Candidates are printed as a list below the prompt.
    List,
    /// No completion: Tab inserts a tab character, since the key press is indistinguishable from a pasted tab.
    None,
}

/// A draft with its history, labels and completion state.
pub struct Composer {
    pub draft: Draft,
    pub history: InputHistory,
    pub labels: LabelRegistry,
    pub completer: Completer,
    pub style: CompletionStyle,
    /// The open history search, which receives all keys.
    pub search: Option<Picker>,
    /// Backslash-continued lines, on a screen that cannot edit earlier lines.
    pub continued_lines: String,
    completions: Option<CompletionMenu>,
    /// Whether the completions must be recomputed. Recomputation is deferred to the next draw, so that a key burst
    /// triggers only one.
    is_stale: bool,
}

/// The open completion menu.
struct CompletionMenu {
    menu: Menu,
    /// The draft offset from which a selected item replaces text.
    start: usize,
    /// Whether the user opened the menu explicitly or moved its selection.
    has_interaction: bool,
}

impl Composer {
    pub fn new(completer: Completer, history_entries: Vec<String>, style: CompletionStyle) -> Composer {
        let mut labels = LabelRegistry::default();
        let mut history = InputHistory::default();
        history.entries = history_entries.into_iter().map(|message| labels.collapse_text_to_label(message)).collect();
        Composer {
            draft: Draft::default(),
            history,
            labels,
            completer,
            style,
            search: None,
            continued_lines: String::new(),
            completions: None,
            is_stale: false,
        }
    }

    pub fn close_menus(&mut self) {
        self.search = None;
        self.completions = None;
    }

    /// Returns the menu of the history search or of the completions.
    pub fn get_active_menu(&self) -> Option<&Menu> {
        self.search
            .as_ref()
            .map(|search| &search.menu)
            .or(self.completions.as_ref().map(|completions| &completions.menu))
    }

    /// Returns whether a menu, drawn or not yet drawn, receives the next key.
    pub fn is_in_menu(&self) -> bool {
        self.get_active_menu().is_some() || self.is_stale
    }

    pub fn clear(&mut self) {
        self.draft.set_text("");
        self.continued_lines.clear();
        self.history.reset_position();
        self.search = None;
        self.close_completions();
    }

    /// Returns the dim text after the cursor: a command's argument synopsis or a history suggestion.
    pub fn get_ghost_text(&self) -> Option<&str> {
        let name = self.draft.get_text_before_cursor().strip_prefix('/').and_then(|name| name.strip_suffix(' '));
        match name.and_then(commands::find_command) {
            Some(command) if self.draft.get_text_after_cursor().is_empty() => Some(command.arguments),
            _ => self.find_suggestion(),
        }
    }

    /// Returns the remainder of a matching history entry, which the Right key inserts.
    fn find_suggestion(&self) -> Option<&str> {
        let is_shown = self.style == CompletionStyle::Menu && self.get_active_menu().is_none();
        let is_at_end = self.draft.get_text_after_cursor().is_empty();
        if is_shown && is_at_end && !self.draft.text().starts_with('/') {
            return self.history.find_suggestion(self.draft.text());
        }
        None
    }

    pub fn open_search(&mut self) {
        let items = self.history.entries.iter().rev().map(|entry| PickerItem::new(entry, "")).collect();
        self.search = Some(Picker::new("History", items, ""));
        self.close_completions();
    }

    /// Passes `key` to the open menu or history search. Returns whether `key` was consumed.
    pub fn handle_menu_key(&mut self, key: &Key) -> bool {
        if self.search.is_some() {
            self.handle_search_key(key);
            return true;
        }
        if self.is_stale && self.completions.is_some() && matches!(key, Key::Tab | Key::Enter | Key::Up | Key::Down) {
            self.refresh_menu();
        }
        let Some(completions) = &mut self.completions else { return false };
        match key {
            Key::Esc => self.close_completions(),
            Key::Enter => return !self.accept_completion_on_enter(),
            Key::Tab => self.accept_completion(),
            _ if completions.menu.move_selection(key) => completions.has_interaction = true,
            _ => return false,
        }
        true
    }

    fn handle_search_key(&mut self, key: &Key) {
        let Some(search) = &mut self.search else { return };
        match key {
            Key::Esc | Key::Ctrl('c') => self.search = None,
            Key::Enter | Key::Tab => {
                if let Some(item) = search.menu.get_selected_item() {
                    self.draft.set_text(&item.value);
                }
                self.search = None;
            }
            Key::Ctrl('r') => search.handle_key(&Key::Down),
            _ => search.handle_key(key),
        }
    }

    /// Accepts the highlighted completion. Returns whether the same Enter should also submit the draft.
    fn accept_completion_on_enter(&mut self) -> bool {
        let original_text = self.draft.text().to_owned();
        let is_command = completion::is_command_name(&original_text);
        self.accept_completion();
        let completed = self.draft.text().trim_end();
        let was_complete = completed == original_text;
        if is_command {
            !line::requires_argument(completed) && (was_complete || !DANGEROUS_COMMANDS.contains(&completed))
        } else {
            was_complete
        }
    }

    /// Applies an editing key, a paste or a history key. `width` is the row width in columns.
    pub fn apply_key(&mut self, key: Key, width: usize) {
        let keeps_menu = matches!(key, Key::Char(_) | Key::Backspace) && self.style == CompletionStyle::Menu;
        let had_interaction =
            self.completions.as_ref().is_some_and(|completions| completions.has_interaction) && key != Key::Char(' ');
        match key {
            Key::Paste(pasted) => self.insert_pasted_text(pasted),
            Key::Newline => self.draft.insert_character('\n'),
            Key::Tab => self.draft.insert_character('\t'),
            Key::Right if let Some(rest) = self.find_suggestion().map(String::from) => self.draft.insert(&rest),
            _ if self.draft.apply_key(&key, width) => {}
            Key::Up | Key::Ctrl('p') => self.history.recall_entry(-1, &mut self.draft),
            Key::Down | Key::Ctrl('n') => self.history.recall_entry(1, &mut self.draft),
            _ => {}
        }
        if keeps_menu && (had_interaction || completion::should_open_menu(self.draft.get_text_before_cursor())) {
            self.is_stale = true;
        } else {
            self.close_completions();
        }
    }

    fn insert_pasted_text(&mut self, mut pasted: String) {
        // After a command name, a pasted path is an argument, not an attachment.
        let is_message = line::get_command_prefix_length(self.draft.text()) == 0;
        if is_message
            && let Some(images) = labels::parse_dropped_images(&pasted, |path| self.completer.resolve_path(path))
        {
            for image in images {
                self.attach_image(&image);
            }
            return;
        }
        // A notebook cell or a Markdown image that starts with `!` must not run as a shell command.
        let is_not_a_command =
            pasted.starts_with("![") || (pasted.starts_with('!') && pasted.trim_end().contains('\n'));
        if is_not_a_command && self.draft.cursor() == 0 {
            pasted.insert(0, ' ');
        }
        self.draft.insert(&self.labels.collapse_text_to_label(pasted));
    }

    pub fn attach_image(&mut self, path: &Path) {
        self.draft.insert(&format!("{} ", self.labels.create_image_label(path)));
    }

    /// Returns the message and clears the draft. Returns `None` if the draft is blank or ends in a backslash.
    pub fn take_message(&mut self) -> Option<String> {
        if self.draft.text().ends_with('\\') && self.draft.get_text_after_cursor().is_empty() {
            self.draft.replace_text_to_offset(self.draft.cursor() - 1, "\n");
            if self.style != CompletionStyle::Menu {
                self.continued_lines += &self.draft.take_text();
            }
            return None;
        }
        let message = format!("{}{}", self.continued_lines, self.draft.text()).trim_end().to_owned();
        self.clear();
        if message.is_empty() { None } else { Some(message) }
    }

    /// Completes at the cursor. Returns the candidates to print under `CompletionStyle::List`.
    pub fn complete_at_cursor(&mut self) -> Vec<PickerItem> {
        let completion = self.completer.find_completions(self.draft.get_text_before_cursor(), TAB_SEARCH_TIMEOUT);
        if completion.items.len() > 1 && self.style == CompletionStyle::List {
            let common_prefix = find_common_prefix(&completion.items);
            if common_prefix.len() > self.draft.cursor() - completion.start {
                self.draft.replace_text_to_offset(completion.start, common_prefix);
            }
            return completion.items;
        }
        let is_unique = completion.items.len() == 1;
        self.open_completions(completion, true);
        if is_unique {
            self.accept_completion();
        }
        Vec::new()
    }

    /// Recomputes the completions. Returns whether another call could find more candidates because indexing is
    /// incomplete.
    pub fn refresh_menu(&mut self) -> bool {
        let has_interaction = self.completions.as_ref().is_some_and(|completions| completions.has_interaction);
        let can_grow = self.completions.is_some() && !has_interaction && self.completer.is_indexing();
        if !self.is_stale && !can_grow {
            return false;
        }
        let before_cursor = self.draft.get_text_before_cursor();
        let mut completion = self.completer.find_completions(before_cursor, FRAME_SEARCH_TIMEOUT);
        if completion::is_command_name(before_cursor) && !has_interaction {
            // For input such as `/etc`, do not list directories unless the user pressed Tab.
            completion.items.retain(|item| item.value.ends_with(' '));
        }
        let is_mention = before_cursor[..completion.start].ends_with('@');
        self.open_completions(completion, has_interaction);
        self.is_stale = self.completions.is_none() && is_mention && self.completer.is_indexing();
        self.is_in_menu() && self.completer.is_indexing() && !has_interaction
    }

    fn open_completions(&mut self, Completion { start, items }: Completion, has_interaction: bool) {
        self.close_completions();
        if !items.is_empty() {
            self.completions = Some(CompletionMenu { menu: Menu { items, selected: 0 }, start, has_interaction });
        }
    }

    fn close_completions(&mut self) {
        self.completions = None;
        self.is_stale = false;
    }

    fn accept_completion(&mut self) {
        let Some(completions) = self.completions.take() else { return };
        let Some(item) = completions.menu.get_selected_item() else { return };
        self.draft.replace_text_to_offset(completions.start, &item.value);
        let enters_directory =
            item.value.ends_with('/') && completion::should_open_menu(self.draft.get_text_before_cursor());
        self.is_stale = enters_directory && self.style == CompletionStyle::Menu;
    }
}

/// Returns the longest common prefix of the items' values.
fn find_common_prefix(items: &[PickerItem]) -> &str {
    let mut common_prefix = items.first().map_or("", |item| &item.value);
    for item in items {
        while !item.value.starts_with(common_prefix) {
            common_prefix = &common_prefix[..common_prefix.floor_char_boundary(common_prefix.len() - 1)];
        }
    }
    common_prefix
}
