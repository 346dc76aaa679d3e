//! The flags of every command that measures, and how one run's result is shown.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::exit::Status;
use crate::folder::REPORT;
use crate::progress;
use crate::report::table;
use crate::require::Requirement;
use crate::summary::Summary;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Results")]
pub struct OutputArgs {
    /// Exit with 1 unless this holds of the summary, such as 'origin.queries<=1'; may be repeated
    #[arg(long, value_name = "CONDITION")]
    pub require: Vec<Requirement>,
    /// A new or empty folder for the results [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print the summary as JSON, alone on standard output
    #[arg(long)]
    pub json: bool,
    /// Your own name for this run
    #[arg(long)]
    pub name: Option<String>,
}

impl OutputArgs {
    /// The requirements as a history stores them.
    pub fn requirements(&self) -> Vec<String> {
        self.require.iter().map(ToString::to_string).collect()
    }

    pub fn present(&self, folder: &Path, summary: &Summary) -> Result<Status> {
        let report = format!("Report: {}", folder.join(REPORT).display());
        if self.json {
            progress::step(&summary.verdict);
            progress::step(report);
            super::print(serde_json::to_string_pretty(summary)?);
        } else {
            super::print(format!("\n{}\n{report}", table::render(summary)));
        }
        Ok(Status::of(summary))
    }
}
