//! A connection to someone else's Postgres. It sends only simple queries, which PgBouncer passes in any mode.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sqlx::postgres::{PgConnectOptions, PgRow, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection};
use url::Url;

use crate::model::error::bad_input;
use crate::model::secrets;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct SimpleConnection(PgConnection);

impl SimpleConnection {
    pub async fn open(url: &Url) -> Result<Self> {
        let options = options(url)?.application_name("stampede observer").extra_float_digits(None);
        let connected = within(PATIENCE, options.disable_statement_logging().connect()).await;
        Ok(Self(connected.with_context(|| format!("cannot connect to {}", secrets::url(url)))?))
    }

    /// Any user's text in `sql` has gone through [`literal`], or was quoted by Postgres.
    pub async fn ask(&mut self, sql: String) -> Result<Vec<PgRow>> {
        self.ask_within(sql, PATIENCE).await
    }

    pub async fn ask_within(&mut self, sql: String, patience: Duration) -> Result<Vec<PgRow>> {
        within(patience, sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.0)).await
    }
}

async fn within<T>(patience: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    match tokio::time::timeout(patience, work).await {
        Ok(Err(sqlx::Error::Database(error))) => Err(anyhow!("{}", error.message())),
        Ok(done) => done.map_err(|error| anyhow!("{error}")),
        Err(_) => Err(anyhow!("Postgres did not answer within {} s", patience.as_secs())),
    }
}

pub fn options(url: &Url) -> Result<PgConnectOptions> {
    // The error would quote the value.
    let how = "--database-url has a parameter, such as sslmode or port, with a value that it cannot take";
    let options = PgConnectOptions::from_url(url).map_err(|_| bad_input(how))?;
    let given =
        url.query_pairs().filter(|(name, _)| name == "sslrootcert").last().map(|(_, file)| file.into_owned());
    // libpq's word for the system's authorities, which sqlx would take for a file. It implies a full check.
    Ok(match given.or_else(|| std::env::var("PGSSLROOTCERT").ok()).as_deref() {
        Some("system") => options.ssl_root_cert_from_pem(Vec::new()).ssl_mode(PgSslMode::VerifyFull),
        _ => options,
    })
}

/// Every host that the URL may connect to: its parameters and the environment can name others.
pub fn hosts(url: &Url) -> Result<Vec<String>> {
    let options = options(url)?;
    let named = url.query_pairs().filter(|(name, _)| name == "hostaddr").map(|(_, address)| address.into());
    let mut hosts: Vec<String> = named.chain(std::env::var("PGHOSTADDR")).collect();
    if options.get_socket().is_none() && !options.get_host().starts_with('/') {
        hosts.push(options.get_host().trim_matches(['[', ']']).to_owned());
    }
    Ok(hosts)
}

/// A string constant, whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

pub fn parse_url(text: &str) -> Result<Url> {
    let url =
        Url::parse(text).ok().filter(|url| url.scheme().starts_with("postgres") && options(url).is_ok());
    url.ok_or_else(|| {
        bad_input("write --database-url as postgres://user:password@host:port/database, percent-encoded")
    })
}
