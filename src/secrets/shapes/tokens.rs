//! Recognizes tokens by their issuer's prefix.

use std::ops::Range;

use crate::secrets::values::{self, count_leading, count_trailing, is_word_byte};

/// The minimum length of a token, including its prefix.
const MIN_TOKEN_LENGTH: usize = 20;
/// The maximum offset of a token in a word such as `--auth-TOKEN`. A later prefix is a coincidence in encoded data.
const MAX_PREFIX_OFFSET: usize = 32;
const MAX_BODY_LENGTH: usize = 8192;

/// Each row is a prefix, the minimum and maximum length of the body after it, and the number of dots in the body.
#[rustfmt::skip]
const TOKEN_FORMATS: &[(&str, usize, usize, usize)] = &[
    // Model hosts: OpenAI, Anthropic, OpenRouter and DeepSeek; Groq; xAI; Hugging Face; Replicate; Perplexity; NVIDIA
    ("sk-", 32, 300, 0), ("gsk_", 48, 60, 0), ("xai-", 60, 100, 0), ("hf_", 34, 40, 0), ("r8_", 37, 40, 0),
    ("pplx-", 40, 60, 0), ("nvapi-", 60, 80, 0),
    // GitHub and GitLab
    ("ghp_", 36, 255, 0), ("gho_", 36, 255, 0), ("ghu_", 36, 255, 0), ("ghs_", 36, 255, 0), ("ghr_", 36, 255, 0),
    ("github_pat_", 60, 255, 0), ("glpat-", 20, 255, 0), ("glrt-", 20, 255, 0), ("gldt-", 20, 255, 0),
    ("glptt-", 40, 40, 0),
    // Package registries: npm, PyPI, RubyGems, Docker Hub
    ("npm_", 36, 36, 0), ("pypi-AgE", 50, 1000, 0), ("rubygems_", 48, 48, 0), ("dckr_pat_", 27, 40, 0),
    // AWS; Google; DigitalOcean; Vault; Tailscale; Supabase; Databricks; Pulumi; Netlify; PlanetScale; Doppler
    ("AKIA", 16, 16, 0), ("ASIA", 16, 16, 0), ("AIza", 35, 35, 0), ("GOCSPX-", 28, 28, 0), ("ya29.", 40, 2048, 0),
    ("dop_v1_", 64, 64, 0), ("doo_v1_", 64, 64, 0), ("hvs.", 24, 300, 0), ("tskey-", 24, 100, 0), ("sbp_", 40, 40, 0),
    ("sb_secret_", 24, 60, 0), ("dapi", 32, 34, 0), ("pul-", 40, 40, 0), ("nfp_", 36, 40, 0),
    ("pscale_tkn_", 32, 64, 0), ("pscale_pw_", 32, 64, 0), ("dp.pt.", 40, 44, 0),
    // Stripe; Shopify; Square
    ("sk_live_", 20, 255, 0), ("sk_test_", 20, 255, 0), ("rk_live_", 20, 255, 0), ("whsec_", 32, 64, 0),
    ("shpat_", 32, 32, 0), ("shpss_", 32, 32, 0), ("sq0atp-", 22, 22, 0), ("sq0csp-", 43, 43, 0),
    // Slack; SendGrid; Brevo; Linear; Notion; Atlassian; Figma; Postman; Sentry; Grafana; New Relic
    ("xoxb-", 30, 255, 0), ("xoxp-", 30, 255, 0), ("xapp-", 30, 255, 0), ("SG.", 66, 66, 1), ("xkeysib-", 64, 90, 0),
    ("lin_api_", 40, 40, 0), ("ntn_", 46, 46, 0), ("ATATT3", 100, 255, 0), ("figd_", 40, 60, 0), ("PMAK-", 59, 59, 0),
    ("sntryu_", 64, 64, 0), ("glsa_", 41, 41, 0), ("NRAK-", 27, 27, 0),
    // An age identity; a signed JSON Web Token
    ("AGE-SECRET-KEY-1", 58, 58, 0), ("eyJ", 80, MAX_BODY_LENGTH, 2),
];

/// For each ASCII first byte of a prefix, the bit set of its second bytes.
const PREFIX_FILTER: [u128; 128] = {
    let (mut filter, mut index) = ([0; 128], 0);
    while index < TOKEN_FORMATS.len() {
        let prefix = TOKEN_FORMATS[index].0.as_bytes();
        filter[prefix[0] as usize] |= 1 << prefix[1];
        index += 1;
    }
    filter
};

/// The hosts and paths of webhook URLs, whose last path segment is a secret.
const WEBHOOK_PREFIXES: [&str; 3] = ["hooks.slack.com/", "discord.com/api/webhooks/", "api.telegram.org/bot"];

pub(super) fn find_spans(text: &[u8], spans: &mut Vec<Range<usize>>) {
    let is_token_byte = |byte| is_word_byte(byte) || byte == b'.';
    let mut start = 0;
    // Test each window from its end, which skips most bytes of short words.
    while let Some(window) = text.get(start..start + MIN_TOKEN_LENGTH) {
        let length = count_trailing(window, is_token_byte);
        if length < MIN_TOKEN_LENGTH {
            start += MIN_TOKEN_LENGTH - length;
            continue;
        }
        let end = start + count_leading(&text[start..], is_token_byte);
        let mut offsets = start..=(end - MIN_TOKEN_LENGTH).min(start + MAX_PREFIX_OFFSET);
        spans.extend(offsets.find_map(|offset| match_token(&text[..end], offset)));
        start = end;
    }
    for prefix in WEBHOOK_PREFIXES {
        for offset in memchr::memmem::find_iter(text, prefix) {
            spans.extend(match_webhook_secret(text, offset + prefix.len()));
        }
    }
}

/// Matches a token at `offset`. The bytes of `text` from `offset` are ASCII.
fn match_token(text: &[u8], offset: usize) -> Option<Range<usize>> {
    let (before, rest) = text.split_at(offset);
    if PREFIX_FILTER[usize::from(rest[0])] & (1 << rest[1]) == 0 {
        return None;
    }
    let follows_escape = matches!(before, [.., b'\\', _] | [.., b'%', _, _]);
    if before.last().is_some_and(u8::is_ascii_alphanumeric) && !follows_escape {
        return None;
    }
    let &(prefix, min_length, max_length, dot_count) =
        TOKEN_FORMATS.iter().find(|(prefix, ..)| rest.starts_with(prefix.as_bytes()))?;
    let parts: Vec<_> = rest[prefix.len()..].split(|byte| *byte == b'.').take(dot_count + 1).collect();
    let body = String::from_utf8(parts.join(&b'.')).ok()?;
    // The prefix is strong evidence, so the body only has to differ from a placeholder or a phrase such as `sk-a-b`.
    let is_phrase =
        body.contains(['-', '_']) && !(body.contains(char::is_uppercase) && body.contains(char::is_lowercase));
    let is_generated =
        if is_phrase { values::is_random_token(&body) } else { values::measure_irregularity(body.as_bytes()) >= 5 };
    let is_token = parts.len() > dot_count
        && parts.iter().all(|part| part.len() >= 16)
        && (min_length..=max_length).contains(&body.len())
        && is_generated
        && !values::has_example_marker(&body[..body.len().min(64)]);
    is_token.then(|| offset..offset + prefix.len() + body.len())
}

fn match_webhook_secret(text: &[u8], mut offset: usize) -> Option<Range<usize>> {
    let path = &text[offset..text.len().min(offset + 256)];
    let path = &path[..count_leading(path, |byte| is_word_byte(byte) || b"/:".contains(&byte))];
    for segment in path.split(|byte| b"/:".contains(byte)) {
        if values::is_random_token(str::from_utf8(segment).ok()?) {
            return Some(offset..offset + segment.len());
        }
        offset += segment.len() + 1;
    }
    None
}
