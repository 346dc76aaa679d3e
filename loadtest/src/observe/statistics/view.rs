//! What someone else's Postgres shows of its sessions and statements.

use std::collections::HashMap;

use anyhow::Result;
use sqlx::Row;
use url::Url;

use super::executions::Activity;
use super::scope::{HIDDEN, OURS, Scope};
use crate::model::history::Micros;
use crate::rig::foreign::SimpleConnection;

const TURNSTILE: &str = "/* turnstile */";

pub struct View {
    session: SimpleConnection,
    pub scope: Scope,

    /// Postgres cuts a session's text off at this many bytes.
    pub longest_text: usize,
    /// Only `pg_locks` shows the waits of other roles, but it costs the server more.
    pub reads_locks: bool,
    pub saw_hidden: bool,
}

#[derive(Default)]
pub struct Sample {
    pub answered: Micros,
    /// Other than ours.
    pub sessions: Vec<Activity>,
    /// Whether the stall has its lock, or waits for it.
    pub stalled: bool,
    pub stall_waits: bool,
    /// The session of the turnstile that waits for the lock.
    pub turnstile_waits: Option<i32>,
}

/// One statement in `pg_stat_statements`.
#[derive(Clone, Default)]
pub struct Total {
    pub text: String,
    pub calls: u64,
    pub took_ms: f64,
}

pub type Totals = HashMap<i64, Total>;

impl View {
    pub async fn connect(url: &Url, wanted: Option<&str>) -> Result<Self> {
        let mut session = SimpleConnection::open(url).await?;
        let setup = session.ask(include_str!("setup.sql").into()).await?;
        let setup = setup.first().ok_or(sqlx::Error::RowNotFound)?;
        let schema: Option<String> = setup.try_get("schema")?;
        let statements = schema.map(|schema| include_str!("statements.sql").replace("{schema}", &schema));
        let mut view = Self {
            session,
            scope: Scope { wanted: wanted.map(Into::into), role: setup.try_get("role")?, statements },
            longest_text: setup.try_get::<i64, _>("longest_text")? as usize,
            reads_locks: false,
            saw_hidden: false,
        };
        // The extension can be created without being loaded.
        if view.totals().await.is_err() {
            view.scope.statements = None;
        }
        Ok(view)
    }

    /// Each start errs late, so that no span is too long.
    pub async fn sample(&mut self, now: impl Fn() -> Micros) -> Result<Sample> {
        let blocked = match self.reads_locks {
            true => "pid IN (SELECT pid FROM pg_locks WHERE locktype = 'relation' AND NOT granted)",
            false => "wait_event = 'relation'",
        };
        let rows = self.session.ask(include_str!("activity.sql").replace("{blocked}", blocked)).await?;
        let mut sample = Sample { answered: now(), ..Sample::default() };
        for row in rows {
            let text: &str = row.try_get("query")?;
            let session = Activity {
                pid: row.try_get("pid")?,
                started_us: row.try_get("started_us")?,
                transaction_us: row.try_get("transaction_us")?,
                start: sample.answered - row.try_get::<i64, _>("age_us")?,
                text: text.into(),
                matches: self.scope.matches(text),
                active: row.try_get("active")?,
                blocked: row.try_get("blocked")?,
            };
            self.saw_hidden |= text == HIDDEN;
            if !text.contains(OURS) {
                sample.sessions.push(session);
            } else if text.contains(TURNSTILE) {
                sample.turnstile_waits = sample.turnstile_waits.or(session.blocked.then_some(session.pid));
            } else if text.contains("LOCK ") && session.transaction_us.is_some() {
                (sample.stalled, sample.stall_waits) = (!session.active, session.blocked);
            }
        }
        Ok(sample)
    }

    pub async fn totals(&mut self) -> Result<Option<Totals>> {
        let Some(sql) = self.scope.statements.clone() else { return Ok(None) };
        let mut totals = Totals::new();
        for row in self.session.ask(sql).await? {
            let (text, calls): (String, i64) = (row.try_get("query")?, row.try_get("calls")?);
            self.saw_hidden |= text == HIDDEN;
            totals.insert(
                row.try_get("id")?,
                Total { text, calls: calls as u64, took_ms: row.try_get("took_ms")? },
            );
        }
        Ok(Some(totals))
    }

    /// Matching queries that have ever completed, if Postgres keeps that count.
    pub async fn completed(&mut self) -> Result<Option<u64>> {
        let totals = self.totals().await?.filter(|_| self.scope.wanted.is_some() && self.scope.has_totals());
        Ok(totals
            .map(|totals| totals.values().filter(|it| self.scope.matches(&it.text)).map(|it| it.calls).sum()))
    }

    pub async fn cancel(&mut self, pid: i32) -> Result<()> {
        self.session.ask(format!("SELECT {OURS} pg_cancel_backend({pid})")).await.map(drop)
    }
}
