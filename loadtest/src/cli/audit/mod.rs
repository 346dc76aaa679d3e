//! `stampede audit`: every scenario against a service that we start from the user's command.

mod args;
mod plan;
mod settings;

use anyhow::Result;

pub use args::AuditArgs;

use crate::host::{folder, progress};
use crate::judge::Status;
use crate::report;
use crate::study::audit::Auditor;

pub fn main(given: &AuditArgs) -> Result<Status> {
    // Before the settings file is read too, so that a broken one leaves no earlier pass standing.
    given.export.begin()?;
    let settings = settings::read(given.settings.as_deref())?;
    let args = &settings.args;
    args.export.begin()?;
    let plan = plan::make(&settings)?;
    let chosen = plan::choose(&settings)?;
    let folder = folder::create(args.out.as_deref(), "audit")?;

    let auditor = Auditor { plan: &plan, folder: &folder, conclude: &report::conclude };
    let audit = tokio::runtime::Runtime::new()?.block_on(auditor.run(&chosen));
    // Removing the folder succeeds only if nothing was recorded in it.
    let audit = audit.inspect_err(|_| drop(std::fs::remove_dir(&folder)))?;
    report::audit::save(&folder, &audit)?;
    args.export.write_both(&report::audit::junit(&audit)?, &report::audit::markdown(&audit))?;

    let table = report::audit::terminal(&audit, !args.json);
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
