//! The herd: goose users that connect beforehand, wait at a gate, and then send one request each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use goose::GooseAttack;
use goose::client::GooseClientBuilder;
use goose::config::GooseConfiguration;
use goose::goose::{GooseUser, Scenario, Transaction};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{Client, Connection, Target};
use crate::model::history::{Micros, Stream};
use crate::model::pace::Arrival;

/// Within the listen backlog of any server, so that no connection waits for a retransmission.
const CONNECTING_AT_ONCE: usize = 96;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Herd(Arc<Shared>);

struct Shared {
    target: Arc<dyn Target>,
    arrivals: Vec<Arrival>,
    connecting: Semaphore,
    /// Gains a permit from each user that reaches the gate.
    waiting: Semaphore,
    /// Gains a permit from each user whose request is recorded.
    answered: Semaphore,
    gate: watch::Sender<Option<(Arc<Client>, Micros)>>,
    launched: Instant,
}

impl Herd {
    /// Starts the users connecting, and returns once all stand at the gate, with the time that took.
    pub async fn assemble(target: Arc<dyn Target>, arrivals: Vec<Arrival>) -> Result<(Self, Duration)> {
        let herd = Self(Arc::new(Shared {
            target,
            arrivals,
            connecting: Semaphore::new(CONNECTING_AT_ONCE),
            waiting: Semaphore::new(0),
            answered: Semaphore::new(0),
            gate: watch::Sender::new(None),
            launched: Instant::now(),
        }));
        if herd.users() > 0 {
            // Its users are tasks of their own, and once they are launched it would only idle.
            let goose = AbortOnDropHandle::new(tokio::spawn(herd.attack()?.execute()));
            tokio::select! {
                all = herd.0.waiting.acquire_many(herd.users()) => drop(all),
                ended = goose => {
                    ended?.context("goose could not launch the herd")?;
                    anyhow::bail!("goose stopped before the herd had connected");
                }
            }
        }
        let took = herd.0.launched.elapsed();
        Ok((herd, took))
    }

    /// Opens the gate: each user sends at `start` plus its own offset.
    pub fn release(&self, client: &Arc<Client>, start: Micros) {
        self.0.gate.send_replace(Some((client.clone(), start)));
    }

    /// Waits until every user's request is recorded.
    pub async fn answered(&self) {
        drop(self.0.answered.acquire_many(self.users()).await);
    }

    fn users(&self) -> u32 {
        self.0.arrivals.len() as u32
    }

    fn attack(&self) -> Result<GooseAttack> {
        let mut settings = GooseConfiguration::default();
        // goose insists on a host, but the users send through connections of their own.
        settings.host = Some("http://127.0.0.1".into());
        settings.users = Some(self.0.arrivals.len());
        settings.increase_rate = Some("1000000".into());
        settings.quiet = 2;
        // goose's timer starts at the send and stops at the headers, so the history is the only record.
        settings.no_metrics = true;
        settings.no_print_metrics = true;
        settings.no_telnet = true;

        let shared = self.0.clone();
        let visit = Transaction::new(Arc::new(move |user: &mut GooseUser| {
            let (shared, index) = (shared.clone(), user.weighted_users_index);
            Box::pin(async move {
                shared.visit(index).await;
                Ok(())
            })
        }))
        // Once for each user. With `iterations` instead, goose prints a line on standard output.
        .set_on_start();
        // It never sends. One that verified would load the CA store, which a small image does not have.
        let unused_client = GooseClientBuilder::new().without_cookies().accept_invalid_certs(true);
        Ok(GooseAttack::initialize_with_config(settings)?
            // Shared: otherwise each user builds its own.
            .set_client_builder_without_cookies(unused_client)?
            .register_scenario(Scenario::new("herd").register_transaction(visit)))
    }
}

impl Shared {
    async fn visit(&self, user: usize) {
        let arrival = self.arrivals[user];
        let instance = self.target.fleet(Stream::Herd).route(arrival.index);
        let connection = self.connect(instance).await;
        self.waiting.add_permits(1);

        let opened = self.gate.subscribe().wait_for(Option::is_some).await.ok().and_then(|gate| gate.clone());
        let Some((client, start)) = opened else { return };
        let time = client.recorder.clock.sleep_until(start + arrival.offset);
        let request = client.send(Stream::Herd, start, arrival, connection.map(|open| (instance, open)));
        time.await;
        request.await;
        self.answered.add_permits(1);
    }

    /// A user that fails here connects when it sends, where a failure is recorded.
    async fn connect(&self, instance: usize) -> Option<Connection> {
        let _turn = self.connecting.acquire().await.ok()?;
        let warm_up = self.target.warm_up(instance)?;
        let connect = async {
            let mut connection = self.target.fleet(Stream::Herd).0[instance].connect().await.ok()?;
            let asked = Instant::now();
            self.target.warmed(&connection.exchange(warm_up).await.ok()?, asked.elapsed());
            connection.is_open().then_some(connection)
        };
        // Boxed so that a waiting user does not keep room for it.
        let connected = Box::pin(tokio::time::timeout(CONNECT_TIMEOUT, connect)).await;
        if connected.is_err() {
            // A server that hangs would otherwise cost this wait again for each batch of users.
            self.connecting.close();
        }
        connected.ok().flatten()
    }
}
