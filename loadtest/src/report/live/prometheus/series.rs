//! Series, their present values, and the samples of them that wait to be sent.

use std::collections::BTreeMap;

use super::wire::{Label, STALE, Sample, TimeSeries, WriteRequest};

/// A level that goes unreported for this long, like the pool of a killed instance, is no longer known.
const FORGET_MS: i64 = 2000;

type Labels<'a> = &'a [(&'static str, &'a str)];

#[derive(Default)]
struct Series {
    value: Option<f64>,
    /// Whether `value` is a level that was reported since the last sample.
    reported: bool,
    reported_ms: Option<i64>,
    /// Whether the last sample had a value.
    live: bool,
    samples: Vec<Sample>,
}

impl Series {
    fn sample(&mut self, timestamp: i64) {
        if std::mem::take(&mut self.reported) {
            self.reported_ms = Some(timestamp);
        } else if self.reported_ms.is_some_and(|reported| timestamp - reported > FORGET_MS) {
            self.value = None;
        }
        if self.value.is_some() || self.live {
            self.samples.push(Sample { value: self.value.unwrap_or(STALE), timestamp });
        }
        self.live = self.value.is_some();
    }
}

pub struct Registry {
    common: Vec<(&'static str, String)>,
    series: BTreeMap<Vec<(&'static str, String)>, Series>,
    sampled_ms: Option<i64>,
}

impl Registry {
    /// Every series gets the `common` labels.
    pub fn new(common: Labels) -> Self {
        let common = common.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        Self { common, series: BTreeMap::new(), sampled_ms: None }
    }

    fn series(&mut self, name: &str, labels: Labels) -> &mut Series {
        let labels = [("__name__", name)].into_iter().chain(labels.iter().copied());
        let key = labels.filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, value.to_owned()));
        self.series.entry(key.collect()).or_default()
    }

    /// A counter's value. One that is new starts with a zero, or `rate` would miss its first rise.
    pub fn counter(&mut self, name: &str, labels: Labels) -> &mut f64 {
        let sampled_ms = self.sampled_ms;
        let series = self.series(name, labels);
        if series.value.is_none() {
            series.samples.extend(sampled_ms.map(|timestamp| Sample { value: 0.0, timestamp }));
        }
        series.value.get_or_insert(0.0)
    }

    /// Brings a counter up to a total that was counted elsewhere.
    pub fn total(&mut self, name: &str, labels: Labels, total: u64) {
        let counter = self.counter(name, labels);
        *counter = counter.max(total as f64);
    }

    /// Sets a gauge that holds until it is set again.
    pub fn set(&mut self, name: &str, labels: Labels, value: f64) {
        self.series(name, labels).value = Some(value);
    }

    /// Reports a level. The next sample is the highest reported since the last, so no spike is lost.
    pub fn level(&mut self, name: &str, labels: Labels, value: impl Into<f64>) {
        let series = self.series(name, labels);
        let value = value.into();
        let earlier = series.value.filter(|_| series.reported);
        series.value = Some(earlier.map_or(value, |earlier| earlier.max(value)));
        series.reported = true;
    }

    pub fn sample(&mut self, unix_ms: i64) {
        self.sampled_ms = Some(unix_ms);
        self.series.values_mut().for_each(|series| series.sample(unix_ms));
    }

    pub fn end(&mut self, unix_ms: i64) {
        self.series.values_mut().for_each(|series| series.value = None);
        self.sample(unix_ms);
    }

    /// The samples since the last call.
    pub fn take(&mut self) -> WriteRequest {
        let waiting = self.series.iter_mut().filter(|(_, series)| !series.samples.is_empty());
        let timeseries = waiting.map(|(own, series)| {
            let label = |(name, value): &(&str, String)| Label { name: (*name).into(), value: value.clone() };
            let mut labels: Vec<Label> = own.iter().chain(&self.common).map(label).collect();
            labels.sort_by(|a, b| a.name.cmp(&b.name));
            TimeSeries { labels, samples: std::mem::take(&mut series.samples) }
        });
        WriteRequest { timeseries: timeseries.collect() }
    }
}
