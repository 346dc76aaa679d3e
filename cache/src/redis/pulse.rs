//! What concerns a whole cache in Redis: the clock, the namespace's version, and signs of life.

use redis::{RedisResult, Value, cmd, from_redis_value};

use super::entries::{Field, Redis, number};
use super::topology::Connection;
use super::{Outage, Witness, scripts};
use crate::clock::Micros;

pub struct Pulse {
    pub time: Micros,
    pub namespace: Option<i64>,
    /// Changes with each invalidation that could not be published.
    pub unheard: Option<Vec<u8>>,
}

impl Redis {
    /// Leaves a primary that has been demoted, or replaced behind an open connection.
    pub async fn pulse(&self, witness: Option<&Witness>, has_memory: bool) -> RedisResult<Pulse> {
        let is_cluster = self.link.topology.is_cluster();
        let clock = redis::pipe().get(self.names.namespace()).cmd("TIME").clone();
        let unheard = has_memory.then(|| cmd("GET").arg(self.names.unheard()).take());
        // A write that a replica refuses, and that seldom changes anything. The first also fends off eviction.
        let write = match witness {
            Some(witness) => Some(cmd("SET").arg(self.names.servers()).arg(witness.version).arg("NX").take()),
            None => (!is_cluster).then(|| cmd("DEL").arg(self.names.probe()).take()),
        };
        // In a Cluster, every look-up calls it.
        let witness = witness.filter(|_| !is_cluster).map(|witness| witness.call().arg(0).take());
        let ask = |connection: Connection| async move {
            let send = async |command: Option<redis::Cmd>| match command {
                Some(command) => command.query_async(&mut connection.clone()).await,
                None => Ok(Value::Nil),
            };
            let mut own = connection.clone();
            let (clock, unheard, write, witness) =
                tokio::join!(clock.query_async(&mut own), send(unheard), send(write), send(witness));
            let (namespace, (seconds, micros)): (Field, (i64, i64)) = clock?;
            witness?;
            let unheard = from_redis_value(unheard?)?;
            Ok((Pulse { time: seconds * 1_000_000 + micros, namespace: number(namespace), unheard }, write))
        };
        let (pulse, write) = self.link.call(ask).await?;
        // Its answer stands, so that a strategy which reads on through an outage still gets its hits.
        if let Some(demoted) = write.err().filter(|error| error.code() == Some("READONLY")) {
            self.link.fail(&demoted, self.link.current().as_ref());
        }
        Ok(pulse)
    }

    /// `restore_at` is the least version that it is to have.
    pub async fn namespace(&self, seen: i64, move_on: bool, restore_at: Option<i64>) -> RedisResult<i64> {
        let namespace = scripts::NAMESPACE.on(&[self.names.namespace()]).arg(seen).arg(move_on);
        self.link.invoke(&namespace.arg(self.names.channel()).arg(restore_at)).await
    }

    /// The version at which to restore the namespace, on leaving version `left`. All instances get the same,
    /// so each can tell that from an `invalidate_all`.
    pub async fn choose_restored(&self, left: i64, highest: i64) -> RedisResult<i64> {
        let choose = scripts::RESTORE.on(&[self.names.restored()]).arg(left).arg(highest);
        self.link.invoke(&choose.arg(Outage::BRIDGE.as_millis() as u64)).await
    }

    pub async fn number(&self, name: String) -> RedisResult<Option<i64>> {
        self.link.query(cmd("GET").arg(name)).await.map(number)
    }

    pub async fn probe_writes(&self) -> RedisResult<()> {
        self.link.query(cmd("SET").arg(self.names.probe()).arg(1).arg("PX").arg(1000)).await
    }
}
