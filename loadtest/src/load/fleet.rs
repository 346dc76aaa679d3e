//! The instances of a service, as a load balancer sees them.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::{Connection, Tls};
use crate::model::history::{Micros, SECOND};
use crate::model::lock;

/// As a real client's pool would, or the connections of one bad moment would burden the service to the end.
const KEPT_IDLE: Micros = 10 * SECOND;
/// Short, so that a send never waits for a slow answer.
const LOOKS_FOR: Duration = Duration::from_millis(3);

pub struct Endpoint {
    address: Mutex<SocketAddr>,
    pub tls: Option<Tls>,
    /// Each with the time of its last use, the oldest first.
    idle: Mutex<VecDeque<(Micros, Connection)>>,
    /// Counts the connections that have become idle.
    freed: AtomicU32,
    /// Goes up by one when the instance is taken out, and again when it returns: odd means out.
    changes: AtomicU32,
}

impl Endpoint {
    pub fn new(address: SocketAddr, tls: Option<Tls>) -> Self {
        Self {
            address: address.into(),
            tls,
            idle: Mutex::default(),
            freed: AtomicU32::new(0),
            changes: AtomicU32::new(0),
        }
    }

    pub fn address(&self) -> SocketAddr {
        *lock(&self.address)
    }

    /// For an instance that has been started again.
    pub fn move_to(&self, address: SocketAddr) {
        *lock(&self.address) = address;
        lock(&self.idle).clear();
    }

    pub async fn connect(&self) -> io::Result<Connection> {
        Connection::open(self.address(), self.tls.as_ref()).await
    }

    pub fn set_out(&self, out: bool) {
        if self.is_out() != out {
            self.changes.fetch_add(1, Ordering::SeqCst);
        }
    }

    pub fn is_out(&self) -> bool {
        self.changes() % 2 == 1
    }

    pub(super) fn changes(&self) -> u32 {
        self.changes.load(Ordering::SeqCst)
    }

    pub(super) fn take_idle(&self) -> Option<Connection> {
        lock(&self.idle).pop_back().map(|(_, kept)| kept)
    }

    /// A generator that is behind has answers lying unread, whose connections are as good as idle. Opening new ones
    /// costs far more, and would put it further behind. So this reads on for as long as each look frees some.
    pub(super) async fn take_freed(&self) -> Option<Connection> {
        let began = Instant::now();
        loop {
            let freed = self.freed.load(Ordering::Relaxed);
            tokio::task::yield_now().await;
            let idle = self.take_idle();
            if idle.is_some() || self.freed.load(Ordering::Relaxed) == freed || began.elapsed() > LOOKS_FOR {
                return idle;
            }
        }
    }

    pub(super) fn keep_idle(&self, connection: Connection, now: Micros) {
        let mut idle = lock(&self.idle);
        // One at a time, so that closing a whole herd's connections does not hold up a send.
        let expired = idle.pop_front_if(|(used, _)| now - *used > KEPT_IDLE);
        if connection.is_open() {
            idle.push_back((now, connection));
            self.freed.fetch_add(1, Ordering::Relaxed);
        }
        drop((idle, expired));
    }
}

/// At least one endpoint.
pub struct Fleet(pub Vec<Endpoint>);

impl Fleet {
    /// The instance for the request at this place in the schedule: each in turn, among those in service.
    pub fn route(&self, index: u64) -> usize {
        let count = self.0.len() as u64;
        let usual = (index % count) as usize;
        if !self.0[usual].is_out() {
            return usual;
        }
        let survivors: Vec<usize> =
            (0..self.0.len()).filter(|instance| !self.0[*instance].is_out()).collect();
        (index / count).checked_rem(survivors.len() as u64).map_or(usual, |turn| survivors[turn as usize])
    }
}
