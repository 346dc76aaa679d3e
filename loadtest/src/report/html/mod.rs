//! Pages that are one file each and work offline. The templates escape every text that they are given.

mod audit;
mod comparison;
mod limit;
mod matrix;
mod run;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value};

use crate::model::units::{duration, thousands};

pub use audit::audit;
pub use comparison::comparison;
pub use limit::limit;
pub use matrix::matrix;
pub use run::render;

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!($name))),*] };
}

/// The address of the report in a folder beside this page.
fn link(folder: &str) -> String {
    format!("./{folder}/{}", crate::host::folder::REPORT)
}

fn page(template: &str, context: serde_json::Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, source) in embedded!(
        "page.html",
        "parts.html",
        "run.html",
        "comparison.html",
        "matrix.html",
        "limit.html",
        "audit.html",
        "map.html"
    ) {
        environment.add_template(name, source)?;
    }
    let assets = embedded!(
        "page.css",
        "audit.css",
        "charts.js",
        "uplot/uPlot.min.css",
        "uplot/uPlot.iife.min.js",
        "uplot/LICENSE"
    );
    let assets = assets.map(|(name, text)| (name, Value::from_safe_string(text.into())));
    environment.add_global("assets", Value::from(std::collections::BTreeMap::from(assets)));
    environment.add_global("version", env!("CARGO_PKG_VERSION"));
    environment.add_filter("number", thousands);
    environment.add_filter("duration", |ms: Option<f64>| ms.map_or("–".into(), duration));
    environment.add_filter("seconds", |ms: f64| format!("{:.3} s", ms / 1000.0));
    let page = environment.get_template(template)?.render(Value::from(Serde(context)));
    page.context("cannot draw the report")
}
