//! The entries of a scenario's timeline.

use std::time::Duration;

use serde::Deserialize;

use crate::model::named;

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

named! {
    pub enum FaultKind {
        KillRedis = "kill-redis",
        FreezeRedis = "freeze-redis",
        KillLockNode = "kill-lock-node",
        StopPostgres = "stop-postgres",
        /// The instance whose origin query is running.
        KillHolder = "kill-holder",
        FreezeHolder = "freeze-holder",
        /// The hot key's data changes, and the key is invalidated.
        Write = "write",
        /// The same, in the middle of an origin query.
        RacingWrite = "racing-write",
        InvalidateAll = "invalidate-all",
        StopWarmer = "stop-warmer",
        /// A replica is promoted and takes over the address. The old primary is demoted, and keeps its connections.
        FailOverRedis = "fail-over-redis",
        /// Every third product's entry goes.
        LoseEntries = "lose-entries",
    }
}

impl PlannedFault {
    pub fn end(&self) -> Duration {
        self.at.saturating_add(self.lasts.unwrap_or_default())
    }
}

impl FaultKind {
    /// Whether it takes a server away from every instance.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::KillRedis | Self::FreezeRedis | Self::StopPostgres)
    }

    pub fn can_be_repaired(self) -> bool {
        !self.writes()
            && !matches!(
                self,
                Self::KillHolder
                    | Self::InvalidateAll
                    | Self::StopWarmer
                    | Self::FailOverRedis
                    | Self::LoseEntries
            )
    }

    pub fn needs_the_first_primary(self) -> bool {
        matches!(self, Self::KillRedis | Self::FreezeRedis | Self::FailOverRedis | Self::LoseEntries)
    }

    /// What it breaks, for a reader.
    pub fn target(self) -> &'static str {
        match self {
            Self::KillLockNode => "lock nodes",
            Self::StopWarmer => "warmer",
            Self::InvalidateAll | Self::LoseEntries => "cache",
            Self::KillRedis | Self::FreezeRedis | Self::FailOverRedis => "Redis",
            _ => "such part",
        }
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::RacingWrite)
    }
}
