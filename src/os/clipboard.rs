//! Access to the desktop clipboard through the platform's command-line utilities.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::context::text;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// The commands of one clipboard utility. Each command is a program followed by its arguments.
struct ClipboardBackend {
    is_usable: fn() -> bool,
    write_text: &'static [&'static str],
    read_text: &'static [&'static str],
    read_image: &'static [&'static str],
}

const MACOS_READ_IMAGE: &str = "ObjC.import('AppKit'); \
    const image = $.NSImage.alloc.initWithPasteboard($.NSPasteboard.generalPasteboard); \
    const bitmap = $.NSBitmapImageRep.imageRepWithData(image.TIFFRepresentation); \
    const png = bitmap.representationUsingTypeProperties($.NSBitmapImageFileTypePNG, $()); \
    $.NSFileHandle.fileHandleWithStandardOutput.writeData(png)";

const BACKENDS: &[ClipboardBackend] = &[
    ClipboardBackend {
        // Over SSH, `pbcopy` would access the remote host's clipboard.
        is_usable: || cfg!(target_os = "macos") && !is_env_var_set("SSH_CONNECTION"),
        write_text: &["pbcopy"],
        read_text: &["pbpaste"],
        read_image: &["osascript", "-l", "JavaScript", "-e", MACOS_READ_IMAGE],
    },
    ClipboardBackend {
        is_usable: || is_env_var_set("WAYLAND_DISPLAY"),
        write_text: &["wl-copy"],
        read_text: &["wl-paste", "--no-newline", "--type", "text"],
        read_image: &["wl-paste", "--type", "image/png"],
    },
    ClipboardBackend {
        is_usable: || is_env_var_set("DISPLAY"),
        write_text: &["xclip", "-selection", "clipboard"],
        read_text: &["xclip", "-selection", "clipboard", "-out"],
        read_image: &["xclip", "-selection", "clipboard", "-target", "image/png", "-out"],
    },
    ClipboardBackend {
        is_usable: || is_env_var_set("DISPLAY"),
        write_text: &["xsel", "--clipboard", "--input"],
        read_text: &["xsel", "--clipboard", "--output"],
        read_image: &[],
    },
];

fn is_env_var_set(variable: &str) -> bool {
    super::terminal::read_variable(variable).is_some()
}

fn iter_usable_backends() -> impl Iterator<Item = &'static ClipboardBackend> {
    BACKENDS.iter().filter(|backend| (backend.is_usable)())
}

/// Returns whether a desktop session exists and a utility that reads clipboard images is on `PATH`.
pub fn can_read_image() -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_installed = |program: &&str| std::env::split_paths(&path).any(|directory| directory.join(program).is_file());
    iter_usable_backends().any(|backend| backend.read_image.first().is_some_and(is_installed))
}

/// Copies `content` to the clipboard. Returns the name of the utility that succeeded, or `None` if all failed.
pub fn write_text(content: &str) -> Option<&'static str> {
    let backend =
        iter_usable_backends().find(|backend| run_command(backend.write_text, content.as_bytes()).is_some())?;
    Some(backend.write_text[0])
}

pub fn read_text() -> Option<String> {
    let bytes = iter_usable_backends().find_map(|backend| run_command(backend.read_text, b""))?;
    let (content, had_errors) = text::decode_bytes(&bytes);
    if content.is_empty() || had_errors { None } else { Some(content) }
}

pub fn read_image() -> Option<Vec<u8>> {
    iter_usable_backends().find_map(|backend| run_command(backend.read_image, b""))
}

/// Runs `command` with `input` on stdin. Returns the stdout if `command` succeeds within `COMMAND_TIMEOUT`.
///
/// The key handler calls this function from inside `wait`, which is not reentrant. The function uses temporary files
/// instead of pipes and does not kill descendants, because a copy utility forks a process that owns the selection until
/// the next copy.
fn run_command(command: &[&str], input: &[u8]) -> Option<Vec<u8>> {
    let (program, arguments) = command.split_first()?;
    let mut stdin = tempfile::tempfile().ok()?;
    stdin.write_all(input).ok()?;
    stdin.rewind().ok()?;
    let mut stdout = tempfile::tempfile().ok()?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(stdin).stdout(stdout.try_clone().ok()?).stderr(Stdio::null()).process_group(0);
    let mut child = command.envs(super::terminal::collect_variables()).spawn().ok()?;
    let group = Pid::from_child(&child);
    let (exit_sender, exit_receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || exit_sender.send(child.wait())).ok()?;
    let Ok(status) = exit_receiver.recv_timeout(COMMAND_TIMEOUT) else {
        let _ = kill_process_group(group, Signal::KILL);
        return None;
    };
    let mut output = Vec::new();
    stdout.rewind().ok()?;
    stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).ok()?;
    status.ok()?.success().then_some(output)
}
