//! The settings types and their default values. The `settings_file` module reads and writes settings files.

pub mod mcp;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use mcp::McpServer;

/// The merged user and project settings.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(rename = "$schema")]
    _schema: IgnoredAny,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub auth: Option<Auth>,
    pub effort: Option<Effort>,
    pub mode: Option<Mode>,
    pub edit_mode: Option<EditMode>,
    pub state_dir: Option<String>,
    pub max_retries: Option<u32>,
    /// The models to use, in order, while the session's model is unavailable. Loaded only from the user's settings.
    pub fallback: Vec<String>,
    pub providers: BTreeMap<String, ProviderSettings>,
    pub session: SessionSettings,
    pub timeouts: Timeouts,
    /// The default permission level. Loaded only from the user's settings, never from project settings.
    pub level: Option<crate::context::Level>,
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
    pub pass_env: Vec<String>,
    /// Environment variables for commands.
    pub env: BTreeMap<String, String>,
    pub sandbox: SandboxSettings,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub tools: BTreeMap<String, CustomTool>,
    pub hooks: Hooks,
    pub handler: Option<CommandLine>,
    /// Claude Code's `PreToolUse` hooks, without those of an untrusted project.
    #[serde(skip)]
    pub(crate) claude_hooks: Vec<super::claude::ToolHook>,
}

/// Defines an enum that is parsed case-insensitively from both a flag and a settings file.
macro_rules! choice {
    ($about:literal, $name:ident { $($variant:ident = $word:literal),+ }) => {
        #[doc = $about]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($variant),+ }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn name(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                Ok([$(Self::$variant),+][find_variant_index(word, Self::WORDS)?])
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let word = String::deserialize(input)?;
                word.parse().map_err(|_| D::Error::unknown_variant(&word, Self::WORDS))
            }
        }
    };
}

choice!("The billing method for requests.", Auth { Api = "api", Subscription = "subscription" });
choice!("How the REPL uses the terminal.", Mode { Alt = "alt", Inline = "inline", Line = "line" });
choice!("The key bindings of the line editor.", EditMode { Emacs = "emacs", Vi = "vi" });
choice!("The wire protocol of an endpoint.", Protocol { Chat = "chat", Responses = "responses", Messages = "messages", Ollama = "ollama" });
choice!("The reasoning effort of a model.", Effort { None = "none", Minimal = "minimal", Low = "low", Medium = "medium", High = "high", XHigh = "xhigh", Max = "max" });

fn find_variant_index(word: &str, words: &[&str]) -> Result<usize, String> {
    words.iter().position(|candidate| candidate.eq_ignore_ascii_case(word.trim())).ok_or_else(|| {
        let suggestion = crate::context::text::suggest_name(word, words.iter().copied());
        format!("`{word}` is not one of {}.{suggestion}", words.join(", "))
    })
}

/// An entry of `providers`: a custom endpoint, or overrides for a built-in one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ProviderSettings {
    pub protocol: Option<Protocol>,
    pub base_url: Option<String>,
    /// The base URL for requests that use a ChatGPT login.
    pub subscription_url: Option<String>,
    pub api_key_env: Option<String>,
    pub api_key_command: Option<CommandLine>,
    pub headers: BTreeMap<String, String>,
    /// Fields merged into the body of each request.
    #[serde(deserialize_with = "deserialize_body_overrides")]
    pub body: serde_json::Map<String, Value>,
    /// The time to live of an unused entry in the provider's prompt cache.
    #[serde(rename = "cacheSeconds", deserialize_with = "deserialize_optional_seconds")]
    pub cache_lifetime: Option<Duration>,
    /// The default model id.
    pub model: Option<String>,
    pub disabled: bool,
    pub max_active: Option<NonZeroU32>,
    pub models: BTreeMap<String, ModelSettings>,
}

/// Per-model overrides of the catalog's values.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ModelSettings {
    /// The id of the catalog model that this model is an alias of.
    pub like: Option<String>,
    pub context_window: Option<NonZeroU64>,
    pub max_output: Option<NonZeroU64>,
    pub max_active: Option<NonZeroU32>,
    pub price: Option<Price>,
    pub efforts: Option<Vec<Effort>>,
    pub images: Option<bool>,
    pub pdfs: Option<bool>,
    pub apply_patch: Option<bool>,
}

/// Session settings, including the compaction thresholds and the checkpoint size limit.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SessionSettings {
    pub auto_compact: bool,
    pub context_budget_tokens: NonZeroU64,
    #[serde(deserialize_with = "deserialize_fraction")]
    pub compact_at: f64,
    pub keep_recent_tokens: u64,
    pub compact_model: Option<String>,
    pub compact_prompt: Option<String>,
    #[serde(rename = "checkpointBudgetMiB")]
    pub checkpoint_budget_mib: u64,
    pub keep_cache_seconds: u32,
}

impl Default for SessionSettings {
    fn default() -> SessionSettings {
        SessionSettings {
            auto_compact: true,
            context_budget_tokens: const { NonZeroU64::new(200_000).unwrap() },
            compact_at: 0.8,
            keep_recent_tokens: 12_000,
            compact_model: None,
            compact_prompt: None,
            checkpoint_budget_mib: 4096,
            keep_cache_seconds: 1800,
        }
    }
}

/// Timeouts for model requests and programs.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(rename = "firstByteSeconds", deserialize_with = "deserialize_seconds")]
    pub first_byte: Duration,
    #[serde(rename = "idleSeconds", deserialize_with = "deserialize_seconds")]
    pub idle: Duration,
    /// The default timeout of a command, hook, custom tool or MCP call.
    #[serde(rename = "commandSeconds", deserialize_with = "deserialize_seconds")]
    pub command: Duration,
}

impl Default for Timeouts {
    fn default() -> Timeouts {
        let [first_byte, idle, command] = [600, 300, 120].map(Duration::from_secs);
        Timeouts { first_byte, idle, command }
    }
}

/// Additional paths that sandboxed commands may access.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    pub writable: Vec<String>,
    pub readable: Vec<String>,
}

/// An entry of `tools`: a user-defined program that the model can call.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CustomTool {
    pub description: String,
    pub command: CommandLine,
    pub schema: Option<serde_json::Map<String, Value>>,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default, rename = "timeoutSeconds", deserialize_with = "deserialize_optional_seconds")]
    pub timeout: Option<Duration>,
}

/// User-defined hook commands that run on specific events of a turn.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Hooks {
    pub before_tool: Option<CommandLine>,
    pub after_edit: Option<CommandLine>,
    pub before_finish: Option<CommandLine>,
    pub notify: Option<CommandLine>,
}

/// A configured command: a shell command line or an argument vector.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a shell line, or a list of a program and its arguments")]
pub enum CommandLine {
    Shell(String),
    Words(Vec<String>),
}

impl CommandLine {
    /// Returns the program and its arguments.
    pub fn to_argv(&self) -> (&str, Vec<&str>) {
        match self {
            CommandLine::Shell(line) => ("/bin/sh", vec!["-c", line]),
            CommandLine::Words(words) => {
                (words.first().map_or("", String::as_str), words.iter().skip(1).map(String::as_str).collect())
            }
        }
    }
}

impl std::fmt::Display for CommandLine {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            CommandLine::Shell(line) => f.write_str(line),
            CommandLine::Words(words) => f.write_str(&words.join(" ")),
        }
    }
}

fn deserialize_body_overrides<'de, D: Deserializer<'de>>(input: D) -> Result<serde_json::Map<String, Value>, D::Error> {
    let fields = serde_json::Map::deserialize(input)?;
    match ["messages", "input", "model", "stream"].into_iter().find(|name| fields.contains_key(*name)) {
        Some(name) => Err(D::Error::custom(format!("`body` cannot set `{name}`, which every request needs as it is"))),
        None => Ok(fields),
    }
}

fn deserialize_fraction<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let value = f64::deserialize(input)?;
    if !(0.1..=1.0).contains(&value) {
        return Err(D::Error::custom(format!("{value} is not a fraction between 0.1 and 1, such as 0.8")));
    }
    Ok(value)
}

fn deserialize_seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let value = f64::deserialize(input)?;
    let is_in_range = value > 0.0 && value <= 604_800.0;
    if !is_in_range {
        return Err(D::Error::custom(format!("{value} is not a number of seconds above 0 and up to 604800 (a week)")));
    }
    Ok(Duration::from_secs_f64(value))
}

fn deserialize_optional_seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    deserialize_seconds(input).map(Some)
}

/// A price from the settings, in USD per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}
