//! Checks the flags of an audit against each other, and makes its plan. No error repeats a secret.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use http::uri::PathAndQuery;

use super::args::{AuditArgs, Cache};
use super::settings::Settings;
use crate::cli::request::{self, in_flag, variable};
use crate::host::{dotenv, folder, limits, progress};
use crate::model::error::bad_input;
use crate::model::names::nearest;
use crate::model::scenario::{AUDITED, Scenario, ScenarioFile};
use crate::model::secrets;
use crate::model::units::count;
use crate::study::audit::{Accepted, Chosen};
use crate::subject::app::many_pages::{self, MOST_PAGES, Traffic};
use crate::subject::app::recording::{self, Recorded};
use crate::subject::app::request::Request;
use crate::subject::app::{Addresses, AuditPlan, Environment, FreshFor, USERS, Write, template};

/// Figures that only our own service reports.
const UNSEEN: [&str; 7] =
    ["pool.", "cache.", "warmer.", "redis.", "freshness.lost_writes", "origin.cpu", "origin.peak_conn"];
const LONGEST_QUERY: Duration = Duration::from_secs(8);
const MOST_AUDITED_PAGES: usize = 100;

/// Of a range, it has the first page.
pub fn for_audit(settings: &Settings) -> Result<AuditPlan> {
    let args = &settings.args;
    if !(Duration::from_millis(100)..=LONGEST_QUERY).contains(&args.query_time.0) {
        return Err(bad_input("--query-time must be from 100ms to 8s"));
    }
    let (plan, _) = make(settings)?;
    let recorded = recorded_pages(args, MOST_AUDITED_PAGES)?.into_iter().map(|(path, _)| path).collect();
    Ok(AuditPlan { recorded, ..plan })
}

/// It has the pages to map, and makes no write. A file's `paths` makes way for `--path`, and its `path` for `--paths`.
pub fn for_limit(mut settings: Settings, typed: impl Fn(&str) -> bool) -> Result<(AuditPlan, Traffic)> {
    let args = &mut settings.args;
    if !(Duration::from_millis(1)..=LONGEST_QUERY).contains(&args.query_time.0) {
        return Err(bad_input("--query-time must be from 1ms to 8s"));
    }
    args.paths.take_if(|_| typed("path") && !typed("paths"));
    args.path.retain(|_| typed("path") || !typed("paths"));
    args.crawl &= args.path.is_empty() && args.paths.is_none();
    (args.write, args.write_body, args.write_header) = Default::default();
    let (plan, named) = make(&settings)?;
    let mut traffic = Traffic::new(named, recorded_pages(&settings.args, MOST_PAGES)?);
    traffic.expected = plan.expect.clone();
    Ok((AuditPlan { recorded: traffic.samples(), expect: None, ..plan }, traffic))
}

/// Without a recording's pages. Also returns all the pages of each `--path`.
fn make(Settings { args, sign_in, command, .. }: &Settings) -> Result<(AuditPlan, Vec<Vec<Request>>)> {
    let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
    if let Some(refusal) = refusal(args) {
        return Err(bad_input(refusal));
    }
    let users = args.users.map(|users| users.0);
    limits::check_herd(users.unwrap_or(USERS), 1).map_err(bad_input)?;
    Environment::new(&Addresses::default(), &args.env).map_err(in_flag("--env"))?;

    let mut secrets = known_secrets(args);
    sign_in.iter().try_for_each(|sign_in| sign_in.check(&mut secrets)).map_err(bad_input)?;
    let exchange = args.request.read(&mut secrets)?;
    let mut value = |name: &str| variable(name, &mut secrets);
    let mut read = |path: String| {
        let mut read = Request::parse(&path, &mut value)?;
        read.method = exchange.method.clone().unwrap_or(read.method);
        Ok(read.with_body(exchange.body.clone()))
    };
    let ranges = many_pages::expanded_all(&args.path).map_err(in_flag("--path"))?;
    let named = ranges.into_iter().map(|range| range.into_iter().map(&mut read).collect());
    let named: Vec<Vec<Request>> = named.collect::<Result<_, String>>().map_err(in_flag("--path"))?;
    let reads: Vec<Request> = named.iter().filter_map(|range| range.first().cloned()).collect();
    let health = args.health.as_ref().map(|health| Request::parse(health, &mut value));
    let health = health.transpose().map_err(in_flag("--health"))?.map(|health| health.path);
    if health.as_ref().is_some_and(|health| reads.iter().any(|read| health.path() == read.path.path())) {
        return Err(bad_input("--health must not be --path, since asking it would fill the cache"));
    }
    let headers = request::headers("--write-header", &args.write_header, &mut secrets)?;
    let body = args.write_body.clone().unwrap_or_default();
    let write = args.write.clone().map(|line| Write { line, body, headers });
    if let Some(write) = &write {
        write.build(&mut |name| variable(name, &mut secrets)).map_err(in_flag("--write"))?;
    }
    let plan = AuditPlan {
        start: given(&args.start),
        image: args.image.clone(),
        workers: args.worker.clone(),
        setup: given(&args.setup),
        schema: args.schema.clone(),
        env: args.env.clone(),
        instances: args.instances.map(|instances| instances.0),
        start_timeout: args.start_timeout.map(|time| time.0),
        backend: args.backend,
        in_memory: args.cache == Cache::Memory,
        trusts_settings: args.trust_settings,
        has_external_lock: args.lock.is_some(),
        reads,
        recorded: Vec::new(),
        crawls: args.crawl,
        headers: exchange.headers,
        health,
        write,
        sign_in: sign_in.clone(),
        ok_statuses: exchange.ok_statuses,
        expect: exchange.expect,
        users,
        rate: args.rate.map(|rate| rate.0),
        timeout: args.timeout.map(|time| time.0),
        query_time: args.query_time.0,
        origin_cores: args.origin_cores.map(|cores| cores.0),
        fresh_for: args.fresh_for.map(|time| time.0),
        matching: args.matching.clone(),
        origin_budget: args.origin_budget.map(|queries| queries.0),
        slo: args.slo.map(|time| time.0),
        stale_ok: args.stale_ok.0,
        name: args.name.clone().unwrap_or_default(),
        command: command.clone(),
        secrets,
    };
    Ok((plan, named))
}

fn recorded_pages(args: &AuditArgs, most: usize) -> Result<Vec<(PathAndQuery, u64)>> {
    let Some(file) = &args.paths else { return Ok(Vec::new()) };
    let Recorded { pages, left_out } = recording::pages(file, most).map_err(in_flag("--paths"))?;
    let left_out =
        if left_out > 0 { format!(", leaving out {}", count(left_out, "request")) } else { String::new() };
    progress::step(format_args!("--paths gives {}{left_out}", count(pages.len() as u64, "page")));
    Ok(pages)
}

fn refusal(args: &AuditArgs) -> Option<&'static str> {
    let has_version =
        [&args.write, &args.write_body].into_iter().flatten().any(|text| text.contains("{version}"));
    let seconds = Duration::from_secs;
    let hour = seconds(3600);
    let is_blank = |text: &String| text.trim().is_empty();
    let refusals = [
        (
            args.start.as_ref().is_none_or(is_blank) && args.image.is_none(),
            "give --start, the shell command that runs your service on $PORT, or --image, or put either in stampede.toml",
        ),
        (
            args.path.is_empty() && args.paths.is_none() && !args.crawl,
            "give --path, a cached page such as /top, or --paths or --crawl",
        ),
        (args.image.iter().chain(&args.worker).any(is_blank), "--image and --worker cannot be empty"),
        (
            args.worker.len() > 32 || args.path.len() > 100,
            "give --worker 32 times at most, and --path 100 times",
        ),
        (
            args.map && args.baseline.is_some(),
            "--map runs no scenario, so there is nothing to compare with --baseline",
        ),
        (!args.write_header.is_empty() && args.write.is_none(), "--write-header needs --write"),
        (args.write_body.is_some() && args.write.is_none(), "--write-body needs --write"),
        (
            args.write.is_some() && !has_version,
            "--write or --write-body must hold {version}, a number by which the audit finds the write in later answers",
        ),
        (
            args.matching.as_ref().is_some_and(|text| text.trim().is_empty()),
            "--match is empty, so it would match every statement",
        ),
        (args.schema.as_ref().is_some_and(|path| !path.is_file()), "--schema names no file"),
        (
            args.fresh_for.is_some_and(
                |it| matches!(it.0, FreshFor::Time(life) if !(seconds(1)..=hour).contains(&life)),
            ),
            "--fresh-for must be from 1s to 1h",
        ),
        (args.stale_ok.0 > hour, "--stale-ok can be 1h at most"),
        (
            [args.slo, args.timeout].into_iter().flatten().any(|time| time.0 > seconds(600)),
            "--slo and --timeout can be 10m at most",
        ),
        (
            args.timeout.is_some_and(|timeout| timeout.0 <= args.query_time.0),
            "--timeout must be longer than --query-time",
        ),
        (args.rate.is_some_and(|rate| !(1.0..=10_000.0).contains(&rate.0)), "--rate must be from 1 to 10000"),
    ];
    refusals.into_iter().find_map(|(applies, refusal)| applies.then_some(refusal))
}

/// All that the service is given, so that it can be kept out of what the service says.
fn known_secrets(args: &AuditArgs) -> secrets::Known {
    let mut known = secrets::Known::default();
    known.add_environment();
    for command in args.start.iter().chain(&args.setup).chain(&args.worker) {
        known.add_command(command);
    }
    for (_, value) in args.env.iter().filter_map(|pair| pair.split_once('=')) {
        known.add_setting(&template::own_text(value));
    }
    for line in args.path.iter().chain(&args.health).chain(&args.write) {
        known.add_query(&template::own_text(line.split_once('?').map_or("", |(_, query)| query)));
    }
    // With a number in its place, JSON can be taken apart.
    known.add(&args.write_body.as_deref().unwrap_or_default().replace("{version}", "0"));
    dotenv::variables().iter().for_each(|(_, value)| known.add_setting(value));
    known
}

pub fn choose(Settings { args, names_others, .. }: &Settings) -> Result<Vec<Chosen>> {
    let is_named = !args.scenarios.is_empty();
    let labels: Vec<&str> =
        if is_named { args.scenarios.iter().map(String::as_str).collect() } else { AUDITED.into() };
    let mut chosen = Vec::new();
    let mut folders = HashSet::new();
    for label in labels {
        if !label.contains(['/', '.']) && !AUDITED.contains(&label) && !Path::new(label).exists() {
            return Err(bad_input(format!(
                "the audit has no scenario `{label}`: give a file, or one of {}",
                AUDITED.join(", ")
            )));
        }
        let file = ScenarioFile::find(label)?;
        let scenario = file.parse()?;
        check_terms(label, &scenario)?;
        if !folders.insert(folder::slug(&scenario.name).to_lowercase()) {
            return Err(bad_input(format!(
                "two scenarios are named `{}`: give each its own `name`",
                scenario.name
            )));
        }
        let rests = || {
            args.accept
                .iter()
                .flat_map(|it| [&scenario.name, label].map(|name| it.strip_prefix(name)))
                .flatten()
        };
        let entries = rests().filter_map(|rest| rest.strip_prefix(':')).map(String::from).collect();
        let accepted = Accepted { whole: rests().any(str::is_empty), entries };
        chosen.push(Chosen { file, scenario, is_named, accepted });
    }
    // A misspelt name would leave the gate failing, or a later scenario unguarded. That of a scenario which
    // only the settings file runs cannot be checked while others are named.
    let names = || chosen.iter().flat_map(|it| [it.scenario.name.as_str(), &it.file.label]).chain(AUDITED);
    let is_typo = |accepted: &&str| {
        let is_near = names().any(|name| strsim::levenshtein(name, accepted) <= 2);
        !names().any(|name| name == *accepted) && (is_near || !names_others)
    };
    let whole = args.accept.iter().filter(|accepted| names().all(|name| name != *accepted));
    let mut accepted =
        whole.map(|accepted| accepted.rsplit_once(':').map_or(&accepted[..], |(scenario, _)| scenario));
    if let Some(unknown) = accepted.find(is_typo) {
        let nearest = nearest(unknown, names()).unwrap_or_default();
        return Err(bad_input(format!(
            "--accept: there is no scenario `{unknown}`; did you mean `{nearest}`?"
        )));
    }
    Ok(chosen)
}

fn check_terms(label: &str, scenario: &Scenario) -> Result<()> {
    let terms = scenario.audit.as_ref().map_or(&scenario.judge.survive, |audit| &audit.survive);
    match terms.iter().find(|term| UNSEEN.iter().any(|field| term.trim().starts_with(field))) {
        Some(term) => Err(bad_input(format!(
            "{label}: an audit cannot see `{term}` from outside the service: remove it, or add an [audit] table"
        ))),
        None => Ok(()),
    }
}
