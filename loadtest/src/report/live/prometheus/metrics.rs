//! Which series a run has, and how its records move them. The names are a contract: add, but never rename.
//!
//! Where the service's `/metrics` has the same thing, it has the same name, so one alert serves both.
//! What a run does not measure has no series.

use std::collections::HashMap;

use super::series::Registry;
use crate::model::history::{
    Failure, Header, InstanceSample, MarkKind, Record, Request, Source, Stream, seconds,
};
use crate::report::live::ticks::Tick;

const BUCKETS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, f64::INFINITY];

const CACHE_READS: &str = "stampede_cache_reads_total";
const FAILURES: &str = "stampede_request_failures_total";
const SENT: &str = "stampede_requests_sent_total";
const QUERIES: &str = "stampede_origin_queries_total";
const RUNNING: &str = "stampede_origin_queries_running";
const REFUSED: &str = "stampede_postgres_refused_connections_total";
const DUE: &str = "stampede_due_per_second";
const GOOD: &str = "stampede_good_answers_total";
const MARK: &str = "stampede_mark_timestamp_seconds";
/// The source of a read that got no value.
const NO_SOURCE: &str = "none";

pub struct Metrics {
    pub registry: Registry,
    header: Header,
    queries_seen: u64,
    is_a_trial: bool,
}

impl Metrics {
    pub fn new(header: &Header, registry: Registry) -> Self {
        let mut metrics = Self { registry, header: header.clone(), queries_seen: 0, is_a_trial: false };
        metrics.start_at_zero();
        metrics
    }

    fn start_at_zero(&mut self) {
        self.requests(&[]);
        let header = &self.header;
        let registry = &mut self.registry;
        registry.set("stampede_run_start_timestamp_seconds", &[], seconds(header.epoch_us));
        for stream in Stream::ALL.map(Stream::name) {
            registry.counter(SENT, &[("stream", stream)]);
            for cause in Failure::ALL.map(Failure::name) {
                registry.counter(FAILURES, &[("stream", stream), ("cause", cause)]);
            }
        }
        if let Some(limit) = header.max_connections {
            registry.set("stampede_postgres_max_connections", &[], limit.into());
        }
        let by_records = header.rules.counting.by_records();
        if by_records {
            registry.set(RUNNING, &[], 0.0);
        }
        if header.rules.counting.reads_log() {
            registry.counter(REFUSED, &[]);
        }
        for instance in 0..self.header.instances {
            let name = instance.to_string();
            if by_records {
                self.registry.counter(QUERIES, &[("instance", &name)]);
            }
            if self.header.strategy.is_some() {
                for source in Source::ALL.map(Source::name).into_iter().chain([NO_SOURCE]) {
                    self.registry.counter(CACHE_READS, &[("instance", &name), ("source", source)]);
                }
            }
            if let Some(size) = self.header.pool_size {
                self.registry.set("stampede_pool_size", &[("instance", &name)], size.into());
                self.instance(&InstanceSample { instance, ..InstanceSample::default() });
            }
        }
    }

    pub fn apply(&mut self, tick: &Tick) {
        tick.records.iter().for_each(|record| self.record(record));
        self.requests(&tick.records);
        if self.header.rules.counting.by_records() || self.queries_seen > 0 {
            self.registry.set(RUNNING, &[], tick.running as f64);
        }
    }

    fn record(&mut self, record: &Record) {
        let header = &self.header;
        let registry = &mut self.registry;
        let by_records = header.rules.counting.by_records();
        match record {
            Record::Mark(mark) if mark.kind == MarkKind::Trigger => {
                let labels = [("kind", "trigger"), ("mark", header.trigger.as_str())];
                registry.set(MARK, &labels, seconds(header.epoch_us + mark.at));
            }
            Record::Mark(mark) if mark.kind == MarkKind::LoadEnd && self.is_a_trial => {
                registry.set(DUE, &[], 0.0);
            }
            Record::Rate(planned) => {
                self.is_a_trial = true;
                registry.set(DUE, &[], planned.rate);
            }
            Record::Fault(fault) => {
                let labels = [("kind", if fault.repair { "repair" } else { "fault" }), ("mark", &fault.kind)];
                registry.set(MARK, &labels, seconds(header.epoch_us + fault.at));
            }
            Record::QueryStart { instance, .. } => {
                self.queries_seen += 1;
                if by_records {
                    let instance = instance.map(|instance| instance.to_string()).unwrap_or_default();
                    *registry.counter(QUERIES, &[("instance", &instance)]) += 1.0;
                }
            }
            // Sampled queries are not the count, and a counter cannot be corrected downwards.
            Record::OriginCount(count) if !by_records => {
                if let Some(total) = count.queries.or(Some(self.queries_seen).filter(|seen| *seen > 0)) {
                    registry.total(QUERIES, &[], total);
                }
            }
            Record::Refusal { .. } => *registry.counter(REFUSED, &[]) += 1.0,
            Record::Instance(sample) => self.instance(sample),
            Record::Database(sample) => {
                registry.level("stampede_postgres_connections", &[], sample.connections);
                if let Some(cores) = sample.cpu {
                    registry.level("stampede_postgres_cpu_cores", &[], cores);
                }
            }
            Record::Redis(sample) => {
                registry.total("stampede_redis_commands_total", &[], sample.commands);
                registry.total("stampede_redis_evictions_total", &[], sample.evictions);
            }
            Record::Sent(sample) => {
                for (stream, attempts) in Stream::ALL.into_iter().zip(sample.attempts) {
                    registry.total(SENT, &[("stream", stream.name())], attempts);
                }
            }
            _ => {}
        }
    }

    fn instance(&mut self, sample: &InstanceSample) {
        let registry = &mut self.registry;
        let name = sample.instance.to_string();
        let labels = [("instance", name.as_str())];
        registry.level("stampede_pool_in_use", &labels, sample.in_use);
        registry.level("stampede_pool_waiting", &labels, sample.waiting);
        registry.total("stampede_pool_timeouts_total", &labels, sample.timeouts);
        if let (Some(silence_ms), Some(interval_ms)) = (sample.warmer_silence_ms, sample.warmer_interval_ms) {
            let success = seconds(self.header.epoch_us + sample.at) - silence_ms / 1000.0;
            registry.set("stampede_warmer_last_success_timestamp_seconds", &labels, success);
            registry.set("stampede_warmer_interval_seconds", &labels, interval_ms / 1000.0);
        }
        if let Some(queued) = sample.queued_writes {
            registry.level("stampede_write_behind_queued", &labels, queued as f64);
        }
        if let Some(lag_ms) = sample.write_lag_ms {
            registry.level("stampede_write_behind_lag_seconds", &labels, lag_ms / 1000.0);
        }
    }

    /// A step may hold thousands of requests, so they are added up before any series is looked up.
    fn requests(&mut self, records: &[Record]) {
        let mut latencies = HashMap::<Stream, Vec<f64>>::new();
        let mut failures = HashMap::<(Stream, Failure), f64>::new();
        let mut reads = HashMap::<(u16, Option<Source>), f64>::new();
        for record in records {
            // The summary keeps requests that a fault caught out of every figure.
            let Record::Request(request @ Request { caught: false, .. }) = record else { continue };
            latencies.entry(request.stream).or_default().push(seconds(request.latency()));
            if let Some(cause) = request.failure {
                *failures.entry((request.stream, cause)).or_default() += 1.0;
            }
            if request.stream.reads_cache() && (request.source.is_some() || self.header.strategy.is_some()) {
                *reads.entry((request.instance, request.source)).or_default() += 1.0;
            }
        }
        if self.is_a_trial {
            let slo_ms = self.header.slo_ms(None);
            let is_good = |record: &&Record| match record {
                Record::Request(it) => it.stream == Stream::Steady && it.is_good(slo_ms),
                _ => false,
            };
            *self.registry.counter(GOOD, &[]) += records.iter().filter(is_good).count() as f64;
        }
        for stream in Stream::ALL {
            self.latencies(stream.name(), &latencies.remove(&stream).unwrap_or_default());
        }
        for ((stream, cause), count) in failures {
            *self.registry.counter(FAILURES, &[("stream", stream.name()), ("cause", cause.name())]) += count;
        }
        for ((instance, source), count) in reads {
            let instance = instance.to_string();
            let source = source.map_or(NO_SOURCE, Source::name);
            *self.registry.counter(CACHE_READS, &[("instance", &instance), ("source", source)]) += count;
        }
    }

    fn latencies(&mut self, stream: &str, latencies: &[f64]) {
        let registry = &mut self.registry;
        let labels = [("stream", stream)];
        for bound in BUCKETS {
            let le = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
            *registry.counter("stampede_request_duration_seconds_bucket", &[labels[0], ("le", &le)]) +=
                latencies.iter().filter(|latency| **latency <= bound).count() as f64;
        }
        *registry.counter("stampede_request_duration_seconds_count", &labels) += latencies.len() as f64;
        *registry.counter("stampede_request_duration_seconds_sum", &labels) += latencies.iter().sum::<f64>();
        registry.set(
            "stampede_request_slowest_seconds",
            &labels,
            latencies.iter().copied().fold(0.0, f64::max),
        );
    }
}
