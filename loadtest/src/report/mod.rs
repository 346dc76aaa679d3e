//! Rendering only: nothing here measures or judges.

pub mod html;
pub mod table;
