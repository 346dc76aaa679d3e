//! Makes every transaction that uses a table wait until a sample has seen it, however quick its query is.
//!
//! Two sessions lock the table in turn. Postgres grants locks in the order of asking, so once the second has asked,
//! the first can let go: those already waiting pass, and anyone later waits behind the second.
//!
//! A transaction usually waits for 10 to 30 ms. The locking stops once 20 queries too many have been seen, or if a
//! long transaction makes others wait for half a second.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::view::{Sample, View};
use crate::rig::foreign::SimpleConnection;

/// Others wait behind our request while an earlier transaction goes on. That is borne for this long.
const LONGEST_QUEUE: Duration = Duration::from_millis(500);
/// The most that one transaction may keep the table, beyond the stall.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(20);
/// Postgres ends a session that is silent for 3 s, so that the table is let go if this process freezes.
const HEARTBEAT: Duration = Duration::from_millis(300);
const LET_GO: &str = "ROLLBACK /* stampede observer */ /* turnstile */";

pub struct Turnstile {
    lock: String,
    patience: Duration,
    holder: Option<SimpleConnection>,
    spare: Option<SimpleConnection>,
    asking: Option<AbortOnDropHandle<Result<SimpleConnection>>>,
    /// The last sample showed our request in the queue, so the next shows all who are ahead of it.
    is_queued: bool,
    queue_since: Option<Instant>,
    last_word: Instant,
}

impl Turnstile {
    /// `table` is as Postgres quotes it.
    pub async fn close(url: &Url, table: &str, stall: Duration) -> Result<Self> {
        let patience = stall + LONGEST_TRANSACTION;
        let lock = |patience: Duration| {
            let sql =
                include_str!("turnstile.sql").replace("{patience_ms}", &patience.as_millis().to_string());
            sql.replace("{table}", table)
        };
        let mut holder = SimpleConnection::open(url).await?;
        let spare = SimpleConnection::open(url).await?;
        let locked = holder.ask(lock(Duration::from_secs(2))).await;
        locked
            .with_context(|| format!("cannot lock {table} for --stall (does a long transaction hold it?)"))?;
        Ok(Self {
            lock: lock(patience),
            patience,
            holder: Some(holder),
            spare: Some(spare),
            asking: None,
            is_queued: false,
            queue_since: None,
            last_word: Instant::now(),
        })
    }

    /// Moves on by one step. With `hold`, those who wait are kept waiting for now.
    pub async fn turn(&mut self, sample: &Sample, hold: bool) -> Result<()> {
        let anyone_waits = sample.stall_waits || sample.sessions.iter().any(|session| session.blocked);
        match (&mut self.holder, &mut self.asking) {
            (Some(_), None) if anyone_waits => self.ask()?,
            (Some(holder), Some(_)) if self.is_queued && !hold => {
                holder.ask(LET_GO.into()).await?;
                self.spare = self.holder.take();
            }
            (Some(holder), _) => {
                self.is_queued = self.asking.is_some() && sample.turnstile_waits.is_some();
                if self.last_word.elapsed() > HEARTBEAT {
                    holder.ask("SELECT /* stampede observer */ /* turnstile */".into()).await?;
                    self.last_word = Instant::now();
                }
            }
            (None, Some(asking)) if asking.is_finished() => {
                self.holder = Some(asking.await??);
                (self.asking, self.is_queued, self.queue_since, self.last_word) =
                    (None, false, None, Instant::now());
            }
            (None, _) => {
                let is_our_doing = anyone_waits && !sample.stalled && sample.turnstile_waits.is_some();
                self.queue_since = is_our_doing.then(|| self.queue_since.unwrap_or_else(Instant::now));
                let is_bearable = self.queue_since.is_none_or(|since| since.elapsed() < LONGEST_QUEUE);
                ensure!(is_bearable, "a long transaction kept the table while others waited");
            }
        }
        Ok(())
    }

    fn ask(&mut self) -> Result<()> {
        let mut session = self.spare.take().context("it has no session")?;
        let lock = self.lock.clone();
        let patience = self.patience;
        let asking = async move { session.ask_within(lock, 2 * patience).await.map(|_| session) };
        self.asking = Some(AbortOnDropHandle::new(tokio::spawn(asking)));
        Ok(())
    }

    /// Whether a turn is under way, which the sooner it ends the less it slows the service.
    pub fn is_turning(&self) -> bool {
        self.asking.is_some() && self.holder.is_some()
    }

    /// Lets everyone pass from now on. Postgres would keep a request in the queue after its client has gone.
    pub async fn open(self, view: &mut View) -> Result<()> {
        let was_asking = self.asking.is_some();
        drop(self);
        match view.sample(|| 0).await?.turnstile_waits.filter(|_| was_asking) {
            Some(pid) => view.cancel(pid).await,
            None => Ok(()),
        }
    }
}
