//! Turns a history into numbers and a judgement.

mod fields;

pub use fields::*;
