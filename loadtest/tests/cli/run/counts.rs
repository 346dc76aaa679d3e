use super::{run, run_beside_others};
use crate::program::Ended;

/// A herd that has all arrived long before its query ends.
const COLD: &str = "
prime = 'cold'
trigger_at = '0s'
recovery_wait = '3s'
origin.query_time = '500ms'
pool = { size = 4, acquire_timeout = '500ms' }
herd = { users = 60, window = '50ms' }
";

#[track_caller]
fn assert_outcome(ended: &Ended, outcome: &str, queries: u64) {
    let found = (ended.summary["outcome"].as_str(), ended.number("origin.queries"));
    assert_eq!(found, (Some(outcome), queries), "{}", ended.account());
    assert_eq!(ended.number("origin.at_least"), ended.number("origin.at_most"));
}

#[test]
fn naive_fills_the_pool_and_that_is_a_result_not_an_error() {
    let ended = run(COLD, "--strategy naive").exits(0);
    assert_outcome(&ended, "stampede", 4);
    let fields =
        ["herd.scheduled", "herd.ok", "herd.failures.pool_timeout", "pool.timeouts", "pool.peak_in_use"];
    assert_eq!(fields.map(|field| ended.number(field)), [60, 4, 56, 56, 4]);
    assert_eq!(ended.number("pool.peak_waiting"), 56);
    assert!(ended.file("run/report.html").contains("stampede run"));
    assert_eq!(ended.file("run/scenario.toml"), COLD);
}

#[test]
fn singleflight_makes_a_query_on_each_instance_and_fails_the_requirement() {
    let ended = run(COLD, "--strategy singleflight --instances 3 --require origin.queries<=1").exits(1);
    assert_outcome(&ended, "duplicated", 3);
}

#[test]
fn the_locking_strategies_make_one_query_on_three_instances() {
    for strategy in ["mutex", "redlock", "shield"] {
        let ended = run(COLD, &format!("--strategy {strategy} --instances 3 --require origin.queries<=1"));
        assert_outcome(&ended.exits(0), "protected", 1);
    }
}

#[test]
fn priming_is_not_counted_and_swr_answers_the_herd_from_the_expired_entry() {
    let ended = run(&COLD.replace("'cold'", "'expiring'"), "--strategy swr").exits(0);
    assert_outcome(&ended, "protected", 1);
    assert_eq!(ended.number("cache.stale_hits"), 60);
}

#[test]
fn queries_whose_callers_gave_up_still_count() {
    let ended = run(COLD, "--strategy naive --timeout 400ms").exits(0);
    assert_outcome(&ended, "stampede", 4);
    assert_eq!([ended.number("herd.ok"), ended.number("herd.failures.timeout")], [0, 60]);
    assert_eq!(ended.file("run/history.jsonl").matches("query_end").count(), 4);
}

#[test]
fn a_spike_shorter_than_a_sample_shows_its_true_total() {
    let ended = run(COLD, "--strategy none --query-time 1ms --window 0s --users 30 --acquire-timeout 30s");
    assert_eq!([ended.number("origin.queries"), ended.number("herd.ok")], [30, 30]);
    assert!(ended.number("pool.peak_in_use") >= ended.number("origin.peak_concurrent"));
}

#[test]
fn tiered_sends_redis_under_a_tenth_of_what_naive_does_on_steady_hits() {
    let hits = "prime = 'warm'\ntrigger_at = '0s'\norigin.query_time = '10ms'\nsteady.rate = 300";
    let [naive, tiered] = ["naive", "tiered"].map(|strategy| run(hits, &format!("--strategy {strategy}")));
    let (reads, commands) = (naive.number("steady.scheduled"), naive.number("redis.commands"));
    // Beside the reads there are about 3% more, whatever the length of the run.
    assert!((reads..reads + reads / 25).contains(&commands), "{commands} commands for {reads} reads");
    assert!(tiered.number("redis.commands") * 10 < commands, "{}", tiered.summary["redis"]);
}

#[test]
fn writes_that_were_queued_all_reach_postgres() {
    let writes = "
prime = 'warm'
trigger_at = '0s'
instances = 2
origin = { products = 20, product_time = '1ms' }
steady = { rate = 100, keys = 'uniform' }
write = { rate = 30, keys = 'uniform' }";
    let ended = run(writes, "--strategy write-behind").exits(0);
    assert!(ended.number("write.ok") >= 60);
    assert_eq!(["write.failed", "freshness.lost_writes"].map(|field| ended.number(field)), [0, 0]);
}

#[test]
fn each_server_can_be_broken_and_mended() {
    let faults = "
prime = 'warm'
trigger_at = '0s'
origin.query_time = '20ms'
steady.rate = 50
fault = [
  { kind = 'freeze-redis', at = '0s', for = '200ms' },
  { kind = 'kill-lock-node', at = '0s', for = '200ms' },
  { kind = 'stop-postgres', at = '0s', for = '200ms' },
  { kind = 'kill-redis', at = '3s', for = '200ms' },
]";
    let ended = run(faults, "--strategy redlock --acquire-timeout 30s").exits(0);
    assert_eq!(ended.file("run/history.jsonl").matches(r#""repair":true"#).count(), 4);
    assert!(ended.number("origin.queries") > 0, "the log was lost in the restart");
    assert_eq!(ended.number("origin.at_least"), ended.number("origin.at_most"));
}

#[test]
fn each_server_of_a_failover_can_reach_the_other() {
    let failover = "
prime = 'warm'
trigger_at = '0s'
origin.query_time = '1ms'
steady.rate = 20
fault = [{ kind = 'fail-over-redis', at = '0s' }]";
    let ended = run_beside_others(failover, "--strategy shield").exits(0);
    assert!(ended.file("run/history.jsonl").contains(r#""kind":"fail-over-redis""#));
}

#[test]
fn a_miss_that_one_reader_meets_alone_proves_nothing() {
    run(COLD, "--strategy naive --users 1 --query-time 20ms").exits(3).says("no second read arrived");
}

#[test]
fn a_fault_that_misses_makes_the_run_inconclusive() {
    let idle = "
prime = 'warm'
trigger_at = '0s'
instances = 2
origin.query_time = '10ms'
steady.rate = 20
fault = [{ kind = 'kill-holder', at = '0s' }]";
    let ended = run(idle, "--strategy mutex").exits(3).says("no instance was loading");
    assert_eq!(ended.summary["result"], "inconclusive");
}
