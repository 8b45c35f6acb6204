//! Detects repeated identical tool calls.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::context::{Error, ErrorKind, Message, Result, ToolCall};

/// The repeat count that triggers a warning. The turn ends at `MAX_REPEATS`.
const REPEAT_WARNING_THRESHOLD: u32 = 3;
const MAX_REPEATS: u32 = 5;

/// Counts rounds of identical calls that fail or return identical results. The counts are reset only by a previously
/// unseen round, so alternation between two rounds is also detected.
#[derive(Default)]
pub(super) struct LoopDetector {
    seen_hashes: HashSet<u64>,
    repeat_counts: HashMap<u64, u32>,
}

impl LoopDetector {
    /// Records a round. Returns a warning for the model at `REPEAT_WARNING_THRESHOLD`, and an error at `MAX_REPEATS`.
    pub fn record_tool_round(&mut self, calls: &[ToolCall], results: &[Message]) -> Result<Option<String>> {
        let mut hasher = DefaultHasher::new();
        for (call, result) in calls.iter().zip(results) {
            // Exclude error messages from the hash, because error messages often contain a timestamp or an id.
            let outcome = if result.is_error { None } else { Some(&result.content) };
            (&call.name, &call.arguments, outcome).hash(&mut hasher);
            // Include fingerprints and images: a successful edit or a new screenshot can have identical result text.
            for file in &result.read_files {
                file.fingerprint.hash(&mut hasher);
            }
            for image in &result.images {
                image.data.hash(&mut hasher);
            }
        }
        let round_hash = hasher.finish();
        if self.seen_hashes.insert(round_hash) {
            self.repeat_counts.clear();
        }
        let repeat_count = self.repeat_counts.entry(round_hash).or_default();
        *repeat_count += 1;
        let has_failed = results.iter().all(|result| result.is_error);
        let (failing, unchanged) = if has_failed { ("failing ", "") } else { ("", ", with the same result") };
        if *repeat_count >= MAX_REPEATS {
            let name = &calls[0].name;
            let reason = format!("the model made the same {failing}{name} call {MAX_REPEATS} times{unchanged}");
            return Err(Error::new(ErrorKind::TurnLimit, format!("stopped: {reason}")));
        }
        if *repeat_count < REPEAT_WARNING_THRESHOLD {
            return Ok(None);
        }
        Ok(Some(format!(
            "You keep repeating the same {failing}call{unchanged}. Do something different, or say what blocks you. \
             Otherwise you will be stopped."
        )))
    }
}
