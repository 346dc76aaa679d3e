//! Why users failed, waited too long, or got an answer without its data. Each function looks for the proof of one cause.

use super::locks::{Tenure, tenures};
use super::story::{BLUR, Story};
use crate::judge::audit::had_miscoded_answers;
use crate::model::cause::{CauseKind as Kind, Finding};
use crate::model::history::{
    Act, Failure, MISCODED, MappedEntry, Micros, Operation, REPEATED, Request, SECOND, millis, node_name,
};
use crate::model::scenario::FaultKind;
use crate::model::summary::Summary;
use crate::model::units::{count, duration};

struct Hurt<'a> {
    story: &'a Story<'a>,
    entry: &'a MappedEntry,
    /// The reads that failed, were retried, or took longer than the SLO.
    reads: Vec<&'a Request>,
    fills: Vec<&'a Operation>,
    /// The tenures of each lock that a fill is made under: its own, and those of the entries around it.
    locks: Vec<Vec<Tenure<'a>>>,
    slo: Micros,
}

pub(super) fn causes<'a>(
    story: &'a Story<'a>,
    summary: &Summary,
    was_never_refilled: bool,
    has_duplicates: bool,
) -> Vec<Finding> {
    let history = story.history;
    let slo = (summary.slo_ms * 1000.0) as Micros;
    let is_hurt = |read: &&Request| {
        !read.caught && (read.failure.is_some() || read.retries > 0 || read.latency() > slo)
    };
    let reads: Vec<&Request> = history.reads().filter(is_hurt).collect();
    if had_miscoded_answers(history) {
        let notes = history.notes.iter().filter(|note| note.starts_with(MISCODED));
        return notes.map(|note| Finding::new(Kind::EncodingLost, note)).collect();
    }
    let is_from_memory =
        history.redis_outage().is_some() || story.aimed().is_some_and(|entry| entry.is_in_memory);
    let has_a_write = history.writes().next().is_some();
    if let Some(note) =
        history.notes.iter().find(|note| note.contains(REPEATED) && is_from_memory && !has_a_write)
    {
        let evidence = format!(
            "{note} No write had changed the data, and the value was being served from process memory."
        );
        return vec![Finding::new(Kind::ValueChangedInMemory, evidence)];
    }
    if let Some(outage) = history.redis_outage() {
        let during = || reads.iter().filter(|read| read.sent < outage.end && read.done > outage.start);
        // The lone request explains only those whose fate was the same.
        let fits = |finding: &&Finding| match finding.kind {
            _ if finding.harm.is_some() => false,
            Kind::RedisErrorFailsRequest => during().any(|read| read.failure == Some(Failure::Status)),
            Kind::NoCircuitBreaker => !has_duplicates && during().any(|read| read.latency() > slo),
            Kind::NoRedisTimeout => during().any(|read| read.latency() > slo),
            Kind::OtherKeyNeedsRedis => during().next().is_some(),
            _ => false,
        };
        return history.findings.iter().filter(fits).cloned().collect();
    }
    let Some(entry) = story.aimed() else { return Vec::new() };
    let mut locked: Vec<_> = [entry].into_iter().chain(story.around(entry)).collect();
    locked.dedup_by_key(|it| &it.locked_by);
    let locks = locked.into_iter().map(|it| tenures(story, it)).collect();
    let hurt = Hurt { story, entry, reads, fills: story.fills(entry), locks, slo };
    let found = match history.fault(FaultKind::StopPostgres) {
        Some((from, to)) => hurt.without_postgres(from, to.unwrap_or(Micros::MAX), was_never_refilled),
        None => {
            let of_the_holder =
                hurt.holder_gone().or_else(|| hurt.caller_left()).or_else(|| hurt.pool_starved());
            of_the_holder.or_else(|| hurt.of_waiters().filter(|_| !has_duplicates)).into_iter().collect()
        }
    };
    found.into_iter().map(|finding| finding.of_entry(&entry.id)).collect()
}

impl Hurt<'_> {
    fn without_postgres(&self, from: Micros, to: Micros, was_never_refilled: bool) -> Vec<Finding> {
        let story = self.story;
        let failed_fills =
            self.fills.iter().filter(|fill| fill.act == Act::FailedFill).map(|fill| fill.ended);
        let mut refusals: Vec<Micros> = story.history.refusals.iter().copied().chain(failed_fills).collect();
        refusals.retain(|at| (from..to).contains(at));
        let Some(&refused) = refusals.iter().min() else { return Vec::new() };
        let refusal = format!("Postgres refused the service at {}", story.time(refused));

        let is_kept = |it: &&Tenure| {
            it.freed.is_none() && refusals.iter().any(|at| (it.claim.at..it.end()).contains(at))
        };
        let leaked = self
            .locks
            .iter()
            .flatten()
            .filter(is_kept)
            .find(|it| it.end() - it.claim.at > self.slo && it.end() > to);
        let has_waited = self.reads.iter().any(|read| read.latency() > self.slo);
        let leaked = leaked.filter(|_| was_never_refilled || has_waited).map(|tenure| {
            let evidence = format!(
                "{}, and {refusal}. It was never freed, and {}.",
                tenure.told(story),
                self.lease(tenure)
            );
            Finding::new(Kind::LockLeaked, evidence)
        });

        let is_unfounded = |store: &&Operation| {
            store.at > refused
                && store.at < to
                && self.fills.iter().all(|fill| fill.act != Act::Fill || fill.ended > store.at)
        };
        let cached = story.stores(self.entry).find(is_unfounded).and_then(|store| {
            let later = || self.reads.iter().filter(|read| read.done > store.at);
            let wrong = later().filter(|read| read.failure == Some(Failure::WrongAnswer)).count();
            let failed_after =
                later().filter(|read| read.sent > to && read.failure == Some(Failure::Status)).count();
            let then = match () {
                () if wrong > 0 => {
                    format!("{} then got an answer without its data", count(wrong as u64, "user"))
                }
                () if failed_after > 0 && was_never_refilled => {
                    format!("{} failed after Postgres was back", count(failed_after as u64, "user"))
                }
                () => return None,
            };
            let evidence = format!("{refusal}. With no answer from it, {}, and {then}.", story.tell(store));
            Some(Finding::new(Kind::ErrorCached, evidence))
        });

        let failed = self
            .reads
            .iter()
            .filter(|read| read.failure.is_some() && read.done > refused && read.sent < to)
            .count();
        let miss = story.of_entry(self.entry).find(|it| it.act == Act::Miss && it.at < to);
        let gone = miss.map_or("The entry had expired".into(), |miss| story.tell(miss));
        let evidence = format!(
            "{gone}, and {refusal}. Then {} failed, and got no previous value.",
            count(failed as u64, "user")
        );
        let uncovered = (failed > 0 && cached.is_none()).then(|| Finding::new(Kind::NoStaleCopy, evidence));
        [leaked, cached, uncovered].into_iter().flatten().collect()
    }

    fn lease(&self, tenure: &Tenure) -> String {
        tenure.lapses.map_or("the lock had no lease".into(), |at| {
            format!("the lease lasted until {}", self.story.time(at))
        })
    }

    fn holder_gone(&self) -> Option<Finding> {
        let story = self.story;
        let (struck, node) = story.struck()?;
        let fate = if story.history.fault(FaultKind::KillHolder).is_some() { "killed" } else { "frozen" };
        let held = self
            .locks
            .iter()
            .filter_map(|all| all.iter().rfind(|it| it.claim.node == node && it.claim.at < struck));
        let tenure = held.max_by_key(|it| it.end())?;
        let waiting = self.reads.iter().filter(|read| read.done > struck && read.sent < tenure.end()).count();
        let longest = self.reads.iter().map(|read| read.latency()).max()?;
        let next = self.fills.iter().find(|fill| fill.at > struck && fill.node != node);
        let (kind, then) = match tenure.lapses {
            _ if waiting == 0 || tenure.freed.is_some_and(|freed| freed.at - struck < self.slo) => {
                return None;
            }
            None => (Kind::LockWithoutLease, "nobody else could take it".into()),
            Some(lapses)
                if lapses - struck > self.slo - self.query() / 2
                    && next.is_none_or(|it| it.at + BLUR > lapses) =>
            {
                (Kind::LongLease, "nobody else filled the entry before that".into())
            }
            Some(lapses) => {
                let last = self.reads.iter().map(|read| read.done).max()?;
                let is_left = longest > self.slo && next.map_or(last, |it| it.at) > lapses + SECOND;
                let then = format!(
                    "nobody had begun another fill by {}",
                    story.time(next.map_or(last, |it| it.at - BLUR))
                );
                is_left.then_some((Kind::WaitersNeverRetry, then))?
            }
        };
        let evidence = format!(
            "{}, and was {fate} at {}. Then {}, and {then}.",
            tenure.told(story),
            story.time(struck),
            self.lease(tenure)
        );
        Some(Finding::new(kind, evidence))
    }

    fn query(&self) -> Micros {
        (self.story.history.header.query_ms.unwrap_or_default() * 1000.0) as Micros
    }

    fn caller_left(&self) -> Option<Finding> {
        let story = self.story;
        let (left, _) = story.history.fault(FaultKind::CallerLeaves)?;
        let fill = self.fills.first()?;
        let start = format!("{}, and its caller left at {}", story.tell(fill), story.time(left));
        let kept = self
            .locks
            .iter()
            .filter_map(|all| all.first())
            .find(|it| it.freed.is_none() && it.end() - left > self.slo - self.query());
        let stored = story.stores(self.entry).any(|it| it.node == fill.node && it.at < fill.ended + SECOND);
        let is_abandoned = fill.act == Act::FailedFill || (self.entry.is_in_redis && !stored);
        if let Some(tenure) =
            kept.filter(|_| is_abandoned && self.reads.iter().any(|read| read.latency() > self.slo))
        {
            let evidence = format!(
                "{start}. It stored nothing and never freed `{}`, and {}.",
                tenure.claim.name,
                self.lease(tenure)
            );
            return Some(Finding::new(Kind::LockLeaked, evidence));
        }
        let is_its_victim = |read: &&&Request| {
            read.failure.is_some()
                && read.instance == fill.node
                && read.done > left
                && (read.sent < fill.ended + BLUR)
        };
        let victims = self.reads.iter().filter(is_its_victim).count() as u64;
        // A client may drop a query without telling Postgres. Its waiters then fail before the answer comes.
        let were_early =
            self.reads.iter().filter(is_its_victim).all(|read| read.done < left + self.query() / 4);
        let is_its_alone = self.reads.iter().all(|read| read.instance == fill.node);
        let how = match fill.act {
            Act::FailedFill => format!("The query was cut off at {}", story.time(fill.ended)),
            _ if is_abandoned || (were_early && is_its_alone) => "The query's answer was not used".into(),
            _ => return None,
        };
        let evidence = format!(
            "{start}. {how}, and {} who were waiting on that instance failed.",
            count(victims, "user")
        );
        (victims > 0).then(|| Finding::new(Kind::FillCancelled, evidence))
    }

    /// Those who wait for a lock in Postgres each keep a connection, and the holder needs one more.
    fn pool_starved(&self) -> Option<Finding> {
        let story = self.story;
        let asked = || story.of_lock(self.entry).filter(|it| it.act == Act::AwaitLock);
        asked().find_map(|taken| {
            let idle = taken.ended..taken.ended + SECOND.max(self.query());
            let is_filling = self.fills.iter().any(|fill| fill.at < idle.end && fill.ended > idle.start);
            let waiters = asked().filter(|it| it.node == taken.node && it.at < idle.start + SECOND / 2 && it.ended > idle.end);
            let is_next = asked().any(|it| idle.contains(&it.ended) && !std::ptr::eq(it, taken));
            let waiters = waiters.count() as u64;
            let evidence = format!(
                "{} got the lock in Postgres at {}, and had begun no fill by {}. Meanwhile, {} of its own sat in Postgres, waiting for that lock.",
                node_name(taken.node),
                story.time(taken.ended),
                story.time(idle.end),
                count(waiters, "other connection")
            );
            (waiters > 0 && !is_filling && !is_next).then(|| Finding::new(Kind::PoolStarved, evidence))
        })
    }

    fn of_waiters(&self) -> Option<Finding> {
        let story = self.story;
        let first = self.fills.first().filter(|_| self.entry.is_shared)?;
        let fill = self.fills.iter().find(|fill| fill.act == Act::Fill).unwrap_or(first);
        let stored = story.stores(self.entry).find(|it| it.at >= fill.ended).map_or(fill.ended, |it| it.at);
        let span = format!("{}, and the value was there at {}", story.tell(fill), story.time(stored));
        let with = |failure| self.reads.iter().filter(move |read| read.failure == Some(failure));
        let users = |number: usize| count(number as u64, "user");

        let refused = with(Failure::Status).filter(|read| read.done < fill.ended).count();
        let wrong = with(Failure::WrongAnswer).count();
        let late = self.reads.iter().filter(|read| read.sent < stored && read.done > stored + self.query());
        let (kind, then) = if wrong > 0 && with(Failure::WrongAnswer).all(|read| read.sent < stored + BLUR) {
            (
                Kind::WaitersGetNothing,
                format!(
                    "{} who came before that got an answer without its data, and nobody who came later did",
                    users(wrong)
                ),
            )
        } else if refused > 0 && fill.act == Act::Fill {
            (Kind::WaitersGiveUp, format!("{} had been sent away with an error by then", users(refused)))
        } else {
            let last = late.map(|read| read.done).max()?;
            (
                Kind::WaitersWakeLate,
                format!(
                    "The last user who had come before that waited {} more",
                    duration(millis(last - stored))
                ),
            )
        };
        Some(Finding::new(kind, format!("{span}. {then}.")))
    }
}
