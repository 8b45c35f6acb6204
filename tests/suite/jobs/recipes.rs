//! The manual's job examples, and the generated cron, systemd and launchd entries.

use serde_json::Value;

use super::{create_job, get_job_status, list_job_outcomes};
use crate::support::manual::find_example;
use crate::support::*;

const SPECIAL_CHARACTER_NAME: &str = "it's 100% $(touch x) & <\"é\">";

#[test]
fn documented_quick_start_and_sample_job_run() {
    let (env, _server) = TestEnvironment::with_model([
        build_text_reply("Nothing new."),
        build_write_tool_call("NEWS.md", "News."),
        build_text_reply("Added."),
    ]);
    let stdout = env.run_shell(&find_example("jobs", "hame jobs init")).success().get_stdout();
    assert_contains(&stdout, "news: done");
    assert_eq!(get_job_status(&env, "news")["enabled"], true);
    env.write_file(".hame/jobs/news.md", find_example("jobs", "schedule: mon-fri"));
    env.run_shell("hame trust; hame jobs run news").success();
    assert_eq!(env.read_file("NEWS.md"), "News.");
}

#[test]
fn documented_schedules_parse() {
    let page = TestEnvironment::new().run_hame(&["help", "jobs"]).success().get_stdout();
    let table = page.split("## ").find(|section| section.starts_with("Schedules")).unwrap();
    let schedules: Vec<_> =
        table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).skip(1).collect();
    assert_eq!(schedules.len(), 8);
    let env = TestEnvironment::new();
    for schedule in schedules {
        create_job(&env, "a", &format!("schedule: {schedule}"));
        let status = get_job_status(&env, "a");
        assert!(status["error"].is_null() && status["schedule"].is_string(), "{status}");
    }
}

#[test]
fn cron_entry_quotes_directory_and_runs_with_minimal_environment() {
    let (mut env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
    env.connect_with_protocol(&server, "chat", 32_768, serde_json::json!({}));
    env.set_var("ANTHROPIC_API_KEY", FAKE_API_KEY).set_var("PATH", "/usr/bin:/bin:.:/nowhere:/bin");
    env.project.push(SPECIAL_CHARACTER_NAME);
    create_job(&env, "a", "schedule: once");
    let entry = env.run_hame(&["jobs", "schedule", "cron"]).success().assert_stderr_contains("crontab -e").get_stdout();
    assert_not_contains(&entry, FAKE_API_KEY);
    assert_contains(&entry, "PATH=/usr/bin:/bin ");
    // Parse the entry as cron does: an unescaped `%` ends the command.
    let command = entry.strip_prefix("* * * * * ").unwrap().replace("\\%", "\0");
    let command = command.split('%').next().unwrap().replace('\0', "%");
    let mut cron = env.build_command("/bin/sh");
    cron.env_clear().env("HOME", &env.home).current_dir(&env.home).args(["-c", &command]);
    let output = cron.output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len(), output.stderr.len()), (Some(0), 0, 0));
    assert_eq!(list_job_outcomes(&env, "a"), ["done"]);
    assert!(!env.home.join("x").exists());
}

#[test]
fn schedule_entry_rejects_control_characters_in_path() {
    let mut env = TestEnvironment::new();
    env.project.push("two\nlines");
    create_job(&env, "a", "schedule: once");
    env.run_hame(&["jobs", "schedule"]).code(2).assert_stderr_contains("control character").stdout_eq("");
}

#[test]
fn cron_entry_includes_network_variables_and_omits_secrets() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    server.add_json_route("/v1/models", serde_json::json!({"data": []}));
    env.build_hame_command(&["login", "anthropic"]).stdin(FAKE_API_KEY).assert().success();
    env.set_var("PATH", "/bin").set_var("SSL_CERT_FILE", "ca.pem").set_var("no_proxy", "a.test,b.test");
    env.set_var("HTTPS_PROXY", &server.url).set_var("http_proxy", server.url.replace("//", "//me:hush@"));
    create_job(&env, "a", "schedule: once");
    let entry = env
        .run_hame(&["jobs", "schedule", "cron"])
        .success()
        .assert_stderr_contains("without ANTHROPIC_API_KEY, http_proxy")
        .get_stdout();
    assert_contains(&entry, &format!("SSL_CERT_FILE={}/ca.pem ", env.project.display()));
    assert_contains(&entry, &format!("HTTPS_PROXY={} no_proxy='a.test,b.test' ", server.url));
    assert_not_contains(&entry, "hush");

    let mut cron = env.build_command("/bin/sh");
    cron.env_clear().env("HOME", &env.home).args(["-c", entry.strip_prefix("* * * * * ").unwrap()]);
    assert!(cron.status().unwrap().success());
    assert_eq!(server.get_last_request().headers["x-api-key"], FAKE_API_KEY);
}

#[test]
fn systemd_entry_escapes_directory_name() {
    let mut env = TestEnvironment::new();
    env.project.push(SPECIAL_CHARACTER_NAME);
    create_job(&env, "a", "schedule: once");
    let units = env
        .run_hame(&["jobs", "schedule", "systemd"])
        .success()
        .assert_stderr_contains("systemctl --user enable")
        .get_stdout();
    assert_contains(&units, &format!("ExecStart=\":{HAME_BINARY}\" \"jobs\" \"run\" \"--cwd\" \""));
    assert_contains(&units, r#"/it's 100%% $(touch x) & <\"é\">""#);
    assert_contains(&units, "OnCalendar=minutely");
}

#[test]
fn launchd_entry_escapes_directory_name() {
    let mut env = TestEnvironment::new();
    env.project.push(SPECIAL_CHARACTER_NAME);
    create_job(&env, "a", "schedule: once");
    let plist =
        env.run_hame(&["jobs", "schedule", "launchd"]).success().assert_stderr_contains("launchctl").get_stdout();
    assert_contains(&plist, "/it's 100% $(touch x) &amp; &lt;\"é\"&gt;</string>\n  </array>");
}

#[test]
fn unknown_scheduler_is_rejected() {
    let env = TestEnvironment::new();
    create_job(&env, "a", "schedule: once");
    env.run_hame(&["jobs", "schedule", "at"]).code(2).assert_stderr_contains("choose cron, systemd or launchd");
}

fn read_last_event(env: &TestEnvironment, name: &str) -> Value {
    serde_json::from_str(env.read_file(&format!("results/{name}.jsonl")).lines().last().unwrap()).unwrap()
}

#[test]
#[ignore = "needs GNU parallel"]
fn multi_repository_recipe_resumes_failed_runs() {
    let mut env = TestEnvironment::new();
    let server = MockServer::with_script(|request, _| {
        if request.get_tool_results().is_empty() {
            build_write_tool_call("NOTE", "x")
        } else {
            build_text_reply("Done.")
        }
    });
    env.connect_server(&server);
    let repositories = ["one", SPECIAL_CHARACTER_NAME, "late"].map(|name| format!("../{name}"));
    let create_repository = |repository: &String| drop(env.write_file(&format!("{repository}/README"), ""));
    repositories[..2].iter().for_each(create_repository);
    env.write_file("repos.txt", repositories.join("\n"));
    env.write_file("task.md", "Leave a note.");
    env.run_shell(&find_example("jobs", "repos.txt")).code(1);
    assert_eq!(["1", "2", "3"].map(|line| read_last_event(&env, line)["type"].take()), ["final", "final", "error"]);
    assert_contains(&server.get_last_request().get_text_by_role("user"), "Leave a note.");

    create_repository(&repositories[2]);
    env.run_shell(&find_example("jobs", "repos.txt")).success();
    assert!(repositories.iter().all(|repository| env.has_path(&format!("{repository}/NOTE"))));
    assert_eq!(server.count_requests(), 6);
}

#[test]
#[ignore = "needs GNU parallel"]
fn multi_host_recipe_runs_on_each_host() {
    let mut env = TestEnvironment::new();
    let server = MockServer::with_script(|request, _| {
        request.get_tool_results().first().map_or_else(|| build_read_tool_call("name"), build_text_reply)
    });
    env.connect_server(&server);
    // The `ssh` stub runs its arguments in a shell in the host's home directory and forwards stdin.
    env.install_script("ssh", r#"cd "../$1"; shift; exec sh -c "$*""#);
    let hosts = ["alpha", "beta"];
    hosts.iter().for_each(|host| drop(env.write_file(&format!("../{host}/src/app/name"), host)));
    env.write_file("hosts.txt", hosts.join("\n"));
    env.write_file("task.md", "Who are you?");
    env.run_shell(&find_example("jobs", "hosts.txt")).success();
    hosts.iter().for_each(|host| assert_contains(read_last_event(&env, host)["content"].as_str().unwrap(), host));
}

#[test]
fn ci_recipe_exit_code_reflects_review_result() {
    let replies = [
        build_text_reply("Fine.\nPASS"),
        build_text_reply("It would PASS, but no.\nFAIL"),
        ScriptedReply::from_error(401, "authentication_error", "no"),
    ];
    let (mut env, server) = TestEnvironment::with_model(replies);
    env.set_var("BASE", "HEAD~1");
    let commit = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm change";
    env.run_shell(&format!("git init -q; echo old > a; {commit}; echo new > a; {commit}")).success();
    let recipe = find_example("jobs", "git diff");
    env.run_shell(&recipe).success().stdout_eq("Fine.\nPASS\n");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "-old\n+new");
    env.run_shell(&recipe).code(1);
    env.run_shell(&recipe).code(3);
}
