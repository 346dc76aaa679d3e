//! Turns Ctrl-C, SIGTERM, SIGHUP and panics into one request to stop, so that clean-up always runs.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio_util::sync::CancellationToken;

static STOP: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// Must come before goose starts: the first handler wins, and goose's exits without cleaning up.
pub fn install() -> Result<()> {
    ctrlc::set_handler(|| STOP.cancel())?;
    let report = std::panic::take_hook();
    // A panic in a background task would otherwise lose its records unnoticed.
    std::panic::set_hook(Box::new(move |panic| {
        STOP.cancel();
        report(panic);
    }));
    Ok(())
}

pub fn requested() -> bool {
    STOP.is_cancelled()
}

pub async fn signalled() {
    STOP.cancelled().await;
}

/// Runs `work` unless a stop is requested first, which drops it.
pub async fn unless<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        () = signalled() => Err(anyhow!("interrupted")),
        done = work => done,
    }
}

/// The same, and it fails with `late` once `limit` has passed.
pub async fn within<T>(limit: Duration, late: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    unless(async { tokio::time::timeout(limit, work).await.context(late.to_owned())? }).await
}
