//! Measures the session store with long sessions and with many sessions.

use std::time::Instant;

use rusqlite::{Connection, params};
use serde_json::json;

use crate::harness::*;
use crate::support::*;
use crate::turns::measure_round_time;

/// Stores `session_count` sessions of `message_count` messages, each about 100 bytes of English words. Returns the
/// environment and the last session id.
fn create_populated_store(session_count: usize, message_count: usize) -> (TestEnvironment, String) {
    let (mut env, mut rng) = (TestEnvironment::new(), create_seeded_rng());
    env.write_settings(&json!({"session": {"autoCompact": false, "contextBudgetTokens": 100_000_000},
        "providers": {"anthropic": {"models": {"claude-opus-5-6": {"contextWindow": 100_000_000}}}}}));
    let words: Vec<_> = include_str!("../../LICENSE").split_whitespace().collect();
    let mut generate_sentence = || {
        (0..14).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ")
            + &format!(" n{}", rng.u32(..50_000))
    };
    // One real turn creates the database, and a session row to use as a template.
    env.run_scripted_turn(&[], []).0.success();
    let mut database = Connection::open(env.home.join("state/sessions.db")).unwrap();
    let transaction = database.transaction().unwrap();
    let template_id: String = transaction.query_row("SELECT id FROM sessions", [], |row| row.get(0)).unwrap();
    let insert_session = "INSERT INTO sessions (id, folder, origin, title, provider, model, usage, updated)
        SELECT ?1, folder, 'person', ?2, provider, model, usage, updated + ?3 FROM sessions WHERE id = ?4";
    let insert_entry = "INSERT INTO entries (session, seq, time, body) VALUES (?, ?, 0, ?)";
    let mut id = String::new();
    for session_index in 0..session_count as i64 {
        id = format!("{session_index:012x}");
        transaction.execute(insert_session, params![id, generate_sentence(), session_index, template_id]).unwrap();
        for index in 0..message_count as i64 / 4 * 4 {
            let (content, call_id) = (generate_sentence(), format!("call_{}", index / 4));
            let message = match index % 4 {
                0 => json!({"role": "user", "content": content}),
                1 => {
                    let call = json!({"id": call_id, "name": "read", "arguments": r#"{"path":"src/main.rs"}"#});
                    json!({"role": "assistant", "content": content, "calls": [call]})
                }
                2 => json!({"role": "tool", "content": content, "call_id": call_id}),
                _ => json!({"role": "assistant", "content": content}),
            };
            let body = json!({"message": message}).to_string();
            transaction.prepare_cached(insert_entry).unwrap().execute(params![id, index + 1, body]).unwrap();
        }
    }
    transaction.commit().unwrap();
    drop(database);
    env.run_hame(&["sessions", "delete", &template_id]).success();
    // The first search builds the full-text index, which hame otherwise updates incrementally.
    env.build_command(HAME_BINARY).args(["sessions", "search", "software"]).output().unwrap();
    (env, id)
}

pub fn run_benchmarks() {
    print_benchmark_row("`-c`, start to its first request", "messages", &[100, 10_000, 100_000], |message_count| {
        let (mut env, server) =
            (create_populated_store(1, message_count).0, MockServer::start([build_text_reply("ok")]));
        server.retain_last_request_only();
        env.connect_server(&server);
        let time = measure_median(|| {
            let start_time = Instant::now();
            measure_wall_time(env.build_command(HAME_BINARY).args(["-p", "-c", "on"]));
            server.get_last_request().arrival_time - start_time
        });
        format_milliseconds(time) + &measure_peak_memory(&env, &["-p", "-c", "on"])
    });
    print_benchmark_row("a round on a long history", "KB", &[10, 1000, 10_000], |kb| {
        // Each stored message adds about 190 bytes to the request.
        format_milliseconds(measure_round_time(
            &mut create_populated_store(1, kb * 1000 / 190).0,
            9,
            call_tool("ls", json!({})),
            &["-p", "-c", "on"],
        ))
    });
    print_benchmark_row(
        "`sessions search`, a rare and a common word",
        "messages",
        &[1000, 100_000, 1_000_000],
        |message_count| {
            let env = create_populated_store(message_count / 200, 200).0;
            ["n4242", "software"]
                .map(|word| {
                    format_milliseconds(measure_median(|| {
                        measure_wall_time(env.build_command(HAME_BINARY).args(["sessions", "search", word]))
                    }))
                })
                .join(" and ")
        },
    );
    print_benchmark_row("`sessions`", "sessions", &[10, 1000, 10_000], |session_count| {
        measure_time_and_memory(&create_populated_store(session_count, 4).0, &["sessions"])
    });
    print_benchmark_row("`sessions export`", "messages", &[100, 10_000, 100_000], |message_count| {
        let (env, id) = create_populated_store(1, message_count);
        measure_time_and_memory(&env, &["sessions", "export", &id])
    });
}
