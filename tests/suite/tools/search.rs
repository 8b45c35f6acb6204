//! How `ls`, `glob` and `grep` handle ignored, binary and oversized files.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::get_tool_output;
use crate::support::*;

fn create_project_with_ignored_directories() -> TestEnvironment {
    let env = TestEnvironment::new();
    for path in [".venv/lib/pkg/a.py", "node_modules/pkg/dist/b.js", "build/c.o", "src/main.py", "debug.log"] {
        env.write_file(path, "needle\n");
    }
    env.write_file(".venv/.gitignore", "*\n");
    env.write_file(".gitignore", "node_modules\ndist\nbuild/*\n*.log\n");
    env
}

#[test]
fn ls_marks_ignored_entries() {
    let expected = ".gitignore\n.venv/ (ignored)\nbuild/ (ignored)\ndebug.log (ignored)\nnode_modules/ (ignored)\nsrc/";
    assert_eq!(get_tool_output(&create_project_with_ignored_directories(), "ls", json!({})), expected);
}

#[test]
fn explicitly_named_ignored_directory_is_searched() {
    let env = create_project_with_ignored_directories();
    let cases = [
        (json!({"pattern": ".venv"}), ".venv/"),
        (json!({"pattern": "**/node_modules"}), "node_modules/"),
        (json!({"pattern": ".venv/**/*.py"}), ".venv/lib/pkg/a.py"),
        (json!({"pattern": "**/node_modules/**/*.js"}), "node_modules/pkg/dist/b.js"),
        (json!({"pattern": "*.py", "path": ".venv"}), ".venv/lib/pkg/a.py"),
        (json!({"pattern": "*", "path": ".venv/lib"}), ".venv/lib/pkg/a.py"),
        (json!({"pattern": "*", "path": "node_modules/pkg"}), "node_modules/pkg/dist/b.js"),
        (json!({"pattern": "build/*"}), "build/c.o"),
        (json!({"pattern": "debug.log"}), "debug.log"),
        (json!({"pattern": "*.py"}), "src/main.py"),
    ];
    for (arguments, expected) in cases {
        assert_eq!(get_tool_output(&env, "glob", arguments.clone()), expected, "{arguments}");
    }
    let arguments = json!({"pattern": "needle", "path": ".venv", "files_only": true});
    assert_eq!(get_tool_output(&env, "grep", arguments), ".venv/lib/pkg/a.py");
}

#[test]
fn glob_reports_skipped_ignored_directories() {
    let env = create_project_with_ignored_directories();
    assert_eq!(
        get_tool_output(&env, "glob", json!({"pattern": "*.js"})),
        "No files match.\n[Not searched unless named: 3 ignored directories (.venv, build, node_modules).]"
    );
}

#[test]
fn ignore_rules_follow_git_precedence_and_repository_boundaries() {
    let env = TestEnvironment::new();
    for path in ["a.log", "keep.log", "sub/b.log", "mine.tmp", "x.bak", "inner/.git/HEAD", "inner/c.log", "d.gen"] {
        env.write_file(path, "");
    }
    env.write_file(".gitignore", "\u{feff}*.log\r\n!keep.log\r\n*.gen\r\n");
    env.write_file("sub/.gitignore", "!b.log\n");
    env.write_file(".ignore", "!d.gen\n");
    env.write_file(".git/info/exclude", "*.tmp\n");
    env.write_file("../home/.config/git/ignore", "*.bak\n");
    assert_eq!(get_tool_output(&env, "glob", json!({"pattern": "?*.???"})), "d.gen\ninner/c.log\nkeep.log\nsub/b.log");
}

#[test]
fn grep_reports_skipped_and_truncated_files() {
    let env = TestEnvironment::new();
    env.write_file("program", b"\0needle");
    env.write_file("server.log", format!("{}\0needle\n", "line\n".repeat(30_000)));
    env.write_file("one-line", "x".repeat(70 << 20));
    let output = get_tool_output(&env, "grep", json!({"pattern": "needle"}));
    for notice in ["1 binary file (program)", "up to binary data: 1 file (server.log)", "64 MiB: 1 file (one-line)"] {
        assert_contains(&output, notice);
    }
    assert_eq!(
        get_tool_output(&env, "grep", json!({"pattern": "needle", "path": "server.log"})),
        "server.log:30001:\0needle"
    );
}

#[test]
fn grep_truncates_long_line_around_match() {
    let env = TestEnvironment::new();
    env.write_file("min.js", format!("{}needle{}", "a".repeat(5000), "b".repeat(5000)));
    let expected = format!("min.js:1:…{}needle{}…", "a".repeat(100), "b".repeat(294));
    assert_eq!(get_tool_output(&env, "grep", json!({"pattern": "needle"})), expected);
}

#[test]
fn non_regular_ignore_files_are_skipped() {
    let env = TestEnvironment::new();
    env.write_file("deep/a", "needle\n");
    env.write_file(".git/info/other", "");
    for fifo in [".gitignore", "deep/.ignore", ".git/info/exclude"] {
        assert!(env.build_command("mkfifo").arg(fifo).status().unwrap().success());
    }
    symlink("/dev/zero", env.project.join("deep/.gitignore")).unwrap();
    let output = get_tool_output(&env, "grep", json!({"pattern": "needle"}));
    assert!(output.starts_with("deep/a:1:needle\n") && output.contains("4 ignore files"), "{output}");
    assert_contains(&get_tool_output(&env, "ls", json!({"path": "deep"})), "\na");
    assert_contains(&get_tool_output(&env, "glob", json!({"pattern": "a"})), "deep/a");
}
