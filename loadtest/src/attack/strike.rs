//! The load itself, in order: streams start, the table is locked, the miss is made, the herd lands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::Plan;
use super::miss::{COMMAND_TIMEOUT, Evictor};
use super::plan::{BYSTANDER_RATE, LEAD_IN};
use super::prepare::Ready;
use super::stall::Stall;
use crate::history::{Generator, MarkKind, Micros, Record, Recorder, Stream, micros, millis};
use crate::load::{self, Client, Patience};
use crate::pace::{self, Keys};
use crate::summary::{count, duration};
use crate::{limits, progress, shard};

/// Where the landing is fixed beforehand, the miss is begun this long before it.
const DELETE_AHEAD: Duration = Duration::from_millis(100);
const COMMAND_AHEAD: Duration = Duration::from_millis(500);

/// From making the clock to its zero: time to lock a table and open the gate.
pub fn countdown(users: u32) -> Duration {
    DELETE_AHEAD + waking(users)
}

/// How long the users need to wake and set their timers once the gate opens.
fn waking(users: u32) -> Duration {
    Duration::from_millis(20) + Duration::from_micros(20) * users
}

pub async fn strike(plan: &Plan, ready: Ready<'_>, recorder: &Recorder) -> Result<()> {
    let Ready { site, herd, users, origin, mut evictor, mut stall, expiry, generator } = ready;
    let clock = recorder.clock;
    let lead_in = match expiry {
        Some(expiry) => (clock.now() + micros(expiry.saturating_duration_since(Instant::now()))).max(0),
        None if plan.shard.is_some() => micros(LEAD_IN),
        None if plan.has_streams() && !plan.is_cold() => micros(LEAD_IN),
        None => 0,
    };
    let length = micros(plan.stream_length(Duration::from_micros(lead_in.unsigned_abs())));
    let horizon = lead_in + length + micros(plan.window + 2 * COMMAND_TIMEOUT);
    let patience = Patience { timeout: plan.timeout, retries: 0, backoff: Duration::ZERO, slo: Micros::MAX };
    let client = Client::new(recorder.clone(), site, patience, horizon, generator.shard);
    // Steady readers would warm a cold service, so there they start with the herd.
    let streams = streams(plan, &client, if plan.is_cold() { lead_in } else { 0 }, length);

    if let Some(rate) = plan.rate {
        progress::step(format_args!(
            "sending {rate} steady requests a second for {}",
            duration(millis(length))
        ));
    }

    let load_over = CancellationToken::new();
    let load = async {
        // Shards land at the agreed time. A lone herd waits for its miss, however long that takes.
        let mut landing = lead_in;
        let ahead = match evictor {
            Some(Evictor::Command(_)) if plan.shard.is_some() => COMMAND_AHEAD,
            Some(_) if plan.shard.is_none() => Duration::ZERO,
            _ if plan.shard.is_some() => DELETE_AHEAD,
            _ => countdown(users),
        };
        if plan.shard.is_some() {
            herd.release(&client, landing);
        }
        clock.sleep_until(landing - micros(ahead)).await;
        let missed = make_miss(evictor.as_mut(), stall.as_mut(), recorder, ahead + waking(users)).await?;
        if plan.shard.is_none() {
            landing = landing.max(clock.now() + micros(waking(users)));
            herd.release(&client, landing);
        } else if plan.leads() && clock.now() > landing {
            let late = duration(millis(clock.now() - landing));
            recorder.doubt(
                format!("the miss was made {late} after the herd landed"),
                "use --expire, or a quicker --trigger",
            );
        }
        if plan.leads() {
            recorder.mark(MarkKind::Trigger, missed.unwrap_or(lead_in));
        }
        if users > 0 {
            progress::step(format_args!("releasing {}", count(users.into(), "user")));
        }
        let unlock = async {
            if let Some(stall) = stall {
                stall.release(recorder, landing).await;
            }
        };
        let planned = async {
            streams.await;
            clock.sleep_until(landing + micros(plan.window)).await;
            client.stop();
        };
        tokio::join!(unlock, planned, herd.answered());
        client.drained().await;
        load_over.cancel();
        anyhow::Ok(())
    };
    let watch = async {
        origin.watch(plan, recorder, &load_over).await;
        Ok(())
    };
    tokio::select! {
        done = async { tokio::try_join!(load, watch) } => done?,
        never = client.sample_offered_load() => match never {},
    };
    client.record_offered_load();
    recorder.record(Record::Generator(Generator { peak_rss_mb: limits::peak_rss_mb(), ..generator }));
    Ok(())
}

/// Returns when the miss was made, if it was ours to make. The lock comes first, so that no steady reader
/// refills the entry at full speed, except before a command, which may itself need the table.
async fn make_miss(
    mut evictor: Option<&mut Evictor<'_>>,
    stall: Option<&mut Stall>,
    recorder: &Recorder,
    lead: Duration,
) -> Result<Option<Micros>> {
    let mut missed = None;
    if let Some(command) = evictor.take_if(|evictor| matches!(evictor, Evictor::Command(_))) {
        command.evict().await?;
        missed = Some(recorder.clock.now());
    }
    if let Some(stall) = stall {
        stall.lock(recorder, lead).await?;
    }
    if let Some(keys) = evictor {
        keys.evict().await?;
        missed = Some(recorder.clock.now());
    }
    Ok(missed)
}

/// Starts the streams at once. The future ends when the last steady or bystander request has been sent.
fn streams(
    plan: &Plan,
    client: &Arc<Client>,
    start: Micros,
    length: Micros,
) -> impl Future<Output = ()> + use<> {
    let rates = [
        (Stream::Steady, plan.rate),
        (Stream::Bystander, plan.bystander_url.as_ref().map(|_| BYSTANDER_RATE)),
    ];
    let mut running = tokio::task::JoinSet::new();
    for (stream, rate) in rates.into_iter().filter_map(|(stream, rate)| Some((stream, rate?))) {
        let arrivals = pace::stream(stream, rate, Keys::default(), plan.seed);
        let arrivals = shard::share(plan.shard, arrivals.take_while(move |arrival| arrival.offset < length));
        running.spawn(load::stream(client.clone(), stream, start, arrivals));
    }
    async move { drop(running.join_all().await) }
}
