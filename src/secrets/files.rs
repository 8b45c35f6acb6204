//! Finds the workspace's secret files and detects changes to them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::detection::{FileKind, SecretExtractor};
use super::known::Secret;
use super::protected;
use crate::config::{AppDirectories, Project, Workspace};
use crate::context::text;
use crate::os::file;

/// Dependency and build output directories, which are skipped because they are large and contain no user secrets.
const SKIPPED_DIRECTORIES: [&str; 10] =
    [".git", "node_modules", "target", ".venv", "venv", "__pycache__", ".tox", ".gradle", ".next", ".cache"];
/// Files in the workspace root that contain the project's names.
const PROJECT_FILES: [&str; 6] = ["README.md", "package.json", "Cargo.toml", "pyproject.toml", "go.mod", "pom.xml"];
const MAX_DIRECTORIES: usize = 50_000;
/// The maximum number of directories scanned below a path outside the workspace.
const MAX_EXTERNAL_DIRECTORIES: usize = 500;
const MAX_FILE_BYTES: u64 = 2 << 20;
/// The interval between scans while a command produces output.
const RESCAN_INTERVAL: Duration = Duration::from_millis(50);
/// The directory count above which workspace scans are throttled.
const MAX_UNTHROTTLED_DIRECTORIES: usize = 100;
/// The interval between throttled scans, as a multiple of the last scan's duration.
const SCAN_INTERVAL_FACTOR: u32 = 50;
/// The resolution of mtime. A directory modified within this interval could change again without a new mtime.
const MTIME_GRANULARITY: Duration = Duration::from_millis(20);

/// The cached subdirectories of a directory, valid until its mtime changes.
struct CachedListing {
    modified: SystemTime,
    directories: Vec<PathBuf>,
}

/// The files whose values are redacted, each with its fingerprint at the last read.
pub(super) struct SecretFiles {
    workspace: Workspace,
    home: PathBuf,
    /// The kind and fingerprint of each file by path. The key is an `OsString`, which compares faster than `PathBuf`.
    fingerprints: BTreeMap<OsString, (FileKind, String)>,
    /// Whether a scan has run or a file was added since the fingerprints were last compared.
    has_pending_read: bool,
    listings: HashMap<PathBuf, CachedListing>,
    /// Values from adjacent `.env.example` files, which are committed and therefore not secret.
    examples: BTreeSet<String>,
    /// The working directory and the content of `PROJECT_FILES`.
    project_text: OnceCell<String>,
    directory_names: HashSet<String>,
    last_scan: Option<Instant>,
    next_scan: Option<Instant>,
}

impl SecretFiles {
    /// Tracks the user's credential files, and the secret files from the working directory up to the workspace root.
    pub fn new(workspace: &Workspace, directories: &AppDirectories) -> SecretFiles {
        let mut files = SecretFiles {
            workspace: workspace.clone(),
            home: directories.home.clone(),
            fingerprints: BTreeMap::new(),
            has_pending_read: true,
            listings: HashMap::new(),
            examples: BTreeSet::new(),
            project_text: OnceCell::new(),
            directory_names: HashSet::new(),
            last_scan: None,
            next_scan: None,
        };
        for path in protected::list_build_credentials(directories) {
            files.add_path(path, FileKind::Secrets);
        }
        let git_configs = [".gitconfig", ".config/git/config"].map(|path| directories.home.join(path));
        let settings = [directories.locate_settings_file(), Project::locate_settings_file(&workspace.root)];
        for path in git_configs.into_iter().chain(settings).chain(workspace.git.iter().map(|git| git.join("config"))) {
            files.add_path(path, FileKind::Configuration);
        }
        files.scan_ancestors();
        files
    }

    fn add_path(&mut self, path: PathBuf, kind: FileKind) {
        self.fingerprints.entry(path.into()).or_insert((kind, String::new()));
        self.has_pending_read = true;
    }

    pub fn add_path_if_secret(&mut self, path: &Path) {
        if let Some(kind) = FileKind::from_file_name(&path.file_name().unwrap_or_default().to_string_lossy()) {
            self.add_path(path.into(), kind);
        }
    }

    fn scan_ancestors(&mut self) {
        for directory in self.workspace.iter_directories_to_root().map(Path::to_owned).collect::<Vec<_>>() {
            self.scan_directory(&directory);
        }
    }

    /// Records `path` and the secret files in it and its ancestors. Also records those below `path` if it is in another
    /// project, that is, in the home directory or beside the workspace.
    pub fn scan_near_path(&mut self, path: &Path) {
        self.add_path_if_secret(path);
        let parent = self.workspace.root.parent().filter(|parent| parent.parent().is_some());
        let root = self.workspace.writable.iter().find(|root| path.starts_with(root));
        let is_near = |path: &&Path| match root {
            Some(root) => path.starts_with(root),
            None => path.starts_with(&self.home) || parent.is_some_and(|parent| path.starts_with(parent)),
        };
        let ancestors = path.ancestors().take_while(is_near);
        let ancestors: Vec<_> = ancestors.filter(|directory| *directory != self.home).collect();
        if root.is_none() && is_near(&path) {
            self.scan_trees(vec![path.into()], MAX_EXTERNAL_DIRECTORIES);
        }
        for directory in ancestors {
            self.scan_directory(directory);
        }
    }

    pub fn reset_throttle(&mut self) {
        self.next_scan = None;
        self.scan_ancestors();
        self.has_pending_read = true;
    }

    pub fn scan_workspace_once(&mut self) {
        if self.last_scan.is_none() {
            self.scan_workspace();
        }
    }

    pub fn scan_workspace_if_stale(&mut self) {
        if self.last_scan.is_none_or(|last_scan| last_scan.elapsed() > RESCAN_INTERVAL) {
            self.scan_workspace();
        }
    }

    pub fn scan_workspace(&mut self) {
        let started = Instant::now();
        let is_throttled = self.next_scan.is_some_and(|next| started < next);
        if self.workspace.is_too_broad || is_throttled {
            self.scan_ancestors();
        }
        if !is_throttled {
            let is_large =
                self.scan_trees(self.workspace.writable.clone(), MAX_DIRECTORIES) > MAX_UNTHROTTLED_DIRECTORIES;
            self.next_scan = is_large.then(|| Instant::now() + started.elapsed() * SCAN_INTERVAL_FACTOR);
        }
        self.last_scan = Some(Instant::now());
        self.has_pending_read = true;
    }

    /// Scans up to `max_count` directories under `roots`, breadth first. Returns the number of directories scanned.
    fn scan_trees(&mut self, roots: Vec<PathBuf>, max_count: usize) -> usize {
        let mut unvisited = VecDeque::from(roots);
        let mut visited_count = 0;
        while let Some(directory) = unvisited.pop_front()
            && visited_count < max_count
        {
            // The home directory's own secret stores are hidden from commands, and so need no redaction.
            let is_home = directory == self.home;
            let subdirectories = self.scan_directory(&directory).into_iter();
            unvisited.extend(subdirectories.filter(|path| !(is_home && is_hidden(path))));
            visited_count += 1;
        }
        visited_count
    }

    /// Records the secret files in `directory`, and returns its subdirectories.
    fn scan_directory(&mut self, directory: &Path) -> Vec<PathBuf> {
        let Ok(modified) = directory.metadata().and_then(|metadata| metadata.modified()) else { return Vec::new() };
        if let Some(listing) = self.listings.get(directory)
            && listing.modified == modified
        {
            return listing.directories.clone();
        }
        let is_cacheable = modified.elapsed().is_ok_and(|age| age > MTIME_GRANULARITY);
        let mut directories = Vec::new();
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if !SKIPPED_DIRECTORIES.contains(&&*name) {
                    directories.push(entry.path());
                    self.directory_names.insert(name.into());
                }
            } else if let Some(kind) = FileKind::from_file_name(&name) {
                self.add_path(entry.path(), kind);
            }
        }
        if is_cacheable {
            self.listings.insert(directory.to_owned(), CachedListing { modified, directories: directories.clone() });
        }
        directories
    }

    pub fn is_example(&self, value: &str) -> bool {
        self.examples.contains(value)
    }

    /// Returns whether `value` is also a name in the project, which the model needs.
    pub fn is_project_name(&self, value: &str) -> bool {
        let read_project_text = || {
            let contents = PROJECT_FILES.iter().filter_map(|name| read_text(&self.workspace.root.join(name)));
            contents.chain([self.workspace.cwd.to_string_lossy().into()]).collect()
        };
        self.directory_names.contains(value) || self.project_text.get_or_init(read_project_text).contains(value)
    }

    /// Returns the secrets in the files that are new or have changed since the last call.
    pub fn read_changed_files(&mut self) -> Vec<Secret> {
        let mut secrets = Vec::new();
        if !std::mem::take(&mut self.has_pending_read) {
            return secrets;
        }
        for (path, (kind, last_fingerprint)) in &mut self.fingerprints {
            let path = Path::new(path);
            let Ok(fingerprint) = path.metadata().map(|metadata| file::compute_fingerprint(&metadata)) else {
                continue;
            };
            if fingerprint == *last_fingerprint {
                continue;
            }
            *last_fingerprint = fingerprint;
            let extract_secrets = |path: &Path| {
                read_text(path)
                    .map(|content| SecretExtractor::extract_file_secrets(&content, *kind))
                    .unwrap_or_default()
            };
            let file_secrets = extract_secrets(path);
            if !file_secrets.is_empty() {
                let examples = extract_secrets(&path.with_file_name(".env.example"));
                self.examples.extend(examples.into_iter().map(|example| example.value));
            }
            secrets.extend(file_secrets);
        }
        secrets
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn read_text(path: &Path) -> Option<String> {
    Some(text::decode_bytes(&file::read_bytes(path, MAX_FILE_BYTES).ok()??).0)
}
