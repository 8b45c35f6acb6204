//! Identifies the changes that can alter a check's result without fixing the code: those to tests, to the check's
//! scripts and to its configuration.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::checkpoint::FileDiff;
use crate::config::Workspace;
use crate::config::settings::CommandLine;
use crate::context::Diff;
use crate::os::file;
use crate::tool::ToolEnv;

#[rustfmt::skip]
const TEST_DIRECTORIES: [&str; 11] =
    ["test", "tests", "__tests__", "spec", "specs", "e2e", "testdata", "fixtures", "snapshots", "__snapshots__", "__mocks__"];

/// Glob patterns for the file names of tests.
#[rustfmt::skip]
const TEST_FILE_PATTERNS: [&str; 6] = [
    "test{,s}.*", "test[_-]*", "*[._-]{test,tests,spec,unittest,cy}.*", "*{Test,Tests,Spec,IT}.*", "*.{snap,golden,bats,feature}",
    "conftest.py",
];

/// Glob patterns for the file names of the configuration of test runners, linters and build tools.
#[rustfmt::skip]
const CONFIG_FILE_PATTERNS: [&str; 9] = [
    "{Makefile,makefile,GNUmakefile,justfile,Justfile,Taskfile.yml,Rakefile,CMakeLists.txt,meson.build,BUILD.bazel}",
    "{package.json,deno.json,deno.jsonc,bunfig.toml,biome.json,tsconfig*.json}",
    "{jest,vitest,vite,playwright,cypress,eslint,ava}.{config,setup,workspace}.*",
    ".{mocharc,eslintrc,eslintignore,nycrc,c8rc}*",
    "{pyproject.toml,pytest.ini,pytest.toml,tox.ini,setup.cfg,noxfile.py,mypy.ini,ruff.toml,pyrightconfig.json}",
    ".{coveragerc,flake8,pylintrc,ruff.toml,rspec,rubocop.yml,golangci.*}",
    "{Cargo.toml,clippy.toml,nextest.toml}",
    "{pom.xml,build.gradle,build.gradle.kts,build.sbt,mix.exs}",
    "{phpunit.xml*,composer.json}",
];

/// Substrings of a line that declares a test in a source file: a Rust test, a Python doctest or a Vitest block.
const INLINE_TEST_MARKERS: [&str; 6] = ["#[test]", "::test]", "cfg(test)", "#[ignore", ">>> ", "import.meta.vitest"];

/// The scripts that a check runs, resolved before the model can change or delete them.
pub(super) struct CheckInputs {
    workspace: Workspace,
    scripts: BTreeSet<PathBuf>,
}

impl CheckInputs {
    pub fn from_command(command: &str, tool_env: &ToolEnv) -> CheckInputs {
        let cwd = &tool_env.workspace.cwd;
        let find_scripts = |line: &str| CommandLine::Shell(line.into()).find_scripts(&tool_env.directories, cwd);
        let mut scripts = find_scripts(command);
        scripts.extend(read_package_scripts(command, cwd).iter().flat_map(|line| find_scripts(line)));
        let recipes = command.split_whitespace().filter_map(|word| match word {
            "make" => Some(cwd.join("Makefile")),
            "just" => Some(cwd.join("justfile")),
            _ => None,
        });
        // Recipes also name source files, so only the shell scripts that they run are included.
        let is_shell_script = |path: &PathBuf| path.extension().is_none_or(|extension| extension == "sh");
        let recipes: Vec<_> = recipes.chain(scripts.iter().filter(|path| is_shell_script(path)).cloned()).collect();
        for text in recipes.iter().filter_map(|path| file::read_text(path).ok().flatten()) {
            let lines = text.lines().map(|line| line.trim_start().trim_start_matches('@'));
            scripts.extend(lines.flat_map(find_scripts).filter(is_shell_script));
        }
        let scripts = scripts.iter().map(|path| file::resolve_path(path)).collect();
        CheckInputs { workspace: tool_env.workspace.clone(), scripts }
    }

    /// Returns whether `entry`, the change to `path`, affects a test, or a script or configuration of the check.
    pub fn is_changed_by(&self, path: &Path, entry: Option<&FileDiff>) -> bool {
        let Workspace { root, cwd, .. } = &self.workspace;
        let is_input = |path: &Path| {
            self.scripts.contains(path) || is_test_or_config_path(path.strip_prefix(root).unwrap_or(path))
        };
        let mut old_paths =
            entry.iter().flat_map(|entry| &entry.remarks).filter_map(|remark| remark.strip_prefix("renamed from "));
        is_input(path)
            || old_paths.any(|old_path| is_input(&cwd.join(old_path)))
            || entry.is_some_and(|entry| changes_inline_test(path, &entry.diff))
    }
}

/// Returns the command lines of the `package.json` scripts that `command` names.
fn read_package_scripts(command: &str, cwd: &Path) -> Vec<String> {
    let text = file::read_text(&cwd.join("package.json")).ok().flatten().unwrap_or_default();
    let package: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    command.split_whitespace().filter_map(|word| package["scripts"][word].as_str()).map(String::from).collect()
}

fn is_test_or_config_path(relative_path: &Path) -> bool {
    let name = relative_path.file_name().unwrap_or_default().as_encoded_bytes();
    let mut directories = relative_path.parent().into_iter().flatten();
    directories.any(|directory| TEST_DIRECTORIES.iter().any(|name| directory.eq_ignore_ascii_case(name)))
        || TEST_FILE_PATTERNS.iter().chain(&CONFIG_FILE_PATTERNS).any(|pattern| fast_glob::glob_match(pattern, name))
}

fn changes_inline_test(path: &Path, diff: &Diff) -> bool {
    let test_module_line = find_test_module_line(path).unwrap_or(usize::MAX);
    for hunk in &diff.hunks {
        let mut line_number = hunk.new_start;
        for line in &hunk.lines {
            let is_test_line =
                line_number > test_module_line || INLINE_TEST_MARKERS.iter().any(|marker| line.contains(marker));
            if is_test_line && !line.starts_with(' ') {
                return true;
            }
            line_number += usize::from(!line.starts_with('-'));
        }
    }
    false
}

/// Returns the 1-based line number of a Rust file's `#[cfg(test)] mod … {`, which by convention ends the file.
fn find_test_module_line(path: &Path) -> Option<usize> {
    path.extension().filter(|extension| *extension == "rs")?;
    let text = file::read_text(path).ok()??;
    let is_module_start = |(attribute, item): (&str, &str)| {
        attribute.trim() == "#[cfg(test)]" && item.contains("mod ") && item.trim_end().ends_with('{')
    };
    text.lines().zip(text.lines().skip(1)).position(is_module_start).map(|index| index + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_and_config_paths_are_recognized() {
        let paths = "tests/retry.rs src/a.test.ts pkg/a_test.go test_a.py src/FooTest.java a/__tests__/b.js \
                     src/tests.rs test.js conftest.py package.json jest.config.mjs .mocharc.yml Makefile";
        for path in paths.split_whitespace() {
            assert!(is_test_or_config_path(path.as_ref()), "{path}");
        }
    }

    #[test]
    fn source_paths_are_not_tests() {
        for path in ["src/latest.rs", "src/contest.py", "src/attestation.go", "src/inspect.js", "README.md"] {
            assert!(!is_test_or_config_path(path.as_ref()), "{path}");
        }
    }
}
