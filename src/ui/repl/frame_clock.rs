//! Frame scheduling. Wakeups take more CPU time than drawing, so streamed output is batched into frames.

use std::time::{Duration, Instant};

/// The minimum interval between frames for streamed output. Key presses are drawn immediately.
const FRAME_INTERVAL: Duration = Duration::from_millis(100);
/// The throughput threshold, in bytes per frame. After `SLOW_STREAM_FRAMES` frames below the threshold, a stream is
/// read once per frame instead of per chunk.
const SLOW_STREAM_BYTES: usize = 2048;
const SLOW_STREAM_FRAMES: u32 = 2;

/// Schedules the next frame.
pub struct FrameClock {
    last_frame: Instant,
    next_frame: Option<Instant>,
    /// Whether state other than streamed text has changed since the last frame.
    pub has_other_changes: bool,
    /// Bytes streamed since the last frame.
    streamed_bytes: usize,
    /// The number of consecutive frames with fewer than `SLOW_STREAM_BYTES` streamed.
    slow_frame_count: u32,
}

impl FrameClock {
    pub fn new() -> FrameClock {
        FrameClock {
            last_frame: Instant::now(),
            next_frame: None,
            has_other_changes: true,
            streamed_bytes: 0,
            slow_frame_count: 0,
        }
    }

    pub fn request_immediate_frame(&mut self) {
        self.next_frame = Some(self.last_frame);
        self.has_other_changes = true;
        self.slow_frame_count = 0;
    }

    /// Schedules a frame `FRAME_INTERVAL` after the previous frame. `byte_count` is the size of the new streamed text.
    pub fn request_throttled_frame(&mut self, byte_count: usize) {
        self.streamed_bytes += byte_count;
        let throttled_deadline = self.last_frame + FRAME_INTERVAL;
        self.next_frame = Some(self.next_frame.map_or(throttled_deadline, |next| next.min(throttled_deadline)));
    }

    pub fn get_next_frame_deadline(&self) -> Option<Instant> {
        self.next_frame
    }

    pub fn is_frame_due(&self) -> bool {
        self.next_frame.is_some_and(|next| Instant::now() >= next)
    }

    /// Returns the time until which reading a slow stream may be deferred.
    pub fn get_batching_deadline(&self) -> Option<Instant> {
        let deadline = self.last_frame + FRAME_INTERVAL;
        (self.slow_frame_count >= SLOW_STREAM_FRAMES && Instant::now() < deadline).then_some(deadline)
    }

    /// Records a drawn frame. `redraw_deadline` is the time of the next animation step, such as a spinner update.
    pub fn record_frame(&mut self, redraw_deadline: Option<Instant>) {
        let is_slow_stream = (1..SLOW_STREAM_BYTES).contains(&self.streamed_bytes);
        self.slow_frame_count = if is_slow_stream { self.slow_frame_count.saturating_add(1) } else { 0 };
        self.streamed_bytes = 0;
        self.has_other_changes = false;
        self.last_frame = Instant::now();
        self.next_frame = redraw_deadline;
    }
}
