//! The charts of one run that share its time axis. What was not measured gets no chart.

use super::axis::{Axis, seconds};
use super::colour::{BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY};
use super::{Chart, Line, Series, Shape, Unit, bars, clip};
use crate::model::history::{Failure, History, InstanceSample, MarkKind, Micros, Request, Stream, millis};
use crate::model::summary::Summary;

const MOST_FAULTS: usize = 40;

pub fn timelines(history: &History, summary: &Summary) -> Vec<Chart> {
    let sampled = history.instances.last().map(|sample| sample.at);
    let faulted = history.faults.last().map(|fault| fault.at);
    let axis = Axis::until(history.end().max(sampled.max(faulted).unwrap_or(0)));
    let run = Run { history, summary, axis };
    let charts = [
        run.load(),
        run.pool(),
        run.waiting(),
        run.origin(),
        bars::chart(history),
        run.latency(),
        run.failures(),
        run.bystanders(),
        run.cpu(),
        run.connections(),
        run.redis(),
    ];
    let marks = marks(history);
    let measured = charts.into_iter().filter(|chart| !chart.is_empty());
    measured.map(|chart| Chart { x: axis.x(), marks: marks.clone(), ..chart }).collect()
}

fn marks(history: &History) -> Vec<Line> {
    let name = Some(history.header.trigger.as_str()).filter(|name| !name.is_empty()).unwrap_or("trigger");
    let trigger = history.mark(MarkKind::Trigger).map(|at| (at, name, false));
    // Where the trigger is itself a fault, one mark is enough.
    let is_fault = |at: Micros| {
        history.faults.iter().any(|fault| fault.label == name && fault.at.abs_diff(at) < 500_000)
    };
    let trigger = trigger.filter(|(at, ..)| !is_fault(*at));
    let faults = history.faults.iter().take(MOST_FAULTS).map(|fault| (fault.at, fault.label.as_str(), true));
    let line = |(at, label, fault)| Line { at: seconds(at), label: clip(label, 40), fault };
    trigger.into_iter().chain(faults).map(line).collect()
}

struct Run<'a> {
    history: &'a History,
    summary: &'a Summary,
    axis: Axis,
}

fn latency(request: &Request) -> (Micros, f64) {
    (request.planned, millis(request.latency()))
}

impl Run<'_> {
    /// Requests caught in a fault are in none of the summary's figures, so they are in none of these.
    fn requests(&self, wanted: impl Fn(&Request) -> bool) -> impl Iterator<Item = &Request> {
        self.history.requests.iter().filter(move |request| !request.caught && wanted(request))
    }

    fn load(&self) -> Chart {
        let used =
            Stream::ALL.into_iter().enumerate().filter(|(_, of)| self.summary.stream(*of).scheduled > 0);
        let series = used.map(|(colour, stream)| {
            let planned = self.requests(|request| request.stream == stream).map(|request| request.planned);
            let shape = match stream {
                Stream::Herd => Shape::Area,
                Stream::Steady => Shape::Line,
                // Equal rates would hide one another.
                Stream::Bystander | Stream::Write => Shape::Dashes,
            };
            Series::new(stream.name(), colour, shape, self.axis.rates(planned))
        });
        let about = "Requests arrive on schedule, whether or not earlier ones were answered.";
        Chart::new("load", "Requests arriving", about, Unit::PerSecond, series.collect()).logarithmic()
    }

    fn fullest(&self, label: &str, colour: usize, level: fn(&InstanceSample) -> u32) -> Vec<Series> {
        let samples = self.history.instances.iter().map(|s| (s.instance, s.at, f64::from(level(s))));
        vec![Series::new(label, colour, Shape::Area, self.axis.levels(samples))]
    }

    fn pool(&self) -> Chart {
        let about = match self.history.header.instances {
            0 | 1 => "Database connections in use. At the limit, every other query has to wait.",
            _ => "Database connections in use, in the fullest instance. At the limit, other queries wait.",
        };
        Chart::new("pool", "Connection pool", about, Unit::Count, self.fullest("in use", BLUE, |s| s.in_use))
            .with_limit("pool size", self.summary.pool.size.map(f64::from))
    }

    fn waiting(&self) -> Chart {
        let about = "Requests queued for a connection. They fail if none comes free in time.";
        let series = self.fullest("waiting", ORANGE, |sample| sample.waiting);
        Chart::new("waiting", "Waiting for the pool", about, Unit::Count, series)
    }

    fn origin(&self) -> Chart {
        let about = match self.history.is_counted_exactly() {
            true => "Counted at Postgres. One query is enough to refill a key.",
            false => "Seen in samples, so short queries may be missing.",
        };
        let running = (self.summary.origin.peak_concurrent)
            .map(|_| Series::new("running", PINK, Shape::Area, self.axis.running(&self.history.queries)));
        Chart::new("origin", "Origin queries running", about, Unit::Count, running.into_iter().collect())
    }

    fn latency(&self) -> Chart {
        let reads = || self.requests(|request| request.stream.reads_cache()).map(latency);
        let series = vec![
            Series::new("median", GREY, Shape::Line, self.axis.medians(reads())),
            Series::new("slowest", BLUE, Shape::Line, self.axis.peaks(reads())),
        ];
        let about = "How long a read that arrived at this moment took, to an answer or a failure.";
        Chart::new("latency", "Read latency", about, Unit::Ms, series)
            .logarithmic()
            .with_limit("SLO", Some(self.summary.slo_ms))
    }

    fn failures(&self) -> Chart {
        let failed = |cause| self.requests(move |request| request.failure == Some(cause)).map(|r| r.done);
        let causes =
            Failure::ALL.into_iter().zip([RED, PINK, GREEN, ORANGE, BLUE, SKY, GREY].into_iter().cycle());
        let mut series: Vec<Series> = causes
            .filter(|(cause, _)| failed(*cause).next().is_some())
            .map(|(cause, colour)| {
                Series::new(
                    cause.name().replace('_', " "),
                    colour,
                    Shape::Area,
                    self.axis.rates(failed(cause)),
                )
            })
            .collect();
        if series.is_empty() && self.summary.requests.scheduled > 0 {
            series.push(Series::new("failed", RED, Shape::Area, self.axis.rates(std::iter::empty())));
        }
        Chart::new(
            "failures",
            "Errors",
            "Requests by cause, at the moment they failed.",
            Unit::PerSecond,
            series,
        )
        .logarithmic()
    }

    fn bystanders(&self) -> Chart {
        let slowest = |failed: bool| {
            let wanted = |r: &Request| r.stream == Stream::Bystander && r.failure.is_some() == failed;
            self.axis.peaks(self.requests(wanted).map(latency))
        };
        let series = vec![
            Series::new("answered", GREEN, Shape::Dots, slowest(false)),
            Series::new("failed", RED, Shape::Dots, slowest(true)),
        ];
        let about = "The slowest request to a cheap route that shares the pool and never uses the cache.";
        Chart::new("bystanders", "Bystanders", about, Unit::Ms, series)
            .logarithmic()
            .with_limit("SLO", Some(self.summary.slo_ms))
    }

    fn cpu(&self) -> Chart {
        let rounded = |cores: f64| (cores * 100.0).round() / 100.0;
        let samples = self.history.database.iter().filter_map(|s| Some((0, s.at, rounded(s.cpu?))));
        let series = vec![Series::new("busy", SKY, Shape::Area, self.axis.levels(samples))];
        Chart::new("cpu", "Postgres CPU", "Cores kept busy.", Unit::Cores, series)
    }

    fn connections(&self) -> Chart {
        let samples = self.history.database.iter().map(|s| (0, s.at, f64::from(s.connections)));
        let series = vec![Series::new("open", SKY, Shape::Area, self.axis.levels(samples))];
        Chart::new("connections", "Postgres connections", "Over all instances.", Unit::Count, series)
            .with_limit("max_connections", self.history.header.max_connections.map(f64::from))
    }

    fn redis(&self) -> Chart {
        let rates = self.history.redis.windows(2).filter(|pair| pair[1].at > pair[0].at).map(|pair| {
            let commands = pair[1].commands.saturating_sub(pair[0].commands) as f64;
            (0, pair[1].at, (commands / seconds(pair[1].at - pair[0].at)).round())
        });
        let series = vec![Series::new("commands", SKY, Shape::Area, self.axis.levels(rates))];
        Chart::new("redis", "Redis commands", "What the cache costs Redis.", Unit::PerSecond, series)
    }
}
