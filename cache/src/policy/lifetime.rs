//! Decisions about time: how long a value lives, and when it is refreshed. Time and chance are passed in.

use std::time::Duration;

use super::strategy::{LONGEST, SHORTEST};
use crate::clock::{Micros, micros};
use crate::entry::Life;
use crate::{Early, Strategy};

/// The XFetch rule: whether a read refreshes a value that took `load_time` to load and has `left` to live.
/// `chance` is uniform in (0, 1].
///
/// ```
/// use std::time::Duration;
/// let (load_time, left) = (Duration::from_millis(200), Duration::from_millis(200));
/// assert!(stampede_cache::refreshes_early(load_time, 1.0, left, 0.36));
/// assert!(!stampede_cache::refreshes_early(load_time, 1.0, left, 0.37));
/// ```
pub fn refreshes_early(load_time: Duration, beta: f64, left: Duration, chance: f64) -> bool {
    -load_time.as_secs_f64() * beta * chance.ln() >= left.as_secs_f64()
}

/// No chance drawn from 53 bits reaches this many load times, so a young value needs no draw.
const BEYOND_CHANCE: f64 = 37.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fresh,
    /// Fresh, and due to be prolonged.
    Slide,
    /// Fresh, and picked for an early refresh.
    Early,
    Stale,
}

#[inline]
pub fn judge(strategy: &Strategy, life: &Life, now: Micros, chance: impl FnOnce() -> f64) -> Verdict {
    let left = life.fresh_until.saturating_sub(now);
    let picked = || {
        (left as f64) < BEYOND_CHANCE * strategy.beta * life.load_time as f64
            && refreshes_early(
                crate::clock::duration(life.load_time),
                strategy.beta,
                crate::clock::duration(left),
                chance(),
            )
    };
    if left <= 0 {
        Verdict::Stale
    } else if strategy.sliding && left < life.lifetime / 10 * 9 {
        Verdict::Slide
    } else if strategy.early != Early::Off && picked() {
        Verdict::Early
    } else {
        Verdict::Fresh
    }
}

/// Uniform in (0, 1].
pub fn chance() -> f64 {
    1.0 - rand::random::<f64>()
}

/// `own` is the lifetime that the application chose for this value, if it did.
pub fn lifetime(strategy: &Strategy, found: bool, own: Option<Duration>, chance: f64) -> Micros {
    let usual = if found { strategy.ttl } else { strategy.missing_ttl.min(strategy.ttl) };
    let ttl = micros(own.map_or(usual, |own| own.clamp(SHORTEST, LONGEST)));
    ttl + (ttl as f64 * strategy.jitter * (2.0 * chance - 1.0)) as Micros
}

/// The pause after so many failed refreshes in a row: from 100 ms, doubling up to 3.2 s, less up to half.
pub fn backoff(failures: u32, chance: f64) -> Duration {
    Duration::from_millis(50 << failures.clamp(1, 6)).mul_f64(0.5 + chance / 2.0)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_share_of_reads_that_refresh_falls_with_the_time_left() {
        let mut random = SmallRng::seed_from_u64(24);
        for (left, expected) in [(200_000, 0.368), (600_000, 0.050)] {
            let life = Life { fresh_until: left, load_time: 200_000, ..Life::default() };
            let verdicts =
                (0..100_000).map(|_| judge(&Strategy::xfetch(), &life, 0, || 1.0 - random.random::<f64>()));
            let share = verdicts.filter(|verdict| *verdict == Verdict::Early).count() as f64 / 100_000.0;
            assert!((share - expected).abs() < 0.004, "{share} with {left} left");
        }
    }

    #[test]
    fn jitter_keeps_to_its_share_and_none_is_exact() {
        for chance in [f64::MIN_POSITIVE, 0.3, 1.0] {
            assert_eq!(lifetime(&Strategy::naive(), true, None, chance), 60_000_000);
        }
        let spread =
            [f64::MIN_POSITIVE, 0.5, 1.0].map(|chance| lifetime(&Strategy::jitter(), true, None, chance));
        assert_eq!(spread, [48_000_000, 60_000_000, 72_000_000]);
        assert_eq!(lifetime(&Strategy::naive(), false, None, 1.0), 5_000_000);
    }

    /// Poisson reads of a key whose load takes a constant time. Returns loads and head start, in load times.
    fn one_expiry(beta: f64, reads_per_load: f64, random: &mut SmallRng) -> (f64, f64) {
        let strategy = Strategy { beta, ..Strategy::xfetch_inline() };
        let life = Life { fresh_until: 60_000_000, load_time: 800_000, ..Life::default() };
        let (mut now, mut loads, mut first) = (0, 0.0, None);
        loop {
            now += (-(1.0 - random.random::<f64>()).ln() * life.load_time as f64 / reads_per_load) as Micros;
            match first {
                Some(first) if now >= first + life.load_time => {
                    return (loads, (life.fresh_until - first) as f64 / life.load_time as f64);
                }
                _ if judge(&strategy, &life, now, || 1.0 - random.random::<f64>()) != Verdict::Fresh => {
                    loads += 1.0;
                    first.get_or_insert(now);
                }
                _ => {}
            }
        }
    }

    #[test]
    fn xfetch_agrees_with_theory_over_a_thousand_expiries() {
        let (mut random, reads_per_load) = (SmallRng::seed_from_u64(1), 160.0);
        for beta in [0.5, 1.0, 2.0] {
            let expiries: Vec<_> = (0..1000).map(|_| one_expiry(beta, reads_per_load, &mut random)).collect();
            let loads = expiries.iter().map(|expiry| expiry.0).sum::<f64>() / 1000.0;
            let head_start = expiries.iter().map(|expiry| expiry.1).sum::<f64>() / 1000.0;
            let expected = ((1.0 / beta).exp(), beta * ((reads_per_load * beta).ln() + 0.577));
            println!(
                "beta {beta}: {loads:.2} loads, {head_start:.2} load times early; theory {expected:.2?}"
            );
            assert!((loads / expected.0 - 1.0).abs() < 0.15 && (head_start / expected.1 - 1.0).abs() < 0.15);
        }
    }
}
