//! Detects git commands that add or remove a worktree or submodule. A sandbox would stop them after they have made
//! some of their changes, so they run outside the sandbox, with approval.

use super::PathPolicy;
use super::git::GitInvocation;
use super::operands::OperandResolver;
use super::shell::Word;

/// The options of `git worktree add` that take the next word as their value.
const VALUE_OPTIONS: [&str; 3] = ["-b", "-B", "--reason"];

/// Returns the reason that `invocation` cannot complete in any sandbox, if there is one.
pub(super) fn find_sandbox_conflict(
    invocation: &GitInvocation,
    operands: &OperandResolver,
    path_policy: &PathPolicy,
) -> Option<&'static str> {
    let arguments = invocation.rest.get(1..)?;
    let has_missing_submodule = || {
        let work_trees = crate::git::read_submodule_paths(&path_policy.workspace.root);
        work_trees.iter().any(|work_tree| !work_tree.join(".git").exists())
    };
    let reason = match (invocation.get_subcommand(), find_operand(arguments, 0)?.text.as_str()) {
        ("worktree", "add") => {
            let path = operands.resolve_new_path(find_operand(arguments, 1)?)?;
            path_policy.find_write_violation(&path).map(|_| "it creates a worktree outside the workspace")?
        }
        ("worktree", "move" | "remove") => "it moves or removes a worktree",
        ("submodule", "add" | "deinit") => "it changes git's settings",
        ("submodule", "update") if arguments.iter().any(|word| word.text == "--init") && has_missing_submodule() => {
            "it changes git's settings"
        }
        _ => return None,
    };
    (!operands.is_final_directory_external()).then_some(reason)
}

/// Returns the operand at `index`, ignoring options and their values.
fn find_operand(arguments: &[Word], index: usize) -> Option<&Word> {
    let is_option_value = |index: usize| index > 0 && VALUE_OPTIONS.contains(&arguments[index - 1].text.as_str());
    let mut operands =
        arguments.iter().enumerate().filter(|(index, word)| !word.text.starts_with('-') && !is_option_value(*index));
    operands.nth(index).map(|(_, word)| word)
}
