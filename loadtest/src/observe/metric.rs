//! Counts origin queries by a counter in the Prometheus text format, for any database.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::statistics::{QUIET_FOR, QUIET_WITHIN};
use super::{Observer, RemoteObserver};
use crate::model::error::bad_input;
use crate::model::history::{Micros, OriginCount, Record, Recorder};
use crate::model::secrets;
use crate::subject::remote::reach::Trust;

/// A scrape is work for the service under test.
const SCRAPE_EVERY: Duration = Duration::from_millis(50);

/// A metric's name, and labels that a series must have. Series that match are summed.
#[derive(Debug, Default, PartialEq)]
pub struct Selector {
    name: String,
    labels: Vec<(String, String)>,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self> {
        let parsed = Self::split(text).filter(|(_, rest)| rest.trim().is_empty());
        let how = r#"write the name for --origin-metric as queries_total or queries_total{query="top"}"#;
        parsed.map(|(selector, _)| selector).ok_or_else(|| bad_input(how))
    }

    /// Reads a name and its labels from the start of a line, and returns the rest.
    fn split(line: &str) -> Option<(Self, &str)> {
        let line = line.trim_start();
        let end = line.find(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c)).unwrap_or(line.len());
        let mut selector = Self { name: line[..end].into(), labels: Vec::new() };
        let mut rest = line[end..].trim_start();
        if let Some(labels) = rest.strip_prefix('{') {
            rest = labels.trim_start();
            while !rest.starts_with('}') {
                let (label, value) = rest.split_once('=')?;
                let value = value.trim_start().strip_prefix('"')?;
                let mut escaped = false;
                let close = value.find(|c| {
                    !std::mem::replace(&mut escaped, false) && {
                        escaped = c == '\\';
                        c == '"'
                    }
                })?;
                let label = Some(label.trim()).filter(|label| !label.ends_with('!'))?;
                selector.labels.push((label.into(), value[..close].into()));
                rest = value[close + 1..].trim_start_matches([',', ' ']);
            }
            rest = &rest[1..];
        }
        (end > 0).then_some((selector, rest))
    }

    fn sum(&self, name: &str, page: &str) -> Option<f64> {
        let values = page.lines().filter(|line| line.starts_with(name)).filter_map(|line| {
            let (series, rest) = Self::split(line)?;
            let wanted = series.name == name && self.labels.iter().all(|label| series.labels.contains(label));
            rest.split_whitespace().next()?.parse::<f64>().ok().filter(|value| wanted && value.is_finite())
        });
        values.reduce(|a, b| a + b)
    }
}

#[derive(Clone, Copy, Default)]
struct Scrape {
    /// Many libraries export a labelled counter only after its first use.
    queries: Option<f64>,
    seconds: Option<f64>,
    /// When the process that answered started, if it says.
    process: Option<f64>,
}

struct Page {
    client: reqwest::Client,
    url: Url,
    selector: Selector,
}

/// The sum of one counter from each page.
pub struct Counter {
    pages: Vec<Page>,
    timeout: Duration,
    before: Vec<Scrape>,
}

impl Counter {
    pub async fn connect(counters: &[(Url, String)], trust: &Trust, timeout: Duration) -> Result<Self> {
        let pages = counters.iter().map(|(url, name)| {
            Ok(Page { client: trust.client(url)?, url: url.clone(), selector: Selector::parse(name)? })
        });
        let mut counter = Self { pages: pages.collect::<Result<_>>()?, timeout, before: Vec::new() };
        counter.baseline().await?;
        Ok(counter)
    }

    async fn scrape(&self) -> Result<Vec<Scrape>> {
        try_join_all(self.pages.iter().map(|page| page.scrape(self.timeout))).await
    }
}

#[async_trait(?Send)]
impl Observer for Counter {
    async fn baseline(&mut self) -> Result<()> {
        self.before = self.scrape().await?;
        Ok(())
    }

    /// Follows the counter until the load is over and it stands still, then records the count.
    async fn watch(&mut self, recorder: &Recorder, load_over: &CancellationToken) -> Result<()> {
        let name = &self.pages[0].selector.name;
        let method = format!("the counter {name}, which is the service's own word");
        let mut closing = OriginCount { method, ..OriginCount::default() };
        let (mut latest, mut latest_at, mut unsteady) = (self.before.clone(), recorder.clock.now(), false);
        let (mut last_busy, mut last_load) = (Instant::now(), Instant::now());
        while last_busy.elapsed() < QUIET_FOR && last_load.elapsed() < QUIET_WITHIN {
            tokio::time::sleep(SCRAPE_EVERY).await;
            let (asked, loading) = (recorder.clock.now(), !load_over.is_cancelled());
            let scrapes = self.scrape().await;
            if loading {
                (last_busy, last_load) = (Instant::now(), Instant::now());
            }
            // A service under a stampede may fail to answer, but the last word must be heard.
            let scrapes = match scrapes {
                Err(_) if loading => continue,
                scrapes => scrapes?,
            };
            unsteady |= (scrapes.iter().zip(&latest))
                .any(|(now, then)| now.queries < then.queries || now.process != then.process);
            let rise = |of: fn(&Scrape) -> Option<f64>| sum(&scrapes, of) - sum(&latest, of);
            let queries = rise(|scrape| scrape.queries);
            if queries > 0.0 {
                last_busy = Instant::now();
                closing.first_rise.get_or_insert(recorder.clock.now());
            }
            // It ended between the two scrapes, so it surely ran from its latest start to its earliest end.
            if queries == 1.0 {
                let took = (rise(|scrape| scrape.seconds).clamp(0.0, 1e6) * 1e6) as Micros;
                let span = (recorder.clock.now() - took, latest_at);
                closing.timed.extend(Some(span).filter(|(from, to)| from < to));
            }
            (latest, latest_at) = (scrapes, asked);
        }
        if unsteady {
            let remedy = "use a counter that covers all processes, on a service that does not restart";
            recorder.doubt(format!("the counter {name} fell, or came from different processes"), remedy);
        } else if latest.iter().all(|scrape| scrape.queries.is_none()) {
            let problem = format!("{} has no such series of {name}", secrets::url(&self.pages[0].url));
            recorder.doubt(problem, "check the name and labels given to --origin-metric");
        } else {
            let queries = |scrapes| sum(scrapes, |scrape| scrape.queries);
            closing.queries = Some((queries(&latest) - queries(&self.before)).round() as u64);
            for (page, _) in self.pages.iter().zip(&latest).filter(|(_, last)| last.queries.is_none()) {
                let (url, name) = (secrets::url(&page.url), &page.selector.name);
                recorder.note(format!("{url} has no such series of {name}, which is taken as no query."));
            }
        }
        recorder.record(Record::OriginCount(closing));
        Ok(())
    }
}

#[async_trait(?Send)]
impl RemoteObserver for Counter {
    async fn total(&mut self) -> Result<Option<u64>> {
        Ok(Some(sum(&self.scrape().await?, |scrape| scrape.queries) as u64))
    }

    fn remedy(&self) -> String {
        "check that time, and the name given to --origin-metric".into()
    }
}

fn sum(scrapes: &[Scrape], of: fn(&Scrape) -> Option<f64>) -> f64 {
    scrapes.iter().filter_map(of).sum()
}

impl Page {
    async fn scrape(&self, timeout: Duration) -> Result<Scrape> {
        let page = async {
            let request = self.client.get(self.url.clone()).header("accept", "text/plain").timeout(timeout);
            request.send().await?.error_for_status()?.text().await
        };
        let page = page.await.map_err(reqwest::Error::without_url);
        let page = page.with_context(|| format!("cannot read metrics from {}", secrets::url(&self.url)))?;
        let name = &self.selector.name;
        let timer = name.strip_suffix("_seconds_count").map(|timer| format!("{timer}_seconds_sum"));
        Ok(Scrape {
            queries: self.selector.sum(name, &page),
            seconds: timer.and_then(|timer| self.selector.sum(&timer, &page)),
            process: Selector::default().sum("process_start_time_seconds", &page),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matching_series_are_summed() {
        let page = "# TYPE q counter\nq{a=\"x\",b=\"} \\\"7\\\\\"} 2 1700000000\nq{a=\"y\",} 3e1\nq_other 100\nq{a=\"z\"} NaN\n";
        let sum = |text| Selector::parse(text).map(|selector| selector.sum(&selector.name, page)).ok();
        assert_eq!(sum("q"), Some(Some(32.0)));
        assert_eq!(sum(r#"q{a="x"}"#), Some(Some(2.0)));
        assert_eq!(sum(r#"q{a="w"}"#), Some(None));
        assert_eq!([sum("q{a=x}"), sum(r#"q{a!="x"}"#), sum("rate(q)"), sum("")], [None; 4]);
    }
}
