//! What lasts for a whole audit: our servers, set up by the user's schema and command, and the sign-ins.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use rand::distr::{Alphanumeric, SampleString};
use sqlx::Connection;
use sqlx::postgres::PgConnectOptions;
use stampede_service::database;

use super::AuditPlan;
use super::environment::{Addresses, Environment};
use super::foreign::Foreign;
use super::instance::{Instance, START_TIMEOUT};
use super::isolation::SETUP;
use super::keys::{Keyspace, Saved};
use super::request::Request;
use super::site::Site;
use super::tap::Tap;
use crate::host::output::Output;
use crate::host::process::{self, Placement, Process};
use crate::host::{interrupt, progress};
use crate::host::{members, owner};
use crate::load::users;
use crate::model::error::bad_input;
use crate::model::secrets;
use crate::net::Link;
use crate::net::postgres::PostgresRelay;
use crate::net::resp::Resp;
use crate::net::sql::text as sql_text;
use crate::rig::leftovers::{self, MARK, MARK_LENGTH};
use crate::rig::{Launcher, Servers, free_port};
use crate::subject::sql;

/// A send must never wait for the service.
const NICENESS: i32 = 5;
/// Hashing a password is slow, and those who queued behind many others would time out.
const SIGNING_IN_AT_ONCE: usize = 2;
/// The pools of three instances with a few workers each would not fit in the usual 100 connections.
const POSTGRES: [&str; 3] = ["fsync=off", "lc_messages=C", "max_connections=500"];
/// The role's settings come last, since they win over the database's.
const ROLE_SETTINGS: &str = "SELECT unnest(setconfig) FROM (SELECT setconfig FROM pg_db_role_setting \
    WHERE setrole IN (0, current_user::regrole::oid) \
    AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) \
    ORDER BY setrole, setdatabase) AS settings";

pub struct Stage<'a> {
    pub plan: &'a AuditPlan,
    pub tap: Arc<Tap>,
    pub keyspace: Keyspace,
    /// One at least, which is empty where nobody signs in.
    pub sessions: Vec<Session>,
    /// What signing in left in Redis. It outlives even a restart, or the users could not be told apart.
    pub session_keys: Saved,
    /// What Redis holds when a scenario's instances start: the sessions, and what `--setup` put there.
    pub kept: Saved,
    pub secrets: RefCell<secrets::Known>,
    pub versions: Vec<(String, String)>,
    pub relay: Arc<PostgresRelay>,
    /// The user has vouched that their commands use no servers but ours.
    pub(super) is_trusted: Cell<bool>,
    pub(super) foreign: Foreign,
    /// It begins with the mark of the containers that the user's commands start.
    password: String,
    began: SystemTime,
    wanted_tls: Arc<std::sync::atomic::AtomicBool>,
    pub servers: Servers,
}

/// Instances that serve, and the way to ask them.
pub struct Deployment {
    pub instances: Vec<Instance>,
    pub addresses: Vec<std::net::SocketAddr>,
}

impl<'a> Stage<'a> {
    pub async fn start(plan: &'a AuditPlan) -> Result<Self> {
        let password = Alphanumeric.sample_string(&mut rand::rng(), MARK_LENGTH + 24);
        let launcher = Launcher::new(plan.backend, password.clone()).await?;
        std::fs::write(launcher.folder.path().join(MARK), &password[..MARK_LENGTH])?;
        progress::step(format_args!("starting Postgres and Redis ({})", launcher.backend_name()));
        let (postgres, _) = launcher.postgres(&POSTGRES.map(String::from)).await?;
        let redis = launcher.redis().await?;
        let keyspace = Keyspace::connect(&redis.url).await?;
        let (servers, tap) = (Servers::of(postgres, vec![redis], launcher)?, Arc::new(Tap::default()));
        let mut secrets = plan.secrets.clone();
        secrets.add(&password);
        let mut stage = Self {
            plan,
            relay: PostgresRelay::new(&[], tap.clone()),
            tap,
            keyspace,
            sessions: vec![Session::default()],
            session_keys: Saved::new(),
            kept: Saved::new(),
            secrets: secrets.into(),
            versions: servers.versions().await?,
            is_trusted: plan.trusts_settings.into(),
            foreign: Foreign::find(&plan.env).await?,
            password,
            wanted_tls: Arc::default(),
            began: SystemTime::now(),
            servers,
        };
        if let Err(error) = interrupt::unless(stage.set_up()).await {
            stage.remove_containers().await;
            return Err(error);
        }
        Ok(stage)
    }

    /// Those that the user's commands started. Killing `docker run` does not end them.
    pub async fn remove_containers(&self) {
        // An engine in a virtual machine has a clock of its own.
        let since = self.began - Duration::from_secs(3600);
        let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed();
        leftovers::remove_marked_containers(&self.password[..MARK_LENGTH], since).await;
    }

    pub(super) fn site(&self, addresses: &[std::net::SocketAddr], sessions: &[Session]) -> Site {
        Site::new(self.plan, addresses, sessions, self.secrets.borrow().clone())
    }

    /// What may be shown of one of the service's statements.
    pub fn shown(&self, shape: &str) -> String {
        sql_text::shown(&self.secrets.borrow().scrub(shape))
    }

    async fn set_up(&mut self) -> Result<()> {
        let options: PgConnectOptions = self.servers.database()?;
        if let Some(schema) = &self.plan.schema {
            sql::load_dump(schema, &options).await?;
        }
        self.show_isolation().await?;
        if let Some(command) = &self.plan.setup {
            progress::step("running --setup, with your own environment and settings");
            let setup = self.spawn_with(command, 0, self.foreign.redirected())?;
            let status = loop {
                let exit = setup.node.exit().await?;
                // It may have settings of its own. This comes second, so that it sees the command's last attempt.
                self.check_for_others(&setup, SETUP).await?;
                match exit {
                    Some(status) => break status,
                    None => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            };
            if !status.is_clean {
                return Err(self.blame(&setup, format!("--setup failed ({})", status.said)).await);
            }
            if self.tap.contact().connections == 0 {
                let why = format!(
                    "--setup never connected to the audit's Postgres, and may have changed another. {ELSEWHERE}"
                );
                return Err(self.blame(&setup, why).await);
            }
            self.tap.forget_contact();
        }
        let mut connection = database::connect(&options).await?;
        let settings: Vec<String> = sqlx::query_scalar(ROLE_SETTINGS).fetch_all(&mut connection).await?;
        connection.close().await?;
        self.relay = PostgresRelay::new(&settings, self.tap.clone());
        self.kept = self.keyspace.save().await?;
        Ok(())
    }

    pub(super) fn spawn(&self, command: &str, instance: u16) -> Result<Instance> {
        self.spawn_with(
            command,
            instance,
            if self.is_trusted.get() { Vec::new() } else { self.foreign.decoys() },
        )
    }

    fn spawn_with(&self, command: &str, instance: u16, mut env: Vec<String>) -> Result<Instance> {
        env.extend_from_slice(&self.plan.env);
        let postgres = Link::open(free_port()?, self.servers.postgres.port, self.relay.of(instance))?;
        let redis = Link::open(free_port()?, self.servers.redis[0].port, Resp(self.wanted_tls.clone()))?;
        let (port, password) = (free_port()?, self.password.clone());
        let addresses =
            Addresses { instance, port, pg_port: postgres.port, redis_port: redis.port, password };
        let environment = Environment::new(&addresses, &env).map_err(bad_input)?;
        let redis = Arc::new(redis);
        let gate = (!self.is_trusted.get()).then(|| self.foreign.gate(&redis));
        let mark = members::new_mark();
        let output = Output::default();
        let mut shell = process::shell(command);
        environment.apply(shell.env(&mark, owner::this()));
        output.capture(&mut shell)?;
        let placement = Placement { niceness: NICENESS, mark: Some(mark), ..Placement::ANYWHERE };
        Ok(Instance { node: Process::spawn(shell, placement, gate)?.into(), output, port, postgres, redis })
    }

    /// Starts fresh instances on a Redis that holds only what is kept. No earlier instance may be left.
    pub async fn deploy(&self, count: u16) -> Result<Deployment> {
        self.check_attempts()?;
        self.remove_containers().await;
        self.tap.set_hold(None);
        self.keyspace.reset_to(&self.kept).await?;
        let instances = (0..count).map(|number| self.spawn(&self.plan.start, number));
        let instances = instances.collect::<Result<Vec<_>>>()?;
        let ready = instances.iter().map(async |instance| match self.ready(instance).await {
            Ok(address) => Ok(address),
            Err(why) => Err(self.blame(instance, format!("the service did not start: {why}")).await),
        });
        let addresses = try_join_all(ready).await?;
        Ok(Deployment { instances, addresses })
    }

    pub(super) async fn ready(&self, instance: &Instance) -> Result<std::net::SocketAddr, String> {
        let (began, limit) = (Instant::now(), self.plan.start_timeout.unwrap_or(START_TIMEOUT));
        let address = instance.listening(self.plan.start_timeout).await?;
        if let Some(health) = &self.plan.health {
            let site = self.site(&[address], &[Session::default()]);
            loop {
                let left = limit.saturating_sub(began.elapsed()).max(Duration::from_secs(1));
                let why = match site.ask(0, &Request::get(health.clone()), None, left).await {
                    Ok(answer) if answer.status().is_success() => break,
                    Ok(answer) => format!("status {}", answer.status().as_u16()),
                    Err(why) => why,
                };
                instance.check_alive("as it started").await?;
                if began.elapsed() > limit {
                    return Err(format!("--health did not succeed within {limit:?} ({why})"));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        instance.settled().await;
        instance.check_alive("as it started").await.map(|()| address)
    }

    /// Bad input that names the cause, as far as the relays saw it, and ends with the command's own words.
    pub async fn blame(&self, instance: &Instance, what: impl std::fmt::Display) -> anyhow::Error {
        if interrupt::requested() {
            return anyhow!("interrupted");
        }
        let output = instance.output.last_lines(20).await;
        let (contact, mut said) = (self.tap.contact(), what.to_string());
        if contact.wanted_tls && contact.connections == 0 {
            said += "\nIt asks Postgres for TLS, which the relay cannot read: set sslmode to `prefer` or `disable` for the audit.";
        } else if let Some(refusal) = contact.refusal {
            let refusal = self.secrets.borrow().scrub(&refusal);
            said += &format!(
                "\nPostgres refused it: {refusal}. Have it take the user, password and database from DATABASE_URL or PG*, or use --env."
            );
        }
        if let Some(attempt) = self.attempt().filter(|attempt| !said.contains(attempt)) {
            said += &format!("\nIt {attempt}");
        }
        if self.wanted_tls.load(std::sync::atomic::Ordering::Relaxed) {
            said += "\nIt asks Redis for TLS, which the audit's Redis does not have: use REDIS_URL as it is given.";
        }
        match output {
            output if output.is_empty() => said += "\nIt printed nothing.",
            output => {
                said += "\nThe end of its output:";
                let secrets = self.secrets.borrow();
                for line in secrets.scrub(&output).lines() {
                    // A colour may have stood within a secret.
                    let line = secrets.scrub(&strip_ansi_escapes::strip_str(line.replace('\t', "    ")));
                    said += &format!("\n  | {line:.300}");
                }
            }
        }
        bad_input(said)
    }

    /// Has a goose user sign in for each session, and notes what that leaves in Redis.
    pub async fn sign_in(&mut self, deployment: &Deployment) -> Result<()> {
        let Some(sign_in) = &self.plan.sign_in else { return Ok(()) };
        progress::step(format_args!(
            "signing in {}",
            crate::model::units::count(sign_in.sessions.into(), "time")
        ));
        let before = self.keyspace.list().await?;
        let (sessions, signed) = visitor::sign_in(deployment.addresses[0], &self.plan.headers, sign_in).await;
        for secret in sessions.iter().flat_map(|session| &session.secrets) {
            self.secrets.borrow_mut().add(secret);
        }
        if let Err(why) = signed {
            return Err(self.blame(&deployment.instances[0], why).await);
        }
        self.sessions = sessions;
        self.session_keys = self.keyspace.save().await?;
        self.session_keys.retain(|key, _| !before.contains_key(key));
        self.kept.extend(self.session_keys.clone());
        Ok(())
    }

    pub async fn empty_cache(&self) -> Result<()> {
        self.keyspace.delete(|key| !self.kept.contains_key(key)).await
    }
}

pub const ELSEWHERE: &str = "Have it read DATABASE_URL or PGHOST and PGPORT, or give it the address under its \
    own names, as in --env 'DB_PORT={pg_port}'.";
