//! `stampede list`: the strategies and scenarios, or one scenario's file.

use anyhow::Result;
use comfy_table::{ContentArrangement, Table, presets};
use stampede_cache::Strategy;

use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::scenario;

#[derive(clap::Args)]
pub struct Args {
    /// Print this scenario's file, to copy and change; `incident` explains every field
    name: Option<String>,
}

pub fn main(args: &Args) -> Result<Status> {
    let scenarios = scenario::built_in();
    match &args.name {
        Some(name) => {
            let names: Vec<&str> = scenarios.iter().map(|scenario| scenario.name.as_str()).collect();
            let unknown =
                || bad_input(format!("there is no scenario `{name}`: choose from {}", names.join(", ")));
            super::print(scenario::text_of(name).ok_or_else(unknown)?.trim_end());
        }
        None => {
            let presets = Strategy::presets().into_iter().map(|it| vec![it.name, it.summary, it.weakness]);
            super::print(table(&["STRATEGY", "WHAT IT DOES", "HOW IT FAILS"], presets));
            let scenarios = scenarios.iter().map(|it| vec![it.name.as_str(), it.about.as_str()]);
            super::print(format_args!("\n{}", table(&["SCENARIO", "WHAT HAPPENS"], scenarios)));
            super::print(
                "\n`stampede list NAME` prints a scenario to copy; `stampede list incident` explains each field.\n\
                 `stampede limit` also has cache-loss and metastable.",
            );
        }
    }
    Ok(Status::Held)
}

fn table<'a>(header: &[&str], rows: impl Iterator<Item = Vec<&'a str>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(header).add_rows(rows).trim_fmt()
}
