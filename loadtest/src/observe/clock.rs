//! Estimates this machine's clock against the target's. A `Date` header has whole seconds only,
//! but the moment at which it changes is known to within two requests.

use std::time::{Duration, Instant, SystemTime};

use crate::load::Answer;
use crate::model::history::{millis, unix_micros};

const PAUSE: Duration = Duration::from_millis(4);
const PATIENCE: Duration = Duration::from_millis(2200);

/// How far this clock is ahead and the error of that, in milliseconds.
/// `None` if the answers that `ask` gets have no `Date` that moves.
pub async fn estimate_offset(mut ask: impl AsyncFnMut() -> Option<Answer>) -> Option<(f64, f64)> {
    let unix_ms = |time| millis(unix_micros(time));
    let began = Instant::now();
    let mut previous = None;
    while began.elapsed() < PATIENCE {
        let asked = unix_ms(SystemTime::now());
        let answer = tokio::time::timeout(PATIENCE, ask()).await.ok()??;
        let answered = unix_ms(SystemTime::now());
        let date = unix_ms(httpdate::parse_http_date(answer.headers().get("date")?.to_str().ok()?).ok()?);
        if let Some((asked_before, _)) = previous.filter(|(_, earlier)| date - earlier == 1000.0) {
            return Some(((asked_before + answered) / 2.0 - date, (answered - asked_before) / 2.0));
        }
        previous = Some((asked, date));
        tokio::time::sleep(PAUSE).await;
    }
    None
}
