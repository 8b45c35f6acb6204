//! Seeded random tests of the codecs and editing tools. Set `HAME_TEST_CASES=100000` for a fuzzing run.

use fastrand::Rng;
use serde_json::json;

use crate::support::*;

/// Returns the range of test cases to run. `cost` is the run time of one case relative to the fastest case type.
fn get_case_range(cost: u64) -> std::ops::Range<u64> {
    0..read_env_override("HAME_TEST_CASES", 3000) / cost
}

fn generate_random_text(random: &mut Rng, fragments: &[&str], max_length: usize) -> String {
    (0..random.usize(0..=max_length)).map(|_| fragments[random.usize(..fragments.len())]).collect()
}

#[test]
fn malformed_stream_never_panics_codec() {
    let mut random = create_seeded_rng();
    let values = ["null", "7", "-1", "1e99", "18446744073709551615", "\"\"", "\"é\"", "[]", "[7]", "{}", "true"];
    let templates = [
        (
            "messages",
            r#"{"type":"message_start","message":{"usage":{"input_tokens":§}}}¶{"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":§,"name":§,"input":§}}¶{"type":"content_block_start","index":§,"content_block":§}¶{"type":"message_delta","delta":{"stop_reason":"refusal","stop_details":§},"usage":{"output_tokens":§}}¶{"type":"message_stop"}"#,
        ),
        (
            "responses",
            r#"{"type":"response.output_item.done","item":{"type":"function_call","call_id":§,"name":§,"arguments":§}}¶{"type":"response.output_item.done","item":§}¶{"type":"response.completed","response":{"output":[§,{"type":"message","content":§}],"usage":{"input_tokens":§,"output_tokens":§}}}"#,
        ),
        ("responses", r#"{"type":"response.completed","response":§}"#),
        (
            "chat",
            r#"{"choices":[{"delta":{"reasoning_details":[{"text":§},{"text":§}],"tool_calls":[§,{"index":§,"id":§,"function":§}]}}],"usage":{"prompt_tokens":§,"cost":§}}¶[DONE]"#,
        ),
        (
            "ollama",
            r#"{"message":{"tool_calls":[§,{"function":{"name":§,"arguments":§}}]},"done":true,"eval_count":§,"prompt_eval_count":§}"#,
        ),
    ];
    for (_, (protocol, template)) in get_case_range(40).zip(templates.iter().cycle()) {
        let events_text: String = template
            .chars()
            .map(|c| if c == '§' { values[random.usize(..values.len())].into() } else { c.to_string() })
            .collect();
        let prefix = if *protocol == "ollama" { "" } else { "data: " };
        let stream: String = events_text.split('¶').map(|event| format!("{prefix}{event}\n\n")).collect();
        let (env, server) = (
            TestEnvironment::new(),
            MockServer::start([ScriptedReply::from_body(200, stream.clone()), build_text_reply("ok")]),
        );
        env.connect_with_protocol(&server, protocol, 100_000, json!({"maxRetries": 0}));
        let run = env.run_hame(&["-p", "go", "--no-save"]);
        assert!(matches!(run.get_output().status.code(), Some(0 | 4 | 5)), "{stream}{}", run.get_stderr());
    }
}

#[test]
fn edit_changes_only_matched_span() {
    let (env, mut random) = (TestEnvironment::new(), create_seeded_rng());
    let fragments: [&[u8]; 9] = [b"a", b"bc", b"\t", b" ", b"\n", b"\r\n", b"\xe9", b"\xff", "é".as_bytes()];
    for _ in get_case_range(30) {
        let mut generate_bytes = |max_length| {
            (0..random.usize(0..max_length))
                .flat_map(|_| fragments[random.usize(..fragments.len())])
                .copied()
                .collect::<Vec<u8>>()
        };
        let (before, middle, after) = (generate_bytes(12), generate_bytes(8), generate_bytes(12));
        let bom = if random.bool() { "\u{feff}" } else { "" }.as_bytes();
        let build_file = |open: &str, close: &str| {
            [bom, &before, open.as_bytes(), b"\n", &middle, b"\n", close.as_bytes(), &after].concat()
        };
        let path = env.write_file("f", build_file("<old", "old>"));
        let decoded_middle = String::from_utf8_lossy(&middle).replace("\r\n", "\n");
        let arguments = json!({"path": "f", "old_string": format!("<old\n{decoded_middle}\nold>"), "new_string": format!("<new\n{decoded_middle}\nnew>")});
        env.run_hame(&["tool", "edit", "--edits", &arguments.to_string()]).success();
        assert_eq!(
            std::fs::read(path).unwrap().escape_ascii().to_string(),
            build_file("<new", "new>").escape_ascii().to_string()
        );
    }
}

#[test]
fn random_patch_applies_fully_or_changes_nothing() {
    let (env, mut random) = (TestEnvironment::new(), create_seeded_rng());
    for _ in get_case_range(30) {
        let before = generate_random_text(&mut random, &["a\n", "é\r\n", "\n", "a"], 5);
        let lines = ["@@\n", "@@ a\n", " a\n", "-a\n", "+b\n", "-é\n", " é\n", "\n", "-\n", "*** End of File\n"];
        let patch = format!(
            "*** Begin Patch\n*** Update File: f\n{}*** End Patch",
            generate_random_text(&mut random, &lines, 7)
        );
        env.write_file("f", &before);
        let run = env.run_hame(&["tool", "apply_patch", "--edits", &json!({"patch": patch}).to_string()]);
        let untouched = run.get_output().status.code() == Some(1)
            && env.read_file("f") == before
            && !run.get_stderr().contains("panicked");
        assert!(run.get_output().status.success() || untouched, "{before:?} {patch:?} {}", run.get_stderr());
        if run.get_output().status.success() {
            assert_eq!(env.read_file("f").matches('b').count(), patch.matches("+b").count(), "{before:?} {patch:?}");
        }
    }
}
