//! Distributes a total output size limit, in bytes, among the tool results of one model response.

/// The number of output bytes still available, and the number of pending tool results.
pub struct OutputBudget {
    remaining_bytes: usize,
    remaining_calls: usize,
}

impl OutputBudget {
    pub fn new(bytes: usize, call_count: usize) -> OutputBudget {
        OutputBudget { remaining_bytes: bytes, remaining_calls: call_count }
    }

    /// Returns the combined size limit of the next `call_count` results, in bytes.
    pub fn compute_budget_bytes(&self, call_count: usize) -> usize {
        self.remaining_bytes / self.remaining_calls.max(1) * call_count
    }

    /// Deducts one result of size `bytes`. The unused part of that result's allocation is redistributed to later
    /// results.
    pub fn record_result(&mut self, bytes: usize) {
        self.remaining_bytes = self.remaining_bytes.saturating_sub(bytes);
        self.remaining_calls -= 1;
    }
}

/// Returns the size in bytes to which the largest results must be truncated so that `sizes` totals at most `max_bytes`,
/// or `None` if no truncation is required.
pub fn find_truncation_size(mut sizes: Vec<usize>, mut max_bytes: usize) -> Option<usize> {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let equal_share = max_bytes / (sizes.len() - index);
        if *size > equal_share {
            return Some(equal_share);
        }
        max_bytes -= size;
    }
    None
}
