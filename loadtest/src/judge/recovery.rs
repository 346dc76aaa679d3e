//! Whether the service recovered: each of the load's last seconds must be a good one, so that a relapse shows.
//!
//! Recovery is the time from the scenario's trigger, such as the expiry, until its trouble ended. A service has
//! recovered if, in each of the load's last 5 s, 99% of the requests got a good answer, so a relapse shows. An answer
//! is good unless it fails, is too slow, or has a value that was replaced over 1 s before. Seconds before a later
//! fault or repair do not count. If the load ends after two to four good seconds, as an `attack` or an audit may,
//! recovery is not measured.

use crate::model::history::{History, LULL, MarkKind, Micros, RECOVERY_WINDOW, Request, SECOND, Stream};
use crate::model::limit::Second;

/// The whole seconds from `from` to `to`, counted back from `to`. A request counts in the one in which it was due.
pub fn seconds<'a>(
    requests: impl Iterator<Item = &'a Request>,
    from: Micros,
    to: Micros,
    is_good: impl Fn(&Request) -> bool,
) -> Vec<Second> {
    let count = ((to - from).max(0) + SECOND - 1) / SECOND;
    let first = to - count * SECOND;
    let mut seconds = vec![Second::default(); count as usize];
    for request in requests.filter(|request| (from..to).contains(&request.planned)) {
        let second = &mut seconds[((request.planned - first) / SECOND) as usize];
        second.due += 1;
        second.good += u64::from(is_good(request));
    }
    seconds
}

/// How many of the last seconds were all good.
pub fn good_at_the_end(seconds: &[Second]) -> usize {
    seconds.iter().rev().take_while(|second| second.is_good()).count()
}

/// The time from the trigger to recovery, `Some(None)` if there was none, and `None` where the load could not show
/// it. A read of a long-replaced value is a bad one too, and ends at one of the times in `stale_until`.
pub fn find(history: &History, slo_ms: f64, stale_until: &[Micros]) -> Option<Option<Micros>> {
    let trigger = history.mark(MarkKind::Trigger)?;
    let load_end = history.mark(MarkKind::LoadEnd)?;
    let window =
        history.header.rules.recovery_window_ms.map_or(RECOVERY_WINDOW, |ms| (ms * 1000.0) as Micros);
    let is_good = |it: &Request| it.is_good(slo_ms) && stale_until.binary_search(&it.done).is_err();
    let requests = || history.requests.iter().filter(|request| !request.caught);
    let seconds = seconds(requests(), 0, load_end, is_good);
    let good_from = load_end - good_at_the_end(&seconds) as Micros * SECOND;
    let trouble = requests().filter(|request| request.planned < good_from && !is_good(request));
    let trouble_ends = trouble.map(|request| request.done).fold(trigger, Micros::max);
    let was_tried = history.requests.last().is_some_and(|last| last.planned >= trouble_ends);
    let has_lull = was_tried && trouble_ends + LULL <= load_end;
    if trouble_ends == trigger {
        return has_lull.then_some(Some(0));
    }
    // Good answers before a later fault are no recovery from it.
    let last_fault = history.faults.iter().map(|fault| fault.at).max().unwrap_or(trigger);
    if has_lull && good_from.max(last_fault) + window <= load_end {
        return Some(Some(trouble_ends - trigger));
    }
    let since_trigger = seconds.iter().skip((trigger / SECOND).max(0) as usize);
    let has_relapsed = relapses(since_trigger.copied());
    let had_traffic = history.requests.iter().any(|request| request.stream != Stream::Herd);
    // A trial of `limit` has had all the time that it is allowed.
    let is_too_early_to_tell = has_lull && !has_relapsed && history.rates.is_empty();
    (had_traffic && !is_too_early_to_tell).then_some(None)
}

/// Whether bad seconds came again after a lull.
pub fn relapses(seconds: impl Iterator<Item = Second>) -> bool {
    let states: Vec<bool> = seconds.map(Second::is_good).skip_while(|is_good| *is_good).collect();
    let stretches: Vec<&[bool]> = states.chunk_by(|a, b| a == b).collect();
    stretches.iter().rev().skip(1).any(|stretch| stretch[0] && stretch.len() as Micros * SECOND >= LULL)
}
