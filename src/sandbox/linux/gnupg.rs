//! Lets commands sign with GnuPG while its home directory stays hidden.
//!
//! `gpg` creates lock files beside its keyring even to read it, so commands get a temporary `GNUPGHOME` with copies of
//! the public files. The supervisor redirects that directory's agent socket to the restricted socket of the user's
//! agent, which signs and decrypts but does not export keys.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::SandboxProfile;

const DIRECTORY_PREFIX: &str = "hame-gnupg-";
const PUBLIC_FILES: [&str; 6] =
    ["gpg.conf", "common.conf", "pubring.gpg", "pubring.kbx", "public-keys.d/pubring.db", "trustdb.gpg"];

/// Creates a GnuPG home that contains the public files of `user_home`.
pub fn copy_public_files(user_home: &Path) -> io::Result<TempDir> {
    let permissions = std::fs::Permissions::from_mode(0o700);
    let copy = tempfile::Builder::new().prefix(DIRECTORY_PREFIX).permissions(permissions).tempdir()?;
    std::fs::create_dir(copy.path().join("public-keys.d"))?;
    for name in PUBLIC_FILES.into_iter().filter(|name| user_home.join(name).is_file()) {
        std::fs::copy(user_home.join(name), copy.path().join(name))?;
    }
    Ok(copy)
}

/// If `requested_path` is the agent socket of a copied home, starts the user's agent and returns its restricted socket.
pub fn redirect_agent_socket(profile: &SandboxProfile, requested_path: &Path) -> Option<PathBuf> {
    let user_home = profile.policy.gnupg_home.as_ref()?;
    let directory_name = requested_path.parent()?.file_name()?.to_str()?;
    if !requested_path.ends_with("S.gpg-agent") || !directory_name.starts_with(DIRECTORY_PREFIX) {
        return None;
    }
    // `gpgconf` runs outside the sandbox, so it must not come from a directory that commands can write.
    let search_path = std::env::var_os("PATH")?;
    let program = std::env::split_paths(&search_path)
        .filter_map(|directory| directory.join("gpgconf").canonicalize().ok().filter(|_| directory.is_absolute()))
        .find(|program| !profile.write_rules.is_writable(program) && program.ends_with("gpgconf"))?;
    let build_command = |arguments: [&str; 2]| {
        let mut command = Command::new(&program);
        command.arg("--homedir").arg(user_home).args(arguments).current_dir("/");
        command.stdin(Stdio::null()).stderr(Stdio::null());
        command
    };
    build_command(["--launch", "gpg-agent"]).stdout(Stdio::null()).status().ok()?;
    let output = build_command(["--list-dirs", "agent-extra-socket"]).output().ok()?;
    Some(OsStr::from_bytes(output.stdout.trim_ascii_end()).into())
}
