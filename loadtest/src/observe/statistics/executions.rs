//! Turns samples of `pg_stat_activity` into executions, never more than there were.
//!
//! Parse, Bind and Execute each restart a session's `query_start`. So an execution counts only once it
//! is seen running twice, and what follows a wait for a table's lock belongs to the one that waited.

use std::collections::HashMap;

use crate::model::history::{Key, Micros, Record};

/// The steps of one query follow each other sooner than this.
const SAME_QUERY: Micros = 30_000;

/// A session's latest statement, in one sample.
#[derive(Clone, Debug)]
pub struct Activity {
    pub pid: i32,
    /// By Postgres's clock, to tell statements apart.
    pub started_us: i64,
    /// By the run's clock.
    pub start: Micros,
    pub text: String,
    pub active: bool,
    pub blocked: bool,
}

struct Followed {
    latest: Activity,
    seen_running: u32,
    last_running: Micros,
    counted: Option<u64>,
    ended: bool,
    /// How many more restarts are steps of this query.
    steps_left: u8,
    after_glimpse: bool,
}

#[derive(Default)]
pub struct Executions {
    sessions: HashMap<i32, Followed>,
    /// The text of each counted execution.
    pub counted: Vec<String>,
    /// Statements seen too briefly to count. Each suggests others that no sample saw.
    pub glimpses: u64,
}

impl Executions {
    /// Takes the sample that was asked for at `at`, and returns the starts and ends that it proves.
    pub fn sample(&mut self, at: Micros, activity: Vec<Activity>) -> Vec<Record> {
        let mut records = Vec::new();
        let mut before = std::mem::take(&mut self.sessions);
        for row in activity {
            let mut followed = match before.remove(&row.pid) {
                Some(same) if same.latest.started_us == row.started_us => same,
                Some(step) if step.steps_left > 0 && step.latest.text == row.text => {
                    Followed { steps_left: step.steps_left - 1, ..step }
                }
                other => {
                    let after_glimpse = other.as_ref().is_some_and(|other| {
                        other.counted.is_none() && row.start - other.latest.start < SAME_QUERY
                    });
                    records.extend(other.and_then(|mut other| other.end()));
                    self.glimpses += 1;
                    Followed::new(row.clone(), after_glimpse)
                }
            };
            followed.see(at, row);
            if followed.counted.is_none() && followed.seen_running >= 2 {
                records.push(self.count(&mut followed));
            }
            if !followed.latest.active && followed.steps_left == 0 {
                records.extend(followed.end());
            }
            self.sessions.insert(followed.latest.pid, followed);
        }
        records.extend(before.values_mut().filter_map(Followed::end));
        records
    }

    fn count(&mut self, followed: &mut Followed) -> Record {
        let id = self.counted.len() as u64;
        self.counted.push(followed.latest.text.clone());
        self.glimpses -= 1 + u64::from(followed.after_glimpse);
        followed.counted = Some(id);
        Record::QueryStart { id, at: followed.latest.start, key: Key::HOT, instance: None }
    }

    pub fn running(&self) -> usize {
        self.sessions.values().filter(|followed| followed.latest.active).count()
    }
}

impl Followed {
    fn new(latest: Activity, after_glimpse: bool) -> Self {
        let last_running = latest.start;
        Self {
            latest,
            seen_running: 0,
            last_running,
            counted: None,
            ended: false,
            steps_left: 0,
            after_glimpse,
        }
    }

    fn see(&mut self, at: Micros, row: Activity) {
        let same_step = self.latest.started_us == row.started_us;
        if row.blocked {
            self.steps_left = 2;
        } else if same_step && !self.latest.blocked || !same_step && !row.active {
            // It has run for a whole sample, rested for one, or is over: nothing follows.
            self.steps_left = 0;
        }
        if row.active {
            self.seen_running += 1;
            self.last_running = at;
        }
        self.latest = row;
    }

    fn end(&mut self) -> Option<Record> {
        let id = self.counted.filter(|_| !std::mem::replace(&mut self.ended, true))?;
        Some(Record::QueryEnd { id, at: self.last_running, error: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::history::{Header, History};

    /// One session, sampled each 10 ms. A sample is its statement's start in milliseconds, and a letter:
    /// running, blocked or idle. Returns the spans and the glimpses.
    fn follow(samples: &[(i64, char)]) -> (Vec<(i64, i64)>, u64) {
        let mut executions = Executions::default();
        let mut records = Vec::new();
        for (&(start, state), step) in samples.iter().zip(1..) {
            let (start, active, blocked) = (start * 1000, state != 'i', state == 'b');
            let row = Activity { pid: 1, started_us: start, start, text: "q".into(), active, blocked };
            records.extend(executions.sample(step * 10_000, vec![row]));
        }
        records.extend(executions.sample(0, Vec::new()));
        let queries = History::from_records(Header::default(), records).queries;
        (
            queries.iter().map(|query| (query.start / 1000, query.end.unwrap() / 1000)).collect(),
            executions.glimpses,
        )
    }

    #[test]
    fn an_execution_counts_once_it_is_seen_running_twice() {
        assert_eq!(follow(&[(5, 'r'), (5, 'r'), (5, 'r'), (5, 'i')]), (vec![(5, 30)], 0));
        assert_eq!(follow(&[(5, 'r'), (5, 'i'), (5, 'i')]), (vec![], 1));
        assert_eq!(follow(&[(5, 'r'), (5, 'r'), (25, 'r'), (25, 'r')]), (vec![(5, 20), (25, 40)], 0));
    }

    #[test]
    fn the_steps_of_one_query_are_one_execution() {
        assert_eq!(follow(&[(9, 'r'), (11, 'r'), (11, 'r')]), (vec![(11, 30)], 0));
        assert_eq!(follow(&[(5, 'b'), (5, 'b'), (25, 'r'), (25, 'r')]), (vec![(5, 40)], 0));
        assert_eq!(follow(&[(5, 'b'), (5, 'b'), (29, 'r'), (31, 'r'), (31, 'r')]), (vec![(5, 50)], 0));
        assert_eq!(follow(&[(5, 'b'), (5, 'b'), (5, 'i'), (31, 'r'), (31, 'r')]), (vec![(5, 50)], 0));
    }

    #[test]
    fn quick_queries_behind_a_stalled_one_leave_glimpses() {
        assert_eq!(follow(&[(5, 'b'), (5, 'b'), (28, 'i'), (38, 'i'), (48, 'r')]), (vec![(5, 20)], 2));
    }
}
