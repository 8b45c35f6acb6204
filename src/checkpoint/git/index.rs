//! Reverts changes to the index entry by entry. Whole files cannot be compared, because `git status` rewrites the index
//! without changing an entry, and the user may have staged other paths since.

use std::collections::{BTreeMap, BTreeSet};

use super::GitRepository;
use crate::context::{Error, Result};
use crate::store::checkpoints::CheckpointStore;

/// The entries of each path, as `TAG MODE ID STAGE`. A path with a merge conflict has several.
type IndexEntries = BTreeMap<Vec<u8>, Vec<String>>;

/// The tag that is substituted for an entry added with `git add --intent-to-add`.
const INTENT_TO_ADD_TAG: &str = "N";
/// The start of the empty blob's ID in SHA-1 and in SHA-256 repositories.
const EMPTY_BLOB_PREFIXES: [&str; 2] = ["e69de29bb2d1d643", "473a0f4c3be8a936"];

/// The current and the target entries of the index.
pub struct IndexPlan<'a> {
    db: &'a CheckpointStore,
    repository: &'a GitRepository,
    current: IndexEntries,
    target: IndexEntries,
}

impl<'a> IndexPlan<'a> {
    /// `current_index` is the content reference of the index, or `None` if there is no index.
    pub fn new(
        db: &'a CheckpointStore,
        repository: &'a GitRepository,
        current_index: Option<&str>,
    ) -> Result<IndexPlan<'a>> {
        let current = read_entries(db, repository, current_index)?;
        Ok(IndexPlan { db, repository, target: current.clone(), current })
    }

    /// Reverts the change from the stored index `before` to `after`. Returns whether a target entry changed, and the
    /// first path whose entries match neither version.
    pub fn revert_change(&mut self, before: Option<&str>, after: Option<&str>) -> Result<(bool, Option<String>)> {
        let before = read_entries(self.db, self.repository, before)?;
        let after = read_entries(self.db, self.repository, after)?;
        let (mut has_changed, mut conflict) = (false, None);
        for path in list_changed_paths(&before, &after) {
            if self.target.get(path) == before.get(path) {
                continue;
            }
            if self.target.get(path) != after.get(path) {
                conflict.get_or_insert_with(|| String::from_utf8_lossy(path).into_owned());
            }
            has_changed = true;
            match before.get(path) {
                Some(entries) => self.target.insert(path.clone(), entries.clone()),
                None => self.target.remove(path),
            };
        }
        Ok((has_changed, conflict))
    }

    pub fn has_changes(&self) -> bool {
        self.current != self.target
    }

    /// Returns the IDs of the blobs that the restored entries need.
    pub fn list_required_objects(&self) -> Vec<&str> {
        let paths = list_changed_paths(&self.current, &self.target);
        let entries = paths.into_iter().filter_map(|path| self.target.get(path)).flatten();
        // Mode 160000 is a commit of a submodule, which this repository does not contain.
        entries.filter(|entry| !entry.contains(" 160000 ")).filter_map(|entry| entry.split(' ').nth(2)).collect()
    }

    /// Writes the target entries. `git add --intent-to-add` requires that the files have been restored.
    pub fn write_entries(&self) -> Result<()> {
        let [mut removals, mut additions, mut skipped, mut assumed, mut intended] = [const { Vec::<u8>::new() }; 5];
        let append_record = |output: &mut Vec<u8>, prefix: &str, path: &[u8]| {
            output.extend([prefix.as_bytes(), path, b"\0"].concat());
        };
        for path in list_changed_paths(&self.current, &self.target) {
            if let Some(id) = self.current.get(path).and_then(|entries| entries.first()?.split(' ').nth(2)) {
                append_record(&mut removals, &format!("0 {id}\t"), path);
            }
            for (tag, entry) in self.target.get(path).into_iter().flatten().filter_map(|entry| entry.split_once(' ')) {
                if tag == INTENT_TO_ADD_TAG {
                    append_record(&mut intended, ":(literal)", path);
                    continue;
                }
                append_record(&mut additions, &format!("{entry}\t"), path);
                if matches!(tag, "S" | "s") {
                    append_record(&mut skipped, "", path);
                }
                if matches!(tag, "h" | "s") {
                    append_record(&mut assumed, "", path);
                }
            }
        }
        let commands: [(&[&str], Vec<u8>); 4] = [
            (&["update-index", "-z", "--index-info"], [removals, additions].concat()),
            (&["update-index", "-z", "--skip-worktree", "--stdin"], skipped),
            (&["update-index", "-z", "--assume-unchanged", "--stdin"], assumed),
            (&["add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"], intended),
        ];
        for (arguments, input) in commands.iter().filter(|(_, input)| !input.is_empty()) {
            self.repository.run_git_with_input(arguments, input, None)?;
        }
        Ok(())
    }
}

fn list_changed_paths<'a>(before: &'a IndexEntries, after: &'a IndexEntries) -> BTreeSet<&'a Vec<u8>> {
    before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path)).collect()
}

/// Lists the entries of the stored index with the content reference `index`.
fn read_entries(db: &CheckpointStore, repository: &GitRepository, index: Option<&str>) -> Result<IndexEntries> {
    let mut entries = IndexEntries::new();
    let Some(index) = index else { return Ok(entries) };
    let index_file = tempfile::NamedTempFile::new()?;
    std::fs::write(&index_file, db.read_referenced_content(index)?)?;
    let run_git = |arguments: &[&str]| repository.run_git_with_input(arguments, b"", Some(index_file.path()));
    for record in split_records(&run_git(&["ls-files", "-z", "-v", "--stage"])?) {
        let tab = memchr::memchr(b'\t', record).ok_or_else(|| Error::failure("git ls-files printed no path"))?;
        entries.entry(record[tab + 1..].into()).or_default().push(String::from_utf8_lossy(&record[..tab]).into());
    }
    if !entries.values().any(|entries| is_empty_blob(&entries[0])) {
        return Ok(entries);
    }
    // `ls-files` shows an intent-to-add entry as an empty file. `--ita-invisible-in-index` hides it from a diff.
    let empty_tree = repository.run_git(&["hash-object", "-t", "tree", "/dev/null"])?;
    let staged =
        run_git(&["diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", empty_tree.trim()])?;
    let staged: BTreeSet<&[u8]> = split_records(&staged).collect();
    for (path, entries) in &mut entries {
        if !staged.contains(&path[..]) && is_empty_blob(&entries[0]) {
            entries[0].replace_range(..1, INTENT_TO_ADD_TAG);
        }
    }
    Ok(entries)
}

fn is_empty_blob(entry: &str) -> bool {
    entry.split(' ').nth(2).is_some_and(|id| EMPTY_BLOB_PREFIXES.iter().any(|prefix| id.starts_with(prefix)))
}

fn split_records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}
