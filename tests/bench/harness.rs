//! Timing helpers and table output for the benchmarks.

use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::{HAME_BINARY, RecordedRequest, TestEnvironment};

/// The minimum total sampling time. At least 3 and at most 200 samples are taken.
const SAMPLING_DURATION: Duration = Duration::from_millis(1500);

/// Prints one table row, calling `measure_cell` with each of `sizes`. Does nothing unless `name` contains every filter
/// argument.
pub fn print_benchmark_row(name: &str, unit: &str, sizes: &[usize], mut measure_cell: impl FnMut(usize) -> String) {
    if std::env::args().skip(1).all(|filter| filter.starts_with('-') || name.contains(&filter)) {
        let mut cells: Vec<_> =
            sizes.iter().map(|size| format_size_label(*size, unit) + &measure_cell(*size)).collect();
        cells.resize(3, String::new());
        println!("| {name} | {} |", cells.join(" | "));
    }
}

fn format_size_label(size: usize, unit: &str) -> String {
    match (size, unit) {
        (_, "") => String::new(),
        (1000.., "bytes") => format_size_label(size / 1000, "KB"),
        (1000.., "KB") => format_size_label(size / 1000, "MB"),
        (1000.., "MB") => format_size_label(size / 1000, "GB"),
        (1, _) => format!("1 {}: ", unit.trim_end_matches('s')),
        _ => format!("{} {unit}: ", hame::context::text::abbreviate_number(size as u64)),
    }
}

/// Returns the median of repeated calls to `sample`, after one warm-up call.
pub fn measure_median(mut sample: impl FnMut() -> Duration) -> Duration {
    sample();
    let (start_time, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || (start_time.elapsed() < SAMPLING_DURATION && samples.len() < 200) {
        samples.push(sample());
    }
    compute_median(samples)
}

pub fn compute_median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

pub fn format_milliseconds(time: Duration) -> String {
    let ms = time.as_secs_f64() * 1e3;
    format!("{ms:.*} ms", if ms < 1.0 { 2 } else { usize::from(ms < 100.0) })
}

/// Runs `command`, asserts that it succeeds, and returns the time from spawn to exit.
pub fn measure_wall_time(command: &mut Command) -> Duration {
    let start_time = Instant::now();
    let output = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap().wait_with_output().unwrap();
    let elapsed = start_time.elapsed();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    elapsed
}

/// Returns the peak RSS of one run, formatted as ", 5.1 MiB", or an empty string if GNU time is not installed.
pub fn measure_peak_memory(env: &TestEnvironment, arguments: &[&str]) -> String {
    let output = env
        .build_command("/usr/bin/time")
        .args(["-f", "%M", HAME_BINARY])
        .args(arguments)
        .stdout(Stdio::null())
        .output()
        .ok();
    let kib = output.and_then(|output| String::from_utf8_lossy(&output.stderr).lines().last()?.parse::<f64>().ok());
    kib.map(|kib| format!(", {:.1} MiB", kib / 1024.0)).unwrap_or_default()
}

/// Formats the median wall time and peak memory of hame with `arguments`. The run must be repeatable.
pub fn measure_time_and_memory(env: &TestEnvironment, arguments: &[&str]) -> String {
    format_milliseconds(measure_median(|| measure_wall_time(env.build_command(HAME_BINARY).args(arguments))))
        + &measure_peak_memory(env, arguments)
}

/// Measures each round from the server's response to the arrival of the next request. Clones share the samples.
#[derive(Clone, Default)]
pub struct RoundTimer(Arc<Mutex<(Option<Instant>, Vec<Duration>)>>);

impl RoundTimer {
    /// Records the response to `request`. Must be called from the mock server's script.
    pub fn record_response(&self, request: &RecordedRequest) {
        let (last_response_time, round_times) = &mut *self.0.lock().unwrap();
        if let Some(response_time) = last_response_time.replace(Instant::now()) {
            round_times.push(request.arrival_time - response_time);
        }
    }

    pub fn get_median_duration(&self) -> Duration {
        compute_median(self.0.lock().unwrap().1.clone())
    }
}
