//! Tests `read` on non-text formats, and the output size limit shared by parallel calls.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::{ImageFormat, RgbImage};
use serde_json::{Value, json};

use super::{get_attachments, get_tool_output, run_tool};
use crate::support::*;

/// Builds a PDF with one line of text per page. The cross-reference table is omitted, since PDF readers can reconstruct
/// the table.
pub fn build_pdf(pages: &[&str]) -> String {
    let page_references: String = (0..pages.len()).map(|page| format!("{} 0 R ", 4 + 2 * page)).collect();
    let mut objects = vec![
        "<</Type /Catalog /Pages 2 0 R>>".to_owned(),
        format!("<</Type /Pages /Kids [{page_references}] /Count {}>>", pages.len()),
        "<</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>".to_owned(),
    ];
    for text in pages {
        let resources = "/MediaBox [0 0 300 100] /Resources <</Font <</F 3 0 R>>>>";
        objects.push(format!("<</Type /Page /Parent 2 0 R {resources} /Contents {} 0 R>>", objects.len() + 2));
        let content_stream = format!("BT /F 12 Tf 10 50 Td ({text}) Tj ET");
        objects.push(format!("<</Length {}>>\nstream\n{content_stream}\nendstream", content_stream.len()));
    }
    let body: String = objects.iter().zip(1..).map(|(object, id)| format!("{id} 0 obj\n{object}\nendobj\n")).collect();
    format!("%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n")
}

pub fn build_image(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let pixels = RgbImage::from_fn(width, height, |x, _| [if x < width / 2 { 255 } else { 0 }, 0, 0].into());
    let mut bytes = std::io::Cursor::new(Vec::new());
    pixels.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn decode_sent_image(server: &MockServer) -> RgbImage {
    let data = STANDARD.decode(get_attachments(server, "image")[0]["source"]["data"].as_str().unwrap()).unwrap();
    image::load_from_memory(&data).unwrap().into_rgb8()
}

#[test]
fn pdf_is_sent_unmodified_to_model_with_pdf_support() {
    let (env, server) = TestEnvironment::with_model([build_read_tool_call("a.pdf"), build_text_reply("ok")]);
    env.write_file("a.pdf", build_pdf(&["one", "two"]));
    env.run_hame(&["-p", "go"]).success();
    assert_eq!(server.get_last_request().get_tool_results(), ["The PDF a.pdf, of 2 pages."]);
    assert_eq!(get_attachments(&server, "document")[0]["source"]["data"], STANDARD.encode(build_pdf(&["one", "two"])));
    env.run_hame(&["-p", "see @a.pdf"]).success();
    assert_eq!(get_attachments(&server, "document").len(), 1);
}

#[test]
fn missing_pdftotext_error_suggests_installation() {
    let mut env = TestEnvironment::new();
    env.write_file("a.pdf", build_pdf(&["one"]));
    env.set_var("PATH", "/nowhere");
    run_tool(&env, "read", json!({"path": "a.pdf"})).code(1).assert_stderr_contains("install pdftotext");
}

#[test]
#[ignore = "needs pdftotext"]
fn pdf_text_is_extracted_for_model_without_pdf_support() {
    let mut env = TestEnvironment::new();
    env.write_file("a.pdf", build_pdf(&["first", "second"]));
    assert_eq!(
        get_tool_output(&env, "read", json!({"path": "a.pdf"})),
        "1\t[page 1]\n2\tfirst\n3\t[page 2]\n4\tsecond"
    );
    assert_eq!(get_tool_output(&env, "read", json!({"path": "a.pdf", "pages": 2})), "1\t[page 2]\n2\tsecond");
    assert_eq!(get_tool_output(&env, "grep", json!({"path": "a.pdf", "pattern": "^sec"})), "a.pdf:4:second");
    env.write_file("long.pdf", build_pdf(&["words"; 30]));
    assert_contains(&env.run_scripted_turn(&[], [build_read_tool_call("long.pdf")]).1[0], "[page 30]");
}

#[test]
#[ignore = "needs pdftotext"]
fn unreadable_pdf_error_reports_cause() {
    let env = TestEnvironment::new();
    env.write_file("scan.pdf", build_pdf(&[""]));
    run_tool(&env, "read", json!({"path": "scan.pdf"})).code(1).assert_stderr_contains("may be a scan");
    env.write_file("bad.pdf", "%PDF-1.4\nnothing");
    run_tool(&env, "read", json!({"path": "bad.pdf"})).code(1).assert_stderr_contains("pdftotext cannot read bad.pdf");
}

#[test]
fn large_image_is_downscaled() {
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP] {
        let (env, server) = TestEnvironment::with_model([build_read_tool_call("wide"), build_text_reply("ok")]);
        env.write_file("wide", build_image(3000, 30, format));
        env.run_hame(&["-p", "go"]).success();
        assert_eq!(server.get_last_request().get_tool_results(), ["The image wide, scaled from 3000x30 to 2000x20."]);
        let sent_image = decode_sent_image(&server);
        assert!(
            sent_image.dimensions() == (2000, 20) && sent_image[(900, 9)][0] > 240 && sent_image[(1100, 9)][0] < 15,
            "{format:?}"
        );
    }
}

#[test]
fn oversized_photo_is_recompressed_with_exif_rotation() {
    let photo = build_image(40, 20, ImageFormat::Jpeg);
    // An Exif segment with orientation 6: rotate 90 degrees clockwise.
    let exif_segment = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("a.jpg", [&photo[..2], exif_segment, &photo[2..], &vec![0; 5 << 20]].concat());
    env.run_hame(&["-p", "see @a.jpg"]).success();
    assert!(server.get_last_request().body_bytes < 20_000);
    assert_eq!(decode_sent_image(&server).dimensions(), (20, 40));
}

fn build_notebook(cells: Value) -> String {
    format!("{:#}\n", json!({"cells": cells, "metadata": {}, "nbformat": 4}))
}

#[test]
fn notebook_is_read_as_cells_with_images() {
    let plot = json!({"output_type": "display_data", "data": {
        "image/png": STANDARD.encode(build_image(4, 4, ImageFormat::Png)), "text/plain": ["<Figure>"]}});
    let stream_output = json!({"output_type": "stream", "name": "stdout", "text": ["10%\r", "100%\n"]});
    let error = json!({"output_type": "error", "traceback": ["\u{1b}[31mKeyError\u{1b}[0m: 'x'"]});
    let (env, server) = TestEnvironment::with_model([
        build_read_tool_call("a.ipynb"),
        build_read_tool_call("plots.ipynb"),
        build_text_reply("ok"),
    ]);
    env.write_file(
        "a.ipynb",
        build_notebook(json!([
            {"cell_type": "markdown", "source": "# Title"},
            {"cell_type": "code", "source": ["a = 1\n", "plot(a)"], "outputs": [stream_output, plot, error]},
        ])),
    );
    env.write_file("plots.ipynb", build_notebook(json!([{"cell_type": "code", "outputs": vec![plot; 11]}])));
    env.run_hame(&["-p", "go"]).success();
    let results = server.get_last_request().get_tool_results();
    let lines: Vec<_> = results[0].lines().map(|line| line.split_once('\t').unwrap().1).collect();
    let cells = "[cell 1: markdown]|# Title|[cell 2: code]|a = 1|plot(a)|[stdout]|100%|[image 1]|[error]|KeyError: 'x'";
    assert_eq!(lines.join("|"), cells);
    assert!(results[1].ends_with("[image 8]\n[More follows: 12 lines in all. Continue with offset=10.]"));
    assert_eq!(get_attachments(&server, "image").len(), 8);
}

#[test]
fn invalid_notebook_is_read_as_plain_text() {
    let env = TestEnvironment::new();
    env.write_file("merged.ipynb", "<<<<<<< HEAD\n{}");
    assert_contains(
        &get_tool_output(&env, "read", json!({"path": "merged.ipynb"})),
        "2\t{}\n[Shown as plain text, since it is not",
    );
}

#[test]
fn edit_matches_notebook_cell_source() {
    let env = TestEnvironment::new();
    let with_source = |source: Value| build_notebook(json!([{"cell_type": "code", "source": source}]));
    let edit = |old: &str| json!({"path": "a.ipynb", "old_string": old, "new_string": "f(\"é\\\")\nnew\nlast"});
    env.write_file("a.ipynb", with_source(json!(["keep\n", "f(\"a\")\n", "b"])));
    get_tool_output(&env, "edit", edit("f(\"a\")\nb"));
    assert_eq!(env.read_file("a.ipynb"), with_source(json!(["keep\n", "f(\"é\\\")\n", "new\n", "last"])));
    run_tool(&env, "edit", edit("[cell 1: code]\nkeep")).code(1).assert_stderr_contains("not inside any one cell");
}

#[test]
fn utf16_is_read_as_text() {
    let env = TestEnvironment::new();
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        env.write_file("a", "\u{feff}é\r\n😀".encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>());
        assert!(get_tool_output(&env, "read", json!({"path": "a"})).starts_with("1\té\n2\t😀\n[The file is UTF-16."));
    }
}

#[test]
fn path_with_unicode_spaces_resolves_and_obeys_deny_rules() {
    let mut env = TestEnvironment::new();
    env.write_file("My\u{a0}Shots/Screenshot at 9.41\u{202f}AM.txt", "here");
    let requested_path = "My Shots/Screenshot at 9.41 AM.txt";
    assert_eq!(get_tool_output(&env, "read", json!({"path": requested_path})), "1\there");
    assert_contains(
        &env.run_scripted_turn(&["--deny", "read:My\u{a0}Shots/**"], [build_read_tool_call(requested_path)]).1[0],
        "Refused",
    );
}

#[test]
fn parallel_reads_share_output_budget() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"session": {"contextBudgetTokens": 160_000}}));
    env.write_file("small", "a");
    env.write_file("large", format!("{}\n", "x".repeat(96)).repeat(200));
    let build_read_calls = |large_count: usize| {
        let paths = ["large"].repeat(large_count).into_iter().chain(["small"; 10]);
        let limits = 1000..;
        paths.zip(limits).fold(ScriptedReply::default(), |reply, (path, limit)| {
            reply.with_call("read", json!({"path": path, "limit": limit}))
        })
    };
    let results = env.run_scripted_turn(&[], [build_read_calls(5)]).1;
    assert_eq!(results.len(), 15);
    assert_not_contains(&results.concat(), "More follows");
    let results = env.run_scripted_turn(&[], [build_read_calls(10)]).1;
    assert!(results[..10].iter().all(|result| result.contains("[More follows: 200 lines in all. Continue with")));
    assert!((115_000..122_000).contains(&results.concat().len()), "{}", results.concat().len());
}

#[test]
fn repeated_mentions_attach_file_once() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("a", "once");
    std::fs::hard_link(env.project.join("a"), env.project.join("b")).unwrap();
    let mentions: String = (0..300).map(|depth| format!("@{}a @b ", "./".repeat(depth))).collect();
    env.run_hame(&["-p", &mentions]).success();
    assert_eq!(server.get_last_request().get_text_by_role("user").matches("once").count(), 1);
}

#[test]
fn mentions_over_total_size_limit_are_rejected() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    for index in 0..7 {
        env.write_file(&format!("f{index}"), "x\n".repeat(2_000_000));
    }
    env.run_hame(&["-p", "@f0 @f1 @f2 @f3 @f4 @f5 @f6"]).code(2).assert_stderr_contains("exceed the limit of 16 MiB");
}
