//! Finds definition files under a directory.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::DefinitionKind;
use crate::config::claude::Plugin;
use crate::config::markdown_files::{
    DANGLING_LINK_REASON, MAX_VISITED_ENTRIES, find_markdown_files, format_limit_warning, is_hidden, is_markdown,
};
use crate::os::file;

const MAX_DEPTH: usize = 6;

/// A candidate definition file.
pub struct DefinitionFile {
    pub path: PathBuf,
    /// The default definition name, used if the front matter has no `name` key.
    pub name: String,
    /// The top-level directory that contains a nested definition, such as a plugin's. `None` if not nested.
    pub collection: Option<String>,
}

pub fn find_definition_files(kind: DefinitionKind, root: &Path, warnings: &mut Vec<String>) -> Vec<DefinitionFile> {
    let mut files = Vec::new();
    let paths = if kind == DefinitionKind::Skill {
        find_skill_files(root, warnings)
    } else {
        find_markdown_files(root, MAX_DEPTH, warnings)
    };
    for path in paths {
        let relative = path.strip_prefix(root).unwrap_or(&path).with_extension("");
        let mut components: Vec<_> =
            relative.iter().map(|component| component.to_string_lossy().into_owned()).collect();
        if kind == DefinitionKind::Skill {
            components.pop();
        }
        let name = match (kind, components.last()) {
            (DefinitionKind::Prompt, _) => components.join(":"),
            (_, Some(last)) => last.clone(),
            (_, None) => root.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let collection =
            if components.len() > 1 && kind != DefinitionKind::Prompt { Some(components[0].clone()) } else { None };
        files.push(DefinitionFile { path, name, collection });
    }
    files
}

/// Returns the subdirectories of `root` that have a plugin manifest.
pub fn find_cloned_plugins(root: &Path) -> Vec<Plugin> {
    // The search for skills reports an unreadable directory.
    let directories = list_directory_entries(root, &mut Vec::new()).into_iter();
    let plugins =
        directories.map(|root| Plugin { name: root.file_name().unwrap_or_default().to_string_lossy().into(), root });
    plugins.filter(|plugin| plugin.locate_manifest().exists()).collect()
}

pub fn is_skill_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"))
}

/// Returns the `SKILL.md` files under `root` in breadth-first, then name order, following symlinks. The subdirectories
/// of a skill are not searched.
fn find_skill_files(root: &Path, warnings: &mut Vec<String>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    if !root.is_dir() {
        return files;
    }
    let mut visited = HashSet::new();
    let mut queue = VecDeque::from([(root.to_owned(), 1)]);
    while let Some((directory, depth)) = queue.pop_front() {
        if visited.len() == MAX_VISITED_ENTRIES {
            warnings.push(format_limit_warning(root));
            break;
        }
        if !visited.insert(file::resolve_path(&directory)) {
            continue;
        }
        let children = list_directory_entries(&directory, warnings);
        if let Some(skill) = children.iter().find(|path| is_skill_file(path)) {
            files.push(skill.clone());
            if depth > 1 {
                continue;
            }
        }
        for path in children {
            if !path.exists() {
                warnings.push(format!("skipped {}: {DANGLING_LINK_REASON}", path.display()));
            } else if path.is_dir() && depth < MAX_DEPTH {
                queue.push_back((path, depth + 1));
            } else if depth == 1 && is_misplaced_skill(&path) {
                warnings.push(format!("skipped {}: a skill is a directory with a SKILL.md in it", path.display()));
            }
        }
    }
    files
}

fn is_misplaced_skill(path: &Path) -> bool {
    let has_front_matter = || file::read_text(path).ok().flatten().is_some_and(|text| text.starts_with("---"));
    is_markdown(path) && !is_skill_file(path) && has_front_matter()
}

/// Returns the sorted entries of `directory`, except dotfiles and `node_modules`.
fn list_directory_entries(directory: &Path, warnings: &mut Vec<String>) -> Vec<PathBuf> {
    let mut children = Vec::new();
    match directory.read_dir() {
        Ok(listing) => {
            let paths = listing.flatten().map(|child| child.path());
            children.extend(paths.filter(|path| !is_hidden(path) && !path.ends_with("node_modules")));
        }
        Err(error) => warnings.push(format!("skipped {}: {error}", directory.display())),
    }
    children.sort();
    children
}
