//! Runs tool calls and attempts on worker threads. The turn thread performs all terminal I/O and forwards the workers' events.

use std::sync::mpsc;

use super::calls::{self, AuthorizedCall};
use crate::context::{ApprovalRequest, ApprovalResponse, Event, Output, Result};
use crate::os::{self, CancellationToken, Mutex, PollableChannel, Sender};
use crate::tool::{Context, Outcome};

const MAX_WORKERS: usize = 8;

/// A message from a worker to the turn thread.
enum WorkerMessage<T> {
    Event(Event),
    ApprovalRequest(ApprovalRequest, mpsc::Sender<ApprovalResponse>),
    Done(usize, T),
}

/// The `Output` of a worker thread, which forwards each method call to the turn thread as a `WorkerMessage`.
struct WorkerOutput<T>(Sender<WorkerMessage<T>>);

impl<T> Output for WorkerOutput<T> {
    fn emit(&self, event: Event) {
        self.0.send(WorkerMessage::Event(event));
    }

    fn request_approval(&self, request: &ApprovalRequest) -> ApprovalResponse {
        let (response_sender, response_receiver) = mpsc::channel();
        self.0.send(WorkerMessage::ApprovalRequest(request.clone(), response_sender));
        response_receiver.recv().unwrap_or(ApprovalResponse::Unattended)
    }
}

/// Runs the calls in `batch`, a list of (call id, authorization result) pairs, and returns the outcomes in input order.
/// Each call receives a copy of `context` with a separate `call_id` and `output`.
pub(super) fn run_calls_concurrently(
    batch: Vec<(&str, Result<AuthorizedCall>)>,
    context: &Context,
) -> Result<Vec<Result<Outcome>>> {
    let Context { tool_env, journal, read_tracker, model, effort, budget_bytes, output, sandbox, .. } = *context;
    run_concurrently(batch, MAX_WORKERS, output, |(call_id, authorized), output| {
        let context =
            Context { tool_env, call_id, output, journal, read_tracker, model, effort, budget_bytes, sandbox };
        calls::execute_call(authorized, &context)
    })
}

/// Applies `run` to each of `inputs` on up to `max_workers` threads, and returns the results in input order.
pub(super) fn run_concurrently<I: Send, T: Send>(
    inputs: Vec<I>,
    max_workers: usize,
    output: &dyn Output,
    run: impl Fn(I, &dyn Output) -> T + Sync,
) -> Result<Vec<T>> {
    let channel = PollableChannel::new()?;
    let cancel = CancellationToken::get_current_token();
    let input_count = inputs.len();
    let queue = Mutex::new(inputs.into_iter().enumerate());
    let mut outcomes = Vec::with_capacity(input_count);
    std::thread::scope(|scope| {
        for _ in 0..input_count.min(max_workers) {
            let (worker_output, queue, cancel, run) = (WorkerOutput(channel.sender()), &queue, &cancel, &run);
            scope.spawn(move || {
                cancel.bind_to_thread();
                let take_next_input = || queue.lock().next();
                while let Some((index, input)) = take_next_input() {
                    worker_output.0.send(WorkerMessage::Done(index, run(input, &worker_output)));
                }
            });
        }
        while outcomes.len() < input_count {
            // Workers have timeouts and share the turn thread's cancellation token, so the blocking receive returns
            // promptly after an interrupt.
            match channel
                .receive_message(None)
                .ok()
                .flatten()
                .unwrap_or_else(|| channel.receive_message_ignoring_cancellation())
            {
                WorkerMessage::Event(event) => output.emit(event),
                WorkerMessage::ApprovalRequest(..) if os::check_cancellation().is_err() => {}
                WorkerMessage::ApprovalRequest(request, response_sender) => {
                    let _ = response_sender.send(output.request_approval(&request));
                }
                WorkerMessage::Done(index, outcome) => outcomes.push((index, outcome)),
            }
        }
    });
    outcomes.sort_by_key(|(index, _)| *index);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}
