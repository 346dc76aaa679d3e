//! What lasts for a whole audit: our servers, set up by the user's schema and command, and the sign-ins.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rand::distr::{Alphanumeric, SampleString};
use sqlx::Connection;
use stampede_service::database;

use super::blame::ELSEWHERE;
use super::cache::Keys;
use super::foreign::Foreign;
use super::isolation::SETUP;
use super::keyspace::Keyspace;
use super::map::{Background, Page, Shown};
use super::request::Request;
use super::site::{HostHeader, Site};
use super::traffic::Tap;
use super::visitor::{self, Session};
use super::{AuditPlan, Deployment};
use crate::host::{interrupt, members, progress, sockets};
use crate::model::scenario::Service;
use crate::model::units::count;
use crate::model::{lock, secrets};
use crate::net::postgres::PostgresRelay;
use crate::net::{Client, Link};
use crate::rig::leftovers::{self, MARK, MARK_LENGTH};
use crate::rig::{Launcher, Servers};
use crate::subject::sql;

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
    pub(super) keyspace: Keyspace,
    pub(super) keys: RefCell<Keys>,
    pub background: RefCell<Background>,
    /// One at least, which is empty where nobody signs in.
    pub(super) sessions: Vec<Session>,
    pub secrets: RefCell<secrets::Known>,
    pub versions: Vec<(String, String)>,
    pub(super) relay: Arc<PostgresRelay>,
    /// Those that `--setup` was given. Some applications store the addresses, and every instance then uses them.
    pub(super) setup_links: Vec<(Service, Arc<Link>)>,
    /// By each node's number, the mark of its processes.
    pub(super) marks: Arc<Mutex<BTreeMap<u16, String>>>,
    pub(super) host: Cell<HostHeader>,
    /// The user has vouched that their commands use no servers but ours.
    pub(super) is_trusted: Cell<bool>,
    pub(super) foreign: Foreign,
    /// It begins with the mark of the containers that the user's commands start.
    pub(super) password: String,
    began: SystemTime,
    pub(super) servers: Servers,
}

impl<'a> Stage<'a> {
    pub async fn start(plan: &'a AuditPlan) -> Result<Self> {
        let password = Alphanumeric.sample_string(&mut rand::rng(), MARK_LENGTH + 24);
        let launcher = Launcher::new(plan.backend, password.clone()).await?;
        std::fs::write(launcher.folder.path().join(MARK), &password[..MARK_LENGTH])?;
        progress::step(format_args!("starting Postgres and Redis ({})", launcher.backend_name()));
        let (postgres, _) = launcher.postgres(&POSTGRES.map(String::from)).await?;
        let redis = launcher.redis().await?;
        let keyspace = Keyspace::connect(&redis.url, plan.origin_cores).await?;
        let servers = Servers::of(postgres, vec![redis], launcher)?;
        let mut secrets = plan.secrets.clone();
        secrets.add(&password);
        let mut stage = Self {
            plan,
            relay: PostgresRelay::new(keyspace.tap.clone()),
            tap: keyspace.tap.clone(),
            keyspace,
            keys: RefCell::default(),
            background: RefCell::default(),
            sessions: vec![Session::default()],
            secrets: secrets.into(),
            versions: servers.versions().await?,
            setup_links: Vec::new(),
            marks: Arc::default(),
            host: HostHeader::Untried.into(),
            is_trusted: plan.trusts_settings.into(),
            foreign: Foreign::find(&plan.env).await?,
            password,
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

    pub(super) fn site(&self, deployment: &Deployment, page: &Request, sessions: &[Session]) -> Site {
        let addresses: Vec<_> = deployment.instances.iter().map(|instance| instance.address).collect();
        Site::new(self, &addresses, page, sessions)
    }

    /// One that knows what the page's answers are like.
    pub(super) fn checking_site(&self, deployment: &Deployment, page: &Page) -> Result<Site> {
        let sessions = if page.per_session.is_empty() { &self.sessions[..] } else { &self.sessions[..1] };
        let site = self.site(deployment, &page.request, sessions);
        page.warm_answers
            .iter()
            .try_for_each(|answer| site.answers.learn(answer))
            .map_err(anyhow::Error::msg)?;
        Ok(site)
    }

    pub fn shown(&self) -> Shown {
        Shown(self.secrets.borrow().clone())
    }

    async fn set_up(&mut self) -> Result<()> {
        let options = self.servers.database()?;
        if let Some(schema) = &self.plan.schema {
            sql::load_dump(schema, &options).await?;
        }
        self.show_isolation().await?;
        if let Some(command) = &self.plan.setup {
            self.run_setup(command).await?;
        }
        let mut connection = database::connect(&options).await?;
        let settings: Vec<String> = sqlx::query_scalar(ROLE_SETTINGS).fetch_all(&mut connection).await?;
        connection.close().await?;
        self.relay.set_defaults(&settings);
        self.tap.start_recording();
        Ok(())
    }

    async fn run_setup(&mut self, command: &str) -> Result<()> {
        progress::step("running --setup, with your own environment and settings");
        let marks = self.marks.clone();
        let client = Client::Found(Arc::new(move |port| {
            let marks = lock(&marks).clone();
            let is_its = |mark: &String| sockets::of(&members::marked(mark)).own_ports.contains(&port);
            marks.into_iter().find(|(_, mark)| is_its(mark)).map_or(0, |(number, _)| number)
        }));
        let setup = self.spawn_with(Some(command), 0, self.foreign.redirected(), client).await?;
        lock(&self.marks).clear();
        let exit = loop {
            let exit = setup.node.exit().await?;
            // It may have settings of its own. This comes second, so that it sees the command's last attempt.
            self.check_for_others(&setup, SETUP).await?;
            match exit {
                Some(exit) => break exit,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        };
        if !exit.is_clean {
            return Err(self.blame(&setup, format!("--setup failed ({})", exit.said)).await);
        }
        if self.tap.contact().connections == 0 {
            let why = format!(
                "--setup never connected to the audit's Postgres, and may have changed another. {ELSEWHERE}"
            );
            return Err(self.blame(&setup, why).await);
        }
        self.tap.forget_contact();
        self.setup_links = Service::ALL.map(|service| (service, setup.link(service).clone())).into();
        Ok(())
    }

    /// Has a goose user sign in for each session.
    pub(super) async fn sign_in(&mut self, deployment: &Deployment) -> Result<()> {
        let Some(sign_in) = &self.plan.sign_in else { return Ok(()) };
        progress::step(format_args!("signing in {}", count(sign_in.sessions.into(), "time")));
        let visits = visitor::sign_in(deployment.instances[0].address, &self.plan.headers, sign_in);
        let (sessions, signed) = self.signing_in(visits).await?;
        for secret in sessions.iter().flat_map(|session| &session.secrets) {
            self.secrets.borrow_mut().add(secret);
        }
        if let Err(why) = signed {
            let why = self.secrets.borrow().scrub(&why);
            return Err(self.refuse(deployment, why).await);
        }
        self.sessions = sessions;
        Ok(())
    }
}
