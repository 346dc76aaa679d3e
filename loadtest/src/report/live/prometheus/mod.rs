//! Feeds a run to Prometheus by remote write, which needs no listening port here.
//!
//! Samples carry the time at which things happened, not the time at which they were sent.
//!
//! `/api/v1/write` is added to the address unless it ends in `/write`, `/remote_write`, `/push` or `/receive`.
//! `USER:PASSWORD@` gives basic authentication. Samples are sent up to a second after their time, and all series are
//! marked stale when the run ends.
//!
//! A receiver that is slow, down or refusing costs a warning, never the run. Samples wait for it for up to two
//! minutes, and for 3 s after the run's end.

mod metrics;
mod sender;
mod series;
#[cfg(test)]
mod tests;
mod wire;

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

pub use sender::Receiver;

use super::ticks::Ticks;
use crate::model::history::{Header, Micros, Record, SECOND, Watcher};
use metrics::Metrics;
use sender::Sender;
use series::Registry;

const STEP: Micros = SECOND / 10;
/// How long a step stays open for records that are still on their way, as from Postgres's log.
const PATIENCE: Micros = SECOND / 2;
const SEND_EVERY: Micros = SECOND / 2;
/// The longest that the end of a run waits for the last samples to be taken.
const FAREWELL: Duration = Duration::from_secs(3);

pub struct Feed {
    epoch_us: i64,
    metrics: Metrics,
    sender: Sender,
    ticks: Option<Ticks>,
    now: Micros,
    sent_at: Micros,
}

impl Feed {
    pub fn start(receiver: &Receiver, header: &Header, run_id: &str) -> Result<Self> {
        let strategy = header.strategy.as_deref().unwrap_or("unknown");
        let registry = Registry::new(&[("run", &run_label(header, run_id)), ("strategy", strategy)]);
        Ok(Self {
            epoch_us: header.epoch_us,
            metrics: Metrics::new(header, registry),
            sender: Sender::start(receiver.clone())?,
            ticks: None,
            now: 0,
            sent_at: Micros::MIN,
        })
    }

    fn close(&mut self) {
        self.sample_until(self.now + STEP);
        if let Some(ticks) = &self.ticks {
            self.metrics.registry.end(unix_ms(self.epoch_us, ticks.next()));
            self.sender.send(self.metrics.registry.take());
        }
    }

    fn sample_until(&mut self, until: Micros) {
        while let Some(tick) = self.ticks.as_mut().and_then(|ticks| ticks.close(until)) {
            self.metrics.apply(&tick);
            self.metrics.registry.sample(unix_ms(self.epoch_us, tick.at));
        }
    }
}

impl Watcher for Feed {
    fn see(&mut self, now: Micros, records: &[Record]) {
        self.now = now;
        let ticks = self.ticks.get_or_insert_with(|| {
            let ticks = Ticks::new(STEP, now.min(0));
            self.metrics.registry.sample(unix_ms(self.epoch_us, ticks.next() - STEP));
            ticks
        });
        ticks.add(now, records);
        if now >= self.sent_at + SEND_EVERY {
            self.sent_at = now;
            self.sample_until(now - PATIENCE);
            self.sender.send(self.metrics.registry.take());
        }
    }

    fn finish(&mut self) {
        self.close();
        self.sender.finish(FAREWELL);
    }
}

fn unix_ms(epoch_us: i64, at: Micros) -> i64 {
    (epoch_us + at) / 1000
}

/// Dashboards put this into queries, so it has only plain characters. It opens with the time, which keeps
/// apart runs that were saved under one name.
fn run_label(header: &Header, run_id: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let id: String = run_id.chars().take(100).map(plain).collect();
    let start = UNIX_EPOCH + Duration::from_micros(header.epoch_us.max(0).unsigned_abs());
    let time = humantime::format_rfc3339_seconds(start).to_string().replace(['-', ':'], "");
    let dated = id.get(..4) == time.get(..4) && id.get(8..9) == Some("T") && id.get(15..17) == Some("Z-");
    let shard = header.shard.map(|shard| format!("-shard{}", shard.index)).unwrap_or_default();
    format!("{time}-{}{shard}", if dated { &id[17..] } else { &id })
}
