//! Property tests of the front matter parser.

use super::front_matter::parse_front_matter;
use crate::context::random_input::{
    YAML_AND_CONTROL_FRAGMENTS, create_seeded_rng, generate_random_text, get_case_count,
};

#[test]
fn arbitrary_front_matter_fails_or_preserves_body() {
    let mut random = create_seeded_rng();
    let mut parsed_count = 0;
    for _ in 0..get_case_count() {
        let input = generate_random_text(&mut random, YAML_AND_CONTROL_FRAGMENTS, 12);
        if let Ok((_, body)) = parse_front_matter(&format!("---\n{input}\n---\nbody")) {
            assert!(body.ends_with("body"), "{input:?}");
            parsed_count += 1;
        }
    }
    assert!(parsed_count > 0);
}
