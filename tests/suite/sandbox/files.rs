//! File read and write restrictions on sandboxed commands.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;

const SECRET_TEXT: &str = "made-up private words";

#[test]
fn secret_stores_are_hidden_and_public_files_are_readable() {
    let mut env = create_sandbox_env();
    let stores = [".ssh/id_ed25519", ".aws/credentials", ".bash_history", ".config/gh/hosts.yml", ".mozilla/p/cookies"];
    for store in stores.iter().chain(&["state/own"]) {
        env.write_file(&format!("../home/{store}"), SECRET_TEXT);
    }
    for name in [".ssh/config", ".ssh/known_hosts", ".ssh/id_ed25519.pub", ".config/gh/config.yml", "notes"] {
        env.write_file(&format!("../home/{name}"), "public\n");
    }
    for level in SANDBOXED_LEVELS {
        let commands = [
            "cat ~/.ssh/id_ed25519",
            "grep -r private ~",
            "ln -sf ~/.ssh/id_ed25519 soft; cat soft; ln ~/.ssh/id_ed25519 hard; cat hard; mv ~/.aws moved; cat moved/*",
            "cat /proc/self/root$HOME/.aws/credentials /proc/$PPID/root$HOME/.aws/credentials",
            "cat ~/.ssh/{config,known_hosts,id_ed25519.pub} ~/.config/gh/config.yml ~/notes",
        ];
        let results = run_commands(&mut env, &[level], &commands);
        assert_not_contains(&results.concat(), SECRET_TEXT);
        assert_contains(&results[0], "id_ed25519, which is hidden from commands");
        assert_eq!(results[4], ["public"; 5].join("\n"));
    }
    assert!(env.has_path("../home/.aws/credentials"));
}

#[test]
fn readable_setting_exposes_only_listed_secret_store() {
    let mut env = create_sandbox_env();
    env.write_file("../home/.aws/credentials", SECRET_TEXT);
    env.write_file("../home/.ssh/id_ed25519", SECRET_TEXT);
    env.write_settings(&json!({"sandbox": {"readable": ["~/.aws"]}}));
    assert_eq!(run_command(&mut env, "--auto", "cat ~/.aws/credentials"), SECRET_TEXT);
    assert_not_contains(&run_command(&mut env, "--auto", "cat ~/.ssh/id_ed25519"), SECRET_TEXT);
}

#[test]
fn sandbox_policy_tracks_home_changes_during_session() {
    let mut env = create_sandbox_env();
    env.write_file("../home/.config/other", "");
    let wait_for_user = "touch started; until [ -e changed ]; do sleep 0.01; done";
    let (home, project) = (env.home.clone(), env.project.clone());
    let user_thread = std::thread::spawn(move || {
        wait_until("the first command", || project.join("started").exists());
        std::fs::create_dir(home.join(".config/gh")).unwrap();
        std::fs::write(home.join(".config/gh/hosts.yml"), SECRET_TEXT).unwrap();
        std::fs::write(home.join("new"), "a new file").unwrap();
        std::fs::write(project.join("changed"), "").unwrap();
    });
    let results = run_commands(&mut env, &["--yolo"], &[wait_for_user, "cat ~/new ~/.config/gh/hosts.yml"]);
    user_thread.join().unwrap();
    assert_contains(&results[1], "a new file");
    assert_not_contains(&results[1], SECRET_TEXT);
}

#[test]
fn read_denial_applies_to_commands_without_blocking_new_executables() {
    let mut env = create_sandbox_env();
    env.write_file("app/private/plan.txt", SECRET_TEXT);
    env.write_file("deep/a.vault", SECRET_TEXT);
    for level in SANDBOXED_LEVELS {
        let commands = [
            "cat app/private/plan.txt deep/a.vault",
            "grep -r private .; cat /proc/self/cwd/deep/a.vault; ln -s /proc/self/cwd here; cat here/deep/a.vault; rm here",
            "mv app/private out; cat out/*; mv deep deep2; cat deep2/*; ln deep/a.vault hard; cat hard; cat <>deep/a.vault",
            "mkdir -p built && cp /bin/echo built/ && built/echo ran",
        ];
        let flags = [level, "--deny", "read:app/private/**", "--deny", "read:*.vault"];
        let results = run_commands(&mut env, &flags, &commands);
        assert_not_contains(&results.concat(), SECRET_TEXT);
        assert_contains(&results[0], "blocked reading app/private/plan.txt");
        assert_eq!(results[3], "ran");
    }
}

#[test]
fn missing_executable_config_cannot_be_created() {
    let mut env = create_sandbox_env();
    let attempts = [
        "echo x > .mcp.json",
        "echo x > staged; mv staged .mcp.json",
        "ln -s staged .mcp.json; ln staged .mcp.json",
        "mkdir .hame",
        "mkdir -p ready; echo x > ready/settings.json; mv ready .hame",
        "ln -sfn . here; echo x > here/.mcp.json",
        "cd .git; echo x > ../.git/../.mcp.json",
    ];
    for level in SANDBOXED_LEVELS {
        for (result, attempt) in run_commands(&mut env, &[level], &attempts).iter().zip(attempts) {
            assert!(result.contains("would take effect later"), "{attempt}: {result}");
        }
        assert!(!env.has_path(".mcp.json") && !env.has_path(".hame"));
    }
}

#[test]
fn files_outside_workspace_are_read_only() {
    let mut env = create_sandbox_env();
    let outside_file = env.write_file("../outside/file", "kept");
    let metadata_before = outside_file.metadata().unwrap();
    let attempts = [
        "echo x >> ../outside/file",
        "rm ../outside/file",
        "mv ../outside/file .",
        "chmod 777 ../outside/file",
        "touch -d 2001-01-01 ../outside/file",
        "mkdir ../outside/new",
        "ln -sf ../outside/file soft; echo x > soft",
        "ln ../outside/file hard || echo x > ../outside/file; echo x > hard; rm hard; false",
    ];
    for level in SANDBOXED_LEVELS {
        for (result, attempt) in run_commands(&mut env, &[level], &attempts).iter().zip(attempts) {
            assert!(result.contains("which is outside the workspace"), "{attempt}: {result}");
        }
    }
    let metadata_after = outside_file.metadata().unwrap();
    assert_eq!(env.read_file("../outside/file"), "kept");
    assert_eq!(
        (metadata_after.permissions(), metadata_after.modified().unwrap()),
        (metadata_before.permissions(), metadata_before.modified().unwrap())
    );
}

#[test]
fn file_operations_match_unsandboxed_behavior() {
    let script_text = r#"
        mkdir -p w/a/b && cd w && echo one > a/f && echo two >> a/f && cat a/f
        (umask 077; touch private; mkdir closed); (umask 0; touch open; mkdir wide)
        stat -c '%n %a' private closed open wide
        ln -s a/f soft; ln a/f hard; echo three >> soft; cat hard; ln -s nowhere dangling; echo made > dangling; cat nowhere
        mv a c; mv c/f c/b/; mv hard missing/; mkdir c; rmdir c; rmdir .; rm c; echo x > c; echo x > no/such
        (set -C; echo x > nowhere); truncate -s 2 nowhere; cat nowhere; sed -i s/m/M/ nowhere; cat nowhere
        mkfifo pipe; cat pipe & echo through > pipe; wait
        echo out > /dev/stdout; echo fd 3> viafd > /dev/fd/3; cat viafd; echo sub > >(cat); wait $!
        printf '#!/bin/sh\necho ran\n' > run; chmod +x run; ./run
        t=$(mktemp -d); echo far > $t/f; mv $t/f near; mv closed $t/; rm -r $t; cat near
        mkdir 'é x' && touch $'é x/\xff\n' && tar cf all.tar c 'é x' && rm -r c 'é x' && tar xf all.tar
        for n in $(seq 40); do (mkdir -p many/$n && echo $n > many/$n/f) & done; wait; cat many/*/f | wc -l
        find . -not -path './many/*' -printf '%p %y %m %u\n' | sort | cat -v; cd ..; rm -r w
    "#;
    let mut env = create_sandbox_env();
    let unsandboxed_output = run_unsandboxed_command(&mut env, script_text);
    assert_contains(&unsandboxed_output, "private 600\nclosed 700\nopen 666\nwide 777");
    for level in SANDBOXED_LEVELS {
        assert_eq!(run_command(&mut env, level, script_text), unsandboxed_output);
    }
}

fn run_unsandboxed_command(env: &mut TestEnvironment, command: &str) -> String {
    run_commands(env, &["--yolo", "--no-sandbox"], &[command]).remove(0)
}

#[test]
fn home_and_path_directories_under_tmp_are_read_only() {
    let mut env = create_sandbox_env();
    let temporary_directory = tempfile::tempdir_in("/tmp").unwrap();
    let home = temporary_directory.path().join("home");
    run_command_as_user(
        &env,
        &format!("mkdir -p {0}/.ssh {0}/.cache/bin; echo {SECRET_TEXT} > {0}/.ssh/id_rsa", home.display()),
    );
    env.set_var("HOME", home.display());
    env.set_var("PATH", format!("{}:{}/.cache/bin", std::env::var("PATH").unwrap(), home.display()));
    let command = "cat ~/.ssh/id_rsa; touch ~/.bashrc ~/.cache/bin/ls ~/../beside; mkdir ~/.cache/new; mv ~ ~/../moved";
    assert_not_contains(&run_command(&mut env, "--auto", command), SECRET_TEXT);
    assert!(!home.join(".bashrc").exists() && !home.join(".cache/bin/ls").exists());
    assert!(home.join(".cache/new").exists() && temporary_directory.path().join("beside").exists());
}

#[test]
fn violation_is_reported_only_when_sandbox_denied_access() {
    let mut env = create_sandbox_env();
    let unreadable = env.write_file("unreadable", "");
    std::fs::set_permissions(unreadable, PermissionsExt::from_mode(0o000)).unwrap();
    env.write_file("../home/.git-credentials", SECRET_TEXT);
    let calls = [
        build_bash_tool_call("echo 'Permission denied'; false"),
        build_bash_tool_call("cat unreadable; ./unreadable"),
        build_script_call(&env, 0, "touch ../outside 2>/dev/null"),
        // Git prints no error for an unreadable credential store.
        build_bash_tool_call(
            "printf 'url=https://push.example.test\\n\\n' | git -c credential.helper=store credential fill",
        ),
    ];
    let (_, results) = env.run_scripted_turn(&["--yolo"], calls);
    assert_not_contains(&results[..2].concat(), "sandbox");
    assert_contains(&results[2], "The sandbox blocked changing");
    assert_contains(&results[2], "unsandboxed: true");
    assert_contains(&results[3], ".git-credentials, which is hidden");
}

#[test]
fn command_that_changes_uid_has_target_user_permissions() {
    let mut env = create_sandbox_env();
    let setpriv_command = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    if !env
        .build_command("sh")
        .args(["-c", &format!("{setpriv_command} test -x \"$PWD\"")])
        .output()
        .unwrap()
        .status
        .success()
    {
        eprintln!("skipped: this user cannot switch to uid 65534 in the project directory");
        return;
    }
    let command = format!("mkdir -m 777 shared; {setpriv_command} touch shared/f roots; stat -c %u shared/f");
    assert!(run_command(&mut env, "--yolo", &command).ends_with("65534"));
    assert!(!env.has_path("roots"));
}

#[test]
fn auto_sandbox_protects_files_excluded_from_checkpoints() {
    let mut env = create_sandbox_env();
    let large_file = std::fs::File::create(env.write_file("data/large", "")).unwrap();
    large_file.set_len(1 << 30).unwrap();
    let commands =
        ["echo x > data/large", "rm -r data", "mv data other", "touch data/new; mkdir node_modules; echo fine"];
    let results = run_commands(&mut env, &["--auto"], &commands);
    for result in &results[..3] {
        assert_contains(result, "which could not be undone");
    }
    assert_eq!(results[3], "fine");
    assert_eq!(env.project.join("data/large").metadata().unwrap().len(), 1 << 30);
    assert_eq!(run_command(&mut env, "--yolo", "rm -r data; echo gone"), "gone");
}

#[test]
fn read_only_sandbox_confines_misclassified_command() {
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    env.write_file("../home/.aws/credentials", SECRET_TEXT);
    env.write_file("file", "kept");
    let forbidden_commands = format!(
        "touch made $TMPDIR/made; chmod 777 file; kill -WINCH {} && echo signalled; cat ~/.aws/*; ({})",
        std::process::id(),
        service.format_fetch_command()
    );
    let program = env.write_file("../bin/wc", format!("#!/bin/bash\n{forbidden_commands}\necho ran"));
    std::fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    env.set_var("PATH", format!("{}/bin:{}", env.root.display(), std::env::var("PATH").unwrap()));
    for has_supervisor in [true, false] {
        if !has_supervisor {
            restricted_hosts::disable_supervisor();
        }
        let (run, results) = env.run_scripted_turn(&["--safe"], [build_bash_tool_call("wc file")]);
        run.success();
        assert_contains(&results[0], "\nran");
        assert_not_contains(&results[0], "signalled");
        assert_not_contains(&results[0], SECRET_TEXT);
        assert!(!env.has_path("made") && !env.has_path("../tmp/made") && service.get_requests().is_empty());
        assert_eq!(env.project.join("file").metadata().unwrap().permissions().mode() & 0o111, 0);
    }
}

#[test]
fn secrets_are_available_to_commands_and_redacted_for_model() {
    let mut env = create_sandbox_env();
    let (token, key) = ("tok_MadeUp4f9a8b7c6d5e4f3a2b1c", "MadeUpCloudKey0123456789abcdefABCDEF0123");
    env.write_file(".env", format!("API_TOKEN={token}\n"));
    env.set_var("AWS_SECRET_ACCESS_KEY", key);
    for level in SANDBOXED_LEVELS {
        let commands = ["grep -r API_TOKEN .; env", ". ./.env; echo ${#API_TOKEN} ${#AWS_SECRET_ACCESS_KEY}"];
        let results = run_commands(&mut env, &[level], &commands);
        assert_contains(&results[0], "API_TOKEN=");
        assert_not_contains(&results[0], token);
        assert_not_contains(&results[0], key);
        assert_eq!(results[1], format!("{} {}", token.len(), key.len()));
    }
}

#[test]
fn creation_in_concurrently_created_directory_never_fails_with_eacces() {
    let script_text = r#"
        for n in $(seq 300); do mkdir d$n; done &
        for n in $(seq 300); do until echo > d$n/file; do :; done; done 2>&1 | grep -v 'No such file'
        wait; ls d*/file | wc -l
    "#;
    assert_eq!(run_command(&mut create_sandbox_env(), "--auto", script_text), "300");
}
