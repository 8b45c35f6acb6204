//! A SQLite database is restored as a unit, and never while another process has it open.

use std::process::{ChildStdout, Stdio};

use super::*;

/// Returns a shell command that runs `sql` on `app.db`, and prints the first column of each row.
pub fn build_sql_command(sql: &str) -> String {
    let script = "import sqlite3, sys; db = sqlite3.connect('app.db', isolation_level=None); \
                  [print(row[0]) for row in db.execute(sys.argv[1])]; db.close()";
    format!("python3 -c \"{script}\" \"{sql}\"")
}

/// A process that holds `app.db` open in WAL mode, as a development server does.
pub struct DatabaseServer {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl DatabaseServer {
    pub fn start(env: &TestEnvironment) -> DatabaseServer {
        let script = "import sqlite3, sys\ndb = sqlite3.connect('app.db', isolation_level=None)\n\
                      for line in sys.stdin: db.executescript(line); print(flush=True)\ndb.close()";
        let mut command = env.build_command("python3");
        let mut child = command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut server = DatabaseServer { replies: BufReader::new(child.stdout.take().unwrap()), child };
        server.execute_sql("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS items (name TEXT)");
        server
    }

    pub fn execute_sql(&mut self, sql: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "PRAGMA synchronous = OFF; {sql}").unwrap();
        assert_eq!(self.replies.read_line(&mut String::new()).unwrap(), 1, "{sql}");
    }
}

impl Drop for DatabaseServer {
    fn drop(&mut self) {
        self.child.stdin.take();
        let _ = self.child.wait();
    }
}

/// Returns the result of an integrity check, followed by the rows.
pub fn read_database(env: &TestEnvironment) -> String {
    run_command_as_user(env, &build_sql_command("SELECT * FROM pragma_integrity_check UNION ALL SELECT * FROM items"))
}

/// Starts a server with the rows `a` and `b` in its WAL, and runs `sql` in a turn.
fn run_sql_in_turn(sql: &str) -> (TestEnvironment, DatabaseServer) {
    let mut env = TestEnvironment::new();
    let mut server = DatabaseServer::start(&env);
    server.execute_sql("INSERT INTO items VALUES ('a'), ('b')");
    run_commands_in_turn(&mut env, &[&build_sql_command(sql)]);
    (env, server)
}

#[test]
fn undo_names_process_that_holds_database() {
    let (env, server) = run_sql_in_turn("UPDATE items SET name = 'c'");
    for command in ["/undo", "/undo overwrite"] {
        assert_contains(&run_slash_commands(&env, &[command]), &format!("app.db: process {}", server.child.id()));
        assert_eq!(read_database(&env), "ok\nc\nc\n");
    }
}

#[test]
fn undo_and_redo_restore_rows_after_server_stops() {
    let (env, server) = run_sql_in_turn("DELETE FROM items");
    drop(server);
    assert_contains(&run_slash_commands(&env, &["/undo"]), "restored app.db");
    assert_eq!(read_database(&env), "ok\na\nb\n");
    assert_contains(&run_slash_commands(&env, &["/redo"]), "restored app.db");
    assert_eq!(read_database(&env), "ok\n");
}

#[test]
fn undo_removes_stale_wal_of_killed_server() {
    let (env, mut server) = run_sql_in_turn("DELETE FROM items");
    server.child.kill().unwrap();
    drop(server);
    assert!(env.has_path("app.db-wal"));
    assert_contains(&run_slash_commands(&env, &["/undo"]), "restored app.db");
    assert_eq!(read_database(&env), "ok\na\nb\n");
}

#[test]
fn undo_asks_before_discarding_later_rows_of_server() {
    let (env, mut server) = run_sql_in_turn("DELETE FROM items");
    server.execute_sql("INSERT INTO items VALUES ('later')");
    drop(server);
    assert_contains(&run_slash_commands(&env, &["/undo"]), "conflict app.db");
    assert_eq!(read_database(&env), "ok\nlater\n");
    run_slash_commands(&env, &["/undo overwrite"]);
    assert_eq!(read_database(&env), "ok\na\nb\n");
}

#[test]
fn undo_ignores_database_that_turn_only_read() {
    let (env, _server) = run_sql_in_turn("SELECT * FROM items");
    let output = run_slash_commands(&env, &["/undo"]);
    assert_contains(&output, "Undid 1 turn.");
    assert_not_contains(&output, "restored");
}

#[test]
#[cfg(target_os = "linux")]
fn undo_blocks_file_that_is_open_for_writing() {
    let mut env = TestEnvironment::new();
    run_commands_in_turn(&mut env, &["echo line > log"]);
    let _writer = fs::OpenOptions::new().append(true).open(env.project.join("log")).unwrap();
    assert_contains(&run_slash_commands(&env, &["/undo"]), "blocked log: process");
}
