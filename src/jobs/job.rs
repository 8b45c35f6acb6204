//! A job file: front matter with the schedule and options, followed by the prompt.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::schedule::{self, Schedule};
use crate::config::Project;
use crate::context::{Error, Result, text};
use crate::extension::front_matter::{self, FrontMatter, matches_key};
use crate::os::file;
use crate::permission::Rule;
use crate::store::JobRuns;

const FRONT_MATTER_KEYS: [&str; 7] = ["schedule", "enabled", "model", "allow", "until", "timeout", "maxCost"];
const SCHEDULE_HINT: &str = "Write it like `every 30m`, `mon-fri 09:00`, `once` or `manual`";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The maximum tolerated clock skew. A timestamp later than `now + MAX_CLOCK_SKEW` is attributed to an incorrect clock.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(2);

/// A file in `.hame/jobs`, which may be malformed.
pub struct JobFile {
    pub name: String,
    pub path: PathBuf,
    /// The parsed job, or an error that names the file and the cause.
    pub job: Result<Job>,
}

/// A prompt with its schedule and run options.
pub struct Job {
    pub schedule: Schedule,
    /// The unparsed `schedule` value.
    pub schedule_text: String,
    pub enabled: bool,
    pub model: Option<String>,
    pub allow: Vec<String>,
    pub until: Option<String>,
    pub timeout: Duration,
    pub max_cost: Option<f64>,
    pub prompt: String,
    modified_at: Timestamp,
}

impl JobFile {
    pub fn load_job_files(project: &Project) -> Vec<JobFile> {
        let mut names = HashSet::new();
        let mut files = Vec::new();
        for path in project.list_job_files() {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let job = if names.insert(name.to_lowercase()) {
                Job::from_file(&path)
            } else {
                Err("another job has the same name, ignoring case; rename one".into())
            };
            let display_path = path.strip_prefix(&project.directory).unwrap_or(&path).display();
            let job = job.map_err(|reason| Error::usage(format!("{display_path}: {reason}")));
            files.push(JobFile { name, job, path });
        }
        files
    }

    pub fn find_by_name(project: &Project, name: &str) -> Result<JobFile> {
        let mut files = JobFile::load_job_files(project);
        let requested_name = name.to_lowercase();
        for candidate in [&requested_name, requested_name.trim_end_matches(".md")] {
            if let Some(index) = files.iter().position(|file| file.name.to_lowercase() == candidate) {
                return Ok(files.swap_remove(index));
            }
        }
        let suggestion = text::suggest_name(name, files.iter().map(|file| file.name.as_str()));
        Err(Error::usage(format!("there is no job `{name}`.{suggestion} `{} jobs` lists them.", crate::NAME)))
    }
}

impl Job {
    /// Returns the job's next due time, which may be in the past, or `None` if the job is disabled or not scheduled.
    pub fn compute_next_due_time(&self, runs: &JobRuns, zone: &TimeZone) -> Result<Option<Timestamp>> {
        if !self.enabled {
            return Ok(None);
        }
        Ok(self.schedule.compute_next_due_time(self.find_last_due_time(runs)?, self.modified_at, zone))
    }

    /// Returns the due time of the latest run. For a recurring job, ignores runs dated in the future, which would
    /// suspend the job until that date.
    fn find_last_due_time(&self, runs: &JobRuns) -> Result<Option<Timestamp>> {
        let mut due_times: Vec<_> = runs.list_latest_runs(1)?.iter().map(|run| run.due_ms).collect();
        let max_valid_time = (Timestamp::now() + MAX_CLOCK_SKEW).as_millisecond();
        let is_recurring = !matches!(self.schedule, Schedule::Once(_));
        if is_recurring && due_times.iter().any(|due| *due > max_valid_time) {
            due_times = runs
                .list_latest_runs(u32::MAX)?
                .iter()
                .map(|run| run.due_ms)
                .filter(|due| *due <= max_valid_time)
                .collect();
        }
        Ok(due_times.first().and_then(|due| Timestamp::from_millisecond(*due).ok()))
    }

    fn from_file(path: &Path) -> Result<Job, String> {
        let source = file::read_text(path).map_err(|error| error.message)?.ok_or("the file no longer exists")?;
        let (fields, prompt) = front_matter::parse_front_matter(&source)?;
        let fields = FrontMatter(fields);
        check_front_matter_keys(&fields)?;
        let schedule_text = read_string_list(&fields, "schedule")?.join(", ");
        if schedule_text.is_empty() {
            return Err(format!(
                "the file must start with front matter, between `---` lines, that has a `schedule`. {SCHEDULE_HINT}."
            ));
        }
        let allow = read_string_list(&fields, "allow")?;
        for rule in &allow {
            Rule::parse_allow(rule).map_err(|error| format!("allow: {error}"))?;
        }
        let job = Job {
            schedule: schedule_text.parse().map_err(|reason| format!("schedule: {reason}. {SCHEDULE_HINT}."))?,
            schedule_text,
            enabled: fields.get_bool("enabled")?.unwrap_or(true),
            model: read_string_list(&fields, "model")?.pop().filter(|model| !model.is_empty()),
            allow,
            until: Some(read_string_list(&fields, "until")?.join(" && ")).filter(|command| !command.is_empty()),
            timeout: fields
                .get_text("timeout")
                .map_or(Ok(DEFAULT_TIMEOUT), |time| parse_timeout(&time))
                .map_err(|reason| format!("timeout: {reason}"))?,
            max_cost: fields.get_text("maxCost").map(|amount| parse_max_cost(&amount)).transpose()?,
            prompt: prompt.into(),
            modified_at: read_modified_time(path),
        };
        if job.prompt.is_empty() {
            return Err("the file has no prompt after its front matter".into());
        }
        Ok(job)
    }
}

/// Returns the mtime of `path`. A future mtime is clamped to `now - MAX_CLOCK_SKEW`, so that a time of day reached
/// since the previous runner invocation is due.
fn read_modified_time(path: &Path) -> Timestamp {
    let now = Timestamp::now();
    let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
    match modified.and_then(|time| Timestamp::try_from(time).ok()) {
        Some(time) if time <= now + MAX_CLOCK_SKEW => time,
        _ => now - MAX_CLOCK_SKEW,
    }
}

fn check_front_matter_keys(fields: &FrontMatter) -> Result<(), String> {
    let mut seen_keys = HashSet::new();
    for raw_text in fields.0.keys() {
        let Some(key) = FRONT_MATTER_KEYS.into_iter().find(|key| matches_key(raw_text, key)) else {
            let suggestion = text::suggest_name(raw_text, FRONT_MATTER_KEYS);
            let raw_text = text::truncate_line(raw_text, 40);
            return Err(format!(
                "unknown key `{raw_text}`.{suggestion} The keys are {}.",
                FRONT_MATTER_KEYS.join(", ")
            ));
        };
        if !seen_keys.insert(key) {
            return Err(format!("`{key}` is a duplicate key; remove one"));
        }
    }
    Ok(())
}

/// Returns the scalar or list value of `key` as strings.
fn read_string_list(fields: &FrontMatter, key: &str) -> Result<Vec<String>, String> {
    let items = match fields.get(key) {
        None => &[],
        Some(Value::Array(items)) => items.as_slice(),
        Some(item) => std::slice::from_ref(item),
    };
    let mut values = Vec::new();
    for item in items {
        match item {
            Value::String(text) => values.push(text.trim().to_owned()),
            Value::Bool(_) | Value::Number(_) => values.push(item.to_string()),
            _ => {
                let parsed_value = text::truncate_line(&item.to_string(), 60);
                return Err(format!("{key}: YAML reads this as {parsed_value}; put it in quotes"));
            }
        }
    }
    Ok(values)
}

/// Parses `raw_text` as a duration. The default unit is seconds, as in the settings.
pub fn parse_timeout(raw_text: &str) -> Result<Duration, String> {
    let unit = if raw_text.parse::<f64>().is_ok() { "s" } else { "" };
    schedule::parse_duration(&format!("{raw_text}{unit}"))
}

fn parse_max_cost(raw_text: &str) -> Result<f64, String> {
    match raw_text.trim_start_matches('$').parse::<f64>() {
        Ok(amount) if amount > 0.0 && amount.is_finite() => Ok(amount),
        _ => Err(format!(
            "maxCost: `{}` is not an amount of dollars above 0, such as 0.50",
            text::truncate_line(raw_text, 40)
        )),
    }
}
