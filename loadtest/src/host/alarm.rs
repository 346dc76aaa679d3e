//! Sleeps to within tens of microseconds, where the system can. tokio's own timers wake up to two milliseconds late.

use std::time::Instant;

#[cfg(target_os = "linux")]
use exact::Timer;

pub struct Alarm {
    #[cfg(target_os = "linux")]
    timer: std::io::Result<Timer>,
}

impl Alarm {
    pub fn new() -> Self {
        Self {
            #[cfg(target_os = "linux")]
            timer: Timer::new(),
        }
    }

    pub async fn sleep_until(&mut self, due: Instant) {
        #[cfg(target_os = "linux")]
        if let Ok(timer) = &self.timer
            && timer.sleep_until(due - exact::WAKING_TAKES).await.is_ok()
        {
            while Instant::now() < due {
                tokio::task::yield_now().await;
            }
            return;
        }
        tokio::time::sleep_until(due.into()).await;
    }
}

#[cfg(target_os = "linux")]
mod exact {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};
    use std::time::{Duration, Instant};

    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    /// The timer rings this much early, and what is left of it is spent awake. More would take CPU time from the service.
    pub const WAKING_TAKES: Duration = Duration::from_micros(20);

    pub struct Timer {
        timer: TimerFd,
        rings: AsyncFd<OwnedFd>,
    }

    impl Timer {
        pub fn new() -> io::Result<Self> {
            let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
            let copy = timer.as_fd().try_clone_to_owned()?;
            // SAFETY: it owns this descriptor, which nothing else can close or replace.
            let rings = unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?;
            Ok(Self { timer, rings })
        }

        pub async fn sleep_until(&self, due: Instant) -> io::Result<()> {
            // A time of zero would turn the timer off.
            while let Some(left) = Some(due - Instant::now()).filter(|left| !left.is_zero()) {
                // Setting it forgets that it rang, so it is never read.
                self.timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
                self.rings.readable().await?.clear_ready();
            }
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn it_rings_each_time_and_never_early() {
        let mut alarm = Alarm::new();
        for micros in [0, 1, 3000, 40, 0, 15, 700] {
            let due = Instant::now() + Duration::from_micros(micros);
            alarm.sleep_until(due).await;
            assert!(Instant::now() >= due, "{micros}");
        }
    }
}
