//! Invalidations that Redis did not take. They are sent when it returns, or the old values would return with it.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Beyond this many keys, the whole namespace is owed.
const MOST_KEYS: usize = 1000;

#[derive(Default)]
pub struct Owed(Mutex<Debts>);

#[derive(Default)]
struct Debts {
    keys: HashSet<String>,
    namespace: bool,
}

pub enum Debt {
    Key(String),
    Namespace,
}

impl Owed {
    fn debts(&self) -> MutexGuard<'_, Debts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, debt: Debt) {
        let mut debts = self.debts();
        match debt {
            Debt::Key(key) if !debts.namespace && debts.keys.len() < MOST_KEYS => {
                debts.keys.insert(key);
            }
            _ => *debts = Debts { keys: HashSet::new(), namespace: true },
        }
    }

    pub fn take_one(&self) -> Option<Debt> {
        let mut debts = self.debts();
        if std::mem::take(&mut debts.namespace) {
            return Some(Debt::Namespace);
        }
        debts.keys.extract_if(|_| true).next().map(Debt::Key)
    }
}
