//! Waits for a task to exit, print a pattern or become idle.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};

use super::TaskManager;
use super::task::TaskState;
use crate::context::Result;
use crate::os::{self, Countdown, Interest, Waker};
use crate::shell::CallScope;

/// The idle duration after an unterminated output line that indicates an input prompt.
const PROMPT_IDLE_TIME: Duration = Duration::from_millis(150);

/// The condition that ends a wait. A task's exit ends the wait regardless of the condition.
pub enum WaitCondition {
    Exit,
    Match(OutputPattern),
    /// Satisfied by output followed by a prompt or by no output for the contained `Duration`.
    Idle(Duration),
    /// Satisfied by output followed by a prompt or by no output for the contained `Duration`. The echo of the input
    /// line is not treated as a prompt.
    IdleAfterInput(Duration),
}

/// The reason that a wait ended.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitResult {
    Exited,
    /// The `WaitCondition` was satisfied.
    ConditionMet,
    /// The pattern matches the output already returned when the task started.
    MatchedInitialOutput,
    TimedOut,
}

/// A pattern matched both literally and as a regex, because models write `(gdb) ` as often as `\(gdb\) `.
pub struct OutputPattern {
    literal: String,
    regex: Option<RegexMatcher>,
}

impl OutputPattern {
    pub fn new(pattern: &str) -> OutputPattern {
        OutputPattern {
            literal: pattern.into(),
            regex: RegexMatcherBuilder::new().multi_line(true).build(pattern).ok(),
        }
    }

    fn is_match(&self, text: &[u8]) -> bool {
        // Ignore a regex that matches the empty string, such as `$ ` or `>>> |`, because such a pattern is intended as
        // a literal.
        let matches =
            |regex: &RegexMatcher| regex.is_match(b"") == Ok(false) && regex.is_match(text).unwrap_or_default();
        memchr::memmem::find(text, self.literal.as_bytes()).is_some() || self.regex.as_ref().is_some_and(matches)
    }
}

impl TaskManager {
    /// Waits until the unread output of task `id` satisfies `condition`. Time during which this process is suspended is
    /// excluded from `timeout`. If `context` is set, prompts for pending connections while waiting.
    pub fn wait_for_condition(
        &self,
        id: usize,
        condition: &WaitCondition,
        timeout: Duration,
        context: Option<CallScope>,
    ) -> Result<WaitResult> {
        let task = self.get_task(id)?;
        let waker = Arc::new(Waker::new()?);
        task.lock_state().waiters.push(Arc::downgrade(&waker));
        if let WaitCondition::Match(pattern) = condition {
            let mut state = task.lock_state();
            let is_first_wait = !std::mem::replace(&mut state.has_interacted, true);
            if is_first_wait && !pattern.is_match(state.get_unread_output()) && pattern.is_match(state.output.text()) {
                return Ok(WaitResult::MatchedInitialOutput);
            }
        }
        let mut countdown = Countdown::new(timeout);
        let mut last_output = Instant::now();
        loop {
            waker.clear();
            let state = task.lock_state();
            if state.exit_status.is_some() {
                return Ok(WaitResult::Exited);
            }
            let idle_deadline = condition.get_required_idle_time(&state).map(|idle_time| last_output + idle_time);
            drop(state);
            if idle_deadline.is_some_and(|idle_deadline| Instant::now() >= idle_deadline) {
                return Ok(WaitResult::ConditionMet);
            }
            let Some(deadline) = countdown.compute_next_deadline() else { return Ok(WaitResult::TimedOut) };
            let deadline = idle_deadline.map_or(deadline, |idle_deadline| idle_deadline.min(deadline));
            let mut interests = vec![Interest::Read(waker.as_fd())];
            interests.extend(context.and_then(|context| context.shell.get_pending_connection_fd()).map(Interest::Read));
            let Some(ready) = os::wait_for_readiness(&interests, Some(deadline))? else { continue };
            if let (1, Some(context)) = (ready, context) {
                context.shell.prompt_for_connections(context.call_id, context.output);
                countdown.resume_countdown();
            }
            last_output = Instant::now();
        }
    }
}

impl WaitCondition {
    /// Returns the idle time that would now satisfy the condition, or `None` if more output is required.
    fn get_required_idle_time(&self, state: &TaskState) -> Option<Duration> {
        let unread = state.get_unread_output();
        match self {
            WaitCondition::Exit => None,
            WaitCondition::Match(pattern) if pattern.is_match(unread) => Some(Duration::ZERO),
            WaitCondition::Match(_) => None,
            WaitCondition::Idle(_) if unread.trim_ascii().is_empty() => None,
            WaitCondition::IdleAfterInput(idle_time) if !unread.contains(&b'\n') => Some(*idle_time),
            WaitCondition::Idle(idle_time) | WaitCondition::IdleAfterInput(idle_time) if unread.ends_with(b"\n") => {
                Some(*idle_time)
            }
            WaitCondition::Idle(_) | WaitCondition::IdleAfterInput(_) => Some(PROMPT_IDLE_TIME),
        }
    }
}
