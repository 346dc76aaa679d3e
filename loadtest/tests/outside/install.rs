//! `cargo install --git`. scripts/check-dist.sh checks the wheel and the archive, which need Python to build.

use std::fs;
use std::process::Command;

use crate::{cargo, checkout, last_commit, output};

/// Optimising these would take minutes, and show nothing about installing.
const BUILT_AGAIN: [&str; 5] =
    ["stampede", "stampede-service", "stampede-cache", "sqlx-core", "sqlx-postgres"];

#[test]
fn cargo_installs_one_binary_that_runs_in_an_empty_folder() {
    let root = tempfile::tempdir().unwrap();
    let unoptimised = BUILT_AGAIN.map(|name| format!("--config=profile.quick.package.{name}.opt-level=0"));
    let source = [format!("--git=file://{}", checkout().display()), format!("--rev={}", last_commit())];
    let mut install = cargo("install --locked --profile quick stampede");
    output(install.args(source).args(unoptimised).arg("--root").arg(root.path()));
    // That took the place of the checkout's own binary.
    output(&mut cargo("build --locked --profile quick --workspace --bin stampede"));

    let installed = fs::read_dir(root.path().join("bin")).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(Vec::from_iter(installed), ["stampede"]);
    let empty = tempfile::tempdir().unwrap();
    let run = "run --small --strategy singleflight --slo 30s --require origin.queries==1 --out run";
    output(Command::new(root.path().join("bin/stampede")).args(run.split(' ')).current_dir(&empty));
    assert!(fs::read_to_string(empty.path().join("run/report.html")).unwrap().contains("singleflight"));
}
