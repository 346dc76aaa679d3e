//! Bad input that names the cause, as far as the links saw it, and ends with the command's own words.

use std::fmt::Display;

use anyhow::anyhow;

use super::instance::Instance;
use super::{Deployment, Stage};
use crate::host::interrupt;
use crate::model::error::bad_input;
use crate::model::history::node_name;

const SHOWN_LINES: usize = 20;
/// Words in what a driver says, and the server that it is for.
const OTHER_DRIVERS: [(&str, &str); 3] =
    [("mysql", "MySQL"), ("mariadb", "MySQL"), ("memcache", "memcached")];

pub const ELSEWHERE: &str = "Have it read DATABASE_URL or PGHOST and PGPORT, or give it the address under its \
    own names, as in --env 'DB_PORT={pg_port}'.";

pub const NO_REDIS: &str = "the service never touched the audit's Redis. Have it read REDIS_URL, or give it the \
    address under its own names, as in --env 'CACHE_URL={redis_url}'. If it caches in its own memory, add \
    --cache memory.";

pub fn not_supported(server: &str) -> String {
    format!("{server} is not supported: the audit has PostgreSQL and Redis only.")
}

impl Stage<'_> {
    pub async fn refuse(&self, deployment: &Deployment, what: impl Display) -> anyhow::Error {
        for node in deployment.nodes() {
            if let Err(why) = node.check_alive("while the audit ran").await {
                return self.blame(node, format!("{what}\nAs for {}, {why}.", node_name(node.number))).await;
            }
        }
        self.blame(&deployment.instances[0], what).await
    }

    pub async fn blame(&self, instance: &Instance, what: impl Display) -> anyhow::Error {
        if interrupt::requested() {
            return anyhow!("interrupted");
        }
        let output = instance.output.last_lines(SHOWN_LINES).await;
        let mut said = self.cause(what.to_string(), &output);
        if output.is_empty() {
            return bad_input(said + "\nIt printed nothing.");
        }
        said += "\nThe end of its output:";
        let secrets = self.secrets.borrow();
        for line in secrets.scrub(&output).lines() {
            // A colour may have stood within a secret.
            let line = secrets.scrub(&strip_ansi_escapes::strip_str(line.replace('\t', "    ")));
            said += &format!("\n  | {line:.300}");
        }
        bad_input(said)
    }

    fn cause(&self, mut said: String, output: &str) -> String {
        let contact = self.tap.contact();
        let words = format!("{said} {output}").to_lowercase();
        let is_unused =
            |server: &str| if server == "MySQL" { contact.connections == 0 } else { !contact.used_redis };
        let named =
            OTHER_DRIVERS.into_iter().find(|(word, server)| words.contains(word) && is_unused(server));
        if let Some(server) =
            contact.expected.or(self.foreign.unsupported()).or(named.map(|(_, server)| server))
        {
            // No other address would help.
            let what =
                said.replace(ELSEWHERE, "").replace(NO_REDIS, "the service never touched the audit's Redis.");
            if what.contains(&not_supported(server)) {
                return what;
            }
            return format!("{}\nIt seems to use {server}. {}", what.trim_end(), not_supported(server));
        }
        if contact.wanted_tls && contact.connections == 0 {
            said += "\nIt asks Postgres for TLS, which the relay cannot read: set sslmode to `prefer` or `disable` for the audit.";
        } else if let Some(refusal) = contact.refusal {
            let refusal = self.secrets.borrow().scrub(&refusal);
            said += &format!(
                "\nPostgres refused it: {refusal}. Have it take the user, password and database from DATABASE_URL or PG*, or use --env."
            );
        }
        if let Some(refusal) = contact.redis_refusal {
            said += &format!(
                "\nRedis refused its login: {}. Have it use all of REDIS_URL, or give it the password, as in --env 'REDIS_PASSWORD={{redis_password}}'.",
                refusal.trim_end_matches('.')
            );
        }
        if let Some(attempt) = self.attempt().filter(|attempt| !said.contains(attempt)) {
            said += &format!("\nIt {attempt}");
        }
        if contact.wanted_tls_of_redis {
            said += "\nIt asks Redis for TLS, which the audit's Redis does not have: use REDIS_URL as it is given.";
        }
        said
    }
}
