//! What a history must show before its terms count as tested.
//!
//! `scenarios/incident.toml` says what each means. `attack` always needs `crowd` where it counts queries.

use std::str::FromStr;

use super::named;
use super::term::Term;

named! {
    pub enum Event {
        Miss = "miss",
        Crowd = "crowd",
        ReadsDuringFault = "reads-during-fault",
        MissDuringFault = "miss-during-fault",
        ReadersAfterFill = "readers-after-fill",
        ReadsAfterWrite = "reads-after-write",
        ReadsAfterOutage = "reads-after-outage",
        QueryOutlastsLease = "query-outlasts-lease",
        QueryOutlastsLockWait = "query-outlasts-lock-wait",
        PauseOutlastsLease = "pause-outlasts-lease",
        OutageOutlastsPatience = "outage-outlasts-patience",
        RestAtThaw = "rest-at-thaw",
        PoolsExceedLimit = "pools-exceed-limit",
    }
}

pub enum Premise {
    Event(Event),
    Figure(Term),
}

impl FromStr for Premise {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(['<', '>', '=']) {
            return text.parse().map(Self::Figure);
        }
        Event::ALL.into_iter().find(|event| event.name() == text.trim()).map(Self::Event).ok_or_else(|| {
            let names = Event::ALL.map(Event::name).join(", ");
            format!(
                "`{text}` is no premise: write a condition such as 'redis.evictions>0', or one of {names}"
            )
        })
    }
}
