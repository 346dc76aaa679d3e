//! What a run leaves for a CI system, and what it must never leave.

use std::fs;
use std::path::Path;
use std::process::Command;

use axum::http::{HeaderMap, Uri};
use axum::response::Redirect;
use axum::routing::post;

use super::shop::*;
use super::{Ended, attack, stampede};
use crate::program::spawn_with;
use crate::servers::PASSWORD;

const EXPORTS: &str = "--junit junit.xml --markdown summary.md";

#[test]
fn junit_and_markdown_agree_with_the_exit_status() {
    let backend = Backend::with_statistics();
    let shop = Shop::start(&backend, LOCKED);
    let flags = format!("{} {} {} {EXPORTS} --name 'top & <b>'", shop.top, backend.expire(), backend.count());
    for (more, status, junit, markdown) in [
        ("", 0, r#"failures="0" errors="0""#, "| outcome==protected | \"protected\" | held |"),
        ("--require herd.ok==7", 1, r#"failures="1" errors="0""#, "| herd.ok==7 | 100 | **failed** |"),
        ("--users 3 --require herd.ok==3", 3, r#"failures="0" errors="1""#, "| herd.ok==3 | 3 | unproven |"),
        ("--expire absent", 3, r#"failures="0" errors="1""#, "did not finish"),
    ] {
        let ended = attack(&format!("{flags} {more}")).exits(status);
        assert!(ended.file("junit.xml").contains(junit), "{}", ended.file("junit.xml"));
        assert!(ended.file("summary.md").contains(markdown), "{}", ended.file("summary.md"));
        assert!(!ended.file("junit.xml").contains("<b>") && !ended.file("summary.md").contains("<b>"));
    }
}

#[test]
fn a_refused_run_does_not_leave_an_earlier_pass_standing() {
    let folder = tempfile::tempdir().unwrap();
    let junit = folder.path().join("junit.xml");
    fs::write(&junit, "passed").unwrap();
    let web = serve(axum::Router::new());
    attack(&format!("{} --users 0 --junit {}", web.url, junit.display())).exits(2);
    assert!(fs::read_to_string(junit).unwrap().contains("did not finish"));
}

#[test]
fn a_report_that_cannot_be_written_whole_leaves_the_old_one() {
    let web = serve(axum::Router::new().fallback(async || ()));
    let ended = attack(&web.url);
    let (before, run) = (ended.file("run/report.html"), ended.path("run"));
    // The limit is in blocks of 512 or 1,024 bytes: room for the summary, but not for the page.
    let limited = "trap '' XFSZ; ulimit -f 30; exec \"$0\" report \"$1\"";
    let again =
        Command::new("sh").args(["-c", limited, env!("CARGO_BIN_EXE_stampede")]).arg(&run).output().unwrap();
    assert!(String::from_utf8_lossy(&again.stderr).contains("cannot write"), "{again:?}");
    assert!(ended.file("run/report.html") == before && fs::read_dir(run).unwrap().count() == 3);
}

#[track_caller]
pub fn assert_no_secret(ended: &Ended, at_least_files: usize) {
    fn files(folder: &Path) -> Vec<(String, String)> {
        let each = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        each.flat_map(|path| match path.is_dir() {
            true => files(&path),
            false => vec![(path.display().to_string(), fs::read_to_string(&path).unwrap())],
        })
        .collect()
    }
    let files = files(ended.folder.path());
    assert!(files.len() >= at_least_files, "{}", ended.stderr);
    for (name, text) in files {
        let leak = text.lines().find(|line| line.contains("s3cret"));
        assert!(leak.is_none(), "{name}: {leak:?}");
    }
}

#[test]
fn secrets_appear_in_no_output() {
    assert!(PASSWORD.contains("s3cret"));
    let backend = Backend::with_statistics();
    let shop = Shop::start(&backend, LOCKED);
    let login = format!("http://user:s3cret-login@127.0.0.1:{}", shop.web.port);
    let request = format!(
        "{login}/top?token=s3cret-query --header 'Authorization: Bearer s3cret-header' --method GET \
         --header=Cookie:id=s3cret-cookie --body s3cret-body --warm-url /healthz?s3cret-warm \
         --bystander-url {login}/healthz --duration 2s"
    );
    let (expire, count) = (backend.expire(), backend.count());
    let metric = format!("--origin-metric {login}/metrics?key=s3cret-metric query_seconds_count");
    for origin in [&count, &metric] {
        let whole = attack(&format!("{request} {expire} {origin} {EXPORTS}")).is("protected");
        assert!(whole.file("run/history.jsonl").contains("Authorization: ***"));
        assert_no_secret(&whole, 7);
    }
    for failing in [
        format!("{expire} {}", count.replace(PASSWORD, "s3cret-wrong")),
        expire.replace(PASSWORD, "s3cret-wrong"),
        metric.replace("/metrics", "/absent"),
        format!("--trigger 'echo {login} s3cret-header; exit 1'"),
        "--database-url postgres//app:s3cret@host".into(),
        format!("--database-url '{}?sslmode=s3cret&pasword=s3cret'", backend.postgres.url),
        "--header 'Bearer s3cret'".into(),
    ] {
        let ended = attack(&format!("{request} {failing} {EXPORTS}"));
        assert!(ended.status >= 2, "{failing}");
        assert_no_secret(&ended, 2);
    }
    let job = stampede(&format!("attack {request} {expire} {metric} --kubernetes 2 --allow-remote"));
    assert_no_secret(&job.exits(0).says("secretKeyRef").says("kubectl create secret"), 2);
}

/// With `TOKEN` and `SERVICE` in its environment.
fn attack_with_variables(service: &str, flags: &str) -> Ended {
    let variables = [("TOKEN", "s3cret/ &token"), ("SERVICE", service)];
    spawn_with(&format!("attack {flags} --users 3"), |command| _ = command.envs(variables)).end()
}

#[test]
fn a_variable_reaches_the_service_and_no_output() {
    let echo = async |uri: Uri, headers: HeaderMap| format!("{uri} {:?}", headers.get("x-key"));
    let web = serve(axum::Router::new().fallback(echo));
    let request = "{env.SERVICE}/a/{env.TOKEN}?q={own} --header 'X-Key: {env.TOKEN}'";
    let run = |flags: &str| attack_with_variables(&web.url, flags);

    let metric = "--origin-metric {env.SERVICE}/{env.TOKEN} queries_total --settle 100ms";
    assert_no_secret(&run(&format!("{request} {metric} --out run {EXPORTS}")).says("no such series"), 7);
    let sent = r#"'/a/s3cret%2F%20%26token?q={own} Some("s3cret/ &token")'"#;
    assert_eq!(run(&format!("{request} --json --expect {sent}")).number("herd.ok"), 3);
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
    assert_no_secret(&run(&format!("{request} --shard 0/1 --start-at {now} --out -")), 2);

    let job =
        run(&format!("{request} --bystander-url {{env.SERVICE}} --kubernetes 2 --allow-remote")).exits(0);
    assert_no_secret(&job, 2);
    job.says("name: \"SERVICE\"").says("--from-literal=env.SERVICE=***");
    run("{env.SERVICE}/{env.ABSENT}").exits(2).says("set ABSENT in the environment");
}

#[test]
fn what_a_trigger_or_a_service_repeats_is_hidden_for_where_it_came_from() {
    let to_body = async |body: String| Redirect::to(&format!("/{}", body.replace('=', "/")));
    let web = serve(axum::Router::new().route("/away", post(to_body)).fallback(async || ()));
    for (flags, said) in [
        ("/away --body password=s3cret-body", "a redirect to /password/***"),
        (" --trigger 'echo is $TOKEN; exit 1'", "is ***"),
        (" --trigger 'KEY=s3cret-own; echo is $KEY; exit 1'", "is ***"),
        (" --trigger 'cat s3cret-word; exit 1'", "cat: ***"),
        (" --trigger 'echo s3cret-piped | cat; exit 1'", "***"),
        (" --trigger 'absent-program s3cret-word'", "absent-program: "),
        (" --header 'Cookie: a=1; id=s3cret-id' --trigger 'echo is s3cret-id; exit 1'", "is ***"),
        (
            " --redis-url redis+sentinel://u:1/s3cret@host/main --expire a --kubernetes 2 --allow-remote",
            "***@host",
        ),
    ] {
        assert_no_secret(&attack_with_variables("", &format!("{}{flags}", web.url)).says(said), 2);
    }
}
