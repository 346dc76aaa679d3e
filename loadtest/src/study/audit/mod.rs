//! A whole audit: set up, discover, run the control, then each scenario on fresh instances.

mod results;

use std::path::Path;

use anyhow::{Result, anyhow};

pub use results::{Audit, Entry};

use crate::engine::{self, Output};
use crate::host::{folder, interrupt, progress};
use crate::judge;
use crate::model::history::History;
use crate::model::scenario::{Scenario, ScenarioFile};
use crate::model::secrets;
use crate::model::summary::{Summary, Verdict};
use crate::model::units::{count, shown};
use crate::subject::app::{AuditPlan, Findings, Lease, Pace, PlainWrite, Stage, Trial, Untried};

/// The load is divided by each of these in turn, until the control passes.
const DIVISORS: [u32; 4] = [1, 3, 10, 1000];
/// A run whose load fell behind says nothing about the service, so it is made again.
const ATTEMPTS: u32 = 3;
const KEYS_SHOWN: usize = 4;

pub struct Chosen {
    pub file: ScenarioFile,
    pub scenario: Scenario,
    /// The user asked for it by name, so it must apply.
    pub is_named: bool,
    pub is_accepted: bool,
}

pub struct Auditor<'a> {
    pub plan: &'a AuditPlan,
    pub folder: &'a Path,
    /// Judges a history, and saves its summary and report in its folder.
    pub conclude: &'a dyn Fn(&Path, &History) -> Result<Summary>,
}

impl Auditor<'_> {
    pub async fn run(&self, chosen: &[Chosen]) -> Result<Audit> {
        let mut stage = Stage::start(self.plan).await?;
        let audit = self.conduct(&mut stage, chosen).await;
        progress::step("stopping the servers");
        stage.remove_containers().await;
        audit
    }

    async fn conduct(&self, stage: &mut Stage<'_>, chosen: &[Chosen]) -> Result<Audit> {
        progress::step("starting one instance, to see what it caches");
        let found = interrupt::unless(stage.discover()).await?;
        let (stage, pace) = (&*stage, Pace::of(self.plan, &found));
        let mut audit = Audit::new(self.plan, stage.versions.clone());
        for (name, value) in describe(stage, &found, pace) {
            audit.note(name, value);
        }
        let mut trials: Vec<_> =
            chosen.iter().map(|it| Trial::fit(&it.scenario, self.plan, &found)).collect();

        if trials.iter().flatten().any(Trial::writes) {
            let (write, took) = interrupt::unless(stage.try_write()).await?;
            // Otherwise a write that was merely slow would pass for one that rightly waits for the fill.
            if 2 * took > pace.query {
                let reason = format!(
                    "a write takes {}, which is too long to land inside the query: raise --query-time",
                    shown(took)
                );
                give_up(&mut trials, Trial::races_a_write, &reason);
            }
            match write {
                PlainWrite::Shows => audit.note("A plain write", "shows in the next answers".into()),
                PlainWrite::ShowsOnlyAfterAMiss => {
                    audit.note("A plain write", "does not show until the entry is filled again".into());
                    audit.writes_never_invalidate = true;
                }
                PlainWrite::NeverShows => give_up(&mut trials, Trial::writes, UNSEEN_WRITE),
            }
        }
        let divisor = self.control(stage, &found, &mut trials, &mut audit).await?;

        for (chosen, trial) in chosen.iter().zip(trials) {
            let entry = match trial {
                Ok(trial) => self.try_scenario(stage, &found, chosen, &trial.lighter(divisor)).await?,
                Err(Untried::NotApplicable(reason)) => Entry::untried(chosen, Verdict::NotApplicable, reason),
                Err(Untried::Inconclusive(reason)) => Entry::untried(chosen, Verdict::Inconclusive, reason),
            };
            audit.results.push(entry);
        }
        Ok(audit)
    }

    /// Returns by how much the load must be divided for the service to bear it when nothing is wrong.
    async fn control(
        &self,
        stage: &Stage<'_>,
        found: &Findings,
        trials: &mut [Result<Trial, Untried>],
        audit: &mut Audit,
    ) -> Result<u32> {
        let fitted: Vec<&Trial> = trials.iter().flatten().collect();
        if fitted.is_empty() {
            return Ok(1);
        }
        let full = Trial::control(&fitted, Pace::of(self.plan, found));
        let mut loads = DIVISORS.map(|divisor| (divisor, full.lighter(divisor))).to_vec();
        loads.dedup_by_key(|(_, trial)| trial.scenario.herd.users);
        let (mut missed, mut remedy) = (String::new(), String::new());
        for (divisor, trial) in loads {
            let users = count(trial.scenario.herd.users.into(), "user");
            progress::step(format_args!("control: {users} on a warm cache"));
            let folder = self.folder.join(format!("control.{}", trial.scenario.herd.users));
            let (history, summary) = self.attempt(stage, found, &trial, &folder).await?;
            if judge::audit::queries_by_itself(&history) {
                give_up(trials, |_| true, OWN_QUERIES);
                return Ok(1);
            }
            // No lighter load would mend that, so the scenarios are left to show it.
            if judge::audit::had_miscoded_answers(&history) {
                audit.note("Answers", "some from the warm cache are not encoded as their head says".into());
                return Ok(divisor);
            }
            if summary.result == Verdict::Survived {
                if !missed.is_empty() {
                    audit.note("Load", format!("lowered to {users}, because {missed}"));
                }
                return Ok(divisor);
            }
            let fault = judge::audit::harm(&history, &summary).unwrap_or(summary.reason);
            progress::step(format_args!("  {fault}"));
            missed = format!("with {users} on a warm cache, {fault}");
            remedy = summary.doubts.first().map_or(MORE_ROOM.into(), |doubt| doubt.remedy.clone());
        }
        give_up(trials, |_| true, &format!("the control failed, since even {missed}: {remedy}"));
        Ok(1)
    }

    async fn try_scenario(
        &self,
        stage: &Stage<'_>,
        found: &Findings,
        chosen: &Chosen,
        trial: &Trial,
    ) -> Result<Entry> {
        let Scenario { name, about, .. } = &trial.scenario;
        progress::step(format_args!("{name}{}{about}", if about.is_empty() { "" } else { ": " }));
        let folder = self.folder.join(folder::slug(name));
        let entry = match self.attempt(stage, found, trial, &folder).await {
            Ok((history, summary)) => {
                folder::write(&folder.join("scenario.toml"), &chosen.file.text)?;
                Entry::tried(chosen, folder, history, summary)
            }
            Err(error) if interrupt::requested() => return Err(error),
            // The other scenarios may still have something to say.
            Err(error) => {
                progress::error(&error);
                let said = format!("{error:#}");
                let reason = format!("it could not be run: {}", said.lines().next().unwrap_or_default());
                Entry::untried(chosen, Verdict::Inconclusive, reason)
            }
        };
        progress::step(format_args!("  {}", entry.result.words()));
        Ok(entry)
    }

    async fn attempt(
        &self,
        stage: &Stage<'_>,
        found: &Findings,
        trial: &Trial,
        folder: &Path,
    ) -> Result<(History, Summary)> {
        for attempt in 1..ATTEMPTS {
            let (history, summary) = self.save(stage, found, trial, folder).await?;
            let Some(doubt) = summary.doubts.iter().find(|doubt| doubt.of_generator) else {
                return Ok((history, summary));
            };
            progress::step(format_args!("  trying again, because {}", doubt.problem));
            std::fs::rename(folder, format!("{}.void-{attempt}", folder.display()))?;
        }
        self.save(stage, found, trial, folder).await
    }

    async fn save(
        &self,
        stage: &Stage<'_>,
        found: &Findings,
        trial: &Trial,
        folder: &Path,
    ) -> Result<(History, Summary)> {
        std::fs::create_dir(folder)?;
        let output = Output { folder, watchers: &|_, _| Ok(Vec::new()) };
        // Removing the folder succeeds only if nothing was recorded in it.
        let history = engine::audit::run(stage, found, trial, &output).await;
        let history = history.inspect_err(|_| drop(std::fs::remove_dir(folder)))?;
        let summary = (self.conclude)(folder, &history)?;
        if interrupt::requested() { Err(anyhow!("interrupted")) } else { Ok((history, summary)) }
    }
}

const MORE_ROOM: &str = "raise --slo, or give the service more workers";

const OWN_QUERIES: &str = "the service runs the cached statement with no request to cause it, so a fill could not be \
    told from its own work: turn that job off for the audit";

const UNSEEN_WRITE: &str = "the {version} of a plain write never showed in the answer of --path, so a stale answer \
    could not be told from a fresh one: have --write change something that --path shows in plain digits";

fn give_up(trials: &mut [Result<Trial, Untried>], which: impl Fn(&Trial) -> bool, reason: &str) {
    for trial in trials.iter_mut().filter(|trial| trial.as_ref().is_ok_and(&which)) {
        *trial = Err(Untried::Inconclusive(reason.into()));
    }
}

/// What discovery chose, for the user to check.
fn describe(stage: &Stage, found: &Findings, pace: Pace) -> Vec<(&'static str, String)> {
    let key = |(key, life): (&crate::subject::app::Key, &Option<_>)| {
        let name = secrets::name(&stage.secrets.borrow().scrub(&String::from_utf8_lossy(&key.name)));
        let name: String = name.chars().take(80).collect();
        life.map_or(name.clone(), |life: std::time::Duration| {
            format!("{name} (for {} s)", life.as_secs_f64().ceil())
        })
    };
    let mut keys: Vec<String> = found.entries.iter().take(KEYS_SHOWN).map(key).collect();
    keys.extend(
        (found.entries.len() > KEYS_SHOWN).then(|| format!("{} more", found.entries.len() - KEYS_SHOWN)),
    );
    let lock = match found.lease {
        Lease::Of(lease) => format!("in Redis, with a lease of {}", shown(lease)),
        Lease::Endless => "in Redis, with no lease".into(),
        Lease::None => "none seen in Redis".into(),
    };
    let memory = "outlives an emptied Redis, so a miss is made with instances that were never asked";
    let facts = [
        ("Cached statement", Some(stage.shown(&found.cached.shape))),
        ("Query time", Some(format!("{} here, held to {}", shown(found.query_takes), shown(pace.query)))),
        ("Keys", Some(if keys.is_empty() { "none in Redis".into() } else { keys.join(", ") })),
        ("Lock", found.uses_redis.then_some(lock)),
        ("Process memory", found.outlives_redis.then(|| memory.into())),
        ("Sessions", found.is_per_session.then(|| "each has its own entry, so all users share one".into())),
        ("SLO", Some(shown(pace.slo))),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
