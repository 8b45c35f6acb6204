//! Operating system interfaces: blocking waits, cancellation, signals, child processes, files and the terminal. Only
//! this module and `sandbox` contain `unsafe` code.
#![allow(unsafe_code)]

mod channel;
mod child_process;
pub mod clipboard;
pub mod clock;
mod command;
mod countdown;
#[cfg(target_os = "linux")]
pub mod descriptor_limit;
mod directory_lock;
pub mod file;
pub mod file_system;
mod line_subprocess;
mod mutex;
pub mod open_files;
mod prestarted_shell;
mod process;
mod pty;
mod session_members;
pub mod session_process;
pub mod session_socket;
pub mod signal;
pub mod sqlite;
pub mod staged;
pub mod stdio;
pub mod terminal;
#[cfg(target_os = "linux")]
mod vfork;
mod wait;
mod waker;
mod watchdog;
pub mod watcher;

pub use channel::{PollableChannel, Sender};
pub use child_process::ChildProcess;
pub use command::Command;
pub use countdown::Countdown;
pub use directory_lock::DirectoryLocks;
pub use line_subprocess::LineSubprocess;
pub use mutex::{Condvar, Mutex, RwLock};
pub use prestarted_shell::PrestartedShell;
pub use process::{ExitStatus, Process};
pub use pty::Pty;
pub use wait::{CancellationToken, Interest, WaitHook, check_cancellation, set_wait_hook, sleep, wait_for_readiness};
pub use waker::Waker;

/// Returns `byte_count` cryptographically random bytes, hex-encoded.
#[expect(clippy::expect_used, reason = "getrandom blocks until it is seeded and then cannot fail")]
pub fn generate_random_hex(byte_count: usize) -> String {
    let mut random = vec![0; byte_count];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut random).expect("getrandom succeeds");
    crate::context::text::encode_hex(&random)
}
