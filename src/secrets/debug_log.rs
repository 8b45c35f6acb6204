//! The backend of the `log` facade for `HAME_LOG=FILE`. This module redacts every record before writing the record.
//!
//! Callers format untrusted text with `Display`, because an escaped secret would not match its redaction pattern.
//! Callers never log headers, bodies, tool arguments or tool output. Code in the `secrets` module must not log, since
//! redaction acquires that module's locks.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use log::{LevelFilter, Log, Metadata, Record};

use super::Secrets;
use crate::context::{Error, Result, text};
use crate::os::Mutex;

const PATH_VARIABLE: &str = "HAME_LOG";
const FILE_MODE: u32 = 0o600;
const MAX_MESSAGE_BYTES: usize = 4096;
/// The replacement for `Secrets::PLACEHOLDER` in log records. The spaces in that placeholder would terminate a URL
/// before its query string.
const REDACTED: &str = "[redacted]";

static LOGGER: OnceLock<FileLogger> = OnceLock::new();

struct FileLogger {
    file: File,
    /// The secrets of every open session in this process.
    secrets: Mutex<Vec<Weak<Secrets>>>,
}

/// Installs the logger if `HAME_LOG` is set. Otherwise logging remains disabled, and no record is formatted.
pub fn install_logger() -> Result<()> {
    let Some(path) = std::env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()) else { return Ok(()) };
    let file = open_log_file(path.as_ref()).map_err(|error| {
        Error::usage(format!(
            "cannot open the debug log {}: {error}. Set {PATH_VARIABLE} to a writable file, or unset it.",
            path.display()
        ))
    })?;
    if log::set_logger(LOGGER.get_or_init(|| FileLogger { file, secrets: Mutex::default() })).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
    Ok(())
}

/// Redacts the values of `secrets` from every log record until `secrets` is dropped.
pub fn register_secrets(secrets: &Arc<Secrets>) {
    let Some(logger) = LOGGER.get() else { return };
    let mut registered = logger.secrets.lock();
    registered.retain(|secrets| secrets.strong_count() > 0);
    registered.push(Arc::downgrade(secrets));
}

/// Removes `HAME_LOG` from the environment of `command`, because a nested hame process in a sandbox could not open the
/// log file.
pub(super) fn remove_path_variable(command: &mut crate::os::Command) {
    if LOGGER.get().is_some() {
        command.remove_env_variable(PATH_VARIABLE);
    }
}

fn open_log_file(path: &Path) -> io::Result<File> {
    // Without `O_NONBLOCK`, opening a FIFO that has no reader would block.
    let file =
        OpenOptions::new().append(true).create(true).mode(FILE_MODE).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.permissions().mode() & 0o777 != FILE_MODE {
        file.set_permissions(Permissions::from_mode(FILE_MODE))?;
    }
    Ok(file)
}

impl FileLogger {
    fn redact_message(&self, mut message: String) -> String {
        let registered = self.secrets.lock().clone();
        for secrets in registered.iter().filter_map(Weak::upgrade) {
            secrets.redact_text(&mut message);
        }
        message.replace(Secrets::PLACEHOLDER, REDACTED).split_inclusive(char::is_whitespace).map(redact_url).collect()
    }
}

impl Log for FileLogger {
    /// Disables log records from dependencies, because ureq's records contain HTTP headers.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let message = self.redact_message(record.args().to_string());
        let message = escape_control_characters(&text::truncate_middle(&message, MAX_MESSAGE_BYTES));
        let line = format!("{:.3} [{}] {message}\n", jiff::Timestamp::now(), std::process::id());
        // One append per record prevents concurrent writers from interleaving within a line. A write error must not
        // fail the session.
        let _ = (&self.file).write_all(line.as_bytes());
    }

    fn flush(&self) {}
}

/// Removes the userinfo, query and fragment from a URL in `word`. Trailing whitespace is kept.
fn redact_url(word: &str) -> String {
    let url = word.trim_end();
    let Some((scheme, rest)) = url.split_once("://") else { return word.into() };
    let (location, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
    // If `query` contains `@`, the text both before and after the `?` may be a secret.
    let location = if query.contains('@') { REDACTED } else { location.rsplit('@').next().unwrap_or(location) };
    format!("{scheme}://{location}{}", &word[url.len()..])
}

fn escape_control_characters(message: &str) -> String {
    let mut escaped = String::with_capacity(message.len());
    for character in message.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    // `text::inert` escapes Unicode bidirectional override characters.
    text::inert(&escaped).into_owned()
}
