//! The terminal on stdin and stdout: its size, raw mode, and restoration on exit or panic.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use rustix::io::Errno;
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios};

use super::stdio::{self, stdin, stdout};
use super::{Interest, Mutex};

/// The original termios and the escape sequence that disables the screen modes. `Some` while raw mode is active. Static
/// so that the panic hook can restore the terminal.
static SAVED_STATE: Mutex<Option<(Termios, String)>> = Mutex::new(None);

/// The environment variables that describe a terminal and its desktop.
#[rustfmt::skip]
const VARIABLE_NAMES: [&str; 14] = [
    "TERM", "NO_COLOR", "TMUX", "TERM_PROGRAM", "VTE_VERSION", "KONSOLE_VERSION", "WT_SESSION", "SSH_CONNECTION",
    "DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "WSL_DISTRO_NAME", "BROWSER",
];
/// The values of `VARIABLE_NAMES` for an adopted terminal, which replace those of this process.
static ADOPTED_VARIABLES: Mutex<Option<BTreeMap<String, String>>> = Mutex::new(None);

/// Returns the variables that describe the current terminal, omitting empty values.
pub fn collect_variables() -> BTreeMap<String, String> {
    let read = |name: &&str| Some((name.to_string(), std::env::var(name).ok().filter(|value| !value.is_empty())?));
    ADOPTED_VARIABLES.lock().clone().unwrap_or_else(|| VARIABLE_NAMES.iter().filter_map(read).collect())
}

/// Returns the current terminal's value of `name`, which must be one of `VARIABLE_NAMES`.
pub fn read_variable(name: &str) -> Option<String> {
    collect_variables().remove(name)
}

/// Makes `streams` this process's stdin, stdout and stderr, with the terminal that `variables` describe. No `Redirect` may
/// be active.
pub fn adopt_streams(streams: &[OwnedFd; 3], variables: BTreeMap<String, String>) {
    replace_streams(streams.each_ref().map(AsFd::as_fd));
    *ADOPTED_VARIABLES.lock() = Some(variables);
}

/// Replaces the standard streams with `/dev/null`, so that this process keeps no terminal or pipe open.
pub fn close_streams() {
    if let Ok(null_device) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        replace_streams([null_device.as_fd(); 3]);
    }
}

fn replace_streams([input, output, error]: [BorrowedFd; 3]) {
    let (source, target) = (input.as_raw_fd(), get_input_fd().as_raw_fd());
    // SAFETY: `target` is open for the life of the process, and its users accept any readable file.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::dup3(source, target, libc::O_CLOEXEC);
        #[cfg(not(target_os = "linux"))]
        if libc::dup2(source, target) >= 0 {
            libc::fcntl(target, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
    // `dup2` fails only for an invalid descriptor.
    let _ = rustix::stdio::dup2_stdin(input);
    let _ = rustix::stdio::dup2_stdout(output);
    let _ = rustix::stdio::dup2_stderr(error);
}

/// Terminal dimensions in character cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TerminalSize {
    pub columns: usize,
    pub rows: usize,
}

/// Returns the terminal size, or `None` if stdout is not a terminal or reports a zero size.
pub fn get_terminal_size() -> Option<TerminalSize> {
    let size = termios::tcgetwinsize(stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0)?;
    Some(TerminalSize { columns: size.ws_col.into(), rows: size.ws_row.into() })
}

/// Returns whether stdout supports escape sequences, based on `TERM`. The terminal is not queried, because some
/// terminals never respond.
pub fn supports_escape_sequences() -> bool {
    let name = read_variable("TERM").unwrap_or_default().to_lowercase();
    !["", "dumb", "unknown", "emacs", "cons25"].contains(&name.as_str()) && get_terminal_size().is_some()
}

/// Returns whether the terminal is known to reflow its text on resize.
pub fn reflows_on_resize() -> bool {
    let variables = collect_variables();
    let name = variables.get("TERM").map_or("", String::as_str);
    let is_set = |variable: &&str| variables.contains_key(*variable);
    ["tmux", "screen", "kitty", "alacritty", "foot", "ghostty", "wezterm"]
        .iter()
        .any(|known_name| name.contains(known_name))
        || ["TMUX", "TERM_PROGRAM", "VTE_VERSION", "KONSOLE_VERSION", "WT_SESSION"].iter().any(is_set)
}

/// Returns the original stdin descriptor, unaffected by any [`Redirect`].
pub fn get_input_fd() -> BorrowedFd<'static> {
    static DUPLICATE: OnceLock<Option<OwnedFd>> = OnceLock::new();
    DUPLICATE.get_or_init(|| stdin().try_clone_to_owned().ok()).as_ref().map_or(stdin(), AsFd::as_fd)
}

/// A guard that keeps the terminal in raw mode: input is unbuffered and not echoed.
pub struct Terminal {
    original_modes: Termios,
    /// The escape sequences that enable and disable the screen modes.
    enable_sequence: String,
    disable_sequence: String,
    signals_enabled: bool,
    /// The output that the terminal has not accepted yet. Writes never block, so a stalled link cannot stall a turn.
    unwritten_output: VecDeque<u8>,
}

impl Terminal {
    /// Enters raw mode. Returns `None` if stdin is not a terminal.
    pub fn acquire_terminal(enable_sequence: String, disable_sequence: String) -> Option<Terminal> {
        static HOOK: Once = Once::new();
        let original_modes = termios::tcgetattr(get_input_fd()).ok()?;
        let unwritten_output = VecDeque::new();
        let mut terminal =
            Terminal { original_modes, enable_sequence, disable_sequence, signals_enabled: false, unwritten_output };
        HOOK.call_once(|| {
            let previous_hook = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore_terminal();
                previous_hook(panic);
            }));
        });
        terminal.enter_raw_mode();
        Some(terminal)
    }

    /// Returns whether `ECHO` was originally set. A host that echoes input itself, such as Emacs, clears the flag.
    pub fn was_echo_enabled(&self) -> bool {
        self.original_modes.local_modes.contains(LocalModes::ECHO)
    }

    /// If `signals_enabled` is true, Ctrl-C raises SIGINT, which also interrupts code that is not reading input.
    /// Otherwise Ctrl-C is delivered in order as a key press.
    pub fn set_signals_enabled(&mut self, signals_enabled: bool) {
        self.signals_enabled = signals_enabled;
        self.apply_raw_mode();
    }

    /// Applies the raw-mode termios, for example after another program has used the terminal.
    pub fn apply_raw_mode(&self) {
        let mut raw = self.original_modes.clone();
        raw.local_modes.remove(LocalModes::ECHO | LocalModes::ICANON | LocalModes::IEXTEN);
        raw.local_modes.insert(LocalModes::NOFLSH);
        raw.local_modes.set(LocalModes::ISIG, self.signals_enabled);
        raw.input_modes.remove(InputModes::ICRNL | InputModes::IXON);
        raw.special_codes[SpecialCodeIndex::VMIN] = 1;
        raw.special_codes[SpecialCodeIndex::VTIME] = 0;
        raw.special_codes[SpecialCodeIndex::VSUSP] = libc::_POSIX_VDISABLE;
        raw.special_codes[SpecialCodeIndex::VQUIT] = libc::_POSIX_VDISABLE;
        set_termios(&raw);
    }

    /// Restores the original terminal state until `enter_raw_mode`, so that another program can use the terminal.
    /// Returns the unwritten output, which must precede that program's.
    pub fn leave_raw_mode(&mut self) -> Vec<u8> {
        if let Some((original_modes, disable_sequence)) = SAVED_STATE.lock().take() {
            let _ = self.write_output(disable_sequence.as_bytes());
            set_termios(&original_modes);
        }
        std::mem::take(&mut self.unwritten_output).into()
    }

    pub fn enter_raw_mode(&mut self) {
        *SAVED_STATE.lock() = Some((self.original_modes.clone(), self.disable_sequence.clone()));
        self.apply_raw_mode();
        let _ = self.write_output(self.enable_sequence.clone().as_bytes());
    }

    /// Writes the unwritten output and `bytes` until stdout would block, and retains the rest for the next call.
    pub fn write_output(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.unwritten_output.extend(bytes);
        while !self.unwritten_output.is_empty() {
            match stdio::write_available(stdout(), self.unwritten_output.as_slices().0) {
                Ok(0) => break,
                Ok(byte_count) => drop(self.unwritten_output.drain(..byte_count)),
                Err(error) => {
                    self.unwritten_output.clear();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    pub fn has_unwritten_output(&self) -> bool {
        !self.unwritten_output.is_empty()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.leave_raw_mode();
    }
}

/// The modes of a terminal before it is lent to another process.
pub struct SavedModes(Option<Termios>);

impl SavedModes {
    pub fn read_from_terminal() -> SavedModes {
        SavedModes(termios::tcgetattr(get_input_fd()).ok())
    }

    /// Restores the modes and writes `reset_sequence`, unless the other process has restored them.
    pub fn restore_if_raw(&self, reset_sequence: &str) {
        if let (Some(saved), Ok(current)) = (&self.0, termios::tcgetattr(get_input_fd()))
            && current.local_modes != saved.local_modes
        {
            let _ = stdio::write_all(stdout(), reset_sequence.as_bytes());
            set_termios(saved);
        }
    }
}

/// Stops this process, by SIGTTOU, for as long as it is a background job of the terminal on stdin.
pub fn wait_for_foreground() {
    while !stdio::is_interactive() && !super::signal::is_terminating() && termios::tcdrain(stdin()) == Err(Errno::INTR)
    {
    }
}

pub fn discard_input() {
    let _ = termios::tcflush(get_input_fd(), QueueSelector::IFlush);
}

fn restore_terminal() {
    let saved_state = SAVED_STATE.lock().take();
    if let Some((original_modes, disable_sequence)) = saved_state {
        let _ = stdio::write_all(stdout(), disable_sequence.as_bytes());
        set_termios(&original_modes);
    }
}

/// Applies `modes`. An error means that the terminal was closed, which the next read reports.
fn set_termios(modes: &Termios) {
    let _ = rustix::io::retry_on_intr(|| termios::tcsetattr(get_input_fd(), OptionalActions::Now, modes));
}

/// Sends SIGTSTP, the signal of Ctrl-Z, to the process group. Returns after SIGCONT.
pub fn suspend_job() {
    let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
}

/// Returns whether stdin becomes readable or reaches EOF within `timeout`.
pub fn has_input(timeout: Duration) -> bool {
    Interest::Read(get_input_fd()).is_ready_within(timeout)
}

/// Appends the available stdin bytes to `input` without blocking. Returns `false` at EOF.
pub fn read_available_input(input: &mut Vec<u8>) -> bool {
    let mut buffer = [0; 16 << 10];
    while input.len() < stdio::MAX_INPUT_BYTES && has_input(Duration::ZERO) {
        match rustix::io::read(get_input_fd(), &mut buffer) {
            Ok(byte_count @ 1..) => input.extend_from_slice(&buffer[..byte_count]),
            Err(Errno::INTR | Errno::AGAIN) => break,
            Ok(0) | Err(_) => return false,
        }
    }
    true
}

/// A guard that redirects stdin or stdout to another file, for libraries that only use the standard streams.
pub struct Redirect {
    original: OwnedFd,
    replace: fn(BorrowedFd) -> rustix::io::Result<()>,
}

impl Redirect {
    pub fn redirect_stdin(target: BorrowedFd) -> io::Result<Redirect> {
        let original = get_input_fd().try_clone_to_owned()?;
        Redirect::new(original, target, |file| rustix::stdio::dup2_stdin(file))
    }

    pub fn redirect_stdout(target: BorrowedFd) -> io::Result<Redirect> {
        let original = stdout().try_clone_to_owned()?;
        Redirect::new(original, target, |file| rustix::stdio::dup2_stdout(file))
    }

    fn new(
        original: OwnedFd,
        target: BorrowedFd,
        replace: fn(BorrowedFd) -> rustix::io::Result<()>,
    ) -> io::Result<Self> {
        replace(target)?;
        Ok(Redirect { original, replace })
    }
}

impl Drop for Redirect {
    fn drop(&mut self) {
        let _ = (self.replace)(self.original.as_fd());
    }
}

/// Puts the terminal `device` in raw mode and discards its pending input.
pub fn reset_to_raw_mode(device: BorrowedFd) -> io::Result<()> {
    let mut modes = termios::tcgetattr(device)?;
    modes.make_raw();
    Ok(termios::tcsetattr(device, OptionalActions::Flush, &modes)?)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Read;

    use rustix::fs::{Mode, OFlags};
    use rustix::pty::{self, OpenptFlags};

    use super::*;

    const ENABLE_SEQUENCE: &str = "\x1b[?1049h";
    const DISABLE_SEQUENCE: &str = "\x1b[?1049l";

    /// Re-executes this test in a child process that panics while its pseudo-terminal is in raw mode.
    #[test]
    fn panic_restores_terminal_before_printing_message() {
        if std::env::var_os("PANIC_IN_RAW_MODE").is_some() {
            let _terminal = Terminal::acquire_terminal(ENABLE_SEQUENCE.into(), DISABLE_SEQUENCE.into());
            panic!("intentional panic");
        }
        let mut master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let path = pty::ptsname(&master, Vec::new()).unwrap();
        let open_slave =
            || rustix::fs::open(&path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        let mut child = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["panic_restores_terminal", "--nocapture"])
            .env_clear()
            .env("PANIC_IN_RAW_MODE", "1")
            .stdin(open_slave())
            .stdout(open_slave())
            .stderr(open_slave())
            .spawn()
            .unwrap();
        let mut output = Vec::new();
        // On Linux, the read ends with `EIO` when the child exits.
        let _ = master.read_to_end(&mut output);
        let output = String::from_utf8_lossy(&output);
        assert_eq!(child.wait().unwrap().code(), Some(101), "{output}");
        let offsets = [ENABLE_SEQUENCE, DISABLE_SEQUENCE, "intentional panic", "test result"]
            .map(|expected| output.find(expected).unwrap_or_else(|| panic!("no {expected:?} in {output:?}")));
        assert!(offsets.is_sorted(), "{output:?}");
        let modes = termios::tcgetattr(&master).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG));
    }
}
