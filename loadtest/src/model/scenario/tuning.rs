//! A strategy's settings, the same as a scenario's `[cache]` table and as flags, which say what each means.
//!
//! A setting tunes a part that the strategy has, and never adds one, so one scenario suits every strategy.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stampede_cache::{OnLockTimeout, Store, Strategy};

use crate::model::units::{parse_duration, parse_positive, parse_positive_duration};

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Cache settings (each applies to the strategies that have that part)")]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    /// How long a value is fresh [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    pub ttl: Option<Duration>,
    /// How long a missing row is remembered [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    missing_ttl: Option<Duration>,
    /// Let reads prolong a value's life
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    sliding: Option<bool>,
    /// The share by which lifetimes are spread [default: 0.2; shield 0.1]
    #[arg(long, value_name = "SHARE", value_parser = share, allow_negative_numbers = true)]
    jitter: Option<f64>,
    /// How eagerly a value is refreshed early [default: 1]
    #[arg(long, value_name = "BETA", value_parser = parse_positive, allow_negative_numbers = true)]
    beta: Option<f64>,
    /// How long an expired value is still served [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    stale_for: Option<Duration>,
    /// How long a lock lasts unless it is renewed [default: 10s; shield 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    lease: Option<Duration>,
    /// How long a reader waits for another's load [default: 15s; shield 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    lock_wait: Option<Duration>,
    /// How often a waiter looks again [default: 50ms; shield 250ms]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    lock_poll: Option<Duration>,
    /// What a reader does when that wait runs out [default: fail]
    #[arg(long, value_name = "ACTION", allow_negative_numbers = true)]
    on_lock_timeout: Option<LockTimeoutAction>,
    /// The most loads at once in one instance [default: the pool, less a twentieth]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_loads: Option<u32>,
    /// How long the queue for those loads stands before newer keys go ahead [default: 500ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    queue_wait: Option<Duration>,
    /// When a load is given up [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    load_deadline: Option<Duration>,
    /// How long process memory keeps a value [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    memory_ttl: Option<Duration>,
    /// The most entries in process memory [default: 10000]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    memory_capacity: Option<u32>,
    /// The most bytes in process memory [default: 64 MiB]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    memory_bytes: Option<u64>,
    /// The longest that an instance may miss another's invalidation [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    memory_lag: Option<Duration>,
    /// When a Redis command is given up [default: 2s; shield 500ms]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    redis_timeout: Option<Duration>,
    /// How often the prewarmer loads [default: three quarters of the TTL]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    warm_every: Option<Duration>,
    /// How often queued writes are flushed [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    #[serde(with = "humantime_serde")]
    flush_every: Option<Duration>,
    /// The most keys in the write-behind queue [default: 10000]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    queue_limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum LockTimeoutAction {
    Fail,
    Load,
}

impl Tuning {
    /// These settings, and those of `base` where these are silent.
    pub fn over(&self, base: &Self) -> serde_json::Result<Self> {
        serde_json::from_value(Value::Object(given(base).chain(given(self)).collect()))
    }

    /// The times that are set, among those that mean something only beside a load's length, with their flags.
    pub(super) fn times_around_a_load(&mut self) -> impl Iterator<Item = (&'static str, &mut Duration)> {
        let times = [
            ("ttl", &mut self.ttl),
            ("stale-for", &mut self.stale_for),
            ("lease", &mut self.lease),
            ("lock-wait", &mut self.lock_wait),
            ("load-deadline", &mut self.load_deadline),
            ("memory-ttl", &mut self.memory_ttl),
            ("warm-every", &mut self.warm_every),
        ];
        times.into_iter().filter_map(|(flag, time)| Some((flag, time.as_mut()?)))
    }

    pub fn apply(&self, mut strategy: Strategy, pool_size: u32) -> Strategy {
        macro_rules! set {
            ($($field:ident),*) => {$(
                strategy.$field = self.$field.map_or(strategy.$field, Into::into);
            )*};
        }
        set!(ttl, missing_ttl, beta, lease, lock_wait, lock_poll, memory_ttl, memory_capacity, memory_lag);
        set!(redis_timeout, warm_every, flush_every, queue_limit, queue_wait, memory_bytes);
        match self.on_lock_timeout {
            Some(LockTimeoutAction::Fail) => strategy.on_lock_timeout = OnLockTimeout::Fail,
            Some(LockTimeoutAction::Load) => strategy.on_lock_timeout = OnLockTimeout::Load,
            None => {}
        }
        if strategy.store != Store::Nothing {
            set!(sliding);
        }
        if strategy.jitter > 0.0 {
            set!(jitter);
        }
        if !strategy.stale_for.is_zero() {
            set!(stale_for);
        }
        if strategy.load_deadline.is_some() {
            set!(load_deadline);
        }
        if strategy.follow_origin {
            let for_the_pool = Strategy::for_pool(pool_size as usize).max_loads;
            strategy.max_loads = self.max_loads.map(|most| most as usize).or(for_the_pool);
        }
        strategy
    }
}

/// As JSON reads it, which has no NaN or infinity.
fn share(text: &str) -> serde_json::Result<f64> {
    serde_json::from_value(Value::Number(text.parse()?))
}

fn given(settings: &impl Serialize) -> impl Iterator<Item = (String, Value)> {
    let fields = serde_json::to_value(settings).ok().and_then(|value| value.as_object().cloned());
    fields.into_iter().flatten().filter(|(_, value)| !value.is_null())
}

/// The flags that set these fields, without their dashes, and their values.
pub fn flags_of(settings: &impl Serialize) -> impl Iterator<Item = (String, String)> {
    given(settings).map(|(name, value)| {
        let value = value.as_str().map_or_else(|| value.to_string(), |text| text.replace(' ', ""));
        (name.replace('_', "-"), value)
    })
}
