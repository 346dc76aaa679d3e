//! The relay before Postgres. Bytes pass unchanged, except that a request for encryption is declined.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::session::{End, Execution, Session, Watcher};
use super::timeouts::Timeouts;
use super::{Cut, Event, Listener, frames};
use crate::model::lock;
use crate::net::link::{self as port, Port};

const CANCEL: u32 = 80_877_102;
const SSL: u32 = 80_877_103;
const GSS: u32 = 80_877_104;
/// Postgres's own limit.
const LONGEST_STARTUP: usize = 10_000;
/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;
/// What Postgres says while it restarts.
const STARTING_UP: &[u8] = b"SFATAL\0VFATAL\0C57P03\0Mthe database system is starting up\0\0";
const BUFFER: usize = 16 << 10;

/// What all the ports before one Postgres share.
pub struct PostgresRelay {
    postgres_port: u16,
    listener: Arc<dyn Listener>,
    /// The settings of the role and the database, with which every session starts.
    defaults: Timeouts,
    is_down: AtomicBool,
    last_id: AtomicU64,
    by_cancel_key: Mutex<HashMap<Vec<u8>, Arc<Hold>>>,
}

/// Lets a session's hold be ended from outside.
#[derive(Default)]
struct Hold {
    cut: Mutex<Option<Cut>>,
    changed: Notify,
}

impl Hold {
    fn end(&self, cut: Cut) {
        lock(&self.cut).get_or_insert(cut);
        self.changed.notify_one();
    }
}

impl PostgresRelay {
    /// `settings` are those of `pg_db_role_setting`, such as `statement_timeout=500`.
    pub fn new(postgres_port: u16, settings: &[String], listener: Arc<dyn Listener>) -> Arc<Self> {
        let mut defaults = Timeouts::default();
        for (name, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
            defaults.start_with(name, value);
        }
        Arc::new(Self {
            postgres_port,
            listener,
            defaults,
            is_down: false.into(),
            last_id: 0.into(),
            by_cancel_key: Mutex::default(),
        })
    }

    /// Opens a port, whose events are reported as this instance's.
    pub fn open(self: &Arc<Self>, port: u16, instance: u16) -> io::Result<Port> {
        let relay = self.clone();
        Port::open(port, move |client| {
            let relay = relay.clone();
            // The peers see a broken connection for themselves.
            async move { drop(relay.serve(client, instance).await) }
        })
    }

    /// While it is down, new connections are turned away as by a Postgres that restarts.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
    }

    async fn serve(&self, mut client: TcpStream, instance: u16) -> io::Result<()> {
        let Some(startup) = self.startup(&mut client, instance).await? else { return Ok(()) };
        if self.is_down.load(Ordering::SeqCst) {
            self.listener.hear(instance, Event::TurnedAway);
            let length = (STARTING_UP.len() as u32 + 4).to_be_bytes();
            return client.write_all(&[b"E", &length[..], STARTING_UP].concat()).await;
        }
        let mut server = port::connect(self.postgres_port).await?;
        server.write_all(&startup).await?;
        if startup[4..8] == CANCEL.to_be_bytes() {
            // Postgres closes once it has acted. Ending the hold sooner could cancel the next statement.
            let _ = server.read(&mut [0]).await;
            if let Some(hold) = lock(&self.by_cancel_key).get(&startup[8..]) {
                hold.end(Cut::Cancelled);
            }
            return Ok(());
        }
        self.listener.hear(instance, Event::Connected);
        let (mut timeouts, mut parameters) = (self.defaults.clone(), &startup[8..]);
        while let Some((name, value)) = frames::string(&mut parameters).zip(frames::string(&mut parameters)) {
            timeouts.start_with(&String::from_utf8_lossy(name), &String::from_utf8_lossy(value));
        }
        let hold = Arc::new(Hold::default());
        let reporter =
            Reporter { relay: self, instance, hold: hold.clone(), key: Vec::new(), free_at: Instant::now() };
        Connection(Mutex::new(Session::new(reporter, timeouts))).relay(client, server, &hold).await;
        Ok(())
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
            let [length, code] =
                [0, 4].map(|at| u32::from_be_bytes([0, 1, 2, 3].map(|byte| head[at + byte])));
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

struct Connection<'a>(Mutex<Session<Reporter<'a>>>);

impl Connection<'_> {
    /// Reads on after the service has left, until Postgres closes: only the answers show what ran.
    async fn relay(&self, mut client: TcpStream, mut server: TcpStream, hold: &Hold) {
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), server.split());
        let requests = async {
            let mut buffer = vec![0; BUFFER];
            while let Ok(read @ 1..) = from_client.read(&mut buffer).await {
                lock(&self.0).read_client(&buffer[..read]);
                if to_server.write_all(&buffer[..read]).await.is_err() {
                    break;
                }
            }
            *lock(&hold.cut) = Some(Cut::Closed);
            hold.changed.notify_one();
            let _ = to_server.shutdown().await;
            std::future::pending().await
        };
        let answers = async {
            let mut buffer = vec![0; BUFFER];
            while let Ok(read @ 1..) = from_server.read(&mut buffer).await {
                let mut rest = &buffer[..read];
                loop {
                    let passing;
                    (passing, rest) = rest.split_at(lock(&self.0).read_server(rest));
                    let _ = to_client.write_all(passing).await;
                    if rest.is_empty() {
                        break;
                    }
                    let until = lock(&self.0).watcher.free_at;
                    let _ = tokio::time::timeout_at(until.into(), hold.changed.notified()).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = answers => {}
            () = requests => {}
        }
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        let mut session = lock(&self.0);
        session.close();
        lock(&session.watcher.relay.by_cancel_key).remove(&session.watcher.key);
    }
}

/// Turns what a session does into events, and decides its holds.
struct Reporter<'a> {
    relay: &'a PostgresRelay,
    instance: u16,
    hold: Arc<Hold>,
    key: Vec<u8>,
    /// When the latest hold ends. Slow queries in a pipeline would run one after the other.
    free_at: Instant,
}

struct Ticket {
    id: u64,
    /// When it was sent and how long it is to take, until its answer is first held.
    slow: Option<(Instant, Duration)>,
    is_held: bool,
    cut: Option<Cut>,
}

impl Reporter<'_> {
    fn report(&self, event: Event) {
        self.relay.listener.hear(self.instance, event);
    }
}

impl Watcher for Reporter<'_> {
    type Ticket = Ticket;

    fn sent(&mut self, execution: Execution) -> Ticket {
        let id = self.relay.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let hold = self.relay.listener.hold(&execution);
        self.report(Event::Sent { id, execution });
        if hold.is_some() {
            // A cancel that came before this statement was not meant for it.
            lock(&self.hold.cut).take_if(|cut| *cut == Cut::Cancelled);
        }
        Ticket { id, slow: hold.map(|hold| (Instant::now(), hold)), is_held: false, cut: None }
    }

    fn holds(&mut self, ticket: &mut Ticket) -> bool {
        if let Some((sent, hold)) = ticket.slow.take() {
            self.free_at = self.free_at.max(sent) + hold;
            ticket.is_held = true;
            self.report(Event::Held { id: ticket.id });
        }
        if ticket.is_held {
            let now = Instant::now();
            ticket.cut = lock(&self.hold.cut).filter(|_| now < self.free_at);
            ticket.is_held = now < self.free_at && ticket.cut.is_none();
            if ticket.cut.is_some() {
                self.free_at = now;
            }
        }
        ticket.is_held
    }

    fn ended(&mut self, ticket: Ticket, end: End) {
        // An answer that was being held had arrived, so the statement did run.
        let (end, cut) = if ticket.is_held { (End::Answered, Some(Cut::Closed)) } else { (end, ticket.cut) };
        self.report(Event::Ended { id: ticket.id, end, cut });
    }

    fn keyed(&mut self, key: &[u8]) {
        self.key = key.into();
        lock(&self.relay.by_cancel_key).insert(key.into(), self.hold.clone());
    }

    fn refused(&mut self, code: String, message: String) {
        self.report(Event::Refused { code, message });
    }

    fn unreadable(&mut self, why: &'static str) {
        self.report(Event::Unreadable(why));
    }
}
