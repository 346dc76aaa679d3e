//! Tells whether Redis may have gone back in time.
//!
//! A server that has restarted or been promoted can have entries that were invalidated since, and nothing in its
//! data says so. But scripts are neither saved nor replicated. So a script that names the namespace's version is
//! loaded on each primary, and that version is noted in Redis. A primary that lacks the script is new, and the
//! namespace moves on before anything is read from it. This needs no right to `INFO`, and no instance that remembers.

use std::sync::Arc;

use redis::cluster_routing::{MultipleNodeRoutingInfo, ResponsePolicy, RoutingInfo};
use redis::{Cmd, RedisResult, cmd};
use tokio_util::sync::CancellationToken;

use super::entries::Redis;
use super::topology::{Connection, Session};

pub struct Witness {
    /// The namespace's version when these servers were first met.
    pub version: i64,
    source: String,
    hash: String,
    /// It speaks only for the session in which it was found.
    session_closed: CancellationToken,
}

impl Witness {
    fn new(version: i64, session: &Session) -> Self {
        // The identity also tells of a primary that has been a replica meanwhile, and kept its scripts.
        let identity = session.identity.as_deref().unwrap_or_default();
        let source = format!("-- {version} {identity}\n{}", include_str!("lua/witness.lua"));
        let hash = redis::Script::new(&source).get_hash().to_owned();
        Self { version, source, hash, session_closed: session.closed.clone() }
    }

    pub fn holds(&self) -> bool {
        !self.session_closed.is_cancelled()
    }

    /// Fails with `NOSCRIPT` on a server that has not been met. The number of keys comes next.
    pub(super) fn call(&self) -> Cmd {
        let mut call = cmd("EVALSHA");
        call.arg(&self.hash);
        call
    }
}

impl Redis {
    /// Finds the witness of the session's servers, or else moves the namespace on and leaves a new one.
    /// `last` is the version of this cache's last witness, and `seen` the highest of the namespace.
    pub async fn meet(&self, last: Option<i64>, seen: i64) -> RedisResult<Arc<Witness>> {
        let session = self.link.call(|_| self.link.session()).await?;
        let noted = self.number(self.names.servers()).await?;
        let Some(met_at) = noted.max(last) else {
            // Nobody has kept watch yet, so there is nothing to compare with.
            let witness = Witness::new(self.namespace(seen, false, None).await?, &session);
            return self.leave(witness).await;
        };
        let witness = Witness::new(met_at, &session);
        if self.is_present(&witness).await? {
            return Ok(Arc::new(witness));
        }
        let found = self.number(self.names.namespace()).await?.unwrap_or_default();
        let restored = self.choose_restored(met_at, met_at.max(found).max(seen)).await?;
        self.namespace(seen, false, Some(restored)).await?;
        self.leave(Witness::new(restored, &session)).await
    }

    async fn is_present(&self, witness: &Witness) -> RedisResult<bool> {
        let mut call = witness.call();
        call.arg(0);
        let ask = |connection| async {
            match on_every_primary(connection, call).await {
                Err(error) if error.code() == Some("NOSCRIPT") => Ok(false),
                reply => reply.map(|()| true),
            }
        };
        self.link.call(ask).await
    }

    async fn leave(&self, witness: Witness) -> RedisResult<Arc<Witness>> {
        let load = match self.link.topology.is_cluster() {
            true => cmd("EVAL").arg(&witness.source).arg(0).take(),
            false => cmd("SCRIPT").arg("LOAD").arg(&witness.source).take(),
        };
        self.link.call(|connection| on_every_primary(connection, load)).await?;
        self.link.query::<()>(cmd("SET").arg(self.names.servers()).arg(witness.version)).await?;
        Ok(Arc::new(witness))
    }
}

async fn on_every_primary(connection: Connection, command: Cmd) -> RedisResult<()> {
    match connection {
        Connection::Server(mut server) => command.exec_async(&mut server).await,
        Connection::Cluster(mut cluster) => {
            let all = (MultipleNodeRoutingInfo::AllMasters, Some(ResponsePolicy::AllSucceeded));
            cluster.route_command(command, RoutingInfo::MultiNode(all)).await?.extract_error().map(drop)
        }
    }
}
