//! Background tasks. Each task has a thread that retains the tail of its output. All tasks are killed when this process
//! exits.

mod task;
mod wait;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use task::BackgroundTask;
pub use wait::{OutputPattern, WaitCondition, WaitResult};

use super::ViolationReporter;
use crate::checkpoint;
use crate::context::{Error, Result, text};
use crate::os::{ChildProcess, ExitStatus, Mutex, Waker};
use crate::secrets::Secrets;

const MAX_RUNNING_TASKS: usize = 32;
/// The maximum number of exited tasks whose output is retained. Older exited tasks remain listed, but their output is
/// freed.
const MAX_RETAINED_OUTPUTS: usize = 100;

/// The tasks of one session, numbered from 1.
#[derive(Default)]
pub struct TaskManager {
    tasks: Mutex<Vec<Arc<BackgroundTask>>>,
    /// The waker signaled whenever a task exits.
    exit_waker: OnceLock<Option<Arc<Waker>>>,
    /// One waker per running foreground command.
    foreground_wakers: Mutex<Vec<Weak<Waker>>>,
}

/// The actor that starts a task, reads the task's output or is notified of its exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    User,
    Model,
}

/// The command, initiator and sandbox of a task.
#[derive(Clone)]
pub struct TaskOrigin {
    pub command: String,
    pub started_by: Actor,
    /// The sandbox kind, or `None` if the task is unsandboxed.
    pub sandbox: Option<crate::sandbox::SandboxKind>,
    /// Reports the task's sandbox violations.
    pub violations: Option<Arc<ViolationReporter>>,
}

impl TaskOrigin {
    pub fn from_user(command: &str) -> TaskOrigin {
        TaskOrigin { command: command.into(), started_by: Actor::User, sandbox: None, violations: None }
    }
}

/// A task's ID, command and status, for display.
#[derive(Clone, Debug)]
pub struct TaskInfo {
    pub id: usize,
    /// The task's command line. Untrusted text.
    pub command: String,
    pub started_by: Actor,
    /// The exit status, or `None` while the task is running.
    pub exit_status: Option<TaskExitStatus>,
}

/// The reason why a task is no longer running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskExitStatus {
    /// The process terminated with the contained `ExitStatus`.
    Finished(ExitStatus),
    /// The task was cancelled, or its output could not be read.
    Killed,
}

impl std::fmt::Display for TaskExitStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            TaskExitStatus::Finished(status) => status.fmt(f),
            TaskExitStatus::Killed => f.write_str("killed"),
        }
    }
}

impl TaskInfo {
    /// Returns whether the task has ended with any status other than exit code 0.
    pub fn has_failed(&self) -> bool {
        self.exit_status.is_some_and(|status| status != TaskExitStatus::Finished(ExitStatus::Exited(0)))
    }
}

impl std::fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let command = text::truncate_line(&self.command, 80);
        match &self.exit_status {
            Some(exit_status) => write!(f, "task {} has ended ({exit_status}): {command}", self.id),
            None => write!(f, "task {} is running: {command}", self.id),
        }
    }
}

impl TaskManager {
    /// Registers the user's `process` as a task and returns its ID.
    pub fn add_user_task(&self, command: &str, process: ChildProcess) -> Result<usize> {
        self.add_task(TaskOrigin::from_user(command), process)
    }

    /// Registers `process` as a task and returns the task ID. If `MAX_RUNNING_TASKS` tasks are running, kills `process`
    /// and returns an error.
    pub fn add_task(&self, origin: TaskOrigin, process: ChildProcess) -> Result<usize> {
        self.check_capacity()?;
        let mut tasks = self.tasks.lock();
        let id = tasks.len() + 1;
        tasks.push(BackgroundTask::spawn(id, origin, process, self.get_exit_waker().cloned())?);
        if let Some(evicted_index) = id.checked_sub(MAX_RETAINED_OUTPUTS + 1) {
            tasks[evicted_index].free_output_if_exited();
        }
        Ok(id)
    }

    /// Keeps `capture` active until task `id` exits.
    pub fn attach_change_capture(&self, id: usize, capture: checkpoint::ChangeCapture) {
        if let Ok(task) = self.get_task(id) {
            task.attach_change_capture(capture);
        }
    }

    pub fn check_capacity(&self) -> Result<()> {
        if self.count_running_tasks() >= MAX_RUNNING_TASKS {
            return Err(Error::failure(format!("{MAX_RUNNING_TASKS} tasks are running already; kill one first")));
        }
        Ok(())
    }

    pub fn list_tasks(&self) -> Vec<TaskInfo> {
        self.tasks.lock().iter().map(|task| task.get_task_info()).collect()
    }

    pub fn count_running_tasks(&self) -> usize {
        self.tasks.lock().iter().filter(|task| task.lock_state().exit_status.is_none()).count()
    }

    pub fn get_origin(&self, id: usize) -> Result<TaskOrigin> {
        Ok(self.get_task(id)?.origin.clone())
    }

    /// Returns the task's info and the last `max_bytes` of its output, redacted. `Actor::Model` receives only unread
    /// output.
    pub fn read_output(
        &self,
        id: usize,
        max_bytes: usize,
        actor: Actor,
        secrets: &Secrets,
    ) -> Result<(TaskInfo, String)> {
        Ok(self.get_task(id)?.read_output(max_bytes, actor, secrets))
    }

    /// Blocks until task `id` exits or `deadline` passes.
    pub fn wait_for_exit(&self, id: usize, deadline: Option<Instant>) -> Result<()> {
        let timeout =
            deadline.map_or(task::MAX_TASK_LIFETIME, |deadline| deadline.saturating_duration_since(Instant::now()));
        self.wait_for_condition(id, &WaitCondition::Exit, timeout, None)?;
        Ok(())
    }

    /// Writes `input` to the task's terminal. Returns an error if the task has no terminal.
    pub fn send_input(&self, id: usize, input: &str) -> Result<()> {
        self.get_task(id)?.send_input(input.as_bytes())
    }

    pub fn kill_task(&self, id: usize) -> Result<()> {
        self.get_task(id)?.kill_process();
        Ok(())
    }

    /// Returns the exited tasks not yet reported to `actor`, and marks them as reported.
    pub fn take_exited_tasks(&self, actor: Actor) -> Vec<TaskInfo> {
        if let (Actor::User, Some(Some(waker))) = (actor, self.exit_waker.get()) {
            waker.clear();
        }
        self.tasks.lock().iter().filter_map(|task| task.take_exit_notification(actor)).collect()
    }

    /// Returns a descriptor that is readable from a task's exit until `take_exited(Actor::User)`.
    pub fn get_exit_fd(&self) -> Option<BorrowedFd<'_>> {
        self.get_exit_waker().map(|waker| waker.as_fd())
    }

    /// Returns whether to start a turn for an idle model because a model-started task exited without being killed or
    /// reported. Returns true at most once per task.
    pub fn take_wakeup(&self) -> bool {
        let mut should_wake = false;
        for task in self.tasks.lock().iter() {
            should_wake |= task.take_wakeup();
        }
        should_wake
    }

    /// Converts the running foreground commands to tasks, so that their tool calls return. Returns false if no
    /// foreground command is running. Callable from any thread or from a `WaitHook`.
    pub fn move_foreground_to_background(&self) -> bool {
        let wakers: Vec<_> = self.foreground_wakers.lock().iter().filter_map(Weak::upgrade).collect();
        for waker in &wakers {
            waker.wake_poller();
        }
        !wakers.is_empty()
    }

    pub fn has_foreground_command(&self) -> bool {
        self.foreground_wakers.lock().iter().any(|waker| waker.strong_count() > 0)
    }

    /// Returns a waker that `move_foreground_to_background` signals. The command holds the waker while running.
    pub fn register_foreground_command(&self) -> Result<Arc<Waker>> {
        let waker = Arc::new(Waker::new()?);
        let mut foreground_wakers = self.foreground_wakers.lock();
        foreground_wakers.retain(|waker| waker.strong_count() > 0);
        foreground_wakers.push(Arc::downgrade(&waker));
        Ok(waker)
    }

    fn get_exit_waker(&self) -> Option<&Arc<Waker>> {
        self.exit_waker.get_or_init(|| Waker::new().ok().map(Arc::new)).as_ref()
    }

    fn get_task(&self, id: usize) -> Result<Arc<BackgroundTask>> {
        let task = id.checked_sub(1).and_then(|index| self.tasks.lock().get(index).cloned());
        task.ok_or_else(|| Error::failure(format!("there is no task {id}; list them to see which there are")))
    }
}

impl Drop for TaskManager {
    fn drop(&mut self) {
        let tasks = self.tasks.get_mut();
        // Cancel all tasks before joining any thread, so that the tasks shut down concurrently.
        for task in tasks.iter() {
            task.request_cancellation();
        }
        for task in tasks.iter() {
            task.kill_process();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::{ChildProcess, Command};

    #[test]
    fn only_model_task_that_was_not_killed_triggers_wakeup() {
        let tasks = TaskManager::default();
        let start_task = |seconds: &str, started_by| {
            let mut command = Command::new("sleep");
            command.add_argument(seconds);
            let origin = TaskOrigin { started_by, ..TaskOrigin::from_user("sleep") };
            tasks.add_task(origin, ChildProcess::spawn(command, b"").unwrap()).unwrap()
        };
        tasks.kill_task(start_task("100", Actor::Model)).unwrap();
        tasks.wait_for_exit(start_task("0", Actor::User), None).unwrap();
        assert!(!tasks.take_wakeup());
        tasks.wait_for_exit(start_task("0", Actor::Model), None).unwrap();
        assert!(tasks.take_wakeup() && !tasks.take_wakeup());
    }
}
