//! Look-ups that are asked for together go to Redis in one write.
//!
//! Each is still a command of its own. What is saved is a system call for each, most of a hit's cost.

use std::io;
use std::mem::take;
use std::sync::{Arc, Mutex, Weak};

use redis::{Cmd, Pipeline, RedisResult, Value};
use tokio::sync::oneshot;

use super::link::{Link, is_wrong_type};
use crate::lock;

/// No reply is handed out before the last of its batch has come.
const LARGEST: usize = 64;

#[derive(Default)]
struct Batch {
    commands: Pipeline,
    askers: Vec<oneshot::Sender<RedisResult<Value>>>,
    sent: bool,
}

pub struct Batches {
    link: Arc<Link>,
    /// Owned by the task that will send it, so that it ends with that task's runtime.
    open: Mutex<Weak<Mutex<Batch>>>,
}

impl Batches {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, open: Mutex::default() }
    }

    pub async fn query(&self, command: Cmd) -> RedisResult<Value> {
        // A pipeline goes to one node.
        if self.link.topology.is_cluster() {
            return Box::pin(self.link.query(&command)).await;
        }
        let (asker, reply) = oneshot::channel();
        if let Some(begun) = self.add(command, asker) {
            tokio::spawn(send(self.link.clone(), begun));
        }
        reply.await.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::Interrupted).into()))
    }

    /// Returns the batch if it is a new one.
    fn add(&self, command: Cmd, asker: oneshot::Sender<RedisResult<Value>>) -> Option<Arc<Mutex<Batch>>> {
        let mut open = lock(&self.open);
        if let Some(batch) = open.upgrade()
            && let mut batch = lock(&batch)
            && !batch.sent
            && batch.askers.len() < LARGEST
        {
            batch.commands.add_command(command);
            batch.askers.push(asker);
            return None;
        }
        let mut commands = Pipeline::new();
        commands.ignore_errors().add_command(command);
        let batch = Arc::new(Mutex::new(Batch { commands, askers: vec![asker], sent: false }));
        *open = Arc::downgrade(&batch);
        Some(batch)
    }
}

async fn send(link: Arc<Link>, batch: Arc<Mutex<Batch>>) {
    // Lets the readers that are ready to run add theirs. On an idle runtime it returns at once.
    tokio::task::yield_now().await;
    let (commands, askers) = {
        let mut batch = lock(&batch);
        batch.sent = true;
        (take(&mut batch.commands), take(&mut batch.askers))
    };
    let exchange = link.call(|mut connection| async move {
        let replies: Vec<Value> = commands.query_async(&mut connection).await?;
        let replies: Vec<_> = replies.into_iter().map(Value::extract_error).collect();
        // A wrong type concerns one key. Any other error is the server's, and the link must hear of it.
        match replies.iter().filter_map(|reply| reply.as_ref().err()).find(|error| !is_wrong_type(error)) {
            Some(error) => Err(error.clone()),
            None => Ok(replies),
        }
    });
    let replies = exchange.await.unwrap_or_else(|error| vec![Err(error); askers.len()]);
    for (asker, reply) in askers.into_iter().zip(replies) {
        let _ = asker.send(reply);
    }
}
