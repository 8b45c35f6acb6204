//! Limits this process to `maxActive` concurrent requests per endpoint and per model.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use crate::context::Result;
use crate::model::Model;
use crate::os::{Mutex, PollableChannel, Sender};

static CONCURRENCY_STATE: Mutex<ConcurrencyState> =
    Mutex::new(ConcurrencyState { active: Vec::new(), waiters: Vec::new() });

/// The in-flight requests, and the threads waiting for a permit.
struct ConcurrencyState {
    active: Vec<RequestTarget>,
    waiters: Vec<Sender<()>>,
}

/// The endpoint and model of a request.
#[derive(Clone, PartialEq)]
struct RequestTarget {
    endpoint: String,
    model: String,
}

/// A permit for one in-flight request, released on drop.
pub(super) struct RequestPermit(RequestTarget);

pub(super) fn acquire_permit(model: &Model) -> Result<RequestPermit> {
    let settings = &model.endpoint.settings;
    let model_limit = settings.models.get(&model.id).and_then(|model_settings| model_settings.max_active);
    let target = RequestTarget { endpoint: model.endpoint.id.clone(), model: model.id.clone() };
    let has_capacity =
        |limit: Option<NonZeroU32>, active_count: usize| limit.is_none_or(|limit| active_count < limit.get() as usize);
    loop {
        let mut state = CONCURRENCY_STATE.lock();
        let endpoint_count = state.active.iter().filter(|active| active.endpoint == target.endpoint).count();
        let model_count = state.active.iter().filter(|active| **active == target).count();
        if has_capacity(settings.max_active, endpoint_count) && has_capacity(model_limit, model_count) {
            state.active.push(target.clone());
            return Ok(RequestPermit(target));
        }
        let released = PollableChannel::new()?;
        state.waiters.push(released.sender());
        drop(state);
        // Every in-flight request has a timeout and notifies the waiting threads on completion.
        released.receive_message(Some(Instant::now() + Duration::from_secs(600)))?;
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        let mut state = CONCURRENCY_STATE.lock();
        if let Some(index) = state.active.iter().position(|active| *active == self.0) {
            state.active.swap_remove(index);
        }
        for waiter in state.waiters.drain(..) {
            waiter.send(());
        }
    }
}
