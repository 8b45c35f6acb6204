//! Refreshes the provider's prompt cache while a turn waits for a command, a sub-agent or the user.

use std::thread::JoinHandle;
use std::time::Duration;

use crate::agent::Session;
use crate::context::{Output, Usage};
use crate::os::CancellationToken;
use crate::provider::CacheRefresh;

/// A thread that sends a `CacheRefresh` request periodically.
pub(in crate::agent) struct CacheRefresher {
    thread: JoinHandle<Vec<Usage>>,
    cancel: CancellationToken,
}

impl CacheRefresher {
    /// Spawns the refresh thread. Returns `None` if spawning fails, in which case the prompt cache expires normally.
    pub fn start_refresh_thread(refresh: CacheRefresh, session: &Session) -> Option<CacheRefresher> {
        let max_duration = Duration::from_secs(session.setup.get_settings().session.keep_cache_seconds.into());
        let max_cost_usd = session.usage_tracker.get_remaining_budget_usd();
        let cancel = CancellationToken::new().ok()?;
        let thread_cancel = cancel.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            thread_cancel.bind_to_thread();
            refresh.run_refresh_loop(max_duration, max_cost_usd)
        });
        Some(CacheRefresher { thread: thread.ok()?, cancel })
    }

    /// Stops the refresh thread and adds the usage of its requests to `session`.
    pub fn stop_refresh_thread(self, session: &mut Session, output: &dyn Output) {
        self.cancel.cancel();
        for usage in self.thread.join().unwrap_or_default() {
            session.charge(usage, output);
        }
    }
}
