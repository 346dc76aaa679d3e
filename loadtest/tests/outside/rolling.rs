//! A rolling deploy of `stampede-cache`, from each of its releases.

use std::fs;
use std::process::Command;

use crate::servers::Redis;
use crate::{cargo, checkout, new_crate, output};

const RELEASES: [&str; 2] = ["5c5c953", "cefb5ee"];

#[test]
fn an_instance_of_each_release_works_beside_one_of_this_checkout() {
    for release in RELEASES {
        let scratch = tempfile::tempdir().unwrap();
        let git = || Command::new("git");
        output(
            git()
                .args(["clone", "--shared", "--no-checkout"])
                .arg(checkout())
                .arg(scratch.path().join("old")),
        );
        output(git().args(["checkout", release]).current_dir(scratch.path().join("old")));
        // Cargo takes two packages of one name from folders only if their versions differ.
        let manifest = scratch.path().join("old/cache/Cargo.toml");
        let text = fs::read_to_string(&manifest).unwrap();
        fs::write(manifest, text.replace("\nversion.workspace = true", "\nversion = '0.0.1'")).unwrap();

        let dependencies = format!(
            "[dependencies]
            released = {{ package = 'stampede-cache', path = '../old/cache' }}
            current = {{ package = 'stampede-cache', path = '{}/cache' }}",
            checkout().display()
        );
        let folder = new_crate(scratch.path(), "rolling", &dependencies);
        fs::write(folder.join("src/lib.rs"), include_str!("rolling-deploy.rs")).unwrap();
        let redis = Redis::start();
        let said = output(cargo("test --lib").current_dir(folder).env("REDIS_URL", &redis.url));
        assert!(said.contains(" 10 passed"), "{release}: {said}");
    }
}
