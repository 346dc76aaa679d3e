//! Shows that the service comes to our servers, before anything runs that would change the user's own.
//! Until then it is only started, and asked for pages. Where that shows nothing, the user must vouch for it.
//!
//! The audit starts one instance and watches where it connects. It asks for `--path`, the sign-in's first page and
//! `--health`, with no session and with a made-up one. The instance may fail for want of its tables. What it changes
//! in the audit's servers is undone.
//!
//! It goes on only if all of these hold:
//!
//! - The service connected to the audit's Postgres. The remedy: if it connects only for a signed-in user, give
//!   `--health` a path that queries Postgres.
//! - It used the audit's Redis. Or it did not get that far, connected to nothing else, and no other Redis is on port
//!   6379 or in `--env`. The remedy: give it `{redis_url}`, or `--health` a path that reads the cache, or add
//!   `--cache memory`.
//! - `--setup` does not spell out another server, by a URL, a port given to `psql`, or a bare `redis-cli`. The
//!   remedy: use `$DATABASE_URL` or `$REDIS_URL` there.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use sqlx::{Connection, PgConnection};
use stampede_service::database;
use tokio::time::sleep;

use super::Stage;
use super::blame::{ELSEWHERE, NO_REDIS};
use super::environment::DATABASE;
use super::foreign;
use super::instance::Instance;
use super::request::Request;
use super::site::Site;
use super::stores::Store;
use super::visitor::{Session, SignIn};
use crate::host::connections::Address;
use crate::host::{progress, question, sockets};
use crate::model::error::bad_input;
use crate::rig::Part;

/// A service that has come to Postgres may wait there for its migration, and never be ready.
const READY_AFTER_CONTACT: Duration = Duration::from_secs(5);
const ANSWERS_WITHIN: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

const PUT_ASIDE: [&str; 2] =
    ["ALTER DATABASE postgres RENAME TO untouched", "CREATE DATABASE postgres TEMPLATE untouched"];
const PUT_BACK: [&str; 2] = ["DROP DATABASE postgres", "ALTER DATABASE untouched RENAME TO postgres"];
const END_SESSIONS: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1";

pub const SERVICE: &str = "the service";
pub const SETUP: &str = "--setup";
const SETUP_NAMES_A_SERVER: &str = "--setup has the address of another Postgres or Redis in it. Write $DATABASE_URL or $REDIS_URL in its place.";
const UNSEEN_POSTGRES: &str = "the service did not connect to the audit's Postgres, as it started or when it was asked \
    for a page, so it may use another database.";
const WITHOUT_SIGN_IN: &str =
    "If it connects only for a user who has signed in, give --health a path that queries Postgres.";

/// What an instance has been seen to do.
#[derive(Default)]
struct Sighting {
    came_to_postgres: bool,
    /// The cached page was served, so its cache was asked.
    served: bool,
    /// Its sockets can be seen, which they cannot be in a container or without `/proc`.
    is_visible: bool,
    has_exited: bool,
    /// Its other servers.
    others: BTreeSet<SocketAddr>,
    /// Why it could not be asked.
    failure: Option<String>,
}

impl Stage<'_> {
    /// Comes before `--setup` and a sign-in that writes. It leaves our servers as they were.
    pub(super) async fn show_isolation(&self) -> Result<()> {
        let steps = [
            self.plan.setup.as_ref().map(|_| SETUP),
            self.plan.sign_in.as_ref().filter(|sign_in| sign_in.writes()).map(|_| "the sign-in"),
        ];
        let steps = steps.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        if !self.is_trusted.get() && self.plan.setup.as_deref().is_some_and(foreign::names_a_server) {
            self.ask(SETUP_NAMES_A_SERVER, &steps).await?;
        }
        if steps.is_empty() || self.is_trusted.get() {
            return Ok(());
        }
        progress::step(format_args!(
            "starting one instance, to see that it uses our servers, before {steps}"
        ));
        // A service may migrate as it starts, and `--setup` would then meet its tables.
        self.change_databases(PUT_ASIDE).await?;
        let instance = self.spawn(self.plan.start.as_deref(), 0).await?;
        let mut seen = Sighting::default();
        self.visit(&instance, &mut seen).await;
        seen.has_exited = instance.node.exit().await?.is_some();
        if let Some(doubt) = self.doubt(&instance, &seen) {
            self.ask_for_trust(&instance, &doubt, &steps).await?;
        }
        drop(instance);
        self.remove_containers().await;
        self.tap.forget_contact();
        self.keyspace.flush().await?;
        self.change_databases(PUT_BACK).await
    }

    /// A command that uses our servers may use the user's own as well.
    pub(super) async fn check_for_others(&self, instance: &Instance, who: &str) -> Result<()> {
        if self.is_trusted.get() {
            return Ok(());
        }
        self.check_attempts_of(who)?;
        let mut seen = Sighting::default();
        look(instance, &mut seen);
        let Some(mut doubt) = self.other_store(instance, &seen, who) else { return Ok(()) };
        if who == SETUP {
            doubt += " It may have changed data there already.";
        }
        self.ask_for_trust(instance, &doubt, "the rest of the audit").await
    }

    /// A service that was kept from one of its servers is not the one that the user runs.
    pub fn check_attempts(&self) -> Result<()> {
        self.check_attempts_of(SERVICE)
    }

    fn check_attempts_of(&self, who: &str) -> Result<()> {
        let flag = "To let it use your own, add --trust-settings.";
        self.attempt().map_or(Ok(()), |attempt| Err(bad_input(format!("{who} {attempt} {flag}"))))
    }

    pub(super) fn attempt(&self) -> Option<&str> {
        self.foreign.attempt().filter(|_| !self.is_trusted.get())
    }

    /// Says so if it is connected to a Postgres or a Redis, which it can be where the system has no gate.
    fn other_store(&self, instance: &Instance, seen: &Sighting, who: &str) -> Option<String> {
        seen.others.iter().map(|server| Address::Internet(*server)).find_map(|server| {
            let (does, remedy) = foreign::describe(self.foreign.stores.at(&server)?, &instance.redis);
            Some(format!("{who} {does}, at {server}. {remedy}"))
        })
    }

    /// Sends requests that change nothing, and no more of them than it takes.
    async fn visit(&self, instance: &Instance, seen: &mut Sighting) {
        let waits_for_migration = async {
            while self.tap.contact().connections == 0 {
                sleep(POLL).await;
            }
            sleep(READY_AFTER_CONTACT).await;
        };
        let ready = tokio::select! {
            ready = self.ready(instance) => ready,
            () = waits_for_migration => Err("it was not ready".into()),
        };
        look(instance, seen);
        let contact = self.tap.contact();
        let address = instance.reached_at().await;
        // A start script's `pg_isready` connects too, but asks nothing and does not stay.
        seen.came_to_postgres = contact.wanted_tls
            || contact.refusal.is_some()
            || contact.has_worked
            || instance.postgres.connections() > 0
            || (contact.connections > 0 && address.is_none());
        seen.failure = ready.err();
        let Some(address) = address else { return };

        let page = self.plan.first_page();
        let site = Site::new(self, &[address], &page, &[Session::default()]).by_its_own_address();
        let stranger = self.plan.sign_in.as_ref().map(SignIn::stranger);
        let mut requests = vec![(page.clone(), None, true)];
        requests.extend(stranger.as_ref().map(|stranger| (page.clone(), Some(stranger), true)));
        requests
            .extend(self.plan.sign_in.iter().flat_map(SignIn::first_page).map(|page| (page, None, false)));
        requests.extend(self.plan.health.clone().map(|health| (Request::get(health), None, false)));
        for (request, session, is_cached) in requests {
            if self.attempt().is_some() || self.other_store(instance, seen, SERVICE).is_some() {
                return;
            }
            // A connection may last no longer than the request.
            let watch = async {
                loop {
                    sleep(POLL).await;
                    look(instance, seen);
                }
            };
            let answer = tokio::select! {
                answer = site.ask(0, &request, session, ANSWERS_WITHIN) => answer,
                never = watch => never,
            };
            look(instance, seen);
            // Before a sign-in, a success may be the sign-in's own page.
            seen.served |= is_cached && stranger.is_none() && answer.is_ok_and(|it| it.status().is_success());
            seen.came_to_postgres |=
                self.tap.contact().connections > contact.connections || self.tap.contact().wanted_tls;
            if seen.came_to_postgres && !self.lacks_redis(instance) {
                return;
            }
        }
    }

    fn lacks_redis(&self, instance: &Instance) -> bool {
        !self.plan.in_memory && instance.redis.bytes_sent() == 0
    }

    /// Whether one runs here on the usual port, or the service is given the URL of one.
    fn has_other_redis(&self) -> bool {
        let is_given = |pair: &String| pair.contains("redis://") && !pair.contains("{redis_");
        sockets::all().ports.contains(&Store::Redis.usual_ports()[0]) || self.plan.env.iter().any(is_given)
    }

    /// A page that fails before its migration, or needs a sign-in, may not get as far as its cache. So it is
    /// enough for Redis that the service was seen to connect to nothing else, and that no other is at hand.
    fn doubt(&self, instance: &Instance, seen: &Sighting) -> Option<String> {
        let may_use_another = seen.served
            || !seen.others.is_empty()
            || !(seen.is_visible || seen.has_exited)
            || self.has_other_redis();
        let attempt = self.attempt().map(|attempt| format!("{SERVICE} {attempt}"));
        attempt.or_else(|| self.other_store(instance, seen, SERVICE)).or_else(|| match &seen.failure {
            _ if seen.came_to_postgres => {
                (self.lacks_redis(instance) && may_use_another).then(|| NO_REDIS.into())
            }
            Some(why) => Some(format!(
                "the service did not start: {why}. It had not connected to the audit's Postgres."
            )),
            None if self.plan.sign_in.is_some() => {
                Some(format!("{UNSEEN_POSTGRES} {ELSEWHERE} {WITHOUT_SIGN_IN}"))
            }
            None => Some(format!("{UNSEEN_POSTGRES} {ELSEWHERE}")),
        })
    }

    async fn ask_for_trust(&self, instance: &Instance, doubt: &str, steps: &str) -> Result<()> {
        let _ = instance.node.set_frozen(true).await;
        self.ask(&self.blame(instance, doubt).await.to_string(), steps).await?;
        let _ = instance.node.set_frozen(false).await;
        Ok(())
    }

    async fn ask(&self, doubt: &str, steps: &str) -> Result<()> {
        let risk = format!("Stopped before {steps}, which could change your real data.");
        match question::ask(&format!("{doubt}\n{risk} Go on all the same?")).await {
            Some(true) => self.is_trusted.set(true),
            Some(false) => return Err(bad_input(risk)),
            None => {
                let flag = "If you are sure that it is safe, add --trust-settings.";
                return Err(bad_input(format!("{doubt}\n{risk} {flag}")));
            }
        }
        Ok(())
    }

    async fn change_databases(&self, statements: [&'static str; 2]) -> Result<()> {
        let mut connection: PgConnection =
            database::connect(&self.servers.database()?.database("template1")).await?;
        while !sqlx::query(END_SESSIONS).bind(DATABASE).fetch_all(&mut connection).await?.is_empty() {
            sleep(POLL).await;
        }
        for statement in statements {
            sqlx::raw_sql(statement).execute(&mut connection).await?;
        }
        Ok(connection.close().await?)
    }
}

fn look(instance: &Instance, seen: &mut Sighting) {
    let members = instance.node.members();
    let sockets = sockets::of(&members);
    let ours = [instance.postgres.port, instance.redis.port];
    let is_ours = |server: &SocketAddr| server.ip().is_loopback() && ours.contains(&server.port());
    seen.is_visible |=
        sockets.ports.contains(&instance.address.port()) || sockets.servers.iter().any(is_ours);
    seen.others.extend(sockets.servers.iter().filter(|server| !is_ours(server)));
}
