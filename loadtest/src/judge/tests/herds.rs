//! A simulated herd meets a lock that has one flaw. In whatever order its readers come, that flaw is the cause.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::judge::audit::causes;
use crate::model::cause::CauseKind as Kind;

const QUERY: Micros = 800_000;
const POLL: Micros = 25_000;
/// How long a waiter stays before it gives up, and a holder dawdles before it stores.
const A_WHILE: Micros = 250_000;
const INSTANCES: u16 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Look,
    LookAtLock,
    Take,
    LookAgain,
    Query,
    Store,
    Free,
}

struct Herd {
    flaw: Kind,
    /// Readers take the lock only if a look has shown it free.
    looks_first: bool,
    now: Micros,
    has_value: bool,
    /// Its holder, and when it lapses.
    lock: Option<(usize, Micros)>,
    stores_to_drop: u32,
    operations: Vec<Operation>,
}

impl Herd {
    fn record(&mut self, node: u16, part: Part, act: Act) -> &mut Operation {
        let (name, key) = if part == Part::Lock { ("top:lock", 2) } else { ("top", 1) };
        let (name, entry) = (name.into(), Some("top".into()));
        self.operations.push(Operation {
            at: self.now,
            node,
            act,
            name,
            key,
            part,
            entry,
            ..Default::default()
        });
        self.operations.last_mut().unwrap()
    }

    fn holder(&self) -> Option<usize> {
        self.lock.filter(|(_, lapses)| self.now < *lapses).map(|(holder, _)| holder)
    }

    fn look(&mut self, node: u16) -> bool {
        self.record(node, Part::Value, if self.has_value { Act::Hit } else { Act::Miss });
        self.has_value
    }

    fn asking(&self) -> Step {
        if self.looks_first { Step::LookAtLock } else { Step::Take }
    }

    fn wait(&self) -> (Step, Micros) {
        match self.flaw {
            Kind::WaitersGiveUp if self.now > A_WHILE => (Step::Query, 0),
            Kind::NoSecondLook => (self.asking(), POLL),
            _ => (Step::Look, POLL),
        }
    }

    fn take(&mut self, reader: usize, node: u16) -> (Step, Micros) {
        let is_atomic = self.flaw != Kind::LockNotAtomic;
        if is_atomic && self.holder().is_some() {
            self.record(node, Part::Lock, Act::RefusedClaim);
            return if self.flaw == Kind::LockNotAwaited { (Step::Query, 0) } else { self.wait() };
        }
        let lease = if self.flaw == Kind::LeaseLapsed { QUERY / 3 } else { 100 * QUERY };
        self.lock = Some((reader, self.now + lease));
        self.record(node, Part::Lock, if is_atomic { Act::Claim } else { Act::Store }).life = Some(lease);
        (if self.flaw == Kind::NoSecondLook { Step::Query } else { Step::LookAgain }, 0)
    }

    /// Returns the reader's next step, and the pause before it.
    fn advance(&mut self, reader: usize, node: u16, step: Step) -> Option<(Step, Micros)> {
        let frees_early = self.flaw == Kind::LockFreedEarly;
        match step {
            Step::Look => (!self.look(node)).then_some((self.asking(), 0)),
            Step::LookAtLock => {
                let is_held = self.holder().is_some();
                self.record(node, Part::Lock, if is_held { Act::Hit } else { Act::Miss });
                Some(if is_held { self.wait() } else { (Step::Take, 0) })
            }
            Step::Take => Some(self.take(reader, node)),
            Step::LookAgain => Some((if self.look(node) { Step::Free } else { Step::Query }, 0)),
            Step::Query => {
                self.record(node, Part::Other, Act::Fill).ended = self.now + QUERY;
                Some((if frees_early { Step::Free } else { Step::Store }, QUERY))
            }
            Step::Store => {
                if self.stores_to_drop > 0 {
                    self.stores_to_drop -= 1;
                } else {
                    self.has_value = true;
                    self.record(node, Part::Value, Act::Store);
                }
                (!frees_early).then_some((Step::Free, 0))
            }
            Step::Free => {
                if self.holder() == Some(reader) {
                    self.lock = None;
                    self.record(node, Part::Lock, Act::Remove);
                }
                (frees_early && !self.has_value).then_some((Step::Store, A_WHILE))
            }
        }
    }
}

fn simulate(flaw: Kind, seed: u64) -> History {
    let mut random = SmallRng::seed_from_u64(seed);
    let looks_first = flaw == Kind::LockNotAtomic || random.random();
    let stores_to_drop = if flaw == Kind::NotStored { random.random_range(1..=3) } else { 0 };
    let mut herd = Herd {
        flaw,
        looks_first,
        now: 0,
        has_value: false,
        lock: None,
        stores_to_drop,
        operations: Vec::new(),
    };
    let longest_delay = random.random_range(100..15_000);
    let readers = 0..random.random_range(2..12);
    let mut due: BinaryHeap<_> = readers
        .map(|reader| (random.random_range(0..longest_delay), reader, random.random_range(0..INSTANCES)))
        .map(|(at, reader, node)| Reverse((at, reader, node, Step::Look)))
        .collect();
    while let Some(Reverse((at, reader, node, step))) = due.pop() {
        herd.now = at.max(herd.now + 1);
        if let Some((next, pause)) = herd.advance(reader, node, step) {
            due.push(Reverse((herd.now + pause + random.random_range(0..longest_delay), reader, node, next)));
        }
    }

    let fills = herd.operations.iter().filter(|it| it.act == Act::Fill).count() as u64;
    let mut history = run(&[], &["origin.queries<=1"]);
    history.requests = locked().requests;
    closing(&mut history).queries = Some(fills);
    history.operations = herd.operations;
    history.entries = vec![EntryCount {
        id: "top".into(),
        decides: true,
        has_sql: true,
        at_least: fills,
        ..Default::default()
    }];
    history.mapped = vec![MappedEntry {
        id: "top".into(),
        locked_by: Some("top".into()),
        is_in_redis: true,
        is_lock_awaited: flaw != Kind::LockNotAwaited || looks_first,
        ..Default::default()
    }];
    history
}

#[test]
fn the_cause_of_duplicates_does_not_depend_on_which_reader_came_first() {
    for flaw in [
        Kind::LockNotAtomic,
        Kind::LockNotAwaited,
        Kind::LockFreedEarly,
        Kind::LeaseLapsed,
        Kind::NoSecondLook,
        Kind::NotStored,
        Kind::WaitersGiveUp,
    ] {
        let herds = (0..300).map(|seed| (seed, simulate(flaw, seed)));
        let lost: Vec<_> = herds.filter(|(_, history)| history.entries[0].at_least > 1).collect();
        assert!(lost.len() > 150, "{flaw:?} showed in {} herds", lost.len());
        let mut unknown = 0;
        for (seed, history) in lost {
            let found = causes(&history, &summarize(&history));
            let kinds: Vec<Kind> = found.iter().map(|cause| cause.kind).collect();
            assert!(kinds == [flaw] || kinds == [Kind::Unknown], "{flaw:?}, seed {seed}: {found:?}");
            unknown += usize::from(kinds != [flaw]);
        }
        // A reader who is refused just as the fill ends cannot be told from the next holder on its instance.
        let unprovable = if flaw == Kind::LockNotAwaited { 2 } else { 0 };
        assert!(unknown <= unprovable, "{flaw:?} was not proved in {unknown} herds");
    }
}
