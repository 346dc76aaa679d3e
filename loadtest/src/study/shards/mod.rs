//! Makes one history of those of several machines, which each sent a share of one schedule.

#[cfg(test)]
mod tests;

use anyhow::Result;

use crate::model::error::bad_input;
use crate::model::history::{Doubt, Generator, History, Mark, MarkKind, SentSample};
use crate::model::units::duration;

/// As much as a generator may be late.
const CLOCKS_APART_MS: f64 = 50.0;
/// A server may renew its `Date` only once a second, and each of its workers at a moment of its own.
const DATE_LAG_MS: f64 = 1000.0;

/// Joins the shards of one run. Every request is kept, so percentiles stay exact.
/// A missing shard is a doubt, and histories that are not of one run are bad input.
pub fn merge(mut shards: Vec<History>) -> Result<History> {
    shards.sort_by_key(index);
    let count = check(&shards)?;
    let mut doubts = missing(&shards, count);
    for shard in shards.iter().filter(|shard| shard.mark(MarkKind::Finished).is_none()) {
        let problem = format!("the history of shard {} is cut short", index(shard));
        doubts.push(Doubt::of_generator(problem, "let it end, then fetch the whole of its history"));
    }
    let sent = offered_load(&shards);
    let last = |kind| Some(Mark { kind, at: shards.iter().filter_map(|shard| shard.mark(kind)).max()? });
    let marks =
        [MarkKind::Trigger, MarkKind::LoadEnd, MarkKind::Finished].into_iter().filter_map(last).collect();

    // Only shard 0 watches the origin, so the others have nothing more to add.
    let mut whole = History { marks, sent, ..shards.remove(0) };
    for shard in shards {
        whole.requests.extend(shard.requests);
        whole.generator.extend(shard.generator);
        whole.doubts.extend(shard.doubts);
        for note in shard.notes {
            if !whole.notes.contains(&note) {
                whole.notes.push(note);
            }
        }
    }
    doubts.append(&mut whole.doubts);
    let remedy = "synchronise the machines' clocks with NTP";
    match clocks_apart_ms(&whole.generator).filter(|apart| *apart > CLOCKS_APART_MS) {
        Some(apart) if apart > CLOCKS_APART_MS + DATE_LAG_MS => {
            let problem = format!("the shards' clocks are at least {} apart", duration(apart - DATE_LAG_MS));
            doubts.push(Doubt::of_generator(problem, remedy));
        }
        Some(apart) => whole.notes.push(format!(
            "The shards' clocks seem {} apart. The target's workers can cause that, by when they renew `Date`. \
             To be sure, {remedy}.",
            duration(apart)
        )),
        None => {}
    }
    whole.doubts = doubts;
    whole.header.shard = None;
    whole.header.settings.push(("shards".into(), count.to_string()));
    whole.header.settings.extend(whole.generator.iter().map(clock_setting));
    whole.sort();
    Ok(whole)
}

fn index(history: &History) -> u16 {
    history.header.shard.map_or(0, |shard| shard.index)
}

/// The number of shards that the run had. They are in order.
fn check(shards: &[History]) -> Result<u16> {
    let not_a_shard = || bad_input("only histories made with --shard can be merged");
    let first = &shards.first().ok_or_else(not_a_shard)?.header;
    let count = first.shard.ok_or_else(not_a_shard)?.count;
    for header in shards.iter().map(|shard| &shard.header) {
        let shard = header.shard.ok_or_else(not_a_shard)?;
        let same_run = (shard.count, header.epoch_us) == (count, first.epoch_us) && shard.index < count;
        if !same_run {
            return Err(bad_input("these shards differ in --start-at or in number: name those of one run"));
        }
        if let Some((name, _)) = header.settings.iter().find(|setting| !first.settings.contains(setting)) {
            let index = shard.index;
            return Err(bad_input(format!(
                "shard {index} differs in `{name}`: give all shards the same flags"
            )));
        }
    }
    match shards.windows(2).find(|pair| index(&pair[0]) == index(&pair[1])) {
        Some(pair) => Err(bad_input(format!("shard {} is named twice: name each once", index(&pair[0])))),
        None => Ok(count),
    }
}

fn missing(shards: &[History], count: u16) -> Vec<Doubt> {
    let absent = (0..count).filter(|wanted| shards.binary_search_by_key(wanted, index).is_err());
    let absent: Vec<String> = absent.map(|index| index.to_string()).collect();
    let problem = match &absent[..] {
        [] => return Vec::new(),
        [one] => format!("shard {one} of {count} is missing"),
        many => format!("shards {} of {count} are missing", many.join(", ")),
    };
    vec![Doubt::of_generator(problem, "give `stampede report` the history of every shard")]
}

/// Each shard counts its own attempts from zero, so the whole is the sum of their latest counts.
fn offered_load(shards: &[History]) -> Vec<SentSample> {
    let mut samples: Vec<(usize, &SentSample)> = (shards.iter().enumerate())
        .flat_map(|(shard, history)| history.sent.iter().map(move |sample| (shard, sample)))
        .collect();
    samples.sort_by_key(|(_, sample)| sample.at);
    let mut latest = vec![[0; 4]; shards.len()];
    let mut sums = Vec::new();
    for (place, (shard, sample)) in samples.iter().enumerate() {
        latest[*shard] = sample.attempts;
        if *shard == 0 || place + 1 == samples.len() {
            let attempts = std::array::from_fn(|stream| latest.iter().map(|counts| counts[stream]).sum());
            sums.push(SentSample { at: sample.at, attempts });
        }
    }
    sums
}

/// The part of the gap that the estimates' errors cannot explain.
fn clocks_apart_ms(generators: &[Generator]) -> Option<f64> {
    let estimates = || generators.iter().filter_map(|shard| shard.clock_offset_ms.zip(shard.clock_error_ms));
    let ahead = estimates().map(|(offset, error)| offset - error).reduce(f64::max)?;
    let behind = estimates().map(|(offset, error)| offset + error).reduce(f64::min)?;
    Some(ahead - behind)
}

fn clock_setting(shard: &Generator) -> (String, String) {
    let estimate = match shard.clock_offset_ms.zip(shard.clock_error_ms) {
        Some((offset, error)) => format!("{offset:+.1} ± {error:.1} ms from the target's"),
        None => "not estimated".into(),
    };
    (format!("clock of shard {}", shard.shard), estimate)
}
