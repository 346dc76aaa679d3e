//! Waits for a state that nothing announces. Each wait has a limit, at which it just ends.

use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(2);

pub async fn until(longest: Duration, mut has_come: impl FnMut() -> bool) {
    let began = Instant::now();
    while !has_come() && began.elapsed() < longest {
        tokio::time::sleep(POLL).await;
    }
}

/// Until it has not been busy for the length of `rest`.
pub async fn until_rested(longest: Duration, rest: Duration, is_busy: impl Fn() -> bool) {
    let mut busy_at = Instant::now();
    let has_rested = || {
        if is_busy() {
            busy_at = Instant::now();
        }
        busy_at.elapsed() > rest
    };
    until(longest, has_rested).await;
}
