//! What users build from this repository, built as they would. `make check-outside` runs this, since it compiles
//! for minutes. Those that take the source through git test the last commit.

mod example;
mod install;
mod library;
mod rolling;
#[allow(dead_code, reason = "the command's tests use the rest")]
#[path = "../cli/servers.rs"]
mod servers;
#[allow(dead_code, reason = "the command's tests use the rest")]
#[path = "../cli/sharing.rs"]
mod sharing;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn target_folder() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

/// In the checkout, and with its target folder, which saves building dependencies again.
fn cargo(arguments: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments.split(' ')).current_dir(checkout()).env("CARGO_TARGET_DIR", target_folder());
    // Some build scripts run again when these change.
    let of_this_package =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(of_this_package) {
        cargo.env_remove(name);
    }
    cargo
}

/// What it printed. It must succeed.
#[track_caller]
fn output(command: &mut Command) -> String {
    let ended = command.output().unwrap();
    let printed = String::from_utf8(ended.stdout).unwrap();
    assert!(ended.status.success(), "{command:?}\n{printed}{}", String::from_utf8_lossy(&ended.stderr));
    printed
}

fn last_commit() -> String {
    output(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(checkout())).trim().into()
}

/// The Rust blocks of the crate's README.
fn readme_examples() -> Vec<String> {
    let readme = fs::read_to_string(checkout().join("cache/README.md")).unwrap();
    let blocks = readme.split("```").skip(1).step_by(2).filter(|block| block.starts_with("rust"));
    blocks.map(|block| block.split_once('\n').unwrap().1.to_owned()).collect()
}

/// Makes a crate with the checkout's versions of its dependencies, and returns its folder.
fn new_crate(within: &Path, name: &str, manifest: &str) -> PathBuf {
    let folder = within.join(name);
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::copy(checkout().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let head = format!("[package]\nname = '{name}'\nedition = '2024'\n[workspace]\n");
    let tokio = "[dependencies.tokio]\nversion = '1'\nfeatures = ['macros', 'rt']\n";
    fs::write(folder.join("Cargo.toml"), [&head, manifest, "\n", tokio].concat()).unwrap();
    folder
}
