//! Starts and lists an environment's live sessions, and stops them when the test ends.

use serde_json::Value;

use super::{CapturedOutput, HAME_BINARY, TestEnvironment};

impl TestEnvironment {
    /// Runs `hame --detach` with `arguments`, and returns the session's id.
    #[track_caller]
    pub fn start_detached_session(&self, arguments: &[&str]) -> String {
        self.run_hame(&[&["--detach"], arguments].concat()).success().get_stdout().trim().into()
    }

    /// Returns the rows of `hame ps --json`, or none if the command fails.
    pub fn list_live_sessions(&self) -> Vec<Value> {
        let output = self.build_command(HAME_BINARY).current_dir(&self.root).args(["ps", "--json"]).output();
        let stdout = output.map(|output| output.stdout).unwrap_or_default();
        serde_json::Deserializer::from_slice(&stdout).into_iter().map_while(Result::ok).collect()
    }
}

impl Drop for TestEnvironment {
    /// A session outlives its terminal, and would retry the mock model forever.
    fn drop(&mut self) {
        let Some((_, state_directory)) = self.variables.iter().find(|(name, _)| name == "HAME_STATE_DIR") else {
            return;
        };
        if std::path::Path::new(state_directory)
            .join("live")
            .read_dir()
            .is_ok_and(|mut sockets| sockets.next().is_some())
        {
            for row in self.list_live_sessions() {
                let _ = self.build_command(HAME_BINARY).args(["stop", row["id"].as_str().unwrap_or_default()]).output();
            }
        }
    }
}
