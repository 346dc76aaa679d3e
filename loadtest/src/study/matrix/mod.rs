//! Strategies against scenarios: one grid, and the advice that follows from it.
//!
//! The advice names the simplest strategy that survived all that apply to it, and simplest means first in
//! `stampede list`.
//!
//! A scenario of one instance runs on three here, so that a lock within one process cannot pass for a shared one. Any
//! setting that you give, `--instances` included, overrides every scenario. The matrix does not take `--sql`.
//!
//! Runs of one scenario share a Postgres, unless the scenario writes to it or stops it. Redis and the instances are
//! new each time. With `--small`, a run is not made at all if its faults have nothing to break in that strategy.
//!
//! The same command again runs only the cells that have no verdict, inconclusive ones included. A saved run is used
//! only if its scenario, strategy, settings and version of stampede are the same. So you can also build a matrix up
//! in parts. The query is calibrated again at each start. `--again` runs the chosen cells anew, as you would after
//! changing the code.
//!
//! If a run cannot be made, its cell has no verdict. Three such runs in a row stop the matrix.

mod resume;

use serde::Serialize;

pub use resume::Folder;

use crate::judge::{Status, touched_nothing};
use crate::model::named;
use crate::model::summary::{Checked, Summary, Verdict};
use crate::model::units::count;
use crate::study::compare::list;
use crate::subject::demo::RunPlan;

/// The version of `matrix.json`. Fields may be added within a version.
const FORMAT: u32 = 1;

named! {
    #[derive(Default)]
    pub enum State {
        Survived = "survived",
        Lost = "lost",
        NotApplicable = "not_applicable",
        Inconclusive = "inconclusive",
        /// The run could not be made.
        Error = "error",
        #[default]
        Pending = "pending",
    }
}

impl State {
    pub fn is_judged(self) -> bool {
        matches!(self, Self::Survived | Self::Lost)
    }

    /// Whether another run could tell nothing new.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Survived | Self::Lost | Self::NotApplicable)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Cell {
    pub scenario: String,
    pub strategy: String,
    pub state: State,
    /// Why it did not survive, or has no verdict.
    pub reason: Option<String>,
    /// Relative to the matrix's own folder.
    pub folder: Option<String>,
    pub summary: Option<Summary>,
}

impl Cell {
    pub fn pending(scenario: &str, strategy: &str) -> Self {
        Self { scenario: scenario.into(), strategy: strategy.into(), ..Self::default() }
    }

    pub fn title(&self) -> String {
        format!("{} on {}", self.strategy, self.scenario)
    }

    pub fn judge(&mut self, folder: String, summary: Summary) {
        let failed: Vec<String> = summary.broken().map(Checked::broken).collect();
        (self.state, self.reason) = match summary.result {
            Verdict::Survived => (State::Survived, None),
            Verdict::Lost => (State::Lost, Some(failed.join(", "))),
            Verdict::NotApplicable => (State::NotApplicable, Some(summary.reason.clone())),
            Verdict::Inconclusive => (State::Inconclusive, Some(summary.reason.clone())),
        };
        self.folder = Some(folder);
        self.summary = Some(summary);
    }

    /// Saves a run that could show nothing, because none of its faults has anything to break.
    pub fn skip_if_untouched(&mut self, plan: &RunPlan) {
        let faults = &plan.scenario.faults;
        let is_untouched = faults.iter().all(|fault| !plan.is_touched_by(fault.kind));
        // A requirement is to be judged, and fails on such a run.
        if let Some(first) = faults.first().filter(|_| is_untouched && plan.require.is_empty()) {
            (self.state, self.reason) = (State::NotApplicable, Some(touched_nothing(first.kind.name())));
        }
    }

    pub fn fail(&mut self, error: &anyhow::Error) {
        let reason = Some(format!("{error:#}"));
        *self = Self { state: State::Error, reason, ..Self::pending(&self.scenario, &self.strategy) };
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Matrix {
    pub format: u32,
    pub name: String,
    pub command: String,
    pub scenarios: Vec<String>,
    /// Simplest first.
    pub strategies: Vec<String>,
    /// The simplest strategy that survived every scenario that applies to it.
    pub recommended: Option<String>,
    pub advice: String,
    /// A row of strategies for each scenario in turn.
    pub cells: Vec<Cell>,
}

impl Matrix {
    pub fn new(name: String, command: String, cells: Vec<Cell>) -> Self {
        let rows = || cells.chunk_by(|a, b| a.scenario == b.scenario);
        let mut matrix = Self {
            format: FORMAT,
            name,
            command,
            scenarios: rows().map(|row| row[0].scenario.clone()).collect(),
            strategies: rows().take(1).flatten().map(|cell| cell.strategy.clone()).collect(),
            recommended: None,
            advice: String::new(),
            cells,
        };
        matrix.recommended = matrix.strategies.iter().find(|name| matrix.survived_all(name)).cloned();
        matrix.advice = matrix.advise();
        matrix
    }

    pub fn rows(&self) -> impl Iterator<Item = &[Cell]> {
        self.cells.chunks(self.strategies.len().max(1))
    }

    /// The scenarios in which a strategy's cell is in a wanted state.
    pub fn scenarios_of(&self, strategy: &str, wanted: impl Fn(State) -> bool) -> Vec<&str> {
        let cells = self.cells.iter().filter(|cell| cell.strategy == strategy && wanted(cell.state));
        cells.map(|cell| cell.scenario.as_str()).collect()
    }

    fn number(&self, strategy: &str, state: State) -> usize {
        self.scenarios_of(strategy, |other| other == state).len()
    }

    /// How many scenarios are not known to leave it untouched.
    pub fn applying(&self, strategy: &str) -> usize {
        self.scenarios.len() - self.number(strategy, State::NotApplicable)
    }

    fn open(&self, strategy: &str) -> Vec<&str> {
        self.scenarios_of(strategy, |state| !state.is_settled())
    }

    fn survived_all(&self, strategy: &str) -> bool {
        let lost = self.number(strategy, State::Lost);
        self.number(strategy, State::Survived) > 0 && lost == 0 && self.open(strategy).is_empty()
    }

    fn advise(&self) -> String {
        if !self.cells.iter().any(|cell| cell.state.is_settled()) {
            return "No run has a verdict yet.".into();
        }
        let undecided = |name: &&String| self.number(name, State::Lost) == 0 && !self.open(name).is_empty();
        let simpler = self.strategies.iter().take_while(|name| Some(*name) != self.recommended.as_ref());
        let undecided: Vec<&String> = simpler.filter(undecided).collect();
        let caveat = match undecided[..] {
            [] => String::new(),
            _ => format!(" {} lost nothing so far, but some runs have no verdict.", list(&undecided)),
        };
        let most = self.strategies.iter().rev().max_by_key(|name| self.number(name, State::Survived));
        match (&self.recommended, most.filter(|name| self.number(name, State::Survived) > 0)) {
            (Some(name), _) => {
                let all = match self.number(name, State::Survived) {
                    1 => "the scenario".into(),
                    2 => "both scenarios".into(),
                    all => format!("all {all} scenarios"),
                };
                let scope =
                    if self.applying(name) < self.scenarios.len() { " that could touch it" } else { "" };
                format!("Of those tried, {name} is the simplest strategy that survived {all}{scope}.{caveat}")
            }
            (None, Some(name)) => format!(
                "No strategy is known to survive every scenario; {name} came nearest, with {} of {}.{caveat}",
                self.number(name, State::Survived),
                self.applying(name)
            ),
            (None, None) => format!("No strategy is known to survive any scenario.{caveat}"),
        }
    }

    /// What a strategy lost, and where it has no verdict.
    pub fn record(&self, strategy: &str) -> String {
        let lost = self.scenarios_of(strategy, |state| state == State::Lost);
        let lost = if lost.is_empty() { "lost nothing".into() } else { format!("lost {}", list(&lost)) };
        let lost = match &self.scenarios_of(strategy, |state| state == State::NotApplicable)[..] {
            [] => lost,
            untouched => format!("{lost}; was not touched by {}", list(untouched)),
        };
        match &self.open(strategy)[..] {
            [] => lost,
            open => format!("{lost}; no verdict on {}", list(open)),
        }
    }

    /// What must be mended before the matrix can be relied on, and the requirements that failed.
    pub fn troubles(&self) -> Vec<String> {
        let mut troubles = Vec::new();
        for cell in &self.cells {
            let who = cell.title();
            let reason = cell.reason.as_ref().filter(|_| !cell.state.is_settled());
            troubles.extend(reason.map(|reason| format!("{who} has no verdict: {reason}.")));
            let failed = cell.summary.iter().flat_map(Summary::required).filter(|check| check.failed());
            troubles.extend(failed.map(|check| format!("{who} failed the requirement {}.", check.broken())));
        }
        let open = self.cells.iter().filter(|cell| !cell.state.is_settled()).count() as u64;
        troubles.extend(
            (open > 0).then(|| {
                format!("The same command again runs the {} without a verdict.", count(open, "cell"))
            }),
        );
        troubles
    }

    pub fn status(&self) -> Status {
        let unrun = |cell: &Cell| if cell.state.is_settled() { Status::Held } else { Status::Unproven };
        let status = |cell: &Cell| cell.summary.as_ref().map_or(unrun(cell), Status::of);
        self.cells.iter().map(status).max().unwrap_or(Status::Unproven)
    }
}
