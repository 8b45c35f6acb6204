//! Retry limits and backoff delays for failed requests.

use std::time::Duration;

use crate::context::text;
use crate::os;

const DEFAULT_MAX_RETRIES: u32 = 5;
/// The total retry time for a rate limit or overload. Rate limit windows are one minute long.
const RATE_LIMIT_TIMEOUT: Duration = Duration::from_secs(120);
/// The maximum delay before a retry. A request fails immediately if the server requests a longer delay.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
/// `MAX_RETRY_DELAY` for an unattended session. The longest usage limit window is one week.
const MAX_UNATTENDED_RETRY_DELAY: Duration = Duration::from_secs(7 * 86_400);
const MAX_BACKOFF: Duration = Duration::from_secs(32);
const MAX_UNATTENDED_BACKOFF: Duration = Duration::from_secs(128);

/// The number of retries that an error permits. An unattended session retries an outage without limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryPolicy {
    /// One retry: success is unlikely, or each attempt is expensive.
    Once,
    /// One retry: no server accepts the connection.
    Unreachable,
    /// Two retries: the model produced invalid output, which may not recur.
    Twice,
    Standard,
    /// Retries for up to `RATE_LIMIT_TIMEOUT`, after a rate limit or an overload.
    Extended,
}

impl RetryPolicy {
    /// Returns whether the failure is caused by the server or the network rather than by the request.
    pub(super) fn is_outage(self) -> bool {
        matches!(self, RetryPolicy::Unreachable | RetryPolicy::Standard | RetryPolicy::Extended)
    }
}

/// The retry state of one request.
pub(super) struct RetryState {
    /// The value of the `maxRetries` setting, if set.
    configured_limit: Option<u32>,
    pub failure_count: u32,
    total_delay: Duration,
}

impl RetryState {
    pub fn new(configured_limit: Option<u32>) -> RetryState {
        RetryState { configured_limit, failure_count: 0, total_delay: Duration::ZERO }
    }

    /// Records a failed attempt. Returns the delay before the next attempt, or the reason not to retry.
    pub fn record_failure(
        &mut self,
        policy: RetryPolicy,
        retry_after: Option<Duration>,
        is_unattended: bool,
    ) -> Result<Duration, String> {
        self.failure_count += 1;
        let max_delay = if is_unattended { MAX_UNATTENDED_RETRY_DELAY } else { MAX_RETRY_DELAY };
        if let Some(retry_after) = retry_after.filter(|retry_after| *retry_after > max_delay) {
            return Err(format!(
                "the server requested a wait of {} minutes, over the limit of {}; try again after {}",
                retry_after.as_secs() / 60,
                max_delay.as_secs() / 60,
                format_time_after(retry_after)
            ));
        }
        let waits_for_recovery = is_unattended && policy.is_outage();
        let max_retries = self.configured_limit.unwrap_or(DEFAULT_MAX_RETRIES);
        let max_retries = match policy {
            RetryPolicy::Unreachable if !waits_for_recovery => max_retries.min(1),
            RetryPolicy::Once => max_retries.min(1),
            RetryPolicy::Twice => max_retries.min(2),
            RetryPolicy::Unreachable | RetryPolicy::Standard | RetryPolicy::Extended => max_retries,
        };
        let has_time = policy == RetryPolicy::Extended && self.total_delay < RATE_LIMIT_TIMEOUT;
        let delay = if self.failure_count <= max_retries {
            retry_after.unwrap_or_else(|| compute_backoff(self.failure_count, MAX_BACKOFF))
        } else if self.configured_limit.is_none() && (waits_for_recovery || has_time) {
            let max_backoff = if waits_for_recovery { MAX_UNATTENDED_BACKOFF } else { MAX_BACKOFF };
            let remaining_time = if waits_for_recovery { Duration::MAX } else { RATE_LIMIT_TIMEOUT - self.total_delay };
            // The initial retries have failed, so wait at least the exponential backoff, even if `retry_after` is
            // shorter.
            compute_backoff(self.failure_count, max_backoff).min(remaining_time).max(retry_after.unwrap_or_default())
        } else {
            return Err(format!("gave up after {}", text::format_count(self.failure_count as usize, "attempt")));
        };
        self.total_delay += delay;
        Ok(delay)
    }
}

/// Returns a delay of 0.5 s, doubled per failure up to `max_backoff`, minus up to 25% of random jitter.
fn compute_backoff(failure_count: u32, max_backoff: Duration) -> Duration {
    let jitter = f64::from(u8::from_str_radix(&os::generate_random_hex(1), 16).unwrap_or(0)) / 1024.0;
    Duration::from_millis(250 << failure_count.min(16)).min(max_backoff).mul_f64(1.0 - jitter)
}

/// Formats the local time at which `delay` has elapsed.
pub(super) fn format_time_after(delay: Duration) -> String {
    os::clock::format_local_time(jiff::Timestamp::now().as_millisecond().saturating_add(delay.as_millis() as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extended_policy_retries_for_two_minutes_with_bounded_request_count() {
        for retry_after in [None, Some(Duration::ZERO), Some(Duration::from_secs(1))] {
            let mut retries = RetryState::new(None);
            while retries.record_failure(RetryPolicy::Extended, retry_after, false).is_ok() {}
            assert!(
                (120..=121).contains(&retries.total_delay.as_secs()) && retries.failure_count < 14,
                "{retry_after:?}"
            );
        }
    }

    #[test]
    fn unattended_outage_is_retried_until_session_is_attended() {
        for policy in [RetryPolicy::Unreachable, RetryPolicy::Standard, RetryPolicy::Extended] {
            let mut retries = RetryState::new(None);
            for _ in 0..500 {
                assert!(retries.record_failure(policy, Some(Duration::ZERO), true).unwrap() <= MAX_UNATTENDED_BACKOFF);
            }
            assert!(retries.total_delay > Duration::from_secs(12 * 3600));
            assert!(retries.record_failure(policy, None, false).is_err());
        }
    }

    #[test]
    fn unattended_retries_are_bounded_by_max_retries_and_for_invalid_output() {
        for (limit, policy, expected_count) in [(Some(7), RetryPolicy::Standard, 8), (None, RetryPolicy::Twice, 3)] {
            let mut retries = RetryState::new(limit);
            while retries.record_failure(policy, None, true).is_ok() {}
            assert_eq!(retries.failure_count, expected_count);
        }
    }
}
