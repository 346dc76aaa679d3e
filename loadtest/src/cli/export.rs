//! The flags that write one run's result for a CI system.

use std::path::PathBuf;

use anyhow::Result;

use crate::host::folder;
use crate::model::error::bad_input;
use crate::model::summary::Summary;
use crate::report::{junit, markdown};

#[derive(Clone, Debug, Default, clap::Args, serde::Deserialize)]
pub struct ExportArgs {
    /// Write the requirements as JUnit XML
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    junit: Option<PathBuf>,
    /// Write a summary for a pull request
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    markdown: Option<PathBuf>,
}

impl ExportArgs {
    pub fn is_wanted(&self) -> bool {
        self.junit.is_some() || self.markdown.is_some()
    }

    /// Shows before any load that the files can be written, and replaces an earlier run's pass.
    pub fn begin(&self) -> Result<()> {
        self.write_both(&junit::unfinished()?, "The stampede test did not finish.\n").map_err(bad_input)
    }

    pub fn write(&self, summary: &Summary) -> Result<()> {
        self.write_both(&junit::render(summary)?, &markdown::render(summary))
    }

    pub fn write_both(&self, junit: &str, markdown: &str) -> Result<()> {
        self.junit.iter().try_for_each(|path| folder::write(path, junit))?;
        self.markdown.iter().try_for_each(|path| folder::write(path, markdown))
    }
}
