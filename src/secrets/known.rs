//! Finds the values of known secrets in text: whole, in another encoding, or as a long prefix.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::values::{self, is_word_byte};

/// The number of leading bytes by which values are indexed, and therefore the minimum length of a value.
const KEY_LENGTH: usize = 4;
const FILTER_BITS: u32 = 18;
/// The markers that tools insert where they truncate a line.
const TRUNCATION_MARKERS: [&str; 3] = ["…", "...", "[line cut"];
/// The minimum length of a redacted prefix before a truncation marker. A shorter prefix discloses negligible
/// information and is likely to match unrelated text.
const MIN_TRUNCATED_PREFIX_LENGTH: usize = 8;
/// The minimum length of a redacted prefix elsewhere.
const MIN_PREFIX_LENGTH: usize = 12;
/// The minimum length of a value whose base64 encoding is redacted. A shorter encoding could match unrelated data.
const MIN_ENCODED_LENGTH: usize = 8;

/// Where a value counts as a secret. The more likely a value is to occur in unrelated text, the narrower its scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Anywhere,
    /// As a whole word that is not part of a path, and wherever `Assignment` matches.
    Word,
    /// After its name, and as the password of a URL.
    Assignment,
}

/// A secret value and the name to which it was assigned, which may be empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Secret {
    pub value: String,
    pub name: String,
    pub scope: Scope,
}

impl Secret {
    pub fn from_value(value: &str) -> Secret {
        Secret { value: value.into(), name: String::new(), scope: Scope::Anywhere }
    }

    /// Returns this secret and its encodings in URLs, JSON, XML, shell words and base64.
    fn list_encodings(&self) -> Vec<Secret> {
        let escape = |is_escaped: &dyn Fn(char) -> bool, format: &dyn Fn(char) -> String| -> String {
            self.value.chars().map(|c| if is_escaped(c) { format(c) } else { c.into() }).collect()
        };
        let mut encodings = vec![self.value.clone()];
        if !self.value.bytes().all(is_word_byte) {
            let encode_percent = |c: char| c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect::<String>();
            // The characters that RFC 3986, JavaScript, Python and HTML forms leave unescaped.
            for unreserved in ["-_.~", "-_.~!*'()", "-_.~/", "-_.*"] {
                let is_escaped = |c: char| !c.is_ascii_alphanumeric() && !unreserved.contains(c);
                let encoded = escape(&is_escaped, &encode_percent);
                let lowercase = escape(&is_escaped, &|c| encode_percent(c).to_lowercase());
                encodings.extend([encoded.replace("%20", "+"), encoded, lowercase]);
            }
            // The characters that JSON, PHP's JSON, a Python literal, double quotes and `printf %q` escape.
            for escaped in ["\"\\", "\"\\/", "'\\", "\"\\$`", " !\"$&'()*,;<>?[\\]^`{|}"] {
                encodings.push(escape(&|c| escaped.contains(c), &|c| format!("\\{c}")));
            }
            // Python's JSON escapes non-ASCII characters, and Go's escapes HTML.
            let encode_json = |c: char| match c {
                '"' | '\\' => format!("\\{c}"),
                _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
            };
            encodings.push(escape(&|c| !c.is_ascii() || "\"\\".contains(c), &encode_json));
            encodings.push(escape(&|c| "\"\\<>&".contains(c), &encode_json));
            encodings.extend(["'\\''", "'\"'\"'"].map(|quote| self.value.replace('\'', quote)));
            encodings.push(self.value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
            encodings.push(percent_encoding::percent_decode_str(&self.value).decode_utf8_lossy().into());
            encodings.sort();
            encodings.dedup();
        }
        let mut secrets: Vec<_> = encodings.into_iter().map(|value| Secret { value, ..self.clone() }).collect();
        let is_distinctive = self.scope != Scope::Assignment && self.value.len() >= MIN_ENCODED_LENGTH;
        let plain = if is_distinctive { self.value.clone() } else { format!("{}={}", self.name, self.value) };
        // There is one base64 encoding for each of the three byte alignments within a group.
        for alignment in (0..3).filter(|_| plain.len() >= MIN_ENCODED_LENGTH) {
            let (complete_groups, _) = plain.as_bytes()[alignment..].as_chunks::<3>();
            secrets.push(Secret::from_value(&BASE64_STANDARD_NO_PAD.encode(complete_groups.as_flattened())));
        }
        secrets
    }

    /// Returns the length of this secret, or of a disclosing prefix of it, at `offset` in `text`.
    fn match_at(&self, text: &[u8], offset: usize, is_growing: bool) -> Option<usize> {
        let (before, rest) = text.split_at(offset);
        let length = rest.iter().zip(self.value.as_bytes()).take_while(|(a, b)| a == b).count();
        let length = self.value.floor_char_boundary(length);
        let after = &rest[length..];
        let is_word_end = !after.first().is_some_and(|byte| is_word_byte(*byte));
        if length < self.value.len() {
            let is_truncated = TRUNCATION_MARKERS.iter().any(|marker| after.starts_with(marker.as_bytes()));
            let is_long =
                length >= MIN_PREFIX_LENGTH && is_word_end && !values::is_word_sequence(&self.value[..length]);
            let is_disclosing =
                is_long || (is_truncated && length >= MIN_TRUNCATED_PREFIX_LENGTH) || (is_growing && after.is_empty());
            return (self.scope == Scope::Anywhere && is_disclosing).then_some(length);
        }
        // A preceding `-` may be the marker of a diff, and a preceding letter may belong to an escape such as `\n`.
        let is_word_start = match before {
            [.., b'\\', _] | [.., b'%', _, _] | [] | [b'-'] | [.., b'\n', b'-'] => true,
            [.., byte] => !is_word_byte(*byte) && *byte != b'/',
        };
        let is_file_name = matches!(after, [b'/', ..] | [b'.', b'a'..=b'z', ..]);
        let is_secret = match self.scope {
            Scope::Anywhere => true,
            Scope::Word if is_word_start && is_word_end && !is_file_name => true,
            _ => is_word_end && (self.follows_name(before) || (before.ends_with(b":") && after.starts_with(b"@"))),
        };
        is_secret.then_some(length)
    }

    /// Returns whether `before` ends in this secret's name and a separator, such as `NAME=`, `"name": "` or `<name>`.
    fn follows_name(&self, before: &[u8]) -> bool {
        let trim_separators =
            |bytes: &[u8]| bytes.len() - values::count_trailing(bytes, |byte| b"=:> \t\"'`\\]".contains(&byte));
        let trimmed = &before[..trim_separators(before)];
        // NuGet and Kubernetes put `value` between the name and the value.
        let name = trimmed.strip_suffix(b"value").map_or(trimmed, |rest| &rest[..trim_separators(rest)]);
        let ends_in_name = |start: usize| name[start..].eq_ignore_ascii_case(self.name.as_bytes());
        !self.name.is_empty()
            && trimmed.len() < before.len()
            && name.len().checked_sub(self.name.len()).is_some_and(ends_in_name)
    }
}

/// An index of secrets by their first bytes. Unlike an automaton, it matches prefixes and grows without a rebuild.
#[derive(Clone, Default)]
pub(super) struct KnownSecrets {
    /// A bit set of the hashed keys of `secrets`, which rejects most offsets without a lookup.
    filter: Vec<u64>,
    secrets: BTreeMap<[u8; KEY_LENGTH], Vec<Secret>>,
}

impl KnownSecrets {
    pub fn add_secret(&mut self, secret: &Secret) {
        self.filter.resize(1 << (FILTER_BITS - 6), 0);
        for encoding in secret.list_encodings() {
            // A match never contains a newline, so that redaction preserves line numbers.
            if let Some(&key) = encoding.value.as_bytes().first_chunk()
                && !encoding.value.contains('\n')
            {
                let (index, mask) = locate_filter_bit(key);
                self.filter[index] |= mask;
                self.secrets.entry(key).or_default().push(encoding);
            }
        }
    }

    /// Changes the scope of `value` from `Scope::Word` to `Scope::Assignment`.
    pub fn restrict_to_assignments(&mut self, value: &str) {
        let candidates = value.as_bytes().first_chunk().and_then(|key| self.secrets.get_mut(key));
        for secret in candidates.into_iter().flatten().filter(|secret| secret.value == value) {
            secret.scope = Scope::Assignment;
        }
    }

    /// Appends the byte ranges of the secrets in `text` to `spans`. If `is_growing`, more text may follow, so any
    /// prefix of a secret at the end of `text` also matches.
    pub fn find_spans(&self, text: &[u8], is_growing: bool, spans: &mut Vec<Range<usize>>) {
        if self.secrets.is_empty() {
            return;
        }
        let mut offset = 0;
        while let Some(&key) = text[offset..].first_chunk() {
            let (index, mask) = locate_filter_bit(key);
            if self.filter[index] & mask != 0
                && let Some(candidates) = self.secrets.get(&key)
                && let Some(length) =
                    candidates.iter().filter_map(|secret| secret.match_at(text, offset, is_growing)).max()
            {
                spans.push(offset..offset + length);
            }
            offset += 1;
        }
    }
}

/// Returns the index and the mask of the bit for `key` in `KnownSecrets::filter`.
fn locate_filter_bit(key: [u8; KEY_LENGTH]) -> (usize, u64) {
    let hash = u32::from_le_bytes(key).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS);
    ((hash / 64) as usize, 1 << (hash % 64))
}
