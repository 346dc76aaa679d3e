//! Tells a heartbeat's key from the cache's. A heartbeat makes its own key again, and chance can put that within a request.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::fills::{Baseline, Question};
use super::probe::{ASKED, MAY_STORE_WITHIN, Probe, is_at_rest};
use super::{Found, Known};
use crate::net::resp::{Access, Key, Use};
use crate::subject::app::Stage;
use crate::subject::app::map::{Sample, Work};
use crate::subject::app::traffic::{Touch, is_read};

/// A slower heartbeat hardly falls within every request of an experiment.
pub(super) const BEATS_WITHIN: Duration = Duration::from_millis(1500);

/// What the service was seen to send Redis with no request under way.
pub struct Beats(Vec<Access>);

impl Beats {
    pub fn has(&self, touch: &Touch) -> bool {
        self.0.iter().any(|beat| beat.key == *touch.key() && beat.command == touch.access.command)
    }

    pub fn use_key(&self, key: &Key) -> bool {
        self.0.iter().any(|beat| beat.key == *key)
    }

    fn looks_at(&self, key: &Key) -> bool {
        self.0.iter().any(|beat| beat.key == *key && beat.looks())
    }
}

impl Stage<'_> {
    pub async fn watch_for_beats(&self) -> Result<Beats> {
        tokio::time::sleep(MAY_STORE_WITHIN).await;
        self.trace().await?;
        tokio::time::sleep(BEATS_WITHIN).await;
        Ok(Beats(self.trace().await?.touches.into_iter().map(|touch| touch.access).collect()))
    }
}

/// The keys that an instance at rest looks at or claims about as often as the one that answers these requests.
pub(super) fn polled(warm: &[Sample]) -> Vec<Key> {
    let mut looks = BTreeMap::<(&Key, u16), usize>::new();
    let asks = |touch: &&Touch| touch.access.looks() || touch.access.how == Use::Claim;
    for touch in warm.iter().flat_map(|sample| &sample.trace.touches).filter(asks) {
        *looks.entry((touch.key(), touch.node)).or_default() += 1;
    }
    let by_the_asked = |key| looks.get(&(key, ASKED)).copied().unwrap_or(0);
    let at_rest = looks.iter().filter(|((_, node), _)| is_at_rest(*node));
    let unasked = at_rest.filter(|((key, _), times)| by_the_asked(*key) < **times + warm.len() / 2);
    unasked.map(|((key, _), _)| (*key).clone()).collect()
}

/// Whether the instance that was asked missed the key, and did not go on to store it.
fn is_left_to_others(key: &Key, sample: &Sample) -> bool {
    let mut own = sample.trace.of(key).filter(|touch| touch.node == ASKED).peekable();
    let answered = sample.began + sample.took;
    own.peek().is_some_and(|first| first.missed())
        && !own.any(|touch| touch.access.writes() && touch.at < answered + MAY_STORE_WITHIN)
}

/// Whether the request, or the fill of the keys `around`, was the first to find the key gone.
fn is_missed_by_the_request(key: &Key, around: &[Key], sample: &Sample) -> bool {
    let answered = sample.began + sample.took;
    let done = sample.trace.span(around).map_or(answered, |(_, stored)| stored.max(answered));
    let is_its_own = |first: &Touch| !is_at_rest(first.node) && first.at < done + MAY_STORE_WITHIN;
    sample.trace.of(key).next().is_some_and(is_its_own)
}

/// Whether whoever stored the key had run one of these reads since it was missed. Work can come back without that:
/// a heartbeat's new key may spoil an entry, which the request then fills.
fn is_made_from(work: &Work, key: &Key, sample: &Sample) -> bool {
    let trace = &sample.trace;
    let Some(missed) = trace.of(key).next() else { return false };
    let mut reads = trace.statements.iter().filter(|sent| work.has(sent.form) && is_read(sent.statement()));
    reads.any(|read| {
        missed.at <= read.at && trace.writes(key).any(|store| store.node == read.node && read.at < store.at)
    })
}

impl Probe<'_> {
    /// Whether what seems an entry or a version key is a heartbeat's.
    pub async fn is_a_heartbeats(
        &self,
        found: &Found,
        question: &Question,
        samples: &[Sample],
        baseline: &Baseline,
        known: &mut Known,
    ) -> Result<bool> {
        let key = &question.keys[0];
        // With SQL behind it, a key that another process misses or stores may be a worker's or a refresher's entry.
        let has_no_sql = !matches!(found, Found::Fill(fill) if fill.work.has_a_read());
        let is_missed = |sample| is_missed_by_the_request(key, &question.around, sample);
        match found {
            Found::Other => Ok(false),
            Found::Fill(fill) if samples.iter().all(|it| is_made_from(&fill.work, key, it)) => Ok(false),
            _ if baseline.polled.contains(key) => Ok(true),
            _ if has_no_sql && samples.iter().any(|sample| is_left_to_others(key, sample)) => Ok(true),
            _ if baseline.touched.contains(key) => Ok(false),
            _ if has_no_sql && !samples.iter().all(is_missed) => Ok(true),
            _ => {
                if known.beats.is_none() {
                    known.beats = Some(self.stage.watch_for_beats().await?);
                }
                Ok(known.beats.as_ref().is_some_and(|beats| beats.looks_at(key)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::model::history::FIRST_WORKER;
    use crate::net::postgres::{End, Execution, Statement};
    use crate::subject::app::traffic::{Role, Sent, Trace};

    fn key(name: &str) -> Key {
        Key { database: 0, name: name.into() }
    }

    /// A request that is answered after 20 ms. Each touch has its node, its time in ms, and its key.
    fn sample(touches: &[(u16, u64, Use, &str)]) -> Sample {
        let began = Instant::now();
        let touch = |&(node, ms, how, name): &(u16, u64, Use, &str)| {
            let at = began + Duration::from_millis(ms);
            let access = Access {
                key: key(name),
                command: String::new(),
                how,
                succeeded: Some(how == Use::Store),
                life: None,
                stores_number: false,
                script: None,
            };
            Touch { node, at, ended: at, access }
        };
        let trace = Trace { touches: touches.iter().map(touch).collect(), ..Trace::default() };
        Sample { began, took: Duration::from_millis(20), trace }
    }

    fn is_missed(touches: &[(u16, u64, Use, &str)]) -> bool {
        is_missed_by_the_request(&key("epoch"), &[key("page")], &sample(touches))
    }

    /// The asked instance runs a read after 10 ms.
    fn is_made_from_the_read(node: u16, missed_ms: u64, stored_ms: u64) -> bool {
        let mut sample =
            sample(&[(node, missed_ms, Use::Read, "epoch"), (node, stored_ms, Use::Store, "epoch")]);
        let at = sample.began + Duration::from_millis(10);
        let statement = Statement::of("SELECT name FROM products").into();
        sample.trace.statements.push(Sent {
            id: 0,
            node: ASKED,
            at,
            execution: Execution { statement, values: 0, timeout: None },
            form: 0,
            role: Role::Other,
            held: None,
            ended: at,
            end: End::Answered,
            cut: None,
            returned_the_sought: false,
            commits: false,
        });
        is_made_from(&Work::of(&sample.trace), &key("epoch"), &sample)
    }

    #[test]
    fn a_key_is_made_from_a_read_only_if_its_storer_ran_that_between_the_miss_and_the_store() {
        assert!(is_made_from_the_read(ASKED, 5, 15));
        assert!(!is_made_from_the_read(1, 5, 15));
        assert!(!is_made_from_the_read(ASKED, 5, 6));
        assert!(!is_made_from_the_read(ASKED, 14, 15));
    }

    #[test]
    fn a_miss_is_the_requests_only_if_its_instance_made_it_in_time() {
        assert!(is_missed(&[(ASKED, 5, Use::Read, "epoch"), (ASKED, 6, Use::Store, "epoch")]));
        assert!(!is_missed(&[(ASKED, 300, Use::Read, "epoch"), (ASKED, 301, Use::Store, "epoch")]));
        assert!(!is_missed(&[(1, 5, Use::Read, "epoch"), (1, 6, Use::Store, "epoch")]));
    }

    #[test]
    fn a_fill_that_outlasts_the_request_may_make_the_miss() {
        for node in [ASKED, FIRST_WORKER] {
            let page = [(ASKED, 5, Use::Read, "page"), (node, 400, Use::Store, "page")];
            assert!(is_missed(&[page[0], (node, 300, Use::Read, "epoch"), page[1]]));
            assert!(!is_missed(&[page[0], page[1], (node, 700, Use::Read, "epoch")]));
        }
    }
}
