//! `stampede sweep`: a comparison in which one setting takes several values.

use anyhow::{Context, Result};

use super::compare::{Row, SeriesArgs, USUAL, distinct, strategy};
use crate::judge::Status;
use crate::model::scenario::ScenarioFile;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stampede sweep --vary beta=0.5,1,2
  stampede sweep --strategies singleflight,mutex --vary instances=1,2,4")]
pub struct Args {
    /// A setting of `stampede run` and its values, such as beta=0.5,1,2 or lease=200ms,1s
    #[arg(long, value_name = "NAME=A,B", value_parser = variation)]
    vary: Variation,
    /// The strategies to try at each value [default: those of `stampede compare` that have the setting]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = strategy)]
    strategies: Vec<&'static str>,
    #[command(flatten)]
    series: SeriesArgs,
}

#[derive(Clone)]
struct Variation {
    setting: String,
    values: Vec<String>,
}

fn variation(text: &str) -> Result<Variation, &'static str> {
    let (setting, values) = text.split_once('=').unwrap_or_default();
    let setting = setting.trim().trim_start_matches("--").replace('_', "-");
    let values: Vec<String> = values.split(',').map(|value| value.trim().into()).collect();
    if setting.is_empty() || values.len() < 2 || values.iter().any(String::is_empty) {
        return Err("write a setting and two or more values, such as beta=0.5,1,2");
    }
    Ok(Variation { setting, values })
}

pub fn main(Args { vary: Variation { setting, values }, strategies, series }: Args) -> Result<Status> {
    distinct("--strategies", &strategies)?;
    distinct("--vary", &values)?;
    // A mistake in the scenario is not to be blamed on a value.
    ScenarioFile::find(&series.plan.scenario)?.parse()?;
    let line = |strategy: &&'static str| {
        let row = |value: &String| {
            let row =
                series.plan.with(&setting, value).and_then(|plan| Row::new(&plan, strategy, Some(value)));
            row.with_context(|| format!("--vary {setting}={value}"))
        };
        values.iter().map(row).collect::<Result<Vec<Row>>>()
    };
    let chosen = if strategies.is_empty() { &USUAL[..] } else { &strategies };
    let mut lines = chosen.iter().map(line).collect::<Result<Vec<_>>>()?;
    if strategies.is_empty() && lines.iter().any(|line| varies(line)) {
        lines.retain(|line| varies(line));
    }
    series.run(Some(&setting), lines.into_iter().flatten().collect())
}

/// A header lists only the settings that its strategy has.
fn varies(line: &[Row]) -> bool {
    line.windows(2).any(|pair| pair[0].plan.header().settings != pair[1].plan.header().settings)
}
