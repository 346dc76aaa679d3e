//! One metrics page, and whether two readings of it came from the same process.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::HeaderMap;
use url::Url;

use super::Selector;
use super::requests::{Requests, counts_requests};
use crate::subject::answers::described;

const LARGEST_MB: usize = 32;
const MOST_WITNESSES: usize = 200;

pub struct Page {
    pub client: reqwest::Client,
    pub url: Url,
    pub shown_url: String,
    pub headers: HeaderMap,
    pub selector: Selector,
}

#[derive(Clone, Default)]
pub struct Scrape {
    /// Many libraries export a labelled counter only after its first use.
    pub queries: Option<f64>,
    pub seconds: Option<f64>,
    pub requests: Requests,
    /// When the process that answered started, if it says.
    process: Option<f64>,
    /// Other counters, by series. In one process none of them ever falls.
    witnesses: HashMap<String, f64>,
}

impl Scrape {
    pub fn may_follow(&self, earlier: &Self) -> bool {
        let fell = |(series, then): (&String, &f64)| self.witnesses.get(series).is_some_and(|now| now < then);
        self.queries >= earlier.queries
            && self.process == earlier.process
            && !earlier.witnesses.iter().any(fell)
    }
}

impl Page {
    pub async fn scrape(&self, timeout: Duration) -> Result<Scrape> {
        let page = self.read(timeout).await;
        let page = page.with_context(|| format!("cannot read metrics from {}", self.shown_url))?;
        let name = &self.selector.name;
        let timer = name.strip_suffix("_seconds_count").map(|timer| format!("{timer}_seconds_sum"));
        let types = Types::of(&page);
        Ok(Scrape {
            queries: self.selector.sum(name, &page),
            seconds: timer.and_then(|timer| self.selector.sum(&timer, &page)),
            process: Selector::default().sum("process_start_time_seconds", &page),
            requests: requests(&page, &types),
            witnesses: witnesses(&page, &types),
        })
    }

    async fn read(&self, timeout: Duration) -> Result<String> {
        let request =
            self.client.get(self.url.clone()).header("accept", "text/plain").headers(self.headers.clone());
        let mut answer = request.timeout(timeout).send().await.map_err(reqwest::Error::without_url)?;
        if !answer.status().is_success() {
            let needs_login = [401, 403].contains(&answer.status().as_u16()) && self.headers.is_empty();
            let remedy = if needs_login { "give it a header with --metric-header" } else { "check its URL" };
            bail!("it answered {}: {remedy}", described(answer.status(), answer.headers()));
        }
        let mut page = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(reqwest::Error::without_url)? {
            page.extend_from_slice(&chunk);
            ensure!(
                page.len() <= LARGEST_MB * 1_000_000,
                "it is over {LARGEST_MB} MB, the limit for a metrics page"
            );
        }
        Ok(String::from_utf8_lossy(&page).trim_start_matches('\u{feff}').into())
    }
}

/// The types that a page declares, by name.
struct Types<'a>(HashMap<&'a str, &'a str>);

impl<'a> Types<'a> {
    fn of(page: &'a str) -> Self {
        Self(page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.trim().split_once(' ')).collect())
    }

    /// OpenMetrics declares a counter without its `_total`. A gauge of that shorter name is another metric.
    fn get(&self, name: &str) -> Option<&str> {
        let as_counter = || self.0.get(name.strip_suffix("_total")?).filter(|kind| **kind == "counter");
        self.0.get(name).or_else(as_counter).copied()
    }
}

/// The series whose names are wanted, with their values.
fn samples(page: &str, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = (Selector, f64)> {
    let lines = page.lines().filter(move |line| is_wanted(line.split(['{', ' ']).next().unwrap_or_default()));
    lines.filter_map(|line| {
        let (series, rest) = Selector::split(line)?;
        Some((series, rest.split_whitespace().next()?.parse().ok()?))
    })
}

fn witnesses(page: &str, types: &Types) -> HashMap<String, f64> {
    let counters = samples(page, |name| types.get(name) == Some("counter")).take(MOST_WITNESSES);
    // A sum of fractions over processes may differ in its last digit.
    counters.map(|(series, value)| (format!("{series:?}"), (value * 1000.0).round())).collect()
}

fn requests(page: &str, types: &Types) -> Requests {
    let mut requests = Requests::new();
    for (series, value) in samples(page, |name| counts_requests(name) && types.get(name) != Some("gauge")) {
        requests.insert(format!("{series:?}"), value);
        *requests.entry(series.name).or_default() += value;
    }
    requests
}
