//! Content-addressed, compressed storage of file contents.
//!
//! A large file is stored as a list of chunks. Chunk boundaries are content-defined, so an edit adds only the modified
//! chunk, even if the edit shifts the following bytes.

use std::io::{self, Read, Write};

use fastcdc::v2020::StreamCDC;
use ring::digest::{Context, SHA256};
use rusqlite::{Connection, OptionalExtension, params};

use super::{CheckpointStore, ContentHash};
use crate::context::{Error, Result};

const MIN_CHUNK_BYTES: usize = 4 << 10;
const AVERAGE_CHUNK_BYTES: usize = 8 << 10;
/// The maximum number of chunks per transaction. Larger transactions would block other processes and increase the WAL
/// size.
const CHUNKS_PER_COMMIT: usize = 128;

/// A hashed and compressed chunk that can be built on any thread.
pub struct ContentChunk {
    pub hash: ContentHash,
    compressed: Vec<u8>,
}

impl ContentChunk {
    pub const MAX_BYTES: usize = 32 << 10;

    pub fn new(bytes: &[u8]) -> ContentChunk {
        ContentChunk { hash: ContentHash::from_bytes(bytes), compressed: compress_bytes(bytes) }
    }
}

/// The hash state at the end of a stored content, from which `append_stream` can continue.
pub struct StoredStream(Context);

impl StoredStream {
    pub fn get_hash(&self) -> ContentHash {
        self.0.clone().finish().into()
    }
}

fn compress_bytes(bytes: &[u8]) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size(bytes)
}

fn decompress_bytes(data: &[u8]) -> Option<Vec<u8>> {
    lz4_flex::block::decompress_size_prepended(data).ok()
}

/// Decodes the row IDs in a chunk `list`.
pub(super) fn decode_chunk_ids(list: &[u8]) -> Option<Vec<i64>> {
    Some(decompress_bytes(list)?.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect())
}

fn find_content_id(db: &Connection, hash: ContentHash) -> rusqlite::Result<Option<i64>> {
    db.prepare_cached("SELECT id FROM contents WHERE hash = ?")?.query_row([hash.0], |row| row.get(0)).optional()
}

/// Inserts a content row and returns its ID. The ID is invalid if `hash` already existed.
fn insert_content(db: &Connection, hash: ContentHash, is_list: bool, data: &[u8]) -> rusqlite::Result<i64> {
    let mut statement = db.prepare_cached("INSERT OR IGNORE INTO contents (hash, is_list, data) VALUES (?, ?, ?)")?;
    statement.execute(params![hash.0, is_list, data])?;
    Ok(db.last_insert_rowid())
}

fn build_corruption_error() -> Error {
    Error::failure("its stored copy is missing or damaged")
}

impl CheckpointStore {
    pub fn store_chunks(&self, chunks: &[ContentChunk]) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        self.database.run_write_transaction(|db| {
            for chunk in chunks {
                insert_content(db, chunk.hash, false, &chunk.compressed)?;
            }
            Ok(())
        })
    }

    pub fn has_content(&self, hash: ContentHash) -> Result<bool> {
        Ok(self.database.run_query(|db| find_content_id(db, hash))?.is_some())
    }

    pub fn store_bytes(&self, bytes: &[u8]) -> Result<ContentHash> {
        let hash = ContentHash::from_bytes(bytes);
        if self.has_content(hash)? {
            return Ok(hash);
        }
        Ok(self.store_stream(bytes)??)
    }

    /// Stores `source` in chunks with bounded memory. The outer error is a store error, and the inner error comes from
    /// `source`.
    pub fn store_stream(&self, source: impl Read) -> Result<io::Result<ContentHash>> {
        Ok(self.append_stream(None, source)?.map(|stream| stream.get_hash()))
    }

    /// Stores the concatenation of `prefix` and `source`, as a list whose first element is `prefix`.
    pub fn append_stream(&self, prefix: Option<StoredStream>, source: impl Read) -> Result<io::Result<StoredStream>> {
        let mut chunks = StreamCDC::new(source, MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, ContentChunk::MAX_BYTES);
        let mut ids = Vec::new();
        if let Some(prefix) = &prefix {
            let id = self.database.run_query(|db| find_content_id(db, prefix.get_hash()))?;
            ids.extend(id.ok_or_else(build_corruption_error)?.to_le_bytes());
        }
        let mut digest = prefix.map_or_else(|| Context::new(&SHA256), |prefix| prefix.0);
        loop {
            let batch: Vec<_> = match chunks.by_ref().take(CHUNKS_PER_COMMIT).collect() {
                Ok(batch) => batch,
                Err(error) => return Ok(Err(error.into())),
            };
            let is_last = batch.len() < CHUNKS_PER_COMMIT;
            let mut hashes = Vec::new();
            for chunk in &batch {
                digest.update(&chunk.data);
                hashes.push(ContentHash::from_bytes(&chunk.data));
            }
            let hash = ContentHash::from(digest.clone().finish());
            self.database.run_write_transaction(|db| {
                for (chunk, hash) in batch.iter().zip(hashes) {
                    let id = match find_content_id(db, hash)? {
                        Some(id) => id,
                        None => insert_content(db, hash, false, &compress_bytes(&chunk.data))?,
                    };
                    ids.extend(id.to_le_bytes());
                }
                if is_last {
                    // For a single chunk, `hash` equals the chunk's hash, so this insert is ignored.
                    insert_content(db, hash, true, &compress_bytes(&ids))?;
                }
                Ok(())
            })?;
            if is_last {
                return Ok(Ok(StoredStream(digest)));
            }
        }
    }

    /// Writes the content with `hash` to `output`. Fails if the written bytes do not match `hash`.
    pub fn copy_content(&self, hash: ContentHash, output: &mut dyn Write) -> Result<()> {
        let id = self.database.run_query(|db| find_content_id(db, hash))?.ok_or_else(build_corruption_error)?;
        let mut digest = Context::new(&SHA256);
        // A chunk can itself be a list, if the same bytes were stored earlier as a complete file or as a prefix.
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            let sql = "SELECT is_list, data FROM contents WHERE id = ?";
            let row = self
                .database
                .run_query(|db| db.prepare_cached(sql)?.query_row([id], |row| row.try_into()).optional())?;
            let (is_list, data): (bool, Vec<u8>) = row.ok_or_else(build_corruption_error)?;
            if is_list {
                // Chunks have lower IDs than their list, so this filter prevents cycles in a corrupt list.
                pending.extend(
                    decode_chunk_ids(&data)
                        .ok_or_else(build_corruption_error)?
                        .into_iter()
                        .rev()
                        .filter(|chunk_id| *chunk_id < id),
                );
            } else {
                let bytes = decompress_bytes(&data).ok_or_else(build_corruption_error)?;
                digest.update(&bytes);
                output.write_all(&bytes)?;
            }
        }
        if ContentHash::from(digest.finish()) == hash { Ok(()) } else { Err(build_corruption_error()) }
    }

    pub fn read_referenced_content(&self, reference: &str) -> Result<Vec<u8>> {
        self.read_content(ContentHash::from_reference(reference).ok_or_else(build_corruption_error)?)
    }

    pub fn read_content(&self, hash: ContentHash) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_content(hash, &mut bytes)?;
        Ok(bytes)
    }
}
