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
    /// How long it may wait for the service: a thaw until the other instances have done their part, and a write in
    /// an outage until every reader has been answered.
    #[serde(skip)]
    pub slack: Duration,
    /// A write waits until the one before has been over for this long, and no fill is running.
    #[serde(skip)]
    pub spacing: Duration,
    /// A write's commit and its invalidations are made late.
    #[serde(skip)]
    pub is_delayed: bool,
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
    Leave,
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
    Connections,
    Users,
    Instances,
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
        /// Every connection to Redis and to Postgres is closed. Both keep their data.
        CutConnections = "cut-connections",
        /// One more user comes ahead of the herd, starts the fill, and disconnects.
        CallerLeaves = "caller-leaves",
        /// In place of any load, users of different kinds fill the cache and read it in turn.
        OtherUsers = "other-users",
        /// Every instance is killed and started again at once. Redis keeps its data.
        RestartInstances = "restart-instances",
    }
}

impl PlannedFault {
    pub fn new(kind: FaultKind, at: Duration) -> Self {
        Self { kind, at, lasts: None, slack: Duration::ZERO, spacing: Duration::ZERO, is_delayed: false }
    }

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
            Self::CutConnections => (Action::Own, Target::Connections),
            Self::CallerLeaves => (Action::Leave, Target::Holder),
            Self::OtherUsers => (Action::Own, Target::Users),
            Self::RestartInstances => (Action::Own, Target::Instances),
        }
    }

    /// Whether the service has to find its way back to a server afterwards.
    pub fn disconnects(self) -> bool {
        self.is_outage() || self == Self::CutConnections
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
            Target::Users => "sign-in, language or encoding",
            _ => "such part",
        }
    }

    pub fn writes(self) -> bool {
        self.meaning().0 == Action::Write
    }
}
