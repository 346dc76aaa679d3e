//! `stampede-cache` as a dependency of other crates.

use std::fs;

use crate::{cargo, checkout, last_commit, new_crate, output, readme_examples};

#[test]
fn the_crate_builds_from_its_package_and_needs_no_database_or_web_framework() {
    output(&mut cargo("package --locked --allow-dirty -p stampede-cache"));
    let tree =
        output(&mut cargo("tree --locked -p stampede-cache --all-features --edges normal --prefix none"));
    let has = |name| tree.lines().any(|line| line.starts_with(name));
    assert_eq!(["redis", "sqlx", "axum", "prometheus"].map(has), [true, false, false, false]);
}

#[test]
fn the_readmes_first_example_runs_as_a_crate_of_its_own() {
    let scratch = tempfile::tempdir().unwrap();
    let source = format!("git = 'file://{}'\nrev = '{}'", checkout().display(), last_commit());
    let folder = new_crate(scratch.path(), "outside", &format!("[dependencies.stampede-cache]\n{source}"));
    fs::write(folder.join("src/main.rs"), &readme_examples()[0]).unwrap();
    assert_eq!(output(cargo("run").current_dir(folder)), "[\"kettle\"], Loaded\n");
}
