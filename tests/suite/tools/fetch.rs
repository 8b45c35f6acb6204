//! Tests the `fetch` tool against loopback servers.

use std::io::Write;

use serde_json::json;

use super::read::{build_image, build_pdf};
use super::{get_attachments, get_tool_output, run_tool};
use crate::support::*;

fn start_mock_website() -> MockServer {
    MockServer::start([build_text_reply("")])
}

fn build_html_response(body: impl Into<Vec<u8>>) -> ScriptedReply {
    ScriptedReply::from_body(200, body).with_header("content-type", "text/html")
}

fn build_redirect_response(location: &str) -> ScriptedReply {
    ScriptedReply::from_body(302, "moved").with_header("location", location)
}

fn build_fetch_tool_call(url: &str) -> ScriptedReply {
    call_tool("fetch", json!({"url": url}))
}

fn format_net_rule(site: &MockServer) -> String {
    site.url.replace("http://", "net:")
}

#[test]
fn fetch_converts_html_to_markdown_with_separate_navigation() {
    let page = r##"<!doctype html><html><head><title>The  Guide</title><style>p { color: red }</style>
        <script>if (a < b) write("<p>no</p>")</script></head><body><nav><a href="/">Home</a></nav>
        <main><h1>Use <code>it</code><a href="#use">¶</a></h1>
        <p>Some <b>bold</b><i></i> &amp; <a href="../api page.html?a=1#x">linked
        text</a>.<p>Next<br>line <svg><title>icon</title></svg><img alt="A plot" src="p.png">
        <ul><li>one<ol start=3><li><p>inner</li></ol><li>two</ul>
        <div class="highlight-python"><pre><span>if</span> a &lt; b:

    go(```)</pre></div><blockquote>quoted</blockquote>
        <table><tr><th>Name<th>Use<tr><td><p>a</p><td>first</table></main></body></html>"##;
    let (env, site) = (TestEnvironment::new(), start_mock_website());
    site.add_route("/docs/guide/a.html", build_html_response(page));
    let url = format!("{}/docs/guide/a.html", site.url);
    let expected = format!(
        "Title: The Guide\n\n# Use `it`\n\nSome **bold** & [linked text]({0}/docs/api%20page.html?a=1#x).\n\n\
         Next\nline ![A plot]({0}/docs/guide/p.png)\n\n- one\n  3. inner\n- two\n\n\
         ````python\nif a < b:\n\n    go(```)\n````\n\n> quoted\n\n| Name | Use |\n|---|---|\n| a | first |",
        site.url
    );
    let output = get_tool_output(&env, "fetch", json!({"url": url}));
    let (content, offset) =
        output.split_once("\n[That is the end. The site's navigation links are at offset=").unwrap();
    assert_eq!(content, expected);
    let next_arguments = json!({"url": url, "offset": offset.trim_end_matches(".]")});
    assert_eq!(get_tool_output(&env, "fetch", next_arguments), format!("[Home]({}/)", site.url));
}

#[test]
fn fetch_paginates_long_page_from_one_download() {
    let site = start_mock_website();
    site.add_route(
        "/long",
        build_html_response((0..6000).map(|n| format!("<p id=p{n}>paragraph {n}</p>")).collect::<String>()),
    );
    let url = format!("{}/long", site.url);
    let model = MockServer::with_script(move |request, _| match request.get_tool_results().last() {
        None => build_fetch_tool_call(&url),
        Some(part) => match part.split_once("Continue with offset=") {
            Some((_, offset)) => call_tool("fetch", json!({"url": url, "offset": offset.trim_end_matches(".]")})),
            None => build_text_reply("ok"),
        },
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&model);
    env.run_hame(&["-p", "go", "--allow", &format_net_rule(&site)]).success();
    let parts = model.get_last_request().get_tool_results();
    let paragraphs = parts.iter().flat_map(|part| part.lines()).filter(|line| line.starts_with("paragraph"));
    assert!(parts.len() == 3 && paragraphs.eq((0..6000).map(|n| format!("paragraph {n}"))));
    assert_eq!(site.get_non_completion_requests().len(), 1);
}

#[test]
fn fetch_starts_at_url_fragment() {
    let (env, site) = (TestEnvironment::new(), start_mock_website());
    site.add_route(
        "/long",
        build_html_response((0..6000).map(|n| format!("<p id=p{n}>paragraph {n}</p>")).collect::<String>()),
    );
    let section = get_tool_output(&env, "fetch", json!({"url": format!("{}/long#p5998", site.url)}));
    assert_eq!(section.split_once('\n').unwrap().1.trim(), "paragraph 5998\n\nparagraph 5999");
}

#[test]
fn fetch_checks_permission_for_every_redirect_host() {
    let (mut env, first_site, second_site) = (TestEnvironment::new(), start_mock_website(), start_mock_website());
    first_site
        .add_route("/a", build_redirect_response("b"))
        .add_route("/b", build_redirect_response(&format!("{}/c", second_site.url)));
    second_site.add_route("/c", build_html_response("arrived"));
    let build_replies = || [build_fetch_tool_call(&format!("{}/a", first_site.url))];
    env.run_scripted_turn(&["--auto"], build_replies()).0.code(6);
    env.run_scripted_turn(&[], [call_tool("fetch", json!({"url": format!("{}/a", first_site.url), "offset": 1}))])
        .0
        .code(6);
    assert!(first_site.get_non_completion_requests().is_empty());
    env.run_scripted_turn(&["--allow", &format_net_rule(&first_site)], build_replies()).0.code(6);
    assert_contains(
        &env.run_scripted_turn(&["--yolo", "--deny", &format_net_rule(&second_site)], build_replies()).1[0],
        "It redirects to",
    );
    assert!(second_site.get_non_completion_requests().is_empty());
    let (_, results) = env.run_scripted_turn(
        &["--allow", &format_net_rule(&first_site), "--allow", &format_net_rule(&second_site)],
        build_replies(),
    );
    assert_eq!(results, [format!("[Redirected to {}/c]\narrived", second_site.url)]);
    assert!(!second_site.get_non_completion_requests()[0].headers.values().any(|value| value.contains(FAKE_API_KEY)));
}

#[test]
fn fetch_decodes_charsets_compression_and_text_types() {
    let (env, site) = (TestEnvironment::new(), start_mock_website());
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(b"<p>unpacked").unwrap();
    let cases = [
        (build_html_response(b"<meta charset='ISO-8859-1'>caf\xe9"), "café"),
        (
            ScriptedReply::from_body(200, b"\x93<b>\x94")
                .with_header("content-type", "text/plain; charset=windows-1252"),
            "“<b>”",
        ),
        (build_html_response(encoder.finish().unwrap()).with_header("content-encoding", "gzip"), "unpacked"),
        (ScriptedReply::from_body(200, r#"{"a": "<b>"}"#), r#"{"a": "<b>"}"#),
        (build_html_response("<div>".repeat(100_000) + "deep"), "deep"),
        (
            build_html_response("<script>render()</script>"),
            "[The page has no text. It may need JavaScript to show any.]",
        ),
    ];
    for (reply, text) in cases {
        site.add_route("/", reply);
        assert_eq!(get_tool_output(&env, "fetch", json!({"url": site.url})), text);
    }
}

#[test]
fn fetch_attaches_images_and_pdfs() {
    let site = start_mock_website();
    for (body, kind) in
        [(build_image(4, 4, image::ImageFormat::Png), "image"), (build_pdf(&["one"]).into(), "document")]
    {
        site.add_route("/file", ScriptedReply::from_body(200, body));
        let (env, model) =
            TestEnvironment::with_model([build_fetch_tool_call(&format!("{}/file", site.url)), build_text_reply("ok")]);
        env.run_hame(&["-p", "go", "--yolo"]).success();
        assert_eq!(get_attachments(&model, kind).len(), 1);
    }
}

#[test]
fn fetch_error_reports_cause() {
    let (env, site) = (TestEnvironment::new(), start_mock_website());
    site.add_route("/loop", build_redirect_response("/loop"))
        .add_route("/zip", ScriptedReply::from_body(200, b"PK\0\0"))
        .add_route("/out", build_redirect_response("file:///a"));
    site.add_route("/huge", ScriptedReply::from_body(200, vec![b'x'; 33 << 20]));
    let cases = [
        (format!("{}/missing", site.url), "returned HTTP 404"),
        (format!("{}/loop", site.url), "redirects more than 10 times"),
        (format!("{}/zip", site.url), "a binary file"),
        (format!("{}/huge", site.url), "over the limit of 32 MiB"),
        (format!("{}/out", site.url), "not an http or https address"),
        (site.url.replace("//", "//me:word@"), "user name or password"),
        (site.url.replace("127.0.0.1", "0x7f.1"), "a host or a port that is not valid"),
    ];
    for (url, expected_message) in cases {
        run_tool(&env, "fetch", json!({"url": url})).code(1).assert_stderr_contains(expected_message);
    }
}
