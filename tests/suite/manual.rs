//! Checks that the manual's examples run and that the files generated from the flag table are current.

use serde_json::json;
use snapbox::file;

use crate::support::manual::{find_example, read_code_blocks};
use crate::support::*;

/// Pages whose examples need only a model. The other pages' examples run in their features' tests.
const STANDALONE_PAGES: [&str; 7] =
    ["scripting", "providers", "permissions", "tools", "sessions", "settings", "extending"];

fn collect_code_blocks(language: &str) -> Vec<String> {
    let files = STANDALONE_PAGES.map(|page| format!("man/{page}.md")).into_iter().chain(["README.md".into()]);
    files
        .flat_map(|file| read_code_blocks(&file))
        .filter(|(kind, _)| kind == language)
        .map(|(_, block)| block)
        .collect()
}

#[test]
fn shell_examples_run() {
    let examples = collect_code_blocks("sh");
    assert!(examples.len() > 10);
    // The install tests cover the `cargo` examples.
    for lines in examples.iter().filter(|lines| !lines.starts_with("cargo ")) {
        let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
        server.add_json_route("/v1/models", json!({"data": [{"id": "claude-opus-5-6"}]}));
        std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures"), env.project.join("fixtures"))
            .unwrap();
        // A failure early in a pipeline does not affect the exit status, so check stderr too.
        let stderr = env.run_shell(lines).success().get_stderr();
        assert!(
            stderr.lines().all(|line| !line.starts_with("hame: ") || line.contains("list is not live")),
            "{lines}{stderr}"
        );
    }
}

#[test]
fn settings_examples_are_valid() {
    let examples = collect_code_blocks("jsonc");
    assert!(!examples.is_empty());
    for settings in examples {
        let env = TestEnvironment::new();
        env.write_file("../home/settings/settings.json", settings);
        env.run_hame(&["tool", "--list"]).success().stderr_eq("");
    }
}

fn write_settings(env: &TestEnvironment, settings: String) {
    env.write_file("../home/settings/settings.json", settings);
}

#[test]
fn provider_example_connects_local_model() {
    let (mut env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("local")]));
    write_settings(&env, find_example("providers", "apiKeyEnv").replace("http://127.0.0.1:8080", &server.url));
    env.set_var("MY_KEY", FAKE_API_KEY).run_hame(&["-p", "go", "--max-cost", "1"]).success().stdout_eq("local\n");
    assert_eq!(server.get_last_request().body["model"], "qwen");
}

#[test]
fn custom_tool_example_runs() {
    let mut env = TestEnvironment::new();
    write_settings(&env, find_example("extending", "count_bytes"));
    assert_eq!(env.run_scripted_turn(&["--safe"], [call_tool("count_bytes", json!({"text": "a"}))]).1[0].trim(), "13");
}

#[test]
fn hooks_example_runs() {
    let mut env = TestEnvironment::new();
    write_settings(&env, find_example("extending", "beforeTool"));
    let (run, results) = env.run_scripted_turn(
        &["--yolo"],
        [
            build_bash_tool_call("echo DROP TABLE"),
            build_write_tool_call("test.sh", "if"),
            build_write_tool_call("test.sh", "true"),
        ],
    );
    run.success().assert_stderr_contains("checking: sh test.sh");
    assert_contains(&results[0], "ask a person first");
    assert_contains(&results[1], "The afterEdit hook failed");
    assert_contains(&env.read_file("../home/hame.log"), r#""event":"done""#);
}

/// `SNAPSHOTS=overwrite cargo test` regenerates the man page.
#[test]
fn man_page_matches_flag_table() {
    TestEnvironment::new().run_hame(&["help", "--roff"]).success().stdout_eq(file!["../../man/hame.1"].raw());
}

#[test]
fn manual_pages_are_embedded_and_linked_from_readme() {
    let (env, readme) = (TestEnvironment::new(), include_str!("../../README.md"));
    for page in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/man")).unwrap().map(|entry| entry.unwrap().path())
    {
        if let Some(topic) = page.file_name().unwrap().to_str().unwrap().strip_suffix(".md") {
            assert_eq!(env.run_hame(&["help", topic]).success().get_stdout(), std::fs::read_to_string(&page).unwrap());
            assert_contains(readme, &format!("](man/{topic}.md)"));
        }
    }
}

#[test]
fn unknown_help_topic_suggests_closest_match() {
    let env = TestEnvironment::new();
    env.run_hame(&["help", "permisions"]).code(2).assert_stderr_contains("Did you mean `permissions`?");
}

#[test]
fn completion_scripts_contain_all_flags() {
    let env = TestEnvironment::new();
    let page = env.run_hame(&["help", "--roff"]).get_stdout().replace("\\-", "-");
    let flags: Vec<_> = page
        .split("--")
        .skip(1)
        .filter_map(|rest| rest.split([' ', '\\', ',']).next().filter(|name| !name.is_empty()))
        .collect();
    assert!(flags.len() > 30);
    for (shell, prefix) in [("bash", "--"), ("zsh", "--"), ("fish", "-l ")] {
        let script = env.run_hame(&["completions", shell]).success().get_stdout();
        flags.iter().for_each(|flag| assert_contains(&script, &format!("{prefix}{flag}")));
    }
}

#[test]
#[ignore = "needs bash, zsh and fish"]
fn completions_work_in_bash_fish_and_zsh() {
    let env = TestEnvironment::new();
    env.run_shell("for shell in bash zsh fish; do hame completions $shell > $shell; done").success();
    let complete_in_bash = |words: &str, word_index: u32| {
        env.run_shell(&format!(
            "bash -c '. ./bash; COMP_WORDS=({words}) COMP_CWORD={word_index}; _hame; echo ${{COMPREPLY[@]}}'"
        ))
        .success()
        .get_stdout()
    };
    assert_eq!(
        [
            complete_in_bash("hame ses", 1),
            complete_in_bash("hame --mode in", 2),
            complete_in_bash("hame sessions --f", 2)
        ],
        ["sessions\n", "inline\n", "--format\n"]
    );
    let complete_in_fish = |line: &str| {
        env.run_shell(&format!("fish --no-config -c 'source fish; complete -C \"{line}\"' | cut -f 1"))
            .success()
            .get_stdout()
    };
    assert_eq!(
        [complete_in_fish("hame sess"), complete_in_fish("hame --mode inl"), complete_in_fish("hame help permi")],
        ["sessions\n", "inline\n", "permissions\n"]
    );
    // zsh completion requires a terminal, which the `zpty` module provides. The command line is invalid without
    // completion.
    let session = r#"zmodload zsh/zpty; zpty z zsh -f; zpty -w z 'fpath=($PWD $fpath); autoload compinit; compinit -u -D'
        zpty -w z $'hame sessions --for\tjs\t; echo $((6*7))'; zpty -r z seen '*42*'; print -r -- $seen"#;
    env.write_file("session.zsh", session);
    assert_contains(
        &env.run_shell("mv zsh _hame; TERM=dumb zsh -f session.zsh").success().get_stdout(),
        "no sessions in this directory",
    );
}
