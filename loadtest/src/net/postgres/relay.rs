//! The relay before Postgres. Bytes pass unchanged, except that a request for encryption is declined, and that a
//! held query which is cancelled fails as a slow one would.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::session::{End, Execution, Session, Watcher};
use super::timeouts::{STATEMENT_TIMEOUT, Timeouts};
use super::{Cut, Event, Listener, frames};
use crate::model::lock;
use crate::net::link::Route;
use crate::net::protocol::{Decoder, Effect, Greeted, Hold, Passage, Protocol, Wait};

/// A client of Postgres speaks first, and at once.
const SPEAKS_WITHIN: Duration = Duration::from_secs(2);
const UNTIL_DONE: Duration = Duration::from_secs(24 * 3600);
const CANCEL: u32 = 80_877_102;
const SSL: u32 = 80_877_103;
const GSS: u32 = 80_877_104;
/// Postgres's own limit.
const LONGEST_STARTUP: usize = 10_000;
/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;
/// What Postgres says while it restarts.
const STARTING_UP: &[u8] = b"SFATAL\0VFATAL\0C57P03\0Mthe database system is starting up\0\0";

const CANCELLED: &[u8] = b"SERROR\0VERROR\0C57014\0Mcanceling statement due to user request\0\0";

fn error_frame(fields: &[u8]) -> Vec<u8> {
    [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields].concat()
}

/// What all the links before one Postgres share.
pub struct PostgresRelay {
    listener: Arc<dyn Listener>,
    /// The settings of the role and the database, with which every session starts.
    defaults: Mutex<Timeouts>,
    last_id: AtomicU64,
    by_cancel_key: Mutex<HashMap<Vec<u8>, Arc<Interruption>>>,
}

/// Lets a session's hold be ended from outside.
#[derive(Default)]
struct Interruption {
    cut: Mutex<Option<Cut>>,
    changed: Notify,
}

impl Interruption {
    fn end(&self, cut: Cut) {
        lock(&self.cut).get_or_insert(cut);
        self.changed.notify_one();
    }
}

impl PostgresRelay {
    pub fn new(listener: Arc<dyn Listener>) -> Arc<Self> {
        Arc::new(Self {
            listener,
            defaults: Mutex::default(),
            last_id: 0.into(),
            by_cancel_key: Mutex::default(),
        })
    }

    /// `settings` are those of `pg_db_role_setting`, such as `statement_timeout=500`.
    pub fn set_defaults(&self, settings: &[String]) {
        for (name, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
            lock(&self.defaults).start_with(name, value);
        }
    }

    /// Reads the startup message or cancel request, which has no tag, and declines encryption on the way.
    async fn startup(&self, client: &mut TcpStream, instance: u16) -> io::Result<Option<Vec<u8>>> {
        let mut declined = false;
        loop {
            let mut head = [0; 8];
            let read = client.read_exact(&mut head).await;
            if head[0] == TLS || (read.is_err() && declined) {
                self.listener.hear(instance, Event::WantedTls);
                return Ok(None);
            }
            read?;
            let both = u64::from_be_bytes(head);
            let length = (both >> 32) as u32;
            let code = both as u32;
            if matches!(code, SSL | GSS) {
                declined = true;
                client.write_all(b"N").await?;
            } else if (8..=LONGEST_STARTUP).contains(&(length as usize)) {
                let mut startup = head.to_vec();
                startup.resize(length as usize, 0);
                client.read_exact(&mut startup[8..]).await?;
                return Ok(Some(startup));
            } else {
                return Ok(None);
            }
        }
    }
}

#[async_trait]
impl Protocol for Arc<PostgresRelay> {
    async fn greet(&self, client: &mut TcpStream, route: Route, instance: u16) -> io::Result<Greeted> {
        if tokio::time::timeout(SPEAKS_WITHIN, client.peek(&mut [0])).await.is_err() {
            self.listener.hear(instance, Event::WaitedForGreeting);
        }
        let Some(startup) = self.startup(client, instance).await? else { return Ok(None) };
        if route.is_refusing {
            self.listener.hear(instance, Event::TurnedAway);
            return client.write_all(&error_frame(STARTING_UP)).await.map(|()| None);
        }
        let mut server = route.connect().await?;
        server.write_all(&startup).await?;
        if startup[4..8] == CANCEL.to_be_bytes() {
            // Postgres closes once it has acted. Ending the hold sooner could cancel the next statement.
            let _ = server.read(&mut [0]).await;
            if let Some(interruption) = lock(&self.by_cancel_key).get(&startup[8..]) {
                interruption.end(Cut::Cancelled);
            }
            return Ok(None);
        }
        self.listener.hear(instance, Event::Connected);
        let mut timeouts = lock(&self.defaults).clone();
        let mut parameters = &startup[8..];
        while let Some((name, value)) = frames::string(&mut parameters).zip(frames::string(&mut parameters)) {
            timeouts.start_with(&String::from_utf8_lossy(name), &String::from_utf8_lossy(value));
        }
        let reporter = Reporter {
            relay: self.clone(),
            instance,
            connection: self.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            delay: None,
            cancelling: Cancelling::No,
            interruption: Arc::default(),
            key: Vec::new(),
            free_at: Instant::now(),
            release: CancellationToken::new(),
        };
        Ok(Some((server, Box::new(Connection(Session::new(reporter, timeouts))))))
    }
}

struct Connection(Session<Reporter>);

impl Decoder for Connection {
    fn read_client(&mut self, bytes: &[u8]) -> Option<Wait> {
        self.0.read_client(bytes);
        self.0.watcher.delay.take().map(Hold::wait)
    }

    fn read_server(&mut self, bytes: &[u8]) -> Passage {
        let session = &mut self.0;
        if session.watcher.cancelling == Cancelling::DropsAnswer {
            let taken = session.read_server_until_ready(bytes);
            if taken < bytes.len() {
                session.watcher.cancelling = Cancelling::No;
            }
            return Passage { taken, instead: Some(Vec::new()), wait: None };
        }
        let taken = session.read_server(bytes);
        if session.watcher.cancelling == Cancelling::OwesError {
            session.watcher.cancelling = Cancelling::DropsAnswer;
            let instead = Some([&bytes[..taken], &error_frame(CANCELLED)].concat());
            return Passage { taken, instead, wait: None };
        }
        Passage { taken, instead: None, wait: (taken < bytes.len()).then(|| session.watcher.end_of_hold()) }
    }

    fn client_left(&mut self) {
        let interruption = &self.0.watcher.interruption;
        lock(&interruption.cut).take();
        interruption.end(Cut::Closed);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.close();
        lock(&self.0.watcher.relay.by_cancel_key).remove(&self.0.watcher.key);
    }
}

/// Turns what a session does into events, and decides its holds.
struct Reporter {
    relay: Arc<PostgresRelay>,
    instance: u16,
    connection: u64,
    /// What the client's bytes that are being read must wait for.
    delay: Option<Hold>,
    cancelling: Cancelling,
    interruption: Arc<Interruption>,
    key: Vec<u8>,
    /// When the latest hold ends. Slow queries in a pipeline would run one after the other.
    free_at: Instant,
    /// Ends that hold sooner.
    release: CancellationToken,
}

/// How far a cancelled query's answer has been replaced by an error.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cancelling {
    No,
    OwesError,
    DropsAnswer,
}

struct Ticket {
    id: u64,
    /// When it was sent and how long it is to take, until its answer is first held.
    slow: Option<(Instant, Hold)>,
    /// It has a share of the origin's cores. Its hold's time is then its `statement_timeout`.
    is_work: bool,
    is_held: bool,
    cut: Option<Cut>,
}

impl Reporter {
    fn report(&self, event: Event) {
        self.relay.listener.hear(self.instance, event);
    }

    fn end_of_hold(&self) -> Wait {
        let until = self.free_at;
        let interruption = self.interruption.clone();
        let release = self.release.clone();
        Box::pin(async move {
            let changed = release.run_until_cancelled(interruption.changed.notified());
            let _ = tokio::time::timeout_at(until.into(), changed).await;
            Ok(())
        })
    }
}

impl Watcher for Reporter {
    type Ticket = Ticket;

    fn sent(&mut self, execution: Execution) -> Ticket {
        let id = self.relay.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let timeout =
            execution.timeout.filter(|(name, _)| *name == STATEMENT_TIMEOUT).map(|(_, limit)| limit);
        let mut hold = self.relay.listener.sent(self.instance, self.connection, id, execution);
        self.delay = hold.take_if(|hold| hold.effect != Effect::Slow).or(self.delay.take());
        if hold.is_some() {
            // A cancel that came before this statement was not meant for it.
            lock(&self.interruption.cut).take_if(|cut| *cut == Cut::Cancelled);
        }
        let mut is_work = false;
        if let Some(Hold { lasts, release, cores: Some(cores), .. }) = &mut hold {
            *release = cores.begin(*lasts, release);
            *lasts = timeout.unwrap_or(UNTIL_DONE);
            is_work = true;
        }
        Ticket { id, slow: hold.map(|hold| (Instant::now(), hold)), is_work, is_held: false, cut: None }
    }

    fn holds(&mut self, ticket: &mut Ticket) -> bool {
        if self.cancelling != Cancelling::No {
            return false;
        }
        if let Some((sent, hold)) = ticket.slow.take() {
            self.free_at = self.free_at.max(sent) + hold.lasts;
            self.release = hold.release;
            ticket.is_held = true;
            self.report(Event::Held { id: ticket.id });
        }
        if ticket.is_held {
            let now = Instant::now();
            ticket.cut = lock(&self.interruption.cut).filter(|_| now < self.free_at);
            if ticket.is_work && now >= self.free_at && !self.release.is_cancelled() {
                ticket.cut = Some(Cut::Cancelled);
            }
            ticket.is_held = now < self.free_at && ticket.cut.is_none() && !self.release.is_cancelled();
            if !ticket.is_held {
                self.free_at = self.free_at.min(now);
            }
            if ticket.cut == Some(Cut::Cancelled) {
                // A statement whose client has only left runs on, and so keeps its share.
                if ticket.is_work {
                    self.release.cancel();
                }
                self.cancelling = Cancelling::OwesError;
                return true;
            }
        }
        ticket.is_held
    }

    fn wants_rows(&self) -> bool {
        self.relay.listener.wants_rows()
    }

    fn row(&mut self, ticket: &Ticket, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.relay.listener.row(ticket.id, bytes);
        }
    }

    fn ended(&mut self, ticket: Ticket, end: End) {
        // An answer that was being held had arrived, so the statement did run.
        let (end, cut) = if ticket.is_held { (End::Answered, Some(Cut::Closed)) } else { (end, ticket.cut) };
        self.report(Event::Ended { id: ticket.id, end, cut });
    }

    fn keyed(&mut self, key: &[u8]) {
        self.key = key.into();
        lock(&self.relay.by_cancel_key).insert(key.into(), self.interruption.clone());
    }

    fn refused(&mut self, code: String, message: String) {
        self.report(Event::Refused { code, message });
    }

    fn unreadable(&mut self, why: &'static str) {
        self.report(Event::Unreadable(why));
    }
}
