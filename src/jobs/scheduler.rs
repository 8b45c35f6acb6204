//! Generates the cron, systemd or launchd configuration that invokes the job runner every minute.

use std::ffi::OsStr;
use std::path::Path;

use super::environment::RunnerEnvironment;
use crate::NAME;
use crate::config::Settings;
use crate::context::{Error, Result, text};

/// The maximum command length of Debian's cron.
const MAX_CRON_COMMAND_BYTES: usize = 998;

/// The configuration text for a scheduler, with instructions for the user.
pub struct SchedulerEntry {
    pub text: String,
    /// The installation instructions for `text`.
    pub install_instructions: String,
    /// Environment variables that are set but omitted from `text` because they may contain a secret.
    pub omitted_variables: Vec<String>,
}

/// The runner's command line and environment. Every value is quoted for the target scheduler.
struct RunnerCommand {
    /// A name unique to this project's entry.
    label: String,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
}

/// Builds the entry for `scheduler`, or for the platform's default scheduler if `None`.
pub fn build_scheduler_entry(scheduler: Option<&str>, project: &Path, settings: &Settings) -> Result<SchedulerEntry> {
    let variables = RunnerEnvironment::from_current_process(settings);
    let command = RunnerCommand::new(project, &variables)?;
    let label = &command.label;
    let default_scheduler = if cfg!(target_os = "macos") { "launchd" } else { "cron" };
    let (text, advice) = match scheduler.unwrap_or(default_scheduler) {
        "cron" => (command.format_cron_entry()?, "add this line with `crontab -e`".into()),
        "systemd" => {
            let advice = format!("save these two files, then run `systemctl --user enable --now {label}.timer`");
            (command.format_systemd_units(), advice)
        }
        "launchd" => {
            let path = format!("~/Library/LaunchAgents/{label}.plist");
            (
                command.format_launchd_plist(),
                format!("save this as {path}, then run `launchctl bootstrap gui/$(id -u) {path}`"),
            )
        }
        other => return Err(Error::usage(format!("there is no entry for `{other}`; choose cron, systemd or launchd"))),
    };
    Ok(SchedulerEntry {
        text,
        install_instructions: advice,
        omitted_variables: variables.omitted.into_iter().collect(),
    })
}

fn validate_entry_value(value: &OsStr) -> Result<String> {
    match value.to_str() {
        Some(text) if !text.contains(|c: char| c.is_control() || c == '\\') => Ok(text.into()),
        _ => {
            let reason = "the value is not UTF-8, or contains a backslash or a control character. Rename it";
            Err(Error::usage(format!("{value:?} cannot be used in a scheduler entry: {reason}.")))
        }
    }
}

impl RunnerCommand {
    fn new(project: &Path, variables: &RunnerEnvironment) -> Result<RunnerCommand> {
        let program = validate_entry_value(std::env::current_exe()?.as_os_str())?;
        let mut command = RunnerCommand {
            label: format!("{NAME}-jobs-{}", &text::compute_sha256(project.as_os_str().as_encoded_bytes())[..8]),
            arguments: vec![
                program,
                "jobs".into(),
                "run".into(),
                "--cwd".into(),
                validate_entry_value(project.as_os_str())?,
            ],
            variables: Vec::new(),
        };
        for (name, value) in &variables.included {
            command.variables.push((name.clone(), validate_entry_value(value)?));
        }
        Ok(command)
    }

    fn format_cron_entry(&self) -> Result<String> {
        let mut command = String::new();
        for (name, value) in &self.variables {
            command += &format!("{name}={} ", quote_cron_argument(value));
        }
        for argument in &self.arguments {
            command += &format!("{} ", quote_cron_argument(argument));
        }
        command += ">/dev/null";
        if command.len() > MAX_CRON_COMMAND_BYTES {
            let advice = "Run this again with a shorter PATH, or choose systemd";
            return Err(Error::usage(format!(
                "the entry is over cron's limit of {MAX_CRON_COMMAND_BYTES} bytes. {advice}."
            )));
        }
        Ok(format!("* * * * * {command}\n"))
    }

    fn format_systemd_units(&self) -> String {
        let label = &self.label;
        let mut text = format!("# ~/.config/systemd/user/{label}.service\n[Service]\nType=oneshot\n");
        for (name, value) in &self.variables {
            text += &format!("Environment={}\n", quote_systemd_argument(&format!("{name}={value}")));
        }
        // The `:` prefix disables systemd's environment variable substitution.
        text += &format!("ExecStart={}", quote_systemd_argument(&format!(":{}", self.arguments[0])));
        for argument in &self.arguments[1..] {
            text += &format!(" {}", quote_systemd_argument(argument));
        }
        text += &format!("\n\n# ~/.config/systemd/user/{label}.timer\n");
        text + "[Timer]\nOnCalendar=minutely\nAccuracySec=1s\n\n[Install]\nWantedBy=timers.target\n"
    }

    fn format_launchd_plist(&self) -> String {
        let mut text = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\">\n<dict>\n".to_owned();
        text += &format!("  <key>Label</key>{}\n", format_plist_string(&self.label));
        text += "  <key>ProgramArguments</key>\n  <array>\n";
        for argument in &self.arguments {
            text += &format!("    {}\n", format_plist_string(argument));
        }
        text += "  </array>\n  <key>EnvironmentVariables</key>\n  <dict>\n";
        for (name, value) in &self.variables {
            text += &format!("    <key>{name}</key>{}\n", format_plist_string(value));
        }
        text + "  </dict>\n  <key>StartInterval</key><integer>60</integer>\n</dict>\n</plist>\n"
    }
}

/// Quotes `argument` for a crontab. cron ends a command at `%` even inside quotes; an unquoted `\%` is a literal to
/// both cron and the shell.
fn quote_cron_argument(argument: &str) -> String {
    if argument.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/:._-".contains(&byte)) {
        return argument.into();
    }
    format!("'{}'", argument.replace('\'', r"'\''").replace('%', r"'\%'"))
}

fn quote_systemd_argument(argument: &str) -> String {
    format!("\"{}\"", argument.replace('"', "\\\"").replace('%', "%%"))
}

fn format_plist_string(text: &str) -> String {
    format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}
