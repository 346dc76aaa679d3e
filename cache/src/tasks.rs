//! Background tasks, which end with the cache.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::Error;

/// After this long, a lock is left to lapse.
const LAST_CLEANUP: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Tasks {
    pub stop: CancellationToken,
    /// Writes under way, which a shutdown lets finish.
    pub writes: TaskTracker,
    tracker: TaskTracker,
    cleanups: TaskTracker,
}

impl Tasks {
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(work).in_current_span())
    }

    /// For short work that undoes something in Redis, which must go on after the cache has stopped.
    pub fn clean_up(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.cleanups.spawn(tokio::time::timeout(LAST_CLEANUP, work));
    }

    /// Runs `work` to its end, even if the caller stops waiting.
    pub async fn detach<T: Send + 'static, E: Send + Sync + ?Sized + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error<E>>> + Send + 'static,
    ) -> Result<T, Error<E>> {
        match self.spawn(work).await {
            Ok(Some(result)) => result,
            Err(ended) if ended.is_panic() => Err(Error::Panicked),
            _ => Err(Error::Closed),
        }
    }

    pub async fn shutdown(&self) {
        self.stop.cancel();
        for tracker in [&self.tracker, &self.cleanups] {
            tracker.close();
            tracker.wait().await;
        }
    }
}
