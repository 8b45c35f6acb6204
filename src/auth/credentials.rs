//! `credentials.json`: the API keys and OAuth grants that `login` stored.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::oauth::Grant;
use crate::config::AppDirectories;
use crate::context::{Error, Result};
use crate::os::{self, Mutex, file};

pub use super::chatgpt::locate_codex_auth_file;

/// The timeout for acquiring the file lock. The value exceeds the maximum duration of a grant refresh in another
/// process.
const LOCK_TIMEOUT: Duration = Duration::from_secs(40);

/// The content of `credentials.json`: credentials by name.
#[derive(Default, Serialize, Deserialize)]
pub struct CredentialStore(BTreeMap<String, StoredCredential>);

/// A stored API key or OAuth grant.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredCredential {
    /// An API key, sent only to the `base_url` against which the key was validated.
    #[serde(rename_all = "camelCase")]
    Key {
        key: String,
        base_url: String,
    },
    Grant(Box<Grant>),
}

impl CredentialStore {
    pub fn locate_file(directories: &AppDirectories) -> PathBuf {
        directories.state.join("credentials.json")
    }

    /// Loads the credentials, treating a corrupt file as empty. `CredentialEditor` returns an error for a corrupt file
    /// instead of overwriting the file.
    pub fn load_credentials(directories: &AppDirectories) -> CredentialStore {
        CredentialStore::from_file(&CredentialStore::locate_file(directories)).unwrap_or_default()
    }

    pub fn from_file(path: &Path) -> Result<CredentialStore> {
        let Some(text) = file::read_text(path)? else { return Ok(CredentialStore::default()) };
        serde_json::from_str(&text).map_err(|_| {
            Error::from_file_operation("read", path, "it is not a valid credentials file; delete it and log in again")
        })
    }

    pub fn find_api_key(&self, provider: &str, endpoint_url: &str) -> Option<String> {
        match self.0.get(provider)? {
            StoredCredential::Key { key, base_url } if base_url == endpoint_url => Some(key.clone()),
            _ => None,
        }
    }

    /// Returns the base URL that the stored key of `provider` is bound to.
    pub fn find_base_url(&self, provider: &str) -> Option<&str> {
        match self.0.get(provider)? {
            StoredCredential::Key { base_url, .. } => Some(base_url),
            StoredCredential::Grant(_) => None,
        }
    }

    pub fn find_grant(&self, name: &str) -> Option<&Grant> {
        match self.0.get(name)? {
            StoredCredential::Grant(grant) => Some(grant),
            StoredCredential::Key { .. } => None,
        }
    }

    pub fn list_credential_names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn into_secrets(self) -> Vec<String> {
        let mut secrets = Vec::new();
        for stored in self.0.into_values() {
            match stored {
                StoredCredential::Key { key, .. } => secrets.push(key),
                StoredCredential::Grant(grant) => secrets.extend(grant.into_secrets()),
            }
        }
        secrets
    }
}

/// An exclusive cross-process lock for editing `credentials.json`. The lock prevents two processes from using the same
/// single-use refresh token.
pub struct CredentialEditor {
    path: PathBuf,
    _lock: File,
    pub(super) stored: CredentialStore,
}

impl CredentialEditor {
    pub fn open(path: &Path) -> Result<CredentialEditor> {
        let lock_path = path.with_extension("lock");
        let to_lock_error = |error| Error::from_file_operation("lock", &lock_path, error);
        file::create_private_directory(path.parent().unwrap_or(path)).map_err(to_lock_error)?;
        let lock = file::open_private_file(&lock_path).map_err(to_lock_error)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match lock.try_lock() {
                Ok(()) => {
                    return Ok(CredentialEditor {
                        path: path.into(),
                        _lock: lock,
                        stored: CredentialStore::from_file(path)?,
                    });
                }
                // `poll` cannot wait for a file lock, so retry at intervals.
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => os::sleep(Duration::from_millis(20))?,
                Err(TryLockError::WouldBlock) => {
                    let cause = format!("another process has held it for {} s; try again", LOCK_TIMEOUT.as_secs());
                    return Err(Error::from_file_operation("lock", &lock_path, cause));
                }
                Err(TryLockError::Error(error)) => return Err(to_lock_error(error)),
            }
        }
    }

    pub fn set_credential(&mut self, name: &str, credential: StoredCredential) -> Result<()> {
        self.stored.0.insert(name.into(), credential);
        self.save_credentials()
    }

    pub fn remove_credential(&mut self, name: &str) -> Result<()> {
        self.stored.0.remove(name);
        self.save_credentials()
    }

    fn save_credentials(&self) -> Result<()> {
        let content = serde_json::to_vec_pretty(&self.stored)
            .map_err(|error| Error::from_file_operation("write", &self.path, error))?;
        file::replace_file_atomically(&self.path, &content, 0o600, &os::generate_random_hex(4))
            .map_err(|error| Error::from_file_operation("write", &self.path, error))
    }
}

/// Every API key and token stored on disk during the process's lifetime. Any process may refresh tokens during a
/// session, so a credential file is reread when its fingerprint changes.
pub struct StoredSecrets {
    credentials_path: PathBuf,
    codex_path: PathBuf,
    cache: Mutex<SecretCache>,
}

/// The last fingerprint of each credential file, and every secret read from those files.
#[derive(Default)]
struct SecretCache {
    last_check: Option<Instant>,
    fingerprints: [Option<String>; 2],
    secrets: Vec<String>,
}

impl StoredSecrets {
    pub fn new(directories: &AppDirectories) -> StoredSecrets {
        StoredSecrets {
            credentials_path: CredentialStore::locate_file(directories),
            codex_path: locate_codex_auth_file(directories),
            cache: Mutex::default(),
        }
    }

    pub fn load_secret_values(&self) -> Vec<String> {
        let mut cache = self.cache.lock();
        // Skip the fingerprint check within 1 ms of `last_check`: diffs are redacted line by line, and a token refresh
        // takes longer than 1 ms.
        if cache.last_check.is_some_and(|last_check| last_check.elapsed() < Duration::from_millis(1)) {
            return cache.secrets.clone();
        }
        cache.last_check = Some(Instant::now());
        let fingerprints = [&self.credentials_path, &self.codex_path]
            .map(|path| path.metadata().ok().as_ref().map(file::compute_fingerprint));
        if cache.fingerprints != fingerprints {
            cache.fingerprints = fingerprints;
            let mut current = CredentialStore::from_file(&self.credentials_path).unwrap_or_default().into_secrets();
            current.extend(super::chatgpt::read_codex_secrets(&self.codex_path));
            current.retain(|secret| !cache.secrets.contains(secret));
            cache.secrets.extend(current);
        }
        cache.secrets.clone()
    }
}
