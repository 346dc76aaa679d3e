//! The `stampede` command.
#![allow(dead_code, unused_imports)]

mod history;
mod summary;

fn main() {}
