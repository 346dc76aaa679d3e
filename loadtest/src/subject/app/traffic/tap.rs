//! The audit's end of every link: it keeps what passes, and says what is held.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::holds::{Holds, Rule};
use super::scripts::{Call, Scripts};
use super::timers::Timer;
use super::trace::{Role, Sent, Touch, Trace};
use super::{spellings, statements};
use crate::model::lock;
use crate::net::Hold;
use crate::net::postgres::{self, End, Execution};
use crate::net::resp::{self, Access, Command, Commands, Key, Monitored};

const MONITOR_STARTS_WITHIN: Duration = Duration::from_secs(1);
/// Between two looks at the trace.
const MOST_OPERATIONS: usize = 2_000_000;

/// How connections have gone, for the errors of a service that does not work.
#[derive(Clone, Default)]
pub struct Contact {
    pub connections: u64,
    /// It has sent more than a check that Postgres is there.
    pub has_worked: bool,
    pub wanted_tls: bool,
    pub refusal: Option<String>,
    pub used_redis: bool,
    pub wanted_tls_of_redis: bool,
    /// Redis's words for a login that it refused, unless a later command got through.
    pub redis_refusal: Option<String>,
    /// A server that it took one of ours for.
    pub expected: Option<&'static str>,
}

pub struct Tap {
    commands: Commands,
    /// `MONITOR` slows Redis down, so it is started only when the first script comes.
    pub wants_monitor: CancellationToken,
    pub has_monitor: CancellationToken,
    /// The number to look for in rows, or else 0.
    sought: AtomicI64,
    state: Mutex<State>,
}

/// Where a key that the service has touched came from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// It was there at the first look, so `--setup` left it.
    Inherited,
    Unknown,
    Written,
}

#[derive(Default)]
struct State {
    /// What `--setup` does is not kept, however much that is.
    is_recording: bool,
    is_idle: bool,
    trace: Trace,
    running: BTreeMap<u64, Sent>,
    written: HashSet<Key>,
    origins: HashMap<Key, Origin>,
    holds: Holds,
    timers: Vec<Timer>,
    scripts: Scripts,
    /// The last `ECHO` that the monitor has seen.
    echo: Vec<u8>,
    contact: Contact,
    fills: u64,
    /// How many each node has sent.
    operations: BTreeMap<u16, u64>,
}

impl Tap {
    pub fn new(commands: Commands) -> Self {
        Self {
            commands,
            wants_monitor: CancellationToken::new(),
            has_monitor: CancellationToken::new(),
            sought: 0.into(),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn start_recording(&self) {
        self.state().is_recording = true;
    }

    /// What has ended since the last call.
    pub fn take(&self) -> Trace {
        let mut trace = std::mem::take(&mut self.state().trace);
        trace.sort();
        trace
    }

    /// The keys that have been written since the last call.
    pub fn take_written(&self) -> HashSet<Key> {
        std::mem::take(&mut self.state().written)
    }

    pub fn was_inherited(&self, key: &Key) -> bool {
        self.state().origins.get(key) == Some(&Origin::Inherited)
    }

    pub fn was_written(&self, key: &Key) -> bool {
        self.state().origins.get(key) == Some(&Origin::Written)
    }

    /// Lets go of whatever earlier rules still hold.
    pub fn set_rules(&self, rules: Vec<Rule>) {
        let earlier = std::mem::replace(&mut self.state().holds, Holds::new(rules));
        earlier.rules.iter().for_each(|rule| rule.hold.release.cancel());
    }

    pub fn seek_in_rows(&self, number: Option<i64>) {
        self.sought.store(number.unwrap_or(0), Ordering::Relaxed);
    }

    /// How many operations the first rule has met.
    pub fn met(&self) -> u64 {
        self.state().holds.rules.first().map_or(0, |rule| rule.met)
    }

    pub fn timers(&self) -> Vec<Timer> {
        self.state().timers.clone()
    }

    /// The forms of the statements that timers run.
    pub fn timed(&self) -> Vec<u64> {
        self.state().timers.iter().map(|timer| timer.statement.form).collect()
    }

    pub fn add_timer(&self, timer: Timer) {
        let timers = &mut self.state().timers;
        timers.retain(|known| known.statement.form != timer.statement.form);
        timers.push(timer);
    }

    /// While no request is under way, the timers' turns are noted anew.
    pub fn set_idle(&self, is_idle: bool) {
        self.state().is_idle = is_idle;
        if is_idle {
            self.forget_turns();
        }
    }

    pub fn forget_turns(&self) {
        self.state().timers.iter_mut().for_each(Timer::forget_times);
    }

    /// The executions that have not ended, the oldest first.
    pub fn running(&self) -> Vec<Sent> {
        self.state().running.values().cloned().collect()
    }

    /// Those of them that stand for a fill of the aimed entry.
    pub fn loading(&self) -> Vec<Sent> {
        self.state().running.values().filter(|sent| sent.role == Role::Aimed).cloned().collect()
    }

    /// How many such executions have ended.
    pub fn fills(&self) -> u64 {
        self.state().fills
    }

    pub fn operations_of(&self, node: u16) -> u64 {
        self.state().operations.get(&node).copied().unwrap_or(0)
    }

    pub fn contact(&self) -> Contact {
        self.state().contact.clone()
    }

    pub fn forget_contact(&self) {
        self.state().contact = Contact::default();
    }

    pub fn has_monitored(&self, echo: &str) -> bool {
        self.state().echo == echo.as_bytes()
    }

    pub fn lose_monitor(&self) {
        self.state().trace.unreadable = Some("Redis stopped showing what scripts do");
    }

    pub fn hear_monitor(&self, line: Monitored) {
        let mut state = self.state();
        if let Some(Call { node, at, script }) = state.scripts.follow(&line) {
            for access in self.commands.accesses(&line.command, None) {
                state.keep(Touch { node, at, ended: at, access: Access { script: Some(script), ..access } });
            }
        } else if line.command.name == "ECHO" {
            state.echo = line.command.arguments.concat();
        }
    }
}

impl State {
    fn has_room(&mut self) -> bool {
        let is_full = self.trace.statements.len() + self.trace.touches.len() >= MOST_OPERATIONS;
        if is_full {
            self.trace.unreadable = Some("the service made more operations than the audit can keep");
        }
        self.is_recording && !is_full
    }

    fn keep(&mut self, touch: Touch) {
        if !self.has_room() {
            return;
        }
        let was_there = touch.access.looks() && touch.access.succeeded == Some(true);
        let origin = self.origins.entry(touch.key().clone()).or_insert(if was_there {
            Origin::Inherited
        } else {
            Origin::Unknown
        });
        if touch.wrote() {
            *origin = if *origin == Origin::Inherited { *origin } else { Origin::Written };
            self.written.insert(touch.key().clone());
        }
        self.timers.iter_mut().for_each(|timer| timer.hear(&touch));
        self.trace.touches.push(touch);
    }
}

impl postgres::Listener for Tap {
    fn sent(&self, node: u16, id: u64, execution: Execution) -> Option<Hold> {
        let form = statements::form(&execution.statement);
        let at = Instant::now();
        let mut sent = Sent {
            id,
            node,
            at,
            execution,
            form,
            role: Role::Other,
            held: None,
            ended: at,
            end: End::Unknown,
            cut: None,
            returned_the_sought: false,
        };
        let state = &mut *self.state();
        *state.operations.entry(node).or_default() += 1;
        state.contact.has_worked |= !sent.statement().shape.eq_ignore_ascii_case("select ?");
        let mut hold = None;
        if state.timers.iter_mut().any(|timer| timer.ran(&sent, state.is_idle)) {
            sent.role = Role::Timed;
        } else if let Some(rule) = state.holds.meet_statement(&sent) {
            sent.role = if rule.is_aimed { Role::Aimed } else { Role::Other };
            // Postgres could end a session that is held past its timeout, and that harm would be ours.
            hold = Some(rule.hold.clone())
                .filter(|hold| sent.execution.timeout.is_none_or(|(_, limit)| limit >= hold.lasts));
        }
        state.running.insert(id, sent);
        hold
    }

    fn wants_rows(&self) -> bool {
        self.sought.load(Ordering::Relaxed) != 0
    }

    fn row(&self, id: u64, bytes: &[u8]) {
        let sought = self.sought.load(Ordering::Relaxed);
        if sought != 0 && spellings::of(sought).iter().any(|it| memchr::memmem::find(bytes, it).is_some()) {
            self.state().running.get_mut(&id).into_iter().for_each(|sent| sent.returned_the_sought = true);
        }
    }

    fn hear(&self, _: u16, event: postgres::Event) {
        use postgres::Event;
        let mut state = self.state();
        let now = Instant::now();
        match event {
            Event::Connected => state.contact.connections += 1,
            Event::WantedTls => state.contact.wanted_tls = true,
            Event::WaitedForGreeting => state.contact.expected = Some("MySQL"),
            Event::Refused { code, .. } if code == "53300" => state.trace.refusals.push(now),
            Event::TurnedAway => state.trace.refusals.push(now),
            Event::Refused { message, .. } => state.contact.refusal = Some(message),
            Event::Held { id } => {
                state.running.get_mut(&id).into_iter().for_each(|sent| sent.held = Some(now))
            }
            Event::Ended { id, end, cut } => {
                if let Some(sent) =
                    state.running.remove(&id).filter(|_| end != End::Skipped && state.has_room())
                {
                    state.fills += u64::from(sent.role == Role::Aimed);
                    state.trace.statements.push(Sent { ended: now, end, cut, ..sent });
                }
            }
            Event::Unreadable(why) => state.trace.unreadable = Some(why),
        }
    }
}

impl resp::Listener for Tap {
    fn sent(&self, node: u16, command: &Command) -> Option<Hold> {
        let mut state = self.state();
        *state.operations.entry(node).or_default() += 1;
        state.contact.used_redis = true;
        if let Some(script) = command.script().filter(|_| state.is_recording) {
            state.scripts.sent(command, Call { node, at: Instant::now(), script });
            if !self.has_monitor.is_cancelled() {
                self.wants_monitor.cancel();
                return Some(Hold { lasts: MONITOR_STARTS_WITHIN, release: self.has_monitor.clone() });
            }
        }
        state.holds.meet_command(command, &self.commands).map(|rule| rule.hold.clone())
    }

    fn hear(&self, node: u16, event: resp::Event) {
        use resp::Event;
        let mut state = self.state();
        match event {
            Event::WantedTls => state.contact.wanted_tls_of_redis = true,
            Event::SpokeMemcached => state.contact.expected = Some("memcached"),
            Event::Unreadable(why) => state.trace.unreadable = Some(why),
            Event::Ended { sent, command, reply } => {
                let error = reply.filter(|reply| reply.head.is_error()).map(|reply| &reply.head.bytes[..]);
                let accesses = self.commands.accesses(&command, reply);
                match error {
                    Some(said) if said.starts_with(b"NOAUTH") || said.starts_with(b"WRONGPASS") => {
                        state.contact.redis_refusal = Some(String::from_utf8_lossy(said).into());
                    }
                    None if reply.is_some() && (!accesses.is_empty() || command.script().is_some()) => {
                        state.contact.redis_refusal = None;
                    }
                    _ => {}
                }
                if reply.is_none() && command.script().is_some() {
                    state.scripts.forget(&command, sent);
                }
                // With no reply, a write may have been made, and its key must be emptied with the rest.
                let may_have_written = accesses.iter().filter(|access| reply.is_none() && access.writes());
                state.written.extend(may_have_written.map(|access| access.key.clone()));
                for access in accesses.into_iter().filter(|_| reply.is_some()) {
                    state.keep(Touch { node, at: sent, ended: Instant::now(), access });
                }
            }
        }
    }
}
