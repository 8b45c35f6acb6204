//! Tracks token usage and cost per turn, per session and per run. `--max-cost` limits the run total.

use std::sync::Arc;

use crate::context::{Error, ErrorKind, Event, Output, Result, Usage};
use crate::model::Model;
use crate::os::Mutex;
use crate::store::SessionInfo;

/// The usage of one session. Trackers from `create_session_tracker` share one run total and cost limit.
pub(super) struct UsageTracker {
    /// The usage since the start of the current turn.
    pub turn_usage: Usage,
    /// The total cost, in USD, of all sessions and sub-agents in the run.
    run_cost_usd: Arc<Mutex<f64>>,
    max_cost_usd: Option<f64>,
}

impl UsageTracker {
    pub fn new(max_cost_usd: Option<f64>) -> UsageTracker {
        UsageTracker { turn_usage: Usage::default(), run_cost_usd: Arc::default(), max_cost_usd }
    }

    pub fn create_session_tracker(&self) -> UsageTracker {
        UsageTracker {
            turn_usage: Usage::default(),
            run_cost_usd: self.run_cost_usd.clone(),
            max_cost_usd: self.max_cost_usd,
        }
    }

    /// Adds `usage` to the turn, session and run totals, and emits `Event::Usage`.
    pub fn record_usage(&mut self, usage: Usage, info: &mut SessionInfo, output: &dyn Output) {
        self.add_session_usage(usage, info);
        self.add_run_usage(usage, output);
    }

    /// Adds `usage` to the turn and session totals only, for a sub-agent that has already updated the run total.
    pub fn add_session_usage(&mut self, usage: Usage, info: &mut SessionInfo) {
        self.turn_usage += usage;
        info.usage += usage;
    }

    pub fn check_cost_limit(&self) -> Result<()> {
        let spent = *self.run_cost_usd.lock();
        match self.max_cost_usd {
            Some(max_cost_usd) if spent >= max_cost_usd => Err(Error::new(
                ErrorKind::CostLimit,
                format!("stopped at ${spent:.4}: the cost limit is ${max_cost_usd}"),
            )),
            _ => Ok(()),
        }
    }

    /// Returns the remaining budget in USD, or `None` if there is no cost limit.
    pub fn get_remaining_budget_usd(&self) -> Option<f64> {
        Some(self.max_cost_usd? - *self.run_cost_usd.lock())
    }

    /// Adds `usage` to the run total and emits `Event::Usage`. The session total is updated separately, from the tool's
    /// `Outcome`.
    pub fn add_run_usage(&self, usage: Usage, output: &dyn Output) {
        *self.run_cost_usd.lock() += usage.cost_usd.unwrap_or(0.0);
        output.emit(Event::Usage(usage));
    }

    /// Fails if a cost limit is set and `model` has no price, because the limit could not be enforced.
    pub fn require_price(&self, model: &Model) -> Result<()> {
        if self.max_cost_usd.is_none() || model.price.is_some() {
            return Ok(());
        }
        let key = format!("providers.{}.models.{}.price", model.endpoint.id, model.id);
        Err(Error::usage(format!(
            "a cost limit needs a price, and that of {} is unknown; set {key}",
            model.format_qualified_name()
        )))
    }
}
