//! The entries of a scenario's timeline.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlannedFault {
    pub kind: FaultKind,
    #[serde(with = "humantime_serde")]
    pub at: Duration,
    /// How long until it is repaired. Without this it lasts to the end.
    #[serde(default, rename = "for", with = "humantime_serde")]
    pub lasts: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    KillRedis,
    FreezeRedis,
    KillLockNode,
    StopPostgres,
    /// The instance whose origin query is running.
    KillHolder,
    FreezeHolder,
    /// The hot key's data changes, and the key is invalidated.
    Write,
    /// The same, in the middle of an origin query.
    RacingWrite,
    InvalidateAll,
    StopWarmer,
}

impl PlannedFault {
    pub fn end(&self) -> Duration {
        self.at.saturating_add(self.lasts.unwrap_or_default())
    }
}

impl FaultKind {
    pub fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| Some(name.as_str()?.to_owned())).unwrap_or_default()
    }

    pub fn can_be_repaired(self) -> bool {
        !self.writes() && !matches!(self, Self::KillHolder | Self::InvalidateAll | Self::StopWarmer)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::RacingWrite)
    }
}
