//! The audit's end of every link: it keeps what passes, and says what is held.

mod listeners;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::holds::{Holds, Rule};
use super::scripts::{Call, Scripts};
use super::timers::Timer;
use super::trace::{Role, Sent, Signal, SignalKind, Touch, Trace};
use super::traps::{Caught, Trap};
use super::writes::{Habits, Writes, announces};
use crate::model::lock;
use crate::net::Cores;
use crate::net::resp::{Access, Command, Commands, Key, Monitored};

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
    /// Told each time that a part of a write begins to wait.
    pub write_is_delayed: Notify,
    /// Where the origin has been given a capacity, slow statements share these.
    pub cores: Option<Arc<Cores>>,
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
    writes: Writes,
    trap: Option<Trap>,
    timers: Vec<Timer>,
    scripts: Scripts,
    /// The last `ECHO` that the monitor has seen.
    echo: Vec<u8>,
    contact: Contact,
    fills: u64,
    /// How many each node has sent.
    operations: BTreeMap<u16, u64>,
    /// When Redis last answered each node, and when each last began to listen there or in Postgres.
    answered: BTreeMap<u16, Instant>,
    listened: BTreeMap<u16, Instant>,
}

impl Tap {
    pub fn new(commands: Commands, cores: Option<Arc<Cores>>) -> Self {
        Self {
            commands,
            cores,
            wants_monitor: CancellationToken::new(),
            has_monitor: CancellationToken::new(),
            write_is_delayed: Notify::new(),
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

    /// Lets go of what the earlier one has caught, and returns that.
    pub fn set_trap(&self, trap: Option<Trap>) -> Vec<Caught> {
        let earlier = std::mem::replace(&mut self.state().trap, trap);
        earlier.inspect(|trap| trap.hold.release.cancel()).map(|trap| trap.caught).unwrap_or_default()
    }

    pub fn caught(&self) -> Vec<Caught> {
        self.state().trap.iter().flat_map(|trap| trap.caught.clone()).collect()
    }

    pub fn habits(&self) -> Habits {
        self.state().writes.habits.clone()
    }

    pub fn learn_habits(&self, habits: Habits) {
        self.state().writes.habits = habits;
    }

    /// Of the write on this node, whose commit is to wait so long.
    pub fn delay_write(&self, write: Option<(u16, Duration)>) {
        self.state().writes.delay(write);
    }

    pub fn has_redis_answered(&self, node: u16, since: Instant) -> bool {
        self.state().answered.get(&node).is_some_and(|at| *at > since)
    }

    /// The last time that each node began to listen.
    pub fn listeners(&self) -> Vec<Signal> {
        let signal = |(node, at): (&u16, &Instant)| Signal { node: *node, at: *at, kind: SignalKind::Listen };
        self.state().listened.iter().map(signal).collect()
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

    pub fn is_running(&self, is_wanted: impl Fn(&Sent) -> bool) -> bool {
        self.state().running.values().any(is_wanted)
    }

    /// Those executions that stand for a fill of the aimed entry.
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
                let access = Access { script: Some(script), ..access };
                state.keep(Touch { node, at, ended: Instant::now(), access });
            }
            state.note_signal(node, &line.command, Some(script));
        } else if line.command.name == "ECHO" {
            state.echo = line.command.arguments.concat();
        }
    }
}

impl State {
    fn has_room(&mut self) -> bool {
        let is_full = self.trace.statements.len() + self.trace.touches.len() + self.trace.signals.len()
            >= MOST_OPERATIONS;
        if is_full {
            self.trace.unreadable = Some("the service made more operations than the audit can keep");
        }
        self.is_recording && !is_full
    }

    /// The execution that read the rows which this one returns. For a `FETCH`, that is its cursor's `DECLARE`.
    fn reader_for(&mut self, id: u64) -> Option<&mut Sent> {
        let returning = self.running.get(&id)?;
        if !returning.statement().is("fetch") {
            return self.running.get_mut(&id);
        }
        let cursor = returning.statement().cursor()?;
        self.trace.statements.iter_mut().rfind(|sent| {
            sent.node == returning.node
                && sent.statement().is("declare")
                && sent.statement().cursor().is_some_and(|it| it.eq_ignore_ascii_case(cursor))
        })
    }

    fn signal(&mut self, node: u16, kind: SignalKind) {
        let at = Instant::now();
        self.listened.extend((kind == SignalKind::Listen).then_some((node, at)));
        if self.has_room() {
            self.trace.signals.push(Signal { node, at, kind });
        }
    }

    /// Of a command that Redis has run.
    fn note_signal(&mut self, node: u16, command: &Command, script: Option<u64>) {
        let first = command.arguments.first().cloned().unwrap_or_default();
        let tracks = command.name == "CLIENT" && first.eq_ignore_ascii_case(b"tracking");
        if announces(command) {
            self.signal(node, SignalKind::Announce(Key { database: 0, name: first }, script));
        } else if tracks || (command.name.ends_with("SUBSCRIBE") && !command.name.contains("UN")) {
            self.signal(node, SignalKind::Listen);
        }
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
