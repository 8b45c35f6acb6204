//! Differential tests of the permission engine's shell parser against the commands that bash executes.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use super::candidates::CandidateCommands;
use super::shell::{Script, Word, join_words};
use crate::context::random_input::{create_seeded_rng, generate_random_text, get_case_count};

/// Templates that execute a command line: `§` is replaced by the line, and `¶` by the line in single quotes.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "§; q", "q && §", "q | §", "( § )", "(§)", "{ §; }", "! §", "time §", "§ &\nwait", "q $(§)", "q \"$(§)\"",
    "q `§`", "q <(§)", "x=$(§) q", "q ${x:-$(§)}", "q $((1 + $(§)0))", "q $'it\\'s'; §", "q # it's\n§",
    "f() { §; }; f", "function g { §; }; g", "for i in 1; do §; done", "while q; do §; break; done",
    "if q; then §; fi", "case a in a) §;; esac", "[[ -z $(§) ]]", "a=($(§))", "eval ¶", "trap ¶ EXIT", "sh -c ¶",
    "bash -ec ¶", "echo ¶ | sh", "sh <<< ¶", "sh <<'E'\n§\nE\n:", "cat <<E\n$(§)\nE\n:", "cat <<'E'\nit's\nE\n§",
    "q \"$(cat <<'E'\n) it's \"\nE\n)\"; §", "env A=1 sh -c ¶", "x=¶; eval \"$x\"", ". <(echo ¶)",
];
#[rustfmt::skip]
const SIMPLE_COMMANDS: &[&str] = &[
    "p", "p a b", "'p' \"a b\"", "\\p a\\ b", "$'p' a", "$'\\x70' a", "A=1 p a", "2>&1 p a", "p a\\\nb", "command p a",
    "env -u A p a", "exec p a", "echo a | xargs p", "echo a | xargs -I% p % b", "c=p; $c a", "c=a; p $c", "{p,a}",
    "p {a,b}", "p $(echo a)", "h() { p \"$@\"; }; h a",
];
#[rustfmt::skip]
const SYNTAX_FRAGMENTS: &[&str] = &[
    "p ", "p ", "p ", "q", " ", " ", ";", "&&", "||", "|", "&", "\n", "'", "\"", "\\", "\\\n", "#", "$", "$(", "$'", "${",
    "$((", ")", "(", "`", "{", "}", "[", "]", ">", "<", "<(", "<<E\n", "\nE\n", "<<", "2>&1", ">/dev/null ", "2", "=", "\t",
    "\r", "x", ":-", "99999999999", "~",
];

fn choose_random_item(random: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[random.usize(..choices.len())]
}

/// Returns, with equal probability, a well-formed nested command line or random syntax fragments.
fn generate_command_line(random: &mut Rng) -> String {
    if random.bool() {
        return format!("p {}", generate_random_text(random, SYNTAX_FRAGMENTS, 8));
    }
    let mut line = choose_random_item(random, SIMPLE_COMMANDS).to_owned();
    for _ in 0..random.usize(0..=3) {
        let quoted = format!("'{}'", line.replace('\'', "'\\''"));
        line = choose_random_item(random, WRAPPERS).replace('¶', &quoted).replace('§', &line);
    }
    line
}

/// Fills `directory` with links to the real tools, and with stubs `p` and `q` that log their arguments to `~/ran`.
fn install_programs(directory: &Path) {
    for name in ["p", "q"] {
        let program = directory.join(name);
        std::fs::write(&program, format!("#!/bin/sh\nprintf '%s\\0' \"{name} $*\" >> \"$HOME/ran\"\n")).unwrap();
        std::fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    }
    for (name, real_name) in [("sh", "bash"), ("bash", "bash"), ("cat", "cat"), ("env", "env"), ("xargs", "xargs")] {
        let candidate_paths = ["/usr/bin", "/bin"].map(|parent| Path::new(parent).join(real_name));
        symlink(candidate_paths.iter().find(|path| path.exists()).unwrap(), directory.join(name)).unwrap();
    }
}

#[test]
fn parser_reports_every_executed_command_or_flags_uncertainty() {
    let (home, programs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    install_programs(programs.path());
    let log_path = home.path().join("ran");
    let mut random = create_seeded_rng();
    let (mut executed_count, mut exact_match_count) = (0, 0);
    for _ in 0..get_case_count() / 3 {
        let line = generate_command_line(&mut random);
        let script = Script::parse(&line);
        let candidates = CandidateCommands::from_script(&script);
        std::fs::write(&log_path, "").unwrap();
        let directory = tempfile::tempdir().unwrap();
        // Reading stdout to EOF also waits for background processes.
        let mut bash = Command::new(programs.path().join("bash"));
        bash.env_clear().env("HOME", home.path()).env("PATH", programs.path());
        bash.args(["-c", &format!("exec 9>&1\n{line}")]).current_dir(&directory).output().unwrap();

        // An allow rule relies on the parse result only if `is_literal` is true.
        let is_literal = script.is_fully_analyzed()
            && script.commands.iter().all(|command| command.words.iter().all(Word::is_literal));
        let has_launcher = script.commands.iter().any(|command| !["", "p", "q"].contains(&command.get_program()));
        for executed in std::fs::read_to_string(&log_path).unwrap().split_terminator('\0').map(str::trim_end) {
            let is_exact_match = candidates.commands.iter().any(|candidate| candidate.text.trim_end() == executed);
            let mut prefixes = candidates.commands.iter().filter_map(|candidate| candidate.literal_prefix.as_ref());
            let is_possible_match =
                candidates.has_unknown || prefixes.any(|prefix| executed.starts_with(prefix.trim_end()));
            assert!(
                is_exact_match || is_possible_match || line.contains('~'),
                "{line:?} ran {executed:?}; deny saw {candidates:?}"
            );
            let is_listed = script.commands.iter().any(|command| join_words(&command.words).trim_end() == executed);
            assert!(
                is_listed || !is_literal || has_launcher || line.contains('~'),
                "{line:?} ran {executed:?}; allow saw {script:?}"
            );
            executed_count += 1;
            exact_match_count += u32::from(is_exact_match);
        }
        let may_write = script.is_incomplete || script.commands.iter().any(|command| command.writes_file);
        assert!(may_write || directory.path().read_dir().unwrap().count() == 0, "{line:?} wrote a file");
    }
    assert!(
        exact_match_count > executed_count / 2,
        "only {exact_match_count} of {executed_count} commands were identified exactly"
    );
}

#[test]
fn parser_terminates_without_panic_on_arbitrary_input() {
    let mut random = create_seeded_rng();
    for _ in 0..get_case_count() * 3 {
        let line = generate_random_text(&mut random, SYNTAX_FRAGMENTS, 14);
        assert!(std::panic::catch_unwind(|| CandidateCommands::from_script(&Script::parse(&line))).is_ok(), "{line:?}");
    }
    let opening_tokens =
        ["(", "( ", "$(", "\"a$(", "${a:-", "$((", "{ ", "if ", "while ", "! ", "eval ", "env -a ", "[[ ! ", "f() "];
    for opening_token in opening_tokens {
        for count in [8, 30, 120, 20_000] {
            CandidateCommands::from_script(&Script::parse(&format!("{}p", opening_token.repeat(count))));
        }
    }
}
