//! A worker thread that owns a session and runs queued operations in order.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use crate::agent::{Session, SessionHandle, Setup, Start};
use crate::context::{Error, Result};
use crate::os::{CancellationToken, Mutex};

/// A queued operation on the session.
struct WorkItem {
    operation: Box<dyn FnOnce(&mut Session) + Send>,
    /// The interrupt count at the time that the item was queued.
    interrupt_count: u64,
}

/// The handle to a session's worker thread. On drop, interrupts the session and blocks until the session closes, which
/// terminates its tasks and releases its lock.
pub struct Worker {
    pub id: String,
    /// The handle for operations that must run during a turn, such as changing the permission level.
    pub handle: SessionHandle,
    inbox: Option<mpsc::Sender<WorkItem>>,
    interrupts: InterruptState,
    thread: Option<JoinHandle<()>>,
}

/// An interrupt cancels the running item and all queued items, but no item queued afterwards.
#[derive(Clone)]
struct InterruptState {
    count: Arc<Mutex<u64>>,
    cancel: CancellationToken,
}

impl InterruptState {
    fn request_interrupt(&self) {
        let mut count = self.count.lock();
        *count += 1;
        self.cancel.cancel();
    }

    fn reset_for_item(&self, item: &WorkItem) {
        let count = self.count.lock();
        if *count == item.interrupt_count {
            self.cancel.reset();
        }
    }
}

impl Worker {
    pub fn open(setup: Arc<Setup>, start: Start) -> Result<Worker> {
        let interrupts = InterruptState { count: Arc::default(), cancel: CancellationToken::new()? };
        let (inbox, receiver) = mpsc::channel::<WorkItem>();
        let (result_sender, opened) = mpsc::channel();
        let worker_interrupts = interrupts.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            worker_interrupts.cancel.bind_to_thread();
            let mut session = match Session::open(setup, &start) {
                Ok(session) => session,
                Err(error) => {
                    let _ = result_sender.send(Err(error));
                    return;
                }
            };
            let _ = result_sender.send(Ok((session.get_session_info().id.clone(), session.handle())));
            for item in receiver {
                worker_interrupts.reset_for_item(&item);
                (item.operation)(&mut session);
            }
        })?;
        let (id, handle) = opened.recv().map_err(|_| build_crash_error())??;
        Ok(Worker { id, handle, inbox: Some(inbox), interrupts, thread: Some(thread) })
    }

    /// Queues `operation` and returns immediately.
    pub fn enqueue_operation(&self, operation: impl FnOnce(&mut Session) + Send + 'static) -> Result<()> {
        let item = WorkItem { operation: Box::new(operation), interrupt_count: *self.interrupts.count.lock() };
        let inbox = self.inbox.as_ref().ok_or_else(build_crash_error)?;
        inbox.send(item).map_err(|_| build_crash_error())
    }

    /// Queues `operation` and blocks until `operation` and all earlier work items have completed.
    #[cfg(feature = "web")]
    pub fn run_operation_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (result_sender, result) = mpsc::channel();
        self.enqueue_operation(move |session| {
            let _ = result_sender.send(operation(session));
        })?;
        result.recv().map_err(|_| build_crash_error())?
    }

    pub fn interrupt_operation(&self) {
        self.interrupts.request_interrupt();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.interrupt_operation();
        self.inbox = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn build_crash_error() -> Error {
    Error::failure("this session has crashed; what it had stored is safe, so restart and resume it")
}
