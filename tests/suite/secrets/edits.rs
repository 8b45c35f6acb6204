//! Edits of a file that has redacted values. In a template, `§` is a placeholder, and `①` and `②` are the
//! two real values.

use super::*;

const SOURCE: &str = "const api = connect({ token: '①' });\r\nconst mail = connect({ token: '②' });\r\n";

fn insert_values(template: &str) -> String {
    template.replace('①', &generate_token(1, 32)).replace('②', &generate_token(2, 32))
}

fn insert_placeholders(template: &str) -> String {
    template.replace('§', PLACEHOLDER)
}

fn build_edit(old: &str, new: &str) -> ScriptedReply {
    build_edit_tool_call("a.js", &insert_placeholders(old), &insert_placeholders(new))
}

/// Applies `call` to `SOURCE`, asserts that the file then matches `expected`, and returns the result of `call`.
#[track_caller]
fn assert_edit(call: ScriptedReply, expected: &str) -> String {
    let mut env = TestEnvironment::new();
    env.write_file("a.js", insert_values(SOURCE));
    let (_, mut results) =
        env.run_scripted_turn(&["--edits"], [build_read_tool_call("a.js"), call, build_read_tool_call("a.js")]);
    assert_eq!(env.read_file("a.js"), insert_values(expected), "{results:?}");
    assert_redacted(&results.concat(), &["①", "②"].map(insert_values));
    results.remove(1)
}

#[test]
fn edit_keeps_the_value_and_it_stays_redacted_without_its_name() {
    let call = build_edit("mail = connect({ token: '§' })", "mail = open('§', 30)");
    assert_edit(call, "const api = connect({ token: '①' });\r\nconst mail = open('②', 30);\r\n");
}

#[test]
fn write_keeps_each_value_with_its_reordered_line() {
    let content =
        insert_placeholders("// New\nconst mail = connect({ token: '§' });\nconst api = connect({ token: '§' });\n");
    let expected = "// New\r\nconst mail = connect({ token: '②' });\r\nconst api = connect({ token: '①' });\r\n";
    assert_edit(build_write_tool_call("a.js", &content), expected);
}

#[test]
fn patch_matches_placeholders_in_context_and_changed_lines() {
    let env = TestEnvironment::new();
    env.write_file("a.js", insert_values(SOURCE));
    let hunk = " const api = connect({ token: '§' });\n-const mail = connect({ token: '§' });\n+let mail = connect({ token: '§' });";
    let patch = insert_placeholders(&format!("*** Begin Patch\n*** Update File: a.js\n{hunk}\n*** End Patch"));
    env.run_hame(&["tool", "apply_patch", &json!({"patch": patch}).to_string(), "--edits"]).success();
    assert_eq!(env.read_file("a.js"), insert_values(&SOURCE.replace("const mail", "let mail")));
}

#[test]
fn edit_that_copies_drops_or_confuses_a_value_is_refused() {
    let calls = [
        build_edit("const api", "log('§');\nconst api"),
        build_edit("mail = connect({ token: '§' })", "mail = null"),
        build_write_tool_call("a.js", &insert_placeholders("first('§');\nsecond('§');\n")),
        build_write_tool_call("b.js", &insert_placeholders("use('§')")),
    ];
    for call in calls {
        assert_contains(&assert_edit(call, SOURCE), "stands for a credential");
    }
}

#[test]
fn write_keeps_the_lines_of_a_private_key_in_order() {
    let (mut env, lines) = (TestEnvironment::new(), (0..30).map(|seed| generate_token(seed, 64)).collect::<Vec<_>>());
    env.write_file("a.py", format!("key = '''{}'''\n", format_private_key(&lines, "\n")));
    let format_source = |lines: &[String]| format!("import os\nKEY_TEXT = '''{}'''\n", format_private_key(lines, "\n"));
    let write = build_write_tool_call("a.py", &format_source(&vec![PLACEHOLDER.into(); lines.len()]));
    let (_, results) = env.run_scripted_turn(&["--edits"], [build_read_tool_call("a.py"), write]);
    assert_eq!(env.read_file("a.py"), format_source(&lines), "{results:?}");
}
