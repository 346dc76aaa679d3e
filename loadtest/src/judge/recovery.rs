//! When the service recovered: the start of the first calm stretch after the trigger.

use crate::model::history::{CALM, History, MarkKind, Micros, millis};

/// The time from the trigger to recovery, `Some(None)` if the load ended first, and `None` where no
/// traffic after the trigger could show it. A bad request spoils all of its time, from plan to answer.
/// So does a read of a long-replaced value, which ends at one of the times in `stale_until`.
pub fn find(history: &History, slo_ms: f64, stale_until: &[Micros]) -> Option<Option<Micros>> {
    let trigger = history.mark(MarkKind::Trigger)?;
    let load_end = history.mark(MarkKind::LoadEnd)?;
    let mut calm_from = trigger;
    // A calm that comes before a later fault is no recovery from it.
    let last_fault = history.faults.iter().map(|fault| fault.at).max().unwrap_or(trigger);
    for request in history.requests.iter().filter(|request| !request.caught) {
        if request.planned >= calm_from.max(last_fault) + CALM {
            break;
        }
        let is_stale = stale_until.binary_search(&request.done).is_ok();
        if is_stale || request.failure.is_some() || millis(request.latency()) > slo_ms {
            calm_from = calm_from.max(request.done);
        }
    }
    let tried_since = |at| history.requests.last().is_some_and(|last| last.planned >= at);
    let had_traffic =
        history.requests.iter().any(|request| request.stream != crate::model::history::Stream::Herd);
    if calm_from + CALM <= load_end && tried_since(calm_from) {
        Some(Some(calm_from - trigger))
    } else {
        (had_traffic && calm_from > trigger).then_some(None)
    }
}
