//! Pseudo-terminals for commands that require a TTY, such as debuggers.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;

use rustix::termios::{Winsize, tcsetwinsize};

/// The terminal size, large enough to prevent line wrapping and pagination.
const WINDOW_SIZE: Winsize = Winsize { ws_row: 1000, ws_col: 250, ws_xpixel: 0, ws_ypixel: 0 };

/// The two ends of a pseudo-terminal.
pub struct Pty {
    /// The parent's end: writes are the command's terminal input, and reads return its output.
    pub controller: File,
    /// The child's end of the pseudo-terminal.
    pub device: File,
}

impl Pty {
    pub fn open() -> io::Result<Pty> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let controller = options.open("/dev/ptmx")?;
        rustix::pty::grantpt(&controller)?;
        rustix::pty::unlockpt(&controller)?;
        let name = rustix::pty::ptsname(&controller, Vec::new())?;
        let device = options.open(OsStr::from_bytes(name.as_bytes()))?;
        tcsetwinsize(&device, WINDOW_SIZE)?;
        Ok(Pty { controller, device })
    }
}
