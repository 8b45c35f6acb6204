//! Stores the content of the files that a directory scan reported as changed.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::append::AppendCache;
use super::scanner::{EntryUpdate, PendingContent, is_missing_path_error};
use super::{coverage, fingerprint, parallel};
use crate::context::Result;
use crate::store::checkpoints::{CheckpointStore, ContentChunk, ContentHash, Node, UntrackedReason};

/// The batch size, in bytes, for small files, which are read in parallel and stored in batches.
const BATCH_BYTES: u64 = 4 << 20;
/// The storage overhead per file, in bytes.
const ROW_OVERHEAD_BYTES: u64 = 256;

/// Stores the content of each pending update and sets the update's node. `total_bytes` is the total size of the tracked
/// files before `updates` are applied.
pub(super) fn store_pending_files(
    db: &CheckpointStore,
    append_cache: &mut AppendCache,
    updates: &mut [EntryUpdate],
    total_bytes: u64,
    interruptible: bool,
) -> Result<()> {
    let replaced_bytes: u64 = updates.iter().filter_map(|update| update.old).map(|old| u64::from(old.size)).sum();
    let mut total_bytes = total_bytes.saturating_sub(replaced_bytes);
    let mut batch = Vec::new();
    let mut batch_bytes = 0;
    for update in updates {
        let Some(pending) = update.pending else { continue };
        if interruptible && batch.is_empty() {
            super::scanner::poll_cancellation()?;
        }
        if !coverage::is_within_size_limits(pending.size, total_bytes) {
            set_node(update, Node::Untracked(UntrackedReason::TooLarge));
            continue;
        }
        total_bytes += pending.size;
        if pending.size > ContentChunk::MAX_BYTES as u64 {
            let stored = store_large_file(db, append_cache, update)?;
            complete_entry_update(update, pending, stored);
            continue;
        }
        batch.push((update, pending));
        batch_bytes += pending.size + ROW_OVERHEAD_BYTES;
        if batch_bytes > BATCH_BYTES {
            store_small_files(db, append_cache, std::mem::take(&mut batch))?;
            batch_bytes = 0;
        }
    }
    store_small_files(db, append_cache, batch)
}

fn store_small_files(
    db: &CheckpointStore,
    append_cache: &mut AppendCache,
    batch: Vec<(&mut EntryUpdate, PendingContent)>,
) -> Result<()> {
    let results = parallel::map_inputs_in_parallel(&batch, |(update, pending)| read_chunk(&update.path, *pending));
    let mut chunks = Vec::new();
    for ((update, pending), chunk) in batch.into_iter().zip(results) {
        let stored = match chunk {
            Ok(Some(chunk)) => {
                let hash = chunk.hash;
                if update.old.and_then(|old| old.node.get_content_hash()) != Some(hash) {
                    chunks.push(chunk);
                }
                Ok(hash)
            }
            Ok(None) => store_large_file(db, append_cache, update)?,
            Err(error) => Err(error),
        };
        complete_entry_update(update, pending, stored);
    }
    db.store_chunks(&chunks)
}

/// Reads `path` as one chunk. Returns `None` if the file has grown beyond `ContentChunk::MAX_BYTES`.
fn read_chunk(path: &Path, pending: PendingContent) -> io::Result<Option<ContentChunk>> {
    if pending.is_link {
        return Ok(Some(ContentChunk::new(fs::read_link(path)?.as_os_str().as_bytes())));
    }
    let mut bytes = Vec::with_capacity(pending.size as usize + 1);
    open_no_follow(path)?.take(ContentChunk::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > ContentChunk::MAX_BYTES {
        return Ok(None);
    }
    Ok(Some(ContentChunk::new(&bytes)))
}

/// Streams the file of `update` into the store. The outer error is a store error, and the inner error is a file read error.
fn store_large_file(
    db: &CheckpointStore,
    append_cache: &mut AppendCache,
    update: &EntryUpdate,
) -> Result<io::Result<ContentHash>> {
    match open_no_follow(&update.path) {
        Ok(file) => {
            append_cache.store_file(db, &update.path, file, update.old.and_then(|old| old.node.get_content_hash()))
        }
        Err(error) => Ok(Err(error)),
    }
}

/// Opens `path` with `O_NOFOLLOW` and `O_NONBLOCK`, because the file may have been replaced by a symlink or FIFO since
/// the scan.
pub(super) fn open_no_follow(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn complete_entry_update(update: &mut EntryUpdate, pending: PendingContent, stored: io::Result<ContentHash>) {
    let Some(new) = &mut update.new else { return };
    let content = match stored {
        Ok(content) => content,
        Err(error) if is_missing_path_error(&error) => {
            update.new = None;
            return;
        }
        // After `chmod 000`, the content fingerprint is unchanged, so reuse the stored hash.
        Err(_) => {
            match update
                .old
                .filter(|old| old.content_fingerprint == new.content_fingerprint)
                .and_then(|old| old.node.get_content_hash())
            {
                Some(content) => content,
                None => {
                    new.fingerprint = fingerprint::UNKNOWN;
                    return;
                }
            }
        }
    };
    new.size = pending.size as u32;
    new.node =
        if pending.is_link { Node::Symlink { target: content } } else { Node::File { mode: pending.mode, content } };
}

fn set_node(update: &mut EntryUpdate, node: Node) {
    if let Some(new) = &mut update.new {
        new.node = node;
    }
}
