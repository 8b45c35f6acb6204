//! Redaction by kind of secret, by encoding and by path. Every secret is generated at run time, so that the repository
//! contains nothing that a secret scanner reports.

mod edits;
mod kinds;
mod public_values;
mod routes;

use serde_json::json;

use crate::support::*;

pub const PLACEHOLDER: &str = "[hame: credential hidden]";

/// Returns `length` random letters and digits, determined by `seed`.
pub fn generate_token(seed: usize, length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    (0..length).map(|_| rng.alphanumeric()).collect()
}

/// Returns a password as a person would choose it, which has no recognizable shape.
fn generate_password(seed: usize) -> String {
    format!("Falcon{}ridge", 700 + seed)
}

/// Returns the lines of the body of a private key.
fn generate_key_lines(seed: usize) -> Vec<String> {
    [64, 64, 64, 24].into_iter().enumerate().map(|(index, length)| generate_token(seed + index, length)).collect()
}

fn format_private_key(lines: &[String], separator: &str) -> String {
    let format_marker = |position: &str| format!("-----{position} RSA PRIVATE {}-----", "KEY");
    [format_marker("BEGIN"), lines.join(separator), format_marker("END")].join(separator)
}

/// Asserts that `text` contains none of `secrets`, and names all that it contains.
#[track_caller]
fn assert_redacted(text: &str, secrets: &[impl AsRef<str>]) {
    let leaked: Vec<_> = secrets.iter().map(AsRef::as_ref).filter(|secret| text.contains(secret)).collect();
    assert!(leaked.is_empty(), "{leaked:?} leaked in:\n{text}");
}

/// Returns the content of every file in `directory`.
fn read_directory_files(directory: &std::path::Path) -> String {
    let contents =
        directory.read_dir().into_iter().flatten().flatten().filter_map(|entry| std::fs::read(entry.path()).ok());
    contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

fn commit_all_files(env: &TestEnvironment) {
    env.run_shell("git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm change")
        .success();
}

/// Returns the result of a `read` of a file with `content`.
fn read_as_model(env: &mut TestEnvironment, content: &str) -> String {
    env.write_file("logs/app.log", content);
    env.run_scripted_turn(&[], [build_read_tool_call("logs/app.log")]).1.remove(0)
}
