//! The pages in headless Chromium.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{report, save};

const HOSTILE: &str = "</script><img src=x onerror=injected=1><script>injected=1</script>";

/// What `probe.js` sees in a page.
fn open(page: &Path, width: u32, dark: bool) -> Value {
    let scratch = tempfile::tempdir().unwrap();
    let probe = format!("<head><script>{}</script>", include_str!("probe.js"));
    let probed = fs::read_to_string(page).unwrap().replacen("<head>", &probe, 1);
    let quoted = probed.replace('&', "&amp;").replace('"', "&quot;");
    let frame = scratch.path().join("frame.html");
    let framed = include_str!("frame.html").replace("WIDTH", &width.to_string()).replace("PAGE", &quoted);
    fs::write(&frame, framed).unwrap();
    let output = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()))
        // Chromium's sandbox refuses to start as root, as in CI. No name resolves: the page must work offline.
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .args(["--dump-dom", "--window-size=1300,900"])
        .arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)))
        .arg(format!("--user-data-dir={}", scratch.path().join("profile").display()))
        .arg(frame)
        .output()
        .expect("this test needs Chromium: install it, or name its program in CHROMIUM");
    let dom = String::from_utf8_lossy(&output.stdout);
    let seen = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    let (seen, _) =
        url::form_urlencoded::parse(seen.unwrap_or_default().0.as_bytes()).next().unwrap_or_default();
    serde_json::from_str(&seen)
        .unwrap_or_else(|_| panic!("the page said nothing: {}", String::from_utf8_lossy(&output.stderr)))
}

fn assert_sound(seen: &Value, plots: u32) {
    assert_eq!(
        (&seen["errors"], &seen["injected"], &seen["overflow"]),
        (&json!([]), &json!(false), &json!(0))
    );
    assert_eq!((&seen["plots"], &seen["blank"]), (&json!(plots), &json!([])));
    assert!(seen["text"].as_str().unwrap().contains(HOSTILE));
}

#[test]
fn a_report_draws_every_chart_and_answers_the_pointer_on_a_light_desktop_and_a_dark_phone() {
    let directory = tempfile::tempdir().unwrap();
    save(&directory.path().join("a"), HOSTILE, 20, 80);
    assert!(report(directory.path(), &["a"]).status.success());
    for (width, dark, background) in [(1200, false, "rgb(245, 246, 248)"), (360, true, "rgb(15, 18, 22)")] {
        let seen = open(&directory.path().join("a/report.html"), width, dark);
        assert_sound(&seen, 8);
        assert_eq!(seen["pool"], json!([["2 s", "in use: 20"]]));
        assert_eq!(
            seen["bars"],
            json!([["from 1 s", format!("1.9 s, the hot key, instance 0, failed: {HOSTILE}")]])
        );
        assert_eq!(seen["background"], background);
    }
}

#[test]
fn a_comparison_draws_each_run_with_its_own_values() {
    let directory = tempfile::tempdir().unwrap();
    save(&directory.path().join("a"), HOSTILE, 20, 80);
    save(&directory.path().join("b"), "calm", 1, 0);
    assert!(report(directory.path(), &["a", "b", "--out", "c"]).status.success());
    let seen = open(&directory.path().join("c/report.html"), 360, false);
    assert_sound(&seen, 10);
    assert_eq!(seen["pool"], json!([["2 s", "in use: 1"], ["2 s", "in use: 20"]]));
}

#[test]
fn a_search_draws_its_curve_and_each_trial() {
    let trial = |rate: u32, faulted: bool, good: u32| {
        let seconds = vec![json!({ "due": rate, "good": good }); 10];
        let share = f64::from(good) / f64::from(rate);
        json!({ "rate": rate, "faulted": faulted, "held": good == rate, "good_share": share, "seconds": seconds })
    };
    let trials = [trial(100, true, 100), trial(110, true, 5), trial(2000, false, 2000)];
    let bracket = |held: u32, failed: Option<u32>| json!({ "held": held, "failed": failed });
    let found = json!({ "subject": HOSTILE, "warm": bracket(2000, None), "recovery": bracket(100, Some(110)), "trials": trials });
    let directory = tempfile::tempdir().unwrap();
    let limits = json!({ "format": 1, "finished": true, "deadline_ms": 8000, "results": [found] });
    fs::write(directory.path().join("limit.json"), limits.to_string()).unwrap();
    assert!(report(directory.path(), &["."]).status.success());
    let seen = open(&directory.path().join("report.html"), 360, false);
    assert_sound(&seen, 4);
    assert!(
        seen["text"]
            .as_str()
            .unwrap()
            .contains("holds at least 2,000/s warm, and recovers from 100/s within 8 s.")
    );
}
