//! The Unix sockets of live sessions: paths of any length, and file descriptor passing.

use std::fs::{File, Permissions};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::{file, generate_random_hex};
use crate::context::text;

/// The suffix of every session socket's name, by which each sandbox denies connections in any state directory.
pub const SUFFIX: &str = ".hame-session";
/// The subdirectory of the state directory that contains the sockets.
pub const DIRECTORY_NAME: &str = "live";
/// The capacity of `sun_path` on macOS, the smallest among the supported systems.
const MAX_ADDRESS_BYTES: usize = 103;
const MAX_DESCRIPTORS: usize = 3;

/// A socket's directory entry, which is removed on drop.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// Creates a listening socket in `state_directory` that only the owner can connect to.
pub fn create_listener(state_directory: &Path) -> io::Result<(UnixListener, SocketFile)> {
    let directory = state_directory.join(DIRECTORY_NAME);
    file::create_private_directory(&directory)?;
    std::fs::set_permissions(&directory, Permissions::from_mode(0o700))?;
    let name = format!("{}{}{SUFFIX}", compute_host_prefix(), generate_random_hex(5));
    // A socket refuses connections between `bind` and `listen`, and would then be removed as stale under its final name.
    let mut socket_file = SocketFile(directory.join(format!(".{name}")));
    let listener = run_with_short_path(&socket_file.0, |path| UnixListener::bind(path))?;
    std::fs::set_permissions(&socket_file.0, Permissions::from_mode(0o600))?;
    std::fs::rename(&socket_file.0, directory.join(&name))?;
    socket_file.0 = directory.join(name);
    Ok((listener, socket_file))
}

/// Returns the paths of the sockets in `state_directory`, including stale ones.
pub fn list_socket_paths(state_directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(state_directory.join(DIRECTORY_NAME)).into_iter().flatten().flatten();
    let is_socket_name = |name: &str| name.ends_with(SUFFIX) && !name.starts_with('.');
    entries.filter(|entry| entry.file_name().to_str().is_some_and(is_socket_name)).map(|entry| entry.path()).collect()
}

/// Connects to the socket at `path`, and removes the file if the process that listened on it was killed.
pub fn connect_to_socket(path: &Path) -> io::Result<UnixStream> {
    run_with_short_path(path, |path| UnixStream::connect(path)).inspect_err(|error| {
        // On a shared file system, another host's socket refuses connections even while its process runs.
        let is_local = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&compute_host_prefix()));
        if error.kind() == io::ErrorKind::ConnectionRefused && is_local {
            let _ = std::fs::remove_file(path);
        }
    })
}

fn compute_host_prefix() -> String {
    let mut host_name = [0u8; 256];
    // SAFETY: `gethostname` writes at most `host_name.len()` bytes.
    unsafe { libc::gethostname(host_name.as_mut_ptr().cast(), host_name.len()) };
    text::encode_hex(&ring::digest::digest(&ring::digest::SHA256, &host_name).as_ref()[..2])
}

/// Calls `operation` with a path that is equivalent to `path` and fits in a socket address.
fn run_with_short_path<T>(path: &Path, operation: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { return operation(path) };
    if path.as_os_str().len() <= MAX_ADDRESS_BYTES {
        operation(path)
    } else if cfg!(target_os = "linux") {
        let directory = File::open(directory)?;
        operation(&Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))
    } else {
        let link_directory = tempfile::tempdir_in("/tmp")?;
        let link = link_directory.path().join(DIRECTORY_NAME);
        std::os::unix::fs::symlink(directory, &link)?;
        operation(&link.join(name))
    }
}

/// Writes all of `bytes` to `stream`, and passes up to `MAX_DESCRIPTORS` `descriptors` with the first byte.
pub fn send_bytes(mut stream: &UnixStream, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let sent_count = rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(stream, &[IoSlice::new(bytes)], &mut control, SendFlags::empty())
    })?;
    io::Write::write_all(&mut stream, &bytes[sent_count..])
}

/// Reads from `stream` into `buffer`, and appends any passed file descriptors to `descriptors`.
pub fn receive_bytes(stream: &UnixStream, buffer: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::empty();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(stream, &mut [IoSliceMut::new(buffer)], &mut control, flags)
    })?;
    for message in control.drain() {
        let RecvAncillaryMessage::ScmRights(passed) = message else { continue };
        for descriptor in passed {
            #[cfg(not(target_os = "linux"))]
            rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC)?;
            descriptors.push(descriptor);
        }
    }
    Ok(received.bytes)
}
