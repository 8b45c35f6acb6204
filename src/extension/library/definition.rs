//! The definition of a skill, prompt or sub-agent, parsed from its file.

use std::path::{Path, PathBuf};

use super::AgentRole;
use super::template::{self, RenderedTemplate, TemplateValues};
use crate::context::{Error, Result, text};
use crate::extension::front_matter::{self, FrontMatter};

/// The maximum description length in the Agent Skills specification.
const MAX_DESCRIPTION_LENGTH: usize = 1024;

/// Front matter keys of other agents that hame ignores, each with the reason.
const UNSUPPORTED_KEYS: [(&str, &str); 6] = [
    ("allowed-tools", "only your own `allow` rules approve a call"),
    ("hooks", "hooks belong in the settings"),
    ("context", "it runs in the conversation itself"),
    ("mcpServers", "servers belong in the settings"),
    ("skills", "the model loads skills as it needs them"),
    ("isolation", "it works in the same directory"),
];

/// The front matter keys that are applied, reported individually or only descriptive, for every kind of definition.
#[rustfmt::skip]
const ACCEPTED_KEYS: [&str; 9] = [
    "name", "description", "arguments", "disable-model-invocation", "model", "license", "version", "author", "metadata",
];
const AGENT_KEYS: [&str; 3] = ["tools", "disallowedTools", "permissionMode"];

/// The type of a definition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DefinitionKind {
    Skill,
    Prompt,
    Agent,
}

/// A Markdown file with front matter, parsed.
#[derive(Clone, Debug)]
pub struct Definition {
    pub kind: DefinitionKind,
    pub name: String,
    pub description: String,
    pub body: String,
    /// The path of the definition file, or `None` for a built-in definition.
    pub path: Option<PathBuf>,
    /// Whether only the user can load this skill, with `/NAME`. Such a skill is not listed in the system prompt.
    pub user_only: bool,
    /// The tools and model of a sub-agent. Unrestricted for the other kinds.
    pub role: AgentRole,
    /// Each ignored front matter key, with the reason.
    pub(super) ignored_keys: Vec<String>,
    /// The names of the positional arguments, in order.
    argument_names: Vec<String>,
}

/// A skill or prompt embedded in the binary.
pub(super) struct BuiltInDefinition {
    pub name: &'static str,
    pub description: &'static str,
    pub body: &'static str,
}

impl Definition {
    /// Creates a built-in definition. Built-in skills are `user_only`, so they add no tokens to requests.
    pub(super) fn from_built_in(kind: DefinitionKind, source: &BuiltInDefinition) -> Definition {
        Definition {
            kind,
            name: source.name.into(),
            description: source.description.into(),
            body: source.body.trim().into(),
            path: None,
            user_only: kind == DefinitionKind::Skill,
            role: AgentRole::default(),
            ignored_keys: Vec::new(),
            argument_names: Vec::new(),
        }
    }

    /// Parses `source`. `default_name`, derived from `path`, applies if the front matter has no `name`.
    pub(super) fn parse(
        kind: DefinitionKind,
        default_name: &str,
        source: &str,
        path: &Path,
    ) -> Result<Definition, String> {
        let (fields, body) = front_matter::parse_front_matter(source)?;
        let fields = FrontMatter(fields);
        if kind == DefinitionKind::Prompt && body.is_empty() {
            return Err("the prompt body is empty".into());
        }
        let description = match fields.get_text("description") {
            Some(description) => text::truncate_line(&join_words(&description, " "), MAX_DESCRIPTION_LENGTH),
            None if kind == DefinitionKind::Prompt => text::truncate_line(body, 70),
            None if kind == DefinitionKind::Skill => {
                return Err("a skill needs front matter with a `description`".into());
            }
            None => return Err("a sub-agent needs front matter with a `description`".into()),
        };
        let declared_name = if kind == DefinitionKind::Prompt { None } else { fields.get_text("name") };
        let mut ignored_keys = Vec::new();
        for (key, reason) in UNSUPPORTED_KEYS {
            if fields.get(key).is_some() {
                ignored_keys.push(format!("`{key}` ({reason})"));
            }
        }
        let mut known_keys = [&ACCEPTED_KEYS[..], &UNSUPPORTED_KEYS.map(|(key, _)| key)].concat();
        if kind == DefinitionKind::Agent {
            known_keys.extend(AGENT_KEYS);
        }
        let is_unknown = |key: &&String| !known_keys.iter().any(|known_key| front_matter::matches_key(key, known_key));
        ignored_keys.extend(fields.0.keys().filter(is_unknown).map(|key| format!("`{key}`")));
        let role = if kind == DefinitionKind::Agent {
            AgentRole::parse(&fields, &mut ignored_keys)
        } else {
            AgentRole::default()
        };
        if kind != DefinitionKind::Agent && fields.get_text("model").is_some_and(|model| model != "inherit") {
            ignored_keys.push("`model` (the session's is used)".into());
        }
        Ok(Definition {
            kind,
            name: join_words(declared_name.as_deref().unwrap_or(default_name), "-"),
            description,
            body: body.into(),
            path: Some(path.into()),
            user_only: fields.get_bool("disable-model-invocation")?.unwrap_or(false),
            role,
            ignored_keys,
            argument_names: fields.get_list("arguments"),
        })
    }

    /// Renders the body with `arguments` substituted. `project_root` is the workspace root.
    ///
    /// Fails if the result exceeds one third of the context `window`, in tokens, because compaction never removes a
    /// skill.
    pub fn render_body(&self, arguments: &str, project_root: &Path, window: u64) -> Result<RenderedTemplate> {
        let directory = self.path.as_deref().and_then(Path::parent);
        let values = TemplateValues { arguments, names: &self.argument_names, directory, project_root };
        let mut rendered = template::render_template(&self.body, &values)?;
        let tokens = text::estimate_token_count(rendered.text.len());
        if tokens > window / 3 {
            let [tokens, window] = [tokens, window].map(text::abbreviate_number);
            return Err(Error::usage(format!(
                "`{}` is too large: it has about {tokens} tokens, and may take a third of the window of {window}. \
                 Use a model with a larger window, or move parts of it into files that it refers to.",
                self.name
            )));
        }
        if self.kind == DefinitionKind::Skill {
            let files =
                directory.map(|directory| format!("Its files are in {}.\n\n", directory.display())).unwrap_or_default();
            rendered.text = format!("<skill name=\"{}\">\n{files}{}\n</skill>", self.name, rendered.text);
        } else if !rendered.has_substituted_arguments && !arguments.is_empty() {
            rendered.text = format!("{}\n\n{arguments}", rendered.text);
        }
        Ok(rendered)
    }
}

/// Returns the skill name if `text` is a skill as produced by `Definition::render`.
pub fn parse_skill_name(text: &str) -> Option<&str> {
    text.lines().next()?.strip_prefix("<skill name=\"")?.strip_suffix("\">")
}

fn join_words(text: &str, separator: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(separator)
}
