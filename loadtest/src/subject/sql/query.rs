//! Has Postgres check a user's query and its parameters, and times it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row, SqlSafeStr, Statement as _};
use stampede_service::own::{OwnQuery, Parameter};

use super::Sql;
use super::script::{Script, Statement};
use crate::model::error::bad_input;
use crate::model::units::count;

/// Every user is sent the whole answer.
const LARGEST_ANSWER: usize = 4_000_000;
const QUERY_CANCELED: &str = "57014";

pub fn only_statement(script: &Script) -> Result<Statement<'_>> {
    if let Some(command) = script.statements().find(|statement| statement.text.starts_with('\\')) {
        return Err(script.mistake(&command, "only psql can run this: leave the query alone in the file"));
    }
    let mut statements = script.statements();
    let first = statements.next().ok_or_else(|| bad_input(format!("{} holds no query", script.name)))?;
    match statements.next() {
        Some(second) => Err(script.mistake(&second, "--sql takes one query, and this is a second statement")),
        None => Ok(first),
    }
}

/// Nothing of the user's is executed here.
pub async fn prepare(sql: &Sql, connection: &mut PgConnection) -> Result<OwnQuery> {
    let script = &sql.query;
    let statement = only_statement(script)?;
    // First as it was written, so that an error points into the file.
    let prepared = connection.prepare(AssertSqlSafe(statement.text).into_sql_str()).await;
    let prepared = prepared.map_err(|error| script.refusal(&statement, error))?;
    let types = prepared.parameters().and_then(|known| known.left()).unwrap_or_default();
    if types.len() != sql.parameters.len() {
        let wanted = count(types.len() as u64, "parameter");
        let given = sql.parameters.len();
        return Err(bad_input(format!(
            "{} has {wanted}, and --param gives {given}: give one for each of $1, $2, … in order",
            script.name
        )));
    }
    let mut query = OwnQuery {
        comment: sql.comment.clone(),
        text: statement.text.into(),
        parameters: Vec::new(),
        timeout: sql.timeout,
    };
    for ((kind, value), number) in types.iter().zip(&sql.parameters).zip(1..) {
        let type_oid = kind.oid().context("Postgres did not give a parameter's type")?;
        let name: String = sqlx::query_scalar("SELECT format_type($1, -1)")
            .bind(type_oid)
            .fetch_one(&mut *connection)
            .await?;
        let cast = sqlx::query(AssertSqlSafe(format!("SELECT $1::text::{name}"))).bind(value);
        let row = cast.fetch_one(&mut *connection).await.map_err(|error| match error {
            sqlx::Error::Database(error) => bad_input(format!("--param for ${number}: {}", error.message())),
            other => other.into(),
        })?;
        let bytes = row.try_get_raw(0)?.as_bytes().map_err(anyhow::Error::from_boxed)?.to_vec();
        query.parameters.push(Parameter { type_oid: type_oid.0, bytes });
    }
    match connection.prepare(AssertSqlSafe(query.statement()).into_sql_str()).await {
        Err(sqlx::Error::Database(_)) => {
            Err(script.mistake(&statement, "--sql takes a query that only reads, such as a SELECT"))
        }
        prepared => Ok(prepared.map(|_| query)?),
    }
}

/// The median of three runs, or of fewer if they are slow. One run comes before, to warm Postgres's buffers.
pub async fn time(sql: &Sql, query: &OwnQuery, connection: &mut PgConnection) -> Result<Duration> {
    let mut times = Vec::new();
    while times.len() < 2 || (times.len() < 4 && times.iter().sum::<Duration>() < Duration::from_secs(3)) {
        let began = Instant::now();
        let answer = query.rows_as_json(connection).await.map_err(|error| failure(sql, error))?;
        times.push(began.elapsed());
        if answer.len() > LARGEST_ANSWER {
            let name = &sql.query.name;
            let size = answer.len() as f64 / 1e6;
            let most = LARGEST_ANSWER / 1_000_000;
            return Err(bad_input(format!(
                "{name} returns {size:.1} MB, and every user would be sent it: keep it under {most} MB"
            )));
        }
    }
    times[1..].sort();
    Ok(times[times.len() / 2])
}

fn failure(sql: &Sql, error: sqlx::Error) -> anyhow::Error {
    let sqlx::Error::Database(error) = error else { return error.into() };
    let remedy =
        if error.code().as_deref() == Some(QUERY_CANCELED) { ": raise --statement-timeout" } else { "" };
    bad_input(format!("{} failed: {}{remedy}", sql.query.name, error.message()))
}
