//! Reads the tracked paths in git's index.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::repository::find_git_directory;
use crate::os::file;

/// The header of index version 4, whose prefix-compressed paths do not support substring search.
const VERSION_4_HEADER: &[u8] = b"DIRC\0\0\0\x04";

/// The size of an entry's stat data, which precedes its object ID.
const STAT_BYTES: usize = 40;
/// The sizes of SHA-1 and SHA-256 object IDs. The index does not state which one it uses.
const OBJECT_ID_BYTES: [usize; 2] = [20, 32];

/// The contents of a work tree's index file and of its shared index files.
pub struct Index(Vec<Vec<u8>>);

impl Index {
    /// Reads the index of `work_tree`. The result is empty if no index exists yet.
    pub fn from_work_tree(work_tree: &Path) -> Index {
        // Read without a size limit: skipping an index file would classify tracked files as untracked.
        let read_bytes = |path: &Path| file::read_bytes(path, u64::MAX).ok().flatten().unwrap_or_default();
        let git_directory = find_git_directory(work_tree);
        let mut files = vec![read_bytes(&git_directory.join("index"))];
        // A split index stores most of its entries in `sharedindex.*`.
        for entry in std::fs::read_dir(&git_directory).into_iter().flatten().flatten() {
            if entry.file_name().as_bytes().starts_with(b"sharedindex.") {
                files.push(read_bytes(&entry.path()));
            }
        }
        Index(files)
    }

    /// Returns a value that changes when the index of `work_tree` is rewritten.
    pub fn read_fingerprint(work_tree: &Path) -> Option<String> {
        find_git_directory(work_tree).join("index").metadata().ok().as_ref().map(file::compute_fingerprint)
    }

    /// Returns whether `relative_path`, or a file under it, is tracked. Decodes no entries, so false
    /// positives are possible.
    pub fn may_contain_path(&self, relative_path: &Path) -> bool {
        let path = relative_path.as_os_str().as_bytes();
        self.0.iter().any(|bytes| {
            let contains_path = |terminator: &[u8]| memchr::memmem::find(bytes, &[path, terminator].concat()).is_some();
            bytes.starts_with(VERSION_4_HEADER) || contains_path(b"\0") || contains_path(b"/")
        })
    }

    /// Returns the tracked paths in sorted order. A split index can include paths that were removed since it was shared.
    pub fn list_paths(&self) -> Vec<Vec<u8>> {
        let decode_file = |bytes: &Vec<u8>| OBJECT_ID_BYTES.iter().find_map(|id_bytes| decode_paths(bytes, *id_bytes));
        let mut paths: Vec<_> = self.0.iter().filter_map(decode_file).flatten().collect();
        paths.sort();
        paths
    }
}

/// Decodes the paths of an index of version 2, 3 or 4. Returns `None` if `input` is malformed or `id_bytes` is wrong.
fn decode_paths(mut input: &[u8], id_bytes: usize) -> Option<Vec<Vec<u8>>> {
    const NAME_LENGTH_MASK: u16 = 0xfff;
    const EXTENDED_FLAG: u16 = 0x4000;
    const MAX_PATH_BYTES: usize = 4096;
    let is_prefix_compressed = input.starts_with(VERSION_4_HEADER);
    let entry_count = u32::from_be_bytes(*input.split_off(..12)?.strip_prefix(b"DIRC")?.last_chunk()?);
    let mut paths: Vec<Vec<u8>> = Vec::new();
    for _ in 0..entry_count {
        let entry_start = input.len();
        let flags = u16::from_be_bytes(*input.split_off(..STAT_BYTES + id_bytes + 2)?.last_chunk()?);
        if flags & EXTENDED_FLAG != 0 {
            input.split_off(..2)?;
        }
        let mut path = Vec::new();
        if is_prefix_compressed {
            let previous = paths.last().map_or(&[][..], Vec::as_slice);
            path.extend(&previous[..previous.len().checked_sub(take_varint(&mut input)?)?]);
        }
        path.extend(input.split_off(..memchr::memchr(0, input)?)?);
        let padding_bytes = if is_prefix_compressed { 1 } else { 8 - (entry_start - input.len()) % 8 };
        input.split_off(..padding_bytes)?;
        if path.len() > MAX_PATH_BYTES
            || path.len().min(NAME_LENGTH_MASK.into()) != usize::from(flags & NAME_LENGTH_MASK)
        {
            return None;
        }
        paths.push(path);
    }
    Some(paths)
}

/// Removes and decodes a number in git's offset encoding.
fn take_varint(input: &mut &[u8]) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let byte = *input.split_off_first()?;
        number += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(0x80)?;
    }
}
