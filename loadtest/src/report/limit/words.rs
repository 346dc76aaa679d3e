//! What a search found, in words.

use crate::model::limit::{Bracket, CauseKind, Collapse, Found, Limits, Trial, per_second, percent};
use crate::model::units::{duration, listed};
use crate::report::capitalised;

pub const CAVEAT: &str =
    "Rates depend on this machine and on the origin's stated capacity. Their ratio carries over better.";

/// A limit as a table has it.
pub fn limit(bracket: &Bracket) -> String {
    match (bracket.limit(), bracket.failed) {
        (Some(limit), _) if bracket.is_closed() => per_second(limit),
        (Some(held), _) => format!("at least {}", per_second(held)),
        (None, Some(failed)) => format!("under {}", per_second(failed)),
        (None, None) => "–".into(),
    }
}

pub fn heals_below(found: &Found) -> String {
    match (found.heals_below, found.shed_collapse()) {
        (Some(rate), _) => per_second(rate),
        (None, Some(trial)) => format!("under {}", per_second(trial.lowest_rate)),
        (None, None) if found.recovers_from_all_it_holds() => "no collapse".into(),
        (None, None) => "–".into(),
    }
}

/// A trial at the rate from which it did not recover.
fn collapse(found: &Found) -> Option<&Trial> {
    found.trials.iter().rfind(|trial| Some(trial.rate) == found.recovery.failed && trial.collapse.is_some())
}

/// How a trial with the fault failed.
fn failure(trial: &Trial) -> String {
    let cause = |kind| match kind {
        CauseKind::AbandonedFills => "abandoned fills",
        CauseKind::Expiry => "entries that expire too soon",
        CauseKind::Retries => "retries",
        CauseKind::Queue => "a queue",
        CauseKind::Errors => "errors",
    };
    let causes: Vec<&str> = trial.causes.iter().map(|it| cause(it.kind)).collect();
    let causes = listed(&causes, CauseKind::ALL.len());
    match trial.collapse {
        Some(Collapse::SlowToRefill) => "slow to refill".into(),
        Some(Collapse::Stuck) => format!("stuck, held down by {causes}"),
        Some(Collapse::Relapsed) => format!("relapsing, through {causes}"),
        None => "failed".into(),
    }
}

/// One trial's result, in a line.
pub fn outcome(trial: &Trial) -> String {
    let good = percent(trial.good_share);
    let shed = match trial.healed_at {
        _ if !trial.sheds => String::new(),
        Some(rate) => format!("; healed at {}", per_second(rate)),
        None => format!("; not healed at {}", per_second(trial.lowest_rate)),
    };
    match (&trial.void, trial.held, trial.recovery_ms) {
        (Some(why), ..) => format!("void: {why}"),
        (_, true, Some(ms)) if ms > 0.0 => format!("held: recovered in {}", duration(ms)),
        (_, true, Some(_)) => "held: every second was good".into(),
        (_, true, None) => format!("held: {good} good"),
        _ if trial.faulted => format!("FAILED: {good} good at the deadline, {}{shed}", failure(trial)),
        _ => format!("FAILED: {good} good"),
    }
}

/// What it holds warm, what it recovers from, and how much must be shed.
pub fn sentence(limits: &Limits, found: &Found) -> String {
    let name = &found.subject;
    let deadline = format!("{} s", limits.deadline_ms / 1000.0);
    let Found { warm, recovery, .. } = found;
    let how = collapse(found).map(failure);
    let why = |bracket: &Bracket| bracket.bound.clone().unwrap_or("the search was stopped".into());
    if let Some(rate) = limits.at.map(per_second) {
        return match how {
            _ if recovery.held.is_some() => format!("{name} recovers from {rate} within {deadline}."),
            Some(how) => format!("{name} does not recover from {rate} within {deadline}: it is {how}."),
            None => format!("Nothing is known of {name} at {rate}, because {}.", why(recovery)),
        };
    }
    let Some(holds) = warm.held else {
        return match warm.failed {
            Some(rate) => format!("{name} does not hold even {} with a warm cache.", per_second(rate)),
            None => format!("Nothing is known of {name}, because {}.", why(warm)),
        };
    };
    let recovers = match (recovery.held, recovery.failed) {
        (Some(rate), _) if rate == holds => format!("and recovers from all of that within {deadline}"),
        (Some(_), _) => format!("and recovers from {} within {deadline}", limit(recovery)),
        (None, Some(rate)) => {
            format!("and does not recover even from {} within {deadline}", per_second(rate))
        }
        (None, None) => format!("but what it recovers from is not known, because {}", why(recovery)),
    };
    let above = how.zip(recovery.failed).map(|(how, rate)| format!(" At {} it is {how}.", per_second(rate)));
    let shed = match (found.heals_below, found.shed_collapse()) {
        (Some(rate), _) => format!(
            " To heal a collapse, shed to {}: {}{} off what it holds warm.",
            per_second(rate),
            if warm.is_closed() { "" } else { "at least " },
            percent(1.0 - f64::from(rate) / f64::from(holds))
        ),
        (None, Some(trial)) => {
            format!(" Shedding to {} did not heal a collapse.", per_second(trial.lowest_rate))
        }
        (None, None) => String::new(),
    };
    format!("{name} holds {} warm, {recovers}.{}{shed}", limit(warm), above.unwrap_or_default())
}

/// One limit that is only "at least" so much still bounds the ratio. Each bound is rounded outwards.
fn ratio(found: &Found) -> Option<String> {
    found.warm_limit.and(found.recovery_limit)?;
    let (least, most) = found.ratio_range();
    match (found.warm.is_closed(), found.recovery.is_closed()) {
        (true, true) => found.ratio.map(|ratio| ratio.to_string()),
        (true, false) => Some(format!("at least {}", (least * 1e4 + 1e-6).floor() / 1e4)),
        (false, true) => Some(format!("at most {}", (most * 1e4 - 1e-6).ceil() / 1e4)),
        (false, false) => None,
    }
}

/// The brackets, the evidence for a collapse, and the notes.
pub fn details(limits: &Limits, found: &Found) -> Vec<String> {
    let bracket = |what: &str, bracket: &Bracket| match (
        bracket.held.map(per_second),
        bracket.failed,
        &bracket.bound,
    ) {
        (Some(held), Some(failed), Some(why)) => {
            Some(format!("{what}, {held} held and {} failed, but {why}.", per_second(failed)))
        }
        (Some(held), Some(failed), None) => {
            Some(format!("{what}, {held} held and {} failed.", per_second(failed)))
        }
        (Some(held), None, Some(why)) => Some(format!("{what}, {held} held, and {why}.")),
        _ => None,
    };
    let is_searched = limits.at.is_none();
    let mut details = Vec::from_iter(bracket("Warm", &found.warm));
    details.extend(
        bracket("With the fault", &found.recovery).filter(|_| is_searched && found.recovery != found.warm),
    );
    details.extend(ratio(found).map(|ratio| format!("The ratio of the two is {ratio}.")));
    let evidence =
        collapse(found).into_iter().flat_map(|trial| &trial.causes).map(|cause| cause.evidence.as_str());
    let evidence: Vec<&str> = evidence.collect();
    details.extend((!evidence.is_empty()).then(|| format!("In the collapse, {}.", evidence.join("; "))));
    details.extend(found.notes.iter().map(|note| capitalised(note)));
    details
}
