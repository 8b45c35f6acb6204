//! Seeded input for the property tests. `HAME_TEST_SEED` sets the seed and `HAME_TEST_CASES` the number of cases.

use fastrand::Rng;

#[rustfmt::skip]
pub const YAML_AND_CONTROL_FRAGMENTS: &[&str] = &[
    "---\n", "---", "\n", "description: ", "a: ", "[", "{", "'", "\"", "- ", "&a ", "*a", "|", "é", "\t", "\x1b", "\u{9b}",
    "\r", " ",
];

fn read_env_override(name: &str, default_value: u64) -> u64 {
    std::env::var(name).map_or(default_value, |value| value.parse().expect(name))
}

pub fn create_seeded_rng() -> Rng {
    Rng::with_seed(read_env_override("HAME_TEST_SEED", 1))
}

pub fn get_case_count() -> u64 {
    read_env_override("HAME_TEST_CASES", 3000)
}

/// Concatenates up to `max_count` random `fragments`.
pub fn generate_random_text(random: &mut Rng, fragments: &[&str], max_count: usize) -> String {
    (0..random.usize(0..=max_count)).map(|_| fragments[random.usize(..fragments.len())]).collect()
}
