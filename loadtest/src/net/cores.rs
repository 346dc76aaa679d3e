//! The capacity of an origin: so many cores, which all running statements share alike, as in Postgres.
//! A statement keeps its share until its work is done or it is cancelled, whether or not anyone still waits for it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::model::lock;

/// A cancelled statement's share is freed this soon, even if nothing else happens.
const LOOKS_EVERY: Duration = Duration::from_millis(10);

pub struct Cores {
    shares: Mutex<Shares>,
    changed: Notify,
}

struct Shares {
    cores: f64,
    /// The work that each statement still needs, in seconds, and what is cancelled once it needs none.
    running: Vec<(f64, CancellationToken)>,
    updated: Instant,
    /// Over all cores.
    worked: f64,
}

impl Shares {
    /// The part of a core that each statement has.
    fn speed(&self) -> f64 {
        (self.cores / self.running.len() as f64).min(1.0)
    }

    fn next_end(&self) -> Option<f64> {
        self.running.iter().map(|(left, _)| left / self.speed()).reduce(f64::min)
    }

    /// From one end to the next, since each changes the others' speed. So a late timer costs no capacity.
    fn advance(&mut self, now: Instant) {
        let mut passed = now.saturating_duration_since(self.updated).as_secs_f64();
        self.updated = self.updated.max(now);
        self.running.retain(|(_, done)| !done.is_cancelled());
        while let Some(next_end) = self.next_end().filter(|_| passed > 0.0) {
            let step = next_end.min(passed);
            let work = step * self.speed();
            passed -= step;
            self.worked += work * self.running.len() as f64;
            self.running.iter_mut().for_each(|(left, _)| *left -= work);
            self.running.extract_if(.., |(left, _)| *left < 1e-9).for_each(|(_, done)| done.cancel());
        }
    }
}

impl Cores {
    /// They last as long as the runtime.
    pub fn start(cores: u16) -> Arc<Self> {
        let shares =
            Shares { cores: cores.into(), running: Vec::new(), updated: Instant::now(), worked: 0.0 };
        let cores = Arc::new(Self { shares: shares.into(), changed: Notify::new() });
        tokio::spawn(cores.clone().work());
        cores
    }

    async fn work(self: Arc<Self>) {
        loop {
            let next_end = {
                let mut shares = lock(&self.shares);
                shares.advance(Instant::now());
                shares.next_end()
            };
            match next_end {
                Some(seconds) => {
                    let wait = Duration::from_secs_f64(seconds).min(LOOKS_EVERY);
                    let _ = tokio::time::timeout(wait, self.changed.notified()).await;
                }
                None => self.changed.notified().await,
            }
        }
    }

    /// Returns what is cancelled when the work is done. Cancelling that, or `release`, ends the work.
    pub fn begin(&self, work: Duration, release: &CancellationToken) -> CancellationToken {
        let done = release.child_token();
        let mut shares = lock(&self.shares);
        shares.advance(Instant::now());
        shares.running.push((work.as_secs_f64(), done.clone()));
        self.changed.notify_one();
        done
    }

    /// The seconds of work that they have done so far.
    pub fn worked(&self) -> f64 {
        let mut shares = lock(&self.shares);
        shares.advance(Instant::now());
        shares.worked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each statement ends, given when it begins and its work. The first is cancelled at `cancelled`.
    fn ends(cores: f64, statements: &[(u64, u64)], cancelled: Option<u64>) -> Vec<u64> {
        let zero = Instant::now();
        let mut shares = Shares { cores, running: Vec::new(), updated: zero, worked: 0.0 };
        let tokens: Vec<_> = statements.iter().map(|_| CancellationToken::new()).collect();
        let mut ends = vec![0; statements.len()];
        for now in 0..2000 {
            shares.advance(zero + Duration::from_millis(now));
            cancelled.filter(|at| *at == now).inspect(|_| tokens[0].cancel());
            for (((begins, work), done), end) in statements.iter().zip(&tokens).zip(&mut ends) {
                shares.running.extend((*begins == now).then(|| (*work as f64 / 1000.0, done.clone())));
                *end += u64::from(!done.is_cancelled());
            }
        }
        ends
    }

    #[test]
    fn statements_slow_each_other_only_beyond_the_cores() {
        assert_eq!(ends(4.0, &[(0, 100); 4], None), [100; 4]);
        assert_eq!(ends(2.0, &[(0, 100); 8], None), [400; 8]);
        assert_eq!(ends(1.0, &[(0, 100), (50, 100)], None), [150, 200]);
    }

    #[test]
    fn a_cancelled_statement_frees_its_share() {
        assert_eq!(ends(1.0, &[(0, 500), (0, 100)], Some(100)), [100, 150]);
    }
}
