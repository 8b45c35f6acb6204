//! Runs a program on a pseudo-terminal, and renders its output with a terminal emulator.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::session_leader::SessionLeader;
use super::{HAME_BINARY, TestEnvironment, wait_until};

pub const MODES: [&str; 3] = ["line", "inline", "alt"];
pub const ESC: &str = "\x1b";
pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";
pub const RIGHT: &str = "\x1b[C";
pub const LEFT: &str = "\x1b[D";
pub const PAGE_UP: &str = "\x1b[5~";
pub const SHIFT_TAB: &str = "\x1b[Z";

/// The timeout for terminal waits, which prevents a failing test from hanging.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct TestTerminal {
    pub process: SessionLeader,
    pty_master: File,
    state: Arc<(Mutex<OutputState>, Condvar)>,
    /// Keeps the pseudo-terminal open after the process exits, so that tests can inspect its modes.
    pty_slave: File,
}

struct OutputState {
    bytes: Vec<u8>,
    emulator: vt100::Parser,
    /// The length of the prefix of `bytes` that `emulator` has processed. Emulation is lazy so that it does not affect
    /// benchmarks.
    emulated_bytes: usize,
    is_hung_up: bool,
}

impl OutputState {
    fn update_screen(&mut self) -> &mut vt100::Screen {
        self.emulator.process(&self.bytes[self.emulated_bytes..]);
        self.emulated_bytes = self.bytes.len();
        self.emulator.screen_mut()
    }

    /// Returns the scrollback and the screen as text, one line per row.
    fn render_text(&mut self) -> String {
        let screen = self.update_screen();
        screen.set_scrollback(usize::MAX);
        let mut rows = Vec::new();
        for offset in (1..=screen.scrollback()).rev() {
            screen.set_scrollback(offset);
            rows.extend(screen.rows(0, u16::MAX).next());
        }
        screen.set_scrollback(0);
        rows.extend(screen.rows(0, u16::MAX));
        rows.iter().map(|row| row.trim_end()).collect::<Vec<_>>().join("\n").trim_end().into()
    }
}

impl TestEnvironment {
    /// Starts the REPL in `mode` on an 80x24 terminal, and waits until it accepts input.
    pub fn start_repl(&self, mode: &str, arguments: &[&str]) -> TestTerminal {
        let terminal =
            self.spawn_in_terminal("xterm-256color", (80, 24), &[&[HAME_BINARY, "--mode", mode], arguments].concat());
        terminal.wait_until_idle();
        terminal
    }

    pub fn spawn_in_terminal(&self, term_name: &str, (columns, rows): (u16, u16), command: &[&str]) -> TestTerminal {
        let pty_master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | get_cloexec_flag()).unwrap());
        pty::grantpt(&pty_master).and_then(|()| pty::unlockpt(&pty_master)).unwrap();
        let path = pty::ptsname(&pty_master, Vec::new()).unwrap().into_string().unwrap();
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let pty_slave = File::from(rustix::fs::open(&path, flags, rustix::fs::Mode::empty()).unwrap());
        set_window_size(&pty_slave, columns, rows);
        // The first terminal that a session leader opens becomes its controlling terminal.
        let mut shell = self.build_command("/bin/sh");
        shell.env("TERM", term_name).args(["-c", r#"exec "$@" <>"$0" >&0 2>&0"#, &path]).args(command);
        let (height, width) = if rows == 0 { (24, 80) } else { (rows, columns) };
        let emulator = vt100::Parser::new(height.try_into().unwrap(), width.try_into().unwrap(), 10_000);
        let state = Arc::new((
            Mutex::new(OutputState { bytes: Vec::new(), emulator, emulated_bytes: 0, is_hung_up: false }),
            Condvar::new(),
        ));
        let (mut output, shared) = (pty_master.try_clone().unwrap(), state.clone());
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(byte_count @ 1..) = output.read(&mut buffer) {
                let mut state = shared.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
                if state.is_hung_up {
                    break;
                }
                state.bytes.extend_from_slice(&buffer[..byte_count]);
                shared.1.notify_all();
            }
        });
        TestTerminal { process: SessionLeader::spawn(&mut shell), pty_master, state, pty_slave }
    }
}

/// Returns `O_CLOEXEC` where supported. A master descriptor inherited by another test's process would prevent the
/// hangup.
fn get_cloexec_flag() -> OpenptFlags {
    #[cfg(target_os = "linux")]
    return OpenptFlags::CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    OpenptFlags::empty()
}

fn set_window_size(pty_slave: &File, ws_col: u16, ws_row: u16) {
    termios::tcsetwinsize(pty_slave, Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

impl TestTerminal {
    pub fn send_keys(&self, keys: &str) -> &TestTerminal {
        (&self.pty_master).write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn paste_text(&self, text: &str) -> &TestTerminal {
        self.send_keys(&format!("\x1b[200~{}\x1b[201~", text.replace('\n', "\r")))
    }

    pub fn resize_terminal(&self, columns: u16, rows: u16) {
        self.with_screen(|screen| screen.set_size(rows.try_into().unwrap(), columns.try_into().unwrap()));
        self.set_pty_size(columns, rows);
    }

    /// Resizes the pseudo-terminal without resizing the emulator, for tests that do not inspect the screen.
    pub fn set_pty_size(&self, columns: u16, rows: u16) {
        set_window_size(&self.pty_slave, columns, rows);
    }

    /// Suspends or resumes the terminal's output. While it is suspended, every write blocks, as on a stalled connection.
    pub fn set_output_enabled(&self, is_enabled: bool) {
        termios::tcflow(&self.pty_slave, if is_enabled { termios::Action::OOn } else { termios::Action::OOff })
            .unwrap();
    }

    pub fn has_unread_input(&self) -> bool {
        // Unlike `FIONREAD`, `poll` also counts input that has not reached the line discipline yet.
        let mut descriptors = [rustix::event::PollFd::new(&self.pty_slave, rustix::event::PollFlags::IN)];
        rustix::event::poll(&mut descriptors, Some(&Default::default())) != Ok(0)
    }

    /// Returns the scrollback and the screen as text.
    pub fn get_text(&self) -> String {
        self.state.0.lock().unwrap().render_text()
    }

    pub fn with_screen<T>(&self, callback: impl FnOnce(&mut vt100::Screen) -> T) -> T {
        callback(self.state.0.lock().unwrap().update_screen())
    }

    /// Returns the first cell of the first occurrence of `substring` on the screen. The preceding characters in that
    /// row must each be one column wide.
    pub fn find_cell(&self, substring: &str) -> vt100::Cell {
        self.with_screen(|screen| {
            let mut rows = screen.rows(0, u16::MAX).enumerate();
            let (row, column) = rows
                .find_map(|(row_index, row)| Some((row_index, row[..row.find(substring)?].chars().count())))
                .unwrap();
            screen.cell(row as u16, column as u16).unwrap().clone()
        })
    }

    /// Returns all output of the process, including escape sequences.
    pub fn get_raw_output(&self) -> String {
        String::from_utf8_lossy(&self.state.0.lock().unwrap().bytes).into()
    }

    pub fn count_output_bytes(&self) -> usize {
        self.state.0.lock().unwrap().bytes.len()
    }

    #[track_caller]
    fn wait_for_state(&self, description: &str, mut condition: impl FnMut(&mut OutputState) -> bool) -> &TestTerminal {
        let (mut state, wait_result) = self
            .state
            .1
            .wait_timeout_while(self.state.0.lock().unwrap(), WAIT_TIMEOUT, |state| !condition(state))
            .unwrap();
        assert!(
            !wait_result.timed_out(),
            "timed out after {WAIT_TIMEOUT:?} waiting for {description} in:\n{}",
            state.render_text()
        );
        self
    }

    #[track_caller]
    pub fn wait_for_text(&self, substring: &str) -> &TestTerminal {
        self.wait_for_state(&format!("text {substring:?}"), |state| (state.render_text() + "\n").contains(substring))
    }

    #[track_caller]
    pub fn wait_for_text_removal(&self, substring: &str) -> &TestTerminal {
        self.wait_for_state(&format!("removal of {substring:?}"), |state| !state.render_text().contains(substring))
    }

    /// Waits until the raw output after byte `offset` contains `substring`.
    #[track_caller]
    pub fn wait_for_bytes(&self, mut offset: usize, substring: &str) -> &TestTerminal {
        self.wait_for_state(&format!("bytes {substring:?}"), |state| {
            let is_found = memchr::memmem::find(&state.bytes[offset..], substring.as_bytes()).is_some();
            offset = offset.max(state.bytes.len().saturating_sub(substring.len()));
            is_found
        })
    }

    /// Waits until the REPL is in raw mode with no active turn. `ISIG` is set only during a turn.
    #[track_caller]
    pub fn wait_until_idle(&self) -> &TestTerminal {
        wait_until("the REPL is idle", || !self.get_local_modes().intersects(LocalModes::ICANON | LocalModes::ISIG));
        self
    }

    /// Sends `line` and Enter, waits for `substring`, and then waits until the REPL is idle.
    #[track_caller]
    pub fn submit_line(&self, line: &str, substring: &str) -> &TestTerminal {
        self.send_keys(&format!("{line}\r")).wait_for_text(substring).wait_until_idle()
    }

    /// Returns whether the termios flags and screen modes are restored to the defaults that a shell requires.
    pub fn is_restored(&self) -> bool {
        let has_default_modes = |screen: &mut vt100::Screen| {
            let reports_mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
            !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste() || reports_mouse)
        };
        self.get_local_modes().contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
            && self.with_screen(has_default_modes)
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> i32 {
        self.process.wait_for_exit_code()
    }

    /// Closes the pseudo-terminal to cause a hangup, and returns the process's exit code.
    pub fn close_pty_and_wait_for_exit(self) -> i32 {
        let TestTerminal { process, pty_master, state, mut pty_slave } = self;
        state.0.lock().unwrap().is_hung_up = true;
        // Unblocks the reader thread so that it closes its copy of the master descriptor.
        pty_slave.write_all(b" ").unwrap();
        drop((pty_master, pty_slave));
        process.wait_for_exit_code()
    }

    fn get_local_modes(&self) -> LocalModes {
        termios::tcgetattr(&self.pty_master).unwrap().local_modes
    }
}
