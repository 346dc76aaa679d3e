//! Whole searches, on services whose limits are known.

use std::time::Duration;

use super::*;
use crate::model::limit::Collapse;
use crate::model::scenario::ScenarioFile;

/// The machine gives out above its last figure.
fn search(reach: Reach, [warm, recovery, heals, machine]: [u32; 4]) -> Found {
    let scenario = ScenarioFile::find("cache-loss").unwrap().parse().unwrap();
    let refill = Refill { keys: 2000, capacity: 100.0, fill_takes: Duration::ZERO, share_of_first: &|_| 1.0 };
    let plan = SearchPlan::new(scenario, Duration::from_secs(30), &refill).unwrap();
    let mut found = Found::default();
    while let Some(wanted) = advance(&plan, reach, &mut found) {
        let (rate, limit, steps) = match wanted {
            Wanted::Warm(rate) => (rate, warm, None),
            Wanted::Faulted(rate) => (rate, recovery, None),
            Wanted::Shedding { from, first_step } => {
                (from, recovery, plan.shedding(from, first_step).limit_trial)
            }
        };
        let faulted = !matches!(wanted, Wanted::Warm(_));
        found.trials.push(Trial {
            rate,
            faulted,
            held: rate <= limit.min(machine),
            void: (rate > machine).then(|| "the machine gave out".into()),
            collapse: (faulted && rate > limit && rate <= machine).then_some(Collapse::Stuck),
            sheds: steps.is_some(),
            healed_at: steps.and_then(|steps| steps.shedding.into_iter().find(|rate| *rate <= heals)),
            ..Trial::default()
        });
    }
    found
}

#[test]
fn the_three_limits_are_found_within_a_tenth_in_ten_trials_with_the_fault() {
    let found = search(Reach::OfTheMachine(4000), [3000, 300, 150, u32::MAX]);
    let limits = [found.warm_limit, found.recovery_limit, found.heals_below].map(Option::unwrap);
    for (limit, known) in limits.into_iter().zip([3000, 300, 150]) {
        assert!(limit <= known && limit * 11 >= known * 10, "{limit} for {known}");
    }
    assert_eq!(found.ratio, Some((1e4 * f64::from(limits[1]) / f64::from(limits[0])).round() / 1e4));
    assert!(found.trials.iter().filter(|trial| trial.faulted).count() <= 10);
}

#[test]
fn a_limit_beyond_the_machine_or_the_highest_rate_is_only_a_bound() {
    let bounded = search(Reach::UpTo(50_000), [9000, 9000, 0, 2000]);
    for Bracket { held, failed, bound } in [bounded.warm, bounded.recovery] {
        assert_eq!(
            (held, failed, bound.as_deref()),
            (Some(2000), None, Some("at 2,200/s the machine gave out"))
        );
    }
    assert_eq!(bounded.ratio, None);
    let capped = search(Reach::OfTheMachine(2000), [9000, 9000, 0, u32::MAX]);
    assert_eq!((capped.recovery_limit, capped.recovery.failed, capped.heals_below), (Some(2000), None, None));
    assert!(capped.recovery.bound.unwrap().contains("this machine"));
}

#[test]
fn a_service_that_never_recovers_has_a_limit_of_zero() {
    let found = search(Reach::UpTo(1000), [1000, 0, 0, u32::MAX]);
    assert_eq!((found.warm_limit, found.recovery_limit, found.heals_below), (Some(1000), Some(0), None));
}

#[test]
fn a_result_that_is_not_gone_on_from_is_kept() {
    let root = tempfile::tempdir().unwrap();
    let found =
        |recipe: &str| Found { recipe: recipe.into(), trials: vec![Trial::default()], ..Found::default() };
    let earlier = serde_json::json!({ "format": 1, "results": [found("old")] }).to_string();
    std::fs::write(root.path().join("limit.json"), &earlier).unwrap();
    let folder = Folder::open(Some(root.path())).unwrap();
    let kept = || std::fs::read_to_string(root.path().join("limit-1.json")).ok();
    folder.keep_other_results(&[found("old")]).unwrap();
    assert_eq!(kept(), None);
    folder.keep_other_results(&[found("new")]).unwrap();
    assert_eq!((kept(), read(root.path()).unwrap().results.len()), (Some(earlier), 0));
}

#[test]
fn one_rate_is_one_trial_unless_that_is_void() {
    let at = |rate| {
        let found = search(Reach::At(rate), [3000, 300, 150, 5000]);
        (found.trials.len(), found.warm_limit, found.recovery_limit, found.recovery.failed)
    };
    assert_eq!(
        [200, 400, 6000].map(at),
        [(1, None, Some(200), None), (1, None, None, Some(400)), (3, None, None, None)]
    );
}
