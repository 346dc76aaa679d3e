//! When requests are planned, and for which keys: a pure function of the seed.
//!
//! Each request falls at a random point of its own slot, so a count is exact and nothing marches in step.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Zipf};
use serde::Deserialize;
use stampede_service::seed::SLOW_PRODUCTS_AFTER;

use super::history::Shard;
use crate::model::history::{Key, Micros, SECOND, Stream, micros};

/// Which keys a stream asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spread {
    /// The hot key alone.
    #[default]
    One,
    Uniform,
    /// Product n in proportion to 1/n.
    Zipf,
    /// Four requests in five go to a fifth of the products.
    #[serde(rename = "80/20")]
    EightyTwenty,
    /// Nine requests in ten go to a tenth of the products. Only those are primed, so the tenth request misses.
    #[serde(rename = "90/10")]
    NinetyTen,
    /// The slow products, which no other spread includes.
    Slow,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Keys {
    pub spread: Spread,
    pub products: u32,
}

impl Keys {
    /// How many products, from the first on, get most of the requests, and what share they get.
    pub fn popular(self) -> (u32, f64) {
        let products = self.products.max(1);
        match self.spread {
            Spread::EightyTwenty => (products.div_ceil(5), 0.8),
            Spread::NinetyTen => (products.div_ceil(10), 0.9),
            _ => (products, 1.0),
        }
    }

    /// The share of requests that go to so many of the most popular keys.
    pub fn share_of_first(self, keys: f64) -> f64 {
        let products = f64::from(self.products.max(1));
        let keys = keys.floor().min(products);
        let (popular, share) = self.popular();
        let popular = f64::from(popular);
        let harmonic = |last: f64| (1..=last as u32).map(|rank| 1.0 / f64::from(rank)).sum::<f64>();
        match self.spread {
            Spread::One => keys.min(1.0),
            _ if keys == products => 1.0,
            Spread::Zipf => harmonic(keys) / harmonic(products),
            _ if keys <= popular => share * keys / popular,
            _ => share + (1.0 - share) * (keys - popular) / (products - popular),
        }
    }

    fn pick(self, random: &mut Xoshiro256PlusPlus) -> Key {
        let products = self.products.max(1);
        let (popular, share) = self.popular();
        Key(match self.spread {
            Spread::One => 0,
            Spread::Uniform => random.random_range(1..=products),
            Spread::Slow => SLOW_PRODUCTS_AFTER + random.random_range(1..=products),
            Spread::Zipf => Zipf::new(f64::from(products), 1.0).map_or(1, |zipf| zipf.sample(random) as u32),
            _ if popular == products || random.random_bool(share) => random.random_range(1..=popular),
            Spread::EightyTwenty | Spread::NinetyTen => random.random_range(popular + 1..=products),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    /// Its place in the whole schedule, which also picks its instance.
    pub index: u64,
    /// Time after the stream's start.
    pub offset: Micros,
    pub key: Key,
}

/// `users` arrivals within `window`.
pub fn herd(
    users: u32,
    window: Duration,
    keys: Keys,
    seed: u64,
) -> impl Iterator<Item = Arrival> + Clone + use<> {
    let slot = micros(window) as f64 / f64::from(users.max(1));
    slots(Stream::Herd, slot, keys, seed).take(users as usize)
}

/// `rate` arrivals a second, without end. The rate must be above zero.
pub fn stream(
    stream: Stream,
    rate: f64,
    keys: Keys,
    seed: u64,
) -> impl Iterator<Item = Arrival> + Clone + use<> {
    slots(stream, SECOND as f64 / rate, keys, seed)
}

fn slots(stream: Stream, slot: f64, keys: Keys, seed: u64) -> impl Iterator<Item = Arrival> + Clone + use<> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed ^ ((stream as u64) << 56));
    (0..).map(move |index| Arrival {
        index,
        offset: ((index as f64 + random.random::<f64>()) * slot) as Micros,
        key: keys.pick(&mut random),
    })
}

/// Every `count`th arrival, so that each shard's share covers the whole window.
pub fn share(
    shard: Option<Shard>,
    arrivals: impl Iterator<Item = Arrival> + Clone,
) -> impl Iterator<Item = Arrival> + Clone {
    let Shard { index, count } = shard.unwrap_or(Shard { index: 0, count: 1 });
    arrivals.skip(index.into()).step_by(count.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(spread: Spread) -> Vec<u32> {
        stream(Stream::Steady, 1.0, Keys { spread, products: 1000 }, 1)
            .take(50_000)
            .map(|a| a.key.0)
            .collect()
    }

    fn share(keys: &[u32], wanted: impl Fn(u32) -> bool) -> f64 {
        keys.iter().filter(|key| wanted(**key)).count() as f64 / keys.len() as f64
    }

    #[test]
    fn a_herd_fills_its_window_in_order_and_repeats_with_its_seed() {
        let plan = |seed| herd(3000, Duration::from_millis(500), Keys::default(), seed).collect::<Vec<_>>();
        let arrivals = plan(1);
        assert_eq!(arrivals.len(), 3000);
        assert!(arrivals.is_sorted_by_key(|arrival| arrival.offset));
        assert!((499_800..500_000).contains(&arrivals[2999].offset));
        assert_eq!(arrivals, plan(1));
        assert_ne!(arrivals, plan(2));
    }

    #[test]
    fn a_rate_gives_its_exact_count() {
        let arrivals = stream(Stream::Steady, 100.0, Keys::default(), 7);
        assert_eq!(arrivals.take_while(|arrival| arrival.offset < 10 * SECOND).count(), 1000);
    }

    #[test]
    fn keys_follow_their_spread() {
        assert_eq!(share(&keys(Spread::One), |key| key == 0), 1.0);
        assert!((share(&keys(Spread::Uniform), |key| key <= 200) - 0.2).abs() < 0.01);
        assert!((share(&keys(Spread::EightyTwenty), |key| key <= 200) - 0.8).abs() < 0.01);
        assert!((share(&keys(Spread::NinetyTen), |key| key <= 100) - 0.9).abs() < 0.01);
        for spread in [Spread::Uniform, Spread::Zipf, Spread::EightyTwenty, Spread::NinetyTen] {
            let foretold = Keys { spread, products: 1000 }.share_of_first(150.0);
            assert!((share(&keys(spread), |key| key <= 150) - foretold).abs() < 0.01, "{spread:?}");
        }
        // The thousandth harmonic number is 7.485.
        assert!((share(&keys(Spread::Zipf), |key| key == 1) - 1.0 / 7.485).abs() < 0.01);
        assert_eq!(share(&keys(Spread::Zipf), |key| (1..=1000).contains(&key)), 1.0);
    }
}
