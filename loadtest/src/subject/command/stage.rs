//! What lasts for a whole audit: our servers, set up by the user's schema and command, and the sign-ins.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use rand::distr::{Alphanumeric, SampleString};
use sqlx::Connection;
use sqlx::postgres::PgConnectOptions;
use stampede_service::database;
use tokio::sync::{Semaphore, mpsc};

use super::AuditPlan;
use super::environment::{Addresses, Environment};
use super::group::Group;
use super::instance::{Instance, START_TIMEOUT};
use super::keys::{Keyspace, Saved};
use super::request::Request;
use super::sign_in::Session;
use super::site::Site;
use super::tap::Tap;
use crate::host::{interrupt, progress};
use crate::load::users;
use crate::model::error::bad_input;
use crate::model::secrets;
use crate::servers::relay::{PostgresRelay, RedisRelay};
use crate::servers::{Launcher, Servers, free_port};
use crate::subject::sql;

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
    password: String,
    pub servers: Servers,
}

/// Instances that serve, and the way to ask them.
pub struct Deployment {
    pub instances: Vec<Instance>,
    pub addresses: Vec<std::net::SocketAddr>,
}

impl<'a> Stage<'a> {
    pub async fn start(plan: &'a AuditPlan) -> Result<Self> {
        let password = Alphanumeric.sample_string(&mut rand::rng(), 24);
        let launcher = Launcher::new(plan.backend, password.clone()).await?;
        progress::step(format_args!("starting Postgres and Redis ({})", launcher.backend_name()));
        let (postgres, _) = launcher.postgres(&POSTGRES.map(String::from)).await?;
        let redis = launcher.redis().await?;
        let keyspace = Keyspace::connect(&redis.url).await?;
        let (servers, tap) = (Servers::of(postgres, vec![redis], launcher)?, Arc::new(Tap::default()));
        let mut secrets = plan.secrets.clone();
        secrets.add(&password);
        let mut stage = Self {
            plan,
            relay: PostgresRelay::new(servers.postgres.port, &[], tap.clone()),
            tap,
            keyspace,
            sessions: vec![Session::default()],
            session_keys: Saved::new(),
            kept: Saved::new(),
            secrets: secrets.into(),
            versions: servers.versions().await?,
            password,
            servers,
        };
        interrupt::unless(stage.set_up()).await?;
        Ok(stage)
    }

    async fn set_up(&mut self) -> Result<()> {
        let options: PgConnectOptions = self.servers.database()?;
        if let Some(schema) = &self.plan.schema {
            sql::load_dump(schema, &options).await?;
        }
        if let Some(command) = &self.plan.setup {
            progress::step("running --setup, with your own environment and settings");
            let setup = self.spawn(command, 0)?;
            let status = loop {
                match setup.group.exit() {
                    Some(status) => break status,
                    None => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            };
            if !status.success() {
                return Err(self.blame(&setup, format!("--setup failed ({status})")).await);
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
        self.relay = PostgresRelay::new(self.servers.postgres.port, &settings, self.tap.clone());
        self.kept = self.keyspace.save().await?;
        Ok(())
    }

    fn spawn(&self, command: &str, instance: u16) -> Result<Instance> {
        let postgres = self.relay.open(free_port()?, instance).context("cannot open a relay port")?;
        let redis =
            RedisRelay::open(free_port()?, self.servers.redis[0].port).context("cannot open a relay port")?;
        let (port, password) = (free_port()?, self.password.clone());
        let addresses =
            Addresses { instance, port, pg_port: postgres.number, redis_port: redis.port.number, password };
        let environment = Environment::new(&addresses, &self.plan.env).map_err(bad_input)?;
        Ok(Instance { group: Group::spawn(command, &environment)?, port, postgres, redis })
    }

    /// Starts fresh instances on a Redis that holds only what is kept. No earlier instance may be left.
    pub async fn deploy(&self, count: u16) -> Result<Deployment> {
        self.tap.set_hold(None);
        self.relay.set_down(false);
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

    async fn ready(&self, instance: &Instance) -> Result<std::net::SocketAddr, String> {
        let (began, limit) = (Instant::now(), self.plan.start_timeout.unwrap_or(START_TIMEOUT));
        let address = instance.listening(self.plan.start_timeout).await?;
        if let Some(health) = &self.plan.health {
            let site = Site::new(self.plan, &[address], &[Session::default()]);
            loop {
                let left = limit.saturating_sub(began.elapsed()).max(Duration::from_secs(1));
                let why = match site.ask(0, &Request::get(health.clone()), None, left).await {
                    Ok(answer) if answer.status().is_success() => break,
                    Ok(answer) => format!("status {}", answer.status().as_u16()),
                    Err(why) => why,
                };
                instance.check_alive("as it started")?;
                if began.elapsed() > limit {
                    return Err(format!("--health did not succeed within {limit:?} ({why})"));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        instance.settled().await;
        instance.check_alive("as it started").map(|()| address)
    }

    /// Bad input that names the cause, as far as the relays saw it, and ends with the command's own words.
    pub async fn blame(&self, instance: &Instance, what: impl std::fmt::Display) -> anyhow::Error {
        if interrupt::requested() {
            return anyhow!("interrupted");
        }
        // Its last words may still be in the pipe.
        tokio::time::sleep(Duration::from_millis(150)).await;
        let (contact, mut said) = (self.tap.contact(), what.to_string());
        if contact.wanted_tls && contact.connections == 0 {
            said += "\nIt asks Postgres for TLS, which the relay cannot read: set sslmode to `prefer` or `disable` for the audit.";
        } else if let Some(refusal) = contact.refusal {
            said += &format!(
                "\nPostgres refused it: {refusal}. Have it take the user, password and database from DATABASE_URL or PG*, or use --env."
            );
        }
        if instance.redis.was_asked_for_tls() {
            said += "\nIt asks Redis for TLS, which the audit's Redis does not have: use REDIS_URL as it is given.";
        }
        match instance.group.last_output() {
            output if output.is_empty() => said += "\nIt printed nothing.",
            output => {
                said += "\nThe end of its output:";
                for line in self.secrets.borrow().scrub(&output).lines() {
                    // Its escapes must not steer the terminal.
                    said += "\n  | ";
                    said.extend(line.chars().filter(|c| !c.is_control() || *c == '\t').take(300));
                }
            }
        }
        bad_input(self.secrets.borrow().scrub(&said))
    }

    /// Has a goose user sign in for each session, and notes what that leaves in Redis.
    pub async fn sign_in(&mut self, deployment: &Deployment) -> Result<()> {
        let Some(sign_in) = &self.plan.sign_in else { return Ok(()) };
        progress::step(format_args!(
            "signing in {}",
            crate::model::units::count(sign_in.sessions.into(), "time")
        ));
        let before = self.keyspace.list().await?;
        let site = Site::new(self.plan, &deployment.addresses, &self.sessions);
        let shared = Arc::new((site, sign_in.clone(), Semaphore::new(SIGNING_IN_AT_ONCE)));
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let visit = move |user: usize| {
            let (shared, sender) = (shared.clone(), sender.clone());
            async move {
                let ((site, sign_in, turns), mut session) = (&*shared, Session::new(user as u16 + 1));
                let _turn = turns.acquire().await;
                let signed = site.sign_in(sign_in, &mut session).await;
                let _ = sender.send((user, session, signed));
            }
        };
        let all = stream::poll_fn(|context| receiver.poll_recv(context)).take(sign_in.sessions.into());
        let mut all: Vec<_> = users::launch(sign_in.sessions.into(), visit, all.collect()).await?;
        all.sort_by_key(|(user, ..)| *user);
        for secret in all.iter().flat_map(|(_, session, _)| session.secrets()) {
            self.secrets.borrow_mut().add(secret);
        }
        if let Some(why) = all.iter().find_map(|(.., signed)| signed.as_ref().err()) {
            return Err(self.blame(&deployment.instances[0], why).await);
        }
        self.sessions = all.into_iter().map(|(_, session, _)| session).collect();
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
