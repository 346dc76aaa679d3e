//! The audit's relay alone, before a Postgres of the benchmark's. It is asked to hold a statement that never comes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use stampede::net::postgres::{End, Event, Execution, Listener, PostgresRelay};
use stampede::net::{Client, Hold, Link};
use tokio::signal::unix::{SignalKind, signal};

struct Answered(AtomicU64);

impl Listener for Answered {
    fn sent(&self, _: u16, _: u64, _: u64, execution: Execution) -> Option<Hold> {
        (execution.statement.shape == "select ? from orders").then(|| Hold::lasting(Duration::from_secs(1)))
    }

    fn hear(&self, _: u16, event: Event) {
        if let Event::Ended { end: End::Answered, .. } = event {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Prints its count of executions when it is told to end.
pub async fn serve(postgres_port: u16) -> Result<()> {
    let (answered, mut told) = (Arc::new(Answered(0.into())), signal(SignalKind::terminate())?);
    let link = Link::open(0, postgres_port, PostgresRelay::new(answered.clone()), Client::Node(0))?;
    println!("127.0.0.1:{}", link.port);
    told.recv().await;
    println!("{}", answered.0.load(Ordering::Relaxed));
    Ok(())
}
