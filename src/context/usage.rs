//! Token usage and cost.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Four disjoint token counts and their cost in USD. `cost_usd` is `None`, not zero, if a price is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: Option<f64>,
}

impl Usage {
    /// Returns the number of prompt tokens, cached and uncached.
    pub fn sum_prompt_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.cache_read_tokens).saturating_add(self.cache_write_tokens)
    }

    pub fn sum_total_tokens(&self) -> u64 {
        self.sum_prompt_tokens().saturating_add(self.output_tokens)
    }

    /// Returns the percentage of prompt tokens read from the cache, or `None` if the cache was neither read nor
    /// written.
    pub fn compute_cached_token_percentage(&self) -> Option<u64> {
        if self.cache_read_tokens == 0 && self.cache_write_tokens == 0 {
            return None;
        }
        Some(self.cache_read_tokens.saturating_mul(100) / self.sum_prompt_tokens())
    }

    /// Formats `cost_usd` as "$0.0123" or "cost unknown".
    pub fn format_cost(&self) -> String {
        match self.cost_usd {
            Some(cost) if cost >= 1.0 => format!("${cost:.2}"),
            Some(cost) => format!("${cost:.4}"),
            None => "cost unknown".into(),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        self.cost_usd = match (self.cost_usd, other.cost_usd) {
            (Some(a), Some(b)) => Some(a + b),
            (None, cost) if self.sum_total_tokens() == 0 => cost,
            (cost, None) if other.sum_total_tokens() == 0 => cost,
            _ => None,
        };
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}
