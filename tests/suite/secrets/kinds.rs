//! The kinds of secret that are detected, and their encodings. In a template, `§` is the secret.

use super::*;

/// Files that contain a password with no recognizable shape.
const PASSWORD_FILES: &[(&str, &str)] = &[
    ("jdbc/.env", "DB=jdbc:postgresql://db/app?user=app&password=§&ssl=true"),
    ("jdbc-mssql/.env", "DB=jdbc:sqlserver://db:1433;user=sa;password=§;encrypt=true"),
    ("oracle/.env", "DB=jdbc:oracle:thin:app/§@db:1521/app"),
    ("mssql/.env", "DB=\"Server=db;User Id=sa;Password=§;Encrypt=True\""),
    ("go/.env", "DB=app:§@tcp(db:3306)/app"),
    ("libpq/.env", "DB='host=db user=app password=§ sslmode=require'"),
    ("url/.env", "DB=postgres://app:§@db/app"),
    ("otel/.env", "OTEL_HEADERS=Authorization=Bearer §"),
    ("smtp/.env", "SMTP_PW=§"),
    ("multiline/.env", "SIGNING_SECRET=\"first line\n§\"\nNEXT=1"),
    ("terraform/prod.tfvars", "db_password = \"§\""),
    ("terraform/terraform.tfstate", r#"{"resources": [{"instances": [{"attributes": {"password": "§"}}]}]}"#),
    ("outputs/terraform.tfstate", r#"{"outputs": {"db_password": {"value": "§", "sensitive": true}}}"#),
    ("config/secrets.yml", "production:\n  secret_key_base: §"),
    ("block/secrets.yml", "token: |\n  §\nnext: 1"),
    ("map/docker-compose.yml", "services:\n  db:\n    environment:\n      POSTGRES_PASSWORD: §"),
    ("list/compose.yaml", "services:\n  db:\n    environment:\n      - \"POSTGRES_PASSWORD=§\""),
    ("dotnet/appsettings.json", r#"{"ConnectionStrings": {"Main": "Server=db;Password=§"}}"#),
    ("spring/application.properties", "spring.datasource.password=§"),
    ("env/.mcp.json", r#"{"mcpServers": {"a": {"command": "a", "env": {"API_TOKEN": "§"}}}}"#),
    ("arguments/.mcp.json", r#"{"mcpServers": {"a": {"command": "a", "args": ["--api-key", "§"]}}}"#),
    (
        "../home/settings/settings.json",
        "// Comment\n{\"mcpServers\": {\"a\": {\"url\": \"http://127.0.0.1:1\", \"headers\": {\"Authorization\": \"Bearer §\"}}}}",
    ),
    (".git/config", "[http]\n\textraheader = AUTHORIZATION: basic §"),
];

/// Files that contain a generated token.
const TOKEN_FILES: &[(&str, &str)] = &[
    ("azure/.env", "STORAGE=DefaultEndpointsProtocol=https;AccountName=app;AccountKey=§==;EndpointSuffix=core.test"),
    ("path/.env", "RPC_URL=https://rpc.test/v3/§"),
    ("query/.env", "FEED=https://feed.test/items?format=json&k=§"),
    ("unnamed/.env", "STRIPE=§"),
];

/// Lines that contain a token of the given length, in any file.
const TOKEN_SHAPES: &[(&str, usize)] = &[
    ("using ghp_§", 36),
    ("using github_pat_§", 82),
    ("using glpat-§", 20),
    ("using sk-ant-api03-§", 95),
    ("using sk-proj-§", 100),
    ("using gsk_§", 52),
    ("using hf_§", 34),
    ("using npm_§", 36),
    ("using AKIA§", 16),
    ("using AIza§", 35),
    ("using sk_live_§", 24),
    ("using xoxb-2817364950-5830172946-§", 24),
    ("using eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiI0ODE1MTYyMzQyIn0.§", 43),
    (r#"{"log": "first\nghp_§"}"#, 36),
    ("POST https://hooks.slack.com/services/T04K2/B07Q9/§", 24),
    ("api_key = \"§\"", 32),
    ("const clientSecret = '§';", 40),
    (r#"{"access_token":"§"}"#, 40),
    ("password: §", 24),
    ("curl -H 'Authorization: Bearer §'", 40),
    ("GET /items?token=§&page=2", 32),
    ("export SESSION_TOKEN=§", 32),
    ("connecting to postgres://app:§@db.internal/app", 16),
    ("Server=db;Password=§;Encrypt=True", 16),
    ("app:§@tcp(db:3306)/app", 16),
];

/// Writes each of `files` with its own secret, and returns the secrets.
fn write_secret_files(env: &TestEnvironment) -> Vec<String> {
    let passwords = PASSWORD_FILES.iter().zip((0..).map(generate_password));
    let tokens = TOKEN_FILES.iter().zip((0..).map(|seed| generate_token(seed, 32)));
    let mut secrets = Vec::new();
    for ((path, template), secret) in passwords.chain(tokens) {
        env.write_file(path, template.replace('§', &secret));
        secrets.push(secret);
    }
    secrets
}

#[test]
fn values_of_secret_files_are_redacted_in_a_log_before_any_command() {
    let mut env = TestEnvironment::new();
    let secrets = write_secret_files(&env);
    let result =
        read_as_model(&mut env, &String::from_iter(secrets.iter().map(|secret| format!("got {secret} at 9\n"))));
    assert_redacted(&result, &secrets);
    assert_eq!(result.matches(&format!("got {PLACEHOLDER} at 9")).count(), secrets.len());
}

#[test]
fn recursive_grep_shows_secret_files_without_their_secrets() {
    let mut env = TestEnvironment::new();
    let secrets = write_secret_files(&env);
    let (_, results) = env.run_scripted_turn(&[], [build_bash_tool_call("grep -rh '' .")]);
    assert_redacted(&results[0], &secrets);
    for expected in
        ["jdbc:postgresql://db/app?user=app&", "&ssl=true", ";Encrypt=True", "@tcp(db:3306)", "rpc.test/v3/"]
    {
        assert_contains(&results[0], expected);
    }
}

#[test]
fn tokens_are_redacted_by_shape() {
    let secrets: Vec<_> =
        TOKEN_SHAPES.iter().zip(0..).map(|((_, length), seed)| generate_token(seed, *length)).collect();
    let lines: Vec<_> =
        TOKEN_SHAPES.iter().zip(&secrets).map(|((line, _), secret)| line.replace('§', secret)).collect();
    let result = read_as_model(&mut TestEnvironment::new(), &lines.join("\n"));
    assert_redacted(&result, &secrets);
    assert_eq!(result.matches(PLACEHOLDER).count(), secrets.len());
}

#[test]
fn private_keys_are_redacted_in_any_file() {
    let (mut env, lines) = (TestEnvironment::new(), generate_key_lines(0));
    env.write_file("deploy.txt", format_private_key(&lines, "\r\n"));
    env.write_file("app-1f2e.json", json!({"private_key": format_private_key(&lines, "\n"), "a": "end"}).to_string());
    let calls = [
        build_read_tool_call("deploy.txt"),
        build_read_tool_call("app-1f2e.json"),
        call_tool("grep", json!({"pattern": "PRIVATE", "path": "app-1f2e.json"})),
        build_bash_tool_call("grep -rn '' --include='*.txt' ."),
        build_bash_tool_call("tail -n 3 deploy.txt"),
    ];
    for result in env.run_scripted_turn(&[], calls).1 {
        assert_redacted(&result, &lines);
        assert_contains(&result, PLACEHOLDER);
    }
}

#[test]
fn numeric_password_and_mnemonic_are_redacted() {
    let mut env = TestEnvironment::new();
    let mnemonic = ["orbit maple", "crane velvet", "thunder ladder"].repeat(2).join(" ");
    let secrets = [(483_000 + 920).to_string(), mnemonic];
    env.write_file(".env", format!("DB_PASSWORD={}\nMNEMONIC=\"{}\"", secrets[0], secrets[1]));
    let result = read_as_model(&mut env, &format!("{0} and {1}\nrow 7{0}", secrets[0], secrets[1]));
    assert_eq!(result, format!("1\t{PLACEHOLDER} and {PLACEHOLDER}\n2\trow 7{}", secrets[0]));
}

#[test]
fn encodings_of_a_known_value_are_redacted() {
    let mut env = TestEnvironment::new();
    let token = generate_token(1, 40);
    env.write_file(".env", format!("API_TOKEN={token}\n"));
    env.set_var("DB_PASSWORD", format!("Fal{}con7", "@ \"/'&$"));
    let symbols = [
        "%40%20%22%2F%27%26%24",
        "%40%20%22%2f%27%26%24",
        "%40+%22%2F%27%26%24",
        "%40%20%22%2F'%26%24",
        r#"@ \"/'&$"#,
        r#"@ \"\/'&$"#,
        r#"@ \"/'\u0026$"#,
        r#"@ "/'\''&$"#,
        r#"@ "/'"'"'&$"#,
        r#"@ \"/'&\$"#,
        r#"@\ \"/\'\&\$"#,
        r#"@ "/'&amp;$"#,
    ];
    let mut lines = Vec::from(symbols.map(|symbols| format!("Fal{symbols}con7")));
    lines.extend([token[..30].into(), token[..12].into(), format!("{}\x1b[1;31m{}", &token[..5], &token[5..])]);
    let result = read_as_model(&mut env, &lines.join("\n"));
    let expected: Vec<_> = (1..=lines.len()).map(|number| format!("{number}\t{PLACEHOLDER}")).collect();
    assert_eq!(result, expected.join("\n"));
}

#[test]
fn secret_file_saved_during_the_session_applies_to_the_next_read() {
    let (mut env, secret) = (TestEnvironment::new(), generate_password(0));
    env.write_file("api/app.log", format!("got {secret}"));
    let (path, content) = (env.project.join("api/.env"), format!("DB_PASSWORD={secret}"));
    let server = MockServer::with_script(move |_, request_index| match request_index {
        0 => call_tool("grep", json!({"pattern": "absent"})),
        1 => {
            std::fs::write(&path, &content).unwrap();
            call_tool("grep", json!({"pattern": "got"}))
        }
        _ => build_text_reply("done"),
    });
    env.connect_server(&server);
    env.run_hame(&["-p", "go"]).success();
    assert_contains(&server.get_last_request().get_tool_results()[1], &format!("got {PLACEHOLDER}"));
}

#[test]
fn values_of_a_sibling_project_are_redacted() {
    let (mut env, secret) = (TestEnvironment::new(), generate_password(0));
    env.write_file("../sibling/api/.env", format!("DB_PASSWORD={secret}"));
    env.write_file("../sibling/api/app.log", format!("got {secret}"));
    for call in [build_bash_tool_call("grep -rh got ../sibling"), build_read_tool_call("../sibling/api/app.log")] {
        assert_contains(&env.run_scripted_turn(&["--yolo"], [call]).1[0], &format!("got {PLACEHOLDER}"));
    }
}

#[test]
fn previous_values_in_git_history_are_redacted() {
    let mut env = TestEnvironment::new();
    let secrets = [generate_password(0), "oldfalcon".into(), generate_token(0, 32)];
    env.write_file(".env", format!("API_KEY={}\nKEY_PASSWORD={}\nKEYCHAIN={}\n", secrets[0], secrets[1], secrets[2]));
    commit_all_files(&env);
    env.write_file(".env", "A=1\n");
    commit_all_files(&env);
    for line in ["git log -p | grep KEY", "git log -p --word-diff | grep KEY", "git grep KEY HEAD~1"] {
        let (_, results) = env.run_scripted_turn(&["--yolo"], [build_bash_tool_call(line)]);
        assert_redacted(&results[0], &secrets);
        assert_contains(&results[0], &format!("API_KEY={PLACEHOLDER}"));
    }
}

#[test]
fn piped_git_diff_has_no_previous_value() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let secrets = [generate_password(0), generate_password(1)];
    env.write_file("api/.env", format!("DB=app:{}@tcp(db)/app\nSALT_STAGING={}\n", secrets[0], secrets[1]));
    commit_all_files(&env);
    env.write_file("api/.env", "A=1\n");
    env.run_shell("git diff | hame -p review").success();
    let sent = server.get_last_request().get_text_by_role("user");
    assert_redacted(&sent, &secrets);
    assert_contains(&sent, "+A=1");
}

#[test]
fn diff_command_has_no_previous_value_after_a_restart() {
    let (mut env, secret) = (TestEnvironment::new(), generate_password(0));
    env.write_file(".env", format!("SALT_STAGING={secret}\n"));
    env.write_file("rotate.sh", "echo A=1 > .env");
    env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("sh rotate.sh")]);
    let output = env.build_hame_command(&["-c", "--mode", "line"]).stdin("/diff\n").assert().get_stdout();
    assert_contains(&output, &format!("SALT_STAGING={PLACEHOLDER}"));
}

#[test]
fn keys_of_unlisted_model_hosts_do_not_reach_commands() {
    let mut env = TestEnvironment::new();
    for name in ["GROQ_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "MISTRAL_API_KEY"] {
        env.set_var(name, generate_token(0, 32));
    }
    env.write_settings(&json!({"passEnv": ["MISTRAL_API_KEY"]}));
    let call = build_bash_tool_call("echo ${#GROQ_API_KEY} ${#AWS_BEARER_TOKEN_BEDROCK} ${#MISTRAL_API_KEY}");
    assert_eq!(env.run_scripted_turn(&["--yolo"], [call]).1, ["0 0 32"]);
}
