//! `hame jobs`: runs and manages scheduled prompts.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Args;
use super::format::{format_columns, format_json_lines};
use crate::agent::Setup;
use crate::context::{Error, Result, Usage, text};
use crate::jobs::{FinishedRun, JobFile, JobRunner, edit, scheduler};
use crate::store::JobRun;
use crate::{NAME, os, ui};

pub fn run_jobs_command(args: &Args) -> Result<()> {
    if args.has_flag("no-save") {
        return Err(Error::usage("jobs keep their runs in the store, so --no-save cannot be used with them"));
    }
    let setup = &*Setup::load(args.parse_options()?)?;
    let find_job = |name| JobFile::find_by_name(&setup.project, name);
    let json = args.has_flag("json") || args.has_flag("jsonl");
    let arguments: Vec<_> = args.positionals.iter().map(String::as_str).collect();
    match arguments[..] {
        [] | ["status"] => print_job_statuses(setup, json),
        ["run"] => run_jobs(setup, None, json),
        ["run", name] => run_jobs(setup, Some(find_job(name)?), json),
        ["log", name] => print_run_log(setup, &find_job(name)?.name, json),
        ["init"] => init_job(setup, "example"),
        ["init", name] => init_job(setup, name),
        ["enable", name] => set_job_enabled(setup, name, true),
        ["disable", name] => set_job_enabled(setup, name, false),
        ["schedule"] => print_scheduler_entry(setup, None, args),
        ["schedule", scheduler] => print_scheduler_entry(setup, Some(scheduler), args),
        _ => Err(args.build_usage_error()),
    }
}

fn init_job(setup: &Setup, name: &str) -> Result<()> {
    let path = edit::create_job(setup, name)?;
    let name = path.file_stem().unwrap_or_default().display();
    let mut text = format!("Wrote {}. Edit it, then:\n", setup.workspace.format_display_path(&path));
    for step in ["trust".into(), format!("jobs run {name}"), format!("jobs enable {name}"), "jobs schedule".into()] {
        text += &format!("  {NAME} {step}\n");
    }
    ui::print_output(&text)
}

fn set_job_enabled(setup: &Setup, name: &str, enabled: bool) -> Result<()> {
    let file = JobFile::find_by_name(&setup.project, name)?;
    edit::write_enabled_flag(setup, &file.path, enabled)?;
    if let Err(error) = JobFile::find_by_name(&setup.project, name)?.job {
        ui::print_notice(&error.message);
    }
    warn_if_project_untrusted(setup);
    ui::print_output(&format!("{} is {}.\n", file.name, if enabled { "enabled" } else { "disabled" }))
}

fn print_scheduler_entry(setup: &Setup, name: Option<&str>, args: &Args) -> Result<()> {
    if let Some(flag) = args.find_disallowed_flag(&["cwd"]) {
        let advice = "put it in the jobs' front matter, or add it to the entry yourself";
        return Err(Error::usage(format!("the entry would not include --{flag}; {advice}")));
    }
    let entry = scheduler::build_scheduler_entry(name, &setup.project.directory, &setup.get_settings())?;
    ui::print_output(&entry.text)?;
    ui::print_notice(&format!("{}. It holds no API key; store one with `{NAME} login`.", entry.install_instructions));
    if !entry.omitted_variables.is_empty() {
        let names = entry.omitted_variables.join(", ");
        ui::print_notice(&format!("it leaves out what may be secret, so the jobs will run without {names}"));
    }
    warn_if_project_untrusted(setup);
    Ok(())
}

fn warn_if_project_untrusted(setup: &Setup) {
    if !setup.trusted {
        ui::print_notice(&format!("no job will run until you trust this project: run `{NAME} trust`"));
    }
}

/// Returns the system time zone, or UTC if no time zone is configured. An invalid `TZ` is an error, because a fallback
/// would change every job's scheduled time.
fn get_local_time_zone() -> Result<TimeZone> {
    match (TimeZone::try_system(), crate::config::read_env_variable("TZ")) {
        (Ok(zone), _) if !zone.is_unknown() => Ok(zone),
        (_, Some(name)) if name != "UTC" => {
            Err(Error::usage(format!("TZ is `{name}`, which is not a known time zone; write it like Europe/Paris")))
        }
        _ => Ok(TimeZone::UTC),
    }
}

/// Runs `selected_job`, or all due jobs if `selected_job` is `None`. Prints no output if no job is due. Continues after
/// a failure; the first error determines the exit code.
fn run_jobs(setup: &Setup, selected_job: Option<JobFile>, json: bool) -> Result<()> {
    let zone = get_local_time_zone()?;
    let runner = JobRunner::new(setup, zone.clone(), ui::print_notice)?;
    let is_forced = selected_job.is_some();
    let mut errors = Vec::new();
    let mut print_result = Ok(());
    for file in selected_job.map_or_else(|| JobFile::load_job_files(&setup.project), |file| vec![file]) {
        os::check_cancellation()?;
        let name = &file.name;
        let FinishedRun { run, failure } = match run_job(&runner, &file, is_forced) {
            Ok(Some(finished)) => finished,
            Ok(None) => continue,
            Err(error) => {
                errors.push(error);
                continue;
            }
        };
        // After a write to stdout fails, skip printing but continue running jobs.
        if print_result.is_ok() {
            print_result = ui::print_output(&if json {
                format!("{}\n", format_run_json(name, &run, &zone))
            } else {
                format_run_report(name, &run)
            });
        }
        if let Some(kind) = failure {
            let message = format!("job `{name}` {}. {}", run.state.as_str(), text::truncate_line(&run.detail, 300));
            errors.push(Error::new(kind, message.trim_end()));
        }
    }
    os::check_cancellation()?;
    let Some((last, earlier)) = errors.split_last() else { return print_result };
    for error in earlier {
        ui::print_notice(&error.message);
    }
    Err(Error::new(errors[0].kind, &last.message))
}

fn run_job(runner: &JobRunner, JobFile { name, job, .. }: &JobFile, is_forced: bool) -> Result<Option<FinishedRun>> {
    let job = job.as_ref().map_err(Error::clone)?;
    let result =
        if is_forced { runner.run_job_immediately(name, job).map(Some) } else { runner.run_job_if_due(name, job) };
    result.map_err(|error| Error::new(error.kind, format!("job `{name}`: {error}")))
}

fn format_run_report(name: &str, run: &JobRun) -> String {
    let resume = run.session.as_ref().map(|id| format!(" ({NAME} --resume {id})")).unwrap_or_default();
    let mut text = format!("{name}: {}{resume}\n", run.state.as_str());
    for line in run.detail.lines() {
        text += format!("  {line}").trim_end();
        text.push('\n');
    }
    text
}

/// The schedule state and latest run of one job.
struct JobStatus<'a> {
    file: &'a JobFile,
    last_run: Option<JobRun>,
    /// The next scheduled time, or the current time if the job is overdue.
    next_due: Option<Timestamp>,
    is_due: bool,
}

impl<'a> JobStatus<'a> {
    fn load(file: &'a JobFile, setup: &Setup, zone: &TimeZone) -> Result<JobStatus<'a>> {
        let runs = setup.store.open_job_runs(&setup.project.directory, &file.name);
        let now = Timestamp::now();
        let next = match &file.job {
            Ok(job) => job.compute_next_due_time(&runs, zone)?.map(|next| next.max(now)),
            Err(_) => None,
        };
        Ok(JobStatus { file, last_run: runs.list_latest_runs(1)?.pop(), next_due: next, is_due: next == Some(now) })
    }

    fn to_json(&self, is_trusted: bool, zone: &TimeZone) -> Value {
        let JobFile { name, job, .. } = self.file;
        json!({
            "name": name,
            "schedule": job.as_ref().ok().map(|job| &job.schedule_text),
            "enabled": job.as_ref().ok().map(|job| job.enabled),
            "trusted": is_trusted,
            "due": self.is_due,
            "next": self.next_due.map(|next| format_rfc3339_time(next.as_millisecond(), zone)),
            "last": self.last_run.as_ref().map(|run| format_run_json(name, run, zone)),
            "error": job.as_ref().err().map(|error| &error.message),
        })
    }

    fn to_row(&self, zone: &TimeZone) -> [String; 4] {
        let JobFile { name, job, .. } = self.file;
        let next = match (job, self.next_due) {
            (Err(_), _) => "malformed".into(),
            (Ok(job), None) if job.enabled => "-".into(),
            (_, None) => "disabled".into(),
            _ if self.is_due => "due".into(),
            (_, Some(next)) => format_short_time(next.as_millisecond(), zone),
        };
        let last = match &self.last_run {
            Some(run) => format!("{} {}", format_short_time(run.started_ms, zone), run.state.as_str()),
            None => "-".into(),
        };
        let schedule = job.as_ref().map_or("-".into(), |job| text::truncate_line(&job.schedule_text, 60));
        [text::truncate_line(name, 60), schedule, next, last]
    }
}

fn print_job_statuses(setup: &Setup, json: bool) -> Result<()> {
    let files = JobFile::load_job_files(&setup.project);
    let zone = get_local_time_zone()?;
    if files.is_empty() {
        ui::print_notice(&format!("this project has no jobs; `{NAME} jobs init` writes one"));
        return Ok(());
    }
    let statuses: Vec<_> = files.iter().map(|file| JobStatus::load(file, setup, &zone)).collect::<Result<_>>()?;
    if json {
        ui::print_output(&format_json_lines(statuses.iter().map(|status| status.to_json(setup.trusted, &zone))))?;
    } else {
        let header = ["JOB", "SCHEDULE", "NEXT", "LAST"].map(String::from);
        ui::print_output(&format_columns(
            "",
            [header].into_iter().chain(statuses.iter().map(|status| status.to_row(&zone))),
        ))?;
    }
    for error in files.iter().filter_map(|file| file.job.as_ref().err()) {
        ui::print_notice(&error.message);
    }
    warn_if_project_untrusted(setup);
    Ok(())
}

/// Prints the runs of the job `name` oldest first, followed by the full report of the newest run.
fn print_run_log(setup: &Setup, name: &str, json: bool) -> Result<()> {
    let runs = setup.store.open_job_runs(&setup.project.directory, name).list_latest_runs(u32::MAX)?;
    let zone = get_local_time_zone()?;
    let Some(newest) = runs.first() else {
        ui::print_notice(&format!("`{name}` has not run yet"));
        return Ok(());
    };
    if json {
        return ui::print_output(&format_json_lines(runs.iter().rev().map(|run| format_run_json(name, run, &zone))));
    }
    let table = format_columns("", runs.iter().rev().map(|run| format_run_row(run, &zone)));
    ui::print_output(&format!("{table}\n{}", format_run_report(name, newest)))
}

fn format_run_row(run: &JobRun, zone: &TimeZone) -> [String; 6] {
    let duration =
        run.ended_ms.map(|ended| format!("{:#}", SignedDuration::from_secs((ended - run.started_ms) / 1000)));
    let cost = run.cost.map(|cost| Usage { cost_usd: Some(cost), ..Usage::default() }.format_cost());
    let [duration, cost, session] = [duration, cost, run.session.clone()].map(|cell| cell.unwrap_or("-".into()));
    [
        format_short_time(run.started_ms, zone),
        run.state.as_str().into(),
        duration,
        cost,
        session,
        text::truncate_line(&run.detail, 60),
    ]
}

fn format_run_json(name: &str, run: &JobRun, zone: &TimeZone) -> Value {
    json!({
        "job": name,
        "outcome": run.state.as_str(),
        "started": format_rfc3339_time(run.started_ms, zone),
        "ended": run.ended_ms.map(|ended| format_rfc3339_time(ended, zone)),
        "session": run.session,
        "cost_usd": run.cost,
        "detail": run.detail,
    })
}

fn format_short_time(milliseconds: i64, zone: &TimeZone) -> String {
    format_local_time(milliseconds, zone, "%a %Y-%m-%d %H:%M")
}

fn format_rfc3339_time(milliseconds: i64, zone: &TimeZone) -> String {
    format_local_time(milliseconds, zone, "%Y-%m-%dT%H:%M:%S%:z")
}

fn format_local_time(milliseconds: i64, zone: &TimeZone, format: &str) -> String {
    Timestamp::from_millisecond(milliseconds)
        .unwrap_or_default()
        .to_zoned_datetime(zone.clone())
        .strftime(format)
        .to_string()
}
