//! The control: a scenario's load on a warm cache. It is lowered until the service bears it with nothing wrong.
//!
//! No answer may take over a third of the SLO. The herd is lowered to no fewer than 36 users. If that
//! is not enough, the default SLO is raised, by up to two and a half times. `--slo` is never changed.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::host::progress;
use crate::judge;
use crate::model::history::History;
use crate::model::summary::{Summary, Verdict};
use crate::model::units::{count, shown};
use crate::study::{Made, Next, Study};
use crate::subject::app::{Pace, Trial, Watch};

/// The load is divided by each of these in turn.
const DIVISORS: [u32; 4] = [1, 3, 10, 1000];
/// A default SLO is raised by at most this much, for a service that is slow with the lightest load.
const MOST_RAISED: f64 = 2.5;
const TOO_MANY_REQUESTS: u16 = 429;

pub(super) struct Control<'a> {
    /// Those still to be tried, the lightest first.
    loads: Vec<(u32, Trial)>,
    folder: &'a Path,
    /// What was wrong with the last load that failed.
    missed: Option<String>,
    /// How far the SLO may be raised, which is not at all if the user gave it.
    longest_slo: Duration,
    pub raised_slo: Option<Duration>,
    /// The divisor, or why no load will do.
    pub found: Result<u32, String>,
    pub note: Option<(&'static str, String)>,
    /// What its queries call for, since a warm cache should need none.
    pub watch: Watch,
}

impl<'a> Control<'a> {
    pub fn new(full: &Trial, folder: &'a Path, default_slo: Option<Duration>) -> Self {
        let mut loads = DIVISORS.map(|divisor| (divisor, full.lighter(divisor))).to_vec();
        loads.dedup_by_key(|(_, trial)| trial.scenario.herd.users);
        loads.reverse();
        let longest_slo = default_slo.unwrap_or_default().mul_f64(MOST_RAISED);
        Self {
            loads,
            folder,
            longest_slo,
            raised_slo: None,
            missed: None,
            found: Ok(1),
            note: None,
            watch: Watch::Glance,
        }
    }
}

impl Study for Control<'_> {
    type Plan = Trial;
    const ATTEMPTS: u32 = 3;

    fn next(&mut self) -> Option<Next<Trial>> {
        let (_, trial) = self.loads.last()?;
        let users = trial.scenario.herd.users;
        let title = format!("control: {} on a warm cache", count(users.into(), "user"));
        Some(Next { title, folder: self.folder.join(format!("control.{users}")), plan: trial.clone() })
    }

    fn record(&mut self, made: Made) -> Result<()> {
        let (history, summary) = made?;
        let Some((divisor, trial)) = self.loads.pop() else { return Ok(()) };
        let users = count(trial.scenario.herd.users.into(), "user");
        if judge::audit::queries_by_itself(&history) {
            self.watch = Watch::Sure;
        } else if !history.queries.is_empty() {
            self.watch = self.watch.max(Watch::Suspicious);
        }
        // No lighter load would mend that, so the scenarios are left to show it.
        let is_miscoded = judge::audit::had_miscoded_answers(&history);
        if is_miscoded || summary.result == Verdict::Survived {
            let lowered =
                self.missed.take().map(|missed| ("Load", format!("lowered to {users}, because {missed}")));
            let miscoded = ("Answers", "some from the warm cache are not encoded as their head says".into());
            self.note = is_miscoded.then_some(miscoded).or(lowered);
            self.found = Ok(divisor);
            self.loads.clear();
            return Ok(());
        }
        let fault = judge::audit::harm(&history, &summary).unwrap_or(summary.reason.clone());
        progress::step(format_args!("  {fault}"));
        let missed = self.missed.insert(format!("with {users} on a warm cache, {fault}"));
        let needed = Pace::slo_for(summary.requests.max_ms.unwrap_or_default());
        let is_only_slow = summary.result == Verdict::Lost && summary.requests.failed == 0;
        if self.loads.is_empty() && is_only_slow && needed <= self.longest_slo {
            self.note = Some((
                "Load",
                format!("{users}, and the SLO is raised to {}, because {missed}", shown(needed)),
            ));
            self.raised_slo = Some(needed);
            self.found = Ok(divisor);
            return Ok(());
        }
        let is_limited = summary.requests.statuses.contains_key(&TOO_MANY_REQUESTS);
        self.found = Err(format!(
            "the control failed, since {}{missed}: {}",
            if is_limited { "" } else { "even " },
            remedy(&history, &summary)
        ));
        // A lighter load would only meet the same limit later, in a scenario.
        self.loads.retain(|_| !is_limited);
        Ok(())
    }
}

fn remedy(history: &History, summary: &Summary) -> String {
    let requests = &summary.requests;
    let is_only_slow =
        history.requests.iter().all(|request| request.status.is_none() || request.failure.is_none());
    match summary.doubts.first() {
        _ if requests.statuses.contains_key(&TOO_MANY_REQUESTS) => {
            "the service limits its rate, and all of the audit's users come from one address, so lift that limit for the audit".into()
        }
        Some(doubt) => doubt.remedy.clone(),
        None if is_only_slow => {
            let seconds = Pace::slo_for(requests.max_ms.unwrap_or_default()).as_secs();
            format!("raise --slo to {seconds}s or more, or give the service more workers")
        }
        None => "the service fails under this load with no miss at all, so give it more workers or connections".into(),
    }
}
