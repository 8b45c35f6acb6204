//! Restarts intercepted system calls that a signal interrupts, so that they do not fail with `EINTR`.
//!
//! Until the supervisor receives a notification, the caller's wait is interruptible, and a handler without `SA_RESTART`
//! turns even `mkdir` into `EINTR`. Only a tracer can change that result. The supervisor therefore attaches with `ptrace`
//! to each process that is about to receive such signals, until the process calls `exec`. The tracer enforces nothing,
//! so it detaches as soon as the command starts a debugger of its own.

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::io::{Errno, Result};

use super::blocking::{interrupt_thread, make_thread_interruptible};
use super::identity::{find_status_field, read_status};
use super::notification::{SeccompNotification, get_last_errno};
use crate::os::Mutex;

/// Whether `restart_interrupted_call` is implemented. Other architectures decide on a restart outside the registers.
pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");
/// The signals that the kernel sends unprompted, whose handlers are inspected. Other signals are seen in `kill`.
pub const KERNEL_SIGNALS: [c_int; 4] = [libc::SIGALRM, libc::SIGVTALRM, libc::SIGPROF, libc::SIGCHLD];
/// The `ptrace` requests that fail if the target already has a tracer.
pub const ATTACH_REQUESTS: [u32; 3] = [libc::PTRACE_TRACEME as _, libc::PTRACE_ATTACH as _, libc::PTRACE_SEIZE as _];
const TRACE_OPTIONS: c_int = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEEXEC;
/// The interval between attempts to interrupt a tracer thread, which may not have entered `waitid` yet.
const INTERRUPT_INTERVAL: Duration = Duration::from_micros(200);

/// The tracer threads of one command. Each thread traces one process and the children that it forks.
#[derive(Default)]
pub struct Tracers {
    thread_ids: Mutex<HashSet<i32>>,
    is_detaching: AtomicBool,
    /// The arguments of each thread's latest `open` of a FIFO, which a signal interrupts outside the sandbox too.
    fifo_opens: Mutex<HashMap<i32, [u64; 6]>>,
    /// Whether read-only `open` calls are intercepted.
    checks_reads: bool,
}

impl Tracers {
    pub fn new(checks_reads: bool) -> Arc<Tracers> {
        Arc::new(Tracers { checks_reads, ..Tracers::default() })
    }

    /// Traces the caller of an intercepted `rt_sigaction` if the new handler lacks `SA_RESTART`.
    pub fn inspect_sigaction(self: &Arc<Tracers>, call: &SeccompNotification) {
        // The kernel's `sigaction` starts with the handler and the flags.
        let action = call.read_bytes_argument(1, 2 * size_of::<usize>()).unwrap_or_default();
        let [handler, flags] = action.as_chunks().0 else { return };
        let is_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&usize::from_ne_bytes(*handler));
        if is_function && usize::from_ne_bytes(*flags) & libc::SA_RESTART as usize == 0 {
            self.attach_if(call.caller.as_raw_pid(), |_| true);
        }
    }

    /// Traces the target of an authorized `kill` if the target has a handler for the signal.
    pub fn inspect_kill(self: &Arc<Tracers>, call: &SeccompNotification) {
        if let (target @ 1.., signal @ 1..=64) = (call.get_int_argument(0), call.get_int_argument(1)) {
            self.attach_if(target, |status| {
                let caught = find_status_field(status, "SigCgt:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
                caught.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
            });
        }
    }

    pub fn record_fifo_open(&self, call: &SeccompNotification) {
        self.fifo_opens.lock().insert(call.caller.as_raw_pid(), call.arguments);
    }

    /// Ends all tracer threads, which detaches their tracees.
    pub fn detach_all(&self) {
        self.is_detaching.store(true, Ordering::SeqCst);
        let thread_ids = self.thread_ids.lock().clone();
        for thread_id in thread_ids {
            while interrupt_thread(thread_id) {
                std::thread::sleep(INTERRUPT_INTERVAL);
            }
        }
        self.is_detaching.store(false, Ordering::SeqCst);
    }

    /// Attaches to the process of thread `pid` if it has no tracer and its `status` file satisfies `condition`.
    fn attach_if(self: &Arc<Tracers>, pid: i32, condition: impl FnOnce(&str) -> bool) {
        let proc_directory = PathBuf::from(format!("/proc/{pid}"));
        let Ok(status) = read_status(&proc_directory.join("status")) else { return };
        if !IS_SUPPORTED || find_status_field(&status, "TracerPid:") != Some("0") || !condition(&status) {
            return;
        }
        let (tracers, (attached_sender, attached_receiver)) = (self.clone(), mpsc::channel::<()>());
        // If no thread can be spawned, the process runs without a tracer.
        let _ = std::thread::Builder::new().spawn(move || {
            let thread_id = make_thread_interruptible();
            tracers.thread_ids.lock().insert(thread_id);
            attach_to_threads(&proc_directory);
            drop(attached_sender);
            while !tracers.is_detaching.load(Ordering::SeqCst) {
                if !matches!(tracers.handle_next_event(), Ok(()) | Err(Errno::INTR)) {
                    break;
                }
            }
            tracers.thread_ids.lock().remove(&thread_id);
        });
        let _ = attached_receiver.recv();
    }

    /// Waits until a tracee stops or exits, and lets it proceed. Fails with `ECHILD` when tracing is over.
    fn handle_next_event(&self) -> Result<()> {
        let event = wait_for_tracee(libc::P_ALL, 0, libc::WNOWAIT)?;
        // SAFETY: `waitid` initialized the fields of a `SIGCHLD` event.
        let (tracee, status) = unsafe { (event.si_pid(), event.si_status()) };
        if event.si_code != libc::CLD_TRAPPED {
            // Waiting passes an exit status on to the tracee's parent, but would consume it if that parent is hame.
            if is_own_child(tracee) {
                return Err(Errno::CHILD);
            }
            let _ = wait_for_tracee(libc::P_PID, tracee as libc::id_t, libc::WNOHANG);
            return Ok(());
        }
        let (request, signal) = match (status >> 8, status & 0xff) {
            (0, signal) => {
                self.restart_interrupted_call(tracee);
                (libc::PTRACE_CONT, signal)
            }
            (libc::PTRACE_EVENT_EXEC, _) => (libc::PTRACE_DETACH, 0),
            // Job control stopped the tracee.
            (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => (libc::PTRACE_LISTEN, 0),
            _ => (libc::PTRACE_CONT, 0),
        };
        // SAFETY: these requests take only integers. They fail only if the tracee was killed.
        unsafe { libc::ptrace(request, tracee, 0usize, signal as usize) };
        Ok(())
    }

    /// Makes the kernel restart the call of `tracee` after the signal handler, if only the interception blocked it.
    #[cfg(target_arch = "x86_64")]
    fn restart_interrupted_call(&self, tracee: i32) {
        use super::blocking::ERESTARTSYS;
        use super::file_syscalls::FileSyscall;

        /// The kernel's internal error that restarts a call regardless of `SA_RESTART`.
        const ERESTARTNOINTR: i64 = 513;
        /// The intercepted calls other than file calls that never block. The supervisor executes `connect`.
        #[rustfmt::skip]
        const OTHER_SYSCALLS: [libc::c_long; 11] = [
            libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo,
            libc::SYS_socket, libc::SYS_bind, libc::SYS_listen, libc::SYS_connect, libc::SYS_rt_sigaction,
            libc::SYS_ptrace,
        ];

        // SAFETY: the struct contains only integers, and `PTRACE_GETREGS` writes exactly this struct.
        let mut registers = unsafe {
            let mut registers: libc::user_regs_struct = std::mem::zeroed();
            libc::ptrace(libc::PTRACE_GETREGS, tracee, 0usize, &raw mut registers);
            registers
        };
        if registers.rax as i64 != -i64::from(ERESTARTSYS.raw_os_error()) {
            return;
        }
        let libc::user_regs_struct { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } = registers;
        let (number, arguments) = (orig_rax as libc::c_long, [rdi, rsi, rdx, r10, r8, r9]);
        let should_restart = match FileSyscall::from_number(number) {
            Some(syscall) => {
                let is_write = |index: u32| arguments[index as usize] as i32 & super::filter::WRITE_FLAGS != 0;
                (self.checks_reads || syscall.get_open_flags_index().is_none_or(is_write))
                    && self.fifo_opens.lock().get(&tracee) != Some(&arguments)
            }
            None => OTHER_SYSCALLS.contains(&number),
        };
        if should_restart {
            registers.rax = -ERESTARTNOINTR as u64;
            // SAFETY: `PTRACE_SETREGS` reads exactly this struct.
            unsafe { libc::ptrace(libc::PTRACE_SETREGS, tracee, 0usize, &raw const registers) };
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn restart_interrupted_call(&self, _tracee: i32) {
        let _ = self.checks_reads;
    }
}

/// Attaches to each thread under `proc_directory`, without stopping it. Repeats until no thread is new, because a thread
/// that has no tracer yet may start another.
fn attach_to_threads(proc_directory: &Path) {
    loop {
        let entries = std::fs::read_dir(proc_directory.join("task")).into_iter().flatten().flatten();
        let thread_ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
        // SAFETY: `PTRACE_SEIZE` takes only integers.
        let attach = |id: &i32| unsafe { libc::ptrace(libc::PTRACE_SEIZE, *id, 0usize, TRACE_OPTIONS as usize) } == 0;
        if thread_ids.filter(attach).count() == 0 {
            return;
        }
    }
}

/// Calls `waitid` for the tracees of the current thread only.
fn wait_for_tracee(id_type: libc::idtype_t, id: libc::id_t, options: c_int) -> Result<libc::siginfo_t> {
    let options = options | libc::WEXITED | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: a zeroed `siginfo_t` is valid, and `waitid` writes only to `event`.
    unsafe {
        let mut event = std::mem::zeroed();
        if libc::waitid(id_type, id, &mut event, options) == 0 { Ok(event) } else { Err(get_last_errno()) }
    }
}

/// Returns whether `thread_id` is the main thread of a child of this process.
fn is_own_child(thread_id: i32) -> bool {
    read_status(format!("/proc/{thread_id}/status").as_ref()).is_ok_and(|status| {
        let parse_id = |name| find_status_field(&status, name)?.parse::<u32>().ok();
        parse_id("PPid:") == Some(std::process::id()) && parse_id("Tgid:") == Some(thread_id as u32)
    })
}
