//! Scheduled prompts that run unattended. There is no daemon: an external scheduler invokes the runner every minute.

pub mod edit;
mod environment;
mod job;
mod runner;
mod schedule;
pub mod scheduler;

pub use job::{Job, JobFile, parse_timeout};
pub use runner::{FinishedRun, JobRunner};
