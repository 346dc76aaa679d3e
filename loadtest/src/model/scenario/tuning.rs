//! A strategy's settings, the same as a scenario's `[cache]` table and as flags, which say what each means.
//!
//! A setting tunes a part that the strategy has, and never adds one, so one scenario suits every strategy.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stampede_cache::{OnLockTimeout, Store, Strategy};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    #[serde(with = "humantime_serde")]
    pub ttl: Option<Duration>,
    #[serde(with = "humantime_serde")]
    missing_ttl: Option<Duration>,
    sliding: Option<bool>,
    jitter: Option<f64>,
    beta: Option<f64>,
    #[serde(with = "humantime_serde")]
    stale_for: Option<Duration>,
    #[serde(with = "humantime_serde")]
    lease: Option<Duration>,
    #[serde(with = "humantime_serde")]
    lock_wait: Option<Duration>,
    #[serde(with = "humantime_serde")]
    lock_poll: Option<Duration>,
    on_lock_timeout: Option<LockTimeoutAction>,
    max_loads: Option<u32>,
    #[serde(with = "humantime_serde")]
    queue_wait: Option<Duration>,
    #[serde(with = "humantime_serde")]
    load_deadline: Option<Duration>,
    #[serde(with = "humantime_serde")]
    memory_ttl: Option<Duration>,
    memory_capacity: Option<u32>,
    memory_bytes: Option<u64>,
    #[serde(with = "humantime_serde")]
    memory_lag: Option<Duration>,
    #[serde(with = "humantime_serde")]
    redis_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    warm_every: Option<Duration>,
    #[serde(with = "humantime_serde")]
    flush_every: Option<Duration>,
    queue_limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
