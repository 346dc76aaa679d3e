//! Which waiting load goes next, and which are refused. Time is passed in, and nothing here waits.
//!
//! - An admitted load still has a round trip to Redis before it. So more are admitted than may run: as many
//!   more as ended in the last two round trips, which is none when the origin stalls.
//! - As in CoDel, a queue is judged by how long it has stood, not by its length. One that stands and drains
//!   is a burst, and is served. One that stands and grows is overload, and its old end is refused, unless the
//!   cache is warming and its readers are willing to wait.
//! - While readers are being lost, the newest go first, since they are the likeliest to be still there.
//! - Keys that are known to be slow get half of the turns. A ninth is kept from any one crowd of unknown
//!   keys, until loads that began after they came have ended.

mod trend;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use trend::Trend;

/// A load is slow if it takes this long, and `SLOW_FACTOR` times as long as the usual one.
pub const SLOW: Duration = Duration::from_millis(250);
const SLOW_FACTOR: u32 = 8;
/// A queue that has stood for this many times `queue_wait` is overload, however slowly it grows.
const LONGEST_STAND: u32 = 8;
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

struct Admitted {
    at: Instant,
    is_slow: bool,
    is_reserve: bool,
    /// Every load with a lower number had come by then.
    before: Id,
}

pub struct Queue {
    cap: usize,
    queue_wait: Duration,
    next: Id,
    /// Each with the time at which it took its place.
    quick: BTreeMap<Id, (Instant, Waiter)>,
    slow: BTreeMap<Id, (Instant, Waiter)>,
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
    last_refusal: Option<Instant>,
    last_loss: Option<Instant>,
}

impl Queue {
    pub fn new(cap: usize, queue_wait: Duration, now: Instant) -> Self {
        Self {
            cap,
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
            last_refusal: None,
            last_loss: None,
        }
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

    fn number(&mut self) -> Id {
        self.next += 1;
        self.next - 1
    }

    pub fn join(&mut self, waiter: Waiter, now: Instant) -> Id {
        let id = self.number();
        if self.quick.is_empty() {
            self.trend = Trend::new(now);
        }
        self.trend.keys += usize::from(!waiter.is_slow);
        if waiter.is_slow { &mut self.slow } else { &mut self.quick }.insert(id, (now, waiter));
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
        if self.is_recent(self.last_loss, now)
            && let Some((_, waiter)) = self.quick.remove(&id)
        {
            let id = self.number();
            self.quick.insert(id, (now, waiter));
            return id;
        }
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

    /// Call it before `leave`, for a load that ran.
    pub fn ran(&mut self, id: Id, load_time: Duration, now: Instant) {
        let sample = load_time.max(Duration::from_micros(1));
        let usual = self.usual_load.unwrap_or(sample);
        self.usual_load = Some(usual.mul_f64(sample.div_duration_f64(usual).powf(SMOOTHING)));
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
        } else if self.quick.remove(&id).is_some() && gave_up {
            self.lose_reader(now);
        }
        self.slow.remove(&id);
    }

    pub fn lose_reader(&mut self, now: Instant) {
        self.last_loss = Some(now);
    }

    fn dispatch(&mut self, now: Instant) {
        while self.ends.front().is_some_and(|end| now - *end > 2 * self.round_trip) {
            self.ends.pop_front();
        }
        let room = self.cap + self.ends.len();
        while self.admitted.len() < room {
            let is_reserve = self.admitted.len() - self.in_reserve >= room - self.cap / 9;
            let next = if is_reserve { self.next_for_reserve(now) } else { self.next_in_line(now) };
            let Some(id) = next else { return };
            let Some((_, waiter)) = self.quick.remove(&id).or_else(|| self.slow.remove(&id)) else { return };
            self.admitted
                .insert(id, Admitted { at: now, is_slow: waiter.is_slow, is_reserve, before: self.next });
            self.in_reserve += usize::from(is_reserve);
            if !is_reserve {
                self.last_admitted = now;
            }
            // If it has just left, it is about to say so.
            let _ = waiter.admit.send(());
        }
    }

    fn first(&self, mut ids: impl DoubleEndedIterator<Item = Id>, now: Instant) -> Option<Id> {
        if self.is_recent(self.last_loss, now) { ids.next_back() } else { ids.next() }
    }

    fn next_in_line(&self, now: Instant) -> Option<Id> {
        let quick = self.first(self.quick.keys().copied(), now);
        let slow = self.first(self.slow.keys().copied(), now).filter(|_| {
            let slow = self.admitted.values().filter(|load| load.is_slow || self.is_slow(now - load.at));
            slow.count() < self.cap.div_ceil(2)
        });
        match (quick, slow) {
            (Some(quick), Some(slow)) => self.first([quick.min(slow), quick.max(slow)].into_iter(), now),
            _ => quick.or(slow),
        }
    }

    fn next_for_reserve(&self, now: Instant) -> Option<Id> {
        self.first(self.quick.range(..self.overtaken).map(|(id, _)| *id), now).or_else(|| {
            let (id, (_, newest)) = self.quick.last_key_value()?;
            (newest.arrived > self.last_admitted).then_some(*id)
        })
    }

    fn shed(&mut self, now: Instant) {
        let patience = self.patience();
        let stood = |queue: &BTreeMap<Id, (Instant, Waiter)>| {
            queue.first_key_value().map_or(Duration::ZERO, |(_, (since, _))| now - *since)
        };
        self.trend.note(self.quick.len(), patience, now);
        if stood(&self.quick) <= patience {
            self.bound = None;
            return;
        }
        let grows = self.quick.len() > *self.bound.get_or_insert(self.quick.len() + self.cap);
        let is_futile = self.trend.is_steady
            || self.is_recent(self.last_loss, now)
            || stood(&self.quick) > LONGEST_STAND * patience;
        if (grows && is_futile) || self.is_recent(self.last_refusal, now) {
            while stood(&self.quick) > patience {
                self.quick.pop_first();
            }
            (self.last_refusal, self.last_loss, self.bound) = (Some(now), Some(now), None);
        }
    }
}

#[cfg(test)]
mod tests;
