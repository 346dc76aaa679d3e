//! `stampede attack`: the whole run, one shard of it, or a Job that runs the shards.

mod addresses;
mod args;
mod job;
mod plan;

use std::path::Path;

use anyhow::Result;

pub use args::AttackArgs;

use super::given;
use crate::engine::attack;
use crate::host::{folder, progress, scratch};
use crate::judge::Status;
use crate::model::history::{self, History, MarkKind, Shard};
use crate::model::units::count;
use crate::report;
use crate::subject::remote::AttackPlan;

pub fn main(args: &AttackArgs) -> Result<Status> {
    args.export.begin()?;
    let plan = plan::make(args, given::repeated())?;
    if let Some(shards) = args.kubernetes {
        return job::print(&plan, shards, &args.image);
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
