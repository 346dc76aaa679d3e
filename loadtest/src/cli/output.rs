//! The flags of every command that measures, and how one run's result is shown.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::host::folder::REPORT;
use crate::host::progress;
use crate::judge::Status;
use crate::model::summary::Summary;
use crate::model::term::Term;
use crate::report::table;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Results")]
pub struct OutputArgs {
    /// Exit with 1 unless this holds of the summary, such as 'origin.queries<=1'; may be repeated
    // Left to itself, clap would choose `From<String>`, which takes any text.
    #[arg(long, value_name = "CONDITION", value_parser = str::parse::<Term>)]
    pub require: Vec<Term>,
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
        self.show(folder, &table::render(summary), summary)?;
        Ok(Status::of(summary))
    }

    /// With `--json`, the table makes way for the data and goes to standard error.
    pub fn show(&self, folder: &Path, table: &str, data: &impl serde::Serialize) -> Result<()> {
        let text = format!("\n{table}\nReport: {}", folder.join(REPORT).display());
        if self.json {
            progress::step(format!("done\n{text}"));
            super::print(serde_json::to_string_pretty(data)?);
        } else {
            super::print(text);
        }
        Ok(())
    }
}
