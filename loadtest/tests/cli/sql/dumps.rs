//! What Postgres's own tools write, and queries as they are copied out of a program or a psql session.

use std::process::Command;

use super::Folder;
use crate::servers::{PASSWORD, Postgres};

const TINY: &str = "run cold-start --users 5 --rate 0 --pool 2 --acquire-timeout 30s --strategy singleflight --json --out out";
/// It fails unless the rows, the accent and the function all arrived.
const CHECK: &str =
    r#"SELECT 1 / (count(*) = 2 AND max(note) = 'café' AND sum(twice(total)) = 24)::int FROM "Order""#;

fn shop() -> Postgres {
    let postgres = Postgres::local();
    postgres.execute(
        r#"CREATE ROLE shop_app LOGIN PASSWORD 'x';
        ALTER ROLE shop_app IN DATABASE postgres SET work_mem TO '64MB';
        CREATE TYPE size AS ENUM ('small');
        CREATE TABLE "Order" (id serial PRIMARY KEY, total int, note text, size size);
        CREATE FUNCTION twice(n int) RETURNS int LANGUAGE sql AS 'SELECT 2 * n';
        INSERT INTO "Order" (total, note) VALUES (5, 'café'), (7, NULL);
        CREATE POLICY own ON "Order" TO shop_app USING (true);
        ALTER TABLE "Order" OWNER TO shop_app;
        SELECT lo_from_bytea(0, 'large')"#,
    );
    postgres
}

fn dump(folder: &Folder, postgres: &Postgres, line: &str) {
    let programs = stampede::rig::local::find_postgres().unwrap();
    let mut words = line.split(' ');
    let mut tool = Command::new(programs.join(words.next().unwrap()));
    tool.args(words).args(["-h", "127.0.0.1", "-U", "postgres", "-f", "dump"]).current_dir(&folder.0);
    let made = tool.env("PGPASSWORD", PASSWORD).env("PGPORT", postgres.port().to_string()).output().unwrap();
    assert!(made.status.success(), "{made:?}");
}

#[test]
fn plain_dumps_load_whatever_their_options() {
    let (folder, postgres) = (Folder::with(CHECK), shop());
    for line in [
        "pg_dump -n public --column-inserts --use-set-session-authorization",
        "pg_dump -n public --clean --quote-all-identifiers -E LATIN1 --blobs",
        "pg_dump --clean --if-exists --create --inserts --on-conflict-do-nothing -E WIN1252",
        "pg_dumpall --clean",
    ] {
        dump(&folder, &postgres, line);
        assert_eq!(folder.summary(&format!("{TINY} --schema ./dump"))["herd"]["ok"], 5, "{line}");
    }
}

#[test]
fn other_formats_are_named() {
    let postgres = shop();
    for (options, name) in
        [("-Fc", "custom format"), ("-Ft", "tar archive"), ("-Z5", "gzip"), ("-Fd", "is a folder")]
    {
        let folder = Folder::with(CHECK);
        dump(&folder, &postgres, &format!("pg_dump {options}"));
        folder.refuses(&format!("{TINY} --schema ./dump"), name);
    }
}

#[test]
fn psql_settings_are_passed_over_in_a_dump_and_blamed_in_a_query() {
    let folder = Folder::with("\\timing on\nselect count(*) from t;");
    folder.write("dump", "\\set ON_ERROR_STOP on\nCREATE TABLE t (note text);");
    let line = format!("{TINY} --schema ./dump");
    folder.refuses(&line, "q.sql, line 1: only psql");
    for placeholder in ["?", "%s", ":note"] {
        folder.write("q.sql", &format!("select count(*) from t where note = {placeholder}"));
        folder.refuses(&line, "write $1, $2, … and give each value with --param");
    }
}
