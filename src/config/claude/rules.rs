//! Translates Claude Code's permission rules into hame rules.

/// Translates one Claude Code `rule`. Returns no rules for a tool without a hame equivalent.
pub fn translate_rule(rule: &str) -> Vec<String> {
    let rule = rule.trim();
    if let Some(name) = rule.strip_prefix("mcp__") {
        return vec![format!("mcp:{}", name.replacen("__", "/", 1))];
    }
    let (tool, pattern) = match rule.strip_suffix(')').and_then(|rule| rule.split_once('(')) {
        Some((tool, pattern)) => (tool.trim(), pattern.trim()),
        None => (rule, ""),
    };
    let tool = match tool.to_lowercase().as_str() {
        "bash" => "bash",
        "read" => "read",
        "edit" | "multiedit" | "write" => "write",
        "glob" => "glob",
        "grep" => "grep",
        "ls" => "ls",
        "skill" => "skill",
        "webfetch" => "fetch",
        "websearch" => "search",
        "task" | "agent" if pattern.is_empty() => "agent",
        _ => return Vec::new(),
    };
    let patterns = match (tool, pattern) {
        (_, "" | "*") | ("fetch", "domain:*") => return vec![tool.into()],
        ("fetch", _) => return Vec::from_iter(pattern.strip_prefix("domain:").map(|host| format!("net:{host}"))),
        ("bash" | "skill" | "search", _) => vec![pattern],
        _ => expand_path_pattern(pattern),
    };
    patterns.iter().map(|pattern| format!("{tool}:{pattern}")).collect()
}

/// Translates an entry of the `allow` list, without the widening that `translate_rule` applies to restrictions.
pub fn translate_allow_rule(rule: &str) -> Result<String, &'static str> {
    let translated = translate_rule(rule).into_iter().next().ok_or("there is no equivalent tool")?;
    let (tool, pattern) = translated.split_once(':').unwrap_or((translated.as_str(), ""));
    match (tool, pattern) {
        ("read" | "glob" | "grep" | "ls" | "skill" | "agent", _) => {
            Err("it needs no approval, except for secret files")
        }
        ("fetch", _) => Err("the rule `net` would also allow every command to connect to any host"),
        ("mcp", server) if !server.contains('/') => Ok(format!("mcp:{server}/*")),
        ("bash", _) if pattern.ends_with(":*") => Ok(format!("bash:{} *", &pattern[..pattern.len() - 2])),
        ("write", _) if rule.contains("(/") && !pattern.starts_with('/') => Ok(format!("write:./{pattern}")),
        _ => Ok(translated.clone()),
    }
}

/// Converts a Claude Code path `pattern`, where `//a` is absolute and `/a` is project-relative. `/a` yields both forms,
/// since users often intend the absolute path.
fn expand_path_pattern(pattern: &str) -> Vec<&str> {
    match pattern.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => vec![absolute],
        Some(relative) if relative.starts_with('*') => vec![relative],
        Some(relative) => vec![relative, pattern],
        None => vec![pattern],
    }
}
