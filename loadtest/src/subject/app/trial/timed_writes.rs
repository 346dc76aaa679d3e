//! Gives their times to the writes that do not come during a fill: in turn, in an outage, or after one.

use std::time::Duration;

use super::table::{AHEAD, SLACK};
use super::{Ending, Pace, Trial};
use crate::model::scenario::{Audit, PlannedFault, When};
use crate::subject::app::AuditPlan;
use crate::subject::app::map::Page;

/// Readers stay for this long once the terms allow no old value: several on each instance.
const LOOK: Duration = Duration::from_millis(500);
/// A commit is late by this, and by twice a cold request, so that a whole fill fits in the gap.
const LEAST_COMMIT_DELAY: Duration = Duration::from_millis(200);
const LONGEST_COMMIT_DELAY: Duration = Duration::from_secs(2);
const TURNS: std::ops::RangeInclusive<u16> = 2..=4;
/// A reader who takes longer in an outage is waiting for Redis, and will store nothing.
const READERS_END_WITHIN: Duration = Duration::from_secs(4);
/// From the start of a cut until the write. A quarter of it is the cut itself.
const RECONNECTS_WITHIN: Duration = Duration::from_millis(2000);

impl Trial {
    pub(super) fn time_writes(&mut self, table: &Audit, plan: &AuditPlan, page: &Page, pace: Pace) {
        let cold = pace.fill.saturating_sub(pace.query).max(page.cold.took.min(pace.query));
        self.commit_delay = (LEAST_COMMIT_DELAY + 2 * cold).min(LONGEST_COMMIT_DELAY);
        let Some((place, when)) =
            table.faults.iter().enumerate().find_map(|(place, it)| Some((place, it.when?)))
        else {
            return;
        };
        let scenario = &mut self.scenario;
        let trigger = scenario.trigger_at;
        let write = scenario.faults.remove(place);
        let watched = plan.stale_ok.max(Duration::from_secs(1)) + LOOK;
        let repaired = scenario.faults.iter().map(PlannedFault::end).fold(trigger, Duration::max);
        let (writes, stay) = match when {
            When::InTurn => {
                let turn = |turn: u16| PlannedFault {
                    at: trigger + AHEAD + (watched + self.commit_delay) * turn.into(),
                    spacing: watched,
                    is_delayed: true,
                    ..write
                };
                ((0..scenario.instances.clamp(*TURNS.start(), *TURNS.end())).map(turn).collect(), watched)
            }
            When::InOutage => {
                // Or a service would pass whose timeout for Redis is longer than the outage.
                for outage in scenario.faults.iter_mut().filter(|fault| fault.kind.is_outage()) {
                    outage.lasts =
                        table.faults.iter().find(|it| it.kind == outage.kind).and_then(|it| it.lasts);
                    outage.slack = READERS_END_WITHIN + scenario.client.timeout;
                }
                // A reader's fill that reached Redis as it returned would hide a lost invalidation.
                scenario.steady.follows_faults = true;
                let at = trigger + scenario.herd.window + AHEAD;
                (
                    vec![PlannedFault { at, slack: READERS_END_WITHIN, ..write }],
                    plan.stale_ok_after_outage() + LOOK,
                )
            }
            When::AfterOutage => (vec![PlannedFault { at: repaired + RECONNECTS_WITHIN, ..write }], watched),
        };
        scenario.faults.extend(writes);
        scenario.duration = trigger;
        scenario.recovery_wait = READERS_END_WITHIN + scenario.client.timeout + stay + SLACK;
        self.ending = Some(Ending::AfterAWrite(stay));
        if when != When::InTurn {
            // A slow fill that met the write would be another scenario's loss.
            self.hold = Some(Duration::ZERO);
        }
    }
}
