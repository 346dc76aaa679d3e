//! Background tasks, which end with the cache.

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::Error;

#[derive(Clone, Default)]
pub struct Tasks {
    pub stop: CancellationToken,
    /// Writes under way, which a shutdown lets finish.
    pub writes: TaskTracker,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(work).in_current_span())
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
        self.tracker.close();
        self.tracker.wait().await;
    }
}
