//! The herd: goose users that connect beforehand, wait at a gate, and then send one request each.
//!
//! The gate writes the requests as they fall due, and hands each back to its user, who waits for the answer.
//! Waking each user to write its own would make a sharp herd twice as wide.

use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::unconstrained;

use super::{Client, Connection, Target, users};
use crate::host::alarm::Alarm;
use crate::model::history::{Micros, Request, Stream};
use crate::model::lock;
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
    gate: Mutex<Vec<Waiting>>,
    /// Gains a permit from each user that reaches the gate.
    waiting: Semaphore,
    /// Gains a permit from each user whose request is recorded.
    answered: Semaphore,
    launched: Instant,
}

struct Waiting {
    arrival: Arrival,
    /// With its instance.
    connection: Option<(usize, Connection)>,
    /// Takes the request once it is under way. It is dropped if the request ends at once.
    user: oneshot::Sender<BoxFuture<'static, Request>>,
}

impl Herd {
    /// Starts the users connecting, and returns once all stand at the gate, with the time that took.
    pub async fn assemble(target: Arc<dyn Target>, arrivals: Vec<Arrival>) -> Result<(Self, Duration)> {
        let herd = Self(Arc::new(Shared {
            target,
            gate: Mutex::new(Vec::with_capacity(arrivals.len())),
            arrivals,
            connecting: Semaphore::new(CONNECTING_AT_ONCE),
            waiting: Semaphore::new(0),
            answered: Semaphore::new(0),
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

    /// Opens the gate: each user's request is sent at `start` plus its own offset.
    pub fn release(&self, client: &Arc<Client>, start: Micros) {
        let mut waiting = take(&mut *lock(&self.0.gate));
        waiting.sort_by_key(|user| user.arrival.offset);
        let threads = Handle::current().metrics().num_workers();
        let mut lanes: Vec<Vec<Waiting>> = (0..threads).map(|_| Vec::new()).collect();
        for (place, user) in waiting.into_iter().enumerate() {
            lanes[place % threads].push(user);
        }
        for lane in lanes {
            tokio::spawn(send_in_turn(client.clone(), start, lane));
        }
    }

    /// Waits until every user's request is recorded.
    pub async fn answered(&self) {
        drop(self.0.answered.acquire_many(self.users()).await);
    }

    fn users(&self) -> u32 {
        self.0.arrivals.len() as u32
    }
}

async fn send_in_turn(client: Arc<Client>, start: Micros, lane: Vec<Waiting>) {
    let prepare = |Waiting { arrival, connection, user }| {
        (start + arrival.offset, client.clone().send(Stream::Herd, start, arrival, connection).boxed(), user)
    };
    let clock = client.recorder.clock;
    let mut alarm = Alarm::new();
    let mut requests = lane.into_iter().map(prepare).collect::<Vec<_>>().into_iter().peekable();
    while let Some((next, ..)) = requests.peek() {
        alarm.sleep_until(clock.instant(*next)).await;
        let mut sent = Vec::new();
        while let Some((_, mut request, user)) = requests.next_if(|(planned, ..)| *planned <= clock.now()) {
            // The first poll writes it. Unconstrained, or tokio would put off all but the first hundred writes.
            if unconstrained(&mut request).now_or_never().is_none() {
                sent.push((user, request));
            }
        }
        sent.into_iter().for_each(|(user, request)| drop(user.send(request)));
    }
}

impl Shared {
    async fn visit(&self, user: usize) {
        let arrival = self.arrivals[user];
        let instance = self.target.fleet(Stream::Herd).route(arrival.index);
        let connection = self.connect(instance).await.map(|open| (instance, open));
        let (user, sent) = oneshot::channel();
        lock(&self.gate).push(Waiting { arrival, connection, user });
        self.waiting.add_permits(1);
        if let Ok(request) = sent.await {
            request.await;
        }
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
            connection.acknowledge_at_once();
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
