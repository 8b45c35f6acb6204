//! Hunk placement in `apply_patch`, and mismatch errors in `apply_patch` and `edit`.

use serde_json::json;
use snapbox::cmd::OutputAssert;

use super::{build_patch_arguments, run_tool};
use crate::support::*;

fn apply_hunks(env: &TestEnvironment, original: &str, hunks: &str) -> OutputAssert {
    env.write_file("f", original);
    run_tool(env, "apply_patch", build_patch_arguments(&format!("*** Update File: f\n{hunks}")))
}

#[test]
fn anchor_matches_function_modified_by_earlier_hunk() {
    let env = TestEnvironment::new();
    let original = "def parse(a):\n    x = 1\n    return x\n\ndef parse_all(a):\n    x = 1\n    return x\n";
    let hunks = "@@\n-def parse(a):\n+def parse(a, b):\n@@ def parse\n-    return x\n+    return b";
    apply_hunks(&env, original, hunks).success().stdout_eq("Edited f (+2 -2).\n");
    assert_eq!(env.read_file("f"), original.replacen("(a)", "(a, b)", 1).replacen("return x", "return b", 1));
    apply_hunks(&env, original, "@@ def pars\n-    x = 1\n+    x = 2").code(1).assert_stderr_contains("no such line");
}

#[test]
fn fuzzy_match_preserves_indentation_and_is_reported() {
    let env = TestEnvironment::new();
    let cases = [
        ("if a:\n    x = 1\n", "-x = 1\n+x = 2", "if a:\n    x = 2\n"),
        ("if a:\n    x = 1\n", "-x = 1\n+if b:\n+    x = 2", "if a:\n    if b:\n        x = 2\n"),
        ("x = 1\n", "-    x = 1\n+    if b:\n+        x = 2", "if b:\n    x = 2\n"),
        ("\tif a {\n\t\tx\n", "     if a {\n-        x\n+        y {\n+            z", "\tif a {\n\t\ty {\n\t\t\tz\n"),
        ("  a\n  b\n", " a\n+new\n b", "  a\n  new\n  b\n"),
        // The context lines lack their leading space; the added line is well-formed.
        ("    a\n    b\n", "    a\n+    new\n    b", "    a\n    new\n    b\n"),
    ];
    for (original, hunks, expected) in cases {
        assert_contains(&apply_hunks(&env, original, hunks).success().get_stdout(), "only without its indentation");
        assert_eq!(env.read_file("f"), expected, "{hunks}");
    }
}

#[test]
fn fuzzy_match_accepts_unicode_confusables() {
    let env = TestEnvironment::new();
    assert_contains(&apply_hunks(&env, "a \u{2014} b\nc\n", " a - b\n-c\n+d").success().get_stdout(), "look-alike");
    assert_eq!(env.read_file("f"), "a \u{2014} b\nd\n");
}

#[test]
fn ambiguous_hunk_is_rejected() {
    let env = TestEnvironment::new();
    let methods = "class A:\n    def run():\n        go()\nclass B:\n    def run():\n        go()\n";
    let cases = [
        ("  x\n    x\n", "-x\n+y", "nearly fits at both line 1 and line 2"),
        ("    x = 1\n", "-x = 1\n+    x = 2", "is indented unlike the file"),
        (methods, "@@ def run():\n-        go()\n+        stop()", "both line 3 and line 6"),
        ("a\nb\n", "-a\n+1\n@@\n-a\n+2", "Hunks 1 and 2 of f both change line 1"),
    ];
    for (original, hunks, expected_message) in cases {
        apply_hunks(&env, original, hunks).code(1).assert_stderr_contains(expected_message);
        assert_eq!(env.read_file("f"), original);
    }
}

#[test]
fn nested_anchors_disambiguate_hunk() {
    let env = TestEnvironment::new();
    let methods = "class A:\n    def run():\n        go()\nclass B:\n    def run():\n        go()\n";
    apply_hunks(&env, methods, "@@ class B:\n@@ def run():\n-        go()\n+        stop()").success();
    assert!(env.read_file("f").ends_with("go()\nclass B:\n    def run():\n        stop()\n"));
}

#[test]
fn out_of_order_hunks_apply_at_unique_matches() {
    let env = TestEnvironment::new();
    apply_hunks(&env, "a\nb\nc\n", " b\n-c\n+3\n@@\n-a\n+1\n b").success().stdout_eq("Edited f (+2 -2).\n");
    assert_eq!(env.read_file("f"), "1\nb\n3\n");
}

#[test]
fn uncertain_hunk_position_is_reported() {
    let env = TestEnvironment::new();
    assert_contains(
        &apply_hunks(&env, "x\nx\n", "-x\n+y").success().get_stdout(),
        "went to line 1, the first place where it fits",
    );
    let functions = "def a():\n  one\ndef b():\n  two\n";
    assert_contains(
        &apply_hunks(&env, functions, "@@ def a():\n-  two\n+  2").success().get_stdout(),
        "but not inside it",
    );
}

#[test]
fn fuzzy_match_inside_anchor_takes_precedence_over_exact_match_outside() {
    let env = TestEnvironment::new();
    apply_hunks(&env, "def a():\n  x \ndef b():\n  x\n", "@@ def a():\n-  x\n+  y").success();
    assert_eq!(env.read_file("f"), "def a():\n  y\ndef b():\n  x\n");
}

#[test]
fn patch_error_lists_every_failed_hunk() {
    let env = TestEnvironment::new();
    env.write_file("g", "seven\n");
    let hunks = "-won\n+1\n@@\n-two\n+2\n@@\n-3\tthree\n+3\n*** Update File: g\n-eight\n+8\n*** Delete File: h";
    let run = apply_hunks(&env, "one\ntwo\nthree\n", hunks).code(1);
    let run = run
        .assert_stderr_contains("Hunk 1 of f does not fit")
        .assert_stderr_contains("Hunk 3 of f does not fit. It has the line numbers");
    assert_not_contains(
        &run.assert_stderr_contains("Hunk 1 of g")
            .assert_stderr_contains("h does not exist")
            .assert_stderr_contains("Nothing was changed")
            .get_stderr(),
        "Hunk 2",
    );
    assert_eq!(env.read_file("f"), "one\ntwo\nthree\n");
}

#[test]
fn edit_mismatch_error_reports_cause() {
    let env = TestEnvironment::new();
    env.write_file("f", "fn a() {\n\tlet b = 1;  \n\tsay(\u{201c}hi\u{201d},\u{a0}b);\n}\n");
    let cases = [
        ("1\tfn a() {\n2\t\tlet b", "the line numbers that read shows"),
        ("fn a() {\n    let b", "indentation, for which the file has tabs"),
        ("let b = 1;\n\tsay", "spaces at the ends of lines"),
        ("fn a(){", "spaces, line breaks or blank lines"),
        ("say(\"hi\", b)", "from line 3: the file has `\u{201c}` (U+201C), the file has `\u{201d}` (U+201D)"),
    ];
    for (old_string, expected_message) in cases {
        run_tool(&env, "edit", json!({"path": "f", "old_string": old_string, "new_string": "x"}))
            .code(1)
            .assert_stderr_contains(expected_message);
    }
}

#[test]
fn patch_generated_from_random_diff_produces_new_text() {
    let (env, mut rng) = (TestEnvironment::new(), create_seeded_rng());
    for _ in 0..read_env_override("HAME_TEST_CASES", 2000).div_ceil(50) {
        let (mut original, mut expected, mut hunks) = (String::new(), String::new(), String::new());
        for index in 0..rng.usize(1..12) {
            let line = format!("{}line {index}\n", " ".repeat(rng.usize(0..3) * 2));
            let prefix = if index == 0 { ' ' } else { rng.choice([' ', ' ', '-', '+']).unwrap() };
            original += if prefix == '+' { "" } else { &line };
            expected += if prefix == '-' { "" } else { &line };
            hunks += &format!("{}{prefix}{line}", if prefix == ' ' && rng.bool() { "@@\n" } else { "" });
        }
        if rng.bool() {
            original.pop();
            expected.pop();
        }
        apply_hunks(&env, &original, hunks.trim_end_matches('\n')).success();
        assert_eq!(env.read_file("f"), expected, "{original:?}\n{hunks}");
    }
}
