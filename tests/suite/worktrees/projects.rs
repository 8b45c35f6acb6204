//! Real Node and Python projects, in which two sessions change and test different things at once.

use std::sync::Barrier;

use super::*;

/// Runs two concurrent sessions, each of which runs its command and must then pass its check. Merges and undoes both.
fn run_parallel_sessions(env: &mut TestEnvironment, sessions: [(&'static str, &'static str, &str); 2]) {
    let commands = sessions.map(|(name, command, _)| (name, command));
    let barrier = Barrier::new(2);
    let server = MockServer::with_script(move |request, _| {
        if !request.get_tool_results().is_empty() {
            return build_text_reply("done");
        }
        barrier.wait();
        let task = request.get_text_by_role("user");
        build_bash_tool_call(commands.iter().find(|(name, _)| task.contains(&format!("task {name}"))).unwrap().1)
    });
    env.connect_server(&server);
    let env = &*env;
    let read_changes = || run_script(env, "git diff");
    std::thread::scope(|scope| {
        for (name, _, check) in sessions {
            scope.spawn(move || {
                env.run_hame(&["-p", &format!("task {name}"), "--auto", "--worktree", name, "--until", check])
                    .success()
                    .assert_stderr_contains("passes, and failed before this turn");
            });
        }
    });
    let mut states = Vec::new();
    for (name, _, check) in sessions {
        states.push(read_changes());
        env.run_shell(check).failure();
        env.run_hame(&["worktree", "merge", name]).success();
        run_script(env, check);
    }
    while let Some(expected_state) = states.pop() {
        undo_last_turn(env);
        assert_eq!(read_changes(), expected_state);
    }
}

#[test]
#[ignore = "needs Node"]
fn node_workspace_runs_code_of_each_worktree() {
    let mut env = create_repository();
    env.write_file("package.json", json!({"name": "app", "workspaces": ["packages/*"]}).to_string());
    env.write_file("packages/math/package.json", json!({"name": "math", "version": "1.0.0"}).to_string());
    env.write_file("packages/math/index.js", "exports.add = (a, b) => a - b;\n\n\nexports.square = (a) => a + a;\n");
    for (name, assertion) in [("add", "add(2, 3), 5"), ("square", "square(3), 9")] {
        env.write_file(&format!("{name}.test.js"), format!("require('assert').equal(require('math').{assertion});\n"));
    }
    run_script(&env, "npm install --offline --no-audit --no-fund; git add .; git commit -qm app");
    let add = ("add", "perl -pi -e 's/a - b/a + b/' packages/math/index.js", "node --test add.test.js");
    let square = ("square", "perl -pi -e 's/a \\+ a/a * a/' packages/math/index.js", "node --test square.test.js");
    run_parallel_sessions(&mut env, [add, square]);
}

/// Creates a project with an editable install in the activated virtualenv `environment`.
fn create_python_project(environment: &str) -> TestEnvironment {
    let mut env = create_repository();
    // An in-tree backend, so that the install needs no download. It writes the `.pth` file that other backends write.
    let backend = r#"import os, zipfile
def build_editable(directory, *_, **__):
    with zipfile.ZipFile(f"{directory}/calc-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("calc.pth", os.path.abspath("src") + "\n")
        wheel.writestr("calc-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: calc\nVersion: 1\n")
        wheel.writestr("calc-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("calc-1.dist-info/entry_points.txt", "[console_scripts]\ncheck-add = calc:check_add\n")
        wheel.writestr("calc-1.dist-info/RECORD", "")
    return "calc-1-py3-none-any.whl"
"#;
    env.write_file("backend.py", backend);
    env.write_file(
        "pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
    );
    let module =
        "def add(a, b): return a - b\n\n\ndef square(a): return a + a\n\n\ndef check_add(): assert add(2, 3) == 5\n";
    env.write_file("src/calc.py", module);
    let environment = env.root.join(environment).display().to_string();
    let install = format!("uv venv -q {environment}; uv pip install -q --offline --python {environment} -e .");
    run_script(&env, &format!("{install}; git add backend.py pyproject.toml src; git commit -qm calc"));
    env.set_var("VIRTUAL_ENV", &environment)
        .set_var("PATH", format!("{environment}/bin:{}", std::env::var("PATH").unwrap()));
    env
}

#[test]
#[ignore = "needs uv"]
fn python_editable_install_runs_code_of_each_worktree() {
    let mut env = create_python_project("project/.venv");
    let add = ("add", "perl -pi -e 's/a - b/(a + b)/' src/calc.py", ".venv/bin/check-add");
    let square_check = ".venv/bin/python -c 'import calc; assert calc.square(3) == 9'";
    run_parallel_sessions(&mut env, [add, ("square", "perl -pi -e 's/a \\+ a/a ** 2/' src/calc.py", square_check)]);
}

#[test]
#[ignore = "needs uv"]
fn activated_virtualenv_imports_from_worktree() {
    for environment in ["project/.venv", "external"] {
        let mut env = create_python_project(environment);
        let output = run_in_worktree(&mut env, "w", "python -c 'import calc; print(calc.__file__)'");
        assert_contains(&output, "/w/src/calc.py");
    }
}
