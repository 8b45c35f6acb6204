//! Secret redaction: commands receive the unredacted values, which are neither sent to the model nor stored.

use serde_json::json;

use super::Verdict::{Allowed, Prompted};
use crate::support::*;

const TOKEN: &str = "tok_9fK2mQ7xL4pZ8vB1nC6d";
const PLACEHOLDER: &str = "[hame: credential hidden]";

fn read_state_files(env: &TestEnvironment) -> String {
    let files = env.home.join("state").read_dir().unwrap().flatten();
    files
        .filter_map(|file| std::fs::read(file.path()).ok())
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .collect()
}

#[test]
fn grep_output_redacts_only_secret_values() {
    let mut env = TestEnvironment::new();
    let lines = [
        format!("export API_TOKEN=\"{TOKEN}\" # live"),
        "DB_HOST=localhost".into(),
        "DB_PASSWORD=hunter2".into(),
        "DATABASE_URL=postgres://app:Sw0rdf1sh!x@db.internal/app".into(),
        "MAX_TOKENS=4096".into(),
        "SESSION_SECRET=copied-from-the-example".into(),
    ];
    env.write_file("apps/web/.env", format!("\u{feff}{}\r\n", lines.join("\r\n")));
    env.write_file("apps/web/.env.example", "SESSION_SECRET=copied-from-the-example");
    env.write_file("deploy/prod.env", "REGION=eu\rSTRIPE=sk4eC39HqLyjWDarjtT1zdp7dc\r");
    env.write_file(
        "tls/a.key",
        "-----BEGIN PRIVATE KEY-----\nMadeUpMadeUpMadeUpMadeUpMadeUp\n-----END PRIVATE KEY-----\n",
    );
    let (_, results) = env.run_scripted_turn(&[], [build_bash_tool_call("grep -rh --exclude-dir=.git '' .")]);
    for expected in ["DB_HOST=localhost", "@db.internal/app", "MAX_TOKENS=4096", &format!("DB_PASSWORD={PLACEHOLDER}")]
    {
        assert_contains(&results[0], expected);
    }
    assert_eq!(results[0].matches("copied-from-the-example").count(), 2);
    let stored = read_state_files(&env);
    assert_contains(&stored, "DB_HOST=localhost");
    for secret in [TOKEN, "hunter2", "Sw0rdf1sh", "sk4eC39", "MadeUp"] {
        assert_not_contains(&results[0], secret);
        assert_not_contains(&stored, secret);
    }
}

#[test]
fn commands_receive_real_secrets_while_output_is_redacted() {
    let mut env = TestEnvironment::new();
    env.set_var("AWS_SECRET_ACCESS_KEY", "wJalrMadeUp/K7MDENG/bPxRfiCY").set_var("AWS_REGION", "eu-central-1");
    let files = [
        (".npmrc", "//registry.example/:_authToken=first-Made-Up-1"),
        (".m2/settings.xml", "<settings>\n  <password>second-Made-Up-2</password>\n</settings>"),
        (".gradle/gradle.properties", "mavenPassword=third-Made-Up-3"),
        (".gem/credentials", "---\n:rubygems_api_key: fourth-Made-Up-4"),
        (".netrc", "machine a.example login me password fifth-Made-Up-5"),
        (".config/composer/auth.json", r#"{"http-basic":{"a":{"username":"me","password":"sixth-Made-Up-6"}}}"#),
    ];
    let mut script = "printenv AWS_SECRET_ACCESS_KEY AWS_REGION\n".to_owned();
    for (path, content) in files {
        env.write_file(&format!("../home/{path}"), content);
        script += &format!("cat ~/{path}\n");
    }
    env.write_file("build.sh", script);
    let (_, results) = env
        .run_scripted_turn(&["--auto"], [build_bash_tool_call("sh build.sh | tee log"), build_read_tool_call("log")]);
    assert_eq!(env.read_file("log").matches("Made").count(), 7);
    assert_eq!(results.len(), 2);
    for result in results {
        assert_eq!((result.matches("Made").count(), result.matches(PLACEHOLDER).count()), (0, 7), "{result}");
        assert_contains(&result, "eu-central-1");
    }
}

#[test]
fn secret_split_across_output_chunks_is_redacted() {
    let mut env = TestEnvironment::new();
    env.set_var("SERVICE_TOKEN", TOKEN);
    let chunked_print =
        "for i in $(seq 0 2 ${#SERVICE_TOKEN}); do printf %s \"${SERVICE_TOKEN:i:2}\"; sleep 0.02; done; printf ' to'";
    let replies = [
        build_bash_tool_call(chunked_print),
        call_tool("bash", json!({"command": chunked_print, "background": true})),
        call_tool("task", json!({"action": "wait", "id": 1})),
        build_bash_tool_call("printf %s \"${SERVICE_TOKEN:0:20}\""),
    ];
    let (run, results) = env.run_scripted_turn(&["--auto", "--jsonl"], replies);
    assert_eq!(results[0], format!("{PLACEHOLDER} to"));
    assert_eq!(results[3], PLACEHOLDER);
    assert_contains(&results[1..3].concat(), PLACEHOLDER);
    assert_not_contains(&(run.get_stdout() + &results.concat()), "tok_");
}

#[test]
fn secret_file_created_during_session_is_redacted() {
    let mut env = TestEnvironment::new();
    let create_secret_file = "mkdir -p a/b && echo \"API_KEY=$(echo dC6Bv8Zp4Lx7Qm2Kf9 | rev)\" > a/b/.env.local";
    let (_, results) = env.run_scripted_turn(
        &["--auto"],
        [
            build_bash_tool_call("echo first"),
            build_bash_tool_call(create_secret_file),
            build_bash_tool_call("grep -rh API_KEY a"),
        ],
    );
    assert_eq!(results[2], format!("API_KEY={PLACEHOLDER}"));
}

#[test]
fn env_file_values_are_parsed_with_shell_quoting() {
    let mut env = TestEnvironment::new();
    let lines = [
        r#"API_TOKEN="tok_9f8e7d6c5b4a39281706" # the "prod" one"#,
        "AWS_SECRET_ACCESS_KEY=/JalrXUtnFEMI/KMDENG/bPxRfiCYMADEUPKEYab",
        "REDIS_URL=redis://:ab/cdMade9Up77@localhost",
        "QUEUE_URL=amqp://app:12/x@Rabbit9@localhost/jobs",
        r#"SMTP_PASSWORD="correcthorse""#,
        r#"DB_PASSWORD="Quo\"ted9Value""#,
        "PASSWORD_STAGING='battery-staple' # it's old",
        "TLS_KEY=/etc/tls/site.key",
        "REGISTRY=http://localhost:4873/@scope/name",
    ];
    env.write_file(".env", lines.join("\n"));
    let (_, results) = env.run_scripted_turn(
        &["--auto"],
        [build_bash_tool_call("set -a; . ./.env; env"), build_bash_tool_call("grep -r = --include='.e*' .")],
    );
    assert_eq!(results.len(), 2);
    for result in results {
        for secret in ["tok_9f", "JalrX", "Made9Up", "Rabbit9", "correcthorse", "ted9Value", "battery"] {
            assert_not_contains(&result, secret);
        }
        assert_contains(&result, lines[7]);
        assert_contains(&result, lines[8]);
    }
}

#[test]
fn secret_written_after_first_output_is_redacted() {
    let mut env = TestEnvironment::new();
    env.write_file(".env", "A=1\n");
    env.write_file("api/app.js", "");
    let script = "echo start; sleep $3; v=$(echo $2 | rev); echo JWT_SECRET=$v >> $1; echo made $v";
    env.write_file("make.sh", script);
    let replies = [
        build_bash_tool_call("sh make.sh .env 0f1e2d3c4b5a6978 0.2"),
        build_bash_tool_call("sh make.sh api/.env 9a8b7c6d5e4f3a2b 0.01"),
    ];
    let (_, results) = env.run_scripted_turn(&["--auto"], replies);
    assert_eq!(results, [format!("start\nmade {PLACEHOLDER}"), format!("start\nmade {PLACEHOLDER}")]);
    // Checkpoints store the files' contents, so check only for the printed line.
    for printed_line in ["made 8796", "made b2a3"] {
        assert_not_contains(&read_state_files(&env), printed_line);
    }
}

#[test]
fn secret_file_moved_by_first_command_is_redacted() {
    let mut env = TestEnvironment::new();
    env.write_file("api/.env", format!("SECRET={TOKEN}\n"));
    let (_, results) = env.run_scripted_turn(
        &["--auto"],
        [build_bash_tool_call("mv api/.env api/env.bak"), build_bash_tool_call("grep -rh SECRET api")],
    );
    assert_eq!(results[1], format!("SECRET={PLACEHOLDER}"));
}

#[test]
fn non_secret_settings_are_not_redacted() {
    let mut env = TestEnvironment::new();
    let settings = "TOKEN_EXPIRY=86400000\nAUTH_STRATEGY=passport-jwt\nCACHE_KEY=user-profile\nPASSWORD_RESET_ROUTE=reset-password\n";
    env.write_file(".env", format!("{settings}QUEUE_KEY=mail-jobs\nAPI_TOKEN={TOKEN}\n"));
    env.write_file("app.js", format!("{settings}queue('mail-jobs')\n"));
    env.write_file("client.js", format!("use('{TOKEN}')\n"));
    let (_, results) = env.run_scripted_turn(&["--edits"], [build_read_tool_call("app.js")]);
    assert_not_contains(&results[0], PLACEHOLDER);
    assert_contains(&results[0], "mail-jobs");
}

#[test]
fn edit_of_redaction_placeholder_is_explained() {
    let mut env = TestEnvironment::new();
    env.write_file(".env", format!("API_TOKEN={TOKEN}\n"));
    env.write_file("client.js", format!("use('{TOKEN}')\n"));
    let replies = [
        build_read_tool_call("client.js"),
        build_edit_tool_call("client.js", &format!("use('{PLACEHOLDER}')"), "use(token)"),
    ];
    let (_, results) = env.run_scripted_turn(&["--edits"], replies);
    assert_contains(&results[1], "stands for a credential");
    assert_not_contains(&results[1], "nearest");
}

fn commit_all_files(env: &TestEnvironment) {
    let commit = "git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm change";
    let mut shell = std::process::Command::new("sh");
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &env.home);
    assert!(shell.args(["-c", commit]).current_dir(&env.project).status().unwrap().success());
}

#[test]
fn git_diff_of_secret_file_redacts_old_values() {
    let mut env = TestEnvironment::new();
    for version in ["first", "second"] {
        env.write_file(".env", format!("API_TOKEN={version}-Made-Up-1\nA=1\nB=2\nC=3\nD=4\nDB_PASSWORD={version}pw\n"));
        env.write_file("z.py", format!("token = read_{version}_token()\n"));
        commit_all_files(&env);
    }
    env.write_file(".env", "A=1\n");
    for line in ["git diff", "git log -p", "git show", "git log -p --graph --color=always"] {
        let (_, results) = env.run_scripted_turn(&[], [build_bash_tool_call(line)]);
        assert_contains(&results[0], &format!("DB_PASSWORD={PLACEHOLDER}"));
        assert_contains(&results[0], "B=2");
        assert_eq!(results[0].contains("read_second_token"), line != "git diff");
        for secret in ["Made-Up", "firstpw", "secondpw"] {
            assert_not_contains(&results[0], secret);
        }
    }
}

#[test]
fn git_command_printing_denied_file_prompts() {
    let mut env = TestEnvironment::new();
    env.write_file("secrets/plan.txt", "hidden");
    commit_all_files(&env);
    env.write_file("untracked/plan.txt", "hidden");
    let flags = ["--auto", "--deny", "read:secrets/**"];
    for line in ["git show HEAD", "git log -p | cat", "touch a; git grep . HEAD", "git show -s HEAD:secrets/plan.txt"] {
        assert_eq!(super::get_verdict(&mut env, &flags, build_bash_tool_call(line)), Prompted, "{line}");
    }
    assert_eq!(super::get_verdict(&mut env, &flags[1..], build_bash_tool_call("git show HEAD")), Prompted);
    for line in ["git log --oneline", "git show --stat", "git status"] {
        assert_eq!(super::get_verdict(&mut env, &flags[1..], build_bash_tool_call(line)), Allowed, "{line}");
    }
    assert_eq!(
        super::get_verdict(&mut env, &["--deny", "read:untracked/**"], build_bash_tool_call("git show HEAD")),
        Allowed
    );
}

#[test]
fn new_secret_file_in_large_tree_is_redacted_immediately() {
    let mut env = TestEnvironment::new();
    for index in 0..3000 {
        env.write_file(&format!("part{}/module{index}/file", index % 50), "");
    }
    env.write_file("../vault", format!("API_TOKEN={TOKEN}"));
    let copy_secret_call = build_bash_tool_call("cp ../vault part7/module7/.env && grep -rh API_TOKEN part7");
    let (_, results) =
        env.run_scripted_turn(&["--auto"], [build_bash_tool_call("touch first; echo done"), copy_secret_call]);
    assert_eq!(results[1], format!("API_TOKEN={PLACEHOLDER}"));
}

#[test]
fn base64_encoded_secret_is_redacted() {
    let mut env = TestEnvironment::new();
    env.set_var("SERVICE_TOKEN", TOKEN);
    let encode_command =
        "for user in '' a: ab: abc:; do printf %s $user$SERVICE_TOKEN | base64; done; printf plain | base64";
    let (_, results) = env.run_scripted_turn(&["--auto"], [build_bash_tool_call(encode_command)]);
    let lines: Vec<_> = results[0].lines().collect();
    for line in &lines[..4] {
        assert!(line.contains(PLACEHOLDER) && line.len() <= PLACEHOLDER.len() + 12, "{line}");
    }
    assert_eq!(lines[4], "cGxhaW4=");
}

#[test]
fn credential_file_created_mid_session_is_protected() {
    let mut env = TestEnvironment::new();
    let home = env.home.clone();
    let server = MockServer::with_script(move |_, request_index| match request_index {
        0 => build_bash_tool_call("cat print.sh"),
        1 => {
            std::fs::write(home.join(".npmrc"), format!("//registry.example/:_authToken={TOKEN}")).unwrap();
            std::fs::write(home.join(".netrc"), "machine a.example password Hk29dmPq81Zx7Lw0aaB3").unwrap();
            build_bash_tool_call("cat ~/.npmrc")
        }
        2 => build_bash_tool_call("sh print.sh"),
        _ => build_text_reply("done"),
    });
    env.connect_server(&server);
    env.write_file("print.sh", "cat ~/.npmrc; echo; cat ~/.netrc");
    env.run_hame(&["-p", "go", "--auto"]).code(6);
    let results = server.get_last_request().get_tool_results();
    assert_contains(&results[1], "Refused");
    assert_eq!(
        results[2],
        format!("//registry.example/:_authToken={PLACEHOLDER}\nmachine a.example password {PLACEHOLDER}")
    );
}

#[test]
fn base64_encoded_short_password_is_redacted() {
    let mut env = TestEnvironment::new();
    env.write_file("t.env", "DB_PASSWORD=hunter2\n");
    env.write_file("encode.sh", "base64 t.env");
    assert_contains(&env.run_scripted_turn(&["--auto"], [build_bash_tool_call("sh encode.sh")]).1[0], PLACEHOLDER);
}
