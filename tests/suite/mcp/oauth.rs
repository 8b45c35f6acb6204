//! OAuth login to an MCP server and to ChatGPT, tested against a configurable authorization server.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStderr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::http::{HttpMcpServer, format_json_response, get_tool_name};
use super::run_mcp_steps;
use crate::support::*;

type FormFields = HashMap<String, String>;

fn parse_form(query: &str) -> FormFields {
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into_owned();
    query.split('&').filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), decode(value))).collect()
}

/// The authorization server's state.
#[derive(Default)]
struct AuthServerState {
    /// The query parameters of the latest authorization request.
    authorization_params: FormFields,
    /// The serial number of the only valid token pair.
    token_serial: usize,
    is_revoked: bool,
    expires_in: u64,
    /// A suffix appended to the query string of the redirect URL.
    extra_query: String,
    /// Fields that override the authorization server and resource metadata.
    overrides: Value,
    token_requests: Vec<FormFields>,
}

fn format_access_token(serial: usize) -> String {
    format!("made-up-access-token-{serial}-0123456789")
}

fn format_refresh_token(serial: usize) -> String {
    format!("made-up-refresh-token-{serial}-0123456789")
}

impl AuthServerState {
    /// Returns the response to `request`, or `None` to forward `request` to the MCP server.
    fn handle_request(&mut self, request: &RecordedRequest) -> Option<String> {
        let origin = format!("http://{}", request.headers["host"]);
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut document = match path {
            "/about" => json!({
                "resource": format!("{origin}/mcp"),
                "authorization_servers": [format!("{origin}/tenant")],
                "scopes_supported": ["read"],
            }),
            "/tenant/.well-known/openid-configuration" => json!({
                "issuer": format!("{origin}/tenant"),
                "authorization_endpoint": format!("{origin}/authorize?tenant=1"),
                "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"),
                "code_challenge_methods_supported": ["S256"],
            }),
            "/register" => json!({"client_id": "registered"}),
            "/mcp" => return self.check_authorization(request, &origin),
            _ if path.ends_with("/authorize") => return Some(self.handle_authorization_request(query)),
            _ if path.ends_with("/token") => return Some(self.handle_token_request(request)),
            _ => return Some(format_json_response(404, "")),
        };
        for (key, value) in self.overrides.as_object().into_iter().flatten() {
            document[key] = value.clone();
        }
        Some(format_json_response(200, document))
    }

    fn check_authorization(&self, request: &RecordedRequest, origin: &str) -> Option<String> {
        let is_valid =
            request.headers.get("authorization") == Some(&format!("Bearer {}", format_access_token(self.token_serial)));
        if !is_valid || self.is_revoked {
            return Some(format!("401\nwww-authenticate: Bearer resource_metadata=\"{origin}/about\"\r\n\r\n"));
        }
        if request.body["method"] == "tools/list" {
            return Some(format_json_response(200, json!({"id": request.body["id"], "result": {"tools": []}})));
        }
        let lacks_scope = get_tool_name(request) == "change" && !self.authorization_params["scope"].contains("write");
        lacks_scope
            .then(|| "403\nwww-authenticate: Bearer error=\"insufficient_scope\", scope=\"write\"\r\n\r\n".into())
    }

    fn handle_authorization_request(&mut self, query: &str) -> String {
        self.authorization_params = parse_form(query);
        let [redirect, state] = ["redirect_uri", "state"].map(|name| &self.authorization_params[name]);
        format!("302\nlocation: {redirect}?code=a%2Bb&state={state}{}\r\n\r\n", self.extra_query)
    }

    fn handle_token_request(&mut self, request: &RecordedRequest) -> String {
        assert_eq!(request.headers["content-type"], "application/x-www-form-urlencoded");
        let mut form = parse_form(request.body.as_str().unwrap());
        form.extend(request.headers.get("authorization").map(|basic| ("header".into(), basic.clone())));
        self.token_requests.push(form.clone());
        let is_valid = if form["grant_type"] == "refresh_token" {
            form["refresh_token"] == format_refresh_token(self.token_serial)
        } else {
            let digest = ring::digest::digest(&ring::digest::SHA256, form["code_verifier"].as_bytes());
            let challenge = URL_SAFE_NO_PAD.encode(digest);
            [&form["code"], &challenge, &form["redirect_uri"]]
                == ["a+b", &self.authorization_params["code_challenge"], &self.authorization_params["redirect_uri"]]
        };
        if !is_valid || form["resource"] != self.authorization_params["resource"] {
            return format_json_response(400, json!({"error": "invalid_grant"}));
        }
        self.token_serial += 1;
        self.is_revoked = false;
        let mut claims = json!({
            "iss": format!("http://{}", request.headers["host"]),
            "aud": [form["client_id"]],
            "nonce": self.authorization_params.get("nonce"),
            "exp": 1_u64 << 40,
        });
        if let Some(invalid_claim) = self.overrides["invalid_claim"].as_str() {
            claims[invalid_claim] = 1.into();
        }
        let tokens = json!({
            "id_token": format!("e30.{}.", URL_SAFE_NO_PAD.encode(claims.to_string())),
            "access_token": format_access_token(self.token_serial),
            "refresh_token": format_refresh_token(self.token_serial),
            "expires_in": self.expires_in,
            "scope": self.overrides["scope"],
        });
        format_json_response(200, tokens)
    }
}

/// Starts an MCP server and its authorization server on one address.
fn start_protected_server() -> (HttpMcpServer, Arc<Mutex<AuthServerState>>) {
    let state = Arc::new(Mutex::new(AuthServerState { expires_in: 3600, ..AuthServerState::default() }));
    let shared = state.clone();
    (HttpMcpServer::start(move |request| shared.lock().unwrap().handle_request(request)), state)
}

/// A `hame login` process that is waiting for authorization.
pub struct LoginProcess {
    child: Child,
    stderr: BufReader<ChildStderr>,
    url: String,
}

impl LoginProcess {
    pub fn start(env: &TestEnvironment, name: &str) -> LoginProcess {
        let mut child = env.spawn_hame(&["login", name]);
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut printed_text = Vec::new();
        for line in (&mut stderr).lines().map(Result::unwrap) {
            if line.starts_with("http") {
                return LoginProcess { child, stderr, url: line };
            }
            printed_text.push(line);
        }
        panic!("hame login printed no URL; stderr: {printed_text:?}, status: {:?}", child.wait());
    }

    /// Sends a GET request to `url` and returns the `Location` response header.
    pub fn fetch_location(url: &str) -> String {
        let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let request = format!("GET /{path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut headers = BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let location = headers.find_map(|line| {
            let (name, value) = line.split_once(": ")?;
            name.eq_ignore_ascii_case("location").then(|| value.to_owned())
        });
        location.unwrap_or_default()
    }

    /// Grants the authorization and returns the redirect URL.
    pub fn grant_authorization(&self) -> String {
        LoginProcess::fetch_location(&self.url)
    }

    fn paste_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Waits for the process and returns its exit code and combined stderr and stdout.
    fn wait_for_exit(mut self) -> (i32, String) {
        let mut printed_text = String::new();
        self.stderr.read_to_string(&mut printed_text).unwrap();
        let output = self.child.wait_with_output().unwrap();
        (output.status.code().unwrap(), printed_text + &String::from_utf8_lossy(&output.stdout))
    }

    #[track_caller]
    pub fn assert_success(self) -> String {
        let (code, printed_text) = self.wait_for_exit();
        assert_eq!(code, 0, "{printed_text}");
        printed_text
    }
}

fn log_in_with_browser(env: &TestEnvironment, name: &str) -> (i32, String) {
    let login = LoginProcess::start(env, name);
    LoginProcess::fetch_location(&login.grant_authorization());
    login.wait_for_exit()
}

/// Expires every stored token, so that a refresh is required.
fn expire_tokens(env: &TestEnvironment) {
    let mut stored: Value = serde_json::from_str(&env.read_file("../home/state/credentials.json")).unwrap();
    for grant in stored.as_object_mut().unwrap().values_mut() {
        grant["renewAt"] = 0.into();
    }
    env.write_file("../home/state/credentials.json", stored.to_string());
}

#[test]
fn login_accepts_pasted_redirect_url() {
    let (remote, state) = start_protected_server();
    let mut env = remote.create_environment();
    assert_contains(&run_mcp_steps(&mut env, ["s"])[0], "it requires a sign-in. The user can run `hame login mcp:s`");
    let mut login = LoginProcess::start(&env, "mcp:s");
    let redirect = login.grant_authorization();
    // A callback with the wrong `state` and an invalid pasted line must not abort the login.
    LoginProcess::fetch_location(&redirect.replace("state=", "state=x"));
    login.paste_line("something else");
    login.paste_line(&format!(" {redirect}\r"));
    let printed_text = login.assert_success();
    assert_contains(&printed_text, "paste the whole address");
    assert_contains(&printed_text, "You are signed in to s.");
    let authorization_params = state.lock().unwrap().authorization_params.clone();
    assert_eq!(
        ["client_id", "scope", "resource", "tenant"].map(|name| &authorization_params[name]),
        ["registered", "read", &remote.url, "1"]
    );
    assert_eq!(env.home.join("state/credentials.json").metadata().unwrap().mode() & 0o777, 0o600);
    assert_contains(&run_mcp_steps(&mut env, ["s/look"])[0], "session");
}

#[test]
fn token_is_not_sent_to_other_url() {
    let (remote, _state) = start_protected_server();
    let env = remote.create_environment();
    assert_eq!(log_in_with_browser(&env, "mcp:s").0, 0);
    let other_server = HttpMcpServer::start(|_| None);
    env.write_file(".mcp.json", json!({"s": {"url": other_server.url}}).to_string());
    env.run_hame(&["tool", "mcp", "server=s", "tool=look", "--trust", "--allow", "mcp"]).success();
    assert!(!other_server.received.lock().unwrap().is_empty());
    assert!(other_server.received.lock().unwrap().iter().all(|request| !request.headers.contains_key("authorization")));
}

#[test]
fn logout_removes_token() {
    let (remote, _state) = start_protected_server();
    let mut env = remote.create_environment();
    assert_eq!(log_in_with_browser(&env, "mcp:s").0, 0);
    env.run_hame(&["logout", "mcp:s"]).success().stdout_eq("Removed the sign-in for mcp:s.\n");
    assert_contains(&run_mcp_steps(&mut env, ["s/look"])[0], "it requires a sign-in");
}

#[test]
fn concurrent_processes_refresh_token_once() {
    let (remote, state) = start_protected_server();
    let env = remote.create_environment();
    assert_eq!(log_in_with_browser(&env, "s").0, 0);
    expire_tokens(&env);
    let calls = [(); 4].map(|()| env.spawn_hame(&["tool", "mcp", "server=s", "tool=look", "--allow", "mcp"]));
    for mut call in calls {
        assert!(call.wait().unwrap().success());
    }
    assert_eq!(state.lock().unwrap().token_requests.len(), 2);
}

#[test]
fn refreshed_token_is_redacted() {
    let (remote, state) = start_protected_server();
    let mut env = remote.create_environment();
    assert_eq!(log_in_with_browser(&env, "s").0, 0);
    // The second token is issued mid-session, after the secrets were first collected.
    state.lock().unwrap().is_revoked = true;
    env.write_file("leak.txt", format!("{} {}", format_access_token(2), format_refresh_token(2)));
    let replies = [
        call_tool("ls", json!({})),
        call_tool("mcp", json!({"server": "s", "tool": "look"})),
        build_read_tool_call("leak.txt"),
    ];
    let (_, results) = env.run_scripted_turn(&["--allow", "mcp"], replies);
    assert_contains(&results[1], "session");
    assert_eq!(results[2].matches("credential hidden").count(), 2, "{}", results[2]);
    env.run_hame(&["tool", "read", "path=~/state/credentials.json"]).failure();
}

#[test]
fn failed_token_refresh_suggests_login() {
    let (remote, state) = start_protected_server();
    let env = remote.create_environment();
    assert_eq!(log_in_with_browser(&env, "s").0, 0);
    state.lock().unwrap().token_serial += 1;
    let failed_run = env
        .run_hame(&["tool", "mcp", "server=s"])
        .failure()
        .assert_stderr_contains("could not be renewed")
        .assert_stderr_contains("invalid_grant");
    failed_run.assert_stderr_contains("hame login mcp:s");
}

#[test]
fn login_without_registration_endpoint_requires_client_id() {
    let (remote, state) = start_protected_server();
    let env = remote.create_environment();
    state.lock().unwrap().overrides = json!({"registration_endpoint": null});
    env.run_hame(&["login", "mcp:s"]).code(3).assert_stderr_contains("`oauth.clientId`");
}

#[test]
fn configured_client_requests_missing_scope_on_next_login() {
    let (remote, state) = start_protected_server();
    let mut env = remote.create_environment();
    state.lock().unwrap().overrides = json!({"registration_endpoint": null});
    let oauth = json!({"clientId": "mine", "clientSecret": "${SECRET}", "anotherAgentsKey": 1});
    env.set_var("SECRET", "hush")
        .write_file(".mcp.json", json!({"s": {"url": remote.url, "oauth": oauth}}).to_string());
    env.run_hame(&["trust"]).success();
    assert_eq!(log_in_with_browser(&env, "mcp:s").0, 0);
    assert_eq!(state.lock().unwrap().token_requests[0]["header"], format!("Basic {}", STANDARD.encode("mine:hush")));
    assert_contains(&run_mcp_steps(&mut env, ["s/change"])[0], "a sign-in with more permissions (write)");
    assert_eq!(log_in_with_browser(&env, "mcp:s").0, 0);
    assert_eq!(state.lock().unwrap().authorization_params["scope"], "read write");
    assert_contains(&run_mcp_steps(&mut env, ["s/change"])[0], "session");
}

#[test]
fn invalid_metadata_or_callback_stores_no_token() {
    let (remote, state) = start_protected_server();
    let env = remote.create_environment();
    let invalid_metadata = [
        (json!({"resource": format!("{}-other", remote.url)}), "which is not its `url`"),
        (json!({"issuer": "https://other.invalid"}), "claims to be"),
        (json!({"authorization_endpoint": "file:///etc/passwd"}), "is not a valid URL"),
        (json!({"token_endpoint": "http://plain.invalid/token"}), "is not an https:// address"),
        (json!({"code_challenge_methods_supported": ["plain"]}), "lacks PKCE"),
        (json!({"code_challenge_methods_supported": null}), "lacks PKCE"),
        (json!({"issuer": remote.url.replace("/mcp", "/other-tenant")}), "claims to be"),
    ];
    for (overrides, expected_message) in invalid_metadata {
        state.lock().unwrap().overrides = overrides;
        env.run_hame(&["login", "mcp:s"]).code(3).assert_stderr_contains(expected_message);
    }
    state.lock().unwrap().overrides = Value::Null;
    for (extra_query, expected_message) in [
        ("&iss=https://other.invalid", "issuer is https://other.invalid; expected"),
        ("&error=access_denied", "access_denied"),
    ] {
        state.lock().unwrap().extra_query = extra_query.into();
        let (code, printed_text) = log_in_with_browser(&env, "mcp:s");
        assert_eq!(code, 3);
        assert_contains(&printed_text, expected_message);
    }
    assert!(state.lock().unwrap().token_requests.is_empty() && !env.has_path("../home/state/credentials.json"));
}

#[test]
fn chatgpt_login_overrides_codex_login_and_refreshes() {
    let (auth_server, state) = start_protected_server();
    let unauthorized_error = ScriptedReply::from_error(401, "invalid_token", "expired");
    let api = MockServer::start([
        call_tool("ls", json!({})),
        build_text_reply("plan"),
        unauthorized_error,
        build_text_reply("again"),
    ]);
    let mut env = TestEnvironment::new();
    env.set_var("HAME_CHATGPT_AUTH_URL", auth_server.url.trim_end_matches("/mcp"));
    env.write_settings(&json!({"providers": {"openai": {"subscriptionUrl": format!("{}/v1", api.url)}}}));
    env.write_file("../home/.codex/auth.json", r#"{"tokens": {"access_token": "codex", "account_id": "a"}}"#);
    state.lock().unwrap().extra_query = "&client_id=issued".into();
    state.lock().unwrap().overrides = json!({"scope": "openid"});
    assert_contains(&log_in_with_browser(&env, "chatgpt").1, "did not grant the use of your plan");

    state.lock().unwrap().overrides = Value::Null;
    assert_contains(&log_in_with_browser(&env, "chatgpt").1, "You are signed in to ChatGPT.");
    let first_params = state.lock().unwrap().authorization_params.clone();
    let sent_params = ["client_id", "agent_name_hint", "resource"].map(|name| &first_params[name]);
    assert_eq!(sent_params, ["dynamic_agent_client", "hame", "https://api.openai.com/v1"]);
    assert!(
        first_params["redirect_uri"].starts_with("http://127.0.0.1:")
            && first_params["redirect_uri"].ends_with("/auth/callback")
    );

    env.run_hame(&["-p", "go"]).success().stdout_eq("plan\n");
    let RecordedRequest { headers, body, .. } = api.get_last_request();
    assert_eq!(headers["authorization"], format!("Bearer {}", format_access_token(2)));
    assert!(!headers.contains_key("chatgpt-account-id"));
    assert!(body.get("tools").is_none() && body.get("max_output_tokens").is_none());
    assert_eq!(body["input"][0]["type"], "additional_tools");
    assert_contains(&body["input"][0]["tools"].to_string(), r#""name":"read""#);
    assert_eq!(body["input"].to_string().matches("additional_tools").count(), 1);

    env.run_hame(&["-p", "go"]).success().stdout_eq("again\n");
    assert_eq!(api.get_last_request().headers["authorization"], format!("Bearer {}", format_access_token(3)));
    assert!(!state.lock().unwrap().token_requests.is_empty());
    assert!(state.lock().unwrap().token_requests.iter().all(|form| form["client_id"] == "issued"));

    state.lock().unwrap().token_serial += 1;
    expire_tokens(&env);
    env.run_hame(&["-p", "go"]).code(3).assert_stderr_contains("Run `hame login chatgpt` to sign in again");
    assert_eq!(log_in_with_browser(&env, "chatgpt").0, 0);
    let second_params = state.lock().unwrap().authorization_params.clone();
    assert_eq!(
        [&second_params["client_id"], &second_params["ext_agent_host_id"]],
        ["issued", &first_params["ext_agent_host_id"]]
    );
}

#[test]
fn chatgpt_login_rejects_invalid_id_token() {
    let (auth_server, state) = start_protected_server();
    let mut env = TestEnvironment::new();
    env.set_var("HAME_CHATGPT_AUTH_URL", auth_server.url.trim_end_matches("/mcp"));
    state.lock().unwrap().extra_query = "&client_id=issued".into();
    for claim in ["nonce", "iss", "aud", "exp"] {
        state.lock().unwrap().overrides = json!({"invalid_claim": claim});
        assert_contains(&log_in_with_browser(&env, "chatgpt").1, &format!("invalid `{claim}` claim"));
    }
    assert!(!env.has_path("../home/state/credentials.json"));
}

#[test]
fn client_metadata_url_is_client_id_if_server_supports_it() {
    let (remote, state) = start_protected_server();
    let env = TestEnvironment::new();
    let document_url = "https://client.invalid/hame.json";
    env.write_settings(
        &json!({"mcpServers": {"s": {"url": remote.url, "oauth": {"clientMetadataUrl": document_url}}}}),
    );
    for (is_supported, expected_id) in [(false, "registered"), (true, document_url)] {
        state.lock().unwrap().overrides = json!({"client_id_metadata_document_supported": is_supported});
        assert_eq!(log_in_with_browser(&env, "mcp:s").0, 0);
        assert_eq!(state.lock().unwrap().authorization_params["client_id"], expected_id);
    }
}
