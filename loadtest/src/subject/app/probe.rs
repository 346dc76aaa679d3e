//! Asks one instance cold and warm, to learn what it caches. Nothing is written, and no load is sent, until
//! this has shown that the service uses our servers.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::discovery::{self, Choice, Lease, Samples};
use super::isolation::SERVICE;
use super::keys::Listing;
use super::stage::{Deployment, ELSEWHERE, Stage};
use super::tap::{Seen, Sent};
use crate::load::Answer;
use crate::net::postgres::{Execution, Statement};
use crate::net::sql::text as sql_text;

const WARM_REQUESTS: usize = 24;
/// Long enough to find a lock while it is held.
const PROBE_HOLD: Duration = Duration::from_millis(300);
/// For what a service does just after it has answered, such as storing the entry.
const AFTERMATH: Duration = Duration::from_millis(60);
const LISTED: usize = 8;

/// What the service does on a miss.
pub struct Findings {
    pub cached: Choice,
    /// The shapes of the statements that warm requests run.
    pub warm_shapes: BTreeSet<String>,
    /// The shape of each statement of one fill.
    pub fill_shapes: Vec<String>,
    /// How long Postgres itself takes over the cached statement.
    pub query_takes: Duration,
    /// How long the rest of a cold request takes.
    pub rest_takes: Duration,
    pub timeout: Option<(&'static str, Duration)>,
    /// The keys that a fill leaves, with their lives.
    pub entries: Listing,
    pub lease: Lease,
    /// Emptying Redis makes no miss, so a miss needs instances that have never been asked.
    pub outlives_redis: bool,
    pub uses_redis: bool,
    pub warm_requests_query: bool,
    /// Each session has an entry of its own.
    pub is_per_session: bool,
    pub warm_answers: Vec<Answer>,
}

/// One request, and what the servers saw of it.
struct Sample {
    answer: Answer,
    took: Duration,
    /// Each execution, and when it ended.
    ran: Vec<(Sent, Instant)>,
    /// The keys before, while the cached statement was held, and after.
    keys: [Listing; 3],
}

impl Sample {
    fn executions(&self) -> Vec<Execution> {
        self.ran.iter().map(|(sent, _)| sent.execution.clone()).collect()
    }
}

impl Stage<'_> {
    pub async fn discover(&mut self) -> Result<Findings> {
        let mut one = self.deploy(1).await?;
        self.check_for_others(&one.instances[0], SERVICE).await?;
        self.sign_in(&one).await?;
        let first = self.sample(&one, 0, AFTERMATH).await?;
        self.check_servers(&one).await?;
        let mut warm = Vec::new();
        for _ in 0..WARM_REQUESTS {
            warm.push(self.sample(&one, 0, Duration::from_millis(2)).await?);
        }
        let warm_runs: Vec<_> = warm[WARM_REQUESTS / 2..].iter().map(Sample::executions).collect();
        let (matching, setup_keys) = (self.plan.matching.as_deref(), self.kept.clone());
        let eligible = |statement: &Statement| match matching {
            Some(text) => sql_text::matches(&statement.text, text),
            None => discovery::is_read(statement),
        };
        let choose = |cold: &[&Sample]| {
            discovery::choose(
                &cold.iter().map(|sample| sample.executions()).collect::<Vec<_>>(),
                &warm_runs,
                &eligible,
            )
        };

        let mut pair = None;
        // The second try is for an entry that `--setup` has filled.
        for kept in [setup_keys.clone(), self.session_keys.clone()] {
            if self.plan.in_memory || pair.is_some() {
                break;
            }
            self.kept = kept;
            self.empty_cache().await?;
            let emptied = self.sample(&one, 0, AFTERMATH).await?;
            let Some(likely) = choose(&[&emptied]) else { continue };
            self.empty_cache().await?;
            let held = self.sample_held(&one, likely).await?;
            pair = choose(&[&emptied, &held]).map(|cached| (cached, emptied, held));
        }
        let outlives_redis = pair.is_none();
        let (cached, cold, held) = match pair {
            Some(found) => found,
            None => {
                self.kept = setup_keys;
                let Some(likely) = choose(&[&first]) else {
                    return Err(self
                        .blame(&one.instances[0], self.why_not(&first, &warm_runs, &eligible))
                        .await);
                };
                drop(one);
                one = self.deploy(1).await?;
                let held = self.sample_held(&one, likely).await?;
                let Some(cached) = choose(&[&first, &held]) else {
                    self.check_redis(&one).await?;
                    return Err(self.blame(&one.instances[0], OUT_OF_REACH).await);
                };
                (cached, first, held)
            }
        };
        let uses_redis = self.check_redis(&one).await?;
        self.tap.set_cached(Some(cached.clone()));
        let is_per_session = self.sessions.len() > 1
            && self
                .sample(&one, 1, AFTERMATH)
                .await?
                .executions()
                .iter()
                .any(|execution| cached.is(execution));
        if is_per_session {
            self.sessions.truncate(1);
        }

        // A key that was there during the fill and is still there may be one that every request makes.
        let [before, during, after] = &held.keys;
        self.keyspace.delete(|key| during.contains_key(key) && !before.contains_key(key)).await?;
        let again = self.sample(&one, 0, AFTERMATH).await?;
        let mut made_by_any = again.keys[2].clone();
        let refilled = again.executions().iter().any(|execution| cached.is(execution));
        made_by_any.retain(|key, _| !refilled && !again.keys[0].contains_key(key));
        let mut entries = after.clone();
        entries.retain(|key, _| !before.contains_key(key) && !made_by_any.contains_key(key));

        let times = [&cold, &held].map(|sample| {
            let run = sample.ran.iter().find(|(sent, _)| cached.is(&sent.execution));
            let (query, waited) = run.map_or_else(Default::default, |(sent, ended)| {
                (sent.held.unwrap_or(*ended) - sent.at, *ended - sent.at)
            });
            (query, sample.took.saturating_sub(waited), run.and_then(|(sent, _)| sent.execution.timeout))
        });
        let shape = |execution: &Execution| execution.statement.shape.clone();
        Ok(Findings {
            warm_shapes: warm_runs.iter().flatten().filter(|it| !cached.is(it)).map(shape).collect(),
            fill_shapes: held.executions().iter().map(shape).collect(),
            query_takes: times[0].0.min(times[1].0),
            rest_takes: times[0].1.min(times[1].1),
            timeout: times[0].2.or(times[1].2),
            lease: discovery::lease(before, during, after, &made_by_any),
            entries,
            cached,
            outlives_redis,
            uses_redis,
            warm_requests_query: discovery::is_usual(&warm_runs, |_| true),
            is_per_session,
            warm_answers: warm.into_iter().map(|sample| sample.answer).collect(),
        })
    }

    /// Returns whether the service has used our Redis, which it must unless it caches in memory.
    async fn check_redis(&self, one: &Deployment) -> Result<bool> {
        let uses_redis = one.instances[0].redis.bytes_sent() > 0;
        if !uses_redis && !self.plan.in_memory {
            return Err(self.blame(&one.instances[0], NO_REDIS).await);
        }
        Ok(uses_redis)
    }

    async fn check_servers(&self, one: &Deployment) -> Result<()> {
        if self.tap.contact().connections > 0 {
            return self.check_for_others(&one.instances[0], SERVICE).await;
        }
        let why = format!(
            "the service answered without connecting to the audit's Postgres, so it talks to some other database, or to none. {ELSEWHERE}"
        );
        Err(self.blame(&one.instances[0], why).await)
    }

    async fn sample_held(&self, one: &Deployment, likely: Choice) -> Result<Sample> {
        self.tap.set_cached(Some(likely));
        self.tap.set_hold(Some(PROBE_HOLD));
        let sample = self.sample(one, 0, AFTERMATH).await;
        self.tap.set_hold(None);
        sample
    }

    async fn sample(&self, one: &Deployment, session: usize, aftermath: Duration) -> Result<Sample> {
        let site = self.site(&one.addresses, &self.sessions[session..]);
        let (before, mut during) = (self.keyspace.list().await?, Listing::new());
        let (mut seen, began) = (self.tap.follow(), Instant::now());
        let watch = async {
            loop {
                tokio::time::sleep(Duration::from_millis(10)).await;
                if !self.tap.loading().is_empty() {
                    let keys = self.keyspace.list().await?;
                    // Had the query ended meanwhile, the entry itself could be among them.
                    for (key, life) in keys.into_iter().filter(|_| !self.tap.loading().is_empty()) {
                        during.entry(key).and_modify(|longest| *longest = life.max(*longest)).or_insert(life);
                    }
                }
            }
        };
        let answer = tokio::select! {
            answer = site.read_one(0) => answer,
            failed = watch => return failed,
        };
        let took = began.elapsed();
        let answer = match answer {
            Ok(answer) => answer,
            Err(why) if self.tap.contact().connections == 0 && !self.tap.contact().wanted_tls => {
                let unseen = format!(
                    "{why}\nIt has not connected to the audit's Postgres. If it should have: {ELSEWHERE}"
                );
                return Err(self.blame(&one.instances[0], unseen).await);
            }
            Err(why) => return Err(self.blame(&one.instances[0], why).await),
        };
        tokio::time::sleep(aftermath).await;
        let mut ran = Vec::new();
        while let Ok(seen) = seen.try_recv() {
            if let Seen::Ended { sent, at, .. } = seen {
                ran.push((sent, at));
            }
        }
        ran.sort_by_key(|(sent, _)| sent.id);
        Ok(Sample { answer, took, ran, keys: [before, during, self.keyspace.list().await?] })
    }

    fn why_not(&self, cold: &Sample, warm: &Samples, eligible: &dyn Fn(&Statement) -> bool) -> String {
        let cold = cold.executions();
        let mut shapes: Vec<String> = cold.iter().map(|it| self.shown(&it.statement.shape)).collect();
        shapes.dedup();
        let listed: String =
            shapes.iter().rev().take(LISTED).rev().map(|shape| format!("\n  {shape}")).collect();
        let why = if cold.is_empty() {
            return "the first request to --path ran no query, so there is no fill to test: check --path"
                .into();
        } else if discovery::is_usual(warm, |execution| eligible(&execution.statement)) {
            match self.plan.matching {
                Some(_) => "warm requests run what --match finds too, so it is not cached",
                None => {
                    "--path has no cache: warm requests run the same queries as the first, so every user is a query"
                }
            }
        } else if self.plan.matching.is_some() && !cold.iter().any(|execution| eligible(&execution.statement))
        {
            "no statement of a cold request contains the text of --match"
        } else {
            "no statement runs once in a cold request and not in a warm one: name one with --match"
        };
        format!("{why}. A cold request ran:{listed}")
    }
}

pub const NO_REDIS: &str = "the service never touched the audit's Redis. Have it read REDIS_URL, or give it the \
    address under its own names, as in --env 'CACHE_URL={redis_url}'. If it caches in its own memory, add \
    --cache memory.";

const OUT_OF_REACH: &str = "a new instance on an empty Redis did not run the query again, so the cache is \
    somewhere that the audit cannot empty, such as another Redis or a file. Have it read REDIS_URL, or have \
    --start give each instance a new folder.";
