//! The search for one limit, as a pure function of the trials so far: double, halve the bracket, confirm both edges.
//!
//! A rate counts as most of its trials went. So an edge that its second trial contradicts gets a third, and the
//! search goes on from whichever side that takes.

use std::collections::BTreeMap;

use crate::model::limit::LOWEST_RATE;

/// The upper edge is at most this much of the lower.
const PRECISION: f64 = 1.1;
const CONFIRMED_BY: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Held,
    Failed,
    /// The rate could not be tried. The search goes no higher, but the service has not failed.
    Void,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Try(u32),
    /// The highest rate that held, and the lowest that did not, with how.
    Done(Option<u32>, Option<(u32, Outcome)>),
}

#[derive(Clone, Copy, Default)]
struct Votes {
    held: u32,
    failed: u32,
    void: u32,
}

impl Votes {
    fn against(self) -> u32 {
        self.failed + self.void
    }
}

/// To two digits, which are all that a limit has.
pub fn rounded(rate: f64) -> u32 {
    let unit = 10_f64.powf(rate.log10().floor() - 1.0).max(1.0);
    (((rate / unit).round() * unit) as u32).max(LOWEST_RATE)
}

/// Trials above `highest` are left out.
pub fn step(first: u32, highest: u32, trials: impl IntoIterator<Item = (u32, Outcome)>) -> Step {
    let mut rates = BTreeMap::<u32, Votes>::new();
    for (rate, outcome) in trials.into_iter().filter(|(rate, _)| *rate <= highest) {
        let votes = rates.entry(rate).or_default();
        match outcome {
            Outcome::Held => votes.held += 1,
            Outcome::Failed => votes.failed += 1,
            Outcome::Void => votes.void += 1,
        }
    }
    if let Some((rate, _)) = rates.iter().find(|(_, votes)| votes.held == votes.against()) {
        return Step::Try(*rate);
    }
    let upper = rates.iter().find(|(_, votes)| votes.against() > votes.held).map(|(rate, _)| *rate);
    let lower = rates.range(..upper.unwrap_or(u32::MAX)).next_back().map(|(rate, _)| *rate);
    let narrower = match (lower, upper) {
        (None, None) => Some(first.min(highest)),
        (Some(lower), None) => (lower < highest).then(|| (2 * lower).min(highest)),
        (None, Some(upper)) => (upper > LOWEST_RATE).then(|| rounded(f64::from(upper) / 2.0).min(upper - 1)),
        (Some(lower), Some(upper)) => between(lower, upper),
    };
    let unconfirmed_lower = lower.filter(|rate| rates[rate].held < CONFIRMED_BY);
    let unconfirmed_upper = upper.filter(|rate| rates[rate].failed.max(rates[rate].void) < CONFIRMED_BY);
    let unconfirmed_upper = unconfirmed_upper.filter(|rate| rates[rate].against() <= CONFIRMED_BY);
    let how = |rate: u32| if rates[&rate].failed >= CONFIRMED_BY { Outcome::Failed } else { Outcome::Void };
    match narrower.or(unconfirmed_lower).or(unconfirmed_upper) {
        Some(rate) => Step::Try(rate),
        None => Step::Done(lower, upper.map(|rate| (rate, how(rate)))),
    }
}

fn between(lower: u32, upper: u32) -> Option<u32> {
    let middle = (f64::from(lower) * f64::from(upper)).sqrt();
    let is_wide = f64::from(upper) > PRECISION * f64::from(lower) + 1e-9;
    [rounded(middle), middle.round() as u32]
        .into_iter()
        .find(|rate| is_wide && lower < *rate && *rate < upper)
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const HIGHEST: u32 = 100_000;

    /// Where it ends, and after how many trials.
    fn search(
        first: u32,
        mut system: impl FnMut(u32) -> Outcome,
    ) -> (Option<u32>, Option<(u32, Outcome)>, usize) {
        let mut trials = Vec::new();
        loop {
            match step(first, HIGHEST, trials.clone()) {
                Step::Try(rate) => trials.push((rate, system(rate))),
                Step::Done(lower, upper) => return (lower, upper, trials.len()),
            }
            assert!(trials.len() < 200, "{trials:?}");
        }
    }

    fn up_to(limit: f64, rate: u32) -> Outcome {
        if f64::from(rate) <= limit { Outcome::Held } else { Outcome::Failed }
    }

    fn cases() -> impl Iterator<Item = (u32, f64, Xoshiro256PlusPlus)> {
        (0..2000).map(|seed| {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
            let first = rounded(10_f64.powf(random.random_range(0.0..4.0)));
            (first, 10_f64.powf(random.random_range(1.0..4.8)), random)
        })
    }

    #[test]
    fn a_known_limit_is_bracketed_within_a_tenth() {
        for (first, limit, _) in cases() {
            let (lower, upper, trials) = search(first, |rate| up_to(limit, rate));
            let (lower, (upper, how)) = lower.zip(upper).unwrap();
            assert!(f64::from(lower) <= limit && limit < f64::from(upper), "{limit}: {lower}, {upper}");
            assert!(upper * 10 <= lower * 11 && how == Outcome::Failed, "{limit}: {lower}, {upper}");
            let doublings = (limit / f64::from(first)).log2().abs().ceil() as usize;
            assert!(trials <= doublings + 8, "{trials} trials from {first} to {limit}");
        }
    }

    #[test]
    fn a_limit_that_wanders_is_found_within_its_range() {
        for (first, limit, mut random) in cases() {
            let (lower, ..) = search(first, |rate| up_to(limit * random.random_range(0.95..1.05), rate));
            let found = f64::from(lower.unwrap()) / limit;
            assert!((0.95 / PRECISION..1.05).contains(&found), "{found} of {limit}");
        }
    }

    #[test]
    fn one_wrong_trial_anywhere_does_not_move_the_limit() {
        for (first, limit, mut random) in cases() {
            let wrong = random.random_range(0..12);
            let mut numbers = 0..;
            let (lower, upper, _) =
                search(first, |rate| match (numbers.next() == Some(wrong), up_to(limit, rate)) {
                    (true, Outcome::Held) => [Outcome::Failed, Outcome::Void][wrong % 2],
                    (true, _) => Outcome::Held,
                    (false, right) => right,
                });
            let (lower, (upper, how)) = lower.zip(upper).unwrap();
            assert!(f64::from(lower) <= limit && limit < f64::from(upper), "{limit}: {lower}, {upper}");
            assert!(upper * 10 <= lower * 11 && how == Outcome::Failed);
        }
    }

    #[test]
    fn with_one_trial_in_twenty_wrong_nearly_every_search_is_right() {
        let is_right = |(first, limit, mut random): (u32, f64, Xoshiro256PlusPlus)| {
            let system = |rate| match random.random_bool(0.05) {
                true if f64::from(rate) <= limit => Outcome::Failed,
                true => Outcome::Held,
                false => up_to(limit, rate),
            };
            let (lower, ..) = search(first, system);
            lower.is_some_and(|lower| (1.0 / PRECISION..=1.0).contains(&(f64::from(lower) / limit)))
        };
        let right = cases().map(is_right).filter(|is_right| *is_right).count();
        assert!(right >= 1900, "{right} of 2,000");
    }

    #[test]
    fn the_ends_and_a_machine_that_gives_out_are_told_from_a_failure() {
        assert_eq!(search(500, |_| Outcome::Held), (Some(HIGHEST), None, 10));
        assert!(matches!(search(500, |_| Outcome::Failed), (None, Some((1, Outcome::Failed)), _)));
        let bounded = search(500, |rate| if rate <= 1000 { Outcome::Held } else { Outcome::Void });
        assert!(matches!(bounded, (Some(1000), Some((1100, Outcome::Void)), _)));
    }
}
