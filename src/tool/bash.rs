//! `bash`: runs a command.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::foreground::{self, TimeoutAction};
use super::{Context, Need, Outcome, Tool, ToolEnv, parse, spec, writer};
use crate::context::{Error, Result, ToolKind, ToolSpec};
use crate::os::{ChildProcess, Command};
use crate::permission::SandboxSupport;
use crate::shell::tasks::{Actor, TaskOrigin, WaitCondition};
use crate::shell::{self, ShellCommand, StartedCommand, ViolationReporter};

const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;
/// The maximum wait after starting a background task. The wait ends earlier if the task is idle for `STARTUP_IDLE_TIME`
/// after its first output.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(2);
const STARTUP_IDLE_TIME: Duration = Duration::from_millis(400);
/// The startup timeout for a TTY task. Longer than `STARTUP_TIMEOUT`, because the task cannot accept input before its
/// first prompt.
const TTY_STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
const TTY_STARTUP_IDLE_TIME: Duration = Duration::from_secs(2);

/// The `bash` tool, with its default timeout.
pub struct BashTool(pub Duration);

#[derive(Deserialize)]
struct Arguments<'a> {
    command: &'a str,
    cwd: Option<&'a str>,
    timeout: Option<f64>,
    #[serde(default)]
    background: bool,
    #[serde(default)]
    tty: bool,
    #[serde(default)]
    unsandboxed: bool,
}

impl Arguments<'_> {
    fn resolve_working_directory(&self, context: &Context) -> Result<PathBuf> {
        let Some(cwd) = self.cwd else { return Ok(context.tool_env.workspace.cwd.clone()) };
        let directory = context.tool_env.locate(cwd);
        if !directory.is_dir() {
            return Err(Error::failure(format!(
                "cwd: there is no directory {}. Nothing was run.",
                directory.display()
            )));
        }
        Ok(directory)
    }
}

impl Tool for BashTool {
    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Run a command in a new shell with no stdin; cd and variables do not carry over. \
             Long output is cut and saved to a file. After {} s it becomes a task.",
            self.0.as_secs()
        );
        let parameters = [
            ("command", "string", ""),
            ("cwd?", "string", ""),
            ("timeout?", "number", "Seconds to wait instead, then kill it"),
            ("background?", "boolean", "Start as a task, for servers"),
            ("tty?", "boolean", "Start as a task that takes input, for debuggers and REPLs"),
            ("unsandboxed?", "boolean", "Only after the sandbox blocked something needed"),
        ];
        spec("bash", description, &parameters)
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Command
    }

    fn is_polling(&self, arguments: &Value, tool_env: &ToolEnv) -> bool {
        tool_env.tasks.count_running_tasks() > 0
            && arguments["command"].as_str().is_some_and(|line| line.starts_with("sleep "))
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        let arguments: Arguments = parse(arguments)?;
        writer::reject_redaction_placeholder(arguments.command.as_bytes(), b"")?;
        let cwd = arguments.resolve_working_directory(context)?;
        Ok(vec![Need::Command { line: arguments.command.into(), cwd, unsandboxed: arguments.unsandboxed }])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let arguments: Arguments = parse(arguments)?;
        let (line, directory) = (arguments.command, arguments.resolve_working_directory(context)?);
        let shell = &context.tool_env.shell;
        let build_origin = |violations: &Option<Arc<ViolationReporter>>| TaskOrigin {
            command: line.into(),
            started_by: Actor::Model,
            sandbox: context.sandbox.filter(|kind| shell.check_enforceable(*kind).is_ok()),
            violations: violations.clone(),
        };
        let (mut outcome, violations) = if arguments.background || arguments.tty {
            let ShellCommand { command, violations } = shell.build_command(line, context.sandbox, directory)?;
            (start_task(command, build_origin(&violations), arguments.tty, context)?, violations)
        } else {
            let limit =
                parse_timeout(arguments.timeout).map_or(TimeoutAction::MoveToBackground(self.0), TimeoutAction::Kill);
            let StartedCommand { process, violations } = shell.spawn_command(line, context.sandbox, directory)?;
            (foreground::run_in_foreground(process, build_origin(&violations), limit, context)?, violations)
        };
        if let Some(violations) = violations {
            violations.append_report(&mut outcome.content, outcome.is_error);
        }
        Ok(outcome)
    }
}

/// Converts a `timeout` argument to a `Duration`. Returns `None` for 0, which models send to mean no timeout.
pub(super) fn parse_timeout(seconds: Option<f64>) -> Option<Duration> {
    seconds.filter(|seconds| *seconds > 0.0).map(|seconds| Duration::from_secs_f64(seconds.min(MAX_TIMEOUT_SECONDS)))
}

/// Spawns `command` as a task and waits briefly, so that the result includes an early failure, address or prompt.
fn start_task(mut command: Command, origin: TaskOrigin, use_tty: bool, context: &Context) -> Result<Outcome> {
    let tasks = &context.tool_env.tasks;
    tasks.check_capacity()?;
    // Python block-buffers stdout on a pipe, which would delay a server's first output line and block the wait for that
    // line.
    command.set_env_variable("PYTHONUNBUFFERED", "1");
    let (process, idle_time, timeout) = if use_tty {
        let process = ChildProcess::spawn_in_terminal(command)
            .map_err(|error| Error::failure(format!("cannot start the command in a terminal: {error}")))?;
        (process, TTY_STARTUP_IDLE_TIME, TTY_STARTUP_TIMEOUT)
    } else {
        (shell::spawn_process(command, b"")?, STARTUP_IDLE_TIME, STARTUP_TIMEOUT)
    };
    let id = tasks.add_task(origin, process)?;
    // An interrupt cancels only the wait; the result must still report the task ID.
    let _ = tasks.wait_for_condition(id, &WaitCondition::Idle(idle_time), timeout, Some(context.get_call_scope()));
    let (task, output) = tasks.read_output(id, context.get_output_limit(), Actor::Model, &context.tool_env.secrets)?;
    let heading = match &task.exit_status {
        Some(exit_status) => format!("Started as task {id}, which has already ended ({exit_status})."),
        None => format!("Started as task {id}."),
    };
    let is_error = task.has_failed();
    Ok(Outcome { is_error, ..format!("{heading}\n{output}").trim_end().to_owned().into() })
}
