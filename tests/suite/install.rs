//! Checks that the binary built by `cargo install` works without the source tree.

use std::path::Path;
use std::process::Command;

use crate::support::*;

const SOURCE_DIRECTORY: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn run_successfully(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

#[test]
#[ignore = "makes two release builds, of the package and of the last commit"]
fn cargo_install_works_from_package_and_git() {
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("echo from a tool > made"),
        build_text_reply("A real turn."),
    ]);
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    let run_cargo =
        |arguments: &[&str]| run_successfully(build_cargo_command().args(arguments).arg("--target-dir").arg(&target));
    run_cargo(&["package", "--locked", "--no-verify", "--allow-dirty"]);
    let name = concat!("hame-", env!("CARGO_PKG_VERSION"));
    // Packaged files have a fixed old mtime, so without `tar -m` cargo would reuse the previous build.
    run_successfully(
        env.build_command("tar").arg("xmzf").arg(target.join(format!("package/{name}.crate"))).current_dir(&env.root),
    );
    let unpacked = env.root.join(name).display().to_string();
    for (source_flag, source) in [("--path", unpacked.clone()), ("--git", format!("file://{SOURCE_DIRECTORY}"))] {
        let root = env.root.join(format!("installed{source_flag}"));
        run_cargo(&["install", "--locked", source_flag, &source, "--root", root.to_str().unwrap()]);
        let _ = std::fs::remove_dir_all(&unpacked);
        let program = root.join("bin/hame");
        assert!(program.metadata().unwrap().len() < 14_000_000);
        assert_contains(&run_successfully(env.build_command(&program).arg("--demo")), "The test passes now.");
        assert_contains(
            &run_successfully(env.build_command(&program).args(["help", "permissions"])),
            include_str!("../../man/permissions.md"),
        );
        assert_eq!(run_successfully(env.build_command(&program).args(["-p", "go", "--yolo"])), "A real turn.\n");
        assert_eq!(env.read_file("made"), "from a tool\n");
    }
}
