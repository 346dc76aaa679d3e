//! How far one subscription has vouched for the entries that were kept under it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::clock::Tick;

pub struct Hearing {
    pub began: Tick,
    heard: AtomicU64,
    trusted_until: AtomicU64,
}

impl Hearing {
    pub fn new(began: Tick) -> Self {
        Self { began, heard: AtomicU64::new(0), trusted_until: AtomicU64::new(0) }
    }

    /// Every message that was published before this tick has been heard.
    #[inline]
    pub fn heard(&self) -> Tick {
        Tick(self.heard.load(SeqCst))
    }

    #[inline]
    pub fn is_trusted(&self, now: Tick) -> bool {
        now.0 < self.trusted_until.load(SeqCst)
    }

    pub fn hear(&self, sent: Tick, trusted_until: Tick) {
        self.heard.store(sent.0, SeqCst);
        self.trusted_until.store(trusted_until.0, SeqCst);
    }

    pub fn end(&self) {
        self.trusted_until.store(0, SeqCst);
    }
}
