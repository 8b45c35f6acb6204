//! Metadata fingerprints that change whenever a file may have changed, so that unchanged files need not be read.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A sentinel fingerprint that is always treated as a mismatch.
pub(super) const UNKNOWN: u64 = 0;

/// Returns a metadata fingerprint that changes with the file's content or mode. The fingerprint includes ctime, which,
/// unlike mtime, a program cannot reset.
///
/// Timestamps have limited granularity, so a file modified immediately before `scan_time` could change again with the
/// same timestamps. For such a file, returns `UNKNOWN`, so that the next scan reads the file again.
pub(super) fn hash_file_metadata(metadata: &Metadata, scan_time: SystemTime) -> u64 {
    let granularity = if metadata.ctime_nsec() == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    if get_ctime(metadata) + granularity > scan_time {
        return UNKNOWN;
    }
    hash_numbers([
        hash_content_metadata(metadata),
        metadata.ctime() as u64,
        metadata.ctime_nsec() as u64,
        metadata.mode().into(),
    ])
}

pub(super) fn hash_content_metadata(metadata: &Metadata) -> u64 {
    hash_numbers([metadata.ino(), metadata.len(), metadata.mtime() as u64, metadata.mtime_nsec() as u64])
}

/// Returns a fingerprint that identifies a directory regardless of its content and location.
pub(super) fn hash_identity(metadata: &Metadata) -> u64 {
    // Include the birth time, because inode numbers are quickly reused.
    let birth_time = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    hash_numbers([metadata.ino(), birth_time.as_nanos() as u64])
}

pub(super) fn get_ctime(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().clamp(0, 1 << 40) as u64, metadata.ctime_nsec() as u32)
}

/// Hashes `numbers` to a value other than `UNKNOWN`. Fingerprints are stored, so the algorithm must not change.
fn hash_numbers<const N: usize>(numbers: [u64; N]) -> u64 {
    let mut hash = 0u64;
    for number in numbers {
        hash = (hash ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash ^= hash >> 32;
    }
    hash.max(1)
}
