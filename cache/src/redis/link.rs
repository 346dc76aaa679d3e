//! One multiplexed connection to a Redis, shared by all commands and replaced when it fails.
//!
//! A pool checkout for each command would cost two more commands and a round trip.
//! A command fails when Redis falls silent, not when it is merely behind other commands or a large reply.

use std::io;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, RedisResult};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::renewal::Watchdog;
use super::scripts::Invocation;
use super::topology::{Connection, Session, Topology};
use crate::event::Events;
use crate::{Event, lock};

/// After a stall of this process, timers fire before replies that have long arrived are read.
const GRACE: Duration = Duration::from_millis(50);
/// The timeout is counted in this many waits, so that a stall of this process counts as one.
const SLICES: u32 = 6;
/// How many timeouts one reply may take from a server that answers on another connection.
const LONGEST_REPLY: u32 = 10;
/// How many timeouts a connection may take to open: Sentinels and a Cluster may first wait for a dead node.
const LONGEST_CONNECT: u32 = 4;
/// How often an address is asked anew where it leads. That takes a connection, so it is seldom.
const ADDRESS_EVERY: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(5);

/// In a task, so that it goes on when the command that asked for it gives up.
type Connecting = Shared<BoxFuture<'static, RedisResult<Arc<Session>>>>;

pub struct Link {
    pub topology: Arc<Topology>,
    pub timeout: Duration,
    state: Mutex<State>,
    failures: AtomicU64,
    /// Told of each failure.
    pub failed: Notify,
    /// Has the subscription send its next heartbeat now.
    pub wants_heartbeat: Notify,
    pub watchdog: Watchdog,
    begun: AtomicU64,
    ended: AtomicU64,
    answered: AtomicU64,
    /// Cloned for as long as a large command is under way.
    uploads: Arc<()>,
    events: Mutex<Vec<Events>>,
}

#[derive(Default)]
struct State {
    session: Option<Arc<Session>>,
    connecting: Option<Connecting>,
    second_opinion: Option<SecondOpinion>,
    warned: Option<Instant>,
}

/// A new connection, opened to learn whether a silent server lives, and closed at once.
struct SecondOpinion {
    asked: Instant,
    is_alive: Arc<AtomicBool>,
    /// What the one before it found, which stands while this one is under way.
    was_alive: bool,
    _task: AbortOnDropHandle<()>,
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    let mut work = pin!(work);
    match timeout(limit, &mut work).await {
        Ok(done) => done,
        Err(_) => timeout(GRACE, work).await.unwrap_or_else(|_| Err(timed_out())),
    }
}

fn timed_out() -> RedisError {
    io::Error::from(io::ErrorKind::TimedOut).into()
}

/// Something else has written under one of our keys, which is no fault of the server's.
pub fn is_wrong_type(error: &RedisError) -> bool {
    error.code() == Some("WRONGTYPE")
}

/// A script has done its work, but could not publish that.
pub fn is_unheard(error: &RedisError) -> bool {
    error.code() == Some("UNHEARD")
}

/// Returns false if the server answers that it will not.
pub fn is_allowed(reply: RedisResult<()>) -> RedisResult<bool> {
    match reply {
        Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => Ok(false),
        reply => reply.map(|()| true),
    }
}

struct CountsEnd<'a>(&'a AtomicU64);

impl Drop for CountsEnd<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Link {
    pub fn new(topology: Topology, timeout: Duration) -> Self {
        Self {
            topology: Arc::new(topology),
            timeout,
            state: Mutex::default(),
            failures: AtomicU64::new(0),
            failed: Notify::new(),
            wants_heartbeat: Notify::new(),
            watchdog: Watchdog::default(),
            begun: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            answered: AtomicU64::new(0),
            uploads: Arc::default(),
            events: Mutex::default(),
        }
    }

    pub fn report_to(&self, events: Events) {
        lock(&self.events).push(events);
    }

    /// How many times it has failed.
    pub fn failures(&self) -> u64 {
        self.failures.load(SeqCst)
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.call(|mut connection| async move { command.query_async(&mut connection).await }).await
    }

    pub async fn pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> RedisResult<T> {
        self.call(|mut connection| async move { commands.query_async(&mut connection).await }).await
    }

    pub async fn invoke<T: FromRedisValue>(&self, script: &Invocation) -> RedisResult<T> {
        let _uploading = script.is_large().then(|| self.uploads.clone());
        self.call(|connection| script.run(connection)).await
    }

    pub async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        send: impl FnOnce(Connection) -> F,
    ) -> RedisResult<T> {
        let session = match self.current() {
            Some(session) => session,
            None => {
                // Boxed, or every command would carry room for it.
                let connect = Box::pin(within(self.timeout, self.session()));
                connect.await.inspect_err(|error| self.fail(error, None))?
            }
        };
        let result = self.await_reply(&session, send(session.connection.clone())).await;
        if let Some(error) = result.as_ref().err().filter(|error| !is_wrong_type(error) && !is_unheard(error))
        {
            self.fail(error, Some(&session));
        }
        result
    }

    async fn await_reply<T>(
        &self,
        session: &Session,
        reply: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let (mut reply, mut silent) = (pin!(reply), 0);
        let (place, _ends) = (self.begun.fetch_add(1, Relaxed), CountsEnd(&self.ended));
        loop {
            // Later commands prove nothing: in a Cluster they may go to another node.
            let (is_behind_others, answered) =
                (self.ended.load(Relaxed) < place, self.answered.load(Relaxed));
            if let Ok(reply) = timeout(self.timeout / SLICES, &mut reply).await {
                self.answered.fetch_add(1, Relaxed);
                return reply;
            }
            silent = if is_behind_others && self.answered.load(Relaxed) != answered { 0 } else { silent + 1 };
            let is_alive = silent >= SLICES / 3 && self.answers_elsewhere(session);
            if silent >= SLICES && !(is_alive && silent < SLICES * LONGEST_REPLY) {
                match timeout(GRACE, &mut reply).await {
                    Ok(reply) => return reply,
                    Err(_) if silent < SLICES * LONGEST_REPLY && self.answers_elsewhere(session) => {}
                    Err(_) => return Err(timed_out()),
                }
            }
        }
    }

    /// Whether the session's servers have lately answered on a new connection. If that is not known, asks.
    fn answers_elsewhere(&self, session: &Session) -> bool {
        // A large reply delays no heartbeat, so only a large command can explain one that is missing.
        let is_cut_off = session.is_unheard.load(Relaxed) && Arc::strong_count(&self.uploads) == 1;
        if session.closed.is_cancelled() || is_cut_off {
            return false;
        }
        let last = &mut lock(&self.state).second_opinion;
        if let Some(last) = last.as_ref().filter(|last| last.asked.elapsed() < self.timeout) {
            return last.was_alive || last.is_alive.load(Relaxed);
        }
        let recent = last.as_ref().filter(|last| last.asked.elapsed() < self.timeout * 2);
        let was_alive = recent.is_some_and(|last| last.is_alive.load(Relaxed));
        let (topology, timeout, identity) = (self.topology.clone(), self.timeout, session.identity.clone());
        let is_alive = Arc::new(AtomicBool::new(false));
        let verdict = is_alive.clone();
        let task = tokio::spawn(async move {
            let other = within(timeout, topology.connect(timeout)).await;
            verdict.store(other.is_ok_and(|other| other.identity == identity), Relaxed);
        });
        let _task = AbortOnDropHandle::new(task);
        *last = Some(SecondOpinion { asked: Instant::now(), is_alive, was_alive, _task });
        was_alive
    }

    /// Counts a failure, and closes the session unless its server answered and is still the primary.
    pub fn fail(&self, error: &RedisError, session: Option<&Arc<Session>>) {
        let mut state = lock(&self.state);
        // After a failover the old primary still answers, as a replica. The only script that is not
        // loaded again when it is missing is the witness.
        let is_lost = matches!(error.code(), None | Some("READONLY" | "MASTERDOWN" | "NOAUTH" | "NOSCRIPT"));
        if let Some(session) = session.filter(|_| is_lost) {
            state.session.take_if(|current| Arc::ptr_eq(current, session));
            session.closed.cancel();
        }
        self.failures.fetch_add(1, SeqCst);
        let warns = state.warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY);
        if warns {
            state.warned = Some(Instant::now());
        }
        drop(state);
        if warns {
            tracing::warn!(%error, address = self.topology.address(), "Redis failed");
        }
        self.failed.notify_waiters();
        let events = lock(&self.events).clone();
        events.iter().for_each(|events| events.emit(Event::RedisFailed, ""));
    }

    pub fn current(&self) -> Option<Arc<Session>> {
        lock(&self.state).session.clone()
    }

    /// The session, after connecting if there is none.
    pub async fn session(&self) -> RedisResult<Arc<Session>> {
        let connecting = {
            let mut state = lock(&self.state);
            if let Some(session) = &state.session {
                return Ok(session.clone());
            }
            // An attempt may have failed long ago, with nobody waiting for it.
            state.connecting.take_if(|attempt| matches!(attempt.clone().now_or_never(), Some(Err(_))));
            state.connecting.get_or_insert_with(|| self.connect()).clone()
        };
        let connected = connecting.clone().await;
        let mut state = lock(&self.state);
        if state.connecting.take_if(|attempt| attempt.ptr_eq(&connecting)).is_some() {
            state.session = connected.clone().ok();
        }
        connected
    }

    fn connect(&self) -> Connecting {
        let (topology, timeout) = (self.topology.clone(), self.timeout);
        let connect = async move { within(timeout * LONGEST_CONNECT, topology.connect(timeout)).await };
        let task = AbortOnDropHandle::new(tokio::spawn(connect));
        async { task.await.map_err(io::Error::other)?.map(Arc::new) }.boxed().shared()
    }

    /// Leaves an old primary that still answers, once its address, Sentinels or the Cluster lead to another.
    pub async fn follow_primaries(&self, heartbeat: Duration) {
        let every = if matches!(*self.topology, Topology::Server(_)) { ADDRESS_EVERY } else { heartbeat };
        loop {
            tokio::time::sleep(every).await;
            if let Some(session) = self.current()
                && self.topology.has_moved(&session, self.timeout).await
            {
                self.fail(&io::Error::other("another server is the primary now").into(), Some(&session));
            }
        }
    }
}
