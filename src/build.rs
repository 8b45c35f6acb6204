//! The build script. Enables packed relative relocations in Linux release builds, which reduces the binary size by 0.7
//! MB.

use std::env::var;
use std::process::{Command, Stdio};

const PACK_RELOCATIONS: &str = "-Wl,-z,pack-relative-relocs";

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    let get_variable = |name: &str| var(name).unwrap_or_default();
    let target = get_variable("TARGET");
    if get_variable("PROFILE") != "release" || !target.ends_with("linux-gnu") || target != get_variable("HOST") {
        return;
    }
    // The linker accepts `PACK_RELOCATIONS` even if glibc is older than 2.36 and cannot load the binary, so compile and
    // run a probe program.
    let probe_path = format!("{}/probe", get_variable("OUT_DIR"));
    let source_path = format!("{probe_path}.rs");
    let mut rustc = Command::new(get_variable("RUSTC"));
    rustc.args([&source_path, "-o", &probe_path, &format!("-Clink-arg={PACK_RELOCATIONS}")]);
    rustc.args(get_variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if std::fs::write(&source_path, "fn main() {}").is_ok()
        && run_command(rustc)
        && run_command(Command::new(probe_path))
    {
        println!("cargo::rustc-link-arg-bins={PACK_RELOCATIONS}");
    }
}

/// Returns whether `command` exited with status 0.
fn run_command(mut command: Command) -> bool {
    command.stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}
