//! Turns samples of `pg_stat_activity` into executions, never more than there were.
//!
//! Parse, Bind and Execute each restart a session's `query_start`, and some drivers send them in up to three
//! transactions, with look-ups of their own between. So a step counts only if it waits for a lock or is seen running
//! twice, and one that closely follows a brief step of the same session belongs to the same execution.

use std::collections::{HashMap, HashSet};

use crate::model::history::{Key, Micros, Record};
use crate::net::sql::text as sql_text;

const MOST_STEPS: u8 = 3;
/// A step that ran for longer than this, not counting waits, did more than prepare.
const BRIEF: Micros = 100_000;
/// A session is idle for less than this between the steps of one query.
const CLOSELY: Micros = 250_000;
/// Our load reaches two endpoints. So many different comments name requests, and not endpoints.
pub const MANY_COMMENTS: usize = 8;

/// A session's latest statement, in one sample.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub pid: i32,
    /// By Postgres's clock, to tell statements and transactions apart.
    pub started_us: i64,
    pub transaction_us: Option<i64>,
    /// By the run's clock.
    pub start: Micros,
    pub text: String,
    pub matches: bool,
    pub active: bool,
    pub blocked: bool,
}

#[derive(Default)]
struct Session {
    previous: Activity,
    /// It has been idle since no later than this, if it is idle.
    idle_since: Option<Micros>,
    execution: Option<Execution>,
}

struct Execution {
    id: u64,
    /// Its latest step.
    step: Activity,
    transactions: u8,
    steps_in_transaction: u8,
    last_running: Micros,
    ran: Micros,
    is_running: bool,
    may_go_on: bool,
}

#[derive(Default)]
pub struct Executions {
    sessions: HashMap<i32, Session>,
    was_stalled: bool,
    /// The text of each counted execution.
    pub counted: Vec<String>,
    /// The spans of the waits that were taken as a later step, from the end of the step before.
    pub repeats: Vec<(Micros, Micros)>,
    /// The sessions in such a wait now, with the place of its span and the time at which it was first seen.
    pub repeating: HashMap<i32, (usize, Micros)>,
    /// How many statements each session was seen to begin, however briefly they ran.
    pub begun: HashMap<i32, u64>,
    /// The different comments of those statements, up to `MANY_COMMENTS`.
    pub comments: HashSet<String>,
    /// Executions that waited for no lock.
    pub unheld: u64,
    /// Executions that were given up while they waited for a lock that was still held.
    pub cancelled: u64,
    pub has_repeat_in_transaction: bool,
    /// Time that executions were seen to run, without their waits: of all, and of the longest.
    pub ran: Micros,
    pub longest: Micros,
}

impl Executions {
    /// Takes the sample that was asked for at `at` and had come by `answered`, and returns the starts and ends
    /// that it proves. `stalled` says that the stall's lock was still held.
    pub fn sample(
        &mut self,
        (at, answered): (Micros, Micros),
        stalled: bool,
        rows: &[Activity],
    ) -> Vec<Record> {
        let mut records = Vec::new();
        let mut before = std::mem::take(&mut self.sessions);
        let stalled = std::mem::replace(&mut self.was_stalled, stalled) && stalled;
        for row in rows {
            let mut session = before.remove(&row.pid).unwrap_or_default();
            let is_new = session.previous.started_us != row.started_us;
            // A start errs late by as long as its sample took.
            let earliest_start = row.start - (answered - at);
            let rested = session.idle_since.is_some_and(|since| is_new && earliest_start - since > CLOSELY);
            if let Some(execution) = &mut session.execution {
                execution.may_go_on &= !rested;
                if execution.step.started_us != row.started_us || !(row.active || row.blocked) {
                    records.extend(self.pause(execution, stalled));
                }
            }
            if row.matches {
                *self.begun.entry(row.pid).or_default() += u64::from(is_new);
                if is_new && self.comments.len() < MANY_COMMENTS {
                    self.comments.insert(sql_text::comments(&row.text));
                }
                if row.blocked || row.active && session.previous.active && !is_new {
                    records.extend(self.see_running(&mut session.execution, row, at));
                }
            }
            let was_idle = session.idle_since.filter(|_| !is_new);
            session.idle_since = (!row.active && !row.blocked).then(|| was_idle.unwrap_or(answered));
            self.sessions.insert(row.pid, Session { previous: row.clone(), ..session });
        }
        for execution in before.values_mut().filter_map(|gone| gone.execution.as_mut()) {
            records.extend(self.pause(execution, stalled));
        }
        records
    }

    fn see_running(&mut self, current: &mut Option<Execution>, row: &Activity, at: Micros) -> Option<Record> {
        let known = current.take().and_then(|execution| self.continued(execution, row, at));
        let is_new = known.is_none();
        let execution = current.insert(known.unwrap_or_else(|| self.count(row)));
        if !row.blocked {
            let since = if execution.step.blocked { at } else { execution.last_running.max(row.start) };
            execution.ran += (at - since).max(0);
            (self.ran, self.longest) = (self.ran + (at - since).max(0), self.longest.max(execution.ran));
        } else if let Some((place, _)) = self.repeating.get(&row.pid) {
            self.repeats[*place].1 = at;
        }
        (execution.step, execution.last_running, execution.is_running) =
            (row.clone(), at.max(row.start), true);
        is_new.then_some(Record::QueryStart {
            id: execution.id,
            at: row.start,
            key: Key::HOT,
            instance: None,
        })
    }

    /// The execution, if this row may still be of it.
    fn continued(&mut self, mut execution: Execution, row: &Activity, at: Micros) -> Option<Execution> {
        // A statement is active a little before its transaction begins, and a little after that ends.
        if execution.step.started_us == row.started_us {
            return Some(execution);
        }
        let is_close = execution.may_go_on && execution.ran < BRIEF && execution.step.text == row.text;
        if execution.step.transaction_us == row.transaction_us {
            execution.steps_in_transaction = execution.steps_in_transaction.saturating_add(1);
            self.has_repeat_in_transaction |= !is_close || execution.steps_in_transaction > MOST_STEPS;
            return Some(execution);
        }
        self.repeating.remove(&row.pid);
        if !is_close || execution.transactions == MOST_STEPS {
            return None;
        }
        if row.blocked {
            self.repeating.insert(row.pid, (self.repeats.len(), at));
            self.repeats.push((execution.last_running, at));
        }
        Some(Execution { transactions: execution.transactions + 1, steps_in_transaction: 1, ..execution })
    }

    fn count(&mut self, row: &Activity) -> Execution {
        self.counted.push(row.text.clone());
        self.unheld += u64::from(!row.blocked);
        Execution {
            id: self.counted.len() as u64 - 1,
            step: row.clone(),
            transactions: 1,
            steps_in_transaction: 1,
            last_running: row.start,
            ran: 0,
            is_running: true,
            may_go_on: true,
        }
    }

    /// It is over, unless another step follows.
    fn pause(&mut self, execution: &mut Execution, stalled: bool) -> Option<Record> {
        if !std::mem::take(&mut execution.is_running) {
            return None;
        }
        self.repeating.remove(&execution.step.pid);
        if execution.step.blocked && stalled {
            (self.cancelled, execution.may_go_on) = (self.cancelled + 1, false);
        }
        Some(Record::QueryEnd { id: execution.id, at: execution.last_running, error: None })
    }

    pub fn statements_begun(&self) -> u64 {
        self.begun.values().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One session, sampled each 10 ms. A step is its transaction, how many samples it spans, and a letter:
    /// running, blocked, idle afterwards, or another statement running.
    fn follow(steps: &[(i64, i64, char)]) -> Executions {
        let mut executions = Executions::default();
        let mut now = 0;
        let mut row = Activity::default();
        for &(transaction, samples, state) in steps {
            if state != 'i' {
                row = Activity {
                    started_us: now + 1,
                    start: now + 1,
                    matches: state != 'o',
                    ..Activity::default()
                };
            }
            (row.active, row.blocked, row.transaction_us) = (state != 'i', state == 'b', Some(transaction));
            for _ in 0..samples {
                now += 10_000;
                executions.sample((now, now), false, &[row.clone()]);
            }
        }
        executions
    }

    fn counted(steps: &[(i64, i64, char)]) -> usize {
        follow(steps).counted.len()
    }

    #[test]
    fn an_execution_counts_once_it_waits_or_is_seen_running_twice() {
        assert_eq!([(1, 1, 'r'), (1, 2, 'r'), (1, 1, 'b')].map(|step| counted(&[step])), [0, 1, 1]);
        assert_eq!(counted(&[(1, 20, 'r'), (2, 20, 'r'), (3, 20, 'r')]), 3);
    }

    #[test]
    fn a_statement_that_is_still_active_after_its_commit_is_not_a_second_one() {
        let mut executions = Executions::default();
        let running = Activity { started_us: 1, matches: true, active: true, ..Activity::default() };
        for (transaction_us, at) in [(Some(1), 10_000), (Some(1), 600_000), (None, 610_000)] {
            executions.sample((at, at), false, &[Activity { transaction_us, ..running.clone() }]);
        }
        assert_eq!(executions.counted.len(), 1);
    }

    #[test]
    fn a_driver_that_looks_up_types_between_its_steps_makes_one_execution() {
        let executions = follow(&[(1, 80, 'b'), (1, 60, 'o'), (1, 5, 'i'), (2, 15, 'b'), (2, 30, 'r')]);
        assert_eq!((executions.counted.len(), &executions.repeats[..]), (1, &[(800_000, 1_600_000)][..]));
        assert!(!executions.has_repeat_in_transaction);
    }

    #[test]
    fn no_execution_has_four_transactions_or_a_rest_between_them() {
        assert_eq!(counted(&[(1, 80, 'b'), (2, 1, 'b'), (3, 1, 'b'), (4, 1, 'b')]), 2);
        assert_eq!(counted(&[(1, 80, 'b'), (1, 30, 'i'), (2, 1, 'b')]), 2);
    }

    #[test]
    fn a_sample_that_was_read_late_shows_no_rest() {
        let mut executions = follow(&[(1, 80, 'b'), (1, 1, 'i')]);
        let next =
            Activity { started_us: 2, start: 1_200_000, matches: true, blocked: true, ..Activity::default() };
        executions.sample((820_000, 1_200_000), false, &[next]);
        assert_eq!(executions.counted.len(), 1);
    }

    #[test]
    fn what_repeats_within_a_transaction_may_be_a_cursor_and_so_proves_nothing_either_way() {
        let executions = follow(&[(1, 20, 'r'), (1, 20, 'r')]);
        assert_eq!((executions.counted.len(), executions.has_repeat_in_transaction), (1, true));
    }
}
