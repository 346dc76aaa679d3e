//! Rendering only: nothing here measures or judges.

pub mod chart;
pub mod comparison;
#[cfg(test)]
pub mod example;
pub mod html;
pub mod junit;
pub mod markdown;
pub mod matrix;
pub mod sheet;
pub mod table;
