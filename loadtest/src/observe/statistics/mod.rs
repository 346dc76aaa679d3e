//! Counts queries at a Postgres whose log we cannot read. The count is a floor: the larger of
//! the rise in `pg_stat_statements` and the executions that samples of `pg_stat_activity` prove.

mod executions;

mod text;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use sqlx::Row;
use tokio_util::sync::CancellationToken;
use url::Url;

use executions::{Activity, Executions};

use super::{Observer, RemoteObserver};
use crate::model::history::{Micros, OriginCount, Record, Recorder, Statement};
use crate::model::units::count;
use crate::servers::foreign::SimpleConnection;

const SAMPLE_EVERY: Duration = Duration::from_millis(10);
/// A service may go on querying after its clients have left.
pub const QUIET_FOR: Duration = Duration::from_millis(400);
pub const QUIET_WITHIN: Duration = Duration::from_secs(10);
const STATEMENTS_SHOWN: usize = 5;
/// Each of our own statements holds this.
const OURS: &str = "/* stampede observer */";
const HIDDEN: &str = "<insufficient privilege>";

/// Calls of each statement so far.
type Calls = HashMap<i64, (String, u64)>;

/// Connect, take a `baseline` just before the load, then `watch`.
pub struct Sampler {
    session: SimpleConnection,
    /// Folded. Without it, statements are listed instead of counted.
    wanted: Option<String>,
    /// The most queries with which the run could pass. A count above it needs no doubting.
    budget: u64,
    role: String,
    /// The query for `pg_stat_statements`, where that works.
    statements: Option<String>,
    calls_before: Option<Calls>,
    started_before: HashSet<(i32, i64)>,
    saw_hidden: bool,
}

impl Sampler {
    pub async fn connect(url: &Url, matching: Option<&str>, budget: u64) -> Result<Self> {
        let mut session = SimpleConnection::open(url).await?;
        let setup = session.ask(include_str!("setup.sql").into()).await?;
        let setup = setup.first().ok_or(sqlx::Error::RowNotFound)?;
        let schema: Option<String> = setup.try_get("schema")?;
        let mut sampler = Self {
            session,
            wanted: matching.map(text::folded),
            budget,
            role: setup.try_get("role")?,
            statements: schema.map(|schema| include_str!("statements.sql").replace("{schema}", &schema)),
            calls_before: None,
            started_before: HashSet::new(),
            saw_hidden: false,
        };
        // The extension can be created without being loaded.
        if sampler.calls().await.is_err() {
            sampler.statements = None;
        }
        Ok(sampler)
    }

    fn count(&self, recorder: &Recorder, rises: Option<Vec<Statement>>, seen: &Executions) -> OriginCount {
        let sampled = seen.counted.len() as u64;
        let completed: Option<u64> = rises.map(|rises| rises.iter().map(|rise| rise.calls).sum());
        let queries = completed.unwrap_or(0).max(sampled);
        // Also so when --match holds a constant, which pg_stat_statements replaces.
        let by_samples_alone = completed.is_none_or(|completed| completed < sampled.max(1));
        if self.saw_hidden && queries == 0 && seen.glimpses == 0 {
            recorder.doubt("this role cannot see the queries of other roles", self.grant());
        } else if by_samples_alone && queries <= self.budget && seen.glimpses > 0 {
            recorder.doubt(
                format!("matching queries were too short to count ({} glimpsed)", count(seen.glimpses, "")),
                "slow them with --stall TABLE, or use pg_stat_statements and a --match without constants",
            );
        } else if self.saw_hidden {
            recorder.note(format!("Queries of other roles are not counted. To see them: {}.", self.grant()));
        }
        let method = match completed {
            Some(completed) => format!(
                "pg_stat_statements ({completed}), which omits cancelled queries, \
                 and samples of pg_stat_activity ({sampled}), which miss short ones"
            ),
            None => "samples of pg_stat_activity alone, which miss queries under about 30 ms".into(),
        };
        OriginCount { queries: Some(queries), method, ..OriginCount::default() }
    }

    fn list(&self, recorder: &Recorder, rises: Option<Vec<Statement>>, seen: &Executions) -> OriginCount {
        let method = if rises.is_some() { "pg_stat_statements" } else { "samples, which miss short queries" };
        let sampled = || seen.counted.iter().map(|text| Statement { text: text.clone(), calls: 1 }).collect();
        let mut calls = HashMap::<String, u64>::new();
        for rise in rises.unwrap_or_else(sampled) {
            *calls.entry(text::shown(&rise.text)).or_default() += rise.calls;
        }
        let mut statements: Vec<_> =
            calls.into_iter().map(|(text, calls)| Statement { text, calls }).collect();
        statements.sort_by(|a, b| b.calls.cmp(&a.calls).then_with(|| a.text.cmp(&b.text)));
        statements.truncate(STATEMENTS_SHOWN);
        recorder.note(match statements.is_empty() {
            true => "No statement was seen. Without pg_stat_statements, a short one needs --stall to show.",
            false => "For a verdict, give --match a part of the statement that the cache should spare.",
        });
        if self.saw_hidden {
            recorder.note(format!("Queries of other roles are not listed. To see them: {}.", self.grant()));
        }
        OriginCount { method: method.into(), statements, ..OriginCount::default() }
    }

    pub fn grant(&self) -> String {
        format!("connect as the application's role, or run `GRANT pg_read_all_stats TO {}`", self.role)
    }

    fn matches(&self, statement: &str) -> bool {
        let wanted = self.wanted.as_ref().is_none_or(|wanted| text::folded(statement).contains(wanted));
        wanted && statement != HIDDEN && !statement.contains(OURS)
    }

    /// Matching statements that began since the baseline. Each start errs late, so no span is too long.
    async fn activity(&mut self, now: impl Fn() -> Micros) -> Result<Vec<Activity>> {
        let rows = self.session.ask(include_str!("activity.sql").into()).await?;
        let answered = now();
        let mut activity = Vec::new();
        for row in rows {
            let (pid, text) = (row.try_get("pid")?, row.try_get::<Option<&str>, _>("query")?.unwrap_or(""));
            self.saw_hidden |= text == HIDDEN;
            let Some(started_us) = row.try_get("started_us")? else { continue };
            if self.matches(text) && !self.started_before.contains(&(pid, started_us)) {
                activity.push(Activity {
                    pid,
                    started_us,
                    start: answered - row.try_get::<i64, _>("age_us")?,
                    text: text.into(),
                    active: row.try_get("active")?,
                    blocked: row.try_get("blocked")?,
                });
            }
        }
        Ok(activity)
    }

    async fn calls(&mut self) -> Result<Option<Calls>> {
        let Some(sql) = self.statements.clone() else { return Ok(None) };
        let mut calls = Calls::new();
        for row in self.session.ask(sql).await? {
            calls.insert(row.try_get("id")?, (row.try_get("query")?, row.try_get::<i64, _>("calls")? as u64));
        }
        Ok(Some(calls))
    }

    /// How far each matching statement rose since the baseline.
    async fn rises(&mut self) -> Result<Option<Vec<Statement>>> {
        let Some((after, before)) = self.calls().await?.zip(self.calls_before.take()) else {
            return Ok(None);
        };
        let mut rises = Vec::new();
        for (id, (text, calls)) in after {
            // A count that fell was reset, and began again from nothing.
            let calls = calls.checked_sub(before.get(&id).map_or(0, |(_, calls)| *calls)).unwrap_or(calls);
            self.saw_hidden |= calls > 0 && text == HIDDEN;
            if calls > 0 && self.matches(&text) {
                rises.push(Statement { text, calls });
            }
        }
        Ok(Some(rises))
    }
}

#[async_trait(?Send)]
impl Observer for Sampler {
    /// Lets queries from warming end, and notes where the counts stand.
    async fn baseline(&mut self) -> Result<()> {
        let began = Instant::now();
        let mut activity = self.activity(|| 0).await?;
        while self.wanted.is_some()
            && activity.iter().any(|seen| seen.active)
            && began.elapsed() < QUIET_WITHIN
        {
            tokio::time::sleep(SAMPLE_EVERY).await;
            activity = self.activity(|| 0).await?;
        }
        self.started_before = activity.iter().map(|seen| (seen.pid, seen.started_us)).collect();
        self.calls_before = self.calls().await?;
        Ok(())
    }

    /// Records queries until the load is over and the database is quiet, then the count.
    async fn watch(&mut self, recorder: &Recorder, load_over: &CancellationToken) -> Result<()> {
        let mut executions = Executions::default();
        let (mut last_busy, mut last_load) = (Instant::now(), Instant::now());
        while last_busy.elapsed() < QUIET_FOR && last_load.elapsed() < QUIET_WITHIN {
            tokio::time::sleep(SAMPLE_EVERY).await;
            let (asked, glimpses) = (recorder.clock.now(), executions.glimpses);
            let records = executions.sample(asked, self.activity(|| recorder.clock.now()).await?);
            if !load_over.is_cancelled() {
                (last_busy, last_load) = (Instant::now(), Instant::now());
            }
            if self.wanted.is_some() {
                records.into_iter().for_each(|record| recorder.record(record));
                if executions.running() > 0 || executions.glimpses != glimpses {
                    last_busy = Instant::now();
                }
            }
        }
        if last_busy.elapsed() < QUIET_FOR {
            let problem = "matching queries were still running when the run ended";
            match executions.counted.len() as u64 > self.budget {
                true => recorder.note(format!("The count is short: {problem}.")),
                false => recorder.doubt(problem, "stop other clients that run them, or narrow --match"),
            }
        }
        let rises = self.rises().await?;
        let closing = match self.wanted {
            Some(_) => self.count(recorder, rises, &executions),
            None => self.list(recorder, rises, &executions),
        };
        recorder.record(Record::OriginCount(closing));
        Ok(())
    }
}

#[async_trait(?Send)]
impl RemoteObserver for Sampler {
    /// Matching queries that have ever completed, if Postgres keeps that count.
    async fn total(&mut self) -> Result<Option<u64>> {
        let calls = self.calls().await?.filter(|_| self.wanted.is_some());
        self.saw_hidden |= calls.iter().flat_map(Calls::values).any(|(text, _)| text == HIDDEN);
        Ok(calls
            .map(|calls| calls.values().filter(|(text, _)| self.matches(text)).map(|(_, calls)| calls).sum()))
    }

    fn remedy(&self) -> String {
        if self.saw_hidden {
            self.grant()
        } else {
            "check that time, and that --match holds no constant".into()
        }
    }
}
