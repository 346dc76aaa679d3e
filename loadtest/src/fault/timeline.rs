//! Carries out a scenario's faults. Each is written once, and strikes whichever subject has its target.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::load::{Client, Endpoint};
use crate::model::history::{Fault, Key, Micros, Record, Stream, micros};
use crate::model::pace::Arrival;
use crate::model::scenario::{Action, FaultKind, PlannedFault, Target};
use crate::subject::{Loading, Subject};

const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(30);
/// A cold instance may take a while to reach its query.
const HOLDER_APPEARS_WITHIN: Duration = Duration::from_secs(10);
/// Longer than from a write's answer to the next reader's query.
const AT_REST: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(2);

struct Timeline<'a> {
    subject: &'a dyn Subject,
    client: &'a Arc<Client>,
    /// Faults that wait for one fill strike in their order.
    turn: Mutex<()>,
    writes_under_way: Cell<u32>,
}

/// A fault that has taken effect.
struct Struck {
    at: Micros,
    /// Which of the target's kind it hit.
    number: usize,
    label: String,
}

/// Applies and heals each at its planned times, and records whether it took effect.
pub async fn carry_out(faults: &[PlannedFault], subject: &dyn Subject, client: &Arc<Client>) {
    let timeline = Timeline { subject, client, turn: Mutex::default(), writes_under_way: Cell::new(0) };
    let each = faults.iter().map(async |fault| {
        if let Err(why) = timeline.follow(fault).await {
            client.recorder.doubt(
                format!("the fault {} at {:?} did not take effect ({why:#})", fault.kind.name(), fault.at),
                "move it to a time at which its target is there",
            );
        }
    });
    join_all(each).await;
}

impl Timeline<'_> {
    async fn follow(&self, fault: &PlannedFault) -> Result<()> {
        let recorder = &self.client.recorder;
        let kind = fault.kind.name();
        let record = |at, label, repair| {
            recorder.record(Record::Fault(Fault { at, kind: kind.into(), label, repair }))
        };
        recorder.clock.sleep_until(micros(fault.at)).await;
        let struck = timeout(TAKES_EFFECT_WITHIN, self.strike(fault.kind)).await.context("it hung")??;
        let Some(Struck { at, number, label }) = struck else {
            recorder.record(Record::Untouched(kind.into()));
            return Ok(());
        };
        record(at, label, false);
        if let Some(lasts) = fault.lasts {
            recorder.clock.sleep_until(at + micros(lasts)).await;
            let healed = timeout(TAKES_EFFECT_WITHIN, self.heal(fault, number)).await;
            record(
                recorder.clock.now(),
                healed.context("its repair hung")?.context("its repair failed")?,
                true,
            );
        }
        Ok(())
    }

    /// `None` where the subject has no such part to break.
    async fn strike(&self, kind: FaultKind) -> Result<Option<Struck>> {
        if !self.subject.is_touched_by(kind) {
            return Ok(None);
        }
        let (action, target) = kind.meaning();
        let turn = self.turn.lock().await;
        let number = match target {
            Target::Holder => self.holder(action).await?,
            _ => self.subject.choose(target).await?,
        };
        let at = self.client.recorder.clock.now();
        let name = self.subject.name_of(target, number);
        let label = match action {
            Action::Stop | Action::Freeze => {
                self.endpoint(target, number).inspect(|endpoint| endpoint.set_out(true));
                let part = self.subject.part(target, number)?;
                if action == Action::Stop { part.set_stopped(true) } else { part.set_frozen(true) }.await?;
                drop(turn);
                Some(format!("{name} {}", if action == Action::Stop { "killed" } else { "frozen" }))
            }
            Action::Write => {
                // A write may rightly wait for the fill to end, and must not keep later faults waiting.
                drop(turn);
                self.write(number, at).await?;
                Some("data changed".into())
            }
            Action::Own => self.subject.suffer(kind).await?,
        };
        self.subject.prove(kind, number, &self.client.recorder).await;
        Ok(label.map(|label| Struck { at, number, label }))
    }

    async fn heal(&self, fault: &PlannedFault, number: usize) -> Result<String> {
        let (action, target) = fault.kind.meaning();
        let part = self.subject.part(target, number)?;
        let state = match action {
            Action::Stop if target == Target::Store => {
                part.set_stopped(false).await.map(|()| "back, empty")?
            }
            Action::Stop => part.set_stopped(false).await.map(|()| "back")?,
            Action::Freeze => {
                self.others_at_rest(number, fault.slack).await;
                self.subject.stop_proving(fault.kind);
                part.set_frozen(false).await.map(|()| "thawed")?
            }
            Action::Write | Action::Own => bail!("it has none"),
        };
        self.endpoint(target, number).inspect(|endpoint| endpoint.set_out(false));
        Ok(format!("{} {state}", self.subject.name_of(target, number)))
    }

    fn endpoint(&self, target: Target, number: usize) -> Option<&Endpoint> {
        self.client.target.fleet(Stream::Herd).0.get(number).filter(|_| target == Target::Holder)
    }

    /// The node in service whose query has run longest. A write needs the data to have been read, and as much of
    /// the query as it can have. The other faults wait for a crowd.
    async fn holder(&self, action: Action) -> Result<usize> {
        let is_due = |query: &Loading| {
            let is_out = self.endpoint(Target::Holder, query.node).is_some_and(Endpoint::is_out);
            !is_out && (query.has_a_crowd || (action == Action::Write && query.has_read))
        };
        let appears = async {
            loop {
                match self.subject.loading(&self.client.recorder).into_iter().find(is_due) {
                    Some(query) => return query.node,
                    None => sleep(POLL).await,
                }
            }
        };
        timeout(HOLDER_APPEARS_WITHIN, appears).await.ok().context("no instance was loading")
    }

    /// Not at the holder, which could notice in its own memory what a fleet would not.
    async fn write(&self, holder: usize, at: Micros) -> Result<()> {
        let arrival = Arrival { index: holder as u64 + 1, offset: 0, key: Key::HOT };
        self.writes_under_way.update(|writes| writes + 1);
        let write = self.client.clone().send(Stream::Write, at, arrival, None).await;
        self.writes_under_way.update(|writes| writes - 1);
        ensure!(write.failure.is_none(), "the write was not acknowledged");
        Ok(())
    }

    /// A write or a fill that came after the thaw would hide what the frozen instance then stores.
    async fn others_at_rest(&self, frozen: usize, slack: Duration) {
        let began = Instant::now();
        let mut busy_at = began;
        while began.elapsed() < slack && busy_at.elapsed() <= AT_REST {
            let is_loading =
                self.subject.loading(&self.client.recorder).iter().any(|query| query.node != frozen);
            if is_loading || self.writes_under_way.get() > 0 {
                busy_at = Instant::now();
            }
            sleep(POLL).await;
        }
    }
}
