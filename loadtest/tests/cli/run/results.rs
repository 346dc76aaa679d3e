//! What a run's result rests on, and how it is told.

use serde_json::{Value, json};

use super::{run, run_beside_others};
use crate::program::Ended;

const SMALL: &str = "--users 40 --rate 50 --recovery-wait 3s";

fn built_in(name: &str, flags: &str) -> Ended {
    run(&crate::program::stampede(&format!("list {name}")).stdout, &format!("{SMALL} {flags}"))
}

#[test]
fn a_fault_that_touches_nothing_is_never_survived() {
    for (fault, strategy) in [
        ("stop-warmer", "naive"),
        ("stop-warmer", "shield"),
        ("kill-lock-node", "shield"),
        ("kill-redis", "none"),
    ] {
        let scenario = format!(
            "prime = 'warm'\ntrigger_at = '0s'\norigin.query_time = '1ms'\nsteady.rate = 20\nfault = [{{ kind = '{fault}', at = '0s' }}]"
        );
        let requirement = if strategy == "naive" { "--require freshness.stale_reads==0" } else { "" };
        let ended = run_beside_others(&scenario, &format!("--strategy {strategy} {requirement}"))
            .exits((strategy == "naive").into());
        let fields = ["result", "outcome"].map(|field| ended.summary[field].clone());
        assert_eq!(fields, [json!("not_applicable"), Value::Null], "{fault} under {strategy}");
        assert!(ended.summary["freshness"]["stale_reads"].is_null());
        ended.says("NOT APPLICABLE, because the service uses no");
    }
}

#[test]
fn a_lease_that_the_query_did_not_outlast_was_not_tested() {
    let ended = built_in("short-lease", "--strategy mutex --query-time 150ms --lease 20s --window 50ms");
    assert_eq!(ended.exits(3).says("did not clearly outlast the lease").number("origin.queries"), 1);
}

#[test]
fn a_run_that_served_replaced_data_opens_with_its_loss_everywhere() {
    let ended =
        built_in("holder-pauses", "--strategy mutex --duration 10s --junit j.xml --markdown m.md").exits(0);
    assert_eq!(ended.summary["result"], "lost");
    assert_ne!(ended.summary["recovery_ms"], 0.0);
    let heading = format!("LOST, because {}", ended.summary["reason"].as_str().unwrap());
    assert!(heading.contains("returned a replaced value"), "{heading}");
    assert!(ended.stderr.contains(&format!("\nholder-pauses, mutex: {heading}\n")), "{}", ended.stderr);
    assert!(
        ended.file("m.md").lines().next().unwrap().ends_with(&heading)
            && ended.file("j.xml").contains(&heading)
    );
    assert!(ended.file("run/report.html").contains("<h1>Lost, because"));
}

#[test]
fn a_premise_of_the_users_own_is_held_to() {
    let scenario = |premise| {
        format!(
            "prime = 'warm'\ntrigger_at = '0s'\norigin.query_time = '1ms'\nsteady.rate = 20\njudge.premise = ['{premise}']"
        )
    };
    run_beside_others(&scenario("miss"), "").exits(3).says("the entry never had to be loaded");
    run_beside_others(&scenario("steady.scheduled>10"), "").exits(0).says("SURVIVED");
    run_beside_others(&scenario("crowds"), "").exits(2).says("line 5").says("one of miss, crowd");
}
