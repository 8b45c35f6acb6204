//! The file reading, editing and search tools.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::json;

use crate::support::*;
use crate::tools::{build_patch_arguments, run_tool};

#[track_caller]
fn assert_file_bytes_eq(env: &TestEnvironment, path: &str, expected: &[u8]) {
    assert_eq!(
        fs::read(env.project.join(path)).unwrap().escape_ascii().to_string(),
        expected.escape_ascii().to_string()
    );
}

#[test]
fn read_adds_line_numbers_and_paginates() {
    let env = TestEnvironment::new();
    env.write_file("a", "\u{feff}one\r\ntwo\r\nthree");
    run_tool(&env, "read", json!({"path": "a"})).stdout_eq("1\tone\n2\ttwo\n3\tthree\n");
    run_tool(&env, "read", json!({"path": "a", "offset": 2, "limit": 1}))
        .stdout_eq("2\ttwo\n[More follows: 3 lines in all. Continue with offset=3.]\n");
    run_tool(&env, "read", json!({"path": "a", "offset": 9})).code(1).assert_stderr_contains("only 3 lines");
}

#[test]
fn read_paginates_large_file() {
    let env = TestEnvironment::new();
    env.write_file("many", "x\n".repeat(300_000));
    assert!(
        run_tool(&env, "read", json!({"path": "many"}))
            .get_stdout()
            .ends_with("2000\tx\n[More follows: 300000 lines in all. Continue with offset=2001.]\n")
    );
    run_tool(&env, "read", json!({"path": "many", "offset": 300_000})).stdout_eq("300000\tx\n");
}

#[test]
fn read_limits_lines_by_characters() {
    let env = TestEnvironment::new();
    env.write_file("wide", format!("{}\n{}", "字".repeat(700), "字".repeat(2001)));
    let expected =
        format!("1\t{}\n2\t{}[line cut; see its other 3 bytes with bash]\n", "字".repeat(700), "字".repeat(2000));
    assert_eq!(run_tool(&env, "read", json!({"path": "wide"})).get_stdout(), expected);
}

#[test]
fn bash_truncates_output_at_character_boundaries() {
    let env = TestEnvironment::new();
    env.write_file("wide", format!("ab{}c", "字".repeat(30_000)));
    let output = run_tool(&env, "bash", json!({"command": "cat wide"})).get_stdout();
    assert_contains(&output, "bytes left out");
    assert!(!output.contains(char::REPLACEMENT_CHARACTER));
}

#[test]
fn read_truncates_long_line() {
    let env = TestEnvironment::new();
    env.write_file("wide", format!("{}\nnext", "x".repeat(500_000)));
    assert!(
        run_tool(&env, "read", json!({"path": "wide"}))
            .get_stdout()
            .ends_with("x[line cut; see its other 498000 bytes with bash]\n2\tnext\n")
    );
}

#[test]
fn read_reports_empty_file() {
    let env = TestEnvironment::new();
    env.write_file("empty", "");
    run_tool(&env, "read", json!({"path": "empty"})).stdout_eq("[The file is empty.]\n");
}

#[test]
fn file_tools_reject_non_text_files_with_reason() {
    let env = TestEnvironment::new();
    env.write_file("program", b"\x7fELF\0\0");
    env.write_file("wide.txt", b"\xff\xfea\0");
    assert!(env.build_command("mkfifo").arg("pipe").status().unwrap().success());
    let cases = [
        ("program", "a binary file"),
        ("pipe", "a FIFO"),
        ("/dev/zero", "a device"),
        (".", "a directory"),
        ("progam", "Did you mean `program`?"),
    ];
    for (path, expected_message) in cases {
        run_tool(&env, "read", json!({"path": path})).code(1).assert_stderr_contains(expected_message);
    }
    run_tool(&env, "edit", json!({"path": "wide.txt", "old_string": "a", "new_string": "bc"}))
        .code(1)
        .assert_stderr_contains("UTF-16");
    run_tool(&env, "write", json!({"path": "pipe", "content": ""})).code(1).assert_stderr_contains("a FIFO");
    run_tool(&env, "grep", json!({"pattern": "ELF"})).success().stdout_eq("No matches.\n...");
}

#[test]
fn edit_preserves_bytes_outside_match() {
    let cases: [(&[u8], &str, &str, &[u8]); 9] = [
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\ny", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "A\nB\nC", b"A\r\nB\nC\r\n"),
        (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        (b"\tone\n\ttwo", "two", "2", b"\tone\n\t2"),
        (b"a\r\nlast", "last", "last\nmore", b"a\r\nlast\r\nmore"),
        (b"caf\xe9 = 1\n\xff\xfe\n", "1", "2", b"caf\xe9 = 2\n\xff\xfe\n"),
        (b"caf\xe9 = 1\n", "caf\u{fffd} = 1", "caf\u{fffd} = 2", b"caf\xe9 = 2\n"),
        (b"a\rb\r\n", "b\r\n", "c\r\n", b"a\rc\r\n"),
    ];
    let env = TestEnvironment::new();
    for (before, old, new, after) in cases {
        env.write_file("f", before);
        run_tool(&env, "edit", json!({"path": "f", "old_string": old, "new_string": new})).success();
        assert_file_bytes_eq(&env, "f", after);
    }
}

#[test]
fn write_preserves_bom_line_endings_and_non_utf8_bytes() {
    let env = TestEnvironment::new();
    env.write_file("f", b"\xef\xbb\xbfa\r\nb\ncaf\xe9\r\n");
    run_tool(&env, "write", json!({"path": "f", "content": "new\na\nb\ncaf\u{fffd}\n"})).success();
    assert_file_bytes_eq(&env, "f", b"\xef\xbb\xbfnew\r\na\r\nb\ncaf\xe9\r\n");
    run_tool(&env, "write", json!({"path": "f", "content": "1 \u{fffd} 2 \u{fffd} 3"}))
        .code(1)
        .assert_stderr_contains("not UTF-8");
}

#[test]
fn writes_preserve_mode_symlinks_and_hard_links() {
    let env = TestEnvironment::new();
    let script = env.write_file("script", "one");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o751)).unwrap();
    symlink("script", env.project.join("soft")).unwrap();
    run_tool(&env, "edit", json!({"path": "soft", "old_string": "one", "new_string": "twotwo"})).success();
    assert!(env.project.join("soft").is_symlink());
    fs::hard_link(&script, env.project.join("hard")).unwrap();
    run_tool(&env, "write", json!({"path": "hard", "content": "3"})).success();
    let metadata = script.metadata().unwrap();
    assert_eq!((env.read_file("script").as_str(), metadata.mode() & 0o777, metadata.nlink()), ("3", 0o751, 2));
    assert_eq!(env.project.read_dir().unwrap().count(), 4, "temporary files were not removed");
}

#[test]
fn edit_reports_missing_and_ambiguous_matches() {
    let env = TestEnvironment::new();
    env.write_file("f", "fn a() {\n\tlet total = 1;\n}\nfn b() {\n\tlet total = 1;\n}\naaa\n");
    let run_edit = |old: &str, replace_all: bool| {
        run_tool(&env, "edit", json!({"path": "f", "old_string": old, "new_string": "x", "replace_all": replace_all}))
    };
    run_edit("fn b() {\n    let total = 1;", false).code(1).assert_stderr_contains("4\tfn b() {\n5\t\tlet total = 1;");
    run_edit("let totals = 2;", false).code(1).assert_stderr_contains("let total = 1;");
    run_edit("let total", false).code(1).assert_stderr_contains("2 times, at lines 2, 5");
    run_edit("aa", false).code(1).assert_stderr_contains("2 times");
    run_edit("", true).code(1).assert_stderr_contains("must not be empty");
    run_edit("let total", true).success().stdout_eq("Edited f (+2 -2).\n");
}

#[test]
fn write_overwrites_only_read_and_unchanged_files() {
    let mut env = TestEnvironment::new();
    env.write_file("f", "mine");
    let replies = [
        build_write_tool_call("f", "1"),
        build_read_tool_call("f"),
        build_bash_tool_call("echo theirs >> f"),
        build_edit_tool_call("f", "mine", "ours"),
        build_write_tool_call("f", "2"),
        build_read_tool_call("f"),
        build_write_tool_call("f", "3"),
        build_write_tool_call("f", "4"),
    ];
    let (_, results) = env.run_scripted_turn(&["--yolo"], replies);
    assert_contains(&results[0], "you have not read it");
    assert_contains(&results[4], "has changed since you read it");
    assert_eq!((results[5].as_str(), env.read_file("f").as_str()), ("1\tourstheirs", "4"));
    env.run_scripted_turn(
        &["--yolo", "-c"],
        [build_write_tool_call("f", "5"), build_write_tool_call("new/deep/g", "6")],
    )
    .0
    .success();
    assert_eq!(env.read_file("f") + &env.read_file("new/deep/g"), "56");
}

#[test]
fn failed_write_leaves_file_unchanged() {
    let env = TestEnvironment::new();
    env.write_file("alone", "old");
    fs::hard_link(env.write_file("linked", "old"), env.project.join("other")).unwrap();
    for path in ["alone", "linked"] {
        let arguments = json!({"path": path, "content": "x".repeat(50_000)}).to_string();
        let output = env
            .build_command("sh")
            .args(["-c", r#"ulimit -f 8; exec "$@""#, "-", HAME_BINARY, "tool", "write", "--yolo", &arguments])
            .output();
        assert_contains(&String::from_utf8_lossy(&output.unwrap().stderr), "Nothing was changed");
        assert_eq!(env.read_file(path), "old");
    }
    assert_eq!(env.project.read_dir().unwrap().count(), 4, "temporary files were not removed");
}

#[test]
fn patch_adds_updates_moves_and_deletes_files() {
    let env = TestEnvironment::new();
    env.write_file("a", "fn one() {\r\n  x  \r\n}\r\nfn two() {\r\n  x  \r\n}");
    env.write_file("gone", "");
    fs::set_permissions(env.write_file("old", "1\n2\n1\n"), fs::Permissions::from_mode(0o755)).unwrap();
    let body = "*** Update File: a\n@@ fn two() {\n   x\n+  y\n }\n+end\n\n*** Add File: d/new\n+hello\n+\n*** Delete File: gone\n\
                *** Update File: old\n*** Move to: moved\n@@\n-1\n+3\n*** End of File";
    run_tool(&env, "apply_patch", build_patch_arguments(body)).success();
    assert_file_bytes_eq(&env, "a", b"fn one() {\r\n  x  \r\n}\r\nfn two() {\r\n  x  \r\n  y\r\n}\r\nend");
    assert_eq!((env.read_file("d/new").as_str(), env.read_file("moved").as_str()), ("hello\n\n", "1\n2\n3\n"));
    assert!(!env.has_path("gone") && !env.has_path("old"));
    assert_eq!(env.project.join("moved").metadata().unwrap().mode() & 0o100, 0o100);
}

#[test]
fn patch_is_atomic() {
    let env = TestEnvironment::new();
    env.write_file("a", "one\n");
    env.write_file("b", "two\n");
    let first_hunk = "*** Update File: a\n-one\n+1\n";
    let cases = [
        ("*** Update File: b\n-twoo\n+2", "1\ttwo"),
        ("*** Add File: b\n+2", "you have not read it"),
        ("*** Add File: b/under-a-file\n+2", "Nothing was changed"),
        ("*** Update File: ./a\n-one\n+2", "in the patch twice"),
        ("*** Update File: b\nwhat", "Line 6 of the patch"),
        ("*** Add File: .git/hooks/pre-commit\n+2", "needed approval"),
    ];
    for (second_hunk, expected_message) in cases {
        run_tool(&env, "apply_patch", build_patch_arguments(&format!("{first_hunk}{second_hunk}")))
            .failure()
            .assert_stderr_contains(expected_message);
        assert_eq!(env.read_file("a") + &env.read_file("b"), "one\ntwo\n");
    }
}

#[test]
fn gpt_models_receive_apply_patch_instead_of_edit() {
    let (mut env, server) = (
        TestEnvironment::new(),
        MockServer::start([
            call_tool("apply_patch", build_patch_arguments("*** Add File: a\n+b")),
            build_text_reply("ok"),
        ]),
    );
    env.set_var("OPENAI_API_KEY", FAKE_API_KEY)
        .set_var("OPENAI_BASE_URL", &server.url)
        .run_hame(&["-p", "go", "--allow", "edit"])
        .success();
    assert_eq!(
        server.get_last_request().get_tool_names(),
        ["search", "agent", "task", "fetch", "ls", "grep", "glob", "bash", "apply_patch", "write", "read"]
    );
    assert_eq!(env.read_file("a"), "b\n");
}

/// Returns a project with ignored, hidden and nested files that all contain `Needle`.
fn create_search_tree() -> TestEnvironment {
    let env = TestEnvironment::new();
    for path in [
        "src/b.rs",
        "src/a.rs",
        "src/deep/c.rs",
        ".github/ci.yml",
        "target/out.rs",
        "src/x.log",
        ".git/config.rs",
        "top.rs",
    ] {
        env.write_file(path, "before\nNeedle\r\nafter\n");
    }
    env.write_file(".gitignore", "/target\n*.log\n");
    env
}

#[test]
fn glob_respects_gitignore() {
    let env = create_search_tree();
    run_tool(&env, "glob", json!({"pattern": "*.rs"})).stdout_eq("src/a.rs\nsrc/b.rs\nsrc/deep/c.rs\ntop.rs\n");
    run_tool(&env, "glob", json!({"pattern": "src/*.{rs,log}"})).stdout_eq("src/a.rs\nsrc/b.rs\n");
    run_tool(&env, "glob", json!({"pattern": "**/deep/*"})).stdout_eq("src/deep/c.rs\n");
    run_tool(&env, "glob", json!({"pattern": format!("{}/src/d*/*", env.project.display())}))
        .stdout_eq("src/deep/c.rs\n");
    run_tool(&env, "glob", json!({"pattern": "*", "path": "target"})).stdout_eq("target/out.rs\n");
}

#[test]
fn ls_marks_ignored_entries() {
    let env = create_search_tree();
    run_tool(&env, "ls", json!({})).stdout_eq(".github/\n.gitignore\nsrc/\ntarget/ (ignored)\ntop.rs\n");
}

#[test]
fn grep_supports_glob_case_and_context_options() {
    let env = create_search_tree();
    run_tool(&env, "grep", json!({"pattern": "^needle$", "ignore_case": true, "glob": "!*.rs"}))
        .stdout_eq(".github/ci.yml:2:Needle\n");
    run_tool(&env, "grep", json!({"pattern": "Ne+dle", "path": "top.rs", "context": 1}))
        .stdout_eq("top.rs-1-before\ntop.rs:2:Needle\ntop.rs-3-after\n");
    for glob in ["src/a.*".to_owned(), format!("{}/src/a.*", env.project.display())] {
        run_tool(&env, "grep", json!({"pattern": "N", "path": "src", "glob": glob})).stdout_eq("src/a.rs:2:Needle\n");
    }
}

#[test]
fn grep_rejects_invalid_pattern_and_missing_path() {
    let env = TestEnvironment::new();
    run_tool(&env, "grep", json!({"pattern": "("})).code(1).assert_stderr_contains("unclosed group");
    run_tool(&env, "grep", json!({"pattern": "x", "path": "nowhere"}))
        .code(1)
        .assert_stderr_contains("cannot search nowhere");
}

#[test]
fn long_search_results_are_sorted_and_truncated_with_notice() {
    let env = TestEnvironment::new();
    (0..3000).for_each(|index| drop(env.write_file(&format!("d/file-{index:04}.txt"), "match\n")));
    let calls =
        [("glob", json!({"pattern": "*"})), ("grep", json!({"pattern": "match"})), ("ls", json!({"path": "d"}))];
    for (name, arguments) in calls {
        let output = run_tool(&env, name, arguments).get_stdout();
        let (listing, truncation_notice) = output.trim_end().rsplit_once('\n').unwrap();
        assert!(listing.lines().enumerate().all(|(index, line)| line.contains(&format!("file-{index:04}"))), "{name}");
        assert!(listing.len() <= 20_000 && listing.len() > 19_000);
        assert_contains(truncation_notice, if name == "grep" { "more matches" } else { "of 3000" });
    }
}

#[test]
fn write_requires_reading_every_page() {
    let mut env = TestEnvironment::new();
    env.write_file("f", "line\n".repeat(5000));
    let read_page = |offset: u32| call_tool("read", json!({"path": "f", "offset": offset}));
    let (_, results) = env.run_scripted_turn(
        &["--edits"],
        [
            read_page(1),
            read_page(4001),
            build_write_tool_call("f", "short"),
            read_page(2001),
            read_page(4001),
            build_write_tool_call("f", "short"),
        ],
    );
    assert_contains(&results[2], "lines that you have not seen, from 2001");
    assert_eq!(results[5], "Edited f (+1 -5000).");
}

#[test]
fn hunk_matches_by_anchor_indentation_and_blank_context() {
    let cases = [
        (
            "class A:\n    def f():\n        a\ndef f():\n    a\n",
            "@@     def f():\n-        a\n+        b",
            "class A:\n    def f():\n        b\ndef f():\n    a\n",
        ),
        ("x\ny\nx\n\nz\n", "-x\n+X\n ", "x\ny\nX\n\nz\n"),
        ("a\n\nb\n", "+new\n ", "a\nnew\n\nb\n"),
    ];
    let env = TestEnvironment::new();
    for (before, hunk, after) in cases {
        env.write_file("f", before);
        run_tool(&env, "apply_patch", build_patch_arguments(&format!("*** Update File: f\n{hunk}"))).success();
        assert_eq!(env.read_file("f"), after);
    }
}

#[test]
fn gitignore_applies_outside_repository_unless_it_excludes_everything() {
    let env = TestEnvironment::new();
    ["../home/tree/a.c", "../home/tree/a.o"].iter().for_each(|path| drop(env.write_file(path, "")));
    for (rules, expected) in [("*.o\n", "a.c\n"), ("/*\n!/debian/\n", "a.c\na.o\n")] {
        env.write_file("../home/tree/.gitignore", rules);
        env.run_hame(&["tool", "glob", "pattern=a.*", "--cwd", "../home/tree"]).success().stdout_eq(expected);
    }
}

#[test]
fn repeated_anchor_resolves_uniquely_or_fails() {
    let env = TestEnvironment::new();
    let apply_patch = |second_hunk: &str| {
        env.write_file("p", "def run():\n  x = 1\n  y = 1\n  return 0\ndef run():\n  z = 1\n  return 0\n");
        let hunks = format!("@@ def run():\n-  x = 1\n+  x = 2\n@@ def run():\n-  {second_hunk}\n+  changed\n");
        let patch = json!({"patch": format!("*** Begin Patch\n*** Update File: p\n{hunks}*** End Patch")});
        env.run_hame(&["tool", "apply_patch", "--edits", &patch.to_string()])
    };
    apply_patch("y = 1").success();
    assert_eq!(env.read_file("p"), "def run():\n  x = 2\n  changed\n  return 0\ndef run():\n  z = 1\n  return 0\n");
    apply_patch("z = 1").success();
    assert_eq!(env.read_file("p"), "def run():\n  x = 2\n  y = 1\n  return 0\ndef run():\n  changed\n  return 0\n");
    apply_patch("return 0").code(1).assert_stderr_contains("both line 4 and line 7");
}

#[test]
fn glob_matches_literal_brackets_in_path() {
    let env = TestEnvironment::new();
    env.write_file("app/[id]/page.tsx", "");
    env.write_file("a1", "");
    env.run_hame(&["tool", "glob", "pattern=app/[id]/page.tsx"]).success().stdout_eq("app/[id]/page.tsx\n");
    env.run_hame(&["tool", "glob", "pattern=a[0-9]"]).success().stdout_eq("a1\n");
}

#[test]
#[cfg(target_os = "linux")]
fn grep_reports_unreadable_files() {
    // Reading `/proc/self/mem` at offset 0 fails, even for root.
    let stdout =
        TestEnvironment::new().run_hame(&["tool", "grep", "pattern=x", "path=/proc/self/mem"]).success().get_stdout();
    assert_contains(&stdout, "[Not searched: 1 unreadable file (/proc/");
}
