//! A service with a sound cache, into which one flaw can be put. It is this test program, started again with `FLAWED` set.
//!
//! `FLAWED` has words. A flaw is named after its cause. The others choose a design, which is sound by itself: `memory`
//! (a copy in each process, and messages), `advisory` (the lock is in Postgres), `flights` (a process's readers share
//! one call), `members` (a sign-in), `languages`, `german` (English is its other language), `gzip`, `visitors` (each
//! gets a cookie), `limits` (counts requests), `stale` (waiters get the previous value),
//! `breaker` (goes to Postgres for seconds after an error from Redis), `beats` (a heartbeat in Redis), `tallies` and
//! `tallies-meanwhile` (count requests in Redis, before or during the read). The last three have a client of their own.

mod fills;
mod memory;
mod store;
mod writes;

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, AUTHORIZATION, CONTENT_ENCODING, SET_COOKIE};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Failure {
    Redis,
    Other,
}

type Outcome<T = Value> = Result<T, Failure>;

impl From<sqlx::Error> for Failure {
    fn from(_: sqlx::Error) -> Self {
        Self::Other
    }
}

struct Service {
    words: Vec<String>,
    ttl_ms: u64,
    pool: PgPool,
    store: store::Store,
    memory: memory::Memory,
    /// What stands in for Redis while that is out.
    fallback: tokio::sync::Mutex<Option<Value>>,
    flights: Mutex<HashMap<String, fills::Flight>>,
    /// Some flaws show once in each process, or from some event on.
    has_happened: AtomicBool,
}

/// What a fill depends on.
#[derive(Clone)]
struct Wanted {
    key: String,
    greeting: String,
    is_head: bool,
}

/// The shell command that starts it.
pub fn command(words: &str) -> String {
    let program = std::env::current_exe().unwrap();
    format!(
        "FLAWED=\"{words}\" exec '{}' --ignored --exact audit::flawed::serve --nocapture",
        program.display()
    )
}

#[tokio::test]
#[ignore = "it is no test, but a service that the audit's tests start"]
async fn serve() {
    let Ok(words) = std::env::var("FLAWED") else { return };
    let variable = |name| std::env::var(name).unwrap();
    let words: Vec<String> = words.split(' ').map(String::from).collect();
    // Signing in takes CPU time, so a herd that opened many connections at once might get none in time.
    let pool = PgPoolOptions::new().max_connections(3).acquire_timeout(Duration::from_secs(2));
    let service = Arc::new(Service {
        words,
        ttl_ms: std::env::var("TTL_MS").map_or(300_000, |ms| ms.parse().unwrap()),
        pool: pool.connect(&variable("DATABASE_URL")).await.unwrap(),
        store: store::Store::new(&variable("REDIS_URL")),
        memory: memory::Memory::default(),
        fallback: None.into(),
        flights: Mutex::default(),
        has_happened: false.into(),
    });
    service.load_scripts().await;
    if service.has("memory") {
        tokio::spawn(service.clone().listen());
    }
    if service.has("beats") {
        tokio::spawn(service.clone().beat());
    }
    let price = async |State(service): State<Arc<Service>>, Query(query): Query<HashMap<String, i32>>| {
        service.write(query["to"]).await.or(Err(StatusCode::SERVICE_UNAVAILABLE))
    };
    let login = async |name: String| {
        axum::Json(json!({ "token": name.trim_matches(|it: char| !it.is_ascii_digit()) }))
    };
    let routes = Router::new()
        .route("/top", get(top))
        .route("/careless", get(top))
        .route("/price", post(price))
        .route("/login", post(login));
    let listener = stampede_service::listen(format!("127.0.0.1:{}", variable("PORT")).parse().unwrap());
    axum::serve(listener.unwrap(), routes.with_state(service)).await.unwrap();
}

async fn top(
    State(service): State<Arc<Service>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let greeting = match () {
        () if service.has("members") && header(AUTHORIZATION).is_empty() => {
            return Err(StatusCode::UNAUTHORIZED);
        }
        () if service.has("members") => format!("Hello, member {}", last_digit(header(AUTHORIZATION))),
        () if service.has("languages") && header(ACCEPT_LANGUAGE).starts_with("de") => "Guten Tag".into(),
        () if service.has("german") && header(ACCEPT_LANGUAGE).starts_with("en") => "Good day".into(),
        () => "Hello".into(),
    };
    let key = match () {
        () if service.has("keys-differ") => format!("top:{}", std::process::id()),
        () if uri == "/careless" => "top:0".into(),
        () if greeting == "Hello" || service.has("key-omits-user") || service.has("key-omits-header") => {
            "top".into()
        }
        () => format!("top:{}", greeting.bytes().map(u32::from).sum::<u32>()),
    };
    let tally = async |word, delay_ms| {
        if service.has(word) {
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            service.send_apart(redis::cmd("INCR").arg("tally")).await;
        }
    };
    tally("tallies", 0).await;
    if service.has("limits") {
        let counted = service.ask::<u64>(redis::cmd("INCR").arg("requests")).await;
        if counted.is_err() && service.has("other-key-needs-redis") {
            return Err(StatusCode::INTERNAL_SERVER_ERROR);
        }
    }
    let wanted = Wanted { key, greeting, is_head: method == Method::HEAD };
    let (page, ()) = tokio::join!(service.clone().read(wanted), tally("tallies-meanwhile", 5));
    let mut page = page.or(Err(StatusCode::SERVICE_UNAVAILABLE))?;

    let mut head = HeaderMap::new();
    let stored_visitor = page.as_object_mut().and_then(|page| page.remove("visitor"));
    if service.has("visitors") {
        let visitor = stored_visitor.filter(|_| service.has("cookie-cached")).unwrap_or_else(new_visitor);
        head.insert(SET_COOKIE, format!("visitor={visitor}").parse().unwrap());
    }
    let was_loaded = page.as_object_mut().and_then(|page| page.remove("loaded")).is_some();
    let mut body = page.to_string().into_bytes();
    if service.has("gzip") && header(ACCEPT_ENCODING).contains("gzip") {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body).unwrap();
        body = encoder.finish().unwrap();
        if was_loaded || !service.has("encoding-lost") {
            head.insert(CONTENT_ENCODING, "gzip".parse().unwrap());
        }
    }
    head.insert("content-type", "application/json".parse().unwrap());
    Ok((head, body).into_response())
}

fn last_digit(text: &str) -> usize {
    text.chars().last().and_then(|digit| digit.to_digit(10)).unwrap_or(0) as usize
}

fn new_visitor() -> Value {
    json!(rand::random::<u64>() | 1 << 60)
}

impl Service {
    fn has(&self, word: &str) -> bool {
        self.words.iter().any(|own| own == word)
    }

    fn has_once(&self, flaw: &str) -> bool {
        self.has(flaw) && !self.has_happened.swap(true, Ordering::SeqCst)
    }

    async fn load(&self, connection: &mut sqlx::PgConnection, wanted: &Wanted) -> Outcome {
        let sql = include_str!("../../../../../examples/top.sql");
        let rows: Vec<(String, i32, i64)> = sqlx::query_as(sql).fetch_all(connection).await?;
        let rows: Vec<Value> =
            rows.iter().map(|(name, price, _)| json!({ "name": name, "price": price })).collect();
        let rows = Some(rows).filter(|_| !(wanted.is_head && self.has("partial-answer-cached")));
        // It differs from one fill to the next, as on many real pages.
        Ok(
            json!({ "greeting": wanted.greeting, "top": rows, "made": rand::random::<u16>(), "visitor": new_visitor() }),
        )
    }

    async fn query(&self, wanted: &Wanted) -> Outcome {
        if self.has("failure-remembered") && self.has_happened.load(Ordering::SeqCst) {
            return Err(Failure::Other);
        }
        // A pool would wait for Postgres to return.
        let connecting = tokio::time::timeout(Duration::from_millis(1000), self.pool.acquire()).await;
        let Ok(Ok(mut connection)) = connecting else {
            self.has_once("failure-remembered");
            return Err(Failure::Other);
        };
        self.load(&mut connection, wanted).await
    }
}
