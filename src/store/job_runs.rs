//! The run history of scheduled jobs. A run is recorded before it starts, so that a crashed run is not repeated.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, params};

use super::{NamedLock, Store, encode_path, get_unix_millis};
use crate::context::{Result, text};

const MAX_STORED_RUNS: u32 = 1000;

/// The status of a job run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobRunState {
    Running,
    Done,
    /// The run stopped because a tool call required approval.
    Blocked,
    Failed,
    TimedOut,
    Interrupted,
    /// The runner process terminated unexpectedly.
    Crashed,
}

impl JobRunState {
    const ALL: [JobRunState; 7] =
        [Self::Running, Self::Done, Self::Blocked, Self::Failed, Self::TimedOut, Self::Interrupted, Self::Crashed];

    pub fn as_str(self) -> &'static str {
        match self {
            JobRunState::Running => "running",
            JobRunState::Done => "done",
            JobRunState::Blocked => "blocked",
            JobRunState::Failed => "failed",
            JobRunState::TimedOut => "timed out",
            JobRunState::Interrupted => "interrupted",
            JobRunState::Crashed => "crashed",
        }
    }
}

/// One run of a job. Times are Unix milliseconds.
#[derive(Clone, Debug)]
pub struct JobRun {
    id: i64,
    /// The time at which the runner detected that the job was due, in Unix milliseconds. The next run is scheduled
    /// relative to `due_ms`.
    pub due_ms: i64,
    pub started_ms: i64,
    pub ended_ms: Option<i64>,
    pub session: Option<String>,
    pub state: JobRunState,
    /// The model's response or the error message. Untrusted text.
    pub detail: String,
    pub cost: Option<f64>,
}

/// The runs of one job.
pub struct JobRuns {
    store: Store,
    project: PathBuf,
    job: String,
}

/// An exclusive lock on running a job. The kernel releases the lock if the runner process terminates.
pub struct JobClaim<'a> {
    runs: &'a JobRuns,
    _lock: NamedLock,
    pub run: JobRun,
}

impl Store {
    pub fn open_job_runs(&self, project: &Path, job: &str) -> JobRuns {
        JobRuns { store: self.clone(), project: project.into(), job: job.to_lowercase() }
    }
}

impl JobRuns {
    /// Returns up to `max_count` runs, newest first.
    pub fn list_latest_runs(&self, max_count: u32) -> Result<Vec<JobRun>> {
        let runs = self.store.run_query(|db| self.select_runs(db, max_count))?;
        // Acquiring the job lock marks a `Running` run without a runner as crashed.
        if runs.first().is_some_and(|run| run.state == JobRunState::Running) && self.try_lock_job()?.is_some() {
            return self.store.run_query(|db| self.select_runs(db, max_count));
        }
        Ok(runs)
    }

    /// Records a new run, unless a run is in progress or `is_due` returns `false` for the last run.
    pub fn claim_run(&self, due_ms: i64, is_due: impl Fn(Option<&JobRun>) -> bool) -> Result<Option<JobClaim<'_>>> {
        let Some(lock) = self.try_lock_job()? else { return Ok(None) };
        // Unlike other writes, the run record must be durable across a power failure.
        self.store.run_query(|db| db.execute_batch("PRAGMA synchronous = FULL"))?;
        let claimed = self.store.run_write_transaction(|db| {
            if !is_due(self.select_runs(db, 1)?.first()) {
                return Ok(None);
            }
            let project = encode_path(&self.project);
            let job = &self.job;
            let insert_sql = "INSERT INTO job_runs (project, job, due, started) VALUES (?, ?, ?, ?)";
            db.execute(insert_sql, params![project, job, due_ms, get_unix_millis()])?;
            db.execute(
                "DELETE FROM job_runs WHERE id IN
                 (SELECT id FROM job_runs WHERE project = ? AND job = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
                params![project, job, MAX_STORED_RUNS],
            )?;
            Ok(self.select_runs(db, 1)?.pop())
        });
        self.store.run_query(|db| db.execute_batch("PRAGMA synchronous = NORMAL"))?;
        Ok(claimed?.map(|run| JobClaim { runs: self, _lock: lock, run }))
    }

    /// Tries to acquire the job lock. On success, marks unfinished runs as crashed, because their runner no longer
    /// holds the lock.
    fn try_lock_job(&self) -> Result<Option<NamedLock>> {
        let key = text::compute_sha256(&[encode_path(&self.project), b"/", self.job.as_bytes()].concat());
        let Some(lock) = self.store.try_acquire_lock(&format!("job-{}", &key[..16]))? else { return Ok(None) };
        let update_sql = "UPDATE job_runs SET outcome = ? WHERE project = ? AND job = ? AND outcome IS NULL";
        self.store.run_write_transaction(|db| {
            db.execute(update_sql, params![JobRunState::Crashed.as_str(), encode_path(&self.project), self.job])
        })?;
        Ok(Some(lock))
    }

    fn select_runs(&self, db: &Connection, max_count: u32) -> rusqlite::Result<Vec<JobRun>> {
        let mut query = db.prepare_cached(
            "SELECT id, due, started, ended, session, coalesce(outcome, ''), coalesce(detail, ''), cost
             FROM job_runs WHERE project = ? AND job = ? ORDER BY id DESC LIMIT ?",
        )?;
        let runs = query.query_map(params![encode_path(&self.project), self.job, max_count], |row| {
            let outcome = row.get_ref(5)?.as_str()?;
            Ok(JobRun {
                id: row.get(0)?,
                due_ms: row.get(1)?,
                started_ms: row.get(2)?,
                ended_ms: row.get(3)?,
                session: row.get(4)?,
                state: JobRunState::ALL
                    .into_iter()
                    .find(|state| state.as_str() == outcome)
                    .unwrap_or(JobRunState::Running),
                detail: row.get(6)?,
                cost: row.get(7)?,
            })
        })?;
        runs.collect()
    }
}

impl JobClaim<'_> {
    /// Saves the current state of `run`.
    pub fn save_run(&mut self) -> Result<()> {
        let outcome = if self.run.state == JobRunState::Running { None } else { Some(self.run.state.as_str()) };
        self.run.ended_ms = outcome.map(|_| get_unix_millis());
        let JobRun { id, ended_ms, session, detail, cost, .. } = &self.run;
        let update_sql = "UPDATE job_runs SET ended = ?, session = ?, outcome = ?, detail = ?, cost = ? WHERE id = ?";
        self.runs.store.run_write_transaction(|db| {
            db.execute(update_sql, params![ended_ms, session, outcome, detail, cost, id])
        })?;
        Ok(())
    }
}
