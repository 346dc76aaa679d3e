//! A user's own query in place of the trending one. It runs only in read-only transactions that are rolled back.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgTypeInfo};
use sqlx::{AssertSqlSafe, Connection, Encode, PgConnection, Postgres, Type};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnQuery {
    /// Opens the statement, so that its executions can be told from all others.
    pub comment: String,
    /// One statement, without its semicolon.
    pub text: String,
    pub parameters: Vec<Parameter>,
    pub timeout: Duration,
}

/// A value of any type, in the binary form that Postgres itself gave it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub type_oid: u32,
    pub bytes: Vec<u8>,
}

impl OwnQuery {
    /// Postgres turns the rows into JSON, so no column type is unknown to us.
    pub fn statement(&self) -> String {
        let Self { comment, text, .. } = self;
        format!("{comment} SELECT coalesce(json_agg(answer.*), '[]')::text FROM (\n{text}\n) AS answer")
    }

    pub async fn rows_as_json(&self, connection: &mut PgConnection) -> sqlx::Result<String> {
        // Set for the transaction, where no query can undo it for the next.
        let begin = format!("BEGIN READ ONLY; SET LOCAL statement_timeout = {}", self.timeout.as_millis());
        let mut transaction = connection.begin_with(AssertSqlSafe(begin)).await?;
        let query = sqlx::query_scalar(AssertSqlSafe(self.statement()));
        let query = self.parameters.iter().fold(query, |query, parameter| query.bind(parameter));
        let rows = query.fetch_one(&mut *transaction).await?;
        transaction.rollback().await.map(|()| rows)
    }
}

impl Type<Postgres> for Parameter {
    /// Never sent: each value names its own type, in `produces`.
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(0))
    }
}

impl Encode<'_, Postgres> for Parameter {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.type_oid)))
    }
}
