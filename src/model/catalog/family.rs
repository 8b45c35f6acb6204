//! Matches a model id to its catalog row, or to the closest row of the same family.

use super::rows::{CatalogRow, GENERIC_GPT, ROWS};

/// A vendor's model family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Claude,
    Gpt,
    Grok,
    Kimi,
    DeepSeek,
    Gemini,
    /// A family that needs no special handling.
    Other,
}

/// The id prefix of each family, and the minimum version that is compatible with the catalog's rows.
const FAMILIES: [(&str, Family, Version); 6] = [
    ("claude-", Family::Claude, (4, 0)),
    ("gpt-", Family::Gpt, (5, 0)),
    ("grok-", Family::Grok, (4, 0)),
    ("kimi-", Family::Kimi, (2, 5)),
    ("deepseek-", Family::DeepSeek, (4, 0)),
    ("gemini-", Family::Gemini, (2, 5)),
];

/// Major and minor version.
type Version = (u32, u32);

/// How closely a catalog row matches a model id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MatchKind {
    /// The vendor's id, with an optional date suffix.
    Exact,
    /// A gateway's id for the catalog row's model, such as `us.anthropic.claude-opus-5-6-v1:0`.
    Alias,
    /// Another model of the same family.
    SameFamily,
}

/// Returns the row for `id`, ignoring a date suffix as in `claude-haiku-4-5-20251001` or `gpt-5.5-2026-04-23`.
pub(super) fn find_exact_match(id: &str) -> Option<&'static CatalogRow> {
    let is_date = |suffix: &str| suffix.starts_with("-20") && suffix.len() >= 9;
    ROWS.iter().find(|row| id.strip_prefix(row.id).is_some_and(|suffix| suffix.is_empty() || is_date(suffix)))
}

pub(super) fn find_nearest_match(id: &str) -> Option<(&'static CatalogRow, MatchKind)> {
    if let Some(row) = find_exact_match(id) {
        return Some((row, MatchKind::Exact));
    }
    let id = normalize_model_id(id);
    let (start, family, min_version) =
        FAMILIES.iter().find_map(|(prefix, family, min_version)| Some((id.find(prefix)?, *family, *min_version)))?;
    let name = &id[start..];
    let rows = ROWS.iter().filter(|row| row.family == family);
    if let Some(row) =
        rows.clone().find(|row| name.strip_prefix(&normalize_model_id(row.id)).is_some_and(is_revision_suffix))
    {
        return Some((row, MatchKind::Alias));
    }
    let version = match parse_version(name) {
        Some(version) => version,
        None if family == Family::Claude || name.contains("latest") => (u32::MAX, 0),
        None => return None,
    };
    if version < min_version {
        return None;
    }
    // Select the row with the highest version that does not exceed `version`, preferring the same size tier (opus,
    // mini, flash).
    let is_same_size =
        |row: &CatalogRow| row.id.split('-').skip(1).any(|segment| is_size_name(segment) && name.contains(segment));
    let candidates = rows
        .clone()
        .filter(|row| parse_version(&normalize_model_id(row.id)).is_none_or(|row_version| row_version <= version));
    let best_match = candidates.rev().max_by_key(|row| (is_same_size(row), parse_version(&normalize_model_id(row.id))));
    let row = match best_match {
        Some(row) => row,
        None if family == Family::Gpt => &GENERIC_GPT,
        None => rows.min_by_key(|row| parse_version(&normalize_model_id(row.id)))?,
    };
    Some((row, MatchKind::SameFamily))
}

/// Returns the id of the newest model for a Claude Code alias such as `sonnet`.
pub fn resolve_claude_alias(alias: &str) -> Option<&'static str> {
    let alias = alias.trim_end_matches("[1m]").to_lowercase();
    let mut claude_ids = ROWS.iter().filter(|row| row.family == Family::Claude).map(|row| row.id);
    claude_ids.find(|id| id.split('-').nth(1) == Some(&alias))
}

/// Lowercases `id` and normalizes its separators, since providers use `5.6`, `5-6` or `5_6`.
fn normalize_model_id(id: &str) -> String {
    id.to_lowercase().replace(['.', '_'], "-")
}

fn is_size_name(segment: &str) -> bool {
    segment != "latest" && segment.chars().all(|c| c.is_ascii_alphabetic())
}

/// Returns whether `suffix` is empty or only a date, revision or tag, and so identifies the same model.
fn is_revision_suffix(suffix: &str) -> bool {
    suffix.is_empty() || ["-20", "-v1", "-v2", "-latest", "@", ":", "["].iter().any(|prefix| suffix.starts_with(prefix))
}

/// Parses the version in a model name: 5.6 for `claude-opus-5-6`, 4.0 for `gpt-4o`, 2.6 for `kimi-k2-6`, and `None` for
/// `gpt-oss-120b` or `deepseek-r1:7b`.
fn parse_version(name: &str) -> Option<Version> {
    let parse_digit = |segment: &str| if segment.len() == 1 { segment.parse::<u32>().ok() } else { None };
    let mut segments = name.split([':', '@']).next()?.split('-');
    let major =
        segments.find_map(|segment| parse_digit(segment.trim_start_matches(['k', 'v']).trim_end_matches('o')))?;
    Some((major, segments.next().and_then(parse_digit).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::MatchKind::{Alias, Exact, SameFamily};
    use super::find_nearest_match;

    #[test]
    fn model_ids_match_nearest_catalog_row() {
        let cases = [
            ("claude-haiku-4-5-20251001", Some(("claude-haiku-4-5", Exact))),
            ("us.anthropic.claude-opus-5-6", Some(("claude-opus-5-6", Alias))),
            ("anthropic.claude-haiku-4-5-20251001-v1:0", Some(("claude-haiku-4-5", Alias))),
            ("anthropic/claude-opus-5.5", Some(("claude-opus-5-5", Alias))),
            ("claude-opus-5-7", Some(("claude-opus-5-6", SameFamily))),
            ("~anthropic/claude-sonnet-latest", Some(("claude-sonnet-5-6", SameFamily))),
            ("claude-sonnet-4-5", Some(("claude-haiku-4-5", SameFamily))),
            ("claude-sonnet-4-20250514", Some(("claude-haiku-4-5", SameFamily))),
            ("gpt-6.4-sol", Some(("gpt-6.2-sol", SameFamily))),
            ("Team-GPT-5.5-mini", Some(("gpt-5.4-mini", SameFamily))),
            ("gpt-5", Some(("a recent GPT", SameFamily))),
            ("gemini-3.5-flash", Some(("gemini-flash-latest", SameFamily))),
            ("gemini-helium", Some(("gemini-helium", Exact))),
            ("gpt-4o", None),
            ("gpt-35-turbo", None),
            ("gpt-oss-120b", None),
            ("claude-3-5-sonnet", None),
            ("deepseek-r1:7b", None),
            ("qwen3-coder", None),
        ];
        for (id, expected) in cases {
            assert_eq!(find_nearest_match(id).map(|(row, match_kind)| (row.id, match_kind)), expected, "{id}");
        }
    }
}
