//! One request as bars in time: the entries that it filled or hit, the locks that it held, and its statements.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Lock, Page, Sample, Shown, Work};
use crate::model::history::{micros, millis};
use crate::model::map::{Bar, BarKind, Waterfall};
use crate::net::resp::{Key, Use};
use crate::subject::app::traffic::Touch;

const MOST_BARS: usize = 120;
const SHORT_COLUMNS: usize = 30;
const SHORT_LABEL: usize = 160;

pub(super) fn of(sample: &Sample, page: &Page, shown: &Shown) -> Waterfall {
    let time = |at: Instant| millis(micros(at.saturating_duration_since(sample.began)));
    let bar = |kind, label: String, from, to| Bar {
        kind,
        short: without_columns(&label),
        label,
        from_ms: time(from),
        to_ms: time(to),
        depth: 0,
    };
    let mut by_key = BTreeMap::<&Key, Vec<&Touch>>::new();
    sample.trace.touches.iter().for_each(|touch| by_key.entry(touch.key()).or_default().push(touch));

    let mut bars = Vec::new();
    for (key, touches) in by_key {
        let first = touches[0];
        let is_lock = |lock: &Lock| matches!(lock, Lock::Redis { key: own, .. } if own == key);
        let entry = page.entry_of(key).map(|entry| &page.entries[entry]);
        if let Some(entry) = entry {
            bars.push(match touches.iter().rfind(|touch| touch.access.writes()) {
                Some(store) => bar(BarKind::Fill, entry.id.clone(), first.at, store.ended),
                None => bar(BarKind::Hit, entry.id.clone(), first.at, first.ended),
            });
        } else if page
            .entries
            .iter()
            .flat_map(|entry| &entry.fills)
            .flat_map(|fill| &fill.sharing.lock)
            .any(is_lock)
            && let Some(taken) = touches.iter().find(|touch| touch.wrote())
        {
            let freed = touches.iter().rfind(|touch| matches!(touch.access.how, Use::Remove | Use::Expire));
            let until = freed.map_or(sample.began + sample.took, |freed| freed.ended);
            bars.push(bar(BarKind::Lock, shown.key(key), taken.at, until));
        }
    }
    let locks = page.entries.iter().filter_map(|entry| entry.lock());
    let lock_forms: Vec<u64> = locks
        .filter_map(|lock| if let Lock::Postgres(sent) = lock { Some(sent.form) } else { None })
        .collect();
    let work = Work::of(&sample.trace);
    let cached = work.without(&page.uncached);
    for sent in sample.trace.statements.iter().take(10 * MOST_BARS) {
        let is_among = |work: &Work| work.executions().any(|other| other.id == sent.id);
        let kinds = [
            (lock_forms.contains(&sent.form), BarKind::Lock),
            (is_among(&cached), BarKind::Statement),
            (is_among(&work), BarKind::Uncached),
        ];
        let kind = kinds.into_iter().find_map(|(fits, kind)| fits.then_some(kind));
        bars.extend(kind.map(|kind| bar(kind, shown.statement(sent), sent.at, sent.ended)));
    }
    bars.sort_by(|a, b| a.from_ms.total_cmp(&b.from_ms).then(b.to_ms.total_cmp(&a.to_ms)));
    // The keys of one entry that are filled together make one bar.
    bars.dedup_by(|next, last| {
        let is_same = next.kind == last.kind && next.label == last.label && next.from_ms <= last.to_ms;
        last.to_ms = if is_same { last.to_ms.max(next.to_ms) } else { last.to_ms };
        is_same
    });
    bars.truncate(MOST_BARS);
    for place in 0..bars.len() {
        let is_around = |outer: &&Bar| outer.kind == BarKind::Fill && outer.to_ms >= bars[place].to_ms;
        bars[place].depth = bars[..place].iter().filter(is_around).count();
    }
    let took_ms = bars.iter().map(|bar| bar.to_ms).fold(millis(micros(sample.took)), f64::max);
    Waterfall { took_ms, bars }
}

/// An ORM lists every column, and a row would end before it said which table is read.
fn without_columns(label: &str) -> String {
    let comment = label.find("*/").map(|end| end + 2).filter(|_| label.starts_with("SELECT /*"));
    let columns = comment.unwrap_or("SELECT".len());
    let from = label.to_ascii_lowercase().find(" from ").filter(|from| *from > columns + SHORT_COLUMNS);
    let cut = from.zip(label.get(..columns)).map(|(from, start)| format!("{start} …{}", &label[from..]));
    cut.as_deref().unwrap_or(label).chars().take(SHORT_LABEL).collect()
}
