//! Property tests of the detectors on random input.

use super::detection::{FileKind, SecretExtractor};
use super::known::KnownSecrets;
use super::{excerpts, shapes, spans};

#[test]
fn spans_are_within_one_line_and_on_character_boundaries() {
    #[rustfmt::skip]
    let fragments = [
        "\n", "\r", " ", "\t", "=", ":", "\"", "'", "\\", "%", "@", ";", "&", "+", "-", "/", "|", "<", ">", "é", "…", "://",
        "@tcp(", "PASSWORD", "token", "Bearer ", "diff --git a/.env\n", "@@", ".env:", "-----", "BEGIN ", "END ",
        "PRIVATE KEY-----", "sk-", "eyJ", ".", "q7Zk2Xw9Lm4Rt8Vb", "Hs3Jd6Nf1Pg5", "abc1",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let text: String = (0..60).map(|_| fragments[rng.usize(..fragments.len())]).collect();
        let (bytes, mut known, mut found) = (text.as_bytes(), KnownSecrets::default(), Vec::new());
        let file_secrets = SecretExtractor::extract_file_secrets(&text, FileKind::Secrets);
        for secret in file_secrets.iter().chain(&excerpts::extract_secrets(bytes)) {
            known.add_secret(secret);
        }
        shapes::find_spans(bytes, &mut found);
        known.find_spans(bytes, true, &mut found);
        spans::normalize_spans(bytes, &mut found);
        for span in found {
            assert!(text.get(span).is_some_and(|value| !value.is_empty() && !value.contains('\n')), "{text:?}");
        }
    }
}
