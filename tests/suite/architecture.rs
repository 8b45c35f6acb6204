//! The layering of the top-level modules: `src/lib.rs` declares each module after all of its dependencies.

use std::path::{Path, PathBuf};

use regex::Regex;

const SOURCE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// Returns the top-level modules in declaration order.
fn read_module_order() -> Vec<String> {
    let declaration = Regex::new(r"(?m)^(?:pub(?:\(\w+\))? )?mod (\w+);").unwrap();
    declaration.captures_iter(include_str!("../../src/lib.rs")).map(|captures| captures[1].to_owned()).collect()
}

fn list_source_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in directory.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(list_source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Returns the first segment of each path in `source` that starts at the crate root. `module_depth` is the number of
/// `super::` prefixes that reach the root.
fn find_root_imports(source: &str, module_depth: usize) -> Vec<String> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    let root_prefix = Regex::new(&format!(r"\b(?:crate::|(?:super::){{{module_depth},}})")).unwrap();
    let read_identifier = |text: &str| -> String {
        text.trim_start().chars().take_while(|character| character.is_alphanumeric() || *character == '_').collect()
    };
    let mut imports = Vec::new();
    for prefix in root_prefix.find_iter(&code) {
        let rest = &code[prefix.end()..];
        if !rest.starts_with('{') {
            imports.push(read_identifier(rest));
            continue;
        }
        let mut brace_depth = 0;
        for (offset, character) in rest.char_indices() {
            match character {
                '{' => brace_depth += 1,
                '}' if brace_depth == 1 => break,
                '}' => brace_depth -= 1,
                _ => {}
            }
            if brace_depth == 1 && matches!(character, '{' | ',') {
                imports.push(read_identifier(&rest[offset + 1..]));
            }
        }
    }
    imports
}

/// Returns each file of the top-level `module`, paired with each top-level module that the file imports.
fn list_module_imports(module: &str) -> Vec<(PathBuf, String)> {
    let module_order = read_module_order();
    let mut imports = Vec::new();
    for path in list_source_files(&Path::new(SOURCE_DIRECTORY).join(module)) {
        let relative_path = path.strip_prefix(SOURCE_DIRECTORY).unwrap();
        let module_depth = relative_path.components().count() - usize::from(path.ends_with("mod.rs"));
        for name in find_root_imports(&std::fs::read_to_string(&path).unwrap(), module_depth) {
            if module_order.contains(&name) {
                imports.push((relative_path.to_owned(), name));
            }
        }
    }
    imports
}

#[test]
fn modules_import_only_earlier_modules() {
    let module_order = read_module_order();
    let mut imports_seen = 0;
    let mut violations = Vec::new();
    for (index, module) in module_order.iter().enumerate() {
        let imports = list_module_imports(module);
        imports_seen += imports.len();
        violations.extend(imports.into_iter().filter(|(_, name)| module_order[index + 1..].contains(name)));
    }
    assert!(imports_seen > module_order.len(), "found only {imports_seen} imports");
    assert!(violations.is_empty(), "these files import a module that src/lib.rs declares later: {violations:#?}");
}

#[test]
fn serve_does_not_import_ui() {
    let mut imports = list_module_imports("serve");
    assert!(!imports.is_empty());
    imports.retain(|(_, name)| name == "ui");
    assert!(imports.is_empty(), "{imports:#?}");
}

#[test]
fn import_scanner_finds_crate_group_and_super_paths() {
    let source =
        "// crate::comment\nuse crate::a::X;\nuse crate::{b::{Y, z},\n c};\nsuper::super::d::f(super::sibling);";
    assert_eq!(find_root_imports(source, 2), ["a", "b", "c", "d"]);
}
