//! Tells whoever is fetching a key whether it has been invalidated since. Only such keys have any state.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use super::hearing::Hearing;
use crate::clock::Tick;
use crate::lock;

const STRIPES: usize = 64;

type Stripe = Mutex<HashMap<Arc<str>, Count>>;

#[derive(Default)]
struct Count {
    tickets: usize,
    invalidations: u64,
}

pub struct Tickets {
    stripes: [Arc<Stripe>; STRIPES],
    hasher: RandomState,
}

pub struct Ticket {
    stripe: Arc<Stripe>,
    key: Arc<str>,
    invalidations: u64,
    pub taken: Tick,
    /// The latest subscription when it was taken.
    pub hearing: Arc<Hearing>,
}

impl Tickets {
    pub fn new() -> Self {
        Self { stripes: std::array::from_fn(|_| Arc::default()), hasher: RandomState::new() }
    }

    fn stripe(&self, key: &str) -> &Arc<Stripe> {
        &self.stripes[self.hasher.hash_one(key) as usize % STRIPES]
    }

    pub fn take(&self, key: &str, taken: Tick, hearing: Arc<Hearing>) -> Ticket {
        let (stripe, key) = (self.stripe(key), Arc::<str>::from(key));
        let mut counts = lock(stripe);
        let count = counts.entry(key.clone()).or_default();
        count.tickets += 1;
        Ticket { stripe: stripe.clone(), key, invalidations: count.invalidations, taken, hearing }
    }

    /// Runs `change` with no invalidation of the key in between, and tells it whether the ticket is good.
    /// With `voids`, the key's tickets are void afterwards.
    pub fn with<T>(
        &self,
        key: &str,
        ticket: Option<&Ticket>,
        voids: bool,
        change: impl FnOnce(bool) -> T,
    ) -> T {
        let mut counts = lock(self.stripe(key));
        let Some(count) = counts.get_mut(key) else { return change(false) };
        let is_good = ticket.is_some_and(|ticket| ticket.invalidations == count.invalidations);
        count.invalidations += u64::from(voids);
        change(is_good)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut counts = lock(&self.stripe);
        if let Some(count) = counts.get_mut(&self.key) {
            count.tickets -= 1;
            if count.tickets == 0 {
                counts.remove(&self.key);
            }
        }
    }
}
