//! The levels that observers sample during a run. Their names on disk are a stored format: add, but never rename.

use serde::{Deserialize, Serialize};

use super::record::Micros;

/// One instance's account of itself. Levels are peaks since its last sample, so no spike falls between two.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InstanceSample {
    pub at: Micros,
    pub instance: u16,
    pub in_use: u32,
    pub waiting: u32,
    /// Since the start of load.
    pub timeouts: u64,
    pub tasks: u64,
    pub rss_mb: Option<f64>,
    /// How long its threads have been ready to run but without a CPU, since it started.
    pub cpu_wait_ms: Option<f64>,
    /// Time since the prewarmer's last success, and how often it should succeed.
    pub warmer_silence_ms: Option<f64>,
    pub warmer_interval_ms: Option<f64>,
    /// The write-behind queue, which all instances share.
    pub queued_writes: Option<u64>,
    pub write_lag_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct DatabaseSample {
    pub at: Micros,
    /// Cores kept busy since the last sample.
    pub cpu: Option<f64>,
    pub connections: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RedisSample {
    pub at: Micros,
    /// Since the start of load, over all nodes, without the harness's own.
    pub commands: u64,
    pub evictions: u64,
    pub connections: u32,
}

/// Attempts sent so far, in the order of [`super::Stream::ALL`]: the offered load, before any answer is known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SentSample {
    pub at: Micros,
    pub attempts: [u64; 4],
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct MachineSample {
    pub at: Micros,
    /// The share of the service's CPUs that was in use since the last sample.
    pub busy: f64,
}
