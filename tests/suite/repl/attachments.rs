//! File mentions, dropped images and the clipboard.

use std::os::unix::fs::PermissionsExt;

use base64::Engine;

use super::*;
use crate::support::terminal::*;

/// A 1x1 PNG image.
const PNG_BASE64: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

fn write_png(env: &TestEnvironment, path: &str) -> String {
    env.write_file(path, base64::engine::general_purpose::STANDARD.decode(PNG_BASE64).unwrap()).display().to_string()
}

/// Installs `script` as the clipboard program `name`, and sets the variables of a Wayland session.
fn install_clipboard_program(env: &mut TestEnvironment, name: &str, script: &str) {
    let program = env.write_file(&format!("../bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", program.parent().unwrap().display());
    env.set_var("PATH", path).set_var("WAYLAND_DISPLAY", "made-up").set_var("SSH_CONNECTION", "made-up");
}

#[test]
fn enter_accepts_highlighted_path_and_reports_attachment() {
    for mode in ["inline", "alt"] {
        let (env, server) = TestEnvironment::with_model([build_text_reply("First."), build_text_reply("Second.")]);
        env.write_file("src/parser.rs", "the content\n");
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("see @prs").wait_for_text("▸ src/parser.rs").send_keys("\r").wait_for_text_removal("▸");
        assert_eq!(server.count_requests(), 0);
        terminal.submit_line("and @no/such.file", "First.").wait_for_text("attached src/parser.rs (1 line)");
        terminal.wait_for_text("nothing was attached for @no/such.file");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "the content");
        // If the path is already complete, Enter submits the message instead of accepting the completion.
        terminal.send_keys("@src/parser.rs").wait_for_text("▸ src/parser.rs").submit_line("", "Second.");
    }
}

#[test]
fn dropped_image_path_is_attached_in_every_quoting_style() {
    for mode in MODES {
        let server = MockServer::with_script(|_, index| build_text_reply(format!("Seen {index}.")));
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        let path = write_png(&env, "../my shot.png");
        let terminal = env.start_repl(mode, &[]);
        let file_url = format!("file://{}", path.replace(' ', "%20"));
        for (index, pasted_path) in [format!("'{path}' "), path.replace(' ', "\\ "), file_url, path].iter().enumerate()
        {
            terminal
                .send_keys("look:")
                .paste_text(pasted_path)
                .wait_for_text(&format!("[image {}: my shot.png]", index + 1));
            terminal.submit_line("", &format!("Seen {index}."));
            assert_eq!(
                server.get_last_request().body.to_string().matches(PNG_BASE64).count(),
                index + 1,
                "{pasted_path}"
            );
        }
    }
}

#[test]
fn ctrl_v_pastes_clipboard_image_or_text() {
    for mode in MODES {
        let (mut env, server) = TestEnvironment::with_model([build_text_reply("First."), build_text_reply("Second.")]);
        let screenshot_path = write_png(&env, "../shot");
        install_clipboard_program(
            &mut env,
            "wl-paste",
            &format!("case \"$*\" in *image/png) cat '{screenshot_path}';; *) printf words;; esac"),
        );
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("\x16").wait_for_text("[image 1: screenshot-1.png]").submit_line("what is this?", "First.");
        assert_contains(&server.get_last_request().body.to_string(), PNG_BASE64);
        std::fs::remove_file(screenshot_path).unwrap();
        terminal.send_keys("some \x16").wait_for_text("some words").submit_line("", "Second.");
    }
}

#[test]
fn copy_uses_clipboard_program_and_falls_back_to_osc52() {
    let (mut env, _server) = TestEnvironment::with_model([build_text_reply("**hi** there")]);
    install_clipboard_program(&mut env, "wl-copy", "test ! -e broken && cat > copied");
    let terminal = env.start_repl("inline", &[]);
    terminal.submit_line("go", "hi there").submit_line("/copy", "Copied the last answer (1 line) with wl-copy.");
    assert_eq!(env.read_file("copied"), "**hi** there");
    assert_not_contains(&terminal.get_raw_output(), "\x1b]52;");
    env.write_file("broken", "");
    terminal.submit_line("/copy", "Asked the terminal to copy").wait_for_bytes(0, "\x1b]52;c;KipoaSoqIHRoZXJl");
}
