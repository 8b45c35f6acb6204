//! Recognizes `apply_patch <<'EOF'` in a shell command. Models are trained on this Codex syntax; no `apply_patch`
//! executable exists.

use std::path::Path;

use super::ArgumentMap;

const PATH_HEADERS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

/// Returns the patch, with paths relative to the working directory, if the command in the normalized `bash` `arguments`
/// only applies a patch.
pub fn extract_shell_patch(arguments: &ArgumentMap) -> Option<String> {
    let (first_line, rest) = arguments.get("command")?.as_str()?.trim().split_once('\n')?;
    let (before, tag) = first_line.split_once("<<")?;
    let (patch, last_line) = rest.rsplit_once('\n')?;
    if last_line.trim() != tag.trim_start_matches('-').trim().trim_matches(['\'', '"']) {
        return None;
    }
    let words = shlex::split(before)?;
    let cd_target = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["apply_patch" | "applypatch"] => "",
        ["cd", directory, "&&", "apply_patch" | "applypatch"] if !directory.contains(['$', '`']) => directory,
        _ => return None,
    };
    let directory = Path::new(arguments.get("cwd").and_then(|cwd| cwd.as_str()).unwrap_or_default()).join(cd_target);
    Some(patch.split('\n').map(|line| rebase_header_path(line, &directory)).collect::<Vec<_>>().join("\n"))
}

fn rebase_header_path(line: &str, directory: &Path) -> String {
    for header in PATH_HEADERS {
        if let Some(path) = line.strip_prefix(header) {
            return format!("{header}{}", directory.join(path.trim()).display());
        }
    }
    line.into()
}
