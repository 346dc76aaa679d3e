use std::time::Duration;

use stampede_cache::Strategy;

use super::*;

fn parse(text: &str) -> anyhow::Result<Scenario> {
    ScenarioFile { label: "mine.toml".into(), text: text.into() }.parse()
}

#[test]
fn every_built_in_scenario_parses_and_bears_its_name() {
    let names: Vec<String> = built_in().into_iter().map(|scenario| scenario.name).collect();
    assert_eq!(names, built_in::names());
    assert_eq!(ScenarioFile::find("incident").unwrap().parse().unwrap().faults.len(), 1);
}

#[test]
fn every_built_in_scenario_suits_every_strategy() {
    for (scenario, preset) in
        built_in().iter().flat_map(|s| Strategy::presets().into_iter().map(move |p| (s, p)))
    {
        let valid = scenario.cache.apply(preset.strategy, scenario.pool.size).validate();
        assert!(valid.is_ok(), "{} under {}: {valid:?}", scenario.name, preset.name);
    }
}

#[test]
fn a_small_table_changes_only_what_it_names() {
    let small = |table: &str| {
        let text = format!("herd = {{ users = 900, window = '2s' }}\nsteady.rate = 7\n[small]\n{table}");
        ScenarioFile { label: "mine.toml".into(), text }.small().and_then(|file| file.parse())
    };
    let Scenario { herd, steady, .. } = small("herd.users = 9").unwrap();
    assert_eq!((herd.users, herd.window.as_secs(), steady.rate), (9, 2, 7.0));
    let mistake = format!("{:#}", small("herd.user = 9").unwrap_err());
    assert!(mistake.contains("[small]") && mistake.contains("did you mean `users`"), "{mistake}");
}

#[test]
fn a_small_built_in_scenario_keeps_its_premise_and_its_terms() {
    for name in built_in::names() {
        let file = ScenarioFile::find(name).unwrap();
        let full = file.parse().unwrap().judge;
        let small = file.small().unwrap().parse().unwrap().judge;
        assert_eq!(
            (full.premise, full.slo, full.origin_budget),
            (small.premise, small.slo, small.origin_budget)
        );
        // Its limit on recovery is the client's timeout, and shrinks with that.
        assert_eq!(full.survive == small.survive, name != "collapse", "{name}");
    }
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let clean = text_of("incident").unwrap();
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_eq!(format!("{:?}", parse(&saved).unwrap()), format!("{:?}", parse(clean).unwrap()));
}

#[test]
fn a_mistake_names_its_file_line_and_field() {
    let mistakes = [
        ("[herd]\nusres = 5", "line 2: `herd.usres`: there is no such field; did you mean `users`?"),
        ("[herd]\nusers = 5\nwindow = 500", "line 3: `herd.window`: write a number and its unit"),
        ("[herd]\nusers = 5\nwindow = \"500\"", "line 3: `herd.window`: write a number and its unit"),
        ("[herd]\nusers = -5", "line 2: `herd.users`: invalid value"),
        ("\n[herd]\nusers = 2_000_000", "line 3: `herd.users`: it must be from 0 to 1000000"),
        ("[steady]\nrate = nan", "line 2: `steady.rate`: it must be from"),
        ("[steady]\nrate = 1\n[cache]\nbeta = -1", "line 4: `cache.beta`: beta must be"),
        ("[steady]\nrate = 1\n[judge]\nsurvive = [\n'herd.faild==0']", "line 5: `judge.survive[0]`"),
        ("[[fault]]\nkind = 'kill-reddis'\nat = '1s'", "line 2: `fault[0].kind`: unknown variant"),
        ("[[fault]]\nkind = 'write'\nat = '1s'\nfor = '1s'", "line 4: `fault[0].for`: write is not repaired"),
        ("format = 2\nnovelty = 1", "line 1: `format`: this stampede reads format 1"),
        ("\nname = unquoted", "line 2: "),
    ];
    for (text, expected) in mistakes {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("mine.toml, {expected}")), "{text}\ngave: {error}");
    }
}

#[test]
fn settings_tune_only_the_parts_that_a_strategy_has() {
    let tuning = parse("steady.rate = 1\n[cache]\nstale_for = '5s'\njitter = 0.5\nttl = '7s'").unwrap().cache;
    let [naive, shield] = [Strategy::naive(), Strategy::shield()].map(|preset| tuning.apply(preset, 4));
    assert_eq!((naive.ttl.as_secs(), naive.stale_for, naive.jitter), (7, Duration::ZERO, 0.0));
    assert_eq!((shield.stale_for.as_secs(), shield.jitter, shield.max_loads), (5, 0.5, Some(3)));
}

#[test]
fn an_audit_strikes_only_with_the_faults_that_a_run_of_the_scenario_has() {
    for scenario in built_in() {
        let Some(audit) = &scenario.audit else { continue };
        let audited: Vec<_> = audit.faults.iter().map(|fault| fault.kind).collect();
        let run: Vec<_> = scenario.faults.iter().map(|fault| fault.kind).collect();
        assert!(audited.iter().all(|kind| run.contains(kind)), "{}", scenario.name);
        assert_eq!(audited.last(), run.last(), "{}", scenario.name);
    }
}

#[test]
fn a_file_with_terms_on_removed_fields_still_opens() {
    let text = "herd.users = 30\njudge.premise = ['origin.exact==true']\n\
                judge.survive = ['outcome!=inconclusive', 'herd.failed==0']";
    let judge = ScenarioFile { label: "old.toml".into(), text: text.into() }.parse().unwrap().judge;
    assert_eq!([judge.premise, judge.survive], [["origin.at_most>=0"], ["herd.failed==0"]]);
}
