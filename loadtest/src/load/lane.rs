//! Where a stream's requests are sent from.
//!
//! A fast stream is dealt out among event loops. Each has connections of its own, so a request is planned, sent and
//! answered on one thread, and wakes no other. A slow one stays on the runtime, and shares the herd's connections.

use std::sync::Arc;
use std::thread::available_parallelism;

use tokio::runtime::Handle;

use super::Fleet;
use super::pool::Pool;
use crate::host::event_loop::EventLoop;

/// A loop of its own is worth having for this many requests a second, and can send them even with large answers.
const RATE_OF_A_LOOP: usize = 4000;

/// The default is the runtime's. A loop lasts until the last request that was sent from it is recorded.
#[derive(Clone, Default)]
pub struct Lane(Option<Arc<Own>>);

struct Own {
    /// One for each instance.
    pools: Vec<Pool>,
    event_loop: EventLoop,
}

impl Lane {
    /// Those for so many requests a second: at least one.
    pub fn all_for(rate: usize, fleet: &Fleet) -> Vec<Self> {
        // One core is left to the history and to a service on this machine. A loop that shared it would often be late.
        let cores = available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
        Self::start(cores.min(rate / RATE_OF_A_LOOP), fleet)
    }

    /// With no loop to be had, the runtime's lane.
    pub fn start(loops: usize, fleet: &Fleet) -> Vec<Self> {
        let own = |_| {
            let pools = fleet.0.iter().map(|_| Pool::default()).collect();
            Some(Self(Some(Arc::new(Own { pools, event_loop: EventLoop::start("lane").ok()? }))))
        };
        let lanes: Vec<_> = (0..loops).map_while(own).collect();
        if lanes.is_empty() { vec![Self::default()] } else { lanes }
    }

    pub fn runtime(&self) -> Handle {
        self.0.as_ref().map_or_else(Handle::current, |own| own.event_loop.handle.clone())
    }

    pub fn pool<'a>(&'a self, fleet: &'a Fleet, instance: usize) -> &'a Pool {
        self.0.as_ref().map_or(&fleet.0[instance].pool, |own| &own.pools[instance])
    }
}
