//! Makes one history of those of several machines, which each sent a share of one schedule.
//!
//! If shard 0 fails, the others still send their share. The herd lands 1 s after `--start-at`. A `--trigger` has the
//! 500 ms before that, and so has `--stall` if the herd is the only load. Otherwise the miss has 100 ms.
//! `--fresh-for` cannot be sharded.
//!
//! A merged run is inconclusive in these cases:
//!
//! - A shard is missing, or its history is cut short. Read its log.
//! - A shard was not ready by `--start-at`; it then sends none of its share. Start later, or pull the image
//!   beforehand.
//! - The miss came after the herd landed. Use `--expire`, or a quicker `--trigger`.
//! - The shards' clocks are over 1,050 ms apart. Synchronise them.
//!
//! Each shard compares its clock with the target's, by watching for the moment at which the `Date` header changes.
//! The report shows each offset with its error, and `generator.clock_offset_ms` is the widest gap between shards.
//! Times are not corrected by it.
//!
//! A gap between 50 and 1,050 ms gets only a note, because a server's workers may each renew `Date` once a second, at
//! moments of their own. Clocks cannot be compared if the service sends no `Date`, or is cold and has no
//! `--warm-url`.
//!
//! # A million users, on paper
//!
//! These figures are arithmetic, for `--window 2s`.
//!
//! | | Each shard | 50 shards |
//! |---|---|---|
//! | Users, and so connections and local ports | 20,000, of Linux's default 28,232 ports | 1,000,000 |
//! | Requests a second | 10,000 | 500,000 |
//! | What the Job requests | 1 CPU, 1,378 MiB | 50 CPUs, 67 GiB |
//! | Starts connecting | 22 s before the start | 45,000 connections a second, or faster |
//! | History | 2 MB | 100 MB |
//! | Answers of 2 kB | 160 Mbit/s | 8 Gbit/s |
//!
//! The target must hold a million idle connections for 25 s, or users reconnect as they send. Each connection opens
//! with one request, so give `--warm-url` a cheap route. Pods that leave a node through NAT share its ports, and each
//! connection takes an entry in `nf_conntrack` wherever it is tracked. A shard uses one address of the target's name,
//! so list a load balancer's addresses as separate URLs, or check that DNS spreads them. Try one shard's share alone
//! first, and read `generator.late_p99_ms`.
//!
//! In a Kubernetes Job each pod prints its history as it ends, so no volume is shared. A request takes about 100
//! bytes, and a kubelet rotates a log at 10 MiB by default. The Job meets the `restricted` Pod Security Standard, and
//! takes `{env.NAME}` from its Secret's key `env.NAME`.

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
