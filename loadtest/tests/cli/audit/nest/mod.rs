//! A service whose pages are made to order, of nested entries, locks, set-up reads and timers. It is this test
//! program, started again with `NEST` naming a file that describes it. It appends each fill's time and key to `fills`.

mod background;
mod stamps;

use std::io::{Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::Html;
use futures_util::future::BoxFuture;
use redis::AsyncCommands;
use redis::aio::ConnectionManager;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool};
use tokio::sync::{Notify, OnceCell, Semaphore, mpsc};
use tokio::time::sleep;

pub const LEASE_MS: u64 = 20_000;
const CLAIM: &str = "if redis.call('exists', KEYS[1]) == 1 then return 0 end \
    redis.call('psetex', KEYS[1], ARGV[1], 'held') return 1";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Nest {
    pub pages: Vec<Page>,
    /// Each process runs these once.
    pub set_up: Vec<String>,
    pub timer: Option<Timer>,
    /// Every key has the value of this one in its name.
    pub version_key: Option<String>,
    /// Who stores the key `lost`, on finding that a version which the process had seen is gone.
    pub notes_a_lost_version: Option<Finder>,
    pub poll: Option<Poll>,
    /// Each process stores this key every second, and every request looks at it.
    pub status_key: Option<String>,
    pub chore: Option<Chore>,
    /// Each process works on no more requests than this at once.
    pub workers: Option<usize>,
    /// A job runner waits this long before each job.
    pub job_delay_ms: u64,
    /// It runs once, in the second request of a process that fills all of its page's entries, as a late job would.
    pub straggler: Option<String>,
    /// After so many requests it answers 429.
    pub rate_limit: Option<u64>,
    /// It ignores the password in `REDIS_URL`, and does without Redis if it is refused.
    pub has_no_password: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Page {
    pub path: String,
    pub entries: Vec<Entry>,
    pub uncached: Vec<String>,
    /// It runs only in a request that overlaps ten others.
    pub crowded: Option<String>,
    /// Such a request leaves it to its process, which works through its backlog at an even pace.
    pub is_crowded_queued: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    pub key: String,
    /// They follow the inner entries. In `SELECT {a, b}` the columns come in an order that depends on the port.
    pub statements: Vec<String>,
    pub inner: Vec<Entry>,
    /// Every reader who misses runs this, before the lock.
    pub on_a_miss: Option<String>,
    /// A reader who has stored it runs this next.
    pub after_the_store: Option<String>,
    pub lock: Lock,
    /// It takes the lock before it looks.
    pub locks_first: bool,
    pub is_filled_by_worker: bool,
    /// The key of its table's stamp, which must be the one that it was stored under. A fill makes a missing one.
    /// Any lock is then in the entry's own key.
    pub stamp: Option<String>,
    /// A script claims the stamp before the fill and again after it.
    pub claims_its_stamp: bool,
    /// A version key of its own, which a write replaces.
    pub fence: Option<String>,
    /// A write leaves it alone.
    pub is_forgotten: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Lock {
    #[default]
    None,
    Redis,
    Script,
    Advisory,
    File,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Finder {
    Reader,
    Heartbeat,
}

/// What only some requests do. They are counted over all instances.
#[derive(Clone, Serialize, Deserialize)]
pub struct Chore {
    pub method: String,
    pub first: u64,
    pub every: u64,
    /// It first looks for the key that it stores, and so is the fill of an entry.
    pub is_cached: bool,
}

/// Each process looks at this key again and again, and makes it anew if it is gone. No request reads it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Poll {
    pub key: String,
    pub every_ms: u64,
    /// So its first look always falls within that request.
    pub begins_with_a_request: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Timer {
    pub period_ms: u64,
    pub statement: String,
    /// Where it stores the result. One instance is then chosen for each turn. Otherwise every instance runs it.
    pub key: Option<String>,
    /// The turn is taken in Postgres, so nothing in Redis tells of it.
    pub is_chosen_in_postgres: bool,
}

struct Service {
    nest: Nest,
    pool: PgPool,
    /// Waiters must not use up the connections that the holder needs.
    locks: PgPool,
    redis: ConnectionManager,
    workers: Semaphore,
    set_up: OnceCell<()>,
    was_asked: Notify,
    has_seen_a_version: AtomicBool,
    fills: AtomicUsize,
    cold_requests: AtomicUsize,
    /// Each request that is under way holds a reference.
    under_way: Arc<()>,
    backlog: mpsc::UnboundedSender<String>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[tokio::test]
#[ignore = "it is no test, but a service that the audit's tests start"]
async fn serve() {
    let Ok(file) = std::env::var("NEST") else { return };
    let nest: Nest = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let mut url: url::Url = std::env::var("REDIS_URL").unwrap().parse().unwrap();
    if nest.has_no_password {
        url.set_password(None).unwrap();
    }
    let pool = |size| {
        PgPoolOptions::new()
            .max_connections(size)
            .connect_lazy(&std::env::var("DATABASE_URL").unwrap())
            .unwrap()
    };
    let patient =
        redis::aio::ConnectionManagerConfig::new().set_response_timeout(Some(Duration::from_secs(20)));
    let redis = ConnectionManager::new_with_config(redis::Client::open(url).unwrap(), patient).await.unwrap();
    let (backlog, jobs) = mpsc::unbounded_channel();
    let service = Arc::new(Service {
        workers: Semaphore::new(nest.workers.unwrap_or(Semaphore::MAX_PERMITS)),
        nest,
        pool: pool(20),
        locks: pool(20),
        redis,
        set_up: OnceCell::new(),
        was_asked: Notify::new(),
        has_seen_a_version: false.into(),
        fills: 0.into(),
        cold_requests: 0.into(),
        under_way: Arc::default(),
        backlog,
    });
    service.query("SELECT 1").await.unwrap();
    match std::env::var("ROLE").as_deref() {
        Ok("warm") => return drop(service.page(&service.nest.pages[0]).await.unwrap()),
        Ok("work") => return service.work().await,
        _ => {}
    }
    tokio::spawn(service.clone().keep_time());
    tokio::spawn(service.clone().beat());
    tokio::spawn(service.clone().poll());
    tokio::spawn(service.clone().report_status());
    tokio::spawn(service.clone().work_through(jobs));
    let listener =
        stampede_service::listen(format!("127.0.0.1:{}", std::env::var("PORT").unwrap()).parse().unwrap());
    axum::serve(listener.unwrap(), Router::new().fallback(answer).with_state(service)).await.unwrap();
}

async fn answer(
    State(service): State<Arc<Service>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Html<String>, (StatusCode, String)> {
    let failed = |error: Failure| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    let _worker = service.workers.acquire().await;
    service.do_chore(&method).await.map_err(failed)?;
    if method == Method::POST {
        if headers.get("authorization").is_none_or(|who| who != "Bearer administrator") {
            return Err((StatusCode::FORBIDDEN, "only an administrator may write".into()));
        }
        return service.write(&uri.path()[1..]).await.map(|()| Html(String::new())).map_err(failed);
    }
    if let Some(limit) = service.nest.rate_limit
        && service.redis.clone().incr::<_, _, u64>("rate", 1).await.is_ok_and(|seen| seen > limit)
    {
        return Err((StatusCode::TOO_MANY_REQUESTS, "slow down".into()));
    }
    let page = service.nest.pages.iter().find(|page| page.path == uri.path());
    let text =
        service.page(page.ok_or((StatusCode::NOT_FOUND, "no such page".into()))?).await.map_err(failed)?;
    let links: String =
        service.nest.pages.iter().map(|page| format!("<a href='{}'>more</a>", page.path)).collect();
    Ok(Html(text + &links))
}

impl Service {
    async fn query(&self, sql: &str) -> Result<String, Failure> {
        let is_odd = std::env::var("PORT")?.parse::<u16>()? % 2 == 1;
        let sql = sql.replace("{a, b}", if is_odd { "min(id), max(id)" } else { "max(id), min(id)" });
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&self.pool).await?;
        let first = rows.first().and_then(|row| sqlx::Row::try_get_unchecked::<String, _>(row, 0).ok());
        Ok(first.unwrap_or_default())
    }

    async fn page(&self, page: &Page) -> Result<String, Failure> {
        let set_up = async || {
            for sql in &self.nest.set_up {
                self.query(sql).await?;
            }
            Ok::<_, Failure>(())
        };
        self.was_asked.notify_one();
        self.set_up.get_or_try_init(set_up).await?;
        let under_way = self.under_way.clone();
        let mut crowded = page.crowded.clone().filter(|_| Arc::strong_count(&under_way) > 11);
        if let Some(job) = crowded.take_if(|_| page.is_crowded_queued) {
            self.backlog.send(job)?;
        }
        for sql in page.uncached.iter().chain(&crowded) {
            self.query(sql).await?;
        }
        for key in self.nest.status_key.iter() {
            self.redis.clone().get::<_, ()>(key).await?;
        }
        let fills_before = self.fills.load(Ordering::SeqCst);
        let text = self.all(&page.entries).await?;
        let was_cold = self.fills.load(Ordering::SeqCst) - fills_before == page.entries.len();
        if was_cold && self.cold_requests.fetch_add(1, Ordering::SeqCst) == 1 {
            for sql in self.nest.straggler.iter() {
                self.query(sql).await?;
            }
        }
        Ok(text)
    }

    fn all<'a>(&'a self, entries: &'a [Entry]) -> BoxFuture<'a, Result<String, Failure>> {
        Box::pin(async move {
            let mut text = String::new();
            for entry in entries {
                text += &match &entry.stamp {
                    Some(stamp) => self.stamped(entry, stamp).await?,
                    None => self.cached(entry).await?,
                };
            }
            Ok(text)
        })
    }

    async fn key(&self, entry: &Entry) -> Result<String, Failure> {
        let version_key = entry.fence.as_ref().or(self.nest.version_key.as_ref());
        let version = self.version(version_key, Finder::Reader).await?;
        Ok(version.map_or_else(|| entry.key.clone(), |version| format!("{}:{version}", entry.key)))
    }

    async fn version(&self, key: Option<&String>, finder: Finder) -> Result<Option<String>, Failure> {
        let Some(key) = key else { return Ok(None) };
        let mut redis = self.redis.clone();
        loop {
            if let Some(version) = redis.get(key).await? {
                self.has_seen_a_version.store(true, Ordering::SeqCst);
                return Ok(Some(version));
            }
            redis.set_nx::<_, _, ()>(key, now()).await?;
            if self.nest.notes_a_lost_version == Some(finder)
                && self.has_seen_a_version.load(Ordering::SeqCst)
            {
                redis.set::<_, _, ()>("lost", now()).await?;
            }
        }
    }

    async fn cached(&self, entry: &Entry) -> Result<String, Failure> {
        let key = self.key(entry).await?;
        let lock = format!("{key}:lock");
        let mut redis = self.redis.clone();
        let mut has_locked = false;
        let mut on_a_miss = entry.on_a_miss.as_ref();
        loop {
            let is_blind = entry.locks_first && !has_locked;
            match if is_blind { Ok(None) } else { redis.get::<_, Option<String>>(&key).await } {
                Ok(Some(value)) => return Ok(value),
                Err(_) if self.nest.has_no_password => return self.query(&entry.statements[0]).await,
                other => drop(other?),
            }
            if let Some(sql) = on_a_miss.take() {
                self.query(sql).await?;
            }
            let mut session = None;
            let is_ours = match entry.lock {
                Lock::None => true,
                Lock::Redis => {
                    redis::cmd("SET").arg((&lock, 1, "NX", "PX", LEASE_MS)).query_async(&mut redis).await?
                }
                Lock::Script => {
                    redis::Script::new(CLAIM).key(&lock).arg(LEASE_MS).invoke_async(&mut redis).await?
                }
                Lock::File => std::fs::File::create_new(&lock).is_ok(),
                Lock::Advisory => {
                    let attempt =
                        sqlx::query_scalar("SELECT pg_try_advisory_xact_lock(hashtext($1))").bind(&lock);
                    attempt.fetch_one(&mut **session.insert(self.locks.begin().await?)).await?
                }
            };
            if is_ours && entry.is_filled_by_worker {
                redis.lpush::<_, _, ()>("jobs", &entry.key).await?;
                while !redis.exists(&key).await? {
                    sleep(Duration::from_millis(20)).await;
                }
            } else if is_ours {
                if entry.lock == Lock::None || !redis.exists(&key).await? {
                    self.fill(entry, &key).await?;
                }
            } else {
                drop(session);
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            has_locked = true;
            match entry.lock {
                Lock::Redis | Lock::Script => redis.del(&lock).await?,
                Lock::File => std::fs::remove_file(&lock)?,
                Lock::None | Lock::Advisory => {}
            }
        }
    }

    async fn fill(&self, entry: &Entry, key: &str) -> Result<(), Failure> {
        let mut value = format!("({})", self.all(&entry.inner).await?);
        self.fills.fetch_add(1, Ordering::SeqCst);
        let mut fills = std::fs::File::options().create(true).append(true).open("fills")?;
        fills.write_all(format!("{} {}\n", now(), entry.key).as_bytes())?;
        for sql in &entry.statements {
            value += &self.query(sql).await?;
            value += " ";
        }
        self.redis.clone().set_ex::<_, _, ()>(key, value, 3600).await?;
        for sql in entry.after_the_store.iter() {
            self.query(sql).await?;
        }
        Ok(())
    }

    async fn do_chore(&self, method: &Method) -> Result<(), Failure> {
        let Some(chore) = self.nest.chore.as_ref().filter(|chore| *method == *chore.method) else {
            return Ok(());
        };
        let mut tally = std::fs::File::options().create(true).append(true).open("tally")?;
        tally.write_all(b".")?;
        if tally.stream_position()?.checked_sub(chore.first).is_none_or(|since| since % chore.every != 0) {
            return Ok(());
        }
        let mut redis = self.redis.clone();
        let key = format!("tidied:{}", now());
        if chore.is_cached {
            redis.get::<_, ()>(&key).await?;
        }
        self.query("SELECT id AS old FROM orders WHERE id < 0").await?;
        Ok(redis.set_ex(key, 1, 60).await?)
    }

    async fn write(&self, price: &str) -> Result<(), Failure> {
        self.query(&format!("UPDATE products SET price = {} WHERE id = 1", price.parse::<i32>()?)).await?;
        let inner_first =
            self.nest.pages[0].entries.iter().flat_map(|entry| entry.inner.iter().chain([entry]));
        let changed: Vec<_> = inner_first.filter(|entry| !entry.is_forgotten).collect();
        for entry in changed {
            match &entry.fence {
                Some(fence) => self.redis.clone().set::<_, _, ()>(fence, now()).await?,
                None => self.redis.clone().del(&entry.key).await?,
            }
        }
        Ok(())
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}
