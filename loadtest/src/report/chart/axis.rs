//! Divides a run into a bounded number of buckets, each of which keeps the worst that happened in it.

use std::collections::HashMap;

use super::X;
pub use crate::model::history::seconds;
use crate::model::history::{Micros, Query, SECOND};

const MOST_BUCKETS: Micros = 600;
/// Rates are taken over slices this long however wide a bucket is, so a long run does not flatten a burst.
const SLICE: Micros = SECOND / 10;
/// A sample speaks for the time since the one before, but not for a longer silence than this.
const LONGEST_SAMPLE: Micros = SECOND;

pub type Values = Vec<Option<f64>>;

#[derive(Clone, Copy)]
pub struct Axis {
    width: Micros,
    buckets: usize,
}

impl Axis {
    pub fn until(end: Micros) -> Self {
        let end = end.max(SECOND);
        let width = (end / SLICE / MOST_BUCKETS + 1) * SLICE;
        Self { width, buckets: (end / width + 1) as usize }
    }

    pub fn x(self) -> X {
        let step = seconds(self.width);
        X::Time { step, buckets: self.buckets, end: step * self.buckets as f64 }
    }

    fn bucket(self, at: Micros) -> usize {
        ((at.max(0) / self.width) as usize).min(self.buckets - 1)
    }

    fn raise(self, values: &mut Values, from: Micros, to: Micros, value: f64) {
        for peak in values.get_mut(self.bucket(from)..=self.bucket(to)).unwrap_or_default() {
            *peak = Some(peak.map_or(value, |most| most.max(value)));
        }
    }

    pub fn peaks(self, points: impl Iterator<Item = (Micros, f64)>) -> Values {
        let mut values = vec![None; self.buckets];
        points.for_each(|(at, value)| self.raise(&mut values, at, at, value));
        values
    }

    pub fn medians(self, points: impl Iterator<Item = (Micros, f64)>) -> Values {
        let mut buckets = vec![Vec::new(); self.buckets];
        points.for_each(|(at, value)| buckets[self.bucket(at)].push(value));
        let median = |mut values: Vec<f64>| {
            let middle = values.len().checked_sub(1)? / 2;
            Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
        };
        buckets.into_iter().map(median).collect()
    }

    /// The highest of several sources' samples, each given as its source, time and value.
    pub fn levels(self, samples: impl Iterator<Item = (u16, Micros, f64)>) -> Values {
        let mut values = vec![None; self.buckets];
        let mut previous = HashMap::new();
        for (source, at, value) in samples {
            let since = previous.insert(source, at).unwrap_or(at);
            self.raise(&mut values, since.clamp(at.saturating_sub(LONGEST_SAMPLE), at), at, value);
        }
        values
    }

    /// Events a second, in each bucket's busiest slice.
    pub fn rates(self, events: impl Iterator<Item = Micros>) -> Values {
        let mut slices = HashMap::<Micros, u64>::new();
        events.for_each(|at| *slices.entry(at.max(0) / SLICE).or_default() += 1);
        let rates = slices.into_iter().map(|(slice, events)| (slice * SLICE, events as f64 / seconds(SLICE)));
        self.peaks(rates).into_iter().map(|rate| rate.map(f64::round).or(Some(0.0))).collect()
    }

    /// The most queries that ran at once in each bucket.
    pub fn running(self, queries: &[Query]) -> Values {
        let mut values = vec![Some(0.0); self.buckets];
        let steps = concurrency(queries);
        for (index, (from, running)) in steps.iter().enumerate() {
            let until =
                steps.get(index + 1).map_or(Micros::MAX, |(next, _)| next.saturating_sub(1).max(*from));
            self.raise(&mut values, *from, until, *running as f64);
        }
        values
    }
}

/// Each moment at which the number of running queries changed, and the number from then on.
pub fn concurrency(queries: &[Query]) -> Vec<(Micros, i64)> {
    let starts = queries.iter().map(|query| (query.start, 1));
    let ends = queries.iter().filter_map(|query| Some((query.end?.max(query.start.saturating_add(1)), -1)));
    let mut changes: Vec<(Micros, i64)> = starts.chain(ends).collect();
    changes.sort_unstable();
    let mut running = 0;
    let step = |together: &[(Micros, i64)]| {
        running += together.iter().map(|(_, change)| change).sum::<i64>();
        (together[0].0, running)
    };
    changes.chunk_by(|a, b| a.0 == b.0).map(step).collect()
}
