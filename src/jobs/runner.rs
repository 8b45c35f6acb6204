//! Claims a job and runs it as one non-interactive turn of a new session.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Job;
use crate::NAME;
use crate::agent::{Options, Session, SessionHandle, Setup, Start};
use crate::context::{
    ApprovalRequest, ApprovalResponse, Error, ErrorKind, Event, Output, Refusal, Result, TurnResult, text,
};
use crate::store::{JobClaim, JobRun, JobRunState, SessionOrigin};

/// The maximum size of `JobRun::detail`, in bytes. The session stores the full answer.
const MAX_DETAIL_BYTES: usize = 16 << 10;

/// Runs the jobs of one trusted project.
pub struct JobRunner<'a> {
    setup: &'a Setup,
    zone: TimeZone,
    /// The reference time for all due checks, so that a slow job does not shift the next job's schedule.
    now: Timestamp,
    /// Receives the status messages of a run.
    report_notice: fn(&str),
}

/// A run that has ended, successfully or not.
pub struct FinishedRun {
    pub run: JobRun,
    /// The error kind that determines the exit code, or `None` on success.
    pub failure: Option<ErrorKind>,
}

impl<'a> JobRunner<'a> {
    pub fn new(setup: &'a Setup, zone: TimeZone, report_notice: fn(&str)) -> Result<JobRunner<'a>> {
        if !setup.trusted {
            let advice = format!("Read its jobs, then run `{NAME} trust` there; that is needed again after a change");
            return Err(Error::usage(format!(
                "no job ran: {} is not trusted. {advice}.",
                setup.project.directory.display()
            )));
        }
        Ok(JobRunner { setup, zone, now: Timestamp::now(), report_notice })
    }

    /// Runs `job` if it is due. Returns `None` if it is not due or another runner has claimed it.
    pub fn run_job_if_due(&self, name: &str, job: &Job) -> Result<Option<FinishedRun>> {
        let runs = self.setup.store.open_job_runs(&self.setup.project.directory, name);
        let get_run_times = |run: &JobRun| (run.due_ms, run.started_ms);
        let last_run_times = runs.list_latest_runs(1)?.first().map(get_run_times);
        if job.compute_next_due_time(&runs, &self.zone)?.is_none_or(|next| next > self.now) {
            return Ok(None);
        }
        let setup = self.load_job_setup(job)?;
        let is_still_due = |last: Option<&JobRun>| last.map(get_run_times) == last_run_times;
        match runs.claim_run(self.now.as_millisecond(), is_still_due)? {
            Some(claim) => self.run_claimed_job(job, setup, claim).map(Some),
            None => Ok(None),
        }
    }

    /// Runs `job` regardless of its schedule and `enabled` flag.
    pub fn run_job_immediately(&self, name: &str, job: &Job) -> Result<FinishedRun> {
        let runs = self.setup.store.open_job_runs(&self.setup.project.directory, name);
        let setup = self.load_job_setup(job)?;
        let claim = runs.claim_run(Timestamp::now().as_millisecond(), |_| true)?;
        self.run_claimed_job(
            job,
            setup,
            claim.ok_or_else(|| Error::failure("already running; wait for that run to end"))?,
        )
    }

    /// Loads the `Setup` for `job`. Called before the claim, so that an invalid rule does not consume a scheduled run.
    fn load_job_setup(&self, job: &Job) -> Result<Arc<Setup>> {
        let mut options = Options {
            cwd: Some(self.setup.project.directory.clone()),
            origin: SessionOrigin::Job,
            ..self.setup.options.clone()
        };
        options.allow.extend(job.allow.iter().cloned());
        options.max_cost = options.max_cost.into_iter().chain(job.max_cost).reduce(f64::min);
        options.max_time = options.max_time.into_iter().chain([job.timeout]).min();
        options.until = options.until.or_else(|| job.until.clone());
        if !options.choice.has_explicit_model() {
            options.choice.model = job.model.clone();
        }
        let setup = Setup::load(options)?;
        // An earlier job may have edited the job file, or the user may have disabled the job.
        if setup.project.compute_trust_digest() != self.setup.project.compute_trust_digest() {
            return Err(Error::usage("not run, because the project's jobs or settings changed meanwhile"));
        }
        SessionHandle::from_setup(&setup)?;
        Ok(setup)
    }

    fn run_claimed_job(&self, job: &Job, setup: Arc<Setup>, mut claim: JobClaim) -> Result<FinishedRun> {
        let output = UnattendedOutput { report_notice: self.report_notice, first_approval_request: RefCell::default() };
        let mut open_result = Session::open(setup, &Start::New);
        let turn_result = match &mut open_result {
            Ok(session) => run_job_turn(session, job, &mut claim, &output),
            Err(error) => Err(error.clone()),
        };
        let outcome = JobOutcome::from_turn_result(turn_result, output.first_approval_request.take());
        if let Ok(session) = &open_result {
            claim.run.cost = session.get_session_info().usage.cost_usd;
            if !session.is_stored() {
                claim.run.session = None;
            }
        }
        claim.run.state = outcome.state;
        claim.run.detail = text::truncate_middle(outcome.detail.trim(), MAX_DETAIL_BYTES).into();
        claim.save_run()?;
        Ok(FinishedRun { run: claim.run, failure: outcome.failure })
    }
}

fn run_job_turn(session: &mut Session, job: &Job, claim: &mut JobClaim, output: &dyn Output) -> Result<TurnResult> {
    // Store the session id before the turn, so that the id is recorded even if the run crashes.
    claim.run.session = Some(session.get_session_info().id.clone());
    claim.save_run()?;
    session.turn(job.prompt.as_str(), output)
}

/// The job state derived from the result of its turn.
struct JobOutcome {
    state: JobRunState,
    failure: Option<ErrorKind>,
    detail: String,
}

impl JobOutcome {
    /// Classifies `turn`. `approval_request` describes the first call that required approval.
    fn from_turn_result(turn: Result<TurnResult>, approval_request: Option<String>) -> JobOutcome {
        let failed = |state, kind, detail| JobOutcome { state, failure: Some(kind), detail };
        let blocked =
            |reason, detail| failed(JobRunState::Blocked, ErrorKind::Approval, format!("{reason}\n\n{detail}"));
        let check = turn.as_ref().map_or_else(|error| error.check.clone(), |turn_result| turn_result.check.clone());
        let mut outcome = match (turn, approval_request) {
            (Ok(turn_result), None) => {
                JobOutcome { state: JobRunState::Done, failure: None, detail: turn_result.content }
            }
            (Ok(turn_result), Some(approval_request)) => blocked(
                format!("{approval_request}{}", format_missing_rules(&turn_result.refused)),
                turn_result.content,
            ),
            (Err(error), _) if error.kind == ErrorKind::TimeLimit => {
                failed(JobRunState::TimedOut, error.kind, format!("{}\n`timeout` sets this limit.", error.message))
            }
            (Err(error), _) if error.kind == ErrorKind::Interrupted => {
                failed(JobRunState::Interrupted, error.kind, String::new())
            }
            (Err(error), Some(approval_request)) => blocked(approval_request, error.message),
            (Err(error), None) => failed(JobRunState::Failed, error.kind, error.message),
        };
        if let Some(check) = check {
            outcome.detail += &format!("\n\n{}", check.lines.join("\n"));
        }
        outcome
    }
}

/// Formats the `allow` rules that would permit `refusals`, in front matter syntax.
fn format_missing_rules(refusals: &[Refusal]) -> String {
    let mut rules = BTreeSet::new();
    for flags in refusals.iter().filter_map(|refusal| refusal.missing_flags.as_deref()) {
        rules.extend(shlex::split(flags).unwrap_or_default());
    }
    rules.remove("--allow");
    if rules.is_empty() {
        return String::new();
    }
    format!("\nTo permit it, add to `allow`: {}", serde_json::json!(rules))
}

/// The `Output` of a job run: forwards status messages and responds `ApprovalResponse::Unattended` to approval
/// requests.
struct UnattendedOutput {
    report_notice: fn(&str),
    first_approval_request: RefCell<Option<String>>,
}

impl Output for UnattendedOutput {
    fn emit(&self, event: Event) {
        if let Event::Status { message } = event {
            (self.report_notice)(&message);
        }
    }

    fn request_approval(&self, ApprovalRequest { tool, subject, .. }: &ApprovalRequest) -> ApprovalResponse {
        let approval_request = format!("It needed approval for {tool}: {}", text::truncate_line(subject, 200));
        self.first_approval_request.borrow_mut().get_or_insert(approval_request);
        ApprovalResponse::Unattended
    }
}
