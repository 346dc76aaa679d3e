//! Delivers samples in order, from a thread of its own. A slow or dead receiver costs samples, never the run.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use reqwest::StatusCode;
use url::{Host, Url};

use super::wire::WriteRequest;
use crate::host::progress;

/// Batches that may wait for a receiver that is away: two minutes of them.
const BACKLOG: usize = 240;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// Where samples go. It prints without its password, path or query, any of which may be a secret.
#[derive(Clone)]
pub struct Receiver(pub(super) Url);

impl Receiver {
    /// Takes a Prometheus's own address, or the whole address of any remote-write endpoint.
    pub fn parse(text: &str) -> Option<Self> {
        let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let path = url.path().trim_end_matches('/').to_owned();
        let whole = ["/write", "/push", "/receive", "/remote_write"].iter().any(|end| path.ends_with(end));
        url.set_path(&if whole { path } else { format!("{path}/api/v1/write") });
        Some(Self(url))
    }

    fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

pub struct Sender {
    receiver: Receiver,
    queue: Option<mpsc::SyncSender<Bytes>>,
    /// Disconnects when the thread ends.
    ended: mpsc::Receiver<()>,
    batches: u64,
    delivered: Arc<AtomicU64>,
}

impl Sender {
    pub fn start(receiver: Receiver) -> Result<Self> {
        let (queue, batches) = mpsc::sync_channel(BACKLOG);
        let (ending, ended) = mpsc::channel();
        let delivered = Arc::<AtomicU64>::default();
        let courier = Courier { receiver: receiver.clone(), delivered: delivered.clone(), warned: false };
        thread::Builder::new().name("prometheus".into()).spawn(move || {
            let _ending = ending;
            if let Err(error) = courier.run(&batches) {
                progress::step(format!("No metrics are sent to Prometheus: {}", error.root_cause()));
            }
        })?;
        Ok(Self { receiver, queue: Some(queue), ended, batches: 0, delivered })
    }

    pub fn send(&mut self, request: WriteRequest) {
        if request.timeseries.is_empty() {
            return;
        }
        self.batches += 1;
        if let (Some(queue), Ok(body)) = (&self.queue, request.body()) {
            let _ = queue.try_send(body.into());
        }
    }

    /// Waits for what is queued, and returns how many batches were lost.
    pub fn finish(&mut self, patience: Duration) -> u64 {
        self.queue = None;
        let _ = self.ended.recv_timeout(patience);
        let batches = self.batches;
        let lost = self.batches - self.delivered.load(Ordering::Relaxed);
        if lost > 0 {
            progress::step(format!(
                "Prometheus at {:?} lacks {lost} of this run's {batches} batches of samples. \
                 The summary and the report are complete.",
                self.receiver
            ));
        }
        lost
    }
}

struct Courier {
    receiver: Receiver,
    delivered: Arc<AtomicU64>,
    warned: bool,
}

impl Courier {
    fn run(mut self, batches: &mpsc::Receiver<Bytes>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = reqwest::Client::builder()
            .timeout(REQUEST_TIMEOUT)
            // A redirect would turn the write into a GET, whose success means nothing.
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("stampede/", env!("CARGO_PKG_VERSION")));
        // Otherwise it loads the CA store, which a small image does not have.
        let client = if self.receiver.0.scheme() == "http" { client.tls_certs_only([]) } else { client };
        let client = if self.receiver.is_loopback() { client.no_proxy() } else { client }.build()?;
        for body in batches {
            while !runtime.block_on(self.deliver(&client, body.clone())) {
                // The sender has gone, so the run is over.
                if Arc::strong_count(&self.delivered) == 1 {
                    return Ok(());
                }
                thread::sleep(RETRY_AFTER);
            }
        }
        Ok(())
    }

    /// Whether this batch is done with, for better or worse.
    async fn deliver(&mut self, client: &reqwest::Client, body: Bytes) -> bool {
        let request = client
            .post(self.receiver.0.clone())
            .header("content-type", "application/x-protobuf")
            .header("content-encoding", "snappy")
            .header("x-prometheus-remote-write-version", "0.1.0");
        let status = match request.body(body).send().await {
            Ok(answer) => answer.status(),
            Err(error) => {
                let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
                self.warn(&format!("cannot be reached ({cause}): check --prometheus-url"));
                return false;
            }
        };
        if status.is_success() {
            self.delivered.fetch_add(1, Ordering::Relaxed);
            return true;
        }
        let remedy = match status {
            StatusCode::NOT_FOUND => "start it with --web.enable-remote-write-receiver",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "put USER:PASSWORD@ in --prometheus-url",
            _ => "see its log",
        };
        self.warn(&format!("answers {status}: {remedy}"));
        !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS
    }

    fn warn(&mut self, reason: &str) {
        if !std::mem::replace(&mut self.warned, true) {
            progress::step(format!("Prometheus at {:?} {reason}. The run goes on.", self.receiver));
        }
    }
}
