//! Entries that are good only while their table's stamp is the one that they were stored under.

use std::time::Duration;

use redis::AsyncCommands;
use tokio::time::sleep;

use super::{Entry, Failure, LEASE_MS, Lock, Service, now};

const CLAIM_STAMP: &str = "return redis.call('set', KEYS[1], ARGV[1], 'nx', 'get') or ARGV[1]";
const PLACEHOLDER: &str = "being filled";

impl Service {
    pub(super) async fn stamped(&self, entry: &Entry, stamp_key: &str) -> Result<String, Failure> {
        let mut redis = self.redis.clone();
        let mut stamp = loop {
            let (stamp, value): (Option<String>, Option<String>) =
                redis.mget(&[stamp_key, &entry.key]).await?;
            match value {
                Some(value) if stamp.as_ref().is_some_and(|it| value.starts_with(it)) => return Ok(value),
                _ if entry.lock == Lock::None => break stamp,
                Some(value) if value == PLACEHOLDER => sleep(Duration::from_millis(20)).await,
                Some(_) => redis.del(&entry.key).await?,
                None => {
                    let claim = (&entry.key, PLACEHOLDER, "NX", "PX", LEASE_MS);
                    if redis::cmd("SET").arg(claim).query_async(&mut redis).await? {
                        break stamp;
                    }
                }
            }
        };
        let new = format!("at {}", now());
        let claim = async || {
            redis::Script::new(CLAIM_STAMP)
                .key(stamp_key)
                .arg(&new)
                .invoke_async(&mut self.redis.clone())
                .await
        };
        if entry.claims_its_stamp {
            stamp = Some(claim().await?);
        }
        let row = self.query(&entry.statements[0]).await?;
        if entry.claims_its_stamp {
            claim().await?;
        } else if stamp.is_none() {
            redis.set::<_, _, ()>(stamp_key, &new).await?;
        }
        let value = format!("{} {row}", stamp.as_ref().unwrap_or(&new));
        redis.set::<_, _, ()>(&entry.key, &value).await?;
        Ok(value)
    }
}
