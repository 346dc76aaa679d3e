//! A scenario from its priming to its last request.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use stampede_service::control::Priming;
use stampede_service::seed::Query;

use super::faults::Faults;
use super::rig::{Probes, Rig};
use super::{Plan, observed, recorded};
use crate::history::{Clock, Generator, MarkKind, Record, Recorder, Stream, micros, millis};
use crate::load::{self, Client, Herd};
use crate::observe::Statements;
use crate::scenario::{Prime, Scenario};
use crate::summary::{CALM, count};
use crate::{interrupt, limits, pace, progress};

pub async fn play(plan: &Plan, rig: &Rig, probes: &mut Probes, folder: &Path) -> Result<()> {
    let scenario = &plan.scenario;
    let header = rig.header(plan, probes).await?;
    let (herd, connected_in) = interrupt::unless(assemble(plan, rig)).await?;
    if let Some(room_kb) = scenario.redis.room_kb {
        probes.redis.limit_memory(room_kb).await?;
    }
    let zero = interrupt::unless(prime(scenario, rig)).await.context("cannot prime the cache")?;

    let recorder = Recorder::new(Clock::starting_at(zero));
    let patience = plan.patience(rig.time_of(scenario.main_query()));
    let client = Client::new(recorder.clone(), rig.victim.clone(), patience, micros(scenario.cap()), 0);
    rig.note_limits(plan, &recorder);
    recorder.mark(MarkKind::Trigger, micros(scenario.trigger_at));
    recorded(plan, folder, header, &recorder, async {
        let load = async |statements: &Statements| drive(plan, rig, &client, &herd, statements).await;
        observed::observed(plan, rig, probes, &client, load).await?;
        let connect_ms = (scenario.herd.users > 0).then(|| millis(micros(connected_in)));
        let peak_rss_mb = limits::peak_rss_mb();
        recorder.record(Record::Generator(Generator { peak_rss_mb, connect_ms, ..Generator::default() }));
        Ok(())
    })
    .await
}

async fn assemble(plan: &Plan, rig: &Rig) -> Result<(Herd, Duration)> {
    let herd = &plan.scenario.herd;
    if herd.users > 0 {
        progress::step(format_args!("connecting {}", count(herd.users.into(), "user")));
    }
    let arrivals = pace::herd(herd.users, herd.window, plan.scenario.keys(Stream::Herd), plan.seed);
    Herd::assemble(rig.victim.clone(), arrivals.collect()).await
}

/// Fills the cache as the scenario says, and returns when the load must start for that to hold.
async fn prime(scenario: &Scenario, rig: &Rig) -> Result<SystemTime> {
    let countdown = scenario.countdown();
    if scenario.prime == Prime::Cold {
        return Ok(SystemTime::now() + countdown);
    }
    progress::step("priming the cache");
    let priming = Priming {
        prime: scenario.prime,
        lead: scenario.priming_lead(),
        trending: rig.times.get(&Query::Trending).copied(),
        products: scenario.primed_products(),
        product_time: rig.time_of(Query::Product),
    };
    let trigger: SystemTime = rig.control()?.call("prime", &priming).await?;
    Ok(if scenario.prime == Prime::Warm {
        SystemTime::now() + countdown
    } else {
        trigger - scenario.trigger_at
    })
}

async fn drive(
    plan: &Plan,
    rig: &Rig,
    client: &Arc<Client>,
    herd: &Herd,
    statements: &Statements,
) -> Result<()> {
    let (scenario, clock) = (&plan.scenario, client.recorder.clock);
    let trigger = micros(scenario.trigger_at);
    herd.release(client, trigger);
    let flows = [
        (Stream::Steady, scenario.steady.rate, micros(scenario.steady_start())),
        (Stream::Bystander, scenario.bystander.rate, 0),
        (Stream::Write, scenario.write.rate, scenario.write.from.map_or(0, micros)),
    ];
    let mut streams = tokio::task::JoinSet::new();
    for (stream, rate, start) in flows.into_iter().filter(|(_, rate, _)| *rate > 0.0) {
        let arrivals = pace::stream(stream, rate, scenario.keys(stream), plan.seed);
        streams.spawn(load::stream(client.clone(), stream, start, arrivals));
    }
    if plan.strategy.prewarm && scenario.reads(Query::Trending) {
        // A warmer fills a cold cache as its instance starts, which is when the readers arrive.
        let (controls, start): (Vec<_>, _) = (
            rig.instances.iter().map(|instance| instance.control.clone()).collect(),
            scenario.steady_start(),
        );
        let recorder = client.recorder.clone();
        streams.spawn(async move {
            clock.sleep_until(micros(start)).await;
            for control in controls {
                if let Err(error) = control.call::<()>("start-warmer", &()).await {
                    recorder.doubt(format!("a warmer did not start ({error})"), "run it again");
                }
            }
        });
    }
    Faults { rig, client, statements }.run(&scenario.faults).await;

    // The calm that ends the load must come after the last repair, or the repair would go untested.
    let last_event = micros(scenario.last_event()).max(clock.now());
    clock.sleep_until(last_event.max(micros(scenario.duration))).await;
    while client.calm_for(last_event) < CALM && clock.now() < micros(scenario.cap()) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    client.stop();
    streams.join_all().await;
    herd.answered().await;
    Ok(())
}
