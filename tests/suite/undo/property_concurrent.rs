//! Undoes and redoes random turns while a user, a second session and a SQLite server change the same workspace, and
//! hame is killed. No line, row or commit of theirs may be lost, and each row of a report must be true.
//! `HAME_TEST_TREES=200` runs more iterations, and `HAME_TEST_SEED` sets the seed.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::databases::{DatabaseServer, build_sql_command, read_database};
use super::*;

const ACTIONS_PER_TREE: usize = 40;
const FILE_COUNT: u8 = 4;
/// The prefix of each line and row that the session under test did not write.
const FOREIGN_PREFIX: &str = "foreign-";

/// The state of the workspace.
#[derive(Debug, PartialEq)]
struct WorkspaceState {
    /// The content of each file, of the database and of each part of the git state, by its name in a report.
    items: BTreeMap<String, String>,
    /// The foreign lines in the index, the branches and the stashes, and the subjects of the foreign commits.
    git_lines: BTreeSet<String>,
}

fn list_foreign_lines(text: &str) -> impl Iterator<Item = String> {
    text.lines().filter(|line| line.starts_with(FOREIGN_PREFIX)).map(String::from)
}

impl WorkspaceState {
    fn read_state(env: &TestEnvironment) -> WorkspaceState {
        let script = r#"
            for f in file*; do test -f $f && echo "@$f" && cat $f; done
            git for-each-ref --format='@git branch %(refname:short)%0a%(objectname)' refs/heads
            echo '@git HEAD'; cat .git/HEAD; echo '@git index'; git ls-files --stage
            echo '@git stash'; git stash list --format=%H
            echo '@lines'; git log --branches --format=%s; git grep -h --cached . || true
            git grep -h . $(git rev-list --branches) $(git stash list --format=%H) || true"#;
        let output = run_command_as_user(env, script);
        let sections = output.split('@').filter_map(|section| section.split_once('\n'));
        let mut items: BTreeMap<String, String> = sections.map(|(name, text)| (name.into(), text.into())).collect();
        let git_lines = list_foreign_lines(&items.remove("lines").unwrap()).collect();
        items.insert("app.db".into(), read_database(env));
        assert!(items["app.db"].starts_with("ok\n"), "the database is corrupt: {}", items["app.db"]);
        WorkspaceState { items, git_lines }
    }

    fn collect_foreign_lines(&self) -> BTreeSet<String> {
        self.items.values().flat_map(|text| list_foreign_lines(text)).collect()
    }
}

struct Simulation {
    rng: Rng,
    env: TestEnvironment,
    repl: PipedRepl,
    session_id: String,
    other_session: PipedRepl,
    server: Option<DatabaseServer>,
    /// The foreign lines that the session deleted and an undo restored, which a redo may delete again.
    restored_lines: BTreeSet<String>,
    /// Whether an undo was killed, so that the next report may include what that undo had already done.
    has_interrupted_undo: bool,
    action_log: String,
}

impl Simulation {
    fn new(seed: u64) -> Simulation {
        let mut env = create_repository();
        let setup = format!("for n in $(seq {FILE_COUNT}); do seq ${{n}}00 ${{n}}12 > file$n; done");
        run_command_as_user(
            &env,
            &format!("{setup}; echo 'app.db*' > .gitignore; git add .; git commit -qm files; git branch b0"),
        );
        let server = Some(DatabaseServer::start(&env));
        let mut repl = PipedRepl::start(&mut env, &["--yolo"]);
        repl.run_turn([]);
        let session_id = get_latest_session_id(&env);
        Simulation {
            rng: Rng::with_seed(seed),
            other_session: PipedRepl::start(&mut env, &["--yolo"]),
            env,
            repl,
            session_id,
            server,
            restored_lines: BTreeSet::new(),
            has_interrupted_undo: false,
            action_log: format!("HAME_TEST_SEED={seed} HAME_TEST_TREES=1\n"),
        }
    }

    fn generate_file_name(&mut self) -> String {
        format!("file{}", self.rng.u8(1..=FILE_COUNT + 1))
    }

    /// Returns a command that inserts a unique line at a random position.
    fn generate_insertion(&mut self, prefix: &str) -> String {
        let (file, line_number, id) = (self.generate_file_name(), self.rng.u8(1..12), self.rng.u32(..));
        format!(
            "if test -s {file}; then sed -i '{line_number}i {prefix}{id}' {file}; else echo {prefix}{id} > {file}; fi"
        )
    }

    fn generate_session_command(&mut self) -> String {
        let (file, other_file) = (self.generate_file_name(), self.generate_file_name());
        match self.rng.u8(..14) {
            0 => format!("rm {file}"),
            1 => format!("mv {file} {other_file}"),
            2 => format!("sed -i {}d {file}", self.rng.u8(1..12)),
            3 => "git add -A".into(),
            4 => "git add -A; git commit -qm session".into(),
            5 => "git stash -u".into(),
            6 => format!("git switch b{0} || git switch -c b{0}", self.rng.u8(..3)),
            7 => build_sql_command("INSERT INTO items VALUES (random())"),
            8 => build_sql_command("DELETE FROM items WHERE rowid % 2 = 1"),
            _ => self.generate_insertion("session-"),
        }
    }

    fn generate_user_command(&mut self) -> String {
        match self.rng.u8(..6) {
            0 => format!("git add -A; git commit -q --allow-empty -m {FOREIGN_PREFIX}commit-{}", self.rng.u32(..)),
            1 => format!("git switch b{0} || git switch -c b{0} || true", self.rng.u8(..3)),
            _ => self.generate_insertion(FOREIGN_PREFIX),
        }
    }

    fn run_user_command(&mut self) {
        let command = self.generate_user_command();
        self.action_log += &format!("user: {command}\n");
        run_command_as_user(&self.env, &command);
    }

    fn run_turn(&mut self) {
        let mut steps = Vec::new();
        for _ in 0..self.rng.u8(1..4) {
            if self.rng.u8(..5) == 0 {
                let command = self.generate_user_command();
                self.action_log += &format!("user during turn: {command}\n");
                let mut shell = self.env.build_command("sh");
                steps.push(TurnStep::User(Box::new(move || drop(shell.args(["-c", &command]).output().unwrap()))));
            }
            let command = self.generate_session_command();
            self.action_log += &format!("session: {command}\n");
            steps.push(TurnStep::from_reply(build_bash_tool_call(&command)));
        }
        self.repl.run_turn(steps);
    }

    /// Kills hame during a command, after which the user continues to work.
    fn kill_during_turn(&mut self) {
        let command = self.generate_session_command();
        self.action_log += &format!("session, killed: {command}\n");
        let marker = format!("../tmp/started{}", self.action_log.len());
        let call = build_bash_tool_call(&format!("{command}; touch {marker}; exec sleep 60"));
        self.repl.steps.lock().unwrap().push_back(TurnStep::from_reply(call));
        writeln!(self.repl.child.stdin.as_mut().unwrap(), "killed request").unwrap();
        wait_until("the command has run", || self.env.has_path(&marker));
        self.repl.child.kill().unwrap();
        self.run_user_command();
        self.restart_session();
    }

    fn restart_session(&mut self) {
        self.repl.child.wait().unwrap();
        self.repl = PipedRepl::start(&mut self.env, &["--yolo", "--resume", &self.session_id]);
        self.repl.turn_count = self.action_log.len();
        self.submit_command("/diff --stat");
    }

    /// Returns the complete output of `line`. The unknown command after it also dismisses a picker.
    fn submit_command(&mut self, line: &str) -> String {
        self.repl.submit_line(&format!("{line}\n/end-of-output"), "no command /end-of-output")
    }

    fn kill_during_undo(&mut self) {
        self.action_log += "/undo, killed\n";
        let before = WorkspaceState::read_state(&self.env);
        writeln!(self.repl.child.stdin.as_mut().unwrap(), "/undo").unwrap();
        std::thread::sleep(Duration::from_micros(self.rng.u64(..30_000)));
        self.repl.child.kill().unwrap();
        self.restart_session();
        self.has_interrupted_undo = true;
        // A renamed file is absent under both names until the undo is finished.
        let output = self.submit_command("/undo keep");
        self.action_log += &output;
        self.assert_nothing_lost(&before, &WorkspaceState::read_state(&self.env), false);
    }

    fn check_command(&mut self, line: &str) {
        let before = WorkspaceState::read_state(&self.env);
        let output = self.submit_command(line);
        self.action_log += &format!("{line}\n{output}");
        let after = WorkspaceState::read_state(&self.env);
        self.assert_nothing_lost(&before, &after, line.starts_with("/redo"));
        self.assert_report_is_true(&output, &before, &after);
        if output.contains(PLAN_HEADING) && self.rng.u8(..3) > 0 {
            let choice = if self.rng.bool() { "keep" } else { "recover" };
            self.check_command(&format!("{line} {choice}"));
        }
    }

    fn assert_nothing_lost(&mut self, before: &WorkspaceState, after: &WorkspaceState, is_redo: bool) {
        let (old_lines, new_lines) = (before.collect_foreign_lines(), after.collect_foreign_lines());
        for line in old_lines.difference(&new_lines) {
            let is_in_git = before.git_lines.contains(line) || after.git_lines.contains(line);
            assert!(
                is_in_git || (is_redo && self.restored_lines.contains(line)),
                "{line} was lost\n{}",
                self.action_log
            );
        }
        let dropped_commit = before.git_lines.difference(&after.git_lines).find(|line| line.contains("commit"));
        assert_eq!(dropped_commit, None, "{}", self.action_log);
        self.restored_lines.extend(new_lines.difference(&old_lines).cloned());
    }

    fn assert_report_is_true(&self, output: &str, before: &WorkspaceState, after: &WorkspaceState) {
        let mut claims = BTreeMap::new();
        for (label, text) in output.lines().filter_map(|line| line.trim().trim_start_matches("partly ").split_once(' '))
        {
            if ["restored", "removed", "merged", "skipped", "unchanged"].contains(&label) {
                let subjects = text.split([':', '(']).next().unwrap().trim().split(", ");
                claims.extend(subjects.map(|subject| (subject, label)));
            }
        }
        let names: BTreeSet<&str> =
            before.items.keys().chain(after.items.keys()).map(String::as_str).chain(claims.keys().copied()).collect();
        for name in names {
            let (old, new) = (before.items.get(name), after.items.get(name));
            // A database file also changes without a change to its rows.
            let has_changed = old != new || self.has_interrupted_undo || name == "app.db";
            let is_true = match claims.get(name) {
                Some(&("restored" | "merged")) => has_changed && new.is_some(),
                Some(&"removed") => has_changed && new.is_none(),
                _ => old == new,
            };
            assert!(
                is_true,
                "{name} is reported as {:?}, from {old:?} to {new:?}\n{}",
                claims.get(name),
                self.action_log
            );
        }
    }

    fn run_random_action(&mut self) {
        match self.rng.u8(..20) {
            0..5 => {
                let line =
                    ["/undo".into(), "/undo".into(), "/undo 2".into(), format!("/undo {}", self.generate_file_name())];
                let index = self.rng.usize(..line.len());
                self.check_command(&line[index]);
            }
            5 | 6 => self.check_command("/redo"),
            7 | 8 => self.run_user_command(),
            9 => {
                let command = self.generate_insertion(FOREIGN_PREFIX);
                self.action_log += &format!("other session: {command}\n");
                self.other_session.run_commands(&[&command]);
            }
            10 => {
                self.action_log += "server writes\n";
                let server = self.server.get_or_insert_with(|| DatabaseServer::start(&self.env));
                server.execute_sql(&format!("INSERT INTO items VALUES ('{FOREIGN_PREFIX}{}')", self.rng.u32(..)));
            }
            11 => {
                self.action_log += "server stops\n";
                self.server = None;
            }
            12 => self.kill_during_turn(),
            13 if self.rng.bool() => self.kill_during_undo(),
            _ => self.run_turn(),
        }
    }
}

#[test]
fn undo_loses_no_foreign_data_and_reports_truthfully() {
    let first_seed = read_env_override("HAME_TEST_SEED", 1);
    for seed in first_seed..first_seed + read_env_override("HAME_TEST_TREES", 2) {
        let mut simulation = Simulation::new(seed);
        for _ in 0..ACTIONS_PER_TREE {
            simulation.run_random_action();
        }
        assert!(simulation.action_log.contains("/redo reverses"), "no undo was checked:\n{}", simulation.action_log);
    }
}
