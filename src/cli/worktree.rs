//! `hame worktree`: lists, shows, merges and removes the worktrees of this repository.

use std::rc::Rc;

use serde_json::json;

use super::Args;
use super::format::{format_columns, format_json_lines};
use crate::NAME;
use crate::agent::{Options, Session, Setup, Start, WorktreeSelection};
use crate::context::{Level, Result};
use crate::os;
use crate::store::SessionOrigin;
use crate::ui::{self, BufferedStdout, PrintOutput};
use crate::worktree::{ConflictMarkers, Worktree};

pub fn run_worktree_command(args: &Args) -> Result<()> {
    let setup = Setup::load(args.parse_no_save_options()?)?;
    let (action, name) = match args.positionals.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["list"] => return list_worktrees(&setup, args.has_flag("json")),
        [action @ ("diff" | "merge" | "remove"), name] => (action, name),
        _ => return Err(args.build_usage_error()),
    };
    let worktree = Worktree::find_by_name(name, &setup.workspace, &setup.directories)?;
    let advice = format!("`{NAME} worktree merge {name} --resolve` has the model resolve that in the worktree.");
    match action {
        "diff" => {
            let mut text = worktree.find_unmerged_work()?.format_diff();
            let secrets = setup.create_secrets();
            secrets.scan_workspace();
            secrets.redact_text(&mut text);
            ui::print_output(&text)
        }
        "merge" if args.has_flag("resolve") => resolve_and_merge(args, name, &advice),
        "merge" => ui::print_output(&(setup.merge_worktree(&worktree, &ConflictMarkers::default(), &advice)? + "\n")),
        _ => {
            let has_branch = worktree.remove_worktree(args.has_flag("force"))?;
            let note =
                if has_branch { format!(" Its commits stay on {}.", worktree.origin.branch) } else { String::new() };
            ui::print_output(&format!("Removed worktree {name}.{note}\n"))
        }
    }
}

fn list_worktrees(setup: &Setup, as_json: bool) -> Result<()> {
    let (mut objects, mut rows) = (Vec::new(), Vec::new());
    for worktree in Worktree::list_worktrees(&setup.workspace, &setup.directories)? {
        if !worktree.is_complete() && worktree.remove_worktree(false).is_ok() {
            continue;
        }
        let work = worktree.find_unmerged_work();
        let (disk_bytes, is_in_use) = (worktree.measure_disk_usage(), worktree.is_in_use());
        let size = work.as_ref().map(|work| work.measure_size()).unwrap_or_default();
        let Worktree { name, root, origin } = worktree;
        let path = root.to_string_lossy().into_owned();
        objects.push(json!({
            "name": name, "path": path, "branch": origin.branch, "in_use": is_in_use, "disk_bytes": disk_bytes,
            "changed_files": size.changed_files, "added_lines": size.added_lines, "removed_lines": size.removed_lines,
        }));
        let state =
            work.map_or_else(|error| error.message, |work| work.describe_work().unwrap_or("nothing to merge".into()));
        let disk_usage = format!("{:.1} MB", disk_bytes as f64 / 1e6);
        rows.push([name, if is_in_use { format!("{state}, in use") } else { state }, disk_usage, path]);
    }
    ui::print_output(&match (as_json, rows.is_empty()) {
        (true, _) => format_json_lines(objects),
        (false, true) => format!("This repository has no worktrees. `{NAME} --worktree` creates one.\n"),
        (false, false) => format_columns("", rows),
    })
}

/// Has the model resolve the conflicts of the worktree `name` in a new session there, then merges it.
fn resolve_and_merge(args: &Args, name: &str, advice: &str) -> Result<()> {
    let mut options = Options {
        worktree: Some(WorktreeSelection::Named(name.into())),
        origin: SessionOrigin::Script,
        ..args.parse_options()?
    };
    if options.level == Level::Default {
        options.level = Level::Edits;
    }
    let stdout = Rc::new(BufferedStdout::default());
    let _hook_guard = os::set_wait_hook(stdout.clone());
    let output = PrintOutput::new(stdout.clone());
    let mut session = Session::open(Setup::load(options)?, &Start::New)?;
    let (markers, turn_result) = session.resolve_conflicts(&output)?;
    stdout.flush()?;
    turn_result.transpose()?;
    ui::print_output(&(session.merge_worktree(&markers, advice, &output)? + "\n"))
}
