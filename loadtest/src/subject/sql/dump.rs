//! Loads a user's schema and data into our disposable Postgres.

use anyhow::Result;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection};
use stampede_service::database;

use super::script::{Script, Statement};

/// These name roles, databases and servers that exist only where the dump was made.
const LEFT_OUT: [&str; 15] = [
    "GRANT ",
    "REVOKE ",
    "ALTER DEFAULT PRIVILEGES ",
    "SET SESSION AUTHORIZATION ",
    "SET ROLE ",
    "CREATE POLICY ",
    "COMMENT ON ",
    "CREATE DATABASE ",
    "ALTER DATABASE ",
    "DROP DATABASE ",
    "CREATE SUBSCRIPTION ",
    "ALTER SUBSCRIPTION ",
    "CREATE USER MAPPING ",
    "SECURITY LABEL ",
    "SET DEFAULT_TABLESPACE ",
];
const HARMLESS_COMMANDS: [&str; 5] = ["\\restrict", "\\unrestrict", "\\connect", "\\c", "\\encoding"];
const UNDEFINED_OBJECT: &str = "42704";

pub async fn load(dump: &Script, options: &PgConnectOptions) -> Result<()> {
    let unlogged = options.clone().options([("log_statement", "none"), ("log_duration", "off")]);
    let mut connection = database::connect(&unlogged.disable_statement_logging()).await?;
    for statement in dump.statements().filter(|statement| !is_left_out(statement)) {
        if statement.text.starts_with('\\') {
            return Err(
                dump.mistake(&statement, "only psql can run this: give a plain pg_dump, or SQL alone")
            );
        }
        match execute(&statement, &mut connection).await {
            // A newer pg_dump sets what an older Postgres does not know.
            Err(sqlx::Error::Database(error))
                if statement.opening.starts_with("SET ")
                    && error.code().as_deref() == Some(UNDEFINED_OBJECT) => {}
            done => done.map_err(|error| dump.refusal(&statement, error))?,
        }
    }
    // A dump has no statistics or visibility map, and the query's plan depends on both.
    sqlx::raw_sql("COMMIT").execute(&mut connection).await?;
    sqlx::raw_sql("VACUUM ANALYZE").execute(&mut connection).await?;
    Ok(connection.close().await?)
}

fn is_left_out(statement: &Statement) -> bool {
    let Statement { text, opening, .. } = statement;
    let changes_owner = opening.starts_with("ALTER ") && text.to_ascii_uppercase().contains(" OWNER TO ");
    changes_owner
        || LEFT_OUT.iter().any(|words| opening.starts_with(words))
        || text.split_whitespace().next().is_some_and(|first| HARMLESS_COMMANDS.contains(&first))
}

async fn execute(statement: &Statement<'_>, connection: &mut PgConnection) -> sqlx::Result<()> {
    let Some(rows) = statement.rows else {
        return sqlx::raw_sql(AssertSqlSafe(statement.text)).execute(connection).await.map(drop);
    };
    let mut copy = connection.copy_in_raw(statement.text).await?;
    for chunk in rows.as_bytes().chunks(1 << 20) {
        copy.send(chunk).await?;
    }
    copy.finish().await.map(drop)
}
