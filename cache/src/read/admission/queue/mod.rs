//! Which waiting load goes next, and which are refused. Time is passed in, and nothing here waits.
//!
//! - An admitted load still has a round trip to Redis before it. So more are admitted than may run: as many
//!   more as ended in the last two round trips, which is none when the origin stalls.
//! - As in CoDel, a queue is judged by how long it has stood, not by its length. Once it stands, the newest load
//!   gets one turn in four, so that a lone reader does not wait for a whole batch.
//! - The load that last gained a reader gets every other turn, so that a hot key does not wait behind cold ones.
//! - While it grows steadily or readers are being lost, the newest get every turn, since they are the likeliest
//!   to be still there.
//! - A load is refused only if it could not end before its readers leave, as others were seen to. Readers that
//!   never leave are refused only after half a minute of steady growth.
//! - Keys that are known to be slow get half of the turns. A ninth is kept from any one crowd of unknown
//!   keys, until loads that began after they came have ended.

mod leavers;
mod trend;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use leavers::Leavers;
use tokio::sync::oneshot;
use trend::Trend;

use super::capacity::{Capacity, Demand, Sample};

/// A load is slow if it takes this long, and `SLOW_FACTOR` times as long as the usual one.
pub const SLOW: Duration = Duration::from_millis(250);
const SLOW_FACTOR: u32 = 8;
/// A queue that has grown steadily for this many times `queue_wait` will not be served, however patient it is.
const LONGEST_GROWTH: u32 = 60;
const NEWEST_ONE_IN: u64 = 4;
/// The weight of a new sample in a moving average.
const SMOOTHING: f64 = 1.0 / 16.0;

/// A load's number, in order of coming.
pub type Id = u64;

pub struct Waiter {
    /// When its first reader came.
    pub arrived: Instant,
    pub is_slow: bool,
    /// Told if it is admitted, and dropped if it is refused.
    pub admit: oneshot::Sender<()>,
}

struct Queued {
    /// When it took its place.
    since: Instant,
    /// When its latest reader came.
    wanted: Instant,
    waiter: Waiter,
}

struct Admitted {
    at: Instant,
    is_slow: bool,
    is_reserve: bool,
    /// Every load with a lower number had come by then.
    before: Id,
}

pub struct Queue {
    capacity: Capacity,
    queue_wait: Duration,
    next: Id,
    quick: BTreeMap<Id, Queued>,
    slow: BTreeMap<Id, Queued>,
    admitted: HashMap<Id, Admitted>,
    in_reserve: usize,
    last_admitted: Instant,
    /// Loads with lower numbers have seen a load begin and end.
    overtaken: Id,
    ends: VecDeque<Instant>,
    /// From admission to asking for a turn.
    round_trip: Duration,
    /// The geometric mean of load times, which a few slow ones hardly move.
    usual_load: Option<Duration>,
    /// The length past which a queue that stands counts as growing.
    bound: Option<usize>,
    trend: Trend,
    /// When a load was last refused, and for having waited how long.
    refusal: Option<(Instant, Duration)>,
    leavers: Option<Leavers>,
    /// When a turn last began, ended or was added.
    last_progress: Instant,
    /// Counts the loads admitted from the line. The newest goes when it comes to a multiple.
    taken: u64,
    last_wanted: Option<Id>,
}

impl Queue {
    pub fn new(cap: Option<usize>, queue_wait: Duration, now: Instant) -> Self {
        Self {
            capacity: Capacity::new(cap, now),
            queue_wait,
            next: 0,
            quick: BTreeMap::new(),
            slow: BTreeMap::new(),
            admitted: HashMap::new(),
            in_reserve: 0,
            last_admitted: now,
            overtaken: 0,
            ends: VecDeque::new(),
            round_trip: Duration::ZERO,
            usual_load: None,
            bound: None,
            trend: Trend::new(now),
            refusal: None,
            leavers: None,
            last_progress: now,
            taken: 0,
            last_wanted: None,
        }
    }

    pub fn cap(&self) -> usize {
        self.capacity.get()
    }

    pub fn is_slow(&self, load_time: Duration) -> bool {
        load_time >= SLOW && self.usual_load.is_some_and(|usual| load_time >= usual * SLOW_FACTOR)
    }

    fn patience(&self) -> Duration {
        self.queue_wait.max(2 * self.usual_load.unwrap_or_default())
    }

    fn is_recent(&self, event: Option<Instant>, now: Instant) -> bool {
        event.is_some_and(|event| now - event < self.patience())
    }

    fn is_losing(&self, now: Instant) -> bool {
        self.is_recent(self.leavers.as_ref().map(|leavers| leavers.last), now)
            || self.is_recent(self.refusal.map(|(at, _)| at), now)
    }

    fn grows_steadily(&self) -> bool {
        self.trend.is_steady && self.bound.is_some_and(|bound| self.quick.len() > bound)
    }

    fn has_waiters(&self) -> bool {
        !self.quick.is_empty() || !self.slow.is_empty()
    }

    /// How long the oldest quick load has had its place.
    fn stood(&self, now: Instant) -> Duration {
        self.quick.first_key_value().map_or(Duration::ZERO, |(_, first)| now - first.since)
    }

    /// Of the first load's latest reader.
    fn longest_wait(&self, now: Instant) -> Duration {
        self.quick.first_key_value().map_or(Duration::ZERO, |(_, first)| now - first.wanted)
    }

    fn number(&mut self) -> Id {
        self.next += 1;
        self.next - 1
    }

    pub fn join(&mut self, waiter: Waiter, now: Instant) -> Id {
        let id = self.number();
        if self.admitted.is_empty() {
            self.capacity.idle(now);
            self.progressed(now);
        }
        if self.quick.is_empty() {
            self.trend = Trend::new(now);
        }
        self.trend.keys += usize::from(!waiter.is_slow);
        let line = if waiter.is_slow { &mut self.slow } else { &mut self.quick };
        line.insert(id, Queued { since: now, wanted: now, waiter });
        self.dispatch(now);
        self.shed(now);
        id
    }

    /// Admits a load that continues work already admitted.
    pub fn skip(&mut self, now: Instant) -> Id {
        let id = self.number();
        self.admitted.insert(id, Admitted { at: now, is_slow: false, is_reserve: false, before: 0 });
        id
    }

    /// Another reader wants this load. While the newest go first, that makes it the newest.
    pub fn renew(&mut self, id: Id, now: Instant) -> Id {
        self.trend.repeats += usize::from(self.quick.contains_key(&id));
        self.quick.entry(id).and_modify(|queued| queued.wanted = now);
        if self.is_losing(now)
            && let Some(queued) = self.quick.remove(&id)
        {
            let id = self.number();
            self.quick.insert(id, Queued { since: now, ..queued });
            return id;
        }
        self.last_wanted = self.quick.contains_key(&id).then_some(id).or(self.last_wanted);
        id
    }

    /// An admitted load is ready for its turn.
    pub fn ready(&mut self, id: Id, now: Instant) {
        if let Some(admitted) = self.admitted.get(&id) {
            let sample = now - admitted.at;
            self.round_trip =
                self.round_trip.mul_f64(1.0 - 4.0 * SMOOTHING) + sample.mul_f64(4.0 * SMOOTHING);
        }
    }

    pub fn progressed(&mut self, now: Instant) {
        self.last_progress = now;
    }

    /// Succeeds once for each time that the turns have stood still.
    pub fn claim_stall(&mut self, now: Instant) -> bool {
        let is_stalled = now - self.last_progress > self.patience();
        if is_stalled {
            self.progressed(now);
        }
        is_stalled
    }

    /// Call it before `leave`, for a load that ran.
    pub fn ran(&mut self, id: Id, sample: &Sample, now: Instant) {
        self.progressed(now);
        let has_waiters = self.has_waiters();
        let lingering = |long| self.admitted.values().filter(|load| now - load.at > long).count();
        let (hangs_after, is_self) = (2 * self.patience(), usize::from(sample.took > 2 * self.patience()));
        self.capacity.unstalled(sample.failed, || lingering(hangs_after).saturating_sub(is_self));
        self.capacity.ran(sample, |long| Demand { has_waiters, lingering: lingering(long) }, now);
        let took = sample.took.max(Duration::from_micros(1));
        let usual = self.usual_load.unwrap_or(took);
        self.usual_load = Some(usual.mul_f64(took.div_duration_f64(usual).powf(SMOOTHING)));
        if let Some(admitted) = self.admitted.get(&id).filter(|admitted| !admitted.is_reserve) {
            self.overtaken = self.overtaken.max(admitted.before);
            self.ends.push_back(now);
        }
    }

    /// `gave_up` says that the load is still needed, and nobody will wait for it any longer.
    pub fn leave(&mut self, id: Id, gave_up: bool, now: Instant) {
        if let Some(admitted) = self.admitted.remove(&id) {
            self.in_reserve -= usize::from(admitted.is_reserve);
            self.dispatch(now);
        } else if let Some(Queued { wanted, .. }) = self.quick.remove(&id)
            && gave_up
        {
            self.lose_reader(now);
            let (enough, window) = (self.cap(), self.patience());
            self.leavers.iter_mut().for_each(|leavers| leavers.add(now - wanted, enough, window));
        }
        self.slow.remove(&id);
    }

    pub fn lose_reader(&mut self, now: Instant) {
        if !self.is_losing(now) {
            self.leavers = None;
        }
        self.leavers.get_or_insert(Leavers::new(now)).last = now;
    }

    pub fn dispatch(&mut self, now: Instant) {
        if self.has_waiters() && now - self.last_progress > 2 * self.patience() && self.capacity.stalled() {
            // What a loader waits for has come after it.
            self.taken = 0;
            self.progressed(now);
        }
        while self.ends.front().is_some_and(|end| now - *end > 2 * self.round_trip) {
            self.ends.pop_front();
        }
        let room = self.cap() + self.ends.len();
        while self.admitted.len() < room {
            let is_reserve = self.admitted.len() - self.in_reserve >= room - self.cap() / 9;
            let next = if is_reserve { self.next_for_reserve(now) } else { self.next_in_line(now) };
            let Some(id) = next else { return };
            let Some(Queued { waiter, .. }) = self.quick.remove(&id).or_else(|| self.slow.remove(&id)) else {
                return;
            };
            self.admitted
                .insert(id, Admitted { at: now, is_slow: waiter.is_slow, is_reserve, before: self.next });
            self.in_reserve += usize::from(is_reserve);
            if !is_reserve {
                self.last_admitted = now;
                self.taken += 1;
            }
            // If it has just left, it is about to say so.
            let _ = waiter.admit.send(());
        }
    }

    fn first(&self, mut ids: impl DoubleEndedIterator<Item = Id>, now: Instant) -> Option<Id> {
        let is_newests_turn = self.taken.is_multiple_of(NEWEST_ONE_IN) && self.stood(now) > self.queue_wait;
        if is_newests_turn || self.is_losing(now) || self.grows_steadily() {
            ids.next_back()
        } else {
            ids.next()
        }
    }

    fn next_in_line(&self, now: Instant) -> Option<Id> {
        let wanted = self.last_wanted.filter(|id| self.quick.contains_key(id));
        if wanted.is_some() && !self.taken.is_multiple_of(2) {
            return wanted;
        }
        let quick = self.first(self.quick.keys().copied(), now);
        let slow = self.first(self.slow.keys().copied(), now).filter(|_| {
            let slow = self.admitted.values().filter(|load| load.is_slow || self.is_slow(now - load.at));
            slow.count() < self.cap().div_ceil(2)
        });
        match (quick, slow) {
            (Some(quick), Some(slow)) => self.first([quick.min(slow), quick.max(slow)].into_iter(), now),
            _ => quick.or(slow),
        }
    }

    fn next_for_reserve(&self, now: Instant) -> Option<Id> {
        self.first(self.quick.range(..self.overtaken).map(|(id, _)| *id), now).or_else(|| {
            let (id, newest) = self.quick.last_key_value()?;
            (newest.waiter.arrived > self.last_admitted).then_some(*id)
        })
    }

    fn shed(&mut self, now: Instant) {
        let patience = self.patience();
        self.trend.note(self.quick.len(), patience, now);
        if self.stood(now) <= patience {
            self.bound = None;
            return;
        }
        self.bound.get_or_insert(self.quick.len() + self.cap());
        let Some(limit) = self.longest_useful_wait(now) else { return };
        let overdue = self.quick.iter().take_while(|(_, queued)| now - queued.since > limit);
        let hopeless: Vec<Id> =
            overdue.filter(|(_, queued)| now - queued.wanted > limit).map(|(id, _)| *id).collect();
        for id in hopeless {
            self.quick.remove(&id);
            self.refusal = Some((now, limit));
        }
    }

    /// `None` unless it is known that a load which has waited longer would answer nobody.
    fn longest_useful_wait(&self, now: Instant) -> Option<Duration> {
        let patience = self.patience();
        let leavers = self.leavers.as_ref().filter(|leavers| self.is_recent(Some(leavers.last), now));
        if let Some(stay) = leavers.and_then(|leavers| leavers.patience(patience, self.longest_wait(now))) {
            // Refusing needs a moment too, and comes only with the next arrival.
            let needed = self.usual_load.unwrap_or_default() + self.round_trip + stay / 20;
            return Some(stay.saturating_sub(needed).max(patience));
        }
        let is_endless = self.grows_steadily() && self.trend.age() > LONGEST_GROWTH * patience;
        let refusal = self.refusal.filter(|(at, _)| self.is_recent(Some(*at), now));
        refusal.map(|(_, limit)| limit).or(is_endless.then_some(patience))
    }
}

#[cfg(test)]
mod tests;
