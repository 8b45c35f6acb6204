//! Kills child processes even if this process receives SIGKILL. A shell subprocess tracks each child's session, and
//! kills the tracked sessions when its stdin pipe closes.

use std::io::{self, Cursor, PipeReader, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Command, Mutex};

/// The watchdog's shell script. An input line `NUMBER PID` registers a session, and a line `NUMBER` unregisters the
/// session.
const WATCHDOG_SCRIPT: &str = r#"
while read -r number pid; do
    kept=${pid:+$number:$pid}
    for entry in $entries; do [ "${entry%:*}" = "$number" ] || kept="$kept $entry"; done
    entries=$kept
done
for entry in $entries; do kill -s KILL -- "-${entry#*:}"; pkill -KILL -s "${entry#*:}"; done
"#;

static WATCHDOG: Mutex<Option<(Child, Arc<WatchdogPipe>)>> = Mutex::new(None);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// The watchdog's stdin pipe. The parent holds both ends, so a write cannot raise SIGPIPE if the watchdog was killed.
struct WatchdogPipe {
    reader: PipeReader,
    writer: PipeWriter,
}

/// A guard that keeps a child registered with the watchdog until it is dropped.
pub struct Registration {
    pipe: Arc<WatchdogPipe>,
    id: u64,
}

impl Registration {
    /// Adds a pre-exec hook to `command` that registers the child with the watchdog before `exec`. Returns `None` if
    /// the watchdog cannot be spawned.
    pub fn register_command(command: &mut Command) -> Option<Registration> {
        let pipe = get_or_spawn_watchdog().ok()?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let child_pipe = pipe.clone();
        let register = move || {
            let mut line = Cursor::new([0; 48]);
            writeln!(line, "{id} {}", std::process::id())?;
            let _ = rustix::io::write(&child_pipe.writer, &line.get_ref()[..line.position() as usize]);
            Ok(())
        };
        // SAFETY: the hook formats into a stack buffer and makes two system calls, without locking or allocating.
        unsafe { command.add_pre_exec_hook(register) };
        Some(Registration { pipe, id })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.pipe.writer, format!("{}\n", self.id).as_bytes());
    }
}

fn get_or_spawn_watchdog() -> io::Result<Arc<WatchdogPipe>> {
    let mut watchdog = WATCHDOG.lock();
    if let Some((shell, pipe)) = &mut *watchdog
        && matches!(shell.try_wait(), Ok(None))
    {
        return Ok(pipe.clone());
    }
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    let pipe = Arc::new(WatchdogPipe { reader, writer });
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", WATCHDOG_SCRIPT]).env_clear().current_dir("/").process_group(0);
    shell.stdin(pipe.reader.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null());
    *watchdog = Some((shell.spawn()?, pipe.clone()));
    Ok(pipe)
}
