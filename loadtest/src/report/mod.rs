//! Rendering only: nothing here measures or judges.

pub mod chart;
#[cfg(test)]
pub mod example;
pub mod html;
pub mod junit;
pub mod markdown;
pub mod table;
