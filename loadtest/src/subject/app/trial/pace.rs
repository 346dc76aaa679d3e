//! The times that every scenario of a page shares.

use std::time::Duration;

use super::holds::{Aim, brief_holds};
use crate::subject::app::AuditPlan;
use crate::subject::app::map::{Entry, Page};

/// What was measured counts in these steps, so that two audits of one service mostly get the same terms.
const STEP: Duration = Duration::from_millis(250);
const SLO_TO_FILL: u32 = 3;
const SHORTEST_SLO: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Pace {
    pub query: Duration,
    /// A whole cold request.
    pub fill: Duration,
    pub slo: Duration,
}

impl Pace {
    /// The SLO must be so many times the slowest answer from a warm cache.
    pub const SLO_TO_WARM: f64 = 3.0;

    /// The SLO that a service needs, if a warm cache answered this late.
    pub fn slo_for(slowest_ms: f64) -> Duration {
        Duration::from_secs((slowest_ms * Self::SLO_TO_WARM / 1000.0) as u64 + 1)
    }

    pub fn of(plan: &AuditPlan, page: &Page) -> Self {
        let steps = |time: Duration| STEP * time.div_duration_f64(STEP) as u32;
        let aim = Aim::costliest(plan, page);
        let measured = aim.as_ref().map(|aim| aim.statement.took()).unwrap_or_default();
        // Each fill's time is the best of several, whereas the one cold request may have met a busy machine.
        let summed = page.warm.took + page.entries.iter().map(Entry::takes).sum::<Duration>();
        let cold = if page.outlives_redis() { page.cold.took } else { page.cold.took.min(summed) };
        let query = plan.query_time.max(steps(measured));
        let fill =
            query + steps(cold.saturating_sub(measured)) + brief_holds(plan, page, aim.as_ref(), query);
        Self { query, fill, slo: plan.slo.unwrap_or((SLO_TO_FILL * fill).max(SHORTEST_SLO)) }
    }
}
