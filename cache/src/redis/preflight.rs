//! What a cache needs of its Redis, checked when it first gets there. Each finding is a warning with its remedy.
//!
//! Managed servers forbid `CONFIG`, so it is never sent, and a check that is forbidden finds nothing.

use redis::{ErrorKind, InfoDict, RedisError, RedisResult, cmd};

use super::entries::Redis;
use super::link::{Link, within};
use super::scripts;
use super::topology::Connection;
use crate::{Lock, Store, Strategy, Writes};

/// Fails only if Redis does not answer, or does not let this user in at all.
pub async fn check(redis: &Redis, strategy: &Strategy) -> RedisResult<()> {
    let mut connection = redis.link.session().await?.connection.clone();
    let findings = async {
        let mut findings = Vec::from_iter(room(redis, &mut connection).await?);
        findings.extend(rights(redis, strategy, connection.clone()).await?);
        for memory in connection.info(&["memory"]).await?.unwrap_or_default() {
            findings.extend(eviction(&memory, strategy));
        }
        Ok(findings)
    };
    let mut findings = within(redis.link.timeout * 4, findings).await?;
    findings.sort_unstable();
    findings.dedup();
    for finding in findings {
        tracing::warn!("Redis at {}: {finding}", redis.link.topology.address());
    }
    Ok(())
}

/// Says why, if eviction could take the write-behind queue.
pub async fn endangers_queue(link: &Link) -> RedisResult<Option<String>> {
    let servers = link.call(|mut connection| async move { connection.info(&["memory"]).await }).await?;
    let evicts_any_key = |memory: &InfoDict| {
        memory.get::<u64>("maxmemory").filter(|limit| *limit > 0)?;
        memory.get::<String>("maxmemory_policy").filter(|policy| policy.starts_with("allkeys-"))
    };
    Ok(servers.iter().flatten().find_map(evicts_any_key).map(|policy| {
        format!(
            "maxmemory-policy {policy} can evict the whole write-behind queue, which would lose acknowledged \
             writes. Set maxmemory-policy to volatile-lru."
        )
    }))
}

/// Whether Redis let this user in, and then refused a command.
fn is_refusal(error: &RedisError) -> bool {
    error.code().is_some() && !is_bad_login(error)
}

pub fn is_bad_login(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "DENIED"))
}

async fn room(redis: &Redis, connection: &mut Connection) -> RedisResult<Option<String>> {
    let mut probe = cmd("SET");
    let Err(error) = probe.arg(redis.names.probe()).arg(1).arg("PX").arg(1000).exec_async(connection).await
    else {
        return Ok(None);
    };
    let (fault, remedy) = match error.code() {
        _ if !is_refusal(&error) => return Err(error),
        Some("OOM") => ("it is full", "Raise maxmemory, or set maxmemory-policy to volatile-lru"),
        Some("READONLY") => ("it is a replica", "Give the primary's address, or a redis+sentinel:// URL"),
        Some("NOREPLICAS") => ("it has too few replicas", "Restore them, or lower min-replicas-to-write"),
        Some("MISCONF") => ("it cannot save to disk", "Mend that, or set stop-writes-on-bgsave-error to no"),
        Some("MOVED") => ("it is a node of a Cluster", "Give a redis+cluster:// URL"),
        // The check of rights names it.
        Some("NOPERM") => return Ok(None),
        _ => return Ok(Some(format!("it refuses writes, so nothing is shared through it: {error}"))),
    };
    Ok(Some(format!("{fault} and refuses writes, so nothing is shared through it. {remedy}.")))
}

async fn rights(redis: &Redis, strategy: &Strategy, connection: Connection) -> RedisResult<Option<String>> {
    let (key, channel, prefix) = (redis.names.entry(""), redis.names.channel(), &redis.names.prefix);
    let mut needs = vec![
        "time",
        "get K",
        "set K 1",
        "del K",
        "exists K",
        "hmget K f",
        "hset K f 1",
        "pttl K",
        "pexpire K 1",
        "publish C 1",
    ];
    if strategy.store == Store::Tiered || strategy.lock == Lock::Lease {
        needs.push("subscribe C");
        needs.extend(redis.link.topology.is_cluster().then_some("ping"));
    }
    if strategy.writes == Writes::Behind {
        needs.extend(["hget K f", "hdel K f", "hlen K", "hexists K f", "hkeys K"]);
        needs.extend(["zadd K 1 f", "zrem K f", "zcard K", "zrange K 0 0"]);
        needs.extend(["zscore K f", "zremrangebyrank K 0 0"]);
    }
    let mut check = scripts::RIGHTS.on(&[&key]);
    for need in &needs {
        let words = need.split(' ').map(|word| match word {
            "K" => &*key,
            "C" => &*channel,
            word => word,
        });
        check = check.arg(serde_json::Value::from_iter(words).to_string());
    }
    let scripting = if redis.link.topology.is_cluster() { "+evalsha +eval" } else { "+evalsha +script|load" };
    let refused: Vec<usize> = match check.run(connection).await {
        Ok(refused) => refused,
        Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
            return Ok(Some(format!(
                "this user cannot run the cache's scripts on its keys ({error}), so nothing is shared through \
                 it. Grant it: ACL SETUSER NAME ~{prefix}:* {scripting}"
            )));
        }
        Err(error) if is_refusal(&error) => return Ok(None),
        Err(error) => return Err(error),
    };
    let refused = Vec::from_iter(refused.iter().filter_map(|index| needs.get(*index)));
    let mut grants =
        Vec::from_iter(refused.iter().flat_map(|need| need.split(' ').next()).map(|name| format!("+{name}")));
    let for_channel = refused.iter().filter(|need| need.contains('C')).count();
    if for_channel > 0 {
        grants.push(format!("&{channel}*"));
    }
    let harm = match refused.len() {
        0 => return Ok(None),
        all if all == for_channel => {
            "may not use the cache's channel, so waiters poll, memory asks Redis again every memory_lag, and \
             each of its invalidations has the other instances check all that they keep in memory"
        }
        _ => "lacks rights that the cache needs, so it will act as in an outage",
    };
    Ok(Some(format!("this user {harm}. Grant them: ACL SETUSER NAME {}", grants.join(" "))))
}

/// What the eviction policy would take first, of all that the cache keeps, if that is not just an old entry.
fn eviction(memory: &InfoDict, strategy: &Strategy) -> Option<String> {
    let limit: u64 = memory.get("maxmemory").filter(|limit| *limit > 0)?;
    let policy: String = memory.get("maxmemory_policy")?;
    if policy == "noeviction" {
        return (memory.get::<u64>("used_memory")? > limit / 10 * 9).then(|| {
            "it has used nine tenths of maxmemory, and with maxmemory-policy noeviction it refuses writes when \
             full. Raise maxmemory, or set maxmemory-policy to volatile-lru."
                .into()
        });
    }
    let takes_any_key = policy.starts_with("allkeys-");
    let mut harms = Vec::new();
    // It is read several times a second, which only these two take into account.
    if takes_any_key && !matches!(&*policy, "allkeys-lru" | "allkeys-lfu") {
        harms.push("can evict the namespace's version, which empties the whole cache");
    }
    if takes_any_key && strategy.prewarm {
        harms.push("can evict the warmer's time of last success, which is seldom read");
    }
    let has_locks = !matches!(strategy.lock, Lock::None | Lock::Redlock)
        || strategy.writes == Writes::Behind
        || strategy.prewarm;
    harms.extend(match policy.rsplit('-').next()? {
        "ttl" if has_locks => Some("evicts locks first, since they expire soonest, so a key is loaded twice"),
        "lfu" if has_locks || strategy.fence => {
            Some("evicts the newest keys early, which are the locks and generations of loads under way")
        }
        "random" if has_locks => Some("evicts locks as readily as entries, so a key is loaded twice"),
        _ => None,
    });
    (!harms.is_empty()).then(|| {
        format!("maxmemory-policy {policy} {}. Set maxmemory-policy to volatile-lru.", harms.join(", and "))
    })
}
