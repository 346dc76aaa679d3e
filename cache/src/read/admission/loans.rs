//! When a loader gives its turn up to a read from a task that it only seems to have spawned.
//!
//! If that is a mistake, the origin gets one load too many. So at first a few loaders lend, and only when no load
//! ends. With no stated cap, once that has proved right, all lend at once, until it proves wrong.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Admission, Place};
use crate::lock;

const AFTER_A_STALL: usize = 4;
const ASK_AGAIN: Duration = Duration::from_millis(10);

pub struct Loans {
    is_cap_stated: bool,
    is_trusted: bool,
    /// Numbered in order of asking. The newest goes first, since it may be what an earlier loan waits for.
    waiting: BTreeSet<u64>,
    /// Those that were granted for a stall since a load last ended.
    after_a_stall: BTreeSet<u64>,
    asked: u64,
}

/// Asked for, and then granted, until it is dropped.
pub struct Loan<'a> {
    admission: &'a Admission,
    number: u64,
    /// Kept for the lender, so that its turn lets no new load in.
    place: Option<Place>,
}

impl Loans {
    pub fn new(is_cap_stated: bool) -> Self {
        let [waiting, after_a_stall] = Default::default();
        Self { is_cap_stated, is_trusted: false, waiting, after_a_stall, asked: 0 }
    }
}

impl Admission {
    /// Waits until a load may give its turn up.
    pub async fn loan(self: &Arc<Self>) -> Loan<'_> {
        let number = {
            let mut loans = lock(&self.loans);
            loans.asked += 1;
            let number = loans.asked;
            loans.waiting.insert(number);
            number
        };
        let mut loan = Loan { admission: self, number, place: None };
        while !self.grants(number) {
            tokio::time::sleep(ASK_AGAIN).await;
        }
        loan.place = Some(self.skip_queue());
        loan
    }

    fn grants(&self, number: u64) -> bool {
        let loans = &mut *lock(&self.loans);
        let is_next = loans.waiting.last() == Some(&number) && loans.after_a_stall.len() < AFTER_A_STALL;
        if !loans.is_trusted {
            if !(is_next && self.claim_stall()) {
                return false;
            }
            loans.after_a_stall.insert(number);
        }
        loans.waiting.remove(&number)
    }

    /// `waited` says whether its loader turned out to wait for a read that it was taken to have spawned.
    pub fn load_ended(&self, waited: Option<bool>) {
        let mut loans = lock(&self.loans);
        loans.after_a_stall.clear();
        loans.is_trusted = waited.unwrap_or(loans.is_trusted) && !loans.is_cap_stated;
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut loans = lock(&self.admission.loans);
        loans.waiting.remove(&self.number);
        loans.after_a_stall.remove(&self.number);
    }
}
