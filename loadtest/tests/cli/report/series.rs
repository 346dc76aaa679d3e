//! `compare`, `sweep` and `matrix`, on real servers.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{json_of, stampede};

const SMALL: &str = r#"
name = "=<script>"
prime = "cold"
trigger_at = "300ms"
recovery_wait = "3s"
origin = { query_time = "400ms" }
pool = { size = 3, acquire_timeout = "25s" }
herd = { users = 6, window = "20ms" }
judge = { survive = ["origin.queries==1"], slo = "25s" }
"#;

fn with_small_scenario() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("small.toml"), SMALL).unwrap();
    directory
}

fn run(here: &Path, line: &str) -> std::process::Output {
    stampede(here, &line.split(' ').collect::<Vec<_>>())
}

/// The value at `pointer` in each item of a list.
fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

#[test]
fn compare_repeats_each_strategy_on_the_same_arrivals_and_holds_each_to_the_requirements() {
    let directory = with_small_scenario();
    let here = directory.path();
    let line = "compare small.toml --strategies mutex,none --repeat 2 --require origin.queries==1";
    let output = run(here, &format!("{line} --out c --json --prometheus-url=http://a:hidden@127.0.0.1:0"));
    let comparison = json_of(&output);
    assert!(matches!(output.status.code(), Some(1 | 3)), "{output:?}");
    let of = |label: &str, pointer: &str| {
        let entries = comparison["entries"].as_array().unwrap();
        each(&entries.iter().find(|entry| entry["label"] == label).unwrap()["runs"], pointer)
    };
    assert_eq!(
        [of("mutex", "/folder"), of("none", "/folder")],
        [json!(["1-mutex", "3-mutex"]), json!(["2-none", "4-none"])]
    );
    assert_eq!(of("mutex", "/summary/origin/queries"), json!([1, 1]));
    assert_eq!(of("none", "/summary/origin/queries"), json!([6, 6]));
    assert_eq!(of("none", "/summary/terms/0/held"), json!([false, false]));

    let read = |name: &str| fs::read_to_string(here.join("c").join(name)).unwrap();
    let arrivals = |run: &str| {
        let history = read(&format!("{run}/history.jsonl"));
        let records = history.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut planned: Vec<i64> =
            records.filter_map(|record| record["request"]["planned"].as_i64()).collect();
        planned.sort_unstable();
        planned
    };
    assert_eq!((arrivals("1-mutex").len(), arrivals("1-mutex")), (6, arrivals("4-none")));
    assert!(read("comparison.md").starts_with(r"## Comparison on =\<script\>"));
    assert!(!read("report.html").contains("=<script>") && !read("comparison.json").contains("hidden"));
}

#[test]
fn a_sweep_gives_each_run_its_value() {
    let directory = with_small_scenario();
    let sweep = json_of(&run(directory.path(), "sweep small.toml --strategies none --vary users=4,2 --json"));
    assert_eq!((&sweep["varied"], each(&sweep["entries"], "/value")), (&json!("users"), json!(["4", "2"])));
    assert_eq!(each(&sweep["entries"], "/figures/origin_queries/median"), json!([4, 2]));
}

#[test]
fn a_matrix_runs_only_the_cells_that_have_no_verdict() {
    let directory = with_small_scenario();
    let here = directory.path();
    let settle = |strategies: &str| {
        let line = format!("matrix --scenarios small.toml --strategies {strategies} --json");
        json_of(&run(here, &line))
    };
    let first = settle("mutex");
    let both = settle("mutex,none");
    assert_eq!(each(&both["cells"], "/state"), json!(["lost", "survived"]));
    assert_eq!((&both["recommended"], &both["cells"][1]), (&json!("mutex"), &first["cells"][0]));
    let saved = here.join("runs/matrix");
    let history = saved.join(both["cells"][1]["folder"].as_str().unwrap()).join("history.jsonl");
    assert!(fs::read_to_string(history).unwrap().contains(r#""instances":3"#));
    assert!(fs::read_to_string(saved.join("matrix.csv")).unwrap().contains("\n'=<script>,none,lost,"));

    let judged =
        run(here, "matrix --scenarios small.toml --strategies none,mutex --require origin.queries<6 --json");
    assert_eq!(judged.status.code(), Some(1));
    assert_eq!(each(&json_of(&judged)["cells"], "/folder"), each(&both["cells"], "/folder"));
    for change in ["--again", "--users=5"] {
        let anew =
            json_of(&run(here, &format!("matrix --scenarios small.toml --strategies mutex --json {change}")));
        assert_ne!(anew["cells"][0]["folder"], first["cells"][0]["folder"], "{change}");
    }
}

#[test]
fn a_small_matrix_keeps_its_postgres_and_counts_each_run_apart() {
    let directory = tempfile::tempdir().unwrap();
    // Under `naive`, every reader must come before the first query ends.
    let smaller = "small = { herd.users = 5, origin.query_time = '1200ms' }";
    fs::write(directory.path().join("big.toml"), format!("{SMALL}{smaller}")).unwrap();
    let line = "matrix --small --scenarios big.toml,warmer-dies --strategies none,naive,mutex --json";
    let output = run(directory.path(), line);
    let cells = json_of(&output)["cells"].as_array().unwrap().clone();
    let (made, spared) = (Value::from(&cells[..3]), Value::from(&cells[3..]));
    assert_eq!(each(&made, "/summary/origin/queries"), json!([5, 5, 1]));
    assert_eq!(each(&spared, "/state"), Value::from(["not_applicable"; 3]));
    assert_eq!(each(&spared, "/folder"), json!([null, null, null]));
    let said = String::from_utf8_lossy(&output.stderr);
    let [started, kept] = ["starting Postgres", "keeping Postgres"].map(|step| said.matches(step).count());
    assert_eq!((output.status.code(), started, kept), (Some(0), 1, 2), "{said}");
}

#[test]
fn a_mistake_in_any_run_is_refused_before_the_first() {
    let directory = with_small_scenario();
    for (line, said) in [
        ("compare --strategies naive,sheild", "shield"),
        ("compare --strategies naive,NAIVE", "twice"),
        ("compare --repeat 17", "lower --repeat"),
        ("sweep --vary beta=1", "two or more values"),
        ("sweep --vary betta=1,2", "the nearest is `beta`"),
        ("sweep --vary beta=1,-2", "--vary beta=-2"),
        ("matrix --scenarios expiry,nowhere", "no scenario `nowhere`"),
        ("matrix --scenarios small.toml,./small.toml", "a `name` of its own"),
    ] {
        let output = run(directory.path(), line);
        assert_eq!(output.status.code(), Some(2), "{line}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(said), "{output:?}");
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}
