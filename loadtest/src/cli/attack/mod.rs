//! `stampede attack`: the whole run, one shard of it, or a Job that runs the shards.

mod args;
mod filled;
mod given;
mod plan;

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;

pub use args::AttackArgs;

use crate::engine::attack;
use crate::host::{folder, progress, scratch};
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::history::{self, History, MarkKind, Shard};
use crate::model::units::count;
use crate::report;
use crate::study::kubernetes;
use crate::subject::remote::AttackPlan;

/// Time for a cluster to place the pods and pull their image.
const SCHEDULING: Duration = Duration::from_secs(120);

pub fn main(args: &AttackArgs) -> Result<Status> {
    args.export.begin()?;
    let given = given::read()?;
    let plan = plan::make(args, super::command_line(given::saved(&given)))?;
    if let Some(shards) = args.kubernetes {
        return print_job(args, &plan, &given, shards);
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let status = run(args, &plan, &runtime);
    // A name that is still being resolved must not hold up the exit.
    runtime.shutdown_background();
    status
}

fn run(args: &AttackArgs, plan: &AttackPlan, runtime: &tokio::runtime::Runtime) -> Result<Status> {
    runtime.block_on(attack::check(plan))?;
    let out = args.output.out.as_deref();
    let scratch = (out == Some(Path::new("-"))).then(scratch::create).transpose()?;
    let in_scratch = scratch.as_ref().map(|scratch| scratch.path().join("run"));
    let folder = folder::create(in_scratch.as_deref().or(out), "attack")?;

    let history = args.watch.during(&folder, |output| runtime.block_on(attack::run(plan, output)))?;
    let Some(shard) = plan.shard else {
        let summary = report::conclude(&folder, &history)?;
        args.export.write(&summary)?;
        return args.output.present(&folder, &summary);
    };
    let status = end_shard(shard, &history);
    if scratch.is_some() {
        // Last, so that no other line falls within one of these where both streams share a log.
        std::io::copy(&mut std::fs::File::open(folder.join(history::FILE))?, &mut std::io::stdout())?;
    } else {
        progress::step(format_args!(
            "give {} and the other shards' folders to `stampede report`",
            folder.display()
        ));
    }
    Ok(status)
}

/// A shard has no verdict: it either did its part or did not.
fn end_shard(shard: Shard, history: &History) -> Status {
    let sent = count(history.requests.len() as u64, "request");
    progress::step(format_args!("shard {} of {} sent {sent}", shard.index, shard.count));
    for doubt in &history.doubts {
        progress::step(format_args!("{}: {}", doubt.problem, doubt.remedy));
    }
    let sound = history.doubts.is_empty() && history.mark(MarkKind::Finished).is_some();
    if sound { Status::Held } else { Status::Unproven }
}

fn print_job(args: &AttackArgs, plan: &AttackPlan, given: &[given::Given], shards: u16) -> Result<Status> {
    if !plan.allow_remote {
        return Err(bad_input(
            "a Job's target is beyond its loopback: add --allow-remote if it is yours to load",
        ));
    }
    let start = plan.start_at.unwrap_or_else(|| SystemTime::now() + SCHEDULING);
    if start < SystemTime::now() {
        return Err(bad_input("--start-at has passed: choose a time by which every pod can be running"));
    }
    let (words, sources) = given::for_job(given);
    super::print(kubernetes::job(plan, &words, shards, &args.image, start)?);
    if !sources.is_empty() {
        let sources = shlex::try_join(sources.iter().map(String::as_str))?;
        progress::step(format_args!(
            "the Job needs this Secret, with each *** filled in:\n  kubectl create secret generic stampede {sources}"
        ));
    }
    progress::step(format_args!("the shards start at {}", humantime::format_rfc3339_seconds(start)));
    Ok(Status::Held)
}
