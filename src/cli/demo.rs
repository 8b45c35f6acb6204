//! `--demo`: the scripted provider runs the real tools in a temporary copy of a small project with a failing test.

use std::fs;

use tempfile::TempDir;

use super::{Args, run};
use crate::agent::{Options, Start};
use crate::config::AppDirectories;
use crate::context::{Level, Result};
use crate::model::Endpoint;
use crate::provider::select::ModelSelection;
use crate::{NAME, ui};

pub const PROMPT: &str = "fix the failing test";

const FILES: [(&str, &str); 3] = [
    ("project/total.sh", include_str!("../../fixtures/demo/total.sh")),
    ("project/test.sh", include_str!("../../fixtures/demo/test.sh")),
    ("replies.json", include_str!("../../fixtures/demo/replies.json")),
];

/// Creates a temporary directory with the demo project, settings and state, and returns `Options` restricted to that
/// directory.
pub fn create_demo_project() -> Result<(TempDir, Options)> {
    let directory = tempfile::Builder::new().prefix(concat!(env!("CARGO_PKG_NAME"), "-demo-")).tempdir()?;
    let root = directory.path().canonicalize()?;
    fs::create_dir(root.join("project"))?;
    for (name, content) in FILES {
        fs::write(root.join(name), content)?;
    }
    let script = root.join("replies.json").to_string_lossy().into_owned();
    let options = Options {
        choice: ModelSelection {
            provider: Some(Endpoint::SCRIPTED.into()),
            model: Some(script),
            ..ModelSelection::default()
        },
        cwd: Some(root.join("project")),
        // Allow the test command without a sandbox, so that the demo runs on systems that have no sandbox.
        allow: vec!["unsandboxed:sh test.sh".into()],
        directories: Some(AppDirectories {
            home: root.join("home"),
            settings: root.join("settings"),
            state: root.join("state"),
        }),
        ..Options::default()
    };
    Ok((directory, options))
}

pub fn run_demo(args: &Args) -> Result<()> {
    let (_directory, options) = create_demo_project()?;
    ui::print_notice(&format!(
        "this demo is scripted: no model is used.\nThe tools really run, in a temporary directory.\n\nTask: {PROMPT}\n"
    ));
    let options = Options { level: Level::Yolo, no_save: true, ..options };
    run::run_single_turn(args, || Ok((options, Start::New, PROMPT.into())))?;
    ui::print_notice(&format!(
        "that was the demo, and its directory has been removed. To start: `{NAME} login`, then `{NAME}` in a project."
    ));
    Ok(())
}
