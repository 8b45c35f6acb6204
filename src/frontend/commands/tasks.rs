//! Commands for background tasks and MCP servers.

use super::{CommandContext, build_completion_items, build_usage_error, parse_positive_number};
use crate::NAME;
use crate::context::Result;
use crate::frontend::{CommandOutput, OutputBlock, OutputRow, PickerItem, SessionView};

const MAX_TASK_OUTPUT_BYTES: usize = 16 << 10;

/// The parsed arguments of `/tasks`.
enum TaskRequest {
    List,
    Read(usize),
    Wait(usize),
    Kill(usize),
}

fn parse_task_request(arguments: &str) -> Result<TaskRequest> {
    Ok(match arguments.split_whitespace().collect::<Vec<_>>()[..] {
        [] => TaskRequest::List,
        [id] | ["read", id] => TaskRequest::Read(parse_positive_number(id, "tasks")?),
        ["wait", id] => TaskRequest::Wait(parse_positive_number(id, "tasks")?),
        ["kill", id] => TaskRequest::Kill(parse_positive_number(id, "tasks")?),
        _ => return Err(build_usage_error("tasks")),
    })
}

pub fn start_background_task(context: &mut CommandContext, line: &str) -> Result<CommandOutput> {
    let id = context.session.start_background_task(line)?;
    Ok(CommandOutput::from_text(format!("Started task {id}; /tasks {id} reads its output.")))
}

pub fn run_tasks_command(view: &SessionView, arguments: &str) -> Result<CommandOutput> {
    let handle = &view.handle;
    match parse_task_request(arguments)? {
        TaskRequest::List if handle.list_tasks().is_empty() => {
            Ok(CommandOutput::from_text("There are no tasks. /bg COMMAND starts one."))
        }
        TaskRequest::List => {
            let lines: Vec<_> = handle.list_tasks().iter().map(ToString::to_string).collect();
            Ok(CommandOutput::from_text(lines.join("\n")))
        }
        TaskRequest::Read(id) => read_task_output(view, id),
        TaskRequest::Wait(id) => {
            handle.wait_for_task(id)?;
            read_task_output(view, id)
        }
        TaskRequest::Kill(id) => Ok(CommandOutput::from_text(handle.kill_task(id)?.to_string())),
    }
}

/// Runs `/tasks` if the subcommand is non-blocking. Returns `None` for `wait` and `kill`, which both block until the
/// task exits.
pub fn run_tasks_command_nonblocking(view: &SessionView, arguments: &str) -> Option<Result<CommandOutput>> {
    match parse_task_request(arguments) {
        Ok(TaskRequest::Wait(_) | TaskRequest::Kill(_)) => None,
        _ => Some(run_tasks_command(view, arguments)),
    }
}

fn read_task_output(view: &SessionView, id: usize) -> Result<CommandOutput> {
    let (task, output) = view.handle.read_task_output(id, MAX_TASK_OUTPUT_BYTES)?;
    let summary = CommandOutput::from_text(task.to_string());
    Ok(if output.is_empty() { summary } else { summary.with_block(OutputBlock::Verbatim(output)) })
}

pub fn complete_task_argument(view: &SessionView, previous_arguments: &[&str]) -> Vec<PickerItem> {
    let tasks = view.handle.list_tasks();
    let mut items: Vec<_> = tasks.into_iter().map(|task| PickerItem::new(task.id.to_string(), task.command)).collect();
    if previous_arguments.is_empty() {
        items.extend(build_completion_items(&["wait", "kill"]));
    }
    items
}

pub fn show_mcp_servers(view: &SessionView, _: &str) -> Result<CommandOutput> {
    let states = view.handle.list_mcp_states();
    if states.is_empty() {
        return Ok(CommandOutput::from_text(format!(
            "No MCP server is configured. `{NAME} help mcp` says how to add one."
        )));
    }
    Ok(CommandOutput::from_rows(states.iter().map(|(name, state)| OutputRow::new(name.to_string(), state.to_string()))))
}
