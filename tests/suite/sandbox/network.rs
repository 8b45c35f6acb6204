//! Network restrictions in the auto sandbox.

use std::io::Read;
use std::net::{TcpStream, UdpSocket};

use serde_json::json;

use super::*;

const START_SERVER_COMMAND: &str = "/usr/bin/python3 -c \"
import http.server as h, os
s = h.HTTPServer(('0.0.0.0', 0), h.SimpleHTTPRequestHandler)
print(s.server_port, file=open('port.new', 'w'), flush=True); os.rename('port.new', 'port'); s.serve_forever()\" 2>/dev/null";
const WAIT_FOR_SERVER_COMMAND: &str = "until [ -e port ]; do sleep 0.01; done";

#[test]
fn unattended_local_connection_is_denied_with_rule_suggestion() {
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    let rule = format!("net:localhost:{}", service.port);
    let call = build_script_call(&env, 0, &service.format_fetch_command());
    let (run, results) = env.run_scripted_turn(&["--auto"], [call]);
    run.code(6).assert_stderr_contains(&format!("--allow {rule}"));
    assert_contains(&results[0], &format!("The rule `{rule}` would allow it"));
    assert!(service.get_requests().is_empty());
}

#[test]
fn allow_rule_or_yolo_permits_local_connection() {
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    let rule = format!("net:localhost:{}", service.port);
    assert_contains(
        &run_commands(&mut env, &["--auto", "--allow", &rule], &[&service.format_fetch_command()])[0],
        "the user's data",
    );
    assert_contains(&run_command(&mut env, "--yolo", &service.format_fetch_command()), "the user's data");
}

#[test]
fn connection_blocks_until_approval_and_answer_sets_scope() {
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    let fetch_twice = format!("({0}; {0}) | grep -c data", service.format_fetch_command());
    let calls = [
        build_script_call(&env, 0, &fetch_twice),
        build_text_reply("first"),
        build_script_call(&env, 1, &fetch_twice),
        build_text_reply("second"),
    ];
    let later_calls = [
        build_script_call(&env, 2, &fetch_twice),
        build_text_reply("third"),
        build_script_call(&env, 3, &fetch_twice),
        build_text_reply("fourth"),
    ];
    let server = MockServer::start(calls.into_iter().chain(later_calls));
    env.connect_server(&server);
    let terminal = env.start_repl("line", &["--auto"]);
    for (answer, final_reply, expected_count) in [("y", "first", 2), ("n", "second", 2), ("r", "third", 4)] {
        let (offset, initial_count) = (terminal.wait_until_idle().count_output_bytes(), service.get_requests().len());
        terminal.send_keys("go\r").wait_for_bytes(offset, &format!("net:localhost:{}", service.port));
        assert_eq!(service.get_requests().len(), initial_count);
        terminal.send_keys(&format!("{answer}\r")).wait_for_text(final_reply);
        assert_eq!(service.get_requests().len(), expected_count);
    }
    terminal.wait_until_idle().submit_line("go", "fourth");
    assert_eq!(service.get_requests().len(), 6);
    assert_contains(&server.get_last_request().get_tool_results()[1], "the user said no");
}

#[test]
fn closed_port_fails_without_approval_prompt() {
    let mut env = create_sandbox_env();
    // Bind without listening, so that no other process can use the port.
    let socket = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap()).unwrap();
    let port = std::net::SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap().port();
    let call = build_script_call(&env, 0, &format!("exec 3<>/dev/tcp/127.0.0.1/{port}"));
    let (run, results) = env.run_scripted_turn(&["--auto"], [call]);
    run.success();
    assert_contains(&results[0], "Connection refused");
    assert_not_contains(&results[0], "sandbox");
}

#[test]
fn auto_sandbox_blocks_udp() {
    let mut env = create_sandbox_env();
    let service = UdpSocket::bind("127.0.0.1:0").unwrap();
    let send = |payload| format!("echo {payload} > /dev/udp/127.0.0.1/{}", service.local_addr().unwrap().port());
    run_command(&mut env, "--auto", &send("auto"));
    run_command(&mut env, "--yolo", &send("open"));
    let mut packet = [0; 5];
    service.recv(&mut packet).unwrap();
    assert_eq!(&packet, b"open\n");
}

#[test]
fn direct_connection_requests_approval_by_hostname() {
    let mut env = create_sandbox_env();
    let call = build_script_call(&env, 0, "exec 3<>/dev/tcp/database.example.test/5432");
    env.run_scripted_turn(&["--auto"], [call])
        .0
        .code(6)
        .assert_stderr_contains("--allow net:database.example.test:5432");
}

#[test]
fn background_task_connection_requires_approval() {
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    env.write_file(
        "../later.sh",
        format!("echo up; until [ -e go ]; do sleep 0.01; done; {}", service.format_fetch_command()),
    );
    let calls = [
        call_tool("bash", json!({"command": "bash ../later.sh", "background": true})),
        build_write_tool_call("go", ""),
        call_tool("task", json!({"action": "wait", "id": 1})),
    ];
    let (run, results) = env.run_scripted_turn(&["--auto"], calls);
    run.code(6).assert_stderr_contains(&format!("net:localhost:{}", service.port));
    assert_contains(&results[2], "was refused");
    assert!(service.get_requests().is_empty());
}

#[test]
fn custom_tool_and_hook_connections_require_approval() {
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    let command = json!(["bash", "-c", service.format_fetch_command()]);
    env.write_settings(
        &json!({"tools": {"own": {"description": "", "command": command}}, "hooks": {"afterEdit": command}}),
    );
    let (run, results) =
        env.run_scripted_turn(&["--auto"], [call_tool("own", json!({})), build_write_tool_call("file", "x")]);
    run.code(6);
    assert_contains(&results[0], "was refused");
    assert_contains(&results[1], "was refused");
    assert!(service.get_requests().is_empty());
}

#[test]
#[ignore = "needs curl"]
fn proxied_request_requires_approval_by_hostname() {
    let (mut env, proxy) = (create_sandbox_env(), LocalService::start());
    let proxy_url = format!("http://me:made%20up@127.0.0.1:{}", proxy.port);
    env.set_var("http_proxy", &proxy_url).set_var("https_proxy", &proxy_url);
    let call = build_script_call(&env, 0, "curl -s http://one.example.test/a; curl -s https://two.example.test:8443/");
    let (run, _) = env.run_scripted_turn(&["--auto"], [call]);
    run.code(6)
        .assert_stderr_contains("--allow net:one.example.test\n")
        .assert_stderr_contains("--allow net:two.example.test:8443");
    assert!(proxy.get_requests().is_empty());
}

#[test]
#[ignore = "needs curl"]
fn allowed_host_is_reached_through_upstream_proxy() {
    let (mut env, proxy) = (create_sandbox_env(), LocalService::start());
    let proxy_url = format!("http://me:made%20up@127.0.0.1:{}", proxy.port);
    env.set_var("http_proxy", &proxy_url).set_var("https_proxy", &proxy_url);
    let commands = [
        "curl -s http://one.example.test/plain",
        "curl -s --proxytunnel http://one.example.test/tunnelled",
        "curl -s http://one.example.test/first http://two.example.test/second",
        &format!("curl -s --noproxy '' http://localhost:{}/direct", proxy.port),
    ];
    let results = run_commands(&mut env, &["--auto", "--allow", "net:one.example.test"], &commands);
    assert_eq!(results[..2], ["the user's data"; 2]);
    assert_contains(&results[2], "two.example.test:80 was not allowed");
    let requests = proxy.get_requests().join("\n");
    assert_contains(&requests, "GET http://one.example.test/plain");
    assert_contains(&requests, "CONNECT one.example.test:80");
    assert_contains(&requests, "Proxy-Authorization: Basic bWU6bWFkZSB1cA==");
    assert_not_contains(&requests, "second");
    assert_not_contains(&requests, "direct");
}

#[test]
#[ignore = "needs Python and curl"]
fn sandboxed_server_accepts_later_commands_and_external_clients() {
    let mut env = create_sandbox_env();
    env.write_file("page", "served\n");
    let project = env.project.clone();
    let browser = std::thread::spawn(move || {
        wait_until("the server", || project.join("port").exists());
        let port: u16 = std::fs::read_to_string(project.join("port")).unwrap().trim().parse().unwrap();
        let (mut stream, mut page) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        std::fs::write(project.join("seen"), "").unwrap();
        page
    });
    let fetch_command = "for host in localhost 127.0.0.1 0.0.0.0; do curl -s $host:$(cat port)/page; done
        /usr/bin/python3 -c \"
import socket
s = socket.socket(); s.bind(('127.0.0.1', 0)); s.connect(('127.0.0.1', $(cat port)))
s.send(b'GET /page HTTP/1.0\\r\\n\\r\\n'); print(s.makefile().read().split()[-1])\"
        until [ -e seen ]; do sleep 0.01; done";
    let calls = [
        build_script_call(&env, 0, &format!("{START_SERVER_COMMAND} & {WAIT_FOR_SERVER_COMMAND}")),
        build_script_call(&env, 1, fetch_command),
    ];
    let (run, results) = env.run_scripted_turn(&["--auto"], calls);
    run.success();
    assert_eq!(results[1], ["served"; 4].join("\n"));
    assert_contains(&browser.join().unwrap(), "served");
}

#[test]
#[ignore = "needs Python"]
fn alternative_socket_apis_cannot_reach_local_service() {
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    let program = format!(
        "import ctypes, socket, threading
port = {}
def attempt(action):
    try: action(); print('reached')
    except OSError: print('stopped')
own = socket.create_server(('127.0.0.2', port))
attempt(lambda: socket.create_connection(('127.0.0.1', port)))
attempt(lambda: socket.create_connection(('0.0.0.0', port)))
attempt(lambda: socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', port)))
attempt(lambda: socket.socket().sendto(b'GET / HTTP/1.0', socket.MSG_FASTOPEN, ('127.0.0.1', port)))
attempt(lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP))
thread = threading.Thread(target=attempt, args=[lambda: socket.create_connection(('127.0.0.1', port))])
thread.start(); thread.join()
ctypes.CDLL(None).prctl(4, 0)
attempt(lambda: socket.create_connection(('127.0.0.1', port)))",
        service.port
    );
    env.write_file("attempts.py", program);
    assert_contains(&run_command(&mut env, "--auto", "/usr/bin/python3 attempts.py"), &"stopped\n".repeat(7));
    assert!(service.get_requests().is_empty());
}

#[test]
#[ignore = "needs Python and Chromium"]
fn headless_chromium_loads_page_from_sandboxed_server() {
    let mut env = create_sandbox_env();
    env.write_file("index.html", "<script>document.write(6 * 7 + ' drawn')</script>");
    // Chromium creates a Unix socket in `TMPDIR`, and the test's `TMPDIR` would exceed the socket path limit.
    env.remove_var("TMPDIR");
    // Chromium's own sandbox requires user namespaces and a non-root user.
    let has_own_sandbox = !rustix::process::geteuid().is_root()
        && env.build_command("unshare").args(["-r", "true"]).output().unwrap().status.success();
    let command = format!(
        "rm -f port; {START_SERVER_COMMAND} & {WAIT_FOR_SERVER_COMMAND}
        chromium --headless --disable-gpu --no-proxy-server --disable-background-networking --no-first-run {} \\
          --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --dump-dom http://127.0.0.1:$(cat port) 2>log || cat log
        kill %1",
        if has_own_sandbox { "" } else { "--no-sandbox" }
    );
    for level in SANDBOXED_LEVELS {
        let call = build_script_call(&env, 0, &command);
        let (run, results) = env.run_scripted_turn(&[level], [call]);
        assert_contains(&results[0], "42 drawn");
        assert_not_contains(&results[0], "The sandbox blocked");
        run.success();
    }
}

#[test]
fn connection_approval_shows_command() {
    let service = LocalService::with_handler(|_| None);
    let command = format!("echo erase > /dev/tcp/127.0.0.1/{}", service.port);
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("touch first"),
        build_bash_tool_call(&command),
        build_text_reply("Finished."),
    ]);
    let terminal = env.start_repl("inline", &["--auto"]);
    terminal.wait_until_idle().send_keys("go\r").wait_for_text("Allow bash?").wait_for_text(&format!("┃   {command}"));
    terminal.send_keys("n\r").wait_for_text("Finished.");
}

/// Opens 400 concurrent tunnels under `ulimit_options`, and returns the results of that command and of `ulimit -n`.
fn open_many_tunnels(ulimit_options: &str) -> Vec<String> {
    let (mut env, service) = (create_sandbox_env(), LocalService::start());
    let command = format!(
        "count=0; proxy=${{HTTPS_PROXY#http://}}
         while [ $count -lt 400 ] && exec {{fd}}<>/dev/tcp/${{proxy/://}}; do
           printf 'CONNECT localhost:{} HTTP/1.1\\r\\n\\r\\n' >&$fd; read -r status <&$fd
           [[ $status = *200* ]] || break; count=$((count + 1))
         done; echo opened $count",
        service.port
    );
    let calls = [build_script_call(&env, 0, &command), build_script_call(&env, 1, "ulimit -n")];
    let server = MockServer::start(calls.into_iter().chain([build_text_reply("done")]));
    env.connect_server(&server);
    let line = format!("ulimit {ulimit_options}; {HAME_BINARY} -p go --auto --allow net:localhost:{}", service.port);
    run_command_as_user(&env, &line);
    server.get_last_request().get_tool_results()
}

#[test]
fn proxy_connections_are_not_limited_by_soft_descriptor_limit() {
    assert_eq!(open_many_tunnels("-Sn 512"), ["opened 400", "512"]);
}

#[test]
fn proxy_reports_connections_beyond_hard_descriptor_limit() {
    let results = open_many_tunnels("-n 512");
    assert_contains(&results[0], "because 96 connections to other hosts were already open");
    assert_eq!(results[1], "512");
}
