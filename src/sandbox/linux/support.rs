//! Detects the sandbox features that the kernel and any enclosing container support.

use std::sync::OnceLock;

use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use super::{filter, notification};

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

/// The available sandbox features. Each error names the missing feature and how to enable it.
pub struct KernelSupport {
    pub landlock: Result<(), String>,
    /// The Landlock ABI version, or -1 if Landlock is unavailable.
    pub landlock_version: libc::c_long,
    /// Whether seccomp filters can be installed.
    pub seccomp: Result<(), String>,
    /// Whether system calls can be intercepted and their arguments read.
    pub supervision: Result<(), String>,
    /// Whether the supervisor can duplicate a command's socket with `pidfd_getfd`.
    pub has_pidfd_getfd: bool,
    /// Whether Yama restricts ptrace access to descendants, which excludes orphans unless this process is a subreaper.
    pub must_adopt_orphans: bool,
}

impl KernelSupport {
    pub fn get_cached_support() -> &'static KernelSupport {
        static SUPPORT: OnceLock<KernelSupport> = OnceLock::new();
        SUPPORT.get_or_init(KernelSupport::detect_support)
    }

    fn detect_support() -> KernelSupport {
        let ptrace_scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let ptrace_scope: u8 = ptrace_scope.trim().parse().unwrap_or(0);
        // SAFETY: `PR_GET_SECCOMP` only reads the thread's seccomp mode.
        let mode = unsafe { libc::prctl(libc::PR_GET_SECCOMP) };
        let seccomp = if mode < 0 || filter::AUDIT_ARCH.is_none() {
            Err("seccomp filters are not available for this kernel or processor".to_owned())
        } else {
            Ok(())
        };
        let is_filtered = mode > 0;
        let landlock = read_landlock_version();
        let landlock_version = landlock.clone().unwrap_or(-1);
        KernelSupport {
            landlock: landlock.map(drop),
            landlock_version,
            supervision: seccomp.clone().and_then(|()| check_supervision(landlock_version, ptrace_scope, is_filtered)),
            seccomp,
            has_pidfd_getfd: !is_filtered || can_use_pidfd_getfd(),
            must_adopt_orphans: ptrace_scope > 0,
        }
    }
}

fn read_landlock_version() -> Result<libc::c_long, String> {
    // SAFETY: with this flag the call accesses no memory and returns the ABI version.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, LANDLOCK_CREATE_RULESET_VERSION) };
    match version {
        1.. => Ok(version),
        -1 if std::io::Error::last_os_error().raw_os_error() == Some(libc::EOPNOTSUPP) => {
            Err("Landlock is disabled; add it to the kernel's `lsm=` boot option".into())
        }
        _ => Err("Landlock is missing here; it needs Linux 5.13, and in a container Docker 23".into()),
    }
}

fn check_supervision(landlock_version: libc::c_long, ptrace_scope: u8, is_filtered: bool) -> Result<(), String> {
    // Linux 5.19 added both Landlock ABI version 2 and `SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV`.
    if landlock_version == 1 {
        return Err("supervising commands needs Linux 5.19, and this kernel is older".into());
    }
    if ptrace_scope > 2 || (ptrace_scope == 2 && !rustix::process::geteuid().is_root()) {
        return Err(format!(
            "kernel.yama.ptrace_scope is {ptrace_scope}, so commands cannot be supervised; 1 allows it"
        ));
    }
    if rustix::fs::readlink("/proc/self", Vec::new()).ok().and_then(|id| id.to_str().ok()?.parse().ok())
        != Some(std::process::id())
    {
        return Err("commands cannot be supervised without /proc; mount it".into());
    }
    if !is_filtered {
        return Ok(());
    }
    // A seccomp filter cannot be removed, so probe on a temporary thread.
    let probe_thread = std::thread::Builder::new().spawn(|| {
        rustix::thread::set_no_new_privs(true)?;
        filter::SeccompFilter::build_allow_all_filter().install_with_listener()
    });
    match probe_thread.and_then(|thread| thread.join().unwrap_or(Err(std::io::ErrorKind::Other.into()))) {
        Ok(_) => {}
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => return Err(describe_existing_listener().into()),
        Err(error) => return Err(format!("a seccomp listener cannot be installed: {error}")),
    }
    let sample = [1u8];
    notification::read_process_memory(getpid(), sample.as_ptr() as u64, &mut [0])
        .map_err(|_| "another sandbox around this one blocks process_vm_readv, which supervising commands needs".into())
}

/// Names the likely owner of the seccomp listener that this process inherited. The kernel allows only one listener.
fn describe_existing_listener() -> &'static str {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    if release.to_ascii_lowercase().contains("microsoft") {
        "WSL's mirrored networking holds the only seccomp listener; set networkingMode=nat in .wslconfig"
    } else {
        "another sandbox around this one holds the only seccomp listener; run it outside that one"
    }
}

fn can_use_pidfd_getfd() -> bool {
    let Ok(own_pidfd) = pidfd_open(getpid(), PidfdFlags::empty()) else { return false };
    pidfd_getfd(&own_pidfd, std::os::fd::AsRawFd::as_raw_fd(&own_pidfd), PidfdGetfdFlags::empty()).is_ok()
}
