//! Many pages, and services as they really run: with workers, in containers, and behind a gate.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::nest::{Entry, Lock, Nest};
use super::nests::{
    AGGREGATE, LOOKUP, PRICE, SERVE, audit, audit_in, audit_with, entry, mapped, nest, page, results, text,
};
use super::{assert_results, entries};
use crate::program::{Ended, spawn_with};
use crate::servers::wait_until;

fn site() -> Nest {
    let product = |id| {
        let row = entry(
            &format!("product:{id}"),
            &format!("SELECT price FROM products WHERE id = {id}"),
            Lock::None,
        );
        page(&format!("/products/{id}"), [row])
    };
    let pages =
        [page("/", [entry("report", AGGREGATE, Lock::Redis)]), page("/about", []), product(1), product(2)];
    Nest { pages: pages.into(), ..Nest::default() }
}

fn pages(ended: &Ended) -> Vec<String> {
    let pages = ended.summary["map"]["pages"].as_array().unwrap_or_else(|| panic!("{}", ended.stderr));
    pages.iter().map(|page| format!("{} {}", text(&page["path"]), page["entries"])).collect()
}

#[test]
fn a_crawl_maps_every_page_and_pages_that_share_their_entries_are_audited_once() {
    let ended = audit(&site(), "cold-start --crawl --slo 20s");
    let expected =
        [r#"/ ["report"]"#, "/about []", r#"/products/1 ["product"]"#, r#"/products/2 ["product"]"#];
    assert_eq!(pages(&ended), expected);
    let results: Vec<_> =
        entries(&ended).iter().map(|result| [text(&result["path"]), text(&result["result"])]).collect();
    assert_eq!(results, [["/", "survived"], ["/products/1", "lost"]]);
    assert!(ended.path("out/3-products-1/cold-start/report.html").exists());
    assert!(ended.file("out/report.html").contains("3-products-1&#x2f;cold-start"));
    ended.exits(1).says("on 2 pages").says(r#"stampede.toml: ["cold-start:product"]"#);
}

#[test]
fn a_page_that_fills_an_entry_without_another_pages_lock_is_audited_too() {
    let pages = [("/", Lock::Redis), ("/feed", Lock::None)]
        .map(|(path, lock)| page(path, [entry("report", AGGREGATE, lock)]));
    let ended =
        audit(&Nest { pages: pages.into(), ..Nest::default() }, "cold-start --path / --path /feed --slo 20s");
    let results: Vec<_> = entries(&ended).iter().map(|result| text(&result["result"])).collect();
    assert_eq!(results, ["survived", "lost"]);
    assert_eq!(ended.summary["map"]["entries"][0]["lock"], json!(null));
}

#[test]
fn a_page_that_skips_the_lock_of_one_row_is_audited_too() {
    let rows = |unlocked| {
        let row = |id| {
            let lock = if id == unlocked { Lock::None } else { Lock::Redis };
            entry(&format!("product:{id}"), &format!("SELECT price FROM products WHERE id = {id}"), lock)
        };
        [1, 2, 3, 4].map(row)
    };
    let service = Nest { pages: vec![page("/", rows(0)), page("/compare", rows(4))], ..Nest::default() };
    let ended = audit(&service, "cold-start --path / --path /compare --slo 20s");
    assert_results(&ended, &[("cold-start", "survived", ""), ("cold-start", "lost", "")]);
}

#[test]
fn an_entry_that_two_pages_share_brings_its_inner_ones_along_and_not_its_neighbours() {
    let inner = vec![entry("price", PRICE, Lock::None)];
    let menu = Entry { inner, ..entry("menu", LOOKUP, Lock::None) };
    let both =
        vec![page("/", [menu.clone(), entry("report", AGGREGATE, Lock::Redis)]), page("/about", [menu])];
    let ended = audit(&Nest { pages: both, ..Nest::default() }, "--map --path / --path /about");
    assert_eq!(pages(&ended), [r#"/ ["report","menu","price"]"#, r#"/about ["menu","price"]"#]);
}

#[test]
fn every_path_is_kept_and_a_logs_page_that_fails_is_left_out() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let line = |path| format!("192.0.2.7 - - [10/Oct/2026:13:55:36 +0000] \"GET {path} HTTP/1.1\" 200 9\r\n");
    fs::write(&log, ["/gone", "/products/2?token=zqsecret", "/app.css"].map(line).concat()).unwrap();
    let ended = audit(&site(), &format!("--map --path / --path /about --paths {}", log.path().display()));
    assert_eq!(pages(&ended), [r#"/ ["report"]"#, "/about []", r#"/products/2?token=*** ["product"]"#]);
    assert_eq!(ended.summary["results"], json!([]));
    ended.exits(0).says("/gone answered 404");
    audit(&site(), "--map --path / --path /gone").exits(2).says("The answer begins: no such page");
}

#[test]
fn a_workers_fills_count_like_any_other() {
    let queued = |lock| nest([Entry { is_filled_by_worker: true, ..entry("report", AGGREGATE, lock) }]);
    let flags = "--worker 'ROLE=work SERVICE' --slo 60s --query-time 300ms";
    let ended = audit(&queued(Lock::Redis), &format!("cold-start holder-dies {flags}"));
    assert_results(
        &ended,
        &[("cold-start", "survived", "1 query ran"), ("holder-dies", "not_applicable", "--worker twice")],
    );
    assert!(ended.file("out/report.html").contains("worker 0"));
    ended.says("1 not tested, for want of --worker");
    assert_eq!(
        results(&audit(&queued(Lock::None), &format!("cold-start --users 24 {flags}"))),
        "lost report=lost"
    );
}

#[test]
fn a_second_readers_job_that_runs_late_is_no_part_of_the_next_fill() {
    let report = Entry { is_filled_by_worker: true, ..entry("report", AGGREGATE, Lock::None) };
    let service = Nest { job_delay_ms: 100, ..nest([report]) };
    let ended =
        audit(&service, "cold-start --users 24 --worker 'ROLE=work SERVICE' --slo 60s --query-time 300ms");
    assert_eq!(results(&ended), "lost report=lost");
    assert!(!ended.stderr.contains("shared by instances"), "{}", ended.stderr);
}

#[test]
fn a_statement_that_one_cold_request_ran_twice_does_not_halve_the_count() {
    let entries = [entry("report", AGGREGATE, Lock::None), entry("label", LOOKUP, Lock::Redis)];
    let service = Nest { straggler: Some(AGGREGATE.into()), workers: Some(2), ..nest(entries) };
    assert_eq!(results(&audit(&service, "cold-start --slo 20s")), "lost report=lost label=survived");
}

#[test]
fn a_lifetime_that_is_fixed_in_the_code_is_shortened_and_an_administrator_writes() {
    let service = nest([entry("report", AGGREGATE, Lock::Redis), entry("label", LOOKUP, Lock::None)]);
    assert_eq!(
        results(&audit(&service, "expiry --fresh-for ttl --slo 20s")),
        "lost report=survived label=lost"
    );

    // The costliest entry does not hold what is written.
    let service = nest([entry("report", AGGREGATE, Lock::Redis), entry("price", PRICE, Lock::Redis)]);
    let write = "write-race --slo 20s --query-time 2s --write 'POST /{version}'";
    let ended = audit(&service, &format!("{write} --write-header 'Authorization: Bearer administrator'"));
    assert_eq!(results(&ended), "lost price=lost");
    audit(&service, write).exits(2).says("--write answered 403").says("only an administrator may write");
}

#[test]
fn a_baseline_lets_old_losses_pass_says_what_was_mended_and_fails_on_what_is_new() {
    // With few workers, a stampede is of much the same size however busy the machine is.
    let service = |report, label| Nest {
        workers: Some(3),
        ..nest([entry("report", AGGREGATE, report), entry("label", LOOKUP, label)])
    };
    let first = audit(&service(Lock::None, Lock::Redis), "cold-start --slo 20s").exits(1);
    let flags =
        format!("cold-start --slo 20s --junit out.xml --baseline {}", first.path("out/audit.json").display());
    audit(&service(Lock::None, Lock::Redis), &flags).exits(0).says("lost, as before");
    let swapped = audit(&service(Lock::Redis, Lock::None), &flags).exits(1);
    assert!(swapped.file("out.xml").contains("New loss"));
    swapped.says("Mended: cold-start:report").says("New loss: cold-start:label");

    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/released/audit");
    let flags = format!("cold-start --slo 20s --baseline {released}");
    audit(&service(Lock::None, Lock::Redis), &flags).exits(1).says("New loss: cold-start on /");
    audit(&site(), "--baseline stderr").exits(2).says("give the audit.json of an earlier audit");
}

#[test]
fn a_branch_that_is_named_after_an_entry_leaves_its_id_alone_and_a_token_is_still_hidden() {
    let service = nest([entry("report:zqsecret", AGGREGATE, Lock::Redis)]);
    let environment = [("GITHUB_HEAD_REF", "report"), ("GITHUB_TOKEN", "zqsecret")];
    let ended = audit_in(&environment, &service, "--map --path / --start 'SERVICE'");
    assert_eq!(mapped(&ended, "report")["keys"], json!(["report:***"]));
}

#[test]
fn a_second_audit_is_kept_out_of_the_firsts_folder() {
    let folder = tempfile::tempdir().unwrap();
    let line = format!("audit --start 'sleep 600' --path / --out {}", folder.path().display());
    let first = spawn_with(&line, |_| {});
    wait_until("the first has begun", || first.file("stderr").contains("starting"));
    spawn_with(&line, |_| {}).end().exits(2).says("another stampede is writing to");
    first.signal(nix::sys::signal::Signal::SIGINT);
    first.end().exits(3);
}

#[test]
#[ignore = "it needs Docker, and runs with the other tests on containers"]
fn an_instance_in_a_container_is_really_killed_and_paused() {
    let docker = |line: &str| {
        let said = Command::new("docker").args(line.split(' ')).output().unwrap();
        assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
        String::from_utf8(said.stdout).unwrap()
    };
    let context = tempfile::tempdir().unwrap();
    let base = std::env::var("REDIS_IMAGE").unwrap_or("redis:7.4.5".into());
    let recipe =
        format!("FROM {base}\nCOPY . /\nENV NEST=/nest.json\nWORKDIR /tmp\nENTRYPOINT /service {SERVE}\n");
    let service = nest([entry("price", PRICE, Lock::Redis)]);
    fs::write(context.path().join("Dockerfile"), recipe).unwrap();
    fs::write(context.path().join("nest.json"), json!(service).to_string()).unwrap();
    fs::copy(std::env::current_exe().unwrap(), context.path().join("service")).unwrap();
    let image = format!("stampede-nest:{}", std::process::id());
    docker(&format!("build -q -t {image} {}", context.path().display()));

    let file = context.path().join("pause.toml");
    let pause = "name = 'pause'\nprime = 'cold'\nherd.users = 45\n[audit]\nfaults = [{ kind = 'freeze-holder', for = '1s' }]\nsurvive = ['requests.failed==0']";
    fs::write(&file, pause).unwrap();
    let ended = audit_with(
        &service,
        &format!("cold-start holder-dies {} --path / --slo 4s --image {image}", file.display()),
    );
    let left = docker(&format!("ps -aq --filter ancestor={image}"));
    docker(&format!("rmi -f {image}"));
    let expected = [
        ("cold-start", "survived", "1 query ran"),
        ("holder-dies", "lost", "the holder was killed"),
        ("pause", "survived", "the holder was frozen"),
    ];
    assert_results(&ended, &expected);
    assert_eq!(left, "");
    audit_with(&service, "--path / --image stampede-no-such-image:1")
        .exits(2)
        .says("cannot start a container of --image");
}
