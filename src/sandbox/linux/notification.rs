//! Seccomp user notifications: reading the arguments of an intercepted system call and sending the response.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

/// The flag that makes the kernel switch directly between the caller and the supervisor on the same CPU.
const SECCOMP_SYNC_WAKE_UP: libc::c_ulong = 1;
/// The minimum page size, in bytes. A read that extends into an unmapped page fails entirely, so reads stop at
/// multiples of this size.
const MIN_PAGE_SIZE: u64 = 4096;

/// The seccomp notification descriptor of one command.
pub struct SeccompListener(pub OwnedFd);

/// An intercepted system call. The calling thread is blocked until `send_response`.
#[derive(Clone)]
pub struct SeccompNotification {
    listener: Arc<SeccompListener>,
    id: u64,
    /// The calling thread.
    pub caller: Pid,
    pub syscall_number: libc::c_long,
    pub arguments: [u64; 6],
}

/// The supervisor's response to an intercepted system call.
pub enum SyscallResponse {
    /// The kernel executes the call. The caller may have modified its pointer arguments since the supervisor read them.
    Continue,
    /// The supervisor executed the call, which returns 0.
    Success,
    /// The supervisor executed the call, which returns this value.
    Returned(i32),
    /// The supervisor executed the call, which returns a duplicate of `file`.
    Opened {
        file: OwnedFd,
        close_on_exec: bool,
    },
    Failed(Errno),
}

impl From<Result<()>> for SyscallResponse {
    fn from(result: Result<()>) -> SyscallResponse {
        result.map_or_else(SyscallResponse::Failed, |()| SyscallResponse::Success)
    }
}

impl SeccompListener {
    pub fn new(descriptor: OwnedFd) -> Arc<SeccompListener> {
        // SAFETY: the ioctl takes an integer argument. Kernels before 6.6 reject the ioctl, which affects only
        // performance.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_SYNC_WAKE_UP) };
        Arc::new(SeccompListener(descriptor))
    }

    /// Receives the next notification once the descriptor is readable. Fails if the calling thread has already exited.
    pub fn receive_notification(self: &Arc<SeccompListener>) -> Result<SeccompNotification> {
        // SAFETY: `seccomp_notif` contains only integers, and the kernel requires the struct to be zeroed.
        let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        self.send_ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification)?;
        let caller = Pid::from_raw(notification.pid as i32).ok_or(Errno::SRCH)?;
        Ok(SeccompNotification {
            listener: self.clone(),
            id: notification.id,
            caller,
            syscall_number: notification.data.nr.into(),
            arguments: notification.data.args,
        })
    }

    fn send_ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32> {
        // SAFETY: every call site in this file passes the `argument` type that `request` is defined with.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) };
        if result < 0 { Err(get_last_errno()) } else { Ok(result) }
    }
}

impl SeccompNotification {
    /// Returns the argument at `index` as a C `int`.
    pub fn get_int_argument(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    pub fn read_bytes_argument(&self, index: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        read_process_memory(self.caller, self.arguments[index], &mut bytes)?;
        Ok(bytes)
    }

    /// Reads the NUL-terminated path that the argument at `index` points to.
    pub fn read_path_argument(&self, index: usize) -> Result<PathBuf> {
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize {
            let start = path.len();
            let address = self.arguments[index].wrapping_add(start as u64);
            let chunk_size = (MIN_PAGE_SIZE - address % MIN_PAGE_SIZE).min(256) as usize;
            path.resize((start + chunk_size).min(libc::PATH_MAX as usize), 0);
            read_process_memory(self.caller, address, &mut path[start..])?;
            if let Some(end) = memchr::memchr(0, &path[start..]) {
                path.truncate(start + end);
                return Ok(OsString::from_vec(path).into());
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// Returns `/proc/<caller>/<name>`.
    pub fn build_proc_path(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{name}", self.caller.as_raw_pid()).into()
    }

    /// Fails if the caller has exited, in which case its PID may have been reused and data read through that PID is
    /// invalid.
    pub fn check_id_valid(&self) -> Result<()> {
        self.listener.send_ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id }).map(drop)
    }

    /// Duplicates `file` into the calling process as `target_fd`, or as an unused descriptor if `target_fd` is `None`.
    /// Returns the descriptor number.
    pub fn inject_fd(&self, file: impl AsFd, target_fd: Option<i32>, close_on_exec: bool) -> Result<i32> {
        let mut request = libc::seccomp_notif_addfd {
            id: self.id,
            flags: if target_fd.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD as u32 } else { 0 },
            srcfd: file.as_fd().as_raw_fd() as u32,
            newfd: target_fd.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        rustix::io::retry_on_intr(|| self.listener.send_ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request))
    }

    pub fn send_response(self, outcome: SyscallResponse) {
        let mut response = libc::seccomp_notif_resp { id: self.id, val: 0, error: 0, flags: 0 };
        match outcome {
            SyscallResponse::Continue => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            SyscallResponse::Success => {}
            SyscallResponse::Returned(value) => response.val = value.into(),
            SyscallResponse::Opened { file, close_on_exec } => match self.inject_fd(file, None, close_on_exec) {
                Ok(descriptor) => response.val = descriptor.into(),
                Err(error) => response.error = -error.raw_os_error(),
            },
            SyscallResponse::Failed(error) => response.error = -error.raw_os_error(),
        }
        // Sending fails only if the caller was killed.
        let _ = rustix::io::retry_on_intr(|| self.listener.send_ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response));
    }
}

pub fn read_process_memory(process: Pid, address: u64, buffer: &mut [u8]) -> Result<()> {
    let local_iovec = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote_iovec = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: the kernel writes only into `buffer` and validates the remote `address`.
    let byte_count = unsafe { libc::process_vm_readv(process.as_raw_pid(), &local_iovec, 1, &remote_iovec, 1, 0) };
    match usize::try_from(byte_count) {
        Ok(byte_count) if byte_count == buffer.len() => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(_) => Err(get_last_errno()),
    }
}

pub fn get_last_errno() -> Errno {
    to_errno(&std::io::Error::last_os_error())
}

pub fn to_errno(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
