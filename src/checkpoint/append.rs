//! Stores a large file that has only grown by storing its new bytes, so that a log costs little per snapshot.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use flate2::{Crc, CrcReader};

use super::{coverage, fingerprint};
use crate::context::Result;
use crate::store::checkpoints::{CheckpointStore, ContentHash, StoredStream};

/// The minimum size of a file whose stream is retained. Smaller files are cheap to store again.
const MIN_FILE_BYTES: u64 = 256 << 10;
/// The number of trailing bytes that are compared for a log file.
const TAIL_BYTES: usize = 4096;

/// The stored versions of the large files that have changed during this run.
#[derive(Default)]
pub(super) struct AppendCache(HashMap<PathBuf, StoredVersion>);

/// What is needed to verify that a file starts with its stored version, and to continue that version.
struct StoredVersion {
    stream: StoredStream,
    /// The checksum and length of the stored bytes.
    checksum: Crc,
    /// The checksum of the `TAIL_BYTES` that precede the end of the stored bytes.
    tail_checksum: u32,
    metadata: Metadata,
}

impl AppendCache {
    /// Stores `file`, which is open at `path`. `old_content` is the path's content in the baseline. The outer error is a
    /// store error, and the inner error is a read error.
    pub fn store_file(
        &mut self,
        db: &CheckpointStore,
        path: &Path,
        mut file: File,
        old_content: Option<ContentHash>,
    ) -> Result<io::Result<ContentHash>> {
        let metadata = match file.metadata() {
            Ok(metadata) => metadata,
            Err(error) => return Ok(Err(error)),
        };
        // Only the baseline's reference protects the stored version from garbage collection.
        let prefix = self.0.remove(path).filter(|version| {
            Some(version.stream.get_hash()) == old_content
                && version.is_prefix_of(&file, path, &metadata).unwrap_or(false)
        });
        let (prefix, mut checksum) =
            prefix.map_or((None, Crc::new()), |version| (Some(version.stream), version.checksum));
        let offset = u64::from(checksum.amount());
        if let Err(error) = file.seek(SeekFrom::Start(offset)) {
            return Ok(Err(error));
        }
        let mut reader = CrcReader::new((&file).take(coverage::MAX_FILE_BYTES - offset));
        let stream = match db.append_stream(prefix, &mut reader)? {
            Ok(stream) => stream,
            Err(error) => return Ok(Err(error)),
        };
        checksum.combine(reader.crc());
        let hash = stream.get_hash();
        if old_content.is_some()
            && u64::from(checksum.amount()) >= MIN_FILE_BYTES
            && let Ok(tail_checksum) = compute_tail_checksum(&file, checksum.amount().into())
        {
            self.0.insert(path.into(), StoredVersion { stream, checksum, tail_checksum, metadata });
        }
        Ok(Ok(hash))
    }
}

impl StoredVersion {
    /// Returns whether `file` starts with the stored bytes. A log that has grown is compared only where the stored bytes
    /// end; any other file is compared in full, by a checksum that is much faster than chunking and hashing.
    fn is_prefix_of(&self, file: &File, path: &Path, metadata: &Metadata) -> io::Result<bool> {
        let length = u64::from(self.checksum.amount());
        if compute_tail_checksum(file, length)? != self.tail_checksum {
            return Ok(false);
        }
        let has_grown = metadata.ino() == self.metadata.ino() && metadata.len() > self.metadata.len();
        let is_unmodified =
            fingerprint::hash_content_metadata(metadata) == fingerprint::hash_content_metadata(&self.metadata);
        if is_log_file(path) && (has_grown || is_unmodified) {
            return Ok(true);
        }
        let mut reader = BufReader::with_capacity(128 << 10, CrcReader::new(file.take(length)));
        io::copy(&mut reader, &mut io::sink())?;
        Ok(reader.get_ref().crc().sum() == self.checksum.sum())
    }
}

fn is_log_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("log")) || path.ends_with("nohup.out")
}

fn compute_tail_checksum(file: &File, length: u64) -> io::Result<u32> {
    let mut tail = [0; TAIL_BYTES];
    file.read_exact_at(&mut tail, length - TAIL_BYTES as u64)?;
    let mut checksum = Crc::new();
    checksum.update(&tail);
    Ok(checksum.sum())
}
