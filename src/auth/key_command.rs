//! Runs `apiKeyCommand` or a cloud's CLI to obtain a key, and caches the key until it expires or is rejected.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind as IoErrorKind, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::aws::AwsCredentials;
use crate::config::settings::CommandLine;
use crate::context::{Error, ErrorKind, Result, text};
use crate::os::{self, Command, ExitStatus, Interest, Mutex, Process};

/// The timeout of `apiKeyCommand`, which may wait for a password manager unlock or a browser sign-in.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// The time before a credential's expiration at which the credential is renewed, in seconds.
const RENEWAL_MARGIN_SECONDS: i64 = 300;
/// The time for which a cloud access token is reused, in seconds. A new token is valid for about an hour.
const ACCESS_TOKEN_LIFETIME_SECONDS: i64 = 1800;

/// The current key of each command line.
static KEY_CACHE: Mutex<BTreeMap<String, CachedKey>> = Mutex::new(BTreeMap::new());
/// Every secret that this process has obtained from a command or a credentials file, for redaction.
static OBTAINED_SECRETS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The output of a command.
struct CachedKey {
    key: String,
    /// The Unix time, in seconds, at which to run the command again.
    renew_at: Option<i64>,
}

/// The format of a command's output.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyFormat {
    /// One line that is valid until the server rejects it.
    ApiKey,
    /// One line with a short-lived bearer token.
    AccessToken,
    /// The JSON of `aws configure export-credentials --format process`.
    AwsCredentials,
}

/// A command that prints an API key to standard output.
#[derive(Clone)]
pub struct KeyCommand {
    pub command_line: CommandLine,
    /// The command's working directory, which is the home directory. In the project directory, a relative path could
    /// resolve to a program from an untrusted repository.
    pub directory: PathBuf,
    pub format: KeyFormat,
}

impl PartialEq for KeyCommand {
    fn eq(&self, other: &KeyCommand) -> bool {
        self.command_line.to_argv() == other.command_line.to_argv()
    }
}

impl KeyCommand {
    pub fn from_cloud_cli(words: &[&str], home: &Path, format: KeyFormat) -> KeyCommand {
        let command_line = CommandLine::Words(words.iter().copied().map(String::from).collect());
        KeyCommand { command_line, directory: home.into(), format }
    }

    /// Returns every secret that a command has produced, or that was registered, in this process.
    pub fn list_cached_keys() -> Vec<String> {
        OBTAINED_SECRETS.lock().iter().cloned().collect()
    }

    /// Adds `secrets` to the result of `list_cached_keys`, so that they are redacted.
    pub fn register_secrets(secrets: impl IntoIterator<Item = String>) {
        OBTAINED_SECRETS.lock().extend(secrets);
    }

    pub fn get_key(&self) -> Result<String> {
        let command = self.command_line.to_string();
        if let Some(cached) = KEY_CACHE.lock().get(&command)
            && cached.renew_at.is_none_or(|time| Timestamp::now().as_second() < time)
        {
            return Ok(cached.key.clone());
        }
        let cached = self.run_key_command().and_then(|stdout| self.parse_output(stdout)).map_err(|error| {
            let message = match self.format {
                _ if error.kind == ErrorKind::Interrupted => return error,
                KeyFormat::ApiKey => format!("apiKeyCommand gave no key: {error}"),
                _ => format!("`{command}` gave no credentials: {error}\nInstall that program and sign in with it, or see `{} help providers`.", crate::NAME),
            };
            Error::new(ErrorKind::Auth, message)
        })?;
        let key = cached.key.clone();
        KEY_CACHE.lock().insert(command, cached);
        Ok(key)
    }

    /// Discards the cached key, so that the next request runs the command again.
    pub fn invalidate_key(&self) {
        KEY_CACHE.lock().remove(&self.command_line.to_string());
    }

    /// Validates the output `key`, and registers its secrets.
    fn parse_output(&self, key: String) -> Result<CachedKey> {
        let (secrets, renew_at) = match self.format {
            _ if key.is_empty() => return Err(Error::failure("it printed nothing")),
            KeyFormat::AwsCredentials => {
                let credentials = AwsCredentials::from_json(&key)?;
                let expiration = credentials.parse_expiration();
                (credentials.list_secrets(), expiration.map(|time| time.as_second() - RENEWAL_MARGIN_SECONDS))
            }
            _ if key.contains('\n') => {
                return Err(Error::failure("it printed several lines; have it print only the key"));
            }
            KeyFormat::AccessToken => {
                (vec![key.clone()], Some(Timestamp::now().as_second() + ACCESS_TOKEN_LIFETIME_SECONDS))
            }
            KeyFormat::ApiKey => (vec![key.clone()], None),
        };
        KeyCommand::register_secrets(secrets);
        Ok(CachedKey { key, renew_at })
    }

    fn run_key_command(&self) -> Result<String> {
        let (program, arguments) = self.command_line.to_argv();
        // Read the command's stdout through a pipe, so that the key is never written to disk.
        let (mut pipe, writer) = std::io::pipe()?;
        let mut stderr_file = tempfile::tempfile()?;
        rustix::io::ioctl_fionbio(&pipe, true).map_err(std::io::Error::from)?;
        let mut command = Command::new(program);
        command.add_arguments(arguments).set_working_directory(&self.directory);
        command.set_null_stdin()?.set_stdout(writer.try_clone()?).set_stderr(stderr_file.try_clone()?);
        let process = Process::spawn(command).map_err(|error| Error::failure(format!("{program}: {error}")))?;
        let deadline = Instant::now() + COMMAND_TIMEOUT;
        let mut stdout = Vec::new();
        let exit_status = loop {
            let ready_index = os::wait_for_readiness(
                &[Interest::Read(process.exit_fd()), Interest::Read(pipe.as_fd())],
                Some(deadline),
            )?;
            match (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut stdout) {
                Err(error) if error.kind() != IoErrorKind::WouldBlock => return Err(error.into()),
                _ if stdout.len() as u64 >= MAX_OUTPUT_BYTES => {
                    return Err(Error::failure("it printed more than 64 KiB"));
                }
                _ => {}
            }
            match ready_index {
                Some(0) => break process.poll_exit_status().unwrap_or(ExitStatus::Exited(-1)),
                Some(_) => {}
                None => break ExitStatus::TimedOut,
            }
        };
        if exit_status != ExitStatus::Exited(0) {
            let mut stderr = Vec::new();
            stderr_file.rewind()?;
            stderr_file.take(MAX_OUTPUT_BYTES).read_to_end(&mut stderr)?;
            let stderr = text::truncate_line(&text::decode_bytes(&stderr).0, 300);
            return Err(Error::failure(format!("{exit_status}. {stderr}").trim_end()));
        }
        Ok(text::decode_bytes(&stdout).0.trim().into())
    }
}
