//! `stampede audit`: every scenario against a service that we start from the user's command.

mod args;
mod plan;
mod settings;

use anyhow::Result;

pub use args::AuditArgs;
pub use plan::for_limit as plan_for_limit;
pub use settings::{FILE, read as read_settings};

use crate::host::{folder, progress};
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::report;
use crate::report::audit::map::{self, Detail};
use crate::study::audit::{Auditor, Baseline};

pub fn main(given: &AuditArgs) -> Result<Status> {
    // Before the settings file is read too, so that a broken one leaves no earlier pass standing.
    given.export.begin()?;
    let words = std::env::args_os().skip(2).map(|word| word.into_string());
    let words = words.collect::<Result<Vec<_>, _>>().map_err(|_| bad_input("write every flag in UTF-8"))?;
    let settings = settings::read(&words)?;
    let args = &settings.args;
    args.export.begin()?;
    let plan = plan::for_audit(&settings)?;
    let chosen = plan::choose(&settings)?;
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    let folder = folder::create(args.out.as_deref(), "audit")?;
    let _claim = folder::claim(&folder)?;

    let auditor = Auditor {
        plan: &plan,
        chosen: if args.map { &[] } else { &chosen },
        is_narrowed: settings.names_other_pages,
        folder: &folder,
        conclude: report::conclude,
        show: |found| progress::step(format_args!("the map\n\n{}\n", map::text(found, Detail::Brief))),
    };
    // Removing the folder succeeds only if nothing was recorded in it.
    let mut audit = auditor.run().inspect_err(|_| drop(std::fs::remove_dir(&folder)))?;
    baseline.iter().for_each(|baseline| baseline.compare(&mut audit));
    report::audit::save(&folder, &audit)?;
    args.export.write_both(&report::audit::junit(&audit)?, &report::audit::markdown(&audit))?;

    let mut table = report::audit::terminal(&audit, !args.json);
    if args.map {
        table = format!("{}\n\n{table}", map::text(&audit.map, Detail::Whole));
    }
    let saved = format!("Report: {}", folder.join(folder::REPORT).display());
    if args.json {
        progress::step(format!("done\n\n{table}\n{saved}"));
        super::print(serde_json::to_string_pretty(&audit)?);
    } else {
        super::print_coloured(&format!("\n{table}"));
        super::print(saved);
    }
    Ok(audit.status())
}
