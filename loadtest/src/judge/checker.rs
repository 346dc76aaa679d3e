//! The checker for stale reads and lost writes. It accuses only what the order of events proves.
//!
//! A version is *replaced* once a write that began after its own was acknowledged is itself
//! acknowledged. Writes that overlap may take effect in either order, so neither replaces the other.
//!
//! A write that failed may still take effect later, so it makes no read stale. Each violation has the few events that
//! prove its worst case:
//!
//! - `stale_read`: a read began after a write was acknowledged, and returned a version that the write had replaced.
//! - `old_over_new`: an instance served the new version from its cache, and later the old one.
//! - `lost_write`: once queues had drained, Postgres held a version that an acknowledged write had replaced.
//! - `overlapping_loads`: more queries for one key ran at once than the origin budget allows.

use std::collections::HashMap;

use crate::model::history::{History, Key, Micros, Request, SECOND, Stream, millis};
use crate::model::summary::{Evidence, Freshness, Violation};
use crate::model::units::{count, duration};

/// For each replaced version of each key, the write whose acknowledgement first replaced it.
struct Replacements<'a> {
    by_version: HashMap<(Key, i64), Option<&'a Request>>,
    /// The same for a version that no write of this run made: the seeded one.
    of_seeded: HashMap<Key, &'a Request>,
}

impl<'a> Replacements<'a> {
    fn of(history: &'a History) -> Self {
        let mut writes = HashMap::<Key, Vec<&Request>>::new();
        for write in history.requests.iter().filter(|request| request.stream == Stream::Write) {
            writes.entry(write.key).or_default().push(write);
        }
        let mut found = Self { by_version: HashMap::new(), of_seeded: HashMap::new() };
        for (key, mut writes) in writes {
            writes.sort_by_key(|write| write.sent);
            // first_acknowledged[i] is the earliest acknowledgement among writes[i..].
            let mut first_acknowledged: Vec<Option<&Request>> = vec![None; writes.len() + 1];
            for (index, write) in writes.iter().enumerate().rev() {
                let own = write.failure.is_none().then_some(*write);
                first_acknowledged[index] =
                    own.into_iter().chain(first_acknowledged[index + 1]).min_by_key(|write| write.done);
            }
            found.of_seeded.extend(first_acknowledged[0].map(|write| (key, write)));
            for write in &writes {
                // A failed attempt may still take effect at any later time.
                let settled = write.failure.is_none() && write.retries == 0 && !write.reconnected;
                let replacement =
                    first_acknowledged[writes.partition_point(|other| other.sent <= write.done)];
                found
                    .by_version
                    .extend(write.version.map(|version| ((key, version), replacement.filter(|_| settled))));
            }
        }
        found
    }

    fn of_version(&self, key: Key, version: i64) -> Option<&'a Request> {
        self.by_version.get(&(key, version)).copied().unwrap_or_else(|| self.of_seeded.get(&key).copied())
    }
}

/// Each read that returned a replaced value, with how long after which write it was sent.
fn stale<'a>(
    history: &'a History,
    replacements: &Replacements<'a>,
) -> impl Iterator<Item = (Micros, &'a Request, &'a Request)> {
    history.reads().filter(|read| read.failure.is_none()).filter_map(|read| {
        let write = replacements.of_version(read.key, read.version?)?;
        (read.sent > write.done).then_some((read.sent - write.done, read, write))
    })
}

/// The write whose old value was returned longest after it, and the read that shows this best. The next write sets off
/// fills of its own, so a read that ended before that one is preferred, if it came over a second late.
pub fn stalest(history: &History) -> Option<(&Request, &Request)> {
    let stale: Vec<_> = stale(history, &Replacements::of(history)).collect();
    let (.., write) = *stale.iter().max_by_key(|(late, ..)| *late)?;
    let next = history.next_write_after(write);
    let own = stale.into_iter().filter(|(.., other)| std::ptr::eq(*other, write));
    let (_, read, _) = own.max_by_key(|(late, read, _)| (*late > SECOND && read.done < next, *late))?;
    Some((read, write))
}

/// The write that was sent while Redis was out, and when both it and the outage were over.
pub fn write_in_outage(history: &History) -> Option<(&Request, Micros)> {
    let outage = history.redis_outage().filter(|outage| outage.end < Micros::MAX)?;
    history
        .writes()
        .find(|write| outage.contains(&write.sent))
        .map(|write| (write, outage.end.max(write.done)))
}

pub struct Findings {
    pub freshness: Freshness,
    pub violations: Vec<Violation>,
    /// The ends of the reads whose value had been replaced for over a second, in order.
    pub stale_until: Vec<Micros>,
}

pub fn check(history: &History) -> Findings {
    let replacements = Replacements::of(history);
    let reads = || history.reads().filter(|read| read.failure.is_none());
    let first_write = |key| replacements.of_seeded.get(&key);
    // Only a read that follows a write could have been stale.
    let was_tested = reads()
        .any(|read| read.version.is_some() && first_write(read.key).is_some_and(|it| read.sent > it.done));
    let was_written = history.stored.iter().any(|stored| first_write(stored.key).is_some());
    let stale = || stale(history, &replacements);
    let stale_reads = stale().count() as u64;
    let stalest = stale().max_by_key(|(staleness, ..)| *staleness);
    let lost: Vec<_> = (history.stored.iter())
        .filter_map(|stored| Some((stored, replacements.of_version(stored.key, stored.version)?)))
        .collect();

    let mut violations = Vec::new();
    if let Some((staleness, read, write)) = stalest {
        violations.push(Violation {
            kind: "stale_read".into(),
            claim: format!(
                "{} returned a replaced value, up to {} after the write",
                count(stale_reads, "read"),
                duration(millis(staleness))
            ),
            evidence: [acknowledged(write), answered(read)].into(),
        });
    }
    violations.extend(overwrite(stale().map(|(_, read, write)| (read, write)), reads()));
    if let Some((stored, write)) = lost.first() {
        let ended =
            format!("the run is over, and Postgres holds version {} of {}", stored.version, stored.key);
        violations.push(Violation {
            kind: "lost_write".into(),
            claim: format!("Postgres lost acknowledged writes to {}", count(lost.len() as u64, "key")),
            evidence: [acknowledged(write), at(history.end(), ended)].into(),
        });
    }
    let freshness = Freshness {
        max_age_ms: reads().filter_map(|read| read.age_ms).max().map(f64::from),
        stale_reads: was_tested.then_some(stale_reads),
        max_stale_ms: was_tested.then(|| stalest.map_or(0.0, |(staleness, ..)| millis(staleness))),
        stale_after_outage_ms: write_in_outage(history)
            .map(|(_, over)| millis(stale().map(|(_, read, _)| read.sent - over).fold(0, Micros::max))),
        lost_writes: was_written.then_some(lost.len() as u64),
    };
    let mut stale_until: Vec<Micros> =
        stale().filter(|(late, ..)| *late > SECOND).map(|(_, read, _)| read.done).collect();
    stale_until.sort_unstable();
    Findings { freshness, violations, stale_until }
}

/// An instance that served the new value from the cache and later the old one has had it stored over.
fn overwrite<'a>(
    mut stale: impl Iterator<Item = (&'a Request, &'a Request)>,
    reads: impl Iterator<Item = &'a Request>,
) -> Option<Violation> {
    let cached = |read: &Request| read.source.is_some_and(|source| source.is_hit());
    let mut first_hits = HashMap::new();
    let mut reads = Some(reads);
    stale.find_map(|(old, write)| {
        for read in reads.take().into_iter().flatten().filter(|read| cached(read)) {
            first_hits.entry((read.key, read.instance, read.version)).or_insert(read);
        }
        let new = first_hits
            .get(&(old.key, old.instance, write.version))
            .filter(|new| cached(old) && new.done < old.sent)?;
        Some(Violation {
            kind: "old_over_new".into(),
            claim: format!("an old value of {} was stored over a newer one", old.key),
            evidence: [acknowledged(write), answered(new), answered(old)].into(),
        })
    })
}

fn acknowledged(write: &Request) -> Evidence {
    let version = write.version.unwrap_or_default();
    at(write.done, format!("instance {} acknowledges version {version} of {}", write.instance, write.key))
}

fn answered(read: &Request) -> Evidence {
    let version = read.version.unwrap_or_default();
    let source = read.source.map_or("unknown", |source| source.name());
    at(
        read.sent,
        format!("a read begins, which instance {} answers with version {version} ({source})", read.instance),
    )
}

fn at(time: Micros, event: String) -> Evidence {
    Evidence { at_ms: millis(time), event }
}
