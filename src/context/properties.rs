//! Property tests of diffs and the text helpers.

use super::random_input::{YAML_AND_CONTROL_FRAGMENTS, create_seeded_rng, generate_random_text, get_case_count};
use super::{Diff, text};

#[test]
fn diff_hunks_reconstruct_new_text() {
    let mut random = create_seeded_rng();
    for _ in 0..get_case_count() {
        let mut generate_lines = || generate_random_text(&mut random, &["a\n", "a\n", "a\n", "b\n", "ab\n", "\n"], 12);
        let (start, end) = (generate_lines(), generate_lines());
        let [before, after] = [generate_lines(), generate_lines()].map(|middle| format!("{start}{middle}{end}"));
        let mut rebuilt: Vec<_> = before.lines().collect();
        let diff = Diff::from_contents("f", before.as_bytes(), after.as_bytes());
        for hunk in diff.hunks.iter().rev() {
            let filter_lines =
                |sign| hunk.lines.iter().filter(move |line| !line.starts_with(sign)).map(|line| &line[1..]);
            let old: Vec<_> = rebuilt
                .splice(hunk.old_start - 1..hunk.old_start - 1 + filter_lines('+').count(), filter_lines('-'))
                .collect();
            assert!(old.into_iter().eq(filter_lines('+')), "{before:?} {after:?}");
        }
        assert!(rebuilt.into_iter().eq(after.lines()), "{before:?} {after:?}");
    }
}

#[test]
fn inert_text_has_no_control_characters() {
    let mut random = create_seeded_rng();
    for _ in 0..get_case_count() {
        let input = generate_random_text(&mut random, YAML_AND_CONTROL_FRAGMENTS, 12);
        assert!(!text::inert(&input).contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{input:?}");
    }
}

#[test]
fn truncated_text_respects_max_length() {
    let mut random = create_seeded_rng();
    for _ in 0..get_case_count() {
        let input = generate_random_text(&mut random, YAML_AND_CONTROL_FRAGMENTS, 12);
        let max_length = random.usize(..20);
        assert!(text::truncate_line(&input, max_length).chars().count() <= max_length + 1, "{input:?}");
        assert!(text::truncate_middle(&input, max_length).len() <= max_length + 25, "{input:?}");
    }
}
