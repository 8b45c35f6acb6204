//! Classifies the name of a variable, key or parameter by whether its value is a secret.

/// Substrings that mark a name's value as secret.
#[rustfmt::skip]
const SECRET_SUBSTRINGS: &[&str] = &[
    "secret", "passw", "passphrase", "credential", "apikey", "privatekey", "accesskey", "mnemonic", "authorization",
];
/// Words that mark a name's value as secret. They match only as whole words, so `GIT_AUTHOR_NAME` and `TOKENIZER` do
/// not match.
const SECRET_WORDS: &[&str] =
    &["key", "keys", "pass", "pwd", "pw", "pin", "pat", "auth", "salt", "dsn", "webhook", "phrase", "sig"];
/// Name suffixes that mark a value as an identifier, or as metadata about a secret, such as its path or type.
#[rustfmt::skip]
const NON_SECRET_SUFFIXES: &[&str] = &[
    "algorithm", "arn", "backend", "bucket", "checksum", "command", "commit", "digest", "dir", "domain", "encoding",
    "endpoint", "env", "file", "helper", "host", "id", "image", "method", "mode", "model", "name", "path", "prefix",
    "provider", "region", "revision", "sha", "sock", "type", "user", "username",
];
/// Name suffixes that mark a value as a setting, unless the value has the format of a secret.
#[rustfmt::skip]
const SETTING_SUFFIXES: &[&str] = &[
    "age", "audience", "cookie", "days", "driver", "duration", "expiration", "expires", "expiry", "field", "format",
    "header", "hours", "in", "interval", "issuer", "length", "lifetime", "limit", "minutes", "ms", "page", "policy",
    "realm", "route", "scheme", "scope", "scopes", "seconds", "size", "store", "strategy", "subject", "table",
    "template", "timeout", "ttl", "uri", "url", "version",
];
/// Words that make a following `key` a lookup key, as in `CACHE_KEY`.
const LOOKUP_KEY_QUALIFIERS: &[&str] =
    &["cache", "cookie", "foreign", "idempotency", "index", "partition", "primary", "project", "routing", "sort"];
/// Words that make a following `key` a secret, as in `API_KEY`.
#[rustfmt::skip]
const SECRET_KEY_QUALIFIERS: &[&str] = &[
    "access", "account", "api", "app", "encryption", "license", "master", "private", "secret", "signing",
    "subscription",
];

/// What a name indicates about its value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NameClass {
    /// A secret, such as `API_TOKEN`.
    Secret,
    /// A secret or a setting, such as `TOKEN_STAGING` or `QUEUE_KEY`.
    Ambiguous,
    /// A setting, such as `TOKEN_EXPIRY` or `CACHE_KEY`.
    Setting,
    /// Nothing, such as `STRIPE`.
    Unknown,
    /// A public value, such as `KEY_FILE` or `TENANT_ID`.
    Public,
}

impl NameClass {
    pub fn from_name(name: &str) -> NameClass {
        let words = split_identifier(name);
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        match words[..] {
            [.., "secret", "id"] => NameClass::Ambiguous,
            [.., last] if NON_SECRET_SUFFIXES.contains(&last) => NameClass::Public,
            // Frameworks publish `NEXT_PUBLIC_*` to browsers.
            _ if words.contains(&"public") || words.contains(&"publishable") => NameClass::Public,
            _ if !words.iter().any(|word| is_secret_word(word)) => NameClass::Unknown,
            [.., kind, "key"] if LOOKUP_KEY_QUALIFIERS.contains(&kind) => NameClass::Setting,
            [.., kind, "key"] if SECRET_KEY_QUALIFIERS.contains(&kind) => NameClass::Secret,
            [.., "key" | "keys" | "auth" | "secrets" | "credentials"] => NameClass::Ambiguous,
            [.., last] if SETTING_SUFFIXES.contains(&last) => NameClass::Setting,
            [.., last] if is_secret_word(last) => NameClass::Secret,
            _ => NameClass::Ambiguous,
        }
    }
}

/// Splits `name`, such as `DB_PASS`, `//registry/:_authToken` or `mavenPassword`, into lowercase words.
pub(super) fn split_identifier(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower = false;
    for character in name.chars() {
        if character.is_uppercase() && follows_lower {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
        follows_lower = character.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

pub(super) fn is_secret_word(word: &str) -> bool {
    SECRET_SUBSTRINGS.iter().any(|part| word.contains(part)) || SECRET_WORDS.contains(&word) || word.ends_with("token")
}
