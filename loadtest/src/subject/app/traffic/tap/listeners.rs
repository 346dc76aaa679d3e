//! What the tap does as each statement and command passes.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Tap;
use crate::net::Hold;
use crate::net::postgres::{self, End, Execution};
use crate::net::resp::{self, Command};
use crate::subject::app::traffic::scripts::Call;
use crate::subject::app::traffic::{Role, Sent, SignalKind, Touch, spellings, statements};

const MONITOR_STARTS_WITHIN: Duration = Duration::from_secs(1);

impl postgres::Listener for Tap {
    fn sent(&self, node: u16, connection: u64, id: u64, execution: Execution) -> Option<Hold> {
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
            commits: false,
        };
        let state = &mut *self.state();
        *state.operations.entry(node).or_default() += 1;
        state.contact.has_worked |= !sent.statement().shape.eq_ignore_ascii_case("select ?");
        if sent.statement().is("listen") {
            state.signal(node, SignalKind::Listen);
        }
        let is_in_a_gap = state.writes.is_in_a_gap();
        let mut hold = state.writes.meet_statement(connection, &mut sent);
        if hold.is_some() {
            self.write_is_delayed.notify_waiters();
        } else if state.timers.iter_mut().any(|timer| timer.ran(&sent, state.is_idle)) {
            sent.role = Role::Timed;
        } else if let Some(rule) = state.holds.meet_statement(&sent) {
            sent.role = if rule.is_aimed { Role::Aimed } else { Role::Other };
            // Postgres could end a session that is held past its timeout, and that harm would be ours.
            let cores = self.cores.clone().filter(|_| !rule.hold.lasts.is_zero());
            hold = Some(Hold { cores, ..rule.hold.clone() })
                .filter(|_| !is_in_a_gap)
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
            self.state().reader_for(id).into_iter().for_each(|sent| sent.returned_the_sought = true);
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
        if let Some(hold) = state.trap.as_mut().and_then(|trap| trap.meet(node, command, &self.commands)) {
            return Some(hold);
        }
        if let Some(script) = command.script().filter(|_| state.is_recording) {
            state.scripts.sent(command, Call { node, at: Instant::now(), script });
            if !self.has_monitor.is_cancelled() {
                self.wants_monitor.cancel();
                return Some(Hold {
                    release: self.has_monitor.clone(),
                    ..Hold::lasting(MONITOR_STARTS_WITHIN)
                });
            }
        }
        if let Some(hold) = state.writes.meet_command(node, command, &self.commands) {
            self.write_is_delayed.notify_waiters();
            return Some(hold);
        }
        state.holds.meet_command(command, &self.commands)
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
                    Some(said) if said.starts_with(b"NOSCRIPT") => {
                        state.signal(node, SignalKind::UnknownScript)
                    }
                    None if reply.is_some() && (!accesses.is_empty() || command.script().is_some()) => {
                        state.contact.redis_refusal = None;
                    }
                    _ => {}
                }
                if reply.is_some() {
                    state.answered.insert(node, Instant::now());
                    state.note_signal(node, &command, None);
                }
                if reply.is_none() && command.script().is_some() {
                    state.scripts.forget(&command, sent);
                }
                // With no reply, a write may have been made, and its key must be emptied with the rest.
                let may_have_written = accesses.iter().filter(|access| reply.is_none() && access.writes());
                state.written.extend(may_have_written.map(|access| access.key.clone()));
                for access in accesses {
                    match reply {
                        Some(_) => state.keep(Touch { node, at: sent, ended: Instant::now(), access }),
                        None => state.signal(node, SignalKind::Unanswered(access)),
                    }
                }
            }
        }
    }
}
