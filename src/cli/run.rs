//! The default command: runs one non-interactive turn, or the REPL on piped input.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::{Args, demo};
use crate::agent::{Options, Session, Setup, Start, TurnInput};
use crate::config::settings::Mode;
use crate::context::{Error, Event, Output, Result, Schema, check_missing_approvals, text};
use crate::frontend::{self, notices};
use crate::os::{self, stdio};
use crate::store::SessionOrigin;
use crate::ui::{self, BufferedStdout, JsonlOutput, PrintOutput};

const MAX_SCHEMA_BYTES: u64 = 1 << 20;

pub fn run_default_command(args: &Args) -> Result<()> {
    let mode: Option<Mode> = args.parse_flag_value("mode")?;
    let is_interactive = stdio::is_terminal(stdio::stdin()) || mode == Some(Mode::Line);
    if args.has_flag("demo") {
        demo::run_demo(args)
    } else if args.has_flag("print") || args.has_flag("jsonl") || !is_interactive {
        run_single_turn(args, || {
            let options =
                Options { origin: SessionOrigin::Script, schema: load_schema(args)?, ..args.parse_options()? };
            let start = args
                .parse_session_start()?
                .ok_or_else(|| Error::usage("--resume needs an id in a non-interactive run"))?;
            Ok((options, start, read_prompt_input(args)?))
        })
    } else if args.has_flag("schema") {
        Err(Error::usage("--schema is for a script's answer; add -p"))
    } else {
        let initial_prompt = Some(args.positionals.join(" ")).filter(|prompt| !prompt.trim().is_empty());
        check_missing_approvals(&ui::repl::run_piped_repl(
            Setup::load(args.parse_options()?)?,
            args.parse_session_start()?,
            mode,
            initial_prompt,
        )?)
    }
}

fn load_schema(args: &Args) -> Result<Option<Arc<Schema>>> {
    let Some(path) = args.parse_flag_value::<PathBuf>("schema")? else { return Ok(None) };
    let build_error = |reason: String| Error::usage(format!("--schema {}: {reason}", path.display()));
    // Read as a stream to support pipes, as in `--schema <(…)`.
    let mut bytes = Vec::new();
    let read_result = File::open(&path).and_then(|file| file.take(MAX_SCHEMA_BYTES + 1).read_to_end(&mut bytes));
    if read_result.map_err(|error| build_error(error.to_string()))? as u64 > MAX_SCHEMA_BYTES {
        return Err(build_error(format!("the file exceeds the limit of {} MiB", MAX_SCHEMA_BYTES >> 20)));
    }
    let json = serde_json::from_str(&text::decode_bytes(&bytes).0)
        .map_err(|error| build_error(format!("the file is not JSON: {error}")))?;
    Ok(Some(Arc::new(Schema::new(json).map_err(build_error)?)))
}

/// Reads the prompt from the positional arguments and stdin.
pub fn read_prompt_input(args: &Args) -> Result<TurnInput> {
    let (prompt, reads_stdin) = (args.positionals.join(" "), !args.has_flag("no-stdin"));
    if args.has_flag("until") {
        Ok(read_optional_prompt(prompt, reads_stdin)?.unwrap_or_default())
    } else {
        read_prompt_with_stdin(prompt, reads_stdin)
    }
}

/// Combines `prompt` with piped input, if `reads_stdin` is true.
pub fn read_prompt_with_stdin(prompt: String, reads_stdin: bool) -> Result<TurnInput> {
    read_optional_prompt(prompt, reads_stdin)?
        .ok_or_else(|| Error::usage("there is no prompt; give one as an argument, or on standard input"))
}

fn read_optional_prompt(prompt: String, reads_stdin: bool) -> Result<Option<TurnInput>> {
    let piped = if !reads_stdin || stdio::is_terminal(stdio::stdin()) {
        Vec::new()
    } else {
        stdio::read_stdin_to_end(|| {
            ui::print_notice("waiting for standard input to end; pass --no-stdin if none is coming")
        })?
    };
    let (piped, had_invalid_utf8) = text::decode_bytes(&piped);
    if piped.contains('\0') && had_invalid_utf8 {
        return Err(Error::usage("standard input is binary, not text; save it to a file and name that with @"));
    } else if had_invalid_utf8 {
        ui::print_notice("standard input is not all UTF-8; the other bytes were replaced");
    }
    Ok(match (prompt.trim().is_empty(), piped.trim().is_empty()) {
        (true, true) => None,
        (true, false) => Some(piped.trim_end().into()),
        (false, true) => Some(prompt.into()),
        (false, false) => Some(TurnInput {
            attached: format!("<stdin>\n{}\n</stdin>", piped.trim_end_matches('\n')),
            ..prompt.into()
        }),
    })
}

/// Runs one turn with the values from `prepare`. With `--jsonl`, a startup failure is also emitted as an `error` event.
pub fn run_single_turn(args: &Args, prepare: impl FnOnce() -> Result<(Options, Start, TurnInput)>) -> Result<()> {
    let stdout = Rc::new(BufferedStdout::default());
    let _hook_guard = os::set_wait_hook(stdout.clone());
    let output: &dyn Output =
        if args.has_flag("jsonl") { &JsonlOutput(stdout.clone()) } else { &PrintOutput::new(stdout.clone()) };
    let open_result = prepare().and_then(|(options, start, input)| {
        let session = Session::open(Setup::load(options)?, &start)?;
        frontend::check_script_prompt(&input.text, &session.handle())?;
        Ok((session, input))
    });
    let (mut session, input) = open_result.inspect_err(|error| output.emit(Event::Error(error.clone())))?;
    output.emit(session.build_session_event());
    for notice in notices::collect_startup_notices(&session) {
        output.emit(Event::new_status(notice));
    }
    let turn_result = session.turn(input, output);
    stdout.flush()?;
    for task in session.handle().list_tasks().iter().filter(|task| task.exit_status.is_none()) {
        ui::print_notice(&format!(
            "ended task {}, which was still running: {}",
            task.id,
            text::truncate_line(&task.command, 200)
        ));
    }
    if let Some(notice) = session.describe_unmerged_work() {
        ui::print_notice(&notice);
    }
    check_missing_approvals(&turn_result?.refused)
}
