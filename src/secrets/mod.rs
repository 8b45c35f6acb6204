//! Finds secrets, by their known values and by their shapes, and replaces them with a placeholder. Model API keys are
//! also removed from the environment of commands. Build credentials remain available to programs.
//!
//! `store::Redactor` is the boundary through which the sinks call this module.

pub(crate) mod debug_log;
mod detection;
mod excerpts;
mod files;
mod known;
mod model_keys;
mod names;
#[cfg(test)]
mod properties;
pub mod protected;
mod redacted_file;
mod shapes;
mod spans;
mod values;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use detection::{FileKind, SecretExtractor};
use files::SecretFiles;
use known::{KnownSecrets, Scope, Secret};
use redacted_file::RedactedFile;
use spans::StrippedText;

use crate::auth::KeyCommand;
use crate::auth::credentials::StoredSecrets;
use crate::config::{AppDirectories, Settings, Workspace, read_env_variable};
use crate::context::{Error, Result};
use crate::os::{Command, Mutex};
use crate::store::Redactor;

/// The minimum length of a redacted API key. Shorter keys are placeholders such as `ollama`, whose redaction would
/// corrupt unrelated text.
const MIN_API_KEY_LENGTH: usize = 20;

/// The secrets of one session, loaded lazily on the first redaction.
pub struct Secrets {
    /// The environment variables that hold model API keys.
    key_variables: Vec<String>,
    passthrough_variables: Vec<String>,
    directories: AppDirectories,
    stored: StoredSecrets,
    /// The workspace; `Some` only if build credentials and shapes are also redacted.
    workspace: Option<Workspace>,
    state: Mutex<Option<DetectedSecrets>>,
    /// Whether the next tool result may contain a value of a secret file that changed since the last scan.
    is_scan_requested: AtomicBool,
}

/// All secrets detected so far. A secret is still redacted after its file changes.
#[derive(Default)]
struct DetectedSecrets {
    secrets: BTreeSet<Secret>,
    known: Arc<KnownSecrets>,
    /// The values in `known` whose scope is `Scope::Word`.
    words: Vec<String>,
    files: Option<SecretFiles>,
}

impl DetectedSecrets {
    fn add_secrets(&mut self, secrets: Vec<Secret>) {
        for secret in secrets {
            let is_example = self.files.as_ref().is_some_and(|files| files.is_example(&secret.value));
            if !is_example && self.secrets.insert(secret.clone()) {
                Arc::make_mut(&mut self.known).add_secret(&secret);
                self.words.extend((secret.scope == Scope::Word).then_some(secret.value));
            }
        }
    }

    /// Narrows the scope of each secret that a scan has shown to be a name in the project.
    fn restrict_project_names(&mut self) {
        let Some(files) = &self.files else { return };
        for word in self.words.extract_if(.., |word| files.is_project_name(word)) {
            Arc::make_mut(&mut self.known).restrict_to_assignments(&word);
        }
    }
}

impl Redactor for Secrets {
    fn redact_text(&self, text: &mut String) {
        Secrets::redact_text(self, text);
    }
}

impl Secrets {
    pub const PLACEHOLDER: &str = concat!("[", env!("CARGO_PKG_NAME"), ": credential hidden]");
    /// The number of bytes on each side of a range that `redact_range` examines, enough for a private key.
    pub const CONTEXT_BYTES: usize = 8 << 10;

    /// Creates a set that covers only model API keys.
    pub fn new(settings: &Settings, directories: &AppDirectories) -> Secrets {
        Secrets {
            key_variables: model_keys::list_key_variables(settings, directories),
            passthrough_variables: settings.pass_env.clone(),
            directories: directories.clone(),
            stored: StoredSecrets::new(directories),
            workspace: None,
            state: Mutex::new(None),
            is_scan_requested: AtomicBool::new(false),
        }
    }

    /// Adds the secrets of the environment, of package managers and of the workspace's files, and those that have a
    /// recognizable shape.
    pub fn with_build_secrets(self, workspace: &Workspace) -> Secrets {
        Secrets { workspace: Some(workspace.clone()), ..self }
    }

    /// Removes the model API key variables from the environment of `command`, except those in `passEnv`.
    pub fn remove_key_variables(&self, command: &mut Command) {
        for name in self.key_variables.iter().filter(|name| !self.passthrough_variables.contains(name)) {
            command.remove_env_variable(name);
        }
        debug_log::remove_path_variable(command);
    }

    pub fn redact_text(&self, text: &mut String) {
        let spans = self.find_spans(text.as_bytes(), false);
        if !spans.is_empty() {
            *text = String::from_utf8_lossy(&spans::replace_spans(text.as_bytes(), 0..text.len(), &spans)).into();
        }
    }

    /// Returns `range` of a command's `output`, redacted in the context of the surrounding output. If `is_growing`,
    /// more output may follow, so the start of a known secret at the end of `output` is also redacted.
    pub fn redact_range(&self, output: &[u8], range: Range<usize>, is_growing: bool) -> Vec<u8> {
        if range.is_empty() {
            return Vec::new();
        }
        self.update_files(SecretFiles::scan_workspace_if_stale);
        let start = range.start.saturating_sub(Secrets::CONTEXT_BYTES);
        let window = &output[start..output.len().min(range.end + Secrets::CONTEXT_BYTES)];
        spans::replace_spans(window, range.start - start..range.end - start, &self.find_spans(window, is_growing))
    }

    /// Applies `edit` to the redacted form of a file's `content`, and restores the real values in the result.
    pub fn edit_redacted_content(
        &self,
        content: &[u8],
        edit: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        self.update_files(SecretFiles::scan_workspace_if_stale);
        let spans = self.find_spans(content, false);
        if spans.is_empty() {
            return edit(content);
        }
        let file = RedactedFile::new(content, spans);
        let restored = file.restore_values(&edit(&file.content)?).ok_or_else(Secrets::build_placeholder_error)?;
        // The edit may remove the name or the header by which a value was recognized.
        let values = file.values.iter().filter_map(|value| str::from_utf8(value).ok());
        self.update_state(|state| state.add_secrets(values.map(detection::create_unnamed_secret).collect()));
        Ok(restored)
    }

    /// Returns the error for a tool call in which a placeholder cannot be replaced with its value.
    pub fn build_placeholder_error() -> Error {
        Error::failure(format!(
            "{} stands for a credential that you may not see. An edit of its file must keep each one once, after the \
             same name. It cannot be used anywhere else; refer to its variable or file instead.",
            Secrets::PLACEHOLDER
        ))
    }

    /// Returns the normalized spans of the secrets in `text`.
    fn find_spans(&self, text: &[u8], is_growing: bool) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        if text.is_empty() {
            return spans;
        }
        let stripped = StrippedText::from_text(text);
        let plain = stripped.as_ref().map_or(text, |stripped| &stripped.bytes);
        // A token refresh or an `apiKeyCommand` can add a key at any time.
        let mut secrets =
            convert_api_keys_to_secrets([self.stored.load_secret_values(), KeyCommand::list_cached_keys()].concat());
        if self.workspace.is_some() {
            shapes::find_spans(plain, &mut spans);
            secrets.extend(excerpts::extract_secrets(plain));
        }
        let known = self.update_state(|state| {
            state.add_secrets(secrets);
            state.known.clone()
        });
        known.find_spans(plain, is_growing, &mut spans);
        spans::normalize_spans(plain, &mut spans);
        match stripped {
            Some(stripped) => spans.iter().map(|span| stripped.map_to_original(span)).collect(),
            None => spans,
        }
    }

    fn update_state<T>(&self, update: impl FnOnce(&mut DetectedSecrets) -> T) -> T {
        update(self.state.lock().get_or_insert_with(|| self.load_secrets()))
    }

    fn load_secrets(&self) -> DetectedSecrets {
        let mut state = DetectedSecrets::default();
        let mut secrets =
            convert_api_keys_to_secrets(self.key_variables.iter().filter_map(|name| read_env_variable(name)).collect());
        if let Some(workspace) = &self.workspace {
            let mut extractor = SecretExtractor::new(FileKind::Environment);
            for (name, value) in std::env::vars_os() {
                if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
                    && !self.key_variables.iter().any(|key_variable| key_variable == name)
                {
                    extractor.scan_variable(name, value);
                }
            }
            secrets.extend(extractor.into_secrets());
            secrets.extend(state.files.insert(SecretFiles::new(workspace, &self.directories)).read_changed_files());
        }
        state.add_secrets(secrets);
        state.restrict_project_names();
        state
    }
}

/// The discovery of secret files. A run without tool calls or attachments scans only the directories up to the root.
impl Secrets {
    /// Scans the workspace for new or changed secret files.
    pub fn scan_workspace(&self) {
        self.is_scan_requested.store(false, Ordering::Relaxed);
        self.update_files(SecretFiles::scan_workspace);
    }

    /// Runs the initial workspace scan if no scan has run. Call this method before starting a command, which could move
    /// a secret file.
    pub fn scan_workspace_once(&self) {
        self.update_files(SecretFiles::scan_workspace_once);
    }

    /// Makes the next `scan_workspace_if_requested` scan.
    pub fn request_scan(&self) {
        self.is_scan_requested.store(true, Ordering::Relaxed);
    }

    pub fn scan_workspace_if_requested(&self) {
        if self.is_scan_requested.load(Ordering::Relaxed) {
            self.scan_workspace();
        }
    }

    /// Lifts the throttle on scans, because the user may have saved a secret file since the last message.
    pub fn reset_scan_throttle(&self) {
        self.update_files(SecretFiles::reset_throttle);
    }

    /// Tracks the secret files near `path`, which may be in another project. Call this method before a tool accesses it.
    pub fn track_path(&self, path: &Path) {
        self.update_files(|files| files.scan_near_path(&crate::os::file::resolve_path(path)));
    }

    /// Tracks the secret files near the paths outside the workspace that the command `line` names.
    pub fn track_command_operands(&self, line: &str, cwd: &Path) {
        const MAX_OPERANDS: usize = 8;
        let words = line.split(|character: char| character.is_whitespace() || "\"';|&<>()=".contains(character));
        let operands = words.filter(|word| word.starts_with(['/', '~']) || word.starts_with(".."));
        for operand in operands.filter(|operand| !operand.starts_with("/dev/")).take(MAX_OPERANDS) {
            let literal_prefix = operand.split(['*', '?']).next().unwrap_or(operand);
            self.track_path(&self.directories.expand_path(literal_prefix, cwd));
        }
    }

    /// Tracks the secret files among `paths` that a command changed, since throttling may delay the next scan of a
    /// large workspace by seconds.
    pub fn track_files<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) {
        self.update_files(|files| {
            for path in paths {
                files.add_path_if_secret(path);
            }
        });
    }

    fn update_files(&self, update: impl FnOnce(&mut SecretFiles)) {
        self.update_state(|state| {
            let Some(files) = &mut state.files else { return };
            update(files);
            let secrets = files.read_changed_files();
            state.add_secrets(secrets);
            state.restrict_project_names();
        });
    }
}

fn convert_api_keys_to_secrets(keys: Vec<String>) -> Vec<Secret> {
    keys.iter().filter(|key| key.len() >= MIN_API_KEY_LENGTH).map(|key| Secret::from_value(key)).collect()
}
