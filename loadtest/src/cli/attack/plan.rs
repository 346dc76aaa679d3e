//! Checks the flags of an attack against each other, and makes its plan. No error repeats a secret.

use std::time::Duration;

use anyhow::Result;
use url::Url;

use super::{AttackArgs, addresses};
use crate::cli::request;
use crate::model::error::bad_input;
use crate::model::history::DEFAULT_TERM;
use crate::model::secrets::Known;
use crate::observe::Selector;
use crate::subject::remote::{AttackPlan, Count, Eviction, LEAD_IN};

const WEB: &[&str] = &["http", "https"];
const MOST_RATE: f64 = 1e7;
const LONGEST_STALL: Duration = Duration::from_secs(60);
const LONGEST_SETTLE: Duration = Duration::from_secs(600);

pub fn make(args: &AttackArgs, command: String) -> Result<AttackPlan> {
    let mut secrets = Known::default();
    let miss = match &args.redis_url {
        Some(text) => {
            Some(Eviction::Expire { redis: addresses::redis(text, &mut secrets)?, keys: args.expire.clone() })
        }
        None => args.trigger.clone().map(Eviction::Trigger),
    };
    let mut url =
        |flag: &str, text: &str, schemes: &[&str]| addresses::url(flag, text, schemes, &mut secrets);
    let urls = args.urls.iter().map(|text| url("the target", text, WEB)).collect::<Result<Vec<_>>>()?;
    let bystander_url =
        args.bystander_url.as_ref().map(|text| url("--bystander-url", text, WEB)).transpose()?;
    let database_url = (args.database_url.as_ref())
        .map(|text| url("--database-url", text, &["postgres", "postgresql"]))
        .transpose()?;
    let mut counters = Vec::new();
    for [text, name] in args.origin_metric.as_chunks().0 {
        Selector::parse(name)?;
        counters.push((url("--origin-metric", text, WEB)?, name.clone()));
    }
    let count = match &args.matching {
        Some(text) => Count::Matching(text.clone()),
        None if counters.is_empty() => Count::Nowhere,
        None => Count::Metrics(counters),
    };
    let warm_url =
        args.warm_url.as_ref().map(|text| addresses::warm_url(text, &urls, &mut secrets)).transpose()?;
    let exchange = args.request.read(&mut secrets)?;
    let required = Some(args.output.requirements()).filter(|required| !required.is_empty());

    let plan = AttackPlan {
        urls,
        exchange,
        ca_cert: args.ca_cert.clone(),
        warm_url,
        bystander_url,
        allow_remote: args.allow_remote,
        users: args.users,
        window: args.window,
        rate: args.rate,
        duration: args.duration,
        timeout: args.timeout,
        seed: args.seed,
        miss,
        fresh_for: args.fresh_for,
        database_url,
        count,
        metric_headers: request::headers("--metric-header", &args.metric_header, &mut secrets)?,
        settle: args.settle,
        stall: args.stall.clone().map(|table| (table, args.stall_for)),
        shard: args.shard,
        start_at: args.start_at,
        name: args.output.name.clone().unwrap_or_default(),
        command,
        origin_budget: args.origin_budget,
        slo: args.slo,
        require: required.unwrap_or_else(|| vec![DEFAULT_TERM.into()]),
        secrets,
    };
    refusal(args, &plan).map_or(Ok(plan), |refusal| Err(bad_input(refusal)))
}

fn refusal(args: &AttackArgs, plan: &AttackPlan) -> Option<&'static str> {
    let blank = |text: &Option<String>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let miss_at = plan.fresh_for.unwrap_or(if plan.is_cold() { Duration::ZERO } else { LEAD_IN });
    let refusals = [
        (plan.users == 0 && plan.rate.is_none(), "--users 0 sends nothing: add --rate"),
        (plan.rate.is_some_and(|rate| rate > MOST_RATE), "--rate can be 10000000 at most"),
        (
            plan.duration.is_some_and(|duration| duration <= miss_at),
            "--duration ends before the miss, which comes after --fresh-for, or else after 1s",
        ),
        (blank(&args.matching), "--match is empty, so it would match every statement"),
        (args.settle > Some(LONGEST_SETTLE), "--settle can be 10m at most"),
        (blank(&args.trigger), "--trigger is empty, so it would make no miss"),
        (
            counts_some_instances_only(plan),
            "--origin-metric reads only some of the instances, which would hide the others' queries: \
             repeat it for each",
        ),
        (args.stall_for > LONGEST_STALL, "--stall-for can be 60s at most"),
        (
            args.shard.is_none() && args.output.out.as_ref().is_some_and(|out| out.as_os_str() == "-"),
            "--out - prints the history of a shard: use --json for a summary on standard output",
        ),
    ];
    refusals.into_iter().find_map(|(applies, refusal)| applies.then_some(refusal))
}

fn counts_some_instances_only(plan: &AttackPlan) -> bool {
    let Count::Metrics(counters) = &plan.count else { return false };
    let counted = |target: &Url| counters.iter().any(|(url, _)| url.origin() == target.origin());
    plan.urls.iter().any(counted) && !plan.urls.iter().all(counted)
}
