//! Installs, builds and tests real projects under `--auto`. A loopback server serves the packages and acts as the HTTP
//! proxy, so that the registry can have a hostname.

use std::path::PathBuf;

use super::*;

const HOST: &str = "packages.example.test";
const FILE_COUNT: usize = 600;
const LIST_TREE_COMMAND: &str =
    "find . -printf '%p %y %m %l\\n' | sort; find . -type f -name '[0-9]*.txt' -exec cksum {} + | sort";

/// Serves the environment's `served` directory. A request for a directory returns its `index` file.
fn start_package_server(env: &mut TestEnvironment) -> LocalService {
    let directory = env.root.join("served");
    let service = LocalService::with_handler(move |target| {
        let path =
            directory.join(target.trim_start_matches("http://").trim_start_matches(HOST).trim_start_matches('/'));
        std::fs::read(if path.is_dir() { path.join("index") } else { path }).ok()
    });
    let proxy_url = format!("http://127.0.0.1:{}", service.port);
    env.set_var("http_proxy", &proxy_url).set_var("https_proxy", &proxy_url);
    service
}

/// Writes `FILE_COUNT` files in nested directories under `directory`, which installers extract concurrently.
fn write_package_files(env: &TestEnvironment, directory: &str) {
    for index in 0..FILE_COUNT {
        env.write_file(&format!("{directory}/data/{}/{}/{index}.txt", index / 30, index / 3), index.to_string());
    }
}

/// Asserts that `command` needs approval only for `HOST`. Once `HOST` is allowed, `command` must succeed without sandbox
/// violations, and leave the same tree as it does outside the sandbox.
#[track_caller]
fn assert_requires_only_registry_rule(env: &mut TestEnvironment, command: &str, expected_output: &str) {
    let server = start_package_server(env);
    run_command_as_user(env, "cp -a . ../original");
    let (run, _) = env.run_scripted_turn(&["--auto"], [build_bash_tool_call(command)]);
    assert_eq!(
        run.code(6).assert_stderr_contains(&format!("--allow net:{HOST}")).get_stderr().matches("--allow").count(),
        1
    );
    assert!(server.get_requests().is_empty());

    let (run, results) =
        env.run_scripted_turn(&["--auto", "--allow", &format!("net:{HOST}")], [build_bash_tool_call(command)]);
    assert_contains(&results[0], expected_output);
    assert_not_contains(&results[0], "The sandbox blocked");
    run.success();
    assert!(!server.get_requests().is_empty());

    let sandboxed_tree = run_command_as_user(env, LIST_TREE_COMMAND);
    run_command_as_user(env, &format!("find . -mindepth 1 -delete; cp -a ../original/. .; {command}"));
    assert_eq!(sandboxed_tree, run_command_as_user(env, LIST_TREE_COMMAND));
}

#[test]
#[ignore = "needs a Rust toolchain on PATH"]
fn cargo_project_builds_under_auto() {
    let mut env = create_sandbox_env();
    let toolchain = PathBuf::from(env!("CARGO")).with_file_name("");
    env.set_var("PATH", format!("{}:{}", toolchain.display(), std::env::var("PATH").unwrap()));
    let package = |name: &str| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n");
    env.write_file("../served/answer-1.0.0/Cargo.toml", package("answer"));
    env.write_file("../served/answer-1.0.0/src/lib.rs", "pub const ANSWER: u8 = 42;");
    write_package_files(&env, "../served/answer-1.0.0");
    env.set_var("CARGO_INCREMENTAL", "0");
    let checksum = run_command_as_user(&env, "cd ../served; tar czf answer.crate answer-1.0.0; sha256sum answer.crate");
    let entry =
        format!(r#"{{"name":"answer","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{}"}}"#, &checksum[..64]);
    env.write_file("../served/an/sw/answer", entry);
    env.write_file("../served/config.json", format!(r#"{{"dl":"http://{HOST}/{{crate}}.crate"}}"#));
    env.write_file(".cargo/config.toml", format!("net.retry = 0\nregistries.own.index = \"sparse+http://{HOST}/\""));
    env.write_file(
        "Cargo.toml",
        package("app") + "[workspace]\n[dependencies]\nanswer = { version = \"1\", registry = \"own\" }",
    );
    let test = r#"#[test] fn own_server() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
        assert_eq!(answer::ANSWER, 42);
    }"#;
    env.write_file("src/lib.rs", test);
    assert_requires_only_registry_rule(&mut env, "cargo build && cargo test --lib && cargo new -q ./extra", "1 passed");
}

/// Installs, builds and tests a Node.js project with the package `manager`.
fn assert_node_project_builds(manager: &str) {
    let mut env = create_sandbox_env();
    let managers = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/node_modules/.bin");
    env.set_var("PATH", format!("{managers}:{}", std::env::var("PATH").unwrap()));
    env.set_var("YARN_REGISTRY", format!("http://{HOST}/")).set_var("YARN_DISABLE_SELF_UPDATE_CHECK", "true");
    env.write_file("pnpm-workspace.yaml", "fetchRetries: 0\nupdateNotifier: false\nminimumReleaseAge: 0\n");
    write_package_files(&env, "../served/package");
    let manifest = r#""name":"answer","version":"1.0.0","bin":{"answer":"index.js"}"#;
    env.write_file("../served/package/package.json", format!("{{{manifest}}}"));
    env.write_file("../served/package/index.js", "#!/usr/bin/env node\nmodule.exports = 42");
    let checksum = &run_command_as_user(&env, "cd ../served; tar czf answer.tgz package; sha1sum answer.tgz")[..40];
    let version = format!(r#"{{{manifest},"dist":{{"tarball":"http://{HOST}/answer.tgz","shasum":"{checksum}"}}}}"#);
    env.write_file(
        "../served/answer",
        format!(r#"{{"name":"answer","dist-tags":{{"latest":"1.0.0"}},"versions":{{"1.0.0":{version}}}}}"#),
    );
    env.write_file(".npmrc", format!("registry=http://{HOST}/\naudit=false\nupdate-notifier=false\nfetch-retries=0"));
    let scripts = r#"{"build":"answer","test":"node --test --test-reporter tap"}"#;
    env.write_file("package.json", format!(r#"{{"scripts":{scripts},"dependencies":{{"answer":"1"}}}}"#));
    let test = "require('node:test')('own server', async () => {
        const server = require('http').createServer((_, out) => out.end(`${require('answer')}`));
        await new Promise(done => server.listen(0, done));
        require('assert').equal(await (await fetch(`http://localhost:${server.address().port}`)).text(), '42');
        server.close(); server.closeAllConnections();
    })";
    env.write_file("app.test.js", test);
    let command = format!("{manager} install && {manager} run build && {manager} test");
    assert_requires_only_registry_rule(&mut env, &command, "# pass 1");
}

#[test]
#[ignore = "needs Node"]
fn npm_project_builds_under_auto() {
    assert_node_project_builds("npm");
}

#[test]
#[ignore = "needs Node"]
fn pnpm_project_builds_under_auto() {
    assert_node_project_builds("pnpm");
}

#[test]
#[ignore = "needs Node"]
fn yarn_project_builds_under_auto() {
    assert_node_project_builds("yarn");
}

#[test]
#[ignore = "needs Python and uv"]
fn uv_project_builds_under_auto() {
    let mut env = create_sandbox_env();
    let wheel = "answer-1.0-py3-none-any.whl";
    env.write_file("../served/answer.py", "ANSWER = 42");
    env.write_file("../served/answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n");
    env.write_file(
        "../served/answer-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    env.write_file("../served/answer-1.0.dist-info/RECORD", "");
    write_package_files(&env, "../served");
    run_command_as_user(
        &env,
        &format!("cd ../served; /usr/bin/python3 -m zipfile -c {wheel} answer.py data answer-1.0.dist-info"),
    );
    env.write_file("../served/simple/answer/index", format!(r#"<a href="/{wheel}">{wheel}</a>"#));
    let index = format!("[[tool.uv.index]]\nurl = \"http://{HOST}/simple\"\ndefault = true");
    let build = "[build-system]\nrequires = [\"uv_build\"]\nbuild-backend = \"uv_build\"\n[tool.uv]\npackage = false";
    let project =
        "[project]\nname = \"app\"\nversion = \"1\"\nrequires-python = \">=3.8\"\ndependencies = [\"answer\"]";
    env.write_file("pyproject.toml", format!("{project}\n{build}\n{index}"));
    env.write_file("src/app/__init__.py", "");
    let test = "import answer, socket, unittest
class Test(unittest.TestCase):
    def test_own_server(self):
        with socket.create_server(('127.0.0.1', 0)) as server, socket.create_connection(server.getsockname()):
            self.assertEqual(answer.ANSWER, 42)";
    env.write_file("test_app.py", test);
    env.set_var("UV_PYTHON", "/usr/bin/python3");
    assert_requires_only_registry_rule(&mut env, "uv sync && uv build && uv run python -m unittest", "\nOK");
}

#[test]
#[ignore = "needs Go"]
fn go_project_builds_under_auto() {
    let mut env = create_sandbox_env();
    let module = "example.test/answer";
    env.write_file(&format!("../served/{module}@v1.0.0/answer.go"), "package answer\nconst Answer = 42");
    env.write_file(&format!("../served/{module}/@v/list"), "v1.0.0");
    env.write_file(&format!("../served/{module}/@v/v1.0.0.info"), r#"{"Version":"v1.0.0"}"#);
    env.write_file(&format!("../served/{module}/@v/v1.0.0.mod"), format!("module {module}"));
    let zip =
        format!("import zipfile; zipfile.ZipFile('{module}/@v/v1.0.0.zip', 'w').write('{module}@v1.0.0/answer.go')");
    run_command_as_user(&env, &format!("cd ../served; /usr/bin/python3 -c \"{zip}\""));
    env.write_file("go.mod", format!("module app\ngo 1.18\nrequire {module} v1.0.0"));
    env.write_file("main.go", format!("package main\nimport \"{module}\"\nfunc main() {{ println(answer.Answer) }}"));
    let test = r#"package main
        import ("net"; "testing")
        func TestOwnServer(t *testing.T) {
            server, _ := net.Listen("tcp", "127.0.0.1:0")
            if _, err := net.Dial("tcp", server.Addr().String()); err != nil { t.Fatal(err) }
        }"#;
    env.write_file("main_test.go", test);
    env.set_var("GOPROXY", format!("http://{HOST}")).set_var("GOSUMDB", "off").set_var("CGO_ENABLED", "0");
    // Compiling the Go standard library is slow, so the build cache persists between test runs.
    let build_cache = env.root.with_file_name("go-build");
    env.set_var("GOCACHE", build_cache.display());
    env.set_var("GOFLAGS", "-modcacherw -buildvcs=false").set_var("GOTOOLCHAIN", "local");
    assert_requires_only_registry_rule(&mut env, "go mod tidy && go build && ./app && go test -vet=off", "42\nPASS");
}
