//! The credentials and umask of the process that made an intercepted system call, with which the supervisor executes
//! the call.

use std::ffi::{c_int, c_void};
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::Mode;
use rustix::io::{Errno, Result};
use rustix::process::{Gid, Pid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::notification::{SeccompNotification, get_last_errno, to_errno};

/// The stack size of the thread that `run_with_umask` creates, in bytes.
const STACK_SIZE: usize = 128 << 10;

/// The supervisor's own identity, or `None` if `/proc/self/status` is unreadable.
static SUPERVISOR_IDENTITY: LazyLock<Option<CallerIdentity>> =
    LazyLock::new(|| CallerIdentity::parse(&read_status(Path::new("/proc/self/status")).ok()?));

/// The caller's credentials and umask from `/proc/<pid>/status`.
pub struct CallerIdentity {
    /// The process that the calling thread belongs to.
    pub process: Pid,
    umask: Mode,
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl CallerIdentity {
    pub fn from_notification(call: &SeccompNotification) -> Result<CallerIdentity> {
        let status = read_status(&call.build_proc_path("status"))?;
        call.check_id_valid()?;
        CallerIdentity::parse(&status).ok_or(Errno::ACCESS)
    }

    fn parse(status: &str) -> Option<CallerIdentity> {
        let find_values = |name: &str| Some(find_status_field(status, name)?.split_whitespace());
        // The last ID on the line is the file system ID.
        let parse_id = |name: &str| find_values(name)?.next_back()?.parse::<u32>().ok();
        Some(CallerIdentity {
            process: Pid::from_raw(parse_id("Tgid:")? as i32)?,
            umask: Mode::from_raw_mode(u32::from_str_radix(find_status_field(status, "Umask:")?, 8).ok()?),
            uid: Uid::from_raw(parse_id("Uid:")?),
            gid: Gid::from_raw(parse_id("Gid:")?),
            groups: find_values("Groups:")?.filter_map(|group| group.parse().ok()).map(Gid::from_raw).collect(),
        })
    }

    /// Runs `action` with the caller's UID and groups. These credentials differ from the supervisor's only if the
    /// supervisor runs as root and the caller changed its user.
    pub fn run_with_credentials<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        if SUPERVISOR_IDENTITY.as_ref().is_some_and(|own| (own.uid, own.gid) == (self.uid, self.gid)) {
            return action();
        }
        let (original_uid, original_gid, original_groups) = (geteuid(), getegid(), getgroups()?);
        let set_caller_credentials = || {
            set_thread_groups(&self.groups)?;
            set_thread_res_gid(None, self.gid, None)?;
            set_thread_res_uid(None, self.uid, None)
        };
        let result = set_caller_credentials().and_then(|()| action());
        set_thread_res_uid(None, original_uid, None)?;
        set_thread_res_gid(None, original_gid, None)?;
        set_thread_groups(&original_groups)?;
        result
    }
}

/// Runs `action` with the credentials of the caller of `call`.
pub fn run_as_caller<T>(call: &SeccompNotification, action: impl FnOnce() -> Result<T>) -> Result<T> {
    // The owner of `/proc/<pid>` is the effective user, and is much cheaper to read than `status`.
    let has_same_credentials = |own: &CallerIdentity| {
        !own.uid.is_root()
            || rustix::fs::stat(call.build_proc_path(""))
                .is_ok_and(|stat| (stat.st_uid, stat.st_gid) == (own.uid.as_raw(), own.gid.as_raw()))
    };
    if SUPERVISOR_IDENTITY.as_ref().is_some_and(has_same_credentials) {
        return call.check_id_valid().and_then(|()| action());
    }
    CallerIdentity::from_notification(call)?.run_with_credentials(action)
}

/// Runs `action`, which creates a file with `mode`, with the credentials and umask of the caller of `call`. The kernel
/// must apply the umask, because a default ACL overrides it.
pub fn create_as_caller<T>(call: &SeccompNotification, mode: Mode, action: impl FnOnce() -> Result<T>) -> Result<T> {
    let caller = CallerIdentity::from_notification(call)?;
    let has_same_effect = SUPERVISOR_IDENTITY.as_ref().is_some_and(|own| mode & own.umask == mode & caller.umask);
    caller.run_with_credentials(|| if has_same_effect { action() } else { run_with_umask(caller.umask, action) })
}

/// Runs `action` on a temporary thread that has its own `umask`. Ordinary threads share one umask, and Docker denies
/// `unshare(CLONE_FS)`.
fn run_with_umask<T>(umask: Mode, action: impl FnOnce() -> Result<T>) -> Result<T> {
    extern "C" fn run_thread(task: *mut c_void) -> c_int {
        // SAFETY: `run_with_umask` passes a valid pointer of this type, and is suspended while this function runs.
        unsafe { (*task.cast::<&mut dyn FnMut()>())() };
        0
    }

    let (mut action, mut result) = (Some(action), None);
    let mut task: &mut dyn FnMut() = &mut || {
        rustix::process::umask(umask);
        result = action.take().map(|action| action());
    };
    // `u128` provides the 16-byte alignment that a stack requires.
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_SIZE / size_of::<u128>());
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_SIGHAND | libc::CLONE_THREAD | libc::CLONE_VFORK;
    // SAFETY: with `CLONE_VFORK`, `clone` returns only after the new thread has exited, so `stack` and `task` outlive
    // its use, and the thread-local storage that it borrows from this thread is never accessed concurrently.
    if unsafe { libc::clone(run_thread, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut task).cast()) } < 0 {
        return Err(get_last_errno());
    }
    result.unwrap_or(Err(Errno::IO))
}

/// Reads a `/proc/<pid>/status` file, which the kernel returns in one `read`.
pub fn read_status(path: &Path) -> Result<String> {
    let mut status = [0; 4096];
    let length = std::fs::File::open(path).and_then(|mut file| file.read(&mut status));
    Ok(String::from_utf8_lossy(&status[..length.map_err(|error| to_errno(&error))?]).into_owned())
}

/// Returns the value of the line of `status` that starts with `name`.
pub fn find_status_field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}
