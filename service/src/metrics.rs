//! What the service says of itself. Every series exists from the start, and no key is ever a label.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
    Result, TextEncoder,
};
use stampede_cache::{Event, Source};

const LATENCY_BUCKETS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 30.0];

/// A level that remembers its peaks, so that a spike between two looks is not missed.
pub struct Level {
    level: AtomicI64,
    recent_peak: AtomicI64,
    peak: AtomicI64,
    gauges: [IntGauge; 2],
}

/// One unit of a level, until it is dropped.
pub struct Entered<'a>(&'a Level);

impl Level {
    fn register(registry: &Registry, name: &str, help: &str) -> Result<Self> {
        let peak = IntGauge::new(format!("{name}_peak"), format!("{help}, at its highest since the start"))?;
        let gauges = [add(registry, IntGauge::new(name, help)?)?, add(registry, peak)?];
        Ok(Self { level: 0.into(), recent_peak: 0.into(), peak: 0.into(), gauges })
    }

    pub fn enter(&self) -> Entered<'_> {
        self.reached(self.level.fetch_add(1, Relaxed) + 1);
        Entered(self)
    }

    pub fn set(&self, level: i64) {
        self.level.store(level.max(0), Relaxed);
        self.reached(level);
    }

    /// The peak since the last call.
    pub fn take_peak(&self) -> u32 {
        let level = self.level.load(Relaxed);
        self.recent_peak.swap(level, Relaxed).max(level) as u32
    }

    fn reached(&self, level: i64) {
        self.recent_peak.fetch_max(level, Relaxed);
        self.peak.fetch_max(level, Relaxed);
    }

    fn publish(&self) {
        self.gauges[0].set(self.level.load(Relaxed));
        self.gauges[1].set(self.peak.load(Relaxed));
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.level.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Copy)]
pub enum Route {
    Trending,
    Product,
    ProductWrite,
    Order,
}

pub struct Metrics {
    registry: Registry,
    reads: Vec<(Source, IntCounter)>,
    events: IntCounterVec,
    pub queries: IntCounter,
    running: Level,
    latency: [Histogram; 4],
    pub in_use: Level,
    pub waiting: Level,
    pub pool_timeouts: IntCounter,
    pub warmer_success: Gauge,
    pub warmer_interval: Gauge,
    pub queued_writes: IntGauge,
    pub write_lag: Gauge,
}

impl Metrics {
    pub fn new(pool_size: u32) -> Result<Self> {
        let registry = Registry::new_custom(Some("stampede".into()), None)?;
        let counter = |name, help| add(&registry, IntCounter::new(name, help)?);
        let counters =
            |name, help, label| add(&registry, IntCounterVec::new(Opts::new(name, help), &[label])?);
        let gauge = |name, help| add(&registry, Gauge::new(name, help)?);
        let level = |name, help| Level::register(&registry, name, help);

        gauge("pool_size", "The most connections that the pool opens")?.set(pool_size.into());
        let reads = counters("cache_reads_total", "Reads answered, by where the value came from", "source")?;
        let events = counters("cache_events_total", "What else happened in the cache", "event")?;
        Event::NAMES.iter().for_each(|name| drop(events.with_label_values(&[name])));
        let latency =
            HistogramOpts::new("request_duration_seconds", "Time to answer, or until the client left");
        let latency =
            add(&registry, HistogramVec::new(latency.buckets(LATENCY_BUCKETS.into()), &["route"])?)?;
        Ok(Self {
            reads: Source::ALL
                .iter()
                .map(|source| (*source, reads.with_label_values(&[source.name()])))
                .collect(),
            events,
            queries: counter("origin_queries_total", "Origin queries sent")?,
            running: level("origin_queries_running", "Origin queries that a caller is waiting for")?,
            latency: ["trending", "product", "product_write", "order"]
                .map(|route| latency.with_label_values(&[route])),
            in_use: level("pool_in_use", "Database connections in use")?,
            waiting: level("pool_waiting", "Requests waiting for a database connection")?,
            pool_timeouts: counter("pool_timeouts_total", "Waits for a database connection that timed out")?,
            warmer_success: gauge(
                "warmer_last_success_timestamp_seconds",
                "When any instance last warmed the hot key, or else when this one's warmer started",
            )?,
            warmer_interval: gauge(
                "warmer_interval_seconds",
                "How often the warmer should succeed; 0 without one",
            )?,
            queued_writes: add(
                &registry,
                IntGauge::new("write_behind_queued", "Keys waiting to be flushed")?,
            )?,
            write_lag: gauge("write_behind_lag_seconds", "How long the oldest queued write has waited")?,
            registry,
        })
    }

    pub fn count(&self, event: Event) {
        match event {
            Event::Served(source) => {
                self.reads.iter().filter(|(of, _)| *of == source).for_each(|(_, reads)| reads.inc());
            }
            _ => self.events.with_label_values(&[event.name()]).inc(),
        }
    }

    pub fn query_started(&self) -> Entered<'_> {
        self.queries.inc();
        self.running.enter()
    }

    pub fn latency(&self, route: Route) -> &Histogram {
        &self.latency[route as usize]
    }

    pub fn text(&self) -> Result<String> {
        [&self.running, &self.in_use, &self.waiting].into_iter().for_each(Level::publish);
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_between_two_looks_shows_its_total_and_peak() {
        let metrics = Metrics::new(20).unwrap();
        let spike: Vec<_> = (0..7).map(|_| (metrics.query_started(), metrics.waiting.enter())).collect();
        drop(spike);

        assert_eq!([metrics.waiting.take_peak(), metrics.waiting.take_peak()], [7, 0]);
        let text = metrics.text().unwrap();
        for line in ["origin_queries_total 7", "origin_queries_running 0", "origin_queries_running_peak 7"] {
            assert!(text.contains(&format!("\nstampede_{line}\n")), "{line} is not in {text}");
        }
    }
}
