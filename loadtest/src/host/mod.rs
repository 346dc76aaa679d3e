//! This machine and this process.

pub mod cpus;
pub mod folder;
pub mod interrupt;
pub mod limits;
pub mod process;
pub mod progress;
