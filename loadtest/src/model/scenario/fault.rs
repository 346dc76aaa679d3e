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
    /// How much longer a freeze may last, until the other instances have done their part.
    #[serde(skip)]
    pub slack: Duration,
}

named! {
    /// The kinds of server that a service can depend on.
    pub enum Service {
        Postgres = "Postgres",
        Redis = "Redis",
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Stop,
    Freeze,
    Write,
    /// Each subject does it in its own way.
    Own,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Origin,
    Store,
    LockNode,
    /// The instance whose origin query is running.
    Holder,
    Data,
    Cache,
    Warmer,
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
    pub fn meaning(self) -> (Action, Target) {
        match self {
            Self::KillRedis => (Action::Stop, Target::Store),
            Self::FreezeRedis => (Action::Freeze, Target::Store),
            Self::KillLockNode => (Action::Stop, Target::LockNode),
            Self::StopPostgres => (Action::Stop, Target::Origin),
            Self::KillHolder => (Action::Stop, Target::Holder),
            Self::FreezeHolder => (Action::Freeze, Target::Holder),
            Self::Write => (Action::Write, Target::Data),
            Self::RacingWrite => (Action::Write, Target::Holder),
            Self::InvalidateAll | Self::LoseEntries => (Action::Own, Target::Cache),
            Self::StopWarmer => (Action::Own, Target::Warmer),
            Self::FailOverRedis => (Action::Own, Target::Store),
        }
    }

    /// Whether it takes a server away from every instance.
    pub fn is_outage(self) -> bool {
        matches!(self.meaning(), (Action::Stop | Action::Freeze, Target::Origin | Target::Store))
    }

    pub fn can_be_repaired(self) -> bool {
        matches!(self.meaning().0, Action::Stop | Action::Freeze) && self != Self::KillHolder
    }

    pub fn needs_the_first_primary(self) -> bool {
        matches!(self, Self::KillRedis | Self::FreezeRedis | Self::FailOverRedis | Self::LoseEntries)
    }

    /// What it breaks, for a reader.
    pub fn target(self) -> &'static str {
        match self.meaning().1 {
            Target::LockNode => "lock nodes",
            Target::Warmer => "warmer",
            Target::Cache => "cache",
            Target::Store => "Redis",
            _ => "such part",
        }
    }

    pub fn writes(self) -> bool {
        self.meaning().0 == Action::Write
    }
}
