//! The `stampede` command.
#![allow(dead_code, unused_imports)]

mod exit;
mod folder;
mod history;
mod interrupt;
mod load;
mod pace;
mod progress;
mod report;
mod require;
mod summary;

fn main() {}
