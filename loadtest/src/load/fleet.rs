//! The instances of a service, as a load balancer sees them.

use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use super::pool::Pool;
use super::{Connection, Tls};
use crate::model::lock;

pub struct Endpoint {
    address: Mutex<SocketAddr>,
    pub tls: Option<Tls>,
    pub(super) pool: Pool,
    /// Goes up by one when the instance is taken out, and again when it returns: odd means out.
    changes: AtomicU32,
}

impl Endpoint {
    pub fn new(address: SocketAddr, tls: Option<Tls>) -> Self {
        Self { address: address.into(), tls, pool: Pool::default(), changes: AtomicU32::new(0) }
    }

    pub fn address(&self) -> SocketAddr {
        *lock(&self.address)
    }

    /// For an instance that has been started again.
    pub fn move_to(&self, address: SocketAddr) {
        *lock(&self.address) = address;
        self.pool.clear();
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
