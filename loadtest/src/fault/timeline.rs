//! Carries out a scenario's faults. Each is written once, and strikes whichever subject has its target.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Caller;
use super::writer::{Servers, Writer};
use crate::host::waiting;
use crate::load::{Client, Endpoint};
use crate::model::history::{Fault, Micros, Record, Stream, micros};
use crate::model::scenario::{Action, PlannedFault, Target};
use crate::model::units::shown;
use crate::subject::{Loading, Subject};

const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(30);
/// A cold instance may take a while to reach its query.
const HOLDER_APPEARS_WITHIN: Duration = Duration::from_secs(10);
/// Longer than from a write's answer to the next reader's query.
const AT_REST: Duration = Duration::from_millis(200);

struct Timeline<'a> {
    subject: &'a dyn Subject,
    client: &'a Arc<Client>,
    /// Faults that wait for one fill strike in their order.
    turn: Mutex<()>,
    writer: Writer<'a>,
    caller: &'a Caller,
}

/// A fault that has taken effect.
struct Struck {
    at: Micros,
    /// Which of the target's kind it hit.
    number: usize,
    label: String,
}

/// Applies and heals each at its planned times, and records whether it took effect.
pub async fn carry_out(
    faults: &[PlannedFault],
    subject: &dyn Subject,
    client: &Arc<Client>,
    caller: &Caller,
) {
    let timeline =
        Timeline { subject, client, turn: Mutex::default(), writer: Writer::new(subject, client), caller };
    let each = faults.iter().map(async |fault| {
        if let Err(why) = timeline.follow(fault).await {
            client.recorder.doubt(
                format!(
                    "the fault {} at {} did not take effect ({why:#})",
                    fault.kind.name(),
                    shown(fault.at)
                ),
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
        // A write ends with its client's timeout, however long that is.
        let limit = if fault.kind.writes() { Duration::MAX } else { TAKES_EFFECT_WITHIN };
        let struck = timeout(limit, self.strike(fault)).await.context("it hung")??;
        let Some(Struck { at, number, label }) = struck else {
            recorder.record(Record::Untouched(kind.into()));
            return Ok(());
        };
        record(at, label, false);
        let servers = |state| fault.kind.disconnects().then(|| self.writer.servers.set(state));
        servers(if fault.kind.is_outage() { Servers::Out } else { Servers::Back });
        if let Some(lasts) = fault.lasts {
            recorder.clock.sleep_until(at + micros(lasts)).await;
            let healed = timeout(TAKES_EFFECT_WITHIN, self.heal(fault, number)).await;
            let (at, label) = healed.context("its repair hung")?.context("its repair failed")?;
            record(at, label, true);
            servers(Servers::Back);
        }
        Ok(())
    }

    /// `None` where the subject has no such part to break.
    async fn strike(&self, fault: &PlannedFault) -> Result<Option<Struck>> {
        let kind = fault.kind;
        if !self.subject.is_touched_by(kind) {
            return Ok(None);
        }
        let (action, target) = kind.meaning();
        let turn = self.turn.lock().await;
        let number = match target {
            Target::Holder => self.holder(action).await?,
            _ => self.subject.choose(target).await?,
        };
        let mut at = self.client.recorder.clock.now();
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
                let (sent, is_taken) =
                    self.writer.write(fault, (target == Target::Holder).then_some(number)).await?;
                at = sent;
                Some(if is_taken { "data changed" } else { "write refused" }.into())
            }
            Action::Leave => self.caller.leave().map(|()| Some("the caller left".into()))?,
            Action::Own => self.subject.suffer(kind).await?,
        };
        self.subject.prove(kind, number, &self.client.recorder).await;
        Ok(label.map(|label| Struck { at, number, label }))
    }

    /// Returns from when the target could work again, and a label.
    async fn heal(&self, fault: &PlannedFault, number: usize) -> Result<(Micros, String)> {
        let clock = self.client.recorder.clock;
        let (action, target) = fault.kind.meaning();
        let part = self.subject.part(target, number)?;
        let (at, state) = match action {
            Action::Stop => {
                part.set_stopped(false).await?;
                (clock.now(), if target == Target::Store { "back, empty" } else { "back" })
            }
            Action::Freeze => {
                self.others_at_rest(number, fault.slack).await;
                self.subject.stop_proving(fault.kind);
                // It may run before we do again, and what it does then must not be dated within the freeze.
                let at = clock.now();
                part.set_frozen(false).await?;
                (at, "thawed")
            }
            Action::Write | Action::Leave | Action::Own => bail!("it has none"),
        };
        self.endpoint(target, number).inspect(|endpoint| endpoint.set_out(false));
        Ok((at, format!("{} {state}", self.subject.name_of(target, number))))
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
        let mut due = None;
        waiting::until(HOLDER_APPEARS_WITHIN, || {
            due = self.subject.loading(&self.client.recorder).into_iter().find(is_due);
            due.is_some()
        })
        .await;
        due.map(|query| query.node).context("no instance was loading")
    }

    /// A write or a fill that came after the thaw would hide what the frozen instance then stores.
    async fn others_at_rest(&self, frozen: usize, slack: Duration) {
        let is_loading =
            || self.subject.loading(&self.client.recorder).iter().any(|query| query.node != frozen);
        waiting::until_rested(slack, AT_REST, || is_loading() || self.writer.under_way.get() > 0).await;
    }
}
