//! Asks Sentinels which server is the primary.
//!
//! The client library's look-up believes the first Sentinel that answers, and needs a right to `ROLE` or
//! `INFO` on the primary. An old primary that stays up passes its check, so here the newest word counts.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisResult};
use tokio::sync::Mutex;

use super::url::{Login, address};

/// How long the other Sentinels get to answer after the first.
const STRAGGLERS: Duration = Duration::from_millis(100);

pub struct Sentinels {
    sentinels: Vec<Arc<Sentinel>>,
    name: Arc<str>,
    login: Login,
}

struct Sentinel {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
}

/// The epoch of a configuration, which every failover raises, and its primary's host and port.
type Answer = (u64, (String, u16));

impl Sentinels {
    pub fn new(clients: Vec<Client>, name: String, login: Login) -> Self {
        let sentinel = |client| Arc::new(Sentinel { client, connection: Mutex::default() });
        Self { sentinels: clients.into_iter().map(sentinel).collect(), name: name.into(), login }
    }

    pub fn address(&self) -> String {
        let addresses = Vec::from_iter(self.sentinels.iter().map(|sentinel| address(&sentinel.client)));
        format!("{}/{}", addresses.join(","), self.name)
    }

    pub async fn primary(&self, timeout: Duration) -> RedisResult<Client> {
        // In tasks, so that a distant Sentinel gets connected although nobody waits for it.
        let ask = |sentinel: &Arc<Sentinel>| tokio::spawn(sentinel.clone().ask(self.name.clone(), timeout));
        let mut answers: FuturesUnordered<_> = self.sentinels.iter().map(ask).collect();
        let mut refusal = None;
        let mut newest = loop {
            match answers.next().await {
                Some(Ok(Ok(answer))) => break answer,
                // A Sentinel's own refusal says more than another's silence.
                Some(Ok(Err(error))) if refusal.is_none() || !error.is_io_error() => refusal = Some(error),
                Some(_) => {}
                None => return Err(refusal.unwrap_or(io::Error::from(io::ErrorKind::Interrupted).into())),
            }
        };
        let mut others = std::pin::pin!(answers.take_until(tokio::time::sleep(STRAGGLERS)));
        while let Some(answer) = others.next().await {
            if let Ok(Ok(answer)) = answer {
                newest = newest.max(answer);
            }
        }
        let (_, (host, port)) = newest;
        self.login.at(&host, port)
    }
}

impl Sentinel {
    async fn ask(self: Arc<Self>, name: Arc<str>, timeout: Duration) -> RedisResult<Answer> {
        let ask = async {
            let mut kept = self.connection.lock().await;
            let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.client.get_multiplexed_async_connection_with_config(&config).await?,
            };
            // During a failover, only the second of these names the promoted replica.
            let mut ask = redis::pipe();
            ask.ignore_errors().cmd("SENTINEL").arg("MASTER").arg(&*name);
            ask.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&*name);
            let (state, primary): (RedisResult<HashMap<String, String>>, RedisResult<_>) =
                ask.query_async(&mut connection).await?;
            *kept = Some(connection);
            Ok((state?.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0), primary?))
        };
        super::link::within(timeout, ask).await
    }
}
