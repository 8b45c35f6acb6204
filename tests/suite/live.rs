//! Tests against real model servers. Each server must provide a tool-calling model with a context window of at most 16k
//! tokens.

use std::time::Duration;

use crate::support::*;

fn check_live_server(variable: &str, protocols: &[&str]) {
    let url = std::env::var(variable).expect(variable);
    for protocol in protocols {
        let env = TestEnvironment::new();
        let run_prompt = |prompt: &str| {
            let arguments = ["--jsonl", "--base-url", &url, "--protocol", protocol, "--max-turns", "4", prompt];
            env.build_hame_command(&arguments).timeout(Duration::from_secs(900)).assert()
        };
        env.write_file("notes.txt", "Buy milk on Tuesday.\n");
        let events = run_prompt("read the file notes.txt").success().parse_events();
        let result =
            events.iter().find(|event| event["type"] == "tool_end").unwrap_or_else(|| panic!("no call: {events:?}"));
        assert_contains(result["content"].as_str().unwrap(), "Buy milk");
        assert_contains(&events.last().unwrap()["content"].as_str().unwrap().to_lowercase(), "milk");
        // Each digit is one token, so the prompt is within the context window by hame's estimate, but the server
        // rejects the request.
        run_prompt(&"7".repeat(17_000)).code(5).assert_stderr_contains("does not fit the model's window (HTTP 400");
    }
}

#[test]
#[ignore = "needs a llama.cpp server at HAME_TEST_LLAMA"]
fn llama_cpp_calls_tool_and_rejects_context_overflow() {
    check_live_server("HAME_TEST_LLAMA", &["chat", "responses", "messages"]);
}

#[test]
#[ignore = "needs an Ollama server at HAME_TEST_OLLAMA"]
fn ollama_calls_tool_and_rejects_context_overflow() {
    check_live_server("HAME_TEST_OLLAMA", &["ollama"]);
}
