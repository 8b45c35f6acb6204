//! The seccomp BPF filter, which forwards some system calls to the supervisor and denies others.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{c_long, sock_filter};
use rustix::net::SendFlags;

use super::file_syscalls::{FILE_SYSCALLS, METADATA_IOCTLS};
use super::sockets::SOCKET_TYPE_MASK;
use super::tracer;
use crate::sandbox::SandboxKind;

/// The `AUDIT_ARCH_*` value of the native ABI. System calls from any other ABI, such as 32-bit programs, fail.
pub const AUDIT_ARCH: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(target_arch = "aarch64") {
    Some(0xc000_00b7)
} else if cfg!(target_arch = "riscv64") {
    Some(0xc000_00f3)
} else {
    None
};

/// The system call number of `setxattrat`. System calls with this or a higher number may perform file modifications
/// that the supervisor does not handle.
const FIRST_UNKNOWN_SYSCALL: u32 = 463;
pub const WRITE_FLAGS: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
/// The flags of the `sendmsg` that passes the listener to the supervisor, which cannot yet handle notifications.
pub const LISTENER_SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::CONFIRM).union(SendFlags::EOR);
const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

/// Byte offsets of the fields in the kernel's `seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;
const DENY_EPERM: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
/// On `ENOSYS`, programs fall back to an older system call that the supervisor handles.
const DENY_ENOSYS: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

/// A condition on a system call argument. The first field is the argument's index.
#[derive(Clone, Copy)]
enum ArgumentCondition {
    Always,
    Equals(u32, u32),
    HasBits(u32, u32),
    /// Compares both 32-bit halves of a pointer argument.
    IsNotNull(u32),
}

/// A system call number, a condition and an action. The first matching rule applies; the default is `ALLOW`.
type SyscallRule = (c_long, ArgumentCondition, u32);

/// A BPF program, built before spawning because a pre-exec hook must not allocate.
pub struct SeccompFilter(Vec<sock_filter>);

impl SeccompFilter {
    pub fn build_allow_all_filter() -> SeccompFilter {
        SeccompFilter(vec![encode_return(ALLOW)])
    }

    /// Builds the filter for a supervised command. Set `creates_sockets` if `pidfd_getfd` is unavailable, so that the
    /// supervisor creates every socket.
    pub fn build_supervised_filter(kind: SandboxKind, checks_reads: bool, creates_sockets: bool) -> SeccompFilter {
        let mut rules = build_base_rules();
        for (number, call) in FILE_SYSCALLS {
            let condition = match call.get_open_flags_index() {
                Some(index) if !checks_reads => ArgumentCondition::HasBits(index, WRITE_FLAGS as u32),
                _ => ArgumentCondition::Always,
            };
            rules.push((*number, condition, NOTIFY));
        }
        rules.extend(build_ioctl_rules(METADATA_IOCTLS, NOTIFY));
        if tracer::IS_SUPPORTED {
            // A call with a null `act` only queries the handler.
            rules.push((libc::SYS_rt_sigaction, ArgumentCondition::Equals(1, 0), ALLOW));
            let notify_if_equal = |number, value| (number, ArgumentCondition::Equals(0, value), NOTIFY);
            rules.extend(tracer::KERNEL_SIGNALS.map(|signal| notify_if_equal(libc::SYS_rt_sigaction, signal as u32)));
            rules.extend(tracer::ATTACH_REQUESTS.map(|request| notify_if_equal(libc::SYS_ptrace, request)));
        }
        let signals = [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill];
        let signals = signals.into_iter().chain([libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo]);
        rules.extend(signals.map(|number| (number, ArgumentCondition::Always, NOTIFY)));
        rules.extend([
            (libc::SYS_fcntl, ArgumentCondition::Equals(1, libc::F_SETOWN as u32), NOTIFY),
            (libc::SYS_fcntl, ArgumentCondition::Equals(1, F_SETOWN_EX), DENY_EPERM),
            (libc::SYS_pidfd_send_signal, ArgumentCondition::Always, DENY_ENOSYS),
            (libc::SYS_openat2, ArgumentCondition::Always, DENY_ENOSYS),
            // `RLIMIT_LOCKS` identifies a command's processes, so setting another process's limits is denied.
            (libc::SYS_prlimit64, ArgumentCondition::Equals(0, 0), ALLOW),
            (libc::SYS_prlimit64, ArgumentCondition::IsNotNull(2), DENY_EPERM),
            (libc::SYS_connect, ArgumentCondition::Always, NOTIFY),
            (libc::SYS_listen, ArgumentCondition::Always, NOTIFY),
            (libc::SYS_bind, ArgumentCondition::Always, NOTIFY),
        ]);
        if !creates_sockets && kind != SandboxKind::Open {
            // Allow only Unix and TCP sockets without a notification.
            let socket_rules = [
                (ArgumentCondition::Equals(0, libc::AF_UNIX as u32), ALLOW),
                // Of the other families, only `AF_ATMPVC` has no bit that `AF_INET6` lacks.
                (ArgumentCondition::HasBits(0, !(libc::AF_INET | libc::AF_INET6) as u32), NOTIFY),
                (ArgumentCondition::Equals(0, libc::AF_ATMPVC as u32), NOTIFY),
                (ArgumentCondition::HasBits(1, (SOCKET_TYPE_MASK & !libc::SOCK_STREAM) as u32), NOTIFY),
                (ArgumentCondition::Equals(2, 0), ALLOW),
                (ArgumentCondition::Equals(2, libc::IPPROTO_TCP as u32), ALLOW),
            ];
            rules.extend(socket_rules.map(|(condition, action)| (libc::SYS_socket, condition, action)));
        }
        if creates_sockets || kind != SandboxKind::Open {
            rules.push((libc::SYS_socket, ArgumentCondition::Always, NOTIFY));
        }
        if kind != SandboxKind::Open {
            // TCP Fast Open connects without `connect`.
            let fast_open = libc::MSG_FASTOPEN as u32;
            let unsupported = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;
            rules.extend([
                (libc::SYS_sendto, ArgumentCondition::HasBits(3, fast_open), unsupported),
                (libc::SYS_sendmsg, ArgumentCondition::HasBits(2, fast_open), unsupported),
                (libc::SYS_sendmmsg, ArgumentCondition::HasBits(3, fast_open), unsupported),
                (libc::SYS_sendto, ArgumentCondition::IsNotNull(4), NOTIFY),
                (libc::SYS_sendmsg, ArgumentCondition::Equals(2, LISTENER_SEND_FLAGS.bits()), ALLOW),
                (libc::SYS_sendmsg, ArgumentCondition::Always, NOTIFY),
                (libc::SYS_sendmmsg, ArgumentCondition::Always, NOTIFY),
            ]);
        }
        SeccompFilter::from_rules(rules)
    }

    /// Builds the read-only sandbox's filter for use without a supervisor. The filter denies the calls that the
    /// supervisor would check.
    pub fn build_unsupervised_read_only_filter() -> SeccompFilter {
        let mut rules = build_base_rules();
        let metadata_syscalls = FILE_SYSCALLS.iter().filter(|(_, call)| call.can_bypass_landlock());
        rules.extend(metadata_syscalls.map(|(number, _)| (*number, ArgumentCondition::Always, DENY_EPERM)));
        rules.extend(build_ioctl_rules(METADATA_IOCTLS, DENY_EPERM));
        // Before Linux 6.2, Landlock permits `O_TRUNC` with `O_RDONLY`.
        for (number, index) in
            FILE_SYSCALLS.iter().filter_map(|(number, call)| Some((*number, call.get_open_flags_index()?)))
        {
            rules.push((number, ArgumentCondition::HasBits(index, (libc::O_WRONLY | libc::O_RDWR) as u32), ALLOW));
            rules.push((number, ArgumentCondition::HasBits(index, libc::O_TRUNC as u32), DENY_EPERM));
        }
        rules.push((libc::SYS_openat2, ArgumentCondition::Always, DENY_ENOSYS));
        let denied_syscalls =
            [libc::SYS_socket, libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_pidfd_send_signal];
        let denied_syscalls =
            denied_syscalls.into_iter().chain([libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo]);
        rules.extend(denied_syscalls.map(|number| (number, ArgumentCondition::Always, DENY_EPERM)));
        SeccompFilter::from_rules(rules)
    }

    fn from_rules(mut rules: Vec<SyscallRule>) -> SeccompFilter {
        rules.sort_by_key(|(number, ..)| *number);
        let rule_groups: Vec<_> = rules.chunk_by(|a, b| a.0 == b.0).collect();
        let mut program = vec![
            encode_load(ARCHITECTURE_OFFSET),
            encode_jump(libc::BPF_JEQ, AUDIT_ARCH.unwrap_or(0), 0, 2),
            encode_load(NUMBER_OFFSET),
            encode_jump(libc::BPF_JGE, FIRST_UNKNOWN_SYSCALL, 0, 1),
            encode_return(DENY_ENOSYS),
        ];
        program.extend(compile_binary_search(&rule_groups));
        SeccompFilter(program)
    }

    /// Installs the filter on the calling thread. Safe in a pre-exec hook.
    pub fn install_filter(&self) -> io::Result<()> {
        self.install_with_flags(0).map(drop)
    }

    /// Installs the filter and returns the notification descriptor. Safe in a pre-exec hook.
    pub fn install_with_listener(&self) -> io::Result<OwnedFd> {
        // A signal must not restart a call that the supervisor has received, or the call would execute twice.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let listener = self.install_with_flags(flags)?;
        // SAFETY: `seccomp` returned a new descriptor with no other owner.
        Ok(unsafe { OwnedFd::from_raw_fd(listener) })
    }

    fn install_with_flags(&self, flags: libc::c_ulong) -> io::Result<i32> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // SAFETY: the kernel only reads the program, which outlives the call.
        let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
    }
}

fn build_base_rules() -> Vec<SyscallRule> {
    vec![
        // io_uring operations bypass seccomp.
        (libc::SYS_io_uring_setup, ArgumentCondition::Always, DENY_ENOSYS),
        // Paths in a detached mount tree differ from the files' paths in the attached file system.
        (libc::SYS_open_tree, ArgumentCondition::Always, DENY_EPERM),
        // `TIOCSTI` injects terminal input; `FIOSETOWN` and `SIOCSPGRP` direct `SIGIO` to another process.
        (libc::SYS_ioctl, ArgumentCondition::Equals(1, libc::TIOCSTI as u32), DENY_EPERM),
        (libc::SYS_ioctl, ArgumentCondition::Equals(1, FIOSETOWN), DENY_EPERM),
        (libc::SYS_ioctl, ArgumentCondition::Equals(1, SIOCSPGRP), DENY_EPERM),
    ]
}

fn build_ioctl_rules(requests: impl IntoIterator<Item = u32>, action: u32) -> impl Iterator<Item = SyscallRule> {
    requests.into_iter().map(move |request| (libc::SYS_ioctl, ArgumentCondition::Equals(1, request), action))
}

/// Compiles `rule_groups` into a binary search on the system call number. The kernel evaluates the filter for every
/// number at installation, so a linear list would slow each command's startup.
fn compile_binary_search(rule_groups: &[&[SyscallRule]]) -> Vec<sock_filter> {
    if rule_groups.len() > 4 {
        let (lower, upper) = rule_groups.split_at(rule_groups.len() / 2);
        let lower = compile_binary_search(lower);
        let mut program = vec![encode_jump(libc::BPF_JGE, upper[0][0].0 as u32, lower.len(), 0)];
        program.extend(lower);
        program.extend(compile_binary_search(upper));
        return program;
    }
    let mut program = Vec::new();
    for rules in rule_groups {
        let decision = compile_rules(rules);
        program.push(encode_jump(libc::BPF_JEQ, rules[0].0 as u32, 0, decision.len()));
        program.extend(decision);
    }
    program.push(encode_return(ALLOW));
    program
}

fn compile_rules(rules: &[SyscallRule]) -> Vec<sock_filter> {
    let load_low_word = |index: u32| encode_load(ARGUMENTS_OFFSET + index * 8);
    let mut program = Vec::new();
    for &(_, condition, action) in rules {
        match condition {
            ArgumentCondition::Always => {
                program.push(encode_return(action));
                return program;
            }
            ArgumentCondition::Equals(index, value) => {
                program.extend([load_low_word(index), encode_jump(libc::BPF_JEQ, value, 0, 1)])
            }
            ArgumentCondition::HasBits(index, bits) => {
                program.extend([load_low_word(index), encode_jump(libc::BPF_JSET, bits, 0, 1)])
            }
            ArgumentCondition::IsNotNull(index) => program.extend([
                load_low_word(index),
                encode_jump(libc::BPF_JEQ, 0, 0, 2),
                encode_load(ARGUMENTS_OFFSET + index * 8 + 4),
                encode_jump(libc::BPF_JEQ, 0, 1, 0),
            ]),
        }
        program.push(encode_return(action));
    }
    program.push(encode_return(ALLOW));
    program
}

fn encode_load(offset: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Encodes a conditional jump that skips `if_true` or `if_false` instructions.
fn encode_jump(comparison: u32, value: u32, if_true: usize, if_false: usize) -> sock_filter {
    #[expect(clippy::expect_used, reason = "the rule tables are constant, and no branch exceeds 255 instructions")]
    let to_jump_offset = |instructions| u8::try_from(instructions).expect("the jump offset fits in 8 bits");
    sock_filter {
        code: (libc::BPF_JMP | comparison) as u16,
        jt: to_jump_offset(if_true),
        jf: to_jump_offset(if_false),
        k: value,
    }
}

fn encode_return(action: u32) -> sock_filter {
    sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: action }
}
