//! The pre-exec hooks that confine a command and pass its seccomp listener to the supervisor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage};
use rustix::thread::CapabilitySet;

use super::filter::{LISTENER_SEND_FLAGS, SeccompFilter};
use super::supervisor::{SharedState, Supervisor};
use super::{KernelSupport, SandboxProfile};
use crate::os::Command;
use crate::sandbox::{CommandPolicy, SandboxKind};

/// The capabilities that root requires for file access and for switching users. Other capabilities could disable the
/// sandbox.
const RETAINED_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::AUDIT_WRITE);

/// Adds the confinement hook to `command` and spawns the supervisor thread. The thread exits when the command's last
/// process exits, or if the command is never spawned.
pub fn configure_supervised_command(
    command: &mut Command,
    profile: &Arc<SandboxProfile>,
    command_policy: CommandPolicy,
    shared: &Arc<SharedState>,
) -> io::Result<()> {
    let checks_reads = profile.checks_reads(&command_policy);
    let filter = SeccompFilter::build_supervised_filter(
        profile.policy.kind,
        checks_reads,
        !KernelSupport::get_cached_support().has_pidfd_getfd,
    );
    let (supervisor_end, child_end) = UnixStream::pair()?;
    let supervisor = Supervisor::new(profile.clone(), command_policy, shared.clone());
    std::thread::Builder::new().spawn(move || supervisor.supervise_command(receive_listener(supervisor_end)))?;

    let (profile, marker) = (profile.clone(), shared.processes.marker());
    let confine = move || {
        marker.apply_to_current_process()?;
        restrict_current_process(&profile)?;
        send_listener(&child_end, &filter.install_with_listener()?)
    };
    // SAFETY: `confine` only makes system calls and does not allocate.
    unsafe { command.add_pre_exec_hook(confine) };
    Ok(())
}

pub fn configure_unsupervised_command(command: &mut Command, profile: &Arc<SandboxProfile>) {
    let is_filtered =
        profile.policy.kind == SandboxKind::ReadOnly && KernelSupport::get_cached_support().seccomp.is_ok();
    let filter = if is_filtered { Some(SeccompFilter::build_unsupervised_read_only_filter()) } else { None };
    let profile = profile.clone();
    let confine = move || {
        restrict_current_process(&profile)?;
        filter.as_ref().map_or(Ok(()), SeccompFilter::install_filter)
    };
    // SAFETY: `confine` only makes system calls and does not allocate.
    unsafe { command.add_pre_exec_hook(confine) };
}

fn restrict_current_process(profile: &SandboxProfile) -> io::Result<()> {
    let mut capabilities = rustix::thread::capabilities(None)?;
    if !RETAINED_CAPABILITIES.contains(capabilities.permitted) {
        capabilities.effective &= RETAINED_CAPABILITIES;
        capabilities.permitted &= RETAINED_CAPABILITIES;
        capabilities.inheritable &= RETAINED_CAPABILITIES;
        rustix::thread::set_capabilities(None, capabilities)?;
    }
    rustix::thread::set_no_new_privs(true)?;
    // Landlock does not restrict a descriptor that is already open, such as one that hame itself inherited.
    // SAFETY: the call takes only integers, and closes no descriptor before `exec`.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let ruleset = profile.ruleset.as_ref().map_or(-1, AsRawFd::as_raw_fd);
    // SAFETY: the call takes only integers, and `profile` keeps the ruleset descriptor open.
    if unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

fn send_listener(channel: &UnixStream, listener: &OwnedFd) -> io::Result<()> {
    let descriptors = [listener.as_fd()];
    let mut control_buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary_data = SendAncillaryBuffer::new(&mut control_buffer);
    ancillary_data.push(SendAncillaryMessage::ScmRights(&descriptors));
    let pid = rustix::process::getpid().as_raw_pid().to_ne_bytes();
    rustix::net::sendmsg(channel, &[IoSlice::new(&pid)], &mut ancillary_data, LISTENER_SEND_FLAGS)?;
    Ok(())
}

/// Receives the seccomp listener and the session leader's PID. Returns `None` if the command was never spawned.
fn receive_listener(channel: UnixStream) -> Option<(OwnedFd, i32)> {
    let mut control_buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary_data = RecvAncillaryBuffer::new(&mut control_buffer);
    let mut pid = [0; 4];
    let receive = || {
        rustix::net::recvmsg(&channel, &mut [IoSliceMut::new(&mut pid)], &mut ancillary_data, RecvFlags::CMSG_CLOEXEC)
    };
    rustix::io::retry_on_intr(receive).ok()?;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = ancillary_data.drain().next() else { return None };
    Some((descriptors.next()?, i32::from_ne_bytes(pid)))
}
