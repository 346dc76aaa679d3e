//! Reads into today's fields what earlier histories said only in words, or under other names.

use super::{Counting, Doubt, History, micros, millis};
use crate::model::term;

const NO_WARMER: &str = "This strategy has no warmer, so there was none to stop.";
/// Runs that name no window were ended after this much calm.
const FIRST_RECOVERY_WINDOW_MS: f64 = 2000.0;

impl History {
    /// Changes nothing in a history that has those fields.
    pub(super) fn migrate(&mut self) {
        let rules = &mut self.header.rules;
        term::migrate_survival(&mut rules.survive);
        term::migrate(&mut rules.require);
        term::migrate(&mut rules.premise);
        rules.requires_default |= matches!(rules.counting, Counting::Estimated | Counting::Unseen);
        rules.recovery_window_ms.get_or_insert(FIRST_RECOVERY_WINDOW_MS);
        self.migrate_count();
        self.migrate_faults();
        for doubt in &mut self.doubts {
            doubt.of_generator |= doubt.problem.contains("shard");
        }
        let stall = self.header.settings.iter().find(|(name, _)| name == "stall");
        let hold = stall.and_then(|(_, how)| humantime::parse_duration(how.rsplit_once(" for ")?.1).ok());
        self.header.stall_ms = self.header.stall_ms.or(hold.map(|hold| millis(micros(hold))));
    }

    fn migrate_count(&mut self) {
        let is_unbounded =
            |count: &&mut super::OriginCount| !count.exact && count.at_most.is_none() && count.gap.is_none();
        let Some(count) = self.origin_count.as_mut().filter(is_unbounded) else { return };
        let queries = count.queries.unwrap_or(self.queries.len() as u64);
        let was_complete = match self.header.rules.counting {
            Counting::Sampled => true,
            Counting::Estimated => [&format!("pg_stat_statements ({queries})"), "the counter"]
                .iter()
                .any(|method| count.method.starts_with(method)),
            _ => return,
        };
        if was_complete && !self.notes.iter().any(|note| note.starts_with("The count is short")) {
            count.at_most = Some(queries);
        } else {
            let remedy = "run it again with this version of stampede";
            count.gap = Some(Doubt::new("quick queries could have run unseen", remedy));
        }
    }

    fn migrate_faults(&mut self) {
        if self.notes.extract_if(.., |note| note == NO_WARMER).count() > 0 {
            self.untouched.push("stop-warmer".into());
        }
        let is_untouched = |kind: &str| match (self.header.strategy.as_deref(), kind) {
            (Some(strategy), "kill-lock-node") => strategy != "redlock",
            (Some("none"), "kill-redis" | "freeze-redis" | "invalidate-all") => true,
            _ => false,
        };
        let idle = self.faults.extract_if(.., |fault| is_untouched(&fault.kind));
        self.untouched.extend(idle.filter(|fault| !fault.repair).map(|fault| fault.kind));
    }
}
