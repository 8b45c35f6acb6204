//! A parallel map for per-file work.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The minimum input count for parallel processing. With fewer inputs, the thread spawn overhead exceeds the speedup.
const MIN_PARALLEL_INPUTS: usize = 24;
const MAX_THREADS: usize = 8;

/// Applies `transform` to each of `inputs` and returns the results in input order.
pub(super) fn map_inputs_in_parallel<I: Sync, O: Send>(inputs: &[I], transform: impl Fn(&I) -> O + Sync) -> Vec<O> {
    if inputs.len() < MIN_PARALLEL_INPUTS {
        return inputs.iter().map(transform).collect();
    }
    let thread_count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let next_index = AtomicUsize::new(0);
    let run_worker = || {
        let mut outputs = Vec::new();
        loop {
            let index = next_index.fetch_add(1, Ordering::Relaxed);
            let Some(input) = inputs.get(index) else { return outputs };
            outputs.push((index, transform(input)));
        }
    };
    let mut outputs = std::thread::scope(|scope| {
        // If spawning fails, the calling thread processes all inputs.
        let spawn_worker = |_| std::thread::Builder::new().spawn_scoped(scope, run_worker).ok();
        let workers: Vec<_> = (1..thread_count).filter_map(spawn_worker).collect();
        let mut outputs = run_worker();
        for worker in workers {
            outputs.extend(worker.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload)));
        }
        outputs
    });
    outputs.sort_unstable_by_key(|(index, _)| *index);
    outputs.into_iter().map(|(_, output)| output).collect()
}
