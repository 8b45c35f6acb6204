//! Compares two versions of a repository's `config`. Every line that is not on an allowlist is significant.

/// The `[core]` keys in which `git init` records properties of the file system.
const FILE_SYSTEM_KEYS: [&str; 6] =
    ["repositoryformatversion", "filemode", "logallrefupdates", "ignorecase", "precomposeunicode", "symlinks"];

/// Returns whether `before` and `after` differ only in the keys that `git init`, `git push -u` and `git branch` write.
pub fn is_safe_config_edit(before: &str, after: &str) -> bool {
    // A trailing backslash continues the value on the next line.
    let has_continuation = [before, after].iter().any(|text| text.lines().any(|line| line.ends_with('\\')));
    !has_continuation && list_significant_lines(before) == list_significant_lines(after)
}

/// Returns each line that is not on the allowlist, paired with its section header.
fn list_significant_lines(config: &str) -> Vec<(&str, &str)> {
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-_./+@".contains(c));
    let is_branch = |header: &str| {
        header.strip_prefix("[branch \"").and_then(|rest| rest.strip_suffix("\"]")).is_some_and(is_plain)
    };
    let (mut header, mut significant) = ("", Vec::new());
    for line in config.lines().map(|line| line.trim_matches([' ', '\t'])).filter(|line| !line.is_empty()) {
        if line.starts_with('[') {
            header = line;
        }
        let is_safe = match line.split_once(" = ") {
            None => line == "[core]" || is_branch(line),
            Some(("bare", value)) => header == "[core]" && value == "false",
            Some(("remote", value)) => is_branch(header) && is_plain(value) && !value.contains('/'),
            Some(("merge", value)) => is_branch(header) && is_plain(value),
            Some((key, value)) => header == "[core]" && FILE_SYSTEM_KEYS.contains(&key) && is_plain(value),
        };
        if !is_safe {
            significant.push((header, line));
        }
    }
    significant
}
