//! The audit as a team keeps it: a settings file, sign-ins, accepted losses, files of their own, and exports.

use std::fs;
use std::path::Path;

use super::{SCHEMA, assert_results, audit, check_counts, shop};
use crate::program::{Ended, stampede};

/// Everything that an audit wrote, but for what the service wrote itself.
pub fn all_output(folder: &Path) -> String {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .map(|path| if path.is_dir() { all_output(&path) } else { fs::read_to_string(path).unwrap() })
        .collect()
}

pub fn with_settings(text: &str, flags: &str) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stampede.toml");
    // As Notepad saves it.
    fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let ended = stampede(&format!("audit --settings '{}' {flags}", path.display()));
    check_counts(&ended);
    ended
}

pub fn members(shop: &str, password: &str) -> String {
    format!(
        r#"format = 1
start = '''API_TOKEN=of-the-command {}'''
schema = '{SCHEMA}'
path = "/top?key=of-the-path"
header = ["X-Key: of-the-header"]
write = "POST /price?to={{version}}"
users = 60
out = "out"
json = true
scenarios = ["cold-start", "write-race"]
accept = ["write-race"]

[sign_in]
header = ["Authorization: Bearer {{token}}"]

[[sign_in.step]]
request = "POST /login"
json = {{ user = "ann{{session}}", password = "{password}" }}
keep = {{ token = {{ json = "token" }} }}
"#,
        shop::command(shop)
    )
}

const SECRETS: [&str; 6] = ["of-the-command", "of-the-path", "of-the-header", "horse", "cookie-", "token-"];

#[test]
fn signed_in_users_keep_their_sessions_and_an_accepted_loss_passes_the_gate() {
    let ended = with_settings(&members("mutex members", shop::PASSWORD), "--junit out.xml --markdown out.md");
    assert_results(&ended, &[("cold-start", "survived", "1 query ran"), ("write-race", "lost", "old value")]);
    let (junit, markdown) = (ended.file("out.xml"), ended.file("out.md"));
    assert!(junit.contains(r#"failures="0""#) && junit.contains("lost, accepted"), "{junit}");
    assert!(
        markdown.contains("| write-race | lost, accepted |") && markdown.contains("Fence the store"),
        "{markdown}"
    );
    assert!(markdown.contains("examples/cure/herd"), "{markdown}");
    assert!(Path::new(SCHEMA).with_file_name("cure/herd_cache.py").exists());
    let written =
        [all_output(&ended.path("out")), junit, markdown, ended.stdout.clone(), ended.stderr.clone()]
            .concat();
    assert_eq!(SECRETS.iter().find(|secret| written.contains(**secret)), None);

    // A saved run is judged again from its history alone.
    let again = stampede(&format!("report '{}' --json --out again", ended.path("out/write-race").display()));
    assert_eq!(again.summary, ended.summary["results"][1]["summary"]);
    ended.exits(0).says("signing in 3 times");
}

#[test]
fn a_new_loss_fails_the_gate_and_the_command_line_wins() {
    let ended = with_settings(
        &members("naive members own-entry", shop::PASSWORD),
        "cold-start --users 30 --junit out.xml",
    );
    assert_results(&ended, &[("cold-start", "lost", "30 users")]);
    assert!(ended.file("out.xml").contains(r#"failures="1""#));
    ended.exits(1).says("each has its own entry");
}

#[test]
fn a_sign_in_that_fails_is_named_and_the_services_output_loses_its_secrets() {
    let ended = with_settings(&members("mutex members", "wrong horse"), "").exits(2);
    let ended =
        ended.says("sign-in step 1 failed: it was answered with status 403").says(r#""password":"***""#);
    assert!(!ended.stderr.contains("horse"), "{}", ended.stderr);
    with_settings(&members("mutex members", "{env.NOT_SET_ANYWHERE}"), "")
        .exits(2)
        .says("set NOT_SET_ANYWHERE");
    audit("mutex members", "").exits(2).says("--path answered 401 Unauthorized. Add or check the sign-in");
}

#[test]
fn a_scenario_file_of_the_users_keeps_its_own_timeline_and_terms() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("flush.toml");
    let text = r#"name = "<b>flush</b>"
prime = "warm"
trigger_at = "500ms"
steady.rate = 40
fault = [{ kind = "invalidate-all", at = "500ms" }]
judge.survive = ["origin.queries==1", "requests.failed==0"]"#;
    fs::write(&path, text).unwrap();
    let ended = audit("mutex", &format!("'{}' write-race", path.display()));
    let expected =
        [("<b>flush</b>", "survived", "the cache was emptied"), ("write-race", "not_applicable", "--write")];
    assert_results(&ended, &expected);
    assert!(!ended.file("out/report.html").contains("<b>flush"));
    ended.exits(3);
}
