//! Loads skills, prompts and sub-agents from Markdown files. On a name conflict, the later search directory takes
//! precedence.

mod definition;
mod discovery;
mod role;
mod sources;
mod template;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use definition::{Definition, DefinitionKind, parse_skill_name};
pub use role::AgentRole;
pub use sources::{DefinitionSources, FileOrigin, ReadRules};
pub use template::RenderedTemplate;

use crate::NAME;
use crate::config::claude::{self, Plugin};
use crate::config::markdown_files::demote_dangling_link_warnings;
use crate::config::read_app_env_variable;
use definition::BuiltInDefinition;
use discovery::DefinitionFile;

const BUILT_IN_SKILLS: [BuiltInDefinition; 1] = [BuiltInDefinition {
    name: NAME,
    description: "Set up hame itself, or answer a question about it",
    body: include_str!("../builtin/skill.md"),
}];
const BUILT_IN_PROMPTS: [BuiltInDefinition; 2] = [
    BuiltInDefinition {
        name: "init",
        description: "Draft an AGENTS.md for this project",
        body: include_str!("../builtin/init.md"),
    },
    BuiltInDefinition {
        name: "review",
        description: "Review the uncommitted changes",
        body: include_str!("../builtin/review.md"),
    },
];

/// All the definitions of one kind.
#[derive(Debug, Default)]
pub struct DefinitionRegistry {
    /// The definitions, keyed by lowercase name.
    definitions: BTreeMap<String, Definition>,
    /// Maps the lowercase `PLUGIN:NAME` of each plugin definition to its key in `definitions`.
    plugin_keys: BTreeMap<String, String>,
    /// One message per file that failed to load.
    pub warnings: Vec<String>,
    /// One message per file with ignored keys. Only the `doctor` command prints diagnostics.
    pub diagnostics: Vec<String>,
}

impl DefinitionRegistry {
    pub fn load_skills(sources: &DefinitionSources) -> DefinitionRegistry {
        DefinitionRegistry::load_definitions(DefinitionKind::Skill, &BUILT_IN_SKILLS, sources)
    }

    /// Loads the prompts. A skill in `skills` overrides a built-in prompt of the same name.
    pub fn load_prompts(sources: &DefinitionSources, skills: &DefinitionRegistry) -> DefinitionRegistry {
        let built_in: Vec<_> =
            BUILT_IN_PROMPTS.into_iter().filter(|prompt| skills.get(prompt.name).is_none()).collect();
        DefinitionRegistry::load_definitions(DefinitionKind::Prompt, &built_in, sources)
    }

    pub fn load_agents(sources: &DefinitionSources) -> DefinitionRegistry {
        DefinitionRegistry::load_definitions(DefinitionKind::Agent, &[], sources)
    }

    /// Returns the definition for `name`. A qualified name `plugin:skill` falls back to `skill`, since skills use
    /// qualified names regardless of their install location.
    pub fn get(&self, name: &str) -> Option<&Definition> {
        let name = name.to_lowercase();
        if let Some(exact) = self.definitions.get(&name) {
            return Some(exact);
        }
        if let Some(key) = self.plugin_keys.get(&name) {
            return self.definitions.get(key);
        }
        let (_, unqualified_name) = name.rsplit_once(':')?;
        self.definitions.get(unqualified_name).filter(|definition| definition.kind != DefinitionKind::Prompt)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Definition> {
        self.definitions.values()
    }

    fn load_definitions(
        kind: DefinitionKind,
        built_in: &[BuiltInDefinition],
        sources: &DefinitionSources,
    ) -> DefinitionRegistry {
        let mut registry = DefinitionRegistry::default();
        for definition in built_in {
            registry.definitions.insert(definition.name.into(), Definition::from_built_in(kind, definition));
        }
        for (directory, origin) in list_search_directories(kind, sources) {
            registry.load_directory(kind, &directory, origin, sources);
        }
        for (plugin, origin) in list_plugins(kind, sources) {
            registry.load_plugin(kind, &plugin, origin, sources);
        }
        demote_dangling_link_warnings(&mut registry.warnings, &mut registry.diagnostics);
        registry
    }

    /// Adds the definitions of `plugin`. A name that is already defined is qualified with the plugin's name.
    fn load_plugin(&mut self, kind: DefinitionKind, plugin: &Plugin, origin: FileOrigin, sources: &DefinitionSources) {
        let directory_name = match kind {
            DefinitionKind::Skill => "skills",
            DefinitionKind::Prompt => "commands",
            DefinitionKind::Agent => "agents",
        };
        let mut loaded = DefinitionRegistry::default();
        loaded.load_directory(kind, &plugin.root.join(directory_name), origin, sources);
        self.warnings.append(&mut loaded.warnings);
        self.diagnostics.append(&mut loaded.diagnostics);
        for (key, mut definition) in loaded.definitions {
            let qualified_name = format!("{}:{}", plugin.name, definition.name);
            if self.definitions.contains_key(&key) {
                definition.name = qualified_name.clone();
            }
            self.plugin_keys.insert(qualified_name.to_lowercase(), definition.name.to_lowercase());
            self.definitions.insert(definition.name.to_lowercase(), definition);
        }
    }

    fn load_directory(
        &mut self,
        kind: DefinitionKind,
        directory: &Path,
        origin: FileOrigin,
        sources: &DefinitionSources,
    ) {
        let mut local_definitions = BTreeMap::new();
        for file in discovery::find_definition_files(kind, directory, &mut self.warnings) {
            let mut definition = match read_definition(kind, &file, origin, sources) {
                Ok(definition) => definition,
                Err(reason) => {
                    self.warnings.push(format!("skipped {}: {reason}", file.path.display()));
                    continue;
                }
            };
            // Qualify the name if two collections define the same skill.
            if local_definitions.contains_key(&definition.name.to_lowercase())
                && let Some(collection) = &file.collection
            {
                definition.name = format!("{collection}:{}", definition.name);
            }
            if !definition.ignored_keys.is_empty() {
                let ignored = definition.ignored_keys.join("; ");
                self.diagnostics
                    .push(format!("{}: not applied: {ignored}", sources.workspace.format_display_path(&file.path)));
            }
            let key = definition.name.to_lowercase();
            if local_definitions.contains_key(&key) {
                self.warnings.push(format!(
                    "skipped {}: the name `{key}` is already defined in that directory",
                    file.path.display()
                ));
                continue;
            }
            local_definitions.insert(key, definition);
        }
        self.definitions.append(&mut local_definitions);
    }
}

fn read_definition(
    kind: DefinitionKind,
    file: &DefinitionFile,
    origin: FileOrigin,
    sources: &DefinitionSources,
) -> Result<Definition, String> {
    // Installers symlink a project's skills to one shared copy, and a `SKILL.md` file contains no private data, so the
    // symlink target may be outside the workspace.
    let is_skill_file =
        kind == DefinitionKind::Skill && discovery::is_skill_file(&crate::os::file::resolve_path(&file.path));
    let source = sources.read_file(&file.path, if is_skill_file { FileOrigin::User } else { origin })?;
    Definition::parse(kind, &file.name, &source, &file.path)
}

/// Returns the plugins that Claude Code has installed, and those cloned into a skills directory.
fn list_plugins(kind: DefinitionKind, sources: &DefinitionSources) -> Vec<(Plugin, FileOrigin)> {
    let installed = claude::list_enabled_plugins(sources.workspace, sources.directories);
    let mut plugins: Vec<_> = installed.into_iter().map(|plugin| (plugin, FileOrigin::User)).collect();
    // The search for skills is recursive, so it has already found those of a cloned plugin.
    if kind != DefinitionKind::Skill {
        for (directory, origin) in list_search_directories(DefinitionKind::Skill, sources) {
            plugins.extend(discovery::find_cloned_plugins(&directory).into_iter().map(|plugin| (plugin, origin)));
        }
    }
    plugins
}

/// Returns the search directories for `kind`, in increasing order of precedence.
fn list_search_directories(kind: DefinitionKind, sources: &DefinitionSources) -> Vec<(PathBuf, FileOrigin)> {
    let (directory_name, compatible_directories, variable): (_, &[&str], _) = match kind {
        DefinitionKind::Skill => ("skills", &[".codex/skills", ".claude/skills", ".agents/skills"], "SKILLS_DIR"),
        DefinitionKind::Prompt => ("prompts", &[".codex/prompts", ".claude/commands"], "PROMPTS_DIR"),
        DefinitionKind::Agent => ("agents", &[".claude/agents"], "AGENTS_DIR"),
    };
    let home = &sources.directories.home;
    let locate_user_directory = |name: &&str| match name.split_once('/') {
        Some((".claude", child)) => sources.directories.locate_claude_directory().join(child),
        Some((".codex", child)) => sources.directories.locate_codex_directory().join(child),
        _ => home.join(name),
    };
    let mut user_directories: Vec<_> = compatible_directories.iter().map(locate_user_directory).collect();
    user_directories.push(sources.directories.settings.join(directory_name));
    user_directories.extend(read_app_env_variable(variable).iter().flat_map(std::env::split_paths));
    let mut directories: Vec<_> = user_directories.into_iter().map(|directory| (directory, FileOrigin::User)).collect();
    for base in sources.list_project_directories() {
        if base != home {
            directories.extend(compatible_directories.iter().map(|name| (base.join(name), FileOrigin::Project)));
            directories.push((base.join(format!(".{NAME}")).join(directory_name), FileOrigin::Project));
        }
    }
    directories
}
