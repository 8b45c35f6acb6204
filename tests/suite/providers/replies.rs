//! Malformed, stalled and otherwise unusual model replies.

use super::*;

#[test]
fn unknown_finish_reason_is_retried_then_fails() {
    for protocol in PROTOCOLS {
        let malformed_reply = ScriptedReply {
            stop_reason: Some("function_call_filter: MALFORMED_FUNCTION_CALL"),
            ..build_text_reply("I will edit it.")
        };
        let (env, server) = connect_with_protocol(protocol, [malformed_reply.clone()], json!({}));
        env.run_hame(&["-p", "go"])
            .code(4)
            .stdout_eq("")
            .assert_stderr_contains("MALFORMED_FUNCTION_CALL` (gave up after 3 attempts)");
        assert_eq!(server.count_requests(), 3);
        connect_with_protocol(protocol, [malformed_reply, build_text_reply("ok")], json!({}))
            .0
            .run_hame(&["-p", "go"])
            .success()
            .stdout_eq("ok\n");
    }
}

#[test]
fn keep_alives_reset_idle_timeout() {
    // The first ten events are keep-alives, whose total duration exceeds `idleSeconds`.
    let slow_reply = ScriptedReply {
        keep_alive_count: 10,
        event_delay: Duration::from_millis(250),
        delta_chars: 100,
        ..build_text_reply("ok")
    };
    let timeouts = json!({"timeouts": {"firstByteSeconds": 2, "idleSeconds": 2}});
    let (env, server) = connect_with_protocol("chat", [slow_reply], timeouts);
    env.run_hame(&["-p", "go"]).success().stdout_eq("ok\n");
    assert_eq!(server.count_requests(), 1);
}

#[test]
fn infinite_keep_alive_stream_times_out() {
    let endless_reply = ScriptedReply {
        repeats_body: true,
        event_delay: Duration::from_millis(10),
        ..ScriptedReply::from_body(200, ": processing\n\n")
    };
    let (env, _server) = connect_with_protocol(
        "chat",
        [endless_reply],
        json!({"timeouts": {"firstByteSeconds": 1, "idleSeconds": 0.5}}),
    );
    env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("the stream stalled (gave up after 2 attempts)");
}

#[test]
fn reply_with_looping_calls_is_truncated_and_deduplicated() {
    for protocol in PROTOCOLS {
        let mut looping_reply = ScriptedReply::default().with_thinking("Hm.");
        for _ in 0..20 {
            looping_reply =
                looping_reply.with_call("bash", json!({"command": "echo ran >> log"})).with_call("ls", json!({}));
        }
        // The stream stalls before its terminal event.
        let looping_reply = ScriptedReply {
            delta_chars: 100,
            stall_after: Some(if protocol == "ollama" { 30 } else { 70 }),
            ..looping_reply
        };
        let duplicate_calls =
            build_bash_tool_call("echo meant >> log").with_call("bash", json!({"command": "echo meant >> log"}));
        let (env, server) =
            connect_with_protocol(protocol, [looping_reply, duplicate_calls, build_text_reply("ok")], json!({}));
        env.run_hame(&["-p", "go", "--yolo"]).success().assert_stderr_contains("kept repeating a call");
        assert_eq!(env.read_file("log"), "ran\nmeant\nmeant\n", "{protocol}");
        assert_eq!(server.get_last_request().get_tool_results().len(), 4);
    }
}

#[test]
fn leading_think_tags_are_parsed_as_reasoning() {
    for protocol in PROTOCOLS {
        let (env, server) = connect_with_protocol(
            protocol,
            [build_text_reply("<think>Is it 4 < 5?</think>\n\nYes: <think> is a tag.")],
            json!({}),
        );
        let events = env.run_hame(&["--jsonl", "go"]).success().parse_events();
        let collect_deltas = |kind: &str| -> String {
            events.iter().filter(|event| event["type"] == kind).filter_map(|event| event["content"].as_str()).collect()
        };
        assert_eq!(
            [collect_deltas("thinking"), collect_deltas("text")],
            ["Is it 4 < 5?", "Yes: <think> is a tag."],
            "{protocol}"
        );
        env.run_hame(&["-p", "-c", "on"]).success().stdout_eq("Yes: <think> is a tag.\n");
        assert_eq!(server.count_requests(), 2);
    }
}

#[test]
fn call_progress_events_are_emitted_while_streaming() {
    use hame::agent::{AppDirectories, Options, Session, Setup, Start};
    use hame::context::{Event, Output};

    #[derive(Default)]
    struct ProgressRecorder(std::cell::RefCell<Vec<(String, Option<String>, usize)>>);
    impl Output for ProgressRecorder {
        fn emit(&self, event: Event) {
            if let Event::CallProgress { name, file, bytes } = event {
                self.0.borrow_mut().push((name, file, bytes));
            }
        }
    }

    for protocol in ["messages", "responses", "chat"] {
        let (env, _server) = connect_with_protocol(
            protocol,
            [build_write_tool_call("src/é \"x\".rs", &"x".repeat(2000)), build_text_reply("ok")],
            json!({}),
        );
        let [home, settings, state] = ["", "settings", "state"].map(|directory| env.home.join(directory));
        let (cwd, directories) = (Some(env.project.clone()), Some(AppDirectories { home, settings, state }));
        let options = Options { cwd, directories, allow: vec!["write".into()], ..Options::default() };
        let mut session = Session::open(Setup::load(options).unwrap(), &Start::New).unwrap();
        let recorder = ProgressRecorder::default();
        session.turn("go".to_owned(), &recorder).unwrap();
        let progress = recorder.0.take();
        assert_eq!(progress[0], ("write".into(), None, 0));
        let (_, file, bytes) = progress.last().unwrap();
        assert!(file.as_deref() == Some("src/é \"x\".rs") && *bytes > 1750 && progress.len() < 12, "{progress:?}");
    }
}

#[test]
fn jsonl_output_omits_call_progress_events() {
    for protocol in ["messages", "responses", "chat"] {
        let (env, _server) =
            connect_with_protocol(protocol, [build_write_tool_call("a", "b"), build_text_reply("ok")], json!({}));
        assert_not_contains(&env.run_hame(&["--jsonl", "go", "--edits"]).success().get_stdout(), "call_progress");
    }
}
