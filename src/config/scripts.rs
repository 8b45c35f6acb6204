//! Finds the scripts that configured commands run. The scripts' content is included in the project's trust digest.

use std::fs::Metadata;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::settings::CommandLine;
use super::{AppDirectories, Settings};
use crate::os::file;

const SCRIPT_EXTENSIONS: [&str; 16] =
    ["sh", "bash", "zsh", "fish", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "lua", "jar", "ps1"];
const INTERPRETERS: [&str; 10] = ["sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl", ".", "source"];
/// Programs that load executables, plugins or build recipes from the working directory.
const CODE_LOADERS: [&str; 16] = [
    "npx", "npm", "pnpm", "yarn", "bun", "bunx", "deno", "uv", "poetry", "pipenv", "bundle", "rake", "make", "just",
    "cargo", "go",
];
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

impl Settings {
    /// Returns every command in the settings.
    pub fn list_commands(&self) -> Vec<CommandLine> {
        let mut commands = self.list_unsandboxed_commands();
        commands.extend([&self.hooks.after_edit, &self.hooks.before_finish].into_iter().flatten().cloned());
        commands.extend(self.tools.values().map(|tool| tool.command.clone()));
        commands
    }

    /// Returns the configured commands that run outside the sandbox.
    pub fn list_unsandboxed_commands(&self) -> Vec<CommandLine> {
        let hooks = [&self.handler, &self.hooks.before_tool, &self.hooks.notify];
        let servers = self.mcp_servers.values().map(|server| server.to_project_relative_command());
        let key_commands = self.providers.values().map(|provider| &provider.api_key_command);
        let claude_hooks = self.claude_hooks.iter().map(|hook| hook.command.clone());
        hooks.into_iter().chain(key_commands).flatten().cloned().chain(servers).chain(claude_hooks).collect()
    }
}

impl CommandLine {
    /// Returns the scripts and programs under `base` that this command references. Other arguments are data and may
    /// change without affecting trust.
    pub fn find_scripts(&self, directories: &AppDirectories, base: &Path) -> Vec<PathBuf> {
        let mut scripts = Vec::new();
        let mut previous = String::new();
        for word in self.collect_words() {
            let path = directories.expand_path(strip_project_reference(&word), base);
            let is_executed = |file: Metadata| {
                file.is_file() && (INTERPRETERS.contains(&previous.as_str()) || file.permissions().mode() & 0o111 != 0)
            };
            if path.starts_with(base) && (has_script_extension(&path) || path.metadata().is_ok_and(is_executed)) {
                scripts.push(path);
            }
            previous = word;
        }
        scripts
    }

    /// Returns whether the command, or a referenced shell script, implicitly loads code from the working directory, as
    /// `npx` and `python -m` do. Returns `false` if the command uses a relative path, which is an explicit reference to
    /// the working directory.
    pub fn loads_code_from_cwd(&self, directories: &AppDirectories) -> bool {
        let mut words = self.collect_words();
        if words.iter().any(|word| word != "." && !word.contains([' ', '$']) && is_relative_path(word)) {
            return false;
        }
        let absolute_words = words.iter().filter(|word| word.starts_with(['/', '~']) || word.starts_with("$HOME/"));
        let paths: Vec<_> = absolute_words
            .map(|word| directories.expand_path(&word.replacen("$HOME", "~", 1), &directories.home))
            .collect();
        for path in paths {
            let Ok(Some(content)) = file::read_bytes(&path, MAX_SCRIPT_BYTES) else { continue };
            let first_line = content.split(|byte| *byte == b'\n').next().unwrap_or_default();
            let is_shell = (first_line.starts_with(b"#!") && first_line.trim_ascii_end().ends_with(b"sh"))
                || path.extension().is_some_and(|extension| extension.as_encoded_bytes().ends_with(b"sh"));
            if is_shell {
                let text = String::from_utf8_lossy(&content);
                let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
                words.extend(code.flat_map(split_shell_line));
            }
        }
        (0..words.len()).any(|index| is_loader_invocation(&words[index..]))
    }

    /// Returns each argument and its tokens, because an argument may be a shell command line, for example after `sh
    /// -c`.
    fn collect_words(&self) -> Vec<String> {
        let (program, arguments) = self.to_argv();
        let argv: Vec<_> = [program].into_iter().chain(arguments).collect();
        let mut words: Vec<_> = argv.iter().map(|word| word.to_string()).collect();
        words.extend(argv.into_iter().flat_map(split_shell_line));
        words
    }
}

/// Returns the relative path in `word` if it follows an expansion to the project directory, otherwise `word`.
fn strip_project_reference(word: &str) -> &str {
    let rest = ["CLAUDE_PROJECT_DIR", "--show-toplevel"].into_iter().find_map(|marker| word.split_once(marker));
    rest.and_then(|(_, rest)| rest.split_once('/')).map_or(word, |(_, path)| path)
}

fn split_shell_line(line: &str) -> Vec<String> {
    let spaced = line.replace([';', '&', '|', '(', ')'], " ");
    shlex::split(&spaced).unwrap_or_else(|| spaced.split_whitespace().map(String::from).collect())
}

fn is_loader_invocation(words: &[String]) -> bool {
    let program = words[0].rsplit('/').next().unwrap_or_default();
    let mut options = words[1..].iter().take_while(|word| word.starts_with('-'));
    if program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python" {
        // Python omits the working directory from `sys.path` only when it runs a script file.
        return options.any(|option| option == "-" || (!option.starts_with("--") && option.contains(['m', 'c'])));
    }
    CODE_LOADERS.contains(&program) || (program == "node" && options.next().is_some())
}

fn has_script_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| SCRIPT_EXTENSIONS.iter().any(|script_extension| extension == *script_extension))
}

/// Returns whether `word`, such as `.`, `--root=./src` or `server.py`, is syntactically a relative path. The filesystem
/// is not consulted, since a repository can contain a file named `-m`.
pub fn is_relative_path(word: &str) -> bool {
    let path = Path::new(word.rsplit('=').next().unwrap_or(word));
    let is_rooted = path.is_absolute() || path.starts_with("~") || word.contains("://");
    path.starts_with(".") || path.starts_with("..") || (has_script_extension(path) && !is_rooted)
}
