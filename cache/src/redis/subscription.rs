//! Other instances' messages, and the heartbeat that proves none is missing.
//!
//! A subscription belongs to one session of the link, has a connection to each of its primaries, and vouches
//! for nothing once that session has ended.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, StreamExt};
use redis::aio::{PubSubSink, PubSubStream};
use redis::{Msg, RedisError, RedisResult, cmd};
use tokio::sync::{Notify, oneshot};

use super::link::{Link, is_allowed, within};
use super::topology::Session;
use crate::clock::{Clock, Tick};
use crate::lock;

const RECONNECT: Duration = Duration::from_millis(100);
/// How long before a server that refused every channel is asked again.
const REFUSED: Duration = Duration::from_secs(10);

/// A cache, as its subscription sees it.
pub trait Listener: Send + Sync {
    /// A subscription has begun. What was kept under an earlier one is not vouched for.
    fn subscribed(&self);
    /// The server will not let this user hear the channel.
    fn refused(&self);
    /// Every message that was published before this tick has been heard.
    fn heard(&self, sent: Tick);
    /// The subscription vouches for nothing any more. Unless it was lost, the next one is about to begin.
    fn ended(&self, is_lost: bool);
    /// Returns whether `catch_up` must come next.
    fn hear(&self, message: &str) -> bool;
    /// Reads what a message may have announced.
    fn catch_up(&self) -> BoxFuture<'_, RedisResult<()>>;
}

#[derive(Clone)]
struct Channel {
    name: String,
    listener: Weak<dyn Listener>,
}

pub struct Subscriber {
    link: Arc<Link>,
    clock: Arc<Clock>,
    lag: Duration,
    channels: Mutex<Vec<Channel>>,
    /// Caches that are being built, and wait for the first attempt that includes their channel.
    joining: Mutex<Vec<oneshot::Sender<RedisResult<()>>>>,
    joined: Notify,
}

struct Subscription {
    session: Arc<Session>,
    channels: Vec<Channel>,
    sinks: Vec<PubSubSink>,
    streams: Vec<PubSubStream>,
    /// The channel and the message by which this instance hears itself.
    echo: Option<(String, String)>,
}

fn broken() -> RedisError {
    io::Error::from(io::ErrorKind::ConnectionAborted).into()
}

fn listeners(channels: &[Channel]) -> impl Iterator<Item = Arc<dyn Listener>> {
    channels.iter().filter_map(|channel| channel.listener.upgrade())
}

impl Subscriber {
    pub fn new(link: Arc<Link>, clock: Arc<Clock>, lag: Duration) -> Self {
        Self {
            link,
            clock,
            lag,
            channels: Mutex::default(),
            joining: Mutex::default(),
            joined: Notify::new(),
        }
    }

    /// Adds a channel. The receiver tells how the first attempt to subscribe to it ended.
    pub fn add(&self, name: String, listener: Weak<dyn Listener>) -> oneshot::Receiver<RedisResult<()>> {
        let (sender, receiver) = oneshot::channel();
        let mut channels = lock(&self.channels);
        channels.retain(|channel| channel.listener.strong_count() > 0);
        channels.push(Channel { name, listener });
        lock(&self.joining).push(sender);
        self.joined.notify_one();
        receiver
    }

    pub async fn run(&self) {
        let (mut last, mut pause) = (None, Duration::ZERO);
        loop {
            let mut subscription = tokio::select! {
                subscription = self.keep_trying(pause) => subscription,
                never = linger(last.take()) => match never {},
            };
            let is_lost = tokio::select! {
                _ = self.listen(&mut subscription) => true,
                () = self.joined.notified() => false,
            };
            listeners(&subscription.channels).for_each(|listener| listener.ended(is_lost));
            (last, pause) = (Some(subscription), if is_lost { RECONNECT } else { Duration::ZERO });
        }
    }

    async fn keep_trying(&self, mut pause: Duration) -> Subscription {
        loop {
            let _ = tokio::time::timeout(pause, self.joined.notified()).await;
            let joining = std::mem::take(&mut *lock(&self.joining));
            let channels = lock(&self.channels).clone();
            let subscribed = self.subscribe(channels).await;
            for sender in joining {
                let _ = sender.send(subscribed.as_ref().map(drop).map_err(Clone::clone));
            }
            pause = match subscribed {
                Ok(Some(subscription)) => return subscription,
                Ok(None) => REFUSED,
                // A server that answers with an error will not be well in a moment.
                Err(error) if error.code().is_some() => (2 * pause).clamp(RECONNECT, 10 * RECONNECT),
                Err(_) => RECONNECT,
            };
        }
    }

    /// Returns `None` if there is no channel that this user may hear.
    async fn subscribe(&self, channels: Vec<Channel>) -> RedisResult<Option<Subscription>> {
        if channels.is_empty() {
            return Ok(None);
        }
        let session = self.link.session().await?;
        let opening = within(self.link.timeout * 4, self.open(session, channels));
        let Some(mut subscription) = opening.await? else { return Ok(None) };
        for listener in listeners(&subscription.channels) {
            listener.subscribed();
            listener.catch_up().await?;
        }
        self.beat(&mut subscription, Duration::ZERO).await?;
        Ok(Some(subscription))
    }

    async fn open(&self, session: Arc<Session>, wanted: Vec<Channel>) -> RedisResult<Option<Subscription>> {
        let connections = try_join_all(session.primaries.iter().map(|node| node.get_async_pubsub())).await?;
        let (mut sinks, streams): (Vec<_>, Vec<_>) = connections.into_iter().map(|one| one.split()).unzip();
        let (mut channels, mut commands) = (Vec::new(), session.connection.clone());
        for channel in wanted {
            let subscribed = try_join_all(sinks.iter_mut().map(|sink| sink.subscribe(&channel.name))).await;
            // Whoever may not publish cannot hear itself, and its peers cannot tell it anything.
            if is_allowed(subscribed.map(drop))?
                && is_allowed(
                    cmd("PUBLISH").arg(&channel.name).arg("hello ").exec_async(&mut commands).await,
                )?
            {
                channels.push(channel);
            } else if let Some(listener) = channel.listener.upgrade() {
                listener.refused();
            }
        }
        let Some(shared) = channels.first().map(|channel| channel.name.clone()) else { return Ok(None) };
        let mut echo = None;
        // One address can lead to several servers, but the nodes of a Cluster are addressed one by one.
        if let (false, [sink]) = (self.link.topology.is_cluster(), &mut sinks[..]) {
            let id = format!("{:016x}", rand::random::<u64>());
            // On the shared channel, every instance would hear every other's heartbeat.
            let own = format!("{shared}:{id}");
            let channel = if is_allowed(sink.subscribe(&own).await)? { own } else { shared };
            echo = Some((channel, format!("heartbeat {id}")));
        }
        Ok(Some(Subscription { session, channels, sinks, streams, echo }))
    }

    async fn listen(&self, subscription: &mut Subscription) -> RedisResult<()> {
        loop {
            let beat = self.beat(subscription, super::heartbeat(self.lag)).await;
            subscription.session.is_unheard.store(beat.is_err(), Relaxed);
            beat?;
        }
    }

    /// Hears messages through a pause and one heartbeat.
    ///
    /// An echo or a pong comes after every message that was published before it was asked for. The echo is
    /// sent as a command, so it also shows that this is the server that takes this instance's commands.
    async fn beat(&self, subscription: &mut Subscription, pause: Duration) -> RedisResult<()> {
        let Subscription { session, channels, sinks, streams, echo } = subscription;
        let (echo, echoed) = (&*echo, Notify::new());
        let mut proof = std::pin::pin!(async {
            let _ = tokio::time::timeout(pause, self.link.wants_heartbeat.notified()).await;
            let (sent, mut commands) = (self.clock.tick(), session.connection.clone());
            let answered = async {
                let Some((channel, message)) = echo else {
                    let pongs = sinks.iter_mut().map(|sink| sink.ping::<redis::Value>());
                    return try_join_all(pongs).await.map(drop);
                };
                let mut publish = cmd("PUBLISH");
                // Its reply may be far behind a large one, and matters only if it is an error.
                tokio::select! {
                    () = echoed.notified() => Ok(()),
                    Err(error) = publish.arg(channel).arg(message).exec_async(&mut commands) => Err(error),
                }
            };
            within(self.lag.max(self.link.timeout), answered).await?;
            Ok::<_, RedisError>(sent)
        });
        let hear = async |message: Option<Msg>| {
            let message = message.ok_or_else(broken)?;
            if echo.as_ref().is_some_and(|(_, echo)| echo == text(&message)) {
                echoed.notify_one();
            }
            for listener in addressees(channels, &message) {
                if listener.hear(text(&message)) {
                    listener.catch_up().await?;
                }
            }
            Ok::<_, RedisError>(())
        };
        let sent = loop {
            tokio::select! {
                biased;
                () = session.closed.cancelled() => return Err(broken()),
                sent = &mut proof => break sent?,
                message = next_message(streams) => hear(message).await?,
            }
        };
        // Unconstrained, or a spent budget would pass for an empty queue.
        while let Some(message) = tokio::task::unconstrained(next_message(streams)).now_or_never() {
            hear(message).await?;
        }
        listeners(channels).for_each(|listener| listener.heard(sent));
        Ok(())
    }
}

/// Goes on hearing what is left of a subscription, which vouches for nothing any more. While one primary of
/// a Cluster is dead, the others still confirm invalidations, and memory must not outlast those.
async fn linger(subscription: Option<Subscription>) -> Infallible {
    if let Some(Subscription { streams, channels, sinks: _sinks, .. }) = subscription {
        let mut messages = futures_util::stream::select_all(streams);
        while let Some(message) = messages.next().await {
            for listener in addressees(&channels, &message) {
                listener.hear(text(&message));
            }
        }
    }
    std::future::pending().await
}

fn text(message: &Msg) -> &str {
    str::from_utf8(message.get_payload_bytes()).unwrap_or_default()
}

fn addressees(channels: &[Channel], message: &Msg) -> Vec<Arc<dyn Listener>> {
    let channels = channels.iter().filter(|channel| channel.name == message.get_channel_name());
    channels.filter_map(|channel| channel.listener.upgrade()).collect()
}

/// The next message on any connection, or `None` if one has ended.
async fn next_message(streams: &mut [PubSubStream]) -> Option<Msg> {
    let poll = |context: &mut Context| {
        let mut polls = streams.iter_mut().map(|stream| stream.poll_next_unpin(context));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    };
    std::future::poll_fn(poll).await
}
