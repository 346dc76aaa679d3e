//! A lock that lapses, held on a majority of its nodes. A plain mutex is the case of one node.
//!
//! An error from a node never counts as "someone holds it", and no step waits for a node that it can do without.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use redis::{RedisResult, cmd};

use super::link::Link;
use super::renewal::Renewal;
use super::scripts::{self, Invocation};
use crate::Event;
use crate::clock::Micros;
use crate::event::Events;
use crate::tasks::Tasks;

/// How long the other nodes get to outvote one that has said no.
const OUTVOTE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Locks {
    pub nodes: Vec<Arc<Link>>,
    pub lease: Duration,
    pub tasks: Tasks,
    pub events: Events,
}

pub enum Attempt {
    Acquired(Guard),
    Held,
    /// Too few nodes answered to tell.
    Unavailable,
}

type Vote = (Arc<Link>, RedisResult<bool>);

/// Releases the lock in the background when dropped.
pub struct Guard {
    name: Arc<str>,
    pub owner: Arc<str>,
    /// Nodes that granted the lock, or may have.
    granted: Vec<Arc<Link>>,
    undecided: FuturesUnordered<BoxFuture<'static, Vote>>,
    /// The channel and the message that wake its waiters.
    wake: Option<[String; 2]>,
    renewal: Option<Renewal>,
    tasks: Tasks,
}

impl Locks {
    /// For work that one instance does for all. It is renewed, so it can be short.
    pub fn for_chores(link: &Arc<Link>, lease: Duration, tasks: &Tasks, events: &Events) -> Self {
        let lease = lease.min(Renewal::LONGEST_LEASE);
        Self { nodes: vec![link.clone()], lease, tasks: tasks.clone(), events: events.clone() }
    }

    /// The guard of a lock that a script is about to ask for, and so may be granted unheard.
    pub fn expect(&self, name: String) -> Guard {
        let mut guard = self.guard(name.into());
        guard.granted.clone_from(&self.nodes);
        guard
    }

    fn guard(&self, name: Arc<str>) -> Guard {
        Guard {
            name,
            owner: super::token().into(),
            granted: Vec::new(),
            undecided: FuturesUnordered::new(),
            wake: None,
            renewal: None,
            tasks: self.tasks.clone(),
        }
    }

    pub async fn acquire(&self, name: String) -> Attempt {
        let began = Instant::now();
        let mut guard = self.ask_every_node(name.into());
        let majority = self.nodes.len() / 2 + 1;
        let (mut granted, mut refused) = (0, 0);
        while granted < majority && granted + guard.undecided.len() >= majority {
            let vote = match refused {
                0 => guard.undecided.next().await,
                _ => tokio::time::timeout(OUTVOTE, guard.undecided.next()).await.ok().flatten(),
            };
            match vote {
                None => break,
                Some((_, Ok(false))) => refused += 1,
                Some((node, vote)) => {
                    granted += usize::from(vote.is_ok());
                    guard.granted.push(node);
                }
            }
        }
        // Independent nodes time the lease on clocks of their own, which drift.
        let in_time = self.nodes.len() == 1
            || began.elapsed() + self.lease / 100 + Duration::from_millis(2) < self.lease;
        match (granted >= majority, refused) {
            (true, _) if in_time => Attempt::Acquired(guard),
            (false, 0) => Attempt::Unavailable,
            _ => Attempt::Held,
        }
    }

    fn ask_every_node(&self, name: Arc<str>) -> Guard {
        let mut guard = self.guard(name);
        let ask = |node: &Arc<Link>| -> BoxFuture<'static, Vote> {
            let (node, mut set) = (node.clone(), cmd("SET"));
            set.arg(&*guard.name).arg(&*guard.owner).arg("NX").arg("PX").arg(self.lease.as_millis() as u64);
            let asked = node.clone();
            let vote = async move { asked.query(&set).await };
            if self.nodes.len() == 1 {
                return Box::pin(async { (node, vote.await) });
            }
            // In a task, because nobody polls the slowest node once a majority has answered.
            let vote = self.tasks.spawn(vote);
            let closed = || Err(io::Error::from(io::ErrorKind::Interrupted).into());
            Box::pin(async move { (node, vote.await.ok().flatten().unwrap_or_else(closed)) })
        };
        guard.undecided = self.nodes.iter().map(ask).collect();
        guard
    }

    /// Keeps a lock on one node alive until its guard is dropped, or for `limit` at most.
    pub fn renew(&self, guard: &mut Guard, key: &str, limit: Duration) {
        let script = scripts::RENEW.on(&[&*guard.name]).arg(&*guard.owner).arg(self.lease.as_millis() as u64);
        self.renew_by(script, guard, key, limit);
    }

    /// The same for a load of `entry` that began at `generation`. From `doubted_at` on, an invalidation ends it.
    pub fn renew_load(&self, guard: &mut Guard, key: &str, limit: Duration, load: (&str, i64, Micros)) {
        let (entry, generation, doubted_at) = load;
        let script = scripts::RENEW.on(&[&*guard.name, entry]).arg(&*guard.owner);
        let script = script.arg(self.lease.as_millis() as u64).arg(generation).arg(doubted_at);
        self.renew_by(script, guard, key, limit);
    }

    /// For a lock that was asked for at `asked` and is being renewed. Loaders that block can hold word of its
    /// grant up until it has lapsed.
    pub async fn has_lapsed(&self, guard: &mut Guard, asked: Instant) -> bool {
        match &guard.renewal {
            Some(renewal) if asked.elapsed() > self.lease / 4 => renewal.has_lapsed(&self.nodes[0]).await,
            _ => false,
        }
    }

    fn renew_by(&self, script: Invocation, guard: &mut Guard, key: &str, limit: Duration) {
        let (events, key) = (self.events.clone(), key.to_owned());
        let on_lost = move || events.emit(Event::LeaseLost, &key);
        guard.renewal = Some(Renewal::start(&self.nodes[0], &self.tasks, script, self.lease, limit, on_lost));
    }
}

impl Guard {
    pub fn wake_on_release(&mut self, channel: String, message: String) {
        self.wake = Some([channel, message]);
    }

    /// For a lock that a script has released, or did not grant.
    pub fn released(mut self) {
        self.granted.clear();
    }

    /// Releases the lock, and waits until the nodes that granted it have answered.
    pub async fn release(mut self) {
        let release = self.release_script();
        join_all(self.granted.iter().map(|node| node.invoke::<()>(&release))).await;
        self.granted.clear();
    }

    fn release_script(&self) -> Invocation {
        scripts::RELEASE.on(&[&*self.name]).arg(&*self.owner).arg(self.wake.as_ref().map(|wake| &wake[..]))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let (granted, undecided) = (std::mem::take(&mut self.granted), std::mem::take(&mut self.undecided));
        // Without a runtime the lock is left to lapse.
        if (granted.is_empty() && undecided.is_empty()) || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let release = self.release_script();
        self.tasks.clean_up(async move {
            let votes = futures_util::stream::iter(granted).map(|node| (node, Ok(true))).chain(undecided);
            let release = &release;
            votes
                .for_each_concurrent(None, |(node, vote)| async move {
                    if !matches!(vote, Ok(false)) {
                        // If this fails, the lock lapses.
                        let _ = node.invoke::<()>(release).await;
                    }
                })
                .await;
        });
    }
}
