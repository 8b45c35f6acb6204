//! One background task: its reader thread and the tail of its output.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Actor, TaskExitStatus, TaskInfo, TaskOrigin};
use crate::checkpoint;
use crate::context::{Error, Result};
use crate::os::{self, CancellationToken, ChildProcess, ExitStatus, Interest, Mutex, Waker};
use crate::secrets::Secrets;
use crate::shell::terminal_text::TerminalText;

const MAX_RETAINED_BYTES: usize = 256 << 10;
pub const MAX_TASK_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
const INPUT_TIMEOUT: Duration = Duration::from_secs(10);

/// A background command. Holds no file descriptor after the process exits.
pub struct BackgroundTask {
    id: usize,
    pub origin: TaskOrigin,
    state: Mutex<TaskState>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// Change captures for this task; `None` after the task exits.
    change_captures: Mutex<Option<Vec<checkpoint::ChangeCapture>>>,
}

/// State shared between a task's thread and its readers.
#[derive(Default)]
pub struct TaskState {
    pub output: TerminalText,
    /// Bytes dropped from `output` before the model read them.
    dropped_unread_bytes: usize,
    /// Whether the model has waited for the task or sent it input. If true, the initial output no longer satisfies a
    /// wait condition.
    pub has_interacted: bool,
    pub exit_status: Option<TaskExitStatus>,
    /// The wakers signaled on new output and on exit.
    pub waiters: Vec<Weak<Waker>>,
    /// Cancels the reader thread; `None` after exit.
    cancel: Option<CancellationToken>,
    terminal_input: Option<Arc<File>>,
    /// The actors that have been notified of the exit.
    notified_actors: Vec<Actor>,
    /// Whether the task's exit must still trigger a turn for an idle model.
    wakes_model: bool,
}

impl BackgroundTask {
    /// Spawns the reader thread for `process`. `exit_waker` is signaled when the task exits.
    pub fn spawn(
        id: usize,
        origin: TaskOrigin,
        mut process: ChildProcess,
        exit_waker: Option<Arc<Waker>>,
    ) -> Result<Arc<BackgroundTask>> {
        let cancel = CancellationToken::new()?;
        let state = TaskState {
            cancel: Some(cancel.clone()),
            terminal_input: process.take_terminal_input().map(Arc::new),
            wakes_model: origin.started_by == Actor::Model,
            ..TaskState::default()
        };
        let task = Arc::new(BackgroundTask {
            id,
            origin,
            state: Mutex::new(state),
            thread: Mutex::new(None),
            change_captures: Mutex::new(Some(Vec::new())),
        });
        let thread_task = task.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            cancel.bind_to_thread();
            let exit_status = thread_task.collect_output(process);
            // Drop the captures, which records the task's changes, before reporting the exit.
            thread_task.change_captures.lock().take();
            thread_task.lock_state().mark_exited(exit_status.map_or(TaskExitStatus::Killed, TaskExitStatus::Finished));
            if let Some(exit_waker) = exit_waker {
                exit_waker.wake_poller();
            }
        })?;
        *task.thread.lock() = Some(thread);
        Ok(task)
    }

    /// Collects output until `process` and all its descendants have exited.
    fn collect_output(&self, mut process: ChildProcess) -> Result<ExitStatus> {
        let mut append = |bytes: &[u8]| self.lock_state().append_output(bytes);
        let deadline = Instant::now() + MAX_TASK_LIFETIME;
        let exit_status = process.wait_for_exit(deadline, &mut append)?;
        process.wait_for_descendants(deadline, &mut append)?;
        Ok(exit_status)
    }

    pub fn attach_change_capture(&self, capture: checkpoint::ChangeCapture) {
        if let Some(change_captures) = self.change_captures.lock().as_mut() {
            change_captures.push(capture);
        }
    }

    pub fn lock_state(&self) -> MutexGuard<'_, TaskState> {
        self.state.lock()
    }

    pub fn get_task_info(&self) -> TaskInfo {
        self.build_task_info(&self.lock_state())
    }

    fn build_task_info(&self, state: &TaskState) -> TaskInfo {
        let TaskOrigin { command, started_by, .. } = &self.origin;
        TaskInfo { id: self.id, command: command.clone(), started_by: *started_by, exit_status: state.exit_status }
    }

    pub fn read_output(&self, max_bytes: usize, actor: Actor, secrets: &Secrets) -> (TaskInfo, String) {
        secrets.scan_workspace();
        let mut state = self.lock_state();
        state.mark_exit_reported(actor);
        let output = match actor {
            Actor::Model => state.take_unread_output(max_bytes, secrets),
            Actor::User => state.format_tail(0, max_bytes, 0, secrets),
        };
        (self.build_task_info(&state), output)
    }

    /// Returns the task's info if the task has exited and `actor` has not been notified.
    pub fn take_exit_notification(&self, actor: Actor) -> Option<TaskInfo> {
        let mut state = self.lock_state();
        if state.mark_exit_reported(actor) { Some(self.build_task_info(&state)) } else { None }
    }

    pub fn take_wakeup(&self) -> bool {
        let mut state = self.lock_state();
        state.exit_status.is_some()
            && std::mem::take(&mut state.wakes_model)
            && !state.notified_actors.contains(&Actor::Model)
    }

    pub fn send_input(&self, mut input: &[u8]) -> Result<()> {
        let terminal_input = {
            let mut state = self.lock_state();
            state.has_interacted = true;
            match (&state.terminal_input, &state.exit_status) {
                (Some(terminal_input), _) => terminal_input.clone(),
                (None, Some(exit_status)) => return Err(self.build_input_error(&format!("has ended ({exit_status})"))),
                (None, None) => {
                    return Err(self.build_input_error("takes no input. Start the command again with tty: true"));
                }
            }
        };
        let deadline = Instant::now() + INPUT_TIMEOUT;
        while !input.is_empty() {
            if os::wait_for_readiness(&[Interest::Write(terminal_input.as_fd())], Some(deadline))?.is_none()
                || Instant::now() > deadline
            {
                return Err(
                    self.build_input_error(&format!("is not reading: the last {} bytes were not sent", input.len()))
                );
            }
            match (&*terminal_input).write(input) {
                Ok(written) => input = &input[written..],
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(_) => return Err(self.build_input_error("has closed its terminal")),
            }
        }
        Ok(())
    }

    fn build_input_error(&self, reason: &str) -> Error {
        Error::failure(format!("Task {} {reason}.", self.id))
    }

    /// Signals the reader thread to kill the process.
    pub fn request_cancellation(&self) {
        let mut state = self.lock_state();
        state.wakes_model = false;
        if let Some(cancel) = &state.cancel {
            cancel.cancel();
        }
    }

    /// Kills the process and blocks until it has exited.
    pub fn kill_process(&self) {
        self.request_cancellation();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }

    /// Frees the output buffer and thread handle if the task has exited.
    pub fn free_output_if_exited(&self) {
        let mut state = self.lock_state();
        if state.exit_status.is_some() {
            state.dropped_unread_bytes += state.output.text().len() - state.output.unread_offset();
            state.output = TerminalText::default();
            drop(state);
            self.thread.lock().take();
        }
    }
}

impl TaskState {
    fn append_output(&mut self, bytes: &[u8]) {
        self.output.push(bytes);
        let length = self.output.text().len();
        if length > 2 * MAX_RETAINED_BYTES {
            let dropped_bytes = length - MAX_RETAINED_BYTES;
            self.dropped_unread_bytes += dropped_bytes.saturating_sub(self.output.unread_offset());
            self.output.drop_prefix(dropped_bytes);
        }
        self.wake_waiters();
    }

    fn mark_exited(&mut self, exit_status: TaskExitStatus) {
        self.exit_status = Some(exit_status);
        self.cancel = None;
        self.terminal_input = None;
        self.wake_waiters();
    }

    fn wake_waiters(&mut self) {
        self.waiters.retain(|waiter| waiter.strong_count() > 0);
        for waiter in self.waiters.iter().filter_map(Weak::upgrade) {
            waiter.wake_poller();
        }
    }

    /// Marks the exit as reported to `actor`. Returns false if the task is running or was already reported.
    fn mark_exit_reported(&mut self, actor: Actor) -> bool {
        let is_unreported = self.exit_status.is_some() && !self.notified_actors.contains(&actor);
        if is_unreported {
            self.notified_actors.push(actor);
        }
        is_unreported
    }

    pub fn get_unread_output(&self) -> &[u8] {
        &self.output.text()[self.output.unread_offset()..]
    }

    /// Returns the unread output and marks it as read. A partially read line, such as an answered prompt, is repeated
    /// in full.
    fn take_unread_output(&mut self, max_bytes: usize, secrets: &Secrets) -> String {
        let text = self.output.text();
        let start = match self.get_unread_output() {
            [] => text.len(),
            _ => memchr::memrchr(b'\n', &text[..self.output.unread_offset()]).map_or(0, |offset| offset + 1),
        };
        let dropped_bytes = std::mem::take(&mut self.dropped_unread_bytes);
        let unread = self.format_tail(start, max_bytes, dropped_bytes, secrets);
        self.output.mark_text_read();
        unread
    }

    /// Redacts and formats the last `max_bytes` of the output after `offset`, with a count of omitted bytes that
    /// includes `dropped_bytes`.
    fn format_tail(&self, offset: usize, max_bytes: usize, dropped_bytes: usize, secrets: &Secrets) -> String {
        let text = self.output.text();
        let mut start = text.len().saturating_sub(max_bytes).max(offset);
        if start > offset {
            start += memchr::memchr(b'\n', text[start..].trim_ascii_end()).map_or(0, |offset| offset + 1);
        }
        let tail = secrets.redact_range(text, start..text.len(), self.exit_status.is_none());
        let tail = String::from_utf8_lossy(&tail);
        match dropped_bytes + start - offset {
            0 => tail.into_owned(),
            omitted_bytes => format!("[{omitted_bytes} earlier bytes left out]\n{tail}"),
        }
    }
}
