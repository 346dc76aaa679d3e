//! The herd: goose users that connect beforehand, wait at a gate, and then send one request each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Semaphore, watch};

use super::{Client, Connection, Target, users};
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
            let shared = herd.0.clone();
            let visit = move |user| {
                let shared = shared.clone();
                async move { shared.visit(user).await }
            };
            drop(
                users::launch(herd.0.arrivals.len(), visit, herd.0.waiting.acquire_many(herd.users()))
                    .await?,
            );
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
