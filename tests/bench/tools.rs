//! Measures each tool through `hame tool`. Searches run on real source trees, with ripgrep as a baseline if it is
//! installed.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::harness::*;
use crate::support::*;

/// Returns the directories in `HAME_BENCH_TREES`, a path list of up to three. Defaults to this crate's `src` and
/// Cargo's registry.
fn get_search_trees() -> Vec<PathBuf> {
    let cargo = std::env::var_os("CARGO_HOME").map_or_else(|| dirs::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let default_trees = vec![concat!(env!("CARGO_MANIFEST_DIR"), "/src").into(), cargo.join("registry/src")];
    std::env::var_os("HAME_BENCH_TREES").map_or(default_trees, |list| std::env::split_paths(&list).collect())
}

fn benchmark_search(name: &str, hame_arguments: &[&str], ripgrep_arguments: &[&str]) {
    let trees = get_search_trees();
    print_benchmark_row(name, "", &Vec::from_iter(0..trees.len()), |index| {
        let (env, tree) = (TestEnvironment::new(), &trees[index]);
        let entries =
            ignore::WalkBuilder::new(tree).hidden(false).filter_entry(|entry| entry.file_name() != ".git").build();
        let file_count = entries.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())).count();
        let time = measure_median(|| {
            measure_wall_time(env.build_command(HAME_BINARY).arg("tool").args(hame_arguments).current_dir(tree))
        });
        let run_ripgrep = || {
            env.build_command("rg")
                .args(["--hidden", "--glob", "!.git"])
                .args(ripgrep_arguments)
                .arg(".")
                .current_dir(tree)
                .output()
                .map(drop)
        };
        let mut comparison = String::new();
        if run_ripgrep().is_ok() {
            let ripgrep_time = measure_median(|| {
                let start_time = std::time::Instant::now();
                run_ripgrep().unwrap();
                start_time.elapsed()
            });
            comparison = format!(" ({:.2}× rg)", time.as_secs_f64() / ripgrep_time.as_secs_f64());
        }
        format!(
            "{} files: {}{comparison}",
            hame::context::text::abbreviate_number(file_count as u64),
            format_milliseconds(time)
        )
    });
}

fn create_env_with_file(megabytes: f64) -> (TestEnvironment, usize) {
    let (env, line_count) = (TestEnvironment::new(), (megabytes * 25_000.0) as usize);
    env.write_file(
        "f",
        (0..line_count).map(|n| format!("    let value_{n:09} = compute(input);\n")).collect::<String>() + "last A\n",
    );
    (env, line_count)
}

/// Generates approximately `kb` kilobytes of HTML that resembles generated API documentation.
fn generate_web_page(kb: usize) -> String {
    let section = |n: usize| {
        format!(
            "<section id=\"s{n}\"><h2>Part {n}<a class=\"headerlink\" href=\"#s{n}\">¶</a></h2><p>Call <a \
             href=\"../api/item{n}.html\"><code>item{n}()</code></a> when a &lt; b, and <em>only</em> then.</p><ul><li>One\
             <li>Two</ul><div class=\"highlight-python\"><pre><span class=\"k\">return</span> item{n}()\n</pre></div>\
             <table><tr><th>Name<th>Use<tr><td>a<td>the first</table></section>\n"
        )
    };
    format!("<html><body><main>{}", (0..kb * 1000 / section(1000).len()).map(section).collect::<String>())
}

/// Generates an image of gradients with noise, whose compression ratio approximates that of a photograph.
fn generate_image(width: u32, format: image::ImageFormat) -> Vec<u8> {
    let mut rng = create_seeded_rng();
    let compute_pixel = |x: u32, y: u32| [(x / 9) as u8 ^ rng.u8(..4), (y / 7) as u8, ((x + y) / 20) as u8].into();
    let mut bytes = std::io::Cursor::new(Vec::new());
    image::RgbImage::from_fn(width, width * 3 / 4, compute_pixel).write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn benchmark_non_text_formats() {
    print_benchmark_row("`tool fetch`, a page on loopback", "KB", &[20, 1000, 10_000], |kb| {
        let site = MockServer::start([build_text_reply("")]);
        site.add_route(
            "/",
            ScriptedReply::from_body(200, generate_web_page(kb)).with_header("content-type", "text/html"),
        );
        measure_time_and_memory(&TestEnvironment::new(), &["tool", "fetch", "--yolo", &format!("url={}", site.url)])
    });
    for (name, format) in [("PNG", image::ImageFormat::Png), ("JPEG", image::ImageFormat::Jpeg)] {
        print_benchmark_row(&format!("`tool read`, a {name} image"), "pixels wide", &[800, 2880, 8000], |width| {
            let env = TestEnvironment::new();
            env.write_file("picture", generate_image(width as u32, format));
            measure_time_and_memory(&env, &["tool", "read", "path=picture"])
        });
    }
    print_benchmark_row(
        "`tool read`, a notebook with a plot in every tenth cell",
        "cells",
        &[20, 1000, 10_000],
        |count| {
            let plot = STANDARD.encode(generate_image(160, image::ImageFormat::Png));
            let cell = |n: usize| {
                let data =
                    if n.is_multiple_of(10) { json!({"image/png": plot}) } else { json!({"text/plain": ["42"]}) };
                let outputs = [json!({"output_type": "execute_result", "data": data})];
                json!({"cell_type": "code", "source": [format!("x = load({n})\n"), "x.plot()"], "outputs": outputs})
            };
            let env = TestEnvironment::new();
            env.write_file("a.ipynb", format!("{:#}", json!({"cells": (0..count).map(cell).collect::<Vec<_>>()})));
            measure_time_and_memory(&env, &["tool", "read", "path=a.ipynb"])
        },
    );
}

pub fn run_benchmarks() {
    benchmark_search("`tool grep`, a rare word", &["grep", "pattern=Xyzzy_plugh"], &["-n", "Xyzzy_plugh"]);
    benchmark_search(
        "`tool grep`, a rare regex",
        &["grep", r"pattern=\w+_frobnicate\(", "ignore_case=true"],
        &["-ni", r"\w+_frobnicate\("],
    );
    benchmark_search("`tool grep`, a common word", &["grep", "pattern=unsafe"], &["-n", "unsafe"]);
    benchmark_search("`tool glob`", &["glob", "pattern=**/*"], &["--files"]);
    print_benchmark_row("`tool ls`", "entries", &[100, 10_000, 100_000], |entry_count| {
        let env = TestEnvironment::new();
        (0..entry_count).for_each(|n| drop(std::fs::File::create(env.project.join(format!("file-{n}")))));
        measure_time_and_memory(&env, &["tool", "ls"])
    });
    print_benchmark_row("`tool read`, the last line", "KB", &[10, 50_000, 500_000], |kb| {
        let (env, line_count) = create_env_with_file(kb as f64 / 1e3);
        measure_time_and_memory(&env, &["tool", "read", "path=f", &format!("offset={line_count}")])
    });
    let edit = |from: &str, to: &str| json!({"path": "f", "old_string": from, "new_string": to});
    let patch = |from: &str, to: &str| json!({"patch": format!("*** Begin Patch\n*** Update File: f\n-{from}\n+{to}\n*** End Patch")});
    for (name, change) in [("edit", &edit as &dyn Fn(&str, &str) -> _), ("apply_patch", &patch)] {
        print_benchmark_row(&format!("`tool {name}`, synced to disk"), "KB", &[10, 1000, 10_000], |kb| {
            let (env, mut states) = (create_env_with_file(kb as f64 / 1e3).0, ["last A", "last B"]);
            let mut next_arguments = || (change(states[0], states[1]).to_string(), states.reverse()).0;
            format_milliseconds(measure_median(|| {
                measure_wall_time(env.build_command(HAME_BINARY).args(["tool", name, "--edits", &next_arguments()]))
            })) + &measure_peak_memory(&env, &["tool", name, "--edits", &next_arguments()])
        });
    }
    benchmark_non_text_formats();
    print_benchmark_row("a command's output, in a turn", "MB", &[1, 100, 1000], |megabytes| {
        let large_output_call = build_bash_tool_call(&format!("yes 'a line of output' | head -c {megabytes}000000"));
        let server = MockServer::with_script(move |request, _| {
            if request.get_tool_results().is_empty() { large_output_call.clone() } else { build_text_reply("ok") }
        });
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        measure_time_and_memory(&env, &["-p", "go", "--yolo"])
    });
}
