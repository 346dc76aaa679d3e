//! Finds the command that a request cannot do without. In an outage the requests overlap, and most never get as far as
//! a command. So afterwards one request is sent alone, and each command that it sends on one of the page's keys meets the same fate.
//!
//! If the request used several keys, up to four are then failed alone, once the service answers again. The commands
//! of a heartbeat are left out.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::App;
use super::run::RETRIES_WITHIN;
use super::traffic::{Caught, Touch, Trap};
use crate::model::cause::{CauseKind, Finding};
use crate::model::history::{Part, Record, Recorder};
use crate::model::scenario::FaultKind;
use crate::model::units::{count, shown};
use crate::net::resp::Key;
use crate::net::{Effect, Hold};

/// A wait for one command that is longer than this has no useful timeout.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(1500);
const MOST_KEYS: usize = 4;
const TRIES_AGAIN_WITHIN: Duration = Duration::from_millis(600);

/// One request that had no Redis.
struct Attempt {
    /// Each command, with how long the request then waited.
    commands: Vec<(Caught, Duration)>,
    took: Duration,
    /// `Err` has its status, if it had one.
    end: Result<(), Option<u16>>,
}

impl Attempt {
    fn has_failed(&self) -> bool {
        matches!(self.end, Err(Some(_)))
    }

    fn has_hung(&self) -> bool {
        self.commands.iter().any(|(_, waited)| *waited > LONGEST_TIMEOUT)
    }

    /// The keys to try alone. The last command may be one of the error page's, or have gone out beside the one that hung.
    fn suspects(&self, hangs: bool) -> Vec<Key> {
        let mut commands: Vec<_> = self.commands.iter().collect();
        match () {
            () if self.has_failed() => {}
            () if hangs && self.has_hung() => commands.sort_by_key(|(_, waited)| Reverse(*waited)),
            () => commands.clear(),
        }
        let mut seen = HashSet::new();
        commands.into_iter().map(|(it, _)| it.key.clone()).filter(|key| seen.insert(key.clone())).collect()
    }

    fn is_as_bad_as(&self, whole: &Self) -> bool {
        if whole.has_failed() { self.end.is_err() && !self.commands.is_empty() } else { self.has_hung() }
    }
}

impl App<'_> {
    pub(super) async fn ask_without_redis(&self, recorder: &Recorder) -> Result<()> {
        let hangs = self.trial.has(FaultKind::FreezeRedis);
        if !hangs && !self.trial.has(FaultKind::KillRedis) {
            return Ok(());
        }
        let mut keys = self.keys_of_a_request().await?;
        let Some((first, attempt)) = self.examine(&keys, hangs).await else { return Ok(()) };
        let times_out = hangs && !attempt.has_hung();
        if times_out && let Some(finding) = self.wait_to_connect().await {
            recorder.record(Record::Finding(finding));
            return Ok(());
        }
        if first.kind == CauseKind::OtherKeyNeedsRedis {
            // The cache may fail a request too, if one gets that far.
            keys.retain(|key| !matches!(self.stage.part_of(self.page, key).0, Part::Session | Part::Other));
            tokio::time::sleep(TRIES_AGAIN_WITHIN).await;
            // A short wait for the cache is not what made users wait, if another key is to blame already.
            let of_the_cache = self.examine(&keys, hangs).await.filter(|(finding, attempt)| {
                finding.kind != CauseKind::NoCircuitBreaker || attempt.took > LONGEST_TIMEOUT
            });
            of_the_cache.into_iter().for_each(|(finding, _)| recorder.record(Record::Finding(finding)));
        }
        recorder.record(Record::Finding(first));
        Ok(())
    }

    /// A heartbeat may have fallen within the requests that were sampled, and its commands fail none.
    async fn keys_of_a_request(&self) -> Result<Vec<&Key>> {
        let samples = [&self.page.warm, &self.page.cold];
        let mut touches: Vec<&Touch> = samples.into_iter().flat_map(|it| &it.trace.touches).collect();
        let is_in_doubt = |touch: &Touch| self.stage.part_of(self.page, touch.key()).0 == Part::Other;
        if touches.iter().copied().any(is_in_doubt) {
            let beats = self.stage.watch_for_beats().await?;
            touches.retain(|touch| !is_in_doubt(touch) || !beats.has(touch));
        }
        Ok(touches.into_iter().map(Touch::key).collect())
    }

    /// A client may set its timeout only once it has signed in to Redis.
    async fn wait_to_connect(&self) -> Option<Finding> {
        let Attempt { commands, .. } = self.attempt_with(Trap::for_all, true).await;
        let (Caught { command, .. }, waited) =
            commands.iter().find(|(it, waited)| it.key.name.is_empty() && *waited > LONGEST_TIMEOUT)?;
        let evidence = format!(
            "With Redis silent, a lone request to instance 0 waited {} or more for {command}. Its commands on keys time out sooner, but that one does not.",
            shown(*waited)
        );
        Some(Finding::new(CauseKind::NoRedisTimeout, evidence))
    }

    async fn examine(&self, keys: &[&Key], hangs: bool) -> Option<(Finding, Attempt)> {
        let mut attempt = self.attempt(keys, hangs).await;
        if attempt.end.is_ok() && hangs && !attempt.commands.is_empty() && attempt.took < LONGEST_TIMEOUT {
            // The first request may be the one that opens a circuit breaker.
            attempt = self.attempt(keys, hangs).await;
        }
        let suspects = attempt.suspects(hangs);
        for key in suspects.iter().take(MOST_KEYS).filter(|_| suspects.len() > 1) {
            if !self.recovers().await {
                return None;
            }
            let alone = self.attempt(&[key], hangs).await;
            if alone.is_as_bad_as(&attempt) {
                attempt = alone;
                break;
            }
        }
        self.explain(&attempt, hangs).zip(Some(attempt))
    }

    /// The last attempt may have left a breaker open or a connection stuck, for which the next key would be blamed.
    async fn recovers(&self) -> bool {
        let began = Instant::now();
        while began.elapsed() < RETRIES_WITHIN {
            tokio::time::sleep(TRIES_AGAIN_WITHIN).await;
            if self.site.read_one(0, self.trial.scenario.patience()).await.is_ok() {
                return true;
            }
        }
        false
    }

    async fn attempt(&self, keys: &[&Key], hangs: bool) -> Attempt {
        self.attempt_with(|hold| Trap::for_keys_like(keys, hold), hangs).await
    }

    async fn attempt_with(&self, trap: impl FnOnce(Hold) -> Trap, hangs: bool) -> Attempt {
        let patience = self.trial.scenario.patience();
        let hold = Hold::with(Effect::Lost, if hangs { 2 * patience } else { Duration::ZERO });
        self.stage.tap.set_trap(Some(trap(hold)));
        let began = Instant::now();
        let answer = self.site.read_one(0, patience).await;
        let ended = Instant::now();
        let mut caught = self.stage.tap.set_trap(None);
        caught.retain(|it| it.node == 0);
        let ends = caught.iter().skip(1).map(|next| next.at).chain([ended]);
        Attempt {
            commands: caught.iter().zip(ends).map(|(it, end)| (it.clone(), end - it.at)).collect(),
            took: ended - began,
            end: answer.map(drop).map_err(|refusal| refusal.status.map(|status| status.as_u16())),
        }
    }

    fn explain(&self, Attempt { commands, took, end }: &Attempt, hangs: bool) -> Option<Finding> {
        let longest = commands.iter().max_by_key(|(_, waited)| *waited)?;
        let (Caught { command, key, .. }, waited) =
            if matches!(end, Err(Some(_))) { commands.last()? } else { longest };
        // The commands of a pipeline fail together.
        let command =
            commands.iter().find(|(it, _)| it.key == *key).map_or(command, |(first, _)| &first.command);
        let (part, entry) = self.stage.part_of(self.page, key);
        let id = entry.map_or("", |entry| &self.page.entries[entry].id);
        let whose = match part {
            Part::Value => format!("That key holds the entry {id}."),
            Part::Lock => format!("That key is the lock of {id}."),
            Part::Version => "That key is a version of the cache.".into(),
            Part::Session => "That key is a session, and no part of the cache.".into(),
            Part::Other => "That key is none of the page's entries, locks or versions.".into(),
        };
        let sent = format!("{command} `{}`", self.stage.shown().key(key));
        let state = if hangs { "silent" } else { "closing each connection" };
        let (kind, seen) = match end {
            _ if hangs && *waited > LONGEST_TIMEOUT => {
                (CauseKind::NoRedisTimeout, format!("waited {} or more for {sent}", shown(*waited)))
            }
            Err(Some(status)) => {
                (CauseKind::RedisErrorFailsRequest, format!("got status {status} when {sent} failed"))
            }
            _ if hangs || end.is_err() => {
                let tries = count(commands.len() as u64, "command");
                (
                    CauseKind::NoCircuitBreaker,
                    format!("still tried {tries}, among them {sent}, and spent {}", shown(*took)),
                )
            }
            _ => return None,
        };
        let kind =
            if matches!(part, Part::Session | Part::Other) { CauseKind::OtherKeyNeedsRedis } else { kind };
        Some(Finding::new(kind, format!("With Redis {state}, a lone request to instance 0 {seen}. {whose}")))
    }
}
