//! `task`: lets the model manage background tasks.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Context, Need, Outcome, Tool, ToolEnv, bash, parse, spec, writer};
use crate::context::{Error, Result, ToolKind, ToolSpec};
use crate::shell::tasks::{Actor, OutputPattern, TaskManager, WaitCondition, WaitResult};

/// The idle duration after input at which a program without a prompt is considered finished.
const INPUT_IDLE_TIME: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);

/// The `task` tool.
pub struct TaskTool;

#[derive(Deserialize)]
struct Arguments<'a> {
    action: TaskAction,
    id: Option<usize>,
    until: Option<&'a str>,
    input: Option<&'a str>,
    timeout: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum TaskAction {
    List,
    Read,
    Wait,
    Send,
    Kill,
}

impl Arguments<'_> {
    fn require_id(&self) -> Result<usize> {
        self.id.ok_or_else(|| Error::failure("Give the task's id."))
    }
}

impl Tool for TaskTool {
    fn spec(&self) -> ToolSpec {
        let parameters = [
            ("action", "string", ""),
            ("id?", "integer", ""),
            ("until?", "string", "Wait for this regex in new output, not for the end"),
            ("input?", "string", "Lines to send to a tty task; \\u0003 is Ctrl-C"),
            ("timeout?", "number", "Seconds"),
        ];
        let description = "Manage background commands. Gives a task's new output. You are told when one ends.";
        let mut spec = spec("task", description, &parameters);
        spec.schema["properties"]["action"]["enum"] = ["list", "read", "wait", "send", "kill"].as_slice().into();
        spec
    }

    fn kind(&self) -> ToolKind {
        ToolKind::Command
    }

    fn is_polling(&self, arguments: &Value, tool_env: &ToolEnv) -> bool {
        let Ok(Arguments { action, id, until, .. }) = parse(arguments) else { return false };
        let is_running =
            tool_env.tasks.list_tasks().iter().any(|task| Some(task.id) == id && task.exit_status.is_none());
        is_running && (action == TaskAction::Wait || until.is_some())
    }

    fn needs(&self, arguments: &Value, context: &Context) -> Result<Vec<Need>> {
        let detail = arguments["action"].as_str().unwrap_or_default().into();
        let arguments: Arguments = parse(arguments)?;
        let need = match (arguments.action, arguments.input) {
            (TaskAction::Send, Some(input)) => {
                writer::reject_redaction_placeholder(input.as_bytes(), b"")?;
                Need::TaskInput {
                    text: input.into(),
                    sandbox: context.tool_env.tasks.get_origin(arguments.require_id()?)?.sandbox,
                }
            }
            (TaskAction::Send, None) => return Err(Error::failure("Give the `input` to send. An empty one is Enter.")),
            (_, Some(input)) if !input.is_empty() => {
                return Err(Error::failure("`input` goes with the action `send`. Nothing was sent."));
            }
            (TaskAction::Kill, _) => Need::TaskStop,
            _ => Need::Use { detail, read_only: true },
        };
        Ok(vec![need])
    }

    fn run(&self, arguments: &Value, context: &Context) -> Result<Outcome> {
        let arguments: Arguments = parse(arguments)?;
        let tasks = &context.tool_env.tasks;
        if arguments.action == TaskAction::List {
            return Ok(format_task_list(tasks).into());
        }
        let id = arguments.require_id()?;
        match arguments.action {
            TaskAction::Send => tasks.send_input(id, &to_terminal_input(arguments.input.unwrap_or_default()))?,
            TaskAction::Kill => tasks.kill_task(id)?,
            _ => {}
        }
        context.tool_env.shell.prompt_for_connections(context.call_id, context.output);
        let note = wait_for_task(id, &arguments, context)?;
        let (task, output) =
            tasks.read_output(id, context.get_output_limit(), Actor::Model, &context.tool_env.secrets)?;
        let output = if output.is_empty() { "No new output." } else { output.trim_end() };
        let mut content = format!("[{task}]\n{output}{note}");
        if let Some(violations) = tasks.get_origin(id)?.violations {
            violations.append_report(&mut content, task.has_failed());
        }
        Ok(content.into())
    }
}

fn format_task_list(tasks: &TaskManager) -> String {
    let lines: Vec<String> = tasks.list_tasks().iter().map(ToString::to_string).collect();
    if lines.is_empty() { "There are no tasks.".into() } else { lines.join("\n") }
}

/// Appends a newline unless `input` ends with a control character, such as a newline or Ctrl-C.
fn to_terminal_input(input: &str) -> String {
    let ends_with_control_character = input.ends_with(|last: char| last.is_ascii_control());
    match input {
        // Models often double-escape `\u0003`, the example in the schema.
        "\\u0003" => "\u{3}".into(),
        "\\u0004" => "\u{4}".into(),
        _ if ends_with_control_character => input.into(),
        _ => format!("{input}\n"),
    }
}

/// Waits for task `id` as specified by `arguments`. Returns a message for the result if the `until` pattern did not
/// match new output.
fn wait_for_task(id: usize, arguments: &Arguments, context: &Context) -> Result<String> {
    let default_timeout = context.tool_env.get_settings().timeouts.command;
    let (condition, default_timeout) = match (arguments.until, arguments.action) {
        (Some(pattern), _) => (WaitCondition::Match(OutputPattern::new(pattern)), default_timeout),
        (None, TaskAction::Wait) => (WaitCondition::Exit, default_timeout),
        (None, TaskAction::Send) => (WaitCondition::IdleAfterInput(INPUT_IDLE_TIME), RESPONSE_TIMEOUT),
        (None, _) => return Ok(String::new()),
    };
    let timeout = bash::parse_timeout(arguments.timeout).unwrap_or(default_timeout);
    Ok(
        match (
            context.tool_env.tasks.wait_for_condition(id, &condition, timeout, Some(context.get_call_scope()))?,
            arguments.until,
        ) {
            (WaitResult::TimedOut, Some(pattern)) => format!("\n[`{pattern}` did not appear within {timeout:?}]"),
            (WaitResult::MatchedInitialOutput, Some(pattern)) => {
                format!(
                    "\n[`{pattern}` is in the output that you have seen. To wait for it to appear anew, call again.]"
                )
            }
            _ => String::new(),
        },
    )
}
