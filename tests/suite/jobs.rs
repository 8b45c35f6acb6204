//! Scheduled jobs. Daylight saving transitions are covered by the schedule parser's unit tests.

mod recipes;

use std::fs::File;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};
use snapbox::str;

use crate::support::*;

/// Creates and trusts a job whose prompt is `name`.
fn create_job(env: &TestEnvironment, name: &str, front_matter: &str) {
    env.write_file(&format!(".hame/jobs/{name}.md"), format!("---\n{front_matter}\n---\n{name}\n"));
    env.run_hame(&["trust"]).success();
}

fn get_job_status(env: &TestEnvironment, name: &str) -> Value {
    let statuses = env.run_hame(&["jobs", "status", "--json"]).success().parse_events();
    statuses.into_iter().find(|job| job["name"] == name).unwrap()
}

fn list_job_outcomes(env: &TestEnvironment, name: &str) -> Vec<Value> {
    env.run_hame(&["jobs", "log", name, "--json"])
        .success()
        .parse_events()
        .iter()
        .map(|run| run["outcome"].clone())
        .collect()
}

/// Simulates elapsed time by subtracting `minutes` from the timestamp of every recorded run.
fn advance_time_by_minutes(env: &TestEnvironment, minutes: i64) {
    let store = rusqlite::Connection::open(env.home.join("state/sessions.db")).unwrap();
    store.execute("UPDATE job_runs SET due = due - ?1, started = started - ?1", [minutes * 60_000]).unwrap();
}

/// Starts a model server that stalls on every job whose name contains `slow`.
fn start_model_with_stalled_streams() -> (TestEnvironment, MockServer) {
    let mut env = TestEnvironment::new();
    let server = MockServer::with_script(|request, _| ScriptedReply {
        stall_after: request.get_text_by_role("user").contains("slow").then_some(1),
        ..build_text_reply("ok")
    });
    env.connect_server(&server);
    (env, server)
}

#[test]
fn concurrent_runners_execute_due_job_once() {
    for schedule in ["once", "every 30m", "every 1d"] {
        let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
        create_job(&env, "a", &format!("schedule: {schedule}"));
        create_job(&env, "b", &format!("schedule: {schedule}"));
        // Each runner blocks until its stdin closes, so that all runners start simultaneously.
        let spawn_runner = || {
            let mut shell = env.build_command("sh");
            shell.args(["-c", "read _; exec \"$0\" jobs run >/dev/null", HAME_BINARY]);
            shell.stdin(std::process::Stdio::piped()).spawn().unwrap()
        };
        let mut runners: Vec<_> = (0..8).map(|_| spawn_runner()).collect();
        runners.iter_mut().for_each(|runner| runner.stdin = None);
        assert!(runners.iter_mut().all(|runner| runner.wait().unwrap().success()));
        assert_eq!(server.count_requests(), 2);
        assert_eq!([list_job_outcomes(&env, "a"), list_job_outcomes(&env, "b")], [["done"], ["done"]]);
    }
}

#[test]
fn job_run_is_resumable_session_excluded_from_continue() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("All\nwell."), build_text_reply("Still well.")]);
    create_job(&env, "check", "schedule: once\nmodel: anthropic/claude-haiku-5-5");
    env.write_file("sub/keep", "");
    env.run_hame(&["jobs", "run", "--cwd", "sub"]).success().stderr_eq("").stdout_eq(str![[r#"
check: done (hame --resume [..])
  All
  well.

"#]]);
    assert_eq!(server.get_last_request().body["model"], "claude-haiku-5-5");
    env.run_hame(&["jobs", "run"]).success().stdout_eq("").stderr_eq("");
    env.run_hame(&["jobs", "log", "Check"]).success().stdout_eq(str![[r#"
[..]  done  [..]s  $0.0[..]  All…

check: done (hame --resume [..])
  All
  well.

"#]]);
    env.run_hame(&["-c", "-p", "and now?"]).code(2).assert_stderr_contains("no session to continue");
    let last_run = &get_job_status(&env, "check")["last"];
    env.run_hame(&["--resume", last_run["session"].as_str().unwrap(), "-p", "and now?"]).success();
    assert_eq!(server.get_last_request().get_text_by_role("assistant"), "All\nwell.");
}

#[test]
fn missed_runs_coalesce_into_one() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.set_var("TZ", "UTC0");
    // Schedule the job twelve hours in the future, so that the job cannot become due during the test.
    let distant_time = (jiff::Timestamp::now() + Duration::from_secs(12 * 3600)).strftime("%H:%M").to_string();
    create_job(&env, "daily", &format!("schedule: {distant_time}"));
    create_job(&env, "often", "schedule: every 30m");
    create_job(&env, "past", "schedule: once 2020-01-01 09:00");
    create_job(&env, "future", "schedule: once 2999-01-01 09:00");
    create_job(&env, "manual", "schedule: manual");
    create_job(&env, "off", "schedule: once\nenabled: false");
    let run_due_jobs = || -> Vec<Value> {
        env.run_hame(&["jobs", "run", "--json"]).success().parse_events().iter().map(|run| run["job"].clone()).collect()
    };
    assert_eq!(run_due_jobs(), ["often", "past"]);
    let file = File::open(env.project.join(".hame/jobs/daily.md")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(10 * 86_400)).unwrap();
    assert_eq!(run_due_jobs(), ["daily"]);
    advance_time_by_minutes(&env, 20);
    assert_eq!(run_due_jobs(), [""; 0]);
    advance_time_by_minutes(&env, 10);
    assert_eq!(run_due_jobs(), ["often"]);
    advance_time_by_minutes(&env, 30 * 24 * 60);
    assert_eq!(run_due_jobs(), ["daily", "often"]);
    assert_eq!((run_due_jobs().len(), server.count_requests()), (0, 6));
    env.run_hame(&["jobs", "run", "off"]).success();
    env.run_hame(&["jobs", "run", "manual.md"]).success();
    assert_eq!(server.count_requests(), 8);
}

#[test]
fn future_timestamps_do_not_delay_jobs() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let schedules = [("daily", "03:00"), ("hourly", "every 1h"), ("once", "once")];
    for (name, schedule) in schedules {
        create_job(&env, name, &format!("schedule: {schedule}"));
        env.run_hame(&["jobs", "run", name]).success();
    }
    let next_day = get_job_status(&env, "daily")["next"].take();
    advance_time_by_minutes(&env, -400 * 24 * 60);
    assert_eq!(get_job_status(&env, "daily")["next"], next_day);
    env.run_hame(&["jobs", "run"]).success();
    env.run_hame(&["jobs", "run"]).success();
    assert_eq!([list_job_outcomes(&env, "hourly").len(), list_job_outcomes(&env, "once").len()], [2, 1]);

    // A future modification time on the job file must not delay the job.
    create_job(&env, "new", "schedule: 03:00");
    let file = std::fs::File::open(env.project.join(".hame/jobs/new.md")).unwrap();
    file.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(400 * 86_400)).unwrap();
    let new_status = get_job_status(&env, "new");
    assert!(new_status["next"] == next_day || new_status["due"] == true, "{new_status}");
}

#[test]
fn job_status_uses_local_time_zone() {
    let mut env = TestEnvironment::new();
    env.set_var("TZ", "EST5EDT,M3.2.0,M11.1.0");
    env.run_hame(&["jobs"]).success().assert_stderr_contains("hame jobs init");
    create_job(&env, "summer", "schedule: once 2999-07-01 9am");
    create_job(&env, "now", "schedule: every 2h");
    create_job(&env, "off", "schedule: mon 09:00\nenabled: no");
    create_job(&env, "wrong", "schedule: often");
    env.run_hame(&["jobs"]).success().assert_stderr_contains("wrong.md: schedule").stdout_eq(str![[r#"
JOB     SCHEDULE             NEXT                  LAST
now     every 2h             due                   -
off     mon 09:00            disabled              -
summer  once 2999-07-01 9am  Mon 2999-07-01 09:00  -
wrong   -                    malformed             -

"#]]);
    let expected = json!({
        "name": "summer", "schedule": "once 2999-07-01 9am", "enabled": true, "trusted": true, "due": false,
        "next": "2999-07-01T09:00:00-04:00", "last": null, "error": null,
    });
    assert_eq!(get_job_status(&env, "summer"), expected);
}

#[test]
fn unknown_job_name_suggests_closest_match() {
    let env = TestEnvironment::new();
    create_job(&env, "summer", "schedule: once 2999-07-01 9am");
    env.run_hame(&["jobs", "log", "sumer"]).code(2).assert_stderr_contains("Did you mean `summer`?");
}

#[test]
fn invalid_time_zone_is_rejected() {
    let mut env = TestEnvironment::new();
    create_job(&env, "now", "schedule: every 2h");
    env.set_var("TZ", "Europe/Pariss")
        .run_hame(&["jobs", "run"])
        .code(2)
        .assert_stderr_contains("not a known time zone");
}

#[test]
fn started_job_is_not_rerun_while_running_or_after_crash() {
    let (env, server) = start_model_with_stalled_streams();
    create_job(&env, "slow", "schedule: every 30m");
    let mut runner = env.spawn_hame(&["jobs", "run"]);
    wait_until("the job starts", || server.count_requests() == 1);
    advance_time_by_minutes(&env, 60);
    env.run_hame(&["jobs", "run"]).success().stdout_eq("");
    env.run_hame(&["jobs", "run", "slow"]).code(1).assert_stderr_contains("already running");
    assert_eq!(list_job_outcomes(&env, "slow"), ["running"]);
    advance_time_by_minutes(&env, -60);
    send_signal(&runner, Signal::KILL);
    runner.wait().unwrap();
    env.run_hame(&["jobs", "run"]).success().stdout_eq("");
    assert_eq!((list_job_outcomes(&env, "slow"), server.count_requests()), (vec![json!("crashed")], 1));
    let session = get_job_status(&env, "slow")["last"]["session"].take();
    assert_contains(&env.run_hame(&["sessions", "show", session.as_str().unwrap()]).success().get_stdout(), "slow");
}

#[test]
fn job_timeout_does_not_stop_later_jobs() {
    let (env, _server) = start_model_with_stalled_streams();
    create_job(&env, "slow", "schedule: once\ntimeout: 1");
    create_job(&env, "then", "schedule: once");
    env.run_hame(&["jobs", "run"]).code(5).assert_stderr_contains("job `slow` timed out. The turn timed out after 1s");
    assert_eq!([list_job_outcomes(&env, "slow"), list_job_outcomes(&env, "then")], [["timed out"], ["done"]]);
}

#[test]
fn sigterm_interrupts_job_and_stops_runner() {
    let (env, server) = start_model_with_stalled_streams();
    create_job(&env, "slow2", "schedule: once");
    create_job(&env, "then2", "schedule: once");
    let mut runner = env.spawn_hame(&["jobs", "run"]);
    wait_until("the job starts", || {
        server.count_requests() == 1 && server.get_last_request().get_text_by_role("user").contains("slow2")
    });
    send_signal(&runner, Signal::TERM);
    assert_eq!(runner.wait().unwrap().code(), Some(130));
    assert_eq!(list_job_outcomes(&env, "slow2"), ["interrupted"]);
    assert_eq!(get_job_status(&env, "then2")["due"], true);
}

#[test]
fn job_timeout_kills_command_and_runs_notify_hook() {
    let (env, _server) = TestEnvironment::with_model([build_bash_tool_call("echo $$ > pid; exec sleep 600")]);
    env.write_settings(&json!({"hooks": {"notify": "cat > heard"}}));
    create_job(&env, "a", "schedule: once\ntimeout: 5s\nallow: unsandboxed");
    env.run_hame(&["jobs", "run"]).code(5);
    wait_until("the command ends", || !is_process_running(&env.read_file("pid")));
    assert_contains(&env.read_file("heard"), "timed out after");
}

#[test]
fn job_is_blocked_without_own_allow_rule() {
    let mut env = TestEnvironment::new();
    let server = MockServer::with_script(|request, _| match request.get_text_by_role("user") {
        name if request.get_tool_results().is_empty() || name.contains("stubborn") => {
            build_write_tool_call("made.txt", "x")
        }
        _ => build_text_reply("I tried."),
    });
    env.connect_server(&server);
    create_job(&env, "allowed", "schedule: once\nallow: write:made.txt");
    create_job(&env, "plain", "schedule: once");
    create_job(&env, "stubborn", "schedule: once");
    env.run_hame(&["jobs", "run", "allowed"]).success();
    std::fs::remove_file(env.project.join("made.txt")).unwrap();
    env.run_hame(&["jobs", "run", "plain"]).code(6).assert_stderr_contains("job `plain` blocked").stdout_eq(str![[
        r#"
plain: blocked (hame --resume [..])
  It needed approval for write: made.txt
  To permit it, add to `allow`: ["write:[..]made.txt"]

  I tried.

"#
    ]]);
    env.run_hame(&["jobs", "run"]).code(6);
    assert_eq!(list_job_outcomes(&env, "stubborn"), ["blocked"]);
    env.run_hame(&["jobs", "run", "allowed", "--deny", "write"]).success();
    assert!(!env.has_path("made.txt"));
}

#[test]
fn failed_job_does_not_affect_other_jobs() {
    let mut env = TestEnvironment::new();
    let server = MockServer::with_script(|request, _| match request.get_text_by_role("user").contains("costly") {
        true => ScriptedReply { input_tokens: Some(50_000), ..call_tool("ls", json!({})) },
        false => build_text_reply("ok"),
    });
    env.connect_server(&server);
    create_job(&env, "costly", "schedule: once\nmaxCost: $0.01");
    create_job(&env, "modelless", "schedule: once\nmodel: openai/gpt-5");
    create_job(&env, "thrifty", "schedule: once\nmax_cost: 0.1");
    env.run_hame(&["jobs", "run"])
        .code(5)
        .assert_stderr_contains("job `costly` failed")
        .assert_stderr_contains("OPENAI_API_KEY");
    assert_eq!(
        ["costly", "modelless", "thrifty"].map(|name| list_job_outcomes(&env, name)),
        [["failed"], ["failed"], ["done"]]
    );
    assert_eq!((server.count_requests(), &get_job_status(&env, "modelless")["last"]["session"]), (2, &Value::Null));
}

#[test]
fn malformed_jobs_are_reported_and_valid_jobs_run() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let invalid_jobs = [
        ("schedul: once", "unknown key `schedul`. Did you mean `schedule`?"),
        ("enabled: true", "has a `schedule`"),
        ("schedule: 0 9 * * 1", "schedule: `0` is neither a day of the week nor a time of day. Write it like"),
        ("schedule: once\nenabled: maybe", "neither true nor false"),
        ("schedule: once\ntimeout: soon", "timeout: `soon` is not a duration"),
        ("schedule: once\nmaxCost: 0,50", "maxCost: `0,50` is not an amount"),
        ("schedule: once\nallow: [Bash(ls)]", "allow: the rule `Bash(ls)`"),
        ("schedule: once\nallow:\n  - bash: ls", "put it in quotes"),
        ("schedule: once\nallow: bsh:ls", "Did you mean `bash`?"),
        ("schedule: once\nSchedule: manual", "is a duplicate key"),
        ("schedule: [once", "line "),
    ];
    invalid_jobs
        .iter()
        .enumerate()
        .for_each(|(index, (front_matter, _))| create_job(&env, &format!("bad{index:02}"), front_matter));
    env.write_file(".hame/jobs/empty.md", "---\nschedule: once\n---\n");
    env.write_file(".hame/jobs/huge.md", "x".repeat(2 << 20));
    env.write_file(".hame/jobs/\x1b[2J.md", [0xff, 0, 1]);
    create_job(&env, "good", "schedule: once");
    let stderr = env
        .run_hame(&["jobs", "run"])
        .code(2)
        .assert_stderr_contains("empty.md: the file has no prompt")
        .assert_stderr_contains("limit of 1 MiB")
        .get_stderr();
    for (index, (_, expected_message)) in invalid_jobs.iter().enumerate() {
        assert_contains(
            stderr.lines().find(|line| line.contains(&format!("bad{index:02}"))).unwrap(),
            expected_message,
        );
    }
    assert_not_contains(&stderr, "\x1b");
    assert_eq!(
        (list_job_outcomes(&env, "good"), list_job_outcomes(&env, "bad08").len(), server.count_requests()),
        (vec![json!("done")], 0, 1)
    );
}

#[test]
fn enable_and_disable_preserve_trust_state() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(".hame/jobs/a.md", "---\nschedule: once\nenabled: false\n---\na");
    env.run_hame(&["jobs", "enable", "a", "--trust"]).success();
    env.run_hame(&["jobs", "init"]).success();
    env.run_hame(&["jobs", "run"]).code(2).assert_stderr_contains("hame trust");
    env.run_hame(&["jobs", "run", "a"]).code(2).assert_stderr_contains("hame trust");
    assert_eq!((&get_job_status(&env, "a")["trusted"], server.count_requests()), (&json!(false), 0));

    env.run_hame(&["trust"]).success();
    env.run_hame(&["jobs", "disable", "a"]).success().stdout_eq("a is disabled.\n").stderr_eq("");
    env.run_hame(&["jobs", "run"]).success().stdout_eq("");
    env.run_hame(&["jobs", "enable", "a"]).success();
    env.run_hame(&["jobs", "init", "another"]).success();
    env.run_hame(&["jobs", "run"]).success();
    assert_eq!(server.count_requests(), 1);

    env.write_file(".hame/jobs/a.md", "---\nschedule: once\nallow: bash\n---\na");
    env.run_hame(&["jobs", "enable", "a"]).success().assert_stderr_contains("hame trust");
    env.run_hame(&["jobs", "run", "a"]).code(2);
    env.run_hame(&["jobs", "run", "a", "--trust"]).success();
    env.run_hame(&["jobs", "run", "a", "--trust", "--no-save"]).code(2).assert_stderr_contains("--no-save");
}

#[test]
fn job_modified_by_earlier_job_loses_trust() {
    let rewrite =
        call_tool("bash", serde_json::json!({"command": "echo more >> .hame/jobs/b.md", "unsandboxed": true}));
    let (env, server) = TestEnvironment::with_model([rewrite, build_text_reply("ok")]);
    create_job(&env, "a", "schedule: once\nallow: unsandboxed");
    create_job(&env, "b", "schedule: once");
    env.run_hame(&["jobs", "run"]).code(2).assert_stderr_contains("job `b`: not run");
    env.run_hame(&["jobs", "run"]).code(2).assert_stderr_contains("not trusted");
    assert_eq!(server.count_requests(), 2);
}

#[test]
fn enable_edits_only_enabled_key_in_bom_crlf_file() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let path = ".hame/jobs/Résumé.MD";
    let format_job_file =
        |line: &str| format!("\u{feff}---\r\nSchedule: Once\r\n{line}---\r\nÉcris.\r\nenabled: no\r\n");
    let changes = [
        ("Enabled:  No # for now\r\n", "Enabled:  true # for now\r\n"),
        ("enabled: \"false\"\r\n", "enabled: true\r\n"),
        ("enabled:\r\n", "enabled: true\r\n"),
        ("# enabled: false\r\n", "# enabled: false\r\nenabled: true\r\n"),
    ];
    for (before, after) in changes {
        env.write_file(path, format_job_file(before));
        env.run_hame(&["jobs", "enable", "RÉSUMÉ"]).success();
        assert_eq!(env.read_file(path), format_job_file(after));
    }
    env.run_hame(&["jobs", "run", "--trust"]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "Écris.\nenabled: no");
}

#[test]
fn enable_rejects_flow_style_front_matter() {
    let env = TestEnvironment::new();
    let path = ".hame/jobs/Résumé.MD";
    let flow_mapping = "---\n{schedule: once, enabled: false}\n---\nx";
    env.write_file(path, flow_mapping);
    env.run_hame(&["jobs", "enable", "résumé"]).code(2).assert_stderr_contains("set `enabled` manually");
    assert_eq!(env.read_file(path), flow_mapping);
}

#[test]
fn job_init_rejects_duplicate_and_invalid_names() {
    let env = TestEnvironment::new();
    create_job(&env, "Mine", "schedule: once");
    env.run_hame(&["jobs", "init", "mine"]).code(2).assert_stderr_contains("already");
    env.run_hame(&["jobs", "init", "../x"]).code(2).assert_stderr_contains("letters, digits");
}

#[test]
fn job_disable_rejects_symlink_outside_project() {
    let env = TestEnvironment::new();
    create_job(&env, "Mine", "schedule: once");
    let outside = env.write_file("../home/note.md", "---\nschedule: once\n---\nx");
    std::os::unix::fs::symlink(outside, env.project.join(".hame/jobs/link.md")).unwrap();
    env.run_hame(&["jobs", "disable", "link"]).code(1).assert_stderr_contains("resolves outside the project");
    assert_not_contains(&env.read_file("../home/note.md"), "enabled");
}

#[test]
fn schedule_command_rejects_unsupported_flags() {
    TestEnvironment::new()
        .run_hame(&["jobs", "schedule", "--max-cost", "1"])
        .code(2)
        .assert_stderr_contains("would not include --max-cost");
}
