//! `--sql`, on a dump and on a Postgres that the test starts. These look at counts and doubts, and not at latency.

mod dumps;

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::program::{Ended, Running, spawn};
use crate::servers::{PASSWORD, Postgres, wait_until};

const SMALL: &str = "cold-start --users 100 --rate 0 --pool 4 --recovery-wait 3s --slo 60s --json --out out";
const RUNNING: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE '/* origin:%'";

/// A folder with `q.sql` in it.
struct Folder(TempDir);

impl Folder {
    fn with(query: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("q.sql", query);
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// `./` in `line` is this folder.
    fn spawn(&self, line: &str) -> Running {
        spawn(&format!("{line} --sql ./q.sql").replace(" ./", &format!(" {}/", self.0.path().display())))
    }

    fn run(&self, line: &str) -> Ended {
        let ended = self.spawn(line).end();
        assert_no_password(ended.folder.path());
        ended
    }

    #[track_caller]
    fn summary(&self, line: &str) -> Value {
        self.run(line).says("Report: ").summary
    }

    #[track_caller]
    fn refuses(&self, line: &str, words: &str) {
        self.run(line).exits(2).says(words);
    }
}

fn assert_no_password(path: &Path) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| assert_no_password(&entry.unwrap().path())),
        Err(_) => assert!(!fs::read_to_string(path).unwrap().contains(PASSWORD), "{path:?}"),
    }
}

fn as_windows_saves(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

fn on(postgres: &Postgres) -> String {
    format!("--database-url {} --yes", postgres.url)
}

#[test]
fn a_dump_and_a_query_with_parameters_work_as_windows_saves_them() {
    let folder = Folder::with(&as_windows_saves(include_str!("query.sql")));
    folder.write("dump.sql", &as_windows_saves(include_str!("dump.sql")));
    let parameters = r#"--param "it's; -- café" --param {large,small} --param 2030-02-01"#;
    let summary =
        folder.summary(&format!("run {SMALL} --strategy singleflight --schema ./dump.sql {parameters}"));

    assert_eq!((&summary["origin"]["queries"], &summary["origin"]["at_most"]), (&1.into(), &1.into()));
    assert_eq!(summary["herd"]["ok"], 100);
    assert!(summary["query_ms"].as_f64() >= Some(300.0));
}

#[test]
fn a_mistake_in_a_dump_shows_none_of_its_values() {
    let folder = Folder::with("SELECT 1");
    let mistakes = [
        (
            "INSERT INTO t VALUES ('hunter2', 'hunter3');",
            "integer: \"***\"\n  INSERT INTO t VALUES ('***', '***');",
        ),
        (
            "COPY t FROM stdin;\nhunter2\thunter3\n\\.\n",
            "integer: \"***\". COPY t, line 1, column n: \"***\"",
        ),
    ];
    for (sql, shown) in mistakes {
        folder.write("dump.sql", &format!("CREATE TABLE t (s text, n int);\n{sql}"));
        folder.refuses("run --schema ./dump.sql", shown);
    }
}

#[test]
fn a_mistake_in_a_dump_names_its_line() {
    let folder = Folder::with("SELECT 1");
    folder.write("dump.sql", "CREATE TABLE t (n int);\n\nCOPY t FROM stdin;\n1\nx\n\\.\n");
    folder
        .refuses("run --schema ./dump.sql", "dump.sql, line 3: invalid input syntax for type integer: \"x\"");
}

#[test]
fn on_their_database_the_count_is_a_floor_and_the_pool_is_capped() {
    let postgres = Postgres::start_with(&["shared_preload_libraries=pg_stat_statements"]);
    postgres.execute(&format!(
        "CREATE EXTENSION pg_stat_statements; CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 8"
    ));
    let url = postgres.url.replace("//postgres:", "//reader:");
    let flags = SMALL.replace("--pool 4", "--strategy naive");
    let summary =
        Folder::with("SELECT pg_sleep(0.5)").summary(&format!("run {flags} --database-url {url} --yes"));

    let origin = &summary["origin"];
    assert_eq!([&summary["pool"]["size"], &origin["peak_concurrent"]], [4, 4], "{summary}");
    assert_eq!([&origin["cpu_peak"], &origin["failed"]], [&Value::Null, &Value::Null]);
    let calls =
        postgres.number("SELECT sum(calls)::int8 FROM pg_stat_statements WHERE query LIKE '%pg_sleep%'");
    // At least two of those calls timed the query.
    assert!((4..=calls - 2).contains(&origin["queries"].as_i64().unwrap()), "{calls} calls, and {origin}");
}

#[test]
fn a_query_too_quick_to_test_anything_never_passes() {
    let postgres = Postgres::start();
    let flags = SMALL.replace("--users 100", "--users 10");
    // Under `naive`, two of the queries can overlap by chance, and that is a true loss.
    let line = format!("run {flags} --strategy singleflight --acquire-timeout 30s {}", on(&postgres));
    let summary = Folder::with("SELECT 1").summary(&line);
    assert_eq!(summary["result"], "inconclusive", "{summary}");
    assert!(summary["doubts"].to_string().contains("(20 are needed)"), "{summary}");
}

#[test]
fn queries_that_samples_miss_are_doubted() {
    let postgres = Postgres::start();
    // Slow when the harness times it, and over at once for the service.
    let query = "SELECT pg_sleep(0.3) WHERE current_setting('application_name') = 'harness'";
    let flags = SMALL.replace("--pool 4", "--strategy none --origin-budget 20 --acquire-timeout 30s");
    let summary = Folder::with(query).summary(&format!("run {flags} {}", on(&postgres)));
    assert!(summary["doubts"].to_string().contains("samples missed"), "{summary}");
}

#[test]
fn nothing_is_written_and_each_mistake_is_explained() {
    let postgres = Postgres::start();
    postgres.execute(
        "CREATE TABLE t AS SELECT 1 AS n; \
         CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING n'",
    );
    let mistakes = [
        ("SELECT wipe()", "", "cannot execute DELETE in a read-only transaction"),
        ("WITH gone AS (DELETE FROM t RETURNING n) TABLE gone", "", "a query that only reads"),
        ("DELETE FROM t", "", "a query that only reads"),
        (
            "-- é\nSELECT 'é',\n  n FROM t\n  WERE n = 1;",
            "",
            "line 4: syntax error at or near \"n\"\n  WERE n = 1;",
        ),
        ("SELECT n FROM t WHERE n = $1", "", "has 1 parameter, and --param gives 0"),
        (
            "SELECT n FROM t WHERE n = $1",
            "--param '1); DELETE FROM t; --'",
            "--param for $1: invalid input syntax",
        ),
        ("SELECT pg_sleep(60)", "--statement-timeout 2s", "raise --statement-timeout"),
        ("SELECT repeat('x', 5000000)", "", "returns 5.0 MB"),
        ("SELECT 1", "--pool 60 --max-connections 60", "at most half of the"),
    ];
    for (query, flags, words) in mistakes {
        Folder::with(query).refuses(&format!("run {flags} {}", on(&postgres)), words);
    }
    assert_eq!(postgres.number("SELECT count(*) FROM t"), 1);
}

#[test]
fn what_cannot_be_run_is_refused_before_any_connection() {
    let postgres = Postgres::start();
    let sessions = || postgres.number("SELECT sessions FROM pg_stat_database WHERE datname = 'template1'");
    let (before, url) =
        (sessions(), format!("--database-url {}/template1", postgres.url.trim_end_matches("/postgres")));
    let refusals = [
        ("SELECT 1", "", "Add --yes"),
        ("SELECT 1;\nSELECT 2", "--yes", "line 2: --sql takes one query"),
        ("-- nothing;", "--yes", "holds no query"),
        ("SELECT 1", "--yes --pool 21", "20 is the cap"),
        ("SELECT 1", "--yes --query-time 1s", "leave out --query-time"),
        ("SELECT 1", "--yes mass-expiry", "reads many keys"),
        ("SELECT 1", "--yes --write-rate 1", "would write"),
        ("SELECT 1", "--yes origin-down", "not ours to stop"),
    ];
    for (query, flags, words) in refusals {
        Folder::with(query).refuses(&format!("run {flags} {url}"), words);
    }
    assert_eq!(sessions(), before);
}

#[test]
fn an_interrupt_leaves_no_query_running_on_their_database() {
    let postgres = Postgres::start();
    let folder = Folder::with(
        "SELECT pg_sleep(CASE current_setting('application_name') WHEN 'harness' THEN 0.2 ELSE 900 END)",
    );
    let run = folder.spawn(&format!("run {SMALL} {} --statement-timeout 1h --timeout 5m", on(&postgres)));
    wait_until("the pool is full", || postgres.number(RUNNING) == 4);

    run.signal(Signal::SIGINT);
    run.end().exits(3);
    wait_until("its queries have ended", || postgres.number(RUNNING) == 0);
}

#[test]
fn a_sweep_scales_all_its_runs_alike_and_saves_no_password() {
    let postgres = Postgres::start();
    let folder = Folder::with("SELECT pg_sleep(0.2)");
    let flags =
        format!("--vary instances=1,2 --strategies singleflight --database-url={} --yes", postgres.url);
    let ended = folder.run(&format!("sweep {SMALL} {flags}"));

    let factors: Vec<_> =
        ended.stderr.lines().filter_map(|line| Some(line.split_once("multiplied by")?.1)).collect();
    assert!(matches!(factors[..], [first, second] if first == second), "{}", ended.stderr);
    assert!(ended.file("out/report.html").contains("--database-url"));
}
