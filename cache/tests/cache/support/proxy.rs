//! Stands between an instance and Redis, to hold back or drop what they say.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Server, eventually};

/// A stream of bytes through the proxy.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Commands,
    Replies,
    /// From Redis to a subscriber.
    Messages,
}

#[derive(Default)]
struct Rules {
    port: u16,
    refuses: bool,
    refuses_subscribers: bool,
    /// A flow stops at the first bytes that contain the text.
    held: Vec<(Flow, &'static str)>,
    dropped: Option<&'static str>,
    delay: Duration,
    bytes_a_second: Option<u32>,
    scripts_cannot_publish: bool,
}

struct Shared {
    rules: watch::Sender<Rules>,
    cuts: watch::Sender<()>,
    hangs: watch::Sender<()>,
    subscriber_cuts: watch::Sender<()>,
    caught: AtomicUsize,
    /// The writes of commands, while they are recorded.
    recorded: Mutex<Option<Vec<String>>>,
}

pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    _accepts: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn before(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared {
            rules: watch::Sender::new(Rules { port: server.port, ..Rules::default() }),
            cuts: watch::Sender::new(()),
            hangs: watch::Sender::new(()),
            subscriber_cuts: watch::Sender::new(()),
            caught: AtomicUsize::new(0),
            recorded: Mutex::default(),
        });
        let accepts = shared.clone().accept(listener);
        Self { port, shared, _accepts: AbortOnDropHandle::new(tokio::spawn(accepts)) }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn hold(&self, flow: Flow, from: &'static str) {
        self.shared.rules.send_modify(|rules| rules.held.push((flow, from)));
    }

    /// Keeps every socket open, and passes nothing on.
    pub fn hang(&self) {
        [Flow::Commands, Flow::Replies, Flow::Messages].into_iter().for_each(|flow| self.hold(flow, ""));
    }

    /// The same for the connections that are open now, as when a firewall forgets them.
    pub fn hang_open_connections(&self) {
        self.shared.hangs.send_replace(());
    }

    pub fn drop_messages_with(&self, text: &'static str) {
        self.shared.rules.send_modify(|rules| rules.dropped = Some(text));
    }

    /// Waits until something has been held or dropped since the last call.
    pub async fn caught(&self) {
        eventually(|| self.shared.caught.swap(0, SeqCst) > 0).await;
    }

    /// Closes every connection, and each new one.
    pub fn refuse(&self) {
        self.shared.rules.send_modify(|rules| rules.refuses = true);
        self.shared.cuts.send_replace(());
    }

    /// The same for subscriptions alone. Messages that were held are lost.
    pub fn refuse_subscribers(&self) {
        self.shared.rules.send_modify(|rules| rules.refuses_subscribers = true);
        self.shared.subscriber_cuts.send_replace(());
    }

    pub fn mend(&self) {
        self.shared.rules.send_modify(|rules| *rules = Rules { port: rules.port, ..Rules::default() });
    }

    /// Holds each read of replies back for this long.
    pub fn delay(&self, delay: Duration) {
        self.shared.rules.send_modify(|rules| rules.delay = delay);
    }

    pub fn throttle(&self, bytes_a_second: u32) {
        self.shared.rules.send_modify(|rules| rules.bytes_a_second = Some(bytes_a_second));
    }

    /// As on a serverless Redis. It spoils the channel that each script is given, for a user who has only the right one.
    pub fn keep_scripts_from_publishing(&self) {
        self.shared.rules.send_modify(|rules| rules.scripts_cannot_publish = true);
    }

    pub fn record(&self) {
        *self.shared.recorded.lock().unwrap() = Some(Vec::new());
    }

    /// For each write of commands that had this text, how often it had it.
    pub fn recorded(&self, text: &str) -> Vec<usize> {
        let recorded = self.shared.recorded.lock().unwrap();
        let counts = recorded.iter().flatten().map(|commands| commands.matches(text).count());
        counts.filter(|count| *count > 0).collect()
    }

    /// Sends new connections to another server, and leaves the open ones where they are.
    pub fn move_to(&self, server: &Server) {
        self.shared.rules.send_modify(|rules| rules.port = server.port);
    }

    /// Puts another server behind the same address, as a restart or a failover does.
    pub fn switch_to(&self, server: &Server) {
        self.move_to(server);
        self.shared.cuts.send_replace(());
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let (client, _) = listener.accept().await.unwrap();
            if !self.rules.borrow().refuses {
                connections.spawn(self.clone().relay(client));
            }
        }
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream) -> Option<()> {
        let (mut cuts, mut subscriber_cuts) = (self.cuts.subscribe(), self.subscriber_cuts.subscribe());
        let (port, mut hangs) = (self.rules.borrow().port, self.hangs.subscribe());
        let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let subscriber = AtomicBool::new(false);
        let cut_as_subscriber =
            async { while subscriber_cuts.changed().await.is_ok() && !subscriber.load(SeqCst) {} };
        tokio::select! {
            biased;
            _ = cuts.changed() => None,
            _ = hangs.changed() => std::future::pending().await,
            () = cut_as_subscriber => None,
            ended = self.pass(from_client, to_server, Flow::Commands, &subscriber) => ended,
            ended = self.pass(from_server, to_client, Flow::Replies, &subscriber) => ended,
        }
    }

    async fn pass(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        flow: Flow,
        subscriber: &AtomicBool,
    ) -> Option<()> {
        let (mut buffer, mut rules) = (vec![0; 1 << 16], self.rules.subscribe());
        loop {
            let length = from.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
            let text = String::from_utf8_lossy(&buffer[..length]);
            if flow == Flow::Commands && text.contains("SUBSCRIBE") {
                subscriber.store(true, SeqCst);
                (!rules.borrow().refuses_subscribers).then_some(())?;
            }
            let flow = if flow == Flow::Replies && subscriber.load(SeqCst) { Flow::Messages } else { flow };
            if flow == Flow::Messages && rules.borrow().dropped.is_some_and(|dropped| text.contains(dropped))
            {
                self.caught.fetch_add(1, SeqCst);
                continue;
            }
            let holds =
                |rules: &Rules| rules.held.iter().any(|(held, from)| *held == flow && text.contains(from));
            if holds(&rules.borrow()) {
                self.caught.fetch_add(1, SeqCst);
                rules.wait_for(|rules| !holds(rules)).await.ok()?;
            }
            let spoils = rules.borrow().scripts_cannot_publish && text.contains("EVALSHA");
            let spoiled = spoils.then(|| without_channels(&text));
            if let (Flow::Commands, Some(recorded)) = (flow, &mut *self.recorded.lock().unwrap()) {
                recorded.push(text.into_owned());
            }
            let delay = rules.borrow().delay;
            if flow == Flow::Replies && !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let rate = rules.borrow().bytes_a_second;
            if let Some(rate) = rate {
                tokio::time::sleep(Duration::from_secs(length as u64) / rate).await;
            }
            to.write_all(spoiled.as_ref().map_or(&buffer[..length], String::as_bytes)).await.ok()?;
        }
    }
}

fn without_channels(commands: &str) -> String {
    let spoil = |command: &str| match command.contains("EVALSHA") {
        true => command.replace(":events\r\n", ":closed\r\n"),
        false => command.into(),
    };
    commands.split_inclusive('*').map(spoil).collect()
}
