//! The connections to one instance that are open and idle.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio::sync::Notify;

use super::Connection;
use crate::model::history::{Clock, Micros, SECOND};
use crate::model::lock;

/// As a real client's pool would, or the connections of one bad moment would burden the service to the end.
const KEPT_IDLE: Micros = 10 * SECOND;
/// Opening a connection costs both sides as much as several requests. So many are no burden: one in each
/// `OPENS_EVERY`, and `OPENS_AT_ONCE` after a pause.
const OPENS_EVERY: Micros = 1000;
const OPENS_AT_ONCE: Micros = 64;
/// Beyond those, a request waits until it is this late for a connection to come free.
const LATEST: Micros = 3000;
/// It does not wait for a service that has freed none for this long.
const SILENCE: Micros = 10_000;

#[derive(Default)]
pub struct Pool {
    state: Mutex<State>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    /// Each with the time of its last use, the oldest first.
    idle: VecDeque<(Micros, Connection)>,
    last_freed: Option<Micros>,
    /// When the connections that were opened so far would have been, at one in each `OPENS_EVERY`.
    opened_until: Option<Micros>,
}

impl State {
    /// Whether a request that has found no idle connection is to open one at once.
    fn opens_now(&mut self, now: Micros) -> bool {
        let opened_until = self.opened_until.map_or(now, |until| until.max(now)) + OPENS_EVERY;
        let is_no_burden = opened_until - now <= OPENS_AT_ONCE * OPENS_EVERY;
        if is_no_burden {
            self.opened_until = Some(opened_until);
        }
        is_no_burden || self.last_freed.is_none_or(|freed| now - freed > SILENCE)
    }
}

impl Pool {
    pub fn take(&self) -> Option<Connection> {
        lock(&self.state).idle.pop_back().map(|(_, kept)| kept)
    }

    /// `None` if the request that was planned for this time is to open a connection.
    ///
    /// Near the generator's limit, any pause makes many requests due at once. If each opened a connection, that would
    /// make the next pause, and a longer one.
    pub async fn take_for(&self, planned: Micros, clock: Clock) -> Option<Connection> {
        if let Some(kept) = self.take() {
            return Some(kept);
        }
        // Answers may lie unread, whose connections are as good as idle.
        tokio::task::yield_now().await;
        let mut kept = self.take();
        if kept.is_none() && !lock(&self.state).opens_now(clock.now()) {
            while kept.is_none() && clock.now() < planned + LATEST {
                tokio::select! {
                    biased;
                    () = self.freed.notified() => {}
                    () = clock.sleep_until(planned + LATEST) => {}
                }
                kept = self.take();
            }
        }
        kept
    }

    pub fn keep(&self, connection: Connection, now: Micros) {
        let mut state = lock(&self.state);
        // One at a time, so that closing a whole herd's connections does not hold up a send.
        let expired = state.idle.pop_front_if(|(used, _)| now - *used > KEPT_IDLE);
        if connection.is_open() {
            state.idle.push_back((now, connection));
            state.last_freed = Some(now);
            self.freed.notify_one();
        }
        drop((state, expired));
    }

    pub fn clear(&self) {
        lock(&self.state).idle.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened_of_a_thousand(state: &mut State, now: Micros) -> usize {
        (0..1000).filter(|_| state.opens_now(now)).count()
    }

    #[test]
    fn a_burst_opens_few_connections_while_the_service_answers_and_all_once_it_does_not() {
        let mut state = State { last_freed: Some(0), ..State::default() };
        assert_eq!(opened_of_a_thousand(&mut state, 0), 64);
        assert_eq!(opened_of_a_thousand(&mut state, 5000), 5);
        assert_eq!(opened_of_a_thousand(&mut state, 11_000), 1000);
        assert_eq!(opened_of_a_thousand(&mut State::default(), 0), 1000);
    }
}
