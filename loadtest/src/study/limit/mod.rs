//! The limits of one subject: the warm limit, then the recovery limit below it, then how far a collapse must be shed.
//! What comes next follows from the trials so far and nothing else, so a search that was stopped can go on.
//!
//! 1. Each trial starts warm and calm, and its requests arrive on schedule whatever the service does. One without the
//!    fault lasts 10 s.
//! 2. The rate is doubled or halved until one trial has held and one has failed. That bracket is halved until it is
//!    within 10%.
//! 3. Both edges are tried again. If the two trials of an edge disagree, a third decides, and the search goes on from
//!    there.
//! 4. The recovery limit is sought in the same way, up to the warm limit.
//! 5. The service is collapsed at twice the rate that failed. After the deadline, the rate goes to the recovery
//!    limit, and down by a tenth each 5 s until it heals.
//!
//! On Linux, each of our own service's fills sums orders until it has had its CPU time. So the origin's capacity
//! holds still on a machine whose speed does not. With few CPUs the service may use Postgres's too. It then has one
//! thread, or a collapse would take the origin's core away.
//!
//! A limit is at least so much where this machine gave out first. A trial is then void: the generator fell behind, or
//! the service failed while the CPUs were 85% busy and the origin was not full. In a collapse every request needs a
//! new connection, so a search also ends at 2,000 requests a second for each CPU, or sooner if ports or file
//! descriptors are few. `--max-rate` sets another end.
//!
//! The SLO and the client's timeout are 1 s, or three query times if that is more. If the keys that could be filled
//! before the deadline carry under a tenth of the traffic, the search is refused. A process that is far behind on its
//! CPUs can take Redis for silent: `shield` then keeps its fills in memory, and makes them again later.

mod bench;
mod plan;
mod resume;
mod search;
#[cfg(test)]
mod tests;

use anyhow::Result;

pub use bench::Bench;
pub use plan::{Refill, SearchPlan};
pub use resume::{Folder, read, recipe};

use super::{Made, Next, Study};
use crate::judge;
use crate::model::limit::{Bracket, Found, Trial, per_second};
use crate::model::scenario::Scenario;
use search::{Outcome, Step, rounded};

/// For a trial that has no edge to confirm, while it is void.
const ATTEMPTS: usize = 3;
/// Where a scenario has no steady readers of its own.
const FIRST_RATE: u32 = 100;
const OF_ONE_TRIAL: [&str; 3] = ["Scenario", "Steady readers", "Seed"];

/// How far a search goes.
#[derive(Clone, Copy)]
pub enum Reach {
    UpTo(u32),
    OfTheMachine(u32),
    /// One trial with the fault, at this rate.
    At(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wanted {
    Warm(u32),
    Faulted(u32),
    Shedding { from: u32, first_step: u32 },
}

pub struct Search<'a> {
    plan: &'a SearchPlan,
    reach: Reach,
    folder: &'a Folder,
    found: Found,
    /// The trial that is being made, and its folder.
    current: (Wanted, String),
    /// Told of all that has been found, after each trial.
    hear: &'a mut dyn FnMut(&Found) -> Result<()>,
}

impl<'a> Search<'a> {
    pub fn new(
        plan: &'a SearchPlan,
        reach: Reach,
        folder: &'a Folder,
        found: Found,
        hear: &'a mut dyn FnMut(&Found) -> Result<()>,
    ) -> Self {
        Self { plan, reach, folder, found, current: (Wanted::Warm(0), String::new()), hear }
    }

    fn scenario(&self, wanted: Wanted) -> Scenario {
        match wanted {
            Wanted::Warm(rate) => self.plan.warm(rate),
            Wanted::Faulted(rate) => self.plan.faulted(rate),
            Wanted::Shedding { from, first_step } => self.plan.shedding(from, first_step),
        }
    }
}

/// Fills in the limits that the trials have settled.
pub fn conclude(plan: &SearchPlan, reach: Reach, found: &mut Found) {
    advance(plan, reach, found);
}

fn advance(plan: &SearchPlan, reach: Reach, found: &mut Found) -> Option<Wanted> {
    (found.warm, found.recovery, found.heals_below) = Default::default();
    let wanted = match reach {
        Reach::At(rate) => try_once(rate, found),
        Reach::UpTo(highest) => find_limits(plan, highest, "--max-rate allows no more", found).err(),
        Reach::OfTheMachine(highest) => {
            let why = "no more is tried on this machine, unless --max-rate is given";
            find_limits(plan, highest, why, found).err()
        }
    };
    found.warm_limit = found.warm.limit();
    found.recovery_limit = found.recovery.limit();
    let limits = found
        .recovery_limit
        .zip(found.warm.held)
        .filter(|_| found.warm.is_closed() && found.recovery.is_closed());
    found.ratio = limits.map(|(recovery, warm)| (1e4 * f64::from(recovery) / f64::from(warm)).round() / 1e4);
    wanted
}

fn try_once(rate: u32, found: &mut Found) -> Option<Wanted> {
    let tried = || found.trials.iter().filter(|trial| trial.faulted && !trial.sheds && trial.rate == rate);
    found.recovery = match tried().find(|trial| trial.void.is_none()) {
        Some(trial) if trial.held => {
            Bracket { held: Some(rate), failed: None, bound: Some("--at tries one rate".into()) }
        }
        Some(_) => Bracket { failed: Some(rate), ..Bracket::default() },
        None if tried().count() < ATTEMPTS => return Some(Wanted::Faulted(rate)),
        None => Bracket { bound: tried().find_map(|trial| trial.void.clone()), ..Bracket::default() },
    };
    None
}

/// The error is the trial that is needed next.
fn find_limits(plan: &SearchPlan, highest: u32, why: &str, found: &mut Found) -> Result<(), Wanted> {
    let usual = plan.scenario().steady.rate;
    let first = if usual > 0.0 { rounded(usual) } else { FIRST_RATE };
    found.warm = bracket(&found.trials, false, first, highest).map_err(Wanted::Warm)?;
    let Some(warm) = found.warm.held else { return Ok(()) };
    if found.warm.failed.is_none() {
        found.warm.bound.get_or_insert_with(|| why.into());
    }

    // The recovery limit mostly lies between these two, so this is the fewest doublings from any.
    let first = rounded((plan.capacity * f64::from(warm)).sqrt());
    found.recovery = bracket(&found.trials, true, first, warm).map_err(Wanted::Faulted)?;
    if found.recovers_from_all_it_holds() {
        found.recovery = found.warm.clone();
        return Ok(());
    }

    let Some((first_step, failed)) = found.recovery.held.zip(found.recovery.failed) else { return Ok(()) };
    let attempts = found.trials.iter().filter(|trial| trial.sheds).count();
    // Well beyond the edge, or the collapse would be the mildest there is.
    let rates = [(2 * failed).min(warm), failed];
    match (found.shed_collapse(), rates.get(attempts)) {
        (Some(trial), _) => found.heals_below = trial.healed_at,
        (None, Some(from)) => return Err(Wanted::Shedding { from: *from, first_step }),
        (None, None) => {}
    }
    Ok(())
}

/// The error is the rate to try next.
fn bracket(trials: &[Trial], faulted: bool, first: u32, highest: u32) -> Result<Bracket, u32> {
    let own = || trials.iter().filter(|trial| trial.faulted == faulted && !trial.sheds);
    let outcome = |trial: &Trial| match (&trial.void, trial.held) {
        (Some(_), _) => (trial.rate, Outcome::Void),
        (None, true) => (trial.rate, Outcome::Held),
        (None, false) => (trial.rate, Outcome::Failed),
    };
    match search::step(first, highest, own().map(outcome)) {
        Step::Try(rate) => Err(rate),
        Step::Done(held, Some((rate, Outcome::Void))) => {
            let why = own().filter(|trial| trial.rate == rate).find_map(|trial| trial.void.as_ref());
            let failures = own().filter(|trial| trial.rate >= rate && outcome(trial).1 == Outcome::Failed);
            let never_held = |rate: &u32| !own().any(|trial| trial.held && trial.rate >= *rate);
            let failed = failures.map(|trial| trial.rate).filter(never_held).min();
            Ok(Bracket { held, failed, bound: why.map(|why| format!("at {} {why}", per_second(rate))) })
        }
        Step::Done(held, failed) => Ok(Bracket { held, failed: failed.map(|(rate, _)| rate), bound: None }),
    }
}

impl Study for Search<'_> {
    /// With the number of the trial, from which its seed follows.
    type Plan = (Scenario, u64);

    fn next(&mut self) -> Option<Next<Self::Plan>> {
        let wanted = advance(self.plan, self.reach, &mut self.found)?;
        let (rate, kind, words) = match wanted {
            Wanted::Warm(rate) => (rate, "warm", "warm"),
            Wanted::Faulted(rate) => (rate, "fault", "with the fault"),
            Wanted::Shedding { from, .. } => (from, "shed", "with the fault, and then ever less"),
        };
        let number = self.found.trials.len() + 1;
        let name = self.folder.next_trial(&self.found.subject, &format!("{number:02}-{rate}-{kind}"));
        let title = format!("{}, trial {number}: {}, {words}", self.found.subject, per_second(rate));
        let folder = self.folder.path.join(&name);
        self.current = (wanted, name);
        Some(Next { title, folder, plan: (self.scenario(wanted), number as u64) })
    }

    fn record(&mut self, made: Made) -> Result<()> {
        let (history, summary) = made?;
        let (wanted, folder) = self.current.clone();
        let faulted = !matches!(wanted, Wanted::Warm(_));
        let trial =
            judge::limit::trial(&history, &summary, &self.scenario(wanted), self.plan.capacity, faulted);
        let found = &mut self.found;
        found.trials.push(Trial { folder, ..trial });
        let settings = history.header.settings.into_iter().chain(history.header.versions);
        found.settings = settings.filter(|(name, _)| !OF_ONE_TRIAL.contains(&name.as_str())).collect();
        for note in history.notes {
            // Counts differ from one trial to the next, and each trial's own report has them.
            let words = |note: &str| note.replace(|c: char| c.is_ascii_digit() || ",.".contains(c), "");
            if found.notes.iter().all(|known| words(known) != words(&note)) {
                found.notes.push(note);
            }
        }
        advance(self.plan, self.reach, found);
        (self.hear)(found)
    }
}
