//! Spawns a process on Linux without copying the address space. Unlike `posix_spawn`, supports pre-exec hooks.
//!
//! The child shares the parent's memory and runs on a separate stack, while the calling thread is suspended until the
//! child calls `exec` or exits. The parent preallocates all memory, and the child only makes system calls.

use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::Pid;

use super::Command;
use super::process::reap_child;

/// The base size of the child's stack, in bytes. `execvpe` also stores a path on the stack and, for a script, a copy of
/// `argv`.
const STACK_SIZE: usize = 64 << 10;

/// The data shared with the child, which writes only `errno`.
struct SpawnContext<'a> {
    command: &'a Command,
    /// `argv[0]` is the program.
    argv: CStrings,
    envp: CStrings,
    directory: Option<CString>,
    /// The calling thread's original signal mask.
    signal_mask: libc::sigset_t,
    /// The error code of a failed spawn, or 0.
    errno: AtomicI32,
}

/// Owned C strings and an array of their pointers.
struct CStrings {
    _owned: Vec<CString>,
    /// One pointer per string, followed by a null pointer.
    pointers: Vec<*const c_char>,
}

impl CStrings {
    fn new(strings: impl Iterator<Item = OsString>) -> io::Result<CStrings> {
        let owned: Vec<_> = strings.map(to_c_string).collect::<io::Result<_>>()?;
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(CStrings { _owned: owned, pointers })
    }
}

fn to_c_string(string: OsString) -> io::Result<CString> {
    CString::new(string.into_vec())
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, "an argument, variable or path contains a NUL byte"))
}

pub fn spawn(command: &Command) -> io::Result<Pid> {
    let argv = CStrings::new([&command.program].into_iter().chain(&command.arguments).cloned())?;
    let envp = CStrings::new(command.resolve_environment().map(|(name, value)| [name, value].join("=".as_ref())))?;
    let directory = command.directory.clone().map(|directory| to_c_string(directory.into())).transpose()?;
    // `u128` provides the 16-byte alignment that a stack requires.
    let mut stack = Box::<[u128]>::new_uninit_slice((STACK_SIZE + size_of_val(&*argv.pointers)).div_ceil(16));

    // Block all signals: a parent's handler running in the child would modify the shared memory.
    let signal_mask = set_signal_mask(&create_full_signal_set());
    let context = SpawnContext { command, argv, envp, directory, signal_mask, errno: AtomicI32::new(0) };
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let stack_top = stack.as_mut_ptr_range().end;
    // SAFETY: with CLONE_VFORK, `clone` returns only after the child has called `exec` or exited, so `stack` and
    // `context` outlive the child's use, and this thread's `errno` is never accessed concurrently.
    let raw_pid = unsafe { libc::clone(run_child, stack_top.cast(), flags, (&raw const context).cast_mut().cast()) };
    let clone_result = Pid::from_raw(raw_pid.max(0)).ok_or_else(io::Error::last_os_error);
    set_signal_mask(&signal_mask);

    let child = clone_result?;
    match context.errno.load(Ordering::Acquire) {
        0 => Ok(child),
        error => {
            reap_child(child);
            Err(io::Error::from_raw_os_error(error))
        }
    }
}

/// Runs as the child's entry point. Returns the exit code if `exec` fails.
extern "C" fn run_child(context: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a valid `SpawnContext` and is suspended while this function runs.
    let context = unsafe { &*context.cast::<SpawnContext>() };
    let Err(error) = exec_program(context);
    context.errno.store(error.raw_os_error().unwrap_or(libc::EINVAL), Ordering::Release);
    127
}

/// Sets up the child and calls `execvpe`. Returns only on failure.
fn exec_program(context: &SpawnContext) -> io::Result<std::convert::Infallible> {
    for (target_fd, stream) in (0..).zip(&context.command.streams) {
        // SAFETY: `dup2` modifies only the child's descriptor table. All source descriptors are greater than 2, so no
        // source descriptor is overwritten.
        if stream.as_ref().is_some_and(|stream| unsafe { libc::dup2(stream.as_raw_fd(), target_fd) } < 0) {
            return Err(io::Error::last_os_error());
        }
    }
    if let Some(directory) = &context.directory {
        rustix::process::chdir(directory.as_c_str())?;
    }
    for hook in &context.command.pre_exec_hooks {
        hook()?;
    }
    super::descriptor_limit::restore_soft_limit()?;
    reset_signal_handlers();
    set_signal_mask(&context.signal_mask);
    let argv = &context.argv.pointers;
    // SAFETY: `argv` and `envp` are null-terminated, and `context` owns their strings. The `PATH` search does not
    // allocate.
    unsafe { libc::execvpe(argv[0], argv.as_ptr(), context.envp.pointers.as_ptr()) };
    Err(io::Error::last_os_error())
}

/// Resets caught signals to `SIG_DFL`. Ignored signals stay ignored, except SIGPIPE, which the Rust runtime ignores at
/// startup.
fn reset_signal_handlers() {
    for signal in 1..=libc::SIGRTMAX() {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: a zeroed `sigaction` is valid, and the child has a separate signal handler table.
        unsafe {
            libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
            let has_handler = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.assume_init_ref().sa_sigaction);
            if has_handler || signal == libc::SIGPIPE {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
    }
}

fn create_full_signal_set() -> libc::sigset_t {
    let mut signal_set = MaybeUninit::zeroed();
    // SAFETY: `sigfillset` initializes the set, and a zeroed set is also valid.
    unsafe {
        libc::sigfillset(signal_set.as_mut_ptr());
        signal_set.assume_init()
    }
}

/// Sets the calling thread's signal mask to `signals` and returns the previous mask.
fn set_signal_mask(signals: &libc::sigset_t) -> libc::sigset_t {
    let mut previous_mask = *signals;
    // SAFETY: both sets are valid for the call.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, signals, &mut previous_mask) };
    previous_mask
}
