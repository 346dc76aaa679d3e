//! Loads a user's schema and data into our disposable Postgres.
//!
//! The file is plain SQL from `pg_dump`, `pg_dumpall` or `pg_restore -f`, or any SQL script. It is read as UTF-8,
//! unless a byte-order mark or the dump names another encoding. An archive or a compressed file is refused by its
//! format's name. It is run as a superuser, so give only one that you would give to psql, and then `VACUUM ANALYZE`d.
//! It must fit in memory.
//!
//! Roles, owners, grants, row policies, comments, tablespaces, subscriptions, statements on whole databases and
//! psql's settings are left out, so your roles need not exist. All databases of a `pg_dumpall` go into one. The query
//! runs as the superuser, with the default `search_path`. For an extension that the image lacks, set
//! `POSTGRES_IMAGE`, or install it and use `--backend local`.

use anyhow::Result;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection};
use stampede_service::database;

use super::script::{Script, Statement};
use crate::net::sql::text as sql_text;

/// These name roles, databases and servers that exist only where the dump was made.
const LEFT_OUT: &[&str] = &[
    "GRANT ",
    "REVOKE ",
    "ALTER DEFAULT PRIVILEGES ",
    "SET SESSION AUTHORIZATION ",
    "SET ROLE ",
    "COMMENT ON ",
    "SECURITY LABEL ",
    "SET DEFAULT_TABLESPACE ",
    "UPDATE PG_CATALOG PG_DATABASE ",
    // The text has been decoded by now.
    "SET CLIENT_ENCODING ",
    // The statistics of a newer Postgres. They are made anew.
    "SELECT FROM PG_CATALOG PG_RESTORE_RELATION_STATS ",
    "SELECT FROM PG_CATALOG PG_RESTORE_ATTRIBUTE_STATS ",
];
/// Nor is any of these made, changed or dropped.
const OF_THE_SERVER: [&str; 7] =
    ["DATABASE ", "ROLE ", "USER ", "GROUP ", "TABLESPACE ", "SUBSCRIPTION ", "POLICY "];
/// psql's commands that change nothing in the database.
const HARMLESS_COMMANDS: [&str; 12] = [
    "restrict",
    "unrestrict",
    "connect",
    "c",
    "encoding",
    "set",
    "unset",
    "pset",
    "echo",
    "qecho",
    "timing",
    "x",
];
const UNDEFINED_OBJECT: &str = "42704";
const DUPLICATES: [&str; 2] = ["42P06", "42P07"];

pub async fn load(dump: &Script, options: &PgConnectOptions) -> Result<()> {
    let unlogged = options.clone().options([("log_statement", "none"), ("log_duration", "off")]);
    let mut connection = database::connect(&unlogged.disable_statement_logging()).await?;
    let mut is_empty = true;
    let mut databases = 0;
    for statement in dump.statements() {
        databases += usize::from(statement.text.starts_with("\\connect") && !is_empty);
        if is_left_out(&statement) || is_empty && clears(&statement) {
            continue;
        }
        is_empty &= !statement.opening.starts_with("CREATE ");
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
            Err(sqlx::Error::Database(error))
                if databases > 0 && DUPLICATES.contains(&&*error.code().unwrap_or_default()) =>
            {
                let why =
                    "an earlier database of this dump has the same name in it: dump only one, with pg_dump";
                return Err(dump.mistake(&statement, why));
            }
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
    let changes_owner = opening.starts_with("ALTER ") && statement.has_words("OWNER", "TO");
    let object = ["CREATE ", "ALTER ", "DROP "].iter().find_map(|verb| opening.strip_prefix(verb));
    let command = text.strip_prefix('\\').and_then(|command| command.split_whitespace().next());
    changes_owner
        || LEFT_OUT.iter().any(|words| opening.starts_with(words))
        || object.is_some_and(|object| OF_THE_SERVER.iter().any(|kind| object.starts_with(kind)))
        || command.is_some_and(|command| HARMLESS_COMMANDS.contains(&command))
}

/// A dump made with `--clean` opens by dropping what it is about to make.
fn clears(Statement { opening, .. }: &Statement) -> bool {
    ["DROP ", "ALTER ", "SELECT PG_CATALOG LO_UNLINK "].iter().any(|words| opening.starts_with(words))
}

async fn execute(statement: &Statement<'_>, connection: &mut PgConnection) -> sqlx::Result<()> {
    let Some(rows) = statement.rows else {
        // A new database has this schema already, and a dump of it alone makes it again.
        let is_public = statement.opening.starts_with("CREATE SCHEMA ")
            && sql_text::folded(statement.text) == "create schema public";
        let text = if is_public { "CREATE SCHEMA IF NOT EXISTS public" } else { statement.text };
        return sqlx::raw_sql(AssertSqlSafe(text)).execute(connection).await.map(drop);
    };
    let mut copy = connection.copy_in_raw(statement.text).await?;
    for chunk in rows.as_bytes().chunks(1 << 20) {
        copy.send(chunk).await?;
    }
    copy.finish().await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_owner_is_left_out_and_a_string_that_speaks_of_one_is_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sql = "ALTER TABLE t\nOWNER TO app; ALTER TABLE t ALTER note SET DEFAULT 'ask the owner to call'";
        std::fs::write(&file, sql).unwrap();
        let script = Script::read(file.path()).unwrap();
        assert_eq!(script.statements().map(|it| is_left_out(&it)).collect::<Vec<_>>(), [true, false]);
    }
}
