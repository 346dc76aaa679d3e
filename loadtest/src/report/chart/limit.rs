//! The charts of a search: good answers against the rate, and against time in each trial.

use std::collections::BTreeSet;

use super::colour::{BLUE, GREEN, GREY, RED};
use super::{Chart, Line, Series, Shape, Unit, X};
use crate::model::limit::{Found, Limits, Second, Trial, per_second};

fn counts(trial: &&Trial) -> bool {
    trial.void.is_none()
}

/// Every subject's chart has the rates of all, so that they can be compared by eye.
pub fn against_rate(limits: &Limits, found: &Found) -> Chart {
    let all = limits.results.iter().flat_map(|found| &found.trials).filter(counts);
    let rates: BTreeSet<u32> = all.map(|trial| trial.rate).collect();
    let good = |faulted: bool| {
        let at = |rate: &u32| {
            let trials =
                found.trials.iter().filter(counts).filter(|it| it.faulted == faulted && it.rate == *rate);
            trials.map(|trial| (trial.good_share * f64::from(*rate)).round()).reduce(f64::min)
        };
        rates.iter().map(at).collect()
    };
    let series = vec![
        Series::new("warm", BLUE, Shape::Dashes, good(false)),
        Series::new("after the fault", RED, Shape::Line, good(true)),
    ];
    let about =
        "Good answers a second at each rate: with a warm cache, and in the last 5 s before the deadline.";
    let labels = rates.iter().copied().map(per_second).collect();
    let chart = Chart::new("rates", &found.subject, about, Unit::PerSecond, series).logarithmic();
    Chart { x: X::Rates { rates: rates.into_iter().collect(), labels }, ..chart }
}

pub fn against_time(trial: &Trial, deadline_ms: f64) -> Chart {
    let each =
        |figure: fn(&Second) -> u64| trial.seconds.iter().map(|second| Some(figure(second) as f64)).collect();
    let colour = match trial.void {
        Some(_) => GREY,
        None if trial.held => GREEN,
        None => RED,
    };
    let series = vec![
        Series::new("good", colour, Shape::Area, each(|second| second.good)),
        Series::new("due", GREY, Shape::Dashes, each(|second| second.due)),
    ];
    let line = |ms: f64, label: &str, fault| Line { at: ms / 1000.0, label: label.into(), fault };
    let marks =
        trial.fault_at_ms.map(|at| [line(at, "fault", true), line(at + deadline_ms, "deadline", false)]);
    let buckets = trial.seconds.len();
    Chart {
        x: X::Time { step: 1.0, buckets, end: buckets as f64 },
        marks: marks.into_iter().flatten().collect(),
        ..Chart::new("trial", &per_second(trial.rate), "", Unit::PerSecond, series)
    }
}
