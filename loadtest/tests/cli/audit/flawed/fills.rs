//! How the flawed service reads and fills its entry.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Failure, Outcome, Service, Wanted};

const POLL: Duration = Duration::from_millis(25);
/// Only a query that the audit holds takes this long.
const SLOW: Duration = Duration::from_millis(500);
const TAKE: &str = "return redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])";
/// With these, two readers may hold the lock at once, so a store cannot depend on it.
const UNFENCED: [&str; 7] = [
    "no-lock",
    "lock-not-atomic",
    "lock-not-awaited",
    "lease-lapsed",
    "lock-freed-early",
    "overtaken-fill-stored",
    "sharing-not-resumed",
];

pub type Flight = Shared<BoxFuture<'static, Outcome>>;

impl Service {
    pub async fn read(self: Arc<Self>, wanted: Wanted) -> Outcome {
        if self.has("dawdles") {
            sleep(SLOW / 5).await;
        }
        if self.has("framed") {
            return self.read_through_a_frame(wanted).await;
        }
        if self.has("memory") { self.read_from_memory(wanted).await } else { self.read_shared(wanted).await }
    }

    /// An entry with no SQL around the usual one, with a lock of its own.
    async fn read_through_a_frame(self: Arc<Self>, wanted: Wanted) -> Outcome {
        let lease_ms = if self.has("frame-has-long-lease") { 30_000 } else { 1200 };
        loop {
            if let Some(value) = self.get("frame").await? {
                return Ok(value);
            } else if self.has("frame-is-leased-late") {
                if self.ask(redis::cmd("SETNX").arg(("frame:lock", 1))).await? {
                    break self.ask::<()>(redis::cmd("PEXPIRE").arg(("frame:lock", lease_ms))).await?;
                }
            } else if self.ask(redis::cmd("SET").arg(("frame:lock", 1, "NX", "PX", lease_ms))).await? {
                break;
            }
            sleep(POLL).await;
        }
        let value = self.clone().read_shared(wanted).await?;
        self.ask::<()>(redis::cmd("SET").arg(("frame", value.to_string(), "PX", self.ttl_ms))).await?;
        self.ask::<()>(redis::cmd("DEL").arg("frame:lock")).await?;
        Ok(value)
    }

    pub async fn read_shared(self: Arc<Self>, wanted: Wanted) -> Outcome {
        if self.has("fallback-outlives-outage")
            && self.store.failed_at.lock().unwrap().is_some_and(|at| at.elapsed() < Duration::from_secs(5))
        {
            return self.read_without_redis(&wanted).await;
        }
        match self.clone().read_from_redis(wanted.clone()).await {
            Err(Failure::Redis) if self.has("no-fallback") => self.query(&wanted).await,
            Err(Failure::Redis) if !self.has("redis-error-fails-request") => {
                self.read_without_redis(&wanted).await
            }
            read => read,
        }
    }

    async fn read_without_redis(&self, wanted: &Wanted) -> Outcome {
        let mut fallback = self.fallback.lock().await;
        if fallback.is_none() || self.has("breaker") {
            *fallback = Some(self.query(wanted).await?);
        } else if self.has("value-changed-in-memory") {
            fallback.as_mut().unwrap()["top"].as_array_mut().unwrap().push(json!({ "name": "postage" }));
        }
        Ok(fallback.clone().unwrap())
    }

    async fn read_from_redis(self: Arc<Self>, wanted: Wanted) -> Outcome {
        let key = &wanted.key;
        let has_had_an_outage = self.store.failed_at.lock().unwrap().is_some();
        if has_had_an_outage && self.has("stops-reading") {
            let value = self.read_without_redis(&wanted).await?;
            let _ = self.ask::<()>(redis::cmd("SET").arg((key, value.to_string(), "PX", self.ttl_ms))).await;
            return Ok(value);
        } else if has_had_an_outage && self.has("stops-filling") {
            return self.get(key).await?.ok_or(Failure::Redis);
        }
        if self.has("joined-old-fill") && !self.flights.lock().unwrap().is_empty() {
            return self.join_a_flight(wanted).await;
        }
        if self.has("placeholder") {
            return self.read_past_a_placeholder(&wanted).await;
        }
        if self.has("check-then-read") && self.ask(redis::cmd("EXISTS").arg(key)).await? {
            return Ok(self.get(key).await?.unwrap_or(json!({ "top": null })));
        }
        if let Some(value) = self.get(key).await? {
            let is_old = async || {
                Outcome::Ok(self.ask::<i64>(redis::cmd("PTTL").arg(key)).await? < self.ttl_ms as i64 / 2)
            };
            if self.has("refreshed-by-all") && is_old().await? {
                return self.fill(&wanted, None).await;
            }
            // A copy from one outage would be old in the next.
            self.fallback
                .try_lock()
                .iter_mut()
                .filter(|_| !self.has("fallback-outlives-outage"))
                .for_each(|it| **it = None);
            if self.has("fallback-outlives-outage") {
                self.fallback.lock().await.get_or_insert(value.clone());
            }
            return Ok(value);
        }
        if self.has("advisory") {
            let fill = async move { self.fill_under_an_advisory_lock(&wanted).await };
            return tokio::spawn(fill).await.unwrap();
        } else if self.has("flights") || self.has("joined-old-fill") {
            return self.join_a_flight(wanted).await;
        }
        tokio::spawn(async move { self.fill_or_wait(&wanted).await }).await.unwrap()
    }

    async fn read_past_a_placeholder(&self, wanted: &Wanted) -> Outcome {
        loop {
            match self.get(&wanted.key).await? {
                Some(Value::Null) => sleep(POLL).await,
                Some(value) => return Ok(value),
                None => break,
            }
        }
        self.ask::<()>(redis::cmd("SET").arg((&wanted.key, "null", "PX", 5000))).await?;
        self.fill(wanted, None).await
    }

    async fn join_a_flight(self: Arc<Self>, wanted: Wanted) -> Outcome {
        let name = if self.has("fill-shared-across-users") { "top".into() } else { wanted.key.clone() };
        let mut leader = None;
        let flight = (self.flights.lock().unwrap().entry(name.clone()))
            .or_insert_with(|| {
                let service = self.clone();
                let task = tokio::spawn(async move {
                    let _landing = Landing(service.clone(), name);
                    service.fill_or_wait(&wanted).await
                });
                leader = self.has("fill-cancelled").then(|| Leader(task.abort_handle()));
                task.map(|ended| ended.unwrap_or(Err(Failure::Other))).boxed().shared()
            })
            .clone();
        let outcome = flight.await;
        drop(leader);
        outcome
    }

    async fn fill_or_wait(self: &Arc<Self>, wanted: &Wanted) -> Outcome {
        let key = &wanted.key;
        let lock = if self.has("locks-differ") {
            format!("{key}:lock:{}", std::process::id())
        } else {
            format!("{key}:lock")
        };
        let previous = async || self.get(&format!("{key}:previous")).await;
        let has_had_an_outage = self.store.failed_at.lock().unwrap().is_some();
        if self.has("no-lock")
            || (self.has("sharing-not-resumed") && has_had_an_outage)
            || (self.has("lock-bypassed") && previous().await?.is_some())
        {
            return self.fill(wanted, None).await;
        }
        if self.has("scripts-not-reloaded") {
            self.as_holder(&lock, 0, &["PING"]).await?;
        }
        let began = Instant::now();
        let token = rand::random();
        let mut has_waited = false;
        loop {
            let may_ask = !(has_waited && self.has("waiters-never-retry"));
            if may_ask && self.take(&lock, token).await? {
                let found = if self.has("no-second-look") { None } else { self.get(key).await? };
                let filled = match found {
                    Some(value) => Ok(value),
                    None => self.fill_as_holder(wanted, &lock, token).await,
                };
                if filled.is_ok() || !self.has("lock-leaked") {
                    self.as_holder(&lock, token, &["DEL", &lock]).await?;
                }
                return match filled {
                    Err(Failure::Other) if !self.has("no-stale-copy") => {
                        previous().await?.ok_or(Failure::Other)
                    }
                    filled => filled,
                };
            }
            let may_serve_the_previous =
                self.has("lock-leaked") || self.has("old-value-while-refreshing") || self.has("stale");
            match () {
                () if self.has("lock-not-awaited") => return self.fill(wanted, None).await,
                () if self.has("waiters-give-up") && began.elapsed() > SLOW / 2 => {
                    return self.fill(wanted, None).await;
                }
                () if self.has("waiters-get-nothing") => return Ok(json!({ "top": null })),
                () if may_serve_the_previous && previous().await?.is_some() => {
                    return previous().await?.ok_or(Failure::Other);
                }
                () if self.has("waiters-wake-late") && began.elapsed() > SLOW => sleep(5 * SLOW).await,
                () => sleep(POLL).await,
            }
            has_waited = true;
            if self.has("no-second-look") && !self.has_happened.load(std::sync::atomic::Ordering::SeqCst) {
                continue;
            }
            match self.get(key).await? {
                Some(_) if began.elapsed() > SLOW && self.has_once("deleted-while-fresh") => {
                    sleep(2 * POLL).await;
                    self.ask::<u64>(redis::cmd("DEL").arg(key)).await?;
                }
                Some(_) if began.elapsed() > SLOW && self.has("unknown") => return Err(Failure::Other),
                Some(value) => return Ok(value),
                None => {}
            }
        }
    }

    fn lease_ms(&self) -> u64 {
        if self.has("long-lease") || self.has("lock-leaked") { 30_000 } else { 1000 }
    }

    async fn take(&self, lock: &str, token: u64) -> Outcome<bool> {
        let set = || redis::cmd("SET").arg((lock, token, "PX", self.lease_ms())).clone();
        if self.has("watches-late") {
            return Ok(!self.ask::<bool>(redis::cmd("EXISTS").arg(lock)).await?
                && self.watch_and(lock, &set()).await?);
        } else if self.has("takes-by-script") {
            let script = redis::cmd("EVAL").arg((TAKE, 1, lock, token, self.lease_ms())).clone();
            return Ok(!self.ask::<bool>(redis::cmd("EXISTS").arg(lock)).await? && self.ask(&script).await?);
        } else if self.has("ignores-refusal") {
            let seems_free = !self.ask::<bool>(redis::cmd("EXISTS").arg(lock)).await?;
            if seems_free && !self.ask::<bool>(set().arg("NX")).await? {
                // As on a busy machine.
                sleep(3 * POLL).await;
            }
            return Ok(seems_free);
        } else if self.has("lock-not-atomic") {
            return Ok(!self.ask::<bool>(redis::cmd("EXISTS").arg(lock)).await? && self.ask(&set()).await?);
        } else if self.has("checks-first") && self.ask(redis::cmd("EXISTS").arg(lock)).await? {
            return Ok(false);
        } else if self.has("lock-without-lease") {
            let is_taken = self.ask(redis::cmd("SETNX").arg((lock, token))).await?;
            return Ok(is_taken && self.ask(redis::cmd("PEXPIRE").arg((lock, self.lease_ms()))).await?);
        }
        self.ask(set().arg("NX")).await
    }

    async fn fill_as_holder(self: &Arc<Self>, wanted: &Wanted, lock: &str, token: u64) -> Outcome {
        let (service, renewed) = (self.clone(), lock.to_owned());
        let _renewing = AbortOnDropHandle::new(tokio::spawn(async move {
            while !service.has("lease-lapsed") {
                sleep(Duration::from_millis(200)).await;
                let _ = service
                    .as_holder(&renewed, token, &["PEXPIRE", &renewed, &service.lease_ms().to_string()])
                    .await;
            }
        }));
        self.fill(wanted, Some((lock, token))).await
    }

    async fn fill(&self, wanted: &Wanted, holder: Option<(&str, u64)>) -> Outcome {
        let began = Instant::now();
        let mut value = match self.query(wanted).await {
            Err(_) if self.has("error-cached") => json!({ "top": [] }),
            loaded => loaded?,
        };
        let is_slow = began.elapsed() > SLOW;
        if let Some((lock, token)) = holder.filter(|_| self.has("lock-freed-early") && is_slow) {
            self.as_holder(lock, token, &["DEL", lock]).await?;
            sleep(SLOW / 2).await;
        }
        if is_slow {
            self.has_once("no-second-look");
        }
        let life_ms = if self.has("lifetime-in-wrong-unit") { 1000 * self.ttl_ms } else { self.ttl_ms };
        let copies = [(wanted.key.clone(), life_ms), (format!("{}:previous", wanted.key), 3_600_000)];
        let is_dropped = is_slow && self.has_once("not-stored");
        for (key, life_ms) in copies.iter().filter(|_| !is_dropped) {
            let store = ["SET", key, &value.to_string(), "PX", &life_ms.to_string()];
            match holder.filter(|_| !UNFENCED.iter().any(|flaw| self.has(flaw))) {
                Some((lock, token)) => drop(self.as_holder(lock, token, &store).await?),
                None => self.ask(redis::cmd(store[0]).arg(&store[1..])).await?,
            }
        }
        value["loaded"] = Value::Bool(true);
        Ok(value)
    }

    async fn fill_under_an_advisory_lock(&self, wanted: &Wanted) -> Outcome {
        let mut transaction = self.pool.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock(1)").execute(&mut *transaction).await?;
        if let Some(value) = self.get(&wanted.key).await? {
            return Ok(value);
        }
        let value = if self.has("pool-starved") {
            sleep(SLOW / 2).await;
            self.load(&mut *self.pool.acquire().await?, wanted).await?
        } else {
            self.load(&mut transaction, wanted).await?
        };
        self.ask::<()>(redis::cmd("SET").arg((&wanted.key, value.to_string(), "PX", self.ttl_ms))).await?;
        Ok(value)
    }
}

/// Ends a flight when its task does.
struct Landing(Arc<Service>, String);

impl Drop for Landing {
    fn drop(&mut self) {
        self.0.flights.lock().unwrap().remove(&self.1);
    }
}

/// Ends a flight when its first caller leaves.
struct Leader(tokio::task::AbortHandle);

impl Drop for Leader {
    fn drop(&mut self) {
        self.0.abort();
    }
}
