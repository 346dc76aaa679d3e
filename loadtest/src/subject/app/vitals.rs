//! Proves that an instance was really killed or frozen. A signal reaches only the processes that its command has
//! on this machine, and the service itself may be elsewhere, as behind `docker run`.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::App;
use super::instance::Instance;
use crate::model::history::{Recorder, node_name};

/// Any HTTP server refuses this by itself, so it cannot fill the cache.
const NO_REQUEST: &[u8] = b"?\r\n\r\n";
/// Postgres finishes the query of a client that has left, and the relay waits for that.
const CLOSES_WITHIN: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(5);
const REMEDY: &str = "have --start run the service itself, and not through a daemon or a supervisor, and give a container by --image";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Killed,
    Frozen,
}

/// Looks for signs of life until it is dropped, and puts the run in doubt at the first.
pub struct Vitals {
    pub number: u16,
    watching: AbortOnDropHandle<()>,
}

impl Vitals {
    /// Call it just after the signal.
    pub fn watch(app: &App, node: &Instance, state: State, recorder: &Recorder) -> Self {
        let Instance { number, address, .. } = *node;
        let tap = app.stage.tap.clone();
        let recorder = recorder.clone();
        // For the signal to land, and for what was on its way. The held query ends later than this.
        let grace = app.trial.hold.unwrap_or_default() / 4;
        let watching = AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(grace).await;
            let activity = || tap.operations_of(number);
            let at_rest = activity();
            let works = async {
                while activity() == at_rest {
                    sleep(POLL).await;
                }
            };
            let sign = tokio::select! {
                () = works => "it went on using Redis or Postgres",
                () = answers(address, state) => "it still answered",
            };
            doubt(&recorder, number, state, sign);
        }));
        Self { number, watching }
    }

    /// Returns once a killed instance has no connection left, or is known to live.
    pub async fn await_death(&self, instance: &Instance, recorder: &Recorder) {
        let closed = async {
            while !self.watching.is_finished()
                && instance.postgres.connections() + instance.redis.connections() > 0
            {
                sleep(POLL).await;
            }
        };
        if timeout(CLOSES_WITHIN, closed).await.is_err() {
            doubt(recorder, self.number, State::Killed, "its connections stayed open");
        }
    }
}

/// Returns only if it does. A frozen process cannot close a connection either, whereas a dead one's port does.
async fn answers(address: SocketAddr, state: State) {
    let read = async {
        let mut connection = TcpStream::connect(address).await?;
        connection.write_all(NO_REQUEST).await?;
        connection.read(&mut [0]).await
    };
    if !read.await.is_ok_and(|bytes| bytes > 0 || state == State::Frozen) {
        std::future::pending().await
    }
}

fn doubt(recorder: &Recorder, number: u16, state: State, sign: &str) {
    let state = if state == State::Killed { "killed" } else { "frozen" };
    recorder.doubt(format!("{} was not really {state}, since {sign}", node_name(number)), REMEDY);
}
