//! Each scenario breaks one strategy and spares another, as the `[[self_test]]` tables in its file say.
//! `make scenarios` runs this, since it takes ten minutes.
//!
//! `ONLY` names some scenarios. With `FULL` set, each runs at its full size.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde::Deserialize;

/// Long enough for a run to start its servers and time its query.
const HEAD_START: Duration = Duration::from_secs(3);
const MOST_ATTEMPTS: usize = 3;

#[derive(Deserialize)]
struct ScenarioFile {
    name: String,
    #[serde(default)]
    self_test: Vec<SelfTest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SelfTest {
    strategy: String,
    /// Flags that make its herd small, and end it early if it does not recover.
    #[serde(default)]
    quicker: String,
    #[serde(default)]
    machine: Machine,
    require: Vec<String>,
}

/// What a run needs of this machine.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Machine {
    /// It makes a query or two and otherwise waits, and its result holds if a query takes twice or half its time.
    Shared,
    /// No other run.
    #[default]
    Alone,
    /// No other work at all.
    AtRest,
}

#[test]
fn herds() {
    check(&[Machine::Alone, Machine::Shared]);
}

#[test]
fn traffic() {
    check(&[Machine::AtRest]);
}

fn chosen_scenarios() -> BTreeMap<String, Vec<SelfTest>> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios")).unwrap();
    let read = |path| toml::from_str::<ScenarioFile>(&fs::read_to_string(path).unwrap()).unwrap();
    let files = files.map(|file| read(file.unwrap().path()));
    let mut all: BTreeMap<_, _> = files.map(|file| (file.name, file.self_test)).collect();
    all.retain(|_, tests| !tests.is_empty());
    assert!(all.len() > 25, "only {} scenarios have a self-test", all.len());
    let only = env::var("ONLY").unwrap_or_default();
    let take =
        |name| all.remove_entry(name).unwrap_or_else(|| panic!("no scenario `{name}` has a self-test"));
    if only.is_empty() { all } else { only.split_whitespace().map(take).collect() }
}

fn is_full() -> bool {
    env::var_os("FULL").is_some_and(|set| !set.is_empty())
}

fn check(machines: &[Machine]) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let scenarios = chosen_scenarios();
    let all = scenarios.iter().flat_map(|(name, tests)| tests.iter().map(move |test| (name, test)));
    let (together, alone): (Vec<_>, Vec<_>) = all
        .filter(|(_, test)| machines.contains(&test.machine))
        .partition(|(_, test)| test.machine == Machine::Shared && !is_full());

    let mut failures: Vec<String> = alone.iter().filter_map(|(name, test)| run(name, test).err()).collect();
    thread::scope(|scope| {
        let mut runs = Vec::new();
        for (name, test) in &together {
            runs.push(scope.spawn(|| run(name, test)));
            thread::sleep(HEAD_START);
        }
        failures.extend(runs.into_iter().filter_map(|run| run.join().unwrap().err()));
    });
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// A run that fails leaves its folder behind.
fn run(scenario: &str, test: &SelfTest) -> Result<(), String> {
    let SelfTest { strategy, quicker, require, .. } = test;
    let mut attempts = 0;
    loop {
        attempts += 1;
        let folder = tempfile::tempdir().unwrap();
        let began = Instant::now();
        let ended = Command::new(env!("CARGO_BIN_EXE_stampede"))
            .args(["run", scenario, "--strategy", strategy, "--out"])
            .arg(folder.path())
            .args(quicker.split_whitespace().filter(|_| !is_full()))
            .args(require.iter().flat_map(|condition| ["--require", condition]))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[ended.stderr, ended.stdout].concat()).into_owned();
        let show = |state, detail: &str| {
            println!("{state:7} {scenario:18} {strategy:13} {:3} s  {detail}", began.elapsed().as_secs());
        };
        if ended.status.success() {
            show("ok", &require.join(" "));
            return Ok(());
        }
        // A run whose load was late says nothing of the strategy, so it is made again, as in an audit.
        match said.lines().find(|line| line.starts_with("Doubt: the generator fell behind")) {
            Some(late) if attempts < MOST_ATTEMPTS => show("void", late),
            _ => {
                show("FAILED", &require.join(" "));
                return Err(format!("{scenario} under {strategy}, in {}:\n{said}", folder.keep().display()));
            }
        }
    }
}
