//! Loads instruction files: `AGENTS.md`, the equivalents of other agents, and their imports.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag};

use super::front_matter::{self, FrontMatter};
use super::library::{DefinitionSources, FileOrigin};
use crate::config::markdown_files::{
    demote_dangling_link_warnings, find_markdown_files, find_matching_files, is_markdown,
};
use crate::context::text;
use crate::os::file;

/// Instruction file names in order of precedence. Only one file is loaded per directory, since the files are usually
/// duplicates.
const MAIN_FILE_NAMES: [&str; 3] = ["AGENTS.override.md", "AGENTS.md", "CLAUDE.md"];
const MAX_IMPORT_DEPTH: usize = 5;
const MAX_RULES_DEPTH: usize = 6;
const MAX_TOTAL_BYTES: usize = 1 << 20;

/// Instruction files, in system prompt order.
#[derive(Default)]
pub struct Instructions {
    pub files: Vec<InstructionFile>,
    /// One message per file that failed to load.
    pub warnings: Vec<String>,
    /// One message per shadowed file. Only the `doctor` command prints diagnostics.
    pub diagnostics: Vec<String>,
}

/// One instruction file or imported file.
pub struct InstructionFile {
    pub path: PathBuf,
    /// The content, wrapped in an `<instructions>` tag that names the path.
    pub tagged_text: String,
}

/// Loads the user's instructions, then those of each directory from the repository root to the working directory.
pub fn load_instructions(sources: &DefinitionSources) -> Instructions {
    let mut loader = InstructionLoader::new(sources);
    loader.add_user_files();
    let user_path_count = loader.visited_paths.len();
    for directory in sources.list_project_directories() {
        loader.add_directory(directory);
    }
    let has_project_files = loader.visited_paths.len() > user_path_count;
    for directory in sources.list_project_directories() {
        loader.add_editor_files(directory, has_project_files);
    }
    loader.into_instructions()
}

/// Loads the instructions of one project `directory`, with their imports.
pub fn load_directory_instructions(directory: &Path, sources: &DefinitionSources) -> Instructions {
    let mut loader = InstructionLoader::new(sources);
    loader.add_directory(directory);
    loader.into_instructions()
}

/// Collects instruction files, skipping duplicate paths and duplicate content.
struct InstructionLoader<'a> {
    sources: &'a DefinitionSources<'a>,
    instructions: Instructions,
    /// The paths already visited, with symlinks resolved.
    visited_paths: HashSet<PathBuf>,
    loaded_texts: HashSet<String>,
    total_bytes: usize,
}

impl<'a> InstructionLoader<'a> {
    fn new(sources: &'a DefinitionSources<'a>) -> InstructionLoader<'a> {
        let instructions = Instructions::default();
        InstructionLoader {
            sources,
            instructions,
            visited_paths: HashSet::new(),
            loaded_texts: HashSet::new(),
            total_bytes: 0,
        }
    }

    fn into_instructions(mut self) -> Instructions {
        demote_dangling_link_warnings(&mut self.instructions.warnings, &mut self.instructions.diagnostics);
        self.instructions
    }

    /// Adds Copilot's and Cursor's files in `directory`, or only reports them if `is_shadowed`.
    fn add_editor_files(&mut self, directory: &Path, is_shadowed: bool) {
        let mut paths = Vec::from([".github/copilot-instructions.md", ".cursorrules"].map(|name| directory.join(name)));
        paths.retain(|path| path.is_file());
        let is_rule = |path: &Path| is_markdown(path) || path.extension().is_some_and(|extension| extension == "mdc");
        for name in [".github/instructions", ".cursor/rules"] {
            paths.extend(find_matching_files(
                &directory.join(name),
                MAX_RULES_DEPTH,
                is_rule,
                &mut self.instructions.diagnostics,
            ));
        }
        for path in paths {
            if !is_shadowed {
                self.add_rule_file(&path, FileOrigin::Project);
            } else if !self.visited_paths.contains(&file::resolve_path(&path)) {
                let path = self.sources.workspace.format_display_path(&path);
                self.instructions
                    .diagnostics
                    .push(format!("{path}: not used, because the project has other instructions"));
            }
        }
    }

    /// Adds the user's instructions. A file in hame's settings directory shadows those of other agents.
    fn add_user_files(&mut self) {
        let directories = self.sources.directories;
        let claude = directories.locate_claude_directory();
        let codex = directories.locate_codex_directory();
        let native_file = self.add_main_file(&directories.settings, FileOrigin::User);
        for directory in [&claude, &codex] {
            if let Some(native_file) = &native_file {
                for other in find_main_files(directory) {
                    self.report_shadowed_file(&other, native_file);
                }
            } else {
                self.add_main_file(directory, FileOrigin::User);
            }
        }
        self.add_rules(&claude, FileOrigin::User);
    }

    fn add_directory(&mut self, directory: &Path) {
        let claude = directory.join(".claude");
        self.add_main_file(directory, FileOrigin::Project);
        // `~/.claude` was already loaded by `add_user_files`.
        if directory != self.sources.directories.home {
            self.add_main_file(&claude, FileOrigin::Project);
            self.add_rules(&claude, FileOrigin::Project);
        }
        if let Some(local) = file::find_file_case_insensitive(directory, &["CLAUDE.local.md"]) {
            self.add_file(&local, FileOrigin::Project, 0);
        }
    }

    /// Adds the highest-precedence instruction file in `directory`, and returns its path.
    fn add_main_file(&mut self, directory: &Path, origin: FileOrigin) -> Option<PathBuf> {
        let mut files = find_main_files(directory).into_iter();
        let first = files.next()?;
        self.add_file(&first, origin, 0);
        for other in files {
            // If `other` imports `first`, it is an extension rather than a duplicate, so load both files.
            let text = self.sources.read_file(&other, origin).unwrap_or_default();
            let imports_first = |import_path: &&str| {
                file::resolve_path(&self.resolve_import(import_path, &other)) == file::resolve_path(&first)
            };
            if find_imports(&text).iter().any(imports_first) {
                self.add_file(&other, origin, 0);
            } else if !self.loaded_texts.contains(text.trim()) {
                self.report_shadowed_file(&other, &first);
            }
        }
        Some(first)
    }

    fn report_shadowed_file(&mut self, path: &Path, preferred: &Path) {
        if !self.visited_paths.contains(&file::resolve_path(path)) {
            let [path, preferred] = [path, preferred].map(|path| self.sources.workspace.format_display_path(path));
            self.instructions
                .diagnostics
                .push(format!("{path}: not used, because {preferred} is; import it there with @"));
        }
    }

    fn add_rules(&mut self, claude_directory: &Path, origin: FileOrigin) {
        for path in
            find_markdown_files(&claude_directory.join("rules"), MAX_RULES_DEPTH, &mut self.instructions.warnings)
        {
            self.add_rule_file(&path, origin);
        }
    }

    /// Adds the rule at `path`. A conditional rule adds only a one-line reference; the model reads the file on demand.
    fn add_rule_file(&mut self, path: &Path, origin: FileOrigin) {
        let Some(source) = self.read_unvisited_file(path, origin) else { return };
        let (fields, body) = front_matter::parse_front_matter(&source).unwrap_or((Default::default(), source.as_str()));
        let fields = FrontMatter(fields);
        let patterns = ["paths", "globs", "applyTo"].map(|key| fields.get_list(key)).concat();
        let always_applies = fields.get_bool("alwaysApply").unwrap_or_default();
        if always_applies == Some(true) || patterns == ["**"] || (patterns.is_empty() && always_applies.is_none()) {
            self.add_text(path, body, origin, 0);
        } else if !patterns.is_empty() {
            self.append_file(
                path,
                &format!("Read this file before you work on files that match {}.", patterns.join(", ")),
            );
        } else {
            let topic = fields.get_text("description").unwrap_or("the user names it".into());
            self.append_file(path, &format!("Read this file if it is relevant: {topic}"));
        }
    }

    fn add_file(&mut self, path: &Path, origin: FileOrigin, depth: usize) {
        if let Some(text) = self.read_unvisited_file(path, origin) {
            self.add_text(path, &text, origin, depth);
        }
    }

    fn read_unvisited_file(&mut self, path: &Path, origin: FileOrigin) -> Option<String> {
        if !self.visited_paths.insert(file::resolve_path(path)) {
            return None;
        }
        if self.total_bytes > MAX_TOTAL_BYTES {
            self.report_skipped_file(path, "the instructions are over the limit of 1 MiB already");
            return None;
        }
        self.sources.read_file(path, origin).inspect_err(|reason| self.report_skipped_file(path, reason)).ok()
    }

    fn add_text(&mut self, path: &Path, text: &str, origin: FileOrigin, depth: usize) {
        let text = text.trim();
        if !text.is_empty() && self.loaded_texts.insert(text.into()) {
            self.append_file(path, text);
        }
        for import_path in find_imports(text) {
            let imported = self.resolve_import(import_path, path);
            if imported.is_file() && depth == MAX_IMPORT_DEPTH {
                self.report_skipped_file(
                    &imported,
                    &format!("imports are nested deeper than {MAX_IMPORT_DEPTH} levels"),
                );
            } else if imported.is_file() {
                self.add_file(&imported, origin, depth + 1);
            } else if import_path.ends_with(".md") {
                let import_path = text::truncate_line(import_path, 200);
                let importer = self.sources.workspace.format_display_path(path);
                self.instructions.warnings.push(format!("skipped @{import_path} in {importer}: there is no such file"));
            }
        }
    }

    /// Resolves `import_path` relative to the directory of `importer`, after following symlinks.
    fn resolve_import(&self, import_path: &str, importer: &Path) -> PathBuf {
        let importer = file::resolve_path(importer);
        let path = self
            .sources
            .directories
            .expand_path(&import_path.replace("\\ ", " "), importer.parent().unwrap_or(&importer));
        path.components().collect()
    }

    fn append_file(&mut self, path: &Path, text: &str) {
        self.total_bytes += text.len();
        let tagged_text = format!(
            "<instructions from=\"{}\">\n{text}\n</instructions>",
            self.sources.workspace.format_display_path(path)
        );
        self.instructions.files.push(InstructionFile { path: path.into(), tagged_text });
    }

    fn report_skipped_file(&mut self, path: &Path, reason: &str) {
        self.instructions
            .warnings
            .push(format!("skipped {}: {reason}", self.sources.workspace.format_display_path(path)));
    }
}

/// Returns the non-empty instruction files in `directory` in order of precedence, matching names case-insensitively.
fn find_main_files(directory: &Path) -> Vec<PathBuf> {
    let mut ranked_paths = Vec::new();
    for child in directory.read_dir().into_iter().flatten().flatten() {
        let name = child.file_name();
        if let Some(rank) = MAIN_FILE_NAMES.iter().position(|main_name| name.eq_ignore_ascii_case(main_name)) {
            ranked_paths.push((rank, child.path()));
        }
    }
    ranked_paths.sort();
    let is_empty = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.len() == 0);
    ranked_paths.into_iter().map(|(_, path)| path).filter(|path| !is_empty(path)).collect()
}

/// Returns the `@path` imports in `markdown`, outside code. Spaces in a path are escaped with a backslash.
fn find_imports(markdown: &str) -> Vec<&str> {
    let starts_word =
        |offset: &usize| markdown[..*offset].chars().next_back().is_none_or(|c| c.is_whitespace() || "(*".contains(c));
    let starts: Vec<_> = markdown.match_indices('@').map(|(offset, _)| offset).filter(starts_word).collect();
    if starts.is_empty() {
        return Vec::new();
    }
    let code = find_code_ranges(markdown);
    let mut imports = Vec::new();
    for offset in starts {
        let next_code = code.get(code.partition_point(|range| range.end <= offset));
        if next_code.is_some_and(|range| range.contains(&offset)) {
            continue;
        }
        let rest = &markdown[offset + 1..markdown.floor_char_boundary(offset + 1024)];
        let ends_word = |(end, c): &(usize, char)| c.is_whitespace() && !rest[..*end].ends_with('\\');
        let word = &rest[..rest.char_indices().find(ends_word).map_or(rest.len(), |(end, _)| end)];
        let word = word.split('#').next().unwrap_or(word).trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '*']);
        if !word.is_empty() {
            imports.push(word);
        }
    }
    imports
}

/// Returns the byte ranges of the code spans and code blocks in `markdown`, in order.
fn find_code_ranges(markdown: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            ranges.push(range);
        }
    }
    ranges
}
