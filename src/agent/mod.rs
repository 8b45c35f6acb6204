//! The agent: `Session`, its components, and the turn loop.
//!
//! Load a [`Setup`], open a [`Session`] with it, and call [`Session::turn`] with your own `Output`.
//!
//! | Type | Purpose |
//! |---|---|
//! | [`Options`], [`ModelSelection`], [`Effort`], [`AppDirectories`], [`FlagRole`], [`WorktreeSelection`], [`Attempts`] | The equivalent of the flags |
//! | [`Setup`] | The settings, store and rules that the sessions of a process share |
//! | [`Session`], [`Start`], [`TurnInput`], [`SessionStatus`] | One conversation |
//! | [`Handler`], [`Agent`] | What runs a turn, and the built-in implementation |
//! | [`CancellationToken`] | Interrupts a turn from another thread |

// Session components, each of which owns its state.
mod history;
mod hooks;
mod model;
mod notices;
mod tool_registry;
mod undo;
mod usage_tracker;

// The stages of a turn, which depend on the session components.
mod answer;
mod authorization;
mod budget;
mod calls;
mod check;
mod claude_hooks;
mod compact;
mod input;
mod loop_detector;
mod parallel;
mod project_context;
mod prompt;
mod question_notifier;
mod request;
mod tracked_call;
mod turn;
mod turn_lifecycle;

mod attempts;
mod guards;
mod handle;
mod handler;
mod handler_events;
mod model_list;
mod search;
mod session;
mod setup;
mod slash_definition;
mod subagent;
mod worktree;

pub use attempts::Attempts;
pub(crate) use budget::estimate_context_breakdown;
pub(crate) use handle::SessionHandle;
pub use handler::Handler;
pub use input::TurnInput;
pub(crate) use model::SessionModel;
pub use session::{FlagRole, Session, SessionStatus, Start};
pub use setup::{Options, Setup};
pub(crate) use slash_definition::SlashDefinition;
pub(crate) use tool_registry::ToolRegistry;
pub use turn::Agent;
pub(crate) use undo::{RewindResult, RewindScope, TurnRecord};
pub use worktree::WorktreeSelection;

pub use crate::config::AppDirectories;
pub use crate::config::settings::Effort;
pub use crate::os::CancellationToken;
pub use crate::provider::select::ModelSelection;
