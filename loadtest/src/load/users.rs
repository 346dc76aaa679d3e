//! goose users that each do one thing, once.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use goose::GooseAttack;
use goose::client::GooseClientBuilder;
use goose::config::GooseConfiguration;
use goose::goose::{GooseUser, Scenario, Transaction};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Launches users, each of which is given its number from 0, and returns when `until` does. They go on after that.
pub async fn launch<Visit: Future<Output = ()> + Send + 'static, T>(
    users: usize,
    visit: impl Fn(usize) -> Visit + Send + Sync + 'static,
    until: impl Future<Output = T>,
) -> Result<T> {
    let visit = Transaction::new(Arc::new(move |user: &mut GooseUser| {
        let visit = visit(user.weighted_users_index);
        Box::pin(async move {
            visit.await;
            Ok(())
        })
    }));
    run(users, visit, until).await
}

/// Returns what each user's visit gave, in the users' order. Dropping this ends the visits.
pub async fn collect<T: Send + 'static>(
    users: usize,
    visit: impl Fn(&mut GooseUser) -> BoxFuture<'_, T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let visit = Transaction::new(Arc::new(move |user: &mut GooseUser| {
        let sender = sender.clone();
        let number = user.weighted_users_index;
        let visit = visit(user);
        Box::pin(async move {
            tokio::select! {
                given = visit => drop(sender.send((number, given))),
                () = sender.closed() => {}
            }
            Ok(())
        })
    }));
    let all = stream::poll_fn(|context| receiver.poll_recv(context)).take(users);
    let mut all: Vec<_> = run(users, visit, all.collect()).await?;
    all.sort_by_key(|(number, _)| *number);
    Ok(all.into_iter().map(|(_, given)| given).collect())
}

async fn run<T>(users: usize, visit: Transaction, until: impl Future<Output = T>) -> Result<T> {
    let mut settings = GooseConfiguration::default();
    // goose insists on a host, but the users send through connections or clients of their own.
    settings.host = Some("http://127.0.0.1".into());
    settings.users = Some(users);
    settings.increase_rate = Some("1000000".into());
    settings.quiet = 2;
    // goose's timer starts at the send and stops at the headers, so the history is the only record.
    settings.no_metrics = true;
    settings.no_print_metrics = true;
    settings.no_telnet = true;

    // Once for each user. With `iterations` instead, goose prints a line on standard output.
    let visit = visit.set_on_start();
    // It never sends. One that verified would load the CA store, which a small image does not have.
    let unused_client = GooseClientBuilder::new().without_cookies().accept_invalid_certs(true);
    let attack = GooseAttack::initialize_with_config(settings)?
        // Shared: otherwise each user builds its own.
        .set_client_builder_without_cookies(unused_client)?
        .register_scenario(Scenario::new("herd").register_transaction(visit));
    // Its users are tasks of their own, and once they are launched it would only idle.
    let goose = AbortOnDropHandle::new(tokio::spawn(attack.execute()));
    tokio::select! {
        done = until => Ok(done),
        ended = goose => {
            ended?.context("goose could not launch its users")?;
            bail!("goose stopped before its users were ready")
        }
    }
}
