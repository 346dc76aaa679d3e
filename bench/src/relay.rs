//! The audit's relay alone, before a server of the benchmark's. It reads all that passes, and holds nothing.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use stampede::net::postgres::{self, End, Execution, PostgresRelay};
use stampede::net::resp::{self, Command, Commands, Layout, Resp};
use stampede::net::{Client, Hold, Link};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, clap::ValueEnum)]
pub enum Server {
    Postgres,
    Redis,
}

/// Counts Postgres's answers, or Redis's hits. It looks for a statement and a key to hold, which never come.
struct Counter {
    count: AtomicU64,
    commands: Commands,
}

impl postgres::Listener for Counter {
    fn sent(&self, _: u16, _: u64, _: u64, execution: Execution) -> Option<Hold> {
        (execution.statement.shape == "select ? from orders").then(|| Hold::lasting(Duration::from_secs(1)))
    }

    fn hear(&self, _: u16, event: postgres::Event) {
        if let postgres::Event::Ended { end: End::Answered, .. } = event {
            self.count.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl resp::Listener for Counter {
    fn sent(&self, _: u16, command: &Command) -> Option<Hold> {
        let is_held = command.arguments.first().is_some_and(|key| key == b"orders");
        is_held.then(|| Hold::lasting(Duration::from_secs(1)))
    }

    fn hear(&self, _: u16, event: resp::Event) {
        if let resp::Event::Ended { command, reply, .. } = event {
            let accesses = black_box(self.commands.accesses(&command, reply));
            let hits = accesses.iter().filter(|access| access.succeeded == Some(true)).count();
            self.count.fetch_add(hits as u64, Ordering::Relaxed);
        }
    }
}

/// Prints its count when it is told to end.
pub async fn serve(server: Server, port: u16) -> Result<()> {
    let get = ("GET".to_owned(), Layout { writes: false, first: 1, last: 1, step: 1 });
    let counter = Arc::new(Counter { count: 0.into(), commands: Commands([get].into()) });
    let mut told = signal(SignalKind::terminate())?;
    let link = match server {
        Server::Postgres => Link::open(0, port, PostgresRelay::new(counter.clone()), Client::Node(0))?,
        Server::Redis => Link::open(0, port, Resp { listener: counter.clone() }, Client::Node(0))?,
    };
    println!("127.0.0.1:{}", link.port);
    told.recv().await;
    println!("{}", counter.count.load(Ordering::Relaxed));
    Ok(())
}
