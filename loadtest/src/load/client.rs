//! Sends one planned request as a user's client would, and records what became of it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;

use super::coding;
use super::connection::Broken;
use super::lane::Lane;
use super::pending::Pending;
use super::pool::Pool;
use super::{Answer, Call, Connection, Reading, Target};
use crate::model::history::{Failure, MarkKind, Micros, Record, Recorder, Request, SentSample, Stream};
use crate::model::pace::Arrival;
use crate::model::scenario::ClientSettings;

/// A kept connection that breaks this soon was likely closed while idle. One that breaks later failed its request.
const CLOSED_WHILE_IDLE: Micros = 250_000;
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// What became of an attempt's connection.
#[derive(Default)]
struct Fate {
    reconnected: bool,
    /// It broke under a request that may have changed something.
    may_have_acted: bool,
}

pub struct Client {
    pub recorder: Recorder,
    pub target: Arc<dyn Target>,
    policy: ClientSettings,
    /// An answer slower than this keeps the service from counting as recovered.
    slo: Micros,
    shard: u16,
    pending: Pending,
    attempts: [AtomicU64; 4],
    last_trouble: AtomicI64,
    /// Version 1 is the seeded data's.
    last_version: AtomicI64,
    pub(super) load_end: watch::Sender<Micros>,
}

impl Client {
    /// A client for load that ends at `horizon`, unless it is stopped sooner.
    pub fn new(
        recorder: Recorder,
        target: Arc<dyn Target>,
        policy: ClientSettings,
        slo: Micros,
        horizon: Micros,
        shard: u16,
    ) -> Arc<Self> {
        Arc::new(Self {
            recorder,
            target,
            policy,
            slo,
            shard,
            pending: Pending::new(horizon),
            attempts: Default::default(),
            last_trouble: AtomicI64::new(0),
            last_version: AtomicI64::new(1),
            load_end: watch::Sender::new(horizon),
        })
    }

    /// Ends the streams now, if the horizon has not already, and marks the end of load.
    pub fn stop(&self) {
        let end = self.recorder.clock.now().min(*self.load_end.borrow());
        self.load_end.send_replace(end);
        self.recorder.mark(MarkKind::LoadEnd, end);
    }

    /// Waits until every request that was sent is recorded. Timeouts bound the wait.
    pub async fn drained(&self) {
        while self.pending.oldest().is_some() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// How long the service is known to have answered everything well, counting from `since` at the earliest.
    pub fn calm_for(&self, since: Micros) -> Micros {
        let now = self.recorder.clock.now();
        let settled = self.pending.oldest().map_or(now, |oldest| oldest.min(now));
        settled - self.last_trouble.load(Ordering::SeqCst).max(since)
    }

    /// Records the offered load ten times a second, for as long as it is polled.
    pub async fn sample_offered_load(&self) -> std::convert::Infallible {
        loop {
            self.record_offered_load();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn record_offered_load(&self) {
        let attempts = self.attempts.each_ref().map(|count| count.load(Ordering::Relaxed));
        self.recorder.record(Record::Sent(SentSample { at: self.recorder.clock.now(), attempts }));
    }

    /// Sends the request of `arrival`, planned for `start` plus its offset. It is pending from this call on,
    /// so the future must be run to its end. `held` is a connection opened beforehand, and its instance.
    pub fn send(
        self: Arc<Self>,
        stream: Stream,
        start: Micros,
        arrival: Arrival,
        held: Option<(usize, Connection)>,
    ) -> impl Future<Output = Request> + Send {
        self.send_from(Lane::default(), stream, start, arrival, held)
    }

    pub(super) fn send_from(
        self: Arc<Self>,
        lane: Lane,
        stream: Stream,
        start: Micros,
        arrival: Arrival,
        mut held: Option<(usize, Connection)>,
    ) -> impl Future<Output = Request> + Send {
        let planned = start + arrival.offset;
        self.pending.begin(planned);
        async move {
            let version =
                (stream == Stream::Write).then(|| self.last_version.fetch_add(1, Ordering::Relaxed) + 1);
            let call = Call { stream, key: arrival.key, version };
            let sent = self.recorder.clock.now();
            let mut request =
                Request { stream, key: call.key, shard: self.shard, planned, sent, ..Request::default() };
            loop {
                let turn = arrival.index + u64::from(request.retries);
                let fate = self.attempt(&lane, &call, turn, held.take(), &mut request).await;
                request.reconnected |= fate.reconnected;
                // A retry would hide that the generator ran out of sockets.
                let is_final = matches!(request.failure, None | Some(Failure::Generator));
                if is_final || fate.may_have_acted || request.caught || request.retries == self.policy.retries
                {
                    break;
                }
                tokio::time::sleep(self.backoff(&request)).await;
                request.retries += 1;
            }
            if !request.caught && (request.failure.is_some() || request.latency() > self.slo) {
                self.last_trouble.fetch_max(request.done, Ordering::SeqCst);
            }
            self.recorder.record(Record::Request(request));
            self.pending.end(planned);
            request
        }
    }

    async fn attempt(
        &self,
        lane: &Lane,
        call: &Call,
        turn: u64,
        held: Option<(usize, Connection)>,
        request: &mut Request,
    ) -> Fate {
        let fleet = self.target.fleet(call.stream);
        let instance = fleet.route(turn);
        let endpoint = &fleet.0[instance];
        let changes = endpoint.changes();
        let pool = lane.pool(fleet, instance);
        let kept = held.filter(|(to, _)| *to == instance).map(|(_, kept)| kept).or_else(|| pool.take());
        self.attempts[call.stream as usize].fetch_add(1, Ordering::Relaxed);

        let mut fate = Fate::default();
        let exchange = self.exchange(call, instance, pool, kept, &mut fate);
        let mut answer =
            tokio::time::timeout(self.policy.timeout, exchange).await.unwrap_or(Err(Failure::Timeout));
        // The time that we take to decode and check the answer is not the service's.
        request.done = self.recorder.clock.now();
        request.caught = changes.is_multiple_of(2) && endpoint.changes() != changes;
        if let Ok(answer) = &mut answer {
            coding::decode(answer).await;
        }
        let reading = match &answer {
            Ok(answer) => self.target.read(call, answer),
            Err(failure) => Reading { failure: Some(*failure), ..Reading::default() },
        };
        request.instance = instance as u16;
        request.status = answer.ok().map(|answer| answer.status().as_u16());
        request.failure = reading.failure;
        request.source = reading.source;
        request.shape = reading.shape;
        request.age_ms = reading.age_ms;
        request.version = call.version.or(reading.version);
        fate
    }

    async fn exchange(
        &self,
        call: &Call,
        instance: usize,
        pool: &Pool,
        mut kept: Option<Connection>,
        fate: &mut Fate,
    ) -> Result<Answer, Failure> {
        let endpoint = &self.target.fleet(call.stream).0[instance];
        let began = self.recorder.clock.now();
        let request = self.target.request(call, instance);
        // A user's write may be a GET.
        let is_safe = request.is_safe && call.stream != Stream::Write;
        // It has one try, which must not be spent on a connection that is closed already.
        fate.reconnected = kept.take_if(|kept| !is_safe && kept.is_stale()).is_some();
        loop {
            let was_kept = kept.is_some();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                // Boxed, so that a request on a kept connection is a small future.
                None => Box::pin(endpoint.connect()).await.map_err(|error| connect_failure(&error))?,
            };
            let broken = match connection.exchange_keeping(request.clone(), self.target.body_limit()).await {
                Ok(answer) => {
                    pool.keep(connection, self.recorder.clock.now());
                    return Ok(answer);
                }
                Err(broken) => broken,
            };
            fate.may_have_acted = !is_safe && !matches!(broken, Broken::Unsent);
            let was_closed_while_idle = was_kept
                && matches!(broken, Broken::Unsent | Broken::Unanswered(_))
                && self.recorder.clock.now() - began < CLOSED_WHILE_IDLE;
            if fate.may_have_acted || !was_closed_while_idle {
                return Err(Failure::Transport);
            }
            fate.reconnected = true;
        }
    }

    fn backoff(&self, request: &Request) -> Duration {
        let pause = self.policy.backoff.saturating_mul(1 << request.retries.min(20)).min(LONGEST_BACKOFF);
        let mut random = SmallRng::seed_from_u64(request.planned as u64 ^ (u64::from(request.retries) << 56));
        pause.mul_f64(random.random_range(0.5..1.5))
    }
}

fn connect_failure(error: &io::Error) -> Failure {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EMFILE | Errno::ENFILE | Errno::EADDRNOTAVAIL | Errno::EADDRINUSE | Errno::ENOBUFS) => {
            Failure::Generator
        }
        _ => Failure::Transport,
    }
}
