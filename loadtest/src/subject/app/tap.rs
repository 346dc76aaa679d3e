//! The audit's end of the Postgres relay: it decides what is held, and passes on each execution when it ends.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::discovery::Choice;
use crate::model::lock;
use crate::net::Hold;
use crate::net::postgres::{Cut, End, Event, Execution, Listener};

#[derive(Clone)]
pub struct Sent {
    pub id: u64,
    pub instance: u16,
    pub at: Instant,
    pub execution: Execution,
    pub is_cached: bool,
    /// When Postgres began to answer, if the answer was then held.
    pub held: Option<Instant>,
}

pub enum Seen {
    /// It ran. One that Postgres skipped is not passed on.
    Ended {
        sent: Sent,
        at: Instant,
        end: End,
        cut: Option<Cut>,
    },
    /// A connection was turned away, by an outage or because there were too many.
    Refused(Instant),
    Unreadable(&'static str),
}

/// How connections have gone, for the errors of a service that does not work.
#[derive(Clone, Default)]
pub struct Contact {
    pub connections: u64,
    /// It has sent more than a check that Postgres is there.
    pub has_worked: bool,
    pub wanted_tls: bool,
    pub refusal: Option<String>,
}

#[derive(Default)]
pub struct Tap(Mutex<State>);

#[derive(Default)]
struct State {
    cached: Option<Choice>,
    hold: Option<Duration>,
    running: BTreeMap<u64, Sent>,
    follower: Option<mpsc::UnboundedSender<Seen>>,
    contact: Contact,
    fills: u64,
    /// How many each instance has sent.
    statements: BTreeMap<u16, u64>,
}

impl Tap {
    pub fn set_cached(&self, choice: Option<Choice>) {
        self.state().cached = choice;
    }

    pub fn set_hold(&self, hold: Option<Duration>) {
        self.state().hold = hold;
    }

    /// What ends from now on. There is one follower at a time.
    pub fn follow(&self) -> mpsc::UnboundedReceiver<Seen> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.state().follower = Some(sender);
        receiver
    }

    /// The executions of the cached statement that have not ended, the oldest first.
    pub fn loading(&self) -> Vec<Sent> {
        self.state().running.values().filter(|sent| sent.is_cached).cloned().collect()
    }

    /// How many executions of the cached statement have ended.
    pub fn fills(&self) -> u64 {
        self.state().fills
    }

    pub fn statements_of(&self, instance: u16) -> u64 {
        self.state().statements.get(&instance).copied().unwrap_or(0)
    }

    pub fn contact(&self) -> Contact {
        self.state().contact.clone()
    }

    pub fn forget_contact(&self) {
        self.state().contact = Contact::default();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    fn is_cached(&self, execution: &Execution) -> bool {
        self.cached.as_ref().is_some_and(|cached| cached.is(execution))
    }

    fn tell(&self, seen: Seen) {
        if let Some(follower) = &self.follower {
            let _ = follower.send(seen);
        }
    }
}

impl Listener for Tap {
    fn sent(&self, instance: u16, id: u64, execution: Execution) -> Option<Hold> {
        let mut state = self.state();
        let is_cached = state.is_cached(&execution);
        // Postgres could end a session that is held past its timeout, and that harm would be ours.
        let is_allowed = |hold: &Duration| execution.timeout.is_none_or(|(_, limit)| limit >= *hold);
        let hold = state.hold.filter(|hold| is_cached && is_allowed(hold));
        *state.statements.entry(instance).or_default() += 1;
        state.contact.has_worked |= !execution.statement.shape.eq_ignore_ascii_case("select ?");
        state.running.insert(id, Sent { id, instance, at: Instant::now(), execution, is_cached, held: None });
        hold.map(Hold::lasting)
    }

    fn hear(&self, _: u16, event: Event) {
        let (mut state, now) = (self.state(), Instant::now());
        match event {
            Event::Connected => state.contact.connections += 1,
            Event::WantedTls => state.contact.wanted_tls = true,
            Event::Refused { code, .. } if code == "53300" => state.tell(Seen::Refused(now)),
            Event::TurnedAway => state.tell(Seen::Refused(now)),
            Event::Refused { message, .. } => state.contact.refusal = Some(message),
            Event::Held { id } => {
                state.running.get_mut(&id).into_iter().for_each(|sent| sent.held = Some(now))
            }
            Event::Ended { id, end, cut } => {
                if let Some(sent) = state.running.remove(&id).filter(|_| end != End::Skipped) {
                    state.fills += u64::from(sent.is_cached);
                    state.tell(Seen::Ended { sent, at: now, end, cut });
                }
            }
            Event::Unreadable(why) => state.tell(Seen::Unreadable(why)),
        }
    }
}
