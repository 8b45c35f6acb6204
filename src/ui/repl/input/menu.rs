//! Selection menus and fuzzy filtering.

use super::{Draft, Key};
use crate::frontend::PickerItem;
use crate::ui::draw::UNLIMITED_WIDTH;

const PAGE_SIZE: usize = 8;

/// A list of items with one selected index.
#[derive(Default)]
pub struct Menu {
    pub items: Vec<PickerItem>,
    pub selected: usize,
}

impl Menu {
    pub fn get_selected_item(&self) -> Option<&PickerItem> {
        self.items.get(self.selected)
    }

    /// Moves the selection for `key`. Returns false if `key` is not a navigation key.
    pub fn move_selection(&mut self, key: &Key) -> bool {
        let item_count = self.items.len().max(1);
        self.selected = match key {
            Key::Down | Key::Ctrl('n') => (self.selected + 1) % item_count,
            Key::Up | Key::Ctrl('p') => (self.selected + item_count - 1) % item_count,
            Key::PageDown => (self.selected + PAGE_SIZE).min(item_count - 1),
            Key::PageUp => self.selected.saturating_sub(PAGE_SIZE),
            _ => return false,
        };
        true
    }
}

/// A menu with an incremental filter.
pub struct Picker {
    pub title: String,
    pub filter: Draft,
    pub menu: Menu,
    all_items: Vec<PickerItem>,
}

impl Picker {
    /// Creates a picker whose initial selection is the item with the value `current`.
    pub fn new(title: &str, all_items: Vec<PickerItem>, current: &str) -> Picker {
        let selected = all_items.iter().position(|item| item.value == current).unwrap_or(0);
        Picker {
            title: title.into(),
            filter: Draft::default(),
            menu: Menu { items: all_items.clone(), selected },
            all_items,
        }
    }

    pub fn handle_key(&mut self, key: &Key) {
        if !self.menu.move_selection(key) && self.filter.apply_key(key, UNLIMITED_WIDTH) {
            self.menu = Menu { items: filter_items(&self.all_items, self.filter.text()), selected: 0 };
        }
    }
}

/// Returns the items that contain every word of `filter`, preserving item order. Falls back to fuzzy matching on labels
/// if no item matches.
pub fn filter_items(all_items: &[PickerItem], filter: &str) -> Vec<PickerItem> {
    let filter = filter.to_lowercase();
    let contains_all_words = |item: &&PickerItem| {
        let text = format!("{} {}", item.label, item.about).to_lowercase();
        filter.split_whitespace().all(|word| text.contains(word))
    };
    let exact_matches: Vec<_> = all_items.iter().filter(contains_all_words).cloned().collect();
    if exact_matches.is_empty() {
        find_fuzzy_matches(all_items, &filter, |item| &item.label).into_iter().cloned().collect()
    } else {
        exact_matches
    }
}

/// Returns up to `MAX_MATCHES` items that contain `query` as a subsequence, best match first.
pub fn find_fuzzy_matches<'a, T>(all_items: &'a [T], query: &str, get_text: impl Fn(&T) -> &str) -> Vec<&'a T> {
    const MAX_MATCHES: usize = 100;
    let query = query.to_ascii_lowercase();
    let mut ranked: Vec<_> =
        all_items.iter().filter_map(|item| Some((compute_match_rank(get_text(item), &query)?, item))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(MAX_MATCHES).map(|(_, item)| item).collect()
}

/// Ranks `text` against `query`; lower is better. A match in the file name outranks a match in a parent directory.
fn compute_match_rank(text: &str, query: &str) -> Option<(usize, usize)> {
    let is_subsequence = |text: &str| {
        let mut letters = text.bytes();
        query.bytes().all(|expected| letters.any(|letter| letter.to_ascii_lowercase() == expected))
    };
    if !is_subsequence(text) {
        return None;
    }
    let text = text.to_ascii_lowercase();
    let name = text.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let tests = [
        text.starts_with(query) || name.starts_with(query),
        name.contains(query),
        text.contains(query),
        is_subsequence(name),
    ];
    let rank = tests.iter().position(|passed| *passed).unwrap_or(tests.len());
    Some((rank, if query.is_empty() { 0 } else { text.len() }))
}
