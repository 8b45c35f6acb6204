//! Extracts examples from the manual, so that tests run the documented text.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use snapbox::cmd::{Command, OutputAssert};

use super::{HAME_BINARY, TestEnvironment};

/// Returns the language and content of each fenced code block in `file`, a path relative to the crate root.
pub fn read_code_blocks(file: &str) -> Vec<(String, String)> {
    let page = std::fs::read_to_string(format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    blocks.map(|(language, block)| (language.into(), block.into())).collect()
}

/// Returns the only fenced code block in `man/{page}.md` that contains `substring`.
#[track_caller]
pub fn find_example(page: &str, substring: &str) -> String {
    let blocks = read_code_blocks(&format!("man/{page}.md")).into_iter().map(|(_, block)| block);
    let mut matches: Vec<_> = blocks.filter(|block| block.contains(substring)).collect();
    assert_eq!(matches.len(), 1, "examples with {substring:?}");
    matches.remove(0)
}

impl TestEnvironment {
    /// Runs `script` with `sh -e`, with the hame binary and the scripts from `install_script` on `PATH`.
    #[track_caller]
    pub fn run_shell(&self, script: &str) -> OutputAssert {
        let (script_directory, binary_directory) = (self.root.join("bin"), Path::new(HAME_BINARY).parent().unwrap());
        let path =
            format!("{}:{}:{}", script_directory.display(), binary_directory.display(), std::env::var("PATH").unwrap());
        let shell = Command::from_std(self.build_command("sh")).env("PATH", path);
        shell.args(["-ec", script]).stdin("").timeout(Duration::from_secs(120)).assert()
    }

    /// Installs `script` as the executable `name` on the `PATH` of `run_shell`.
    pub fn install_script(&self, name: &str, script: &str) {
        let path = self.write_file(&format!("../bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
}
