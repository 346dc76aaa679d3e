//! Rendering only: nothing here measures or judges.

pub mod chart;
pub mod comparison;
#[cfg(test)]
pub mod example;
pub mod html;
pub mod junit;
pub mod lab;
pub mod markdown;
pub mod matrix;
pub mod sheet;
pub mod table;

use crate::history::Header;

/// A run's name, unless it only repeats the scenario and the strategy.
pub fn given_name(header: &Header) -> Option<&str> {
    let stock = header.strategy.as_ref().map(|strategy| format!("{} under {strategy}", header.scenario));
    Some(header.name.as_str()).filter(|name| !name.is_empty() && Some(*name) != stock.as_deref())
}
