//! Redis's clock, followed on this process's monotonic one. The local wall clock is never read,
//! so instances agree on what is fresh however their own clocks are set.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

/// Microseconds: a length of time, or a moment on Redis's clock.
pub type Micros = i64;

pub fn micros(duration: Duration) -> Micros {
    Micros::try_from(duration.as_micros()).unwrap_or(Micros::MAX)
}

/// Zero for a negative length.
#[inline]
pub fn duration(micros: Micros) -> Duration {
    Duration::from_micros(micros.max(0).unsigned_abs())
}

/// Nanoseconds since the cache was built, for ordering events within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub u64);

impl Tick {
    #[inline]
    pub fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }

    pub fn before(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(Self(0).after(duration).0))
    }

    #[inline]
    fn micros(self) -> Micros {
        (self.0 / 1000) as Micros
    }
}

pub struct Clock {
    start: Instant,
    offset: AtomicI64,
}

impl Clock {
    pub fn new() -> Self {
        Self { start: Instant::now(), offset: AtomicI64::new(0) }
    }

    #[inline]
    pub fn tick(&self) -> Tick {
        Tick(0).after(self.start.elapsed())
    }

    pub fn tick_at(&self, instant: Instant) -> Tick {
        Tick(0).after(instant.saturating_duration_since(self.start))
    }

    #[inline]
    pub fn at(&self, tick: Tick) -> Micros {
        tick.micros() + self.offset.load(Ordering::Relaxed)
    }

    pub fn now(&self) -> Micros {
        self.at(self.tick())
    }

    /// Redis read `time` between `sent` and now. The offset moves only as far as that proves it wrong,
    /// so a slow reply does not disturb it.
    pub fn follow(&self, time: Micros, sent: Tick) {
        let (least, most) = (time - self.tick().micros(), time - sent.micros());
        let offset = self.offset.load(Ordering::Relaxed);
        self.offset.store(offset.max(least).min(most), Ordering::Relaxed);
    }
}
