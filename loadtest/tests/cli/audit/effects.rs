//! A fault counts only if it had its effect.

use super::{assert_results, audit};

#[cfg(target_os = "linux")]
#[test]
fn a_service_that_the_signals_do_not_reach_passes_no_fault_of_its_holder() {
    use super::{WRITE, begin, shop};

    // As with `docker run`, the command is only the service's client. The service ends with the test's folder.
    let away = format!("{} & while [ -e stderr ]; do sleep 1; done; kill $!", shop::command("shield"));
    let clean = "env -i PATH=\"$PATH\" PORT=$PORT DATABASE_URL=$DATABASE_URL REDIS_URL=$REDIS_URL";
    let start = format!("({clean} setsid sh -c {} &); sleep 600", shlex::try_quote(&away).unwrap());
    let ended = begin(&start, &format!("holder-dies holder-pauses {WRITE}")).end();
    let expected = [
        ("holder-dies", "inconclusive", "was not really killed"),
        ("holder-pauses", "inconclusive", "was not really frozen"),
    ];
    assert_results(&ended, &expected);
}

#[test]
fn a_service_that_waits_for_redis_to_return_loses_at_any_slo() {
    let ended = audit("mutex waits", "redis-hang --slo 9s");
    assert_results(&ended, &[("redis-hang", "lost", "users waited up to")]);
}

#[test]
fn an_outage_that_users_may_wait_out_proves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("blip.toml");
    let text = r#"prime = "warm"
trigger_at = "500ms"
duration = "2s"
herd = { users = 40, window = "100ms" }
fault = [{ kind = "freeze-redis", at = "400ms", for = "1s" }]
judge.survive = ["requests.failed==0", "requests.max_ms<=20000"]"#;
    std::fs::write(&path, text).unwrap();
    let ended = audit("mutex waits", &format!("'{}'", path.display()));
    assert_results(&ended, &[("blip", "inconclusive", "could have waited out the outage")]);
}
